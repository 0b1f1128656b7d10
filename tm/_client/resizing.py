"""Growing and shrinking a running job."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tm import _clusters, _runtime
from tm._client.connection import Connection, Pending
from tm._client.inquiries import StuckProcesses
from tm._errors import TM_EBADENVIRONMENT, TM_ENOTCONNECTED, TMError, UsageError
from tm._files.hostlist import fold, port_or_slots
from tm._launch import checks
from tm._launch.layout import Layout
from tm._limits import MAX_HOSTS, MAX_SLOTS
from tm._output import summary
from tm._records import open_registry
from tm._warnings import warn
from tm._wire.calls import AddAllocation, GrowJob, Grown, Number, Outcome, ShrinkJob, Waiting
from tm._wire.schema import pack, unpack

if TYPE_CHECKING:
    from tm._launch.strings import Word
    from tm._wire.families import News
    from tm._wire.schema import Body

RECONNECT_PAUSE = 0.1


def grow(
    connection: Connection,
    hosts: checks.Hosts | None,
    hostfile: Word | None,
    nodes: int | None,
    slots: int | None,
    on_waiting: Callable[[str], None] = lambda reason: None,
) -> list[str]:
    def on_news(news: News, _: Body) -> None:
        if isinstance(news, Waiting):
            on_waiting(news.reason)

    choice = pack(_choice(connection.settings.cluster, hosts, hostfile, nodes, slots))
    allocation = _clusters.allocation()
    pending = connection.call(GrowJob(allocation and allocation[0]), choice, on_news=on_news)
    _await(connection, pending)
    # Only a process inside the allocation can start its sisters, so she has left that to us.
    if isinstance(growth := pending.value, Number):
        report = _start_here(connection.job, growth.value, unpack(pending.body))
        _await(connection, pending := connection.call(AddAllocation(growth.value), report))
    grown = pending.result(Grown)
    for remark in grown.remarks:
        warn(remark)
    if grown.failures:
        others = ["the other hosts have joined"] if grown.joined else []
        causes = summary.by_cause((each.name, each.reason) for each in grown.failures)
        raise TMError("\n".join(causes + others))
    return [connection.settings.names[host] for host in grown.joined]


def _choice(
    cluster: str,
    hosts: checks.Hosts | None,
    hostfile: Word | None,
    nodes: int | None,
    slots: int | None,
) -> dict[str, Any]:
    checks.count("the number of hosts", nodes, MAX_HOSTS)
    checks.count("the number of slots", slots, MAX_SLOTS)
    if not (listed := checks.host_list(hosts, hostfile)):
        return {"hosts": None, "nodes": nodes, "slots": slots}
    if listed.port_like and cluster == "ssh":
        raise port_or_slots(listed.port_like)
    if listed.logins and cluster != "ssh":
        warn(f"port= or user= is ignored on the {cluster} cluster")
    if nodes and nodes > len(listed.slots):
        raise UsageError(f"{nodes} hosts were asked for, and the list has {len(listed.slots)}")
    return {"hosts": listed.hosts()[:nodes], "nodes": None, "slots": slots, "logins": listed.logins}


def _await(connection: Connection, pending: Pending) -> None:
    connection.wait(pending)
    _check(pending)


def _check(pending: Pending) -> None:
    if pending.error == TM_EBADENVIRONMENT:
        raise UsageError(pending.message)
    pending.check()


def _start_here(job: str, growth: int, where: dict[str, Any]) -> bytes:
    """In a session of their own, the launchers do not mind what becomes of us."""
    import subprocess

    with open_registry() as registry:
        order = pack((job, registry.key(job), growth, where))
    argv = _runtime.module_argv("tm._clusters.allocated")
    done = subprocess.run(argv, input=order, capture_output=True, start_new_session=True)
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TMError(f"the sisters could not be started: {last_line or done.returncode}")
    report = unpack(done.stdout)
    if report.get("code") == TM_EBADENVIRONMENT:
        raise UsageError(report["error"])
    if "error" in report:
        raise TMError(report["error"], report["code"])
    return done.stdout


class Shrinking:
    """The call is made with the object. Wait for `pending`, and then `finish`."""

    def __init__(self, connection: Connection, hosts: checks.Hosts, now: bool) -> None:
        if not (listed := checks.host_list(hosts)):
            raise UsageError("name the hosts that are to leave")
        self._connection = connection
        indexes = Layout(connection.settings).indexes(list(listed.slots))
        self.pending = connection.call(ShrinkJob(indexes, bool(now)))

    def finish(self) -> None:
        _check(self.pending)
        outcome = self.pending.result(Outcome)
        leftovers, names = outcome.leftovers, self._connection.settings.names
        if killed := summary.killed(leftovers, names, "host"):
            warn(killed)
        if lines := summary.stuck(leftovers, names):
            raise StuckProcesses("\n".join(["not every process has ended", *lines]))
        if hosts := fold(names[each.host] for each in outcome.lost):
            raise TMError(
                f"cannot reach {hosts}, where the job's tasks may still be running. The job has "
                "been shrunk, and mother superior keeps trying to end them",
                TM_ENOTCONNECTED,
            )


def shrink(connect: Callable[[], Connection], hosts: checks.Hosts, now: bool) -> None:
    """Our own way to the job may lead through a host that leaves. To ask again does no harm."""
    listed, connection = checks.host_list(hosts), connect()
    while True:
        shrinking = Shrinking(connection, listed or hosts, now)
        connection.wait(shrinking.pending)
        if not (shrinking.pending.error and connection.failure):
            shrinking.finish()
            return
        connection = _reconnect(connect, connection.settings.host_timeout)


def _reconnect(connect: Callable[[], Connection], patience: float) -> Connection:
    deadline = time.monotonic() + patience
    while True:
        try:
            return connect()
        except TMError as error:
            if error.code != TM_ENOTCONNECTED or time.monotonic() > deadline:
                raise
        time.sleep(RECONNECT_PAUSE)
