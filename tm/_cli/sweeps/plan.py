"""The items that a `tm map` command line asks for. All that can be is checked before any starts."""

from __future__ import annotations

import math
import re
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from tm._cli import options
from tm._cli.sweeps.demands import Demands
from tm._cli.sweeps.parameters import EACH, Axis, Lines, Rows, Values, combinations
from tm._cli.sweeps.shell_lines import ShellLine
from tm._cli.sweeps.templates import FROM_LINE, Template, escape_braces
from tm._client.items import Figures, Item
from tm._client.sweep import make_per_item
from tm._errors import UsageError
from tm._files import text
from tm._files.commands import read_commands
from tm._files.stored import Stored
from tm._launch import needs, strings
from tm._launch.spec import Spec
from tm._printable import printable
from tm._warnings import warn
from tm._wire.launch import Command, Need

# What hosts fill in, in --output.
OUTPUT_FIELDS = {"rank", "host", "job"}
# A longer `--param` is a range, which may never end.
MOST_CHECKED_VALUES = 100_000


class Plan:
    spec: Spec
    # The parameters, and how many items there are if that is known.
    names: Sequence[str] = ()
    total: int | None = None
    # What items need, each with the first line of a table that asks for it.
    needs: dict[Need, str]
    # What may be wrong, if a command is not found.
    hint = ""

    def __init__(self, args: Namespace) -> None:
        self.inputs: list[BinaryIO] = []
        self._args = args

    def _open(self, path: str) -> tuple[BinaryIO, str]:
        if path == "-" == self._args.hostfile:
            raise UsageError("stdin cannot hold both the hosts and the items; name a file for one")
        source, name = text.open_input(path)
        self.inputs.append(source)
        return source, name

    def _make_spec(self, args: Namespace, has_own_files: bool = False) -> None:
        self.spec = options.spec(args, None)
        self.needs = {make_per_item(self.spec, args.tasks_per_item, has_own_files): ""}
        has_size = args.tasks_per_item or "tm_tasks" in self.names
        if self.spec.rules.needs_every_host and not has_size:
            raise UsageError("--mpi and --torch need --tasks-per-item, or a column tm_tasks")

    def __iter__(self) -> Iterator[Item]:
        raise NotImplementedError


class Listed(Plan):
    """A file of command lines."""

    def __init__(self, args: Namespace, path: str) -> None:
        super().__init__(args)
        source, name = self._open(path)
        self._make_spec(args)
        if path.lower().endswith((".csv", ".tsv")):
            self.hint = f"each line was a command; a table goes with --csv {path} -- CMD {{NAME}}"
        self._lines: Iterable[str] = read_commands(source, name)
        if source.seekable():
            self._lines = stored = Stored(self._lines)
            self.total = len(stored)

    def __iter__(self) -> Iterator[Item]:
        for rank, line in enumerate(self._lines):
            # The list is UTF-8 by now, whatever the locale is.
            argv = strings.command(line.encode(errors="surrogateescape"), True, self.spec.bash)
            yield Item(Command(rank, argv, b"", b"", b"", None, False), line)


def _in_braces(text: str) -> set[str]:
    return set(re.findall(r"(?<!\$)\{([^{}]+)\}", text))


def _is_word(text: str, names: Sequence[str]) -> bool:
    """Columns have names such as `Read 1` and `sample.id`, but so much is also awk or a pattern.
    Such text counts only if it is nearly a parameter's name."""
    if re.fullmatch(r"\d*[^\W\d][\w-]*", text):
        return True
    if not re.fullmatch(r"[\w .()/%-]+", text) or re.search(r"\.\.|^[\d ./%]+$", text):
        return False
    from difflib import get_close_matches

    return bool(get_close_matches(text.strip().lower(), [n.lower() for n in names], cutoff=0.8))


class Templated(Plan):
    """One command, with parameters."""

    def __init__(self, args: Namespace, words: list[str]) -> None:
        super().__init__(args)
        self._is_line = args.shell or args.bash
        self._axes = axes = self._read_axes(args, words)
        self.names = [name for axis in axes for name in axis.names]
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise UsageError(f"the parameter {repeated[0]} is given twice")
        sizes = [axis.size for axis in axes if axis.size is not None]
        self.total = math.prod(sizes) if len(sizes) == len(axes) else None

        fields = {name: name for name in self.names}
        if args.each:
            fields[""] = fields.pop(EACH)
            fields = {braces[1:-1]: braces for braces in FROM_LINE} | fields
        aliases = next((axis.aliases for axis in axes if isinstance(axis, Rows)), {})
        in_output = {name: aliases[name] for name in aliases.keys() - OUTPUT_FIELDS} | fields
        fields = aliases | fields
        self._output = Template(args.output or "", in_output, escape_braces)
        self._cwd = Template(args.chdir or "", fields)
        self._words = self._templates(words, fields)
        of_line = {EACH, *FROM_LINE}
        if args.each and not any(each.names & of_line for each in (*self._words, self._cwd)):
            self._words = self._templates([*words, "{}"], fields)
        self._from_line = {name: FROM_LINE[name] for name in FROM_LINE.keys() & self._used()}
        self._check_braces()
        self._check_values()
        if len(words) == 1 and " " in words[0] and not self._is_line:
            self.hint = "the command is a single word; --shell would run it as a command line"

        # Items have their files to themselves if the parameters in the path tell them all apart.
        in_path = self._output.names
        if args.output and not args.output.startswith("/"):
            in_path = in_path | self._cwd.names
        # The spec has what all items share, so a sample stands in for each one's own paths.
        shared = Namespace(**vars(args))
        shared.output = args.output and self._output.fill(dict.fromkeys(self._used(), "x"))
        shared.chdir = None if self._cwd.names else args.chdir
        if in_path & {"{.}", "{/}", "{/.}"}:
            in_path = in_path | {EACH}
        are_apart = "{#}" in in_path or all(axis.is_told_apart_by(in_path) for axis in axes)
        self._make_spec(shared, bool(in_path) and are_apart)
        # The host file has been read by now, and may have been a pipe.
        args.hosts, args.hostfile, args.exclude = shared.hosts, shared.hostfile, shared.exclude
        self._demands = Demands(self.spec, self.names)
        if self._demands.columns:
            self.needs = self._demands.distinct(axes)

    def _read_axes(self, args: Namespace, words: list[str]) -> list[Axis]:
        if args.each and args.csv == "-":
            raise UsageError("stdin cannot hold both the table and the lines of --each")
        axes: list[Axis] = [Lines(*self._open("-"), args.null)] if args.each else []
        listed = [Values(option) for option in args.param or ()]
        if args.csv is not None:
            used = _in_braces(" ".join(words)) | _in_braces(args.chdir or "")
            used |= _in_braces(args.output or "") - OUTPUT_FIELDS
            used -= {axis.names[0] for axis in listed}
            axes.append(Rows(*self._open(args.csv), used, args.comments))
        return [*axes, *listed]

    def _templates(self, words: list[str], fields: dict[str, str]) -> list[Template]:
        if self._is_line:
            return [ShellLine(" ".join(words), fields)]
        return [Template(word, fields) for word in words]

    def _used(self) -> set[str]:
        return {name for each in (*self._words, self._output, self._cwd) for name in each.names}

    def _check_braces(self) -> None:
        braces = [braces for each in (*self._words, self._cwd) for braces in each.unknown]
        for each in () if self._args.keep_braces else braces:
            if _is_word(each[1:-1], self.names):
                names = ["", *self.names[1:]] if self._args.each else self.names
                known = printable(" ".join(f"{{{name}}}" for name in names))
                raise UsageError(
                    f"{each} names no parameter, unlike {known:.200}; "
                    "--keep-braces leaves it as it is"
                )
        unused = [name for name in self.names if name not in {*self._used(), *needs.COLUMNS}]
        meant = [each for each in braces if each == "{}" or each in FROM_LINE]
        if unused and meant and not self._args.keep_braces:
            warn(f"{meant[0]} needs --each, and stays as it is; unused: {', '.join(unused)}")
        for name in self.names:
            is_result = name.rpartition("tm_")[2] in Figures._fields
            if name.lower().startswith("tm_") and name not in needs.COLUMNS and not is_result:
                warn(f"{name} is a plain parameter, unlike {', '.join(needs.COLUMNS)}")

    def _check_values(self) -> None:
        """Those from a pipe are checked as they come."""
        if not isinstance(line := self._words[0], ShellLine):
            return
        for axis in self._axes:
            is_endless = isinstance(axis, Values) and (axis.size or 0) > MOST_CHECKED_VALUES
            if axis.size is None or is_endless:
                continue
            for row in axis:
                values = dict(zip(axis.names, row, strict=True))
                line.check(self._with_parts(values, 0) if isinstance(axis, Lines) else values)

    def _with_parts(self, values: dict[str, str], rank: int) -> dict[str, str]:
        if not self._from_line:
            return values
        made = self._from_line.items()
        return values | {name: make(values[EACH], rank + 1) for name, make in made}

    def __iter__(self) -> Iterator[Item]:
        for rank, row in enumerate(combinations(self._axes)):
            parameters = dict(zip(self.names, row, strict=True))
            values = self._with_parts(parameters, rank)
            words = [word.fill(values) for word in self._words]
            output = cwd = variables = b""
            if self._output.names:
                output = strings.path(self._output.fill(values), "the output file")
            if self._cwd.names:
                # Only a ~ that the user wrote is the home, and not one in a value.
                filled = self._cwd.fill(values)
                is_value = filled.startswith("~") and not self._args.chdir.startswith("~")
                cwd = strings.directory("./" * is_value + filled)
                variables = strings.pwd_variable(cwd)
            need = self._demands.of(values) if self._demands.columns else None
            if isinstance(line := self._words[0], ShellLine):
                script, own = line.command(values)
                argv = strings.command(script, True, self.spec.bash, shown=words[0])
                variables += own
            else:
                argv = strings.command(words)
            command = Command(rank, argv, variables, output, cwd, need, False)
            yield Item(command, words[0] if self._is_line else words, parameters)
