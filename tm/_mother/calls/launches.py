"""Launches that the caller owns and steers: `run` and `map`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tm._errors import TM_ENOTCONNECTED, TM_ENOTFOUND, TMError
from tm._files.hostlist import fold
from tm._limits import MAX_SLOTS
from tm._mother.calls.base import Calls, Handlers
from tm._mother.clients import Caller
from tm._mother.facts import LaunchKept
from tm._mother.job import Job
from tm._mother.launches.failures import why_aborted
from tm._mother.launches.launch import Launch
from tm._mother.launches.leeway import moved
from tm._mother.launches.pool import Pool
from tm._mother.launches.restarts import Plan
from tm._mother.launches.rollout import Rollout
from tm._mother.launches.runs import Run, Submitted
from tm._mother.launches.sweep import Sweep
from tm._mother.tree.origin import Gather, one_host
from tm._wire import calls
from tm._wire.calls import HostPort, Number, Numbers, RunLaunch, RunSweep, SendStdin, Steering
from tm._wire.families import Answer
from tm._wire.launch import Program
from tm._wire.orders import Aborted, Feed, FindHolders, FindPort, FreePort, Holders, Resize
from tm._wire.schema import unpack
from tm._wire.spans import coalesce

if TYPE_CHECKING:
    from tm._wire.schema import Body

# Seconds for which a launch waits to hear from hosts that it may well not use.
SURVEY_PATIENCE = 1.0


class LaunchCalls(Calls):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        job.origin.on_push[Aborted] = self._on_aborted
        self.handlers: Handlers = {
            RunLaunch: self._run,
            RunSweep: self._sweep,
            calls.RunPool: self._pool,
            calls.DismissWorkers: _steer(Pool, lambda pool, _: pool.dismiss()),
            calls.PrepareLaunch: self._prepare,
            calls.AddCommands: _steer(Sweep, lambda sweep, asked: sweep.add(asked.commands)),
            calls.ItemsLogged: _steer(Sweep, lambda sweep, asked: sweep.logged(asked.ranks)),
            calls.StopLaunch: _steer(object, lambda it, asked: it.stop("cancelled", asked.grace)),
            calls.SignalLaunch: _steer(object, lambda it, asked: it.signal(asked.number)),
            calls.Consumed: _steer(object, lambda it, _: it.consumed()),
            calls.ResizeTerminal: _steer(Run, self._resize),
            calls.PauseLaunch: self._pause,
            calls.NameHolders: self._holders,
            SendStdin: self._stdin,
        }

    def _check_run(self, asked: RunLaunch) -> None:
        job = self._job
        job.check_open(asked.rules.even_if_suspended)
        self._check_launch(spans := asked.spans, asked.size, asked.rules.even_if_suspended)
        for spare in asked.rules.spares:
            self._check_host(spare)
        if asked.rules.needs_every_host and (
            lost := [h for h in sorted(job.origin.lost) if any(s.first <= h < s.end for s in spans)]
        ):
            names = fold(job.names[host] for host in lost)
            raise TMError(f"this launch needs every host, and has lost {names}", TM_ENOTCONNECTED)

    def _run(self, caller: Caller, asked: RunLaunch, body: Body) -> None:
        if leeway := asked.leeway:
            self._check_launch(asked.spans, asked.size, asked.rules.even_if_suspended)
            self._check_spans(leeway.slots, MAX_SLOTS)
        if elsewhere := moved(self._job, asked, body, caller.client.task):
            asked, body = elsewhere
        self._check_run(asked)
        if elsewhere:
            caller.tell(calls.Moved(asked.spans))
        if asked.rules.host_by_host:
            self._roll_out(caller, asked, body)
            return
        plan = Plan(asked, body, caller.client.task)
        Run(self._job, caller, plan, asked.spans, asked.rules).begin(asked.port)

    def _roll_out(self, caller: Caller, asked: RunLaunch, body: Body) -> None:
        hosts = sum(some.end - some.first for some in coalesce(asked.spans))
        if hosts != asked.size or (asked.rules.window or 0) < 0:
            raise TMError("a launch that goes host by host has one task on each", TM_ENOTFOUND)
        stdin = Program.read(unpack(body)).options.stdin
        rollout = caller.client.owned[caller.id] = Rollout(self._job, caller, asked, body, stdin)
        rollout.review()

    def submit(self, asked: RunLaunch, body: Body) -> Submitted:
        """Starts the launch that the job was made for."""
        self._check_run(asked)
        if asked.rules.restarts:
            self._job.note_fact(LaunchKept(asked, body))
        launch = Submitted(self._job, Plan(asked, body, 0), asked.spans, asked.rules)
        launch.begin(asked.port)
        return launch

    def _check_sweep(self, asked: RunSweep, even_if_suspended: bool = False) -> None:
        job, places = self._job, asked.places
        job.check_open(even_if_suspended)
        if not all(0 <= p.host < len(job.names) and 0 <= p.first_slot < MAX_SLOTS for p in places):
            raise TMError("the sweep names hosts that do not exist", TM_ENOTFOUND)

    def _pool(self, caller: Caller, asked: calls.RunPool, body: Body) -> None:
        self._check_sweep(asked.sweep, even_if_suspended=True)
        pool = caller.client.owned[caller.id] = Pool(self._job, caller, asked, body)
        pool.begin()

    def _sweep(self, caller: Caller, asked: RunSweep, body: Body) -> None:
        self._check_sweep(asked)
        sweep = caller.client.owned[caller.id] = Sweep(self._job, caller, asked, body)
        sweep.begin()

    def _on_aborted(self, host: int, aborted: Aborted, _: Body) -> None:
        # The task may have exited, so its launch is found among those that are under way.
        for work in list(self._job.work):
            if isinstance(work, Launch) and work.base <= aborted.task < work.base + work.size:
                work.abort(aborted.task, aborted.status, why_aborted(aborted))

    def _pause(self, caller: Caller, asked: calls.PauseLaunch, _: Body) -> None:
        if work := caller.client.owned.get(asked.launch):
            work.pause(asked.paused, caller.succeed)
        else:
            caller.succeed()

    def _stdin(self, caller: Caller, asked: SendStdin, data: Body) -> None:
        def done(gather: Gather) -> None:
            caller.succeed(Number(len(gather.answers)))

        run = caller.client.owned.get(asked.launch)
        if isinstance(run, (Run, Rollout)) and run.stdin:
            run.stdin.send(caller, data)
        elif isinstance(run, Run):
            rank = asked.rank
            spans = run.hosts() if rank is None else self._job.table.select([run.base + rank])
            self._job.origin.scatter(Feed(run.base), spans, data, done)
        elif isinstance(run, Pool):
            run.feed(caller, asked.rank, data)
        else:
            caller.succeed(Number(0))

    def _holders(self, caller: Caller, asked: calls.NameHolders, _: Body) -> None:
        if not isinstance(run := caller.client.owned.get(asked.launch), (Run, Rollout)):
            caller.succeed(Numbers(()))
            return

        def done(gather: Gather) -> None:
            holders = (answer for answer in gather.answers if isinstance(answer, Holders))
            ranks = sorted(rank for some in holders for rank in some.ranks)
            caller.succeed(Numbers(ranks if len(ranks) < len(run.running) else ()))

        self._job.origin.scatter(FindHolders(run.base), run.hosts(), done=done)

    def _resize(self, run: Run, asked: calls.ResizeTerminal) -> None:
        self._job.origin.scatter(Resize(run.base, asked.window), run.hosts())

    def _prepare(self, caller: Caller, asked: calls.PrepareLaunch, _: Body) -> None:
        job, first = self._job, asked.first_host
        others = [
            host
            for some in coalesce(asked.others)
            for host in range(max(some.first, 0), min(some.end, len(job.names)))
            if job.membership.members[host].state == "up"
        ]
        ports: list[HostPort] = []
        is_over = False

        def go_on() -> None:
            nonlocal is_over
            if is_over:
                return
            is_over = True
            if first is None:
                caller.succeed(calls.Prepared(0, ()))
            else:
                self._ask_host(caller, first, FindPort(), found)

        def found(free: FreePort) -> None:
            caller.succeed(calls.Prepared(free.port, ports))

        def note_ports(_: Sequence[int], answers: Sequence[Answer]) -> None:
            ports.extend(HostPort(it.host, it.port) for it in answers if isinstance(it, FreePort))

        def take_stock(_: object = None) -> None:
            job.account.take_stock(others, go_on) if asked.takes_stock else go_on()

        if others and first is not None:
            job.origin.scatter(FindPort(), list(map(one_host, others)), b"", take_stock, note_ports)
        else:
            take_stock()
        if not is_over:
            job.network.call_later(SURVEY_PATIENCE, go_on)


def _steer(kind: type, action: Callable[[Any, Any], None]) -> Callable[[Caller, Any, Body], None]:
    """A call about one of the client's launches, which may have finished meanwhile."""

    def handle(caller: Caller, asked: Steering, _: Body) -> None:
        work = caller.client.owned.get(asked.launch)
        if work and isinstance(work, kind):
            action(work, asked)
        caller.succeed()

    return handle
