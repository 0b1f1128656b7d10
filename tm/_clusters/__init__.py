"""Cluster types. Each is a module named after it, whose `CLUSTER` is a `base.Cluster`."""

from __future__ import annotations

import os

from tm._errors import UsageError
from tm._variables import has_pbs_env

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tm._clusters.base import Cluster

ORCHESTRATORS = ("nomad", "kubernetes", "mesos")
TYPES = ("local", "ssh", "slurm", "pbs", *ORCHESTRATORS)


def load(name: str) -> type[Cluster]:
    from importlib import import_module

    if name not in TYPES:
        raise UsageError(f"cluster type {name!r} is not supported; use one of {', '.join(TYPES)}")
    cluster: type[Cluster] = import_module(f"{__name__}.{name}").CLUSTER
    return cluster


def allocation() -> tuple[str, str] | None:
    """The cluster type and id of the Slurm or PBS allocation that we are in."""
    if job := os.environ.get("SLURM_JOB_ID"):
        return "slurm", job
    if (job := os.environ.get("PBS_JOBID")) and os.environ.get("PBS_NODEFILE"):
        return None if has_pbs_env() else ("pbs", job)
    return None


def is_inside(cluster: str) -> bool:
    """Whether we are in an allocation of this cluster type."""
    found = allocation()
    return found is not None and found[0] == cluster


def allocation_fields(cluster: str) -> dict[str, str]:
    """What the header of a job on `cluster` says of the allocation that we are in, if it is there.

    Clusters that share a home folder repeat one another's ids, and a job that is run again keeps
    its id. So `allocation` names the cluster too, and after its last dot the run.
    """
    env = os.environ
    match allocation():
        case ("slurm", job) if cluster == "slurm":
            name = f"slurm-{env.get('SLURM_CLUSTER_NAME', '')}-{job}"
            run = env.get("SLURM_RESTART_COUNT", "0")
            fields = {"scheduler_id": job, "allocation": f"{name}.{run}"}
            if array := env.get("SLURM_ARRAY_JOB_ID"):
                fields["array_id"] = f"{array}_{env.get('SLURM_ARRAY_TASK_ID')}"
            return fields
        case ("pbs", job) if cluster == "pbs":
            from zlib import crc32

            # The id has the server's name. Only the cookie, a secret, differs between runs.
            run = f"{crc32(os.fsencode(env.get('PBS_JOBCOOKIE', ''))):x}"
            return {"scheduler_id": job, "allocation": f"pbs-{job}.{run}"}
    return {}


def tag(growth: int) -> str:
    """The `Cluster.tag` of a job's first, second or later growth."""
    return f"g{growth}"
