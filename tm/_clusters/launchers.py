"""The programs that start sisters: ssh, srun, pbsdsh.

A launcher lives as long as the sisters that it started, so its exit tells of theirs.
"""

from __future__ import annotations

import contextlib
import io
import os
import random
import resource
import selectors
import socket
import subprocess
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, Protocol

from tm._clusters.orphans import Orphans
from tm._clusters.roll import Roll
from tm._ulimits import cannot_run

# Hosts being started at once. More only queue for the CPU, with their timeouts running.
_WINDOW = 64
# A start that takes this many times as long as the latest good one, and at least this many
# seconds, is taken to hang. It then gives its place in the window to another.
_HANGING_RATIO, _HANGING_SECONDS = 3, 1.5
_MOST_ATTEMPTS = 6
# Sisters that were told to exit take milliseconds; one that is cut off takes for ever.
_EXIT_PATIENCE = 5.0
_LONGEST_LINE = 64 << 10
_LINES_KEPT = 8


def _ignore(line: str) -> None:
    pass


class _Output:
    """One of a launcher's output pipes, cut into lines."""

    def __init__(self, pipe: IO[bytes], hear: Callable[[str], None]) -> None:
        self.pipe = pipe
        self.last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self.hear = hear
        self._unfinished = b""

    def read(self) -> bool:
        """Takes what is waiting. Returns False at the end of the pipe."""
        try:
            data = os.read(self.pipe.fileno(), _LONGEST_LINE)
        except BlockingIOError:
            return True
        *lines, rest = (self._unfinished + (data or b"\n")).split(b"\n")
        self._unfinished = rest[-_LONGEST_LINE:]
        for line in lines:
            if text := line.decode(errors="replace").strip():
                self.last_lines.append(text)
                self.hear(text)
        return bool(data)


class Launcher:
    def __init__(
        self,
        process: subprocess.Popen[bytes],
        stdin: socket.socket,
        outputs: Sequence[int],
        selector: selectors.BaseSelector,
        hear: Callable[[str], None],
        hear_errors: Callable[[str], None],
    ) -> None:
        self.process = process
        # Sending counts as news, so that a long transfer is not taken for silence.
        self.started = self.last_news = time.monotonic()
        # Whether mother superior knows of sisters under it, whom she will tell to exit.
        self.has_sisters = False
        self.stdout = _Output(io.FileIO(outputs[0]), hear)
        self.stderr = _Output(io.FileIO(outputs[1]), hear_errors)
        self._selector = selector
        self._stdin = stdin
        self._unsent: deque[memoryview] = deque()
        self._more_to_come = True
        os.set_blocking(self._stdin.fileno(), False)
        for output in (self.stdout, self.stderr):
            os.set_blocking(output.pipe.fileno(), False)
            selector.register(output.pipe, selectors.EVENT_READ, lambda o=output: self._read(o))

    def send(self, *pieces: bytes, last: bool = False) -> None:
        """Queues `pieces` for stdin, which is closed after the `last`."""
        if self._stdin.fileno() < 0:
            return
        if not self._unsent:
            self._selector.register(self._stdin, selectors.EVENT_WRITE, self._write)
        self._unsent += map(memoryview, pieces)
        self._more_to_come = not last
        self._write()

    def hand_over(self) -> tuple[int, int]:
        """Descriptors of its stdout and stdin, which from now on are the caller's to use."""
        ends = os.dup(self.stdout.pipe.fileno()), os.dup(self._stdin.fileno())
        self._close(self.stdout.pipe)
        return ends

    def hang_up(self) -> None:
        """Ends its stdin, also if that was handed over. This is why it is a socket."""
        if self._stdin.fileno() >= 0:
            with contextlib.suppress(OSError):
                self._stdin.shutdown(socket.SHUT_WR)
            if self._unsent:
                self._selector.unregister(self._stdin)
            self._stdin.close()

    def status(self) -> int | None:
        """The exit status, once there is one; by then the last output has been heard."""
        status = self.process.poll()
        if status is not None:
            # Not up to the end of the pipes: an ssh control master may hold them for hours.
            self._read(self.stdout)
            self._read(self.stderr)
        return status

    def stop_hearing(self) -> None:
        self.stdout.hear = self.stderr.hear = _ignore

    def close(self) -> None:
        self.hang_up()
        for pipe in (self.stdout.pipe, self.stderr.pipe):
            self._close(pipe)

    def _read(self, output: _Output) -> None:
        if not output.pipe.closed and not output.read():
            self._close(output.pipe)

    def _write(self) -> None:
        if self._stdin.fileno() < 0:
            return
        try:
            while self._unsent:
                written = os.write(self._stdin.fileno(), self._unsent[0])
                self.last_news = time.monotonic()
                if rest := self._unsent.popleft()[written:]:
                    self._unsent.appendleft(rest)
        except BlockingIOError:
            return
        except ConnectionError:  # It has exited, and its status will say why.
            self._unsent.clear()
            self._more_to_come = False
        if not self._unsent:
            self._selector.unregister(self._stdin)
            if not self._more_to_come:
                self.hang_up()

    def _close(self, pipe: IO[bytes]) -> None:
        if not pipe.closed:
            if pipe in self._selector.get_map():
                self._selector.unregister(pipe)
            pipe.close()


class Launchers:
    """All the launchers of one job."""

    def __init__(self, must_outlive_us: bool = False) -> None:
        self._selector = selectors.DefaultSelector()
        self._all: list[Launcher] = []
        self._must_outlive_us = must_outlive_us
        self._orphans = Orphans()

    def remembered(self) -> dict[str, Any]:
        running = [each.process.pid for each in self._all if each.process.poll() is None]
        return self._orphans.remembered(running)

    def resume(self, remembered: dict[str, Any]) -> None:
        self._orphans = Orphans(remembered)

    def start(
        self,
        argv: list[str],
        hear: Callable[[str], None] = _ignore,
        hear_errors: Callable[[str], None] = _ignore,
        env: Mapping[str, str] | None = None,
    ) -> Launcher:
        """Starts `argv`. The functions will be called with each line of its stdout and stderr."""
        ours, theirs = socket.socketpair()
        outputs, (stdout, stderr) = zip(os.pipe(), os.pipe(), strict=True)
        # srun ends its step at a broken pipe, and no pipe breaks while its writer could read it.
        kept = outputs if self._must_outlive_us else ()
        try:
            process = subprocess.Popen(
                argv, stdin=theirs.fileno(), stdout=stdout, stderr=stderr, env=env, pass_fds=kept
            )
        except OSError as error:
            ours.close()
            for fd in outputs:
                os.close(fd)
            raise cannot_run(argv[0], error) from None
        finally:
            theirs.close()
            os.close(stdout)
            os.close(stderr)
        self._all.append(Launcher(process, ours, outputs, self._selector, hear, hear_errors))
        return self._all[-1]

    def pump(self, timeout: float) -> None:
        """Moves input and output, waiting up to `timeout` for there to be any."""
        for key, _ in self._selector.select(timeout):
            key.data()

    def let_finish(self) -> None:
        """Gives sisters that mother superior has dismissed the time to exit."""
        self._wait([launcher for launcher in self._all if launcher.has_sisters])
        for launcher in self._all:
            launcher.has_sisters = False

    def stop(self) -> None:
        for launcher in self._all:
            launcher.stop_hearing()
        self.let_finish()
        for launcher in self._all:
            launcher.process.terminate()
        self._wait(self._all)
        for launcher in self._all:
            launcher.process.kill()
            launcher.process.wait()
            launcher.close()
        self._all.clear()
        self._selector.close()
        self._orphans.stop()

    def _wait(self, launchers: list[Launcher]) -> None:
        deadline = time.monotonic() + _EXIT_PATIENCE
        for launcher in launchers:
            while launcher.status() is None and time.monotonic() < deadline:
                self.pump(0.002)


class Jumps(Protocol):
    """Holds back the hosts that share a way in. `JumpHosts` explains each call."""

    def hold(self, host: int, login: Launcher) -> bool: ...
    def holds_any(self) -> bool: ...
    def release(self) -> list[int]: ...
    def is_refused(self, host: int) -> bool: ...
    def note_end(self, host: int, login: Launcher) -> None: ...


def start_one_per_host(
    roll: Roll,
    launch: Callable[[int], Launcher],
    explain: Callable[[int, Launcher], str],
    wait: Callable[[float], None],
    timeout: float,
    worth_retrying: Callable[[int, Launcher], bool],
    jumps: Jumps | None = None,
) -> None:
    """Calls `launch` for each host, many at a time, until all have enrolled or failed.

    `wait` takes in news, waiting for it no longer than it is told. `explain` says why a launcher
    exited or stayed silent.
    """
    _allow_descriptors(4 * len(roll.hosts))
    queue = deque((0.0, host) for host in range(len(roll.hosts)))  # (not before, host)
    attempts: Counter[int] = Counter()
    starting: dict[int, Launcher] = {}
    hanging_after = _HANGING_SECONDS
    while queue or starting or (jumps and jumps.holds_any()):
        roll.report_progress()
        queue.extendleft((0.0, host) for host in reversed(jumps.release() if jumps else ()))
        now = time.monotonic()
        busy = sum(launcher.last_news > now - hanging_after for launcher in starting.values())
        if may_launch := bool(queue) and busy < _WINDOW and queue[0][0] <= now:
            _, host = queue.popleft()
            if not (jumps and jumps.is_refused(host)):
                attempts[host] += 1
                starting[host] = launch(host)
        wait(0 if may_launch else 0.05)
        for host, launcher in list(starting.items()):
            exited, now = launcher.status() is not None, time.monotonic()
            if host in roll.awaited:
                if not exited and now < launcher.last_news + timeout:
                    continue
                if exited and jumps and jumps.hold(host, launcher):
                    attempts[host] -= 1
                elif exited and attempts[host] < _MOST_ATTEMPTS and worth_retrying(host, launcher):
                    queue.append((now + random.uniform(0.05, 0.15) * 2 ** attempts[host], host))
                else:
                    roll.fail(host, explain(host, launcher))
            del starting[host]
            if jumps:
                jumps.note_end(host, launcher)
            if launcher.has_sisters:
                hanging_after = max(_HANGING_SECONDS, _HANGING_RATIO * (now - launcher.started))
            else:
                launcher.process.terminate()
                launcher.close()


def _allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft + count, hard), hard))
