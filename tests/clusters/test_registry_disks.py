"""Records that are deleted, or on a file system that is full or read-only, which needs root."""

import json
import subprocess
import sys

import pytest

from tests import faults
from tests.clusters.sandbox import Sandbox
from tests.system.test_takeover import kill_both

PRELUDE = """
import json, os
from tm._errors import TMError
from tm._records import Registry, new_header
registry = Registry(os.path.abspath("disk/tm"))
def create(id):
    try:
        return registry.create(new_header(id, None, "local"), b"key")
    except TMError as error:
        return str(error)
"""


def on_small_disk(options, script):
    """What `script` prints, as JSON."""
    mount = f'mkdir disk && mount -t tmpfs -o {options} tmpfs disk && exec "$@"'
    with Sandbox() as sandbox:
        argv = ["sh", "-c", mount, "sh", sys.executable, "-c", PRELUDE + script]
        return json.loads(subprocess.check_output(sandbox.command(argv, user=False), timeout=120))


JOBS = """
import contextlib, subprocess, time, tm
os.environ.update(TM_HOME=registry.home, TMPDIR=os.getcwd())
def until(condition):
    deadline = time.monotonic() + 40
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value
def command(*words):
    done = subprocess.run(["tm", *words], capture_output=True, text=True, timeout=40)
    return done.returncode, done.stdout, done.stderr
def fill():
    with contextlib.suppress(OSError), open("disk/filler", "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
def submit_and_fill(script, tasks):
    gated = "until [ -e go ]; do sleep 0.1; done; " + script
    job = tm.submit(["sh", "-c", gated], nodes=2, slots=tasks // 2)
    fill()
    open("go", "w").close()
    until(lambda: "waits for room" in (tm.jobs()[0]["reason"] or ""))
    return job
"""


def test_a_read_only_home_is_explained():
    message = on_small_disk("ro", "print(json.dumps(create('j1')))")
    assert "Read-only file system" in message and "TM_HOME" in message


def test_a_job_that_fills_the_disk_still_records_its_end():
    header, kept, refusal, folders = on_small_disk(
        "size=256k",
        """
writer = create("j1")
for _ in range(1000):
    writer.log(1, 0, "a", 1, bytes(1000))
writer.update(state="running")
refusal = create("j2")
writer.update(state="completed", exit_status=0)
writer.update(reason="said after the end")
writer.close()
kept = sum(len(entry[4]) for entry in registry.log("j1"))
print(json.dumps([registry.find("j1"), kept, refusal, os.listdir("disk/tm/jobs")]))
""",
    )
    assert (header["state"], header["reason"]) == ("completed", "said after the end")
    assert kept > 0 and kept + header["log_lost"] == 1_000_000
    assert "No space left on device" in refusal
    assert folders == ["j1"]


@pytest.mark.parametrize("takeovers", [0, 2])
@pytest.mark.parametrize(("tasks", "lines"), [(40, 100), (2, 500_000)])
def test_a_job_loses_nothing_while_the_disk_is_full(takeovers, tasks, lines):
    status, codes, is_whole, files = on_small_disk(
        "size=16m",
        JOBS
        + f"""
job = submit_and_fill("seq {lines}; exit $((TM_RANK % 7))", {tasks})
for _ in range({takeovers}):
    old = registry.find(job.id)["mother"]["pid"]
    os.kill(old, 9)
    until(lambda: (h := registry.find(job.id))["mother"]["pid"] != old and "unstored" in h)
os.unlink("disk/filler")
status = command("wait", job.id)[0]
whole = "".join(f"{{n + 1}}\\n" for n in range({lines})).encode()
is_whole = all(job.logs(rank=rank).stdout == whole for rank in range({tasks}))
codes = [task["returncode"] for task in job.status()["tasks"]]
print(json.dumps([status, codes, is_whole, os.listdir(registry.folder(job.id))]))
""",
    )
    assert codes == [rank % 7 for rank in range(tasks)] and status == max(codes)
    assert is_whole and "key" not in files


@pytest.mark.parametrize("script", ["yes", "seq 5000"])
def test_a_kill_ends_the_wait_for_room_and_the_loss_is_told(script):
    megabytes, kill, wait, logs, listed = on_small_disk(
        "size=1m",
        JOBS
        + f"""
job = submit_and_fill({script!r}, 2)
time.sleep(1)  # In which `yes` would print hundreds of megabytes.
mother = registry.find(job.id)["mother"]["pid"]
megabytes = int(open(f"/proc/{{mother}}/statm").read().split()[1]) * 4096 >> 20
said = [command(verb, job.id)[::2] for verb in ("kill", "wait", "logs")]
print(json.dumps([megabytes, *said, job.status()]))
""",
    )
    assert megabytes < 100
    statuses = [0, 143 if script == "yes" else 255, 255]
    assert [kill[0], wait[0], logs[0]] == statuses and listed["log_lost"] > 0
    for _, said in (kill, wait, logs):
        assert f"{listed['log_lost']} bytes of the log could not be stored" in said


@pytest.mark.parametrize("deleted", ["", "checkpoints"], ids=["record", "checkpoints"])
def test_kill_ends_a_job_that_nobody_can_take_over(world, deleted):
    job = world.tm("submit", "-N", 2, "--host-timeout", 3, "sleep", 999).stdout.strip()
    faults.await_sleepers(job, 2)
    kill_both(world, job)
    world.run("rm", "-r", world.home / "jobs" / job / deleted)
    if not deleted:
        [line] = world.tm("wait", job, status=255).stderr.splitlines()
        assert "no record in TM_HOME and no mother superior" in line
    world.tm("kill", job)
    assert not [each for each in world.processes() if each.info["name"] == "sleep"]
