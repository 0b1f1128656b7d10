"""A kept job's later mother superior: she takes the record over, or gives the job up."""

from __future__ import annotations

import contextlib
import os
import time
from typing import NoReturn

from tm import _clusters
from tm._errors import TMError
from tm._mother.facts import EndDecided, OrderKept
from tm._mother.process import keeper, queueing
from tm._mother.process.charge import Charge
from tm._mother.process.course import see_through
from tm._mother.process.creator import Creator
from tm._mother.process.inbox import Inbox
from tm._mother.process.inheritance import Inheritance
from tm._mother.process.memo import Memo
from tm._mother.process.stderr import ERROR_FILE, complain, redirect_stderr
from tm._records import Registry, Writer, disk, open_registry
from tm._records.header import DamagedRecord
from tm._records.registry import UnknownJob
from tm._records.succession import Remains
from tm._wire.creation import JobOrder
from tm._wire.frames import TERM_STEP
from tm._wire.status import DEFAULT_GRACE, EXIT_FAILURE

RETRY_INTERVAL = 1.0


def revive(job: str) -> NoReturn:
    """For a job that has lost mother superior's keeper too."""
    if os.fork():
        os._exit(0)
    os.setsid()
    with open_registry() as registry:
        host_timeout = registry.host_timeout(job)
    memo = Memo()
    succeed(job, keeper.keep(host_timeout, lambda: None), memo)


def succeed(job: str, failures: int | None, memo: Memo) -> NoReturn:
    """`failures` counts those who have failed in a row just before her. It is None if she is her
    keeper's first, whom a reader of the record has summoned."""
    with contextlib.suppress(TMError), open_registry() as registry:
        Successor(job, failures, memo, registry).run()
    os._exit(0)


class Successor:
    def __init__(self, job: str, failures: int | None, memo: Memo, registry: Registry) -> None:
        self._job = job
        self._failures = failures
        self._memo = memo
        self._registry = registry
        self._inbox = Inbox()
        self._nobody = Creator(None, None, self._inbox)

    def run(self) -> None:
        redirect_stderr(errors := os.path.join(self._registry.folder(self._job), ERROR_FILE))
        try:
            if handle := self._handle_if_queued():
                queueing.watch(self._job, handle, self._registry, self._nobody)
                return
            taken = self._take_record()
        except (UnknownJob, DamagedRecord) as error:
            complain(f"cannot take the job over: {error}")
            self._end_tasks("its record was deleted or damaged, and mother superior died")
            return
        if not taken:
            return
        writer, term, remains = taken
        if not remains.checkpoints:
            is_early = writer.header["state"] == "pending"
            when = "before the job had started" if is_early else "and the record has no checkpoints"
            self._give_up(writer, f"mother superior died {when}")
        elif (self._failures or 0) >= keeper.MOST_FAILURES:
            self._give_up(writer, f"mother superior keeps failing; see {errors}")
        else:
            found = Inheritance(term, remains.checkpoints, remains.logged_since, remains.was_behind)
            self._lead(self._registry.key(self._job), writer, found)

    def _handle_if_queued(self) -> str | None:
        if os.path.exists(os.path.join(self._registry.folder(self._job), disk.ORDER)):
            return self._registry.handle(self._job)
        return None

    def _take_record(self) -> tuple[Writer, int, Remains] | None:
        """One whom her keeper started outwaits trouble with the disk, as long as the hosts wait.
        A reader summons another instead."""
        outline, said = self._memo.read(), ""
        deadline = time.monotonic() + (outline.header["orphan_timeout"] if outline else 0)
        while True:
            try:
                return self._registry.take_over(self._job, TERM_STEP, self._failures is None)
            except (UnknownJob, DamagedRecord):
                raise
            except TMError as error:
                if said != (said := f"cannot take the job over: {error}"):
                    complain(said)
                if self._nobody.gone or time.monotonic() >= deadline:
                    raise
            time.sleep(RETRY_INTERVAL)

    def _lead(self, key: bytes, writer: Writer, inheritance: Inheritance) -> None:
        kept = inheritance.latest(OrderKept)
        job = (JobOrder.read(kept.order), key, self._registry, writer)
        see_through(
            Charge(*job, self._nobody, self._inbox, kept.is_batch_script, self._memo, inheritance)
        )

    def _give_up(self, writer: Writer, reason: str) -> None:
        writer.end("lost", EXIT_FAILURE, reason)
        header = writer.header
        if handle := header.get("handle"):
            for each in (*header.get("more_handles", ()), handle):
                _clusters.load(header["cluster"]).cancel(each)
        else:
            self._end_tasks(reason)

    def _end_tasks(self, reason: str) -> None:
        """Without the record nobody could reach them, nor read what they print."""
        if outline := self._memo.read():
            inheritance = Inheritance(outline.term + TERM_STEP, [outline.checkpoint])
            ending = EndDecided("lost", EXIT_FAILURE, reason, DEFAULT_GRACE)
            inheritance.history.facts.append(ending)
            self._lead(outline.key, Writer.without_record(outline.header), inheritance)
