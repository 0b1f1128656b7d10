"""What the status of a Job and its pods means for a job's hosts."""

from __future__ import annotations

from typing import Any

from tm._clusters.base import Ended
from tm._clusters.orchestrated.cluster import Host, State, last_line
from tm._wire.status import OUT_OF_MEMORY

# Why a container may wait. For any other reason it is stuck, though the kubelet keeps trying.
ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
HOPELESS_WAITS = ("InvalidImageName", "ErrImageNeverPull")


def index_of(pod: Any) -> int:
    return int(pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"])


def ending_of(job: Any | None, name: str) -> Ended | None:
    if job is None or "deletionTimestamp" in job["metadata"]:
        return Ended("killed", f"Kubernetes Job {name} was deleted")
    for condition in _conditions(job, "True").values():
        if condition.get("reason") == "DeadlineExceeded":
            return Ended("killed", f"Kubernetes Job {name} ran out of time")
    return None


def host_of(pod: Any) -> Host:
    subject = f"pod {pod['metadata']['name']}"
    status = pod["status"]
    own_name = pod["spec"]["containers"][0]["name"]
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    own: Any = next((each for each in containers if each["name"] == own_name), {"state": {}})
    is_deleted = "deletionTimestamp" in pod["metadata"]
    still_runs = "running" in own["state"] and status["phase"] != "Failed"
    removed = State.STOPPING if still_runs else State.FAILED
    # The condition alone is only an intention, which Kubernetes may take back.
    disruption = _conditions(pod, "True").get("DisruptionTarget")
    if disruption and (is_deleted or status["phase"] == "Failed" or "terminated" in own["state"]):
        return Host(removed, _sentence(subject, disruption))
    if is_deleted:
        return Host(removed, f"{subject} was deleted")
    if end := own["state"].get("terminated"):
        if end["exitCode"] == 0:
            return Host(State.EXITED, f"{subject} has exited")
        how = f"{subject} exited with {end['exitCode']}"
        if end.get("reason") == "OOMKilled":
            return Host(State.FAILED, f"{how}: OOMKilled: {OUT_OF_MEMORY}")
        return Host(State.FAILED, _sentence(how, end))
    if status["phase"] == "Failed":
        return Host(State.FAILED, _sentence(f"{subject} failed", status))
    if own.get("started"):  # Its startup probe has found the sister listening.
        return Host(State.UP)
    if "running" in own["state"]:
        return Host(State.STARTING, f"{subject} runs, and its sister does not listen yet")
    if unscheduled := _conditions(pod, "False").get("PodScheduled"):
        return Host(State.BLOCKED, _sentence("Kubernetes cannot place the job", unscheduled))
    for container in containers:
        waiting = container["state"].get("waiting")
        if waiting and waiting.get("reason") not in ORDINARY_WAITS:
            state = State.FAILED if waiting.get("reason") in HOPELESS_WAITS else State.BLOCKED
            return Host(state, _sentence(subject, waiting))
    return Host(State.STARTING, f"{subject} is being created")


def host_without_pod(events: list[Any]) -> Host:
    """Only the Job's events tell that a quota or a policy refuses its pods."""
    if not events:
        return Host(State.STARTING, "Kubernetes has not yet created the pods")
    latest = max(events, key=lambda event: event.get("lastTimestamp") or "")
    return Host(State.BLOCKED, _sentence("Kubernetes cannot create a pod", latest))


def _conditions(item: Any, value: str) -> dict[str, Any]:
    conditions = item["status"].get("conditions", ())
    return {each["type"]: each for each in conditions if each["status"] == value}


def _sentence(subject: str, detail: Any) -> str:
    parts = (subject, detail.get("reason"), last_line(detail.get("message", "")))
    return ": ".join(part for part in parts if part)
