"""The sources of parameters. Each is an axis, and a sweep has an item for each combination."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import BinaryIO, Protocol, TypeVar

from tm._client.items import EACH as EACH
from tm._errors import UsageError
from tm._files import text
from tm._files.cells import folded
from tm._files.stored import Seen, Stored
from tm._files.table import Table
from tm._launch import needs
from tm._printable import quoted
from tm._warnings import warn

T = TypeVar("T")

_RANGE = re.compile(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})(?:\.\.(-?[0-9]{1,18}))?")
_NEARLY_A_RANGE = re.compile(r"-?[0-9][0-9.e+-]*\.\.[0-9.e+-]*")
_MARK = re.compile(r"\\,|[][(){},]")
_OPENING = {")": "(", "]": "[", "}": "{"}


class Axis(Protocol):
    names: Sequence[str]
    size: int | None

    def __iter__(self) -> Iterator[Sequence[str]]: ...

    def is_told_apart_by(self, names: Collection[str]) -> bool:
        """Whether no two of its entries agree in the parameters of these names."""


class Rows:
    """Of `--csv`."""

    def __init__(
        self, source: BinaryIO, name: str, used: Collection[str], comments: str | None
    ) -> None:
        """`used` are the names in the command's braces that no other axis has."""
        self.table = Table(source, name, [*map(_to_utf8, used), *needs.COLUMNS], comments)
        self.size: int | None = self.table.size
        columns = self.table.columns
        counts = Counter(map(folded, columns))
        # The columns whose case does not matter.
        by_folded = {folded(each): each for each in columns if counts[folded(each)] == 1}
        renamed = {by_folded[each]: each for each in needs.COLUMNS if each in by_folded}
        names = {each: _from_utf8(renamed.get(each, each)) for each in columns}
        self.names: Sequence[str] = list(names.values())
        # The parameter for each name that the command spells in another case.
        self.aliases = {
            each: names[column]
            for each in used
            if each not in self.names and (column := by_folded.get(folded(_to_utf8(each))))
        }

    def __iter__(self) -> Iterator[Sequence[str]]:
        return (list(map(_from_utf8, cells)) for _, cells in self.table)

    def is_told_apart_by(self, names: Collection[str]) -> bool:
        columns = [at for at, name in enumerate(self.names) if name in names]
        seen = Seen()
        keys = (abs(hash(tuple(cells[at] for at in columns))) for _, cells in self.table)
        return all(map(seen.add, keys))


class Values:
    """Of one `--param`. A range is never written out."""

    def __init__(self, option: str) -> None:
        name, _, listed = option.partition("=")
        if not listed or not name or set(name) & set("{} \t\n"):
            raise UsageError(f"--param takes NAME=A,B or NAME=1..5, not {option!r:.60}")
        self.names: Sequence[str] = [name]
        self._runs = [_run(value) for value in _split(listed)]
        self.size: int | None = sum(len(values) for values, _ in self._runs)

    def __iter__(self) -> Iterator[Sequence[str]]:
        return ([str(value).zfill(width)] for values, width in self._runs for value in values)

    def is_told_apart_by(self, names: Collection[str]) -> bool:
        return self.size == 1 or self.names[0] in names


def _split(listed: str) -> list[str]:
    """At each comma that is neither escaped nor inside balanced brackets."""
    cuts: list[int] = []
    opened: list[tuple[str, int]] = []  # each bracket, and how many cuts came before it
    for match in _MARK.finditer(listed):
        mark = match[0]
        if mark == ",":
            cuts.append(match.start())
        elif mark in _OPENING.values():
            opened.append((mark, len(cuts)))
        elif opened and opened[-1][0] == _OPENING.get(mark):
            del cuts[opened.pop()[1] :]
    ends = pairwise([-1, *cuts, len(listed)])
    return [listed[after + 1 : end].replace("\\,", ",") for after, end in ends]


def _run(value: str) -> tuple[Sequence[object], int]:
    """Values, and the digits to pad them to."""
    if match := _RANGE.fullmatch(value):
        first, last, step = map(int, match.groups("1"))
        if not step or (step < 0 and first < last):
            raise UsageError(f"the step of {value} never leads from {first} to {last}")
        sign = 1 if first <= last else -1
        padded = [len(end) for end in match.group(1, 2) if re.match("-?0[0-9]", end)]
        return range(first, last + sign, sign * abs(step)), max(padded, default=0)
    if _NEARLY_A_RANGE.fullmatch(value):
        raise UsageError(f"a range has whole numbers, as in 1..5 or 1..9..2, not {value!r:.60}")
    return [value], 0


class Lines:
    """Of `--each`. Those of a pipe can be read once, and only as they are needed."""

    names: Sequence[str] = [EACH]
    size: int | None = None

    def __init__(self, source: BinaryIO, name: str, null: bool) -> None:
        self._values: Iterable[str] = (
            map(os.fsdecode, filter(None, text.nul_ended(source, name)))
            if null
            else _exact_lines(source, name)
        )
        if source.seekable():
            self._values = stored = Stored(self._values)
            self.size = len(stored)

    def __iter__(self) -> Iterator[Sequence[str]]:
        return ([value] for value in self._values)

    def is_told_apart_by(self, names: Collection[str]) -> bool:
        return EACH in names


def _exact_lines(source: BinaryIO, name: str) -> Iterator[str]:
    """A file's name may end in a space, and without it may be another file's."""
    has_warned = False
    for number, line in text.lines(source, name):
        if bare := line.strip():
            if bare != line and not has_warned:
                has_warned = True
                warn(
                    f"{name}, line {number}: the spaces round {quoted(line)} are part of the value"
                )
            yield _from_utf8(line)


def _from_utf8(value: str) -> str:
    """A file's text as an argument with the same bytes, whatever the locale is."""
    return value if value.isascii() else os.fsdecode(value.encode(errors="surrogateescape"))


def _to_utf8(argument: str) -> str:
    return os.fsencode(argument).decode(errors="surrogateescape")


def combinations(axes: Sequence[Iterable[Sequence[T]]]) -> Iterator[list[T]]:
    """The last varies fastest. `itertools.product` would first hold every value in memory."""
    if not axes:
        yield []
        return
    for values in combinations(axes[:-1]):
        for more in axes[-1]:
            yield [*values, *more]
