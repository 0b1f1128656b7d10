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


class Alike:
    """Items that differ only in their needs."""

    __slots__ = ("listed", "logged", "waiting")

    def __init__(self) -> None:
        self.logged: set[Needs] = set()
        self.listed: set[Needs] = set()
        self.waiting: list[tuple[Item, Needs]] = []


class Successes(Generic[T]):
    def __init__(self) -> None:
        self._unclaimed: dict[int, list[T]] = {}
        # By identity, wherever needs are given.
        self._alike: dict[int, Alike] = {}

    def add(self, identity: int, needs: Needs, success: T) -> None:
        self._unclaimed.setdefault(_key(identity, needs), []).append(success)
        if needs != NO_NEEDS:
            self._alike.setdefault(identity, Alike()).logged.add(needs)

    def __bool__(self) -> bool:
        return bool(self._unclaimed or self._alike)

    def has(self, identity: int, needs: Needs) -> bool:
        return _key(identity, needs) in self._unclaimed

    def _claim(self, identity: int, needs: Needs) -> T | None:
        if not (successes := self._unclaimed.get(key := _key(identity, needs))):
            return None
        if len(successes) == 1:
            del self._unclaimed[key]
        return successes.pop()

    def match(self, item: Item, identity: int, needs: Needs) -> list[tuple[Item, T | None]]:
        """The items that it is now clear about, each with its success or None."""
        has_plain_success = identity in self._unclaimed
        success = self._claim(identity, needs)
        if has_plain_success and (needs != NO_NEEDS or identity in self._alike):
            self._alike.setdefault(identity, Alike()).logged.add(NO_NEEDS)
        if not (alike := self._alike.get(identity)):
            return [(item, success)]
        alike.listed.add(needs)
        decided: list[tuple[Item, T | None]] = []
        if success is None:
            alike.waiting.append((item, needs))
        else:
            decided.append((item, success))
        if not any(self.has(identity, each) for each in alike.logged):
            decided += [(each, None) for each, _ in alike.waiting]
            alike.waiting = []
        return decided

    def match_rest(self) -> list[tuple[Item, T | None]]:
        """At the list's end: the items that have waited."""
        decided: list[tuple[Item, T | None]] = []
        for identity, alike in self._alike.items():
            if not alike.waiting:
                continue
            telling = _varying(alike.logged) | _varying(alike.listed)
            if self._predates_needs(identity, alike):
                telling = set()
            for item, needs in alike.waiting:
                fitting = (
                    each
                    for each in sorted(alike.logged)
                    if self.has(identity, each) and all(each[at] == needs[at] for at in telling)
                )
                logged = next(fitting, None)
                decided.append((item, None if logged is None else self._claim(identity, logged)))
                if logged and item.parameters:
                    # Its row of results is to say what it ran with.
                    ran_with = dict(zip(COLUMNS, logged, strict=True))
                    item.parameters = {k: ran_with.get(k, v) for k, v in item.parameters.items()}
        self._alike = {}
        return sorted(decided, key=lambda each: each[0].command.rank)

    def _predates_needs(self, identity: int, alike: Alike) -> bool:
        """Earlier releases logged no needs for a `tm.Command`, so only the count can tell."""
        successes = len(self._unclaimed.get(identity, ()))
        is_from_python = not alike.waiting[0][0].parameters
        return is_from_python and alike.logged == {NO_NEEDS} and len(alike.waiting) == successes
