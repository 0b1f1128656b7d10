"""What a child of the calling thread would inherit, beside its environment and directory.

Slurm and PBS decide what a job gets of the login node's limits and niceness. So under those only
the rest of that state, and what the caller has changed inside the allocation, reaches tasks.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` builds enums, for a millisecond
import os
import resource

from tm._wire.launch import Limit, ProcessState, Propagated

# Linux has had this many since 2.6.25.
RESOURCES = range(16)
# Python ignores these as it starts, and forgets whether they were. Its own children get them back.
PYTHONS_OWN = 1 << _signal.SIGPIPE - 1 | 1 << _signal.SIGXFSZ - 1


def own_state() -> ProcessState:
    status = _status()
    return ProcessState(
        [Limit(kind, *resource.getrlimit(kind)) for kind in RESOURCES],
        int(umask, 8) if (umask := _field(status, b"Umask")) else _umask(),
        os.getpriority(os.PRIO_PROCESS, 0),
        _signals(_ignored(status) & ~PYTHONS_OWN),
        sorted(_signal.pthread_sigmask(_signal.SIG_BLOCK, ())),
    )


def changed_in_allocation(state: ProcessState) -> ProcessState:
    """The limits and niceness of our own `state` that do not come from the login node."""
    env = os.environ
    if "SLURMD_NODENAME" in env or "PBS_JOBID" in env:  # The scheduler has set them, or we have.
        return state
    limits, niceness = [], None
    if "SLURM_JOB_ID" in env and (salloc := _salloc()):
        try:
            for limit in state.limits:
                soft, hard = resource.prlimit(salloc, limit.resource)
                if (soft, hard) != (limit.soft, limit.hard):
                    limits.append(limit.replace(hard=None) if hard == limit.hard else limit)
            if os.getpriority(os.PRIO_PROCESS, salloc) != state.niceness:
                niceness = state.niceness
        except OSError:
            pass  # It has ended, and the allocation with it.
    return state.replace(limits=limits, niceness=niceness)


def passed_on(state: ProcessState, changed: ProcessState, site: Propagated | None) -> ProcessState:
    """As with srun, a limit that the site propagates is only the soft one."""
    if site is None or changed is state:
        return state
    limits = {
        it.resource: it.replace(hard=None) for it in state.limits if it.resource in site.limits
    }
    limits |= {it.resource: it for it in changed.limits}
    niceness = state.niceness if site.niceness else changed.niceness
    return state.replace(limits=list(limits.values()), niceness=niceness)


def _salloc() -> int | None:
    """The ancestor that still has what the allocation's shell began with."""
    pid = os.getppid()
    while pid > 1:
        status = _status(pid)
        if status.startswith(b"Name:\tsalloc\n"):
            return pid
        pid = int(_field(status, b"PPid") or 0)
    return None


def _status(pid: int | str = "self") -> bytes:
    try:
        with open(f"/proc/{pid}/status", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _field(status: bytes, name: bytes) -> bytes:
    return status.partition(b"\n%s:" % name)[2].partition(b"\n")[0]


def _umask() -> int:
    """Without /proc it can be read only by changing it, which other threads would notice."""
    umask = os.umask(0o077)
    os.umask(umask)
    return umask


def _ignored(status: bytes) -> int:
    """The kernel also knows of the C library's own signals, and of what extensions have set."""
    if mask := _field(status, b"SigIgn"):
        return int(mask, 16)
    return sum(
        1 << n - 1 for n in _signal.valid_signals() if _signal.getsignal(n) == _signal.SIG_IGN
    )


def _signals(mask: int) -> list[int]:
    return [bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1]
