"""Moves a launch that needs only some slots away from other launches' tasks. Clients cannot do
that, since those that start together would all pick the same slots."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

from tm._mother.job import Job
from tm._mother.occupancy import Occupancy, occupancy, share, slot_gpus
from tm._wire.calls import Leeway, RunLaunch
from tm._wire.launch import Program
from tm._wire.placement import all_tasks, is_output_own, over_slots, spans_for
from tm._wire.schema import pack, unpack

if TYPE_CHECKING:
    from tm._wire.schema import Body

# What speaks against a slot, from the worst: its host has too few CPUs or GPUs, or too little
# memory, for one more of our tasks; too little of that is free; so many launches are on the slot.
Cost = tuple[bool, bool, int]
FREE: Cost = (False, False, 0)
# The cost, the slot's place in the launch's order, the host and the slot.
Offer = tuple[Cost, int, int, int]


def moved(job: Job, asked: RunLaunch, body: Body, caller: int) -> tuple[RunLaunch, Body] | None:
    """None if the launch is alone, or there is no better place than the one that it asked for."""
    leeway = asked.leeway
    if not leeway or not (busy := occupancy(job, job.tasks.owners, caller)):
        return None
    wanted = list(dict.fromkeys((host, slot) for _, host, slot in sorted(all_tasks(asked.spans))))
    if not asked.rules.need and not any(host in busy for host, _ in wanted):
        return None
    offers = _Offers(job, asked, leeway, busy, caller)
    before = offers.costs(wanted)
    if max(before) == FREE:
        return None
    chosen = offers.best(Counter(host for host, _ in wanted))
    if len(chosen) < len(wanted) or offers.costs(chosen) >= before:
        return None
    places = over_slots(chosen, asked.size, leeway.is_block)
    first = places[0][0]
    if asked.rules.torch and first != wanted[0][0]:
        if not (port := next((each.port for each in leeway.ports if each.host == first), 0)):
            return None
        asked = asked.replace(port=port)
    program = Program.read(unpack(body))
    if pattern := program.options.output:
        one_per_host = len({host for host, _ in places}) == asked.size
        options = program.options.replace(
            output_is_own=is_output_own(pattern, asked.size, one_per_host)
        )
        body = pack(program.replace(options=options))
    return asked.replace(spans=spans_for(places), leeway=None), body


class _Offers:
    def __init__(
        self, job: Job, asked: RunLaunch, leeway: Leeway, busy: Occupancy, caller: int
    ) -> None:
        self._job, self._account = job, job.account
        self._need = asked.rules.need
        self._leeway = leeway
        self._busy = busy
        self._gpus = slot_gpus(job, job.tasks.owners, caller) if self._need else {}
        self._slots: dict[int, dict[int, int]] = defaultdict(dict)  # by host and slot: its place
        for place, host, slot in all_tasks(leeway.slots):
            self._slots[host][slot] = place

    def _uses(self, host: int) -> Counter[int]:
        """By slot. Tasks under other numbers, as `--slots` gives, count for the least used."""
        slots, busy = self._slots[host], self._busy.get(host, Counter[int]())
        uses = Counter({slot: busy[slot] for slot in slots})
        for _ in range(busy.total() - uses.total() if slots else 0):
            uses[min(uses, key=uses.__getitem__)] += 1
        if not (self._need and self._need.gpus) and (leased := self._account.leased_gpus(host)):
            # Our task would get its slot's GPUs, which a task on another slot has asked for.
            uses |= Counter(slot for slot in slots if not leased.isdisjoint(share(self._job, slot)))
        return uses

    def _costs(self, host: int, uses: Sequence[int]) -> list[Cost]:
        if not self._need:
            return [(False, False, use) for use in uses]
        most, free = self._account.room_for(host, self._need, self._gpus)
        return [(ours >= most, ours >= free, use) for ours, use in enumerate(uses)]

    def costs(self, places: Sequence[tuple[int, int]]) -> list[Cost]:
        """The worst first."""
        by_host = defaultdict(list)
        for host, slot in places:
            by_host[host].append(slot)
        costs = []
        for host, slots in by_host.items():
            uses = self._uses(host)
            costs += self._costs(host, sorted(uses[slot] for slot in slots))
        return sorted(costs, reverse=True)

    def _on(self, host: int) -> list[Offer]:
        """The best first."""
        uses, places = self._uses(host), self._slots[host]
        slots = sorted(places, key=uses.__getitem__)
        costs = self._costs(host, [uses[slot] for slot in slots])
        return [(cost, places[slot], host, slot) for cost, slot in zip(costs, slots, strict=True)]

    def best(self, counts: Counter[int]) -> list[tuple[int, int]]:
        """The hosts and slots, in the launch's order. `counts` are those asked for, by host."""
        hosts = [host for host in self._slots if host not in self._account.closed]
        count = counts.total()
        if self._leeway.hosts:
            offers = self._on_few_hosts(hosts, counts)
        else:
            offers, free = [], 0
            for host in hosts:
                offers += (own := self._on(host))
                free += sum(cost == FREE for cost, *_ in own)
                if free >= count and self._leeway.is_block:
                    break
        chosen = sorted(offer[1:] for offer in sorted(offers)[:count])
        return [(host, slot) for _, host, slot in chosen]

    def _on_few_hosts(self, hosts: list[int], counts: Counter[int]) -> list[Offer]:
        leeway, count = self._leeway, counts.total()
        offers = {host: self._on(host) for host in hosts}

        def merit(host: int) -> tuple[int, Cost]:
            costs = [cost for cost, *_ in offers[host][:count]]
            return -costs.count(FREE), costs[len(costs) // 2]

        hosts = sorted(hosts, key=merit)
        chosen = hosts[: leeway.hosts]
        if leeway.fills_hosts:
            # The number of tasks is fixed, so each host is replaced by one that is as large.
            sizes = Counter(counts.values())
            chosen = [
                host
                for size, number in sizes.items()
                for host in islice((h for h in hosts if len(offers[h]) == size), number)
            ]
        return [offer for host in chosen for offer in offers[host]]
