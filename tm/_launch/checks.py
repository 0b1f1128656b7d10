"""Checks of the numbers and lists that callers give."""

from __future__ import annotations

from itertools import islice

from tm._errors import UsageError
from tm._limits import MAX_TASKS_PER_LAUNCH
from tm._warnings import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from tm._files.hostlist import HostList

    Hosts = str | Iterable[str] | HostList

LONGEST_TIME = 1e9
SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def shown(value: object) -> str:
    """A value for a message, short however large the value is."""
    is_huge = isinstance(value, int) and value.bit_length() > 200
    return "a number that large" if is_huge else f"{value!r:.60}"


def count(name: str, value: int | None, most: int, least: int = 1) -> int | None:
    value = plain(value)
    if value is not None and not (isinstance(value, int) and least <= value <= most):
        raise UsageError(
            f"{name} must be a whole number from {least} to {most:,}, not {shown(value)}"
        )
    return value


def duration(text: str, unit: str = "s") -> float:
    """Reads "90s", "30m", "2h" or "1d" as seconds. A bare number has the `unit`."""
    if text[-1:] in SECONDS_IN:
        text, unit = text[:-1], text[-1]
    return float(text) * SECONDS_IN[unit]


def seconds(name: str, given: float | str | None, least: float = 0) -> float | None:
    try:
        value = duration(given) if isinstance(given, str) else plain(given)
    except ValueError:
        value = given
    if value is not None and not (isinstance(value, (int, float)) and value >= least):
        raise UsageError(
            f"{name} must be a number of seconds, at least {least:g}, or a time such as 30m, "
            f"not {shown(given)}"
        )
    return None if value is None else min(value, LONGEST_TIME)


def port_range(ports: object) -> tuple[int, int]:
    """From "A-B", or a pair. One port will do too."""
    ends = list(map(str, ports[:3])) if isinstance(ports, (tuple, list)) else str(ports).split("-")
    if len(ends) in (1, 2) and all(end.isdecimal() and len(end) <= 5 for end in ends):
        if 0 < (first := int(ends[0])) <= (last := int(ends[-1])) < 1 << 16:
            return first, last
    raise UsageError(f"ports are a range such as 50000-50099, within 1-65535, not {shown(ports)}")


def listed(name: str, entries: Iterable[Any], most: int = MAX_TASKS_PER_LAUNCH) -> list[Any]:
    """`entries` may be endless."""
    if isinstance(entries, (str, bytes)) or not hasattr(entries, "__iter__"):
        raise UsageError(f"{name} must be a list, not {shown(entries)}")
    taken = list(islice(entries, most + 1))
    if len(taken) > most:
        raise UsageError(f"{name} may have at most {most:,} entries")
    return [entry if type(entry) in (int, str) else plain(entry) for entry in taken]


def plain(entry: Any) -> Any:
    """Array libraries have integers of their own."""
    is_integer = hasattr(entry, "__index__") and not hasattr(entry, "__len__")
    return entry.__index__() if is_integer else entry


def host_list(
    hosts: Hosts | None, hostfile: Any = None, colon_is_port: bool = False
) -> HostList | None:
    if hosts is None and hostfile is None:
        return None
    named = _gather(hosts, hostfile, colon_is_port)
    if not named.slots:
        raise UsageError("the host list is empty")
    return named


def _gather(hosts: Hosts | None, hostfile: Any, colon_is_port: bool) -> HostList:
    from os import fsdecode

    from tm._files.hostlist import HostList, read_hostfile

    if isinstance(hosts, HostList):
        return hosts
    named = HostList(colon_is_port)
    if hostfile is not None:
        named = read_hostfile(fsdecode(hostfile), colon_is_port)
    if hosts is not None:
        texts = [hosts] if isinstance(hosts, str) else listed("a host list", hosts)
        named.add_text(",".join(map(str, texts)))
    return named


def exclusions(hosts: Hosts | None) -> list[str]:
    """The machines that -x names. An empty group excludes nothing."""
    return [*dict.fromkeys(map(machine, _gather(hosts, None, False).slots))] if hosts else []


def machine(name: str) -> str:
    """A host's name without its user."""
    return name.rpartition("@")[2]


def excluded_among(names: Iterable[str], exclude: list[str]) -> set[str]:
    """Those of `names` that -x leaves out, whatever their user. A miss may be a typing error."""
    if not exclude:
        return set()
    unwanted = {name.lower() for name in exclude}
    found = {name for name in names if machine(name).lower() in unwanted}
    matched = {machine(name).lower() for name in found}
    if unmatched := [name for name in exclude if name.lower() not in matched]:
        from tm._files.hostlist import fold

        warn(f"-x {fold(unmatched)} matches no host, and excludes nothing")
    return found
