"""Writes the job's record, and passes job output to the log or the owner. Entries are taken at once
and written in a thread, so a slow disk only makes the record late.

A full disk is treated as a slow one. Tasks get their credit back, and hosts may forget their
pushes, only once the entries are stored. That bounds what waits here, and a successor has a copy.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING

import trio

from tm._launch import strings
from tm._mother.journal import Then
from tm._mother.process.threads import off_the_loop
from tm._output.attempts import attempt_as_dict
from tm._output.lines import Lines
from tm._records import Writer
from tm._records.header import encode_json
from tm._records.rows import stored_row
from tm._records.sweeps import SAVED_ITEMS
from tm._wire.calls import FailedAttempt, HostStatus, TaskEnd, TaskGroup
from tm._wire.launch import TASK_END
from tm._wire.status import RUNNING, returncode

if TYPE_CHECKING:
    from tm._wire.schema import Body

# How often the lease is renewed, and a request to cancel the job is looked for.
TEND_INTERVAL = 1.0
# How often a full disk is tried again, and for how long once the job is wanted no more.
RETRY_INTERVAL, LAST_WAIT_FOR_ROOM = 0.2, 5.0


class Recorder:
    def __init__(
        self,
        writer: Writer,
        writing: threading.Lock,
        lines: Lines | None,
        settle: Callable[[], None],
    ) -> None:
        """`lines` take the job output too, or for an owner in place of the log. `settle` is
        called after each batch's `then`s."""
        self.names: Sequence[str] = ()
        # Whether the record is to keep the hosts as it has them.
        self.are_hosts_final = False
        # Called if another mother superior has taken the record.
        self.on_superseded: Callable[[], None] | None = None
        # Called with the reason if the record holds a request to cancel the job.
        self.on_cancel: Callable[[str | None], None] | None = None
        self._writer = writer
        self._writing = writing
        self._settle = settle
        self._lines = lines
        self._has_printed = False
        self._logs_output = not (lines and writer.header.get("attached"))
        self._backlog: list[tuple[Callable[[], None], Then]] = []
        self._wanted = trio.Event()
        # The `then`s of entries that the writer has, and the disk perhaps not.
        self._once_stored: list[Callable[[], object]] = []
        self._is_hurried = False
        self._wait_for_room_until = inf

    def _take(self, write: Callable[[], None], then: Then = None) -> None:
        """`then` is called after the write, even if the disk was full."""
        self._backlog.append((write, then))
        self._wanted.set()

    def _store(self, write: Callable[[], None], then: Then) -> None:
        """`then` is called once the disk has the entry."""
        self._take(write, then and partial(self._once_stored.append, then))

    def hurry(self) -> None:
        """The job must end soon, even if the disk stays full."""
        self._is_hurried = True

    def _has_waited_enough(self) -> bool:
        now = trio.current_time()
        if self._is_hurried and self._writer.is_behind:
            self._wait_for_room_until = min(self._wait_for_room_until, now + LAST_WAIT_FOR_ROOM)
        else:
            self._wait_for_room_until = inf
        return now >= self._wait_for_room_until

    def output(self, task: int, rank: int, host: int, stream: int, data: Body, then: Then) -> None:
        is_logged = self._logs_output or stream == SAVED_ITEMS
        if self._lines and stream != SAVED_ITEMS:
            self._has_printed = True
            self._take(partial(self._lines.add, task, stream, data), None if is_logged else then)
        if is_logged:
            self._store(partial(self._writer.log, task, rank, self.names[host], stream, data), then)

    def await_printing(self, task: int, then: Callable[[], None]) -> None:
        """`then` is called once all that the task has said is written, a last open line too."""
        if self._lines and self._has_printed:
            self._take(partial(self._lines.end, task, now=True), then)
        else:
            then()

    def task_end(self, task: int, end: TaskEnd) -> None:
        name, code = self.names[end.host], returncode(end.status)
        entry = encode_json({"slot": end.slot, "returncode": code, "error": end.error})
        self._take(partial(self._writer.log, task, end.rank, name, TASK_END, entry))

    def hosts(self, hosts: Sequence[HostStatus]) -> None:
        if not self.are_hosts_final:
            self._take(lambda: self._writer.set_hosts([host.as_dict() for host in hosts]))

    def tasks(self, groups: Sequence[TaskGroup]) -> None:
        self._take(partial(self._write_tasks, groups))

    def _write_tasks(self, groups: Sequence[TaskGroup]) -> None:
        batches = []
        for group in groups:
            rows = [stored_row(row, self.names) for row in group.rows]
            batches.append((strings.split(group.command), rows))
            if self._lines:
                for row in group.rows:
                    if row.status != RUNNING:
                        self._lines.end(row.id, now=True)
        self._writer.add_tasks(batches)

    def failed_attempts(self, attempts: Sequence[FailedAttempt]) -> None:
        self.update(failed_attempts=list(map(attempt_as_dict, attempts)))

    def state(self, state: str, then: Then) -> None:
        self.update(then, state=state)

    def checkpoint(self, packed: bytes, to_disk: bool, then: Then) -> None:
        self._store(partial(self._writer.add_checkpoint, packed, to_disk), then)

    def update(self, then: Then = None, **fields: object) -> None:
        self._take(partial(self._writer.update, **fields), then)

    async def drain(self) -> None:
        """Returns once every entry is stored, or after `hurry` given up."""
        written = trio.Event()
        self._store(self._lines.close if self._lines else self._writer.flush, written.set)
        await written.wait()

    async def run(self) -> None:
        next_tending = trio.current_time() + TEND_INTERVAL
        while True:
            retry = trio.current_time() + RETRY_INTERVAL if self._writer.is_behind else inf
            with trio.move_on_at(min(next_tending, retry)):
                await self._wanted.wait()
            batch, self._backlog, self._wanted = self._backlog, [], trio.Event()
            if is_due := trio.current_time() >= next_tending:
                next_tending = trio.current_time() + TEND_INTERVAL
                batch.append((self._writer.renew, None))
            if self._has_waited_enough():
                batch.append((self._writer.stop_waiting, None))
            is_ours = await off_the_loop(partial(self._write, [write for write, _ in batch]))
            if self.on_superseded and not is_ours:
                self.on_superseded()
            for _, then in batch:
                if then:
                    then()
            if not self._writer.is_behind:
                for then in self._once_stored:
                    then()
                self._once_stored.clear()
            self._settle()
            if is_due and self.on_cancel:
                await self._look_for_cancel()

    def _write(self, batch: list[Callable[[], None]]) -> bool:
        """Returns whether the record was still ours afterwards."""
        with self._writing:
            for write in batch:
                write()
            self._writer.flush()
        if self._lines:
            self._lines.flush()
        return not (self.on_superseded and self._writer.is_superseded())

    async def _look_for_cancel(self) -> None:
        if await off_the_loop(self._writer.cancel_requested):
            reason = await off_the_loop(self._writer.cancel_reason)
            if self.on_cancel:
                self.on_cancel(reason)
                self._settle()
