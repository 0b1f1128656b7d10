"""What tasks leave behind is killed aloud or left running, and a dead client's tasks are ended."""

import os
import signal
import sys

import pytest

import tm
from tests.everyday import STAY, Shell, all_gone, started
from tests.support import NOBODY, PATIENCE, is_alive, until

# For a shell: leaves a process behind, and returns once that has put its pid in the folder $PIDS.
LEAVE = (
    """nohup sh -c 'echo >"$PIDS/$$"; exec sleep 999' >/dev/null 2>&1 & """
    'until test -e "$PIDS/$!"; do sleep 0.01; done'
)


@pytest.fixture
def pids(tmp_path, monkeypatch):
    (folder := tmp_path / "pids").mkdir()
    monkeypatch.setenv("PIDS", str(folder))
    return folder


@pytest.mark.parametrize(
    "words", [["run", "sh", "-c", LEAVE], ["run", "--shell", LEAVE], ["map"]], ids=len
)
def test_a_jobs_end_says_what_it_killed(world, pids, words):
    result = world.tm(words[0], "-N", 2, *words[1:], input=f"{LEAVE}\n" * 2)
    [line] = result.stderr.splitlines()
    assert line.startswith("tm: the job's end killed 2 processes left in the background on node")
    assert [word for word in line.split() if word.startswith("--")] == ["--leave-running"]
    assert all_gone(started(pids, 2))


def test_tm_kill_and_python_say_so_too(world, pids):
    shell = Shell(world)
    assert shell.run("--shell", LEAVE).stderr == ""
    assert "killed 1 process left in the background on node0" in world.tm("kill", shell.id).stderr
    with pytest.warns(UserWarning, match="killed 1 process .* leave_running"), tm.start() as job:
        job.run(LEAVE, shell=True)
    assert all_gone(started(pids, 2))


def test_a_submitted_job_keeps_it_as_its_reason(world, pids):
    job = world.tm("submit", "--shell", LEAVE).stdout.strip()
    assert "killed 1 process left in the background" in world.tm("wait", job).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to change user")
def test_another_users_process_is_named_as_that(world, tmp_path):
    # Without CAP_KILL, root is to another user's process what a user is to one under sudo.
    weak = ["setpriv", "--bounding-set", "-kill", "--inh-caps", "-kill"]
    script = f"""setpriv --reuid {NOBODY} sleep 999 >/dev/null 2>&1 & echo $!
        until grep -q sleep /proc/$!/comm; do sleep 0.01; done"""
    result = world.run(*weak, "tm", "run", "--grace", 600, "sh", "-c", script, status=None)
    os.kill(pid := int(result.stdout), signal.SIGKILL)
    assert f"node0: pid {pid} (sleep 999) is another user's" in result.stderr


def test_tasks_that_are_killed_are_no_leftovers(world, pids):
    job = world.tm("submit", "sh", "-c", f"sleep 999 & {STAY}", pids).stdout.strip()
    started(pids, 1)
    assert "background" not in world.tm("kill", job).stderr


def test_leave_running_outlives_the_job(world, pids):
    assert world.tm("run", "-N", 2, "--leave-running", "--shell", LEAVE).stderr == ""
    assert world.tm("map", "--leave-running", input=LEAVE).stderr == ""
    world.tm("wait", world.tm("submit", "--leave-running", "--shell", LEAVE).stdout.strip())
    with tm.start() as job:
        job.run(LEAVE, shell=True, leave_running=True)
    left = started(pids, 5)
    until(lambda: {process.pid for process in world.processes()} == set(left), "the jobs' ends")
    for pid in left:
        os.kill(pid, signal.SIGKILL)


def test_leave_running_spares_only_its_own_launch(world, pids):
    shell = Shell(world)
    shell.run("--leave-running", "--shell", LEAVE)
    [spared] = started(pids, 1)
    shell.run("--shell", LEAVE)
    assert "killed 1 process" in world.tm("kill", shell.id).stderr
    assert list(filter(is_alive, started(pids, 2))) == [spared]
    os.kill(spared, signal.SIGKILL)


def test_bash_reads_a_redirection_that_sh_takes_for_a_background_job(world, tmp_path):
    line = "sh -c 'echo kept; exit 3' &> log\n"
    world.tm("map", input=line, cwd=tmp_path, status=3)
    assert (tmp_path / "log").read_text() == "kept\n"


FORKER = """
import os, sys, tm
job = tm.connect() if sys.argv[1] == "kept" else tm.start()
job.spawn(["sh", "-c", sys.argv[2], sys.argv[3]])
if not os.fork():
    print(job.run(["echo", "forked"], text=True)[0].stdout, end="", flush=True)
sys.stdin.read()
os._exit(0)
"""


@pytest.mark.parametrize("kind", ["kept", "own"])
def test_the_tasks_of_a_killed_client_end_although_its_fork_lives(world, pids, kind):
    env = {"TM_JOBID": world.up()} if kind == "kept" else {}
    reader, writer = os.pipe()
    with world.popen(
        sys.executable, "-c", FORKER, kind, STAY, pids, stdin=reader, env=env
    ) as client:
        try:
            assert client.stdout.readline() == "forked\n"
            tasks = started(pids, 1)
            client.kill()
            until(lambda: all_gone(tasks), "the task's end")
        finally:
            os.close(reader)
            os.close(writer)


def test_a_forks_exit_leaves_its_parents_connection_alone(world):
    with tm.start() as job:
        launch = job.spawn(["sleep", "999"])
        if not (child := os.fork()):
            job.close()
            os._exit(0)
        os.waitpid(child, 0)
        assert job.run(["true"]).returncode == 0 and launch.poll() is None
        launch.kill()
        assert launch.wait(PATIENCE).returncode == 143
