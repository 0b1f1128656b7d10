from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tm._cli import options
from tm._cli.process import say
from tm._client import lifecycle
from tm._launch.checks import duration
from tm._output import attempts
from tm._records.header import loss
from tm._wire.status import EXIT_TIMEOUT

EXAMPLES = """\
tm wait "$(tm submit -N 4 ./simulate)" && echo done
tm wait train -t 60
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_job(parser)
    parser.add_argument(
        "-t", "--timeout", type=duration, metavar="S", help="give up with status 124"
    )


def run(args: Namespace) -> int:
    if not (header := lifecycle.wait(args.job, args.timeout)):
        say(f"job {args.job} has not ended after {args.timeout:g} s")
        return EXIT_TIMEOUT
    if header["exit_status"] or header["reason"]:
        reason = header["reason"] or f"exit status {header['exit_status']}"
        say(f"job {header['id']} {header['state']}: {reason}")
    if (missing := loss(header)) and missing not in (header["reason"] or ""):
        say(f"job {header['id']}: {missing}")
    if lines := attempts.describe(header.get("failed_attempts", ())):
        say("\n".join(lines))
    return int(header["exit_status"])
