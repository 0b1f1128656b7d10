"""`--max-restarts`, `--spares`, and what `--torch` tells its ranks."""

import json
import os
import signal
import sys

import psutil
import pytest

import tm
from tests import faults
from tests.support import PATIENCE, until

# Rank 1 fails until the attempt that $0 names. Meanwhile the others wait to be ended.
FLAKY = """
[ $TM_RESTART_COUNT -ge $0 ] && { echo done $TM_RANK; exit; }
[ $TM_RANK = 1 ] || exec sleep 600
echo noise >&2; printf "broke in $TM_RESTART_COUNT" >&2; exit 7
"""
# Notes its start in the folder $0, and succeeds once there is a file for this attempt.
WAITING = """
echo $TM_RANK $TM_HOST > "$0/started$TM_RESTART_COUNT.$TM_RANK"
until [ -e "$0/finish$TM_RESTART_COUNT" ]; do sleep 0.02; done
echo $TM_RANK $TM_HOST $TM_RESTART_COUNT
"""


def await_attempt(folder, count, size=2):
    until(lambda: len(list(folder.glob(f"started{count}.*"))) == size, f"attempt {count}")


def test_it_starts_again_and_the_summary_names_each_first_failure(world):
    result = world.tm("run", "-N", 3, "--max-restarts", 2, "sh", "-c", FLAKY, 2)
    assert sorted(result.stdout.splitlines()) == ["done 0", "done 1", "done 2"]
    during = "noise\nbroke in {}\ntm: restarting after rank 1 on node1: exited with status 7\n"
    summary = (
        "tm: first failure of attempt {}: rank 1 on node1: exited with status 7\n"
        "tm:   | noise\ntm:   | broke in {}\n"
    )
    parts = [during.format(0), during.format(1), summary.format(1, 0), summary.format(2, 1)]
    assert result.stderr == "".join(parts)


@pytest.mark.parametrize("restarts", [0, 2])
def test_the_last_failure_is_the_launchs(world, restarts):
    command = ["--fail-fast", "--json", "--max-restarts", restarts, "sh", "-c", FLAKY, 9]
    result = world.tm("run", "-N", 2, *command, status=7)
    assert result.stderr.count("first failure of attempt") == restarts + 1
    tasks = sorted(map(json.loads, result.stdout.splitlines()), key=lambda task: task["rank"])
    assert [task["returncode"] for task in tasks] == [-15, 7]
    assert tasks[1]["stderr"].count("broke") == restarts + 1


def test_each_attempt_gets_all_of_stdin(world):
    text = "".join(f"{number}\n" for number in range(500_000))
    script = "[ $TM_RESTART_COUNT = 2 ] && exec wc -l; head -n $TM_RESTART_COUNT >/dev/null; false"
    result = world.tm("run", "-N", 2, "--max-restarts", 2, "sh", "-c", script, input=text)
    assert result.stdout.split() == ["500000"] * 2


def test_output_files_keep_every_attempt(world, tmp_path):
    script = "echo try $TM_RESTART_COUNT; [ $TM_RESTART_COUNT = 1 ]"
    world.tm("run", "--max-restarts", 1, "--output", tmp_path / "{rank}", "sh", "-c", script)
    assert (tmp_path / "0").read_text() == "try 0\ntry 1\n"


def test_the_timeout_covers_all_attempts(world):
    result = world.tm(
        "run", "--max-restarts", 10**6, "-t", 1, "--shell", "sleep .3; false", status=None
    )
    # The time may run out between two attempts, and then the last failure stands.
    assert result.returncode in (124, 1) and result.stderr.count("restarting") <= 3


def test_an_interrupt_while_the_others_are_being_ended_stops_it(world, tmp_path):
    script = """
        if [ $TM_RANK = 0 ]; then
            trap 'echo told' TERM; touch ready; for _ in $(seq 9999); do sleep 0.02; done
        fi
        until [ -e ready ]; do sleep 0.02; done; false
    """
    options = ["-N", 2, "--max-restarts", 5, "--grace", 3, "-C", tmp_path, "--shell"]
    with world.popen("tm", "run", *options, script) as process:
        assert process.stdout.readline() == "told\n"
        process.send_signal(signal.SIGINT)
        assert "restarting" not in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 130


def test_a_spare_takes_the_ranks_of_a_lost_host(world, tmp_path):
    options = ["-N", 3, "--slots", 2, "--spares", 1, "--max-restarts", 5, "--host-timeout", 3]
    job = world.tm("submit", *options, "sh", "-c", WAITING, tmp_path).stdout.strip()
    await_attempt(tmp_path, 0, 4)
    assert {task["host"] for task in world.record(job)["tasks"]} == {"node0", "node1"}
    (tmp_path / "finish1").touch()
    os.kill(world.record(job)["hosts"][0]["pid"], signal.SIGKILL)
    assert "attempt 1: rank 0 on node0: host lost" in world.tm("wait", job).stderr
    lines = sorted(world.tm("logs", job).stdout.splitlines())
    assert lines == ["0 node2 1", "1 node2 1", "2 node1 1", "3 node1 1"]


def test_without_a_spare_it_says_why_it_cannot_go_on(world, tmp_path):
    with tm.start(nodes=2, host_timeout=3) as job:
        launch = job.spawn(["sh", "-c", WAITING, tmp_path], max_restarts=5, check=True)
        await_attempt(tmp_path, 0)
        os.kill(job.status()["hosts"][1]["pid"], signal.SIGKILL)
        with pytest.raises(
            tm.TaskError, match="not restarted: no spare can take the ranks of node1"
        ):
            launch.wait(PATIENCE)


def test_results_in_python_are_the_last_attempts_with_all_output(world):
    with tm.start(nodes=3) as job:
        result = job.run(["sh", "-c", FLAKY, "1"], max_restarts=1, spares=1, text=True, check=True)
    assert [(task.host, task.attempts) for task in result] == [("node0", 2), ("node1", 2)]
    assert (result[1].stdout, result[1].stderr) == ("done 1\n", "noise\nbroke in 0")


def test_restarts_are_counted_across_takeovers(world, tmp_path):
    command = ["--torch", "--max-restarts", 2, "sh", "-c", WAITING, tmp_path]
    job = world.tm("submit", "-N", 2, *command).stdout.strip()
    for count in range(3):
        await_attempt(tmp_path, count)
        faults.replace_mother(world, job)
        world.tm("kill", job, "--rank", count % 2)
    world.tm("wait", job, status=143)
    assert [each["rank"] for each in world.record(job)["failed_attempts"]] == [0, 1, 0]
    assert len(world.record(job)["tasks"]) == 6


def test_a_failure_while_she_is_away_is_followed_by_a_restart(world, tmp_path):
    job = world.tm("submit", "-N", 2, "--max-restarts", 1, "sh", "-c", WAITING, tmp_path)
    job = job.stdout.strip()
    await_attempt(tmp_path, 0)
    (tmp_path / "finish1").touch()
    pid = until(lambda: world.record(job)["tasks"][1]["pid"])
    mother = faults.mother(job)
    os.kill(mother, signal.SIGSTOP)
    os.kill(pid, signal.SIGKILL)
    os.kill(mother, signal.SIGKILL)
    assert "attempt 1: rank 1 on node1: killed by SIGKILL" in world.tm("wait", job).stderr
    assert sorted(world.tm("logs", job).stdout.splitlines()) == ["0 node0 1", "1 node1 1"]


def test_a_suspended_job_starts_again_only_when_it_is_resumed(world, tmp_path):
    job = world.tm("submit", "--max-restarts", 1, "sh", "-c", WAITING, tmp_path).stdout.strip()
    await_attempt(tmp_path, 0, 1)
    (tmp_path / "finish1").touch()
    world.tm("suspend", job)
    world.tm("kill", job, "--rank", 0, "--signal", "KILL")
    until(lambda: "failed_attempts" in world.record(job))
    assert len(world.record(job)["tasks"]) == 1
    world.tm("resume", job)
    world.tm("wait", job)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "-N", 2, "--spares", 2, "--max-restarts", 1], "2 spares leave none for tasks"),
        (["run", "--max-restarts=-1"], "the number of restarts must be"),
        (["run", "--mpi-protocol", "pmi2"], "invalid choice"),
        (["map", "--max-restarts", 1], "--max-restarts"),
    ],
)
def test_what_makes_no_sense_is_refused(world, words, cause):
    assert cause in world.tm(*words, "true", status=2).stderr


def variables_by_rank(job, **options):
    show = "import json, os; print(json.dumps(dict(os.environ)))"
    result = job.run([sys.executable, "-c", show], torch=True, check=True, **options)
    return [json.loads(task.stdout) for task in result]


def test_torch_sets_what_torchrun_does(world, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with tm.start(nodes=3, slots=2) as job:
        ranks = variables_by_rank(job, exclude="node0", max_restarts=3)
        expected = {
            **dict.fromkeys(("RANK", "ROLE_RANK"), "3"),
            **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), "4"),
            **dict.fromkeys(("LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE"), "2"),
            **dict.fromkeys(("LOCAL_RANK", "GROUP_RANK", "OMP_NUM_THREADS"), "1"),
            **dict.fromkeys(("PYTHONUNBUFFERED", "TORCH_NCCL_ASYNC_ERROR_HANDLING"), "1"),
            "ROLE_NAME": "default",
            "TORCHELASTIC_RUN_ID": job.id,
            "TORCHELASTIC_RESTART_COUNT": "0",
            "TORCHELASTIC_MAX_RESTARTS": "3",
            "TORCHELASTIC_USE_AGENT_STORE": "False",
            "SLURM_NTASKS": None,
        }
        assert {name: ranks[3].get(name) for name in expected} == expected
        assert [each["GROUP_RANK"] for each in ranks] == ["0", "0", "1", "1"]
        assert [each["GROUP_RANK"] for each in variables_by_rank(job, where=[4, 0])] == ["0", "1"]
        assert "OMP_NUM_THREADS" not in variables_by_rank(job, per_host=True)[0]
        monkeypatch.setenv("OMP_NUM_THREADS", "6")
        assert variables_by_rank(job)[0]["OMP_NUM_THREADS"] == "6"


def test_a_killed_ranks_last_prints_are_in_the_log(world):
    program = "import os; print('step 1'); os.kill(os.getpid(), 9)"
    job = world.tm("submit", "--torch", sys.executable, "-c", program).stdout.strip()
    world.tm("wait", job, status=137)
    assert world.tm("logs", job).stdout == "step 1\n"


def test_mpi_that_nobody_joins_is_reported_wherever_it_runs(world):
    warning = "no rank joined an MPI world"
    assert warning in world.tm("run", "-N", 2, "--mpi", "true").stderr
    sweep = world.tm("map", "--mpi", "--tasks-per-item", 1, input="true\ntrue\n")
    assert sweep.stderr.count(warning) == 1
    assert warning in world.tm("wait", world.tm("submit", "--mpi", "true").stdout.strip()).stderr
    with tm.start() as job, pytest.warns(match=warning):
        job.run(["true"], mpi=True)


# Answers TERM as Lightning does.
GRACEFUL = "trap 'exit 0' TERM\n" + WAITING


@pytest.mark.parametrize(
    ("ending", "why"),
    [
        (["kill", "--rank", 1], "it was ended by `tm kill`"),
        (["shrink", "--now", "-w", "node1"], "it was ended, since its host is leaving"),
    ],
)
def test_a_rank_that_is_ended_has_not_finished_though_it_exits_with_0(world, tmp_path, ending, why):
    options = ["-N", 3, "--spares", 1, "--max-restarts", 1]
    job = world.tm("submit", *options, "sh", "-c", GRACEFUL, tmp_path).stdout.strip()
    await_attempt(tmp_path, 0)
    (tmp_path / "finish1").touch()
    world.tm(ending[0], job, *ending[1:])
    assert why in world.tm("wait", job).stderr
    assert [line[-1] for line in world.tm("logs", job).stdout.splitlines()] == ["1", "1"]


def test_a_successor_blames_the_rank_that_exited_first(world, tmp_path):
    job = world.tm("submit", "-N", 2, "--torch", "sh", "-c", WAITING, tmp_path).stdout.strip()
    await_attempt(tmp_path, "")
    pids = [until(lambda at=at: world.record(job)["tasks"][at]["pid"]) for at in (1, 0)]
    mother = faults.mother(job)
    os.kill(mother, signal.SIGSTOP)
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
        until(lambda pid=pid: not psutil.pid_exists(pid))
    os.kill(mother, signal.SIGKILL)
    assert "attempt 1: rank 1 on node1" in world.tm("wait", job, status=137).stderr


@pytest.mark.parametrize("kind", ["--mpi", "--torch"])
def test_one_failed_world_does_not_end_a_sweep(world, kind):
    result = world.tm("map", kind, "--tasks-per-item", 1, input="false\necho next\n", status=1)
    assert result.stdout == "next\n"


def test_only_a_rank_has_the_way_into_its_world(world, tmp_path):
    show = "echo ${PMIX_NAMESPACE:+in}/${OMPI_MCA_ess:+in}/${TM_RESTART_COUNT:-}"
    script = f"{show}; tm run sh -c '{show}'; touch $0/shown; exec sleep 600"
    job = world.tm("submit", "--mpi", "--max-restarts", 0, "sh", "-c", script, tmp_path)
    job = job.stdout.strip()
    until((tmp_path / "shown").exists)
    until(lambda: world.tm("logs", job).stdout == "in/in/0\n//\n")
    assert world.tm("attach", job, "--rank", 0, "--", "sh", "-c", show).stdout == "//0\n"


def test_outside_a_rank_mpis_variables_are_the_users_own(world):
    own = {"PMIX_SYSTEM_TMPDIR": "/scratch", "OMPI_MCA_ess": "env"}
    assert world.tm("run", "printenv", *own, env=own).stdout == "/scratch\nenv\n"


def speak_pmi(*requests):
    """A shell script that sends each, and awaits its answer."""
    return "".join(f"echo {request} >&$PMI_FD; read <&$PMI_FD; " for request in requests)


def test_an_abort_with_256_is_no_success(world):
    script = speak_pmi("cmd=init pmi_version=1 pmi_subversion=1", "cmd=abort exitcode=256")
    assert "MPI_Abort" in world.tm("run", "--mpi", "bash", "-c", script, status=1).stderr


def test_the_rank_that_a_barrier_waits_for_is_named(world):
    script = speak_pmi("cmd=init pmi_version=1 pmi_subversion=1", "cmd=barrier_in")
    command = ["bash", "-c", f"[ $TM_RANK = 1 ] || {{ {script} }}"]
    assert "rank 1 on node1" in world.tm("run", "-N", 3, "--mpi", *command, status=1).stderr
