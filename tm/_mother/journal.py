"""What the job tells its record. Changes go in batches, off the path of a launch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from tm._mother.table import TaskTable
from tm._mother.tree.network import Network
from tm._wire.calls import FailedAttempt, HostStatus, TaskEnd, TaskGroup

if TYPE_CHECKING:
    from tm._wire.schema import Body

Then = Callable[[], object] | None

BATCH_DELAY = 0.2
TASKS_AT_ONCE = 10_000
# How long a command waits for the record to show what it did, if the disk is slow.
RECORD_PATIENCE = 2.0


class Record(Protocol):
    """Takes entries in order, and never blocks. `then` is called once the entry is stored."""

    def output(self, task: int, rank: int, host: int, stream: int, data: Body, then: Then) -> None:
        """`then` returns the task's credit, so a slow disk slows the task."""

    def task_end(self, task: int, end: TaskEnd) -> None: ...

    def hosts(self, hosts: Sequence[HostStatus]) -> None: ...

    def tasks(self, groups: Sequence[TaskGroup]) -> None: ...

    def failed_attempts(self, attempts: Sequence[FailedAttempt]) -> None: ...

    def state(self, state: str, then: Then) -> None: ...


class NoRecord:
    def output(self, task: int, rank: int, host: int, stream: int, data: Body, then: Then) -> None:
        if then:
            then()

    def task_end(self, task: int, end: TaskEnd) -> None: ...

    def hosts(self, hosts: Sequence[HostStatus]) -> None: ...

    def tasks(self, groups: Sequence[TaskGroup]) -> None: ...

    def failed_attempts(self, attempts: Sequence[FailedAttempt]) -> None: ...

    def state(self, state: str, then: Then) -> None:
        if then:
            then()


class Journal:
    def __init__(
        self,
        record: Record,
        network: Network,
        table: TaskTable,
        hosts: Callable[[], Sequence[HostStatus]],
    ) -> None:
        self.record = record
        # Called after each batch with its tasks, those of them that are listed, and whether it
        # had the hosts.
        self.on_batch: Callable[[Sequence[int], Sequence[TaskGroup], bool], None] | None = None
        # Each may add to the record what has to be there before the batch's checkpoint is.
        self.before_batch: set[Callable[[], None]] = set()
        self._network = network
        self._table = table
        self._hosts = hosts
        self._changed_tasks: set[int] = set()
        self._hosts_changed = False
        self._batch_is_due = False

    def note_hosts(self) -> None:
        self._hosts_changed = True
        self.write_soon()

    def note_task(self, task: int) -> None:
        self._changed_tasks.add(task)
        self.write_soon()

    def note_tasks(self, tasks: Iterable[int]) -> None:
        self._changed_tasks.update(tasks)
        self.write_soon()

    def write_soon(self) -> None:
        if not self._batch_is_due:
            self._batch_is_due = True
            self._network.call_later(BATCH_DELAY, self._write_batch)

    def _write_batch(self) -> None:
        self._batch_is_due = False
        self.write_changes()

    def write_changes(self) -> None:
        for action in self.before_batch:
            action()
        hosts_changed, self._hosts_changed = self._hosts_changed, False
        if hosts_changed:
            self.record.hosts(self._hosts())
        tasks = sorted(self._changed_tasks)
        self._changed_tasks = set()
        listed: list[TaskGroup] = []
        for first in range(0, len(tasks), TASKS_AT_ONCE):
            groups = self._table.groups(tasks[first : first + TASKS_AT_ONCE])
            self.record.tasks(groups)
            listed += groups
        if self.on_batch:
            self.on_batch(tasks, listed, hosts_changed)

    def write_state(self, state: str, then: Callable[[], object]) -> None:
        """`then` is called once the record has it, or has had a fair time."""
        waiting = [then]

        def once() -> None:
            timer.cancel()
            while waiting:
                waiting.pop()()

        timer = self._network.call_later(RECORD_PATIENCE, once)
        self.write_changes()
        self.record.state(state, once)
