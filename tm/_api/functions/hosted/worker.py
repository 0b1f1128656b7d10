"""A worker: it reads batches of calls, and answers each call before it begins the next."""

from __future__ import annotations

import _thread
import contextlib
import io
import marshal
import os
import pickle
import select
import sys
from collections import deque
from time import monotonic, sleep
from typing import Any

from . import protocol
from .namespace import Globals, Namespace
from .packing import dumps
from .protocol import HEADER, MOST_DATA, PATIENCE, SIZE


class Channel:
    """Our stdin and stdout, under numbers that functions do not know and children do not get."""

    def __init__(self, mark: bytes) -> None:
        self.lock = _thread.allocate_lock()
        self._mark = mark
        self._input = open(os.dup(0), "rb")
        self._output = os.dup(1)
        self._pid = os.getpid()
        self._nowhere = os.open(os.devnull, os.O_RDWR)
        os.dup2(self._nowhere, 0)
        os.register_at_fork(after_in_child=self._disown)

    def _disown(self) -> None:
        for fd in self._input.fileno(), self._output:
            os.dup2(self._nowhere, fd, inheritable=False)

    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def read(self, size: int) -> bytes:
        if len(data := self._input.read(size)) < size:
            raise EOFError
        return data

    def send(self, kind: int, data: bytes = b"", seconds: float = 0) -> None:
        last = max(len(data) - 1, 0) // MOST_DATA * MOST_DATA
        if last:
            start = self._mark + HEADER.pack(protocol.PART, MOST_DATA, 0)
            for at in range(0, last, MOST_DATA):
                self._write(start + data[at : at + MOST_DATA])
        self._write(self._mark + HEADER.pack(kind, len(data) - last, seconds) + data[last:])

    def _write(self, packet: bytes) -> None:
        while True:
            try:
                os.write(self._output, packet)
                return
            except BlockingIOError:  # A function has made stdout non-blocking.
                select.select([], [self._output], [])


class Stderr(io.FileIO):
    def __init__(self, channel: Channel) -> None:
        super().__init__(2, "w", closefd=False)
        self._channel = channel
        self._first = os.fstat(2)

    def write(self, data: Any) -> int:
        # A function may have redirected the descriptor.
        if self._channel.is_forked() or not os.path.samestat(os.fstat(2), self._first):
            return super().write(data)
        self._channel.send(protocol.PRINTED, piece := bytes(data[:MOST_DATA]))
        return len(piece)


class Worker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._namespace = Namespace()
        self._pickled: dict[bytes, bytes] = {}
        self._functions: dict[bytes, tuple[Any, Globals]] = {}
        self._calls: deque[tuple[bytes, bool, bytes]] = deque()
        self._batch_began = 0.0
        self._is_watched = False

    def initialize(self) -> bool:
        data = self._channel.read(*SIZE.unpack(self._channel.read(SIZE.size)))
        try:
            (initializer, arguments), brought = self._namespace.load(data)
            self._namespace.keep(brought)
            if initializer:
                initializer(*arguments)
            kind, reply = protocol.READY, b""
        except BaseException as error:
            kind, reply = protocol.FAILURE, _describe(error)
        self._tidy_up()
        self._channel.send(kind, reply)
        return kind == protocol.READY

    def serve(self) -> None:
        channel, calls = self._channel, self._calls
        while True:
            self._read_batch()
            call = calls.popleft()
            if calls:
                self._start_watching()
            while True:
                began = monotonic()
                kind, reply = self._run(*call)
                del call
                self._tidy_up()
                with channel.lock:
                    now = monotonic()
                    # Before the reply, which tells the caller that the next call is running.
                    self._hand_back_if_late(now)
                    channel.send(kind, reply, now - began)
                    del reply
                    if not calls:
                        break
                    call = calls.popleft()

    def _read_batch(self) -> None:
        read = self._channel.read
        forgotten, functions, calls = marshal.loads(read(*SIZE.unpack(read(SIZE.size))))
        self._channel.send(protocol.BEGAN)
        for key in forgotten:
            self._pickled.pop(key, None)
            self._functions.pop(key, None)
        self._pickled.update((key, read(size)) for key, size in functions)
        batch = [(key, is_chunk, read(size)) for key, is_chunk, size in calls]
        self._batch_began = float("inf")  # Its first call is not to be handed back.
        self._calls.extend(batch)

    def _run(self, key: bytes, is_chunk: bool, data: bytes) -> tuple[int, bytes]:
        namespace, stage = self._namespace, "could not unpickle the function or its arguments"
        try:
            if key not in self._functions:
                self._functions[key] = namespace.load(self._pickled[key])
                del self._pickled[key]
            function, brought = self._functions[key]
            namespace.install(brought)
            (args, kwargs), _ = namespace.load(data)
            stage = ""
            value = [function(*each) for each in args[0]] if is_chunk else function(*args, **kwargs)
            stage = "could not pickle the result"
            return protocol.RESULT, dumps(value)
        except BaseException as error:
            return protocol.FAILURE, _describe(error, stage)

    def _tidy_up(self) -> None:
        for stream in sys.stdout, sys.stderr:
            try:
                stream.flush()
            except Exception:
                continue  # The function has closed it, or put something else in its place.
        if self._channel.is_forked():  # A child has returned from the function.
            os._exit(0)

    def _start_watching(self) -> None:
        with self._channel.lock:
            self._batch_began = monotonic()
            if not self._is_watched:
                with contextlib.suppress(RuntimeError):
                    _thread.start_new_thread(self._watch, ())
                    self._is_watched = True

    def _watch(self) -> None:
        """Frees the calls behind a slow one. Threads and forks mix badly, so it does not linger."""
        while True:
            sleep(PATIENCE)
            with self._channel.lock:
                self._hand_back_if_late(monotonic())
                if not self._calls:
                    self._is_watched = False
                    return

    def _hand_back_if_late(self, now: float) -> None:
        if self._calls and now - self._batch_began > PATIENCE:
            self._channel.send(protocol.HANDED_BACK, SIZE.pack(len(self._calls)))
            self._calls.clear()


def _describe(error: BaseException, stage: str = "") -> bytes:
    """The exception as text, and pickled in two ways: as it likes, and as its class and contents,
    since many a class cannot be called with its own `args`."""
    import traceback

    frames = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    forms, trouble = [], ""
    for form in error, (type(error), error.args, vars(error)):
        try:
            forms.append(dumps(form))
        except Exception as failure:
            trouble = trouble or str(failure)
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    return pickle.dumps((stage, text, summary, forms, trouble))


def _new_folder() -> bytes:
    """Our host and directory, if the host has made that in place of the caller's."""
    folder, host = os.readlink("/proc/self/cwd"), os.environ.get("TM_HOST")
    is_new = os.path.basename(folder) == f"tm-{os.environ.get('TM_JOBID')}-{host}"
    return os.fsencode(f"{host}:{folder}") if is_new else b""


def main(mark: bytes, path: list[str], standard: list[str], argv: list[str]) -> None:
    """Of the caller's `path`, the `standard` library suits only the caller's own interpreter."""
    own = sys.path
    path = [entry for entry in path if entry in own or entry not in standard]
    sys.path[:] = path + [entry for entry in own if entry not in path]
    sys.argv[:] = argv
    sys.stdout.reconfigure(line_buffering=True, encoding="utf-8")  # type: ignore[union-attr]
    channel = Channel(mark)
    channel.send(protocol.HELLO, _new_folder())
    stderr = io.BufferedWriter(Stderr(channel))
    sys.stderr = io.TextIOWrapper(stderr, "utf-8", "backslashreplace", line_buffering=True)
    worker = Worker(channel)
    with contextlib.suppress(EOFError):
        if worker.initialize():
            worker.serve()
