"""Mother superior's own ways to a sister: the login that started it, its addresses, or a tunnel."""

from __future__ import annotations

import os
from collections.abc import Callable
from errno import ECONNREFUSED, EHOSTUNREACH, ETIMEDOUT
from functools import partial
from subprocess import DEVNULL, Popen

from tm._clusters.base import Way
from tm._clusters.tunnel import open_tunnel
from tm._mother.tree.network import OnDialled, Timer
from tm._native.core import Core
from tm._wire.status import CANNOT_EXECUTE, NOT_FOUND

# How long the addresses are tried alone. A tunnel is a process, and often a login.
HEAD_START = 0.25
LEAST_TUNNEL_TIMEOUT = 10.0
# The status of a bridge whose sister's port is closed, as in csrc/sister/bridge.c.
NO_SISTER = 111
# Those of a login that has reached its host, and found no bridge there or cannot pass on a status.
LOGGED_IN = (0, CANNOT_EXECUTE, NOT_FOUND)
# A login's status comes a little after the end of its output.
STATUS_PAUSE, STATUS_TRIES = 0.01, 100


class Dialler:
    def __init__(
        self, core: Core, call_later: Callable[[float, Callable[[], object]], Timer]
    ) -> None:
        self._core = core
        self._call_later = call_later
        self._dials: dict[int, OnDialled] = {}
        self._used_streams: set[str] = set()  # by label
        self._tunnels: set[Popen[bytes]] = set()  # that are still connecting
        # Until an address has led to a sister, a refusal may be a stranger's or a firewall's.
        self.has_route = False
        self._is_among_hosts = False

    def move_among_hosts(self) -> None:
        """For a deputy. She is on a host, so addresses serve her, and tunnels do not."""
        self.has_route = self._is_among_hosts = True

    def on_dialled(self, dial: int, link: int, error: int) -> None:
        self._dials.pop(dial)(link, error)

    def dial(self, way: Way, timeout: float, done: OnDialled) -> None:
        if self._is_among_hosts:
            way = Way(way.label, way.addresses)
        if stream := self._claim_stream(way):
            self._dials[self._core.dial_on(*stream, way.label, timeout)] = done
            return
        race = Race(self._core, done, way)
        addresses = way.addresses_from_here()
        self._dials[self._core.dial(addresses, way.label, timeout)] = partial(self._on_direct, race)
        if way.tunnel:
            race.start_tunnel = partial(self._tunnel, way.tunnel, timeout, race)
            self._call_later(HEAD_START if addresses else 0, race.hasten)

    def release(self, way: Way) -> None:
        """Closes its login's descriptors, unless a link has had them."""
        for fd in self._claim_stream(way) or ():
            os.close(fd)

    def _claim_stream(self, way: Way) -> tuple[int, int] | None:
        """The descriptors of the login that started the sister. They serve only once."""
        if not way.stream or way.label in self._used_streams:
            return None
        self._used_streams.add(way.label)
        return way.stream

    def _on_direct(self, race: Race, link: int, error: int) -> None:
        self.has_route |= bool(link)
        race.was_refused = error == ECONNREFUSED
        if race.was_refused and not race.way.refusal_is_proof(self.has_route):
            error = EHOSTUNREACH
        race.finish(link, error)
        race.hasten()

    def _tunnel(self, argv: list[str], timeout: float, race: Race) -> None:
        def done(link: int, error: int, tries: int = STATUS_TRIES) -> None:
            if not link and race.way.is_bridged():
                status = process.returncode
                if status is None and tries and error != ETIMEDOUT:
                    self._call_later(STATUS_PAUSE, partial(done, link, error, tries - 1))
                    return
                if status == NO_SISTER or (race.was_refused and status in LOGGED_IN):
                    error = ECONNREFUSED
            self._tunnels.remove(process)
            if not link:
                process.kill()
            race.finish(link, error)

        if race.is_over:
            return
        try:
            process, fd = open_tunnel(argv, DEVNULL)
        except OSError as error:
            race.finish(0, error.errno or EHOSTUNREACH)
        else:
            self._tunnels.add(process)
            timeout = max(timeout, LEAST_TUNNEL_TIMEOUT)
            self._dials[self._core.dial_on(fd, fd, race.way.label, timeout)] = done

    def close(self) -> None:
        for process in self._tunnels:
            process.kill()


class Race:
    """Between a sister's addresses and its tunnel. The first link wins; a refusal ends it too."""

    def __init__(self, core: Core, done: OnDialled, way: Way) -> None:
        self.way = way
        self.is_over = self.was_refused = False
        self.start_tunnel: Callable[[], None] | None = None
        self._core = core
        self._done = done
        self._runners = 2 if way.tunnel else 1

    def hasten(self) -> None:
        """Starts the tunnel, unless that has been done."""
        start, self.start_tunnel = self.start_tunnel, None
        if start:
            start()

    def finish(self, link: int, error: int) -> None:
        self._runners -= 1
        if self.is_over:
            self._core.close(link)
        elif link or error == ECONNREFUSED or not self._runners:
            self.is_over = True
            self._done(link, error)
