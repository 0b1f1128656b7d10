"""The table of `--results`: a row for each item, written as it finishes.

A sweep that resumes adds to the table that is there. The only rows that go are failures of items
that have since got a new row, and the file is then replaced whole, so no kill leaves half a table.
"""

from __future__ import annotations

import contextlib
import csv
import os
import stat
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from tm._client.items import Figures, Item
from tm._client.locks import lock, refuse_if_printed_to
from tm._client.successes import digest
from tm._errors import TMError, UsageError
from tm._files.cells import as_text
from tm._files.stored import Bag
from tm._launch.needs import COLUMNS
from tm._output.views import write_all
from tm._warnings import warn
from tm._wire.launch import STDOUT
from tm._wire.status import INTERRUPTED

FIGURES = len(Figures._fields)
FLAGS = os.O_CREAT | os.O_APPEND

# An item's cells by their column's name, and its figures.
Row = tuple[dict[str, str], Sequence[str]]


def _header(names: Sequence[str]) -> list[str]:
    header = list(names)
    for figure in Figures._fields:
        while figure in header:
            figure = f"tm_{figure}"
        header.append(figure)
    return header


def _item_key(cells: dict[str, str], ignored: Sequence[str] = ()) -> int:
    return digest(sorted(each for each in cells.items() if each[1] and each[0] not in ignored))


def _run_key(cells: dict[str, str], figures: Sequence[str]) -> int:
    """Tells one run of an item from any other."""
    _, host, _, started, *_ = figures
    return abs(hash((_item_key(cells, COLUMNS), host, started)))


class _Encoder:
    """`writerow` returns what `write` does. With "\\r\\n" it quotes cells that have either."""

    def write(self, line: str) -> bytes:
        return line.removesuffix("\r\n").encode(errors="surrogateescape") + b"\n"


_plain, _quoting = csv.writer(_Encoder()), csv.writer(_Encoder(), quoting=csv.QUOTE_ALL)


def _encode(cells: Sequence[str]) -> bytes:
    """Without quotes, `--csv` would drop spaces round a cell, and take a `#` for a comment's."""
    is_plain = not cells[0].startswith("#") and all(cell == cell.strip() for cell in cells)
    line: bytes = (_plain if is_plain else _quoting).writerow(cells)
    return line


class Results:
    def __init__(
        self, path: str, names: Sequence[str], others: Iterable[int], resume: bool
    ) -> None:
        """`others` are the descriptors of the sweep's other files."""
        self._path = path
        self._own_names = self._names = [as_text(name) for name in names or ["command"]]
        self._has_begun = self._is_closed = False
        self._lock = threading.Lock()
        # Of the table that was there: its parameters, its runs, and its failures by row.
        self._old_names: list[str] | None = None
        self._old_runs: Bag[bool] = Bag()
        self._old_failures: dict[int, dict[str, str]] = {}
        # For those failures' items, without their needs and then with: the rows that this sweep
        # has written, and the successes that it has found in the table.
        self._written: dict[int, Counter[int]] = {}
        self._found: dict[int, Counter[int]] = {}
        try:
            self._fd = STDOUT if path in ("-", "/dev/stdout") else self._open(others, resume)
            self._is_file = self._fd != STDOUT and stat.S_ISREG(os.fstat(self._fd).st_mode)
            if resume and self._is_file:
                self._read()
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None

    def _open(self, others: Iterable[int], resume: bool) -> int:
        path = self._path
        mode = os.O_RDWR if resume and os.path.isfile(path) else os.O_WRONLY
        found = os.fstat(fd := os.open(path, FLAGS | mode, 0o666))
        if stat.S_ISREG(found.st_mode):
            if any(os.path.sameopenfile(fd, other) for other in others):
                raise UsageError(f"--results would overwrite {path}, which the sweep reads")
            refuse_if_printed_to(fd, path, f"the table {path}")
            lock(fd, f"the table {path}", alone=True)
            if not os.path.samestat(found, os.stat(path)):
                os.close(fd)  # The sweep that had it has just replaced it.
                return self._open(others, resume)
        return fd

    def fileno(self) -> int:
        return self._fd

    # The table that was there

    def _lines(self) -> Iterator[list[str]]:
        csv.field_size_limit(sys.maxsize)
        # Closing any descriptor of the file would drop our lock.
        with open(
            self._fd, encoding="utf-8-sig", errors="surrogateescape", newline="", closefd=False
        ) as file:
            file.seek(0)
            try:
                yield from filter(None, csv.reader(file))
            except csv.Error:
                raise self._not_results() from None

    def _not_results(self) -> UsageError:
        return UsageError(
            f"--resume adds to {self._path}, which is not a table as --results writes it; "
            "move it away, and a new one is made from the job log"
        )

    def _rows(self, names: Sequence[str]) -> Iterator[Row]:
        lines = self._lines()
        next(lines, None)
        for line in lines:
            if len(line) == len(names) + FIGURES:
                yield dict(zip(names, line, strict=False)), line[-FIGURES:]
            elif not self._is_torn() or next(lines, None):
                raise self._not_results()

    def _is_torn(self) -> bool:
        """By a crash. The job log has what the row was to say."""
        return os.pread(self._fd, 1, os.fstat(self._fd).st_size - 1) != b"\n"

    def _read(self) -> None:
        if not os.fstat(self._fd).st_size or not (header := next(self._lines(), None)):
            return
        self._old_names = names = header[:-FIGURES]
        if header != _header(names):
            raise self._not_results()
        self._names = list(dict.fromkeys([*names, *self._own_names]))
        for number, (cells, figures) in enumerate(self._rows(names)):
            self._old_runs.add(_run_key(cells, figures), True)
            if figures[0] != "0":
                self._old_failures[number] = cells
                key = _item_key(cells, COLUMNS)
                self._written[key], self._found[key] = Counter(), Counter()

    def _rewrite(self, rows: Iterable[Row]) -> None:
        path = os.path.realpath(self._path)
        draft = os.path.join(os.path.dirname(path), f".tm-results-{os.urandom(6).hex()}")
        fd = os.open(draft, FLAGS | os.O_RDWR | os.O_EXCL, 0o600)
        try:
            old = os.fstat(self._fd)
            with contextlib.suppress(PermissionError):
                os.fchown(fd, -1, old.st_gid)
            os.fchmod(fd, stat.S_IMODE(old.st_mode))
            lock(fd, f"the table {self._path}", alone=True)
            with open(fd, "ab", closefd=False) as file:
                lines = chain([_header(self._names)], (self._line(*row) for row in rows))
                file.writelines(map(_encode, lines))
            os.fsync(fd)
            os.replace(draft, path)
        except BaseException:
            os.close(fd)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
            raise
        os.close(self._fd)
        self._fd = fd

    def _outdated(self, is_complete: bool) -> set[int]:
        """Only a sweep that got through its list knows that a failure's item is in it no more,
        as after a correction of its needs."""
        outdated: set[int] = set()
        for exactly in (True, False) if is_complete else (True,):
            for number, cells in self._old_failures.items():
                key = _item_key(cells, COLUMNS)
                if number in outdated or not (exactly or key != _item_key({})):
                    continue
                written = self._written[key]
                for newer in (written, self._found[key]) if is_complete and exactly else (written,):
                    if newer[match := _item_key(cells) if exactly else next(iter(+newer), 0)]:
                        newer[match] -= 1
                        outdated.add(number)
                        break
        return outdated

    # This sweep's rows

    def add(self, item: Item) -> None:
        """Of an item that has finished, now or in an earlier sweep."""
        if not item.earlier and item.result.error == INTERRUPTED:
            return
        values = item.parameters.values() if item.parameters else [item.text]
        cells = dict(zip(self._own_names, map(as_text, values), strict=True))
        figures = ["" if each is None else str(each) for each in item.earlier or item.figures()]
        self.begin()
        with self._lock, self._writing():
            if self._is_closed:
                return
            is_old = (item.earlier or item.is_recovered) and self._old_runs
            if is_old and self._old_runs.pop(_run_key(cells, figures)):
                rows = self._found
            else:
                write_all(self._fd, _encode(self._line(cells, figures)))
                rows = self._written
            if rows and (key := _item_key(cells, COLUMNS)) in rows:
                rows[key][_item_key(cells)] += 1

    def _line(self, cells: dict[str, str], figures: Sequence[str]) -> list[str]:
        return [*(cells.get(name, "") for name in self._names), *figures]

    def begin(self) -> None:
        """The old table stays until there is something to put in its place."""
        if self._has_begun:
            return
        with self._lock, self._writing():
            if self._has_begun or self._is_closed:
                return
            if self._old_names is None:
                if self._is_file:
                    os.ftruncate(self._fd, 0)
                write_all(self._fd, _encode(_header(self._names)))
            elif self._old_names != self._names or self._is_torn():
                self._rewrite(self._rows(self._old_names))
            self._has_begun = True

    def close(self, is_complete: bool) -> None:
        with self._lock:
            self._is_closed = True
            if outdated := self._outdated(is_complete):
                rows = enumerate(self._rows(self._names))
                try:
                    self._rewrite(row for number, row in rows if number not in outdated)
                except OSError as error:
                    warn(f"{self._path} keeps its rows of earlier failures: {error.strerror}")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise TMError(f"cannot write {self._path}: {error.strerror}") from None
