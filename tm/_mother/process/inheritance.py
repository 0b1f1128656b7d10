"""What a successor finds in the record."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from tm._mother.facts import Fact
from tm._mother.takeover.history import History
from tm._wire.schema import unpack

F = TypeVar("F", bound=Fact)


class Inheritance:
    def __init__(
        self,
        term: int,
        checkpoints: list[bytes],
        logged_since: Iterable[tuple[int, int]] = (),
        was_behind: bool = False,
    ) -> None:
        """`Remains` explains the last two."""
        self.term = term
        self.checkpoints = checkpoints
        self.was_behind = was_behind
        self.history = History(map(unpack, checkpoints))
        self.history.repeats.update(logged_since)

    def latest(self, kind: type[F]) -> F:
        return next(fact for fact in reversed(self.history.facts) if isinstance(fact, kind))

    def free_checkpoints(self) -> None:
        """Once the job is rebuilt. Unpacked, they take many times the memory of its task table."""
        self.checkpoints.clear()
        self.history.checkpoints.clear()
