"""A sweep under way: a thread adds items while this one prints those that have finished."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from time import monotonic
from typing import TYPE_CHECKING, Any

from tm._cli import display, foreground
from tm._cli.meter import Meter
from tm._cli.process import say
from tm._cli.sweeps.plan import Plan
from tm._cli.sweeps.results import Results
from tm._cli.units import duration, pace
from tm._client.items import Item
from tm._client.successes import digest
from tm._client.sweep import JobKilled, OwnFiles, Sweep, name_file
from tm._errors import UsageError
from tm._files.stored import Seen
from tm._output import summary
from tm._output.results import TaskResult, has_failed
from tm._output.spool import Output, Spool
from tm._wire.status import EXIT_KILLED, NOT_FOUND

if TYPE_CHECKING:
    from tm._client.joblog import JobLog

# Of a million failures, the summary needs only the first; and it spells out fewer still.
FAILURES_KEPT, FAILURES_SHOWN = 1000, 10


class Progress:
    def __init__(
        self,
        sweep: Sweep,
        plan: Plan,
        how: dict[str, Any],
        log: JobLog | None,
        results: Results | None,
        own_files: OwnFiles,
    ) -> None:
        self._sweep = sweep
        self._plan = plan
        self._log = log
        self._results = results
        self._own_files = own_files
        self._done = self._failed = self._unknown = self._skipped = self._status = 0
        self._failures: list[TaskResult] = []
        self._examples: dict[int, str] = {}
        self._finished: deque[Item] = deque()
        self._began = monotonic()
        self._place = ("", 0)  # the host and slot of the item that is being shown
        self._silence = Output(Spool())
        self._meter = Meter()
        self._screen = display.Screen()
        self._screen.before_write = self._meter.make_way
        widths = (place.width for place in sweep.places[: plan.spec.tasks])
        one_per_host = plan.spec.tasks == 1 or all(width == 1 for width in widths)
        label = display.labeller(
            how, sweep.connection.job, lambda _: self._place, lambda: one_per_host
        )
        self._view = display.make_view(how, self._screen, label, alone=True)

    def see_through(self) -> int:
        self._sweep.feed(self._items_to_run())
        is_complete = False
        try:
            with self._meter:
                foreground.see_through(self._sweep, self._screen, self._follow)
            is_complete = not (self._sweep.input_error or self._sweep.pending.done)
            if self._results and not self._sweep.input_error:
                self._results.begin()
        except JobKilled as error:
            say(str(error))
            return EXIT_KILLED
        finally:
            if self._results:
                self._results.close(is_complete)
        self._warn_about_hosts()
        if self._failures:
            self._summarise()
        if self._sweep.input_error:
            raise self._sweep.input_error
        return self._status

    def _named_items(self) -> Iterator[Item]:
        for item in self._plan:
            name_file(item, self._plan.spec, self._sweep.connection.job)
            self._own_files.check(item.file)
            yield item

    def _items_to_run(self) -> Iterator[Item]:
        files = Seen()
        items = self._named_items()
        for item in self._log.look_up_all(items) if self._log else items:
            if item.earlier:
                self._skipped += 1
                if self._results:
                    self._results.add(item)
                continue
            if item.owns_file and not item.file_is_numbered and not files.add(digest(item.file)):
                raise UsageError(f"two items would write {item.file}; add {{rank}} to --output")
            yield item

    def _summarise(self) -> None:
        failed, unknown, done = self._failed, self._unknown, self._done
        counts = [f"{failed} of {done} commands failed"] * bool(failed)
        counts += [f"the outcome of {unknown} of {done} commands is unknown"] * bool(unknown)
        lines = [f"{', and '.join(counts)} (numbered from 0)"]
        lines += summary.failures(self._failures, "command")
        examples = [f"  {rank}: {text}" for rank, text in sorted(self._examples.items())]
        if failed + unknown > len(examples):
            examples = [f"{';'.join(examples[:3])};  and {failed + unknown - 3} more"]
        lines += examples
        if self._status == NOT_FOUND and self._plan.hint:
            lines.append(self._plan.hint)
        say("\n".join(lines))

    def _warn_about_hosts(self) -> None:
        outcome, connection = self._sweep.close(), self._sweep.connection
        names = connection.settings.names
        if self._plan.spec.exports(connection.settings):
            foreground.warn_of_fallback(outcome.fell_back, names)
        lost = [(names[each.host], each.reason) for each in outcome.lost]
        for line in summary.by_cause(lost):
            say(f"warning: {line}")

    def _follow(self) -> None:
        sweep = self._sweep
        while self._finished or not sweep.is_over():
            sweep.connection.wait_until(lambda: self._finished or sweep.has_news(), 0.2)
            items, warnings = sweep.take()
            self._finished += items
            for text in warnings:
                self._meter.clear()
                say(f"warning: {text}")
            while self._finished:
                self._show(self._finished.popleft())
            self._view.flush()
            sweep.tell_of_logged()
            self._show_progress()
        self._view.close()
        if self._log and not self._screen.writes_dropped:
            self._log.write_postponed()

    def _show_progress(self) -> None:
        done, total = self._done + self._skipped, self._plan.total
        parts = [f"{done} of {total} done" if total else f"{done} done"]
        parts += [f"{self._failed} failed", *[f"{self._unknown} unknown"] * bool(self._unknown)]
        parts.append(f"{self._sweep.running} running")
        if rate := self._done / (monotonic() - self._began):
            parts.append(pace(rate))
            if total:
                parts.append(f"{duration(round((total - done) / rate))} left")
        self._meter.show(", ".join(parts), done, total)

    def _show(self, item: Item) -> None:
        result = item.result
        self._place = (result.host, result.slot)
        dropped = self._screen.writes_dropped
        self._view.show(result, item.output or self._silence)
        # Before the log, since a resume with another list would not come back to it.
        if self._results:
            self._results.add(item)
        if self._log:
            # An item counts as done only once its output is out.
            self._view.flush()
            if dropped == self._screen.writes_dropped:
                self._log.append(item, self._view.prints_at_close and item.output is not None)
        self._done += 1
        # Under --fail-fast, those after the first failed only because we ended them.
        if has_failed(result) and not (self._plan.spec.rules.fail_fast and self._failures):
            if item.is_unknown():
                self._unknown += 1
            else:
                self._failed += 1
            if len(self._failures) < FAILURES_KEPT:
                self._failures.append(result)
            if len(self._examples) < FAILURES_SHOWN:
                self._examples[result.rank] = item.describe()
            self._status = max(self._status, item.exit_status())
