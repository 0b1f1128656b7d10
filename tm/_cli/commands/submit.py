from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tm._cli import options
from tm._cli.target import new_job, new_where, print_id
from tm._client.demand import asking_for
from tm._errors import UsageError

EXAMPLES = """\
tm submit -N 4 --name train --torch --max-restarts 3 python train.py
tm submit -N 16 -n 1 ./job.sh     # a job script, which can itself call `tm run`
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "tm submit [WHERE] [LAUNCH] [--name NAME] [--] CMD..."
    options.add_name(parser)
    options.add_orphan_timeout(parser)
    options.add_where(parser, existing=False)
    options.add_launch(parser)
    options.add_restarts(parser)
    options.add_command(parser)


def run(args: Namespace) -> int:
    spec, view = options.spec(args, options.command(args)), options.view(args)
    if args.stdin not in (None, "none"):
        raise UsageError("a submitted job has no stdin")
    where = asking_for(new_where(args, partial=False), spec)
    how = {"name": args.name, "view": view, "bare_hosts": args.export == "none"}
    print_id(new_job(where, attached=False, launch=spec, **how))
    return 0
