"""What OpenPBS's server knows of hosts and chunks, and the node file does not say."""

from __future__ import annotations

import re

from tm._clusters import batch
from tm._errors import TMError

# A job starts without the server's word rather than wait for a busy server.
_PATIENCE = 2.0


def fields_in(report: str) -> dict[str, str]:
    """Reads `qstat -f`, which folds long values onto lines that start with a tab."""
    return dict(re.findall(r"^ +(\S+) = (.*)", report.replace("\n\t", ""), re.M))


def host_resources(names: list[str]) -> dict[str, str]:
    """The short names that `host=` needs in place of full ones. Unless the site has set otherwise,
    the server knows no other, and would keep the job waiting for ever."""
    if not (full := [name for name in names if re.search(r"\.[a-zA-Z]", name)]):
        return {}
    try:
        complaints = batch.ask(["pbsnodes", *full]).stderr
    except TMError:
        return {}
    unknown = re.findall(r"Node: (\S+), +Error: Unknown node", complaints)
    return {name: name.partition(".")[0] for name in unknown}


def ask_threads(job: str, slots: list[str]) -> dict[str, list[int]]:
    if len(set(slots)) == len(slots):
        return {}
    try:
        report = batch.ask(["qstat", "-f", job], timeout=_PATIENCE).stdout
    except TMError:
        return {}
    return uneven_threads(fields_in(report).get("Resource_List.select", ""), slots)


def uneven_threads(select: str, slots: list[str]) -> dict[str, list[int]]:
    """The threads of each slot, for the hosts whose chunks differ in that. `slots` are the node
    file's lines, which follow the chunks."""
    threads: list[int] = []
    for chunk in select.lower().split("+"):
        numbers = {name: int(n) for name, n in re.findall(r"(?:^|:)(\w+)=(\d+)(?=:|$)", chunk)}
        first, cpus = chunk.partition(":")[0], numbers.get("ncpus", 1)
        lines = (int(first) if first.isdecimal() else 1) * numbers.get("mpiprocs", min(cpus, 1))
        threads += [numbers.get("ompthreads", cpus)] * lines
    if len(threads) != len(slots):  # The site has defaults of its own, or the file is not PBS's.
        return {}
    by_host: dict[str, list[int]] = {}
    for host, count in zip(slots, threads, strict=True):
        by_host.setdefault(host, []).append(count)
    return {host: counts for host, counts in by_host.items() if len(set(counts)) > 1}
