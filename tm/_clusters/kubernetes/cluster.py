"""A Kubernetes Job's pods, as hosts."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Any

from tm._clusters.base import Cluster, Progress, Way
from tm._clusters.kubernetes import manifests, status
from tm._clusters.orchestrated.cluster import (
    TIME_TO_REPORT,
    Host,
    OrchestratedCluster,
    State,
    Survey,
    require_extra,
    wait_until_removed,
)
from tm._clusters.where import Where
from tm._errors import TMError, UsageError
from tm._runtime import module_argv


class KubernetesCluster(OrchestratedCluster):
    has_containers = True
    pinned = (
        *("HOSTNAME", "JOB_COMPLETION_INDEX", "KUBERNETES_*"),
        *("NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    )

    def __init__(self, where: Where, wanted: manifests.Manifests | None = None) -> None:
        super().__init__(where)
        require_extra("kubernetes", "kubernetes")
        self._manifests = wanted or manifests.Manifests(where, self.size)
        # Each host is the first pod that was seen with its index.
        self._pod_names: dict[int, str] = {}
        grace = self._manifests.grace
        self.grace_after_term = max(grace - TIME_TO_REPORT, grace / 2)

    def more(self, where: Where, taken: Collection[str], present: Collection[str]) -> Cluster:
        if where.hosts:
            raise UsageError("Kubernetes picks the hosts: give -N")
        return KubernetesCluster(where, self._manifests.resized(where.nodes or 1))._next_to(self)

    def remembered(self) -> dict[str, Any]:
        return super().remembered() | {
            "uid": self._uid,
            "pods": list(self._pod_names.items()),
            # A growth takes it from the job's first part.
            "template": None if self.tag else self._manifests.template_json,
        }

    @classmethod
    def revived(cls, where: Where, remembered: dict[str, Any]) -> Cluster:
        return cls(where, manifests.Manifests(where, where.nodes or 1, remembered.get("template")))

    def resume(self, job: str, key: bytes, remembered: dict[str, Any], progress: Progress) -> None:
        self._uid, self._pod_names = remembered["uid"], dict(remembered["pods"])
        super().resume(job, key, remembered, progress)

    def reconnect(self, handle: str) -> None:
        from tm._clusters.kubernetes.api import JobApi

        self._api = JobApi.from_handle(handle)

    def connect(self, job: str) -> str:
        from tm._clusters.kubernetes.api import JobApi

        wanted, name = self._manifests, manifests.object_name(job, self.tag)
        if handle := self._handle_beside(name):
            self.reconnect(handle)
        else:
            self._api = JobApi(name, wanted.namespace, wanted.context)
        accepted = self._api.create_job(self._job_manifest(job), dry_run=True)
        if "backoffLimitPerIndex" not in accepted["spec"]:
            raise TMError("this Kubernetes would replace failed pods; tm needs 1.29 or later")
        return self._api.handle

    def _job_manifest(self, job: str) -> manifests.Manifest:
        return self._manifests.job(job, self.tag, self.label_options())

    def create(self, job: str, key: bytes) -> None:
        # The owner comes first, so that nothing is ever without one. Its pods wait for the Secret.
        owner = self._api.create_job(self._job_manifest(job))
        self._uid = owner["metadata"]["uid"]
        self._api.create("secrets", manifests.secret(job, owner, key))
        if not self.tag:  # One Service selects all the job's pods.
            self._api.create("services", manifests.service(job, owner))

    def survey(self) -> Survey:
        # In this order, pods that were deleted with the Job are never taken for failures.
        selector = f"batch.kubernetes.io/controller-uid={self._uid}"
        pods = self._api.list_all("pods", labelSelector=selector)
        job = self._api.job()
        if ended := status.ending_of(job, self._api.name):
            return Survey([], ended)
        hosts = {}
        for pod in pods:
            index, name = status.index_of(pod), pod["metadata"]["name"]
            if self._pod_names.setdefault(index, name) == name:
                hosts[index] = self._host(index, pod)
        for index, name in self._pod_names.items():
            hosts.setdefault(index, Host(State.FAILED, f"pod {name} was deleted"))
        if len(hosts) < self.size:
            refusals = f"involvedObject.uid={self._uid},reason=FailedCreate"
            absent = status.host_without_pod(self._api.list_all("events", fieldSelector=refusals))
            hosts = dict.fromkeys(range(self.size), absent) | hosts
        return Survey([hosts[index] for index in range(self.size)])

    def named_hosts(self) -> list[tuple[str, int]]:
        # These are the pods' own host names.
        return [(f"{self._api.name}-{index}", 1) for index in range(self.size)]

    def _host(self, index: int, pod: Any) -> Host:
        name = pod["metadata"]["name"]
        if (host := status.host_of(pod)).state is not State.UP:
            return host
        if not (ip := pod["status"].get("podIP")):
            return Host(State.STARTING, f"pod {name} has no address yet")
        way = Way(
            label=f"{self.tag}.{index}" if self.tag else str(index),
            addresses=[f"[{ip}]:{manifests.PORT}" if ":" in ip else f"{ip}:{manifests.PORT}"],
            tunnel=[*module_argv("tm._clusters.kubernetes.tunnel"), self._api.handle, name],
            is_inside="KUBERNETES_SERVICE_HOST" not in os.environ,
        )
        return host._replace(way=way)

    @classmethod
    def cancel(cls, handle: str) -> None:
        require_extra("kubernetes", "kubernetes")
        from tm._clusters.kubernetes.api import JobApi

        api = JobApi.from_handle(handle)

        def remove() -> str | None:
            if (job := api.job()) is None:
                return None
            if "deletionTimestamp" not in job["metadata"]:
                api.delete_job()
            return f"Kubernetes is still deleting Job {api.name} in namespace {api.namespace}"

        wait_until_removed(remove)
