"""The cells of a table's row. Unlike `csv`, this tells a quoted cell from one that is not, whose
surrounding spaces are layout; and it takes columns that spaces align."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

from tm._files.text import MAX_LINE_LENGTH

# In place of a delimiter: gaps of any width, and gaps wider than the one between two words.
SPACES, WIDE_SPACES = " ", "  "

NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_QUOTED = re.compile(r'"([^"]*(?:""[^"]*)*)"(?!")')


class BadQuotes(ValueError):
    pass


class Splitter:
    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        self.is_aligned = delimiter in (SPACES, WIDE_SPACES)
        gap = {SPACES: r"\s+", WIDE_SPACES: r"\s{2,}"}.get(delimiter, re.escape(delimiter))
        padding = r"\s*" if self.is_aligned else rf"[^\S{gap}]*"
        self._gap = re.compile(gap)
        self._comment = re.compile(f"{padding}#")
        self._opening = re.compile(f'{padding}(?=")')
        self._closing = re.compile(rf"{padding}(?:(\Z)|{gap})")

    def is_comment(self, line: str) -> bool:
        return "#" in line and bool(self._comment.match(line))

    def split(self, line: str, more: Iterator[tuple[int, str]]) -> list[str]:
        """Takes lines from `more` while a quote is open."""
        if '"' not in line:
            if self.is_aligned:
                return self._gap.split(line.strip())
            return list(map(str.strip, line.split(self.delimiter)))
        cells = []
        at = len(line) - len(line.lstrip()) if self.is_aligned else 0
        while True:
            if opening := self._opening.match(line, at):
                if not (quoted := _QUOTED.match(line, opening.end())):
                    line = _up_to_closing_quote(line, more)
                    continue
                cells.append(quoted[1].replace('""', '"'))
                if not (closing := self._closing.match(line, quoted.end())):
                    raise BadQuotes('text follows a closing quote; inside quotes, write " as ""')
                if closing[1] is not None:
                    return cells
                at = closing.end()
            else:
                gap = self._gap.search(line, at)
                cells.append(line[at : gap.start() if gap else None].strip())
                if not gap or (self.is_aligned and gap.end() == len(line)):
                    return cells
                at = gap.end()

    def split_alone(self, line: str) -> list[str]:
        """For a line that may be prose, whose quotes need not match."""
        try:
            return self.split(line, iter(()))
        except BadQuotes:
            return self.split(line.replace('"', ""), iter(()))


def _up_to_closing_quote(begun: str, more: Iterator[tuple[int, str]]) -> str:
    lines, size = [begun], len(begun)
    for _, line in more:
        lines.append(line)
        if (size := size + len(line) + 1) > MAX_LINE_LENGTH:
            raise BadQuotes("a quote is not closed within 1 MiB")
        if '"' in line.replace('""', ""):
            return "\n".join(lines)
    raise BadQuotes("a quote is never closed")


def folded(name: str) -> str:
    """The same for names that differ only by case, or by how their accents are stored."""
    return unicodedata.normalize("NFC", name).casefold()


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe leads. Such a
    cell with apostrophes of its own gets one more, so that `from_text` can undo this."""
    bare = cell.lstrip("'")
    is_formula = bare.startswith(("\t", "\r")) or bare.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula and not NUMBER.fullmatch(bare.strip()) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and as_text(cell[1:]) == cell else cell
