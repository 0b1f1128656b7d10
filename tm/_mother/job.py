"""The job: its hosts, and its way from starting to ended."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import Protocol

from tm._errors import TMError
from tm._files.hostlist import fold
from tm._mother.account import Account
from tm._mother.facts import EndDecided, Fact
from tm._mother.journal import Journal, Record
from tm._mother.published import Published
from tm._mother.table import TaskTable
from tm._mother.tasks import STUCK, Tasks
from tm._mother.tree.membership import Membership
from tm._mother.tree.network import Network
from tm._mother.tree.origin import Gather, Origin, one_host
from tm._wire.calls import HostStatus, JobEnd, JobSettings
from tm._wire.families import Answer
from tm._wire.frames import MOTHER
from tm._wire.launch import Leftovers, Span
from tm._wire.orders import Finish, HostSettings, Resume, Suspend, Terminate
from tm._wire.schema import pack
from tm._wire.status import DEFAULT_GRACE, EXIT_FAILURE
from tm._wire.takeover import Remember
from tm._wire.timing import LAST_CHANCE, Timing


class Work(Protocol):
    """A launch or a sweep that is under way."""

    grace: float

    def mark_ending(self, ending: str) -> object:
        """Its tasks are being ended with all the others."""

    def review(self) -> None:
        """The job has been suspended or resumed, or hosts have come or gone."""


def leftovers_in(answers: Iterable[Answer]) -> list[Leftovers]:
    return [answer for answer in answers if isinstance(answer, Leftovers)]


class Job:
    def __init__(
        self,
        settings: JobSettings,
        host_settings: HostSettings,
        fanout: int,
        partial: bool,
        network: Network,
        record: Record,
        runs_at_once: bool = False,
        term: int = 0,
    ) -> None:
        """A `partial` job goes on without the hosts that do not start. One that `runs_at_once`
        does not wait for them either, and lasts even if all fail, so that its owner hears why."""
        self.host_settings = host_settings
        self.fanout = fanout
        self.is_kept = host_settings.orphan_timeout > 0
        # In a kept job, these put things in the next checkpoint.
        self.note_launch: Callable[[int, int, bytes], None] = lambda base, size, descriptor: None
        self.note_fact: Callable[[Fact], None] = lambda fact: None
        self.published = Published()
        # These two lists grow with the job.
        self.names, self.slots = list(settings.names), list(settings.slots)
        self.settings = settings.replace(names=self.names, slots=self.slots)
        self.network = network
        self.state = "pending"
        self.suspended = False
        # Whether the scheduler has suspended it.
        self.is_held = False
        # How it is to end, from the moment that that is decided; and how it did.
        self.ending: JobEnd | None = None
        self.end_result: JobEnd | None = None
        self.kill_at = inf
        self.work: dict[Work, None] = {}  # in the order of their starts
        self.on_start: list[Callable[[], None]] = []
        self.on_end: list[Callable[[JobEnd], None]] = []
        self.on_loss: list[Callable[[int], None]] = []
        self.on_parting: list[Callable[[int], None]] = []
        self.on_resize: list[Callable[[], None]] = []  # `settings` have changed.
        # After those, with each host that has begun or ceased to take work.
        self.on_host_opened: list[Callable[[int], None]] = []
        self.on_host_closed: list[Callable[[int], None]] = []
        self.on_hosts_changed: Callable[[], None] = lambda: None
        # Whether a host is from a second Slurm or PBS allocation.
        self.is_lent: Callable[[int], bool] = lambda host: False
        # What `flush` is to do. The key lets an action be asked for many times, and done once.
        self.before_idle: dict[object, Callable[[], None]] = {}
        # Each is added to `before_idle` whenever a host has joined, moved or been lost.
        self.after_host_changes: dict[object, Callable[[], None]] = {}
        self._is_partial = partial
        self._runs_at_once = runs_at_once

        self.everyone = [Span(0, len(self.names))]
        self.origin = Origin(len(self.names), network, term)
        timing = Timing(settings.host_timeout, runs_at_once)
        self.membership = Membership(
            self.names, fanout, self.origin, network, timing, host_settings
        )
        self.membership.on_change = self._on_hosts_changed
        self.membership.on_loss = self._on_loss
        self.membership.on_parting = self._on_parting
        self.table = TaskTable()
        self.journal = Journal(record, network, self.table, self.hosts)
        self.tasks = Tasks(self.table, self.origin, self.journal, self.loss)
        self.account = Account(self.origin, lambda act: self.before_idle.update({act: act}))
        self.on_host_opened.append(self.account.add_host)
        self.on_host_closed.append(self.account.close_host)

    def flush(self) -> None:
        """Does what was put off so that it could be done in batches. Call it before going idle."""
        while True:
            self.membership.flush()
            self.tasks.send_refunds()
            if not self.origin.complete() and not self.before_idle:
                return
            actions, self.before_idle = self.before_idle, {}
            for action in actions.values():
                action()

    def remember(self, fact: Fact, then: Callable[[], None] = lambda: None) -> None:
        """`then` is called once a successor would know it."""
        if not self.is_kept:
            then()
            return
        self.note_fact(fact)
        roots = self.membership.tree.children(MOTHER)
        alive = (host for host in range(len(self.names)) if host not in self.origin.lost)
        witness = one_host(roots[0] if roots else next(alive, 0))
        self.origin.scatter(Remember(), [witness], pack(fact), lambda _: then())

    # Hosts

    def hosts(self) -> list[HostStatus]:
        membership, slots = self.membership, self.settings.slots
        return [
            HostStatus(
                self.names[host],
                member.state,
                slots[host],
                member.pid,
                member.way.addresses[0] if member.way and member.way.addresses else None,
                None if (parent := membership.parent(host)) is None else self.names[parent],
                member.lost or member.leaving,
            )
            for host, member in enumerate(membership.members)
        ]

    def loss(self, host: int) -> str:
        member = self.membership.members[host]
        if member.state == "left":
            return f"host left: {member.lost}"
        reason = member.lost or member.earlier_loss
        return f"host lost: {reason}" if reason else STUCK

    def has_left(self, host: int) -> bool:
        return self.membership.members[host].state == "left"

    def _losses(self) -> str:
        lost: dict[str, list[str]] = {}
        for name, member in zip(self.names, self.membership.members, strict=True):
            if member.lost:
                lost.setdefault(member.lost, []).append(name)
        return "; ".join(f"{fold(names)}: {why}" for why, names in lost.items())

    def _on_hosts_changed(self) -> None:
        if self.state != "pending":
            self.journal.note_hosts()
            self.before_idle[self._review_work] = self._review_work
        elif self._runs_at_once or not self.membership.absent:
            self.before_idle[self._start] = self._start
        self.before_idle[self.on_hosts_changed] = self.on_hosts_changed
        self.before_idle.update(self.after_host_changes)

    def _review_work(self) -> None:
        for work in list(self.work):
            work.review()

    def _start(self) -> None:
        if self.state != "pending" or self.ending:
            return
        if self._has_no_host():
            others = f" (and {len(self.names) - 1} more)" * (len(self.names) > 1)
            first = f"{self.names[0]}{others}: {self.membership.members[0].lost}"
            self.end("failed", EXIT_FAILURE, f"no host could start: {first}", 0)
        elif self.origin.lost and not self._is_partial:
            self.end("failed", EXIT_FAILURE, self._losses(), 0)
        else:
            self.state = "running"
            self.journal.note_hosts()
            for action in self.on_start:
                action()

    def _has_no_host(self) -> bool:
        return len(self.origin.lost) == len(self.names) and not self._runs_at_once

    def _on_parting(self, host: int) -> None:
        self.account.close_host(host)
        for action in self.on_parting:
            action(host)

    def parting_hosts(self) -> set[int]:
        return {host for host in self.account.closed if self.membership.members[host].is_parting}

    def _on_loss(self, host: int) -> None:
        if self._has_no_host() and self.state != "pending":
            self.end("lost", EXIT_FAILURE, f"every host is lost: {self._losses()}", 0)
        self.account.close_host(host)
        self.tasks.lose(self.tasks.owners, {host})
        for action in self.on_loss:
            action(host)

    # Suspending and ending

    def check_open(self, even_if_suspended: bool = False) -> None:
        job = self.settings.id
        if self.ending:
            raise TMError(f"job {job} is ending")
        if self.suspended and not even_if_suspended:
            raise TMError(f"job {job} is suspended; `tm resume {job}` continues it")

    def why_ended(self) -> str | None:
        return self.ending.reason if self.ending else None

    def set_suspended(self, suspended: bool) -> None:
        self.suspended = suspended
        self.state = "suspended" if suspended else "running"
        self._review_work()

    def set_held(self, is_held: bool) -> None:
        self.is_held = is_held
        self._review_work()

    def pause_tasks(self, spans: Sequence[Span], paused: bool, done: Callable[[], None]) -> None:
        if paused:
            self.origin.scatter(Suspend(0, False), spans, done=lambda _: done())
        else:
            # While the whole job is suspended, `tm resume` is what continues them.
            self.origin.scatter(Resume(), [] if self.suspended else spans, done=lambda _: done())

    def end(
        self,
        state: str,
        status: int,
        reason: str | None,
        grace: float | None,
        warn: bool = True,
        is_passed_on: bool = False,
    ) -> None:
        """Ends every process. Later calls can only shorten the grace. Without `warn`, the
        processes have had their TERM from the scheduler. If it `is_passed_on`, some may have."""
        if grace is None:
            grace = max((work.grace for work in self.work), default=DEFAULT_GRACE)
        kill_at = self.network.now() + grace
        if self.ending:
            if kill_at < self.kill_at and not self.end_result:
                self.kill_at = kill_at
                self.origin.scatter(Terminate(grace), self.everyone)
            return
        self.ending, self.kill_at = JobEnd(state, status, reason), kill_at
        self.membership.is_job_ending = True
        # An end that follows from the tasks' own, a successor works out again.
        if state not in ("completed", "failed") or reason:
            self.remember(EndDecided(state, status, reason, grace))
        for work in list(self.work):
            work.mark_ending("lost" if state == "lost" else "killed")
        # A sister that is never linked is never told to leave, and would be waited for.
        patience = LAST_CHANCE if self._runs_at_once else 0
        self.membership.lose_absent("the job ended before it joined", patience)
        self.origin.scatter(
            Finish(grace, warn, is_passed_on), self.everyone, done=self._on_finished
        )

    def _on_finished(self, gather: Gather) -> None:
        assert self.ending
        self.tasks.give_up_on(self.tasks.owners)
        self.state = self.ending.state
        self.end_result = self.ending.replace(leftovers=leftovers_in(gather.answers))
        for action in self.on_end:
            action(self.end_result)
