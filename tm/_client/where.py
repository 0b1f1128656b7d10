"""Checks the WHERE options of a new job, and gives them their defaults."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tm import _clusters
from tm._client.contact import DEFAULT_HOST_TIMEOUT
from tm._clusters.where import Where
from tm._errors import UsageError
from tm._files.hostlist import port_or_slots
from tm._launch import checks, strings
from tm._limits import MAX_HOSTS, MAX_SLOTS
from tm._warnings import warn

if TYPE_CHECKING:
    from tm._launch.strings import Word

# See docs/performance.md for how this was chosen.
DEFAULT_FANOUT = 32
LEAST_HOST_TIMEOUT, LEAST_ORPHAN_TIMEOUT = 0.1, 1.0


def make_where(
    *,
    cluster: str | None = None,
    nodes: int | None = None,
    hosts: checks.Hosts | None = None,
    hostfile: Word | None = None,
    exclude: checks.Hosts | None = None,
    slots: int | None = None,
    fanout: int | None = None,
    host_timeout: float | str | None = None,
    connect_timeout: float | str | None = None,
    rsh: str | None = None,
    transport: str | None = None,
    ports: str | tuple[int, int] | None = None,
    sister: Word | None = None,
    python: str | None = None,
    partial: bool | None = None,
    options: Iterable[str] | None = None,
    orphan_timeout: float | str | None = None,
) -> Where:
    checks.count("the number of hosts", nodes, MAX_HOSTS)
    checks.count("the number of slots", slots, MAX_SLOTS)
    excluded, listed = checks.exclusions(exclude), checks.host_list(hosts, hostfile)
    if named := listed.hosts() if listed else None:
        unwanted = checks.excluded_among(dict(named), excluded)
        if not (named := [host for host in named if host[0] not in unwanted]):
            raise UsageError("every host is excluded")
        if nodes and nodes > len(named):
            raise UsageError(f"{nodes} hosts were asked for, and the list has {len(named)}")
        named = named[:nodes]
    if (len(named) if named else nodes or 1) * (slots or 1) > MAX_SLOTS:
        raise UsageError(f"a job may have {MAX_SLOTS:,} slots")
    if transport not in (None, "auto", "tcp", "ssh"):
        raise UsageError(f"transport must be 'auto', 'tcp' or 'ssh', not {checks.shown(transport)}")
    allocation = _clusters.allocation()
    timeout = checks.seconds("the host timeout", host_timeout, LEAST_HOST_TIMEOUT)
    where = Where(
        cluster=cluster or (allocation[0] if allocation else "ssh" if named else "local"),
        nodes=nodes,
        hosts=named,
        exclude=excluded,
        slots=slots,
        fanout=checks.count("the fan-out", fanout, MAX_HOSTS) or DEFAULT_FANOUT,
        host_timeout=timeout or DEFAULT_HOST_TIMEOUT,
        rsh=rsh or "ssh",
        python=python and os.fspath(python),
        partial=bool(partial),
        options=[options] if isinstance(options, str) else checks.listed("options", options or ()),
        lines=listed.lines() if listed else (),
        logins=listed.logins if listed else {},
        connect_timeout=checks.seconds("the connect timeout", connect_timeout, LEAST_HOST_TIMEOUT),
        sister=None if sister is None else os.fsdecode(strings.path(sister, "the sister's path")),
        transport=transport or "auto",
        orphan_timeout=checks.seconds("the orphan timeout", orphan_timeout, LEAST_ORPHAN_TIMEOUT),
        ports=None if ports is None else checks.port_range(ports),
    )
    if listed and listed.port_like and where.cluster == "ssh":
        raise port_or_slots(listed.port_like)
    _clusters.load(where.cluster)(where)
    _warn_of_unused(where)
    return where


def take_where_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Removes those of `make_where` from `options`, and returns them."""
    return {key: options.pop(key) for key in make_where.__kwdefaults__ or () if key in options}


def _warn_of_unused(where: Where) -> None:
    is_ssh, is_local = where.cluster == "ssh", where.cluster == "local"
    unused = {
        "--rsh": where.rsh != "ssh" and not is_ssh,
        "port= or user=": where.logins and not is_ssh,
        "--transport": where.transport != "auto" and not is_ssh,
        "--ports": where.ports and where.cluster in ("local", "nomad", "kubernetes", "mesos"),
        "--connect-timeout": where.connect_timeout and where.cluster == "kubernetes",
    }
    for option in filter(unused.get, unused):
        warn(f"{option} is ignored on the {where.cluster} cluster")
    if where.options and _clusters.is_inside(where.cluster):
        warn("-O is ignored inside an allocation, which has its resources already")
    if is_local and not where.hosts:
        checks.excluded_among((f"node{n}" for n in range(where.nodes or 1)), where.exclude)
