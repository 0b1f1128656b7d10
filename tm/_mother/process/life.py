"""The trio program. It joins the job to her links, her record and her cluster, and takes it through
its steps in order:

    on_named     the cluster names the hosts, and the job is made; or else it is taken over
    on_enrolled  each sister answers, and is linked
    _on_start    all have joined, and a submitted launch begins
    _open        clients are let in, and the header says that the job runs
    _clear_away  it is over, and the sisters, the record and the cluster are seen to
"""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable
from functools import partial

import trio

from tm._clusters.base import BatchCluster, Ended, Way
from tm._errors import TMError
from tm._files.hostlist import fold
from tm._mother.assembly import Assembly
from tm._mother.facts import ClusterKept, EndReached, OrderKept
from tm._mother.job import Job
from tm._mother.process import keeper
from tm._mother.process.charge import Charge
from tm._mother.process.closing import Closing
from tm._mother.process.driver import Driver
from tm._mother.process.ending import Ending
from tm._mother.process.entrance import Entrance
from tm._mother.process.founding import new_job
from tm._mother.process.growing import Growing
from tm._mother.process.inheritance import Inheritance
from tm._mother.process.links import Links
from tm._mother.process.log import LogService
from tm._mother.process.owner import printed_lines
from tm._mother.process.patience import Patience
from tm._mother.process.recorder import Recorder
from tm._mother.process.submission import Submission
from tm._mother.takeover.checkpointer import Checkpointer
from tm._mother.takeover.saved import Roster, without_tasks
from tm._native.core import Core
from tm._wire.calls import Counters, EndJob, GetCounters, ReadLog
from tm._wire.orders import SentTerm
from tm._wire.schema import pack
from tm._wire.takeover import Forgot
from tm._wire.timing import Timing


def _both(handler: Callable[..., object], action: Callable[[], None]) -> Callable[..., None]:
    def both(*arguments: object) -> None:
        handler(*arguments)
        action()

    return both


class Life:
    """The `Listener` of the inbox."""

    def __init__(self, charge: Charge, core: Core, driver: Driver) -> None:
        self._charge = charge
        self._core = core
        self._driver = driver
        self._cluster = driver.cluster
        self._links = Links(core)
        progress = charge.progress
        self._recorder = Recorder(
            progress.writer, progress.writing, printed_lines(charge), self._links.settle
        )
        self._closing = Closing(charge, driver, self._links, self._recorder)
        self._recorder.on_cancel = self._closing.on_unwanted
        # These come with the job. Only a kept one has a checkpointer.
        self._job: Job | None = None
        self._entrance: Entrance | None = None
        self._growing: Growing | None = None
        self._checkpointer: Checkpointer | None = None
        self._submission: Submission | None = None
        self._cluster_kept = charge.inheritance.latest(ClusterKept) if charge.inheritance else None
        self._has_all_enrolled = self._is_start_put_off = False
        self._is_cluster_stopped = trio.Event()

    async def run(self) -> Ending:
        self._core.set_heartbeat(Timing(self._cluster.where.host_timeout).heartbeat)
        async with trio.open_nursery() as self._nursery:
            for task in (self._links.run, self._recorder.run, self._read_inbox):
                self._nursery.start_soon(task)
            if self._charge.inheritance:
                self._take_over(self._charge.inheritance)
            await self._closing.is_over.wait()
            await self._clear_away()
            self._nursery.cancel_scope.cancel()
        return self._ending()

    async def _read_inbox(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._charge.inbox.fd)
            self._charge.inbox.deliver(self)
            self._links.settle()

    # Putting the job together

    def on_named(self, hosts: list[tuple[str, int]]) -> None:
        if self._closing.is_over.is_set():
            return
        job = new_job(self._charge, self._cluster, hosts, self._links, self._recorder)
        assembly = Assembly(job)
        self._serve(assembly)
        if launch := self._charge.order.launch:
            self._submission = Submission(job, assembly.launches, launch)
        job.on_start.append(partial(self._on_start, job))

    def _take_over(self, inheritance: Inheritance) -> None:
        history, links = inheritance.history, self._links
        links.dialler.has_route = self._cluster.where.cluster == "local"
        whereabouts = (socket.gethostname(), os.getpid())
        assembly = Assembly.recover(
            history, inheritance.term, links, self._recorder, time.time, whereabouts
        )
        job, recovery = assembly.job, assembly.recovery
        self._serve(assembly)
        # The launcher's messages, which tell of the allocation's end, went to the first of us.
        job.origin.on_push[SentTerm] = lambda *_: self._driver.inquire()
        assert self._checkpointer and self._growing and recovery
        self._write_memo(job, history.roster)
        inheritance.free_checkpoints()
        self._checkpointer.submitted = recovery.submitted
        self._has_all_enrolled = True
        self._open(job, state=job.state)
        if end := next((fact for fact in history.facts if isinstance(fact, EndReached)), None):
            # Only the clearing away is left, and a host that has gone is no loss.
            self._recorder.are_hosts_final = True
            self._closing.fail(Ending(end.state, end.exit_status, end.reason))
        recovery.on_settled.append(self._growing.resume)

        def on_settled() -> None:
            self._recorder.update(state=job.state)
            # The host had the only copy of what had not fitted the disk.
            if inheritance.was_behind and recovery.has_lost_a_host():
                self._recorder.update(incomplete=True)

        recovery.on_settled.append(on_settled)
        links.settle()

    def _serve(self, assembly: Assembly) -> None:
        """Gives the job, which does no I/O, all that does."""
        job, handlers, links, charge = assembly.job, assembly.handlers, self._links, self._charge
        self._job, self._recorder.names = job, job.names
        log = LogService(charge.registry, charge.order.id, self._nursery, links.settle)
        handlers[ReadLog] = log.handle
        handlers[GetCounters] = lambda caller, *_: caller.succeed(Counters(*self._core.counters()))
        handlers[EndJob] = _both(handlers[EndJob], self._recorder.hurry)
        self._growing = Growing(job, self._driver, charge.inbox, links.dialler, self._recorder)
        self._growing.on_change = partial(self._note_cluster, job)
        handlers |= self._growing.handlers
        patience = Patience(job, self._driver)

        def on_idle() -> None:
            job.flush()
            patience.review()

        links.greeter, links.on_idle = assembly.switchboard, on_idle
        job.membership.is_excused = patience.hosts_may_be_waiting
        self._entrance = Entrance(job, self._core, self._recorder)
        job.on_hosts_changed = self._entrance.review
        self._closing.watch(job, self._growing)
        if charge.order.is_shared:
            job.tasks.add_script(self._recorder.await_printing)
        if job.is_kept:
            self._provide_for_a_successor(job)

    def _provide_for_a_successor(self, job: Job) -> None:
        inheritance = self._charge.inheritance
        repeats = inheritance.history.repeats if inheritance else None
        self._checkpointer = Checkpointer(job, self._recorder, time.time, repeats)
        job.membership.on_superseded = self._recorder.on_superseded = keeper.step_down
        note_gap = partial(self._recorder.update, incomplete=True)
        job.origin.on_push[Forgot] = _both(job.origin.on_push[Forgot], note_gap)
        self._checkpointer.on_roster = partial(self._write_memo, job)
        if job.host_settings.deputy:
            earlier = inheritance.checkpoints if inheritance else []
            self._checkpointer.brief_deputy(b"".join([pack(self._charge.key), *earlier]))

    def _note_cluster(self, job: Job) -> None:
        if job.is_kept:
            self._cluster_kept = ClusterKept(self._cluster.remembered())
            job.note_fact(self._cluster_kept)

    def _order_kept(self) -> OrderKept:
        return OrderKept(self._charge.order.replace(launch=None), self._charge.is_batch_script)

    def _write_memo(self, job: Job, roster: Roster) -> None:
        from tm._mother.process.memo import Outline

        charge = self._charge
        assert charge.memo and self._cluster_kept
        checkpoint = without_tasks(roster, [pack(self._order_kept()), pack(self._cluster_kept)])
        header = dict(charge.progress.writer.header)
        charge.memo.write(Outline(job.origin.term, charge.key, header, pack(checkpoint)))

    # The start. A host's number may since have passed to a growth, whose own cluster speaks for it.

    def on_enrolled(self, host: int, way: Way) -> None:
        if self._job and not self._job.membership.members[host].growth:
            self._job.membership.enrol(host, way)

    def on_host_failed(self, host: int, reason: str) -> None:
        job = self._job
        if job and not self._closing.is_over.is_set() and not job.membership.members[host].growth:
            job.membership.on_verdict(host, reason)

    def on_all_enrolled(self) -> None:
        if (job := self._job) and not self._has_all_enrolled:
            self._has_all_enrolled = True
            job.membership.close_enrolment()
            if self._is_start_put_off:
                self._on_start(job)

    def _on_start(self, job: Job) -> None:
        # The first checkpoint must have all that a successor needs of the cluster.
        if job.is_kept and not self._has_all_enrolled:
            self._is_start_put_off = True
            return
        job.note_fact(self._order_kept())
        self._note_cluster(job)
        if self._submission:
            self._submission.start(partial(self._on_submitted, job))
        else:
            self._open(job)

    def _on_submitted(self, job: Job, error: TMError | None, **header: object) -> None:
        if error:
            self._closing.fail(Ending.of_failure(error))
            return
        if self._checkpointer and self._submission:
            self._checkpointer.submitted = self._submission.launch
        self._open(job, **header)

    def _open(self, job: Job, **header: object) -> None:
        assert self._entrance
        # A batch job's owner is elsewhere, and is heard of only through the record.
        if not self._charge.is_batch_script:
            self._recorder.on_cancel = None
        # A batch job's allocation can be reached from outside, so its clients need no sister.
        contact = self._entrance.open(has_own_port=isinstance(self._cluster, BatchCluster))
        if self._checkpointer:
            self._checkpointer.is_started = True
        job.journal.write_changes()
        mother = {"host": job.settings.mother_host, "pid": job.settings.mother_pid}
        fields = {"state": "running", "reason": None, "hostlist": fold(job.names), **header}
        tell_creator = self._charge.progress.running
        self._recorder.update(tell_creator, contact=contact, mother=mother, **fields)

    def on_suspension(self, is_suspended: bool) -> None:
        if self._job:
            self._job.set_held(is_suspended)

    # The end

    def on_cluster_failed(self, error: BaseException) -> None:
        self._closing.fail(Ending.of_failure(error))

    def on_unwanted(self, reason: str | None) -> None:
        self._closing.on_unwanted(reason)

    def on_scheduler_ended(self, ended: Ended) -> None:
        self._closing.on_scheduler_ended(ended)

    def on_signal(self, number: int) -> None:
        self._closing.on_signal(number)

    def on_cluster_stopped(self) -> None:
        self._is_cluster_stopped.set()

    def _ending(self) -> Ending:
        return self._closing.ending(self._checkpointer.submitted if self._checkpointer else None)

    async def _clear_away(self) -> None:
        if job := self._job:
            if self._checkpointer:
                ending = self._ending()
                job.note_fact(EndReached(ending.state, ending.exit_status, ending.reason))
            job.journal.note_hosts()
            job.journal.write_changes()
            if self._checkpointer:
                if not self._charge.progress.is_running:
                    self._recorder.hurry()  # Its creator is waiting.
                # The hosts may not go while they hold the only copy of the last output and exits.
                await self._recorder.drain()
            job.membership.say_goodbye()
            self._links.cancel_timers()
            self._links.on_idle = lambda: None
            self._links.flush()
            if self._closing.unconfirmed():
                from tm._mother.process.dismisser import hand_over

                charge = self._charge
                hand_over(charge.registry.folder(charge.order.id), charge.key, job.membership)
        self._recorder.hurry()
        self._links.dialler.close()
        await self._links.drain()
        self._driver.finish()
        if self._growing:
            await self._growing.finish()
        await self._recorder.drain()
        await self._is_cluster_stopped.wait()
