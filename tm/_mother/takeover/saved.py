"""What a checkpoint holds. All but the first hold only what has changed."""

from __future__ import annotations

from collections.abc import Sequence

from tm._wire.calls import JobSettings, TaskGroup, TaskRow
from tm._wire.launch import Rules
from tm._wire.orders import HostSettings
from tm._wire.schema import Record


class SavedHost(Record):
    # The fields of its `Way` that outlast a process, or None if it never started.
    way: Sequence[object] | None
    # Those of its `Member`, by name.
    member: dict[str, object]


class Roster(Record):
    settings: JobSettings
    for_hosts: HostSettings
    fanout: int
    hosts: Sequence[SavedHost]


class Launched(Record):
    base: int
    size: int
    descriptor: bytes


class SavedSubmission(Record):
    """Of its latest attempt."""

    rules: Rules
    base: int
    size: int
    status: int
    ending: str | None
    culprit: int | None
    abort_reason: str | None
    stopped: Sequence[int]
    # By the wall clock, which goes on without her; or while it is suspended, the seconds left.
    deadline: float | None
    seconds_left: float | None
    # During a takeover: the tasks that have exited because they were told to.
    told: Sequence[int]
    is_joined: bool


class Checkpoint(Record):
    roster: Roster | None
    # Pairs of a host and how many of its pushes this takes in.
    received: Sequence[tuple[int, int]]
    launches: Sequence[Launched]
    listed: Sequence[TaskGroup]
    unlisted: Sequence[TaskRow]
    # Pairs of a task and why it could not start, or was lost.
    errors: Sequence[tuple[int, str]]
    # Tasks that have exited, and whose output has not ended.
    draining: Sequence[int]
    next_task: int
    facts: Sequence[bytes]
    submission: SavedSubmission | None
    # Triples of a task, a stream and a count: see `Repeats`.
    repeats: Sequence[tuple[int, int, int]]


def without_tasks(roster: Roster, facts: Sequence[bytes]) -> Checkpoint:
    """One from which a successor can reach the hosts, and knows nothing of what they run."""
    return Checkpoint(roster, (), (), (), (), (), (), 0, facts, None, ())
