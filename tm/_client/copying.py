"""`copy`. It is a launch of `tm-sister copy` on each host, with an archive as its stdin or its
stdout, so it is multicast, flow-controlled and healed as any other."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tm._client.connection import Connection
from tm._client.run import Run
from tm._errors import UsageError
from tm._files.copy.collector import Collector
from tm._files.copy.mode import mode_option
from tm._files.copy.packing import pack, size
from tm._files.copy.program import Report
from tm._launch.request import Request
from tm._launch.spec import Spec
from tm._output import summary
from tm._output.results import RunResult, TaskError, TaskResult
from tm._output.views import Capture
from tm._warnings import warn
from tm._wire.launch import STDOUT
from tm._wire.status import EXIT_FAILURE

if TYPE_CHECKING:
    from tm._wire.schema import Body

# A sender that exits with this has left something out, but its archive may well be complete.
_LEFT_OUT = 1


class Copy(Capture):
    """Checks its arguments when it is made, before any job need exist."""

    def __init__(
        self,
        src: Any,
        dest: Any,
        collect: bool,
        mode: int | str | None = None,
        sudo: bool = False,
        **where: Any,
    ) -> None:
        super().__init__(text=True)
        is_one = isinstance(src, (str, bytes, os.PathLike)) or not isinstance(src, Iterable)
        self._sources = [_path(each) for each in ([src] if is_one else src)]
        if not self._sources:
            raise UsageError("there is no source to copy")
        self._dest = _path(dest)
        self._collect = collect
        self._mode = mode_option(mode)
        self.total = None if collect else size(*self._sources)
        self.done = 0
        action, paths = (
            (["send", "--glob"], self._sources)
            if collect
            else (["receive", *self._mode], [self._dest])
        )
        words = ["copy", *action, *(["--sudo"] if sudo else []), "--", *paths]
        self.spec = Spec(words, per_host=True, export="none", **where)
        self.spec.options = self.spec.options.replace(helper=True)
        self.spec.rules = self.spec.rules.replace(promptly=True)
        self._heard: set[int] = set()
        self._collector: Collector | None = None

    def start(self, connection: Connection) -> Run:
        if not self._collect:
            self.spec.give_stdin("all")
        request = Request(connection.settings, self.spec)
        if self._collect:
            hosts = (request.layout.names[host] for host, _ in request.places)
            targets = [(host, self._target(host, request.size)) for host in hosts]
            self._collector = Collector(self._sources, targets, self._mode)
        try:
            self._run = Run(connection, request, self, may_block=self._collect)
        except BaseException:
            self.abort()
            raise
        if not self._collect:
            self._run.feed(self._chunks())
        return self._run

    def _target(self, host: str, hosts: int) -> str:
        pattern = self._dest
        if "{host}" not in pattern and hosts > 1:
            pattern = os.path.join(pattern, "{host}", "")
        return pattern.replace("{host}", host)

    def _chunks(self) -> Iterator[bytes]:
        for chunk in pack(*self._sources):
            yield chunk
            self.done += len(chunk)
        # The input ends only once every host has spoken: see COPY_READY in csrc/copy/receiver.h.
        run = self._run
        run.connection.wait_until(lambda: len(self._heard) == run.request.size or run.pending.done)

    def output(self, rank: int, stream: int, data: Body) -> None:
        if stream != STDOUT:
            super().output(rank, stream, data)
            return
        self._heard.add(rank)
        if self._collector:
            self.done += len(data)
            self._collector.feed(rank, data)

    def ended(self, result: TaskResult) -> None:
        super().ended(result)
        # A sender that never began, for want of sudo say, has told why.
        has_sent = result.returncode == _LEFT_OUT and result.rank in self._heard
        self._heard.add(result.rank)
        if self._collector and (result.returncode == 0 or has_sent):
            self._collector.finish(result.rank)
        elif self._collector:
            self._collector.abandon(result.rank)

    def finish(self) -> None:
        """Waits for the end, and raises TaskError if any host failed."""
        try:
            self._run.finish()
        except BaseException:
            self._run.stop()
            raise
        finally:
            self.abort()
        self.check()

    def cancel(self) -> None:
        """Returns once what was half received has been removed, here and on the hosts."""
        self._run.stop()
        self._run.connection.wait(self._run.pending)
        self.abort()

    def abort(self) -> None:
        """Removes what is half received."""
        if self._collector:
            self._collector.close()

    def check(self) -> None:
        """Call this after `abort`."""
        if self._collector:
            self._collector.check()
        result = self._run.result()
        errors: list[tuple[str, str]] = []
        remarks: list[tuple[str, str]] = []
        for task in result:
            report = self._report(task)
            errors += [(task.host, error) for error in report.errors]
            remarks += [(task.host, warning) for warning in report.warnings]
            if report.errors:
                task.error = "; ".join(report.errors)
                task.returncode = 1 if task.returncode == 0 else task.returncode
        for line in summary.by_cause(remarks):
            warn(line)
        if errors:
            message = "\n".join(summary.by_cause(errors))
            raise TaskError(message, RunResult(list(result), EXIT_FAILURE))

    def _report(self, task: TaskResult) -> Report:
        """What went wrong for one host, there and here."""
        report = Report(task.stderr)
        if task.returncode == 0:
            # Such as sudo's, about things that did not stop it.
            report.warnings += report.errors
            report.errors = []
        elif task.error or not report.errors:
            report.errors.append(summary.cause(task))
        if self._collector:
            here = self._collector.reports[task.rank]
            report.warnings += here.warnings
            report.errors += here.errors
        return report


def _path(path: Any) -> str:
    text = os.fsdecode(path)
    if not text:
        raise UsageError("a path cannot be empty")
    if "\0" in text:
        raise UsageError(f"a path cannot hold a NUL: {text!r}")
    return text
