"""Collections that move to a temporary file as they grow, so that a long input takes no memory."""

from __future__ import annotations

import marshal
import os
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any, Generic, TypeVar

from tm._errors import TMError

if TYPE_CHECKING:
    import sqlite3

T = TypeVar("T")

BATCH_BYTES = 256 << 10
VALUES_IN_MEMORY = 20_000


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


class Bag(Generic[T]):
    """Values by key, any number for each. A key is a digest: at most 128 bits, and not negative."""

    def __init__(self) -> None:
        self._first: dict[int, list[T]] = {}
        self._others: sqlite3.Connection | None = None
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, key: int) -> bool:
        return key in self._first or bool(self._find("1", key, "LIMIT 1"))

    def add(self, key: int, value: T) -> None:
        if self._others or self._count >= VALUES_IN_MEMORY:
            packed = marshal.dumps(value)  # type: ignore[arg-type]
            self._execute("INSERT INTO bag VALUES (?, ?)", key.to_bytes(16, "big"), packed)
        else:
            self._first.setdefault(key, []).append(value)
        self._count += 1

    def values(self, key: int) -> list[T]:
        others = (marshal.loads(packed) for [packed] in self._find("value", key))
        return [*self._first.get(key, ()), *others]

    def pop(self, key: int) -> T | None:
        """Takes out the key's newest value."""
        value: T
        if found := self._find("rowid, value", key, "ORDER BY rowid DESC LIMIT 1"):
            [(row, packed)] = found
            self._execute("DELETE FROM bag WHERE rowid = ?", row)
            value = marshal.loads(packed)
        elif key in self._first:
            value = self._first[key].pop()
            if not self._first[key]:
                del self._first[key]
        else:
            return None
        self._count -= 1
        return value

    def _find(self, columns: str, key: int, rest: str = "") -> list[Any]:
        if not self._others:
            return []
        query = f"SELECT {columns} FROM bag WHERE key = ? {rest}"
        return self._execute(query, key.to_bytes(16, "big"))

    def _execute(self, statement: str, *arguments: object) -> list[Any]:
        import sqlite3

        try:
            if not self._others:
                # A database with no name is a temporary file, with a small cache.
                self._others = sqlite3.connect("", check_same_thread=False)
                weakref.finalize(self, self._others.close)
                self._others.executescript(
                    "CREATE TABLE bag (key, value); CREATE INDEX keys ON bag (key)"
                )
            return self._others.execute(statement, arguments).fetchall()
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None


class Seen:
    """A set of such keys."""

    def __init__(self) -> None:
        self._keys: Bag[None] = Bag()

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: int) -> bool:
        return key in self._keys

    def add(self, key: int) -> bool:
        """Returns whether the key is new."""
        if is_new := key not in self._keys:
            self._keys.add(key, None)
        return is_new


def _no_room(cause: object) -> TMError:
    return TMError(
        f"cannot keep the items in a temporary file: {cause}; set TMPDIR to a folder with more room"
    )
