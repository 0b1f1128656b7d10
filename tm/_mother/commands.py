"""The command lines of every task that the job has had. All but the latest are in a temporary
file, so that memory does not grow with them."""

from __future__ import annotations

import contextlib
import os
import struct
from typing import IO

KEPT_IN_MEMORY = 1 << 20
_LENGTH = struct.Struct("<I")


class Commands:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._filed = 0
        self._latest = bytearray()

    def add(self, command: bytes) -> int:
        """Returns where it is."""
        before = len(self._latest)
        position = self._filed + before
        self._latest += _LENGTH.pack(len(command)) + command
        if len(self._latest) // KEPT_IN_MEMORY > before // KEPT_IN_MEMORY:
            self._file_away()
        return position

    def _file_away(self) -> None:
        import tempfile

        # On a full disk they stay in memory.
        with contextlib.suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile(buffering=0)
            if os.pwrite(self._file.fileno(), self._latest, self._filed) == len(self._latest):
                self._filed += len(self._latest)
                self._latest = bytearray()

    def get(self, position: int) -> bytes:
        if self._file and position < self._filed:
            [size] = _LENGTH.unpack(os.pread(self._file.fileno(), _LENGTH.size, position))
            return os.pread(self._file.fileno(), size, position + _LENGTH.size)
        [size] = _LENGTH.unpack_from(self._latest, at := position - self._filed)
        return bytes(self._latest[at + _LENGTH.size : at + _LENGTH.size + size])
