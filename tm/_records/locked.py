"""A file that holds one line, and that one thread of one process at a time may use.

Like all of tm's locks, this is a record lock of fcntl(2). Cray's DVS has those, and refuses flock.
"""

from __future__ import annotations

import _thread
import fcntl
import os
from contextlib import ExitStack, suppress

from tm._errors import TMError
from tm._records import disk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    Self = TypeVar("Self", bound="LockedLine")

# By real path. A record lock is the whole process's, and closing any descriptor of the file ends
# it, so threads take turns even to open the file.
_turns: dict[str, _thread.LockType] = {}
os.register_at_fork(after_in_child=_turns.clear)


class LockedLine:
    """A context manager. The kernel, or the NFS server, frees the lock of a holder that dies."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self: Self) -> Self:
        turn = _turns.setdefault(os.path.realpath(self._path), _thread.allocate_lock())
        try:
            with ExitStack() as held:
                held.enter_context(turn)
                disk.make_folder(os.path.dirname(self._path))
                self._descriptor = disk.open_private(self._path, os.O_RDWR)
                held.callback(os.close, self._descriptor)
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
                self._held = held.pop_all()
        except OSError as error:
            raise self._failure("lock", error) from None
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._held.close()

    def read(self) -> str | None:
        line, newline, _ = os.pread(self._descriptor, 4096, 0).partition(b"\n")
        return os.fsdecode(line) if line and newline else None

    def write(self, line: str) -> None:
        try:
            os.pwrite(self._descriptor, os.fsencode(line) + b"\n", 0)
        except OSError as error:
            raise self._failure("write", error) from None

    def sync(self) -> None:
        with suppress(OSError):
            os.fdatasync(self._descriptor)

    def _failure(self, action: str, error: OSError) -> TMError:
        return TMError(f"cannot {action} {self._path}: {error.strerror} (TM_HOME moves it)")
