"""A task's orphans end with it: those that hide where they came from, and a dead sister's."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import tm
from tests import faults
from tests.support import PATIENCE, is_alive, until
from tm._clusters import orphans

SHED = """env -i setsid /bin/sh -c 'trap "" TERM; echo $$ >{}; exec sleep 60'"""


def start(job, script, file):
    job.spawn(["sh", "-c", script.format(SHED.format(file))])
    return int(until(lambda: file.exists() and file.read_text()))


def kill(world, job, pid):
    [task] = [each["task"] for each in job.processes() if each["pid"] == pid]
    world.tm("kill", job.id, "--task", task, "--grace", 0.05)


def test_a_tasks_end_takes_its_own_orphans_and_no_others(world, tmp_path):
    with tm.up() as job:
        orphan = start(job, "({} &); exec sleep 61", tmp_path / "orphan")
        [first] = until(lambda: [p["pid"] for p in job.processes() if p["command"] == "sleep 61"])
        # The TERM to this one's parent makes an orphan of it.
        child = start(job, "{} & wait", tmp_path / "child")
        kill(world, job, child)
        assert is_alive(orphan) and not is_alive(child)
        assert is_alive(first)


def test_a_timeout_takes_it_too(world, tmp_path):
    job = world.up()
    script = f"({SHED.format(tmp_path / 'orphan')} >/dev/null 2>&1 &); sleep 60"
    world.tm("run", "--job", job, "-t", 0.7, "--grace", 0, "sh", "-c", script, status=124)
    assert not is_alive(int((tmp_path / "orphan").read_text()))


def test_a_tasks_group_dies_with_a_sister_and_its_keeper(world):
    job = world.up("-N", 2)
    daemon = psutil.Process(faults.daemons(job)["node1"]["pid"])
    run = world.popen("tm", "run", "--job", job, "-w", "node1", "sh", "-c", "sleep 60 & wait")
    processes = faults.await_sleepers(job, 1)

    def has_lifeline():
        folder = f"/proc/{daemon.pid}/fdinfo"
        with contextlib.suppress(FileNotFoundError):
            flags = [Path(folder, fd).read_text().split()[3] for fd in os.listdir(folder)]
            return sum(bool(int(each, 8) & os.O_ASYNC) for each in flags) == 2

    until(has_lifeline)
    keeper = faults.keeper_of(daemon.pid)
    daemon.suspend()
    keeper.kill()
    until(lambda: not is_alive(keeper.pid))
    daemon.kill()
    until(lambda: not any(is_alive(each["pid"]) for each in processes), patience=20)
    run.communicate(timeout=PATIENCE)


@pytest.mark.parametrize("has_pidfds", [True, False])
def test_a_successor_ends_only_the_very_launchers_that_she_was_told_of(monkeypatch, has_pidfds):
    monkeypatch.setattr(orphans, "_EXIT_PATIENCE", 0.02)
    if not has_pidfds:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as launcher,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as namesake,
    ):
        remembered = orphans.Orphans().remembered([launcher.pid, namesake.pid])
        pid, start = remembered["processes"].pop()
        remembered["processes"].append((pid, start - 1))
        orphans.Orphans(remembered).stop()
        assert launcher.wait(PATIENCE) == -signal.SIGTERM and namesake.poll() is None
