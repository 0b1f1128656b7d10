"""Private files that are never seen half written.

Each write opens and closes its file, because NFS only publishes data, and reports a full
disk, on close.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# What a job's folder holds.
HEADER = "header.json"
SPARE = "header.spare"
HOSTS = "hosts.json"
TASKS = "tasks.jsonl"
LOG = "log.bin"
KEY = "key"
LEASE = "lease"
CANCEL = "cancel"
CHECKPOINTS = "checkpoints"
TERM = "term"
UNSENT = "unsent"
ORDER = "order"
BATCH_SCRIPT = "batch-script"

# With these, a sync reports a write that had seemed to succeed.
_LATE_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EIO)


def make_folder(path: str) -> None:
    """Makes `path` and its missing parents, 0700 whatever the umask."""
    if not os.path.isdir(path):
        make_folder(os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
            os.chmod(path, 0o700)


def remove_folder(path: str) -> None:
    import shutil

    shutil.rmtree(path, ignore_errors=True)


def remove_secrets(folder: str) -> None:
    """The job's key, and the files that can hold the user's environment."""
    # The checkpoints go last, since readers take them as the sign that there is work left here.
    for name in (KEY, ORDER, BATCH_SCRIPT, CHECKPOINTS):
        with suppress(OSError):
            os.unlink(os.path.join(folder, name))


def open_private(path: str, flags: int) -> int:
    """Opens or makes a file, 0600 whatever the umask. Also an `opener` for `open`."""
    descriptor = os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        os.fchmod(descriptor, 0o600)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def write(path: str, data: bytes) -> None:
    with open(path, "wb", opener=open_private) as file:
        file.write(data)


def replace(path: str, data: bytes) -> None:
    """Readers see the old content or the new, and a failure leaves the old."""
    draft = f"{path}.{os.urandom(4).hex()}.new"
    try:
        write(draft, data)
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            os.unlink(draft)
        raise


def reserve(path: str, size: int) -> None:
    """Makes the file at `path` take up at least `size` bytes of the disk."""
    with open(path, "ab", opener=open_private) as file:
        file.write(b" " * (size - file.tell()))


def overwrite(path: str, data: bytes) -> None:
    """In place, which needs no free space as long as `data` fits the file's blocks."""
    with open(path, "r+b") as file:
        file.write(data)
        file.truncate()


def replace_from_reserve(path: str, data: bytes, reserved: str) -> None:
    """Like `replace`, but needs no free space: it uses up a file made by `reserve`."""
    overwrite(reserved, data)
    os.replace(reserved, path)


class EntryFile:
    """A file that grows by whole entries. `whole` measures how much of some bytes those are."""

    def __init__(self, path: str, size: int, whole: Callable[[bytes], int]) -> None:
        self.size = size
        # Why the last `append` fell short.
        self.error = OSError()
        # Whether entries that had been stored are gone: someone has emptied or deleted the file,
        # as people do to make room, or the disk has lost them.
        self.has_gap = False
        self._path = path
        self._whole = whole
        self._is_synced = False

    def sync(self) -> None:
        if not self._is_synced:
            self._is_synced = True
            try:
                with open(self._path, "rb", buffering=0) as file:
                    os.fdatasync(file.fileno())
            except OSError as error:
                self.has_gap |= error.errno in _LATE_FAILURES

    def append(self, entries: bytes) -> int:
        """Stores as many entries as fit, and returns their length."""
        try:
            with open(self._path, "r+b", buffering=0, opener=open_private) as file:
                self._check_size(file.fileno())
                stored = self._write(file.fileno(), entries)
        except OSError as error:
            self.error = error
            return 0
        self.size += stored
        self._is_synced &= not stored
        return stored

    def _check_size(self, descriptor: int) -> None:
        found = os.fstat(descriptor).st_size
        if found < self.size:
            self.size, self.has_gap = self._whole(read(self._path)), True
        if found > self.size:
            os.ftruncate(descriptor, self.size)

    def _write(self, descriptor: int, entries: bytes) -> int:
        written = 0
        try:
            while written < len(entries):
                written += os.pwrite(descriptor, entries[written:], self.size + written)
        except OSError as error:
            self.error = error
            # The whole ones stay, since a follower may have read them already.
            written = self._whole(entries[:written])
            with suppress(OSError):
                os.ftruncate(descriptor, self.size + written)
        return written
