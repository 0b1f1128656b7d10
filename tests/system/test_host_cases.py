"""What is hard on a host: shared files, tight limits, other users, and a scheduler's signals."""

import contextlib
import fcntl
import json
import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

import tm
from tests import faults
from tests.everyday import STAY, Shell, all_gone, started
from tests.support import NOBODY, PATIENCE, as_user, is_alive, until

# A frame's header, in a TLS record.
HEARTBEAT_SIZE = 30
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as another user")


@pytest.fixture(scope="module")
def shell(shared_world):
    return Shell(shared_world, "-N", 4)


def sister_of(job, host):
    daemon = psutil.Process(faults.daemons(job)[host]["pid"])
    return daemon, faults.keeper_of(daemon.pid)


def unread_bytes(process):
    """In its TCP sockets."""
    ports = {(each.laddr.port, each.raddr.port) for each in process.net_connections() if each.raddr}
    rows = [
        line.replace(":", " ").split() for line in Path("/proc/net/tcp").read_text().splitlines()
    ]
    return sum(int(row[7], 16) for row in rows[1:] if (int(row[2], 16), int(row[4], 16)) in ports)


# Output files


def test_a_shared_file_has_every_line_whole(shell, tmp_path):
    shell.run("-n", 8, "--output", tmp_path / "all", "seq", 200_000)
    expected = {str(number): 8 for number in range(1, 200_001)}
    assert Counter((tmp_path / "all").read_text().splitlines()) == expected


def test_an_exit_waits_for_the_shared_files_lock(shell, tmp_path):
    (tmp_path / "pids").mkdir()
    script = 'touch "$0/$$"; echo out; printf unfinished >&2'
    words = ("tm", "run", "--output", tmp_path / "all", "sh", "-c", script)
    with open(tmp_path / "all", "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        client = shell.popen(*words, tmp_path / "pids")
        pids = started(tmp_path / "pids", 4)
        until(lambda: all_gone(pids))
        assert shell.run("echo", "responsive").stdout == "responsive\n" * 4
        assert client.poll() is None and (tmp_path / "all").read_text() == ""
    assert (client.communicate(timeout=PATIENCE), client.returncode) == (("", ""), 0)
    assert (tmp_path / "all").read_text().replace("out\n", "") == "unfinished" * 4
    assert (tmp_path / "all").read_text().count("out\n") == 4


@pytest.mark.parametrize("command", [["echo", "lost"], ["yes"]])
def test_a_shared_file_that_cannot_be_written_fails_the_task(shell, command):
    result = shell.run("--output", "/dev/full", *command, status=None)
    assert result.returncode and "cannot write /dev/full: No space left" in result.stderr


@pytest.mark.parametrize("name", ["{rank}.txt", "all.txt"])
def test_the_folders_of_an_output_file_are_made(shell, tmp_path, name):
    shell.run("--output", f"logs/deep/{name}", "printenv", "TM_RANK", cwd=tmp_path)
    text = "".join(path.read_text() for path in (tmp_path / "logs/deep").iterdir())
    assert sorted(text.split()) == ["0", "1", "2", "3"]


# Starting and ending tasks


@pytest.mark.parametrize("command", ["./orphaned", "orphaned"])
def test_a_missing_interpreter_is_named(shell, tmp_path, command):
    (tmp_path / "orphaned").write_text("#! /no/such/python -u\n")
    (tmp_path / "orphaned").chmod(0o755)
    env = {"PATH": f"{os.environ['PATH']}:{tmp_path}"}
    result = shell.run(command, cwd=tmp_path, env=env, status=127)
    assert "its interpreter /no/such/python: No such file" in result.stderr


def test_a_task_ignores_no_signal_of_the_c_librarys_own(shell):
    for export in ("all", "none"):
        shown = shell.run("-n", 1, "--export", export, "grep", "SigIgn", "/proc/self/status").stdout
        assert not int(shown.split()[1], 16) >> 31


def test_a_command_that_ended_before_the_interrupt_reached_it_is_done(shell, tmp_path):
    (tmp_path / "pids").mkdir()
    os.mkfifo(tmp_path / "gate")
    (tmp_path / "list").write_text("touch pids/$$; read line <gate\n")
    daemon, _ = sister_of(shell.id, "node2")
    words = ("tm", "map", "-w", "node2", "--joblog", "log", "list")
    with shell.popen(*words, cwd=tmp_path) as client:
        pids = started(tmp_path / "pids", 1)
        with faults.frozen(daemon.pid):
            client.send_signal(signal.SIGTERM)
            until(lambda: unread_bytes(daemon) > HEARTBEAT_SIZE, "the order to end it")
            (tmp_path / "gate").write_text("go\n")
            until(lambda: all_gone(pids))
        client.communicate(timeout=PATIENCE)
    [entry] = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert (entry["returncode"], entry.get("error")) == (0, None)


@as_root
def test_another_users_process_is_named_without_a_wait(world, tmp_path):
    become = f"setpriv --reuid {NOBODY} sleep 999 >/dev/null 2>&1 & echo $! >pid"
    script = f"{become}; until grep -q 'Uid:.{NOBODY}' /proc/$!/status; do sleep 0.01; done"
    # Without CAP_KILL, root is like any user whose task has used sudo. The grace outlasts the test.
    unable = ("setpriv", "--bounding-set", "-kill")
    job = world.run(*unable, "tm", "up").stdout.strip()
    world.tm("run", "--job", job, "--shell", script, cwd=tmp_path)
    pid = int((tmp_path / "pid").read_text())
    try:
        said = world.tm("kill", job, "--grace", 1000, status=None).stderr
        assert str(pid) in said and "another user" in said
        until(lambda: [process.pid for process in world.processes()] == [pid], "the job's end")
    finally:
        os.kill(pid, signal.SIGKILL)


# Limits


def test_a_job_works_with_few_descriptors(world):
    assert world.sh("ulimit -n 32; tm run -N 8 echo ok").stdout == "ok\n" * 8


@pytest.fixture
def refusal(world):
    """What a command says when it runs as a user who may have only so many processes."""
    # The limit counts all of a user's processes, also those of tests in other PID namespaces.
    taken = {each.info["uids"].real for each in psutil.process_iter(["uids"]) if each.info["uids"]}
    user = random.choice([uid for uid in range(50_000, 60_000) if uid not in taken])
    for folder in (world.home.parent, world.temporary):
        os.chown(folder, user, user)
    become = as_user(user)

    def run(limit, command):
        script = f"ulimit -u {limit}; exec {command}"
        return world.run(*become, "bash", "-c", script, cwd="/", status=255).stderr.splitlines()

    return run


@as_root
def test_a_job_with_too_few_processes_names_the_limit(refusal):
    lines = refusal(13, "tm run -N 8 true")
    reasons = [line for line in lines if "tasks failed" not in line]
    assert reasons and all("ulimit -u" in line for line in reasons)
    # Each of these runs out at another of the first forks and threads.
    for limit, command in [(1, "up"), (2, "up"), (3, "up"), (2, "run true"), (4, "run true")]:
        [line] = refusal(limit, f"tm {command}")
        assert "ulimit -u" in line


# A scheduler's signals


def test_a_sister_outlives_the_signals_that_are_meant_for_tasks(shell):
    numbers = [signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT]
    numbers += [signal.SIGALRM, signal.SIGXCPU, signal.SIGTSTP, signal.SIGPIPE, signal.SIGRTMIN]
    processes = sister_of(shell.id, "node3")
    for process in processes:
        for number in numbers:
            process.send_signal(number)
    assert shell.run("echo", "ok").stdout == "ok\n" * 4
    assert all(process.status() != psutil.STATUS_STOPPED for process in processes)
    assert all(is_alive(process.pid) for process in processes)


@pytest.mark.parametrize("which", [0, 1], ids=["daemon", "keeper"])
def test_term_to_a_sister_leaves_its_tasks_time_for_their_handlers(world, tmp_path, which):
    script = f"trap 'sleep 0.1; echo saved; exit 3' TERM; sh -c '{STAY}' \"$0\" & wait"
    with tm.start(nodes=2) as job:
        launch = job.spawn(["sh", "-c", script, tmp_path], hosts="node1", text=True)
        started(tmp_path, 1)
        sister_of(job.id, "node1")[which].terminate()
        [task] = launch.wait(PATIENCE)
        assert (task.stdout, task.returncode) == ("saved\n", 3)
        until(lambda: faults.lost_hosts(job.id) == {"node1"})
        assert job.run(["true"], hosts="node0")[0].returncode == 0


def test_a_job_survives_a_suspension_of_all_its_processes(world):
    job = world.up("-N", 3, "--fanout", 1, "--host-timeout", 1)
    world.tm("run", "--job", job, "true")
    sisters = [sister_of(job, f"node{index}") for index in range(3)]
    with contextlib.ExitStack() as stack:
        # A keeper that sees its daemon stop begins to count.
        for process in [daemon for daemon, _ in sisters] + world.processes():
            stack.enter_context(faults.frozen(process.pid))
        # It must outlast every patience that a host timeout of 1 s gives.
        time.sleep(4.5)
    assert world.tm("run", "--job", job, "echo", "ok").stdout == "ok\n" * 3
