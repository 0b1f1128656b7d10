"""Which task goes where, as spans whose parts are `Share`s."""

from __future__ import annotations

from tm._wire.calls import Place
from tm._wire.launch import Share, Span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    # For a single task: the arguments and variables that it alone gets.
    Extra = tuple[bytes, bytes] | None
    # host, count, first index, first slot, slots to deal round, extra
    Group = tuple[int, int, int, int, int, Extra]


def share_of(span: Span) -> Share:
    share = span.part
    assert isinstance(share, Share)
    return share


def spans_of(groups: Iterable[Group]) -> list[Span]:
    """Joins the groups of successive hosts wherever one formula fits them."""
    spans: list[Span] = []
    first = end = first_slot = stride = 0
    shape: tuple[int, int, int, Extra] | None = None

    def close() -> None:
        if shape:
            count, index, width, extra = shape
            share = Share(
                count, index, first_slot - first * stride, stride, width, *(extra or (b"", b""))
            )
            spans.append(Span(first, end, share))

    for host, count, index, slot, width, extra in groups:
        its_shape = (count, index - host * count, width, extra)
        if host == end and its_shape == shape and not extra:
            stride = slot - first_slot if end == first + 1 else stride
            if first_slot + (host - first) * stride == slot:
                end += 1
                continue
        close()
        first, end, first_slot, stride, shape = host, host + 1, slot, 0, its_shape
    close()
    return spans


def group_entries(entries: Iterable[tuple[int, int, int, Extra]]) -> Iterator[Group]:
    """Joins entries of (index, host, slot, extra) that run on through one host's slots."""
    group: Group | None = None
    for index, host, slot, extra in entries:
        if group:
            _, count, first_index, first_slot, _, _ = group
            following = (group[0], first_index + count, first_slot + count, None, None)
            if (host, index, slot, extra, group[5]) == following:
                group = (host, count + 1, first_index, first_slot, count + 1, None)
                continue
            yield group
        group = (host, 1, index, slot, 1, extra)
    if group:
        yield group


def spans_for(places: Sequence[tuple[int, int]]) -> list[Span]:
    """From each rank's host and slot. It is one span if one formula fits them all."""
    spans = spans_of(group_entries((rank, *place, None) for rank, place in enumerate(places)))
    if len(spans) > 1 and (span := _likely_span(places)):
        if [(host, slot) for _, host, slot in all_tasks([span])] == list(places):
            return [span]
    return spans


def _likely_span(places: Sequence[tuple[int, int]]) -> Span | None:
    (first, slot), end = places[0], places[-1][0] + 1
    own = [its_slot for host, its_slot in places if host == first]
    count, hosts = len(own), end - first
    if count * hosts != len(places) or min(own) != slot:
        return None
    step = hosts if places[1][0] != first else 0
    stride = places[1 if step else count][1] - slot if hosts > 1 else 0
    width = len(set(own))
    skip = max(own[1] - slot - 1, 0) if width > 1 else 0
    index = -first if step else -first * count
    share = Share(count, index, slot - first * stride, stride, width, step=step, skip=skip)
    return Span(first, end, share)


def over_slots(
    slots: Sequence[tuple[int, int]], size: int, is_block: bool
) -> list[tuple[int, int]]:
    """Each rank's host and slot, going round these as often as it takes."""
    places = [slots[rank % len(slots)] for rank in range(size)]
    if is_block:
        order = {host: at for at, (host, _) in enumerate(slots)}
        places.sort(key=lambda place: order[place[0]])
    return places


def index_range(span: Span) -> tuple[int, int]:
    """The index of its first task, and of its last."""
    share = share_of(span)
    if share.step:
        return share.index + span.first, share.index + span.end - 1 + (share.count - 1) * share.step
    return share.index + span.first * share.count, share.index + span.end * share.count - 1


def tasks_on(host: int, shares: Iterable[Share]) -> list[tuple[int, int, Extra]]:
    """The index, slot and extra of each task on the host."""
    return [
        (index, slot, (share.argv, share.variables) if share.argv or share.variables else None)
        for share in shares
        for index, _, slot in all_tasks([Span(host, host + 1, share)])
    ]


def all_tasks(spans: Iterable[Span]) -> Iterator[tuple[int, int, int]]:
    """The index, host and slot of every task; for each span, in the order of the indexes."""
    for span in spans:
        share, hosts = share_of(span), range(span.first, span.end)
        count, index, slot, step = share.count, share.index, share.slot, share.step
        stride, width, gap = share.stride, share.width, share.skip + 1
        if step:
            for j in range(count):
                for host in hosts:
                    yield index + host + j * step, host, slot + host * stride + j % width * gap
        else:
            for host in hosts:
                for j in range(count):
                    yield index + host * count + j, host, slot + host * stride + j % width * gap


def sweep_place(host: int, slots: Sequence[int], positions: Sequence[int] = ()) -> Place:
    is_consecutive = slots[-1] - slots[0] + 1 == len(slots)
    return Place(host, slots[0], len(slots), positions, () if is_consecutive else slots)


def slot_at(place: Place, position: int) -> int:
    position %= place.width
    return place.numbers[position] if place.numbers else place.first_slot + position


def is_output_own(pattern: bytes, size: int, one_per_host: bool) -> bool:
    """Whether each task has a file to itself."""
    return b"{rank}" in pattern or (b"{host}" in pattern and one_per_host) or size == 1


def process_mapping(hosts: Iterable[int]) -> str:
    """From each rank's host: PMI's `(vector,(first host,hosts,ranks on each),...)`, with hosts
    numbered as met. Rounds are written out, as Intel's MPI does not repeat a short mapping."""
    from itertools import groupby

    numbers: dict[int, int] = {}
    blocks: list[list[int]] = []
    for host, ranks in groupby(hosts):
        number, count = numbers.setdefault(host, len(numbers)), len(list(ranks))
        if blocks and blocks[-1][2] == count and blocks[-1][0] + blocks[-1][1] == number:
            blocks[-1][1] += 1
        else:
            blocks.append([number, 1, count])
    return "(vector," + ",".join("({},{},{})".format(*block) for block in blocks) + ")"
