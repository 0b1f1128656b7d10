"""`pbs_dsh`: the flags of OpenPBS's and Torque's pbsdsh, on top of `tm run`."""

from __future__ import annotations

import argparse
import os
import re
from typing import NoReturn

from tm import _clusters
from tm._cli import foreground, options, process
from tm._cli.parser import Parser
from tm._cli.target import work_on
from tm._client.connection import Connection
from tm._errors import TM_ENOTFOUND, UsageError
from tm._launch import checks
from tm._launch.layout import Layout
from tm._launch.request import Request
from tm._launch.spec import Spec
from tm._limits import MAX_TASKS_PER_LAUNCH
from tm._output import summary
from tm._output.results import TaskResult
from tm._version import VERSION
from tm._wire.calls import AllParts, JobSettings, SpawnTasks
from tm._wire.status import EXIT_FAILURE

EXAMPLES = """\
pbs_dsh hostname                   # once per slot
pbs_dsh -u -- mkdir -p /scratch/me # once per host
pbs_dsh -n 3 -o ./server           # on slot 3, without waiting
"""


def build() -> Parser:
    description = "Run a command on the slots of the current job, as pbsdsh does."
    parser = Parser(EXAMPLES, prog="pbs_dsh", description=description, add_help=False)
    one_of = parser.add_mutually_exclusive_group().add_argument
    one_of("-c", dest="copies", type=int, metavar="N", help="N copies, wrapping round the slots")
    one_of("-n", dest="slot", type=int, metavar="SLOT", help="one copy, on this slot")
    one_of("-h", dest="host", metavar="HOST", help="one copy, on the host's first slot")
    add = parser.add_argument
    add("-u", dest="per_host", action="store_true", help="one copy per host")
    add("-s", dest="serial", action="store_true", help="one copy at a time")
    add(
        "-o",
        dest="detach",
        action="store_true",
        help="do not wait; output goes to the job's log and, in a job script, to its output",
    )
    add("-v", dest="verbose", action="store_true", help="say where each copy runs and how it ends")
    add("--version", action="version", version=f"pbs_dsh (tm) {VERSION}")
    add("--help", action="help", help="show this help message and exit")
    options.add_command(parser)
    return parser


def main() -> NoReturn:
    process.run_and_exit("pbs_dsh", _run)


def _run() -> int:
    args = build().parse_args()
    spec = Spec(options.command(args))
    spec.start_anywhere()
    spec.variable_templates += b"PBS_NODENUM={host_index}\0PBS_VNODENUM={slot}\0"
    checks.count("the number of copies", args.copies, MAX_TASKS_PER_LAUNCH, least=0)
    checks.count("a slot", args.slot, 1 << 31, least=0)
    if args.detach and not (os.environ.get("TM_JOBID") or _clusters.allocation()):
        raise UsageError("-o leaves tasks running, so it needs a job: export TM_JOBID=$(tm up)")
    # It takes no WHERE options, so all have their defaults.
    defaults = Parser()
    options.add_where(defaults)
    return work_on(defaults.parse_args([]), lambda connection, _: _launch(connection, spec, args))


def _slots(settings: JobSettings, layout: Layout, args: argparse.Namespace) -> list[int]:
    slots = layout.open_slots()
    if args.per_host:
        slots = sorted(set(slots).intersection(layout.first_slots))
    if args.slot is not None:
        return [args.slot % layout.size]
    if args.host is not None:
        return [layout.first_slots[find_host(settings, args.host)]]
    return slots if args.copies is None else [slots[i % len(slots)] for i in range(args.copies)]


def find_host(settings: JobSettings, name: str) -> int:
    """By its name; or else without the user, and then by its address or without the domain."""
    if name in settings.names:
        return settings.names.index(name)
    machines = [checks.machine(host) for host in settings.names]
    wanted = checks.machine(name)
    if wanted in machines:
        return machines.index(wanted)
    # An address has no domain: 10.0.0.1 and 10.0.0.2 are not both "10".
    if not re.fullmatch(r"[\d.]+|.*:.*:.*", wanted):
        matches = (host.partition(".")[0] == wanted.partition(".")[0] for host in machines)
    else:
        # The hosts of `local` have made-up names.
        matches = (settings.cluster != "local" and _has_address(it, wanted) for it in machines)
    for index, is_match in enumerate(matches):
        if is_match:
            return index
    raise UsageError(f"the job has no host {name!r}", TM_ENOTFOUND)


def _has_address(host: str, address: str) -> bool:
    import socket

    try:
        wanted = socket.getaddrinfo(address, None, flags=socket.AI_NUMERICHOST)[0][4][0]
        return any(found[4][0] == wanted for found in socket.getaddrinfo(host, None))
    except (OSError, UnicodeError):
        return False


def _launch(connection: Connection, spec: Spec, args: argparse.Namespace) -> int:
    layout = Layout(connection.settings)
    slots = _slots(connection.settings, layout, args)
    if args.verbose:
        for slot, host in zip(slots, layout.checked_hosts(slots), strict=True):
            process.say(f"starting on slot {slot} ({layout.names[host]})")
    status, exported = 0, spec.exports(connection.settings)
    results: list[TaskResult] = []
    launches = [[slot] for slot in slots] if args.serial else [slots]
    for where in filter(None, launches):
        spec.where = where
        if args.detach:
            status = max(status, _detach(connection, spec))
            continue
        run = foreground.run_to_end(connection, spec, foreground.PLAIN)
        result = run.result()
        if args.serial and not run.outcome().ending:
            # Each is a launch of one. The summary waits for the last, and numbers the copies.
            if exported:
                foreground.warn_of_fallback(run.outcome().fell_back, layout.names)
            result[0].rank = len(results)
            results.append(result[0])
            status = max(status, result.returncode)
        else:
            status = max(status, foreground.report(run, exported, False))
        for task in result if args.verbose else ():
            process.say(f"slot {task.slot} ({task.host}): {summary.cause(task)}")
        if run.outcome().ending:
            break
    for line in summary.failures(results):
        process.say(line)
    return status


def _detach(connection: Connection, spec: Spec) -> int:
    request = Request(connection.settings, spec)
    pending = connection.call(
        SpawnTasks(request.spans, request.size, spec.argv, False), request.body
    )
    connection.wait(pending)
    failures = sorted(pending.result(AllParts).failures, key=lambda failure: failure.index)
    # Each message starts with its host.
    for line in summary.by_cause(failure.message.partition(": ")[::2] for failure in failures):
        process.say(line)
    return max((failure.exit_status or EXIT_FAILURE for failure in failures), default=0)
