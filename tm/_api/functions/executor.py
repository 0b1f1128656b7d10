"""`Executor`."""

from __future__ import annotations

import concurrent.futures
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from tm._api.functions import program
from tm._api.functions.batches import Call
from tm._api.functions.pickling import Function, Functions
from tm._api.functions.pool import Pool
from tm._client import contact, lifecycle
from tm._client.connection import Connection
from tm._client.demand import asking_for
from tm._client.starting import NewJob
from tm._client.sweep import sweep_question
from tm._client.where import make_where, take_where_keywords
from tm._errors import TMError, UsageError
from tm._launch import checks, strings
from tm._launch.layout import Layout
from tm._launch.request import pack_program
from tm._launch.spec import Spec
from tm._limits import MAX_COMMANDS_AT_ONCE
from tm._wire.calls import Retries, RunPool

T = TypeVar("T")


class _Mapped(NamedTuple):
    """The function of a `map`, which is pickled once for all its calls."""

    function: Function
    in_chunks: bool


class Staffing:
    """An executor's arguments, checked before anything is started for it."""

    def __init__(
        self,
        max_workers: int | None,
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
        retries: int,
        options: dict[str, Any],
    ) -> None:
        # Wrappers of `ProcessPoolExecutor` pass these on, also where they are its defaults.
        for name in ("mp_context", "max_tasks_per_child"):
            if options.pop(name, None) is not None:
                raise UsageError(f"an executor does not take `{name}`")
        unfit = ("tasks", "timeout", "fail_fast", "mpi", "mpi_protocol", "torch")
        program.refuse("an executor", options, *unfit)
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self.most = checks.count("max_workers", max_workers, MAX_COMMANDS_AT_ONCE)
        self.retries = checks.count("the number of retries", retries, 1 << 30, least=0) or 0
        self.python = options.pop("python", None)
        self.spec = Spec(None, **options)
        self.spec.start_in_new_folder()
        self.spec.tasks = self.most
        self.spec.give_stdin("all")
        self.program = program.Program(initializer, tuple(initargs))


class Executor(concurrent.futures.Executor):
    """Runs Python functions on lasting worker processes, in a job of its own."""

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        retries: int = 0,
        **options: Any,
    ) -> None:
        """Takes what `Job.executor` and `tm.start` take."""
        name = options.pop("name", None)
        keywords = take_where_keywords(options)
        options["slots"] = keywords.get("slots")
        plan = Staffing(max_workers, initializer, initargs, retries, options)
        where = asking_for(make_where(**keywords), plan.spec)
        if where.cluster == "local" and not (where.hosts or where.nodes or where.slots):
            where = where._replace(slots=plan.most or len(os.sched_getaffinity(0)))
        plan.spec.names_slots |= any(slots > 1 for _, slots in where.hosts or ())
        with ExitStack() as ending:
            job = NewJob(where, attached=True, name=name)
            ending.callback(job.wait)
            connection = contact.connect(job.id)
            ending.callback(connection.close)
            ending.enter_context(suppress(TMError))
            ending.callback(lifecycle.complete, connection)
            end = ending.pop_all().close
        try:
            self._begin(connection, plan, end)
        except BaseException:
            end()
            raise

    @classmethod
    def _of_job(cls, connection: Connection, plan: Staffing) -> Executor:
        executor = cls.__new__(cls)
        executor._begin(connection, plan, lambda: None)
        return executor

    def _begin(self, connection: Connection, plan: Staffing, on_end: Callable[[], None]) -> None:
        spec, settings = plan.spec, connection.settings
        argv = program.command(settings, plan.python)
        sweep = sweep_question(
            Layout(settings).places(spec),
            spec,
            Retries(),
            [spec.rules.need] if spec.rules.need else [],
        )
        question = RunPool(sweep, strings.words(argv))
        body = pack_program(spec, settings, spec.options.replace(cpus=0, gpus=0))
        slots = sum(len(place.positions) or place.width for place in sweep.places)
        # Dask and others size their work by this attribute of the standard executors.
        self._max_workers = plan.most or slots
        self._functions = Functions()
        self._pool = Pool(connection, question, body, plan.program, plan.retries, on_end)
        weakref.finalize(self, self._pool.close).atexit = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Calls `fn(*args, **kwargs)` on the next free worker, and returns its `Future`."""
        mapped: object = fn
        try:
            function, is_chunk = (
                mapped if isinstance(mapped, _Mapped) else (self._functions.pickled(fn), False)
            )
        except Exception as error:
            self._pool.check_open()
            failed: Future[T] = Future()
            failed.set_exception(error)
            return failed
        self._pool.add(call := Call(function, (args, kwargs), is_chunk))
        return call.future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | str | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[T]:
        """Yields `fn`'s results in the order of the items. Each `chunksize` items are one call."""
        if chunksize < 1:
            raise UsageError("chunksize must be >= 1.")
        timeout = checks.seconds("the timeout", timeout, -math.inf)
        self._pool.check_open()
        mapped: Any = _Mapped(self._functions.pickled(fn), chunksize > 1)
        if chunksize == 1:
            return super().map(mapped, *iterables, timeout=timeout, **options)
        items = zip(*iterables, strict=False)
        chunks = iter(lambda: list(islice(items, chunksize)), [])
        return _unchunked(super().map(mapped, chunks, timeout=timeout, **options))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls, and ends the workers once the calls so far are done."""
        # Ctrl-C reaches the workers of a process pool by itself, but not ours.
        if isinstance(sys.exc_info()[1], KeyboardInterrupt):
            self._pool.abort()
        self._pool.close(cancel_futures)
        if wait:
            self._pool.wait()


def _unchunked(chunks: Iterator[list[T]]) -> Iterator[T]:
    for chunk in chunks:
        chunk.reverse()
        while chunk:
            yield chunk.pop()
