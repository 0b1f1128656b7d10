"""Launches that start again after a failure. Each *attempt* is a launch of its own, which stays
unfinished until the next has begun or it is clear that none will."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tm._files.hostlist import fold
from tm._mother.facts import AttemptFailed
from tm._mother.job import Job
from tm._mother.launches.launch import Launch
from tm._mother.tree.origin import Gather, one_host
from tm._output.results import TaskResult
from tm._output.summary import cause
from tm._wire.calls import FailedAttempt, Outcome, RunLaunch
from tm._wire.launch import STDERR, Program, Rules, Span
from tm._wire.numbering import Numbering
from tm._wire.orders import FindPort, FreePort
from tm._wire.placement import all_tasks, spans_for
from tm._wire.schema import pack, unpack
from tm._wire.status import ENDED_WITH_HOST, EXIT_KILLED, LOST, returncode

if TYPE_CHECKING:
    from tm._wire.schema import Body

# How much of the end of a task's stderr is kept, in case it is the first to fail.
LAST_WORDS = 1000
FAILURES = ("failure", "abort")


class Plan:
    """What all attempts share."""

    def __init__(self, asked: RunLaunch, body: Body, parent: int) -> None:
        self.asked = asked
        self.body = body
        self.parent = parent
        self.failures: dict[int, FailedAttempt] = {}  # by the attempt's base
        # Another attempt could not be what the first was.
        self.is_spent = False

    def history(self) -> list[FailedAttempt]:
        return [failure for _, failure in sorted(self.failures.items())]

    def count(self) -> int:
        return sum(failure.counts for failure in self.failures.values())

    def hosts(self) -> list[int]:
        """All that an attempt may have used."""
        asked = (host for span in self.asked.spans for host in range(span.first, span.end))
        return [*asked, *self.asked.rules.spares]

    def place(self, job: Job) -> tuple[Sequence[Span], list[int]]:
        """The spans, with a spare for each host that has gone; and the hosts that got none."""
        spans = self.asked.spans
        gone = {*job.origin.lost, *job.settings.closed, *job.parting_hosts()}
        missing = sorted(host for host in gone if any(s.first <= host < s.end for s in spans))
        spares = [host for host in self.asked.rules.spares if host not in gone]
        if not missing or len(spares) < len(missing):
            return spans, missing[len(spares) :]
        spare_for = dict(zip(missing, spares, strict=False))
        numbering = Numbering(job.slots, job.settings.order)

        def moved(host: int, slot: int) -> tuple[int, int]:
            if (spare := spare_for.get(host)) is None:
                return host, slot
            own = numbering.slots_of(host)
            position = own.index(slot) if slot in own else slot
            return spare, numbering.slots_of(spare)[position % job.slots[spare]]

        return spans_for([moved(host, slot) for _, host, slot in sorted(all_tasks(spans))]), []

    def body_for(self, job: Job, spans: Sequence[Span], port: int) -> Body:
        rules = self.asked.rules
        if not (rules.mpi or rules.torch) and rules.restarts is None:
            return self.body
        from tm._mother.launches.world import with_world

        program = Program.read(unpack(self.body))
        if rules.restarts is not None:
            count = b"TM_RESTART_COUNT=%d\0" % self.count()
            program = program.replace(variables=program.variables + count)
        if self.failures:
            # Tasks empty a file that is their own, and this has the last attempt's output.
            program = program.replace(options=program.options.replace(output_is_own=False))
        if rules.mpi or rules.torch:
            hosts = [host for _, host, _ in sorted(all_tasks(spans))]
            program = with_world(program, job, rules, hosts, port, self.count())
        return pack(program)


class Attempt(Launch):
    next_attempt: Attempt | None = None
    # It failed through a takeover, and so does not use a restart up.
    is_void = False
    _is_last = _is_judged = _is_waiting = False
    _obstacle: str | None = None  # to a restart that was due

    def __init__(self, job: Job, plan: Plan, spans: Sequence[Span], rules: Rules) -> None:
        super().__init__(job, spans, plan.asked.size, rules)
        self.plan = plan
        self._names_culprit = rules.torch or rules.restarts is not None
        self._last_words: dict[int, bytes] = {}
        self._ports: dict[int, int] = {}  # by host

    def begin(self, port: int) -> None:
        plan = self.plan
        self.start(plan.asked.command, plan.body_for(self.job, self.spans, port), plan.parent)

    def note_output(self, task: int, stream: int, data: Body) -> None:
        if self._names_culprit and stream == STDERR:
            words = self._last_words.get(task, b"") + memoryview(data)[-LAST_WORDS:]
            self._last_words[task] = words[-LAST_WORDS:]

    def on_exit(self, task: int, status: int, interrupted: bool) -> None:
        """A program may answer TERM by saving its work and exiting with 0, as Lightning does."""
        is_judged_later = status or self._held is not None
        if interrupted and not is_judged_later and (why := self._why_unfinished(task)):
            self.abort(task, EXIT_KILLED, why)
        super().on_exit(task, status, interrupted)

    def _why_unfinished(self, task: int) -> str | None:
        member = self.job.membership.members[self.job.table.host[task]]
        if self.rules.restarts or self.rules.needs_every_host:
            if member.leaving:
                return "it was ended, since its host is leaving"
            if member.is_parting:
                return ENDED_WITH_HOST
        if self.rules.restarts and task in self.job.tasks.killed:
            return "it was ended by `tm kill`"
        return None

    def mark_ending(self, ending: str) -> bool:
        if ending not in FAILURES:
            self._is_last = True
            self._go_on_soon()
        return super().mark_ending(ending)

    def review(self) -> None:
        super().review()
        self._go_on_soon()

    def _finish_if_over(self) -> None:
        is_over = not (self.running or self._awaited) and self in self.job.work
        has_failed = self.ending in FAILURES and self.status
        needs_judging = self._names_culprit and not (self._is_judged or self.next_attempt)
        if is_over and has_failed and needs_judging:
            self._is_judged = True
            failure = self.plan.failures.setdefault(self.base, self._failure())
            self.failed()
            if self.rules.restarts and self.plan.count() <= self.rules.restarts and not self.stuck:
                self._awaited += 1
                self.job.remember(AttemptFailed(self.base, failure), self._wait)
        super()._finish_if_over()

    def _failure(self) -> FailedAttempt:
        job, table = self.job, self.job.table
        # Ranks miss a dead host sooner than we do, so their failures are heard of first.
        lost = (rank for rank in range(self.size) if table.status[self.base + rank] == LOST)
        rank = None if self.is_void else next(lost, self.culprit)
        if rank is None:
            return FailedAttempt(None, "", self.abort_reason or "", b"", not self.is_void)
        task = self.base + rank
        status, host = table.status[task], job.names[table.host[task]]
        result = TaskResult(rank, host, 0, returncode(status), job.tasks.errors.get(task))
        why = self.abort_reason if self.abort_reason and status != LOST else cause(result)
        return FailedAttempt(rank, host, why, self._last_words.get(task, b""), True)

    # Between two attempts

    def _wait(self) -> None:
        self._is_waiting = True
        self._go_on_soon()

    def _go_on_soon(self) -> None:
        if self._is_waiting:
            self.job.before_idle[self._go_on] = self._go_on

    def _go_on(self) -> None:
        job = self.job
        is_off = self._is_last or self.plan.is_spent or job.ending
        if not self._is_waiting or ((job.suspended or self._paused) and not is_off):
            return
        spans, missing = self.plan.place(job)
        if not (is_off or missing) and job.membership.is_awaited(self.plan.hosts()):
            return
        self._is_waiting = False
        first_host = min(all_tasks(spans))[1]
        if missing and not is_off:
            self._obstacle = f"no spare can take the ranks of {fold(job.names[h] for h in missing)}"
        if is_off or self._obstacle:
            self._gathered()
        elif self.rules.torch and first_host not in self._ports:
            job.origin.scatter(FindPort(), [one_host(first_host)], done=self._on_port)
        else:
            left = max(self._countdown.time_left()[0], 0) if self._countdown else None
            following = self.next_attempt = self.follow(spans, self.rules.replace(timeout=left))
            # First, so that the next attempt gets this one's CPUs and GPUs.
            self._gathered()
            following.begin(self._ports.get(first_host, 0))

    def _on_port(self, gather: Gather) -> None:
        for answer in gather.answers:
            if isinstance(answer, FreePort):
                self._ports[answer.host] = answer.port
            else:
                self._obstacle = f"{self.job.names[answer.host]} has no free port"
        self._wait()

    def outcome(self) -> Outcome:
        return super().outcome().replace(attempts=self.plan.history(), obstacle=self._obstacle)

    def failed(self) -> None:
        """The plan's `failures` have this attempt's."""

    def follow(self, spans: Sequence[Span], rules: Rules) -> Attempt:
        """Makes the next attempt, which is about to begin."""
        raise NotImplementedError
