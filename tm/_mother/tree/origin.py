"""Scatter and gather. Mother superior numbers her requests, keeps each until its hosts have all
answered or are lost, and takes each host's pushes exactly once and in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tm._mother.tree.members import Members
from tm._mother.tree.network import Network
from tm._mother.tree.routes import Routes, restrict
from tm._wire.families import Answer, Notice, Order, Part
from tm._wire.frames import CONTROL, DATA, TERM_SHIFT, Pushes, Replies, Request, Stop, Sync
from tm._wire.launch import Span
from tm._wire.orders import (
    Acknowledge,
    Acknowledgement,
    Feed,
    LateAnswer,
    SentTerm,
    ToClient,
    WantsAcknowledgement,
)
from tm._wire.takeover import Began, Early, Forgot, Remembered

if TYPE_CHECKING:
    from tm._wire.schema import Body

# In place of the number of a lost host's next push.
NEVER = -1


def first_push(growth: int) -> int:
    """A host that is taken back has a new sister, whose pushes must not be taken for the last
    one's. So each growth has numbers of its own."""
    return growth << 40


def one_host(host: int, part: Part | None = None) -> Span:
    return Span(host, host + 1, part)


class Gather:
    """A request that is out, and its answers so far."""

    __slots__ = ("answers", "body", "done", "lost", "order", "part", "resent", "spans", "waiting")

    def __init__(
        self,
        order: Order,
        spans: Sequence[Span],
        body: Body,
        done: Callable[[Gather], None] | None,
        part: Callable[[Sequence[int], Sequence[Answer]], None] | None,
    ) -> None:
        self.order = order
        self.spans = spans
        self.body = body
        self.done = done
        self.part = part
        self.waiting: set[int] = set()
        self.lost: set[int] = set()
        self.answers: list[Answer] = []
        self.resent = False


class Origin:
    def __init__(self, size: int, network: Network, term: int = 0) -> None:
        self.routes = Routes(size)
        self.lost: set[int] = set()
        # Each is called with the host, the notice and the data.
        self.on_push: dict[type[Notice], Callable[[int, Any, Body], None]] = {
            WantsAcknowledgement: self._on_asking,
            LateAnswer: self._on_late_answer,
            # Only a successor has a use for these.
            **dict.fromkeys((Began, Remembered, Early, Forgot, SentTerm), lambda *_: None),
        }
        self.term = term
        # A kept job puts a host's acknowledgement off until it has been recorded.
        self.before_acknowledging: Callable[[int], None] | None = None
        self.epoch = term << TERM_SHIFT
        self.gathers: dict[int, Gather] = {}
        self._network = network
        self._number = term << TERM_SHIFT
        self._finished: list[Gather] = []
        self.received = [0] * size  # by host: the number of its next push

    def scatter(
        self,
        order: Order,
        spans: Sequence[Span],
        body: Body = b"",
        done: Callable[[Gather], None] | None = None,
        part: Callable[[Sequence[int], Sequence[Answer]], None] | None = None,
    ) -> None:
        """Orders the hosts in `spans`. With `part`, relays hold no reply back for merging, and it
        is called with hosts and their answers as they come. `done` is called later, never here."""
        gather = Gather(order, spans, body, done, part)
        self._number += 1
        self._send(self._number, gather, spans)
        for span in spans:
            gather.waiting.update(range(span.first, span.end))
        self.gathers[self._number] = gather
        if self.lost or not spans:
            self._strike_lost(self._number, gather, self.lost)

    def _send(self, number: int, gather: Gather, spans: Sequence[Span]) -> None:
        order, eager = gather.order, gather.part is not None
        lane = DATA if isinstance(order, (Feed, ToClient)) else CONTROL
        for link, own in self.routes.cut(spans).items() if spans else ():
            request = Request(self.epoch, number, eager, order, own)
            self._network.send(link, lane, request, gather.body)

    def sync(self, members: Members, reached: set[int], relays: Iterable[int]) -> None:
        """Starts an epoch for the hosts that have been `reached` anew, and repeats what they have
        not answered. The `relays` have lost hosts below them, and must stop waiting for those."""
        self.epoch += 1
        for path in members.paths_to([*sorted(reached), *relays]):
            stops = [
                Stop(host, members.all[host].parent, self.received[host])
                if host in reached
                else Stop(host, members.all[host].parent, None)
                for host in path
            ]
            self._network.send(self.routes.link_of[path[0]], CONTROL, Sync(self.epoch, stops))
        for number, gather in self.gathers.items():
            if hosts := gather.waiting & reached:
                gather.resent = True
                self._send(number, gather, restrict(gather.spans, hosts))

    def admit(self, host: int, growth: int) -> None:
        """The next host, or a lost one. It was struck from every request so far, and those that
        are still on their way are of an earlier epoch than its first."""
        if host == len(self.received):
            self.received.append(NEVER)
            self.routes.add_host()
        self.received[host] = first_push(growth)
        self.lost.discard(host)

    def lose(self, host: int) -> None:
        self.received[host] = NEVER
        self.lost.add(host)
        for number, gather in list(self.gathers.items()):
            self._strike_lost(number, gather, {host})

    def _strike_lost(self, number: int, gather: Gather, hosts: set[int]) -> None:
        hosts = gather.waiting & hosts
        gather.lost |= hosts
        gather.waiting -= hosts
        if not gather.waiting:
            self._finished.append(self.gathers.pop(number))

    def on_replies(self, frame: Replies) -> None:
        for reply in frame.replies:
            hosts: list[int] = []
            for some in reply.hosts:
                hosts += range(some.first, min(some.end, len(self.received)))
            self._on_reply(reply.number, hosts, reply.answers)

    def _on_late_answer(self, host: int, late: LateAnswer, _: Body) -> None:
        self._on_reply(late.number, [host], [late.answer] if late.answer else [])

    def _on_reply(self, number: int, hosts: Sequence[int], answers: Sequence[Answer]) -> None:
        if not (gather := self.gathers.get(number)):
            return
        waiting = gather.waiting
        if gather.resent or gather.lost:
            # A relay may have merged a host's reply with its repeat.
            answers = [answer for answer in dict.fromkeys(answers) if answer.host in waiting]
            hosts = [host for host in hosts if host in waiting]
        gather.answers += answers
        waiting.difference_update(hosts)
        if not waiting:
            self._finished.append(self.gathers.pop(number))
        if gather.part and hosts:
            gather.part(hosts, answers)

    def on_pushes(self, frame: Pushes, body: Body) -> None:
        received, pushes = self.received, frame.pushes
        for push in pushes:
            host = push.host
            # Any other number is a repeat, or follows a gap that the next epoch will fill.
            if push.number == received[host]:
                received[host] += 1
                notice = push.notice
                # The frame's body, if it has one, is the data of its last push.
                data = body if push is pushes[-1] and len(body) else push.data
                self.on_push[type(notice)](host, notice, data)

    def _on_asking(self, host: int, *_: object) -> None:
        if self.before_acknowledging:
            self.before_acknowledging(host)
        else:
            self.acknowledge(host, self.received[host])

    def acknowledge(self, host: int, received: int) -> None:
        unanswered = [number for number, each in self.gathers.items() if host in each.waiting]
        part = Acknowledgement(received, unanswered)
        self.scatter(Acknowledge(), [one_host(host, part)])

    def complete(self) -> bool:
        """Calls `done` for the gathers that are whole. Returns whether there were any."""
        finished, self._finished = self._finished, []
        for gather in finished:
            if gather.done:
                gather.done(gather)
        return bool(finished)
