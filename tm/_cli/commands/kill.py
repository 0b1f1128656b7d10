from __future__ import annotations

import signal

from tm._cli import options
from tm._cli.process import say
from tm._client import killing, lifecycle
from tm._errors import TM_ENOTFOUND, TMError, UsageError
from tm._files.hostlist import fold, fold_numbers
from tm._launch import checks
from tm._launch.checks import duration
from tm._printable import printable, quoted
from tm._wire.calls import GetStatus, JobStatus

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace
    from typing import Any

EXAMPLES = """\
tm kill train
tm kill train --grace 60       # time to write a checkpoint
tm kill train --signal USR1    # only send the signal
tm kill train --task 7
tm kill train --rank 3
"""
SHOWN = 5
STATES = {"R": "running", "S": "sleeping", "D": "in the kernel", "T": "stopped", "Z": "zombie"}


def add_arguments(parser: ArgumentParser) -> None:
    options.add_job(parser)
    add = parser.add_argument
    add(
        "--grace",
        type=duration,
        metavar="S",
        help="time between TERM and KILL (the launch's, else 5)",
    )
    add("--task", type=int, metavar="ID", help="only this task")
    add("--rank", type=int, metavar="R", help="only the running task that has this rank")
    add("-s", "--signal", metavar="SIG", help="only send this signal, to each task's first process")
    add("--all-processes", action="store_true", help="with --signal: to all of its processes")


def run(args: Namespace) -> int:
    if args.task is not None and not 0 < args.task < 1 << 63:
        raise UsageError(f"{args.task} is not a task's id")
    if args.rank is not None:
        if args.task is not None:
            raise UsageError("give a task or a rank, not both")
        args.task = _task_with_rank(args.job, args.rank)
    if args.signal is not None:
        if args.grace is not None:
            raise UsageError("--signal only sends the signal, so it takes no --grace")
        number = _signal_number(args.signal)
        with lifecycle.connected(args.job) as connection:
            lifecycle.send_signal(connection, args.task, number, args.all_processes)
    elif args.all_processes:
        raise UsageError("--all-processes goes with --signal")
    elif args.task is not None:
        killing.kill_task(args.job, args.task, args.grace, Reporter().report)
    else:
        killing.kill(args.job, args.grace, Reporter().report, say)
    return 0


def _task_with_rank(job: str, rank: int) -> int:
    checks.count("a rank", rank, 1 << 62, least=0)
    with lifecycle.connected(job) as connection:
        groups = connection.ask(GetStatus(only_running=True), JobStatus).tasks
    tasks = [row.id for group in groups for row in group.rows if row.rank == rank]
    if not tasks:
        raise TMError(f"job {job} has no running task of rank {rank}", TM_ENOTFOUND)
    if len(tasks) > 1:
        raise UsageError(
            f"several launches have a rank {rank}; choose among {fold_numbers(tasks)} with --task"
        )
    return tasks[0]


def _signal_number(name: str) -> int:
    if name.isdecimal() and len(name) < 4 and int(name) <= signal.SIGRTMAX:
        return int(name)
    if number := signal.Signals.__members__.get("SIG" + name.upper().removeprefix("SIG")):
        return int(number)
    raise UsageError(f"there is no signal {quoted(name)}")


class Reporter:
    """Says what is left when that changes, and otherwise ever more often as KILL comes nearer."""

    def __init__(self) -> None:
        self._named: object = None
        self._silent: list[str] = []
        self._remind_below = float("inf")

    def report(self, left: list[dict[str, Any]], silent: list[str], kill_in: float) -> None:
        pids = [(each["host"], each["pid"]) for each in left]
        if (pids, silent) == (self._named, self._silent) and kill_in >= self._remind_below:
            return
        self._silent = silent
        self._remind_below = kill_in / 2 if kill_in > 0 else float("-inf")
        lines = []
        if left:
            time_left = f"{kill_in:.0f}" if kill_in >= 10 else f"{kill_in:.1f}"
            when = f"KILL in {time_left} s" if kill_in > 0 else "KILL has been sent"
            count = f"{len(left)} process{'es' * (len(left) > 1)}"
            lines.append(f"{count} left on {fold(each['host'] for each in left)}; {when}")
        if pids != self._named:
            self._named = pids
            for each in left[:SHOWN]:
                state = STATES.get(each["state"], "state")
                line = f"  {each['host']} pid {each['pid']}, {state} ({each['state']}): "
                line += printable(each["command"])
                lines.append(line if len(line) <= 75 else line[:74] + "…")
            lines += [f"  and {len(left) - SHOWN} more"] * (len(left) > SHOWN)
        lines += [f"no answer from {fold(silent)}"] * bool(silent)
        if lines:
            say("\n".join(lines))
