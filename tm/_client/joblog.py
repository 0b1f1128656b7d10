"""The job log of a sweep: a JSON line per finished item, from which it resumes."""

from __future__ import annotations

import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse
from typing import Any
from weakref import WeakValueDictionary

from tm._client.items import Figures, Item
from tm._client.locks import lock, refuse_if_printed_to
from tm._client.notes import Folder, Notes
from tm._client.recovering import Recovery, folders_of
from tm._client.successes import Successes, digest, identify, identify_item
from tm._errors import TMError, UsageError
from tm._files import text
from tm._files.hostlist import fold_numbers
from tm._files.stored import Seen
from tm._output.spool import Kept, Spool
from tm._output.views import write_all
from tm._warnings import warn
from tm._wire.schema import pack, unpack

ENTRY_START = '{"command":'
# Of the items that were running when a sweep was killed.
MOST_NAMED = 100


def _name(running: list[Item], is_certain: bool) -> None:
    how = "were" if is_certain else "may have been"
    lines = [f"these commands {how} running when the last sweep was cut off, and are not done:"]
    lines += [f"  {item.command.rank}: {item.describe()}" for item in running[:MOST_NAMED]]
    if others := [item.command.rank for item in running[MOST_NAMED:]]:
        lines.append(f"  and {fold_numbers(others)}")
    warn("\n".join(lines))


# By real path: the logs that this process has open. File locks do not tell its threads apart.
_open: WeakValueDictionary[str, JobLog] = WeakValueDictionary()


class JobLog:
    def __init__(self, path: str, resume: bool, inputs: Iterable[int] = ()) -> None:
        """`inputs` are the descriptors of the files that the items come from."""
        self._path = path
        # Each is its command's hash and its figures, packed; or a place in `_recovered`.
        self._successes: Successes[bytes | int] = Successes()
        self._recovered: list[Item] = []
        self._failed = Seen()
        # Of the items that have succeeded: their files, or their ranks where a log names no files.
        self._outputs = Seen()
        self._ranks = Seen()
        self._warnings: set[str] = set()
        self._postponed = Kept(Spool())
        self.notes: Notes | None = None
        self._folders: dict[str, Folder] = {}  # by path
        # By identity and start: what earlier sweeps have left of items that succeeded.
        self._unshown: dict[tuple[int, float | None], list[Item]] = {}
        self._real_path, self._resumes = os.path.realpath(path), resume
        if (other := _open.get(self._real_path)) and (resume or other._resumes):
            raise UsageError(f"the job log {path} is in use by another sweep of this process")
        try:
            is_new = not os.path.exists(path)
            self._file = open(path, "a+b", buffering=0)
            self._fd = self._file.fileno()
            if any(os.path.sameopenfile(self._fd, fd) and not os.isatty(fd) for fd in inputs):
                raise UsageError(f"the job log {path} is the list of commands itself")
            if is_file := stat.S_ISREG(os.fstat(self._fd).st_mode):
                refuse_if_printed_to(self._fd, path, f"the job log {path}")
                # Sweeps may append side by side. One that resumes would repeat what others run.
                lock(self._fd, f"the job log {path}", alone=resume)
            size = os.fstat(self._fd).st_size
            if is_new:
                for folder in folders_of(self._real_path):
                    folder.remove()  # The log was deleted, so as to start afresh.
            if resume:
                recoveries = self._recover(is_empty=not size) if is_file else []
                self._read()
                self._take_unlogged(recoveries)
            if is_file:
                self.notes = Notes(self._real_path, bool(size))
                self._folders[self.notes.path] = self.notes
            # A crash may have cut the last line short.
            if size and os.pread(self._fd, 1, size - 1) != b"\n":
                os.write(self._fd, b"\n")
        except OSError as error:
            raise UsageError(f"cannot use the job log {path}: {error.strerror}") from None
        _open[self._real_path] = self

    def fileno(self) -> int:
        return self._fd

    def close(self) -> None:
        while self._folders:
            self._folders.popitem()[1].close()
        _open.pop(self._real_path, None)
        self._file.close()

    def _recover(self, is_empty: bool) -> list[Recovery]:
        recoveries, spool = [], Spool()
        for folder in folders_of(self._real_path):
            self._folders[folder.path] = folder
            recovery = Recovery(folder, spool)
            if is_empty and recovery.log_had_entries:
                continue  # It was emptied, so as to start afresh.
            recovery.gather()
            recoveries.append(recovery)
            for item in filter(recovery.has_succeeded, recovery.unlogged.values()):
                self._unshown.setdefault((identify_item(item)[0], item.started), []).append(item)
        return recoveries

    def _take_unlogged(self, recoveries: list[Recovery]) -> None:
        """Once the log has been read, and what it has is out of `_unshown`."""
        for item in chain.from_iterable(self._unshown.values()):
            assert item.noted
            self._folders[item.noted[0]].owed.add(item.noted[1])
            self._successes.add(*identify_item(item), len(self._recovered))
            self._recovered.append(item)
            if item.file:
                self._outputs.add(digest(item.file))
        self._unshown = {}
        for recovery in recoveries:
            running = []
            for item in filterfalse(recovery.has_succeeded, recovery.unlogged.values()):
                identity, needs = identify_item(item)
                self._failed.add(identity)
                if recovery.was_running(item, is_logged=self._successes.has(identity, needs)):
                    running.append(item)
            if running:
                _name(running, recovery.is_certain)

    def _read(self) -> None:
        # Closing any descriptor of the file would drop our lock.
        with open(self._fd, "rb", buffering=0, closefd=False) as file:
            file.seek(0)
            if file.read(2) in (b"\xff\xfe", b"\xfe\xff"):
                raise UsageError(f"the job log {self._path} must be saved as UTF-8")
            file.seek(0)
            for number, line in text.lines(file, self._path):
                try:
                    self._remember(json.loads(line))
                except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
                    # A crash may have cut an entry short anywhere. A blank line passes too.
                    if not ENTRY_START.startswith(line.strip()[: len(ENTRY_START)]):
                        cause = "not a job log entry"
                        raise text.line_error(self._path, number, cause) from None

    def _remember(self, entry: dict[str, Any]) -> None:
        command = entry["command"]
        identity, needs = identify(command, *map(entry.get, ("parameters", "context", "needs")))
        if entry["returncode"] != 0 or entry.get("error"):
            self._failed.add(identity)
            return
        if self._unshown and (twins := self._unshown.get((identity, entry.get("started")))):
            twins.pop()
        success = pack([hash(command), *map(entry.get, Figures._fields)])
        self._successes.add(identity, needs, success)
        if "output" in entry:
            self._outputs.add(digest(entry["output"]))
        elif "failures" not in entry:  # An earlier release wrote it, and named no files.
            self._ranks.add(digest(entry.get("rank")))

    def look_up(self, item: Item) -> Iterable[Item]:
        """The items that can now be run, or skipped if they have an `earlier`. Some are held back
        until `look_up_rest`. Raises UsageError if running one would destroy a result."""
        if not (self._successes or self._failed or self._outputs or self._ranks):
            return (item,)
        return self._mark(self._successes.match(item, *identify_item(item)))

    def look_up_rest(self) -> Iterable[Item]:
        matches = self._successes.match_rest()
        if any(success is not None for _, success in matches):
            self._warn_of_skipping("other needs")
        return self._mark(matches)

    def look_up_all(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            yield from self.look_up(item)
        yield from self.look_up_rest()

    def _mark(self, matches: list[tuple[Item, bytes | int | None]]) -> Iterator[Item]:
        for item, success in matches:
            if isinstance(success, int):
                item.recover(self._recovered[success])
            elif success:
                command, *figures = unpack(success)
                item.earlier = Figures(*figures)
                if command != hash(item.text):
                    self._warn_of_skipping("another command")
            else:
                if self._failed and identify_item(item)[0] in self._failed:
                    item.command = item.command.replace(has_failed_before=True)
                self._protect_outputs(item)
            yield item

    def _warn_of_skipping(self, difference: str) -> None:
        if difference not in self._warnings:
            self._warnings.add(difference)
            warn(f"skipping items that {self._path} shows succeeded with {difference}")

    def _protect_outputs(self, item: Item) -> None:
        rank = item.command.rank
        if item.owns_file and (
            digest(item.file) in self._outputs
            or (item.file_is_numbered and digest(rank) in self._ranks)
        ):
            raise UsageError(
                f"command {rank} would overwrite {item.file}, the output of one that has finished: "
                "add new ones at the end of the list, or change --output"
            )

    def append(self, item: Item, postpone: bool = False) -> None:
        """With `postpone`, the entry waits for `write_postponed`."""
        result = item.result
        entry = {
            "command": item.text,
            "rank": result.rank,
            "host": result.host,
            "slot": result.slot,
            "returncode": result.returncode,
            "error": result.error,
            "attempts": result.attempts,
            "ended": round(time.time(), 3),
            "started": item.started,
            "seconds": result.seconds,
            "max_rss": item.max_rss,
            "parameters": item.parameters,
            "failures": item.failures,
        }
        if item.file:
            entry["output"] = item.file
        if item.context:
            entry["context"] = item.context
        if item.needs:
            entry["needs"] = item.needs
        line = json.dumps(entry).encode() + b"\n"
        if postpone:
            self._postponed.add(line)
        else:
            self._write(line)
        if item.noted:
            folder, rank = self._folders[item.noted[0]], item.noted[1]
            if postpone:
                folder.postpone(rank, item)
            else:
                folder.logged(rank)

    def write_postponed(self) -> None:
        postponed, self._postponed = self._postponed, Kept(Spool())
        rest = b""
        for piece in postponed.pieces():
            # Whole lines only, since another sweep may be appending too.
            whole, newline, rest = (rest + piece).rpartition(b"\n")
            self._write(whole + newline)
        for folder in self._folders.values():
            while folder.postponed:
                folder.logged(folder.postponed.pop())

    def _write(self, lines: bytes) -> None:
        try:
            write_all(self._fd, lines)
        except OSError as error:
            raise TMError(f"cannot write the job log {self._path}: {error.strerror}") from None
