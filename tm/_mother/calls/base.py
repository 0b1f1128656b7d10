"""What the handlers of all calls share."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from tm._errors import TM_EBADENVIRONMENT, TM_ENOTCONNECTED, TM_ENOTFOUND, TM_ESYSTEM, TMError
from tm._files.hostlist import fold
from tm._limits import MAX_SLOTS, MAX_TASKS_PER_LAUNCH
from tm._mother.clients import Caller
from tm._mother.job import Job
from tm._mother.tree.origin import Gather, one_host
from tm._mother.tree.routes import restrict
from tm._wire.families import Order, Question, Result
from tm._wire.launch import Share, Span
from tm._wire.orders import Trouble
from tm._wire.placement import index_range

if TYPE_CHECKING:
    from tm._wire.schema import Body

# Each answers now or later, or raises TMError.
Handlers = dict[type[Question], Callable[[Caller, Any, "Body"], object]]


class Calls:
    def __init__(self, job: Job) -> None:
        self._job = job

    def _known(self, task: int) -> int:
        if task not in self._job.table:
            raise TMError(f"the job has no task {task}", TM_ENOTFOUND)
        return task

    def _check_host(self, host: int) -> None:
        if not 0 <= host < len(self._job.names):
            raise TMError(f"the job has no host {host}", TM_ENOTFOUND)

    def _check_spans(self, spans: Sequence[Span], size: int) -> None:
        if not 0 < size <= MAX_TASKS_PER_LAUNCH:
            raise TMError(f"a launch has 1 to {MAX_TASKS_PER_LAUNCH:,} tasks", TM_EBADENVIRONMENT)
        for span in spans:
            first, end, share = span.first, span.end, span.part
            if not (
                isinstance(share, Share)
                and 0 <= first < end <= len(self._job.names)
                and share.count > 0
                and (share.step >= end - first or not share.step)
                and 0 <= min(index_range(span)) <= max(index_range(span)) < size
                and 0 <= share.skip < share.width * (share.skip + 1) <= 2 * MAX_SLOTS
                and all(0 <= share.slot + h * share.stride < MAX_SLOTS for h in (first, end - 1))
            ):
                raise TMError("the launch names hosts or ranks that do not exist", TM_ENOTFOUND)

    def _check_launch(self, spans: Sequence[Span], size: int, is_visit: bool = False) -> None:
        """A visit to other tasks, by `tm stack` or `tm attach`, may go to a leaving host."""
        self._check_spans(spans, size)
        closed, members = self._job.settings.closed, self._job.membership.members
        if is_visit:
            closed = [host for host in closed if members[host].state != "leaving"]
        if closed:
            self._check_open_hosts(restrict(spans, closed))

    def _check_open_hosts(self, closed: Sequence[Span]) -> None:
        if closed:
            host = closed[0].first
            state = self._job.membership.members[host].state
            why = "has left" if state == "left" else f"is {state}"
            raise TMError(f"{self._job.names[host]} {why} the job", TM_ENOTCONNECTED)

    def _ask_host(
        self, caller: Caller, host: int, order: Order, then: Callable[[Any], None]
    ) -> None:
        """`then` gets the host's one answer, unless the call has failed."""

        def done(gather: Gather) -> None:
            name = self._job.names[host]
            if gather.lost:
                caller.fail(TM_ENOTCONNECTED, f"{name}: {self._job.loss(host)}")
            elif isinstance(answer := gather.answers[0], Trouble):
                caller.fail(TM_ESYSTEM, f"{name}: {os.strerror(answer.error)}")
            else:
                then(answer)

        self._check_host(host)
        self._job.origin.scatter(order, [one_host(host)], done=done)

    def _missed(self, hosts: Collection[int]) -> list[int]:
        """Those of these lost hosts that were not meant to go."""
        return sorted(host for host in hosts if not self._job.has_left(host))

    def _finish(
        self,
        caller: Caller,
        gather: Gather,
        lost_before: Collection[int],
        result: Result | None = None,
    ) -> None:
        """Answers a call that went to every host. One that was lost already had no tasks."""
        names = self._job.names
        troubles = [answer for answer in gather.answers if isinstance(answer, Trouble)]
        if lost := self._missed(gather.lost.difference(lost_before)):
            why = f"{fold(names[host] for host in lost)}: {self._job.loss(lost[0])}"
            caller.fail(TM_ENOTCONNECTED, f"{why}; the other hosts have answered")
        elif troubles:
            hosts = fold(names[host] for host in sorted(each.host for each in troubles))
            caller.fail(TM_ENOTCONNECTED, f"{hosts} could not: {os.strerror(troubles[0].error)}")
        else:
            caller.succeed(result)
