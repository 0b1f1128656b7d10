from __future__ import annotations

from tm._cli import options
from tm._cli.units import size
from tm._client import lifecycle
from tm._launch.checks import duration
from tm._output import summary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace
    from typing import Any

EXAMPLES = """\
tm suspend train
tm suspend train --warn 10 --page-out
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_job(parser)
    add = parser.add_argument
    add("--warn", type=duration, metavar="S", help="send TSTP this long before STOP")
    add("--page-out", action="store_true", help="ask the kernel to reclaim the job's memory")


def run(args: Namespace) -> int:
    with lifecycle.connected(args.job) as connection:
        reports = lifecycle.suspend(connection, args.warn, args.page_out)
    if reports:
        _show_paging(reports)
    return 0


def _show_paging(reports: list[dict[str, Any]]) -> None:
    from tm._cli import tables

    sizes = ("freed", "resident", "locked")
    rows = ((report["host"], *(size(report[key]) for key in sizes)) for report in reports)
    tables.show(("HOST", ">FREED", ">RESIDENT", ">LOCKED/PINNED"), rows)
    for line in summary.by_cause(
        (each["host"], each["reason"]) for each in reports if each["reason"]
    ):
        print(line)
