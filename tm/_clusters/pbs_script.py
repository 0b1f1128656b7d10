"""The process that leads a PBS job's first session. PBS stops and kills that session before any
other, and tells nobody, so the leader's state is the earliest news of either."""

from __future__ import annotations

import os
from typing import NamedTuple

from tm._clusters.orphans import place_here, state_and_start


class JobScript(NamedTuple):
    place: str
    pid: int
    start: int | None

    @classmethod
    def of_parent(cls) -> JobScript:
        """Mother superior has left the session, and her keeper or owner has not."""
        try:
            pid = os.getsid(os.getppid())
        except OSError:
            pid = 0
        return cls(place_here(), pid, state_and_start(pid)[1])

    def is_stopped(self) -> bool:
        return self._is_in_sight() and state_and_start(self.pid) == ("T", self.start)

    def has_ended(self) -> bool:
        return self._is_in_sight() and state_and_start(self.pid)[1] != self.start

    def _is_in_sight(self) -> bool:
        return self.start is not None and self.place == place_here()
