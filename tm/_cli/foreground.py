"""Seeing a launch through in the foreground: our stdin, Ctrl-C, Ctrl-Z, and the summary."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` builds enums, for a millisecond
import os
import stat
import time
from errno import EIO

from tm._cli import display
from tm._cli.process import say
from tm._client.run import Run
from tm._errors import TMError
from tm._launch.request import Request
from tm._native.core import keep_freed_memory
from tm._wire.status import NOT_FOUND

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    from tm._client.connection import Connection
    from tm._client.run import Owned
    from tm._launch.spec import Spec
    from tm._wire.calls import FailedAttempt

PLAIN = dict.fromkeys(("label", "label_format", "gather", "json", "unbuffered"))
# How long Ctrl-Z waits to hear that the tasks have stopped, before we stop anyway.
PAUSE_PATIENCE = 2.0
# Signals that mean nothing to tm itself. Schedulers send them to ask for a checkpoint.
PASSED_ON = (
    *(_signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM, _signal.SIGURG, _signal.SIGXCPU),
    *(_signal.SIGPWR, *range(_signal.SIGRTMIN, _signal.SIGRTMAX + 1)),
)


class Terminated(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.status = 128 + number


def _handle(number: int, handler: Callable[[int, object], None]) -> None:
    if _signal.getsignal(number) != _signal.SIG_IGN:
        _signal.signal(number, handler)


def raise_on_termination() -> None:
    """Makes TERM and HUP interrupt us as Ctrl-C does."""

    def interrupt(number: int, _: object) -> None:
        raise Terminated(number)

    _handle(_signal.SIGTERM, interrupt)
    _handle(_signal.SIGHUP, interrupt)


def stdin_has_nothing() -> bool:
    """/dev/null needs no pipes and no message to say that it has ended."""
    ours = os.fstat(0)
    return stat.S_ISCHR(ours.st_mode) and ours.st_rdev == os.stat(os.devnull).st_rdev


def stdin_chunks() -> Iterator[bytes]:
    from tm._client.feeding import STDIN_CHUNK

    # In the background a read from the terminal then fails, instead of stopping us.
    _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGTTIN])
    while True:
        try:
            if not (chunk := os.read(0, STDIN_CHUNK)):
                return
            yield chunk
        except BlockingIOError:
            import select

            select.select([0], [], [])
        except OSError as error:
            if error.errno == EIO and os.isatty(0):
                time.sleep(0.2)
            elif stat.S_ISREG(os.fstat(0).st_mode) and error.errno == EIO:
                raise TMError(f"cannot read stdin: {error.strerror}") from None
            else:
                return  # It was never open for reading, as under nohup.


def see_through(work: Owned, screen: display.Screen, follow: Callable[[], None]) -> None:
    """Calls `follow`, which returns when the work is over. If we are interrupted, ends the work,
    follows it to that end, and only then lets the interruption through."""

    def on_stop(*_: object) -> None:
        try:
            work.connection.wait(work.pause(True), PAUSE_PATIENCE)
            _signal.signal(_signal.SIGTSTP, _signal.SIG_DFL)
            os.kill(os.getpid(), _signal.SIGTSTP)
            _signal.signal(_signal.SIGTSTP, on_stop)
            work.pause(False)
        except TMError:
            pass  # `follow` reports the lost connection.

    keep_freed_memory()
    _handle(_signal.SIGTSTP, on_stop)
    # Ctrl-\ has to end a sweep, which would only go on to its next commands.
    for number in (*PASSED_ON, _signal.SIGQUIT) if isinstance(work, Run) else PASSED_ON:
        _handle(number, lambda received, _: work.signal(received))
    raise_on_termination()
    try:
        follow()
    except (KeyboardInterrupt, BrokenPipeError, TMError):
        screen.stop_waiting()
        work.stop()
        try:
            follow()
        except KeyboardInterrupt:
            work.stop(0)
            work.connection.wait(work.pending, 1)
        except TMError:
            pass
        raise


def launch(connection: Connection, spec: Spec, how: dict[str, Any], quiet: bool = False) -> int:
    """Runs the launch and returns its exit status. `quiet` leaves plain exit codes unremarked."""
    run = run_to_end(connection, spec, how)
    status = report(run, spec.exports(connection.settings), quiet)
    # Those who come from pdsh or ssh quote the whole command.
    if status == NOT_FOUND and b" " in spec.argv and spec.argv.count(b"\0") == 1:
        say("the command is a single word; --shell would run it as a command line")
    return status


def run_to_end(connection: Connection, spec: Spec, how: dict[str, Any]) -> Run:
    request = Request(connection.settings, spec)
    names = request.layout.names
    screen = display.Screen(may_be_closed=True)

    def locate(rank: int) -> tuple[str, int]:
        host, slot = request.places[rank]
        return names[host], slot

    # Until the first output, it is not known whether the launch has been moved.
    label = display.labeller(how, connection.job, locate, lambda: request.one_per_host)
    run = Run(connection, request, display.make_view(how, screen, label, request.size == 1), True)
    run.on_restart = announce_restart
    if spec.has_stdin():
        run.feed(stdin_chunks(), naming_holders(request))
    see_through(run, screen, run.finish)
    return run


def announce_restart(failure: FailedAttempt) -> None:
    from tm._output.attempts import attempt_as_dict, headline

    say(f"restarting after {headline(attempt_as_dict(failure))}")


def naming_holders(request: Request) -> Callable[[list[int]], None]:
    named: set[int] = set()

    def name(ranks: list[int]) -> None:
        from tm._files.hostlist import fold, fold_numbers

        if not named.issuperset(ranks):
            named.update(ranks)
            hosts = fold(request.layout.names[request.places[rank][0]] for rank in ranks)
            say(
                f"stdin is held up by rank {fold_numbers(ranks)} on {hosts}, which is not reading; "
                "--stdin chooses who gets it"
            )

    return name


def warn_of_fallback(hosts: Sequence[int], names: Sequence[str]) -> None:
    if hosts:
        from tm._files.hostlist import fold

        folded = fold(names[host] for host in hosts)
        say(f"warning: our directory is missing on {folded}, so tasks there started at home")


def report(run: Run, exported: bool, quiet: bool) -> int:
    result, outcome, names = run.result(), run.outcome(), run.request.layout.names
    if exported:
        warn_of_fallback(outcome.fell_back, names)
    unusual = outcome.ending or outcome.attempts or outcome.is_unjoined
    unusual = unusual or any(task.error for task in result)
    if unusual or (result.returncode and not quiet):
        from tm._output.summary import summarise

        if lines := summarise(result, outcome, names):
            say("\n".join(lines))
    if outcome.leftovers:
        from tm._output.summary import killed

        if text := killed(outcome.leftovers, names, "launch"):
            say(text)
    return result.returncode
