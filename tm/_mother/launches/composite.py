"""The TM calls that have parts: spawn, obit and kill. Each fails a bad part alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tm._errors import TM_ENOTCONNECTED, TM_ENOTFOUND, TM_ESYSTEM
from tm._mother.clients import Caller
from tm._mother.facts import SPAWNED, Descriptor
from tm._mother.job import Job
from tm._mother.launches.launch import Launch
from tm._mother.tree.origin import Gather
from tm._wire.calls import AllParts, PartDone, PartsDone
from tm._wire.families import Answer
from tm._wire.launch import Rules, Span
from tm._wire.orders import Signal, Started
from tm._wire.placement import all_tasks
from tm._wire.schema import pack
from tm._wire.status import EXIT_FAILURE, LOST, NOT_STARTED, RUNNING, UNKNOWN

NO_RULES = Rules()


class Parts:
    """Collects a call's parts. With `each`, it also sends them as they come."""

    def __init__(self, job: Job, caller: Caller, size: int, each: bool) -> None:
        self.values: list[int | None] = [None] * size
        self.each = each
        self._failures: list[PartDone] = []
        self._fresh: list[PartDone] = []
        self._job = job
        self._caller = caller

    def succeed(self, index: int, value: int | None) -> None:
        self.values[index] = value
        if self.each:
            self._tell(PartDone(index, value, 0, "", 0))

    def fail(self, index: int, code: int, message: str, exit_status: int = EXIT_FAILURE) -> None:
        self.values[index] = None
        self._failures.append(failure := PartDone(index, None, code, message, exit_status))
        if self.each:
            self._tell(failure)

    def fail_unknown(self, index: int, task: int) -> None:
        self.fail(index, TM_ENOTFOUND, f"the job has no task {task}")

    def fail_lost(self, index: int, host: int) -> None:
        self.fail(index, TM_ENOTCONNECTED, f"{self._job.names[host]}: {self._job.loss(host)}")

    def _tell(self, part: PartDone) -> None:
        self._fresh.append(part)
        self._job.before_idle[self] = self._flush

    def _flush(self) -> None:
        if self._fresh:
            self._caller.tell(PartsDone(self._fresh))
            self._fresh = []

    def finish(self) -> None:
        self._flush()
        self._caller.succeed(AllParts(self.values, self._failures))


class Spawning(Launch):
    def __init__(
        self, job: Job, caller: Caller, spans: Sequence[Span], size: int, each: bool
    ) -> None:
        super().__init__(job, spans, size, NO_RULES)
        self._parts = Parts(job, caller, size, each)
        if job.is_kept:
            client = caller.client
            self.descriptor = pack(Descriptor(SPAWNED, client.task, client.session, caller.id))
            self.is_logged = True

    def on_answers(self, answers: Sequence[Answer]) -> None:
        super().on_answers(answers)
        for answer in answers if self._parts.each else ():
            if isinstance(answer, Started):
                self._parts.succeed(answer.index, self.base + answer.index)

    def not_started(self, task: int, shell_status: int, reason: str) -> None:
        super().not_started(task, shell_status, reason)
        message = f"{self.job.names[self.job.table.host[task]]}: {reason}"
        self._parts.fail(task - self.base, TM_ESYSTEM, message, shell_status)

    def spawned(self, gather: Gather) -> None:
        pids = self.job.table.pid[self.base : self.base + self.size]
        self._parts.values = [task if pid else None for task, pid in enumerate(pids, self.base)]
        for index, host, _ in all_tasks(self.spans) if gather.lost else ():
            if host in gather.lost:
                self._parts.fail_lost(index, host)
        self._parts.finish()


class Obit:
    def __init__(self, job: Job, caller: Caller, tasks: Sequence[int], each: bool) -> None:
        self._job = job
        self._parts = Parts(job, caller, len(tasks), each)
        self._left = len(tasks) + 1  # One for this loop, so that no tasks at all are done too.
        for index, task in enumerate(tasks):
            if task == job.tasks.script:
                continue  # It ends with the job.
            if task not in job.table:
                self._parts.fail_unknown(index, task)
                self._count()
            elif job.table.status[task] == RUNNING:
                job.tasks.obits.setdefault(task, []).append(partial(self._on_exit, index, task))
            else:
                self._on_exit(index, task, job.table.status[task])
        self._count()

    def _on_exit(self, index: int, task: int, status: int) -> None:
        self._job.tasks.once_printed(task, partial(self._deliver, index, task, status))

    def _deliver(self, index: int, task: int, status: int) -> None:
        if status == LOST:
            self._parts.fail_lost(index, self._job.table.host[task])
        else:
            self._parts.succeed(index, None if status == UNKNOWN else status % NOT_STARTED)
        self._count()

    def _count(self) -> None:
        self._left -= 1
        if not self._left:
            self._parts.finish()


def send_signal(job: Job, caller: Caller, tasks: Sequence[int], order: Signal, each: bool) -> None:
    parts = Parts(job, caller, len(tasks), each)
    indexes: dict[int, list[int]] = {}
    for index, task in enumerate(tasks):
        if task in job.table:
            indexes.setdefault(job.table.host[task], []).append(index)
        else:
            parts.fail_unknown(index, task)

    def sent(hosts: Sequence[int], _: object) -> None:
        for host in hosts:
            for index in indexes[host]:
                parts.succeed(index, None)

    def done(gather: Gather) -> None:
        for host in sorted(gather.lost):
            for index in indexes[host]:
                parts.fail_lost(index, host)
        parts.finish()

    spans = job.table.select({task for task in tasks if task in job.table})
    job.origin.scatter(order, spans, done=done, part=sent if each else None)
