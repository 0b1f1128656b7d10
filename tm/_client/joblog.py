"""The job log of a sweep: a JSON line per finished item, from which it resumes."""

from __future__ import annotations

import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakValueDictionary

from tm._client.items import Figures, Item
from tm._client.locks import lock
from tm._client.successes import Successes, digest, identify, identify_item
from tm._errors import TMError, UsageError
from tm._files import text
from tm._output.spool import Kept, Spool
from tm._output.views import write_all
from tm._warnings import warn
from tm._wire.schema import pack, unpack

ENTRY_START = '{"command":'

# By real path: the logs that this process has open. File locks do not tell its threads apart.
_open: WeakValueDictionary[str, JobLog] = WeakValueDictionary()


class JobLog:
    def __init__(self, path: str, resume: bool, inputs: Iterable[int] = ()) -> None:
        """`inputs` are the descriptors of the files that the items come from."""
        self._path = path
        # Each is its command's hash and its figures, packed.
        self._successes: Successes[bytes] = Successes()
        self._failed: set[int] = set()
        # Of the items that have succeeded: their files, or their ranks where a log names no files.
        self._outputs: set[int] = set()
        self._ranks: set[int] = set()
        self._warnings: set[str] = set()
        self._postponed = Kept(Spool())
        self._real_path, self._resumes = os.path.realpath(path), resume
        if (other := _open.get(self._real_path)) and (resume or other._resumes):
            raise UsageError(f"the job log {path} is in use by another sweep of this process")
        try:
            self._file = open(path, "a+b", buffering=0)
            self._fd = self._file.fileno()
            if any(os.path.sameopenfile(self._fd, fd) and not os.isatty(fd) for fd in inputs):
                raise UsageError(f"the job log {path} is the list of commands itself")
            if stat.S_ISREG(os.fstat(self._fd).st_mode):
                # Sweeps may append side by side. One that resumes would repeat what others run.
                lock(self._fd, f"the job log {path}", alone=resume)
            if resume:
                self._read()
            size = os.fstat(self._fd).st_size
            # A crash may have cut the last line short.
            if size and os.pread(self._fd, 1, size - 1) != b"\n":
                os.write(self._fd, b"\n")
        except OSError as error:
            raise UsageError(f"cannot use the job log {path}: {error.strerror}") from None
        _open[self._real_path] = self

    def fileno(self) -> int:
        return self._fd

    def close(self) -> None:
        _open.pop(self._real_path, None)
        self._file.close()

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
        success = pack([hash(command), *map(entry.get, Figures._fields)])
        self._successes.add(identity, needs, success)
        if "output" in entry:
            self._outputs.add(digest(entry["output"]))
        elif "failures" not in entry:  # An earlier release wrote it, and named no files.
            self._ranks.add(entry.get("rank", -1))

    def look_up(self, item: Item) -> Iterable[Item]:
        """The items that can now be run, or skipped if they have an `earlier`. Some are held back
        until `look_up_rest`. Raises UsageError if running one would destroy a result."""
        if not (self._successes or self._failed or self._outputs or self._ranks):
            return (item,)
        return self._mark(self._successes.match(item, *identify_item(item)))

    def look_up_rest(self) -> Iterable[Item]:
        matches = self._successes.match_rest()
        if any(success for _, success in matches):
            self._warn_of_skipping("other needs")
        return self._mark(matches)

    def look_up_all(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            yield from self.look_up(item)
        yield from self.look_up_rest()

    def _mark(self, matches: list[tuple[Item, bytes | None]]) -> Iterator[Item]:
        for item, success in matches:
            if success:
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
            digest(item.file) in self._outputs or (item.file_is_numbered and rank in self._ranks)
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

    def write_postponed(self) -> None:
        postponed, self._postponed = self._postponed, Kept(Spool())
        rest = b""
        for piece in postponed.pieces():
            # Whole lines only, since another sweep may be appending too.
            whole, newline, rest = (rest + piece).rpartition(b"\n")
            self._write(whole + newline)

    def _write(self, lines: bytes) -> None:
        try:
            write_all(self._fd, lines)
        except OSError as error:
            raise TMError(f"cannot write the job log {self._path}: {error.strerror}") from None
