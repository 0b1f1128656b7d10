"""One growth of the job: a cluster of its own, and the thread that drives it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from tm import _threads
from tm._clusters.base import Cancelled, Cluster, Ended
from tm._clusters.muster import Muster
from tm._errors import TMError
from tm._mother.clients import Caller
from tm._mother.process.driver import POLL_INTERVAL
from tm._mother.process.inbox import Inbox
from tm._wire.calls import Waiting


class Listener(Protocol):
    """Is called in the trio program, but for `has_suspects`."""

    def has_suspects(self, growth: Growth) -> bool: ...

    def on_submitted(self, growth: Growth) -> None: ...

    def on_started(self, growth: Growth) -> None: ...

    def on_not_started(self, error: BaseException, growth: Growth) -> None: ...

    def on_host_failed(self, position: int, reason: str, growth: Growth) -> None: ...

    def on_ended(self, ended: Ended, growth: Growth) -> None: ...

    def on_stopped(self, left_behind: str | None, growth: Growth) -> None: ...


class Growth(Muster):
    """`start` and `resume` raise TMError if no thread can be had, and then no news follows."""

    def __init__(
        self, number: int, cluster: Cluster, caller: Caller | None, listener: Listener, inbox: Inbox
    ) -> None:
        super().__init__()
        self.number = number
        self.cluster = cluster
        self.caller = caller
        # The client's session and call, by which a successor knows the call if it is made again.
        self.asked_by = (caller.client.session, caller.id) if caller else None
        self.handle: str | None = None
        self.remembered: dict[str, Any] | None = None
        # The job's index of each host that it has taken in, by the cluster's.
        self.indexes: dict[int, int] = {}
        self.is_over = self.is_suspended = False
        self._listener = listener
        self._inbox = inbox
        self._waits_for = ""
        self._woken = threading.Event()

    def start(self, job: str, key: bytes) -> None:
        self._in_thread(partial(self._start, job, key))

    def resume(self, job: str, key: bytes, remembered: dict[str, Any] | None) -> None:
        """Nothing is `remembered` of one that was still starting, and it is given up."""
        if remembered:
            self.remembered = remembered
            self.cluster.resume(job, key, remembered, self)
            self._in_thread(self._watch)
        else:
            self._in_thread(partial(self.cluster.cancel, str(self.handle)))

    def inquire(self) -> None:
        self.cluster.inquire()
        self._woken.set()

    def finish(self) -> None:
        self.is_over = True
        self._woken.set()

    def _post(self, news: Callable[[Growth], None]) -> None:
        self._inbox.post(lambda _: news(self))

    def _in_thread(self, work: Callable[[], None]) -> None:
        def run() -> None:
            left_behind = None
            try:
                work()
                self.cluster.stop()
            except (TMError, OSError) as error:
                left_behind = str(error)
            finally:
                self._post(partial(self._listener.on_stopped, left_behind))

        _threads.start(run)

    def _start(self, job: str, key: bytes) -> None:
        try:
            self.cluster.start(job, key, self)
            self.remembered = self.cluster.remembered()
        except (Exception, Cancelled) as error:
            self._post(partial(self._listener.on_not_started, error))
        else:
            self._post(self._listener.on_started)
            self._watch()

    def _watch(self) -> None:
        ended = None
        while not self.is_over:
            try:
                if not ended and (ended := self.cluster.poll(self)):
                    self._post(partial(self._listener.on_ended, ended))
                is_silent = self._listener.has_suspects(self)
                self.is_suspended = is_silent and self.cluster.is_suspended()
            except (TMError, OSError) as error:
                ended = Ended("failed", str(error))
                self._post(partial(self._listener.on_ended, ended))
            self._woken.wait(POLL_INTERVAL)
            self._woken.clear()

    # The cluster's progress

    def starting(self, answered: int, total: int) -> None:
        if self.is_over or (self.caller and self.caller.client.is_gone):
            raise Cancelled

    def pending(self, reason: str) -> None:
        if (caller := self.caller) and reason != self._waits_for:
            self._waits_for = reason
            self._post(lambda _: caller.tell(Waiting(reason)))
        self.starting(0, 0)

    def submitted(self, handle: str) -> None:
        self.handle = handle
        self._post(self._listener.on_submitted)

    def failed(self, host: int, reason: str) -> None:
        if self.remembered:
            self._post(partial(self._listener.on_host_failed, host, reason))
        else:
            super().failed(host, reason)
