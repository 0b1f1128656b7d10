"""Keeps other writers away from a sweep's job log and table of results."""

from __future__ import annotations

import errno
import fcntl
import os
import struct
from contextlib import suppress

from tm._errors import UsageError
from tm._warnings import warn

# C's `struct flock`: type, whence, start, length and pid.
FLOCK = struct.Struct("hhqqi0q")


def lock(fd: int, name: str, alone: bool) -> None:
    """Until this process closes any descriptor of the file."""
    try:
        fcntl.lockf(fd, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            raise UsageError(f"{name} is in use by another `tm map` ({_holder(fd)})") from None
        if alone:
            warn(f"cannot lock {name} against a second sweep: {error.strerror}")


def refuse_if_printed_to(fd: int, path: str, name: str) -> None:
    """For a regular file. A path such as /dev/stdout asks for the mixture, so there we only keep
    what is printed from overwriting the file's lines."""
    for stream, called in ((1, "stdout"), (2, "stderr")):
        with suppress(OSError):  # It may be closed, and the file may then have its number.
            if fd != stream and os.path.sameopenfile(fd, stream):
                if not path.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
                    raise UsageError(f"{name} is also where {called} goes")
                fcntl.fcntl(stream, fcntl.F_SETFL, fcntl.fcntl(stream, fcntl.F_GETFL) | os.O_APPEND)


def _holder(fd: int) -> str:
    question = FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    pid = FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, question))[-1]
    return f"pid {pid} on {os.uname().nodename}" if pid > 0 else "on another machine"
