"""A table of parameters, as people and spreadsheets save them. Every cell stays text."""

from __future__ import annotations

import math
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import BinaryIO

from tm._files import text
from tm._files.cells import NUMBER, SPACES, BadQuotes, folded, from_text
from tm._files.header import USUAL, Header, Line, find_header, fits, read_head, width_of
from tm._files.stored import Stored
from tm._printable import printable, quoted
from tm._warnings import warn

# How many rows show which columns hold numbers.
SAMPLE = 50
_UNDECODED = re.compile("[\udc80-\udcff]")
_RULE = re.compile(r"[\s|:+]*[-=]{2}[-=\s|:+]*")
_TOTAL = re.compile(r"(grand |sub-?)?totals?( .*)?:?|average:?|gesamt|summe", re.IGNORECASE)
# What stands for a number in a row of values, and so is no unit.
_NO_UNIT = re.compile(
    r"|-+|#.*|n/?a|nan|none|null|-?inf(inity)?|auto|default|all|off", re.IGNORECASE
)

# The line on which it starts, and its cells.
Row = tuple[int, list[str]]


class Table:
    """Making one reads and checks the whole file."""

    def __init__(
        self, source: BinaryIO, name: str, names: Collection[str] = (), comments: str | None = None
    ) -> None:
        """`names` are those that the command uses. `comments` is "skip" or "keep", for the `#`
        lines that could be rows."""
        self.name = name
        self._comments = comments
        lines = self._lines(source)
        head = read_head(lines)
        if not (header := find_header(head, names)):
            raise self.error(1, "the table is empty, or has only `#` lines")
        self._header, self._splitter = header, header.splitter
        rest = chain((line for line in head if line[0] >= header.row.number), lines)
        cells = header.row.cells
        number, line = next(rest)
        if not header.row.is_comment:
            cells = self._split(number, line, rest)
        self._cells = [cell.strip() for cell in cells]
        self._width = width_of(self._cells)
        # The positions of the columns that have a name.
        self._named = [column for column, cell in enumerate(self._cells) if cell]
        self.columns = [self._cells[column] for column in self._named]
        for column, count in Counter(self.columns).items():
            if count > 1:
                raise self.error(number, f"the column {column!r:.60} is there {count} times")
        self._check_above(header)

        rows = self._checked(self._rows(rest))
        if {"returncode", "attempts"} <= {each.removeprefix("tm_") for each in self.columns}:
            # `--results` wrote it.
            self.columns = list(map(from_text, self.columns))
            rows = ((at, list(map(from_text, cells))) for at, cells in rows)
        self._stored = Stored(rows)
        self.size = len(self._stored)
        if not self.size:
            raise self.error(number, "there are no rows below the header")
        self._name_titles(header)
        self._name_odd_rows()

    def error(self, number: int, cause: str) -> Exception:
        return text.line_error(self.name, number, cause)

    def _warn(self, number: int, remark: str) -> None:
        warn(f"{printable(self.name)}, line {number}: {remark}")

    def __iter__(self) -> Iterator[Row]:
        return iter(self._stored)

    def _lines(self, source: BinaryIO) -> Iterator[Line]:
        for number, line in text.lines(source, self.name):
            if not line.isascii() and _UNDECODED.search(line):
                raise self.error(number, "not UTF-8; save the table as CSV UTF-8")
            yield number, line

    def _split(self, number: int, line: str, more: Iterator[Line]) -> list[str]:
        try:
            return self._splitter.split(line, more)
        except BadQuotes as error:
            raise self.error(number, f"not CSV: {error}") from None

    def _fits(self, cells: list[str]) -> bool:
        return fits(cells, self._width, len(self._cells))

    # Above the header

    def _check_above(self, header: Header) -> None:
        def filled(cells: list[str]) -> int:
            return sum(map(bool, cells))

        # A title that a spreadsheet has padded has as many cells as a row, but fills fewer.
        full = min(len(self.columns), max([2, *map(filled, header.below)]))
        for row in header.above:
            if not row.is_comment and self._fits(row.cells) and filled(row.cells) >= full:
                cause = f"a full row is above the header on line {header.row.number}"
                raise self.error(row.number, f"{cause}; move it below, or begin it with #")
        if not header.matches and header.above:
            last = header.above[-1]
            if self._width > 1 and self._fits(last.cells):
                cause = "no row has a name that the command uses"
                raise self.error(last.number, f"this may be the header or a comment: {cause}")

    def _name_titles(self, header: Header) -> None:
        if titles := [row for row in header.above if not row.is_comment]:
            title = quoted(titles[0].line.strip().rstrip(self._splitter.delimiter))
            more = f", and {len(titles) - 1} more up to line {titles[-1].number}" * (
                len(titles) > 1
            )
            self._warn(titles[0].number, f"skipping the title {title}{more}")

    # Below the header

    def _rows(self, lines: Iterator[Line]) -> Iterator[Row]:
        """Leaves out blank lines, comments, and the rule under the header of a drawn table."""
        splitter = self._splitter
        may_be_rule = splitter.delimiter not in USUAL
        for number, line in lines:
            if splitter.is_comment(line):
                if (cells := self._commented_row(number, line, lines)) is None:
                    continue
            elif may_be_rule and _RULE.fullmatch(line):
                may_be_rule = False
                continue
            else:
                cells = self._split(number, line, lines)
            if any(map(str.strip, cells)):
                may_be_rule = False
                if splitter.delimiter == SPACES:
                    self._check_alignment(number, line)
                yield number, cells

    def _commented_row(self, number: int, line: str, more: Iterator[Line]) -> list[str] | None:
        if self._comments == "skip":
            return None
        cells = self._splitter.split_alone(line)
        # The first line of a row with a line break in a cell has too few cells.
        may_go_on = line.count('"') % 2 and f'{self._splitter.delimiter}"' in line
        if not (self._fits(cells) or (may_go_on and len(cells) < self._width)):
            return None
        if self._comments != "keep":
            fix = "say which with --comments skip or --comments keep"
            raise self.error(number, f"{quoted(line)} may be a comment or a row; {fix}")
        return self._split(number, line, more)

    def _check_alignment(self, number: int, line: str) -> None:
        """A value of two words must not make up for an empty cell."""
        if "  " in line.strip() and '"' not in line:
            names = list(re.finditer(r"[^\s#]\S*", self._header.row.line))
            for word, name in zip(re.finditer(r"\S+", line), names, strict=False):
                if word.end() < name.start() and line[: word.start()][-2:].strip():
                    cause = f"{quoted(word[0])} is not under {quoted(name[0])}"
                    raise self.error(number, f'{cause}; quote a value with spaces, or none as ""')

    def _checked(self, rows: Iterator[Row]) -> Iterator[Row]:
        header, first = self._cells, self._header.row.number
        title = "" if self._header.matches else "; if it is a title, no row has the command's names"
        unnamed = [column for column, cell in enumerate(header) if not cell]
        has_index = False
        for number, cells in rows:
            if not self._fits(cells):
                found = f"{len(cells)} cells" if cells[1:] else f"1 cell, {quoted(cells[0])}"
                counts = f"{found}, but the header on line {first} has {len(header)}"
                fix = "; quote a cell that holds the separator" * (len(cells) > len(header))
                raise self.error(number, counts + title + fix)
            if cells == header:
                raise self.error(number, "the header is repeated here")
            for column in unnamed:
                if column < len(cells) and cells[column].strip():
                    if column or len(self.columns) == 1:
                        raise self.error(first, f"column {column + 1} has no name{title}")
                    has_index = True
            yield number, [cells[at] for at in self._named] if unnamed else cells[: len(header)]
        if has_index:
            warn(f"the first column of {printable(self.name)} is ignored: it has no name")

    # Rows that may not be meant as items. They run, as only the user can tell.

    def _name_odd_rows(self) -> None:
        if self.size == 1:
            return
        sample = list(islice(self, min(SAMPLE, self.size)))
        last = deque(self, 1)[0]
        for (number, cells), others in ((sample[0], sample[1:]), (last, sample[:-1])):
            if self._is_total(number, cells):
                kind = "a total"
            elif list(map(folded, cells[1:])) == list(map(folded, self.columns[1:])) != [] or (
                self._header.row.is_comment and set(cells) & set(self.columns)
            ):
                kind = "a header"
            elif _is_units(cells, [row for _, row in others], is_first=number != last[0]):
                kind = "units"
            else:
                continue
            shown = quoted(",".join(cells))
            self._warn(number, f"{shown} looks like {kind}, but runs as an item; remove it if so")

    def _is_total(self, number: int, cells: list[str]) -> bool:
        if _TOTAL.fullmatch(next(filter(None, cells), "")):
            return True
        if cells[0].lower().rstrip(":") not in ("", "sum", "all") or self.size < 3:
            return False
        return any(
            math.isclose(total, sum(_number(row[column]) for at, row in self if at != number))
            for column, total in islice(enumerate(map(_number, cells)), SAMPLE)
            if total
        )


def _is_units(cells: list[str], others: list[list[str]], is_first: bool) -> bool:
    """Whether it has no number, and words in columns that have only numbers otherwise."""
    if any(map(NUMBER.fullmatch, cells)):
        return False
    words = [
        cell
        for cell, *column in zip(cells, *others, strict=True)
        if not _NO_UNIT.fullmatch(cell)
        and any(column)
        and all(map(NUMBER.fullmatch, filter(None, column)))
    ]
    # Values such as 1, 2, unlimited often end in one word.
    return len(words) > (not is_first) or any(word[0] in "([" for word in words)


def _number(cell: str) -> float:
    return float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else 0
