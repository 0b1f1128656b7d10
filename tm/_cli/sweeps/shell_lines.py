"""A command line with parameters. The shell never parses a value: each arrives in a variable."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from itertools import count

from tm._cli.sweeps.shell_syntax import HOLE, Place, escape_for_backticks, refer
from tm._cli.sweeps.templates import Template, interleave
from tm._errors import UsageError
from tm._launch import strings
from tm._printable import quoted

# These mean themselves inside any kind of quotes.
_PLAIN = re.compile(r"[\w.,:/@=+-]*")
_BOUND = re.compile(r"-?[0-9]+|[A-Za-z]")
_EXPANDS = re.compile(r"[$`]")
_SUBSCRIPT, _SUBSTITUTION = re.compile(r"\w\["), re.compile(r"\$[({]|`")
# Given an array's name, these read a value in parentheses as a list of words, and expand them.
_DECLARES = re.compile(r"\b(declare|typeset|local|readonly|export\s+-\w+)\s[^;&|\n]*=[\"']?\Z")
_LIST = re.compile(r"\(.*([$`]|[<>]\().*\)", re.DOTALL)
_EVALUATED = "bash's arithmetic would run what follows the [; leave out --shell and --bash"


class ShellLine(Template):
    """`fill` gives the line as people see it, which does the same as the one that is run."""

    leaves_variables = True

    def __init__(self, text: str, fields: Mapping[str, str]) -> None:
        super().__init__(text, fields)
        # An outer sweep's variables stay, for the functions that its item has exported.
        free = (name for n in count(1) if (name := f"TM_VALUE_{n}") not in os.environ)
        self._variables = dict(zip(dict.fromkeys(self._holes), free, strict=False))
        try:
            names = [self._variables[name] for name in self._holes]
            script, self._places = refer(HOLE.join(self._texts), names)
        except ValueError as error:
            raise UsageError(str(error)) from None
        except RecursionError:
            raise UsageError("the command is nested too deeply") from None
        self._script = script.split(HOLE)
        holes = list(zip(self._holes, self._places, strict=True))
        self._bounds = [name for name, place in holes if place.is_bound]
        self._in_scripts = {name for name, place in holes if place.is_script}
        self._declared = {
            name
            for at, name in enumerate(self._holes)
            if _DECLARES.search(HOLE.join(self._texts[: at + 1]))
        }
        # Whether a value without quotes would become part of `$NAME`, `~USER` or `2>FILE`.
        self._joins = [
            bool(re.search(r"\$[A-Za-z_]\w*\Z" + r"|~\w*\Z" * (not place.quote), before[-256:]))
            or (not place.quote and after.startswith(("<", ">")))
            for before, place, after in zip(
                self._texts, self._places, self._texts[1:], strict=False
            )
        ]

    def check(self, values: Mapping[str, str]) -> None:
        """Refuses the values that a variable does not make harmless."""
        for name in self._variables:
            if name in values:
                self._check_one(name, values[name])

    def _check_one(self, name: str, value: str) -> None:
        if _EXPANDS.search(value.partition("[")[2]):
            raise UsageError(f"{quoted(value)} cannot go to a shell: {_EVALUATED}")
        if name in self._declared and _LIST.fullmatch(value):
            raise UsageError(
                f"bash would run part of {quoted(value)} in declaring an array; "
                "declare the variable first, and then assign it"
            )
        if name in self._bounds and not _BOUND.fullmatch(value):
            raise UsageError(f"{{A..B}} takes whole numbers or letters, not {quoted(value)}")
        if name in self._in_scripts and not _PLAIN.fullmatch(value):
            raise UsageError(
                f"{quoted(value)} would be run as part of a here-document for another shell; "
                "pass it to that shell as an argument or a variable"
            )

    def _check_together(self, values: Mapping[str, str]) -> None:
        """The subscript may begin in the line itself, or in another value."""
        own = [_EXPANDS.sub(".", text) for text in self._texts]
        whole = interleave(own, [values[name] for name in self._holes])
        for piece in whole.split("]")[:-1]:
            if (start := _SUBSCRIPT.search(piece)) and _SUBSTITUTION.search(piece, start.end()):
                shown = quoted(f"{piece[start.start() :]}]")
                raise UsageError(f"{shown} cannot go to a shell: {_EVALUATED}")

    def command(self, values: Mapping[str, str]) -> tuple[str, bytes]:
        """The line to run, and its block of variables."""
        block = b""
        for name, variable in self._variables.items():
            self._check_one(name, values[name])
            block += b"%s=%s\0" % (variable.encode(), strings.encode(values[name], "a value"))
        if b"$" in block or b"`" in block:
            self._check_together(values)
        return self._line(values), block

    def _line(self, values: Mapping[str, str]) -> str:
        return interleave(self._script, [values[name] for name in self._bounds])

    def fill(self, values: Mapping[str, str]) -> str:
        written = []
        for name, place, joins in zip(self._holes, self._places, self._joins, strict=True):
            if (text := _write(values[name], place, joins)) is None:
                named = self._variables.items()
                variables = [f"{variable}={shlex.quote(values[key])}" for key, variable in named]
                return f"export {' '.join(variables)}; {self._line(values)}"
            written.append(text)
        return interleave(self._texts, written)


def _write(value: str, place: Place, joins: bool) -> str | None:
    """The value as it would stand in the line; or None if there is no such way."""
    if place.is_bound:
        return value
    if place.follows_backslash and place.backticks:
        return None
    if not place.is_quotable or (place.follows_backslash and not place.quote):
        is_safe = place.is_quotable or not place.follows_backslash
        return value if is_safe and value and _PLAIN.fullmatch(value) and not joins else None
    if place.quote == "'":
        value = value.replace("'", "'\\''")
    elif place.quote == '"':
        # The line's own backslash must not take effect on what comes next.
        needs_partner = place.follows_backslash and not value[:1].isalnum()
        value = "\\" * needs_partner + '""' * joins + re.sub(r'([\\"$`])', r"\\\1", value)
    elif (written := shlex.quote(value)) == value and joins:
        value = f"'{value}'"
    else:
        value = written
    for _ in range(place.backticks):
        value = escape_for_backticks(value)
    return value
