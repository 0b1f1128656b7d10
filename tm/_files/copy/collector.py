"""Unpacking an archive from each host. csrc/copy/collector.h describes the messages."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import threading
from collections import defaultdict
from collections.abc import Iterable

from tm._errors import TMError
from tm._files.copy.program import Program, Report

_HEADER = struct.Struct("=cI")
_OPEN, _READY, _DATA, _FINISH, _ABANDON = b"o", b"r", b"d", b"f", b"a"
_MAX_BODY = 64 << 10


class Collector:
    """Hosts are numbered as their destinations are given."""

    def __init__(
        self, sources: list[str], destinations: Iterable[tuple[str, str]], options: list[str]
    ) -> None:
        """Accepts only `sources`. A destination is a host's name and its DEST. Raises TMError if
        one is of no use."""
        self.reports: dict[int, Report] = defaultdict(Report)
        self._own_errors: list[str] = []
        self._closing = threading.Lock()
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.settimeout(None)
        with theirs:
            self._program: Program | None = Program(
                "collect", [*options, "--", *sources], stdin=theirs
            )
        for host, (name, destination) in enumerate(destinations):
            self._send(_OPEN, host, os.fsencode(f"{name}\0{destination}")[:_MAX_BODY])
        self._send(_READY, 0)
        with contextlib.suppress(ConnectionError):
            if self._socket.recv(_HEADER.size):
                return
        self.close()
        refusals = [error for report in self.reports.values() for error in report.errors]
        raise TMError("\n".join(refusals + self._own_errors))

    def _send(self, kind: bytes, host: int, body: bytes | memoryview = b"") -> None:
        # Either it has been closed, or it has ended and `close` will find out why.
        with contextlib.suppress(ConnectionError), self._closing:
            if self._program:
                self._socket.sendmsg([_HEADER.pack(kind, host), body], [], socket.MSG_NOSIGNAL)

    def feed(self, host: int, data: bytes | memoryview) -> None:
        view = memoryview(data)
        for start in range(0, len(view), _MAX_BODY):
            self._send(_DATA, host, view[start : start + _MAX_BODY])

    def finish(self, host: int) -> None:
        self._send(_FINISH, host)

    def abandon(self, host: int) -> None:
        self._send(_ABANDON, host)

    def close(self) -> None:
        """Waits until what was finished is in place and the rest is removed, and fills `reports`.
        Any thread may call this, also twice."""
        with self._closing:
            program, self._program = self._program, None
            if not program:
                return
            with self._socket:
                # Unlike closing, this counts also if a fork of ours has the socket too.
                self._socket.shutdown(socket.SHUT_WR)
            for line in filter(None, program.wait().split("\n")):
                host, _, text = line.partition(" ")
                if host.isdecimal():
                    self.reports[int(host)].add(text)
                else:
                    self._own_errors.append(line)

    def check(self) -> None:
        """Raises TMError if it failed as a whole."""
        if self._own_errors:
            raise TMError("\n".join(self._own_errors))
