"""What a cluster type provides: sisters running on hosts, and a way to each.

One thread of mother superior's process, on the machine where the job was made, drives it:

    __init__   checks the options; also runs in the client, so that wrong usage starts nothing
    start      gets `tm-sister` listening on every host
    poll       about once a second until the job ends
    stop       after the sisters were told to exit, or after `start` failed or was interrupted

A later mother superior calls `revived` and `resume` in place of the first two. Hosts that the job
grows by have a cluster of their own, from `more`, which has the same life in another thread.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, Protocol

from tm._clusters.where import Where
from tm._errors import UsageError
from tm._wire.launch import Propagated

# Which of its host's GPUs each slot has. An entry is a first slot and a list of shares, which
# repeats until the next entry's slot. A share is positions among the host's GPUs, counted round
# and round; an empty one is all of them.
GpuShares = list[tuple[int, list[list[int]]]]

# The launchers of an outer MPI job must not be mistaken for ours.
OUTER_MPI = ("PMI_*", "PMIX_*")


class Way(NamedTuple):
    """How to reach a sister."""

    label: str
    # "IP:PORT", numeric.
    addresses: list[str]
    # A command whose stdin and stdout, one socket, reach its port.
    tunnel: list[str] | None = None
    # Descriptors to read and to write, on which it awaits TLS. They serve for one link, and
    # whoever is handed them closes them.
    stream: tuple[int, int] | None = None
    # Only other sisters may dial the addresses. From here they lead nowhere, or to a stranger.
    is_inside: bool = False
    # Nobody is to dial the addresses, which only tell tasks where the host is.
    is_walled: bool = False
    # A tunnel that carries none of the job's traffic, and serves only to dismiss the sister.
    last_resort: list[str] | None = None

    def addresses_from_here(self) -> list[str]:
        return [] if self.is_inside or self.is_walled else self.addresses

    def is_bridged(self) -> bool:
        """Whether the tunnel is a login to `tm-sister bridge`, which says if the sister is dead."""
        return bool(self.tunnel and self.tunnel[1:2] == ["bridge"])

    def refusal_is_proof(self, has_connected: bool) -> bool:
        """Whether the sister is dead if its addresses refuse a connection. A firewall refuses
        too, so where the host itself can be asked, only that counts."""
        return has_connected and not self.is_bridged()

    @classmethod
    def restored(cls, stored: Iterable[Any]) -> Way:
        fields: list[Any] = [list(it) if isinstance(it, tuple) else it for it in stored]
        return cls(*fields)


class Ended(NamedTuple):
    """The scheduler ended the job."""

    state: str  # "killed" (cancelled, or out of time), "failed" or "lost"
    reason: str
    # If the scheduler has itself sent the tasks TERM: how long we may leave them to their handlers.
    grace: float | None = None


class Progress(Protocol):
    """How a cluster tells mother superior what is happening, from the thread that drives it."""

    def pending(self, reason: str) -> None:
        """The job waits for the scheduler. Call it each time round a waiting loop.

        It raises `Cancelled` if the job was killed meanwhile, or its owner has gone.
        """

    def starting(self, answered: int, total: int) -> None:
        """Sisters are starting. Call it each time round a waiting loop; raises as `pending`."""

    def submitted(self, handle: str) -> None:
        """Records the scheduler's name for the job, as `Cluster.cancel` takes it."""

    def warn(self, text: str) -> None:
        """Tells whoever is making the job of something that does not stop it."""

    def named(self, hosts: list[tuple[str, int]]) -> None:
        """Unique names, and slots before `--slots`, by host index. Once, before the two below."""

    def enrolled(self, host: int, way: Way) -> None:
        """This host's sister listens."""

    def failed(self, host: int, reason: str) -> None:
        """This host's sister will never listen, or has died. `reason` says what to do about it."""


class Cancelled(BaseException):
    """The job was killed before it had started."""


class Cluster(ABC):
    """Its attributes hold from `Progress.named` on."""

    # Whether `--export` defaults to `all`.
    exports_environment = False
    # None where tasks get all of the caller's limits.
    propagated: Propagated | None = None
    # Whether each host is a container with a file system of its own.
    has_containers = False
    # How many seconds sisters keep their tasks without mother superior.
    orphan_patience = 0.0
    # These six are explained at `tm._wire.orders.HostSettings`.
    grace_after_term: float | None = 2.0
    term_reaches_tasks = False
    dropped: tuple[str, ...] = ()
    spared: tuple[str, ...] = ()
    pinned: tuple[str, ...] = ()
    added: dict[str, str]
    # What a TERM to mother superior means, if the scheduler leaves it to her to warn some hosts.
    sent_term: Ended | None = None
    # Sets one growth's sisters, and what the scheduler calls them, apart from the job's others.
    tag = ""

    def __init__(self, where: Where) -> None:
        self.where = where
        self.added = {}
        self.gpu_shares: GpuShares = []
        # The order of the slots, as a host file's lines. Without any they go host by host.
        self.slot_order: list[tuple[str, int]] = []
        # Under OpenPBS only: the threads of each slot, for the hosts whose chunks differ in that.
        self.threads: dict[str, list[int]] | None = None
        # What is remembered of the job's growths. Mother superior replaces it as they change.
        self.growths: list[dict[str, Any]] = []

    def more(self, where: Where, taken: Collection[str], present: Collection[str]) -> Cluster:
        """A cluster for the `hosts` of `where`, or else for `nodes` more. The job has `taken` some
        names, and has the `present` ones still."""
        return type(self)(where)

    def label_options(self) -> list[str]:
        return ["--label-prefix", f"{self.tag}."] if self.tag else []

    def untagged(self, label: str | None) -> str:
        return (label or "").removeprefix(f"{self.tag}." if self.tag else "")

    def remembered(self) -> dict[str, Any]:
        """What `resume` needs, as plain values. It holds from the return of `start`."""
        return {"added": self.added, "grace": self.grace_after_term, "growths": self.growths}

    @classmethod
    def revived(cls, where: Where, remembered: dict[str, Any]) -> Cluster:
        """One to `resume`. Files that the options name may have changed or gone by now."""
        return cls(where)

    def resume(self, job: str, key: bytes, remembered: dict[str, Any], progress: Progress) -> None:
        """Takes the place of `start`, perhaps on another machine. It starts and reports
        nothing, and does not block."""
        self.added, self.grace_after_term = remembered["added"], remembered["grace"]
        self.growths = list(remembered["growths"])

    def inquire(self) -> None:  # noqa: B027
        """There is a sign that the scheduler has ended the job, so `poll` is to find out soon."""

    @abstractmethod
    def start(self, job: str, key: bytes, progress: Progress) -> None:
        """Returns when every host has enrolled or failed; TMError if the job cannot start."""

    def poll(self, progress: Progress) -> Ended | None:
        """Reports hosts that have failed since, and whether the scheduler ended the job."""
        return None

    def is_suspended(self) -> bool:
        """Whether the scheduler has stopped the sisters. Asked only while none of them answers."""
        return False

    def looks_suspended(self) -> bool:
        """The same, as far as can be seen without asking anyone. Asked at every `poll`."""
        return False

    def explain_losses(self) -> Ended | None:
        """After `stop`: why hosts may have gone, if the scheduler kills them unannounced."""
        return None

    def was_killed(self) -> Ended | None:
        """Once `explain_losses` has: whether the allocation was killed, and did not end by itself.
        It may take seconds, and raise TMError."""
        return None

    def hosts_python(self) -> str | None:
        """The interpreter with which the first host may run a deputy. There is no need for one
        where mother superior shares the hosts' fate."""
        return None

    @abstractmethod
    def stop(self) -> Ended | None:
        """Returns when all that `start` made is gone, saying if the scheduler ended the job."""

    @classmethod  # noqa: B027
    def cancel(cls, handle: str) -> None:
        """Removes a job from the scheduler, from any process. A job that is gone is no error."""


class BatchCluster(Cluster):
    """A cluster whose `start` needs an allocation.

    Outside one, mother superior submits another as a batch job and hands the record over,
    so that the job does not depend on a process on the login node.
    """

    exports_environment = True
    propagated = Propagated((), False)

    def more(self, where: Where, taken: Collection[str], present: Collection[str]) -> Cluster:
        raise UsageError(
            f"a {where.cluster} job grows by another allocation: run `tm grow` inside that"
        )

    @abstractmethod
    def submit(self, job: str, argv: list[str], log: str) -> str:
        """Queues `argv` as a batch job that writes its output to `log`; returns its handle."""

    @abstractmethod
    def queued(self, handle: str) -> str | Ended | None:
        """Why the batch job is waiting; or None while it runs; or how it ended."""
