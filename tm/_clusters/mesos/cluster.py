"""A Mesos framework's tasks, as hosts."""

from __future__ import annotations

import getpass
import os
import time
from collections.abc import Collection
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from tm._clusters.base import Cluster, Ended, Progress
from tm._clusters.mesos.offers import Hand, filters
from tm._clusters.mesos.specification import KILL_GRACE, Specification
from tm._clusters.orchestrated.cluster import (
    DAY,
    TIME_TO_REPORT,
    Host,
    OrchestratedCluster,
    State,
    Survey,
    require_extra,
    wait_until_removed,
)
from tm._clusters.orchestrated.probing import Prober
from tm._clusters.where import Where
from tm._errors import UsageError
from tm._wire.status import OUT_OF_MEMORY

if TYPE_CHECKING:
    from tm._clusters.mesos.api import Subscription

# A new master may leave a question about a task unanswered, so it is asked this often.
RECONCILE_EVERY = 60.0
LONGEST_FAILOVER = 3650 * DAY
LIVE_STATES = ("TASK_STAGING", "TASK_STARTING", "TASK_RUNNING")
# As a task's first news: its offer was rescinded, or the master never heard of it.
NEVER_LAUNCHED = ("TASK_LOST", "SOURCE_MASTER")


class Task(NamedTuple):
    agent: str
    hostname: str
    ip: str
    port: int


class MesosCluster(OrchestratedCluster):
    grace_after_term = KILL_GRACE - TIME_TO_REPORT
    term_reaches_tasks = True
    pinned = ("MESOS_*", "LIBPROCESS_*", "NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")

    def __init__(self, where: Where) -> None:
        super().__init__(where)
        self._specification = Specification(where)
        self.has_containers = bool(self._specification.image)
        require_extra("mesos", "urllib3")
        self._hand = Hand(where, self.size, self._specification)
        self._prober = Prober(where.time_to_start)
        self._subscription: Subscription | None = None
        self._reconciled = 0.0
        self._serials = count()
        # These two are by task id. The tasks are in the order of the hosts.
        self._tasks: dict[str, Task] = {}
        self._hosts: dict[str, Host] = {}
        # Once Mesos has taken every task, they are the job's hosts for good.
        self._is_placed = False

    def more(self, where: Where, taken: Collection[str], present: Collection[str]) -> Cluster:
        return MesosCluster(where)._next_to(self)

    def remembered(self) -> dict[str, Any]:
        return super().remembered() | {"tasks": list(self._tasks.items())}

    def resume(self, job: str, key: bytes, remembered: dict[str, Any], progress: Progress) -> None:
        self._tasks = {task_id: Task(*task) for task_id, task in remembered["tasks"]}
        self._is_placed = True
        super().resume(job, key, remembered, progress)

    def reconnect(self, handle: str) -> None:
        from tm._clusters.mesos.api import Framework

        self._framework = Framework.from_handle(handle)

    def connect(self, job: str) -> str:
        from tm._clusters.mesos.api import Framework, Subscription, masters_in_environment

        wanted = self._specification
        if handle := self._handle_beside(f"tm-{job}-{self.tag}"):
            framework = Framework.from_handle(handle)._replace(id="")
        else:
            credentials = os.path.abspath(wanted.credentials) if wanted.credentials else ""
            user = wanted.user or _own_name()
            masters = masters_in_environment()
            framework = Framework(f"tm-{job}", masters, wanted.role, user, credentials)
        # The handle needs the framework's id. Unless we come back, Mesos soon forgets it.
        subscription = Subscription(framework)
        subscription.close()
        self._framework = framework._replace(id=subscription.framework_id)
        return self._framework.handle

    def create(self, job: str, key: bytes) -> None:
        """The surveys do it, as offers come."""
        self._job, self._key = job, key

    def survey(self) -> Survey:
        from tm._clusters.mesos.api import Removed

        try:
            master = self._subscribed()
        except Removed:
            return Survey(
                [], Ended("killed", f"Mesos framework {self._framework.name} was removed")
            )
        self._hear(master)
        if not self._is_placed:
            self._place(master)
        if self._tasks and time.monotonic() > self._reconciled + RECONCILE_EVERY:
            self._reconcile(master)
        if not self._tasks:
            return Survey([self._hand.waiting_host()] * self.size)
        silent = Host(State.STARTING, "Mesos has not yet started every task")
        if not self._is_placed:
            return Survey([silent] * self.size)
        hosts = {task_id: self._hosts.get(task_id, silent) for task_id in self._tasks}
        ports = {task_id: (task.ip, task.port) for task_id, task in self._tasks.items()}
        return Survey(self._prober.confirm(hosts, ports))

    def last_survey(self) -> Survey:
        # A teardown only closes the stream, and we may not have noticed that yet.
        self._subscription = None
        self._is_placed = True  # Nothing more is to be launched.
        return self.survey()

    def named_hosts(self) -> list[tuple[str, int]] | None:
        if not self._is_placed:
            return None
        return self._named_after([task.hostname for task in self._tasks.values()])

    def _subscribed(self) -> Subscription:
        from tm._clusters.mesos.api import Subscription

        if self._subscription and not self._subscription.has_ended:
            return self._subscription
        self._hand.empty()  # Offers end with their subscription.
        # Mesos is to wait for a mother superior no less than the sisters do.
        patience = min(max(self.where.orphan_timeout or 0, self.orphan_patience), LONGEST_FAILOVER)
        gpu_agents = self._specification.wants_gpu_agents
        master = Subscription(self._framework, patience, not self._is_placed, gpu_agents)
        master.listen(self.inquire)
        self._subscription = master
        self._reconcile(master)
        return master

    def _reconcile(self, master: Subscription) -> None:
        """Has the master repeat what we may have missed."""
        self._reconciled = time.monotonic()
        # An empty list asks for every task that it has, which finds those that we have given up.
        master.call("RECONCILE", {"tasks": []})
        tasks = [_reference(each, task.agent) for each, task in self._tasks.items()]
        if tasks:
            master.call("RECONCILE", {"tasks": tasks})

    def _hear(self, master: Subscription) -> None:
        unwanted = []
        for event in master.news():
            if event["type"] == "OFFERS":
                offers = event["offers"].get("offers", ())
                unwanted += [
                    each for each in offers if self._tasks or not self._hand.consider(each)
                ]
            elif event["type"] == "RESCIND":
                self._hand.rescind(event["rescind"]["offer_id"])
            elif event["type"] == "UPDATE":
                self._on_update(master, event["update"]["status"])
        _decline(master, unwanted)

    def _on_update(self, master: Subscription, status: Any) -> None:
        task_id, state = status["task_id"]["value"], status["state"]
        earlier = self._hosts.get(task_id)
        is_over = earlier is not None and earlier.state in (State.EXITED, State.FAILED)
        if task_id not in self._tasks or is_over:
            # We have given it up, though its agent may have come back since.
            if state in LIVE_STATES:
                master.call("KILL", _reference(task_id, status["agent_id"]["value"]))
        elif not self._is_placed and (state, status.get("source")) == NEVER_LAUNCHED:
            self._withdraw(master)
        else:
            self._hosts[task_id] = _host_of(status, self._tasks[task_id])
        if "uuid" in status:  # Mesos holds the task's next update back until then.
            acknowledged = _reference(task_id, status["agent_id"]["value"])
            master.call("ACKNOWLEDGE", acknowledged | {"uuid": status["uuid"]})

    def _place(self, master: Subscription) -> None:
        if self._hand.is_full():
            self._launch(master, self._hand.empty())
        elif self._hand.is_overdue():
            _decline(master, self._hand.empty())
        elif self._tasks and self._hosts.keys() == self._tasks.keys():
            self._is_placed = True
            master.call("SUPPRESS")

    def _launch(self, master: Subscription, offers: list[Any]) -> None:
        calls = []
        # All are noted first. If a call then fails, reconciling shows which tasks Mesos lacks.
        for offer in offers:
            task_id = f"{self._framework.name}.{next(self._serials)}"
            task, port = self._specification.task(offer, task_id, self._job, self._key)
            agent, ip = offer["agent_id"]["value"], offer["url"]["address"]["ip"]
            self._tasks[task_id] = Task(agent, offer["hostname"], ip, port)
            launch = {"type": "LAUNCH", "launch": {"task_infos": [task]}}
            calls.append({"offer_ids": [offer["id"]], "operations": [launch], "filters": filters()})
        for call in calls:  # One call can take offers of only one agent.
            master.call("ACCEPT", call)

    def _withdraw(self, master: Subscription) -> None:
        """One launch has missed its offer, so the others must not hold their agents."""
        tasks, self._tasks, self._hosts = self._tasks, {}, {}
        for task_id, task in tasks.items():
            master.call("KILL", _reference(task_id, task.agent))

    @classmethod
    def cancel(cls, handle: str) -> None:
        require_extra("mesos", "urllib3")
        from tm._clusters.mesos.api import Framework, Removed, Subscription

        def remove() -> None:
            try:
                subscription = Subscription(Framework.from_handle(handle))
            except Removed:
                return
            try:
                subscription.call("TEARDOWN")
            finally:
                subscription.close()

        wait_until_removed(remove)


def _own_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise UsageError("you have no user name here: give -O user=NAME") from None


def _reference(task_id: str, agent: str) -> dict[str, Any]:
    return {"task_id": {"value": task_id}, "agent_id": {"value": agent}}


def _decline(master: Subscription, offers: list[Any]) -> None:
    if offers:
        master.call("DECLINE", {"offer_ids": [each["id"] for each in offers], "filters": filters()})


def _host_of(status: Any, task: Task) -> Host:
    state, subject = status["state"], f"task {status['task_id']['value']} on {task.hostname}"
    if state == "TASK_RUNNING":
        return Host(State.UP)
    if state in LIVE_STATES:
        return Host(State.STARTING, f"{subject} is starting")
    if state == "TASK_FINISHED":
        return Host(State.EXITED, f"{subject} has exited")
    why = " ".join(status.get("message", status.get("reason", "no reason was given")).split())
    if status.get("reason") == "REASON_CONTAINER_LIMITATION_MEMORY":
        return Host(State.FAILED, f"{subject} is {state}: {OUT_OF_MEMORY}")
    if state == "TASK_FAILED" and status.get("source") == "SOURCE_EXECUTOR":
        why += "; see stdout and stderr in its Mesos sandbox"
    return Host(State.FAILED, f"{subject} is {state}: {why}")
