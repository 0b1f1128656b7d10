"""The WHERE options, checked and with host lists expanded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tm._clusters.demand import Amounts, Demand


class Where(NamedTuple):
    cluster: str
    nodes: int | None
    # Name and slots from -w and --hostfile, less -x, and cut to the first `nodes`.
    # None if no hosts were named.
    hosts: list[tuple[str, int]] | None
    exclude: list[str]
    slots: int | None
    fanout: int
    host_timeout: float
    rsh: str
    # The interpreter of a queued batch job, or the one on an orchestrator whose tm to use.
    python: str | None
    partial: bool
    options: list[str]
    # By host name: the user and the port that a host file gave. Only `ssh` has any.
    logins: dict[str, tuple[str | None, int | None]] = {}  # noqa: RUF012
    # How long a host may take to start. None means `host_timeout`.
    connect_timeout: float | None = None
    # Where the sister already is on the hosts.
    sister: str | None = None
    # What carries the links on `ssh`: "auto", "tcp" or "ssh".
    transport: str = "auto"
    # The first and the last port that sisters may listen on.
    ports: tuple[int, int] | None = None
    # The job runs from its first host on, and the others join it as they start.
    runs_at_once: bool = False
    # How long sisters outlive mother superior. None for a job that ends with its owner.
    orphan_timeout: float | None = None
    # The order of the slots, if a host file comes back to a host: its names and counts.
    lines: Sequence[tuple[str, int]] = ()
    demand: Demand = Demand()

    @property
    def most_slots(self) -> int:
        return self.slots or max((count for _, count in self.hosts or ()), default=1)

    @property
    def of_host(self) -> Amounts:
        """For a scheduler whose hosts are all alike."""
        return self.demand.of_host(self.most_slots)

    @property
    def time_to_start(self) -> float:
        return self.connect_timeout or self.host_timeout

    @classmethod
    def read(cls, fields: dict[str, Any]) -> Where:
        """From what msgpack has made of `_asdict`."""
        where = cls(**fields)
        where = where._replace(demand=Demand(*where.demand))
        hosts = where.hosts and [(name, slots) for name, slots in where.hosts]
        return where._replace(hosts=hosts, exclude=list(where.exclude), options=list(where.options))
