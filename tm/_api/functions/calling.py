"""`Job.call`: a launch in which each rank is a worker, and all are given the same one call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tm._api.functions import program
from tm._api.functions.batches import Call, pack_batch
from tm._api.functions.hosted.protocol import FAILURE, RESULT
from tm._api.functions.listening import Listener, WorkerLost, printer
from tm._api.functions.pickling import Functions, pickle_arguments, unpickle, unpickle_failure
from tm._api.launch import Launch, Plan
from tm._client.connection import Connection
from tm._errors import TMError, UsageError
from tm._output import summary
from tm._output.results import TaskResult
from tm._output.views import View

if TYPE_CHECKING:
    from tm._wire.schema import Body


class Calling(View):
    def __init__(
        self,
        connection: Connection,
        function: Callable[..., object],
        args: Iterable[Any],
        kwargs: Mapping[str, Any] | None,
        options: dict[str, Any],
    ) -> None:
        program.refuse("call", options, "fail_fast", "max_restarts", "spares")
        if not callable(function):
            raise UsageError(f"call takes a function, not {function!r:.60}")
        if isinstance(args, (str, bytes)) or not isinstance(args, Iterable):
            raise UsageError(f"args must be a tuple of arguments, not {args!r:.60}")
        worker = program.Program()
        call = Call(Functions().pickled(function), None, False)
        call.data = pickle_arguments(tuple(args), dict(kwargs or {}))
        self.plan = Plan(
            connection,
            program.command(connection.settings, options.pop("python", None)),
            input=b"".join(worker.parts + pack_batch([call], [call.function])),
            stdin="all",
            capture=False,
            fail_fast=True,
            **options,
        )
        self.plan.request.spec.start_in_new_folder()
        self._mark = worker.mark
        self._printer = printer()
        self._listeners: dict[int, Listener] = {}
        self._results: dict[int, bytes] = {}
        self._failures: dict[int, bytes] = {}  # in the order of their coming
        self._silent: list[TaskResult] = []  # those that have ended without an answer
        self._launch: Launch | None = None

    def start(self) -> Launch:
        self._launch = Launch(self.plan, self)
        self._stop_if_failed()
        return self._launch

    def _listener(self, rank: int) -> Listener:
        if rank not in self._listeners:
            self._listeners[rank] = Listener(self._mark, rank, self._printer)
        return self._listeners[rank]

    def output(self, rank: int, stream: int, data: Body) -> None:
        for kind, content, _ in self._listener(rank).hear(stream, data):
            if kind == RESULT:
                self._results[rank] = content
            elif kind == FAILURE:
                self._failures[rank] = content
                if len(self._failures) == 1:
                    self._stop_if_failed()

    def ended(self, result: TaskResult) -> None:
        self._listener(result.rank).end_lines()
        if result.rank not in self._results and result.rank not in self._failures:
            self._silent.append(result)
            if len(self._silent) == 1:
                self._stop_if_failed()

    def _stop_if_failed(self) -> None:
        if self._launch and (self._failures or self._silent):
            self._launch._run.stop()

    def close(self) -> None:
        self._printer.close()

    def results(self) -> list[Any]:
        """By rank, once the launch is over."""
        assert self._launch
        tasks, outcome = self._launch.wait(), self._launch._run.outcome()
        if len(self._results) == len(tasks):
            return [unpickle(self._results.pop(task.rank)) for task in tasks]
        # A rank that dies makes its peers raise, and they may be the first to be heard from.
        dead = [task for task in self._silent if task.rank not in outcome.stopped]
        if self._failures and not dead:
            rank, failure = next(iter(self._failures.items()))
            error = unpickle_failure(failure, tasks[rank].host)
            assert error.__cause__
            error.__cause__.args = (f"rank {rank}, {error.__cause__}",)
            raise error
        if outcome.ending in ("killed", "lost"):
            raise WorkerLost(summary.job_ending(outcome))
        culprit = self._silent[0].rank if outcome.culprit is None else outcome.culprit
        task = dead[0] if dead else tasks[culprit]
        listener = self._listener(task.rank)
        why = listener.why_ended(task.host, task.returncode, task.error)
        never_began = not listener.has_greeted and (task.returncode or 0) > 0
        raise TMError(why) if never_began else WorkerLost(f"rank {task.rank}: {why}")
