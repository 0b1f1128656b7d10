"""Whether anyone still looks after a job.

The lease file names the process that last opened the record for writing. A reader that shares
its process table simply looks. Any other goes by the file's modification time, which the writer
keeps fresh. Touching a file needs no free space, and on NFS takes the server's time.

While the disk is full, a second line has the header's most important changes. The file's one block
has room for that line, and for the next writer's name.
"""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress

from tm import _runtime
from tm._records import disk
from tm._records.header import Header, encode_json

LEASE_SECONDS = 60.0
RENEW_SECONDS = 5.0
_RELEASED = "released"


class Lease:
    """The writer's side. Taking a lease replaces the file, which is how the last holder knows."""

    def __init__(self, folder: str, holder: bytes) -> None:
        self.holder = holder
        self._path = os.path.join(folder, disk.LEASE)
        self._renewed = time.monotonic()

    @classmethod
    def take(cls, folder: str) -> Lease:
        pid = os.getpid()
        holder = f"{_process_table()} {pid} {_start_time(pid)} {os.urandom(8).hex()}\n".encode()
        path = os.path.join(folder, disk.LEASE)
        try:
            disk.replace(path, holder)
        except OSError:
            if not os.path.exists(path):
                raise
            disk.overwrite(path, holder)
        return cls(folder, holder)

    def is_ours(self) -> bool:
        try:
            return disk.read(self._path).startswith(self.holder)
        except OSError as error:
            # Trouble with the disk is no evidence of a successor.
            return not isinstance(error, FileNotFoundError)

    def is_anothers(self) -> bool:
        """A record that has been deleted is nobody's."""
        return not self.is_ours() and os.path.exists(self._path)

    def renew(self) -> None:
        if time.monotonic() - self._renewed >= RENEW_SECONDS:
            with suppress(OSError):
                os.utime(self._path)
                self._renewed = time.monotonic()

    def set_amendments(self, fields: Header) -> None:
        with suppress(OSError), open(self._path, "r+b") as file:
            if file.readline() == self.holder:
                file.seek(len(self.holder))
                file.write(encode_json(fields) if fields else b"")
                file.truncate()

    def release(self) -> None:
        """From now on the lease runs out, even if this process lives on."""
        with suppress(OSError), open(self._path, "r+b") as file:
            if file.read().startswith(self.holder):
                file.write(f"{_RELEASED}\n".encode())


class DiskClock:
    """The time by the file server's clock, which may be far from this machine's."""

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, "clock")
        self._skew = 0.0
        self._measured = float("-inf")

    def now(self) -> float:
        if abs(time.time() - self._measured) >= RENEW_SECONDS:
            self._measured = time.time()
            with suppress(OSError), open(self._path, "ab", opener=disk.open_private) as file:
                os.utime(file.fileno())
                self._skew = os.fstat(file.fileno()).st_mtime - time.time()
        return time.time() + self._skew


def abandoned_at(folder: str, clock: DiskClock) -> float | None:
    """When the job's writer was last seen, if it is gone. Otherwise None."""
    try:
        with open(os.path.join(folder, disk.LEASE), "rb") as file:
            words = file.read().decode("ascii", "replace").split()
            renewed = os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return 0.0

    match words:
        case [table, pid, started, *rest] if table == _process_table() and pid.isdigit():
            if _start_time(int(pid)) != started:
                return renewed
            if _RELEASED not in rest:
                return None  # However old the lease: it may be stopped, or the machine slept.
    return renewed if clock.now() - renewed > LEASE_SECONDS else None


def note_watched(folder: str) -> None:
    """For one who watches a queued job in its writer's place. It does not take the lease, which
    the scheduler may give to another at any moment."""
    with suppress(OSError):
        os.utime(os.path.join(folder, disk.LEASE))


def amendments(folder: str) -> Header:
    """The fields that the writer could not put in the header."""
    with suppress(OSError, ValueError), open(os.path.join(folder, disk.LEASE), "rb") as file:
        file.readline()
        line = file.readline()
        # As in a header, a contact can hold a command that we would run.
        if line.startswith(b"{") and os.fstat(file.fileno()).st_uid in (os.geteuid(), 0):
            return dict(json.loads(line))
    return {}


def _process_table() -> str:
    """Equal for two processes only if a pid and a start time mean the same to both."""
    with suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):  # Else /proc is another namespace's.
            names = [disk.read("/proc/sys/kernel/random/boot_id").decode().strip()]
            names.append(os.readlink("/proc/self/ns/pid"))
            with suppress(FileNotFoundError):  # New in Linux 5.6, and shifts start times.
                names.append(os.readlink("/proc/self/ns/time"))
            return "/".join(names)
    return f"unknown-{os.urandom(8).hex()}"


def _start_time(pid: int) -> str | None:
    """In ticks since boot, which tells a process from a later one with its pid. None if dead."""
    try:
        fields = _runtime.process_stat(pid)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    return None if fields[0] in "ZX" else fields[19]
