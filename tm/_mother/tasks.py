"""The job's tasks, from their start until their output has ended, and who is to hear of each."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

from tm._mother.journal import Journal
from tm._mother.table import TaskTable
from tm._mother.tree.origin import Origin, one_host
from tm._wire.families import Answer
from tm._wire.frames import SCRIPT_TASK
from tm._wire.orders import (
    Credit,
    Drained,
    Exited,
    NotStarted,
    Output,
    Refund,
    Refunds,
    TooFew,
    Withdrawn,
)
from tm._wire.status import LOST, RUNNING, UNUSED
from tm._wire.takeover import Failures

if TYPE_CHECKING:
    from tm._wire.schema import Body

MOST_ERRORS = 10_000
STUCK = "it is stuck in the kernel"

# Calls back once a task's job output has been written.
AwaitPrinting = Callable[[int, Callable[[], None]], None]


class Owner(Protocol):
    """The launch that a task belongs to."""

    grace: float

    def output(self, task: int, stream: int, refund: int, data: Body) -> None: ...

    def on_answers(self, answers: Sequence[Answer]) -> None: ...

    def not_started(self, task: int, shell_status: int, reason: str) -> None: ...

    def on_usage(self, exited: Exited) -> None: ...

    def on_exit(self, task: int, status: int, interrupted: bool) -> None: ...

    def on_over(self, task: int, status: int, error: str | None) -> None:
        """The task has exited and its output has ended; or it failed to start, or was lost."""


class Tasks:
    def __init__(
        self, table: TaskTable, origin: Origin, journal: Journal, loss: Callable[[int], str]
    ) -> None:
        """`loss` says why a host was lost."""
        self.owners: dict[int, Owner] = {}  # until the task's output has ended
        # By task: each is called with the status.
        self.obits: dict[int, list[Callable[[int], None]]] = {}
        self.draining: set[int] = set()  # They have exited, and their output has not ended.
        self.killed: set[int] = set()  # by name, with `tm kill`, until their output has ended
        # Why tasks could not start or were lost, as far as that is worth the memory.
        self.errors: dict[int, str] = {}
        # The id of the allocation's script, if this is the job that its commands share.
        self.script: int | None = None
        self._await_printing: AwaitPrinting | None = None
        self._after_output: dict[int, list[Callable[[], None]]] = {}  # by task
        self._table = table
        self._origin = origin
        self._journal = journal
        self._loss = loss
        self._refunds: dict[int, list[Refund]] = {}
        origin.on_push |= {
            Exited: self._on_exited,
            Drained: self._on_drained,
            Output: self._on_output,
            Failures: self._on_failures,
            Withdrawn: self._on_withdrawn,
        }

    def add_script(self, await_printing: AwaitPrinting) -> None:
        """It has an id, and takes the job output, but is no task of any host's."""
        self._table.reserve(SCRIPT_TASK + 1)
        self.script, self._await_printing = SCRIPT_TASK, await_printing

    def _on_exited(self, host: int, exited: Exited, _: Body) -> None:
        task, status = exited.task, exited.status
        if owner := self.owners.get(task):
            owner.on_usage(exited)
            self._set_status(owner, task, status, exited.interrupted)
            if exited.drained:
                self.over(task, status, None)
            else:
                self.draining.add(task)

    def _on_drained(self, host: int, drained: Drained, _: Body) -> None:
        if drained.task in self.owners:
            self.over(drained.task, self._table.status[drained.task], None)

    def _on_failures(self, host: int, failures: Failures, _: Body) -> None:
        for answer in failures.answers:
            if isinstance(answer, (NotStarted, TooFew)) and (
                owner := self.owners.get(failures.base + answer.index)
            ):
                owner.on_answers([answer])

    def _on_withdrawn(self, host: int, withdrawn: Withdrawn, _: Body) -> None:
        for task in reversed(range(withdrawn.tasks.first, withdrawn.tasks.end)):
            self.over(task, UNUSED, None)

    def _set_status(self, owner: Owner, task: int, status: int, interrupted: bool) -> None:
        self._table.status[task] = status
        self._journal.note_task(task)
        for obit in self.obits.pop(task, ()):
            obit(status)
        owner.on_exit(task, status, interrupted)

    def over(self, task: int, status: int, error: str | None) -> None:
        if owner := self.owners.pop(task, None):
            self.draining.discard(task)
            if error and len(self.errors) < MOST_ERRORS:
                self.errors[task] = error
            if self._table.status[task] == RUNNING:
                self._set_status(owner, task, status, True)
            self.killed.discard(task)
            owner.on_over(task, status, error)
            for then in self._after_output.pop(task, ()):
                self.once_printed(task, then)

    def once_printed(self, task: int, then: Callable[[], None]) -> None:
        """For a task that has exited. A script may end as soon as it hears of that, and the
        scheduler then kills whatever has output on its way."""
        if not self._await_printing:
            then()
        elif task in self.owners:
            self._after_output.setdefault(task, []).append(then)
        else:
            self._await_printing(task, then)

    def lose(self, tasks: Iterable[int], hosts: Collection[int]) -> None:
        host_of = self._table.host
        for task in [task for task in tasks if host_of[task] in hosts]:
            self.over(task, LOST, self._loss(host_of[task]))

    def give_up_on(self, tasks: Iterable[int]) -> None:
        for task in [task for task in tasks if self._table.status[task] == RUNNING]:
            self.over(task, LOST, STUCK)

    def _on_output(self, host: int, output: Output, data: Body) -> None:
        if owner := self.owners.get(output.task):
            owner.output(output.task, output.stream, output.refund, data)
        elif output.task in self._table:
            self.log(output.task, output.stream, output.refund, data)

    def log(self, task: int, stream: int, refund: int, data: Body) -> None:
        rank, host = self._table.rank[task], self._table.host[task]
        then = partial(self.refund, task, refund) if refund else None
        self._journal.record.output(task, rank, host, stream, data, then)

    def refund(self, task: int, size: int) -> None:
        self._refunds.setdefault(self._table.host[task], []).append(Refund(task, size))

    def send_refunds(self) -> None:
        if self._refunds:
            refunds, self._refunds = self._refunds, {}
            spans = [one_host(host, Refunds(own)) for host, own in refunds.items()]
            self._origin.scatter(Credit(), spans)
