"""What sisters are told as they join."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from tm import _runtime, _variables
from tm._clusters.base import Cluster
from tm._version import VERSION
from tm._wire.launch import Deal
from tm._wire.numbering import Numbering
from tm._wire.orders import HostSettings, NameRun, SlotThreads
from tm._wire.status import ABANDONED_GRACE
from tm._wire.timing import LAST_CHANCE, Timing

# The last number in a name, if it is short enough for any sister to count on from.
_NUMBERED = re.compile(r"(.*?)([0-9]{1,15})([^0-9]*)", re.DOTALL)

DEPUTY = "tm._mother.process.deputy"
# Bounds on the bytes that a host keeps for replay before it asks to be acknowledged. After a
# takeover all hosts replay at once, so in a large job each keeps less.
LEAST_MEMORY, MOST_MEMORY, MEMORY_OF_ALL = 64 << 10, 1 << 20, 128 << 20

_IDENTITY = {
    "TM_JOBID": "{job}",
    "TM_HOST": "{host}",
    "TM_HOST_INDEX": "{host_index}",
    "TM_NODEFILE": "{folder}/{job}",
    "TM_SOCKET": f"{{folder}}/{_runtime.SOCKET}",
    "TM_TASK": "{task}",
    "TM_SLOT": "{slot}",
    "TM_RANK": "{rank}",
    "TM_SIZE": "{size}",
    "TM_LOCAL_RANK": "{local_rank}",
    "TM_LOCAL_SIZE": "{local_size}",
}


def name_runs(names: Sequence[str], slots: Sequence[int]) -> list[NameRun]:
    """Every sister needs every name, for its node file. Runs keep that from being quadratic."""
    runs: list[NameRun] = []
    host = 0
    while host < len(names):
        first, host = host, host + 1
        if not (match := _NUMBERED.fullmatch(names[first])):
            runs.append(NameRun(names[first], 0, 0, "", 1, slots[first]))
            continue
        prefix, digits, suffix = match.groups()
        number, width = int(digits), len(digits)
        while (
            host < len(names)
            and slots[host] == slots[first]
            and names[host] == f"{prefix}{number + host - first:0{width}}{suffix}"
        ):
            host += 1
        runs.append(NameRun(prefix, number, width, suffix, host - first, slots[first]))
    return runs


def _block(variables: dict[str, str]) -> bytes:
    return os.fsencode("".join(f"{name}={value}\0" for name, value in variables.items()))


def _deputy(cluster: Cluster) -> list[str]:
    """The command that starts one on the first host, or none."""
    if not (cluster.where.orphan_timeout and (python := cluster.hosts_python())):
        return []
    from tm._clusters.ownership import guarded

    # The empty entry is the current directory, where a folder called tm would shadow ours.
    path = "import sys; sys.path[:] = filter(None, sys.path)"
    return guarded([python, "-c", f"{path}; from {DEPUTY} import main; main()", VERSION])


def _slot_threads(
    names: Sequence[str],
    slots: Sequence[int],
    order: Sequence[Deal],
    threads: dict[str, list[int]] | None,
) -> list[SlotThreads]:
    if not threads:
        return []
    numbering = Numbering(slots, order)
    return [
        SlotThreads(host, slot, count)
        for host, name in enumerate(names)
        for slot, count in zip(numbering.slots_of(host), threads.get(name, ()), strict=False)
        if count != threads[name][0]
    ]


def host_settings(
    names: Sequence[str],
    slots: Sequence[int],
    timing: Timing,
    cluster: Cluster,
    order: Sequence[Deal] = (),
) -> HostSettings:
    orphan_timeout = cluster.where.orphan_timeout or 0
    is_here = names[0].partition(".")[0] == os.uname().nodename.partition(".")[0]
    return HostSettings(
        orphan_timeout=orphan_timeout,
        mother_is_on_root=is_here,
        memory_limit=max(LEAST_MEMORY, min(MEMORY_OF_ALL // len(names), MOST_MEMORY)),
        deputy=os.fsencode("".join(f"{word}\0" for word in _deputy(cluster))),
        deputy_after=max(LAST_CHANCE + 1, timing.time_to_return(silent=True)),
        heartbeat=timing.heartbeat,
        link_silence=timing.link_silence,
        patience_for_parent=timing.patience_for_parent,
        patience_for_mother=max(cluster.orphan_patience, LAST_CHANCE),
        patience_adrift=LAST_CHANCE,
        stopped_daemon=timing.stopped_daemon,
        grace_after_term=cluster.grace_after_term,
        term_reaches_tasks=cluster.term_reaches_tasks,
        grace_when_alone=ABANDONED_GRACE,
        names=name_runs(names, slots),
        order=order,
        is_under_openpbs=cluster.threads is not None,
        slot_threads=_slot_threads(names, slots, order, cluster.threads),
        dropped=[*cluster.dropped, *sorted(map(os.fsdecode, _variables.not_passed_on()))],
        spared=cluster.spared,
        added=_block(cluster.added),
        pinned=cluster.pinned,
        variable_templates=_block(_IDENTITY | {"TM_NUM_HOSTS": str(len(names))}),
    )
