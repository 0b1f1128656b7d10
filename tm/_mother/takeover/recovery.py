"""Rebuilds a job: first from its checkpoints, then from what the hosts push again.

Clients' calls wait, and no launch draws conclusions, until every host has *settled*: it has pushed
all that it had, and said which tasks it still has.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tm._clusters.base import Way
from tm._mother import facts
from tm._mother.facts import Descriptor, Fact
from tm._mother.job import Job
from tm._mother.launches.launch import Launch
from tm._mother.launches.restarts import Plan
from tm._mother.launches.runs import Submitted
from tm._mother.takeover.history import History
from tm._mother.takeover.orphans import Orphan
from tm._mother.takeover.saved import SavedSubmission
from tm._mother.tree.origin import Gather, one_host
from tm._wire.calls import ItemSalvaged, RunLaunch
from tm._wire.launch import Rules, Share, Span
from tm._wire.orders import Resume, Series, Spawn, Suspend
from tm._wire.placement import tasks_on
from tm._wire.schema import unpack
from tm._wire.status import ABANDONED_GRACE, CANNOT_EXECUTE, RUNNING, UNKNOWN, UNUSED
from tm._wire.takeover import Barrier, Began, Early, Forgot, Remembered, Settle, Settled

if TYPE_CHECKING:
    from tm._wire.schema import Body

NEVER_ARRIVED = "mother superior was replaced before the task could start"
HALF_STARTED = "mother superior was replaced before every task had started"
# A host that is lost in a takeover may have had tasks that nobody else has heard of.
IDS_SKIPPED_FOR_A_LOST_HOST = 100_000


class Recovery:
    def __init__(
        self, job: Job, history: History, wall_clock: Callable[[], float], is_deputy: bool = False
    ) -> None:
        self.submitted: Submitted | None = None
        self.is_settled = False
        self.on_settled: list[Callable[[], None]] = []
        # By a client's session and call: the launch's base.
        self.spawns: dict[tuple[int, int], int] = {}
        # By the same, for sweeps: the items that have succeeded unheard of.
        self.salvage: dict[tuple[int, int], list[ItemSalvaged]] = {}
        self._job = job
        self._wall_clock = wall_clock
        self._is_deputy = is_deputy
        self._submission: SavedSubmission | None = history.last.submission
        self._descriptors: dict[int, tuple[Descriptor, int]] = {}  # by base, with the size
        self._commands: dict[int, bytes] = {}  # by base
        self._launches: dict[int, Launch] = {}  # by base
        self._ending: facts.EndDecided | None = None
        self._was_resumed = False
        self._forgetful: set[int] = set()  # hosts that no longer have all that we lack
        self._killed: set[int] = set()  # tasks, by `tm kill`
        # Only a launch that may start again needs more of it, and a `LaunchKept` has that.
        size = self._submission.size if self._submission else 0
        self._plan = Plan(RunLaunch((), size, None, Rules()), b"", 0)

        job.state = "running"
        self._restore_hosts(history)
        self._restore_tasks(history)
        for fact in history.facts:
            self._apply(fact)
        self._was_resumed = False
        self._lost_before = len(job.origin.lost)
        job.origin.on_push |= {Began: self._on_began, Remembered: self._on_remembered}
        job.origin.on_push[Forgot] = lambda host, *_: self._forgetful.add(host)
        if is_deputy:
            job.origin.on_push[Early] = self._on_early
        job.origin.scatter(Settle(), job.everyone, done=self._on_settled)

    def has_lost_a_host(self) -> bool:
        return len(self._job.origin.lost) > self._lost_before

    # From the checkpoints

    def _restore_hosts(self, history: History) -> None:
        job = self._job
        for checkpoint in history.checkpoints:
            for host, count in checkpoint.received:
                job.origin.received[host] = count
        for member, saved in zip(job.membership.members, history.roster.hosts, strict=True):
            vars(member).update(saved.member)
            if way := saved.way:
                fields: list[Any] = [list(it) if isinstance(it, tuple) else it for it in way]
                member.way = Way(*fields)
        job.membership.resume()
        job.account.closed.update(job.origin.lost, job.settings.closed)
        members = enumerate(job.membership.members)
        job.account.closed.update(host for host, member in members if member.is_parting)

    def _restore_tasks(self, history: History) -> None:
        job, table = self._job, self._job.table
        table.reserve(history.last.next_task)
        for checkpoint in history.checkpoints:
            for group in checkpoint.listed:
                table.restore(group.rows, group.command)
            table.restore(checkpoint.unlisted, None)
            job.tasks.errors.update(checkpoint.errors)
            for launched in checkpoint.launches:
                self._learn(launched.base, launched.size, launched.descriptor)
        job.tasks.draining = set(history.last.draining)
        for base, (_, size) in self._descriptors.items():
            statuses = table.status[base : base + size]
            may_be_live = RUNNING in statuses or job.tasks.draining
            tasks = [
                task
                for task in (range(base, base + size) if may_be_live else ())
                if table.status[task] == RUNNING or task in job.tasks.draining
            ]
            if tasks or (self._submission and base == self._submission.base):
                self._own(base, tasks)

    def _learn(self, base: int, size: int, packed: bytes) -> Descriptor:
        descriptor = Descriptor.read(unpack(packed))
        self._descriptors[base] = (descriptor, size)
        if descriptor.session and descriptor.kind == facts.SPAWNED:
            self.spawns[descriptor.session, descriptor.call] = base
        return descriptor

    def _own(self, base: int, tasks: Sequence[int]) -> None:
        job, (descriptor, size) = self._job, self._descriptors[base]
        if not (launch := self._launches.get(base)):
            if descriptor.kind == facts.SUBMITTED and self._submission:
                launch = self._attempt(base, self._submission)
            else:
                launch = self._plain_launch(descriptor, size)
                launch.hold(())
            launch.base, self._launches[base] = base, launch
        hosts = sorted({job.table.host[task] for task in tasks})
        assert isinstance(launch.spans, list)
        launch.spans += map(one_host, hosts)
        for task in tasks:
            job.table.parent[task] = descriptor.parent
        launch.own(tasks)

    def _attempt(self, base: int, saved: SavedSubmission) -> Submitted:
        """There may have been restarts since the checkpoint, heard of in any order."""
        launch = Submitted(self._job, self._plan, [], saved.rules)
        launch.saved_clock = (saved.deadline, saved.seconds_left)
        if base == saved.base:
            launch.status, launch.ending = saved.status, saved.ending
            launch.culprit, launch.abort_reason = saved.culprit, saved.abort_reason
            launch.stopped, launch.is_joined = set(saved.stopped), saved.is_joined
        launch.hold(saved.told if base == saved.base else ())
        if self.submitted and base < self.submitted.base:
            launch.next_attempt = self.submitted
            return launch
        if self.submitted:
            self.submitted.next_attempt = launch
        self.submitted = launch
        return launch

    def _plain_launch(self, descriptor: Descriptor, size: int) -> Launch:
        if descriptor.kind == facts.SPAWNED:
            return Launch(self._job, [], size, Rules())
        sweep = (descriptor.session, descriptor.call)
        salvage = self.salvage.setdefault(sweep, []) if any(sweep) else None
        return Orphan(self._job, size, salvage, descriptor.log_token)

    def _apply(self, fact: Fact) -> None:
        job = self._job
        if isinstance(fact, facts.ValuePublished):
            job.published.put(fact.task, fact.name, fact.value)
        elif isinstance(fact, facts.SuspensionSet):
            self._was_resumed = not fact.is_suspended
            job.set_suspended(fact.is_suspended)
        elif isinstance(fact, facts.EndDecided):
            self._ending = self._ending or fact
        elif isinstance(fact, facts.TaskKilled):
            self._killed.add(fact.task)
        elif isinstance(fact, facts.LaunchKept):
            self._plan.asked, self._plan.body = fact.asked, fact.body
        elif isinstance(fact, facts.AttemptFailed):
            self._plan.failures.setdefault(fact.base, fact.failure)

    # From the replay

    def _on_early(self, host: int, early: Early, data: Body) -> None:
        notice = early.notice
        self._job.origin.on_push[type(notice)](host, notice, data)

    def _on_remembered(self, host: int, _: Remembered, data: Body) -> None:
        if not self.is_settled:
            fact = Fact.read(unpack(data))
            self._apply(fact)
            self._job.note_fact(fact)

    def _on_began(self, host: int, began: Began, data: Body) -> None:
        if self.is_settled or not isinstance(spawn := began.order, Spawn):
            return
        table, base = self._job.table, spawn.base
        table.reserve(base + spawn.size)
        if base not in self._descriptors:
            self._job.note_launch(base, spawn.size, spawn.descriptor)
        is_listed = self._learn(base, spawn.size, spawn.descriptor).kind != facts.HELPER
        if len(data) and is_listed and base not in self._commands:
            self._commands[base] = bytes(data)
            # Those of hosts that were heard first, and did not say.
            for task in range(base, base + spawn.size):
                if task in table and (command := table.command(task)) is not None:
                    if not command.startswith(self._commands[base]):
                        table.set_command(task, self._commands[base] + command)
                        self._job.journal.note_task(task)
        shares = [share for share in began.shares if isinstance(share, Share)]
        series = [
            item for part in began.shares if isinstance(part, Series) for item in part.commands
        ]
        tasks = []
        for index, slot, extra in tasks_on(host, shares):
            if (task := base + index) not in table:
                command = self._commands.get(base, b"") + (extra[0] if extra else b"")
                rank = spawn.seat.rank if spawn.seat else index
                if series:
                    rank, command = series[index].rank, series[index].argv
                table.place(task, rank, host, slot, command if is_listed else None)
                tasks.append(task)
        if tasks:
            self._own(base, tasks)

    def _on_settled(self, gather: Gather) -> None:
        job, table = self._job, self._job.table
        answers = [answer for answer in gather.answers if isinstance(answer, Settled)]
        table.reserve(1 + max((answer.last_task for answer in answers), default=0))
        if self.has_lost_a_host():
            table.reserve(len(table) + IDS_SKIPPED_FOR_A_LOST_HOST)
        self._compare({live.task: live.pid for answer in answers for live in answer.tasks})
        self.is_settled = True
        if not job.ending and (ending := self._ending):
            job.end(ending.state, ending.exit_status, ending.reason, ending.grace)
        elif not job.ending and (job.suspended or self._was_resumed):
            job.origin.scatter(Suspend(0, False) if job.suspended else Resume(), job.everyone)
        job.tasks.killed |= self._killed  # Also those that have ended, and are judged only now.
        for launch in self._launches.values():
            if launch is self.submitted:
                self._resume_submission([each for it in answers for each in it.barriers])
            elif isinstance(launch, (Orphan, Submitted)):
                # An earlier attempt still runs on a host that only a deputy had given up.
                launch.stop("cancelled", ABANDONED_GRACE)
            launch.release()
        job.tasks.killed.intersection_update(job.tasks.owners)
        self._descriptors, self._commands, self._launches = {}, {}, {}
        job.journal.note_hosts()
        for action in self.on_settled:
            action()

    def _compare(self, pids: dict[int, int]) -> None:
        """`pids` are those of the tasks that the hosts have."""
        job, table = self._job, self._job.table
        for task, owner in list(job.tasks.owners.items()):
            if task in pids:
                table.pid[task] = pids[task]
                job.journal.note_task(task)
            elif table.status[task] != RUNNING:
                job.tasks.over(task, table.status[task], None)
            elif isinstance(owner, Orphan):
                job.tasks.over(task, UNUSED if not table.pid[task] else UNKNOWN, None)
            elif self._is_deputy or table.host[task] in self._forgetful:
                # Its end is forgotten, or in a spool that only the record's keeper may read.
                job.tasks.over(task, UNKNOWN, None)
            else:
                owner.not_started(task, CANNOT_EXECUTE, NEVER_ARRIVED)

    def _resume_submission(self, barriers: Sequence[Barrier]) -> None:
        launch, saved = self.submitted, self._submission
        assert launch and saved
        left = saved.seconds_left
        if saved.deadline is not None:
            left = saved.deadline - self._wall_clock()
        if need := launch.rules.need:
            launch.lease = self._job.account.seize(
                self._places(launch), need, launch.has_to_share, {}
            )
        if self._plan.failures:
            launch.failed()
        table, errors = self._job.table, self._job.tasks.errors
        tasks = range(launch.base, launch.base + launch.size)
        if launch.rules.restarts and any(
            task not in table or errors.get(task) == NEVER_ARRIVED for task in tasks
        ):
            launch.void(HALF_STARTED)
        launch.catch_up(left)
        if launch.rules.mpi and launch.running:
            # Some hosts may have been let through a barrier at which others still wait.
            own = [barrier for barrier in barriers if barrier.base == launch.base]
            last = max((barrier.open for barrier in own), default=0)
            puts = (each.earlier_puts if each.open == last else each.puts for each in own)
            launch.fence(last, b"".join(puts))

    def _places(self, launch: Launch) -> list[Span]:
        """Nothing else ran when it began, so these get the CPUs and GPUs that it got then."""
        table = self._job.table
        tasks = filter(table.__contains__, range(launch.base, launch.base + launch.size))
        counts = Counter(table.host[task] for task in tasks)
        return [one_host(host, Share(count, 0, 0, 0, 0)) for host, count in counts.items()]
