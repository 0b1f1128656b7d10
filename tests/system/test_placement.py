"""Where tasks go: in the order of a host file's lines, and away from other launches' tasks."""

from contextlib import ExitStack, contextmanager

import pytest

import tm
from tests import faults
from tests.support import KILL_OWN_SISTER

WHERE = "echo $TM_RANK $TM_HOST $TM_SLOT $TM_LOCAL_RANK"
STAY = "echo $TM_HOST $TM_SLOT $CUDA_VISIBLE_DEVICES; exec sleep 60"


def lines(result):
    return sorted(result.stdout.splitlines())


@contextmanager
def holding(job, **options):
    """Yields what the launch's tasks have printed, while they run."""
    launch = job.spawn(["sh", "-c", STAY], text=True, **options)
    try:
        printed = launch.lines()
        yield sorted(next(printed).line for _ in range(options.get("tasks", 1)))
    finally:
        launch.kill(0)


@pytest.fixture
def environment(world, monkeypatch):
    for name, value in (world.variables | {"CUDA_VISIBLE_DEVICES": "0,1"}).items():
        monkeypatch.setenv(name, value)


def test_slots_and_ranks_follow_a_host_files_lines(world, tmp_path):
    (hosts := tmp_path / "hosts").write_text("a\nb\nb\na\n")
    job = world.up("--cluster", "local", "--hostfile", hosts)

    def run(*options, script=WHERE):
        return lines(world.tm("run", "--job", job, *options, "sh", "-c", script))

    assert run() == ["0 a 0 0", "1 b 1 0", "2 b 2 1", "3 a 3 1"]
    assert run("--place", "block") == ["0 a 0 0", "1 a 3 1", "2 b 1 0", "3 b 2 1"]
    torch = "echo $RANK $TM_HOST $GROUP_RANK $LOCAL_RANK $LOCAL_WORLD_SIZE"
    assert run("--place", "cyclic", "--torch", script=torch) == [
        *("0 a 0 0 2", "1 b 1 0 2", "2 a 0 1 2", "3 b 1 1 2")
    ]
    dsh = ["pbs_dsh", "-n", "2", "--", "sh", "-c", "echo $TM_HOST $PBS_VNODENUM"]
    assert world.run(*dsh, env={"TM_JOBID": job}).stdout == "b 2\n"
    items = world.tm("map", "--job", job, "-w", "a", input="echo $TM_SLOT\n" * 2)
    assert lines(items) == ["0", "3"]
    world.tm("grow", job, "-w", "c")
    assert run("-n", "1", script="echo $(cat $TM_NODEFILE)") == ["a b b a c"]


def test_a_host_file_orders_the_ranks_of_a_job_that_exists(environment, tmp_path):
    (hosts := tmp_path / "hosts").write_text("node1\nnode0\nnode1\nnode0\n")
    with tm.start(cluster="local", nodes=2, slots=2) as job:
        ranks = job.run(["true"], hostfile=hosts, tasks=6)
        assert [task.slot for task in ranks] == [2, 0, 3, 1, 2, 0]
        assert [task.slot for task in job.run(["true"], place="cyclic")] == [0, 2, 1, 3]
        with pytest.raises(tm.UsageError, match="'block' or 'cyclic'"):
            job.run(["true"], place="plane")


def test_a_spare_takes_a_lost_hosts_ranks_in_a_cyclic_launch(world):
    first = f"[ $TM_RANK = 0 ] && {KILL_OWN_SISTER}; exec sleep 60"
    script = f"[ $TM_RESTART_COUNT = 1 ] && exec {WHERE}; {first}"
    options = "-N 3 --slots 2 --place cyclic --spares 1 --max-restarts 1 --host-timeout 2".split()
    assert lines(world.tm("run", *options, "sh", "-c", script)) == [
        *("0 node2 4 0", "1 node1 2 0", "2 node2 5 1", "3 node1 3 1")
    ]


def test_a_scripts_launches_take_a_slot_each_and_the_scripts_own_too(world, tmp_path):
    work = "touch $TM_SLOT; until [ $(ls | wc -l) = 4 ]; do sleep 0.02; done; echo $TM_SLOT"
    script = f"for i in 1 2 3 4; do tm run -n 1 -t 30 -l sh -c '{work}' & done; wait"
    (folder := tmp_path / "slots").mkdir()
    result = world.tm("run", "-N2", "--slots=2", "-n1", "-C", folder, "sh", "-c", script)
    assert lines(result) == ["node0: 0", "node0: 1", "node1: 2", "node1: 3"]


def test_launches_take_free_slots_and_then_the_least_used(environment, tmp_path):
    with tm.start(cluster="local", nodes=2, slots=2) as job, ExitStack() as held:

        def slots(**options):
            return [task.slot for task in job.run(["true"], **options)]

        held.enter_context(holding(job, tasks=1))
        assert slots(tasks=1) == [1]
        assert slots(tasks=3) == [1, 2, 3]
        assert slots(tasks=2, place="cyclic") == [2, 1]
        assert slots(nodes=1) == slots(nodes=1, tasks=2) == [2, 3]
        assert slots(tasks=1, hosts="node0") == [1]
        assert slots(tasks=1, slots=3) == [1]
        assert (slots(), slots(per_host=True), slots(where=[0])) == ([0, 1, 2, 3], [0, 2], [0])
        assert [item.slot for item in job.map([["true"]] * 6, tasks=1)].count(0) == 0

        torch = job.run(["printenv", "MASTER_PORT"], nodes=1, torch=True, text=True)
        assert {task.host for task in torch} == {"node1"} and int(torch[0].stdout) > 0

        held.enter_context(holding(job, tasks=1))
        # Apart, each would have emptied a file of its own.
        job.run(
            ["sh", "-c", "echo $TM_RANK"], tasks=2, place="cyclic", output=f"{tmp_path}/{{host}}"
        )
        assert sorted((tmp_path / "node1").read_text().split()) == ["0", "1"]
        held.enter_context(holding(job, tasks=3))
        assert slots(tasks=1) == [1]


def test_launches_go_where_gpus_are_free(environment):
    with tm.start(cluster="local", nodes=2, slots=4) as job, ExitStack() as held:
        taken = [held.enter_context(holding(job, tasks=1, gpus_per_task=1)) for _ in range(4)]
        assert taken == [["node0 0 0"], ["node0 1 1"], ["node1 4 0"], ["node1 5 1"]]


def test_a_successor_knows_which_slots_are_taken(world):
    job = world.tm("submit", "-N", "2", "-n", "1", "sleep", "60").stdout.strip()
    faults.replace_mother(world, job)
    assert world.tm("run", "--job", job, "-n", "1", "printenv", "TM_SLOT").stdout == "1\n"
