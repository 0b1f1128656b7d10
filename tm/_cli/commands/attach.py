from __future__ import annotations

import contextlib
import os
import signal
import termios
import tty
from argparse import ArgumentParser, Namespace

from tm._cli import display, foreground, options
from tm._client import lifecycle, records
from tm._client.connection import Connection
from tm._client.run import Run
from tm._errors import TM_ENOTFOUND, TMError
from tm._launch.request import Request
from tm._launch.spec import Spec
from tm._wire.calls import ResizeTerminal
from tm._wire.launch import EVERY_RANK, Window

EXAMPLES = """\
tm attach train                 # a shell on the first host
tm attach train --rank 3        # in that task's environment and directory
tm attach train -w gpu07 -- nvidia-smi
"""
LOGIN_SHELL = ["/bin/sh", "-c", 'exec "${SHELL:-/bin/sh}"']


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "tm attach JOB [-w HOST | --rank R] [-- CMD...]"
    options.add_job(parser)
    one_of = parser.add_mutually_exclusive_group().add_argument
    one_of("-w", "--host", metavar="HOST", help="on this host (default: the first)")
    one_of("--rank", type=int, metavar="R", help="beside this running task")
    parser.set_defaults(command=[])


def run(args: Namespace) -> int:
    with lifecycle.connected(args.job) as connection:
        spec = _spec(connection, args)
        if os.isatty(0):
            return _on_terminal(connection, spec)
        spec.give_stdin("all")
        return foreground.launch(connection, spec, foreground.PLAIN, quiet=True)


def _spec(connection: Connection, args: Namespace) -> Spec:
    _, hosts, tasks = records.live_status(connection, only_running=True)
    # The shell is modelled on the task of --rank: it gets its environment and directory.
    models = [task for task in tasks if task["rank"] == args.rank]
    if args.rank is not None and not models:
        raise TMError(f"no task of rank {args.rank} is running", TM_ENOTFOUND)
    first_up = next((host["name"] for host in hosts if host["state"] == "up"), None)
    host = models[0]["host"] if models else args.host or first_up
    terminal = {"TERM": os.environ["TERM"]} if os.isatty(0) and "TERM" in os.environ else {}
    spec = Spec(
        args.command or LOGIN_SHELL, hosts=host, nodes=1, per_host=True, export="none", env=terminal
    )
    spec.start_anywhere()
    spec.rules = spec.rules.replace(even_if_suspended=True)
    if models:
        spec.options = spec.options.replace(like=models[0]["id"])
    return spec


def _window() -> Window:
    columns, rows = os.get_terminal_size(0)
    return Window(rows, columns)


def _on_terminal(connection: Connection, spec: Spec) -> int:
    spec.options = spec.options.replace(terminal=_window(), stdin=EVERY_RANK)
    # An interactive shell ignores TERM, and its user has gone.
    spec.rules = spec.rules.replace(grace=0.5)
    screen = display.Screen()
    view = display.make_view(foreground.PLAIN, screen, None, alone=True)
    request = Request(connection.settings, spec)
    before = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSADRAIN)
        shell = Run(connection, request, view, may_block=True)

        def resize(*_: object) -> None:
            connection.notify(ResizeTerminal(shell.pending.id, _window()))

        signal.signal(signal.SIGWINCH, resize)
        resize()
        shell.feed(foreground.stdin_chunks())
        foreground.see_through(shell, screen, shell.finish)
    finally:
        with contextlib.suppress(termios.error):  # The terminal has hung up.
            termios.tcsetattr(0, termios.TCSADRAIN, before)
    return foreground.report(shell, exported=False, quiet=True)
