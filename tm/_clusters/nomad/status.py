"""What Nomad's allocations and evaluations mean for a job's hosts."""

from __future__ import annotations

from typing import Any

from tm._clusters.nomad.specification import LABEL
from tm._clusters.orchestrated.cluster import Host, State
from tm._wire.status import OUT_OF_MEMORY


def host_of(allocation: Any | None) -> Host:
    if allocation is None:
        return Host(State.FAILED, "Nomad no longer has its allocation")
    status = allocation["ClientStatus"]
    subject = f"allocation {allocation['ID'][:8]} on {allocation['NodeName']}"
    events = (allocation["TaskStates"] or {}).get(LABEL, {}).get("Events") or []
    if allocation["DesiredStatus"] != "run":
        state = State.STOPPING if status == "running" else State.FAILED
        return Host(state, f"{subject} was stopped: {allocation['DesiredDescription']}")
    if status == "running":
        return Host(State.UP)
    if status == "complete":
        return Host(State.EXITED, f"{subject} has exited")
    if status == "pending":
        doing = events[-1]["DisplayMessage"] if events else "not yet received"
        return Host(State.STARTING, f"{subject} is starting: {doing}")
    # The last events only say that Nomad gave up; the cause comes before them.
    causes = [event for event in events if _is_cause(event["Type"])]
    if causes and (causes[-1].get("Details") or {}).get("oom_killed") == "true":
        return Host(State.FAILED, f"{subject} is {status}: {OUT_OF_MEMORY}")
    cause = causes[-1]["DisplayMessage"] if causes else allocation["ClientDescription"]
    return Host(State.FAILED, f"{subject} is {status}: {' '.join(cause.split())}")


def _is_cause(event_type: str) -> bool:
    return event_type == "Terminated" or "Fail" in event_type


def unplaced_host(evaluations: list[Any]) -> Host:
    failures = [evaluation for evaluation in evaluations if evaluation.get("FailedTGAllocs")]
    if not failures:
        return Host(State.STARTING, "Nomad has not yet evaluated the job")
    metrics = max(failures, key=lambda failure: failure["ModifyIndex"])["FailedTGAllocs"][LABEL]
    reasons = [
        f"{wording.format(what)} on {count} of {metrics['NodesEvaluated']} nodes"
        for field, wording in (
            ("ConstraintFiltered", "constraint {} is not met"),
            ("DimensionExhausted", "{} is exhausted"),
        )
        for what, count in (metrics[field] or {}).items()
    ]
    reasons += [f"quota {quota}" for quota in metrics["QuotaExhausted"] or ()]
    why = "; ".join(reasons) or "no node is ready in its datacenters and node pool"
    return Host(State.BLOCKED, f"Nomad cannot place the job: {why}")
