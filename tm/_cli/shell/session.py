"""Running command lines on the chosen hosts, and showing how far each has come."""

from __future__ import annotations

from tm._cli import display, foreground
from tm._cli.meter import Meter
from tm._cli.process import say
from tm._client.run import Run
from tm._files.hostlist import fold
from tm._launch import strings
from tm._launch.request import Request
from tm._output.results import has_failed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from tm._cli.shell.failed_file import FailedFile
    from tm._client.connection import Connection
    from tm._launch.login import Line
    from tm._launch.spec import Spec
    from tm._output.views import View

LOOK_AGAIN = 0.1
# The last hosts are the ones that a person wonders about.
MOST_NAMED = 8


class Session:
    def __init__(
        self, connection: Connection, spec: Spec, args: Namespace, failed: FailedFile
    ) -> None:
        """`spec` has all but the command."""
        self._connection = connection
        self._spec = spec
        self._variables = spec.variables
        self._args = args
        self._failed = failed
        request = Request(connection.settings, spec)
        self.names = [request.layout.names[host] for host, _ in request.places]  # by rank

    def run(self, line: Line) -> int:
        spec = self._spec
        spec.argv = strings.words(line.argv(at_home=self._args.chdir is None))
        spec.variables = self._variables + strings.variables(line.variables)
        request = Request(self._connection.settings, spec)
        request.command = line.recorded()
        screen = display.Screen(may_be_closed=True)
        run = Run(self._connection, request, self._view(screen), True)
        if spec.has_stdin():
            run.feed(foreground.stdin_chunks(), foreground.naming_holders(request))

        def follow() -> None:
            with Meter() as meter:
                screen.before_write = meter.make_way
                while not run.pump(LOOK_AGAIN):
                    if meter.is_due():
                        meter.show(self._progress(run), len(run.results), len(self.names))

        try:
            foreground.see_through(run, screen, follow)
        except KeyboardInterrupt:
            self._report(run)
            raise
        finally:
            good = {rank for rank, result in run.results.items() if not has_failed(result)}
            self._failed.note([name for rank, name in enumerate(self.names) if rank not in good])
        status = run.result().returncode
        self._report(run)
        return status

    def _view(self, screen: display.Screen) -> View:
        args = self._args
        if args.gather or args.diff:
            from tm._cli.shell.answers import Answers, Differences

            return Answers(screen) if args.gather else Differences(screen)
        how = foreground.PLAIN | {"label": args.label, "json": args.json}
        label = display.labeller(how, "", lambda rank: (self.names[rank], 0), lambda: True)
        return display.make_view(how, screen, label, len(self.names) == 1)

    def _progress(self, run: Run) -> str:
        failed = sum(map(has_failed, run.results.values()))
        parts = [f"{len(run.results) - failed} done", f"{failed} failed"]
        left = [rank for rank in range(len(self.names)) if rank not in run.results]
        for state, has_started in ("running", True), ("waiting", False):
            hosts = [self.names[rank] for rank in left if (rank in run.started) == has_started]
            if hosts or has_started:
                which = f" ({fold(hosts)})" if 0 < len(hosts) <= MOST_NAMED else ""
                parts.append(f"{len(hosts)} {state}{which}")
        return ", ".join(parts)

    def _report(self, run: Run) -> None:
        failures = [result for result in run.so_far(0) if has_failed(result)]
        if not failures:
            return
        from tm._output import summary

        lines = summary.by_cause((result.host, summary.cause(result)) for result in failures)
        if len(lines) > 1:
            hosts = fold(result.host for result in failures)
            lines.append(f"{len(failures)} of {len(self.names)} hosts did not succeed: {hosts}")
        if run.pending.done and not run.pending.error:
            outcome = run.outcome()
            if outcome.ending in ("killed", "lost"):
                lines.insert(0, summary.job_ending(outcome))
            lines += filter(None, [outcome.abort_reason])
            lines += summary.stuck(outcome.leftovers, run.request.layout.names)
        say("\n".join(lines))
