"""A kept job's mother superior has a small parent, which starts another whenever she dies."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable
from typing import NoReturn

from tm._wire.timing import LAST_CHANCE, Timing

# She exits with this to leave the job to another. Her successor finds out whether to lead it.
STEPPED_DOWN = 75
# One who fails sooner than this, this many times running, has a fault that no successor will mend.
SHORT_LIFE, MOST_FAILURES = 10.0, 5
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 0.5
TICK = 0.1
# A machine that shuts down sends these, and one who steps down for them is not replaced here.
SHUTDOWN_SIGNALS = {signal.SIGTERM, signal.SIGHUP}
HEEDED = SHUTDOWN_SIGNALS | {signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD}


def step_down() -> NoReturn:
    """At once: whatever she still did would be in her successor's way."""
    os._exit(STEPPED_DOWN)


def stay_behind() -> None:
    """For a job that is not kept. Returns only in a child, to which this process passes its signals
    on. It ends when she does."""
    mask = _block_signals()
    if pid := os.fork():
        os._exit(1 if _wait(pid, float("inf")) else 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def keep(host_timeout: float, after_first_fork: Callable[[], None]) -> int | None:
    """Makes this process the keeper, and returns only in each mother superior that it forks: None
    in the first, and in a later one how many have failed in a row just before her."""
    # One who is stopped is replaced before her clients give her up, but not for a moment's pause.
    patience = max(Timing(host_timeout).link_silence, LAST_CHANCE)
    mask = _block_signals()
    is_first, failures, pause = True, 0, FIRST_PAUSE
    while True:
        began = time.monotonic()
        if not (pid := os.fork()):
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return None if is_first else failures
        if is_first:
            after_first_fork()
        if not (status := _wait(pid, patience)):
            os._exit(0)
        is_first = False
        if time.monotonic() - began > SHORT_LIFE:
            failures, pause = 0, FIRST_PAUSE
        failures += status not in (STEPPED_DOWN, -signal.SIGKILL)
        if failures > MOST_FAILURES:
            os._exit(1)
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)


def _block_signals() -> set[int | signal.Signals]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, HEEDED)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return mask


def _wait(pid: int, patience: float) -> int:
    """Passes signals on, and returns her exit status. Until it is reaped here, her pid cannot be
    another's. Time is counted in ticks, so a scheduler that stops us both costs her nothing."""
    stopped_for: float | None = None
    is_shutdown = False
    while True:
        if stopped_for is None:
            number = signal.sigwaitinfo(HEEDED).si_signo
        elif heard := signal.sigtimedwait(HEEDED, TICK):
            number = heard.si_signo
        else:
            stopped_for += TICK
            number = signal.SIGKILL if stopped_for >= patience else signal.SIGCHLD
        if number != signal.SIGCHLD:
            os.kill(pid, number)
            is_shutdown |= number in SHUTDOWN_SIGNALS
        while (change := os.waitpid(pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
            if not (os.WIFSTOPPED(change[1]) or os.WIFCONTINUED(change[1])):
                status = os.waitstatus_to_exitcode(change[1])
                return 0 if is_shutdown and status == STEPPED_DOWN else status
            stopped_for = 0 if os.WIFSTOPPED(change[1]) else None
