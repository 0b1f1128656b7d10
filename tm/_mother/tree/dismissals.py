"""Tells sisters that were given up for their silence to end their tasks, until each has confirmed.

Such a sister is *unconfirmed*. It may only be cut off, and in a kept job it may be waiting for a
mother superior. She and a root both dial it, again and again. They dial it as any child, but under
a *ticket*, a number below MOTHER, in place of its index: a sister that is greeted so leaves the
job, and a new sister on the same host is not disturbed. A sister that proves dead has confirmed.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from errno import ECONNREFUSED
from functools import partial
from itertools import count

from tm._clusters.base import Way
from tm._mother.tree.network import Network, Timer
from tm._mother.tree.origin import Origin, one_host
from tm._mother.tree.roots import Roots
from tm._wire.frames import MOTHER, TERM_SHIFT
from tm._wire.orders import Child, Children, Dropped, Link, Linked
from tm._wire.status import ABANDONED_GRACE
from tm._wire.timing import LAST_CHANCE

# A pause is this part of the time spent so far, within bounds. Each try may be a login.
PAUSE_PART, FIRST_PAUSE, LONGEST_PAUSE = 0.05, 0.1, 30.0
MOST_OWN_DIALS = 64
DIAL_TIMEOUT = LAST_CHANCE
# From a sister's hearing until its tasks are gone, if its link does not end sooner.
TIME_TO_LEAVE = ABANDONED_GRACE + 1


class Dismissal:
    is_over = has_heard = False
    # She has tried herself, in vain.
    has_failed = False

    def __init__(self, way: Way, was_dialled: bool, began: float, done: Callable[[], None]) -> None:
        self.way = way
        self.was_dialled = was_dialled
        self.began = began
        self.done = done


class Dismissals:
    def __init__(
        self, origin: Origin, roots: Roots, network: Network, relays: Callable[[], Sequence[int]]
    ) -> None:
        """`relays` gives the hosts that can be asked to dial."""
        self.pending: dict[str, Dismissal] = {}  # by label
        self._origin = origin
        self._roots = roots
        self._network = network
        self._relays = relays
        self._tickets = count(MOTHER - 1, -1)
        # By ticket: the dismissal, and if a relay dials, what gives that up.
        self._dials: dict[int, tuple[Dismissal, Timer | None]] = {}
        self._own_dials = 0
        self._line: deque[Dismissal] = deque()  # for her own dials

    def begin(self, way: Way, was_dialled: bool, done: Callable[[], None]) -> None:
        """`done` is called later, once the sister has confirmed."""
        way = way._replace(tunnel=way.tunnel or way.last_resort)
        dismissal = self.pending[way.label] = Dismissal(way, was_dialled, self._network.now(), done)
        if way.tunnel or way.addresses_from_here():
            self._network.call_later(0, partial(self._dial, dismissal))
        if not way.is_walled:
            self._network.call_later(0, partial(self._have_dialled, dismissal))

    def confirm(self, label: str) -> None:
        if dismissal := self.pending.pop(label, None):
            dismissal.is_over = True
            dismissal.done()

    def _dial(self, dismissal: Dismissal | None = None) -> None:
        if dismissal:
            self._line.append(dismissal)
        while self._line and self._own_dials < MOST_OWN_DIALS:
            if not (dismissal := self._line.popleft()).is_over:
                self._own_dials += 1
                self._dials[ticket := next(self._tickets)] = (dismissal, None)
                self._roots.dial(ticket, self._attempt(), dismissal.way, DIAL_TIMEOUT)

    def _have_dialled(self, dismissal: Dismissal) -> None:
        if dismissal.is_over:
            return
        way, ticket = dismissal.way, next(self._tickets)
        # The relay reports in time, unless it has a fault of its own.
        timer = self._network.call_later(2 * DIAL_TIMEOUT, partial(self._end_dial, ticket))
        self._dials[ticket] = (dismissal, timer)
        if relays := self._relays():
            child = Child(ticket, self._attempt(), way.label, way.addresses, DIAL_TIMEOUT)
            self._origin.scatter(Link(), [one_host(relays[0], Children([child]))])

    def _attempt(self) -> int:
        return self._origin.term << TERM_SHIFT

    def on_linked(self, linked: Linked) -> None:
        # Relays push again what they reported to an earlier mother superior.
        if linked.attempt == self._attempt() and (dial := self._dials.get(linked.child)):
            dial[0].has_heard = True
            self._network.call_later(TIME_TO_LEAVE, partial(self.confirm, dial[0].way.label))

    def on_dropped(self, dropped: Dropped, is_hers: bool) -> None:
        if dropped.attempt != self._attempt() or not (dial := self._dials.get(dropped.child)):
            return
        dismissal = dial[0]
        is_dead = dropped.error == ECONNREFUSED and (
            is_hers or dismissal.way.refusal_is_proof(dismissal.was_dialled)
        )
        # The sister keeps the link that told it until it exits. A broken link proves nothing.
        if is_dead or (dismissal.has_heard and not dropped.error):
            self.confirm(dismissal.way.label)
        self._end_dial(dropped.child)

    def _end_dial(self, ticket: int) -> None:
        dismissal, timer = self._dials.pop(ticket)
        if timer:
            timer.cancel()
        else:
            self._roots.drop(ticket)
            self._own_dials -= 1
            dismissal.has_failed = True
            self._dial()
        if not (dismissal.is_over or dismissal.has_heard):
            spent = self._network.now() - dismissal.began
            pause = max(FIRST_PAUSE, min(PAUSE_PART * spent, LONGEST_PAUSE))
            again = self._have_dialled if timer else self._dial
            self._network.call_later(pause, partial(again, dismissal))
