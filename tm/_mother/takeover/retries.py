"""The calls that reach a new mother superior while she recovers, and those that a client makes
again because her predecessor did not answer. Most calls do no harm if they are carried out twice.
Those that start tasks never are."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tm._errors import TM_ENOTCONNECTED, TM_ESYSTEM
from tm._mother.clients import Caller
from tm._mother.job import Job
from tm._mother.launches.composite import Parts
from tm._mother.takeover.orphans import Orphan
from tm._mother.takeover.recovery import NEVER_ARRIVED, Recovery
from tm._wire.calls import CatchUp, EndJob, GetStatus, RunLaunch, RunPool, RunSweep, SpawnTasks
from tm._wire.frames import Call
from tm._wire.placement import all_tasks
from tm._wire.status import CANNOT_EXECUTE, LOST, NOT_STARTED

# How long a question about the job's status waits for hosts that are slow to settle.
STATUS_PATIENCE = 3.0
LOOK_AGAIN = 0.02
OWNED_WORK = (RunLaunch, RunSweep, RunPool)


class Retries:
    def __init__(self, job: Job, recovery: Recovery) -> None:
        self._job = job
        self._recovery = recovery

    def screen(self, caller: Caller, call: Call, carry_out: Callable[[], None]) -> None:
        question, recovery = call.question, self._recovery
        if recovery.is_settled or isinstance(question, EndJob):
            self._handle(caller, call, carry_out)
            return
        waiting = [partial(self._handle, caller, call, carry_out)]

        def once() -> None:
            while waiting:
                waiting.pop()()

        recovery.on_settled.append(once)
        if isinstance(question, (GetStatus, CatchUp)):
            self._job.network.call_later(STATUS_PATIENCE, once)

    def _handle(self, caller: Caller, call: Call, carry_out: Callable[[], None]) -> None:
        question = call.question
        base = self._recovery.spawns.get((caller.client.session, caller.id))
        if call.again and isinstance(question, OWNED_WORK):
            self._fail_once_ended(caller)
        elif call.again and isinstance(question, SpawnTasks) and base:
            self._answer_spawn(caller, question, base)
        elif not (caller.client.is_gone and isinstance(question, OWNED_WORK)):
            carry_out()

    def _fail_once_ended(self, caller: Caller) -> None:
        """The client may start the tasks again, so those of a lost host must have ended too."""
        job = self._job
        is_ending = any(isinstance(work, Orphan) for work in job.work)
        if is_ending or job.membership.is_awaited(job.origin.lost):
            self._job.network.call_later(LOOK_AGAIN, partial(self._fail_once_ended, caller))
        else:
            for salvaged in self._recovery.salvage.pop((caller.client.session, caller.id), ()):
                caller.tell(salvaged)
            reason = "mother superior was replaced, and the new one has ended this launch's tasks"
            caller.fail(TM_ENOTCONNECTED, reason)

    def _answer_spawn(self, caller: Caller, asked: SpawnTasks, base: int) -> None:
        job, table = self._job, self._job.table
        parts = Parts(job, caller, asked.size, asked.each)
        for index, host, _ in all_tasks(asked.spans):
            task, name = base + index, job.names[host]
            if task not in table:
                parts.fail(index, TM_ESYSTEM, f"{name}: {NEVER_ARRIVED}", CANNOT_EXECUTE)
            elif table.status[task] >= NOT_STARTED:
                reason = job.tasks.errors.get(task, "the task could not start")
                parts.fail(index, TM_ESYSTEM, f"{name}: {reason}", table.status[task] - NOT_STARTED)
            elif table.status[task] == LOST and not table.pid[task]:
                parts.fail_lost(index, host)
            else:
                parts.succeed(index, task)
        parts.finish()
