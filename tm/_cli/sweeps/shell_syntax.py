"""Reads a command line far enough to put a reference to a variable in each of its holes.

A reference has to be written differently inside each kind of quotes. Since no value is part of
the result, a misreading could garble a value, but never run one.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

# No argument can hold this character.
HOLE = "\0"

_BOUND = r"[-\w\0]+"
_RANGE = rf"\{{{_BOUND}\.\.{_BOUND}(\.\.{_BOUND})?\}}"
_DELIMITER = r"""(\\.|'[^']*'|"[^"]*"|[^\s;&|<>()])+"""
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"([^"]*)\"""", re.DOTALL)
_BEFORE_COMMAND = re.compile(r"(^|[;&|(){!\n]|\b(if|then|elif|else|while|until|do|in))\s*$")
_NAMES_SHELL = re.compile(r"(?<![^\s/;&|(])((ba|da|a|k|z|c|tc|s)?sh|sbatch|qsub)(?![^\s;&|)<])")


class Place(NamedTuple):
    """What surrounds a hole."""

    quote: str = ""
    backticks: int = 0
    # Shells agree on how text would be quoted here.
    is_quotable: bool = True
    follows_backslash: bool = False
    # In {1..N}, which bash expands before any variable. Such a hole stays open.
    is_bound: bool = False
    # In a here-document that another shell is going to read as its script.
    is_script: bool = False


class _Document(NamedTuple):
    """A here-document whose text is yet to come."""

    delimiter: str
    is_quoted: bool
    drops_tabs: bool
    position: int  # of the delimiter, among the pieces of the result


def refer(line: str, variables: Sequence[str]) -> tuple[str, list[Place]]:
    """`variables` has a name for each hole. Raises ValueError for a hole that can have none."""
    reader = _Reader(line, variables, [], Place())
    reader.commands()
    return reader.result(), reader.places


class _Reader:
    def __init__(
        self, text: str, variables: Sequence[str], places: list[Place], around: Place
    ) -> None:
        self.places = places
        self._text, self._variables, self._around = text, variables, around
        self._at = 0
        self._pieces: list[str] = []
        self._documents: list[_Document] = []

    def result(self) -> str:
        return "".join(self._pieces)

    def _inner(self, text: str, around: Place) -> _Reader:
        return _Reader(text, self._variables, self.places, around)

    def _has_more(self) -> bool:
        return self._at < len(self._text)

    def _sees(self, pattern: str) -> str:
        match = re.compile(pattern, re.DOTALL).match(self._text, self._at)
        return match[0] if match else ""

    def _skip(self, pattern: str) -> str:
        found = self._sees(pattern)
        self._at += len(found)
        return found

    def _copy(self, pattern: str) -> str:
        if found := self._skip(pattern):
            self._pieces.append(found)
        return found

    @contextmanager
    def _unquotable(self) -> Iterator[None]:
        before, self._around = self._around, self._around._replace(is_quotable=False)
        yield
        self._around = before

    def _hole(self, form: str, quote: str = "", keeps_backslash: bool = True) -> bool:
        """If a hole is next, writes `form` with the reference for its %s."""
        found = self._skip(r"\0" if quote == "'" else r"\\?\0")
        if found:
            follows_backslash = found != HOLE
            # A function may be taken to a shell that lacks the variable. It must then fail.
            reference = f"${{{self._variables[len(self.places)]}?}}"
            self._pieces.append("\\\\" * (follows_backslash and keeps_backslash) + form % reference)
            place = self._around._replace(quote=quote, follows_backslash=follows_backslash)
            self.places.append(place)
        return bool(found)

    # Commands

    def commands(self, is_nested: bool = False) -> None:
        """To the end, or if they are nested through their closing parenthesis."""
        open_cases, starts_word = 0, True
        while self._has_more():
            if self._copy(r"\\\n"):
                continue
            if starts_word and self._sees("#"):
                self._comment()
            elif starts_word and (keyword := self._keyword()):
                open_cases = open_cases + 1 if keyword == "case" else max(open_cases - 1, 0)
            elif self._copy(r"\)"):
                starts_word = True
                if is_nested and not open_cases:  # Otherwise it ends a pattern.
                    return
            elif not (starts_word := self._separator()) and not self._range():
                self._unquoted()

    def _keyword(self) -> str:
        pattern = r"(case|esac)(?![^\s;&|)<>])"
        is_one = self._sees(pattern) and _BEFORE_COMMAND.search(self._text, 0, self._at)
        return self._copy(pattern) if is_one else ""

    def _comment(self) -> None:
        with self._unquotable():
            while self._hole("%s") or self._copy(r"[^\n]"):
                pass

    def _separator(self) -> bool:
        if self._copy("\n"):
            self._read_documents()
        elif operator := self._copy(r"<<(?!<)-?[ \t]*"):
            self._note_document("-" in operator)
        elif self._arithmetic(r"\(\(", '"%s"'):
            pass
        elif self._copy(r"\("):
            self.commands(is_nested=True)
        else:
            return bool(self._copy(r"<<<|[ \t;&|<>]"))
        return True

    def _range(self) -> bool:
        found = self._copy(_RANGE)
        self.places += [self._around._replace(is_bound=True)] * found.count(HOLE)
        return bool(found)

    # Parts of a word

    def _unquoted(self) -> None:
        if self._hole('"%s"', keeps_backslash=False):
            return
        if self._copy("'"):
            while self._hole("'\"%s\"'", "'") or self._copy("[^']"):
                pass
            self._copy("'")
        elif self._copy(r"\$'"):
            with self._unquotable():
                while self._hole("'\"%s\"$'") or self._copy(r"\\.|[^']"):
                    pass
            self._copy("'")
        elif not self._double_quotes():
            self._expansion_or_text(is_quoted=False)

    def _double_quotes(self) -> bool:
        if not self._copy('"'):
            return False
        while self._has_more() and not self._copy('"'):
            if not (self._hole("%s", '"') or self._backticks(r'\\([\\$`"])')):
                self._expansion_or_text(is_quoted=True)
        return True

    def _expansion_or_text(self, is_quoted: bool) -> None:
        if self._backticks(r"\\([\\$`])") or self._arithmetic(r"\$\(\(", "%s"):
            return
        if self._copy(r"\$\("):
            outer, self._documents = self._documents, []
            self.commands(is_nested=True)
            self._documents = outer + self._documents
        elif self._copy(r"\$\{"):
            with self._unquotable():
                self._parameter(is_quoted)
        else:
            self._copy(r"\\.|\$\$|.")

    def _parameter(self, is_quoted: bool) -> None:
        # Double quotes around ${NAME#PATTERN} do not reach the pattern.
        is_quoted = is_quoted and not self._sees(r"(\w+(\[[^]]*\])?|[@*])[#%/^,]")
        while self._has_more() and not self._copy(r"\}"):
            if not is_quoted:
                self._unquoted()
            elif not (self._hole('"%s"') or self._double_quotes()):
                self._expansion_or_text(is_quoted)

    def _arithmetic(self, opening: str, form: str) -> bool:
        """Reads nothing unless it ends in "))". Otherwise the parentheses are a subshell's."""
        at, pieces, places = self._at, len(self._pieces), len(self.places)
        if not self._copy(opening):
            return False
        depth = 0
        with self._unquotable():
            while self._has_more() and (depth or not self._sees(r"\)")):
                if parenthesis := self._copy("[()]"):
                    depth += 1 if parenthesis == "(" else -1
                elif not (self._hole(form) or self._double_quotes()):
                    self._expansion_or_text(is_quoted=True)
        if self._copy(r"\)\)"):
            return True
        self._at = at
        del self._pieces[pieces:], self.places[places:]
        return False

    def _backticks(self, escapes: str) -> bool:
        """A shell removes `escapes` from what is between them, and then reads that afresh."""
        if not (found := self._skip(r"`(\\.|[^\\`])*`")):
            return False
        if HOLE in found:
            around = self._around._replace(backticks=self._around.backticks + 1)
            inner = self._inner(re.sub(escapes, r"\1", found[1:-1]), around)
            inner.commands()
            found = f"`{escape_for_backticks(inner.result())}`"
        self._pieces.append(found)
        return True

    # Here-documents

    def _note_document(self, drops_tabs: bool) -> None:
        if HOLE in (word := self._copy(_DELIMITER)):
            raise ValueError("a parameter cannot be the word that ends a here-document")
        if word:
            delimiter = _QUOTED.sub(r"\1\2\3", word)
            position = len(self._pieces) - 1
            self._documents.append(_Document(delimiter, delimiter != word, drops_tabs, position))

    def _read_documents(self) -> None:
        documents, self._documents = self._documents, []
        if not documents:
            return
        command = self._text[: self._at - 1].replace("\\\n", "").rpartition("\n")[2]
        is_script = self._around.is_script or bool(_NAMES_SHELL.search(command))
        for document in documents:
            self._document(document, self._around._replace(is_quotable=False, is_script=is_script))

    def _document(self, document: _Document, around: Place) -> None:
        last = r"\t*" * document.drops_tabs + re.escape(document.delimiter) + r"(\n|\Z)"
        line = r"[^\n]*\n?" if document.is_quoted else r"(\\.?|[^\\\n])*\n?"
        text = ""
        while self._has_more() and not self._sees(last):
            text += self._skip(line)
        end = self._skip(last)
        if document.is_quoted and HOLE in text:
            # Nothing is expanded in such a document, so it becomes one of the other kind.
            delimiter = "END"
            while delimiter in text:
                delimiter += "_"
            self._pieces[document.position] = delimiter
            text, end = re.sub(r"([\\$`])", r"\\\1", text), end and f"{delimiter}\n"
        if HOLE in text:
            inner = self._inner(text, around)
            while inner._has_more():
                if not inner._hole("%s"):
                    inner._expansion_or_text(is_quoted=True)
            text = inner.result()
        self._pieces.append(text + end)


def escape_for_backticks(text: str) -> str:
    return re.sub(r"([\\`])", r"\\\1", text)
