"""Goes on with a job's `Dismissals` after its end, in a process of its own. It exits once every
sister has confirmed, or has had to end its tasks by its own clock."""

from __future__ import annotations

import os
import socket
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

import trio

from tm import _runtime
from tm._clusters.base import Way
from tm._mother.process.links import Links
from tm._mother.tree.dismissals import TIME_TO_LEAVE, Dismissals
from tm._mother.tree.origin import Origin
from tm._mother.tree.roots import Roots
from tm._native.core import Core
from tm._records import disk, unconfirmed
from tm._wire.frames import TERM_SHIFT, TERM_STEP
from tm._wire.orders import Dropped, Linked
from tm._wire.timing import Timing

if TYPE_CHECKING:
    from tm._records.unconfirmed import Entry

# No mother superior comes after the job's end, so this is the last term that a number has room for.
LAST_TERM = (1 << (63 - TERM_SHIFT)) - TERM_STEP
GLANCE = 0.05


def hand_over(folder: str, sisters: Iterable[tuple[str, Way]], seconds: float) -> None:
    """`sisters` come with their hosts' names, and may keep their tasks for the `seconds`."""
    until = time.time() + seconds
    entries = [{"name": name, "way": way, "until": until} for name, way in sisters]
    try:
        unconfirmed.write(folder, entries)
    except OSError as error:
        print(f"tm: cannot note which hosts may still have tasks: {error}", file=sys.stderr)
    else:
        unconfirmed.keep_trying(folder)


def main() -> NoReturn:
    """Its arguments are the record's folder, and perhaps ONCE."""
    folder, is_once = sys.argv[1], unconfirmed.ONCE in sys.argv[2:]
    key, entries = disk.read(os.path.join(folder, disk.KEY)), unconfirmed.read(folder)
    with socket.socket(socket.AF_UNIX) as claim:
        if not is_once:
            if os.fork():
                os._exit(0)
            os.setsid()
            _claim(claim, os.path.basename(folder))
        trio.run(_dismiss, folder, key, entries, is_once)
    os._exit(0)


def _claim(claim: socket.socket, job: str) -> None:
    """Exits if another is at work on this machine."""
    try:
        claim.bind(f"\0{_runtime.folder_prefix(job)}dismisser")
    except OSError:
        os._exit(0)


async def _dismiss(folder: str, key: bytes, entries: list[Entry], is_once: bool) -> None:
    links = Links(Core(key))
    links.dialler.has_route = True
    origin = Origin(0, links, LAST_TERM)
    dismissals = Dismissals(origin, Roots(origin, links, Timing(TIME_TO_LEAVE), b""), links, list)
    origin.on_push[Linked] = lambda _, linked, __: dismissals.on_linked(linked)
    origin.on_push[Dropped] = lambda _, dropped, __: dismissals.on_dropped(dropped, is_hers=True)
    ways = [Way.restored(entry["way"]) for entry in entries]
    for way in ways:
        dismissals.begin(way, False, lambda: None)
    pending, noted = dismissals.pending, len(entries)
    # A sister that is just leaving does not answer, and soon proves dead.
    earliest_end = trio.current_time() + TIME_TO_LEAVE
    async with trio.open_nursery() as nursery:
        nursery.start_soon(links.run)
        while pending:
            for entry, way in zip(entries, ways, strict=True):
                if entry["until"] < time.time():
                    dismissals.confirm(way.label)
            await trio.sleep(GLANCE if is_once else 1)
            if len(pending) < noted:
                noted = len(pending)
                with suppress(OSError):
                    left = unconfirmed.read(folder)
                    left = [each for each in left if Way.restored(each["way"]).label in pending]
                    unconfirmed.write(folder, left)
            tried = all(each.has_failed and not each.has_heard for each in pending.values())
            if is_once and tried and trio.current_time() > earliest_end:
                break
        nursery.cancel_scope.cancel()
    links.dialler.close()
