"""Which slots have tasks. It is worked out when a launch has a choice, from the table of tasks, so
other launches pay nothing for it and a successor needs nothing more."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from tm._mother.job import Job
from tm._wire.status import RUNNING

# By host and then by slot: how many launches have a task there.
Occupancy = dict[int, Counter[int]]


def occupancy(job: Job, tasks: Iterable[int], caller: int) -> Occupancy:
    """Of these live tasks. The `caller` and its ancestors wait, and so do not count. A launch
    counts once on a slot, since a sweep queues items behind the one that runs."""
    table, owners = job.table, job.tasks.owners
    seats = {
        (owners.get(task), table.host[task], table.slot[task])
        for task in tasks
        if table.status[task] == RUNNING and table.is_listed(task)
    }
    while caller:
        seats.discard((owners.get(caller), table.host[caller], table.slot[caller]))
        caller = table.parent[caller]
    found: Occupancy = defaultdict(Counter)
    for _, host, slot in seats:
        found[host][slot] += 1
    return dict(found)
