"""What the parameters `tm_cpus`, `tm_gpus`, `tm_mem` and `tm_tasks` ask for each item."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, product
from typing import Any

from tm._cli.sweeps.parameters import Axis, Rows
from tm._errors import UsageError
from tm._launch import needs
from tm._launch.spec import Spec
from tm._printable import printable
from tm._wire.launch import Need

# Some of those parameters, each with its value.
Choice = tuple[tuple[str, str], ...]
# Of the rows that each ask for more memory than any before, this many are checked, and the last.
MOST_RISES = 1000


class Demands:
    def __init__(self, spec: Spec, names: Sequence[str]) -> None:
        """`names` are all the sweep's parameters."""
        self.columns = [name for name in needs.COLUMNS if name in names]
        self._spec = spec
        self._parsed = lru_cache(1024)(self._parse)

    def of(self, values: Mapping[str, str]) -> Need:
        """A value that is blank or missing leaves that amount as the options have it."""
        return self._parsed(*(values.get(column, "") for column in self.columns))

    def distinct(self, axes: Sequence[Axis]) -> dict[Need, str]:
        """Needs that all fit only if every item does, each with the first line that asks for it."""
        choices = [self._choices(axis) for axis in axes if set(axis.names) & set(self.columns)]
        found: dict[Need, str] = {}
        for combination in product(*(each.items() for each in choices)):
            need = self.of(dict(chain.from_iterable(choice for choice, _ in combination)))
            found.setdefault(need, "".join(line for _, line in combination))
        return found

    def _choices(self, axis: Axis) -> dict[Choice, str]:
        positions = [at for at, name in enumerate(axis.names) if name in self.columns]
        rows = axis.table if isinstance(axis, Rows) else ((0, values) for values in axis)
        choices: dict[Choice, str] = {}
        # Each row may ask for its own amount of memory, and less fits wherever more does.
        rises: dict[Choice, list[tuple[int, Choice]]] = {}
        for number, values in rows:
            choice = tuple((axis.names[at], values[at]) for at in positions)
            if choice in choices:
                continue
            line = ""
            if isinstance(axis, Rows) and any(value.strip() for _, value in choice):
                line = f"{printable(axis.table.name)}, line {number}"
            try:
                memory = self.of(dict(choice)).memory
            except UsageError as error:
                raise UsageError(f"{line}: {error}" if line else str(error)) from None
            if memory and dict(choice).get("tm_mem", "").strip():
                alike = rises.setdefault(tuple(each for each in choice if each[0] != "tm_mem"), [])
                if alike and memory <= alike[-1][0]:
                    continue
                if len(alike) > MOST_RISES:
                    del choices[alike.pop()[1]]
                alike.append((memory, choice))
            choices[choice] = line
        return choices

    def _parse(self, *cells: str) -> Need:
        need = self._spec.rules.need or needs.NOTHING
        for column, cell in zip(self.columns, map(str.strip, cells), strict=True):
            if not cell:
                continue
            amount: Any = cell if column == "tm_mem" else _number(cell)
            try:
                need = needs.need(**{column.removeprefix("tm_"): amount}, base=need)
            except UsageError as error:
                raise UsageError(f"{column}: {error}") from None
        needs.check_for_torch(need, self._spec.torch)
        return need


def _number(cell: str) -> object:
    """Or else the text, for the message. A spreadsheet may write 2 as 2.0, and 0.5 as 0,5."""
    try:
        number = float(re.sub("^0,", "0.", cell))
    except ValueError:
        return cell
    return int(number) if number.is_integer() else number
