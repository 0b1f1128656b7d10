"""A host that the job has given up ends its tasks, and `tm kill` says if it cannot tell that."""

import time
from contextlib import ExitStack

import pytest

from tests.clusters.ssh_bed import CLIENT
from tests.clusters.suite import LeavesNothing

TIMEOUT = 3
# The hosts share this machine's clock, and the file.
HEARTBEAT = "while echo $TM_TASK $TM_RANK $(date +%s.%N) >>/run/bed/beats; do sleep 0.05; done"
ON_H2_ONLY = f"[ $TM_HOST != h2 ] || {HEARTBEAT}"

POOL = f"""
import os, subprocess, tm
def call():
    subprocess.run({ON_H2_ONLY!r}, shell=True)
    subprocess.run("sleep 1; echo 0 0 $(date +%s.%N) >>/run/bed/beats", shell=True)
    return os.environ["TM_HOST"]
with tm.connect(os.environ["JOB"]).executor(retries=1) as pool:
    print(*[each.result() for each in [pool.submit(call) for _ in range(2)]])
"""


@pytest.fixture
def bed(ssh_bed):
    ssh_bed.as_root("rm", "-f", "/run/bed/beats")
    ssh_bed.run("touch", "/run/bed/beats")
    return ssh_bed


def beats(bed):
    """By task: its rank, and when it was first and last running."""
    found = {}
    for task, rank, moment in map(str.split, bed.as_root("cat", "/run/bed/beats").splitlines()):
        found[task] = (int(rank), found.get(task, [0, float(moment)])[1], float(moment))
    return found


def state(bed, job, host):
    return next(each["state"] for each in bed.record(job)["hosts"] if each["name"] == host)


def runs_nothing(bed, host):
    return set(bed.running_on(host)) == {"sshd"}


def options(bed, count, transport="ssh"):
    return [*bed.where(count), "--transport", transport, "--host-timeout", str(TIMEOUT)]


def dismissers(bed):
    found = bed.everything_running()
    return [each for each in found if "process.dismisser" in " ".join(each.cmdline())]


class TestGivenUp(LeavesNothing):
    @pytest.mark.parametrize("transport", ["ssh", "tcp"])
    def test_a_rank_has_ended_before_it_starts_on_a_spare(self, bed, transport):
        restart = ("--spares", "1", "--max-restarts", "1", "sh", "-c", HEARTBEAT)
        with bed.submitted(*options(bed, 3, transport), *restart) as job:
            bed.until(lambda: len(beats(bed)) == 2)
            with bed.cut_off("h2"):
                # Without a parent among the hosts it cannot know, and has to be told.
                enough = {"ssh": lambda: state(bed, job, "h2") == "lost"}
                bed.until(enough.get(transport, lambda: len(beats(bed)) == 4))
            bed.until(lambda: len(beats(bed)) == 4 and runs_nothing(bed, "h2"))
            first, second = sorted(times for rank, *times in beats(bed).values() if rank == 1)
            assert first[1] < second[0]

    @pytest.mark.parametrize("kind", ["sweep", "executor"])
    def test_an_item_or_a_call_has_ended_before_it_is_tried_again(self, bed, kind):
        with bed.up(*options(bed, 2, "tcp"), "--slots", "1") as job:
            if kind == "sweep":
                last = "sleep 1; echo 0 0 $(date +%s.%N) >>/run/bed/beats"
                (bed.folder / "items").write_text(2 * f"{ON_H2_ONLY}; {last}\n")
                command = ["sh", "-c", f"tm map --job {job} -C '~' --retries 1 <items"]
            else:
                command = ["python", "-c", POOL]
            process = bed.popen(*command, env={"JOB": job})
            bed.until(lambda: len(beats(bed)) == 2)
            with bed.cut_off("h2"):
                _, stderr = process.communicate(timeout=bed.patience)
                bed.until(lambda: runs_nothing(bed, "h2"))
            assert process.returncode == 0, stderr
            found = beats(bed)
            retried_at = found.pop("0")[2] - 1
            assert [last < retried_at for _, _, last in found.values()] == [True]

    def test_kill_names_the_host_and_a_second_kill_tries_again(self, bed):
        with bed.submitted(*options(bed, 2), "sh", "-c", HEARTBEAT) as job:
            bed.until(lambda: len(beats(bed)) == 2)
            with bed.cut_off("h2", "reject"):
                bed.until(lambda: state(bed, job, "h2") == "lost")
                assert "cannot reach h2" in bed.tm("kill", job, "--task", "2", status=255).stderr
                assert "cannot reach h2" in bed.tm("kill", job, status=255).stderr
                assert bed.record(job)["state"] == "killed"
                # As after a restart of this machine.
                bed.until(lambda: [each.kill() for each in dismissers(bed)] == [])
            assert "sh" in bed.running_on("h2")
            assert "nothing left on h2" in bed.tm("kill", job).stderr
            assert "sh" not in bed.running_on("h2")
            assert bed.tm("kill", job).stderr == ""

    def test_shrink_names_a_host_until_it_has_confirmed(self, bed):
        with bed.submitted(*options(bed, 2), "sh", "-c", HEARTBEAT) as job:
            bed.until(lambda: len(beats(bed)) == 2)
            shrink = ("shrink", job, "-w", "h2", "--now")
            with bed.cut_off("h2", "reject"):
                assert "cannot reach h2" in bed.tm(*shrink, status=255).stderr
                assert state(bed, job, "h2") == "left"
            bed.until(lambda: bed.tm(*shrink, status=None).returncode == 0)
            assert "sh" not in bed.running_on("h2")

    def test_kill_names_every_host_if_she_reaches_none(self, bed):
        with bed.submitted(*options(bed, 2, "auto"), "sh", "-c", HEARTBEAT) as job:
            bed.until(lambda: len(beats(bed)) == 2)
            with bed.cut_off("h1"), bed.cut_off("h2"):
                assert "cannot reach h[1-2]" in bed.tm("kill", job, status=255).stderr
            bed.until(lambda: runs_nothing(bed, "h1") and runs_nothing(bed, "h2"))

    def test_a_host_is_told_after_the_job_has_ended_by_itself(self, bed):
        with bed.submitted(*options(bed, 2), "sh", "-c", ON_H2_ONLY) as job:
            bed.until(lambda: beats(bed))
            with bed.cut_off("h2", "reject"):
                assert "h2 could not be told" in bed.tm("wait", job, status=255).stderr
            bed.until(lambda: runs_nothing(bed, "h2") and not dismissers(bed))
            assert not (bed.folder / "state/jobs" / job / "unconfirmed.json").exists()

    def test_a_sister_that_dies_behind_a_firewall_is_lost_at_once(self, bed):
        with bed.only_ssh("h2"), bed.up(*bed.where(2), "--host-timeout", "600") as job:
            bed.tm("run", "--job", job, "-w", "h2", "sh", "-c", "kill -KILL $PPID", status=255)
            assert state(bed, job, "h2") == "lost"

    @pytest.mark.parametrize("verdict", ["drop", "reject"])
    def test_a_deputy_behind_firewalls_gives_up_nobody(self, bed, verdict):
        with ExitStack() as stack:
            for host in bed.hosts[:3]:
                stack.enter_context(bed.only_ssh(host, verdict))
            words = (*options(bed, 3, "auto"), "--fail-fast", "sh", "-c", HEARTBEAT)
            job = stack.enter_context(bed.submitted(*words))
            with ExitStack() as away:
                for host in bed.hosts[:3]:
                    rules = (f"ip saddr {CLIENT} drop", f"ip daddr {CLIENT} drop")
                    away.enter_context(bed.firewall(host, *rules))
                bed.until(lambda: any("python" in name for name in bed.running_on("h1")))
                # By then she would have given the others up, and ended her own host's task.
                later = time.time() + 4 * TIMEOUT
                bed.until(lambda: all(last > later for _, _, last in beats(bed).values()))
            # Her return ends the deputy's term, and a launch that comes too soon with it.
            bed.until(lambda: bed.tm("run", "--job", job, "true", status=None).returncode == 0)
            record = bed.record(job)
            assert {host["state"] for host in record["hosts"]} == {"up"}
            assert [task["state"] for task in record["tasks"][:3]] == 3 * ["running"]
