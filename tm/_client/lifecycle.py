"""What is asked of a whole job: its processes, its end, a signal, to suspend and to resume."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tm._client import contact, records
from tm._client.connection import Connection
from tm._client.inquiries import Census, Suspending
from tm._errors import TMError
from tm._launch import checks
from tm._output import summary
from tm._records import Header, open_registry
from tm._records.header import loss
from tm._warnings import warn
from tm._wire.calls import (
    AllParts,
    AwaitEnd,
    EndJob,
    JobEnd,
    ResumeJob,
    SignalTasks,
)
from tm._wire.status import EXIT_FAILURE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


@contextlib.contextmanager
def connected(job: str) -> Iterator[Connection]:
    connection = contact.connect(job)
    try:
        yield connection
    finally:
        connection.close()


def processes(
    connection: Connection, task: int | None = None, timeout: float | None = None
) -> tuple[list[dict[str, Any]], list[str]]:
    """The job's processes, and the hosts that have not answered in time or are lost."""
    census = Census(connection, task)
    connection.wait(census.pending, timeout)
    return census.result()


def wait(job: str, timeout: float | str | None) -> Header | None:
    """The header of the ended job, or None if it has not ended in time. A job whose record
    lacks something does not count as a success."""
    timeout = checks.seconds("the timeout", timeout)
    with open_registry() as registry:
        header = records.find(registry, job)
        if not header.get("unrecorded"):
            ended = registry.wait(header["id"], timeout)
            if ended and loss(ended):
                ended["exit_status"] = ended["exit_status"] or EXIT_FAILURE
            return ended
    with connected(header["id"]) as connection:
        pending = connection.call(AwaitEnd())
        if not connection.wait(pending, timeout):
            return None
        end = pending.result(JobEnd)
        return header | {"state": end.state, "exit_status": end.exit_status, "reason": end.reason}


def send_signal(connection: Connection, task: int | None, number: int, all_processes: bool) -> None:
    tasks = None if task is None else [task]
    pending = connection.call(SignalTasks(tasks, number, all_processes, False))
    connection.wait(pending)
    pending.check()
    if tasks and (failures := pending.result(AllParts).failures):
        raise TMError(failures[0].message, failures[0].error)


def suspend(
    connection: Connection, warn: float | str | None, page_out: bool
) -> list[dict[str, Any]]:
    """With `page_out`, returns what that came to on each host."""
    suspending = Suspending(connection, warn, page_out)
    connection.wait(suspending.pending)
    return suspending.result()


def resume(connection: Connection) -> None:
    pending = connection.call(ResumeJob())
    connection.wait(pending)
    pending.check()


def complete(connection: Connection) -> None:
    """Ends a job whose owner is done with it."""
    leftovers = connection.ask(EndJob("completed", 0, None, None), JobEnd).leftovers
    if killed := summary.killed(leftovers, connection.settings.names, "job"):
        warn(f"{killed}; leave_running=True spares them")
    for line in summary.stuck(leftovers, connection.settings.names):
        warn(line)
