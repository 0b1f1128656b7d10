"""Merges the output of many tasks into two streams, a whole line at a time.

A line is held until it ends, in a newline or in a progress bar's carriage return. Some lines go out
unfinished: those that are too long, those that a person is waiting to see, and all if unbuffered.
Under labels and on a terminal, tm ends such a line before another task's text follows it.
"""

from __future__ import annotations

from time import monotonic

from tm._errors import TMError
from tm._limits import MAX_LINE
from tm._output.spool import BLOCK, Kept, Spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from tm._wire.schema import Body

    Source = tuple[int, int]  # a task, and its stream

# How long a terminal waits for the rest of a line.
SHOW_AFTER = 0.08


class Cursor:
    """The last line written to a stream, or to the terminal that both streams share."""

    def __init__(self) -> None:
        self.writer: Source | None = None  # None if the line has its newline
        self.has_returned = False
        self.is_bar = False  # It was drawn over an earlier state of itself.


class Lines:
    def __init__(
        self,
        write: Callable[[int, bytes], None],
        label: Callable[[int, int], bytes] | None = None,
        unbuffered: bool = False,
        terminals: Collection[int] = (),
    ) -> None:
        """`write` takes a stream and bytes; `label` takes a task and a stream. `terminals` are the
        streams that a person is watching."""
        self._write = write
        self._label = label
        self._unbuffered = unbuffered
        self._terminals = terminals
        self._spool = Spool()
        self._held: dict[Source, Kept] = {}
        self._held_since: dict[Source, float] = {}  # on terminals only
        self._awaiting_newline: set[Source] = set()  # What they hold may end in half a CRLF.
        self._time_writing = 0.0
        shared = Cursor()
        self._cursors = {stream: shared if stream in terminals else Cursor() for stream in (1, 2)}
        self._after_return: set[Source] = set()
        self._ended_by_us: set[Source] = set()  # Their own newline would be one too many.
        self._stream = 0
        self._ready: list[bytes | memoryview] = []
        self._ready_size = 0

    def add(self, task: int, stream: int, piece: Body) -> None:
        data = bytes(piece)
        source = (task, stream)
        if self._unbuffered:
            self._emit(source, data)
            return
        self._stop_awaiting(source)
        end = data.rfind(b"\n") + 1
        # A last carriage return shows a progress bar, unless this task ends its lines with CRLF.
        if (last := data.rfind(b"\r", end) + 1) and not (last == len(data) and b"\r\n" in data):
            end = last
        if end:
            self._release(source)
            self._emit(source, data[:end])
        if end < len(data):
            self._hold(source, data[end:])
            if data.endswith(b"\r"):
                self._awaiting_newline.add(source)

    def _stop_awaiting(self, source: Source) -> None:
        if source in self._awaiting_newline:
            self._awaiting_newline.remove(source)
            self._release(source)

    def _hold(self, source: Source, data: bytes) -> None:
        if not (held := self._held.get(source)):
            held = self._held[source] = Kept(self._spool)
            if source[1] in self._terminals:
                self._held_since[source] = self._now()
        size = held.size
        try:
            held.add(data)
        except TMError:  # The disk is full, and a torn line is better than a lost one.
            self._release(source)
            self._emit(source, data[held.size - size :])
        if held.size > MAX_LINE:
            self._release(source)

    def _release(self, source: Source) -> None:
        if held := self._held.pop(source, None):
            self._held_since.pop(source, None)
            for piece in held.pieces():
                self._emit(source, piece)

    def _now(self) -> float:
        """A line's end may be waiting behind a slow terminal, so that time does not count."""
        return monotonic() - self._time_writing

    def is_keeping_a_terminal_waiting(self) -> bool:
        return bool(self._held_since)

    def show_overdue(self) -> None:
        """Prints the prompts and progress bars that have waited long enough."""
        limit = self._now() - SHOW_AFTER
        for source in [source for source, since in self._held_since.items() if since <= limit]:
            self._release(source)
        self.flush()

    def _emit(self, source: Source, data: bytes) -> None:
        stream = source[1]
        if stream != self._stream or self._ready_size > BLOCK:
            self.flush()
            self._stream = stream
        self._ready_size += len(data)
        if self._label or (stream in self._terminals and not self._unbuffered):
            self._emit_apart(source, data)
        else:
            self._ready.append(data)

    def _emit_apart(self, source: Source, data: bytes) -> None:
        if source in self._ended_by_us:
            self._ended_by_us.remove(source)
            if data.startswith((b"\n", b"\r\n")):
                self._after_return.discard(source)
                data = data.partition(b"\n")[2]
        if not data:
            return
        label = self._label(*source) if self._label else b""
        self._ready.append(self._make_way(source, data, label))
        if not label:
            self._ready.append(data)
        elif b"\r" in data:
            self._ready.append(label.join(data.splitlines(keepends=True)))
        else:
            labelled = data.replace(b"\n", b"\n" + label)
            spare = len(label) if data.endswith(b"\n") else 0
            self._ready.append(memoryview(labelled)[: len(labelled) - spare])

    def _make_way(self, source: Source, data: bytes, label: bytes) -> bytes:
        """Returns what has to precede `data`, and moves the cursor past both."""
        cursor = self._cursors[source[1]]
        redraws = source in self._after_return or data.startswith(b"\r")
        redraws &= not data.startswith((b"\n", b"\r\n"))
        if cursor.writer is None:
            before = label
        elif cursor.writer[0] == source[0]:
            before = label if cursor.has_returned and not data.startswith(b"\n") else b""
            redraws |= cursor.is_bar
        elif redraws and cursor.is_bar and source[1] in self._terminals:
            before = b"\r" + label  # Bars share a line, or they would fill the screen.
        else:
            before = b"\n" + label
            self._ended_by_us.add(cursor.writer)
        cursor.writer = None if data.endswith(b"\n") else source
        cursor.has_returned = data.endswith(b"\r")
        cursor.is_bar = redraws and b"\n" not in data
        (self._after_return.add if cursor.has_returned else self._after_return.discard)(source)
        return before

    def end(self, task: int, now: bool = False) -> None:
        """Without labels an unterminated last line waits for `close`, unless `now`, so that
        it does not run into another task's line."""
        if self._awaiting_newline:
            self._stop_awaiting((task, 1))
            self._stop_awaiting((task, 2))
        for stream in (1, 2) if self._label or now else ():
            source, cursor = (task, stream), self._cursors[stream]
            self._release(source)
            if self._label and cursor.writer == source and not cursor.has_returned:
                self._emit(source, b"\n")
            self._after_return.discard(source)
            self._ended_by_us.discard(source)

    def end_every_line(self) -> None:
        """Tasks were cut off, and their last words must not run into what comes next."""
        writers = [cursor.writer for cursor in self._cursors.values() if cursor.writer]
        for source in sorted({*self._held, *writers}):
            self._release(source)
            self._emit(source, b"\n")
        self.flush()

    def flush(self) -> None:
        ready, self._ready, self._ready_size = self._ready, [], 0
        if ready:
            began = monotonic()
            self._write(self._stream, b"".join(ready))
            self._time_writing += monotonic() - began

    def close(self) -> None:
        writers = [cursor.writer for cursor in self._cursors.values() if cursor.writer]
        for task in sorted({task for task, _ in (*self._held, *writers)}):
            self.end(task, now=True)
        self.flush()
