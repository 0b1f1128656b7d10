"""A Nomad job's allocations, as hosts."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tm._clusters.base import Cluster, Ended, Progress
from tm._clusters.nomad.specification import (
    KILL_TIMEOUT,
    LABEL,
    ROSTER_ID_LENGTH,
    ROSTER_ITEM,
    Specification,
)
from tm._clusters.nomad.status import host_of, unplaced_host
from tm._clusters.orchestrated.cluster import (
    KEY_VARIABLE,
    TIME_TO_REPORT,
    Host,
    OrchestratedCluster,
    State,
    Survey,
    require_extra,
    wait_until_removed,
)
from tm._clusters.orchestrated.probing import Prober
from tm._clusters.where import Where


class NomadCluster(OrchestratedCluster):
    grace_after_term = KILL_TIMEOUT - TIME_TO_REPORT
    pinned = ("NOMAD_*", "NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")

    def __init__(self, where: Where) -> None:
        super().__init__(where)
        self._specification = Specification(where, self.size)
        self.has_containers = self._specification.driver != "raw_exec"
        require_extra("nomad", "urllib3")
        self._prober = Prober(where.time_to_start)
        # The allocations that are the job's hosts, in their order. Empty until all are placed.
        self._roster: list[Any] = []
        # These two are by allocation.
        self._failures: dict[str, Host] = {}
        self._ports: dict[str, tuple[str, int]] = {}

    def more(self, where: Where, taken: Collection[str], present: Collection[str]) -> Cluster:
        # Nomad keeps allocations apart only within one of its jobs.
        if self._specification.is_distinct and not where.hosts:
            options = [*where.options, "distinct=true"]
            where = where._replace(exclude=[*where.exclude, *present], options=options)
        return NomadCluster(where)._next_to(self)

    def remembered(self) -> dict[str, Any]:
        roster = [(member["ID"], member["NodeName"]) for member in self._roster]
        return super().remembered() | {"roster": roster, "ports": self._ports}

    def resume(self, job: str, key: bytes, remembered: dict[str, Any], progress: Progress) -> None:
        self._roster = [{"ID": each, "NodeName": node} for each, node in remembered["roster"]]
        self._ports = {each: (ip, port) for each, (ip, port) in remembered["ports"].items()}
        super().resume(job, key, remembered, progress)

    def reconnect(self, handle: str) -> None:
        from tm._clusters.nomad.api import JobApi

        self._api = JobApi.from_handle(handle)

    def connect(self, job: str) -> str:
        from tm._clusters.nomad.api import JobApi

        if handle := self._handle_beside(f"tm-{job}-{self.tag}"):
            self.reconnect(handle)
        else:
            self._api = JobApi(f"tm-{job}", **self._specification.scope)
        # Learn now, and not after hours in the queue, that the token may not do this.
        self._api.write_variable({"check": "permission"})
        self._api.delete_variable()
        return self._api.handle

    def create(self, job: str, key: bytes) -> None:
        self._key = key
        self._api.register(self._specification.job(self._api.name, job))

    def survey(self) -> Survey:
        # In this order, allocations that were stopped with the job are never taken for failures.
        allocations = self._api.allocations()
        job = self._api.job()
        if job is None or job["Stop"]:
            return Survey([], Ended("killed", f"Nomad job {self._api.name} was stopped"))
        if not self._roster:
            # Keyed by name, which a replacement shares with the allocation that it replaces.
            by_age = sorted(allocations, key=lambda allocation: allocation["CreateIndex"])
            placed = {allocation["Name"]: allocation for allocation in by_age}
            if len(placed) < self.size:
                return Survey([unplaced_host(self._api.evaluations())] * self.size)
            self._release(list(placed.values()))
        current = {allocation["ID"]: allocation for allocation in allocations}
        hosts = {
            each["ID"]: self._host(each["ID"], current.get(each["ID"])) for each in self._roster
        }
        return Survey(self._prober.confirm(hosts, self._ports))

    def _release(self, allocations: list[Any]) -> None:
        """Fixes the roster and writes the variable for which the allocations wait."""
        named = {name: index for index, (name, _) in enumerate(self.where.hosts or ())}
        roster = sorted(allocations, key=lambda a: (named.get(a["NodeName"], 0), a["NodeName"]))
        self._ports = {member["ID"]: self._api.address_of(member["ID"]) for member in roster}
        listed = ",".join(member["ID"][:ROSTER_ID_LENGTH] for member in roster)
        self._api.write_variable({KEY_VARIABLE: self._key.hex(), ROSTER_ITEM: listed})
        self._roster = roster

    def _host(self, identity: str, allocation: Any | None) -> Host:
        if identity in self._failures:
            return self._failures[identity]
        host = host_of(allocation)
        if host.state is State.FAILED:
            if allocation and allocation["ClientStatus"] == "failed":
                said = self._api.last_error_line(identity, LABEL)
                reason = f"{host.reason}: {said}" if said else host.reason
                host = Host(State.FAILED, self._specification.explain(reason))
            self._failures[identity] = host
        return host

    def named_hosts(self) -> list[tuple[str, int]] | None:
        return self._named_after([member["NodeName"] for member in self._roster])

    @classmethod
    def cancel(cls, handle: str) -> None:
        require_extra("nomad", "urllib3")
        from tm._clusters.nomad.api import JobApi

        api = JobApi.from_handle(handle)

        def remove() -> str | None:
            api.delete_variable()
            if (job := api.job()) and not job["Stop"]:
                api.stop()
            # Purging comes last, because it hides allocations that are still ending.
            if any(a["ClientStatus"] in ("pending", "running") for a in api.allocations()):
                return f"allocations of Nomad job {api.name} still run"
            api.purge()
            return None

        wait_until_removed(remove)
