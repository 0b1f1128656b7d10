from __future__ import annotations

import os

from tm import _clusters
from tm._cli import foreground, options
from tm._cli.shell.failed_file import FailedFile
from tm._cli.shell.session import Session
from tm._cli.target import work_on
from tm._errors import UsageError
from tm._launch import checks
from tm._launch.checks import duration
from tm._launch.login import Line, Script
from tm._launch.spec import Spec
from tm._limits import MAX_HOSTS
from tm._warnings import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace

    from tm._client.connection import Connection
    from tm._client.starting import NewJob
    from tm._clusters.where import Where

EXAMPLES = """\
tm shell -w 'web[01-16]' -b 'uname -r; uptime -s'
tm shell -a --diff cat /etc/resolv.conf
tm shell -w @web --window 2 --stop-on-failure --failed-to todo sudo systemctl restart nginx
tm shell --hostfile todo --script repair.py --force
# From clush and pdsh: -f is --window, -u is -t, -t is --connect-timeout,
# -N is --no-label, -g G is -w @G, and -l USER is --rsh 'ssh -l USER'.
"""
CONNECT_TIMEOUT = 10.0


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "tm shell [WHERE] [OPTIONS] [--] [WORD...]"
    add = parser.add_argument
    add("-a", "--all", action="store_true", help="all hosts of the default group source")
    add("--no-label", action="store_false", dest="label", help="do not start lines with the host")
    add("-b", "--gather", action="store_true", help="print each distinct result once, at the end")
    add("--diff", action="store_true", help="print the commonest result, and the others as diffs")
    add("--json", action="store_true", help="print a JSON line per host as it ends")
    add("--window", type=int, metavar="K", help="at most K hosts at a time, in list order")
    add("--stop-on-failure", action="store_true", help="after a failure, start no more hosts")
    add("--failed-to", metavar="FILE", help="write the hosts that did not succeed, as a host file")
    add("--script", metavar="FILE", help="send this script, and run it with the words as arguments")
    add(
        "--stdin", metavar="all|none|RANK", help="who gets our stdin (all, unless it is a terminal)"
    )
    add("-t", "--timeout", type=duration, metavar="S", help="end a host's command after S seconds")
    add("--grace", type=duration, metavar="S", help="time between TERM and KILL (default: 5)")
    add("--export", choices=("all", "none"), help="whether commands get our environment")
    add("-e", "--env", action="append", metavar="NAME[=VALUE]", help="set or pass one variable")
    add("-C", "--chdir", metavar="DIR", help="start in this directory, not at home")
    add(
        "command",
        nargs=options.REMAINDER,
        metavar="WORD",
        help="joined for the login shell; with none, a prompt",
    )
    options.add_where(parser)


def run(args: Namespace) -> int:
    _choose_hosts(args)
    line = _line(args)
    if args.gather + args.diff + args.json > 1:
        raise UsageError("give only one of --gather, --diff and --json")
    spec = _spec(args, has_prompt=line is None)
    failed = FailedFile(args.failed_to, args.hosts)

    def work(connection: Connection, made: NewJob | None) -> int:
        if made:
            spec.forget_hosts()
        session = Session(connection, spec, args, failed)
        if line:
            return session.run(line)
        from tm._cli.shell.prompt import converse

        return converse(session)

    def shape(where: Where) -> Where:
        failed.note([name for name, _ in where.hosts or ()])
        timeout = where.connect_timeout or CONNECT_TIMEOUT
        return where._replace(connect_timeout=timeout, runs_at_once=where.partial)

    with failed:
        return work_on(args, work, argv=line.recorded() if line else None, shape=shape)


def _choose_hosts(args: Namespace) -> None:
    listed = [*(args.hosts or ()), "@*"] if args.all else args.hosts
    args.hosts, args.hostfile = checks.host_list(listed, args.hostfile, colon_is_port=True), None
    in_a_job = args.job is not None or os.environ.get("TM_JOBID") or _clusters.allocation()
    if not (args.hosts or in_a_job or args.cluster is not None):
        raise UsageError(
            "no hosts were named: give -w, --hostfile, -a or --job "
            "(or --cluster local, for this machine)"
        )
    if args.hosts:
        args.hosts.keep_one_slot_each()
    if args.slots is not None:
        warn("--slots is ignored: `tm shell` runs once on each host")
        args.slots = None
    if args.fanout and not args.window and os.isatty(2):
        warn("--fanout only shapes the tree; --window limits how many hosts run at once")


def _line(args: Namespace) -> Line | None:
    words = args.command[1:] if args.command[:1] == ["--"] else args.command
    if args.script is not None:
        return Script(args.script, words)
    if not words and not os.isatty(0):
        raise UsageError("no command was given, and stdin is no terminal; --script - runs stdin")
    return Line(words) if words else None


def _spec(args: Namespace, has_prompt: bool) -> Spec:
    # Without -C, the login shell's command goes home by itself.
    spec = Spec(
        None,
        per_host=True,
        leave_running=True,
        env=options.variables(args),
        cwd="/" if args.chdir is None else args.chdir,
        export=args.export,
        timeout=args.timeout,
        grace=args.grace,
        **options.choice(args),
    )
    spec.rules = spec.rules.replace(
        host_by_host=True,
        window=checks.count("the window", args.window, MAX_HOSTS),
        stop_on_failure=args.stop_on_failure,
    )
    if has_prompt and args.stdin not in (None, "none"):
        raise UsageError("the prompt reads stdin, so its commands cannot")
    has_none = os.isatty(0) or foreground.stdin_has_nothing()
    spec.give_stdin("none" if args.stdin is None and has_none else options.stdin_reader(args))
    return spec
