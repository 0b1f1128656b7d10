"""Finds a parent for each host that has none, at the job's start and after a fault alike.

A host is dialled by its planned parent, which is waited for briefly. If that fails, the turn goes
to the next ancestor, then to a root, and then to mother superior. While she has no root she dials
one host at a time, the *pioneer*, and that one dials the others.

A host is *walled* if other hosts cannot connect to it, as behind a firewall. She links it herself,
over the login that started it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from errno import ETIME, ETIMEDOUT
from functools import partial

from tm._mother.tree.members import Members
from tm._mother.tree.network import Network, Timer
from tm._mother.tree.origin import Origin, one_host
from tm._mother.tree.roots import Roots
from tm._mother.tree.shape import Shape
from tm._wire.frames import MOTHER
from tm._wire.orders import Child, Children, Dropped, Link
from tm._wire.timing import FIND_ANOTHER_WALL, FIND_WALL, WAIT_FOR_PARENT, Timing

FIRST_PAUSE, LONGEST_PAUSE = 0.01, 1.0


class Search:
    """For one host's parent."""

    dialler: int | None = None
    # Gives the attempt up, or ends the pause after it.
    timer: Timer | None = None
    # Once it is overdue, the hosts below it stop waiting for it.
    overdue_timer: Timer | None = None
    is_overdue = False
    pause = FIRST_PAUSE
    # The last dialler that failed, and its errno. Each timeout doubles the next.
    failure: tuple[int, int] | None = None
    timeouts = 0

    def __init__(self, first_attempt: int) -> None:
        # Reports of lower attempts are about an earlier search.
        self.first_attempt = first_attempt
        self.tried: set[int] = set()  # the diallers of this round, which ends with MOTHER


class Linker:
    def __init__(
        self,
        shape: Shape,
        members: Members,
        origin: Origin,
        roots: Roots,
        network: Network,
        timing: Timing,
        on_overdue: Callable[[int], None],
    ) -> None:
        self.searches = {host: Search(1) for host in range(shape.size)}
        self._shape = shape
        self._members = members
        self._origin = origin
        self._roots = roots
        self._network = network
        self._timing = timing
        self._on_overdue = on_overdue
        self._ready: set[int] = set()  # to be dialled at the next `flush`
        # By the ancestor that they wait for, or by MOTHER if it is for the pioneer.
        self._waiting: dict[int, list[int]] = defaultdict(list)
        self._dialled_by: dict[int, set[int]] = defaultdict(set)
        self._pioneer: int | None = None
        self._pioneer_timer: Timer | None = None
        # Whether hosts can connect to one another. None until that has been tried.
        self._peers_connect: bool | None = None
        self._timeout_if_maybe_walled = FIND_WALL

    def seek(self, host: int) -> None:
        """Starts the search, afresh if there is one."""
        self.stop(host)
        self.searches[host] = Search(self._members.all[host].attempt + 1)
        self._ready.add(host)

    def diallers(self) -> dict[int, int]:
        """By the host that each is trying."""
        searches = self.searches.items()
        return {host: search.dialler for host, search in searches if search.dialler is not None}

    def reconsider(self, host: int) -> None:
        """It can be dialled now."""
        self._ready.add(host)

    def stop(self, host: int) -> None:
        if search := self.searches.pop(host, None):
            self._end_attempt(host, search)
            if search.overdue_timer:
                search.overdue_timer.cancel()
        if host == self._pioneer:
            self._next_pioneer()

    def linked(self, host: int, parent: int) -> None:
        self.stop(host)
        if parent != MOTHER:
            self._peers_connect = True

    def release(self, hosts: Iterable[int]) -> None:
        """They are no longer to be waited for."""
        for host in hosts:
            self._ready.update(self._waiting.pop(host, ()))

    def cut_off(self, hosts: Iterable[int]) -> None:
        """They are out of reach, so what they were dialling falls to others."""
        for dialler in hosts:
            for host in self._dialled_by.pop(dialler, ()):
                self._try_another(host)

    def failed(self, dialler: int, dropped: Dropped) -> bool:
        """Returns whether the failure is about the present search."""
        host, member = dropped.child, self._members.all[dropped.child]
        search = self.searches.get(host)
        if not search or dropped.attempt < search.first_attempt:
            return False
        search.failure = (dialler, dropped.error)
        member.awaits_mother = False
        has_login = member.way and (member.way.stream or member.way.is_bridged())
        if dialler != MOTHER and not member.was_dialled and has_login:
            member.is_walled = True
            self._timeout_if_maybe_walled = FIND_ANOTHER_WALL
            if self._peers_connect is None:
                self._peers_connect = False
                self.release(list(self._waiting))
        else:
            search.timeouts += dropped.error in (ETIME, ETIMEDOUT)
        if dropped.attempt == member.attempt and search.dialler is not None:
            self._try_another(host)
        return True

    def _end_attempt(self, host: int, search: Search) -> None:
        if search.timer:
            search.timer.cancel()
        if search.dialler in self._dialled_by:
            self._dialled_by[search.dialler].discard(host)
        search.dialler = search.timer = None

    def _try_another(self, host: int) -> None:
        search = self.searches[host]
        self._end_attempt(host, search)
        if MOTHER in search.tried:
            search.tried.clear()
            search.timer = self._network.call_later(search.pause, partial(self._try_another, host))
            search.pause = min(2 * search.pause, LONGEST_PAUSE)
        else:
            self._ready.add(host)

    def flush(self) -> None:
        """Has the hosts dialled that are ready for it."""
        if not self._ready:
            return
        ready, self._ready = sorted(self._ready), set()
        orders: dict[int, list[Child]] = defaultdict(list)
        for host in ready:
            search, way = self.searches.get(host), self._members.all[host].way
            if not search or not way or search.timer or search.dialler is not None:
                continue
            if (dialler := self._choose(host, search)) is None:
                continue
            attempt, timeout = self._begin_attempt(host, search, dialler)
            if dialler == MOTHER:
                self._roots.dial(host, attempt, way, timeout)
            else:
                self._roots.drop(host)
                orders[dialler].append(Child(host, attempt, way.label, way.addresses, timeout))
        if orders:
            spans = [one_host(parent, Children(children)) for parent, children in orders.items()]
            self._origin.scatter(Link(), spans)

    def _choose(self, host: int, search: Search) -> int | None:
        """None if the host has been put to wait."""
        # The pioneer must not wait for an ancestor that a new plan has given it meanwhile.
        if host == self._pioneer and not self._members.children(MOTHER):
            return MOTHER
        members = self._members.all
        if members[host].awaits_mother:
            return MOTHER
        way = members[host].way
        if self._peers_connect is False and way and way.stream:
            members[host].is_walled = True  # A successor could not work it out.
        is_walled = members[host].is_walled
        for ancestor in () if is_walled else reversed(self._shape.ancestors(host)):
            if ancestor in search.tried or members[ancestor].lost:
                continue
            if self._origin.routes.link_of[ancestor]:
                return ancestor
            theirs = self.searches.get(ancestor)
            # After faults an ancestor may hang from this very host. Waiting only for hosts with
            # lower numbers rules out a circle.
            if not (theirs and theirs.is_overdue) and self._members.top_of(ancestor) < host:
                if theirs and not members[ancestor].way:
                    self._expect_within(ancestor, theirs, self._timing.wait_for_parent)
                self._waiting[ancestor].append(host)
                return None
        if roots := self._members.children(MOTHER):
            return MOTHER if is_walled or roots[0] in search.tried else roots[0]
        if self._pioneer is None:
            return MOTHER
        self._waiting[MOTHER].append(host)
        return None

    def _begin_attempt(self, host: int, search: Search, dialler: int) -> tuple[int, float]:
        """Returns the attempt's number, and how long the dialler may take."""
        member, timing = self._members.all[host], self._timing
        assert member.way
        member.attempt += 1
        search.dialler = dialler
        search.tried.add(dialler)
        if member.has_joined:
            timeout = min(timing.first_dial * 2**search.timeouts, timing.longest_dial)
            is_slow = dialler == MOTHER and member.way.tunnel
            overdue = timing.first_dial if is_slow else timing.first_dial / 4
        else:
            may_be_walled = member.way.stream and dialler != MOTHER
            timeout = self._timeout_if_maybe_walled if may_be_walled else timing.join_patience / 3
            overdue = max(WAIT_FOR_PARENT, timing.first_dial)
        self._expect_within(host, search, overdue)
        if dialler != MOTHER:
            self._dialled_by[dialler].add(host)
            # The dialler reports in time, unless it has a fault of its own.
            silence = 1.25 * timeout
            search.timer = self._network.call_later(silence, partial(self._try_another, host))
        elif self._pioneer is None and not self._members.children(MOTHER):
            self._pioneer = host
            self._pioneer_timer = self._network.call_later(overdue, self._next_pioneer)
        return member.attempt, timeout

    def _next_pioneer(self) -> None:
        if self._pioneer_timer:
            self._pioneer_timer.cancel()
        self._pioneer = None
        # In turn, so that a few dead hosts do not keep the others from being tried.
        line = self._waiting[MOTHER]
        while line and self._pioneer is None:
            if (search := self.searches.get(host := line.pop(0))) and search.dialler is None:
                self._pioneer = host
                self._ready.add(host)
                self._pioneer_timer = self._network.call_later(
                    self._timing.first_dial, self._next_pioneer
                )

    def _expect_within(self, host: int, search: Search, seconds: float) -> None:
        def overdue() -> None:
            search.is_overdue = True
            self.release([host])
            self._on_overdue(host)

        search.overdue_timer = search.overdue_timer or self._network.call_later(seconds, overdue)
