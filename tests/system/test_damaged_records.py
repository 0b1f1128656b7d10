"""Jobs whose record is deleted or does not fit, and what an ended job's record keeps."""

import shutil
import signal

import psutil
import pytest

import tm
from tests import faults
from tests.support import PATIENCE, until
from tests.system.test_takeover import GATED, await_log, kill_both


def test_without_its_record_a_job_ends_with_mother_superior(world):
    job = world.tm("submit", "-N", 3, "--fanout", 2, "sleep", 999).stdout.strip()
    faults.await_sleepers(job, 3)
    faults.replace_mother(world, job)
    mother = psutil.Process(faults.mother(job))
    with faults.frozen(mother.pid):  # Or she may be writing in what is being removed.
        shutil.rmtree(world.home)
        mother.kill()
    world.assert_clean(PATIENCE)
    assert "there is no job" in world.tm("kill", job, status=255).stderr


def test_without_its_checkpoints_it_ends_too_and_keeps_no_key(world):
    job = world.tm("submit", "-N", 2, "sleep", 999).stdout.strip()
    mother, folder = psutil.Process(faults.mother(job)), world.home / "jobs" / job
    with faults.frozen(mother.pid):
        (folder / "checkpoints").unlink()
        mother.kill()
    world.assert_clean(PATIENCE)
    assert "no checkpoints" in world.tm("wait", job, status=255).stderr
    assert not (folder / "key").exists()


@pytest.mark.parametrize("is_lost", [False, True])
def test_an_ended_job_keeps_neither_environment_nor_key(world, is_lost):
    words = ("submit", "-N", 1, "--max-restarts", 1, "sleep", 999)
    job = world.tm(*words, env={"PASSWORD": "hunter2"}).stdout.strip()
    folder = world.home / "jobs" / job
    secrets = (b"hunter2", (folder / "key").read_bytes())

    def kept():
        return {it for it in secrets for file in folder.iterdir() if it in file.read_bytes()}

    assert kept() == set(secrets)
    if is_lost:
        psutil.Process(faults.daemons(job)["node0"]["pid"]).send_signal(signal.SIGKILL)
        world.tm("wait", job, status=255)
    else:
        world.tm("kill", job)
    assert not kept()


def test_output_that_does_not_fit_waits_on_the_hosts_for_a_successor(world, tmp_path):
    """She writes through no link, so one in the log's place stands in for a full disk."""
    script = GATED + "seq 600000; exit $((TM_RANK + 3))"
    job = world.tm("submit", "-N", 2, "sh", "-c", script, gate := tmp_path / "gate").stdout.strip()
    await_log(world, job, 2 * "before\n")
    log = world.home / "jobs" / job / "log.bin"
    log.symlink_to(log.rename(moved := log.with_name("moved")))
    gate.touch()
    until(lambda: "waits for room" in (tm.jobs()[0]["reason"] or ""))
    with pytest.warns(UserWarning, match="symbolic links"):
        tm.connect(job, allow_ended=True).logs()
    kill_both(world, job)
    moved.replace(log)
    world.tm("wait", job, status=4)
    whole = "before\n" + "".join(f"{n}\n" for n in range(1, 600_001))
    assert all(world.tm("logs", job, "--rank", rank).stdout == whole for rank in (0, 1))
    assert [task["returncode"] for task in world.record(job)["tasks"]] == [3, 4]


def test_a_loss_shows_in_every_interface(world, tmp_path):
    job = world.tm("submit", "-N", 1, "sh", "-c", GATED + "echo after", gate := tmp_path / "gate")
    await_log(world, job := job.stdout.strip(), "before\n")
    (world.home / "jobs" / job / "log.bin").write_bytes(b"")
    gate.touch()
    assert "incomplete" in world.tm("wait", job, status=255).stderr
    logs = world.tm("logs", job, status=255)
    assert logs.stdout == "after\n" and "incomplete" in logs.stderr
    assert "incomplete" in world.tm("list").stderr and "incomplete" in world.tm("list", job).stdout
    ended = tm.connect(job, allow_ended=True)
    assert all(it["incomplete"] and it["state"] == "failed" for it in (ended.status(), *tm.jobs()))
    with pytest.warns(UserWarning, match="incomplete"):
        assert ended.wait() == 255
    with pytest.warns(UserWarning, match="incomplete"):
        assert ended.logs().stdout == b"after\n"
