"""Works out what a new job's hosts must have, from the launch or sweep that it is made for."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tm import _clusters
from tm._clusters.demand import Demand, Triple
from tm._clusters.where import Where
from tm._launch.needs import NOTHING
from tm._launch.spec import Spec
from tm._wire.launch import Need


def asking_for(where: Where, spec: Spec, needs: Iterable[Need] = ()) -> Where:
    """A sweep has `needs`, one for each kind of item."""
    needs = list(needs) or [spec.rules.need or NOTHING]
    has_its_hosts = where.cluster in ("local", "ssh") or _clusters.is_inside(where.cluster)
    if has_its_hosts or needs == [NOTHING]:
        return where
    counts = [count for _, count in where.hosts] if where.hosts else [1] * (where.nodes or 1)
    counts = [where.slots or count for count in counts][: max(len(counts) - spec.spares, 1)]

    def on_a_host(tasks: int) -> int:
        rounds, rest = divmod(tasks, sum(counts))
        return rounds * max(counts) + min(rest, max(counts))

    # For a sweep, `spec.tasks` counts items.
    at_once = (spec.tasks or 0) * min(need.tasks for need in needs)
    total = max(at_once, *(need.tasks for need in needs))
    cpus, gpus, memory = zip(*map(_triple, needs), strict=True)
    shares = [_triple(need, on_a_host(need.tasks)) for need in needs]
    most_cpus, most_gpus, most_memory = map(max, zip(*shares, strict=True))
    demand = Demand(
        tasks=1 if spec.per_host else on_a_host(at_once),
        slots=on_a_host(total),
        total=total,
        least=(min(cpus), min(gpus), min(memory)),
        most=(max(cpus), max(gpus), max(memory)),
        largest=(most_cpus, most_gpus, most_memory),
    )
    if where.cluster == "pbs":
        # Torque would give a slot for each CPU.
        is_counted = re.search(r"\b(mpiprocs|select|nodes)=", " ".join(where.options))
        sets_slots = max(cpus) > 1 and not is_counted
    else:
        # An item's tasks need a slot each. Slurm's answer says how many slots there are.
        sets_slots = where.cluster != "slurm" and any(need.tasks > 1 for need in needs)
    if sets_slots and not where.slots and max(counts) == 1:
        where = where._replace(slots=demand.slots)
    return where._replace(demand=demand)


def _triple(need: Need, times: int = 1) -> Triple:
    return need.cpus * times, need.gpus * times, need.memory * times
