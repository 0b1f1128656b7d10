"""Shell commands: one a line, but for comments. A line that ends in a backslash goes on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import BinaryIO

from tm._files import text
from tm._printable import printable, quoted
from tm._warnings import warn

# What hides a backslash or a quote from the shell: an escape, a quoted string, or a comment.
_PIECE = re.compile(
    r"""\\.|'[^']*(?:'|(?P<single>$))|"(?:\\.?|[^"\\])*(?:"|(?P<double>$))"""
    r"|(?P<comment>(?<![^\s;&|(])#.*)"
)
# disBatch reads only `#DISBATCH` at the start of a line. The rest was surely meant as a directive.
_DIRECTIVE = re.compile(
    r"#DISBATCH\b|(?i:\s*#DISBATCH\s+(PREFIX|SUFFIX|BARRIER|REPEAT|PERENGINE|PERNODE)\b)"
)
_OPTIONS = re.compile(r"#(SBATCH|PBS|BSUB|SWARM)\s+-")


def read_commands(source: BinaryIO, name: str) -> Iterator[str]:
    """A continued command keeps its backslashes and newlines, for the shell to join."""
    begun, quote, has_warned = "", "", False
    for number, line in text.lines(source, name):
        if not begun and line.lstrip().startswith("#"):
            if cause := objection(line):
                raise text.line_error(name, number, cause)
            if not has_warned and (options := _OPTIONS.match(line)):
                has_warned = True
                warn(
                    f"{printable(name)}, line {number}: #{options[1]} lines are only comments here"
                )
            continue
        if len(begun) + len(line) > text.MAX_LINE_LENGTH:
            raise text.line_error(name, number, "the continued command is longer than 1 MiB")
        if (still_open := _continuation(quote + line)) is not None:
            begun, quote = f"{begun}{line}\n", still_open
        elif line.rstrip().endswith(" \\") and _continuation(quote + line.rstrip()) is not None:
            # Each half would run as a command of its own.
            raise text.line_error(name, number, "remove the space after the backslash at the end")
        elif (command := begun + line).strip():
            begun, quote = "", ""
            yield command
    if begun:
        yield begun


def objection(line: str) -> str | None:
    """Why this line cannot pass as a comment, if it changes what the other lines mean."""
    if not _DIRECTIVE.match(line):
        return None
    return (
        f"{quoted(line.strip())} is a directive of disBatch's, which tm does not follow; "
        "write out each command in full, and run a sweep for each side of a barrier"
    )


def _continuation(line: str) -> str | None:
    """None if the command ends with this line; otherwise the quote that is open, if one is."""
    if (len(line) - len(line.rstrip("\\"))) % 2 == 0:
        return None
    pieces = list(_PIECE.finditer(line))
    kind = pieces[-1].lastgroup if pieces else None
    return {"comment": None, "single": "'", "double": '"', None: ""}[kind]
