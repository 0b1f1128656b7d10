"""`Launch`, which `Job.spawn` returns."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from tm._api.lines import Followed, Follower, Line
from tm._api.workers import Workers
from tm._client.connection import Connection
from tm._client.feeding import STDIN_CHUNK
from tm._client.run import Run
from tm._errors import UsageError
from tm._launch import checks
from tm._launch.request import Request
from tm._launch.spec import Spec
from tm._output import summary
from tm._output.lines import Lines
from tm._output.results import RunResult, TaskError, TaskTimeout
from tm._output.views import Print, View, python_terminals, python_writer
from tm._warnings import warn
from tm._wire.status import EXIT_TIMEOUT

# All launches that print do so to the same two streams, so one thread serves them.
_printer = Workers(1)


class Plan:
    """The arguments of `Job.spawn`, checked and placed."""

    def __init__(
        self,
        connection: Connection,
        argv: Any,
        *,
        input: Any = None,
        stdin: int | str | None = None,
        capture: bool = True,
        text: bool = False,
        check: bool = False,
        **options: Any,
    ) -> None:
        spec = argv if isinstance(argv, Spec) else Spec(argv, **options)
        self.input = input if input is None or hasattr(input, "read") else _as_bytes(input)
        if input is not None:
            spec.give_stdin(stdin)
        self.connection = connection
        self.request = Request(connection.settings, spec)
        self.capture, self.text, self.check = capture, text, check


class Launch:
    """Tasks that are running. They end if this process does, or closes the job."""

    def __init__(self, plan: Plan, view: View | None = None) -> None:
        """A `view` takes the output that is not captured."""
        connection, request = plan.connection, plan.request
        self._check = plan.check
        self._over = threading.Event()
        self._watchers: set[Callable[[], None]] = set()
        self._printing_failure: Exception | None = None
        self._is_due_to_print = False
        self._captured = Followed(plan.text) if plan.capture else None
        if self._captured:
            self._run = Run(connection, request, self._captured, False, lambda _: self._finish())
        else:
            lines = Lines(python_writer(), None, request.size == 1, python_terminals())
            self._run = Run(connection, request, view or Print(lines), True, self._print_soon)
        if not request.spec.has_stdin():
            return
        if isinstance(plan.input, memoryview):
            self._run.feed_from_memory(plan.input)
        else:
            self._run.feed(_chunks(plan.input))

    def _print_soon(self, run: Run) -> None:
        if not self._is_due_to_print:
            self._is_due_to_print = True
            _printer.submit(partial(self._print, run))

    def _print(self, run: Run) -> None:
        self._is_due_to_print = False
        try:
            if run.pump(0):
                self._finish()
        except Exception as error:
            self._printing_failure = self._printing_failure or error
            run.stop()
            if run.pending.done:
                self._finish()
            else:
                self._print_soon(run)

    def _finish(self) -> None:
        self._over.set()
        for action in list(self._watchers):
            action()

    def _when_over(self, action: Callable[[], None]) -> None:
        """Calls `action` from any thread, and perhaps twice, unless it leaves `_watchers` first."""
        self._watchers.add(action)
        if self._over.is_set():
            action()

    def poll(self) -> RunResult | None:
        """What `wait` would return, or None while tasks are running."""
        return self.wait() if self._over.is_set() else None

    def wait(self, timeout: float | str | None = None) -> RunResult:
        """Waits for every task. After `timeout` it raises TaskTimeout, and the tasks go on."""
        if not self._over.wait(checks.seconds("the timeout", timeout)):
            raise TaskTimeout("the launch is still running", self._run.so_far(EXIT_TIMEOUT))
        if self._printing_failure:
            raise self._printing_failure
        result, outcome = self._run.result(), self._run.outcome()
        if outcome.is_unjoined:
            warn(summary.UNJOINED)
        timed_out = outcome.ending == "timeout"
        if timed_out or (self._check and result.returncode):
            lines = summary.summarise(result, outcome, self._run.request.layout.names)
            message = "; ".join(lines) or "the launch was killed"
            raise (TaskTimeout if timed_out else TaskError)(message, result)
        return result

    def lines(self) -> Iterator[Line]:
        """Every task's lines from the first, as they come, until the launch is over."""
        with closing(self._follow()) as follower:
            while not follower.is_over():
                self._run.connection.wait_until(follower.has_news)
                yield from follower.take()

    def _follow(self) -> Follower:
        if not self._captured:
            raise UsageError("with capture=False the lines are printed, and not kept")
        return Follower(self._run, self._captured)

    def kill(self, grace: float | str | None = None) -> None:
        """TERM, a grace period, KILL. Returns when the tasks are gone."""
        self._run.stop(checks.seconds("the grace period", grace))
        self._over.wait()


def _chunks(file: Any) -> Iterator[bytes]:
    read = getattr(file, "read1", file.read)
    while piece := read(STDIN_CHUNK):
        yield bytes(_as_bytes(piece))


def _as_bytes(input: Any) -> memoryview:
    if isinstance(input, str):
        input = input.encode(errors="surrogateescape")
    try:
        return memoryview(input).cast("B")
    except TypeError:
        raise UsageError(f"input must be bytes, text or a file, not {input!r:.60}") from None
