"""What a sweep that was killed left unlogged: from its notes, and from the record of its job."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from typing import Any

import msgpack

from tm._client.items import Item
from tm._client.notes import ITEMS, OVER, UNSHOWN, Folder, prefix_of
from tm._errors import TMError
from tm._output.results import has_failed
from tm._output.spool import Spool
from tm._records import ENDED_STATES, Header, disk, open_registry
from tm._records.logfile import LogReader
from tm._records.sweeps import SAVED_ITEMS, SavedItem, SavedSweep
from tm._warnings import warn
from tm._wire.launch import Command
from tm._wire.schema import unpack
from tm._wire.status import INTERRUPTED

# A lost job's sisters have ended its tasks this long after its mother superior was last seen.
LOST_JOB_LAG = 10.0
# A longer wait than this is explained.
QUIET_WAIT = 1.0


def folders_of(log: str) -> list[Folder]:
    """Only ours: another user's could make us skip items."""
    parent, prefix = os.path.split(prefix_of(log))
    try:
        return [
            Folder(each.path)
            for each in sorted(os.scandir(parent), key=lambda each: each.name)
            if each.name.startswith(prefix)
            and re.fullmatch("[0-9a-f]{14,15}", each.name.removeprefix(prefix))
            and each.is_dir(follow_symlinks=False)
            and each.stat().st_uid == os.geteuid()
        ]
    except OSError:
        return []


def _values(path: str) -> Iterator[Any]:
    """A kill may have cut the last one short, and a crash may have left anything."""
    try:
        with open(path, "rb") as file:
            options = {"use_list": False, "unicode_errors": "surrogateescape"}
            values = msgpack.Unpacker(file, max_buffer_size=0, **options)
            while isinstance(value := next(values, None), tuple):
                yield value
    except (FileNotFoundError, ValueError):
        return


class Recovery:
    def __init__(self, folder: Folder, spool: Spool) -> None:
        # By rank. An item may have been logged just before the kill.
        self.unlogged: dict[int, Item] = {}
        self.log_had_entries = False
        # Whether mother superior has told of every item that started.
        self.is_certain = False
        self._folder = folder
        self._spool = spool
        self._ended: set[int] = set()
        self._gaps: set[int] = set()  # Some of their output is missing.
        batches = _values(folder.file(ITEMS))
        first: tuple[str, int] = next(batches, ("", 0))
        self._job, self._token = first
        for has_entries, logged, sent in batches:
            self.log_had_entries = has_entries
            for rank in logged:
                self.unlogged.pop(rank, None)
            for rank, words, parameters, context, needs, file in sent:
                words = words if isinstance(words, str) else list(words)
                item = self.unlogged[rank] = Item(Command(rank, b""), words, parameters)
                item.context, item.needs, item.file = context, needs, file
                item.noted = (folder.path, rank)

    def gather(self) -> None:
        """Waits for the items that still run, for at most the job's host timeout."""
        if not self.unlogged:
            return
        self._read_file(UNSHOWN)
        try:
            self._read_record(is_over=os.path.exists(self._folder.file(OVER)))
        except (TMError, OSError) as error:
            warn(f"cannot learn what became of the last sweep's items: {error}")

    def _read_file(self, name: str | int) -> None:
        for saved in _values(self._folder.file(name)):
            self._take_in(SavedItem.read(saved))

    def _read_record(self, is_over: bool) -> None:
        with open_registry() as registry:
            job, began = self._job, time.monotonic()
            patience = 0 if is_over else registry.host_timeout(job)
            reader = LogReader(os.path.join(registry.folder(job), disk.LOG))

            def has_all(header: Header) -> bool:
                for *_, stream, data in reader.new_entries():
                    if stream == SAVED_ITEMS:
                        self._take_in_all(SavedSweep.read(unpack(data)))
                if header["state"] == "lost" and not self.is_certain:
                    return bool(time.time() > header["ended"] + LOST_JOB_LAG)
                return self.is_certain or header["state"] in ENDED_STATES

            if not registry.wait(job, min(patience, QUIET_WAIT), has_all) and patience > QUIET_WAIT:
                warn(f"waiting up to {patience:g} s for job {job} to end the last sweep's items")
                registry.wait(job, began + patience - time.monotonic(), has_all)

    def _take_in_all(self, sweep: SavedSweep) -> None:
        if sweep.token == self._token:
            self.is_certain |= sweep.is_last
            for saved in sweep.items:
                if (item := self.unlogged.get(saved.rank)) and item.printed < saved.offset:
                    self._read_file(saved.rank)
                self._take_in(saved)

    def _take_in(self, saved: SavedItem) -> None:
        rank = saved.rank
        if not (item := self.unlogged.get(rank)) or (
            rank in self._ended and rank not in self._gaps
        ):
            return
        if not saved.offset:
            item.outputs, item.printed = None, 0
            self._gaps.discard(rank)
        if (known := item.printed - saved.offset) < 0:
            self._gaps.add(rank)
        for index, stream, data in () if rank in self._gaps else saved.pieces:
            if known <= 0:
                item.keep(self._spool, index, stream, data)
            known -= len(data)
        if saved.end:
            item.take_end(saved.end, saved.attempts)
            self._ended.add(rank)

    def has_succeeded(self, item: Item) -> bool:
        """With all its output."""
        rank = item.command.rank
        return rank in self._ended and rank not in self._gaps and not has_failed(item.result)

    def was_running(self, item: Item, is_logged: bool) -> bool:
        """`is_logged` says that the job log has a success of an item like it."""
        if item.command.rank not in self._ended:
            return not (self.is_certain or is_logged)
        if not has_failed(item.result):
            return not is_logged
        return item.result.error == INTERRUPTED or item.is_unknown()
