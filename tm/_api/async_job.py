"""The async front. Each method takes what its namesake in `tm.Job` or `tm.Launch` takes.

A call to the job is answered by the connection's one thread. Only disks and the making and ending
of jobs need workers.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Generator, Iterable
from contextlib import ExitStack, closing
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from tm._api import job as blocking
from tm._api import launch
from tm._api.bridge import (
    BRIEF,
    LENGTHY,
    answered,
    in_background,
    in_worker,
    shielded,
    sleep,
    until,
    until_called,
)
from tm._api.lines import Line
from tm._api.mapping import END, Mapping, check_commands
from tm._client.connection import Connection
from tm._client.inquiries import Census, Suspending
from tm._client.resizing import Shrinking
from tm._client.sweep import Sweep
from tm._launch import checks
from tm._output.results import RunResult, TaskResult, TaskTimeout
from tm._wire.calls import Prepared, ResumeJob

if TYPE_CHECKING:
    from tm._api.functions.executor import Executor

T = TypeVar("T")

# How often `Job.wait` looks at the record: soon at first, and then ever less.
FIRST_LOOK, LATER_LOOKS = 0.005, 0.1


class Launch:
    def __init__(self, inner: launch.Launch) -> None:
        self._inner = inner

    def poll(self) -> RunResult | None:
        return self._inner.poll()

    async def wait(self, timeout: float | str | None = None) -> RunResult:
        await self._until_over(checks.seconds("the timeout", timeout))
        return self._inner.wait(0)

    async def kill(self, grace: float | str | None = None) -> None:
        self._inner._run.stop(checks.seconds("the grace period", grace))
        await self._until_over(None)

    async def lines(self) -> AsyncIterator[Line]:
        with closing(self._inner._follow()) as follower:
            while not follower.is_over():
                await until(self._inner._run.connection, follower.has_news)
                for line in follower.take():
                    yield line

    async def _until_over(self, timeout: float | None) -> None:
        with ExitStack() as afterwards:

            def watch(wake: Callable[[], None]) -> None:
                afterwards.callback(self._inner._watchers.discard, wake)
                self._inner._when_over(wake)

            await until_called(watch, timeout)


async def _prepared(make: Callable[[], T], options: dict[str, Any]) -> T:
    """Files may be slow to read, and a group to look up. Nothing else about a launch is."""
    if any(options.get(name) is not None for name in ("hostfile", "hosts", "exclude", "joblog")):
        return await in_worker(BRIEF, make)
    return make()


async def _prepare(plan: launch.Plan) -> None:
    if question := plan.request.preparation:
        pending = await answered(plan.connection, plan.connection.call(question))
        plan.request.prepared = pending.result(Prepared)


async def _feed(mapping: Mapping, sweep: Sweep, commands: AsyncIterable[Any]) -> None:
    try:
        async for command in commands:
            mapping.add(command)
            if not sweep.room():
                await until(sweep.connection, sweep.room)
        mapping.add(END)
    except Exception as error:
        sweep.end_input(error)


class Job:
    def __init__(self, inner: blocking.Job) -> None:
        self._inner = inner
        self.id = inner.id

    def __repr__(self) -> str:
        return f"<aio.Job {self.id}>"

    async def __aenter__(self) -> Job:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @property
    def hosts(self) -> list[str]:
        return self._inner.hosts

    async def _connect(self) -> Connection:
        await sleep(0)  # A task that is cancelled starts nothing.
        return self._inner._live_connection() or await in_worker(LENGTHY, self._inner._connect)

    async def spawn(self, argv: Any, **options: Any) -> Launch:
        connection = await self._connect()
        plan = await _prepared(partial(launch.Plan, connection, argv, **options), options)
        await _prepare(plan)
        return Launch(launch.Launch(plan))

    async def run(self, argv: Any, **options: Any) -> RunResult:
        """Cancelling this ends its tasks."""
        started = await self.spawn(argv, **options)
        try:
            return await started.wait()
        except BaseException:
            await shielded(started.kill)
            raise

    async def map(
        self, commands: Iterable[Any] | AsyncIterable[Any], **options: Any
    ) -> AsyncIterator[TaskResult]:
        """`commands` may also be an async iterable."""
        check_commands(commands)
        connection = await self._connect()
        mapping = await _prepared(partial(Mapping, **options), options)
        with closing(mapping):
            is_async = isinstance(commands, AsyncIterable)
            sweep = mapping.start(connection, None if is_async else commands)
            stop_feeding = None
            try:
                if isinstance(commands, AsyncIterable):
                    stop_feeding = in_background(partial(_feed, mapping, sweep, commands))
                while not mapping.is_over():
                    if result := mapping.take():
                        yield result
                    else:
                        await until(connection, mapping.has_news)
            finally:
                sweep.stop()
                if stop_feeding:
                    stop_feeding()
                await shielded(partial(answered, connection, sweep.pending))

    async def call(
        self,
        function: Callable[..., T],
        args: Iterable[Any] = (),
        kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> list[T]:
        """Cancelling this ends its ranks."""
        from tm._api.functions.calling import Calling

        connection = await self._connect()
        prepare = partial(Calling, connection, function, args, kwargs, options)
        calling = await in_worker(BRIEF, prepare)
        await _prepare(calling.plan)
        started = Launch(calling.start())
        try:
            await started.wait()
        except BaseException:
            await shielded(started.kill)
            raise
        return await in_worker(BRIEF, calling.results)

    async def executor(self, max_workers: int | None = None, **options: Any) -> Executor:
        """For `loop.run_in_executor`. Its own methods block, as any executor's do."""
        await self._connect()
        make = partial(self._inner.executor, max_workers, **options)
        return await in_worker(BRIEF, make, undo=lambda made: made.shutdown())

    async def copy(self, src: Any, dest: Any, *, collect: bool = False, **where: Any) -> None:
        """Cancelling this ends the copy, and leaves no partial file."""
        from tm._client.copying import Copy

        copy = await in_worker(BRIEF, partial(Copy, src, dest, collect, **where))
        connection = await self._connect()
        await in_worker(BRIEF, partial(copy.start, connection), undo=lambda _: copy.cancel())
        await in_worker(LENGTHY, copy.finish, interrupt=copy.cancel)

    async def status(self) -> dict[str, Any]:
        return await in_worker(BRIEF, self._inner.status)

    async def processes(self) -> list[dict[str, Any]]:
        connection = await self._connect()
        census = Census(connection)
        await answered(connection, census.pending)
        return census.result()[0]

    async def logs(self, **options: Any) -> blocking.Log:
        return await in_worker(BRIEF, partial(self._inner.logs, **options))

    async def suspend(
        self, *, warn: float | str | None = None, page_out: bool = False
    ) -> list[dict[str, Any]]:
        connection = await self._connect()
        suspending = Suspending(connection, warn, page_out)
        await answered(connection, suspending.pending)
        return suspending.result()

    async def resume(self) -> None:
        connection = await self._connect()
        (await answered(connection, connection.call(ResumeJob()))).check()

    async def grow(self, hosts: Any = None, **options: Any) -> list[str]:
        return await in_worker(LENGTHY, partial(self._inner.grow, hosts, **options))

    async def shrink(self, hosts: Any, now: bool = False) -> None:
        """Cancelling this ends the wait, and the hosts still leave."""
        connection = await self._connect()
        shrinking = await in_worker(BRIEF, partial(Shrinking, connection, hosts, now))
        await answered(connection, shrinking.pending)
        if connection.failure:
            await in_worker(LENGTHY, partial(self._inner.shrink, hosts, now))
        else:
            shrinking.finish()

    async def kill(self, grace: float | str | None = None) -> None:
        await in_worker(LENGTHY, partial(self._inner.kill, grace))

    async def wait(self, timeout: float | str | None = None) -> int:
        timeout = checks.seconds("the timeout", timeout)
        if await in_worker(BRIEF, self._inner._is_unrecorded):
            return await in_worker(LENGTHY, partial(self._inner.wait, timeout))
        began = monotonic()
        while True:
            try:
                return await in_worker(BRIEF, partial(self._inner.wait, 0))
            except TaskTimeout:
                waited = monotonic() - began
                if timeout is not None and waited >= timeout:
                    raise
            await sleep(min(FIRST_LOOK + waited / 20, LATER_LOOKS))

    async def close(self) -> None:
        await shielded(partial(in_worker, LENGTHY, self._inner.close))


class Opening:
    """A `Job` to come: use it with `async with`, or `await` it and close the job yourself."""

    def __init__(self, make: Callable[[], blocking.Job]) -> None:
        self._make = make

    async def __aenter__(self) -> Job:
        self._job = Job(await in_worker(LENGTHY, self._make, undo=blocking.Job.close))
        return self._job

    async def __aexit__(self, *exception: object) -> None:
        await self._job.close()

    def __await__(self) -> Generator[Any, None, Job]:
        return self.__aenter__().__await__()


def start(**options: Any) -> Opening:
    """As `tm.start`."""
    return Opening(partial(blocking.start, **options))


def connect(job: str | None = None, **options: Any) -> Opening:
    """As `tm.connect`."""
    return Opening(partial(blocking.connect, job, **options))
