"""The items of a sweep that its job log does not have yet; see `tm._records.sweeps`."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tm._mother.job import Job
from tm._mother.journal import Then
from tm._records.sweeps import SAVED_ITEMS, SavedItem, SavedSweep
from tm._wire.calls import ItemEnd
from tm._wire.schema import pack

if TYPE_CHECKING:
    from tm._wire.schema import Body

# A running item's output is saved for a successor only up to this size, or the record would get a
# copy of all that a sweep prints.
LONGEST_CHECKPOINTED = 64 << 10


def save(
    job: Job, token: int, items: Sequence[SavedItem], is_last: bool = False, then: Then = None
) -> None:
    job.journal.record.output(0, 0, 0, SAVED_ITEMS, pack(SavedSweep(token, items, is_last)), then)


class Printed:
    """An attempt's output, from `offset` up to `size`."""

    __slots__ = ("offset", "pieces", "size")

    def __init__(self) -> None:
        self.offset = self.size = 0
        self.pieces: deque[tuple[int, int, bytes]] = deque()

    def forget(self, up_to: int) -> None:
        while self.offset < up_to:
            self.offset += len(self.pieces.popleft()[2])

    def take(self, rank: int, end: ItemEnd | None = None, attempts: int = 1) -> SavedItem:
        saved = SavedItem(rank, self.offset, list(self.pieces), end, attempts)
        self.forget(self.size)
        return saved


class Unlogged:
    def __init__(self, job: Job, token: int) -> None:
        self._job = job
        self._token = token
        self._printed: dict[int, Printed] = {}  # by rank
        self._ends: dict[int, tuple[ItemEnd, int]] = {}  # the same, with the number of attempts
        # How far an output is stored once the client returns the next credit.
        self._credited: deque[tuple[Printed, int]] = deque()
        if job.is_kept:
            job.journal.before_batch.add(self._save_for_successor)

    def printed(self, rank: int, index: int, stream: int, data: Body, holds_credit: bool) -> None:
        if not (printed := self._printed.get(rank)):
            printed = self._printed[rank] = Printed()
        printed.pieces.append((index, stream, bytes(data)))
        printed.size += len(data)
        if holds_credit:
            self._credited.append((printed, printed.size))

    def consumed(self) -> None:
        if self._credited:
            printed, size = self._credited.popleft()
            printed.forget(size)

    def ended(self, end: ItemEnd, attempts: int) -> None:
        if end.status or end.error:
            # It runs again, and what has been saved must not pass for the next attempt's.
            if (printed := self._printed.pop(end.rank, None)) and printed.offset and end.is_retried:
                save(self._job, self._token, [SavedItem(end.rank, 0, ())])
        if not end.is_retried:
            self._ends[end.rank] = (end, attempts)

    def logged(self, ranks: Iterable[int]) -> None:
        for rank in ranks:
            self._ends.pop(rank, None)
            self._printed.pop(rank, None)

    def save_output(self, rank: int, then: Then) -> None:
        save(self._job, self._token, [self._printed[rank].take(rank)], then=then)

    def save_ends(self) -> None:
        ends, self._ends = self._ends, {}
        silent = []
        for rank, (end, attempts) in ends.items():
            # An entry of its own keeps entries as small as a task's credit.
            if printed := self._printed.pop(rank, None):
                save(self._job, self._token, [printed.take(rank, end, attempts)])
            else:
                silent.append(SavedItem(rank, 0, (), end, attempts))
        if silent:
            save(self._job, self._token, silent)

    def _save_for_successor(self) -> None:
        self.save_ends()
        for rank, printed in self._printed.items():
            if printed.pieces and printed.size <= LONGEST_CHECKPOINTED:
                self.save_output(rank, None)

    def close(self) -> None:
        self._job.journal.before_batch.discard(self._save_for_successor)
        self.save_ends()
        save(self._job, self._token, (), is_last=True)
