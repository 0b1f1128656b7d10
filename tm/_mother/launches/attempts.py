"""The launches that run a sweep's items, each within a lease."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from signal import SIGKILL, SIGTERM
from typing import TYPE_CHECKING, Protocol

from tm._clusters import ORCHESTRATORS
from tm._mother.holdings import Lease
from tm._mother.job import Job
from tm._mother.launches.launch import Launch, credit_for
from tm._mother.launches.world import with_world
from tm._mother.tree.members import Member
from tm._mother.tree.origin import Gather, one_host
from tm._output.summary import UNJOINED
from tm._wire.calls import ItemEnd, Place
from tm._wire.launch import Command, Program, Rules, Share, Span
from tm._wire.orders import Exited, FindPort, FreePort, Seat, Series, Spawn
from tm._wire.placement import slot_at, spans_for
from tm._wire.schema import pack
from tm._wire.status import (
    CANNOT_EXECUTE,
    ENDED_WITH_HOST,
    EXIT_KILLED,
    INTERRUPTED,
    LOST,
    MAY_BE_THE_CAUSE,
    NOT_STARTED,
    OUT_OF_MEMORY,
    OUTCOME_UNKNOWN,
    SIGNALLED,
    TIMED_OUT,
    UNUSED,
    may_be_the_cause,
)

if TYPE_CHECKING:
    from tm._wire.schema import Body

Action = Callable[[], None]

# How long a command may wait on a host, behind one that turns out to be slow.
PATIENCE = 0.1
# At an allocation's end the scheduler signals tasks itself, and their sister does not know.
ENDED_BY_SCHEDULER = (SIGNALLED + SIGTERM, SIGNALLED + SIGKILL, EXIT_KILLED)
# It may get to the sister this many seconds later.
PARTING_LAG = 1
# If it kills the sister outright, it may take this long to report the allocation's end.
SCHEDULER_LAG = 10
VERDICT_POLL = 0.1
TOLD_TO_END = "it was sent TERM, so its exit with 0 does not count"


def output_pattern(command: Command, program: Program) -> bytes:
    """An item's {rank} is its number in the sweep, whichever of its tasks writes the file."""
    return (command.output or program.options.output).replace(b"{rank}", b"%d" % command.rank)


class Source(Protocol):
    """The sweep."""

    parent: int

    def printed(
        self, rank: int, index: int, task: int, stream: int, refund: int, data: Body
    ) -> None: ...

    def attempted(self, command: Command, end: ItemEnd, hosts: Sequence[int]) -> None:
        """The first of the `hosts` is the one to blame for a failure."""

    def evicted(self, command: Command, end: ItemEnd, hosts: Sequence[int]) -> None:
        """It was ended because one of its hosts is leaving, which is no failure of its own."""

    def has_retry(self, command: Command) -> bool: ...

    def forgive(self, command: Command, host: int) -> None:
        """Its attempt there turns out to have been evicted, and gets its retry back."""

    def put_back(self, command: Command) -> None:
        """It has not started."""

    def launch_finished(self, launch: Attempts) -> None: ...

    def warn_once(self, text: str) -> None: ...


class Attempts(Launch):
    is_item = True
    # Its items that ran to their end, and how long they took together.
    done = 0
    seconds = 0.0
    began = 0.0  # by mother superior's clock
    _evicted: frozenset[int] = frozenset()  # tasks

    def on_exit(self, task: int, status: int, interrupted: bool) -> None:
        member = self.job.membership.members[self.job.table.host[task]]
        if member.leaving and not self.ending and (interrupted or status in ENDED_BY_SCHEDULER):
            self._evicted |= {task}
        elif interrupted and not (status or self.ending):
            self._fail_unfinished(task, ENDED_WITH_HOST if member.is_parting else TOLD_TO_END)
        super().on_exit(task, status, interrupted)

    def _fail_unfinished(self, task: int, why: str) -> None:
        """It has exited with 0, but only because it was told to end."""
        self.abort(task, EXIT_KILLED, why)

    def _once_explained(self, end: ItemEnd, host: int, then: Callable[[ItemEnd], None]) -> None:
        """An item that uses up a container's memory takes the sister with it, and would do the
        same to the next. Only the scheduler knows of that, and a moment later."""
        job, member = self.job, self.job.membership.members[host]
        deadline = job.network.now() + SCHEDULER_LAG

        def look() -> None:
            is_over = job.ending or len(job.origin.lost) == len(job.names)
            if (member.verdict or "").endswith(OUT_OF_MEMORY):
                then(end.replace(error=f"host lost: {member.verdict}; {MAY_BE_THE_CAUSE}"))
            elif member.verdict or member.leaving or is_over or job.network.now() > deadline:
                then(end)
            else:
                job.network.call_later(VERDICT_POLL, look)

        if end.status == LOST and member.lost and job.settings.cluster in ORCHESTRATORS:
            look()
        else:
            then(end)

    def _pass_on(
        self, source: Source, command: Command, end: ItemEnd, hosts: Sequence[int], is_evicted: bool
    ) -> None:
        if not (is_evicted or end.status or end.error):
            source.attempted(command, end, hosts)
        else:
            self._pass_on_failure(source, command, end, hosts, is_evicted)

    def _pass_on_failure(
        self, source: Source, command: Command, end: ItemEnd, hosts: Sequence[int], is_evicted: bool
    ) -> None:
        """On a host that the job grew by, a signal or the host's loss may be the first sign that
        its allocation is ending, so those wait for the scheduler."""
        job, members = self.job, self.job.membership.members
        if end.status == LOST and members[hosts[0]].lost and not may_be_the_cause(end.error):
            end = end.replace(error=f"{end.error}; {OUTCOME_UNKNOWN}")
        evict = partial(source.evicted, command, end, hosts)
        count = partial(source.attempted, command, end, hosts)

        def decide(
            suspects: Sequence[Member], seconds_left: int, if_left: Action, if_not: Action
        ) -> None:
            if any(member.leaving for member in suspects):
                if_left()
            elif suspects and seconds_left:
                again = partial(decide, suspects, seconds_left - 1, if_left, if_not)
                job.network.call_later(1, again)
            else:
                if_not()

        if is_evicted:
            evict()
        elif self.ending == "timeout":
            count()
        elif lost := [members[host] for host in hosts if members[host].lost and job.is_lent(host)]:
            if source.has_retry(command) and not any(member.leaving for member in lost):
                # It runs again either way, so only the count of its retries has to wait.
                count()
                decide(
                    lost, SCHEDULER_LAG, partial(source.forgive, command, hosts[0]), lambda: None
                )
            else:
                decide(lost, SCHEDULER_LAG, evict, count)
        elif end.status in ENDED_BY_SCHEDULER and not end.error:
            grown = [members[host] for host in hosts if members[host].growth]
            decide(grown, PARTING_LAG, evict, count)
        else:
            count()

    def _came_too_late(self, task: int) -> bool:
        """Whether its host was parting by then, and so never started it."""
        table = self.job.table
        member = self.job.membership.members[table.host[task]]
        return table.status[task] == LOST and member.has_parted and not table.pid[task]

    def _why_cut_short(self, error: str | None) -> str:
        """An item that was told to end has not done its work, even if it then exits with 0."""
        return TIMED_OUT if self.ending == "timeout" else error or INTERRUPTED


class Turns(Attempts):
    """Items of one task, which take a slot one after another."""

    def __init__(
        self,
        job: Job,
        source: Source,
        commands: Sequence[Command],
        lease: Lease,
        place: Place,
        rules: Rules,
    ) -> None:
        host, size = place.host, len(commands)
        self._position = lease.holdings[0].slots[0]
        self._slot = slot_at(place, self._position)
        if size > 1 and rules.timeout is not None:
            # The clock is the launch's, and any of its tasks may start that much later.
            rules = rules.replace(timeout=rules.timeout + PATIENCE)
        # The index cancels the formula's `h*count`, so that this host's tasks count from 0.
        share = Share(size, -host * size, self._slot, 0, 1, b"", b"")
        super().__init__(job, [Span(host, host + 1, share)], size, rules)
        self.lease = lease
        self.other_parts = [Span(host, host + 1, Series(commands, PATIENCE))]
        self._source = source
        self._commands = commands
        self._place = place
        self._usage: dict[int, Exited] = {}
        self._has_lost_one = False
        self._first_start = 0.0  # by the host's clock
        self._unfinished: dict[int, str] = {}  # by task: why

    def begin(self, body: Body, slots: int) -> None:
        """`slots` is the size of the sweep."""
        host, slot, position = self._place.host, self._slot, self._position
        seat = Seat(0, slots, position, max(self._place.width, position + 1))
        self.scatter(Spawn(self.base, self.size, credit_for(slots), seat), body, False)
        add, parent = self.job.table.add_one, self._source.parent
        self.own([add(each.rank, host, slot, parent, each.argv) for each in self._commands])

    def note(self, tasks: Sequence[int]) -> None:
        """Those that wait may never start, and the record could not unsay them."""
        pid = self.job.table.pid
        super().note([task for task in tasks if pid[task] or task == self.base])

    def hosts(self) -> list[Span]:
        """What its finished items have left in the background is not its to end."""
        return self.job.table.select(self.running)

    def output(self, task: int, stream: int, refund: int, data: Body) -> None:
        self._source.printed(self.job.table.rank[task], 0, task, stream, refund, data)

    def on_usage(self, exited: Exited) -> None:
        self._usage[exited.task] = exited

    def _fail_unfinished(self, task: int, why: str) -> None:
        self._unfinished[task] = why

    def ended(self, task: int, status: int, error: str | None) -> None:
        command, host = self._commands[task - self.base], self._place.host
        if status == UNUSED or (status == LOST and self._came_too_late(task)):
            self._source.put_back(command)
            return
        if command.rank in self.stopped:
            error = self._why_cut_short(error)
        elif task in self._unfinished:
            status, error = EXIT_KILLED, self._unfinished[task]
        started = seconds = max_rss = None
        tail = b""
        if usage := self._usage.pop(task, None):
            started, seconds, max_rss = usage.started, usage.seconds, usage.max_rss
            tail = usage.tail
            self.done += 1
            self._first_start = self._first_start or started
            self.seconds = max(self.seconds, started + seconds - self._first_start)
        name = self.job.names[host]
        end = ItemEnd(
            command.rank, name, self._slot, status, error, started, seconds, max_rss, False, tail
        )
        is_evicted = task in self._evicted
        if status != LOST or (self._has_lost_one and not self.job.table.pid[task]):
            self._pass_on(self._source, command, end, (host,), is_evicted)
            return
        self._has_lost_one = True  # Those behind it were only waiting for their turn.
        self._once_explained(
            end, host, lambda end: self._pass_on(self._source, command, end, (host,), is_evicted)
        )

    def finished(self) -> None:
        self._source.launch_finished(self)


class Team(Attempts):
    """One item of several ranks, which ends when any of them fails."""

    def __init__(
        self,
        job: Job,
        source: Source,
        command: Command,
        lease: Lease,
        places: dict[int, Place],
        rules: Rules,
    ) -> None:
        seats = [
            (local_rank, each.host, slot_at(places[each.host], position))
            for each in lease.holdings
            for local_rank, position in enumerate(each.slots)
        ]
        if rules.is_cyclic:
            seats.sort()
        self._seats = [(host, slot) for _, host, slot in seats]
        spans = spans_for(self._seats)
        super().__init__(job, spans, len(self._seats), rules.replace(fail_fast=True))
        self.lease = lease
        self._source = source
        self._command = command
        self._usage: list[Exited] = []
        self._ends: dict[int, tuple[int, str | None]] = {}

    def begin(self, program: Program) -> None:
        """For torch, it first asks rank 0's host for a port."""
        job, command, first = self.job, self._command, self._seats[0][0]
        options = program.options.replace(
            output=output_pattern(command, program),
            output_is_own=program.options.output_is_own and self.size == 1,
        )

        def spawn(port: int) -> None:
            variables = program.variables + command.variables
            own = program.replace(argv=command.argv, variables=variables, options=options)
            if self.rules.mpi or self.rules.torch:
                own = with_world(own, job, self.rules, [host for host, _ in self._seats], port)
            self.base = len(job.table)
            self.start(command.argv, pack(own), self._source.parent)

        def found(gather: Gather) -> None:
            ports = [answer.port for answer in gather.answers if isinstance(answer, FreePort)]
            is_halted = self.ending or job.ending or job.suspended or self._paused
            if ports and not is_halted and job.account.closed.isdisjoint(dict(self._seats)):
                spawn(ports[0])
                return
            assert self.lease
            job.account.give_back(self.lease)
            if ports or gather.lost:
                self._source.put_back(command)
            else:
                self._report(0, NOT_STARTED + CANNOT_EXECUTE, "its first host has no free port")
            self._source.launch_finished(self)

        if self.rules.torch:
            job.origin.scatter(FindPort(), [one_host(first)], done=found)
        else:
            spawn(0)

    def stop(self, ending: str, grace: float | None = None) -> None:
        super().stop(ending, grace)
        if self not in self.job.work:
            self.ending = ending

    def hosts(self) -> list[Span]:
        """Until it has started, it has no task ids."""
        return super().hosts() if self in self.job.work else []

    def output(self, task: int, stream: int, refund: int, data: Body) -> None:
        self._source.printed(self._command.rank, task - self.base, task, stream, refund, data)

    def on_usage(self, exited: Exited) -> None:
        super().on_usage(exited)
        self._usage.append(exited)

    def ended(self, task: int, status: int, error: str | None) -> None:
        self._ends[task - self.base] = (status, error)
        if task in self._evicted:
            self.stop("cancelled")

    def finished(self) -> None:
        if all(map(self._came_too_late, range(self.base, self.base + self.size))):
            self._source.put_back(self._command)
            self._source.launch_finished(self)
            return
        rank = min(self.stopped, default=0) if self.culprit is None else self.culprit
        status, error = self._ends[rank]
        if self.ending == "abort":
            # An abort is a failure, whatever code it was given.
            status, error = self.status % SIGNALLED or 1, f"rank {rank}: {self.abort_reason}"
        elif self.ending != "failure" and self.stopped:
            error = self._why_cut_short(error)
        elif not status:
            rank = next((each for each, end in self._ends.items() if end[0]), 0)
            status, error = self._ends[rank]
        if self.stuck and not error:
            status, error = LOST, "one of its processes would not end"
        if self.is_unjoined():
            self._source.warn_once(f"in an item, {UNJOINED}")
        self._report(rank, status, error)
        self._source.launch_finished(self)

    def _report(self, rank: int, status: int, error: str | None) -> None:
        host, slot = self._seats[rank]
        usage = self._usage
        end = ItemEnd(
            self._command.rank,
            self.job.names[host],
            slot,
            status,
            error,
            min((each.started for each in usage), default=None),
            max((each.seconds for each in usage), default=None),
            max((each.max_rss for each in usage), default=None),
            False,
            b"".join(each.tail for each in usage if each.task == self.base + rank),
        )
        hosts = dict.fromkeys([host, *(each for each, _ in self._seats)])
        pass_on = partial(
            self._pass_on,
            self._source,
            self._command,
            hosts=list(hosts),
            is_evicted=bool(self._evicted),
        )
        self._once_explained(end, host, pass_on)
