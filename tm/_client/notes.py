"""The folder beside a job log, in which a sweep notes the items that it has not logged yet.

`tm._records.sweeps` has the whole scheme. Each file is a run of msgpack values:

    items      the job and the sweep's token; then batches of whether the log has entries, the
               ranks that have been logged, and the items that are being sent
    RANK       `SavedItem`s: the start of a long output
    unshown    `SavedItem`s that have ended, of a view that prints only at the sweep's end
    over       empty: a new mother superior has said that no item runs any more
"""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from tm._client.items import Item
from tm._output.views import write_all
from tm._records.sweeps import SavedItem
from tm._wire.schema import pack

if TYPE_CHECKING:
    from tm._wire.schema import Body

ITEMS, UNSHOWN, OVER = "items", "unshown", "over"
APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND


def prefix_of(log: str) -> str:
    """How the paths of a job log's folders begin."""
    parent, name = os.path.split(log)
    return os.path.join(parent, f".{name}.tm-")


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path
        # The ranks that have succeeded and are not in the log, and those of them that wait for
        # the view to print.
        self.owed: set[int] = set()
        self.postponed: set[int] = set()

    def file(self, name: str | int) -> str:
        return os.path.join(self.path, str(name))

    def logged(self, rank: int) -> None:
        self.owed.discard(rank)

    def postpone(self, rank: int, item: Item) -> None:
        self.postponed.add(rank)

    def close(self) -> None:
        if not self.owed:
            self.remove()

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            # The list of items goes first, since the rest means nothing without it.
            for name in sorted(os.listdir(self.path), key=ITEMS.__ne__):
                os.unlink(self.file(name))
            os.rmdir(self.path)


class Notes(Folder):
    """Those of the sweep that is running."""

    def __init__(self, log: str, has_entries: bool) -> None:
        self.token = int.from_bytes(os.urandom(7), "big") + 1
        super().__init__(f"{prefix_of(log)}{self.token:014x}")
        self.has_entries = has_entries
        self.job = ""
        self.warn: Callable[[str], None] = lambda text: None
        # The ranks that mother superior may forget, and has not been told of.
        self._safe: deque[int] = deque()
        self._logged: deque[int] = deque()  # since the last batch
        self._unstored: dict[int, list[tuple[int, int, bytes]]] = {}  # output, by rank
        self._stored: dict[int, int] = {}  # bytes, by rank
        self._files: dict[str, int] = {}  # those that stay open, by name
        self._is_broken = self._is_over = self._has_failed = self._is_whole = False

    def _append(self, name: str | int, values: Iterable[object]) -> None:
        if self._is_broken:
            return
        try:
            if not self._files:
                os.mkdir(self.path, 0o700)
            if isinstance(name, int):
                with open(os.open(self.file(name), APPEND, 0o600), "wb") as file:
                    file.writelines(map(pack, values))
                return
            if name not in self._files:
                self._files[name] = os.open(self.file(name), APPEND, 0o600)
            for value in values:
                write_all(self._files[name], pack(value))
        except OSError as error:
            self._is_broken = True
            self.warn(
                f"cannot write {self.path}: {error.strerror}; "
                "if this sweep is killed, a resume may repeat its last items"
            )

    def sending(self, items: Sequence[Item]) -> None:
        if not self._files:
            self._append(ITEMS, [(self.job, self.token)])
        rows = [
            (each.command.rank, each.words, each.parameters, each.context, each.needs, each.file)
            for each in items
        ]
        self._append(ITEMS, [(self.has_entries, _drain(self._logged), rows)])

    def printed(self, rank: int, index: int, stream: int, data: Body, holds_credit: bool) -> None:
        self._unstored.setdefault(rank, []).append((index, stream, bytes(data)))
        if holds_credit:
            pieces, offset = self._unstored.pop(rank), self._stored.get(rank, 0)
            self._append(rank, [SavedItem(rank, offset, pieces)])
            self._stored[rank] = offset + sum(len(piece[-1]) for piece in pieces)

    def ended(self, item: Item, has_succeeded: bool) -> None:
        self._unstored.pop(rank := item.command.rank, None)
        item.noted = (self.path, rank)
        if has_succeeded:
            self.owed.add(rank)
        else:
            self._remove_output(rank)

    def _remove_output(self, rank: int) -> None:
        if self._stored.pop(rank, 0):
            with contextlib.suppress(OSError):
                os.unlink(self.file(rank))

    def logged(self, rank: int) -> None:
        self.owed.discard(rank)
        self.has_entries = True
        self._logged.append(rank)
        self._safe.append(rank)
        self._remove_output(rank)

    def postpone(self, rank: int, item: Item) -> None:
        super().postpone(rank, item)
        if rank in self.owed:
            self._append(UNSHOWN, _whole(item))
        self._safe.append(rank)
        self._remove_output(rank)

    def take_safe(self) -> list[int]:
        return _drain(self._safe)

    def over(self, has_failed: bool, has_all_ends: bool) -> None:
        """No item runs any more. If the call `has_failed`, the record will not say so."""
        self._is_over, self._has_failed = True, has_failed
        self._is_whole = has_all_ends or not has_failed

    def close(self) -> None:
        if self._is_over and self._files:
            self.sending(())
            if self._has_failed:
                self._append(OVER, ())
        self._is_broken = True
        while self._files:
            os.close(self._files.popitem()[1])
        if self._is_whole:
            super().close()


def _drain(ranks: deque[int]) -> list[int]:
    """Other threads may be adding to them, or taking from them."""
    taken = []
    with contextlib.suppress(IndexError):
        while ranks:
            taken.append(ranks.popleft())
    return taken


def _whole(item: Item) -> Iterable[SavedItem]:
    rank, offset = item.command.rank, 0
    pieces: list[tuple[int, int, bytes]] = []
    for stream, data in item.output.pieces() if item.output else ():
        if pieces:
            yield SavedItem(rank, offset, pieces)
            offset += len(pieces[0][2])
        pieces = [(0, stream, data)]
    yield SavedItem(rank, offset, pieces, item.end, item.result.attempts)
