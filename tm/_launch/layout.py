"""A job's hosts and slots, and a launch's choice among them."""

from __future__ import annotations

from tm._errors import TM_ENOTFOUND, UsageError
from tm._launch import checks
from tm._limits import MAX_COMMANDS_AT_ONCE, MAX_SLOTS, MAX_TASKS_PER_LAUNCH
from tm._warnings import warn
from tm._wire.calls import Leeway
from tm._wire.launch import Deal, Share, Span
from tm._wire.numbering import Numbering, in_turn, lines_of, order_of, renumbered_gpus
from tm._wire.placement import over_slots, spans_for, spans_of, sweep_place

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from tm._launch.spec import Spec
    from tm._wire.calls import JobSettings, Place
    from tm._wire.launch import GpuRun

    # Hosts, each with its slots.
    Choice = list[tuple[int, Sequence[int]]]


class Placement:
    """`spares` and `leeway` are as in the launch's question."""

    def __init__(
        self, spans: list[Span], size: int, spares: Sequence[int] = (), leeway: Leeway | None = None
    ) -> None:
        self.spans, self.size, self.spares, self.leeway = spans, size, spares, leeway


class Layout(Numbering):
    def __init__(self, settings: JobSettings) -> None:
        self._order = settings.order
        super().__init__(settings.slots, self._order)
        self.names: Sequence[str] = settings.names
        self.closed = frozenset(settings.closed)
        self._settings = settings

    def open_slots(self) -> list[int]:
        """All but those of hosts that have left, or are leaving or joining."""
        if not self.closed:
            return list(range(self.size))
        return [slot for slot in range(self.size) if self.host_of(slot) not in self.closed]

    def indexes(self, names: Sequence[str]) -> list[int]:
        from tm._files.hostlist import fold

        # A name without a user also picks USER@NAME.
        indexes = {checks.machine(name): at for at, name in reversed([*enumerate(self.names)])}
        indexes |= {name: host for host, name in enumerate(self.names)}
        if unknown := [name for name in names if name not in indexes]:
            raise UsageError(
                f"the job has no host {fold(unknown)}; it has {fold(self.names)}", TM_ENOTFOUND
            )
        return [indexes[name] for name in names]

    def _widths(self, spec: Spec) -> dict[int, int]:
        """By host, in the command's order."""
        if not spec.hosts:
            hosts = enumerate(self.widths)
            return {host: spec.slots or n for host, n in hosts if host not in self.closed}
        named = zip(self.indexes([name for name, _ in spec.hosts]), spec.hosts, strict=True)
        return {host: spec.slots or count or self.widths[host] for host, (_, count) in named}

    def _lines(self, spec: Spec) -> list[tuple[int, int]]:
        """The order of the command's slots, unless they go host by host."""
        if spec.lines:
            hosts = self.indexes([name for name, _ in spec.lines])
            return [(host, count) for host, (_, count) in zip(hosts, spec.lines, strict=True)]
        if self._order and spec.hosts:
            # A list that only picks hosts leaves their order alone.
            hosts = self.indexes([name for name, _ in spec.hosts])
            if hosts != sorted(hosts) or any(count for _, count in spec.hosts):
                return []
        return lines_of(self._order)

    def _numbering(self, spec: Spec, widths: dict[int, int]) -> Numbering:
        """A command that gives hosts other numbers of slots numbers the slots anew."""
        if all(width == self.widths[host] for host, width in widths.items()):
            return self
        every = [widths.get(host, width) for host, width in enumerate(self.widths)]
        order = order_of(self._lines(spec), every) if sum(every) <= MAX_SLOTS else ()
        return Numbering(every, order)

    def gpu_runs(self, spec: Spec) -> Sequence[GpuRun]:
        """The job's, under the command's slot numbers."""
        numbering = self._numbering(spec, self._widths(spec))
        if numbering is self or numbering.size > MAX_SLOTS:
            return self._settings.gpu_runs
        return renumbered_gpus(self._settings.gpu_runs, self, numbering)

    def _choose(self, spec: Spec) -> Choice:
        """All that the command may use. If it asks for N hosts, they are at first the first N."""
        if spec.hosts and spec.port_like and self._settings.cluster == "ssh":
            from tm._files.hostlist import port_or_slots

            raise port_or_slots(spec.port_like)
        if spec.hosts and spec.has_logins:
            warn("port= and user= are ignored: the job has logged in to its hosts already")
        widths = self._widths(spec)
        excluded = checks.excluded_among(self.names, spec.exclude)
        hosts = [host for host in widths if self.names[host] not in excluded]
        if not hosts:
            raise UsageError("every host is excluded")
        if spec.nodes and spec.nodes > len(hosts):
            raise UsageError(f"{spec.nodes} hosts were asked for, and the job has {len(hosts)}")
        if sum(widths[host] for host in hosts[: spec.nodes]) > MAX_SLOTS:
            raise UsageError(f"a job may have {MAX_SLOTS:,} slots")
        numbering = self._numbering(spec, widths)
        if numbering.size > MAX_SLOTS:
            hosts = hosts[: spec.nodes]
        kept = slice(1 if spec.per_host else None)
        return [(host, numbering.slots_of(host)[kept]) for host in hosts]

    def checked_hosts(self, slots: Sequence[int]) -> list[int]:
        hosts = []
        for slot in slots:
            if (host := self.host_of(slot)) is None:
                raise UsageError(self.no_such_slot(slot), TM_ENOTFOUND)
            hosts.append(host)
        return hosts

    def no_such_slot(self, slot: object) -> str:
        return f"the job has no slot {checks.shown(slot)}; it has 0 to {self.size - 1}"

    def _even_share(self, spec: Spec) -> Share | None:
        """For every host, if all are alike. Most launches are spared a look at each."""
        hosts, width = len(self.widths), self.widths[0]
        is_dealt = set(self._order) == {Deal(0, hosts, 1)}
        if self.closed or self.widths.count(width) < hosts or (self._order and not is_dealt):
            return None
        count = 1 if spec.per_host else width
        step = hosts if spec.place == "cyclic" or (is_dealt and not spec.place) else 0
        stride, skip = (1, hosts - 1) if is_dealt else (width, 0)
        return Share(count, 0, 0, stride, count, step=step, skip=skip)

    def place(self, spec: Spec) -> Placement:
        if spec.where is not None:
            check_size(len(spec.where))
            places = list(zip(self.checked_hosts(spec.where), spec.where, strict=True))
            return Placement(spans_for(places), len(places))
        if spec.is_everywhere() and (share := self._even_share(spec)):
            check_size(size := len(self.widths) * share.count)
            return Placement([Span(0, len(self.widths), share)], size)
        choice = self._choose(spec)
        end = spec.nodes or len(choice)
        if spec.spares >= end:
            raise UsageError(f"of {end} hosts, {spec.spares} spares leave none for tasks")
        used, unused = choice[: end - spec.spares], choice[end:]
        spares = [host for host, _ in choice[len(used) : end]]
        size = spec.tasks or _size(used)
        check_size(size)
        if spec.place or spec.per_host:
            lines = [(host, 1) for host, _ in choice] if spec.place == "cyclic" else []
        else:
            lines = self._lines(spec)
        leeway = None
        if not spec.per_host and (unused or size < _size(used)):
            slots = _deal(used + unused, lines, _size(used + unused))
            leeway = Leeway(slots, len(used) if unused else 0, not spec.tasks, not lines)
        return Placement(_deal(used, lines, size), size, spares, leeway)

    def places(self, spec: Spec) -> list[Place]:
        """The hosts and slots that a sweep may use."""
        if spec.where is not None:
            slots = list(dict.fromkeys(spec.where))
            _check_width(len(slots))
            positions: dict[int, list[int]] = {}
            for host, slot in zip(self.checked_hosts(slots), slots, strict=True):
                positions.setdefault(host, []).append(self.slots_of(host).index(slot))
            return [sweep_place(host, self.slots_of(host), at) for host, at in positions.items()]
        choice = self._choose(spec)[: spec.nodes]
        _check_width(min(_size(choice), spec.tasks or MAX_SLOTS))
        return [sweep_place(host, slots) for host, slots in choice]


def _size(choice: Choice) -> int:
    return sum(len(slots) for _, slots in choice)


def _deal(choice: Choice, lines: list[tuple[int, int]], size: int) -> list[Span]:
    """Spans for tasks that go round the slots: in the order of the `lines`, or without any so that
    each host's ranks are consecutive."""
    if lines or not isinstance(choice[0][1], range):
        unused = {host: iter(slots) for host, slots in choice}
        hosts = in_turn(lines, {host: len(slots) for host, slots in choice})
        return spans_for(over_slots([(h, next(unused[h])) for h in hosts], size, not lines))
    rounds, rest = divmod(size, _size(choice))
    groups, rank = [], 0
    for host, slots in choice:
        width = len(slots)
        if count := rounds * width + min(rest, width):
            groups.append((host, count, rank, slots[0], width, None))
        rest -= min(rest, width)
        rank += count
    return spans_of(groups)


def _check_width(slots: int) -> None:
    if not 0 < slots <= MAX_COMMANDS_AT_ONCE:
        raise UsageError(
            f"map runs 1 to {MAX_COMMANDS_AT_ONCE:,} commands at once, not {slots:,}; -n caps them"
        )


def check_size(size: int) -> None:
    if not 0 < size <= MAX_TASKS_PER_LAUNCH:
        raise UsageError(f"a launch has 1 to {MAX_TASKS_PER_LAUNCH:,} tasks, not {size:,}")
