"""Runs py-spy or gdb on a job's processes, as a launch of the job."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from tm._client.connection import Connection
from tm._client.run import Run
from tm._launch.layout import Layout
from tm._launch.request import Request
from tm._launch.spec import Spec
from tm._output import summary
from tm._output.results import has_failed
from tm._output.views import Capture
from tm._wire.placement import group_entries, spans_of

Process = dict[str, Any]

# A debugger takes much memory.
AT_ONCE_ON_A_HOST = 4
SECONDS_FOR_A_PROCESS = 60

# Its arguments are a folder that may have py-spy, and pairs of a pid and its parent's. For each
# it prints a line of NUL, the pid and the kind of report, and then the report.
SCRIPT = r"""
spy_folder=$1; shift
report() { printf '\000%s %s\n' "$pid" "$1"; }
while [ $# -gt 0 ]; do
    pid=$1 parent=$2; shift 2
    # The pid may have been given to a stranger since it was listed.
    grep -qs "^PPid:.$parent\$" "/proc/$pid/status" || { report gone; continue; }
    if grep -Eqs '/(lib)?python[0-9.]*[a-z]?(\.so[0-9.]*)?$' "/proc/$pid/maps"; then
        beside=$(tr '\000' '\n' < "/proc/$pid/cmdline" | head -n 1)
        if spy=$(PATH=$PATH:$spy_folder:${beside%/*}; command -v py-spy); then
            report python
            # py-spy cannot pause a process that is stopped already, and need not.
            stopped=$(grep -q '^State:.T' "/proc/$pid/status" && echo --nonblocking)
            "$spy" dump --json $stopped --pid "$pid" 2>&1 && continue
        else
            report no-spy
        fi
    fi
    if command -v gdb >/dev/null; then
        report native
        DEBUGINFOD_URLS= gdb -batch -nx -iex 'set auto-load off' -iex 'set width 0' \
            -iex 'set print frame-arguments none' -iex 'set print address off' \
            -p "$pid" -ex 'thread apply all -ascending backtrace 60' 2>&1
    else
        report no-gdb
    fi
done
exit 0
"""
# It takes the same arguments.
CONTINUE = r"""
shift
while [ $# -gt 0 ]; do
    grep -qs "^PPid:.$2\$" "/proc/$1/status" && kill -CONT "$1"
    shift 2
done
exit 0
"""


class Report(NamedTuple):
    """`kind` is one of the script's, or "failed" if that did not get as far."""

    kind: str
    text: str


HIDDEN = Report("failed", "it may not be traced, and /proc hides it")


def look_at(
    connection: Connection, processes: Sequence[Process]
) -> dict[tuple[str, int], list[Report]]:
    """By host and pid."""
    reports = {(each["host"], each["pid"]): [HIDDEN] for each in processes if each["state"] == "?"}
    if not (processes := [each for each in processes if each["state"] != "?"]):
        return reports
    shares = _share_out(processes)
    run = _start(connection, SCRIPT, shares)
    try:
        run.finish()
    finally:
        if not run.pending.done or run.outcome().ending:
            _undo_stops(run, processes)
    for result, share in zip(run.result(), shares, strict=True):
        for piece in result.stdout.split("\0")[1:]:
            head, _, text = piece.partition("\n")
            pid, _, kind = head.partition(" ")
            reports.setdefault((result.host, int(pid)), []).append(Report(kind, text))
        why = summary.cause(result) if has_failed(result) else "no report came"
        for process in share:
            reports.setdefault((result.host, process["pid"]), [Report("failed", why)])
    return reports


def _undo_stops(run: Run, processes: Sequence[Process]) -> None:
    """gdb attaches by a STOP, which stays if gdb is ended just then."""
    run.stop()
    run.connection.wait(run.pending)
    if running := [each for each in processes if each["state"] != "T"]:
        _start(run.connection, CONTINUE, _share_out(running)).finish()


def _share_out(processes: Sequence[Process]) -> list[list[Process]]:
    on_host: dict[str, list[Process]] = {}
    for process in processes:
        on_host.setdefault(process["host"], []).append(process)
    return [
        theirs[first::AT_ONCE_ON_A_HOST]
        for theirs in on_host.values()
        for first in range(min(len(theirs), AT_ONCE_ON_A_HOST))
    ]


def _start(connection: Connection, script: str, shares: Sequence[Sequence[Process]]) -> Run:
    layout = Layout(connection.settings)
    hosts = layout.indexes([share[0]["host"] for share in shares])
    slots = [layout.first_slots[host] for host in hosts]
    spec = Spec(
        ["/bin/sh", "-c", script, "tm-stack", os.path.dirname(sys.executable)],
        where=slots,
        cwd="/",
        grace=0,
        timeout=SECONDS_FOR_A_PROCESS * max(map(len, shares)),
    )
    spec.rules = spec.rules.replace(even_if_suspended=True)
    request = Request(connection.settings, spec)
    pids = (b"".join(b"%d\0%d\0" % (p["pid"], p["ppid"]) for p in share) for share in shares)
    entries = zip(range(len(shares)), hosts, slots, ((own, b"") for own in pids), strict=True)
    request.move_to(spans_of(group_entries(entries)))
    request.command = None
    return Run(connection, request, Capture(text=True), may_block=True)
