"""The items that have succeeded in earlier sweeps, and which of this sweep's they stand for.

Items are known by their parameters, or else their text, so the list may be edited between runs. An
item that stands in the list three times must have succeeded three times.

What an item needs may be corrected between runs, or it may be what the sweep varies. A `tm_` column
tells items apart if it differs among those that are otherwise alike, in the log or in the list.
That is known only at the list's end, so an item whose needs are not those in the log waits for it.
"""

from __future__ import annotations

from collections.abc import Collection
from hashlib import blake2b
from typing import Generic, TypeVar

from tm._client.items import Item
from tm._files.stored import Bag
from tm._launch.needs import COLUMNS
from tm._wire.schema import pack

T = TypeVar("T")
# A value for each of the COLUMNS.
Needs = tuple[str, ...]
NO_NEEDS: Needs = ("",) * len(COLUMNS)


def digest(value: object) -> int:
    return int.from_bytes(blake2b(pack(value), digest_size=15).digest(), "little")


def identify(
    command: str,
    parameters: dict[str, str] | None,
    context: str | None,
    needs: dict[str, str] | None,
) -> tuple[int, Needs]:
    """An item's identity without its needs, and those."""
    named = sorted(each for each in (parameters or {}).items() if each[0] not in COLUMNS)
    given = parameters or needs
    values = tuple(given.get(name, "") for name in COLUMNS) if given else NO_NEEDS
    if parameters and not named:
        return digest((command, context, values)), NO_NEEDS  # The needs are all that it has.
    return digest(named or (command, context)), values


def identify_item(item: Item) -> tuple[int, Needs]:
    return identify(item.text, item.parameters, item.context, item.needs)


def _key(identity: int, needs: Needs) -> int:
    return identity if needs == NO_NEEDS else digest((f"{identity:x}", needs))


def _varying(all_needs: Collection[Needs]) -> set[int]:
    return {at for at, values in enumerate(zip(*all_needs, strict=True)) if len(set(values)) > 1}


def _note(bag: Bag[Needs], identity: int, needs: Needs) -> None:
    if needs not in bag.values(identity):
        bag.add(identity, needs)


class Successes(Generic[T]):
    def __init__(self) -> None:
        self._unclaimed: Bag[T] = Bag()
        # By identity, wherever the log gives needs: the different ones in the log and in the list.
        self._logged: Bag[Needs] = Bag()
        self._listed: Bag[Needs] = Bag()
        self._waiting: dict[int, list[tuple[Item, Needs]]] = {}

    def add(self, identity: int, needs: Needs, success: T) -> None:
        self._unclaimed.add(_key(identity, needs), success)
        if needs != NO_NEEDS:
            _note(self._logged, identity, needs)

    def __bool__(self) -> bool:
        return bool(self._unclaimed or self._logged)

    def has(self, identity: int, needs: Needs) -> bool:
        return _key(identity, needs) in self._unclaimed

    def _claim(self, identity: int, needs: Needs) -> T | None:
        return self._unclaimed.pop(_key(identity, needs))

    def match(self, item: Item, identity: int, needs: Needs) -> list[tuple[Item, T | None]]:
        """The items that it is now clear about, each with its success or None."""
        if (needs != NO_NEEDS or identity in self._logged) and self.has(identity, NO_NEEDS):
            _note(self._logged, identity, NO_NEEDS)
        success = self._claim(identity, needs)
        if not (logged := self._logged.values(identity)):
            return [(item, success)]
        _note(self._listed, identity, needs)
        decided: list[tuple[Item, T | None]] = []
        if success is None:
            self._waiting.setdefault(identity, []).append((item, needs))
        else:
            decided.append((item, success))
        if identity in self._waiting and not any(self.has(identity, each) for each in logged):
            decided += [(each, None) for each, _ in self._waiting.pop(identity)]
        return decided

    def match_rest(self) -> list[tuple[Item, T | None]]:
        """At the list's end: the items that have waited."""
        decided: list[tuple[Item, T | None]] = []
        for identity, waiting in self._waiting.items():
            all_logged = sorted(self._logged.values(identity))
            telling = _varying(all_logged) | _varying(self._listed.values(identity))
            if all_logged == [NO_NEEDS] and self._predates_needs(identity):
                telling = set()
            for item, needs in waiting:
                fitting = (
                    each
                    for each in all_logged
                    if self.has(identity, each) and all(each[at] == needs[at] for at in telling)
                )
                logged = next(fitting, None)
                decided.append((item, None if logged is None else self._claim(identity, logged)))
                if logged and item.parameters:
                    # Its row of results is to say what it ran with.
                    ran_with = dict(zip(COLUMNS, logged, strict=True))
                    item.parameters = {k: ran_with.get(k, v) for k, v in item.parameters.items()}
        self._waiting = {}
        return sorted(decided, key=lambda each: each[0].command.rank)

    def _predates_needs(self, identity: int) -> bool:
        """Earlier releases logged no needs for a `tm.Command`, so only the count can tell."""
        waiting = self._waiting[identity]
        is_from_python = not waiting[0][0].parameters
        return is_from_python and len(waiting) == len(self._unclaimed.values(identity))
