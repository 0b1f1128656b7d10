"""Looking inside the job, pausing it, and ending it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tm._errors import TM_ENOTCONNECTED, TM_ESYSTEM, TMError
from tm._limits import MAX_TASKS_PER_LAUNCH
from tm._mother.calls.base import Calls, Handlers
from tm._mother.clients import Caller
from tm._mother.facts import SuspensionSet, TaskKilled
from tm._mother.job import Job, leftovers_in
from tm._mother.tree.origin import Gather
from tm._wire import calls
from tm._wire.calls import HostsAnswered, JobStatus, KillIn, Numbers, Outcome, Suspension
from tm._wire.families import Answer, Order, Result
from tm._wire.launch import PagedOut, Processes
from tm._wire.orders import ListProcesses, Resume, Suspend, Terminate
from tm._wire.status import DEFAULT_GRACE, LOST, RUNNING

if TYPE_CHECKING:
    from tm._wire.schema import Body


class LifeCalls(Calls):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._resumptions = 0
        self.handlers: Handlers = {
            calls.GetStatus: self._status,
            calls.GetPorts: self._ports,
            calls.CatchUp: self._catch_up,
            calls.GetProcesses: self._processes,
            calls.TerminateTask: self._terminate,
            calls.SuspendJob: self._suspend,
            calls.ResumeJob: self._resume,
            calls.EndJob: self._end,
            calls.AwaitEnd: self._wait,
        }

    def _status(self, caller: Caller, asked: calls.GetStatus, _: Body) -> None:
        job, table = self._job, self._job.table
        if not asked.only_running and len(table) > MAX_TASKS_PER_LAUNCH:
            raise TMError("the job has more tasks than one message can list")
        running = (task for task in sorted(job.tasks.owners) if table.status[task] == RUNNING)
        groups = table.groups(running if asked.only_running else range(len(table)))
        caller.succeed(JobStatus(job.state, job.hosts(), groups))

    def _ports(self, caller: Caller, *_: object) -> None:
        hosts = [
            calls.HostPorts(host, member.way.addresses, member.was_dialled)
            for host, member in enumerate(self._job.membership.members)
            if member.way and not member.way.is_walled and not member.lost
        ]
        caller.succeed(calls.Ports(hosts))

    def _catch_up(self, caller: Caller, *_: object) -> None:
        job = self._job
        if job.ending:
            caller.succeed(calls.Text(job.ending.state))
        else:
            job.journal.write_state(job.state, lambda: caller.succeed(calls.Text(job.state)))

    def _processes(self, caller: Caller, asked: calls.GetProcesses, _: Body) -> None:
        """Each host's are sent as they come, so that a silent host hides no other."""
        job, task = self._job, asked.task

        def tell(answers: Sequence[Answer]) -> None:
            lists = (answer.processes for answer in answers if isinstance(answer, Processes))
            named = {process.task or 0 for processes in lists for process in processes}
            rows = [job.table.row(each) for each in named if each in job.table]
            caller.tell(HostsAnswered(answers, rows))

        job.origin.scatter(
            ListProcesses(),
            job.everyone if task is None else job.table.select([self._known(task)]),
            done=lambda gather: caller.succeed(Numbers(self._missed(gather.lost))),
            part=lambda _, answers: tell(answers),
        )

    def _terminate(self, caller: Caller, asked: calls.TerminateTask, _: Body) -> None:
        job, task, grace = self._job, self._known(asked.task), asked.grace
        if grace is None:
            launch = job.tasks.owners.get(task)
            grace = launch.grace if launch else DEFAULT_GRACE
        if task in job.tasks.owners:
            job.tasks.killed.add(task)
            job.remember(TaskKilled(task))
        caller.tell(KillIn(grace))

        def done(gather: Gather) -> None:
            host = job.table.host[task]
            if job.table.status[task] == LOST and job.membership.members[host].unconfirmed:
                why = f"cannot reach {job.names[host]}, where task {task} may still be running"
                caller.fail(TM_ENOTCONNECTED, f"{why}. Mother superior keeps trying")
            else:
                caller.succeed(Outcome(leftovers=leftovers_in(gather.answers)))

        job.origin.scatter(Terminate(grace), job.table.select([task]), done=done)

    def _suspend(self, caller: Caller, asked: calls.SuspendJob, _: Body) -> None:
        def result(gather: Gather) -> Suspension:
            paged = [answer for answer in gather.answers if isinstance(answer, PagedOut)]
            return Suspension(leftovers_in(gather.answers), paged)

        self._job.check_open(even_if_suspended=True)
        self._job.set_suspended(True)
        self._job.remember(SuspensionSet(True))
        self._confirm(caller, Suspend(asked.warning_time, asked.page_out), result)

    def _resume(self, caller: Caller, *_: object) -> None:
        self._job.check_open(even_if_suspended=True)
        self._resumptions += 1
        self._job.remember(SuspensionSet(False))
        self._confirm(caller, Resume(), lambda _: None)
        self._job.set_suspended(False)

    def _confirm(
        self, caller: Caller, order: Order, result: Callable[[Gather], Result | None]
    ) -> None:
        job, resumptions, lost = self._job, self._resumptions, set(self._job.origin.lost)

        def done(gather: Gather) -> None:
            if job.ending:
                caller.fail(TM_ESYSTEM, "the job ended meanwhile")
            elif isinstance(order, Suspend) and resumptions != self._resumptions:
                caller.fail(TM_ESYSTEM, "the job was resumed meanwhile")
            else:
                job.journal.write_state(
                    job.state, lambda: self._finish(caller, gather, lost, result(gather))
                )

        job.origin.scatter(order, job.everyone, done=done)

    def _end(self, caller: Caller, asked: calls.EndJob, _: Body) -> None:
        job = self._job
        job.end(asked.state, asked.exit_status, asked.reason, asked.grace)
        caller.tell(KillIn(job.kill_at - job.network.now()))
        self._wait(caller)

    def _wait(self, caller: Caller, *_: object) -> None:
        if self._job.end_result:
            caller.succeed(self._job.end_result)
        else:
            self._job.on_end.append(caller.succeed)
