"""`map`: items that wait for room in the job's account, and are tried again if they fail.

Where items have been quick, a slot is given several at a time, which its host runs in turn. The
host hands back those that are held up, so a slow item still holds only its own slot.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from tm._launch.checks import machine
from tm._mother.account import InUse
from tm._mother.clients import Caller
from tm._mother.facts import OWNED, Descriptor
from tm._mother.holdings import Lease
from tm._mother.job import Job
from tm._mother.launches.attempts import PATIENCE, Attempts, Team, Turns, output_pattern
from tm._mother.launches.backlog import Backlog, Line
from tm._mother.launches.launch import Launch
from tm._mother.launches.runs import Credits
from tm._mother.launches.unlogged import Unlogged
from tm._mother.occupancy import occupancy, slot_gpus
from tm._mother.tree.origin import Gather, one_host
from tm._wire.calls import (
    ItemEnd,
    ItemPrinted,
    ItemsEnded,
    LostHost,
    Outcome,
    Place,
    RunSweep,
    Warned,
)
from tm._wire.launch import CWD_ONLY, Command, Need, Program
from tm._wire.numbering import Numbering
from tm._wire.orders import SetAside, Trouble
from tm._wire.placement import slot_at, sweep_place
from tm._wire.schema import pack, unpack
from tm._wire.status import (
    ABANDONED_GRACE,
    CANNOT_EXECUTE,
    DEFAULT_GRACE,
    LOST,
    NOT_STARTED,
    may_be_the_cause,
)

if TYPE_CHECKING:
    from tm._wire.schema import Body

# A slot is given work for this many round trips at a time, so it stands idle for one in so many.
# More would only add to the items whose outcome is unknown if the host is lost.
ROUND_TRIPS_AHEAD = 20
# But for at most this many seconds, in at most so many items.
WORK_AHEAD, MOST_TURNS = PATIENCE / 2, 64
# Beyond this many items in hand, a large sweep gives each slot fewer at a time.
MOST_AHEAD = 50_000
NOWHERE: frozenset[int] = frozenset()


class Sweep:
    def __init__(self, job: Job, caller: Caller, asked: RunSweep, body: Body) -> None:
        rules = asked.rules
        self.grace = DEFAULT_GRACE if rules.grace is None else rules.grace
        self.parent = caller.client.task
        self._job = job
        self._caller = caller
        call = (caller.client.session, caller.id)
        self._descriptor = pack(Descriptor(OWNED, self.parent, *call, asked.log_token))
        self._asked = asked
        self._retries = asked.retries
        self._need = rules.need or Need()
        self._rules = rules.replace(fail_fast=False, need=None)
        self._body = body
        self._program = Program.read(unpack(body))
        self._has_own_files = self._program.options.output_is_own
        # Under --fail-fast, no queued item may start while we hear of the failure. And a queue
        # adds PATIENCE to the timeout, which a short one would notice.
        self._may_queue = not rules.fail_fast and (rules.timeout is None or rules.timeout >= 1)
        self._loans = self._leases_above()
        depth = max((lease.depth + 1 for lease in self._loans), default=0)
        self._backlog = Backlog(job.account, asked.keeps_to_slots, depth, self.refuse)
        self._credits = Credits(job)
        self._unlogged = Unlogged(job, asked.log_token) if asked.log_token else None
        self._running: set[Attempts] = set()
        self._failed_on: dict[int, list[int]] = {}  # by item: the host of each failed attempt
        self._strikes: Counter[int] = Counter()  # by host: failed items that succeeded elsewhere
        self._resting = 0  # items that are neither in the backlog nor running
        self._slots = 0
        # By host: the positions of the slots on which launches other than sweeps have tasks.
        self._in_use: dict[int, set[int]] = {}
        self._slot_gpus: InUse = {}  # what those tasks have through their slots
        self._runs_seen = -1
        self._turns = 1  # how many items a slot is given at a time
        self._round_trip = 0.0  # a running mean, in seconds
        self._ends: list[ItemEnd] = []  # that the client has yet to hear of
        self._told = (0, 0)  # the last `ItemsEnded`'s window and count of running launches
        self._ending: str | None = None
        self._refusal: str | None = None
        self._unfit: Need | None = None
        self._is_checked = self._paused = False
        self._fell_back: set[int] = set()
        self._warnings: set[str] = set()

    def _leases_above(self) -> list[Lease]:
        """Those of the task that started this sweep, and of its ancestors, which all wait."""
        job, task, leases = self._job, self.parent, []
        while task:
            if isinstance(owner := job.tasks.owners.get(task), Launch) and owner.lease:
                leases.append(owner.lease)
            task = job.table.parent[task]
        return leases

    def begin(self) -> None:
        job, asked = self._job, self._asked
        job.work[self] = None
        job.account.join(self)
        for lease in self._loans:
            job.account.lend(lease, 1)
        for place in asked.places:
            self._add_place(place)
        for host in range(len(job.names)):
            self._admit(host)
        self._backlog.with_stock(list(asked.needs), self._check_needs)

    def _check_needs(self) -> None:
        self._is_checked = True
        for need in self._asked.needs:
            if why := self._backlog.why_unfit(need):
                self._refusal, self._unfit = why, need
                self.mark_ending("refused")
                return
        self.review()

    # Hosts

    def _add_place(self, place: Place) -> None:
        self._backlog.places[place.host] = place
        self._slots += len(place.positions) or place.width

    def _admit(self, host: int) -> None:
        job, newcomers = self._job, self._asked.newcomers
        if (
            newcomers
            and host not in self._backlog.places
            and job.membership.members[host].state == "up"
            and machine(job.names[host]).lower() not in newcomers.excluded
        ):
            own = Numbering(job.slots, job.settings.order).slots_of(host)
            width = newcomers.width or len(own)
            own = own[:width] if width <= len(own) else range(own[0], own[0] + width)
            self._add_place(sweep_place(host, own))

    def hosts_changed(self, host: int) -> None:
        self._admit(host)
        self._backlog.drop_wishes()
        self._tell_soon()

    def _blame(self, hosts: set[int]) -> None:
        """An item that failed on these has succeeded elsewhere."""
        backlog, limit = self._backlog, self._retries.host_failures
        self._strikes.update(hosts)
        for host in sorted(hosts):
            usable = set(backlog.open_hosts()) - backlog.shunned
            if 0 < limit <= self._strikes[host] and host in usable and len(usable) > 1:
                backlog.shunned.add(host)
                backlog.drop_wishes()
                items = f"{limit} item{'s' * (limit > 1)}"
                why = f"{items} that failed there succeeded elsewhere"
                self._caller.tell(Warned(f"no longer using {self._job.names[host]}: {why}"))

    def warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._caller.tell(Warned(text))

    # Starting items

    def add(self, commands: Sequence[Command]) -> None:
        for command in commands:
            # Ranks append to the file that they share, so it has to be new.
            if self._has_own_files and (command.has_failed_before or self._is_team(command)):
                self._rest(command, (), 0)
            else:
                self._line_of(command).commands.append(command)
        self._job.account.wake()

    def _is_team(self, command: Command) -> bool:
        return self._rules.needs_every_host or (command.need or self._need).tasks > 1

    def _line_of(self, command: Command) -> Line:
        failed_on = self._failed_on.get(command.rank)
        avoided = frozenset(failed_on) if failed_on else NOWHERE
        return self._backlog.line((command.need or self._need, avoided))

    def put_back(self, command: Command) -> None:
        self._line_of(command).commands.appendleft(command)
        self._job.account.wake()

    def _is_halted(self) -> bool:
        return bool(self._ending or self._paused or self._job.suspended or not self._is_checked)

    def review(self) -> None:
        if self._is_halted():
            self._backlog.drop_wishes()
        self._job.account.wake()

    def serve(self) -> bool:
        if self._is_halted() or len(self._running) == self._asked.most_at_once:
            return False
        if self._runs_seen != self._job.account.run_changes:
            self._look_at_runs()
        for line, wish in self._backlog.waiting():
            if not self._ending and (
                lease := self._job.account.grant(wish, self._in_use, self._slot_gpus)
            ):
                self.start(line, lease)
                return True
        return False

    def _look_at_runs(self) -> None:
        job, self._in_use = self._job, {}
        self._runs_seen = job.account.run_changes
        runs = (it for it in job.work if isinstance(it, Launch) and not it.is_item)
        tasks = [task for run in runs for task in run.running]
        self._slot_gpus = slot_gpus(job, tasks, self.parent)
        for host, slots in occupancy(job, tasks, self.parent).items():
            if place := self._backlog.places.get(host):
                self._in_use[host] = {
                    at for at in range(place.width) if slot_at(place, at) in slots
                }

    def stop_reserving(self) -> None:
        """Lets others have what the account is keeping for our waiting items."""
        for _, wish in self._backlog.waiting():
            self._job.account.stop_waiting(wish)

    def _size(self) -> int:
        return min(self._slots, self._asked.most_at_once or self._slots)

    def _program_for(self, command: Command) -> Program:
        if not command.cwd:
            return self._program
        return self._program.replace(cwd=command.cwd, if_cwd_missing=CWD_ONLY)

    def start(self, line: Line, lease: Lease) -> Attempts:
        """Launches the first of the line's items, and perhaps some that follow it."""
        job, places, waiting = self._job, self._backlog.places, line.commands
        commands = [first := waiting.popleft()]
        program = self._program_for(first)
        if self._is_team(first):
            self._running.add(team := Team(job, self, first, lease, places, self._rules))
            team.begin(program)
            launch: Attempts = team
        else:
            # The last items are shared out, so that the slots finish together.
            more = min(self._turns - 1, len(waiting) // max(self._size(), len(self._running)))
            while len(commands) <= more and waiting[0].cwd == first.cwd:
                commands.append(waiting.popleft())
            place = places[lease.holdings[0].host]
            self._running.add(turns := Turns(job, self, commands, lease, place, self._rules))
            turns.descriptor = self._descriptor
            turns.begin(pack(program) if first.cwd else self._body, self._size())
            launch = turns
        launch.began = job.network.now()
        self._tell_soon()
        return launch

    # What comes of them

    def printed(
        self, rank: int, index: int, task: int, stream: int, refund: int, data: Body
    ) -> None:
        self._caller.tell(ItemPrinted(rank, index, stream, refund > 0), data)
        if self._unlogged:
            self._unlogged.printed(rank, index, stream, data, refund > 0)
            if refund and self._caller.client.is_gone:
                self._unlogged.save_output(rank, partial(self._job.tasks.refund, task, refund))
                return
        self._credits.hold(task, refund)

    def attempted(self, command: Command, end: ItemEnd, hosts: Sequence[int]) -> None:
        failed_on = self._failed_on.pop(end.rank, [])
        if not end.status and not end.error:
            self._note(end, len(failed_on) + 1)
            if failed_on:
                self._blame(set(failed_on).difference(hosts))
        elif len(failed_on) < self._retries.count and not (
            self._ending or may_be_the_cause(end.error)
        ):
            self._failed_on[end.rank] = [*failed_on, hosts[0]]
            # The client must know that this attempt is over before the next one prints.
            self.report(end.replace(is_retried=True))
            self._rest(command, hosts, self._retries.delay)
        else:
            self._fail(end)
        self._tell_soon()

    def has_retry(self, command: Command) -> bool:
        return len(self._failed_on.get(command.rank, ())) < self._retries.count

    def forgive(self, command: Command, host: int) -> None:
        if host in (failed_on := self._failed_on.get(command.rank, [])):
            failed_on.remove(host)

    def evicted(self, command: Command, end: ItemEnd, hosts: Sequence[int]) -> None:
        end = end.replace(error="its host left the job", is_retried=not self._ending)
        self.report(end)
        if end.is_retried:
            self._rest(command, hosts, 0)

    def report(self, end: ItemEnd) -> None:
        """Tells the client at once. Most ends wait, to go with others."""
        self._note(end)
        self._tell()

    def _note(self, end: ItemEnd, attempts: int = 1) -> None:
        self._ends.append(end)
        if self._unlogged:
            self._unlogged.ended(end, attempts)

    def logged(self, ranks: Sequence[int]) -> None:
        if self._unlogged:
            self._unlogged.logged(ranks)

    def _fail(self, end: ItemEnd) -> None:
        self._note(end)
        if self._asked.rules.fail_fast:
            self.stop("cancelled")

    def refuse(self, command: Command, why: str | None) -> None:
        """Fails an item that can never start."""
        if self._ending:
            return
        self._failed_on.pop(command.rank, None)
        status = NOT_STARTED + CANNOT_EXECUTE if why else LOST
        if not why:
            is_lost = self._backlog.places.keys() <= self._job.origin.lost
            why = "every host is lost" if is_lost else "no host takes new work"
        self._fail(ItemEnd(command.rank, "", None, status, why, None, None, None, False))
        self._tell_soon()

    def _rest(self, command: Command, hosts: Sequence[int], delay: float) -> None:
        """A copy of the item on a lost host must have ended before the next one starts."""
        self._resting += 1
        self._job.membership.once_stopped(hosts, partial(self._queue_again, command, hosts, delay))

    def _queue_again(self, command: Command, hosts: Sequence[int], delay: float) -> None:
        """After the delay, once the file that the item left on `hosts` is safe."""
        job = self._job

        def queue() -> None:
            self._resting -= 1
            if delay or hosts:
                self.put_back(command)
            else:
                self._line_of(command).commands.append(command)
                job.account.wake()

        then = partial(job.network.call_later, delay, queue) if delay else queue
        if not self._has_own_files:
            then()
            return
        # If they are gone or unknown, another may see the same files.
        hosts = [host for host in hosts if host not in job.origin.lost]
        program = self._program_for(command)
        pattern = output_pattern(command, program)
        job.origin.scatter(
            SetAside(pattern, program.cwd, program.if_cwd_missing),
            [one_host(host) for host in hosts or self._backlog.open_hosts()[:1]],
            done=partial(self._on_set_aside, pattern, then),
        )

    def _on_set_aside(self, pattern: bytes, then: Callable[[], object], gather: Gather) -> None:
        for answer in gather.answers:
            if isinstance(answer, Trouble) and self in self._job.work:
                where = f"{os.fsdecode(pattern)} on {self._job.names[answer.host]}"
                self._caller.tell(Warned(f"cannot keep {where}: {os.strerror(answer.error)}"))
        then()

    def launch_finished(self, launch: Attempts) -> None:
        self._running.remove(launch)
        self._fell_back |= launch.fell_back
        if self._may_queue and launch.done:
            idle = min(max(self._job.network.now() - launch.began - launch.seconds, 0), WORK_AHEAD)
            self._round_trip += (idle - self._round_trip) / 8
            ahead = min(ROUND_TRIPS_AHEAD * self._round_trip, WORK_AHEAD)
            fitting = int(ahead * launch.done / max(launch.seconds, 1e-6))
            self._turns = max(min(fitting, 2 * launch.done, MOST_TURNS), 1)
        self._finish_if_over()

    def _tell_soon(self) -> None:
        self._job.before_idle[self] = self._tell

    def _tell(self) -> None:
        if self._unlogged and self._ending:
            self._unlogged.save_ends()
        at_once = max(self._size(), len(self._running))
        # Enough that the next items are here before the client has heard of the last ones' ends.
        in_series = min(3 * at_once * (self._turns - 1), MOST_AHEAD)
        window = 2 * at_once + in_series + self._resting + 16
        state = (window, len(self._running))
        if (self._ends or state != self._told) and self in self._job.work:
            self._caller.tell(ItemsEnded(self._ends, *state))
            self._ends, self._told = [], state

    # Steering

    def stop(self, ending: str, grace: float | None = None) -> None:
        self.mark_ending(ending)
        for launch in list(self._running):
            launch.stop(ending, grace)

    def mark_ending(self, ending: str) -> None:
        self._ending = self._ending or ending
        self._backlog.drop_wishes()
        self._tell_soon()
        self._finish_if_over()

    def consumed(self) -> None:
        self._credits.consumed()
        if self._unlogged:
            self._unlogged.consumed()

    def abandon(self) -> None:
        self._credits.release()
        self.stop("cancelled", min(self.grace, ABANDONED_GRACE))

    def signal(self, number: int) -> None:
        for launch in self._running:
            launch.signal(number)

    def pause(self, paused: bool, done: Callable[[], None]) -> None:
        self._paused = paused
        for launch in self._running:
            launch.set_paused(paused)
        tasks = self._job.table.select(task for each in self._running for task in each.running)
        self._job.pause_tasks(tasks, paused, done)
        self.review()

    def _finish_if_over(self) -> None:
        job = self._job
        if not self._ending or self._running or self not in job.work:
            return
        self._tell()
        if self._unlogged:
            self._unlogged.close()
        del job.work[self]
        job.account.leave(self)
        for lease in self._loans:
            job.account.lend(lease, -1)
        self._credits.release()
        lost = [
            h for h in sorted(job.origin.lost) if h in self._backlog.places and not job.has_left(h)
        ]
        outcome = Outcome(
            ending=self._ending,
            reason=self._refusal or job.why_ended(),
            fell_back=sorted(self._fell_back),
            lost=[LostHost(host, job.loss(host)) for host in lost],
            unfit=self._unfit,
        )
        self._caller.succeed(outcome)
