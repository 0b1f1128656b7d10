"""Which slot is on which host. Slots go host by host, unless a node file, a host file or Slurm's
distribution has given them another order."""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate, groupby

from tm._wire.launch import Deal, GpuRun

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import TypeVar

    Host = TypeVar("Host", int, str)
    # As in a host file: each is a host, and how many slots it gets at that point.
    Lines = Sequence[tuple[Host, int]]


class Numbering:
    def __init__(self, widths: Sequence[int], order: Sequence[Deal] = ()) -> None:
        """Slots that the `order` does not reach, as those of hosts that join later, follow it."""
        self.widths = widths
        self.first_slots = [0, *accumulate(widths)]
        self.size = self.first_slots.pop()
        self._hosts: list[int] = []  # by slot
        self._slots: list[list[int]] = []  # by host
        if order:
            self._hosts = in_turn(lines_of(order), dict(enumerate(widths)))
            self._slots = [[] for _ in widths]
            for slot, host in enumerate(self._hosts):
                self._slots[host].append(slot)
            self.first_slots = [slots[0] for slots in self._slots]

    def host_of(self, slot: object) -> int | None:
        if not (isinstance(slot, int) and 0 <= slot < self.size):
            return None
        return self._hosts[slot] if self._hosts else bisect_right(self.first_slots, slot) - 1

    def slots_of(self, host: int) -> Sequence[int]:
        first = self.first_slots[host]
        return self._slots[host] if self._slots else range(first, first + self.widths[host])


def lines_of(order: Sequence[Deal]) -> list[tuple[int, int]]:
    return [(host, deal.count) for deal in order for host in range(deal.first, deal.end)]


def in_turn(lines: Lines[Host], widths: Mapping[Host, int]) -> list[Host]:
    """The host of each slot: through the lines, again and again, passing over hosts that have all
    their slots. Hosts that no line names come last."""
    left = dict(widths)
    hosts: list[Host] = []
    while lines := [line for line in lines if left.get(line[0])]:
        for host, count in lines:
            count = min(count, left[host])
            hosts += [host] * count
            left[host] -= count
    for host, count in left.items():
        hosts += [host] * count
    return hosts


def order_of(lines: Lines[int], widths: Sequence[int]) -> list[Deal]:
    """Empty if these lines leave the slots host by host."""
    hosts = in_turn(lines, dict(enumerate(widths))) if lines else []
    if hosts == sorted(hosts):
        return []
    deals: list[list[int]] = []
    for host, slots in groupby(hosts):
        count = len(list(slots))
        if deals and deals[-1][1:] == [host, count]:
            deals[-1][1] += 1
        else:
            deals.append([host, host + 1, count])
    return [Deal(*deal) for deal in deals]


def renumbered_gpus(runs: Sequence[GpuRun], old: Numbering, new: Numbering) -> list[GpuRun]:
    """Each host's first slot keeps the GPUs that its first slot had, and so on round."""
    starts, shares = [run.first_slot for run in runs], [run.shares for run in runs]
    by_slot = {}
    for host in range(len(old.widths)):
        before = old.slots_of(host)
        for position, slot in enumerate(new.slots_of(host)):
            was = before[position % len(before)]
            run = bisect_right(starts, was) - 1
            by_slot[slot] = shares[run][(was - starts[run]) % len(shares[run])]
    found: list[GpuRun] = []
    last = None
    for _, some in groupby(range(new.size), new.host_of):
        slots = list(some)
        if (own := [by_slot[slot] for slot in slots]) != last:
            found.append(GpuRun(slots[0], last := own))
    return found
