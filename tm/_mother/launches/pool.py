"""An executor's workers: a sweep that never runs out of items, which are all the same and read
stdin. So a worker starts wherever there is room, also where one has just died."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tm._mother.clients import Caller
from tm._mother.holdings import Lease
from tm._mother.job import Job
from tm._mother.launches.attempts import Attempts
from tm._mother.launches.backlog import Line
from tm._mother.launches.sweep import Sweep
from tm._mother.tree.origin import Gather, one_host
from tm._wire.calls import ItemEnd, Number, RetireWorker, RunPool, WorkerStarted
from tm._wire.launch import Command
from tm._wire.orders import Feed
from tm._wire.status import UNUSED

if TYPE_CHECKING:
    from tm._wire.schema import Body


class Pool(Sweep):
    def __init__(self, job: Job, caller: Caller, asked: RunPool, body: Body) -> None:
        super().__init__(job, caller, asked.sweep, body)
        self._account, self._origin = job.account, job.origin
        self._membership = job.membership
        self._tell_client = caller.tell
        self._argv = asked.argv
        self._workers: dict[int, tuple[Attempts, int]] = {}  # by rank, with their hosts
        self._next_rank = 0
        self._has_candidate = False  # One more worker always waits for room.
        self._is_stalled = False  # No open host could take another.

    def serve(self) -> bool:
        if not (self._has_candidate or self._is_stalled):
            self._has_candidate = True
            self.add([Command(self._next_rank, self._argv)])
            self._next_rank += 1
        if not (is_served := super().serve()) and self._workers:
            # It always wants one more, so whatever was kept for it would be kept for ever.
            self.stop_reserving()
        return is_served

    def start(self, line: Line, lease: Lease) -> Attempts:
        rank, host = line.commands[0].rank, lease.holdings[0].host
        self._has_candidate = False
        worker = super().start(line, lease)
        self._workers[rank] = (worker, host)
        self._tell_client(WorkerStarted(rank, worker.job.names[host]))
        return worker

    def refuse(self, command: Command, why: str | None) -> None:
        """That is the pool's end, but not while its last workers finish their calls."""
        self._has_candidate, self._is_stalled = False, True
        if not self._workers:
            super().refuse(command, why)

    def feed(self, caller: Caller, rank: int | None, data: Body) -> None:
        def done(gather: Gather) -> None:
            caller.succeed(Number(len(gather.answers)))

        if rank not in self._workers:
            caller.succeed(Number(0))
            return
        worker, host = self._workers[rank]
        self._origin.scatter(Feed(worker.base), [one_host(host)], data, done if caller.id else None)

    def dismiss(self) -> None:
        for worker, host in self._workers.values():
            self._origin.scatter(Feed(worker.base), [one_host(host)])
        self.mark_ending("cancelled")

    def hosts_changed(self, host: int) -> None:
        self._is_stalled = False
        super().hosts_changed(host)
        if host in self._account.closed:
            for rank, (_, its_host) in self._workers.items():
                if its_host == host:
                    self._tell_client(RetireWorker(rank))

    def attempted(self, command: Command, end: ItemEnd, hosts: Sequence[int]) -> None:
        def report() -> None:
            del self._workers[command.rank]
            self._is_stalled = False
            self.report(end)
            self._account.wake()

        # The client deals the worker's calls out again.
        self._membership.once_stopped(hosts, report)

    def evicted(self, command: Command, end: ItemEnd, hosts: Sequence[int]) -> None:
        self.attempted(command, end.replace(error="its host left the job"), hosts)

    def put_back(self, command: Command) -> None:
        worker, host = self._workers[command.rank]
        name = worker.job.names[host]
        end = ItemEnd(command.rank, name, None, UNUSED, None, None, None, None, False)
        self.evicted(command, end, ())
