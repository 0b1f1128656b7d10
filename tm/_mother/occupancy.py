"""Which slots have tasks. It is worked out when a launch has a choice, from the table of tasks, so
other launches pay nothing for it and a successor needs nothing more."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tm._mother.account import InUse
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


def slot_gpus(job: Job, tasks: Iterable[int], caller: int) -> InUse:
    """The GPUs that the scheduler has bound to these tasks' slots. A task that sees all of its
    host's holds none, and the account knows of those that a launch has asked for."""
    if not job.settings.gpu_runs:
        return {}

    def has_its_slots(task: int) -> bool:
        lease = getattr(job.tasks.owners.get(task), "lease", None)
        return not (lease and lease.holdings[0].gpus)

    busy = occupancy(job, filter(has_its_slots, tasks), caller)
    return {host: {gpu for slot in busy[host] for gpu in share(job, slot)} for host in busy}


def share(job: Job, slot: int) -> Sequence[int]:
    """The positions of the slot's GPUs, if it has only some of its host's."""
    if not (runs := job.settings.gpu_runs):
        return ()
    run = runs[bisect_right(runs, slot, key=lambda run: run.first_slot) - 1]
    return run.shares[(slot - run.first_slot) % len(run.shares)].positions
