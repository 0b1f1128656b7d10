"""A launch that belonged to a client of an earlier mother superior. Its tasks are ended, since
output that was on its way to the client may be lost. It is the client that is missing here, and
not mother superior, as for an orphaned sister."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tm._mother.job import Job
from tm._mother.launches.launch import Launch
from tm._mother.launches.unlogged import save
from tm._records.sweeps import SavedItem
from tm._wire.calls import ItemEnd, ItemSalvaged, Piece
from tm._wire.launch import Rules
from tm._wire.orders import Exited

if TYPE_CHECKING:
    from tm._wire.schema import Body

# Bounds what a task that goes on printing can make her keep.
MOST_PIECES = 200


class Orphan(Launch):
    def __init__(
        self, job: Job, size: int, salvage: list[ItemSalvaged] | None, log_token: int
    ) -> None:
        """For a sweep, `salvage` gets the items that succeed, so that nobody runs them again.
        With a `log_token` the record gets them too, since the client may have died as well."""
        super().__init__(job, [], size, Rules())
        self._salvage = salvage
        self._log_token = log_token
        self._pieces: dict[int, list[Piece]] = {}

    def output(self, task: int, stream: int, refund: int, data: Body) -> None:
        if self._salvage is not None:
            pieces = self._pieces.setdefault(task, [])
            pieces.append(Piece(stream, bytes(data)))
            del pieces[:-MOST_PIECES]
        if refund:
            self.job.tasks.refund(task, refund)

    def on_usage(self, exited: Exited) -> None:
        table, task = self.job.table, exited.task
        pieces = self._pieces.pop(task, [])
        is_whole = exited.drained and not (exited.status or exited.interrupted)
        if self._salvage is not None and is_whole:
            place = (self.job.names[table.host[task]], table.slot[task])
            end = ItemEnd(
                table.rank[task],
                *place,
                0,
                None,
                exited.started,
                exited.seconds,
                exited.max_rss,
                False,
            )
            offset = exited.printed - sum(len(piece.data) for piece in pieces)
            self._salvage.append(ItemSalvaged(end, offset, pieces))
            if self._log_token:
                output = [(0, piece.stream, piece.data) for piece in pieces]
                save(self.job, self._log_token, [SavedItem(end.rank, offset, output, end)])
