"""Makes a checkpoint with each batch that goes to the record, and lets the hosts forget what it
takes in once it is stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Protocol

from tm._mother.facts import Fact
from tm._mother.job import Job
from tm._mother.launches.runs import Submitted
from tm._mother.takeover.saved import Checkpoint, Launched, Roster, SavedHost, SavedSubmission
from tm._mother.tree.members import Member
from tm._mother.tree.origin import one_host
from tm._mother.tree.routes import restrict
from tm._wire.calls import TaskGroup
from tm._wire.schema import pack
from tm._wire.takeover import Brief, Settle

# Hosts that ask to be acknowledged within this time share a checkpoint.
GATHER_ACKNOWLEDGEMENTS = 0.02
# The fields of a `Member` that a successor finds out for herself.
PASSING = {"way", "parent", "attempt", "is_linked", "has_joined"}
BRIEF_PIECE = 16 << 20


class Store(Protocol):
    def checkpoint(self, packed: bytes, to_disk: bool, then: Callable[[], None]) -> None:
        """Appends it behind all that the record has been given. With `to_disk`, all of that must
        survive the machine's crash before `then` is called."""


def _saved_host(member: Member) -> SavedHost:
    way = member.way and member.way._replace(stream=None)
    return SavedHost(way, {name: it for name, it in vars(member).items() if name not in PASSING})


class Checkpointer:
    def __init__(
        self,
        job: Job,
        store: Store,
        wall_clock: Callable[[], float],
        repeats: Counter[tuple[int, int]] | None = None,
    ) -> None:
        self.submitted: Submitted | None = None
        # Until the job has started, no successor could do anything with it.
        self.is_started = False
        # Called with the roster of each checkpoint that has one.
        self.on_roster: Callable[[Roster], None] = lambda roster: None
        self._job = job
        self._store = store
        self._wall_clock = wall_clock
        self._repeats = repeats
        self._received: list[int] = []
        self._launches: list[Launched] = []
        self._facts: list[bytes] = []
        self._has_roster = False
        self._asking: set[int] = set()  # hosts that wait to be acknowledged
        # By host: the pid of the sister that has been told to outlive us.
        self._settled: dict[int, int | None] = {}
        self._briefed: int | None = None  # how many bytes the first host has for a deputy
        job.note_launch, job.note_fact = self._note_launch, self.note_fact
        job.origin.before_acknowledging = self._on_asking
        job.journal.on_batch = self._checkpoint
        # A checkpoint that takes the host's word in must also say that the host is parting.
        job.on_parting.append(lambda _: job.journal.note_hosts())

    def _note_launch(self, base: int, size: int, descriptor: bytes) -> None:
        self._launches.append(Launched(base, size, descriptor))

    def note_fact(self, fact: Fact) -> None:
        self._facts.append(pack(fact))
        self._job.journal.write_soon()

    def brief_deputy(self, start: bytes) -> None:
        """Gives the first host this, and from now on every checkpoint."""
        self._briefed = 0
        self._brief(start)

    def _brief(self, data: bytes) -> None:
        if self._briefed is None:
            return
        for at in range(0, len(data), BRIEF_PIECE):
            piece = data[at : at + BRIEF_PIECE]
            self._job.origin.scatter(Brief(self._briefed), [one_host(0)], piece)
            self._briefed += len(piece)

    def _on_asking(self, host: int) -> None:
        if not self._asking:
            self._job.network.call_later(GATHER_ACKNOWLEDGEMENTS, self._job.journal.write_changes)
        self._asking.add(host)

    def _checkpoint(self, tasks: Sequence[int], listed: Sequence[TaskGroup], hosts: bool) -> None:
        job, table = self._job, self._job.table
        if not self.is_started:
            return
        received, before = list(job.origin.received), self._received
        errors = job.tasks.errors
        # The record does not hear of those that only wait on their hosts.
        launched = (range(each.base, each.base + each.size) for each in self._launches)
        waiting = set(chain.from_iterable(launched)).difference(tasks)
        checkpoint = Checkpoint(
            roster=self._roster() if hosts or not self._has_roster else None,
            received=[
                (host, count)
                for host, count in enumerate(received)
                if host >= len(before) or count != before[host]
            ],
            launches=self._launches,
            listed=[*listed, *table.groups(waiting)],
            unlisted=[table.row(task) for task in tasks if not table.is_listed(task)],
            errors=[(task, errors[task]) for task in tasks if task in errors] if errors else (),
            draining=sorted(job.tasks.draining),
            next_task=len(table),
            facts=self._facts,
            submission=self._submission(),
            repeats=[(*key, count) for key, count in (self._repeats or {}).items()],
        )
        asking, self._asking = self._asking, set()
        self._received, self._launches, self._facts, self._has_roster = received, [], [], True

        def stored() -> None:
            for host in asking:
                job.origin.acknowledge(host, received[host])
            if checkpoint.roster:
                self._settle_newcomers()

        if checkpoint.roster:
            self.on_roster(checkpoint.roster)
        packed = pack(checkpoint)
        self._brief(packed)
        self._store.checkpoint(packed, bool(asking), stored)

    def _roster(self) -> Roster:
        job = self._job
        hosts = list(map(_saved_host, job.membership.members))
        return Roster(job.settings, job.host_settings, job.fanout, hosts)

    def _submission(self) -> SavedSubmission | None:
        if not self.submitted:
            return None
        launch = self.submitted.latest()
        deadline, left = launch.clock(self._wall_clock())
        endings = (launch.status, launch.ending, launch.culprit, launch.abort_reason)
        return SavedSubmission(
            launch.rules,
            launch.base,
            launch.size,
            *endings,
            sorted(launch.stopped),
            deadline,
            left,
            launch.told(),
            launch.is_joined,
        )

    def _settle_newcomers(self) -> None:
        job = self._job
        pids = {host: each.pid for host, each in enumerate(job.membership.members) if not each.lost}
        new = [host for host, pid in pids.items() if pid and self._settled.get(host) != pid]
        self._settled = pids
        if new and not job.ending:
            job.origin.scatter(Settle(), restrict(job.everyone, new))
