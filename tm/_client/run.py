"""A launch that this client owns: its output, its results and its stdin."""

from __future__ import annotations

from collections import deque

from tm._launch import strings
from tm._output.results import RunResult, TaskResult
from tm._warnings import warn
from tm._wire.calls import (
    Consumed,
    Moved,
    Outcome,
    PauseLaunch,
    Prepared,
    Printed,
    Restarting,
    SignalLaunch,
    StopLaunch,
    TasksEnded,
    TasksStarted,
    Warned,
)
from tm._wire.status import returncode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from tm._client.connection import Connection, Pending
    from tm._client.feeding import Feeder
    from tm._launch.request import Request
    from tm._output.views import View
    from tm._wire.calls import FailedAttempt
    from tm._wire.families import News
    from tm._wire.schema import Body


class Owned:
    """What runs and sweeps have in common."""

    connection: Connection
    pending: Pending

    def stop(self, grace: float | None = None) -> None:
        self.connection.notify(StopLaunch(self.pending.id, grace))

    def signal(self, number: int) -> None:
        """To the first process of each of its running tasks."""
        self.connection.notify(SignalLaunch(self.pending.id, number))

    def pause(self, paused: bool) -> Pending:
        return self.connection.call(PauseLaunch(self.pending.id, paused))

    def outcome(self) -> Outcome:
        """Once it is over. Raises TMError if it never began, or the connection was lost."""
        return self.pending.result(Outcome)


class Run(Owned):
    def __init__(
        self,
        connection: Connection,
        request: Request,
        view: View,
        may_block: bool,
        on_change: Callable[[Run], None] = lambda run: None,
    ) -> None:
        """A view that `may_block` is only called from `pump`, and sets the tasks' pace.
        `on_change` is called at the end, and whenever there is something new to `pump`."""
        self.connection = connection
        self.request = request
        self.results: dict[int, TaskResult] = {}
        self.started: set[int] = set()  # known only of a launch that goes host by host
        self.attempts = 1
        self.on_restart: Callable[[FailedAttempt], None] = lambda failure: None
        self._view = view
        self._command = strings.split(request.spec.argv)
        self._warnings: list[str] = []
        self._news: deque[tuple[News, Body]] = deque()
        self._input_failure: BaseException | None = None

        def keep(news: News, data: Body) -> None:
            self._news.append((news, data))
            on_change(self)

        if request.preparation and not request.prepared:
            request.prepared = connection.ask(request.preparation, Prepared)
        with connection.lock:
            self.pending = connection.call(
                request.question,
                request.body,
                on_news=keep if may_block else self._show,
                on_done=lambda _: on_change(self),
            )

    def _show(self, news: News, data: Body) -> None:
        if isinstance(news, Printed):
            try:
                self._view.output(news.rank, news.stream, data)
                if news.holds_credit:
                    self._view.flush()
            finally:
                if news.holds_credit:
                    self.connection.notify(Consumed(self.pending.id))
        elif isinstance(news, TasksStarted):
            self.started.update(news.ranks)
        elif isinstance(news, TasksEnded):
            names = self.request.layout.names
            ended = [
                TaskResult(
                    end.rank,
                    names[end.host],
                    end.slot,
                    returncode(end.status),
                    end.error,
                    None,
                    None,
                    self._command,
                    self.attempts,
                    end.seconds,
                )
                for end in news.ends
            ]
            self.results |= {result.rank: result for result in ended}
            for result in ended:
                self._view.ended(result)
        elif isinstance(news, Moved):
            self.request.move_to(news.spans)
        elif isinstance(news, Restarting):
            self._view.restarting(self.request.size)
            self.request.move_to(news.spans)
            self.on_restart(news.failure)
            self.attempts += 1
        elif isinstance(news, Warned):
            self._warnings.append(news.text)

    def pump(self, timeout: float | None = None) -> bool:
        """Shows what has come, waiting that long for some. Returns whether the launch is over."""
        self.connection.wait_until(lambda: self._news or self.pending.done, timeout)
        over = self.pending.done
        for _ in range(len(self._news)):
            self._show(*self._news.popleft())
        self._view.close() if over else self._view.flush()
        self._warn()
        return over

    def _warn(self) -> None:
        """Never on the connection's thread, where a warning that is raised would break it."""
        while self._warnings:
            warn(self._warnings.pop(0))

    def finish(self) -> None:
        while not self.pump():
            pass

    def so_far(self, status: int) -> RunResult:
        with self.connection.lock:
            return RunResult([self.results[rank] for rank in sorted(self.results)], status)

    def result(self) -> RunResult:
        self._warn()
        if self._input_failure:
            raise self._input_failure
        return self.so_far(self.outcome().status)

    def feed(
        self, chunks: Iterable[bytes], on_held: Callable[[list[int]], None] | None = None
    ) -> None:
        """Sends stdin to the ranks that the spec gives it to. `on_held` hears which hold it up."""
        self._feeder().from_source(chunks, self._on_input_failure, on_held)

    def feed_from_memory(self, data: memoryview) -> None:
        self._feeder().from_memory(data)

    def _feeder(self) -> Feeder:
        from tm._client.feeding import Feeder

        return Feeder(self.connection, self.pending.id, self.request.spec.options.stdin)

    def _on_input_failure(self, error: Exception) -> None:
        # Input that broke off must not look to the tasks like input that ended.
        if not self.pending.done:
            self._input_failure = error
            self.stop()
