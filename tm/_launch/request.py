"""Turns a `Spec` into the call that starts it on one particular job."""

from __future__ import annotations

from tm._errors import UsageError
from tm._launch.layout import Layout
from tm._wire.calls import PrepareLaunch, RunLaunch
from tm._wire.launch import Program
from tm._wire.placement import all_tasks, is_output_own, share_of
from tm._wire.schema import pack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from tm._launch.spec import Spec
    from tm._wire.calls import JobSettings, Prepared
    from tm._wire.launch import Options, Span


def pack_program(spec: Spec, settings: JobSettings, options: Options) -> bytes:
    exports = spec.exports(settings)
    if settings.gpu_runs and spec.takes_slots_gpus():
        options = options.replace(gpu_runs=Layout(settings).gpu_runs(spec))
    program = Program(
        spec.argv,
        spec.environment if exports else b"",
        spec.variables,
        spec.variable_templates,
        spec.cwd,
        spec.if_cwd_missing(settings),
        options,
        spec.state_for(settings),
        spec.defaults,
    )
    return pack(program)


class Request:
    """If `preparation` is not None, set `prepared` to its result before asking."""

    def __init__(self, settings: JobSettings, spec: Spec) -> None:
        self.settings = settings
        self.spec = spec
        self.layout = Layout(settings)
        self._placement = self.layout.place(spec)
        self.spans, self.size = self._placement.spans, self._placement.size
        self._places: list[tuple[int, int]] = []
        self._one_per_host: bool | None = None
        if spec.options.stdin >= self.size:
            raise UsageError(
                f"stdin cannot go to rank {spec.options.stdin}: the last is {self.size - 1}"
            )
        # For the job's list of tasks, in which tm's own helpers have no place.
        self.command = None if spec.options.helper else spec.argv
        self.preparation = self._preparation()
        self.prepared: Prepared | None = None

    def _preparation(self) -> PrepareLaunch | None:
        spec, leeway = self.spec, self._placement.leeway
        takes_stock = bool(leeway and spec.rules.need)
        if not (spec.torch or takes_stock):
            return None
        from tm._wire.spans import coalesce

        others = coalesce(leeway.slots) if leeway else []
        return PrepareLaunch(self.places[0][0] if spec.torch else None, others, takes_stock)

    @property
    def question(self) -> RunLaunch:
        rules, leeway, prepared = self.spec.rules, self._placement.leeway, self.prepared
        if self.spec.spares:
            rules = rules.replace(spares=self._placement.spares)
        if leeway and prepared:
            leeway = leeway.replace(ports=prepared.ports)
        port = prepared.port if prepared else 0
        return RunLaunch(self.spans, self.size, self.command, rules, port, leeway)

    def move_to(self, spans: Sequence[Span]) -> None:
        self.spans, self._places, self._one_per_host = list(spans), [], None

    @property
    def places(self) -> list[tuple[int, int]]:
        """By rank: the host and the slot."""
        if not self._places:
            self._places = [(host, slot) for _, host, slot in sorted(all_tasks(self.spans))]
        return self._places

    @property
    def one_per_host(self) -> bool:
        if len(self.spans) == 1:
            return share_of(self.spans[0]).count == 1
        if self._one_per_host is None:
            self._one_per_host = len({host for host, _ in self.places}) == self.size
        return self._one_per_host

    @property
    def body(self) -> bytes:
        options = self.spec.options
        if pattern := options.output:
            is_own = is_output_own(pattern, self.size, self.one_per_host)
            options = options.replace(output_is_own=is_own)
        return pack_program(self.spec, self.settings, options)
