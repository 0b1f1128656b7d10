"""What the work that a job is made for needs of its hosts, to be asked of the scheduler."""

from __future__ import annotations

from typing import NamedTuple

from tm._wire.launch import WHOLE_GPU

# CPUs, GPUs and memory, in the units of `Need`.
Triple = tuple[int, int, int]
NONE: Triple = (0, 0, 0)


class Amounts(NamedTuple):
    """0 where nothing is needed."""

    cpus: int
    gpus: int
    mebibytes: int

    @classmethod
    def covering(cls, cpus: int, gpus: int, memory: int) -> Amounts:
        return cls(cpus, divide_up(gpus, WHOLE_GPU), divide_up(memory, 1 << 20))


class Demand(NamedTuple):
    # How many tasks run at once on the fullest host, or 0 for one in each slot.
    tasks: int = 0
    # How many slots a host must have, and how many the job.
    slots: int = 1
    total: int = 1
    # What a task needs, at least and at most. They differ for a table's rows.
    least: Triple = NONE
    most: Triple = NONE
    # What the largest item takes of one host.
    largest: Triple = NONE

    def of_host(self, slots: int) -> Amounts:
        """Enough to keep every slot busy, and for any one item."""
        count, pairs = self.tasks or slots, zip(self.least, self.largest, strict=True)
        return Amounts.covering(*(max(count * each, one) for each, one in pairs))


def divide_up(amount: int, parts: int) -> int:
    return -(-amount // parts)
