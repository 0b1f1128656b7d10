"""What ends a job from outside: its creator, a signal, the scheduler or a failure of the cluster.
Several may happen at once, so this also decides which of them the header tells of."""

from __future__ import annotations

import signal

import trio

from tm._clusters.base import BatchCluster, Ended
from tm._files.hostlist import fold
from tm._mother.job import Job
from tm._mother.launches.runs import Submitted
from tm._mother.process import keeper
from tm._mother.process.charge import Charge
from tm._mother.process.creator import CHECKPOINT_SIGNALS
from tm._mother.process.driver import Driver
from tm._mother.process.ending import Ending
from tm._mother.process.growing import Growing
from tm._mother.process.links import Links
from tm._mother.process.recorder import Recorder
from tm._mother.process.submission import what_failed
from tm._output import summary
from tm._wire.calls import JobEnd
from tm._wire.orders import Signal
from tm._wire.status import ABANDONED_GRACE, EXIT_FAILURE, EXIT_KILLED, LOST
from tm._wire.timing import Timing

MOST_STUCK_NAMED = 10
# From the scheduler's TERM to an owner until ours has been passed on to us.
TERMS_LAG = 0.5


class Closing:
    def __init__(self, charge: Charge, driver: Driver, links: Links, recorder: Recorder) -> None:
        # Set once the tasks have ended, or it is clear that there will be no job.
        self.is_over = trio.Event()
        self._charge = charge
        self._progress = charge.progress
        self._driver = driver
        self._cluster = driver.cluster
        driver.wants_verdict = charge.order.is_shared
        self._links = links
        self._recorder = recorder
        # Both are None until the cluster has named the hosts.
        self._job: Job | None = None
        self._growing: Growing | None = None
        self._failure: Ending | None = None
        # Whether no task was running when the job was told to end.
        self._was_idle = False
        self._told: Ended | None = None

    def watch(self, job: Job, growing: Growing) -> None:
        self._job, self._growing = job, growing
        job.on_end.append(lambda _: self.is_over.set())
        if self._charge.is_batch_script:
            self._driver.is_allocation_spent = lambda: job.ending is not None

    # The causes

    def fail(self, ending: Ending) -> None:
        if not (self._job and self._job.ending):
            self._failure = self._failure or ending
            self._end(ending.state, ending.exit_status, ending.reason, 0)

    def on_unwanted(self, reason: str | None) -> None:
        self._recorder.hurry()

        def end() -> None:
            if not self._told:
                self._end("killed", EXIT_KILLED, reason, ABANDONED_GRACE)

        # If the scheduler's TERM has ended the owner, the tasks are due the scheduler's grace.
        job = self._job
        if job and job.tasks.owners and self._cluster.sent_term and self._progress.creator.is_owner:
            job.network.call_later(TERMS_LAG, end)
        else:
            end()

    def on_scheduler_ended(self, ended: Ended) -> None:
        if self._has_moved_on():
            return
        warn = ended.grace is None
        grace = ABANDONED_GRACE if ended.grace is None else ended.grace
        self._end(ended.state, EXIT_FAILURE, ended.reason, grace, warn)

    def on_signal(self, number: int) -> None:
        if number in CHECKPOINT_SIGNALS:
            # It was meant for the script that we stand in for.
            if self._job and self._charge.is_batch_script:
                order = Signal(number, False, is_passed_on=True)
                self._job.origin.scatter(order, self._job.everyone)
            return
        if number in keeper.SHUTDOWN_SIGNALS and self._outlives_this_machine():
            keeper.step_down()
        self._recorder.hurry()

        def end() -> None:
            if not (self._job and self._job.ending):
                name = signal.Signals(number).name
                self._end("killed", EXIT_KILLED, f"mother superior was sent {name}", None)

        if number == signal.SIGTERM and self._progress.is_running and self._cluster.sent_term:
            self._end_as_told(self._cluster.sent_term)
        elif self._progress.is_running and self._cluster.grace_after_term is None:
            # If it is the scheduler's, the tasks have had it too, and get the scheduler's grace.
            self._driver.poll_now(end)
        else:
            end()

    def _end_as_told(self, ended: Ended) -> None:
        """The scheduler has sent TERM to only some hosts' tasks, and we send it to the rest."""
        if (job := self._job) and (not job.ending or job.ending.state == "lost"):
            self._told = ended
            job.end(ended.state, EXIT_KILLED, ended.reason, ended.grace, is_passed_on=True)

    def _end(
        self, state: str, status: int, reason: str | None, grace: float | None, warn: bool = True
    ) -> None:
        if job := self._job:
            self._was_idle |= not job.ending and not job.tasks.owners
            job.end(state, status, reason, grace, warn)
        else:
            self._failure = self._failure or Ending(state, status, reason)
            self.is_over.set()

    def _has_moved_on(self) -> bool:
        """Whether the hosts that it has grown by are all that the job has, and needs."""
        return bool(self._growing and self._growing.has_replaced_the_first_hosts())

    def _outlives_this_machine(self) -> bool:
        where = self._cluster.where
        is_elsewhere = where.cluster != "local" and not isinstance(self._cluster, BatchCluster)
        return bool(is_elsewhere and where.orphan_timeout and self._progress.is_running)

    def unconfirmed(self) -> list[str]:
        """Lost hosts that may still have tasks. Every cluster but ssh ends its sisters itself."""
        if not self._job or self._cluster.where.cluster != "ssh":
            return []
        return [name for name, _ in self._job.membership.unconfirmed()]

    # The header

    def ending(self, submitted: Submitted | None) -> Ending:
        """Once it `is_over`. `submitted` is the launch of `tm submit`."""
        job, left_behind = self._job, self._driver.left_behind
        hosts = fold(self.unconfirmed())
        unreached = hosts and f"at its end, {hosts} could not be told to end its tasks"
        if self._failure or not (job and (end := job.end_result)):
            assert self._failure
            return self._failure.with_remarks([unreached, left_behind])
        ending = self._likeliest_cause(job, end)
        remarks: list[str | None] = [*summary.stuck(end.leftovers, job.names)[:MOST_STUCK_NAMED]]
        if submitted and not ending.reason:
            remarks.insert(0, what_failed(submitted) if end.state != "killed" else None)
            remarks.append(summary.killed(end.leftovers, job.names, "job"))
        remarks += self._growing.left_behind if self._growing else ()
        return ending.with_remarks([*remarks, unreached, left_behind])

    def _likeliest_cause(self, job: Job, end: JobEnd) -> Ending:
        if self._told:
            return Ending.by_scheduler(self._told)
        progress, absence = self._progress, self._links.absence
        ending, was_idle = Ending(end.state, end.exit_status, end.reason), self._was_idle
        link_silence = Timing(self._cluster.where.host_timeout).link_silence
        if end.state == "lost" and absence > link_silence / 2:
            reason = f"mother superior stood still for {absence:.0f} s, and the sisters gave her up"
            ending = ending._replace(reason=reason)
        elif end.state == "lost" and LOST not in job.table.status:
            was_idle = True  # PBS ends an allocation by killing the sisters, unannounced.
        # The job that an allocation's commands share is meant to last until the allocation ends.
        if self._charge.order.is_shared and was_idle and progress.is_running:
            killed = self._driver.killed
            return Ending.by_scheduler(killed) if killed else Ending("completed", 0, None)
        # We only saw a signal, or tasks or hosts go; the scheduler knows why.
        was_killed_by_user = ending.state == "killed" and not ending.reason
        ended = None if self._has_moved_on() else self._driver.ended
        if not ended and job.origin.lost and not self._has_moved_on():
            ended = self._driver.cause_of_losses
        if ended and not was_killed_by_user and progress.is_running:
            return Ending.by_scheduler(ended)
        if self._charge.is_batch_script and progress.creator.gone and ending.state != "killed":
            # PBS signals the whole job, and the tasks' end may have reached us first.
            return Ending("killed", EXIT_KILLED, progress.creator.gone)
        return ending
