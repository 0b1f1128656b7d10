"""Finding a table's header and its delimiter, by the names that the command uses."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from tm._files.cells import SPACES, WIDE_SPACES, BadQuotes, Splitter, folded

USUAL = (",", ";", "\t")
# These also occur in the names of a CSV file, so they count only in a header with no usual one.
UNUSUAL = ("|", WIDE_SPACES, SPACES)
# The header is sought in this many lines besides blank and `#` ones, of at most this size together.
HEAD_LINES, HEAD_SIZE = 100, 2 << 20

Line = tuple[int, str]


class Candidate(NamedTuple):
    number: int
    line: str
    cells: list[str]
    is_comment: bool


class Header(NamedTuple):
    """With the rows about it, as far as the head of the file goes."""

    splitter: Splitter
    row: Candidate
    above: list[Candidate]
    below: list[list[str]]
    # How many of the command's names it has.
    matches: int


def read_head(lines: Iterator[Line]) -> list[Line]:
    head: list[Line] = []
    rows = size = 0
    for number, line in lines:
        head.append((number, line))
        rows += line.lstrip()[:1] not in ("", "#")
        size += len(line) + 100  # What a line takes in memory.
        if rows == HEAD_LINES or size > HEAD_SIZE:
            break
    return head


def find_header(head: list[Line], names: Collection[str]) -> Header | None:
    """If no row has any of the `names`, it is the first row. None if there are no rows."""
    delimiters: tuple[str, ...] = USUAL + UNUSUAL
    # Excel knows a first line such as `sep=;`.
    if head and (declared := re.fullmatch(r'"?sep=([^"])"?', head[0][1])):
        head, delimiters = head[1:], (declared[1],)
    wanted = set(map(folded, names))
    found = (_best_row(head, Splitter(each), wanted, len(delimiters) > 1) for each in delimiters)
    return max(filter(None, found), key=_merit, default=None)


def fits(cells: Sequence[str], width: int, full_width: int) -> bool:
    """Whether a row has the header's number of cells. Spreadsheets pad both with empty ones, and
    `width` is the header's without those."""
    return len(cells) >= width and not any(cells[full_width:])


def width_of(cells: Sequence[str]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell), default=0)


def _best_row(head: list[Line], splitter: Splitter, wanted: set[str], guess: bool) -> Header | None:
    rows = list(_candidates(head, splitter, wanted))
    needs_proof = guess and splitter.delimiter in UNUSUAL
    best: tuple[tuple[int, ...], int] | None = None
    following: list[str] = []
    for at, row in reversed(list(enumerate(rows))):
        matches = len(wanted.intersection(folded(cell.strip()) for cell in row.cells))
        is_proven = matches and len(row.cells) > 1 and not any(map(row.line.count, USUAL))
        if is_proven if needs_proof else matches or not row.is_comment:
            # A title may have the names too, but then the next row has another width.
            width = matches and width_of(row.cells)
            next_fits = bool(matches) and fits(following, width, width)
            may_be_prose = needs_proof and row.is_comment
            merit = not may_be_prose, matches, not row.is_comment, next_fits
            if not best or merit >= best[0]:
                best = merit, at
        if not row.is_comment:
            following = row.cells
    if not best:
        return None
    (_, matches, _, _), at = best
    below = [row.cells for row in rows[at + 1 :] if not row.is_comment]
    return Header(splitter, rows[at], rows[:at], below, matches)


def _candidates(head: list[Line], splitter: Splitter, wanted: set[str]) -> Iterator[Candidate]:
    at = 0
    while at < len(head):
        number, line = head[at]
        at += 1
        if splitter.is_comment(line):
            yield Candidate(number, line, _names_in_comment(line, splitter, wanted), True)
            continue
        try:
            cells = splitter.split(line, islice(head, at, None))
            at += sum(cell.count("\n") for cell in cells)
        except BadQuotes:  # It is a title, or has another delimiter, or will be refused.
            cells = splitter.split_alone(line)
        if any(map(str.strip, cells)):
            yield Candidate(number, line, cells, False)


def _names_in_comment(line: str, splitter: Splitter, wanted: set[str]) -> list[str]:
    """The `#` is part of the first name, unless the command has that name without it."""
    cells = splitter.split_alone(line)
    bare = splitter.split_alone(line.lstrip().lstrip("#"))
    if folded(cells[0]) in wanted:
        return cells
    return bare if splitter.is_aligned or folded(bare[0]) in wanted else cells


def _merit(header: Header) -> tuple[int, ...]:
    """The best delimiter splits the header, and most rows into as many cells. If none splits the
    header, one that splits most rows lets the table be refused, and not read as one column."""
    width, widths = len(header.row.cells), list(map(len, header.below))
    is_usual = header.splitter.delimiter in USUAL
    may_be_prose = header.row.is_comment and not is_usual
    is_sure = bool(header.matches) and not may_be_prose
    first = is_sure, header.matches, not header.row.is_comment, is_usual
    if width > 1:
        return *first, True, widths.count(width), width * is_usual
    return *first, False, sum(each > 1 for each in widths) > len(widths) / 2
