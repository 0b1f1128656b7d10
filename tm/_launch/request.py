"""Turns a `Spec` into the call that starts it on one particular job."""

from __future__ import annotations

from tm._errors import UsageError
from tm._launch.layout import Layout
from tm._wire.calls import FindEndpoint, RunLaunch
from tm._wire.launch import Program
from tm._wire.placement import all_tasks, share_of
from tm._wire.schema import pack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from tm._launch.spec import Spec
    from tm._wire.calls import Endpoint, JobSettings
    from tm._wire.launch import Options, Span


def pack_program(spec: Spec, settings: JobSettings, options: Options) -> bytes:
    exports = spec.exports(settings)
    if settings.gpu_runs and spec.takes_slots_gpus():
        options = options.replace(gpu_runs=settings.gpu_runs)
    program = Program(
        spec.argv,
        spec.environment if exports else b"",
        spec.variables,
        spec.variable_templates,
        spec.cwd,
        spec.if_cwd_missing(settings),
        options,
        spec.state if exports else None,
        spec.defaults,
    )
    return pack(program)


class Request:
    """If `endpoint_question` is not None, set `endpoint` to its result before asking."""

    def __init__(self, settings: JobSettings, spec: Spec) -> None:
        self.settings = settings
        self.spec = spec
        self.layout = Layout(settings)
        self.spans, self.size = self.layout.place(spec)
        self._places: list[tuple[int, int]] = []
        if spec.options.stdin >= self.size:
            raise UsageError(
                f"stdin cannot go to rank {spec.options.stdin}: the last is {self.size - 1}"
            )
        # For the job's list of tasks, in which tm's own helpers have no place.
        self.command = None if spec.options.helper else spec.argv
        self.endpoint_question = FindEndpoint(self.places[0][0]) if spec.torch else None
        self.endpoint: Endpoint | None = None

    @property
    def question(self) -> RunLaunch:
        rules = self.spec.rules
        if self.spec.spares:
            rules = rules.replace(spares=self.layout.spares(self.spec))
        port = self.endpoint.port if self.endpoint else 0
        return RunLaunch(self.spans, self.size, self.command, rules, port)

    def move_to(self, spans: Sequence[Span]) -> None:
        self.spans, self._places = list(spans), []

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
        return len({host for host, _ in self.places}) == self.size

    @property
    def body(self) -> bytes:
        options = self.spec.options
        if pattern := options.output:
            by_host = b"{host}" in pattern and self.one_per_host
            is_own = b"{rank}" in pattern or by_host or self.size == 1
            options = options.replace(output_is_own=is_own)
        return pack_program(self.spec, self.settings, options)
