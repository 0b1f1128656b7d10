"""Ending one task finds processes that have shed their ancestry, their session and TM_TASK."""

import tm
from tests.support import is_alive, until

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
