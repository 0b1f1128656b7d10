"""Killing a job or a task, whatever state mother superior is in, and saying what is left."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from time import monotonic

from tm import _clusters, _runtime
from tm._client import abandoned, contact, records, sockets
from tm._client.connection import Connection, Silent, Unwelcome
from tm._client.inquiries import StuckProcesses
from tm._client.lifecycle import connected, processes
from tm._errors import TM_ENOTCONNECTED, TM_ENOTFOUND, TMError
from tm._files.hostlist import fold
from tm._launch import checks
from tm._output import summary
from tm._printable import printable
from tm._records import ENDED_STATES, Header, Registry, open_registry, unconfirmed
from tm._records.header import loss
from tm._wire.calls import (
    EndJob,
    JobEnd,
    KillIn,
    Outcome,
    TerminateTask,
)
from tm._wire.status import ABANDONED_GRACE, EXIT_KILLED
from tm._wire.timing import LAST_CHANCE, Timing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tm._client.connection import Pending
    from tm._wire.families import News, Question
    from tm._wire.launch import Leftovers

    # Called with the processes that are left, the hosts that are silent, and the seconds to KILL.
    OnLeft = Callable[[list[dict[str, Any]], list[str], float], None]

# How soon and how often a slow kill says what is left.
FIRST_REPORT, REPORT_INTERVAL = 0.5, 1.0
# After this long, a kill says whom else it is waiting for.
SLOW_STEP = 2.0
# From the last process's end until mother superior has cleared the cluster and closed the record.
CLEARING_PATIENCE = 120.0


def kill(
    job: str,
    grace: float | str | None = None,
    on_left: OnLeft | None = None,
    say: Callable[[str], None] = lambda text: None,
) -> None:
    grace = checks.seconds("the grace period", grace)
    with open_registry() as registry:
        try:
            header = records.find(registry, job)
        except contact.Abandoned:
            abandoned.kill(job, lambda: _await_sisters(job, contact.DEFAULT_HOST_TIMEOUT, say))
            return
        folder = registry.folder(header["id"])
    if header["state"] not in ENDED_STATES or header["state"] == "lost":
        _kill(header, grace, on_left, say)
    if hosts := unconfirmed.hosts_in(header):
        raise _only_elsewhere(header, hosts)
    _confirm_lost_hosts(folder, say)


def _only_elsewhere(header: Header, hosts: list[str]) -> TMError:
    return TMError(
        f"the tasks of job {header['id']} may still be running on {printable(fold(hosts))}. "
        "`tm kill` can tell them to end only on the machine that made the job",
        TM_ENOTCONNECTED,
    )


def _confirm_lost_hosts(folder: str, say: Callable[[str], None], host: str | None = None) -> None:
    """Tells those that the ended job could not reach to end their tasks. With a `host`, it is no
    failure if others still cannot be reached."""
    if not (left := unconfirmed.read(folder)):
        return
    lost = [name for name, _ in left["sisters"]]
    with _if_slow(say, lambda: f"trying to reach {fold(lost)}"):
        silent = unconfirmed.try_once(folder, left)
    if reached := set(lost).difference(silent):
        say(f"the job has nothing left on {fold(reached)}")
    if silent and host in (None, *silent):
        raise TMError(
            f"cannot reach {fold(silent)}, where the job's tasks may still be running. tm keeps "
            f"trying from this machine, and `tm kill {os.path.basename(folder)}` tries again",
            TM_ENOTCONNECTED,
        )


def _kill(
    header: Header, grace: float | None, on_left: OnLeft | None, say: Callable[[str], None]
) -> None:
    job = header["id"]
    with open_registry() as registry:
        _continue_if_stopped(job, say)
        if header["state"] == "pending":
            header = _cancel(registry, header)
        if header["state"] == "lost":
            _remove_orphan(header)
        elif header["state"] in ENDED_STATES:
            return
        timeout = header.get("host_timeout") or contact.DEFAULT_HOST_TIMEOUT
        failure = said = None
        try:
            said = _end(header, timeout, grace, on_left, say)
        except StuckProcesses:
            raise
        except Unwelcome:
            if header["state"] != "lost":
                raise
        except Silent:
            if header.get("orphan_timeout"):
                outcome = f"Job {job} runs on; once she is gone, a successor can end it"
            else:
                _await_sisters(job, timeout, say)
                outcome = f"Sisters that cannot reach her end the tasks of job {job} by themselves"
            silence = f"{_mother(header)} has been silent for {timeout:g} s"
            raise TMError(f"{silence}. {outcome}", TM_ENOTCONNECTED) from None
        except TMError as error:
            failure = error  # The job may have ended by itself meanwhile.
        if header.get("unrecorded"):
            if failure and failure.code != TM_ENOTFOUND:
                raise failure
            return
        with _if_slow(say, lambda: f"waiting for {_mother(header)} to clear the job's hosts"):
            ended = registry.wait(job, 5 if failure else CLEARING_PATIENCE)
        if not ended:
            raise failure or TMError(
                f"job {job}'s processes are gone, but {_mother(header)} is not"
            )
    # A job is lost as soon as mother superior is, and its sisters may be here still.
    if ended["state"] == "lost":
        if failure and ended.get("orphan_timeout"):
            abandoned.terminate_sisters(job)  # They would wait for a successor who cannot come.
        _await_sisters(job, timeout, say)
    elif (ended["state"] == "killed" or loss(ended)) and ended["reason"] not in (None, said):
        say(f"job {job}: {ended['reason']}")  # Such as what the scheduler still holds.


def _end(
    header: Header,
    timeout: float,
    grace: float | None,
    on_left: OnLeft | None,
    say: Callable[[str], None],
) -> str | None:
    """Returns what it has said of processes that outlived their tasks."""
    with _if_slow(say, lambda: f"waiting for {_mother(header)} to answer"):
        connection = contact.connect(header["id"], timeout)
    with contextlib.closing(connection):
        pending = _terminate(connection, EndJob("killed", EXIT_KILLED, None, grace), None, on_left)
    if pending.error and connection.fell_silent:
        raise Silent(pending.message, pending.error)
    leftovers, names = pending.result(JobEnd).leftovers, connection.settings.names
    if killed := summary.killed(leftovers, names, "job"):
        say(killed)
    _check_gone(leftovers, names)
    return killed


def _mother(header: Header) -> str:
    match header.get("mother"):
        case {"host": str(host), "pid": int(pid)}:
            return f"mother superior (pid {pid} on {host})"
    return "mother superior"


def _continue_if_stopped(job: str, say: Callable[[str], None]) -> None:
    """Only she can end the job in order, and close its record."""
    if (pid := sockets.mothers_pid(job)) and pid > 1:
        with contextlib.suppress(OSError):
            if _runtime.process_stat(pid)[0] == "T":
                os.kill(pid, signal.SIGCONT)
                say(f"mother superior (pid {pid}) was stopped, and has been continued")


def _await_sisters(job: str, host_timeout: float, say: Callable[[str], None]) -> None:
    """Those on this machine. A sister keeps its socket until its tasks are gone."""
    giving_up = Timing(host_timeout).patience_for_parent + LAST_CHANCE
    deadline = monotonic() + giving_up + ABANDONED_GRACE + SLOW_STEP
    with _if_slow(say, lambda: "waiting for the job's sisters to end its tasks"):
        for path in sockets.sisters_here(job):
            while monotonic() < deadline and (fd := sockets.open_socket(path)) is not None:
                poller = select.poll()
                poller.register(fd, select.POLLRDHUP)
                poller.poll(REPORT_INTERVAL * 1000)
                os.close(fd)


@contextlib.contextmanager
def _if_slow(say: Callable[[str], None], why: Callable[[], str]) -> Iterator[None]:
    timer = threading.Timer(SLOW_STEP, lambda: say(why()))
    # The job may have used up all the processes that we may have, and must still be killed.
    with contextlib.suppress(RuntimeError):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _remove_orphan(header: Header) -> None:
    """Where jobs outlive mother superior, one that is lost may still be in the scheduler."""
    if handle := header.get("handle"):
        cluster = _clusters.load(header["cluster"])
        if cluster.orphan_patience:
            for each in (*header.get("more_handles", ()), handle):
                cluster.cancel(each)


def _cancel(registry: Registry, header: Header) -> Header:
    job = header["id"]
    registry.request_cancel(job)
    for patience in (5, CLEARING_PATIENCE):
        if later := registry.wait(job, patience, until=lambda h: h["state"] != "pending"):
            return later
        if handle := registry.find(job).get("handle"):
            _clusters.load(header["cluster"]).cancel(handle)
    raise TMError(f"job {job} is still pending: {_mother(header)} does not answer")


def kill_task(job: str, task: int, grace: float | None, on_left: OnLeft | None) -> None:
    grace = checks.seconds("the grace period", grace)
    with open_registry() as registry:
        header = records.find(registry, job)
        if header["state"] in ENDED_STATES:
            folder, elsewhere = registry.folder(header["id"]), unconfirmed.hosts_in(header)
            if elsewhere or unconfirmed.read(folder):
                for each in records.job_status(header["id"])["tasks"]:
                    if (each["id"], each["state"]) == (task, "lost"):
                        if each["host"] in elsewhere:
                            raise _only_elsewhere(header, [each["host"]])
                        _confirm_lost_hosts(folder, lambda text: None, each["host"])
            return
    with connected(header["id"]) as connection:
        pending = _terminate(connection, TerminateTask(task, grace), task, on_left)
        _check_gone(pending.result(Outcome).leftovers, connection.settings.names)


def _terminate(
    connection: Connection, question: Question, task: int | None, on_left: OnLeft | None
) -> Pending:
    kill_at = 0.0

    def on_news(news: News, _: object) -> None:
        nonlocal kill_at
        if isinstance(news, KillIn):
            kill_at = monotonic() + news.seconds

    pending = connection.call(question, on_news=on_news)
    pause = FIRST_REPORT
    while not connection.wait(pending, pause if on_left else None):
        pause = REPORT_INTERVAL
        with contextlib.suppress(TMError):
            left, silent = processes(connection, task, REPORT_INTERVAL)
            if on_left and not pending.done:
                on_left(left, silent, kill_at - monotonic())
    return pending


def _check_gone(leftovers: Sequence[Leftovers], names: Sequence[str]) -> None:
    if lines := summary.stuck(leftovers, names):
        raise StuckProcesses("\n".join(["KILL did not end every process", *lines]))
