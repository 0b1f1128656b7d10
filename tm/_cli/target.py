"""The job that a command works on: one that is running, or one made for the command."""

from __future__ import annotations

import os

from tm import _clusters
from tm._cli import options
from tm._cli.process import EXIT_BROKEN_PIPE, say
from tm._client import contact
from tm._errors import TMError, UsageError
from tm._launch import checks
from tm._warnings import warn
from tm._wire.calls import EndJob, JobEnd
from tm._wire.status import EXIT_FAILURE, EXIT_INTERRUPTED, EXIT_KILLED, EXIT_TIMEOUT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable
    from typing import Any

    from tm._client.connection import Connection
    from tm._client.starting import NewJob
    from tm._clusters.where import Where

# However short the timeout, a start that is merely slow goes on, so that the tasks get named.
LEAST_START_PATIENCE = 10.0


def new_where(args: Namespace, partial: bool) -> Where:
    from tm._client.where import make_where

    for flag in ("cluster", "rsh", "sister", "python"):
        if getattr(args, flag) == "":
            raise UsageError(f"--{flag} is empty")
    where = make_where(**options.where(args, partial))
    # A kept job remembers --python, for the functions that are called in it later.
    is_kept = hasattr(args, "orphan_timeout")
    if where.python and where.cluster in ("local", "ssh") and not is_kept:
        warn(f"--python is ignored on the {where.cluster} cluster")
    if not args.cluster and where.cluster == "local" and (where.nodes or 1) > 1 and os.isatty(2):
        from shutil import which

        if scheduler := ("slurm" if which("sbatch") else "pbs" if which("qsub") else None):
            say(f"using local hosts, all on this machine; `--cluster {scheduler}` gets real ones")
    return where


def new_job(where: Where, timeout: float | None = None, **how: Any) -> NewJob:
    """`timeout` limits the start, unless the job has to queue."""
    import _signal as signal  # type: ignore[import-not-found]  # see `foreground`

    from tm._cli.meter import Meter
    from tm._client.starting import NewJob

    awaited = ""

    def on_progress(kind: str, value: Any) -> None:
        nonlocal awaited
        if kind == "pending":
            signal.setitimer(signal.ITIMER_REAL, 0)
        else:
            _, _, awaited = value
        meter.show_start(kind, value)

    def on_alarm(*_: object) -> None:
        meter.clear()
        say(
            "timed out while the daemons were starting, so nothing was run; "
            f"{awaited or 'a host'} held it up, and a shorter --connect-timeout would leave it out"
        )
        raise SystemExit(EXIT_TIMEOUT)

    with Meter() as meter:
        if timeout is not None:
            signal.signal(signal.SIGALRM, on_alarm)
            signal.setitimer(signal.ITIMER_REAL, max(timeout, LEAST_START_PATIENCE))
        try:
            return NewJob(where, on_progress=on_progress, **how)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def print_id(job: NewJob) -> None:
    try:
        print(job.id, flush=True)
    except OSError as error:
        raise TMError(
            f"job {job.id} was made, but stdout refused its id: {error.strerror}"
        ) from None


def _named_job(args: Namespace) -> str | None:
    """An empty name is what a failed `$(tm up ...)` leaves. Its command must not run here."""
    if args.job == "":
        raise UsageError("--job is empty; did the `tm up` that should have named a job fail?")
    if args.job and args.cluster:
        raise UsageError("give a running job or a cluster type, not both")
    job: str | None = args.job or (os.environ.get("TM_JOBID") if args.cluster is None else None)
    if job == "" and not (
        options.given(args, options.CHOOSING + options.SHAPING) or _clusters.allocation()
    ):
        raise UsageError(
            "TM_JOBID is set but empty, as after a `tm up` that failed; "
            "to run on this machine, unset it or pass --cluster local"
        )
    if job and args.option:
        raise UsageError("-O passes options to a scheduler, and this job is running already")
    return job


def _warn_of_ignored(args: Namespace) -> None:
    # `make_where` speaks of -O.
    for flag in options.given(args, tuple(name for name in options.SHAPING if name != "option")):
        warn(f"{flag} is ignored: it shapes a new job, and this one is running already")


def work_on(
    args: Namespace,
    work: Callable[[Connection, NewJob | None], int],
    needs_all: bool = False,
    timeout: float | None = None,
    argv: bytes | None = None,
    shape: Callable[[Where], Where] = lambda where: where,
) -> int:
    """Gives `work` a connection, and the job if it was made for the purpose and has thus taken
    the host options. `shape` has the last word on such a job. Returns the exit status."""
    job = _named_job(args)
    if job:
        _warn_of_ignored(args)
        return work(contact.connect(job), None)

    from tm._client.spawning import MotherProcess

    bare_hosts = getattr(args, "export", None) == "none"
    # Mother superior's imports are most of a cold start, so she makes them while we check the
    # options. She cannot if her environment depends on those, or if there may be a job already.
    mother = None if bare_hosts or _clusters.allocation() else MotherProcess(attached=True)
    try:
        where = new_where(args, partial=not needs_all)
        if _clusters.allocation():
            from tm._client.starting import allocation_job

            if job := allocation_job(where, on_found=lambda: _warn_of_ignored(args)):
                return work(contact.connect(job), None)
        elif os.environ.get("TM_JOBID") == "" and where.cluster == "local" and not args.cluster:
            warn("TM_JOBID is empty, so this runs on this machine")
        how = {"argv": argv, "bare_hosts": bare_hosts, "mother": mother}
        made = new_job(shape(where), timeout, attached=True, **how)
    except BaseException:
        if mother:
            mother.give_up()
        raise
    status, connection = EXIT_FAILURE, None
    try:
        connection = contact.connect(made.id)
        status = work(connection, made)
        return status
    except KeyboardInterrupt as interruption:
        status = getattr(interruption, "status", EXIT_INTERRUPTED)
        raise
    except BrokenPipeError:
        status = EXIT_BROKEN_PIPE
        raise
    finally:
        if connection:
            _end(connection, status, args)
        made.wait()


def _end(connection: Connection, status: int, args: Namespace) -> None:
    killed = status in (EXIT_INTERRUPTED, EXIT_KILLED)
    state = "killed" if killed else "failed" if status else "completed"
    grace = 0 if killed else checks.seconds("the grace period", getattr(args, "grace", None))
    try:
        leftovers = connection.ask(EndJob(state, status, None, grace), JobEnd).leftovers
    except TMError:
        return  # It has ended by itself.
    if leftovers:
        from tm._output import summary

        names = connection.settings.names
        if text := summary.killed(leftovers, names, "job"):
            say(text + "; --leave-running spares them" * hasattr(args, "leave_running"))
        for line in summary.stuck(leftovers, names):
            say(line)
