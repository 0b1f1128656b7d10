"""What is saved of a sweep's items until its job log has them, so that a resume repeats none.

The client and mother superior each save a part, and neither waits for a disk for each item:

- The client notes in a folder beside the job log which item each rank is, before it sends them. It
  stores an item's output there before it returns credit for it, so only long outputs get there.
- Mother superior keeps each item's end and the rest of its output in memory, until the client says
  that it has logged them. When the sweep is ending, as it is once the client has died, she saves
  them in the job's log. In a kept job she also does before a checkpoint lets the hosts forget them.
"""

from __future__ import annotations

from collections.abc import Sequence

from tm._wire.calls import ItemEnd
from tm._wire.schema import Record

# The stream of the job's log whose entries are `SavedSweep`s.
SAVED_ITEMS = 4


class SavedItem(Record):
    """The `pieces` are its attempt's output from `offset` on, as (task's index, stream, data)."""

    rank: int
    offset: int
    pieces: Sequence[tuple[int, int, bytes]]
    end: ItemEnd | None = None
    attempts: int = 1


class SavedSweep(Record):
    """With `is_last`, none of its items runs any more, and those without an end never started."""

    token: int
    items: Sequence[SavedItem]
    is_last: bool = False
