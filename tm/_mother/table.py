"""Every task that the job has had, in columns of 38 bytes a task."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence

from tm._mother.commands import Commands
from tm._mother.tree.origin import one_host
from tm._wire.calls import TaskGroup, TaskRow
from tm._wire.launch import Range, Span
from tm._wire.orders import Selection
from tm._wire.placement import all_tasks, share_of
from tm._wire.status import RUNNING, UNUSED

# In place of a command: tm's own helpers are not listed.
UNLISTED = -1


class TaskTable:
    def __init__(self) -> None:
        # Ids are positions. Nobody has id 0.
        self.rank = array("q", [0])
        self.host = array("i", [0])
        self.slot = array("i", [0])
        self.pid = array("i", [0])
        self.parent = array("q", [0])
        self.status = array("h", [UNUSED])
        self._command = array("q", [UNLISTED])
        self._commands = Commands()

    def __len__(self) -> int:
        return len(self.status)

    def __contains__(self, task: int) -> bool:
        return 0 < task < len(self) and self.status[task] != UNUSED

    def is_listed(self, task: int) -> bool:
        return self._command[task] != UNLISTED and self.status[task] != UNUSED

    def set_command(self, task: int, command: bytes) -> None:
        self._command[task] = self._commands.add(command)

    def command(self, task: int) -> bytes | None:
        return self._commands.get(self._command[task]) if self.is_listed(task) else None

    def row(self, task: int) -> TaskRow:
        place = (self.rank[task], self.host[task], self.slot[task])
        return TaskRow(task, *place, self.pid[task], self.status[task])

    def reserve(self, end: int) -> None:
        """Takes the ids below `end`, and leaves the new ones unused."""
        count = end - len(self)
        for column in (self.rank, self.host, self.slot, self.pid, self.parent):
            column.extend(array(column.typecode, [0]) * count)
        self.status.extend(array("h", [UNUSED]) * count)
        self._command.extend(array("q", [UNLISTED]) * count)

    def place(self, task: int, rank: int, host: int, slot: int, command: bytes | None) -> None:
        self.restore([TaskRow(task, rank, host, slot, 0, RUNNING)], command)

    def restore(self, rows: Iterable[TaskRow], command: bytes | None) -> None:
        position = UNLISTED if command is None else self._commands.add(command)
        for row in rows:
            task = row.id
            self.rank[task], self.host[task], self.slot[task] = row.rank, row.host, row.slot
            self.pid[task], self.status[task], self._command[task] = row.pid, row.status, position

    def add_one(self, rank: int, host: int, slot: int, parent: int, command: bytes | None) -> int:
        self.rank.append(rank)
        self.host.append(host)
        self.slot.append(slot)
        self.pid.append(0)
        self.parent.append(parent)
        self.status.append(RUNNING)
        self._command.append(UNLISTED if command is None else self._commands.add(command))
        return len(self.status) - 1

    def add(
        self, spans: Sequence[Span], size: int, parent: int, command: bytes | None
    ) -> list[int]:
        """Takes the next `size` ids, and returns those that the spans place."""
        base = len(self)
        shared = UNLISTED if command is None else self._commands.add(command)
        self.rank.extend(range(size))
        blanks = (self.host, 0), (self.slot, 0), (self.pid, 0), (self.status, UNUSED)
        for column, value in (*blanks, (self.parent, parent), (self._command, shared)):
            column.extend(array(column.typecode, [value]) * size)
        placed: list[int] = []
        for span in spans:
            share = share_of(span)
            if share.step:
                for index, host, slot in all_tasks([span]):
                    placed.append(task := base + index)
                    self.host[task], self.slot[task], self.status[task] = host, slot, RUNNING
                continue
            first, end = (base + share.index + h * share.count for h in (span.first, span.end))
            placed += range(first, end)
            self.status[first:end] = array("h", [RUNNING]) * (end - first)
            if share.count == 1 and share.stride > 0:
                slot = share.slot + span.first * share.stride
                slots = range(slot, slot + (end - first) * share.stride, share.stride)
                self.host[first:end] = array("i", range(span.first, span.end))
                self.slot[first:end] = array("i", slots)
            else:
                for index, host, slot in all_tasks([span]):
                    self.host[base + index], self.slot[base + index] = host, slot
            if share.argv and command is not None:
                self.set_command(first, command + share.argv)
        return placed

    def groups(self, tasks: Iterable[int]) -> list[TaskGroup]:
        """Those that are listed, by command."""
        by_command: dict[bytes, list[TaskRow]] = {}
        by_position: dict[int, list[TaskRow]] = {}
        rank, host, slot, pid, status = self.rank, self.host, self.slot, self.pid, self.status
        for task in filter(self.is_listed, tasks):
            if not (rows := by_position.get(at := self._command[task])):
                rows = by_position[at] = by_command.setdefault(self._commands.get(at), [])
            # `read` takes half the time of the constructor, which checks its arguments.
            row = (task, rank[task], host[task], slot[task], pid[task], status[task])
            rows.append(TaskRow.read(row))
        return list(map(TaskGroup.read, by_command.items()))

    def select(self, tasks: Iterable[int]) -> list[Span]:
        """Spans that select these tasks on their hosts."""
        ranges: dict[int, list[Range]] = {}
        for task in sorted(tasks):
            own = ranges.setdefault(self.host[task], [])
            first = own.pop().first if own and own[-1].end == task else task
            own.append(Range(first, task + 1))
        return [one_host(host, Selection(own)) for host, own in ranges.items()]
