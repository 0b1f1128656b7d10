"""`tm kill`: whatever a task starts, it ends, and meanwhile says what is left."""

import contextlib
import ctypes
import os
import re
import shlex
import signal

import psutil
import pytest

import tm
from tests import faults
from tests.support import PATIENCE, is_alive, until
from tm._client import sockets

# Longer than any test may take, so a kill that returns has not waited for it.
ENDLESS = 600
PTRACE_SEIZE, PTRACE_O_TRACEEXIT, PTRACE_DETACH = 0x4206, 0x40, 17
PTRACE_INTERRUPT = 0x4207
PR_SET_PTRACER = 0x59616D61


def in_python(source):
    return shlex.join(faults.python(source))


SLEEP = "os.execvp('sleep', ['sleep', '999'])"
# Each comes to run one `sleep`, and obeys TERM.
ESCAPES = {
    "child": "sleep 999 & wait",
    "new group": in_python(f"import os; os.setpgid(0, 0); {SLEEP}") + " & wait",
    "new session": "setsid sleep 999 & wait",
    "double fork": "(setsid sleep 999 &)",
    "no environment": "(env -i /bin/sh -c 'exec sleep 999' &)",
    "started by a thread": in_python(
        "import subprocess, threading\n"
        "threading.Thread(target=subprocess.run, args=(['sleep', '999'],)).start()"
    ),
    "first thread gone": in_python(
        "import ctypes, subprocess, threading\n"
        "threading.Thread(target=subprocess.run, args=(['sleep', '999'],)).start()\n"
        "ctypes.CDLL(None).pthread_exit(0)"
    ),
}
# It moves to a new pid and session for two minutes, which is longer than any test waits.
HOPPER = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
open(sys.argv[1], "w").close()
deadline = time.monotonic() + 120
while time.monotonic() < deadline and not os.fork():
    os.setsid()
os._exit(0)
"""


def submit(world, script, *options):
    return world.tm("submit", *options, "sh", "-c", script).stdout.strip()


def spawn(job, script):
    tm.tm_init(job)
    try:
        return tm.tm_poll(tm.tm_spawn(["sh", "-c", script], None, 0)).value
    finally:
        tm.tm_finalize()


@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
def test_term_reaches_every_kind_of_child(world, stopped):
    job = world.up()
    for script in [*ESCAPES.values(), "(env -i setsid /bin/sh -c 'exec sleep 999' &)"]:
        spawn(job, script)
    found = faults.await_sleepers(job, len(ESCAPES) + 1)
    for each in found if stopped else ():
        with contextlib.suppress(ProcessLookupError):
            os.kill(each["pid"], signal.SIGSTOP)
    world.tm("kill", job, "--grace", ENDLESS)
    assert not [each for each in found if is_alive(each["pid"])]
    assert not world.on_hosts()


def test_one_task_is_ended_with_all_its_children(world):
    with tm.up() as job:
        bystander = spawn(job.id, "sleep 999 & wait")
        for name, script in ESCAPES.items():
            task = spawn(job.id, script)
            faults.await_sleepers(job.id, 2)
            world.tm("kill", job.id, "--task", task, "--grace", ENDLESS)
            assert [each["task"] for each in job.processes()] == [bystander, bystander], name


@pytest.mark.parametrize("whole_job", [True, False], ids=["job", "task"])
def test_kill_catches_processes_that_keep_forking(world, tmp_path, whole_job):
    job = world.up()
    begun = tmp_path / "begun"
    forker = "trap '' TERM; for _ in $(seq 5000); do setsid sleep 999 & sleep 0.02; done"
    task = spawn(job, f"{in_python(HOPPER)} {begun}; {forker}")
    until(begun.exists)
    faults.await_sleepers(job, 3)
    world.tm("kill", job, "--grace", 0.1, *(() if whole_job else ("--task", task)))
    if whole_job:
        assert not world.on_hosts()
    else:
        assert [faults.processes(world, job) for _ in range(3)] == [[], [], []]


def test_a_handler_gets_one_term_and_time_to_clean_up(world):
    script = "trap 'echo term; sleep 0.3 && echo saved; exit 0' TERM; sleep 999 & wait"
    job = submit(world, script, "-N", 2, "--grace", ENDLESS)
    faults.await_sleepers(job, 2)
    world.tm("kill", job)
    assert sorted(world.tm("logs", job).stdout.split()) == ["saved", "saved", "term", "term"]
    assert world.tm("wait", job, status=143).stderr.startswith(f"tm: job {job} killed")
    assert world.tm("kill", job).stderr == ""
    assert world.tm("kill", job, "--task", 1).stderr == ""
    assert "has ended" in world.tm("kill", job, "--signal", "USR1", status=255).stderr


def test_a_slow_kill_says_what_is_left_and_a_second_hastens_it(world):
    job = submit(world, "[ $TM_RANK = 1 ] && trap '' TERM; exec sleep 999", "-N", 3)
    pid = faults.await_sleepers(job, 3)[1]["pid"]
    slow = world.popen("tm", "kill", job, "--grace", ENDLESS)
    summary = next(line for line in slow.stderr if "1 process left" in line)
    assert re.fullmatch(r"tm: 1 process left on node1; KILL in \d{3} s\n", summary)
    assert slow.stderr.readline() == f"tm:   node1 pid {pid}, sleeping (S): sleep 999\n"
    assert "is ending" in world.tm("run", "--job", job, "true", status=255).stderr
    world.tm("kill", job, "--grace", 0)
    slow.communicate(timeout=PATIENCE)
    assert slow.returncode == 0
    assert [task["returncode"] for task in world.record(job)["tasks"]] == [-15, -9, -15]


def test_a_process_that_kill_cannot_end_is_named(world):
    # A tracer that never lets it finish exiting holds it as a dead file server would.
    allow = f"ctypes.CDLL(None).prctl({PR_SET_PTRACER}, {os.getpid()}, 0, 0, 0)"
    job = submit(world, "exec " + in_python(f"import ctypes, os; {allow}; {SLEEP}"))
    pid = faults.await_sleepers(job, 1)[0]["pid"]
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(PTRACE_SEIZE, pid, None, ctypes.c_void_p(PTRACE_O_TRACEEXIT)):
        pytest.skip("tracing is not allowed here")
    try:
        kill = world.tm("kill", job, "--grace", 0, status=255)
    finally:
        while os.WIFSTOPPED(os.waitpid(pid, 0)[1]) and ptrace(PTRACE_DETACH, pid, None, None):
            pass
    assert "KILL has been sent" in kill.stderr
    assert re.search(rf"node0: pid {pid} \(sleep.*\) is stuck in state", kill.stderr)
    assert f"pid {pid}" in world.tm("wait", job, status=143).stderr


@pytest.mark.parametrize("prelude", ["", "trap '' TERM;"], ids=["obeying", "ignoring TERM"])
def test_a_task_kills_its_own_job(world, prelude):
    script = f"{prelude} [ $TM_RANK = 1 ] && tm kill $TM_JOBID --grace 0.2; sleep 999"
    job = submit(world, script, "-N", 2)
    world.tm("wait", job, status=143)
    world.assert_clean()


def test_a_signal_goes_to_first_processes_unless_all_are_asked_for(world):
    child = "(trap 'echo child $TM_RANK; exit' USR1; sleep 999 & wait) &"
    handlers = "trap 'echo first $TM_RANK' USR1; trap 'echo second $TM_RANK' USR2"
    job = submit(
        world, f"{child} {handlers}; for _ in 1 2 3 4 5; do sleep 999 & wait; done", "-N", 2
    )
    faults.await_sleepers(job, 4)
    heard = []

    def send(*options, expecting):
        world.tm("kill", job, *options)
        heard.extend(expecting)
        until(lambda: sorted(world.tm("logs", job).stdout.splitlines()) == sorted(heard))

    send("--signal", "usr1", expecting=["first 0", "first 1"])
    send("--signal", int(signal.SIGUSR2), "--task", 2, expecting=["second 1"])
    send("-s", "SIGUSR1", "--task", 1, "--all-processes", expecting=["first 0", "child 0"])
    assert world.record(job)["state"] == "running"


def test_wrong_use_is_refused_in_one_line(world):
    job = world.up()
    for options, status, message in [
        (["--signal", "NOPE"], 2, "no signal 'NOPE'"),
        (["--signal", "9" * 5000], 2, "no signal"),
        (["--signal", "HUP", "--grace", 1], 2, "--grace"),
        (["--all-processes"], 2, "goes with --signal"),
        (["--grace", "nan"], 2, "grace period"),
        (["--task", 0], 2, "not a task's id"),
        (["--task", 7], 255, "no task 7"),
        (["--task", 7, "--signal", "HUP"], 255, "no task 7"),
    ]:
        [line] = world.tm("kill", job, *options, status=status).stderr.splitlines()
        assert message in line and len(line) < 200
    assert world.record(job)["state"] == "running"


def test_a_stopped_mother_superior_is_named_and_does_not_hold_up_a_kill(world):
    job = submit(world, "exec sleep 999", "-N", 2, "--host-timeout", ENDLESS)
    faults.await_sleepers(job, 2)
    mother = sockets.mothers_pid(job)
    os.kill(mother, signal.SIGSTOP)
    until(lambda: psutil.Process(mother).status() == psutil.STATUS_STOPPED)
    assert f"(pid {mother}) was stopped" in world.tm("kill", job).stderr
    assert world.record(job)["state"] == "killed"
    world.assert_clean()


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_silent_mother_superior_is_named_and_so_is_the_tasks_fate(world, is_kept):
    with (tm.up if is_kept else tm.start)(nodes=2, host_timeout=1) as job:
        job.spawn(["sleep", "999"])
        tasks = [each["pid"] for each in faults.await_sleepers(job.id, 2)]
        mother = sockets.mothers_pid(job.id)
        # CONT does not continue a process that a debugger has stopped.
        ptrace = ctypes.CDLL(None).ptrace
        if ptrace(PTRACE_SEIZE, mother, None, None):
            pytest.skip("tracing is not allowed here")
        try:
            ptrace(PTRACE_INTERRUPT, mother, None, None)
            os.waitpid(mother, 0)
            said = world.tm("kill", job.id, status=255).stderr
            assert re.search(rf"\(pid {mother} on .*\) has been silent", said)
            assert ("runs on" in said, any(map(is_alive, tasks))) == (is_kept, is_kept)
        finally:
            ptrace(PTRACE_DETACH, mother, None, None)
        world.tm("kill", job.id)
