"""The part of a record that lets a kept job be taken over. It goes when the job ends.

checkpoints  each is its size and the log's then, as little-endian 64-bit numbers, and its msgpack
term         the last term that began, which is also the lock on beginning another
"""

from __future__ import annotations

import os
import struct
import sys

from tm import _runtime
from tm._records import disk
from tm._records.logfile import LogReader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_SIZES = struct.Struct("<QQ")


def encode(checkpoint: bytes, log_size: int) -> bytes:
    return _SIZES.pack(len(checkpoint), log_size) + checkpoint


def entries(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each whole checkpoint, the size of the log that it takes in, and where it ends."""
    end = 0
    while end + _SIZES.size <= len(data):
        size, log_size = _SIZES.unpack_from(data, end)
        start, end = end + _SIZES.size, end + _SIZES.size + size
        # Zeros are what a crash leaves of blocks that were never written.
        if not size or end > len(data):
            return
        yield data[start:end], log_size, end


def whole_entries(data: bytes) -> int:
    return max((end for *_, end in entries(data)), default=0)


class Remains:
    """What a writer that has gone left in the job's folder."""

    def __init__(self, folder: str, was_behind: bool) -> None:
        # Whether the writer had news that did not fit the disk.
        self.was_behind = was_behind
        path, log_path = os.path.join(folder, disk.CHECKPOINTS), os.path.join(folder, disk.LOG)
        found = list(entries(disk.read(path))) if os.path.exists(path) else []
        # A crash may have cut the log short of what the latest checkpoints say.
        stored = os.path.getsize(log_path)
        while found and found[-1][1] > stored:
            found.pop()
        self.checkpoints = [checkpoint for checkpoint, _, _ in found]
        log = LogReader(log_path)
        _, log.offset, self.checkpoints_size = found[-1] if found else (b"", 0, 0)
        # The task and stream of each entry that the log has beyond the last checkpoint.
        self.logged_since = [(task, stream) for task, _, _, stream, _ in log.new_entries()]
        self.log_size = log.offset


def summon(home: str, job: str) -> None:
    """Starts a process that takes the job over, unless another has by then."""
    import subprocess

    argv = [*_runtime.module_argv(_runtime.MOTHER), _runtime.TAKE_OVER, job]
    null, env = subprocess.DEVNULL, os.environ | {"TM_HOME": home}
    try:
        subprocess.run(argv, stdin=null, stdout=null, stderr=null, env=env, cwd="/")
    except OSError as error:
        print(f"tm: cannot start a mother superior for job {job}: {error}", file=sys.stderr)
