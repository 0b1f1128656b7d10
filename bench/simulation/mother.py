"""The real mother superior's `Job`, on a simulated machine."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bench.simulation.network import Machine
from tm._clusters.base import Way
from tm._clusters.local import Local
from tm._clusters.where import Where
from tm._mother.job import Job
from tm._mother.journal import NoRecord, Record
from tm._mother.tree.network import OnDialled, Peer
from tm._mother.tree.settings import host_settings
from tm._wire.calls import JobSettings
from tm._wire.families import Frame
from tm._wire.schema import pack, unpack
from tm._wire.timing import Timing

if TYPE_CHECKING:
    from tm._wire.schema import Body

# A way's stream and tunnel only have to be there.
LOGIN, TUNNEL = (-1, -1), ["tm-sister", "bridge"]


class Mother:
    """The job's `Network`. A host's address is its index."""

    job: Job

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.peers: dict[int, Peer] = {}
        self.call_later, self.expect = machine.call_later, machine.expect
        machine.program = self

    def make_job(
        self,
        size: int,
        fanout: int,
        host_timeout: float,
        record: Record | None = None,
        orphan_timeout: float | None = None,
    ) -> Mother:
        names, slots = [f"node{host}" for host in range(size)], [1] * size
        settings = JobSettings("job", None, "local", 0, names, slots, host_timeout, False)
        where = Where("local", 1, None, [], None, fanout, host_timeout, "", None, True, [])
        cluster = Local(where._replace(orphan_timeout=orphan_timeout))
        for_hosts = host_settings(names, slots, Timing(host_timeout), cluster)
        # A simulated sister is given a limit of its own.
        for_hosts = for_hosts.replace(memory_limit=0)
        self.job = Job(settings, for_hosts, fanout, True, self, record or NoRecord())
        return self

    def enrol(self, host: int, has_login: bool = False) -> None:
        way = Way(str(host), [str(host)], *((TUNNEL, LOGIN) if has_login else (None, None)))
        self.job.membership.enrol(host, way)

    def on_frame(self, link: int, trailer: bytes, body: Body) -> None:
        if peer := self.peers.get(link):
            peer.on_frame(link, Frame.read(unpack(trailer)), body)

    def on_close(self, link: int, error: int) -> None:
        if peer := self.peers.pop(link, None):
            peer.on_close(link, error)

    def on_idle(self) -> None:
        self.job.flush()

    def now(self) -> float:
        return self.machine.world.now

    def dial(self, way: Way, timeout: float, done: OnDialled) -> None:
        by_login = bool(way.stream or way.tunnel)
        self.machine.dial(way.addresses[0], timeout, done, by_login=by_login)

    def send(self, link: int, lane: int, frame: Frame, body: Body = b"") -> None:
        self.machine.send(link, lane, pack(frame), body)

    def flush(self) -> None:
        """Frames leave at the end of the turn."""

    def close(self, link: int) -> None:
        self.peers.pop(link, None)
        self.machine.close(link)
