"""A task that is stuck before its exec, or on its output file, holds up nothing else."""

import fcntl
import os
import resource
import subprocess

import psutil
import pytest

from tests import faults
from tests.everyday import Shell
from tests.support import PATIENCE, until


@pytest.fixture(scope="module")
def shell(shared_world):
    return Shell(shared_world, "--slots", 4)


def sister_of(shell):
    return psutil.Process(faults.daemons(shell.id)["node0"]["pid"])


def test_a_task_stuck_before_exec_holds_no_other_tasks_stdin(shell, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    reader = shell.popen("tm", "run", "-n", 1, "sh", "-c", "echo; cat", stdin=subprocess.PIPE)
    reader.stdout.readline()
    stuck = shell.popen("tm", "run", "-n", 1, "--output", fifo, "echo", "through")
    until(lambda: len(sister_of(shell).children()) == 2)
    assert reader.communicate("all", timeout=PATIENCE) == ("all", "")
    assert fifo.read_text() == "through\n"
    assert stuck.communicate(timeout=PATIENCE) == ("", "")


def test_a_readers_lock_holds_only_that_files_tasks(shell, tmp_path):
    (locked := tmp_path / "locked").touch()
    with locked.open() as reader:
        fcntl.lockf(reader, fcntl.LOCK_SH)
        script = f"echo waited; touch {tmp_path}/printed"
        waiting = shell.popen("tm", "run", "-n", 2, "--output", locked, "sh", "-c", script)
        until((tmp_path / "printed").exists)
        shell.run("-n", 2, "--output", tmp_path / "free", "echo", "free")
        assert (tmp_path / "free").read_text() == "free\n" * 2
        assert waiting.poll() is None and not locked.stat().st_size
    assert waiting.communicate(timeout=PATIENCE) == ("", "")
    assert locked.read_text() == "waited\n" * 2


def test_a_lock_neither_outlasts_a_timeout_nor_costs_output(shell, tmp_path):
    (locked := tmp_path / "locked").touch()
    with locked.open() as reader:
        fcntl.lockf(reader, fcntl.LOCK_SH)
        options = ["-n", 2, "-t", 0.5, "--grace", 0, "--output", locked]
        result = shell.run(*options, "sh", "-c", "echo last; sleep 60", status=124)
    assert "without a lock" in result.stderr
    assert locked.read_text() == "last\n" * 2


def test_a_host_without_threads_goes_on(world, tmp_path):
    shell = Shell(world, "--slots", 2)
    sister = sister_of(shell)
    # A thread's stack needs new address space, which a task's start does not.
    shell.run("-n", 2, "true")
    unlimited = sister.rlimit(resource.RLIMIT_AS)
    sister.rlimit(resource.RLIMIT_AS, (sister.memory_info().vms + (200 << 10), unlimited[1]))
    script = f"echo line; touch {tmp_path}/printed"
    # The limit would pass to the tasks, had `ulimit` not made the caller's a different one.
    waiting = shell.popen(
        *("sh", "-c", 'ulimit -Sv 100000000; exec "$@"', "sh"),
        *("tm", "run", "-n", 2, "--output", tmp_path / "out", "sh", "-c", script),
    )
    until((tmp_path / "printed").exists)
    assert shell.sh("ulimit -Sv 100000000; tm run -n 1 echo other").stdout == "other\n"
    assert sister.num_threads() == 1 and waiting.poll() is None
    sister.rlimit(resource.RLIMIT_AS, unlimited)
    assert waiting.communicate(timeout=PATIENCE) == ("", "")
    assert (tmp_path / "out").read_text() == "line\n" * 2


def test_a_task_stuck_before_exec_costs_no_other_task_its_term(world, tmp_path):
    shell = Shell(world, "--slots", 2)
    os.mkfifo(tmp_path / "0")
    script = "trap 'echo saved; exit' TERM; echo up; sleep 60 & wait"
    run = shell.popen("tm", "run", "-n", 2, "--output", tmp_path / "{rank}", "sh", "-c", script)
    out = tmp_path / "1"
    until(lambda: out.exists() and out.read_text())
    kill = world.popen("tm", "kill", shell.id, "--grace", 600)
    until(lambda: out.read_text() == "up\nsaved\n", patience=20)
    assert (tmp_path / "0").read_text() == ""
    for each in (kill, run):
        each.communicate(timeout=PATIENCE)
