"""A seeded network with a virtual clock, and the faults that can befall it.

It keeps the C core's promises and no more: order holds within a lane of a link, and data never
passes control. Heartbeats are not sent; a link's silence is timed from the fault that causes it.
"""

from __future__ import annotations

from collections.abc import Callable
from errno import ECONNREFUSED, ECONNRESET, ETIME, ETIMEDOUT
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf
from random import Random
from typing import TYPE_CHECKING, Protocol

from tm._wire.frames import CONTROL

if TYPE_CHECKING:
    from tm._wire.schema import Body

Action = Callable[[], object]
# As in csrc/net/listener.c.
STRANGERS_SILENCE = 20
SYN_RETRY = 1


class Program(Protocol):
    """What runs on a machine."""

    def on_frame(self, link: int, trailer: bytes, body: Body) -> None: ...

    def on_close(self, link: int, error: int) -> None: ...

    def on_idle(self) -> None: ...


class Timer:
    __slots__ = ("action",)

    def __init__(self, action: Action) -> None:
        self.action: Action | None = action

    def cancel(self) -> None:
        self.action = None

    def fire(self) -> None:
        if self.action:
            self.action()


class World:
    def __init__(self, seed: int, latency: float, jitter: float = 0, heartbeat: float = 0) -> None:
        self.random = Random(seed)
        self.latency = latency
        self.jitter = jitter
        self.heartbeat = heartbeat
        self.now = 0.0
        self.machines: dict[str, Machine] = {}  # by address
        self.serial = count(1)
        self._agenda: list[tuple[float, int, Action]] = []

    def at(self, when: float, action: Action) -> None:
        heappush(self._agenda, (when, next(self.serial), action))

    def after(self, delay: float, action: Action) -> None:
        self.at(self.now + delay, action)

    def delay(self) -> float:
        """One way across the network: mostly near the latency, now and then far above it."""
        return self.latency + (self.jitter and self.jitter * self.random.random() ** 6)

    def step(self) -> None:
        self.now, _, action = heappop(self._agenda)
        action()

    def run(self, until: float = inf) -> bool:
        """Returns whether nothing is left to happen."""
        agenda = self._agenda
        while agenda and agenda[0][0] <= until:
            self.step()
        if agenda:
            self.now = until
        return not agenda


class End:
    """One end of a link."""

    __slots__ = ("control_due", "deaf", "due", "held", "id", "machine", "other", "silence", "watch")
    other: End

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.id = next(machine.world.serial)
        self.deaf = False
        self.held: list[Action] = []  # what a partition keeps from arriving
        self.silence = inf
        self.watch: Timer | None = None
        # When the last control frame, and the last frame of either lane, will have come in.
        self.control_due = self.due = 0.0
        machine.ends[self.id] = self

    def is_stalled(self) -> bool:
        return self.machine.side != self.other.machine.side

    def arrive(self, trailer: bytes, body: Body) -> None:
        if self.is_stalled():
            self.held.append(partial(self.arrive, trailer, body))
        elif not self.deaf:
            self.machine.post(partial(self.machine.receive, self.id, trailer, body))

    def hang_up(self, error: int) -> None:
        if self.is_stalled():
            self.held.append(partial(self.hang_up, error))
        elif not self.deaf:
            self._fail(error)

    def _fail(self, error: int) -> None:
        self.deaf = True
        self.machine.post(partial(self.machine.lose_link, self.id, error))

    def review_silence(self, last_heard: float | None = None) -> None:
        """Starts or stops the clock on this end, as heartbeats have stopped or resumed."""
        world = self.machine.world
        if not (self.deaf or self.machine.frozen or self.other.machine.frozen or self.is_stalled()):
            self.stop_watch()
        elif not self.watch and self.silence < inf:
            if last_heard is None:
                last_heard = world.now - world.random.uniform(0, min(world.heartbeat, self.silence))
            self.watch = Timer(partial(self._fail, ETIME))
            world.at(last_heard + self.silence, self.watch.fire)

    def stop_watch(self) -> None:
        if self.watch:
            self.watch.cancel()
            self.watch = None

    def reset(self) -> None:
        """Breaks the link. Each end learns of it in its own time, and what is in flight is lost."""
        world = self.machine.world
        for end in (self, self.other):
            world.after(world.delay(), partial(end.hang_up, ECONNRESET))

    def blackhole(self) -> None:
        """Breaks the link, and tells neither end."""
        for end in (self, self.other):
            end.deaf = True
            end.review_silence()


class Machine:
    """Like a daemon, it handles events in batches and then goes idle."""

    program: Program

    def __init__(self, world: World, address: str) -> None:
        self.world = world
        self.address = address
        self.ends: dict[int, End] = {}
        # Connections to it time out, as behind a firewall.
        self.is_walled = False
        # Nothing passes between machines on different sides of a partition.
        self.side = 0
        self.frozen = self.dead = False
        self._inbox: list[Action] = []
        world.machines[address] = self

    def post(self, action: Action) -> None:
        if not self._inbox:
            self.world.at(self._next_turn(), self._turn)
        self._inbox.append(action)

    def _next_turn(self) -> float:
        return self.world.now + self.world.delay() / 4

    def _turn(self) -> None:
        if self.frozen:
            return
        batch, self._inbox = self._inbox, []
        for action in batch:
            if not self.dead:
                action()
        if not self.dead:
            self.program.on_idle()

    def receive(self, link: int, trailer: bytes, body: Body) -> None:
        if link in self.ends:
            self.program.on_frame(link, trailer, body)

    def lose_link(self, link: int, error: int) -> None:
        if link in self.ends:
            self.close(link)
            self.program.on_close(link, error)

    def connect(self, target: Machine) -> End:
        near, far = End(self), End(target)
        near.other, far.other = far, near
        far.silence = STRANGERS_SILENCE
        return near

    # What programs call.

    def call_later(self, delay: float, action: Action) -> Timer:
        timer = Timer(action)
        self.world.after(delay, lambda: self.post(timer.fire) if timer.action else None)
        return timer

    def dial(
        self, address: str, timeout: float, done: Callable[[int, int], None], by_login: bool = False
    ) -> None:
        deadline = self.world.now + timeout

        def answer() -> None:
            target = self.world.machines[address]
            if self.dead:
                return
            if target.side != self.side and self.world.now + SYN_RETRY < deadline:
                self.world.after(SYN_RETRY, answer)
            elif target.side != self.side or (target.is_walled and not by_login):
                self.call_later(deadline - self.world.now, partial(done, 0, ETIMEDOUT))
            elif target.dead:
                self.post(partial(done, 0, ECONNREFUSED))
            elif target.frozen and self.world.now >= deadline:
                self.post(partial(done, 0, ETIMEDOUT))
            elif target.frozen:
                # Its kernel has taken the connection, so the handshake goes on if it thaws.
                self.world.at(min(deadline, self.world.now + timeout / 10), answer)
            else:
                self.post(partial(done, self.connect(target).id, 0))

        self.world.after(2 * self.world.delay(), answer)

    def send(self, link: int, lane: int, trailer: bytes, body: Body) -> None:
        if near := self.ends.get(link):
            self._transmit(near.other, lane, trailer, body)

    def _transmit(self, far: End, lane: int, trailer: bytes, body: Body) -> None:
        when = self.world.now + self.world.delay()
        if lane == CONTROL:
            when = far.control_due = max(when, far.control_due)
        else:
            when = max(when + self.world.delay(), far.due)
        far.due = max(when, far.due)
        self.world.at(when, partial(far.arrive, trailer, body))

    def expect(self, link: int, silence: float) -> None:
        if end := self.ends.get(link):
            end.silence = silence
            end.stop_watch()
            end.review_silence(self.world.now)

    def close(self, link: int) -> None:
        if near := self.ends.pop(link, None):
            near.stop_watch()
            when = max(self.world.now + self.world.delay(), near.other.due)
            self.world.at(when, partial(near.other.hang_up, 0))

    # Faults.

    def exit(self) -> None:
        """What has been sent still arrives."""
        self.dead = True
        for link in list(self.ends):
            self.close(link)

    def kill(self) -> None:
        for end in self.ends.values():
            end.reset()
        self.exit()
        self.thaw()

    def freeze(self) -> None:
        self.frozen = True
        self._review_links()

    def thaw(self) -> None:
        self.frozen = False
        self._review_links()
        self.world.after(0, self._turn)

    def move(self, side: int) -> None:
        """Cuts it off, or with 0 heals the cut. As under TCP, what was held up then arrives."""
        self.side = side
        for machine in self.world.machines.values():
            for end in list(machine.ends.values()):
                if self in (machine, end.other.machine):
                    end.review_silence()
                    held, end.held = end.held, []
                    for action in held:
                        action()

    def _review_links(self) -> None:
        for end in self.ends.values():
            end.review_silence()
            end.other.review_silence()
