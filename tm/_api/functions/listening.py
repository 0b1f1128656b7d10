"""Telling a worker's replies from what it prints."""

from __future__ import annotations

import contextlib
import io
import os
import signal
from functools import cache
from typing import TYPE_CHECKING

from tm._api.functions.hosted.protocol import HEADER, HELLO, MARK_SIZE, PART, PRINTED
from tm._errors import TMError
from tm._output.lines import Lines
from tm._output.views import Print, python_terminals, python_writer
from tm._warnings import warn
from tm._wire.launch import STDERR, STDOUT

if TYPE_CHECKING:
    from tm._wire.schema import Body

# Its kind, its data, and how many seconds the call took.
Reply = tuple[int, bytes, float]
# How much is kept of what an interpreter says before it has become a worker.
COMPLAINT_KEPT = 2000


class WorkerLost(TMError):
    """The process that was running a call has died, or its host has."""


def printer() -> Print:
    write = python_writer()

    def write_if_possible(stream: int, data: bytes) -> None:
        # No result is to be lost because the caller has closed its stdout.
        with contextlib.suppress(OSError, ValueError):
            write(stream, data)

    return Print(Lines(write_if_possible, None, False, python_terminals()))


@cache  # Once for all of a host's workers.
def _warn_of_new_folder(place: str) -> None:
    warn(
        f"a host lacks our directory, so its workers start in {place}, "
        "which is kept if they write to it; cwd= chooses another"
    )


class Listener:
    """To one worker."""

    def __init__(self, mark: bytes, rank: int, printer: Print) -> None:
        self.has_greeted = False
        self._mark = mark
        self._rank = rank
        self._printer = printer
        self._rest = self._complaint = b""
        self._parts: io.BytesIO | None = None
        self._has_printed = False

    def hear(self, stream: int, piece: Body) -> list[Reply]:
        if stream != STDOUT:
            self._print(stream, bytes(piece))
            return []
        data, mark, at, replies = self._rest + piece, self._mark, 0, []
        while (start := data.find(mark, at)) >= 0:
            if start > at:
                self._print(STDOUT, data[at:start])
            at, first = start, start + MARK_SIZE + HEADER.size
            if first > len(data):
                break
            kind, size, seconds = HEADER.unpack_from(data, start + MARK_SIZE)
            if first + size > len(data):
                break
            at = first + size
            content = data[first:at]
            if kind == PRINTED:
                self._print(STDERR, content)
                continue
            if kind == PART or self._parts:
                self._parts = self._parts or io.BytesIO()
                self._parts.write(content)
                if kind == PART:
                    continue
                content, self._parts = self._parts.getvalue(), None
            if kind == HELLO:
                self.has_greeted = True
                self._print(STDERR, self._complaint)
                if content:
                    _warn_of_new_folder(os.fsdecode(content))
            else:
                replies.append((kind, content, seconds))
        else:
            # No packet is begun, so all is printed but for what may be the start of a mark.
            ends = range(max(at, len(data) - MARK_SIZE + 1), len(data))
            end = next((end for end in ends if mark.startswith(data[end:])), len(data))
            self._print(STDOUT, data[at:end])
            at = end
        self._rest = data[at:]
        if replies:
            self.end_lines()
        return replies

    def _print(self, stream: int, data: bytes) -> None:
        if stream == STDERR and not self.has_greeted:
            self._complaint = (self._complaint + data)[-COMPLAINT_KEPT:]
        elif data:
            self._has_printed = True
            self._printer.output(self._rank, stream, data)
            self._printer.flush()

    def end_lines(self) -> None:
        """What a call has printed shows before its result does, with or without a newline."""
        if self._has_printed:
            self._has_printed = False
            self._printer.show_all_of(self._rank)

    def why_ended(self, host: str, code: int | None, error: str | None) -> str:
        """`code` is the task's returncode."""
        if code is None:
            return f"the worker on {host} was lost: {error}"
        if code < 0:
            names = {each.value: each.name for each in signal.Signals}
            how = f"the worker on {host} was killed by {names.get(-code, f'signal {-code}')}"
        elif self.has_greeted:
            how = f"the worker on {host} exited with status {code}"
        else:
            said = self._complaint.decode(errors="replace").strip()
            hint = "; python= names the interpreter on the hosts"
            why = error or said or f"it exited with status {code}"
            return f"no worker could start on {host}: {why}{hint}"
        return f"{how}: {error}" if error else how
