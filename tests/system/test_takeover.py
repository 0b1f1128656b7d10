"""A kept job outlives mother superior."""

import contextlib
import os
import signal
import sys

import psutil
import pytest

import tm
from tests import faults
from tests.support import PATIENCE, is_alive, until
from tm._records import open_registry

TREE = ("-N", 5, "--fanout", 2)
# Notes its start in the folder $0, counts until told to stop, and exits with its rank.
COUNTING = """
echo $TM_RANK >> "$0/starts"
lines=0
until [ -e "$0/stop" ]; do seq $((lines + 1)) $((lines += 500)); sleep 0.03; done
echo $lines > "$0/count$TM_RANK"
exit $TM_RANK
"""
GATED = 'echo before; until [ -e "$0" ]; do sleep 0.02; done; '


def kill_both(world, job):
    """Her keeper too. Until the next tm command, the job then has no mother superior."""
    mother = psutil.Process(faults.mother(job))
    keeper = faults.keeper_of(mother.pid)
    for process in (keeper, mother):
        process.kill()
    until(lambda: not is_alive(mother.pid) and not is_alive(keeper.pid))


def await_log(world, job, text):
    until(lambda: world.tm("logs", job).stdout == text, f"the log to be {text!r}")


def test_killed_again_and_again_she_loses_and_doubles_nothing(world, tmp_path):
    job = world.tm("submit", *TREE, "-l", "bash", "-c", COUNTING, tmp_path).stdout.strip()
    followed = tmp_path / "followed"
    with open(followed, "w") as file:
        follower = world.popen("tm", "logs", "-f", job, stdout=file)
    waiter = world.popen("tm", "wait", job)
    for _ in range(4):
        size = followed.stat().st_size
        until(lambda size=size: followed.stat().st_size > size)
        faults.replace_mother(world, job)
    (tmp_path / "stop").touch()
    waiter.communicate(timeout=PATIENCE)
    follower.communicate(timeout=PATIENCE)
    assert waiter.returncode == 4
    assert sorted((tmp_path / "starts").read_text().split()) == list("01234")
    assert [task["returncode"] for task in world.record(job)["tasks"]] == [0, 1, 2, 3, 4]
    for text in (followed.read_text(), world.tm("logs", job).stdout):
        lines = [line.split(": ") for line in text.splitlines()]
        for rank in range(5):
            count = int((tmp_path / f"count{rank}").read_text())
            assert [int(n) for host, n in lines if host == f"node{rank}"] == [*range(1, count + 1)]
    assert not (world.home / "jobs" / job / "checkpoints").exists()


def test_any_command_revives_a_job_that_has_ended_meanwhile(world, tmp_path):
    # Far more than a task's credit, so it is written only if the hosts keep it.
    script = GATED + 'seq 1000000; touch "$0$TM_RANK"; exit $((TM_RANK + 3))'
    job = world.tm("submit", "-N", 2, "sh", "-c", script, gate := tmp_path / "gate").stdout.strip()
    await_log(world, job, 2 * "before\n")
    kill_both(world, job)
    gate.touch()
    until(lambda: (tmp_path / "gate0").exists() and (tmp_path / "gate1").exists())
    lines = world.tm("logs", job, "--rank", 1).stdout.split()
    assert lines == ["before", *map(str, range(1, 1_000_001))]
    world.tm("wait", job, status=4)
    assert [task["returncode"] for task in world.record(job)["tasks"]] == [3, 4]


def test_of_many_who_revive_at_once_one_leads(world):
    job = world.tm("submit", "-N", 3, "sleep", 999).stdout.strip()
    before = faults.await_sleepers(job, 3)
    kill_both(world, job)
    commands = [world.popen("tm", "run", "--job", job, "-n", 1, "echo", "up") for _ in range(3)]
    assert [each.communicate(timeout=PATIENCE) for each in commands] == 3 * [("up\n", "")]
    assert (world.home / "jobs" / job / "term").read_text() == "64\n"
    until(
        lambda: (
            sum("--take-over" in (each.info["cmdline"] or ()) for each in world.processes()) == 2
        )
    )
    assert [each["pid"] for each in faults.processes(world, job)] == [p["pid"] for p in before]


def test_an_old_mother_superior_who_comes_back_steps_down(world):
    job = world.tm("submit", "-N", 2, "sleep", 999).stdout.strip()
    before = faults.await_sleepers(job, 2)
    old = psutil.Process(faults.mother(job))
    with faults.frozen(faults.keeper_of(old.pid).pid), faults.frozen(old.pid):
        # As another machine sees the lease of one that sleeps.
        lease = world.home / "jobs" / job / "lease"
        lease.write_text("elsewhere 1 1 x\n")
        os.utime(lease, (0, lease.stat().st_mtime - 100))
        open_registry().find(job)
        until(lambda: faults.recorded_mother(world, job) != old.pid)
    until(lambda: not is_alive(old.pid))
    assert [each["pid"] for each in faults.processes(world, job)] == [p["pid"] for p in before]


def test_a_mother_superior_who_stays_frozen_is_replaced(world):
    job = world.up("-N", 2, "--host-timeout", 3)
    with tm.connect(job) as joined, faults.frozen(old := faults.mother(job)):
        assert len(joined.processes()) == 0
        assert faults.mother(job) != old and not faults.lost_hosts(job)


def test_if_nobody_returns_the_sisters_clean_up(world):
    options = ("--orphan-timeout", 2, "--host-timeout", 1)
    job = world.tm("submit", *TREE, *options, "sleep", 999).stdout.strip()
    faults.await_sleepers(job, 5)
    kill_both(world, job)
    world.assert_clean()
    world.tm("wait", job, status=255)
    assert world.record(job)["state"] == "lost"


def test_only_a_kept_job_takes_an_orphan_timeout(world):
    with pytest.raises(tm.UsageError, match="ends with its owner"):
        tm.start(orphan_timeout=5)
    assert "orphan timeout" in world.tm("up", "--orphan-timeout", -1, status=2).stderr


def test_tm_calls_carry_on_and_start_nothing_twice(world, tmp_path):
    job = world.up(*TREE)
    tm.tm_init(job)
    try:
        tm.tm_poll(tm.tm_publish("name", b"value"))
        script = f"cd {tmp_path}; echo $TM_TASK >>starts; until [ -e go ]; do sleep .02; done"
        script += "; exit 7"
        (tmp_path / "starts").touch()
        first = tm.tm_poll(tm.tm_spawn_multi(["sh", "-c", script], None, range(5))).value
        obit = tm.tm_obit_multi(first)
        # She has sent the spawn on, and dies while a host has yet to answer it.
        with faults.frozen(faults.daemons(job)["node4"]["pid"]):
            spawn = tm.tm_spawn_multi(["sh", "-c", script], None, range(5))
            until(lambda: (tmp_path / "starts").read_text().count("\n") == 9)
            faults.replace_mother(world, job)
        second = tm.tm_poll(spawn)
        (tmp_path / "go").touch()
        assert tm.tm_poll(obit).value == 5 * [7]
        started = [part.value for part in second.parts if not part.error]
        assert tm.tm_poll(tm.tm_obit_multi(started)).value == len(started) * [7]
        assert sorted(map(int, (tmp_path / "starts").read_text().split())) == [*first, *started]
        assert tm.tm_poll(tm.tm_subscribe(0, "name")).value == b"value"
        assert tm.tm_poll(tm.tm_spawn(["true"], None, 0)).value > max(started)
    finally:
        tm.tm_finalize()


INSIDE = """
import tm
tm.tm_init()
script = 'until [ -e "$0" ]; do sleep 0.02; done; exit 5'
task = tm.tm_poll(tm.tm_spawn(["sh", "-c", script, {gate!r}], None, 1))
obit = tm.tm_obit(task.value)
print("waiting", flush=True)
print(tm.tm_poll(obit).value)
"""


def test_a_tasks_own_calls_carry_on(world, tmp_path):
    script = INSIDE.format(gate=str(tmp_path / "gate"))
    job = world.tm("submit", "-N", 2, "-n", 1, sys.executable, "-c", script).stdout.strip()
    await_log(world, job, "waiting\n")
    faults.replace_mother(world, job)
    (tmp_path / "gate").touch()
    world.tm("wait", job)
    assert world.tm("logs", job).stdout == "waiting\n5\n"


def test_a_run_ends_with_255_and_no_task_left(world):
    job = world.tm("submit", "-N", 2, "sleep", 999).stdout.strip()
    submitted = [each["pid"] for each in faults.await_sleepers(job, 2)]
    run = world.popen("tm", "run", "--job", job, "sleep", 999)
    everyone = faults.await_sleepers(job, 4)
    faults.replace_mother(world, job)
    assert "mother superior was replaced" in run.communicate(timeout=PATIENCE)[1]
    assert run.returncode == 255
    assert [each["pid"] for each in everyone if is_alive(each["pid"])] == submitted


def test_a_sweep_ends_with_255_and_its_resume_skips_all_that_had_finished(world, tmp_path):
    job = world.up("-N", 2, "--slots", 2)
    # The first four print, wait, and finish while there is no mother superior.
    line = "echo {0}; touch begun{0}; until [ -e go ]; do sleep 0.02; done; echo {0} | tee -a ran\n"
    (tmp_path / "lines").write_text("".join(map(line.format, range(10))))
    words = ("map", "--job", job, "--joblog", "log", "lines")
    sweep = world.popen("tm", *words, cwd=tmp_path)
    until(lambda: len(list(tmp_path.glob("begun*"))) == 4)
    with faults.frozen(sweep.pid):
        kill_both(world, job)
        (tmp_path / "go").touch()
        ran = tmp_path / "ran"
        until(lambda: not any(each.info["name"] in ("sh", "tee") for each in world.processes()))
    out, err = sweep.communicate(timeout=PATIENCE)
    assert sweep.returncode == 255 and "mother superior was replaced" in err
    out += world.tm(*words, "--resume", cwd=tmp_path).stdout
    assert sorted(ran.read_text().split()) == list("0123456789")
    assert sorted(out.split()) == sorted(2 * "0123456789")


def test_suspension_survives(world):
    job = world.tm("submit", "-N", 2, "sleep", 999).stdout.strip()
    faults.await_sleepers(job, 2)
    world.tm("suspend", job)
    faults.replace_mother(world, job)
    assert world.record(job)["state"] == "suspended"
    assert "is suspended" in world.tm("run", "--job", job, "true", status=255).stderr
    world.tm("resume", job)
    until(lambda: {each["state"] for each in faults.processes(world, job)} == {"S"})


def test_a_timeout_survives(world):
    job = world.tm("submit", "-N", 2, "-t", 2, "sleep", 999).stdout.strip()
    faults.replace_mother(world, job)
    assert "timed out" in world.tm("wait", job, status=124).stderr


def test_a_failure_in_her_absence_still_ends_the_others(world, tmp_path):
    script = GATED + '[ $TM_RANK = 1 ] && touch "$0.failed" && exit 3; exec sleep 999'
    words = ("--fail-fast", "sh", "-c", script, gate := tmp_path / "gate")
    job = world.tm("submit", "-N", 3, *words).stdout.strip()
    await_log(world, job, 3 * "before\n")
    kill_both(world, job)
    gate.touch()
    until((tmp_path / "gate.failed").exists)
    assert "rank 1 on node1: exited with status 3" in world.tm("wait", job, status=3).stderr


def test_a_kill_that_she_did_not_live_to_finish_is_finished(world, tmp_path):
    script = f"trap 'touch {tmp_path}/warned' TERM; echo ready; while :; do sleep 0.05; done"
    job = world.tm("submit", "-N", 2, "sh", "-c", script).stdout.strip()
    await_log(world, job, 2 * "ready\n")
    kill = world.popen("tm", "kill", job, "--grace", 1)
    until((tmp_path / "warned").exists)
    kill.kill()
    with contextlib.suppress(ProcessLookupError):
        os.kill(faults.recorded_mother(world, job), signal.SIGKILL)
    kill.communicate()
    world.tm("wait", job, status=143)
    assert world.record(job)["state"] == "killed"


# Speaks PMI-1: puts a value before each barrier, and checks everyone's after it.
BARRIERS = """
import os
pmi = open(int(os.environ["PMI_FD"]), "r+b", buffering=0)
def ask(line):
    pmi.write(line.encode() + b"\\n")
    return pmi.readline().decode()
rank, size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
turn = 0
while True:
    turn += 1
    ask(f"cmd=put key={{turn}}-{{rank}} value={{int(os.path.exists({stop!r}))}}")
    ask("cmd=barrier_in")
    values = [ask(f"cmd=get key={{turn}}-{{other}}") for other in range(size)]
    assert all("rc=0" in value for value in values), values
    if not rank and turn % 50 == 0:
        print(turn, flush=True)
    if any("value=1" in value for value in values):
        break
"""


def test_mpi_barriers_survive(world, tmp_path):
    script = BARRIERS.format(stop=str(tmp_path / "stop"))
    job = world.tm("submit", *TREE, "--mpi", *faults.python(script)).stdout.strip()
    log = world.home / "jobs" / job / "log.bin"
    for _ in range(4):
        until(lambda size=log.stat().st_size: log.stat().st_size > size)  # noqa: B008
        faults.replace_mother(world, job)
    (tmp_path / "stop").touch()
    world.tm("wait", job)


def test_a_job_that_has_grown_is_taken_over_whole(world):
    job = world.up("-N", 2)
    world.tm("grow", job, "-N", 2)
    world.tm("shrink", job, "-w", "node1")
    faults.replace_mother(world, job)
    said = world.tm("run", "--job", job, "printenv", "TM_HOST", "TM_NUM_HOSTS").stdout
    assert sorted(said.split()) == ["4", "4", "4", "node0", "node2", "node3"]
    world.tm("grow", job, "-w", "node1")
    assert {host["state"] for host in faults.daemons(job).values()} == {"up"}


def test_a_grow_that_she_did_not_live_to_answer_is_not_done_twice(world):
    job = world.up("-N", 1)
    hosts = world.home / "jobs" / job / "hosts.json"
    # The first host is to link the new one, so the call stays unanswered.
    with faults.frozen(faults.daemons(job)["node0"]["pid"]):
        grow = world.popen("tm", "grow", job, "-N", 1)
        until(lambda: b"node1" in hosts.with_name("checkpoints").read_bytes())
        faults.replace_mother(world, job)
    assert grow.communicate(timeout=PATIENCE) and grow.returncode == 0
    assert list(faults.daemons(job)) == ["node0", "node1"]


def test_a_rank_that_tm_kill_hit_starts_again_though_she_dies_first(world, tmp_path):
    script = """
        [ $TM_RESTART_COUNT = 1 ] && exec echo again
        trap 'touch told; until [ -e go ]; do sleep 0.02; done; touch gone; exit 0' TERM
        echo ready; while :; do sleep 0.02; done
    """
    options = ("-N", 1, "--max-restarts", 1, "--grace", 60, "-C", tmp_path)
    job = world.tm("submit", *options, "sh", "-c", script).stdout.strip()
    await_log(world, job, "ready\n")
    kill = world.popen("tm", "kill", job, "--rank", 0)
    until((tmp_path / "told").exists)
    kill.kill()
    kill.communicate()
    kill_both(world, job)
    (tmp_path / "go").touch()
    until((tmp_path / "gone").exists)
    assert "ended by `tm kill`" in world.tm("wait", job).stderr
    assert world.tm("logs", job).stdout == "ready\nagain\n"


def test_a_sweep_after_a_takeover_keeps_off_the_hosts_that_have_gone(world, tmp_path):
    job = world.up("-N", 3)
    world.tm("shrink", job, "-w", "node1")
    os.kill(faults.daemons(job)["node2"]["pid"], signal.SIGKILL)
    until(lambda: '"lost"' in (world.home / "jobs" / job / "hosts.json").read_text())
    faults.replace_mother(world, job)
    (tmp_path / "lines").write_text(6 * "echo $TM_HOST\n")
    assert world.tm("map", "--job", job, tmp_path / "lines").stdout == 6 * "node0\n"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_the_submitted_launch_keeps_its_cpus(world):
    script = "grep Cpus_allowed_list /proc/self/status"
    words = ("-N", 1, "--cpus-per-task", 1, "sh", "-c", f"{script}; sleep 999")
    job = world.tm("submit", *words).stdout.strip()
    taken = until(lambda: world.tm("logs", job).stdout)
    faults.replace_mother(world, job)
    assert world.tm("run", "--job", job, "--cpus-per-task", 1, "sh", "-c", script).stdout != taken


def test_killed_as_she_clears_up_she_leaves_the_jobs_result_as_it_was(world, tmp_path):
    gate = tmp_path / "gate"
    job = world.tm("submit", "-N", 2, "sh", "-c", GATED + "exit 3", gate).stdout.strip()
    daemons = [host["pid"] for host in faults.daemons(job).values()]
    # A successor waits for the parent of the sisters' keepers before she records the end.
    faults.replace_mother(world, job)
    with faults.frozen(faults.keeper_of(faults.keeper_of(daemons[0]).pid).pid):
        gate.touch()
        until(lambda: not any(map(is_alive, daemons)))
        faults.replace_mother(world, job)
    assert "exited with status 3" in world.tm("wait", job, status=3).stderr
    record = world.record(job)
    assert record["state"] == "failed" and "lost" not in {host["state"] for host in record["hosts"]}


def test_a_successor_who_cannot_take_the_record_says_why(world):
    job = world.up("-N", 1)
    folder = world.home / "jobs" / job
    (folder / "term").unlink()
    (folder / "term").mkdir()
    os.kill(faults.recorded_mother(world, job), signal.SIGKILL)
    until(lambda: "cannot take the job over: cannot lock" in (folder / "errors").read_text())
    (folder / "term").rmdir()
    assert world.tm("run", "--job", job, "echo", "up").stdout == "up\n"
