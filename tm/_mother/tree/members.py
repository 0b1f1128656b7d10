"""The tree as it stands: what is known of each host, and who is linked to whom."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tm._clusters.base import Way
from tm._wire.frames import MOTHER


class Unconfirmed(NamedTuple):
    """A sister that was given up for its silence, and may still have tasks."""

    way: Way
    was_dialled: bool
    # Its tasks are not to start elsewhere yet.
    is_awaited: bool = True


class Member:
    # None until the cluster has started its sister.
    way: Way | None = None
    pid: int | None = None
    # An address of its own that has worked between hosts.
    ip = ""
    # The last that it was linked to.
    parent = MOTHER
    # Counts the times that it has been dialled. Its sister accepts only a higher one.
    attempt = 0
    is_linked = False
    # Nobody waits for its first link any more: it has had one, or is lost.
    has_joined = False
    # Its link to mother superior broke. It gives her only a moment, too little to ask another host.
    awaits_mother = False
    # Another host has connected to its port; or has tried, and cannot.
    was_dialled = False
    is_walled = False
    # Its sister has been sent TERM or has lost its keeper, and is ending its tasks.
    is_parting = False
    # It has then said that they have all ended, so whatever it has not reported never started.
    has_parted = False
    # Why it is no longer in the job.
    lost: str | None = None
    # How its scheduler says that it ended, which may be known only after it is lost.
    verdict: str | None = None
    # Why it gets no new work. Once it is out of the job as well, it has *left*.
    leaving: str | None = None
    # Which of the job's growths brought its sister, or 0 for the job's start.
    growth = 0
    # Why the sister before this one was lost.
    earlier_loss: str | None = None
    # This sister, or those before it.
    unconfirmed: tuple[Unconfirmed, ...] = ()

    @property
    def state(self) -> str:
        if self.lost:
            return "left" if self.leaving else "lost"
        return "leaving" if self.leaving else "up" if self.has_joined else "joining"


def _ips(member: Member) -> list[str]:
    assert member.way
    return [address.rpartition(":")[0].strip("[]") for address in member.way.addresses]


class Members:
    def __init__(self, size: int) -> None:
        self.all = [Member() for _ in range(size)]
        self._children: dict[int, set[int]] = defaultdict(set)

    def renew(self, host: int) -> Member:
        """Makes room for a new sister: on the next host, or on one that is out of the job."""
        member = Member()
        if host == len(self.all):
            self.all.append(member)
        else:
            member.attempt, member.earlier_loss = self.all[host].attempt, self.all[host].lost
            member.unconfirmed = self.all[host].unconfirmed
            self.all[host] = member
        return member

    def attach(self, host: int, parent: int) -> None:
        member = self.all[host]
        member.parent, member.is_linked = parent, True
        self._children[parent].add(host)

    def detach(self, host: int) -> None:
        member = self.all[host]
        member.is_linked = False
        self._children[member.parent].discard(host)

    def children(self, host: int) -> list[int]:
        return sorted(self._children.get(host, ()))

    def top_of(self, host: int) -> int:
        """The host without a link that this one hangs from, or MOTHER."""
        while host != MOTHER and self.all[host].is_linked:
            host = self.all[host].parent
        return host

    def best_ip(self, host: int) -> str:
        """One that has worked between hosts. Failing that, one that a second host does not have
        too, as every host has that of Docker's bridge."""
        member = self.all[host]
        if member.ip:
            return member.ip
        other = next((each for each in self.all if each.way and each is not member), member)
        return min(_ips(member), key=_ips(other).__contains__)

    def subtree(self, host: int) -> list[int]:
        found = [host]
        for above in found:
            found += self._children.get(above, ())
        return found

    def paths_to(self, hosts: Iterable[int]) -> Iterator[list[int]]:
        """For each root, in pre-order, those of the hosts that are below it and all on the way."""
        below: dict[int, list[int]] = defaultdict(list)
        seen = {MOTHER}
        for host in hosts:
            while host not in seen:
                seen.add(host)
                below[self.all[host].parent].append(host)
                host = self.all[host].parent
        for root in below[MOTHER]:
            order, stack = [], [root]
            while stack:
                order.append(stack.pop())
                stack += reversed(below.get(order[-1], ()))
            yield order
