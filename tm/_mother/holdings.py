"""What is taken on one host, and by whom. CPUs, GPUs and slots go by their positions there."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from heapq import nsmallest
from itertools import count, islice
from math import ceil
from typing import NamedTuple

from tm._mother.tree.origin import one_host
from tm._wire.launch import WHOLE_GPU, Need, Span
from tm._wire.orders import Grant, Stock

UNLIMITED = 1 << 60


class Holding(NamedTuple):
    """For some tasks on one host. Of each GPU it has `gpu_parts`."""

    host: int
    slots: Sequence[int]
    cpus: Sequence[int] = ()
    gpus: Sequence[int] = ()
    gpu_parts: int = 0
    memory: int = 0


class Lease:
    """What one launch holds. Its `depth` is the number of launches that wait for it to end."""

    __slots__ = ("borrowers", "depth", "holdings")

    def __init__(self, holdings: Sequence[Holding], depth: int = 0) -> None:
        self.holdings = holdings
        self.depth = depth
        self.borrowers = 0

    def grants(self) -> list[Span]:
        return [one_host(h.host, Grant(h.cpus, h.gpus)) for h in self.holdings if h.cpus or h.gpus]


class Load:
    """The sum of some holdings on one host."""

    __slots__ = ("cpus", "gpus", "memory", "slots")

    def __init__(self, holdings: Iterable[Holding] = ()) -> None:
        # By position: how many holdings have it, or for a GPU how many of its parts.
        self.slots: dict[int, int] = {}
        self.cpus: dict[int, int] = {}
        self.gpus: dict[int, int] = {}
        self.memory = 0
        for holding in holdings:
            self.add(holding, 1)

    def add(self, holding: Holding, sign: int) -> None:
        _add(self.slots, holding.slots, sign)
        _add(self.cpus, holding.cpus, sign)
        _add(self.gpus, holding.gpus, sign * holding.gpu_parts)
        self.memory += sign * holding.memory

    def with_gpus(self, positions: Iterable[int], stock: Stock) -> Load:
        """A copy in which these GPUs are taken too."""
        load = copy(self)
        load.gpus = self.gpus | {each % stock.gpus: WHOLE_GPU for each in positions if stock.gpus}
        return load

    def room(self, stock: Stock, need: Need, kept: Need) -> int:
        """For how many tasks there is enough, beside the amounts that are `kept` for others."""
        room = UNLIMITED
        if need.cpus:
            room = (stock.cpus - len(self.cpus) - kept.cpus) // need.cpus
        if need.memory:
            room = min(room, (stock.memory - self.memory - kept.memory) // need.memory)
        if need.gpus:
            idle = stock.gpus - len(self.gpus) - ceil(kept.gpus / WHOLE_GPU)
            if need.gpus >= WHOLE_GPU:
                room = min(room, idle * WHOLE_GPU // need.gpus)
            elif idle < 0:
                room = 0
            else:
                left = (max(WHOLE_GPU - used, 0) // need.gpus for used in self.gpus.values())
                room = min(room, idle * (WHOLE_GPU // need.gpus) + sum(left))
        return max(room, 0)

    def pick(
        self, host: int, slots: Sequence[int], need: Need, tasks: int, stock: Stock | None
    ) -> Holding:
        """What is free, and if that is too little, what is least used. Until the `stock` is
        known, positions may lie beyond it."""
        cpus = _least_used(self.cpus, need.cpus * tasks, stock.cpus if stock else 0)
        if 0 < need.gpus < WHOLE_GPU:
            gpus = self._fractions(need.gpus, tasks)
        else:
            gpus = _least_used(
                self.gpus, need.gpus // WHOLE_GPU * tasks, stock.gpus if stock else 0
            )
        return Holding(host, slots, cpus, gpus, min(need.gpus, WHOLE_GPU), need.memory * tasks)

    def _fractions(self, parts: int, tasks: int) -> list[int]:
        """Of the fullest GPUs that have room, which leaves whole ones for those who need them."""
        used, gpus = dict(self.gpus), []
        for _ in range(tasks):
            roomy = [gpu for gpu in sorted(used) if used[gpu] + parts <= WHOLE_GPU]
            gpus.append(max(roomy, key=used.__getitem__) if roomy else free(used, 1)[0])
            _add(used, gpus[-1:], parts)
        return gpus

    def overdrawn(self, holding: Holding, stock: Stock) -> list[str]:
        """What the holding, which is part of this load, does not have to itself."""
        is_short = {
            "CPUs": any(cpu >= stock.cpus or self.cpus[cpu] > 1 for cpu in holding.cpus),
            "GPUs": any(gpu >= stock.gpus or self.gpus[gpu] > WHOLE_GPU for gpu in holding.gpus),
            "memory": holding.memory > 0 and self.memory > stock.memory,
        }
        return [what for what, short in is_short.items() if short]


def _add(used: dict[int, int], positions: Iterable[int], amount: int) -> None:
    for position in positions:
        if total := used.get(position, 0) + amount:
            used[position] = total
        else:
            del used[position]


def free(used: dict[int, int], wanted: int, among: Iterable[int] | None = None) -> list[int]:
    positions = count() if among is None else among
    return list(islice((each for each in positions if each not in used), wanted))


def _least_used(used: dict[int, int], wanted: int, limit: int) -> list[int]:
    if not 0 < wanted <= limit:
        return free(used, wanted)
    return sorted(nsmallest(wanted, range(limit), key=lambda each: used.get(each, 0)))
