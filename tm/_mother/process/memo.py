"""What a kept job's mother superior leaves in memory that she shares with her keeper: the key and
the way to each host. If the record is of no use to a successor, that is enough to end the tasks."""

from __future__ import annotations

import _socket
import mmap

from tm._wire.schema import Record, pack, unpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Room for about 50,000 hosts. Only the pages that are written take up memory.
MOST_BYTES = 16 << 20


class Outline(Record):
    term: int
    key: bytes
    header: dict[str, Any]
    # A packed `Checkpoint` with the hosts and the cluster, and no tasks.
    checkpoint: bytes


class Memo:
    """There are two copies, so that she may die while she writes one. The last byte says which of
    them is whole, or is 0."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 2 * MOST_BYTES + 1)
        # What is sent to the first of these sockets stays in the second: see `ScriptOutput`.
        self.files = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_DGRAM)

    def write(self, outline: Outline) -> None:
        data, copy = pack(outline), self._memory[-1] % 2
        if len(data) + 4 <= MOST_BYTES:
            self._memory.seek(copy * MOST_BYTES)
            self._memory.write(len(data).to_bytes(4, "big") + data)
            self._memory[-1] = copy + 1

    def read(self) -> Outline | None:
        if not self._memory[-1]:
            return None
        self._memory.seek((self._memory[-1] - 1) * MOST_BYTES)
        return Outline.read(unpack(self._memory.read(int.from_bytes(self._memory.read(4), "big"))))
