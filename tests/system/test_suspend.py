"""`tm suspend` and `tm resume`."""

import hashlib
import mmap
import os
import re
import time
from pathlib import Path

import psutil
import pytest

import tm
from tests import faults
from tests.support import PATIENCE, until
from tm._client import lifecycle
from tm._wire.calls import GetStatus, JobStatus, ResumeJob, SuspendJob

CAP_SYS_NICE = 23

# Hashes in a chain until it is told to stop, and prints how far it got and with what result.
COMPUTATION = """
import hashlib, os, sys
value, rounds = b"", 0
while not os.path.exists(sys.argv[1]):
    value = hashlib.pbkdf2_hmac("sha256", value, b"", 1000)
    rounds += 1
print(rounds, value.hex())
"""


def states(job):
    return {each["state"] for each in job.processes()}


def test_twenty_suspensions_change_no_result_and_use_no_cpu(world, tmp_path):
    with tm.submit([*faults.python(COMPUTATION), tmp_path / "enough"], nodes=2) as job:
        workers = until(lambda: len(found := job.processes()) == 2 and found)
        workers = [psutil.Process(each["pid"]) for each in workers]

        until(lambda: all(sum(each.cpu_times()) > 0.05 for each in workers))
        for _ in range(20):
            job.suspend()
            assert {each.status() for each in workers} == {psutil.STATUS_STOPPED}
            before = [each.cpu_times() for each in workers]
            time.sleep(0.03)
            assert [each.cpu_times() for each in workers] == before
            job.resume()
            assert psutil.STATUS_STOPPED not in {each.status() for each in workers}
        (tmp_path / "enough").touch()
        assert job.wait(PATIENCE) == 0
        results = [line.split() for line in job.logs(text=True).stdout.splitlines()]
    chain = [b""]
    for _ in range(max(int(rounds) for rounds, _ in results)):
        chain.append(hashlib.pbkdf2_hmac("sha256", chain[-1], b"", 1000))
    assert [chain[int(rounds)].hex() == value for rounds, value in results] == [True, True]


def test_escaped_and_forking_processes_stop_too(world):
    script = "(setsid sleep 999 &); for _ in $(seq 9999); do setsid sh -c 'sleep 0.01 & wait'; done"
    with tm.submit(["sh", "-c", script], nodes=2) as job:
        faults.await_sleepers(job.id, 2)
        for _ in range(10):
            job.suspend()
            # A parent in vfork waits in the kernel for its stopped child.
            assert states(job) <= set("TZD")
            job.resume()
            assert "T" not in states(job)


def test_a_suspended_job_shows_it_refuses_work_and_can_be_killed(world):
    job = world.tm("submit", "-N", 2, "--grace", 600, "sleep", 999).stdout.strip()
    faults.await_sleepers(job, 2)
    world.tm("resume", job)
    for _ in range(2):
        assert world.tm("suspend", job).stdout == ""
    record = world.record(job)
    assert [each["state"] for each in (record, *record["tasks"], *tm.jobs())] == 4 * ["suspended"]
    for refused in (
        world.tm("run", "--job", job, "true", status=255),
        world.tm("map", "--job", job, input="true\n", status=255),
        world.tm("copy", "--job", job, __file__, world.home / "copy", status=255),
    ):
        assert refused.stderr == f"tm: job {job} is suspended; `tm resume {job}` continues it\n"
    tm.tm_init(job)
    try:
        assert "is suspended" in tm.tm_poll(tm.tm_spawn(["true"], None, 0)).message
    finally:
        tm.tm_finalize()
    world.tm("kill", job)
    assert [task["returncode"] for task in world.record(job)["tasks"]] == [-15, -15]
    assert "has ended" in world.tm("resume", job, status=255).stderr


def test_timeouts_pause(world):
    with tm.start(slots=2) as job:
        began = time.monotonic()
        launch = job.spawn(["sleep", "999"], tasks=1, timeout=1.5)
        job.suspend()
        if time.monotonic() - began > 1.4:
            pytest.skip("the machine is too busy to suspend in time")
        time.sleep(1.7)
        assert (launch.poll(), states(job)) == (None, {"T"})
        job.resume()
        with pytest.raises(tm.TaskTimeout) as timeout:
            launch.wait(PATIENCE)
        assert timeout.value.result[0].returncode == -15


def test_a_warning_comes_first_and_resume_calls_the_stop_off(world):
    script = "trap 'echo warned' TSTP; for _ in 1 2 3 4 5; do sleep 999 & wait; done"
    with tm.submit(["sh", "-c", script], nodes=2) as job:
        faults.await_sleepers(job.id, 2)
        suspend = world.popen("tm", "suspend", job.id, "--warn", 600)
        until(lambda: job.logs().stdout == b"warned\nwarned\n")
        job.resume()
        assert "resumed meanwhile" in suspend.communicate(timeout=PATIENCE)[1]
        assert suspend.returncode == 255
        assert (job.status()["state"], "T" in states(job)) == ("running", False)
        world.tm("suspend", job.id, "--warn", 0.1)
        assert states(job) == {"T"}


def test_a_resume_right_behind_a_suspend_wins(world):
    with tm.submit(["sleep", "999"], nodes=2) as job:
        faults.await_sleepers(job.id, 2)
        # The sister then finds both requests in one batch.
        with lifecycle.connected(job.id) as connection:
            with faults.frozen(faults.daemons(job.id)["node1"]["pid"]):
                calls = [connection.call(SuspendJob(0, False)), connection.call(ResumeJob())]
                connection.ask(GetStatus(True), JobStatus)
            assert all(connection.wait(call, PATIENCE) for call in calls)
        assert "T" not in states(job)


def test_a_task_suspends_its_own_job(world):
    with tm.submit(["sh", "-c", "tm suspend $TM_JOBID && echo resumed"]) as job:
        until(lambda: tm.jobs()[0]["state"] == "suspended")
        assert states(job) <= set("TD")
        job.resume()
        assert (job.wait(PATIENCE), job.logs().stdout) == (0, b"resumed\n")


def test_page_out_frees_the_pages_of_a_file(world, tmp_path):
    """These need no swap, so only the want of CAP_SYS_NICE may keep them in."""
    size = 32 << 20
    with open(tmp_path / "data", "wb") as file:
        file.write(bytes(size))
        os.fsync(file.fileno())
    kind = world.run("stat", "--file-system", "--format=%T", tmp_path).stdout.strip()
    if kind == "tmpfs":
        pytest.skip("the temporary folder is memory itself")
    holder = f"""
import mmap, os
file = open({str(tmp_path / "data")!r}, "rb")
pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
pages.find(b"absent")
os.system("sleep 999")
"""
    capabilities = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[1]
    with tm.submit(faults.python(holder)) as job:
        holding = psutil.Process(faults.await_sleepers(job.id, 1)[0]["pid"])
        before = holding.memory_info().rss
        assert before > size
        [report] = job.suspend(page_out=True)
        if int(capabilities, 16) >> CAP_SYS_NICE & 1:
            assert report["freed"] > size / 2 and holding.memory_info().rss < before - size / 2
        else:
            assert "CAP_SYS_NICE" in report["reason"] and report["freed"] < size / 2
        job.resume()


def test_page_out_reports_what_is_locked_and_why(world):
    size = 8 * mmap.PAGESIZE
    holder = f"""
import ctypes, mmap, os
locked = mmap.mmap(-1, {size})
address = ctypes.byref(ctypes.c_char.from_buffer(locked))
assert ctypes.CDLL(None).mlock(address, {size}) == 0
os.system("sleep 999")
"""
    with tm.submit(faults.python(holder), nodes=3, tasks=2) as job:
        found = faults.await_sleepers(job.id, 2)
        assert sum(each["locked"] for each in found) == 2 * size
        reports = job.suspend(page_out=True)
        assert [report["locked"] for report in reports] == [size, size, 0]
        assert all(report["resident"] >= report["locked"] for report in reports)
        if not psutil.swap_memory().total:
            assert "no swap" in reports[0]["reason"]
        shown = world.tm("suspend", job.id, "--page-out")
        assert [line.split()[0] for line in shown.stdout.splitlines()[1:4]] == job.hosts
        if reports[0]["reason"]:
            assert shown.stdout.endswith(f"node[0-1]: {reports[0]['reason']}\n")
        job.resume()
        assert "T" not in states(job)
