"""Giving tasks the GPUs that srun would give them.

A step that names no GPUs inherits the job's request. A request for each node suits the sisters'
step, but one for each task or for the whole job leaves a sister with only some of its node's GPUs.
So the step asks for all that each node has, and tasks then get shares of that by slot.

Under --gpu-bind a task's GPUs depend on its CPUs, on the site's gres.conf and on Slurm's version.
So a short step of the job's own shape shows which GPUs each of its tasks gets.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping

from tm._clusters import batch
from tm._clusters.base import GpuShares
from tm._clusters.slurm.allocation import Component
from tm._errors import TMError
from tm._files import hostlist

# Slurm has no option for "all that the job has on each node". But it does not count a step's GPUs
# by socket, and meets such a request with just that (_step_get_gres_needed in its source).
_ALL_GPUS = ("--gpus-per-socket=1", "--sockets-per-node=1")

_SIGN_OF_GPUS = re.compile(r"SLURM_\w*GPU\w*=|SLURM_TRES_PER_TASK=.*gpu")
_NOT_BY_NODE = re.compile(r"^ +(TresPer(Job|Task|Socket)=\S*gpu|NtasksPerTRES[=:][1-9])", re.M)
_BY_NODE = re.compile(r"^ +TresPerNode=(\S+)", re.M)
_NODES_AND_GRES = re.compile(r"^ +Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S*)", re.M)
# What --gpu-bind=verbose makes a task print: the GPUs that suit it, and those of its step.
_BOUND = re.compile(r"^ *(\d+): gpu-bind: usable_gres=(0x\w+); bit_alloc=(0x\w+)", re.M)
_PROBE_OPTIONS = (
    *("--job-name=tm-gpus", "--no-kill", "--kill-on-bad-exit=0", "--mpi=none"),
    *("--label", "--input=none"),
)
_DIVERTING = re.compile(r"SRUN_(OUTPUT|ERROR)|SLURM_(STD(OUT|ERR)MODE|BCAST|SRUN_MULTI)")
# Far more than any node has slots, and little enough to expand.
_MOST_REPEATS = 1 << 16


def step_requests(component: Component, nodes: list[str]) -> dict[tuple[str, ...], list[str]]:
    """Groups `nodes` by the options of srun that get all they have. Each group needs a step."""
    requests = requests_by_node(_describe(component.variables)) if nodes else {}
    groups: dict[tuple[str, ...], list[str]] = {}
    for node in nodes:
        groups.setdefault(requests.get(node, ()), []).append(node)
    return groups


def requests_by_node(description: str) -> dict[str, tuple[str, ...]]:
    """Reads `scontrol --details show job`. Empty if the job's own request will do for a step."""
    # Asked about the first component of a heterogeneous job, scontrol lists the others after it.
    description = description.partition("\nJobId=")[0]
    if not _NOT_BY_NODE.search(description):
        return {}
    # A step that names its GPUs inherits no other device either.
    by_node = re.findall(r"gres[/:]([^,]+)", ",".join(_BY_NODE.findall(description)))
    others = ",".join(gres for gres in by_node if gres.partition(":")[0] != "gpu")
    with_gpus = (*_ALL_GPUS, f"--gres={others}") if others else _ALL_GPUS
    without = (f"--gres={others or 'none'}",)
    return {
        name: with_gpus if re.search(r"(^|,)gpu[^,]*\(IDX:\d", gres) else without
        for nodes, gres in _NODES_AND_GRES.findall(description)
        for name, _ in hostlist.parse(nodes)
    }


def shares(
    components: list[Component],
    hosts: list[tuple[str, int]],
    slots: int | None,
    warn: Callable[[str], None],
) -> GpuShares:
    """Each slot's share of its host's GPUs; empty if every task is to see all of them."""
    binding_of: dict[str, str] = {}
    by_srun: dict[str, list[list[int]]] = {}
    for component in components:
        explicit = _explicit_binding(component.variables)
        binding = explicit or _implied_binding(component.variables)
        binding_of |= dict.fromkeys((name for name, _ in component.hosts), binding)
        # Slurm also sets the variable for the binding that --gpus-per-task implies.
        is_plain = binding == _implied_binding(component.variables) and "single" not in binding
        if binding != "none" and not is_plain and "SLURM_JOB_ID" in component.variables:
            by_srun = _ask_srun(component, binding, warn) | by_srun
    runs: GpuShares = []
    first_slot = 0
    for name, count in hosts:
        by_slot = by_srun.get(name, [])[: slots or count]
        if len(by_slot) < (slots or count):  # srun has no task in some slot's place.
            by_slot = _divide(binding_of[name], slots or count)
        if not runs or by_slot != runs[-1][1]:
            runs.append((first_slot, by_slot))
        first_slot += len(by_slot)
    return runs if any(any(by_slot) for _, by_slot in runs) else []


def _ask_srun(
    component: Component, binding: str, warn: Callable[[str], None]
) -> dict[str, list[list[int]]]:
    """By node, the share of each of srun's tasks."""
    group = [] if component.group is None else [f"--het-group={component.group}"]
    srun = ["srun", *_PROBE_OPTIONS, *group, f"--gpu-bind=verbose,{binding}"]
    env = {name: text for name, text in os.environ.items() if not _DIVERTING.fullmatch(name)}
    command = ["/bin/sh", "-c", 'echo "$SLURMD_NODENAME $SLURM_STEP_GPUS"']
    result = batch.ask([*srun, "--immediate", *command], env=env)
    # Another step is in the way. Under --overlap, Slurm 22.05 can get `single` wrong.
    if not result.stdout and "single" not in binding:
        result = batch.ask([*srun, "--overlap", *command], env=env)
    if complaint := re.search(r"error: (.+)", result.stderr):
        warn(f"srun, on the GPU binding {binding}: {complaint[1]}")
    return shares_shown(_describe(component.variables), result.stdout, result.stderr)


def shares_shown(description: str, stdout: str, stderr: str) -> dict[str, list[list[int]]]:
    """Reads what scontrol says of the job, and what the tasks of `_ask_srun` have printed."""
    indexes_of = {
        name: sorted(
            index
            for listed in re.findall(r"(?:^|,)gpu[^,]*\(IDX:([\d,-]+)\)", gres)
            for first, last in re.findall(r"(\d+)(?:-(\d+))?", listed)
            for index in range(int(first), int(last or first) + 1)
        )
        for nodes, gres in _NODES_AND_GRES.findall(description.partition("\nJobId=")[0])
        for name, _ in hostlist.parse(nodes)
    }
    masks = {int(task): int(a, 16) & int(b, 16) for task, a, b in _BOUND.findall(stderr)}
    shown = re.findall(r"^ *(\d+): (\S+) ([\d,]*)$", stdout, re.M)
    found: dict[str, list[list[int]]] = {}
    for task, node, of_step in sorted(shown, key=lambda line: int(line[0])):
        # A node's only task is not bound, and says nothing. It has what its step has there.
        unbound = sum(1 << int(index) for index in re.findall(r"\d+", of_step))
        if mask := masks.get(int(task), unbound):
            indexes = enumerate(indexes_of.get(node, ()))
            found.setdefault(node, []).append([at for at, index in indexes if mask >> index & 1])
    return found


def _describe(variables: Mapping[str, str]) -> str:
    """The job as scontrol shows it. Most jobs have no GPUs, and are spared the question."""
    if not any(_SIGN_OF_GPUS.match(f"{name}={text}") for name, text in variables.items()):
        return ""
    result = batch.ask(["scontrol", "--details", "show", "job", variables["SLURM_JOB_ID"]])
    if result.returncode != 0:
        raise TMError(f"cannot learn the job's GPUs: {batch.complaint(result)}")
    return result.stdout


def _explicit_binding(variables: Mapping[str, str]) -> str:
    for_gpus = re.search(r"(?:^|\+)(?:gres/)?gpu:([^+]+)", variables.get("SLURM_TRES_BIND", ""))
    explicit = variables.get("SLURM_GPU_BIND") or (for_gpus[1] if for_gpus else "")
    return re.sub(r"^verbose,?", "", explicit.lower())


def _implied_binding(variables: Mapping[str, str]) -> str:
    # Both may count several types of GPU, as in `a100:1,v100:2`.
    counts = re.findall(
        r"(?:^|,)gres[/:]gpu(?::[^,=]+)?[:=](\d+)(?=,|$)", variables.get("SLURM_TRES_PER_TASK", "")
    ) or re.findall(r"(?:^|[,:])(\d+)(?=,|$)", variables.get("SLURM_GPUS_PER_TASK", ""))
    if per_task := sum(map(int, counts)):
        return f"per_task:{per_task}"
    if sharers := variables.get("SLURM_NTASKS_PER_GPU"):
        return f"single:{sharers}"
    return "none"


def _divide(binding: str, slots: int) -> list[list[int]]:
    """For each slot of a host, the positions of its GPUs among the host's; [] stands for all."""
    kind, _, value = binding.partition(":")
    if kind in ("none", "closest"):
        return [[] for _ in range(slots)]
    try:
        if kind == "per_task" and (count := int(value)) > 0:
            return [list(range(slot * count, (slot + 1) * count)) for slot in range(slots)]
        if kind == "single" and (sharers := int(value)) > 0:
            return [[slot // sharers] for slot in range(slots)]
        if kind in ("map", "map_gpu", "mask", "mask_gpu"):
            cycle = _listed(value, are_masks=kind.startswith("mask"))
            return [cycle[slot % len(cycle)] for slot in range(slots)]
    except ValueError:
        pass
    raise TMError(f"cannot follow the job's GPU binding {binding!r}; see --gpu-bind in `man srun`")


def _listed(items: str, are_masks: bool) -> list[list[int]]:
    """Expands a list such as `0*2,1`, or `0x3*2,0xc`."""
    cycle = []
    for item in items.split(","):
        text, _, repeats = item.partition("*")
        number = int(text, 16 if are_masks or text.startswith("0x") else 10)
        if number < 0 or int(repeats or 1) < 1:
            raise ValueError(item)
        bits = [bit for bit in range(number.bit_length()) if number >> bit & 1]
        cycle += [bits if are_masks else [number]] * min(int(repeats or 1), _MOST_REPEATS)
    return cycle
