"""The script of the allocation that we are in, whose output is that of the TM calls' tasks too.

Mother superior writes it, and may have been started by a command whose own output was redirected.
So we find the script's stdout and stderr, and hand them to her.
"""

from __future__ import annotations

import _socket
import fcntl
import os
from array import array
from contextlib import ExitStack, suppress
from stat import S_ISREG

from tm import _clusters, _runtime
from tm._client.sockets import open_socket
from tm._warnings import warn

ID_VARIABLES = {"slurm": b"SLURM_JOB_ID", "pbs": b"PBS_JOBID"}
STREAMS = (1, 2)
PATIENCE = 10.0


def hand_over_output(job: str, will_spawn: bool) -> None:
    """Does nothing if she is on another machine, where the job's first command has done it."""
    allocation = _clusters.allocation()
    assert allocation
    script = _find(ID_VARIABLES[allocation[0]], os.fsencode(allocation[1]))
    if script == os.getpid() and not will_spawn:
        return
    if (fd := open_socket(_runtime.output_socket(job))) is None:
        return
    # Under sbatch she asks Slurm for the files first. A pipe there is the script's own affair.
    is_sbatch = allocation[0] == "slurm" and os.environ.get("ENVIRONMENT") == "BATCH"
    with suppress(OSError), ExitStack() as opened:
        opened.callback((connection := _socket.socket(fileno=fd)).close)
        files, found = [os.open(f"/proc/{script}/stat", os.O_RDONLY)], 0
        opened.callback(os.close, files[0])
        for stream in STREAMS:
            file = _open(script, stream, only_regular=is_sbatch)
            found += file is not None
            files.append(os.open(os.devnull, os.O_WRONLY) if file is None else file)
            opened.callback(os.close, files[-1])
        connection.settimeout(PATIENCE)
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array("i", files))
        connection.sendmsg([bytes([found])], [rights])
        if connection.recv(1) != bytes([len(STREAMS)]) and will_spawn and not is_sbatch:
            warn(f"cannot write to the job script's output; `tm logs {job}` has what tasks print")


def _find(variable: bytes, allocation: bytes) -> int:
    """Our earliest ancestor in the allocation, or the salloc that started it."""
    pid = os.getpid()
    with suppress(OSError):
        while True:
            parent = int(_runtime.process_stat(pid)[1])
            if _runtime.first_environment(parent).get(variable) != allocation:
                with open(f"/proc/{parent}/comm", "rb") as name:
                    return parent if name.read() == b"salloc\n" else pid
            pid = parent
    return pid


def _open(script: int, stream: int, only_regular: bool) -> int | None:
    path = f"/proc/{script}/fd/{stream}"
    with suppress(OSError):
        status = os.stat(path)
        if only_regular and not S_ISREG(status.st_mode):
            return None
        for own in (stream, *STREAMS):
            with suppress(OSError):
                is_writable = fcntl.fcntl(own, fcntl.F_GETFL) & os.O_ACCMODE
                if is_writable and os.path.samestat(status, os.fstat(own)):
                    return os.dup(own)
        # Unless the script appends, it would write over what comes through another descriptor.
        if not S_ISREG(status.st_mode) or _flags(script, stream) & os.O_APPEND:
            return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK)
    return None


def _flags(pid: int, fd: int) -> int:
    with open(f"/proc/{pid}/fdinfo/{fd}") as facts:
        return int(facts.read().partition("flags:")[2].split()[0], 8)
