"""How threads and signal handlers reach the trio program, also before it has started."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from typing import Protocol

from tm._clusters.base import Ended, Way


class Listener(Protocol):
    def on_named(self, hosts: list[tuple[str, int]]) -> None: ...

    def on_enrolled(self, host: int, way: Way) -> None: ...

    def on_host_failed(self, host: int, reason: str) -> None: ...

    def on_all_enrolled(self) -> None: ...

    def on_scheduler_ended(self, ended: Ended) -> None: ...

    def on_suspension(self, is_suspended: bool) -> None: ...

    def on_cluster_failed(self, error: BaseException) -> None: ...

    def on_cluster_stopped(self) -> None: ...

    def on_unwanted(self, reason: str | None) -> None: ...

    def on_signal(self, number: int) -> None: ...


class Inbox:
    def __init__(self) -> None:
        # Readable when there is something to deliver.
        self.fd = os.eventfd(0, os.EFD_CLOEXEC)
        self._letters: deque[Callable[[Listener], None]] = deque()

    def post(self, letter: Callable[[Listener], None]) -> None:
        self._letters.append(letter)
        os.eventfd_write(self.fd, 1)

    def deliver(self, listener: Listener) -> None:
        os.eventfd_read(self.fd)
        while self._letters:
            self._letters.popleft()(listener)
