from __future__ import annotations

import contextlib
import os
import select
import termios
import time
import tty
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tm._cli import foreground, options
from tm._cli.commands import ps
from tm._cli.process import say
from tm._cli.units import size
from tm._client import lifecycle
from tm._client.connection import Connection
from tm._errors import TMError, UsageError
from tm._files.hostlist import fold
from tm._launch import checks
from tm._launch.checks import duration

if TYPE_CHECKING:
    from rich.console import Console

EXAMPLES = """\
tm top train       # q leaves
tm top train -d 5
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_job(parser)
    parser.add_argument(
        "-d", "--delay", type=duration, default=1, metavar="S", help="between looks"
    )


def run(args: Namespace) -> int:
    from rich.console import Console
    from rich.text import Text

    checks.seconds("the delay", args.delay, 0.05)
    if not os.isatty(1):
        raise UsageError("top needs a terminal; `tm ps` prints the same once")
    console = Console()
    foreground.raise_on_termination()
    with lifecycle.connected(args.job) as connection:
        try:
            with console.screen() as screen, _single_keys():
                for lines in _frames(connection, max(args.delay, 1), console):
                    screen.update(Text("\n".join(lines), no_wrap=True, overflow="ellipsis"))
                    if _wants_to_leave(args.delay):
                        break
        except TMError as error:
            say(str(error))
    return 0


@contextlib.contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        if before:
            tty.setcbreak(0)
        yield
    finally:
        if before:
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _wants_to_leave(delay: float) -> bool:
    pressed = select.select([0] if os.isatty(0) else [], [], [], min(delay, 3600))[0]
    return bool(pressed) and os.read(0, 64)[:1].lower() in (b"q", b"")


def _frames(connection: Connection, patience: float, console: Console) -> Iterator[list[str]]:
    from tm._cli import tables

    before: dict[tuple[str, int], float] = {}
    then = 0.0
    while True:
        processes, missing = lifecycle.processes(connection, timeout=patience)
        now = time.monotonic()
        # Left to itself, the console believes a stale $COLUMNS.
        columns, lines = os.get_terminal_size(1)
        console.size = (columns or 80, lines or 24)
        loads = [
            max(each["cpu"] - before[key], 0) / (now - then)
            if (key := (each["host"], each["pid"])) in before
            else ps.lifetime_load(each)
            for each in processes
        ]
        before, then = {(each["host"], each["pid"]): each["cpu"] for each in processes}, now
        count, hosts = len(processes), len(connection.settings.names)
        head = [
            f"job {connection.job}: {count} process{'es' * (count != 1)} on "
            f"{hosts} host{'s' * (hosts != 1)}, {100 * sum(loads):.0f}% CPU, "
            f"{size(sum(each['rss'] for each in processes))} resident (q leaves)",
            f"no answer from {fold(missing)}" if missing else "",
        ]
        busiest = sorted(zip(processes, loads, strict=True), key=lambda pair: -pair[1])
        rows = (ps.row(*pair) for pair in busiest[: max(console.height - 3, 1)])
        yield head + tables.render(ps.TITLES, rows, console.width)
