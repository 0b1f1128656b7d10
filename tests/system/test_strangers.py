"""Processes that are near a job, and are not the job's, get no signal."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

import tm
from tests.support import is_alive, until
from tm._native import sister

# As a login script does: one child stays, and the other's child is orphaned when told to be.
LOGIN = """#!/bin/sh
cd {folder}
sleep 60 >/dev/null 2>&1 & echo $! >child
sh -c 'sleep 60 & echo $! >orphan; exec timeout 60 cat fifo' >/dev/null 2>&1 & echo $! >parent
exec {sister} "$@"
"""


@pytest.mark.parametrize("end", ["tm kill", "KILL to the sister", "KILL to the launcher"])
def test_what_a_sister_inherits_by_exec_is_left_alone(world, tmp_path, end):
    os.mkfifo(tmp_path / "fifo")
    (login := tmp_path / "login").write_text(LOGIN.format(folder=tmp_path, sister=sister.PATH))
    login.chmod(0o755)
    job = world.up("--sister", login)
    (tmp_path / "fifo").write_text("")
    child, orphan, parent = (int((tmp_path / n).read_text()) for n in ("child", "orphan", "parent"))
    try:
        until(lambda: not is_alive(parent))
        daemon = int(world.tm("run", "--job", job, "sh", "-c", "echo $PPID").stdout)
        if end == "KILL to the sister":
            os.kill(daemon, signal.SIGKILL)
        elif end == "KILL to the launcher":
            launcher = psutil.Process(child).parent()
            assert launcher in psutil.Process(daemon).parents()
            launcher.kill()
        world.tm("kill", job, status=None)
        until(lambda: not world.on_hosts())
        assert is_alive(child) and is_alive(orphan)
    finally:
        for pid in filter(is_alive, (child, orphan)):
            os.kill(pid, signal.SIGKILL)


def test_a_pid_from_another_namespace_is_refused(world):
    nested = ["unshare", "-pf", "--mount-proc"]
    if world.run(*nested, "true", status=None).returncode:
        pytest.skip("needs to make a PID namespace")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as namesake, tm.up() as job:
        script = f"import tm\ntry: tm.tm_attach({namesake.pid}, {job.id!r})\n"
        script += "except tm.TMError as error: print(error)"
        assert "PID namespace" in world.run(*nested, sys.executable, "-c", script).stdout
        job.kill()
        assert namesake.poll() is None
