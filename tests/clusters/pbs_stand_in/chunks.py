"""Which hosts a request for resources gets."""

import re
from typing import NamedTuple

ADDRESSES = {f"p{number}.bed": f"127.0.1.{number}" for number in range(1, 5)}
CPUS_PER_HOST = 8
# What OpenPBS takes only inside a chunk. The last is one that a site might define.
OF_A_HOST = {"arch", "host", "mem", "mpiprocs", "ncpus", "ngpus", "ompthreads", "vmem", "scratch"}


class Refused(Exception):
    pass


class Chunk(NamedTuple):
    host: str
    slots: int
    cpus: int
    threads: int
    kilobytes: int  # 0 for no limit


def place(flavour, resources):
    """The job's chunks, in the order of its node file. Other jobs take up no room."""
    torque = flavour == "torque"
    mine, other = ("nodes", "select") if torque else ("select", "nodes")
    if other in resources:
        raise Refused("Unknown resource")
    if not torque and resources.keys() & {"select", "place"}:
        for name in resources.keys() & OF_A_HOST:
            raise Refused(
                f'"-lresource=" cannot be used with "select" or "place", resource is: {name}'
            )
    is_scattered = torque or "scatter" in resources.get("place", "")
    chunks = []
    for text in resources.get(mine, "1").split("+"):
        first = text.partition(":")[0]
        details = dict(re.findall(r"(\w+)=([^:]+)", text))
        # OpenPBS knows a host by its short name only.
        name = details.get("host", "") if not torque or first.isdigit() else first.partition(".")[0]
        slots = int(details.get("ppn" if torque else "mpiprocs", 1))
        cpus = int(details.get("ncpus", 1))
        threads = int(details.get("ompthreads", cpus))
        for _ in range(int(first) if first.isdigit() else 1):
            host = _first_with_room(chunks, name, CPUS_PER_HOST if is_scattered else cpus)
            chunks.append(Chunk(host, slots, cpus, threads, _kilobytes(details.get("mem", "0kb"))))
    return chunks


def _first_with_room(chunks, name, cpus):
    for host in ADDRESSES:
        taken = sum(chunk.cpus for chunk in chunks if chunk.host == host)
        if name in ("", host.partition(".")[0]) and taken + cpus <= CPUS_PER_HOST:
            return host
    raise Refused("the stand-in has no room for this job, which PBS would keep in the queue")


def _kilobytes(size):
    number, unit = re.fullmatch(r"(\d+)([kmgt]?)b?", size.lower()).groups()
    return int(number) << 10 * " kmgt".index(unit or " ") >> 10
