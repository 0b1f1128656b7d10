"""Killing a job that has no mother superior, and no record from which to start one. Only its
sisters on this machine can be found, by their sockets."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable

from tm._client import sockets
from tm._errors import TM_ENOTCONNECTED, TMError


def terminate_sisters(job: str) -> int:
    """Returns how many there were. A sister's socket is in a folder that is ours alone, and the
    kernel says who listens there."""
    pids = [pid for pid in map(sockets.listeners_pid, sockets.sisters_here(job)) if pid and pid > 1]
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    return len(pids)


def kill(job: str, await_sisters: Callable[[], None]) -> None:
    """Raises TMError unless every host's tasks are gone."""
    paths = sockets.sisters_here(job)
    hosts = max((_count_hosts(job, path) for path in paths), default=0)
    told = terminate_sisters(job)
    await_sisters()
    problem = f"job {job} has no record in TM_HOME and no mother superior"
    if any(map(sockets.listeners_pid, paths)):
        raise TMError(f"{problem}, and takes no notice of TERM; cancel it in its scheduler")
    if told != hosts:
        raise TMError(
            f"{problem}. Its tasks on this machine have ended; those on any other host run until "
            f"the orphan timeout, or until `tm kill {job}` is run there",
            TM_ENOTCONNECTED,
        )


def _count_hosts(job: str, socket: str) -> int:
    """By the sister's node file, which is there once it has had a task."""
    try:
        with open(os.path.join(os.path.dirname(socket), job), "rb") as file:
            return len(set(file))
    except OSError:
        return 0
