"""What a Slurm job has, as its variables tell."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tm._clusters import batch
from tm._errors import TMError
from tm._files import hostlist
from tm._wire.numbering import in_turn

PER_HOST = (
    *batch.GPU_VARIABLES,
    "HOSTNAME",
    "SLURMD_NODENAME",
    "SLURM_CPUS_ON_NODE",
    "SLURM_GPUS_ON_NODE",
    "SLURM_JOB_GPUS",
    "SLURM_NODEID",
    "SLURM_STEP_GPUS",
    "SLURM_TOPOLOGY_ADDR",
    "SLURM_TOPOLOGY_ADDR_PATTERN",
    "TMPDIR",
)
# A task that saw these would take itself for a rank of the sisters' step, or of the batch script.
PER_RANK = ("SLURM_GTIDS", "SLURM_LOCALID", "SLURM_PROCID", "SLURM_TASK_PID")


class Component(NamedTuple):
    """One part of a heterogeneous job, or all of any other."""

    group: int | None  # for --het-group
    variables: Mapping[str, str]  # under the names that they have in an ordinary job
    hosts: list[tuple[str, int]]


def components(env: Mapping[str, str]) -> list[Component]:
    """A node that is in several components counts for the first."""
    found: list[Component] = []
    taken: set[str] = set()
    while f"SLURM_JOB_NODELIST_HET_GROUP_{len(found)}" in env:
        suffix = f"_HET_GROUP_{len(found)}"
        own = {name.removesuffix(suffix): env[name] for name in env if name.endswith(suffix)}
        hosts = [host for host in _hosts(own) if host[0] not in taken]
        taken.update(name for name, _ in hosts)
        found.append(Component(len(found), own, hosts))
    return found or [Component(None, env, _hosts(env))]


def allocated_hosts(env: Mapping[str, str]) -> list[tuple[str, int]]:
    """The allocation's nodes, each with its tasks if any were requested, else with its CPUs."""
    return [host for component in components(env) for host in component.hosts]


def slot_order(parts: list[Component]) -> list[tuple[str, int]]:
    """The nodes in the order in which srun gives them ranks, as a host file's lines. Empty if
    that is node by node."""
    turns = [_turns(part.variables, [name for name, _ in part.hosts]) for part in parts]
    if len(parts) == 1 or not any(turns):
        return turns[0]
    each = (in_turn(lines, dict(part.hosts)) for part, lines in zip(parts, turns, strict=True))
    return [(name, 1) for names in each for name in names]


def lacks_its_order(env: Mapping[str, str], order: list[tuple[str, int]]) -> bool:
    return _distribution(env) == "arbitrary" and not order


def _distribution(env: Mapping[str, str]) -> str:
    """Over nodes. What follows a colon is about sockets and cores."""
    return re.split("[:,]", env.get("SLURM_DISTRIBUTION", "").lower())[0]


def _turns(env: Mapping[str, str], names: list[str]) -> list[tuple[str, int]]:
    kind, _, size = _distribution(env).partition("=")
    if kind == "cyclic":
        return [(name, 1) for name in names]
    if kind == "plane":
        (count,) = _per_node(size or env.get("SLURM_DIST_PLANESIZE", ""))[:1] or [1]
        return [(name, count) for name in names]
    return [(name, 1) for name in _arbitrary_nodes(env, names)]


def _arbitrary_nodes(env: Mapping[str, str], names: list[str]) -> list[str]:
    """Each rank's, under `--distribution=arbitrary`; nothing if Slurm has not kept the list."""
    if _distribution(env) != "arbitrary":
        return []
    text = env.get("SLURM_ARBITRARY_NODELIST", "")
    with suppress(KeyError, OSError):
        text = re.sub("#.*", "", Path(env["SLURM_HOSTFILE"]).read_text(errors="replace"))
    nodes: list[str] = []
    for some, repeats in re.findall(r"((?:[^\s,*\[]|\[[^\]]*\])+)(?:\*(\d{1,6}))?", text):
        nodes += [name for name, _ in hostlist.parse(some)] * int(repeats or 1)
    (tasks,) = _per_node(env.get("SLURM_NTASKS", ""))[:1] or [len(nodes)]
    nodes = nodes[:tasks]
    return nodes if len(nodes) == tasks and set(nodes) == set(names) else []


def job_wide_variables(env: Mapping[str, str]) -> dict[str, str]:
    of_a_step = ("SLURM_STEP", "SLURM_SRUN_", "SLURM_CPU_BIND", "SLURM_PMI")
    return {
        name: text
        for name, text in env.items()
        if name.startswith(("SLURM_", "SRUN_"))
        and not name.startswith(of_a_step)
        and name not in PER_HOST + PER_RANK
    }


def _hosts(env: Mapping[str, str]) -> list[tuple[str, int]]:
    if not (nodelist := env.get("SLURM_JOB_NODELIST")):
        raise TMError(
            "SLURM_JOB_ID is set but SLURM_JOB_NODELIST is not; "
            "run tm from the job's script or its salloc shell"
        )
    names = [name for name, _ in hostlist.parse(nodelist)]
    if counts := Counter(_arbitrary_nodes(env, names)):
        return [(name, counts[name]) for name in names]
    slots = []
    if "SLURM_NTASKS" in env or "SLURM_NTASKS_PER_NODE" in env:
        slots = _per_node(env.get("SLURM_TASKS_PER_NODE", ""))
    # Inside a step on some of the nodes, the task counts are the step's.
    if len(slots) != len(names):
        (per_task,) = _per_node(env.get("SLURM_CPUS_PER_TASK", ""))[:1] or [1]
        slots = [cpus // per_task for cpus in _per_node(env.get("SLURM_JOB_CPUS_PER_NODE", ""))]
    if len(slots) != len(names):
        slots = [1] * len(names)
    return [(name, max(count, 1)) for name, count in zip(names, slots, strict=True)]


def _per_node(counts: str) -> list[int]:
    """Expands Slurm's `4(x2),1` to [4, 4, 1]."""
    groups = re.findall(r"([1-9]\d*)(?:\(x(\d+)\))?", counts)
    return [int(count) for count, repeats in groups for _ in range(int(repeats or 1))]
