"""A launch, from its scatter until its last task's output has ended.

A plain `Launch` belongs to nobody, and its output is job output. Subclasses tell a caller.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tm._mother.facts import HELPER_LAUNCH, OWNED_LAUNCH
from tm._mother.holdings import Lease
from tm._mother.job import Job, leftovers_in
from tm._mother.launches.countdown import Countdown
from tm._mother.launches.failures import why_not_started
from tm._mother.occupancy import slot_gpus
from tm._mother.tree.origin import Gather
from tm._mother.tree.routes import restrict
from tm._wire.calls import Outcome
from tm._wire.families import Answer
from tm._wire.launch import Leftovers, Range, Rules, Span
from tm._wire.orders import (
    AtBarrier,
    Exited,
    Fence,
    NotStarted,
    Selection,
    Signal,
    Spawn,
    Started,
    Terminate,
    TooFew,
    Trouble,
)
from tm._wire.spans import coalesce
from tm._wire.status import (
    CANNOT_EXECUTE,
    DEFAULT_GRACE,
    EXIT_FAILURE,
    EXIT_KILLED,
    EXIT_TIMEOUT,
    LOST,
    NOT_STARTED,
    RUNNING,
    exit_status,
    returncode,
)

if TYPE_CHECKING:
    from tm._wire.schema import Body

# Output that is on its way, for the whole launch and for one task. It bounds what a slow reader
# makes the daemons hold, and is ample for a fast one.
LAUNCH_CREDIT, LEAST_CREDIT, MOST_CREDIT = 16 << 20, 32 << 10, 1 << 20
# Half of what a frame holds.
LARGEST_FENCE = 64 << 20
STATUS_BY_ENDING = {"timeout": EXIT_TIMEOUT, "killed": EXIT_KILLED, "lost": EXIT_FAILURE}


def credit_for(size: int) -> int:
    return max(LEAST_CREDIT, min(LAUNCH_CREDIT // size, MOST_CREDIT))


class Launch:
    # Why it was ended early, and by which rank; for an abort, how.
    ending: str | None = None
    culprit: int | None = None
    abort_reason: str | None = None
    stuck: Sequence[Leftovers] = ()
    status = 0
    _tasks: Sequence[int] = ()
    # What a successor is told of it, and whether its output is job output.
    descriptor = OWNED_LAUNCH
    is_logged = False
    # It is a sweep's, and so has its slots from the account.
    is_item = False
    # While it is held: the tasks that have exited because they were told to.
    _held: set[int] | None = None
    # What it holds in the job's account until it has finished.
    lease: Lease | None = None
    # Parts of its spawn beside the shares.
    other_parts: Sequence[Span] = ()
    # Whether a rank that has exited had joined the MPI world.
    is_joined = False
    _paused = False
    _countdown: Countdown | None = None

    def __init__(self, job: Job, spans: Sequence[Span], size: int, rules: Rules) -> None:
        self.job = job
        self.spans = spans
        self.size = size
        self.rules = rules
        self.base = len(job.table)
        self.grace = DEFAULT_GRACE if rules.grace is None else rules.grace
        self.running: set[int] = set()  # until a task's output has ended too
        self.stopped: set[int] = set()  # the ranks that its early end caught
        self.fell_back: set[int] = set()  # hosts that lack the directory
        self._awaited = 0  # gathers

    def start(self, command: bytes | None, body: Body, parent: int, eager: bool = False) -> None:
        job = self.job
        if command is None:
            self.descriptor = HELPER_LAUNCH
        if not self.lease and (need := self.rules.need):
            taken = slot_gpus(job, job.tasks.owners, parent)
            self.lease = job.account.seize(self.spans, need, self.has_to_share, taken)
        self.scatter(Spawn(self.base, self.size, credit_for(self.size), None), body, eager)
        # The hosts can be at work while we fill in the table.
        job.network.flush()
        self.own(job.table.add(self.spans, self.size, parent, command))
        if self.rules.mpi:
            self.fence(0, b"")

    def scatter(self, order: Spawn, body: Body, eager: bool) -> None:
        self._awaited += 1
        if self.job.is_kept:
            order = order.replace(descriptor=self.descriptor, is_logged=self.is_logged)
            self.job.note_launch(order.base, order.size, self.descriptor)
        part = (lambda _, answers: self.on_answers(answers)) if eager else None
        spans = [*self.spans, *self.other_parts, *(self.lease.grants() if self.lease else ())]
        self.job.origin.scatter(order, spans, body, self._on_spawned, part)

    def own(self, tasks: Sequence[int]) -> None:
        job = self.job
        job.work[self] = None
        job.account.run_changes += not self.is_item
        self._tasks = tasks
        self.running.update(tasks)
        job.tasks.owners.update(dict.fromkeys(tasks, self))
        self.note(tasks)
        if (timeout := self.rules.timeout) is not None and self._held is None:
            self._count_down(timeout)

    def _count_down(self, seconds: float) -> None:
        self._countdown = Countdown(self.job.network, seconds, lambda: self.stop("timeout"))
        self.review()

    def hold(self, told: Sequence[int]) -> None:
        """A successor's launch draws no conclusions, and does not finish, until its `release`."""
        self._held = set(told)
        self._awaited += 1

    def release(self) -> None:
        self._held = None
        self._gathered()

    def note(self, tasks: Sequence[int]) -> None:
        self.job.journal.note_tasks(tasks)

    def hosts(self) -> list[Span]:
        """Spans that select the launch's tasks."""
        tasks = Selection([Range(self.base, self.base + self.size)])
        return [Span(hosts.first, hosts.end, tasks) for hosts in coalesce(self.spans)]

    def on_answers(self, answers: Sequence[Answer]) -> None:
        table, base = self.job.table, self.base
        for answer in answers:
            if isinstance(answer, Started):
                table.pid[base + answer.index] = answer.pid
                if answer.fell_back:
                    self.fell_back.add(answer.host)
            elif isinstance(answer, (NotStarted, TooFew)) and base + answer.index in self.running:
                self.not_started(base + answer.index, *why_not_started(answer))
            elif isinstance(answer, Trouble):
                for task in [task for task in self.running if table.host[task] == answer.host]:
                    reason = f"cannot start the task: {os.strerror(answer.error)}"
                    self.not_started(task, CANNOT_EXECUTE, reason)

    def not_started(self, task: int, shell_status: int, reason: str) -> None:
        self.job.tasks.over(task, NOT_STARTED + shell_status, reason)

    def _on_spawned(self, gather: Gather) -> None:
        if not gather.part:
            self.on_answers(gather.answers)
        if gather.lost:
            self.job.tasks.lose(self.running, gather.lost)
        self.spawned(gather)
        # A task that has ended may have been recorded before its pid was known.
        self.note(self._tasks)
        self._gathered()

    def _gathered(self) -> None:
        self._awaited -= 1
        self._finish_if_over()

    def fence(self, barrier: int, puts: bytes) -> None:
        self.job.origin.scatter(Fence(self.base, barrier), self.hosts(), puts, self._on_fence)

    def _on_fence(self, gather: Gather) -> None:
        arrivals = [answer for answer in gather.answers if isinstance(answer, AtBarrier)]
        waiting = sum(arrival.ranks for arrival in arrivals)
        puts = b"".join(arrival.puts for arrival in arrivals)
        if len(puts) > LARGEST_FENCE:
            self.abort(0, 1, f"its ranks put over {LARGEST_FENCE >> 20} MiB before one barrier")
        elif waiting == self.size:
            assert isinstance(gather.order, Fence)
            self.fence(gather.order.barrier + 1, puts)
        elif waiting:
            # The missing rank's exit is on its way, and may explain more than this would.
            self.job.network.call_later(1, self._blame_absentee)

    def _blame_absentee(self) -> None:
        tasks = range(self.base, self.base + self.size)
        absentee = next((task for task in tasks if self.job.table.status[task] == 0), 0)
        who = "it has" if absentee else "a rank has"
        self.abort(absentee, 1, f"{who} exited, and the others wait for it in an MPI barrier")

    def abort(self, task: int, status: int, reason: str | None) -> None:
        if not self.ending and self.running:
            self.status, self.abort_reason = status, reason
            self.culprit = self.job.table.rank[task] if task else None
            self.stop("abort" if reason else "failure")

    def on_exit(self, task: int, status: int, interrupted: bool) -> None:
        if self.ending and not interrupted:
            self.stopped.discard(self.job.table.rank[task])
        if self._held is not None and interrupted:
            self._held.add(task)
        if not status or self.ending or self._held is not None:
            return
        shell_status = exit_status(returncode(status))
        if self.rules.fail_fast:
            self.abort(task, shell_status, None)
        self.status = max(self.status, shell_status)

    def on_over(self, task: int, status: int, error: str | None) -> None:
        self.running.discard(task)
        if self.ending == "cancelled" or (status == LOST and self.ending is None):
            self.status = max(self.status, exit_status(returncode(status)))
        self.ended(task, status, error)
        if not self.running:
            self._finish_if_over()

    def mark_ending(self, ending: str) -> bool:
        """Returns whether this is what ends the launch."""
        if self.ending or not self.running:
            return False
        self.ending = ending
        self.status = STATUS_BY_ENDING.get(ending, self.status)
        table = self.job.table
        self.stopped = {table.rank[task] for task in self.running if table.status[task] == RUNNING}
        return True

    def stop(self, ending: str, grace: float | None = None) -> None:
        """Ends the tasks as `tm kill` would. A second call, with a shorter grace, hastens it."""
        if self.mark_ending(ending) or (grace is not None and self.running):
            self._awaited += 1
            order = Terminate(self.grace if grace is None else grace, ending == "cancelled")
            spans = self.hosts()
            # Tasks that are saving their work keep the scheduler's grace, and get no second TERM.
            if ending in ("failure", "abort") and (parting := self.job.parting_hosts()):
                spans = restrict(spans, set(range(len(self.job.names))) - parting)
            self.job.origin.scatter(order, spans, done=self._on_stopped)

    def _on_stopped(self, gather: Gather) -> None:
        if stuck := [each for each in leftovers_in(gather.answers) if each.stuck]:
            self.stuck, self.status = stuck, EXIT_FAILURE
            self.job.tasks.give_up_on(self.running)
        self._gathered()

    def signal(self, number: int) -> None:
        self.job.origin.scatter(Signal(number, False, is_passed_on=True), self.hosts())

    def pause(self, paused: bool, done: Callable[[], None]) -> None:
        self.set_paused(paused)
        self.job.pause_tasks(self.hosts(), paused, done)

    def set_paused(self, paused: bool) -> None:
        self._paused = paused
        self.review()

    def review(self) -> None:
        if self._countdown:
            is_stopped = self._paused or self.job.suspended or self.job.is_held
            self._countdown.run(bool(self.running) and not is_stopped)

    def _finish_if_over(self) -> None:
        if not self.running and not self._awaited and self in self.job.work:
            del self.job.work[self]
            self.job.account.run_changes += not self.is_item
            self.review()
            if self.lease:
                self.job.account.give_back(self.lease)
            self.finished()

    def outcome(self) -> Outcome:
        return Outcome(
            self.status,
            self.ending,
            self.job.why_ended(),
            self.culprit,
            self.abort_reason,
            sorted(self.stopped),
            self.stuck,
            sorted(self.fell_back),
            is_unjoined=self.is_unjoined(),
        )

    def is_unjoined(self) -> bool:
        """A launch that failed has something better to say."""
        return bool(self.rules.mpi) and not (self.is_joined or self.ending)

    def has_to_share(self, what: str, hosts: Sequence[int]) -> None:
        """Too few CPUs or GPUs, or too little memory, were free there."""

    def on_usage(self, exited: Exited) -> None:
        """Just before the task's `on_exit`."""
        if self.rules.mpi and exited.has_joined_mpi:
            self.is_joined = True

    def spawned(self, gather: Gather) -> None:
        """Every host has answered, or is lost."""

    def output(self, task: int, stream: int, refund: int, data: Body) -> None:
        self.job.tasks.log(task, stream, refund, data)

    def ended(self, task: int, status: int, error: str | None) -> None:
        """The task has exited and its output has ended; or it failed to start, or was lost."""

    def finished(self) -> None:
        """Nothing more will come."""
