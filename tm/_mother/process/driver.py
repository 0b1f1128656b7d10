"""Drives the cluster, and passes on what it says to the record, the creator and the job."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from itertools import islice
from time import monotonic
from typing import Any

from tm._clusters.base import Cancelled, Cluster, Ended, Way
from tm._errors import TMError
from tm._files.hostlist import fold
from tm._mother.process.creator import Creator
from tm._mother.process.inbox import Inbox
from tm._records import Writer
from tm._records.header import scheduler_id
from tm._wire.creation import Queued, Remark, Running, Starting

POLL_INTERVAL = 1.0
# A start that is over sooner than this reports no progress, and looks at no file.
GLANCE = 0.05
MOST_NAMED = 1000


class Progress:
    """`tm._clusters.base.Progress` explains its calls."""

    def __init__(self, writer: Writer, creator: Creator, inbox: Inbox) -> None:
        self.writer = writer
        # Held by whichever thread is using the writer.
        self.writing = threading.Lock()
        self.creator = creator
        self.is_running = False
        self.is_given_up = False
        self._inbox = inbox
        self._queued_since: float | None = None
        self._seconds_queued = 0.0
        self._next_glance = monotonic() + GLANCE
        self._awaited: dict[int, str] = {}

    def check(self) -> None:
        """Keeps the lease fresh, and raises Cancelled if the job is no longer wanted."""
        with self.writing:
            self.writer.renew()
        if self.is_given_up or self.creator.gone or self.writer.cancel_requested():
            raise Cancelled

    def pending(self, reason: str) -> None:
        self._queued_since = self._queued_since or monotonic()
        self._seconds_queued = monotonic() - self._queued_since
        if reason != self.writer.header["reason"]:
            with self.writing:
                self.writer.update(reason=reason)
            self.creator.tell(Queued(reason))
        self.check()

    def starting(self, answered: int, total: int) -> None:
        if monotonic() >= self._next_glance:
            self._next_glance = monotonic() + GLANCE
            if not self.is_running:  # After that, the creator reads no more.
                awaited = fold(islice(self._awaited.values(), MOST_NAMED))
                self.creator.tell(Starting(answered, total, awaited))
            self.check()

    def submitted(self, handle: str) -> None:
        with self.writing:
            self.writer.update(handle=handle, scheduler_id=scheduler_id({"handle": handle}))

    def warn(self, text: str) -> None:
        self.creator.tell(Remark(text))

    def named(self, hosts: list[tuple[str, int]]) -> None:
        self._awaited = {host: name for host, (name, _) in enumerate(hosts)}
        self._inbox.post(lambda listener: listener.on_named(hosts))

    def enrolled(self, host: int, way: Way) -> None:
        self._awaited.pop(host, None)
        self._inbox.post(lambda listener: listener.on_enrolled(host, way))

    def failed(self, host: int, reason: str) -> None:
        self._awaited.pop(host, None)
        self._inbox.post(lambda listener: listener.on_host_failed(host, reason))

    def running(self) -> None:
        self.is_running = True
        self.creator.tell(Running(self._seconds_queued))


class Driver(threading.Thread):
    def __init__(
        self, cluster: Cluster, job: str, key: bytes, progress: Progress, inbox: Inbox
    ) -> None:
        super().__init__(daemon=True)
        self.cluster = cluster
        # What the scheduler says of the job's end, and what could not be cleared away.
        self.ended: Ended | None = None
        self.cause_of_losses: Ended | None = None
        self.left_behind: str | None = None
        # Whether it matters if the allocation was killed or came to its own end, and the answer.
        self.wants_verdict = False
        self.killed: Ended | None = None
        # While she reaches no host, the scheduler is asked whether it has suspended them.
        self.is_cut_off = False
        self.is_suspended = False
        # Whether the allocation was made for this job, and the job is ending.
        self.is_allocation_spent: Callable[[], bool] = lambda: False
        self._has_cancelled = False
        self._is_resumed = False
        self._job = job
        self.key = key
        self._progress = progress
        self._inbox = inbox
        self._woken = threading.Event()
        self._after_poll: list[Callable[[], None]] = []

    def resume(self, remembered: dict[str, Any]) -> None:
        """Call it before `start`, if an earlier mother superior has started the cluster."""
        self.cluster.resume(self._job, self.key, remembered, self._progress)
        self._is_resumed = True

    def poll_now(self, then: Callable[[], None]) -> None:
        """`then` is called in the trio program, after any news."""
        self._after_poll.append(then)
        self._woken.set()

    def inquire(self) -> None:
        """There is a sign that the scheduler is ending the job."""
        self.cluster.inquire()
        self._woken.set()

    def finish(self) -> None:
        """Has the cluster cleared away, after which the thread ends."""
        self._progress.is_given_up = True
        self._woken.set()

    def run(self) -> None:
        try:
            if not self._is_resumed:
                self.cluster.start(self._job, self.key, self._progress)
            self._inbox.post(lambda listener: listener.on_all_enrolled())
            while self._pause():
                self._poll()
        except BaseException as error:
            failure = error
            self._inbox.post(lambda listener: listener.on_cluster_failed(failure))
            while self._pause():
                pass
        try:
            self.ended = self.cluster.stop() or self.ended
            self.cause_of_losses = self.cluster.explain_losses()
            if self.cause_of_losses and self.wants_verdict:
                with contextlib.suppress(TMError):  # This machine may lack its commands.
                    self.killed = self.cluster.was_killed()
        except (TMError, OSError) as error:
            self.left_behind = str(error)
        finally:
            self._inbox.post(lambda listener: listener.on_cluster_stopped())

    def _pause(self) -> bool:
        """Returns whether the job is still on."""
        if not self._progress.is_given_up:
            self._woken.wait(POLL_INTERVAL)
            self._woken.clear()
        return not self._progress.is_given_up

    def _poll(self) -> None:
        then = self._after_poll.pop() if self._after_poll else None
        if then:
            self.cluster.inquire()
        if not self.ended and (ended := self.cluster.poll(self._progress)):
            self.ended = ended
            self._inbox.post(lambda listener: listener.on_scheduler_ended(ended))
        is_suspended = self.cluster.looks_suspended()
        is_suspended = is_suspended or (self.is_cut_off and self.cluster.is_suspended())
        if is_suspended != self.is_suspended:
            self.is_suspended = is_suspended
            self._inbox.post(lambda listener: listener.on_suspension(is_suspended))
        handle = self._progress.writer.header.get("handle")
        if is_suspended and handle and not self._has_cancelled and self.is_allocation_spent():
            # Stopped sisters end no task, and a stopped script would keep its place for ever.
            with contextlib.suppress(TMError):
                self.cluster.cancel(handle)
                self._has_cancelled = True
        if then:
            self._inbox.post(lambda _: then())
