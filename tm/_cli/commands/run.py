from __future__ import annotations

from time import monotonic

from tm._cli import foreground, options
from tm._cli.target import work_on
from tm._wire.launch import EVERY_RANK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace

    from tm._client.connection import Connection
    from tm._client.starting import NewJob
    from tm._clusters.where import Where

EXAMPLES = """\
tm run -N 4 -l hostname
tm run -w 'gpu[01-16]' -x gpu07 --gather nvidia-smi -L
tm run -n 64 --mpi -t 3600 ./solver input.dat
tar cf - data | tm run --per-host tar xf - -C /scratch
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "tm run [WHERE] [LAUNCH] [--] CMD..."
    options.add_where(parser)
    options.add_launch(parser)
    options.add_restarts(parser)
    options.add_command(parser)


def run(args: Namespace) -> int:
    began = monotonic()
    spec, how = options.spec(args, options.command(args)), options.view(args)
    spec.give_stdin(options.stdin_reader(args))
    if foreground.stdin_has_nothing() and spec.options.stdin in (EVERY_RANK, 0):
        spec.give_stdin("none")
    if args.json:
        spec.rules = spec.rules.replace(promptly=True)

    def launch(connection: Connection, made: NewJob | None) -> int:
        if made:
            spec.forget_hosts()
        if (timeout := spec.rules.timeout) is not None:
            spent = monotonic() - began - (made or connection).queued_for
            spec.rules = spec.rules.replace(timeout=max(timeout - spent, 0))
        return foreground.launch(connection, spec, how)

    def shape(where: Where) -> Where:
        from tm._client.demand import asking_for

        return asking_for(where, spec)

    return work_on(args, launch, spec.rules.needs_every_host, spec.rules.timeout, spec.argv, shape)
