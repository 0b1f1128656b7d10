"""Job output for the script of an allocation, in the job that its commands share.

A client hands over three descriptors: the script's /proc/PID/stat, its stdout and its stderr. They
are kept as an unread message in a pair of sockets that her keeper has too, so a successor finds
them. They are dropped when the script ends, since the reader of a pipe waits for every writer.
"""

from __future__ import annotations

import os
import socket
import struct
import threading
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from tm import _runtime
from tm._mother.process.memo import Memo
from tm._output.views import write_all

FILES = 3
LOOK_AGAIN, CLIENT_PATIENCE = 0.2, 5.0


class ScriptOutput:
    def __init__(self, job: str, memo: Memo, ask_for_paths: Callable[[], dict[int, str]]) -> None:
        """`ask_for_paths` gives the file of each stream that the scheduler knows."""
        self._entry, self._store = memo.files
        self._ask_for_paths = ask_for_paths
        self._changing = threading.Lock()
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(_runtime.output_socket(job))
        except OSError:  # Someone else has taken the name. The log has the output.
            listener.close()
            return
        listener.listen(socket.SOMAXCONN)
        threading.Thread(target=self._serve, args=(listener,), daemon=True).start()

    def write(self, stream: int, data: bytes) -> None:
        if (fd := self._schedulers_files.get(stream)) is not None:
            write_all(fd, data)
            return
        with self._changing, _received(self._store, socket.MSG_PEEK) as (_, files):
            fd = os.dup(files[stream]) if files else None
        if fd is not None:
            try:
                write_all(fd, data)
            finally:
                os.close(fd)

    @cached_property
    def _schedulers_files(self) -> dict[int, int]:
        """These come first: a shell may redirect its own stdout for the length of one command."""
        files = {}
        for stream, path in self._ask_for_paths().items():
            with suppress(OSError):
                files[stream] = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
        return files

    def _serve(self, listener: socket.socket) -> None:
        while True:
            with suppress(TimeoutError):
                listener.settimeout(LOOK_AGAIN if self._streams_held() else None)
                with listener.accept()[0] as client, suppress(OSError):
                    self._hear(client)

    def _hear(self, client: socket.socket) -> None:
        credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        if struct.unpack("iII", credentials)[1] != os.geteuid():
            return
        client.settimeout(CLIENT_PATIENCE)
        with _received(client) as (streams, files):
            if streams > (held := self._streams_held()):
                with self._changing:
                    self._drop()
                    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", files))
                    self._entry.sendmsg([bytes([streams])], [rights])
            client.send(bytes([max(streams, held)]))

    def _streams_held(self) -> int:
        """How many of the two lead anywhere. Those of a script that has ended are dropped."""
        with self._changing, _received(self._store, socket.MSG_PEEK) as (streams, files):
            if files and _has_ended(files[0]):
                self._drop()
                return 0
            return streams

    def _drop(self) -> None:
        with suppress(BlockingIOError):
            self._store.recv(1, socket.MSG_DONTWAIT)


@contextmanager
def _received(source: socket.SocketType, flags: int = 0) -> Iterator[tuple[int, list[int]]]:
    """The next message's number and descriptors, or 0 and none."""
    data, files = b"", array("i")
    with suppress(BlockingIOError):
        flags |= socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC
        data, rights, _, _ = source.recvmsg(1, socket.CMSG_LEN(FILES * files.itemsize), flags)
        for _, _, packed in rights:
            files.frombytes(packed)
    try:
        yield (data[0], list(files)) if len(files) == FILES else (0, [])
    finally:
        for fd in files:
            os.close(fd)


def _has_ended(stat: int) -> bool:
    try:
        return os.pread(stat, 4096, 0).rpartition(b")")[2].split()[0] in b"ZX"
    except ProcessLookupError:
        return True
