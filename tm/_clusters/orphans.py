"""Launchers whose parent has gone. A later mother superior on the same machine sees them out."""

from __future__ import annotations

import contextlib
import os
import select
import time
from collections.abc import Iterable, Iterator
from typing import Any

from tm import _runtime

# They exit with their sisters, who take milliseconds, or for ever if they are cut off.
_EXIT_PATIENCE = 5.0
_POLL_INTERVAL = 0.005


class Orphans:
    def __init__(self, remembered: dict[str, Any] | None = None) -> None:
        self._remembered = remembered

    def remembered(self, children: Iterable[int]) -> dict[str, Any]:
        """A pid names one process only together with its start, and the place where it counts."""
        if self._remembered:
            return self._remembered
        return {"place": place_here(), "processes": [(pid, _start_of(pid)) for pid in children]}

    def stop(self) -> None:
        if not self._remembered or self._remembered["place"] != place_here():
            return
        import signal

        living = [(pid, start) for pid, start in self._remembered["processes"] if start]
        for number in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + _EXIT_PATIENCE
            living = [each for each in living if not _await_exit(*each, deadline)]
            for pid, start in living:
                with contextlib.suppress(OSError), _opened(pid, start) as process:
                    if process is None:
                        os.kill(pid, number)
                    else:
                        signal.pidfd_send_signal(process, number)


def place_here() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read().strip()} {os.readlink('/proc/self/ns/pid')}"


def state_and_start(pid: int) -> tuple[str, int | None]:
    """The kernel's letter, and the ticks since boot. A process that has ended has no start."""
    try:
        fields = _runtime.process_stat(pid)
    except OSError:
        return "X", None
    return fields[0], None if fields[0] == "Z" else int(fields[19])


def _start_of(pid: int) -> int | None:
    return state_and_start(pid)[1]


@contextlib.contextmanager
def _opened(pid: int, start: int) -> Iterator[int | None]:
    """A descriptor of that very process, or OSError if it has ended. None means that it is there,
    but that this Python or kernel has no such descriptors."""
    try:
        process = os.pidfd_open(pid)
    except (AttributeError, OSError):
        process = None
    try:
        if _start_of(pid) != start:
            raise ProcessLookupError
        yield process
    finally:
        if process is not None:
            os.close(process)


def _await_exit(pid: int, start: int, deadline: float) -> bool:
    with contextlib.suppress(OSError), _opened(pid, start) as process:
        if process is None:
            while _start_of(pid) == start and time.monotonic() < deadline:
                time.sleep(_POLL_INTERVAL)
            return _start_of(pid) != start
        poller = select.poll()
        poller.register(process, select.POLLIN)
        return bool(poller.poll(max(deadline - time.monotonic(), 0) * 1000))
    return True
