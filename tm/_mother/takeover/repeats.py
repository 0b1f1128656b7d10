"""The log may run ahead of the last checkpoint, and the hosts push that much again. They push the
same pieces in the same order, so it is enough to count each task's entries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tm._mother.journal import Record, Then
from tm._records.sweeps import SAVED_ITEMS
from tm._wire.calls import FailedAttempt, HostStatus, TaskEnd, TaskGroup
from tm._wire.launch import TASK_END

if TYPE_CHECKING:
    from tm._wire.schema import Body


class Repeats:
    """A `Record` that leaves out what the log has already."""

    def __init__(self, record: Record, counts: Counter[tuple[int, int]]) -> None:
        """`counts` are by task and stream."""
        self._record = record
        self._counts = counts

    def _is_repeat(self, task: int, stream: int) -> bool:
        if not self._counts or (task, stream) not in self._counts:
            return False
        self._counts[task, stream] -= 1
        if not self._counts[task, stream]:
            del self._counts[task, stream]
        return True

    def output(self, task: int, rank: int, host: int, stream: int, data: Body, then: Then) -> None:
        if stream == SAVED_ITEMS or not self._is_repeat(task, stream):
            self._record.output(task, rank, host, stream, data, then)
        elif then:
            then()

    def task_end(self, task: int, end: TaskEnd) -> None:
        if not self._is_repeat(task, TASK_END):
            self._record.task_end(task, end)

    def hosts(self, hosts: Sequence[HostStatus]) -> None:
        self._record.hosts(hosts)

    def tasks(self, groups: Sequence[TaskGroup]) -> None:
        self._record.tasks(groups)

    def failed_attempts(self, attempts: Sequence[FailedAttempt]) -> None:
        self._record.failed_attempts(attempts)

    def state(self, state: str, then: Then) -> None:
        self._record.state(state, then)
