"""Text with `{NAME}` in it. Values are put in once, and never looked at again."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

_FIELD = re.compile(r"\{([^{}]*)\}")


def _without_extension(path: str) -> str:
    return re.sub(r"\.[^/.]*\Z", "", path)


def _base(path: str) -> str:
    return path.rpartition("/")[2]


def _folder(path: str) -> str:
    """As dirname(1) has it."""
    return path.rstrip("/").rpartition("/")[0].rstrip("/") or ("/" if path[:1] == "/" else ".")


# GNU parallel's placeholders, each made from a line of `--each` and its number.
FROM_LINE: dict[str, Callable[[str, int], str]] = {
    "{.}": lambda line, _: _without_extension(line),
    "{/}": lambda line, _: _base(line),
    "{//}": lambda line, _: _folder(line),
    "{/.}": lambda line, _: _without_extension(_base(line)),
    "{#}": lambda _, number: str(number),
}


class Template:
    # Whether `${NAME}` stays also if NAME is a parameter.
    leaves_variables = False

    def __init__(
        self, text: str, fields: Mapping[str, str], escape: Callable[[str], str] = str
    ) -> None:
        """`fields` has the parameter that each name in braces stands for."""
        self.unknown: list[str] = []  # what is in braces, and is no parameter
        self._escape = escape
        # The parameters in order, and the texts before, between and after them.
        self._holes: list[str] = []
        self._texts: list[str] = []
        done = 0
        for match in _FIELD.finditer(text):
            name = fields.get(match[1])
            is_variable = text.endswith("$", 0, match.start())
            if is_variable and (name is None or name in FROM_LINE or self.leaves_variables):
                continue
            if name is None:
                self.unknown.append(match[0])
                continue
            self._holes.append(name)
            self._texts.append(text[done : match.start()])
            done = match.end()
        self._texts.append(text[done:])
        self.names = set(self._holes)

    def fill(self, values: Mapping[str, str]) -> str:
        if not self._holes:
            return self._texts[0]
        return interleave(self._texts, [self._escape(values[name]) for name in self._holes])


def interleave(texts: list[str], between: list[str]) -> str:
    return "".join([a + b for a, b in zip(texts, between, strict=False)]) + texts[-1]


def escape_braces(value: str) -> str:
    """For an output pattern, in which hosts fill in fields of their own."""
    return value.replace("{", "{brace}")
