"""The calls that change the job's size, and the clusters of the hosts that it has grown by."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import trio

from tm import _clusters
from tm._clusters import ORCHESTRATORS
from tm._clusters.base import BatchCluster, Cancelled, Cluster, Ended, GpuShares, Way
from tm._clusters.where import Where
from tm._errors import TM_ENOTFOUND, TM_ESYSTEM, TMError, UsageError
from tm._files.hostlist import fold
from tm._limits import MAX_HOSTS, MAX_SLOTS
from tm._mother.calls.base import Handlers
from tm._mother.clients import Caller
from tm._mother.job import Job
from tm._mother.process.dialling import Dialler
from tm._mother.process.driver import Driver
from tm._mother.process.ending import Ending
from tm._mother.process.growth import Growth
from tm._mother.process.inbox import Inbox
from tm._mother.process.recorder import Recorder
from tm._mother.resizing import SHRUNK, Newcomer, Resizing
from tm._mother.tree.settings import host_settings
from tm._wire import calls
from tm._wire.calls import Grown, LostHost, Number, Outcome, Refusal
from tm._wire.launch import Leftovers
from tm._wire.orders import HostSettings
from tm._wire.schema import pack, unpack
from tm._wire.timing import Timing

if TYPE_CHECKING:
    from tm._wire.schema import Body


class Growing:
    """The `Listener` of every growth."""

    def __init__(
        self, job: Job, driver: Driver, inbox: Inbox, dialler: Dialler, recorder: Recorder
    ) -> None:
        self.left_behind: list[str] = []
        # Called when `Cluster.growths` has changed.
        self.on_change: Callable[[], None] = lambda: None
        self.resizing = Resizing(job, self._host_settings)
        self._job = job
        self._members = job.membership.members
        self._first = driver.cluster
        self._key = driver.key
        self._inbox = inbox
        self._dialler = dialler
        self._recorder = recorder
        # By number, from the start of each one's thread until it has been cleared away.
        self._growths: dict[int, Growth] = {}
        self._numbers = count(1)
        self._all_stopped: trio.Event | None = None
        self.handlers: Handlers = {
            calls.GrowJob: self._grow,
            calls.AddAllocation: self._add_allocation,
            calls.ShrinkJob: self._shrink,
        }
        job.on_parting.append(self._on_parting)
        job.on_loss.append(self._on_loss)
        job.on_resize.append(self._review_soon)
        job.membership.is_suspended = self._is_suspended
        job.is_lent = lambda host: self._allocation_of(host) is not None

    def resume(self) -> None:
        """After a takeover, once the cluster has been resumed and the members are as they were."""
        facts = self._first.growths
        numbers = [each["number"] for each in facts] + [member.growth for member in self._members]
        self._numbers = count(max(numbers) + 1)
        for each in facts:
            growth = self._new_growth(each["number"], self._cluster_for(each["where"]), None)
            growth.handle, growth.indexes = each["handle"], dict(each["indexes"])
            growth.asked_by = each["asked_by"]
            growth.resume(self._job.settings.id, self._key, each["remembered"])
            self._growths[growth.number] = growth
        if any(numbers):
            self.resizing.configure(range(len(self._members)))
        self.resizing.resume()
        self._review_soon()

    async def finish(self) -> None:
        """Returns once every growth's cluster is cleared away."""
        self._all_stopped = trio.Event()
        for growth in self._growths.values():
            growth.finish()
        if self._growths:
            await self._all_stopped.wait()

    def has_replaced_the_first_hosts(self) -> bool:
        """Never under Slurm or PBS, where she cannot outlive the job's first allocation."""
        first = [member for member in self._members if not member.growth]
        is_spent = len(self._members) > len(first) and all(member.lost for member in first)
        return is_spent and not isinstance(self._first, BatchCluster)

    def _host_settings(self, number: int) -> HostSettings:
        job, cluster = self._job, self._growths[number].cluster if number else self._first
        timing = Timing(job.settings.host_timeout)
        return host_settings(job.names, job.slots, timing, cluster, job.settings.order)

    def _present(self) -> set[str]:
        return {self._job.names[h] for h, member in enumerate(self._members) if not member.lost}

    def _hosts_of(self, growth: Growth) -> list[int]:
        """Without those that a later growth has taken back."""
        return [h for h in growth.indexes.values() if self._members[h].growth == growth.number]

    # Growing

    def _grow(self, caller: Caller, asked: calls.GrowJob, body: Body) -> None:
        self._job.check_open(even_if_suspended=True)
        for growth in self._growths.values():
            if growth.indexes and growth.asked_by == (caller.client.session, caller.id):
                growth.caller = caller
                self._on_joined(growth, list(growth.indexes.values()))
                return
        first, chosen = self._first.where, unpack(body)
        where = Where.read(first._asdict() | chosen | {"slots": chosen["slots"] or first.slots})
        present, remarks = self._present(), []
        if named := where.hosts:
            where = where._replace(hosts=[host for host in named if host[0] not in present])
            if there := fold(name for name, _ in named if name in present):
                remarks.append(f"the job has {there} already")
            if not where.hosts:
                raise UsageError(remarks[0])
            where = where._replace(nodes=None, exclude=[])
        if len(self._members) + (where.nodes or len(where.hosts or ())) > MAX_HOSTS:
            raise UsageError(f"a job may have {MAX_HOSTS:,} hosts")
        is_chosen = where.hosts or where.nodes
        # Only a process inside an allocation can start sisters there, so the caller does, under
        # the number that it gets here, and then calls `AddAllocation`.
        if asked.allocation and (asked.allocation == first.cluster or not is_chosen):
            exclude = [] if where.hosts else sorted(present)
            where = where._replace(cluster=asked.allocation, exclude=exclude, options=[])
            caller.succeed(Number(next(self._numbers)), pack(where._asdict()))
            return
        if not is_chosen and not isinstance(self._first, BatchCluster):
            raise UsageError("name hosts with -w or --hostfile, or say how many more with -N")
        awaited = (each.cluster.where.hosts or () for each in self._growths.values())
        taken = {*self._job.names, *(name for hosts in awaited for name, _ in hosts)}
        cluster = self._first.more(where, taken, present)
        growth = self._new_growth(next(self._numbers), cluster, caller)
        growth.remarks += remarks
        growth.start(self._job.settings.id, self._key)
        self._growths[growth.number] = growth

    def _cluster_for(self, fields: dict[str, Any]) -> Cluster:
        """A cluster that someone else has started, and that is to be resumed."""
        where = Where.read(fields)._replace(exclude=[])
        kind = _clusters.load(where.cluster)
        return kind(where) if issubclass(kind, BatchCluster) else self._first.more(where, (), ())

    def _new_growth(self, number: int, cluster: Cluster, caller: Caller | None) -> Growth:
        cluster.tag = _clusters.tag(number)
        return Growth(number, cluster, caller, self, self._inbox)

    def _add_allocation(self, caller: Caller, asked: calls.AddAllocation, body: Body) -> None:
        self._job.check_open(even_if_suspended=True)
        if asked.growth < 1 or asked.growth in self._growths:
            raise TMError("another mother superior has taken the job over meanwhile; try again")
        report = unpack(body)
        growth = self._new_growth(asked.growth, self._cluster_for(report["where"]), caller)
        growth.cluster.gpu_shares, growth.hosts = report["gpu_shares"], report["hosts"]
        growth.ways = {position: Way(*way) for position, way in report["ways"]}
        growth.failures, growth.remarks = dict(report["failures"]), list(report["remarks"])
        growth.resume(self._job.settings.id, self._key, report["remembered"])
        self._growths[growth.number] = growth
        self.on_started(growth)

    def on_submitted(self, growth: Growth) -> None:
        self._remember()

    def on_not_started(self, error: BaseException, growth: Growth) -> None:
        if growth.caller and isinstance(error, Cancelled):
            growth.caller.fail(TM_ESYSTEM, "the job ended meanwhile")
        elif growth.caller:
            ending = Ending.of_failure(error)
            growth.caller.fail(ending.code, str(ending.reason))

    def on_started(self, growth: Growth) -> None:
        if self._job.ending or growth.is_over:
            self.on_not_started(Cancelled(), growth)
            return
        newcomers = dict(self._newcomers(growth))
        done = partial(self._on_joined, growth)
        hosts = self.resizing.admit(list(newcomers.values()), growth.number, done)
        growth.indexes = dict(zip(newcomers, hosts, strict=True))
        self._remember()

    def _newcomers(self, growth: Growth) -> Iterator[tuple[int, Newcomer]]:
        job, where, present = self._job, growth.cluster.where, self._present()
        # The scheduler's names for hosts that were only counted need not differ from the job's.
        is_counted = not where.hosts and not isinstance(growth.cluster, BatchCluster)
        known = dict(zip(job.names, job.slots, strict=True))
        room, first_slot, resized = MAX_SLOTS - sum(job.slots), 0, []
        for position, (name, listed) in enumerate(growth.hosts):
            slots = where.slots or listed
            shares = _shares(growth.cluster.gpu_shares, first_slot, slots)
            first_slot += slots
            if position in growth.failures:
                continue
            while is_counted and name in known:
                name += f"-{len(known)}"
            if name in present:
                growth.failures[position] = "the job has it already"
            elif name not in known and slots > room:
                growth.failures[position] = f"a job may have {MAX_SLOTS:,} slots"
            else:
                room -= 0 if name in known else slots
                if known.setdefault(name, slots) != slots > 1:
                    resized.append(name)
                yield position, Newcomer(name, slots, growth.ways[position], shares)
        if resized:
            growth.remarks.append(f"{fold(resized)}: a host that is taken back keeps its slots")

    def _on_joined(self, growth: Growth, hosts: list[int]) -> None:
        failures = [Refusal(growth.hosts[at][0], why) for at, why in growth.failures.items()]
        lost = {host: why for host in hosts if (why := self._members[host].lost)}
        failures += [Refusal(self._job.names[host], why) for host, why in lost.items()]
        result = Grown([host for host in hosts if host not in lost], failures, growth.remarks)
        if caller := growth.caller:
            self._once_recorded(partial(caller.succeed, result))
        growth.caller = None
        self._review_soon()

    def _once_recorded(self, then: Callable[[], None]) -> None:
        if self._job.ending:
            then()
        else:
            self._job.journal.write_state(self._job.state, then)

    def _remember(self) -> None:
        growths = [each for each in self._growths.values() if each.remembered or each.handle]
        self._first.growths = [
            {
                "number": growth.number,
                "where": growth.cluster.where._asdict(),
                "asked_by": growth.asked_by,
                "handle": growth.handle,
                "indexes": list(growth.indexes.items()),
                "remembered": growth.remembered,
            }
            for growth in growths
        ]
        handles = [growth.handle for growth in growths if growth.handle]
        self._recorder.update(hostlist=fold(self._job.names), more_handles=handles)
        self.on_change()

    # Shrinking

    def _shrink(self, caller: Caller, asked: calls.ShrinkJob, _: Body) -> None:
        job, hosts = self._job, set(asked.hosts)
        job.check_open(even_if_suspended=True)
        if not all(0 <= host < len(self._members) for host in hosts):
            raise TMError("the job has no such host", TM_ENOTFOUND)
        if not any(m.state == "up" for host, m in enumerate(self._members) if host not in hosts):
            raise UsageError(f"no host would be left; `tm kill {job.settings.id}` ends the job")
        if caller.client.task and caller.client.host in hosts:
            caller.succeed(Outcome())  # Or it would wait for its own end.
            self.resizing.retire(hosts, SHRUNK, asked.now)
            return

        def done(leftovers: list[Leftovers]) -> None:
            unconfirmed = (host for host in sorted(hosts) if self._members[host].unconfirmed)
            lost = [LostHost(host, job.loss(host)) for host in unconfirmed]
            self._once_recorded(partial(caller.succeed, Outcome(leftovers=leftovers, lost=lost)))

        self.resizing.retire(hosts, SHRUNK, asked.now, done)

    def _allocation_of(self, host: int) -> Growth | None:
        growth = self._growths.get(self._members[host].growth)
        return growth if growth and isinstance(growth.cluster, BatchCluster) else None

    def _is_suspended(self, host: int) -> bool:
        growth = self._allocation_of(host)
        return growth.is_suspended if growth else self._job.is_held

    def has_suspects(self, growth: Growth) -> bool:
        return any(map(self._job.membership.is_suspect, list(growth.indexes.values())))

    def _on_parting(self, host: int) -> None:
        if self._allocation_of(host) and not self._job.ending:
            self.resizing.close([host], "its allocation has ended")

    def _on_loss(self, host: int) -> None:
        if (growth := self._allocation_of(host)) and not self._members[host].leaving:
            growth.inquire()
        elif self._first.where.cluster in ORCHESTRATORS:
            # What becomes of its items depends on why it has gone.
            (self._growths.get(self._members[host].growth) or self._first).inquire()
        self._review_soon()

    def on_host_failed(self, position: int, reason: str, growth: Growth) -> None:
        host = growth.indexes.get(position)
        if host is not None and self._members[host].growth == growth.number and not growth.is_over:
            self._job.membership.on_verdict(host, reason)

    def on_ended(self, ended: Ended, growth: Growth) -> None:
        if not self._job.ending:
            self.resizing.retire(self._hosts_of(growth), ended.reason, now=True)

    def _review_soon(self) -> None:
        self._job.before_idle[self] = self._finish_spent

    def _finish_spent(self) -> None:
        for growth in self._growths.values():
            # A scheduler may yet say that it has taken the lost hosts away, and so they have left.
            is_scheduled = growth.handle or isinstance(growth.cluster, BatchCluster)
            gone = ("left",) if is_scheduled else ("left", "lost")
            states = (self._members[host].state for host in self._hosts_of(growth))
            if not growth.caller and all(state in gone for state in states):
                growth.finish()

    def on_stopped(self, left_behind: str | None, growth: Growth) -> None:
        del self._growths[growth.number]
        for way in growth.ways.values():
            self._dialler.release(way)
        if left_behind:
            self.left_behind.append(left_behind)
        if self._all_stopped is None:
            self._remember()
        elif not self._growths:
            self._all_stopped.set()


def _shares(runs: GpuShares, first_slot: int, slots: int) -> list[list[int]]:
    """The GPUs of each slot of one host. No run begins in the middle of a host."""
    start, shares = max((run for run in runs if run[0] <= first_slot), default=(0, [[]]))
    return [shares[(first_slot + slot - start) % len(shares)] for slot in range(slots)]
