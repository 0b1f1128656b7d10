from __future__ import annotations

import os
import shlex
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from tm._cli import display, options
from tm._cli.sweeps.plan import Listed, Plan, Templated
from tm._cli.sweeps.progress import Progress
from tm._cli.sweeps.results import Results
from tm._cli.target import work_on
from tm._client.connection import Connection
from tm._client.demand import asking_for
from tm._client.sweep import OwnFiles, Sweep, retry_policy
from tm._errors import UsageError
from tm._launch.checks import duration
from tm._wire.launch import STDOUT

if TYPE_CHECKING:
    from tm._client.joblog import JobLog

EXAMPLES = """\
tm map -N 8 --slots 4 commands.txt
tm map --csv runs.csv --gpus-per-task 1 --results done.csv -- python train.py --lr {lr}
tm map --param lr=0.1,0.01 --param seed=1..5 -- python train.py --lr {lr} --seed {seed}
ls *.fastq | tm map --each -- gzip {}
tm map --retries 2 -t 600 --joblog sweep.log --resume sweep.txt
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "tm map [WHERE] [LAUNCH] [OPTIONS] [FILE | -- CMD...]"
    parser.set_defaults(parse_more=parser.parse_args)
    add = parser.add_argument
    add(
        "words",
        nargs=options.REMAINDER,
        metavar="FILE | CMD",
        help="one command a line (default: stdin); or with parameters, the command",
    )
    add("--csv", metavar="FILE", help="an item for each row, with a {NAME} for each column")
    add(
        "--comments",
        choices=["skip", "keep"],
        metavar="skip|keep",
        help="what to do with a table's # lines that could be rows",
    )
    add(
        "--param",
        action="append",
        metavar="NAME=A,B",
        help="an item for each value; also 1..5, and 1..9..2 with a step",
    )
    add("--each", action="store_true", help="an item for each line of stdin, as {}")
    add("-0", "--null", action="store_true", help="the lines of --each end in NUL")
    add("--keep-braces", action="store_true", help="leave a {word} that names no parameter")
    add("--dry-run", action="store_true", help="print the commands, and run none")
    add("--results", metavar="FILE", help="write a CSV row per finished item; - is stdout")
    add("--tasks-per-item", type=int, metavar="K", help="each item is K ranks that start together")
    add("--retries", type=int, default=0, metavar="N", help="run a failed item up to N more times")
    add("--retry-delay", type=duration, metavar="S", help="wait this long before a retry")
    add(
        "--max-host-failures",
        type=int,
        metavar="N",
        help="drop a host once N items that failed there succeeded elsewhere (3; 0: never)",
    )
    add("--joblog", metavar="FILE", help="append a JSON line per finished item")
    add("--resume", action="store_true", help="skip the items that the job log shows succeeded")
    options.add_where(parser)
    options.add_launch(parser)


def run(args: Namespace) -> int:
    plan, how = _plan(args), options.view(args)
    retries = retry_policy(args.retries, args.retry_delay, args.max_host_failures)
    if args.unbuffered or args.stdin not in (None, "none"):
        raise UsageError("--unbuffered and --stdin do not apply to map")
    if args.resume and not args.joblog:
        raise UsageError("--resume needs --joblog")
    inputs = [source.fileno() for source in plan.inputs]
    if args.dry_run:
        is_resumed = args.resume and os.path.exists(args.joblog)
        return _print_commands(plan, _open_log(args, inputs) if is_resumed else None)
    log = _open_log(args, inputs) if args.joblog else None
    roles = dict.fromkeys(inputs, "where the items come from")
    if log:
        roles[log.fileno()] = "the job log"
    results = None
    if args.results is not None:
        results = Results(args.results, plan.names, roles, args.resume)
        roles[results.fileno()] = "the table of results"
    own_files = OwnFiles(plan.spec, roles)

    def sweep(connection: Connection, made: object) -> int:
        if made:
            plan.spec.forget_hosts()
        own_files.check_with(connection)
        work = Sweep(connection, plan.spec, retries, plan.needs, log.notes if log else None)
        return Progress(work, plan, how, log, results, own_files).see_through()

    try:
        return work_on(args, sweep, shape=lambda where: asking_for(where, plan.spec, plan.needs))
    finally:
        if log:
            log.close()


def _open_log(args: Namespace, inputs: list[int]) -> JobLog:
    from tm._client.joblog import JobLog

    return JobLog(args.joblog, args.resume, inputs)


def _has_parameters(args: Namespace) -> bool:
    return args.csv is not None or bool(args.param or args.each)


def _plan(args: Namespace) -> Plan:
    is_marked = args.words[:1] == ["--"]
    words = args.words[1:] if is_marked else args.words
    if len(words) > 1 and not is_marked and not _has_parameters(args):
        # Options may follow the file's name.
        args.parse_more(words[1:], args)
        if _has_parameters(args):
            raise UsageError("the command goes last, after --")
        words = words[:1] + args.words
    if args.null and not args.each:
        raise UsageError("-0 needs --each")
    if args.comments and args.csv is None:
        raise UsageError("--comments needs --csv")
    if _has_parameters(args):
        if not words:
            raise UsageError("no command was given; it goes last, after --")
        return Templated(args, words)
    if len(words) > 1:
        raise UsageError("map takes one file, or a command with --csv, --param or --each")
    return Listed(args, words[0] if words else "-")


def _print_commands(plan: Plan, log: JobLog | None) -> int:
    screen = display.Screen()
    for item in log.look_up_all(plan) if log else plan:
        if not (item.earlier or item.is_recovered):
            line = item.text
            if cwd := item.command.cwd:
                line = f"(cd {shlex.quote(os.fsdecode(cwd))} && {line})"
            screen.write(STDOUT, f"{line}\n".encode(errors="surrogateescape"))
    return 0
