"""The launch that a job from `tm submit` was made for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from tm._errors import TMError
from tm._mother.calls.launches import LaunchCalls
from tm._mother.clients import Caller, Client
from tm._mother.job import Job
from tm._mother.launches.runs import Submitted
from tm._output import summary
from tm._output.results import TaskResult
from tm._wire.calls import Prepared, PrepareLaunch
from tm._wire.families import Frame
from tm._wire.frames import Failed, Succeeded
from tm._wire.status import returncode

if TYPE_CHECKING:
    from tm._launch.request import Request


class OnSubmitted(Protocol):
    def __call__(self, error: TMError | None, **header: object) -> None: ...


class Submission:
    def __init__(self, job: Job, calls: LaunchCalls, spec: bytes) -> None:
        self._job = job
        self._calls = calls
        self._spec = spec
        self.launch: Submitted | None = None

    def start(self, done: OnSubmitted) -> None:
        # Most jobs have no submission, and need not wait for these.
        from tm._launch.request import Request
        from tm._launch.spec import Spec

        def on_prepared(frame: Frame, _: object) -> None:
            if isinstance(frame, Failed):
                done(TMError(frame.message, frame.code))
            elif isinstance(frame, Succeeded) and isinstance(prepared := frame.result, Prepared):
                request.prepared = prepared
                self._launch_now(request, done)

        try:
            request = Request(self._job.settings, Spec.unpack(self._spec))
        except TMError as error:
            done(error)
            return
        if question := request.preparation:
            ourselves = Caller(Client(on_prepared, None, 0), 1)
            self._calls.handlers[PrepareLaunch](ourselves, question, b"")
        else:
            self._launch_now(request, done)

    def _launch_now(self, request: Request, done: OnSubmitted) -> None:
        try:
            self.launch = self._calls.submit(request.question, request.body)
        except TMError as error:
            done(error)
        else:
            done(None, one_per_host=request.one_per_host, size=request.size)


def what_failed(first: Submitted) -> str | None:
    launch = first.latest()
    job, table, outcome = launch.job, launch.job.table, launch.outcome()
    results = [
        TaskResult(
            table.rank[task],
            job.names[table.host[task]],
            table.slot[task],
            returncode(table.status[task]),
            job.tasks.errors.get(task),
        )
        for task in range(launch.base, launch.base + launch.size)
        if task in table
    ]
    # The attempts have a place of their own in the record.
    lines = summary.summarise(results, outcome.replace(attempts=(), obstacle=None), job.names)
    return "; ".join([*lines[:1], *summary.obstacle(outcome)]) or None
