"""The order of slots and of ranks, and the spans that carry them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tm._clusters.slurm import allocation
from tm._launch.layout import Layout
from tm._launch.spec import Spec
from tm._wire.calls import JobSettings
from tm._wire.launch import GpuRun, GpuShare
from tm._wire.numbering import Numbering, in_turn, order_of, renumbered_gpus
from tm._wire.placement import all_tasks, process_mapping, spans_for, tasks_on


def layout(widths, lines=()):
    names = [f"n{host}" for host in range(len(widths))]
    order = order_of(lines, widths)
    return Layout(JobSettings("job", None, "local", 0, names, widths, 30, False, order=order))


def cyclic(hosts):
    return [(host, 1) for host in range(hosts)]


def places(job, **options):
    spans = job.place(Spec(["true"], **options)).spans
    return [(host, slot) for _, host, slot in sorted(all_tasks(spans))]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12))
def test_slots_are_the_lines_in_order_and_a_rank_runs_on_each(lines):
    lines = [sorted(set(lines)).index(host) for host in lines]
    job = layout([lines.count(host) for host in sorted(set(lines))], [(h, 1) for h in lines])
    assert [job.host_of(slot) for slot in range(job.size)] == lines
    assert places(job) == [(host, slot) for slot, host in enumerate(lines)]
    assert places(job, place="block") == sorted(places(job))
    assert places(job, per_host=True) == [(h, lines.index(h)) for h in sorted(set(lines))]


def test_a_host_that_joins_later_comes_after_the_lines():
    numbering = Numbering([2, 2, 3], order_of(cyclic(2), [2, 2]))
    assert [list(numbering.slots_of(host)) for host in range(3)] == [[0, 2], [1, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0, 0), (1, 1), (2, 4), (1, 2), (2, 5), (1, 3)]),
        ({"tasks": 2}, [(0, 0), (1, 1)]),
        ({"tasks": 4, "nodes": 1}, [(0, 0)] * 4),
        ({"tasks": 5, "hosts": "n2,n0"}, [(2, 4), (0, 0), (2, 5), (2, 4), (0, 0)]),
    ],
)
def test_cyclic_passes_over_full_hosts_until_all_are_full(options, expected):
    assert places(layout([1, 3, 2]), place="cyclic", **options) == expected


@pytest.mark.parametrize("laps", [1, 3])
@pytest.mark.parametrize("place", [None, "block", "cyclic"])
@pytest.mark.parametrize("lines", [(), cyclic(100)], ids=["block", "cyclic"])
def test_a_regular_launch_is_one_span(lines, place, laps):
    spec = Spec(["true"], place=place, tasks=laps * 800)
    assert len(layout([8] * 100, lines).place(spec).spans) == 1


@pytest.mark.parametrize("place", [None, "block", "cyclic"])
@pytest.mark.parametrize("lines", [(), cyclic(3)], ids=["block", "cyclic"])
def test_every_slot_is_the_same_as_that_many_tasks(lines, place):
    job = layout([4] * 3, lines)
    assert places(job, place=place) == places(job, place=place, tasks=12)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5)), min_size=1, max_size=6))
def test_spans_give_each_host_its_tasks_in_the_order_of_their_ranks(wanted):
    spans = spans_for(wanted)
    for host in range(3):
        shares = [span.part for span in spans if span.first <= host < span.end]
        own = [(rank, slot, None) for rank, (its, slot) in enumerate(wanted) if its == host]
        assert tasks_on(host, shares) == own


def test_slots_keep_their_gpus_under_other_numbers():
    one_each = [GpuRun(0, [GpuShare([0]), GpuShare([1])])]
    dealt = Numbering([2, 2, 2], order_of(cyclic(3), [2, 2, 2]))
    assert renumbered_gpus(one_each, Numbering([2, 2, 2]), dealt) == [
        GpuRun(0, [GpuShare([0])]),
        GpuRun(3, [GpuShare([1])]),
    ]


@pytest.mark.parametrize(
    ("hosts", "mapping"),
    [
        ([0, 1, 2] * 2, "(vector,(0,3,1),(0,3,1))"),
        ([0, 0, 1, 1, 0, 0, 1], "(vector,(0,2,2),(0,1,2),(1,1,1))"),
        ([0, 0, 1, 1], "(vector,(0,2,2))"),
        ([0, 1, 0, 0], "(vector,(0,2,1),(0,1,2))"),
    ],
)
def test_a_mapping_has_every_rank(hosts, mapping):
    assert process_mapping(hosts) == mapping


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "aabbbc"),
        ({"SLURM_DISTRIBUTION": "*:cyclic"}, "aabbbc"),
        ({"SLURM_DISTRIBUTION": "cyclic:block,nopack"}, "abcabb"),
        ({"SLURM_DISTRIBUTION": "plane", "SLURM_DIST_PLANESIZE": "2"}, "aabbcb"),
        ({"SLURM_DISTRIBUTION": "plane=2"}, "aabbcb"),
        ({"SLURM_DISTRIBUTION": "arbitrary", "SLURM_ARBITRARY_NODELIST": "c*3,b,a,b"}, "cccbab"),
        ({"SLURM_DISTRIBUTION": "arbitrary", "SLURM_ARBITRARY_NODELIST": "a,b,c"}, "aabbbc"),
    ],
)
def test_slurms_distributions(variables, expected):
    env = {"SLURM_JOB_NODELIST": "a,b,c", "SLURM_NTASKS": "6", "SLURM_TASKS_PER_NODE": "2,3,1"}
    (component,) = parts = allocation.components(env | variables)
    assert "".join(in_turn(allocation.slot_order(parts), dict(component.hosts))) == expected
