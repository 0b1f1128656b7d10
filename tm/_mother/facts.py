"""What mother superior decides or is told, and a successor could not work out from the tasks."""

from __future__ import annotations

from tm._wire.calls import FailedAttempt, RunLaunch
from tm._wire.schema import Message, Record, pack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Kinds of launch. The first two belong to a client, and end with the mother superior that it used.
OWNED, HELPER, SPAWNED, SUBMITTED = range(4)


class Descriptor(Record):
    """Of a launch. A client that asks again is known by its `session` and `call`."""

    kind: int
    parent: int = 0
    session: int = 0
    call: int = 0
    # As in `RunSweep`.
    log_token: int = 0


OWNED_LAUNCH, HELPER_LAUNCH = pack(Descriptor(OWNED)), pack(Descriptor(HELPER))


class Fact(Message): ...


class ValuePublished(Fact, tag=210):
    task: int
    name: bytes
    value: bytes


class SuspensionSet(Fact, tag=211):
    is_suspended: bool


class EndDecided(Fact, tag=212):
    state: str
    exit_status: int
    reason: str | None
    grace: float


class OrderKept(Fact, tag=213):
    # A `JobOrder`.
    order: object
    is_batch_script: bool


class ClusterKept(Fact, tag=214):
    remembered: dict[str, Any]


class LaunchKept(Fact, tag=216):
    """What was submitted, if it may have to start again."""

    asked: RunLaunch
    body: bytes


class AttemptFailed(Fact, tag=217):
    base: int
    failure: FailedAttempt


class TaskKilled(Fact, tag=229):
    """With `tm kill`, so that an exit with 0 does not mean that its work is done."""

    task: int


class EndReached(Fact, tag=215):
    """What the header is to say. The sisters are dismissed next."""

    state: str
    exit_status: int
    reason: str | None
