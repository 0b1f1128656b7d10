"""Goes on with a job's `Dismissals` after its end, in a process of its own. It exits once every
sister has confirmed, or has had to end its tasks by its own clock."""

from __future__ import annotations

import hashlib
import json
import os
import socket
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

import trio

from tm import _runtime
from tm._clusters.base import Way
from tm._errors import TMError
from tm._mother.process.links import Links
from tm._mother.tree.dismissals import TIME_TO_LEAVE, Dismissals
from tm._mother.tree.membership import Membership
from tm._mother.tree.origin import Origin
from tm._mother.tree.roots import Roots
from tm._native.core import Core
from tm._records import open_registry, unconfirmed
from tm._wire.frames import TERM_SHIFT, TERM_STEP
from tm._wire.orders import Dropped, Linked
from tm._wire.timing import Timing

if TYPE_CHECKING:
    from tm._records.unconfirmed import Unconfirmed

# No mother superior comes after the job's end, so this is the last term that a number has room for.
LAST_TERM = (1 << (63 - TERM_SHIFT)) - TERM_STEP
# How often it looks at its progress, while `tm kill` waits and afterwards.
GLANCE, SLOW_GLANCE = 0.05, 1.0


def hand_over(folder: str, key: bytes, membership: Membership) -> None:
    until = time.time() + membership.longest_doubt
    left = {"key": key.hex(), "until": until, "sisters": membership.unconfirmed()}
    unconfirmed.write(folder, left)
    with suppress(OSError):  # The job's reason names them, and `tm kill` tries again.
        unconfirmed.keep_trying(folder, left)


def main() -> NoReturn:
    """Its arguments are the record's folder and perhaps ONCE; stdin has the sisters."""
    folder, left = sys.argv[1], json.load(sys.stdin)
    if unconfirmed.ONCE in sys.argv[2:]:
        trio.run(_dismiss, folder, left, True)
        print(json.dumps([name for name, _ in left["sisters"]]), flush=True)
        if left["sisters"]:
            unconfirmed.keep_trying(folder, left)
    else:
        with socket.socket(socket.AF_UNIX) as claim:
            # This fails if the job has one at work on this machine already. Another user cannot
            # guess the name, and so cannot take it first.
            name = hashlib.sha256(f"dismisser {left['key']}".encode()).hexdigest()[:32]
            claim.bind(f"\0{_runtime.folder_prefix(os.path.basename(folder))}{name}")
            trio.run(_dismiss, folder, left, False)
    os._exit(0)


def _dismissals(links: Links) -> Dismissals:
    origin = Origin(0, links, LAST_TERM)
    dismissals = Dismissals(origin, Roots(origin, links, Timing(TIME_TO_LEAVE), b""), links, list)
    origin.on_push[Linked] = lambda _, linked, __: dismissals.on_linked(linked)
    origin.on_push[Dropped] = lambda _, dropped, __: dismissals.on_dropped(dropped, is_hers=True)
    return dismissals


def _tell_other_machines(folder: str) -> None:
    jobs, job = os.path.split(folder)
    os.environ["TM_HOME"] = os.path.dirname(jobs)  # It may have been relative.
    with suppress(TMError), open_registry() as registry:
        registry.send_again(job)


async def _dismiss(folder: str, left: Unconfirmed, is_once: bool) -> None:
    """Takes from `left` the sisters that confirm."""
    links = Links(Core(bytes.fromhex(left["key"])))
    links.dialler.has_route = True
    dismissals = _dismissals(links)
    sisters = [(name, Way.restored(way)) for name, way in left["sisters"]]
    for _, way in sisters:
        dismissals.begin(way, False, lambda: None)
    pending = dismissals.pending
    # A sister that is just leaving does not answer, and soon proves dead.
    earliest_end = trio.current_time() + TIME_TO_LEAVE
    path = os.path.join(folder, unconfirmed.FILE)
    was_noted = os.path.exists(path)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(links.run)
        while pending:
            # A `tm kill` removes the file if it was quicker. A deleted record says nothing.
            is_settled = was_noted and not os.path.exists(path) and os.path.isdir(folder)
            if is_settled or time.time() > left["until"]:
                pending.clear()
            else:
                await trio.sleep(GLANCE if is_once else SLOW_GLANCE)
            if len(pending) < len(left["sisters"]):
                left["sisters"] = [(name, way) for name, way in sisters if way.label in pending]
                unconfirmed.write(folder, left)
                await trio.to_thread.run_sync(_tell_other_machines, folder)
            is_tried = all(each.has_failed and not each.has_heard for each in pending.values())
            if is_once and is_tried and trio.current_time() > earliest_end:
                break
        nursery.cancel_scope.cancel()
    links.dialler.close()
