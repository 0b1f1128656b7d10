"""What to ask of qsub: the job's hosts and slots, together with the user's own options."""

from __future__ import annotations

import re

from tm._clusters import pbs_options
from tm._clusters.demand import divide_up
from tm._clusters.where import Where

# OpenPBS takes these only inside `select=`, once there is one. Sites may define more.
_OF_A_HOST = (
    *("accelerator", "accelerator_memory", "accelerator_model", "aoe", "arch", "eoe", "hbmem"),
    *("host", "mem", "mpiprocs", "naccelerators", "ncpus", "ngpus", "ompthreads", "vmem"),
    *("vnode", "vntype"),
)
_REFUSED = re.compile(r'cannot be used with "select" or "place", resource is: (\S+)')
_ARRANGEMENTS = {"free", "pack", "scatter", "vscatter"}
# One item of a list such as `mem=4gb,note="a,b"`.
_ITEM = re.compile(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""")


class Request:
    def __init__(self, where: Where, options: list[str]) -> None:
        self._where = where
        self._options = options
        self._other_options, self._resources = _take_resources(options)
        self._of_a_host = set(_OF_A_HOST)

    def arguments(self) -> list[str]:
        if self._resources.keys() & {"select", "nodes"}:
            return self._options
        where = self._where
        torque = pbs_options.is_torque()
        least = where.demand.slots
        if where.hosts:
            chunks = [
                (name if torque else f"1:host={name}", max(where.slots or count, least))
                for name, count in where.hosts
            ]
        else:
            chunks = [(str(where.nodes or 1), max(where.slots or 1, least))]
        if torque:
            return [*self._for_torque(chunks), *self._options]
        return [*self._with_select(chunks), *self._other_options]

    def learn_from(self, refusal: str) -> bool:
        """Whether qsub named one more resource of a host, so that it is worth asking again."""
        refused = _REFUSED.search(refusal)
        if not refused or refused[1].lower() in self._of_a_host:
            return False
        self._of_a_host.add(refused[1].lower())
        return True

    def _for_torque(self, chunks: list[tuple[str, int]]) -> list[str]:
        nodes, each_process = [], 0
        for what, count in chunks:
            cpus, gpus, mebibytes = self._where.demand.of_host(count)
            processes = max(count, cpus)
            is_asked = gpus and "gpus" not in self._resources
            nodes.append(f"{what}:ppn={processes}" + (f":gpus={gpus}" if is_asked else ""))
            each_process = max(each_process, divide_up(mebibytes, processes))
        items = ["nodes=" + "+".join(nodes)]
        if each_process and not self._resources.keys() & {"mem", "pmem"}:
            items.append(f"pmem={each_process}mb")
        return [word for item in items for word in ("-l", item)]

    def _with_select(self, chunks: list[tuple[str, int]]) -> list[str]:
        job_wide = dict(self._resources)
        each = {name: job_wide.pop(name) for name in self._resources if name in self._of_a_host}
        select = []
        for what, count in chunks:
            slots = each.get("mpiprocs", f"mpiprocs={count}").partition("=")[2]
            count = int(slots) if slots.isdecimal() else count
            cpus, gpus, mebibytes = self._where.demand.of_host(count)
            own = {"ncpus": f"ncpus={max(count, cpus)}", "mpiprocs": f"mpiprocs={slots}"}
            if gpus and "naccelerators" not in each:
                own["ngpus"] = f"ngpus={gpus}"
            if mebibytes:
                own["mem"] = f"mem={mebibytes}mb"
            select.append(":".join([what, *(own | each).values()]))
        # Without an arrangement, as in `place=excl`, PBS may put all the chunks on one host.
        place = job_wide.pop("place", "").partition("=")[2].split(":")
        if _ARRANGEMENTS.isdisjoint(place):
            place.insert(0, "scatter")
        items = ["select=" + "+".join(select), "place=" + ":".join(filter(None, place))]
        return [word for item in [*items, *job_wide.values()] for word in ("-l", item)]


def _take_resources(options: list[str]) -> tuple[list[str], dict[str, str]]:
    """The options other than -l, and each `NAME=VALUE` of -l by its name."""
    others, resources = [], {}
    words = iter(options)
    for word in words:
        if word.startswith("-l") and (items := word[2:] or next(words, "")):
            for item in map(str.strip, _ITEM.findall(items)):
                resources[item.partition("=")[0].strip().lower()] = item
        else:
            others.append(word)
    return others, resources
