"""An executor's thread, which deals calls out to workers and settles their futures.

Mother superior starts the workers and replaces them. Everything else is decided here, on the one
thread, which also runs the futures' callbacks: the connection's own thread must never wait for one.

A function that has proved quick is sent in batches. A worker hands back the calls that are held
up in a batch, so a slow call delays no other for long.
"""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from tm._api.functions.batches import Call, Worker
from tm._api.functions.hosted import protocol
from tm._api.functions.listening import Listener, WorkerLost, printer
from tm._api.functions.pickling import pickle_arguments, unpickle, unpickle_failure
from tm._api.functions.program import Program
from tm._client.connection import Connection, Pending
from tm._errors import TM_ENOTCONNECTED, TMError
from tm._output import summary
from tm._warnings import warn
from tm._wire import calls
from tm._wire.calls import ItemEnd, Outcome, RunPool
from tm._wire.status import ABANDONED_GRACE, may_be_the_cause, returncode

if TYPE_CHECKING:
    from tm._wire.families import News
    from tm._wire.schema import Body

# A batch has work for about this many seconds, in at most so many calls, and ends at so many bytes.
WORK_AHEAD, MOST_CALLS, LARGEST_BATCH = protocol.PATIENCE / 2, 500, 1 << 20
MOST_TIMED_FUNCTIONS = 10_000
# After so many workers in a row have been killed while they started, the initializer is to blame.
MOST_FALSE_STARTS = 3
# How long calls wait for a first worker before the user is told.
QUIET_WAIT = 10.0


class Pool:
    def __init__(
        self,
        connection: Connection,
        question: RunPool,
        body: bytes,
        program: Program,
        retries: int,
        on_end: Callable[[], None],
    ) -> None:
        self._connection = connection
        self._question, self._body = question, body
        self._program = program
        self._retries = retries
        self._on_end = on_end
        self._pid = os.getpid()
        # Shared with the threads that submit.
        self._lock = threading.RLock()
        self._waiting: deque[Call] = deque()
        self._events: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._idle: deque[Worker] = deque()
        self._is_closed = self._cancels = self._is_nudged = False
        self._broken: tuple[str, BaseException | None] | None = None
        self._over = threading.Event()

        self._workers: dict[int, Worker] = {}
        self._seconds: dict[bytes, float] = {}  # by function: how long its calls take
        self._printer = printer()
        self._term: int | None = None
        self._false_starts = 0
        self._is_dismissed = self._is_done = self._has_warned = False
        self._open()
        self._thread = threading.Thread(target=self._run, name="tm-executor", daemon=True)
        self._thread.start()
        atexit.register(self._at_exit)

    # For any thread

    def add(self, call: Call) -> None:
        with self._lock:
            self.check_open()
            self._waiting.append(call)
        if self._idle and not self._is_nudged:
            self._is_nudged = True
            self._events.put(self._on_nudge)

    def check_open(self) -> None:
        if self._broken:
            raise _broken(*self._broken)
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._pid != os.getpid():
            raise RuntimeError("a forked process needs an executor of its own")

    def close(self, cancel: bool = False) -> None:
        with self._lock:
            self._is_closed = True
            self._cancels |= cancel
        if cancel:
            for call in self._waiting.copy():
                call.future.cancel()
        self._events.put(self._on_nudge)

    def abort(self) -> None:
        """Ends the calls that are running, too."""
        self.close(cancel=True)
        self._events.put(partial(self._break, "it was interrupted"))

    def wait(self) -> None:
        if self._pid != os.getpid() or threading.current_thread() is self._thread:
            return
        try:
            self._over.wait()
        except KeyboardInterrupt:
            self.abort()
            self._over.wait()
            raise

    def _at_exit(self) -> None:
        # At a prompt, the last exception is not what ended the program.
        was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
        if self._pid == os.getpid():
            if was_interrupted and not hasattr(sys, "ps1"):
                self.abort()
            else:
                self.close()
            self.wait()

    # The thread

    def _open(self) -> None:
        def on_news(news: News, data: Body) -> None:
            if isinstance(news, calls.WorkerStarted):
                self._term = self._connection.term
            self._events.put(partial(self._on_news, news, data))

        self._launch = self._connection.call(
            self._question,
            self._body,
            on_news=on_news,
            on_done=lambda launch: self._events.put(partial(self._on_done, launch)),
        ).id

    def _run(self) -> None:
        try:
            while not self._is_done:
                try:
                    self._take_turn()
                except BaseException as error:  # Perhaps a callback's. No future may be left open.
                    self._break(f"its thread raised {error!r}", error)
            self._printer.close()
            self._on_end()
        finally:
            atexit.unregister(self._at_exit)
            self._over.set()

    def _take_turn(self) -> None:
        events = self._events
        try:
            event = events.get(timeout=None if self._workers or self._has_warned else QUIET_WAIT)
        except Empty:
            event = self._warn_of_waiting
        event()
        for _ in range(events.qsize()):
            events.get()()
        # The workers of a mother superior who has gone are as good as lost.
        while self._waiting and self._idle and self._term == self._connection.term:
            if batch := self._next_batch():
                self._idle.popleft().give(batch)
        if self._is_closed and not self._is_dismissed:
            self._dismiss_if_finished()

    def _on_nudge(self) -> None:
        self._is_nudged = False

    def _warn_of_waiting(self) -> None:
        if self._waiting:
            self._has_warned = True
            warn("the executor has no worker yet: the job is suspended, or other work fills it")

    def _dismiss_if_finished(self) -> None:
        waiting = self._waiting
        while waiting and (self._cancels or waiting[0].future.cancelled()):
            future = waiting.popleft().future
            future.cancel()
            future.set_running_or_notify_cancel()
        if not waiting and not any(worker.calls for worker in self._workers.values()):
            self._is_dismissed = True
            self._connection.notify(calls.DismissWorkers(self._launch))

    # Calls

    def _next_batch(self) -> list[Call]:
        waiting, batch = self._waiting, list[Call]()
        # The last calls are shared out, so that the workers finish together.
        most = min(MOST_CALLS, math.ceil(len(waiting) / len(self._workers)))
        seconds = size = 0.0
        while waiting and len(batch) < most and size < LARGEST_BATCH:
            seconds += self._seconds.get(waiting[0].function.key, WORK_AHEAD)
            if batch and seconds >= WORK_AHEAD:
                break
            call = waiting.popleft()
            if self._cancels:
                call.future.cancel()
            if not call.future.set_running_or_notify_cancel():
                continue
            try:
                call.data = call.data or pickle_arguments(*call.arguments)
            except BaseException as error:
                call.future.set_exception(error.with_traceback(None))
                continue
            call.arguments = None
            size += len(call.data)
            batch.append(call)
        return batch

    def _put_back(self, worker: Worker, count: int) -> None:
        for _ in range(count):
            call = worker.calls.pop()
            call.wait_again()
            self._waiting.appendleft(call)

    def _settle(self, worker: Worker, kind: int, data: bytes, seconds: float) -> None:
        call = worker.calls.popleft()
        if not worker.calls:
            self._rest(worker)
        if len(self._seconds) > MOST_TIMED_FUNCTIONS:
            self._seconds.clear()
        key = call.function.key
        self._seconds[key] = max(seconds, self._seconds.get(key, 0) / 2)
        if kind == protocol.FAILURE:
            call.future.set_exception(unpickle_failure(data, worker.host))
            return
        try:
            value = unpickle(data)
        except BaseException as error:
            call.future.set_exception(error.with_traceback(None))
        else:
            call.future.set_result(value)

    # Workers

    def _on_news(self, news: News, data: Body) -> None:
        if isinstance(news, calls.ItemPrinted):
            if news.holds_credit:
                self._connection.notify(calls.Consumed(self._launch))
            if worker := self._workers.get(news.rank):
                for reply in worker.listener.hear(news.stream, data):
                    self._on_reply(worker, *reply)
        elif isinstance(news, calls.WorkerStarted):
            listener = Listener(self._program.mark, news.rank, self._printer)
            worker = Worker(self._connection, self._launch, news.rank, news.host, listener)
            self._workers[news.rank] = worker
            worker.send(self._program.parts)
        elif isinstance(news, calls.RetireWorker) and (worker := self._workers.get(news.rank)):
            worker.is_retiring = True
            if worker in self._idle:
                self._idle.remove(worker)
                self._rest(worker)
        elif isinstance(news, calls.ItemsEnded):
            for end in news.ends:
                self._on_worker_end(end)

    def _on_reply(self, worker: Worker, kind: int, data: bytes, seconds: float) -> None:
        if self._broken:
            return
        if kind == protocol.BEGAN:
            worker.has_begun = True
        elif kind == protocol.HANDED_BACK:
            self._seconds.pop(worker.calls[0].function.key, None)
            self._put_back(worker, *protocol.SIZE.unpack(data))
        elif kind == protocol.READY:
            worker.is_ready, self._false_starts = True, 0
            self._rest(worker)
        elif worker.is_ready:
            self._settle(worker, kind, data, seconds)
        else:
            error = unpickle_failure(data, worker.host)
            self._break(f"the initializer failed on {worker.host}: {error!r}", error)

    def _rest(self, worker: Worker) -> None:
        if worker.is_retiring:
            worker.send([])
        else:
            self._idle.append(worker)

    def _on_worker_end(self, end: ItemEnd) -> None:
        if not (worker := self._workers.pop(end.rank, None)):
            self._break(str(end.error))  # There was no host for it.
            return
        code = returncode(end.status)
        why = worker.listener.why_ended(end.host, code, end.error)
        # A host that is lost may have run its whole batch, and not got to say so.
        may_have_run = len(worker.calls) if code is None else int(worker.has_begun)
        if may_be_the_cause(end.error):
            for call in worker.calls:
                call.losses = self._retries
        self._lose(worker, why, may_have_run)
        if not (worker.is_ready or worker.is_retiring or self._is_dismissed or code is None):
            self._false_starts += 1
            if code >= 0 or self._false_starts >= MOST_FALSE_STARTS + len(self._workers):
                self._break(f"{why} in the initializer" if worker.listener.has_greeted else why)

    def _lose(self, worker: Worker, why: str, may_have_run: int) -> None:
        """That many of its unanswered calls, from the first, run again only under `retries`."""
        worker.listener.end_lines()
        with contextlib.suppress(ValueError):
            self._idle.remove(worker)
        for call in islice(worker.calls, may_have_run):
            call.losses += 1
        failed = [call for call in worker.calls if call.losses > self._retries]
        worker.calls = deque(call for call in worker.calls if call.losses <= self._retries)
        self._put_back(worker, len(worker.calls))
        for call in failed:
            call.future.set_exception(WorkerLost(why))

    def _on_done(self, launch: Pending) -> None:
        outcome = launch.value if isinstance(launch.value, Outcome) else None
        why = launch.message
        if outcome:
            is_refused = outcome.ending == "refused"
            why = str(outcome.reason) if is_refused else summary.job_ending(outcome)
            why = why.replace("an item", "a worker")
        # The connection outlives a launch only if mother superior has been replaced.
        is_replaced = launch.error == TM_ENOTCONNECTED and self._term != self._connection.term
        self._is_done = True
        while self._workers:
            worker = self._workers.popitem()[1]
            self._lose(worker, f"the worker on {worker.host} was lost: {why}", len(worker.calls))
        if is_replaced and not self._is_dismissed:
            with contextlib.suppress(TMError):
                self._term = self._connection.term
                self._open()
                self._is_done = False
        if self._is_done and not self._is_dismissed:
            self._break(why)

    def _break(self, why: str, cause: BaseException | None = None) -> None:
        """Fails every call, and ends the workers."""
        with self._lock:
            self._broken = self._broken or (why, cause)
        self._is_dismissed = True
        self._idle.clear()
        self._connection.notify(calls.StopLaunch(self._launch, ABANDONED_GRACE))
        for worker in self._workers.values():
            while worker.calls:
                worker.calls.popleft().future.set_exception(_broken(*self._broken))
        while self._waiting:
            if (future := self._waiting.popleft().future).set_running_or_notify_cancel():
                future.set_exception(_broken(*self._broken))


def _broken(why: str, cause: BaseException | None) -> BrokenProcessPool:
    """Of the class that programs written for `ProcessPoolExecutor` catch."""
    error = BrokenProcessPool(f"the executor cannot go on: {why}")
    error.__cause__ = cause
    return error
