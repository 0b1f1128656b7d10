"""Who is in the job.

A host whose link has gone is a *suspect*, until the linker has found it a parent. It is *lost* once
its time has run out and a dialler has failed to reach it; or at once if its port refuses a
connection, as only a dead sister's does. The children of a suspect that is slow to return become
suspects in their turn, so no host is lost for another's fault.

A host that is lost for its silence may still have tasks. It is told to end them as soon as it can
be reached, and they start elsewhere only once it has, or has had the time to do so by itself.

A host that the job grows by is one more without a parent, and one that leaves is lost on purpose.

A sister that is sent TERM, or loses its keeper, is *parting* while it ends its tasks, and *spent*
once it has said all. It waits to be dismissed. A scheduler sends TERM to every host, so a spent one
is kept as a relay while those below it have more to say.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Collection, Iterable, Sequence
from errno import EACCES, ECONNREFUSED, EMFILE, ESTALE, ETIME
from functools import partial

from tm._clusters.base import Way
from tm._mother.tree.dismissals import Dismissals
from tm._mother.tree.linker import Linker
from tm._mother.tree.members import Members, Unconfirmed
from tm._mother.tree.network import Network, Timer
from tm._mother.tree.origin import Origin, one_host
from tm._mother.tree.roots import Roots
from tm._mother.tree.routes import OUT_OF_REACH
from tm._mother.tree.shape import Shape
from tm._wire.frames import MOTHER, TERM_SHIFT, TERM_STEP
from tm._wire.launch import Span
from tm._wire.orders import Dismiss, Dropped, HostSettings, Leaving, Linked, Parting
from tm._wire.schema import pack
from tm._wire.timing import Timing


class Membership:
    def __init__(
        self,
        names: Sequence[str],
        fanout: int,
        origin: Origin,
        network: Network,
        timing: Timing,
        settings: HostSettings,
    ) -> None:
        self.tree = Members(len(names))
        self.members = self.tree.all
        self.absent = len(names)  # neither joined nor lost yet
        self.on_change: Callable[[], None] = lambda: None
        self.on_loss: Callable[[int], None] = lambda host: None
        self.on_parting: Callable[[int], None] = lambda host: None
        # Whether the hosts may well be alive even though none of them answers.
        self.is_excused: Callable[[], bool] = lambda: False
        # Whether the scheduler has suspended that host's allocation.
        self.is_suspended: Callable[[int], bool] = lambda host: False
        self.on_superseded: Callable[[], None] = lambda: None
        self.is_job_ending = False
        self._names = names
        self._origin = origin
        self._network = network
        self._timing = timing
        self._roots = Roots(origin, network, timing, pack(settings))
        self._is_kept = settings.orphan_timeout > 0
        self._is_deputy = bool(origin.term % TERM_STEP)
        self._dismissals = Dismissals(
            origin, self._roots, network, partial(self.tree.children, MOTHER)
        )
        # For how long a lost host that nobody reaches may keep its tasks.
        orphan_patience = max(settings.orphan_timeout, settings.patience_for_mother)
        self.longest_doubt = orphan_patience + timing.time_to_stop
        # What is to be called once the tasks of some hosts may start elsewhere.
        self._awaiting: list[tuple[Collection[int], Callable[[], object]]] = []
        self._shape = Shape(len(names), fanout)
        self._needs_new_plan = False
        self._linker = Linker(
            self._shape,
            self.tree,
            origin,
            self._roots,
            network,
            timing,
            self._suspect_children,
        )
        # Each suspect's timer, or None once its time and its overtime are up.
        self._suspects: dict[int, Timer | None] = {}
        self._deadlines: dict[int, float] = {}  # when each suspect's time is up
        self._spent: dict[int, str] = {}  # with why each will be lost
        self._newly_linked: list[int] = []
        self._bereft: set[int] = set()  # parents that have lost a child
        self._alone_timer: Timer | None = None
        self._last_join = 0.0
        origin.on_push |= {
            Linked: self._on_linked,
            Dropped: self._on_dropped,
            Parting: self._on_parting,
            Leaving: self._on_leaving,
        }

    @property
    def is_cut_off(self) -> bool:
        """Whether she has had a root, and has none now."""
        return self._alone_timer is not None

    def is_suspect(self, host: int) -> bool:
        return host in self._suspects

    def parent(self, host: int) -> int | None:
        member = self.members[host]
        return None if member.lost or member.parent == MOTHER else member.parent

    def resume(self) -> None:
        """Links afresh the members that an earlier mother superior has left."""
        self.absent = 0
        self._wait_for_a_root()
        for host, member in enumerate(self.members):
            member.has_joined, member.attempt = True, self._origin.term << TERM_SHIFT
            if member.lost:
                self._linker.stop(host)
                self._origin.lose(host)
            else:
                self._suspect(host, self._timing.time_to_take_over)
            stored, member.unconfirmed = member.unconfirmed, ()
            for way, *rest in stored:
                self._doubt(host, Unconfirmed(Way.restored(way), *rest))

    def enrol(self, host: int, way: Way) -> None:
        self.members[host].way = way
        self.members[host].is_walled = way.is_walled
        self._linker.reconsider(host)

    def admit(self, host: int, way: Way, growth: int) -> None:
        """The next host, or one that is out of the job. `close_enrolment` follows the last."""
        member = self.tree.renew(host)
        member.way, member.growth = way, growth
        self.absent += 1
        self._needs_new_plan = True
        self._origin.admit(host, growth)
        self._linker.seek(host)

    def close_enrolment(self) -> None:
        """Every sister has started. Those that are absent may take a while, if others keep
        joining meanwhile."""
        self._last_join = self._network.now()
        self._review_absent()

    def _review_absent(self) -> None:
        patience = self._timing.join_patience
        left = self._last_join + patience - self._network.now()
        if self.absent and left > 1e-6:
            self._network.call_later(left, self._review_absent)
            return
        # Those that nobody has tried yet are waiting for these, and get their own time.
        searches = self._linker.searches
        absent = [host for host in searches if not self.members[host].has_joined]
        for host in [host for host in absent if searches[host].failure] or absent:
            self.lose(host, f"it did not join within {patience:g} s{self._last_failure(host)}")
        if self.absent:
            self.close_enrolment()

    def _last_failure(self, host: int) -> str:
        failure, way = self._linker.searches[host].failure, self.members[host].way
        if not failure or not way:
            return ""
        dialler, error = failure
        who = "mother superior" if dialler == MOTHER else self._names[dialler]
        why = "what answers there lacks the job's key" if error == EACCES else os.strerror(error)
        return f": {who} cannot connect to it at {', '.join(way.addresses)} ({why})"

    def lose_absent(self, reason: str, patience: float = 0) -> None:
        """Those whose sisters have started get the `patience`."""
        for host in list(self._linker.searches):
            member = self.members[host]
            if not (member.has_joined or (patience and member.way)):
                self.lose(host, reason)
        if patience and self.absent:
            self._network.call_later(patience, partial(self.lose_absent, reason))

    def say_goodbye(self) -> None:
        self._roots.say_goodbye()

    # What parents report

    def _on_linked(self, parent: int, linked: Linked, _: object) -> None:
        if linked.child < MOTHER:
            self._dismissals.on_linked(linked)
            return
        host, member = linked.child, self.members[linked.child]
        search = self._linker.searches.get(host)
        if not search or (linked.attempt, parent) != (member.attempt, search.dialler):
            return
        was_alone = parent == MOTHER and not self.tree.children(MOTHER)
        member.pid, member.awaits_mother = linked.pid, False
        if parent != MOTHER:
            member.ip, member.was_dialled = linked.child_ip, True
            self.members[parent].ip = self.members[parent].ip or linked.parent_ip
        self.tree.attach(host, parent)
        self._linker.linked(host, parent)
        self._newly_linked.append(host)
        self._stop_suspecting(host)
        if was_alone:
            self._on_first_root()
        self._stop_awaiting(host)

    def _on_first_root(self) -> None:
        """What failed while she had none says little about the hosts, so they start afresh."""
        if self._alone_timer:
            self._alone_timer.cancel()
            self._alone_timer = None
        self._linker.release([MOTHER])
        for host in list(self._suspects):
            left = self._deadlines[host] - self._network.now()
            self._stop_suspecting(host)
            self._suspect(host, max(left, self._timing.time_to_return(silent=True)))

    def _on_dropped(self, parent: int, dropped: Dropped, _: object) -> None:
        if dropped.child < MOTHER:
            self._dismissals.on_dropped(dropped, is_hers=parent == MOTHER)
            return
        host, member = dropped.child, self.members[dropped.child]
        if dropped.error == ESTALE and dropped.attempt >> TERM_SHIFT == self._origin.term:
            self.on_superseded()
        elif member.is_linked and dropped.attempt == member.attempt and host in self._spent:
            self.lose(host, self._spent[host])
        elif member.is_linked and dropped.attempt == member.attempt:
            member.awaits_mother = parent == MOTHER and dropped.error != ETIME
            self._suspect(host, self._timing.time_to_return(dropped.error == ETIME))
        elif self._linker.failed(parent, dropped):
            if dropped.error == ECONNREFUSED and self._proves_death(parent, host):
                self.lose(host, "its daemon died")
            elif dropped.error == EMFILE and not (member.has_joined or self.tree.children(MOTHER)):
                # She has no link whose end could free a descriptor.
                self.lose(host, "it did not join: too many open files (see the limit, ulimit -n)")
            elif member.has_joined and self._suspects[host] is None:
                self._lose_if_to_blame(host)

    def _proves_death(self, dialler: int, host: int) -> bool:
        """Whether a refusal does. A deputy has no tunnel, and may be behind the firewall."""
        member = self.members[host]
        if dialler == MOTHER:
            return not self._is_deputy or not host or member.was_dialled
        return bool(member.way and member.way.refusal_is_proof(member.was_dialled))

    # Sisters that leave of their own accord

    def _on_parting(self, host: int, *_: object) -> None:
        self.members[host].is_parting = True
        self.on_parting(host)

    def _on_leaving(self, host: int, leaving: Leaving, _: object) -> None:
        self.members[host].has_parted = True
        if reason := self.members[host].leaving:
            self._spent[host] = reason
        elif leaving.signal:
            self._spent[host] = f"its daemon was sent {signal.Signals(leaving.signal).name}"
        else:
            self._spent[host] = "its keeper was killed"

    def _dismiss_spent(self) -> None:
        """A host hears of it from its parent, so those below go first, and a suspect must wait."""
        in_reach = [host for host in sorted(self._spent) if self._origin.routes.link_of[host]]
        for path in list(self.tree.paths_to(in_reach)):
            for host in reversed(path):
                if host in self._spent and not self._is_needed_as_relay(host):
                    self.lose(host, self._spent[host])

    def _is_needed_as_relay(self, host: int) -> bool:
        children = self.tree.children(host)
        return any(self.is_job_ending or self.members[child].is_parting for child in children)

    # Suspicion and loss

    def _unlink(self, host: int) -> None:
        member = self.members[host]
        if not member.is_linked:
            return
        self.tree.detach(host)
        if self._origin.routes.link_of[host]:
            subtree = self.tree.subtree(host)
            self._origin.routes.set(subtree, OUT_OF_REACH)
            self._linker.cut_off(subtree)
        if member.parent != MOTHER:
            self._bereft.add(member.parent)
        elif not self.tree.children(MOTHER):
            self._wait_for_a_root()

    def _wait_for_a_root(self) -> None:
        def give_up() -> None:
            if self.is_excused():
                self._wait_for_a_root()
                return
            for host, member in enumerate(self.members):
                if member.has_joined:
                    self.lose(host, "mother superior could reach no host", is_silent=True)

        self._alone_timer = self._network.call_later(self._timing.patience_for_parent, give_up)

    def _suspect(self, host: int, seconds: float) -> None:
        self._unlink(host)
        self._linker.seek(host)
        self._deadlines[host] = self._network.now() + seconds
        self._suspects[host] = self._network.call_later(seconds, partial(self._time_is_up, host))

    def _suspect_children(self, host: int) -> None:
        for child in self.tree.children(host):
            self._suspect(child, self._timing.time_to_return(silent=False))

    def _time_is_up(self, host: int) -> None:
        """One that has let a dial time out is lost now. Any other gets overtime, as the delay may
        have been its diallers'."""

        def overtime_is_up() -> None:
            self._suspects[host] = None
            self._lose_if_to_blame(host)

        self._suspects[host] = self._network.call_later(self._timing.overtime, overtime_is_up)
        if self._linker.searches[host].timeouts:
            self._lose_if_to_blame(host)

    def _lose_if_to_blame(self, host: int) -> None:
        is_excused = (self.is_cut_off and self.is_excused()) or self._is_deputy_of_few()
        is_excused = is_excused or (self.is_suspended(host) and not self.is_job_ending)
        if self._linker.searches[host].failure and not is_excused:
            self.lose(host, f"it was silent for {self._timing.host_timeout:g} s", is_silent=True)

    def _is_deputy_of_few(self) -> bool:
        """Then the job may well go on without her, or only the real one can reach its hosts."""
        if not self._is_deputy or self.is_job_ending:
            return False
        size, link_of = len(self.members), self._origin.routes.link_of
        return 2 * (size - link_of.count(OUT_OF_REACH)) <= size - len(self._origin.lost)

    def _stop_suspecting(self, host: int) -> None:
        if timer := self._suspects.pop(host, None):
            timer.cancel()

    def on_verdict(self, host: int, reason: str) -> None:
        """The scheduler says that the host's sister has ended."""
        self.members[host].verdict = reason
        self.lose(host, reason)

    def lose(self, host: int, reason: str, is_silent: bool = False) -> None:
        """Unless it `is_silent`, the caller knows that the host's tasks are gone."""
        member = self.members[host]
        if member.lost:
            if member.way and not is_silent:
                self._dismissals.confirm(member.way.label)
            return
        member.lost = reason
        if is_silent and member.way and host not in self._spent:
            self._doubt(host, Unconfirmed(member.way._replace(stream=None), member.was_dialled))
        self._spent.pop(host, None)
        # It may be alive and still linked, so it is told. With no reason it leaves without a word.
        told = "" if member.leaving else reason
        self._needs_new_plan |= bool(member.leaving)
        self._roots.drop(host, told)
        if member.parent != MOTHER:
            self._origin.scatter(Dismiss(host, told), [one_host(member.parent)])
        self._unlink(host)
        self._stop_suspecting(host)
        self._linker.stop(host)
        self._linker.release([host])
        self._origin.lose(host)
        self._suspect_children(host)
        self.on_loss(host)
        self._stop_awaiting(host)

    def _stop_awaiting(self, host: int) -> None:
        member = self.members[host]
        if not member.has_joined:
            member.has_joined = True
            self.absent -= 1
            self._last_join = self._network.now()
        self.on_change()

    # Lost hosts that may still have tasks

    def unconfirmed(self) -> list[tuple[str, Way]]:
        """Their sisters, with the hosts' names."""
        named = zip(self._names, self.members, strict=True)
        return [(name, each.way) for name, member in named for each in member.unconfirmed]

    def is_awaited(self, hosts: Iterable[int]) -> bool:
        """Whether it is too soon for the tasks that were lost there to start elsewhere."""
        return any(each.is_awaited for host in hosts for each in self.members[host].unconfirmed)

    def once_stopped(self, hosts: Collection[int], then: Callable[[], object]) -> None:
        """Calls `then`, perhaps at once, when none of the hosts `is_awaited`."""
        if self.is_awaited(hosts):
            self._awaiting.append((hosts, then))
        else:
            then()

    def _doubt(self, host: int, sister: Unconfirmed) -> None:
        call_later, label = self._network.call_later, sister.way.label

        def replace(*remains: Unconfirmed) -> None:
            member = self.members[host]
            others = (each for each in member.unconfirmed if each.way.label != label)
            member.unconfirmed = (*others, *remains)
            awaiting, self._awaiting = self._awaiting, []
            for hosts, then in awaiting:
                self.once_stopped(hosts, then)
            self.on_change()

        def confirmed() -> None:
            for timer in timers:
                timer.cancel()
            replace()

        self.members[host].unconfirmed += (sister,)
        overdue = partial(replace, sister._replace(is_awaited=False))
        timers = [
            call_later(self._timing.time_to_stop, overdue),
            call_later(self.longest_doubt, partial(self._dismissals.confirm, label)),
        ]
        self._dismissals.begin(sister.way, sister.was_dialled, confirmed)
        if self._is_kept and not host:
            # Its deputy knows nothing of what happens from now on, and must lead nobody.
            self._origin.scatter(Dismiss(0, ""), [Span(0, len(self.members))])

    def flush(self) -> None:
        """Faults and joins come in bunches, so one epoch and one order serve all of a turn's."""
        self._sync()
        if self._spent:
            self._dismiss_spent()
            self._sync()
        if self._needs_new_plan:
            self._needs_new_plan = False
            self._shape.plan_anew(self.tree, self._linker.diallers())
        self._linker.flush()

    def _sync(self) -> None:
        """Routes to the hosts that are within reach again, and starts an epoch for them."""
        if not (self._newly_linked or self._bereft):
            return
        routes = self._origin.routes
        reached: set[int] = set()
        for host in self._newly_linked:
            member = self.members[host]
            if not member.is_linked or host in reached:
                continue
            is_root = member.parent == MOTHER
            if link := self._roots.links[host] if is_root else routes.link_of[member.parent]:
                subtree = self.tree.subtree(host)
                routes.set(subtree, link)
                reached.update(subtree)
        relays = [parent for parent in sorted(self._bereft) if routes.link_of[parent]]
        self._newly_linked, self._bereft = [], set()
        self._origin.sync(self.tree, reached, relays)
        self._linker.release(reached)
