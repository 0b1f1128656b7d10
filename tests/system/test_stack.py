"""`tm stack` with the real py-spy and gdb, and choosing tasks by rank."""

import os
import shutil
import subprocess
import sys

import psutil
import pytest

import tm
from tests.faults import await_sleepers
from tests.support import PATIENCE, until
from tm._cli.stacks import reading
from tm._cli.stacks.looking import Report

HANGING = """
import os, time
def in_barrier(): print("ready", flush=True); time.sleep(600)
def in_trouble(): print("ready", flush=True); time.sleep(600)
in_trouble() if os.environ["TM_RANK"] == "2" else in_barrier()
"""
NATIVE = """
#include <stdio.h>
#include <sys/ptrace.h>
#include <unistd.h>
void hang_here(void) { puts("ready"); fflush(stdout); for (;;) pause(); }
int main(int argc, char **argv) {
    /* A process can have only one tracer. */
    if (argc > 1 && fork()) { close(1); for (;;) pause(); }
    if (argc > 1) ptrace(PTRACE_TRACEME, 0, 0, 0);
    hang_here();
}
"""
needs_gdb = pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")


def submit(world, size, *command):
    job = world.tm("submit", *command).stdout.strip()
    until(lambda: world.tm("logs", job).stdout.count("ready") == size)
    return job


def blocks(stdout):
    _, *parts = stdout.split("-" * 15 + "\n")
    return dict(zip(map(str.strip, parts[::2]), parts[1::2], strict=True))


@pytest.fixture
def native(tmp_path):
    program = tmp_path / "native"
    subprocess.run(
        ["cc", "-xc", "-", "-o", program], input=NATIVE, text=True, check=True, timeout=60
    )
    return program


def test_the_rank_that_hangs_stands_apart(world):
    wrapper = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, HANGING]
    job = submit(world, 4, "-N", 2, "--slots", 2, *wrapper)
    # Once they are stopped, none can be caught on its way from the print.
    until(lambda: {each["state"] for each in tm.connect(job).processes()} == {"S"})
    found = blocks(world.tm("stack", job).stdout)
    assert list(found) == ["ranks 0-1,3 on node[0-1] (3)", "rank 2 on node1 (1)"]
    assert "in_barrier (<string>:3)" in found["ranks 0-1,3 on node[0-1] (3)"]
    world.tm("suspend", job)
    [(title, text)] = blocks(world.tm("stack", job, "--rank", 2).stdout).items()
    assert title == "rank 2 on node1 (1)" and "in_trouble (<string>:4)" in text
    with tm.connect(job) as connected:
        assert {each["state"] for each in connected.processes()} == {"T"}
        assert len(connected.status()["tasks"]) == 4
    assert "no running task of rank 9" in world.tm("stack", job, "--rank", 9, status=255).stderr


@needs_gdb
def test_a_native_program_is_seen_by_gdb(world, native):
    job = submit(world, 2, "-N", 2, native)
    until(lambda: {each["state"] for each in tm.connect(job).processes()} == {"S"})
    [(title, text)] = blocks(world.tm("stack", job).stdout).items()
    assert title == "ranks 0-1 on node[0-1] (2)" and "  hang_here\n  main\n" in text


@needs_gdb
def test_it_says_what_is_forbidden(world, native):
    job = submit(world, 1, native, "traced")
    assert "! the host forbids looking" in world.tm("stack", job, status=1).stdout


def test_it_says_what_is_missing(world, native, tmp_path):
    (tmp_path / "grep").symlink_to(shutil.which("grep"))
    job = submit(world, 1, native)
    result = world.run(shutil.which("tm"), "stack", job, env={"PATH": str(tmp_path)}, status=1)
    assert "! gdb is missing on the host" in result.stdout


def test_ranks_that_spin_in_one_mpi_call_are_alike():
    def stack(*inner):
        frames = enumerate([*inner, "PMPI_Barrier () from /lib/libmpi.so", "main () at a/b.c:7"])
        text = "Thread 1 (LWP 5):\n" + "".join(f"#{at}  {frame}\n" for at, frame in frames)
        return reading.read([Report("no-spy", ""), Report("native", text)])

    assert stack("poll (fds=...) at poll.c:2") == stack("?? ()", "progress ()")
    assert stack().lines == ("PMPI_Barrier (libmpi.so)", "main (b.c:7)")
    assert "py-spy is missing" in stack().problems[0]


def test_kill_and_ps_know_ranks(world):
    with tm.up(nodes=2) as job:
        first = job.spawn(["sleep", "600"])
        ranks = until(lambda: len(found := job.processes()) == 2 and found)
        assert [(each["host"], each["rank"]) for each in ranks] == [("node0", 0), ("node1", 1)]
        assert world.tm("ps", job.id).stdout.split()[:4] == ["HOST", "TASK", "RANK", "PID"]
        job.spawn(["sleep", "600"], tasks=1)
        until(lambda: len(job.processes()) == 3)
        assert "with --task" in world.tm("kill", job.id, "--rank", 0, status=2).stderr
        world.tm("kill", job.id, "--rank", 1)
        assert "no running task" in world.tm("kill", job.id, "--rank", 1, status=255).stderr
        first.kill()
        assert first.wait()[1].returncode == -15


def test_it_looks_at_a_host_that_is_leaving(world):
    job = submit(world, 2, "-N", 2, sys.executable, "-c", HANGING)
    with world.popen("tm", "shrink", job, "-w", "node1") as shrink:
        until(lambda: tm.connect(job).status()["hosts"][1]["state"] == "leaving")
        assert "in_barrier" in world.tm("stack", job, "--rank", 1).stdout
        assert world.tm("attach", job, "--rank", 1, "--", "printenv", "TM_HOST").stdout == "node1\n"
        world.tm("kill", job)
        shrink.communicate(timeout=PATIENCE)


def test_an_interrupt_continues_what_the_debugger_had_stopped(world, native, tmp_path):
    debugger = tmp_path / "gdb"
    job = submit(world, 1, native)
    with tm.connect(job) as connected:
        [process] = connected.processes()
        debugger.write_text(f"#!/bin/sh\nkill -STOP {process['pid']}; exec sleep 600\n")
        debugger.chmod(0o755)
        path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        with world.popen("tm", "stack", job, env=path) as stack:
            rank = psutil.Process(process["pid"])
            until(lambda: rank.status() == psutil.STATUS_STOPPED)
            stack.terminate()
            stack.communicate(timeout=PATIENCE)
        assert rank.status() != psutil.STATUS_STOPPED


def test_an_interrupt_leaves_stopped_what_was_stopped_before(world, tmp_path):
    (debugger := tmp_path / "gdb").write_text(f"#!/bin/sh\ntouch {tmp_path}/on; exec sleep 600\n")
    debugger.chmod(0o755)
    job = world.tm("submit", "sh", "-c", "sleep 600 & sleep 601").stdout.strip()
    [pid] = [each["pid"] for each in await_sleepers(job, 2) if each["command"] == "sleep 600"]
    (stopped := psutil.Process(pid)).suspend()
    until(lambda: stopped.status() == psutil.STATUS_STOPPED)
    with world.popen("tm", "stack", job, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}) as stack:
        until((tmp_path / "on").exists)
        stack.terminate()
        stack.communicate(timeout=PATIENCE)
    assert stopped.status() == psutil.STATUS_STOPPED
