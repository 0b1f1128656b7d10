"""Reading what schedulers say, and what users ask of them. No server is needed."""

import pytest

from tm._clusters.batch import choose_hosts, option_words
from tm._clusters.slurm import gpus
from tm._clusters.slurm.allocation import Component, allocated_hosts
from tm._clusters.slurm.step import ending_in
from tm._clusters.where import Where
from tm._errors import TMError, UsageError

ALLOCATION = [("a.site", 4), ("b.site", 2), ("c.site", 1)]


def where(nodes=None, hosts=None, exclude=()):
    return Where("pbs", nodes, hosts, list(exclude), None, 8, 30.0, "ssh", None, False, [])


@pytest.mark.parametrize(
    ("variables", "slots"),
    [
        ({}, [8, 8, 3]),
        ({"SLURM_CPUS_PER_TASK": "4"}, [2, 2, 1]),
        ({"SLURM_NTASKS": "5", "SLURM_TASKS_PER_NODE": "2(x2),1"}, [2, 2, 1]),
        ({"SLURM_NTASKS_PER_NODE": "2", "SLURM_TASKS_PER_NODE": "2(x3)"}, [2, 2, 2]),
        ({"SLURM_NTASKS": "1", "SLURM_TASKS_PER_NODE": "1"}, [8, 8, 3]),
        ({"SLURM_JOB_CPUS_PER_NODE": "nonsense", "SLURM_CPUS_PER_TASK": "0"}, [1, 1, 1]),
    ],
)
def test_slurm_slots(variables, slots):
    env = {"SLURM_JOB_NODELIST": "n[09-10],gpu", "SLURM_JOB_CPUS_PER_NODE": "8(x2),3", **variables}
    assert allocated_hosts(env) == list(zip(["n09", "n10", "gpu"], slots, strict=True))


def test_a_node_in_two_components_counts_once():
    env = {
        "SLURM_JOB_NODELIST": "a",
        "SLURM_JOB_NODELIST_HET_GROUP_0": "a",
        "SLURM_JOB_CPUS_PER_NODE_HET_GROUP_0": "2",
        "SLURM_JOB_NODELIST_HET_GROUP_1": "a,b",
        "SLURM_JOB_CPUS_PER_NODE_HET_GROUP_1": "4(x2)",
    }
    assert allocated_hosts(env) == [("a", 2), ("b", 4)]


@pytest.mark.parametrize("prefix", ["slurmstepd-n1: error:", "[2026-01-02T03:04:05.678] error:"])
@pytest.mark.parametrize(
    ("cause", "state", "reason"),
    [
        ("", "killed", "was cancelled, or came to its end"),
        (" DUE to SIGNAL Terminated", "killed", "was cancelled, or came to its end"),
        (" DUE to SIGNAL Killed", "killed", "was cancelled, or came to its end"),
        (" DUE TO TIME LIMIT", "killed", ": time limit"),
        (" DUE TO PREEMPTION", "killed", ": preemption"),
        (" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS", "lost", ": node failure"),
    ],
)
def test_why_slurm_ended_a_step(prefix, cause, state, reason):
    ended = ending_in(f"0: {prefix} *** STEP 7.0 ON n1 CANCELLED AT 2026-01-02T03:04:05{cause} ***")
    assert ended.state == state
    assert ended.reason.endswith(reason)


def shares_of_two_slots(**variables):
    hosts = [("a", 2), ("b", 2)]
    variables = {f"SLURM_{name}": text for name, text in variables.items()}
    return gpus.shares([Component(None, variables, hosts)], hosts, None, pytest.fail)


@pytest.mark.parametrize(
    ("variables", "shares"),
    [
        ({"GPUS_PER_TASK": "a100:2"}, [[0, 1], [2, 3]]),
        ({"GPUS_PER_TASK": "1g.5gb:1,2080:1"}, [[0, 1], [2, 3]]),
        ({"TRES_PER_TASK": "cpu=4,gres/gpu=1"}, [[0], [1]]),
        ({"TRES_PER_TASK": "cpu:4,gres:gpu:2"}, [[0, 1], [2, 3]]),
        ({"TRES_PER_TASK": "gres/gpu:a100=2,gres/gpumem=9"}, [[0, 1], [2, 3]]),
        ({"TRES_BIND": "gres/nic:closest+gres/gpu:verbose,map:1,0"}, [[1], [0]]),
        ({"GPU_BIND": "verbose", "GPUS_PER_TASK": "1"}, [[0], [1]]),
        ({"GPU_BIND": "closest", "GPUS_PER_TASK": "1"}, None),
        ({"TRES_PER_TASK": "cpu=4"}, None),
    ],
)
def test_ways_to_spell_a_gpu_binding(variables, shares):
    assert shares_of_two_slots(**variables) == ([(0, shares)] if shares else [])


@pytest.mark.parametrize("binding", ["nearest", "single:0", "map_gpu:", "map_gpu:-1", "mask:1*0"])
def test_a_gpu_binding_that_means_nothing(binding):
    with pytest.raises(TMError, match="GPU binding"):
        shares_of_two_slots(GPU_BIND=binding)


def test_a_step_keeps_other_devices_and_asks_no_gpu_of_a_node_without():
    requests = gpus.requests_by_node(
        "JobId=7 JobName=a\n"
        "     Nodes=a CPU_IDs=0 Mem=0 GRES=nic:1(IDX:0),gpu:a100:2(IDX:0,3)\n"
        "     Nodes=b CPU_IDs=0 Mem=0 GRES=nic:1(IDX:0),gpu:0(IDX:)\n"
        "   TresPerJob=gres/gpu:2\n"
        "   TresPerNode=gres/nic:1\n"
    )
    assert requests == {
        "a": ("--gpus-per-socket=1", "--sockets-per-node=1", "--gres=nic:1"),
        "b": ("--gres=nic:1",),
    }


def test_a_slurm_job_id_alone_is_not_an_allocation():
    with pytest.raises(TMError, match="SLURM_JOB_NODELIST is not"):
        allocated_hosts({"SLURM_JOB_ID": "7"})


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        (where(), ALLOCATION),
        (where(nodes=1, exclude=["a"]), [("b.site", 2)]),
        (where(hosts=[("c", 1), ("a.site", 1)]), [("c.site", 1), ("a.site", 4)]),
        (where(hosts=[("c", 3), ("a", 1)]), [("c.site", 3), ("a.site", 1)]),
    ],
)
def test_choosing_among_an_allocation(wanted, chosen):
    assert choose_hosts(ALLOCATION, wanted) == chosen


@pytest.mark.parametrize("wanted", [where(4), where(hosts=[("d", 1)]), where(exclude="abc")])
def test_asking_for_more_than_the_allocation(wanted):
    with pytest.raises(UsageError, match="allocation"):
        choose_hosts(ALLOCATION, wanted)


def test_options_are_split_unless_they_name_their_value():
    words = option_words(["--comment=it's; $x", "-p 'a b'", "--hold"])
    assert words == ["--comment=it's; $x", "-p", "a b", "--hold"]


@pytest.mark.parametrize("option", ["partition=debug", "-p 'unclosed"])
def test_malformed_options(option):
    with pytest.raises(UsageError, match="-O"):
        option_words([option])
