"""The machine that made a job is cut off from its hosts, as when a laptop is shut."""

import contextlib
import signal
import sys

import psutil
import pytest

from tests.clusters.bed import living
from tests.clusters.ssh_bed import CLIENT
from tests.clusters.suite import LeavesNothing

GATE = "echo before; until [ -e gate-$TM_JOBID ]; do sleep 0.05; done; "


@pytest.fixture(scope="module")
def bed(ssh_bed):
    return ssh_bed


@contextlib.contextmanager
def away(bed, hosts):
    with contextlib.ExitStack() as cuts:
        for host in hosts:
            cuts.enter_context(
                bed.firewall(host, f"ip saddr {CLIENT} drop", f"ip daddr {CLIENT} drop")
            )
        yield


@contextlib.contextmanager
def submitted(bed, *words, count=3):
    with bed.submitted(*bed.where(count), "--host-timeout", "3", *words) as job:
        yield job, bed.hosts[:count]


def await_gates(bed, job, count):
    bed.until(lambda: bed.tm("logs", job).stdout == count * "before\n")


def open_gates(bed, job, hosts):
    for host in hosts:
        bed.inside(host, f"touch /tmp/home/gate-{job}")


def has_file(bed, host, name):
    return name in bed.inside(host, "ls /tmp/home").split()


class TestAbsence(LeavesNothing):
    def test_output_is_kept_on_hosts_without_python_and_the_record_catches_up(self, bed):
        script = GATE + "seq 2000000; touch done-$TM_JOBID; exit $TM_RANK"
        with bed.without_python("h1"), submitted(bed, "sh", "-c", script) as (job, hosts):
            await_gates(bed, job, 3)
            with away(bed, hosts):
                open_gates(bed, job, hosts)
                bed.until(lambda: all(has_file(bed, host, f"done-{job}") for host in hosts))
            bed.tm("wait", job, status=2)
            for rank in range(3):
                lines = bed.tm("logs", job, "--rank", str(rank)).stdout.split()
                assert lines == ["before", *map(str, range(1, 2_000_001))]
            assert {host["state"] for host in bed.record(job)["hosts"]} == {"up"}

    def test_a_deputy_fails_fast_and_ends_the_job(self, bed):
        script = GATE + "[ $TM_RANK = 2 ] && exit 3; trap 'exit 1' TERM; sleep 999 & wait"
        with submitted(bed, "--fail-fast", "sh", "-c", script) as (job, hosts):
            await_gates(bed, job, 3)
            with away(bed, hosts):
                open_gates(bed, job, hosts)
                tasks = {"sh", "sleep"}
                bed.until(lambda: not any(tasks & set(bed.running_on(host)) for host in hosts))
            assert "rank 2 on h3: exited with status 3" in bed.tm("wait", job, status=3).stderr

    def test_a_deputy_answers_the_tasks_calls(self, bed):
        calls = (
            "import tm; tm.tm_init();"
            "spawn = tm.tm_spawn(['sh', '-c', 'echo spawned; exit 5'], None, 2);"
            "print(tm.tm_poll(tm.tm_obit(tm.tm_poll(spawn).value)).value)"
        )
        script = (
            GATE + f'tm run printenv TM_HOST | sort; {sys.executable} -c "$0"; touch done-$TM_JOBID'
        )
        with submitted(bed, "-n", "1", "sh", "-c", script, calls) as (job, hosts):
            await_gates(bed, job, 1)
            with away(bed, hosts):
                open_gates(bed, job, hosts)
                bed.until(lambda: has_file(bed, "h1", f"done-{job}"))
            bed.tm("wait", job)
            lines = bed.tm("logs", job).stdout.split()
            assert sorted(lines) == sorted(["before", "h1", "h2", "h3", "spawned", "5"])
            assert [task["returncode"] for task in bed.record(job)["tasks"]] == [0, 0, 0, 0, 5]

    @pytest.mark.parametrize("has_deputy", [False, True])
    def test_if_nobody_returns_the_hosts_clean_up(self, bed, has_deputy):
        with contextlib.ExitStack() as stack:
            if not has_deputy:
                stack.enter_context(bed.without_python("h1"))
            words = ("--orphan-timeout", "6", "sh", "-c", GATE)
            job, hosts = stack.enter_context(submitted(bed, *words))
            await_gates(bed, job, 3)
            with away(bed, hosts):
                bed.until(lambda: all(set(bed.running_on(host)) <= {"sshd"} for host in hosts))
                bed.tm("wait", job, status=255)

    @pytest.mark.parametrize(
        "signals", [[signal.SIGSTOP, signal.SIGKILL], [signal.SIGTERM]], ids=["crash", "shutdown"]
    )
    def test_after_a_restart_any_command_revives_the_job(self, bed, signals):
        with submitted(bed, "sh", "-c", GATE + "echo after") as (job, hosts):
            await_gates(bed, job, 3)
            ours = [
                process
                for process, name, line, _ in living(bed.everything_running())
                if "tm._mother" in line or name == "ssh"
            ]
            for number in signals:
                for process in ours:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.send_signal(number)
            bed.until(lambda: not list(living(ours)))
            open_gates(bed, job, hosts)
            bed.tm("wait", job)
            assert sorted(bed.tm("logs", job).stdout.split()) == 3 * ["after"] + 3 * ["before"]
