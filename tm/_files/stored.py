"""Collections that move to a temporary file as they grow, so that a long input takes no memory."""

from __future__ import annotations

import marshal
import os
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Generic, TypeVar

from tm._errors import TMError

if TYPE_CHECKING:
    import sqlite3

T = TypeVar("T")

BATCH_BYTES = 256 << 10
KEYS_IN_MEMORY = 20_000


class Stored(Generic[T]):
    """A copy of an input's entries, which an edit of the input during a sweep cannot change."""

    def __init__(self, entries: Iterable[T]) -> None:
        self._file: IO[bytes] | None = None
        self._batches: list[tuple[int, int]] = []  # the offset and size of each in the file
        self._rest: list[bytes] = []
        self._count = size = 0
        for entry in entries:
            self._rest.append(packed := marshal.dumps(entry))  # type: ignore[arg-type]
            self._count += 1
            if (size := size + len(packed)) > BATCH_BYTES:
                self._write(marshal.dumps(self._rest))
                self._rest, size = [], 0

    def _write(self, batch: bytes) -> None:
        import tempfile

        try:
            if not self._file:
                self._file = tempfile.TemporaryFile(buffering=0)
                weakref.finalize(self, self._file.close)
            self._batches.append((self._file.tell(), len(batch)))
            while batch:
                batch = batch[self._file.write(batch) :]
        except OSError as error:
            raise _no_room(error.strerror) from None

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        for offset, size in self._batches:
            assert self._file
            yield from map(
                marshal.loads, marshal.loads(os.pread(self._file.fileno(), size, offset))
            )
        yield from map(marshal.loads, self._rest)


class Seen:
    """A set of digests, each of at most 128 bits and not negative."""

    def __init__(self) -> None:
        self._first: set[int] = set()
        self._others: sqlite3.Connection | None = None

    def add(self, key: int) -> bool:
        """Returns whether the key is new."""
        if key in self._first:
            return False
        if len(self._first) < KEYS_IN_MEMORY:
            self._first.add(key)
            return True
        import sqlite3

        try:
            if not self._others:
                # A database with no name is a temporary file, with a small cache.
                self._others = sqlite3.connect("", check_same_thread=False)
                weakref.finalize(self, self._others.close)
                self._others.execute("CREATE TABLE seen (key PRIMARY KEY) WITHOUT ROWID")
            insert = "INSERT OR IGNORE INTO seen VALUES (?)"
            return self._others.execute(insert, [key.to_bytes(16, "big")]).rowcount == 1
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None


def _no_room(cause: object) -> TMError:
    return TMError(
        f"cannot keep the items in a temporary file: {cause}; set TMPDIR to a folder with more room"
    )
