"""What every cluster type must do.

A test module subclasses `JobSuite` and `LifetimeSuite` (or `ClusterSuite`, which is both) and
provides a fixture `bed`, of class scope or wider, that gives a `bed.Bed` with three hosts free.
Tasks use only `sh` and coreutils, and hosts are only looked at through tm, so the hosts need
share no file system with the tests.
"""

import hashlib
import json
import random

import pytest

from tests.support import KILL_OWN_SISTER

HOSTS = 3
# One child leaves the task's session, so that only a subreaper can find it.
SLEEPERS = "setsid sleep 600 & echo ready; exec sleep 600"


def sorted_lines(result):
    return sorted(result.stdout.splitlines())


def kill_sister(job, host, first=""):
    """The command for it: a task's parent is its sister."""
    return "tm", "run", "--job", job, "-w", host, "sh", "-c", f"{first} {KILL_OWN_SISTER}"


class JobSuite:
    """Commands on one job that stays up."""

    @pytest.fixture(scope="class")
    @classmethod
    def job(cls, bed):
        with bed.up(*bed.where(HOSTS)) as job:
            yield job
        bed.assert_clean()

    @pytest.fixture(scope="class")
    @classmethod
    def hosts(cls, bed, job):
        return [host["name"] for host in bed.record(job)["hosts"]]

    def test_list_shows_the_job_and_its_hosts(self, bed, job):
        record = bed.record(job)
        assert (record["cluster"], record["state"]) == (bed.cluster, "running")
        assert [host["state"] for host in record["hosts"]] == ["up"] * HOSTS
        assert len({host["name"] for host in record["hosts"]}) == HOSTS

    def test_each_host_runs_one_rank(self, bed, job, hosts):
        result = bed.tm("run", "--job", job, "sh", "-c", "echo $TM_RANK/$TM_SIZE $TM_HOST")
        assert sorted_lines(result) == [f"{i}/{HOSTS} {host}" for i, host in enumerate(hosts)]

    def test_arguments_and_variables_arrive_unchanged(self, bed, job):
        text = "a 'b' \"c\" $HOME `id`; é *"
        script = 'printf "%s|%s\\n" "$1" "$GIVEN"'
        result = bed.tm("run", "--job", job, "-e", f"GIVEN={text}", "sh", "-c", script, "-", text)
        assert sorted_lines(result) == [f"{text}|{text}"] * HOSTS

    def test_the_largest_status_wins(self, bed, job, hosts):
        result = bed.tm("run", "--job", job, "sh", "-c", "exit $((TM_RANK * 2))", status=4)
        assert hosts[-1] in result.stderr

    def test_output_is_labelled_and_streams_stay_apart(self, bed, job, hosts):
        result = bed.tm("run", "--job", job, "-l", "sh", "-c", "echo out; echo err >&2")
        assert sorted_lines(result) == sorted(f"{host}: out" for host in hosts)
        assert {f"{host}: err" for host in hosts} <= set(result.stderr.splitlines())

    def test_much_output_arrives_whole(self, bed, job):
        result = bed.tm("run", "--job", job, "--json", "seq", "200000")
        expected = "".join(f"{number}\n" for number in range(1, 200001))
        whole = [json.loads(line)["stdout"] == expected for line in result.stdout.splitlines()]
        assert whole == [True] * HOSTS

    def test_stdin_reaches_every_task(self, bed, job):
        data = random.Random(1).randbytes(3 << 20)
        result = bed.tm("run", "--job", job, "sha256sum", input=data, text=False)
        assert result.stdout.decode() == f"{hashlib.sha256(data).hexdigest()}  -\n" * HOSTS

    def test_copy_reaches_every_host(self, bed, job):
        data = random.Random(2).randbytes(1 << 20)
        source = bed.folder / "payload"
        source.write_bytes(data)
        source.chmod(0o754)
        bed.tm("copy", "--job", job, source, f"/tmp/copied-{job}-{{host}}")
        script = "f=/tmp/copied-$TM_JOBID-$TM_HOST; echo $(stat -c %a $f; sha256sum <$f); rm $f"
        result = bed.tm("run", "--job", job, "sh", "-c", script)
        assert result.stdout == f"754 {hashlib.sha256(data).hexdigest()} -\n" * HOSTS

    def test_attach_runs_on_the_chosen_host(self, bed, job, hosts):
        script = "read word; echo $word $TM_HOST; exit 7"
        result = bed.tm(
            "attach", job, "-w", hosts[-1], "--", "sh", "-c", script, input="hello\n", status=7
        )
        assert result.stdout == f"hello {hosts[-1]}\n"


class LeavesNothing:
    """After each test, ends the jobs that it left running and checks that nothing else remains."""

    @pytest.fixture(autouse=True)
    def nothing_left_behind(self, bed):
        yield
        live = [job["id"] for job in bed.jobs() if job["ended"] is None]
        for job in live:
            bed.tm("kill", job, "--grace", "0")
        bed.assert_clean()


class LifetimeSuite(LeavesNothing):
    """Jobs from their start to their end."""

    def test_run_makes_a_job_and_ends_it(self, bed):
        script = "setsid sleep 600 >/dev/null 2>&1 & echo $TM_JOBID"
        result = bed.tm("run", *bed.where(HOSTS), "sh", "-c", script)
        job = result.stdout.split()[0]
        assert result.stdout.split() == [job] * HOSTS
        bed.tm("wait", job)
        assert bed.record(job)["state"] == "completed"

    def test_submit_keeps_the_log_and_the_status(self, bed):
        script = "echo out $TM_RANK; echo err $TM_RANK >&2; exit $TM_RANK"
        job = bed.tm("submit", *bed.where(2), "--name", "kept", "sh", "-c", script).stdout.strip()
        bed.tm("wait", job, status=1)
        logs = bed.tm("logs", job)
        assert sorted_lines(logs) == ["out 0", "out 1"]
        assert {"err 0", "err 1"} <= set(logs.stderr.splitlines())
        (listed,) = (entry for entry in bed.jobs() if entry["id"] == job)
        assert (listed["name"], listed["state"], listed["exit_status"]) == ("kept", "failed", 1)

    def test_suspend_resume_and_kill_reach_every_process(self, bed):
        job = bed.tm("submit", *bed.where(HOSTS), "sh", "-c", SLEEPERS).stdout.strip()
        bed.until(lambda: bed.tm("logs", job).stdout.count("ready") == HOSTS)

        bed.tm("suspend", job)
        assert [process["state"] for process in bed.processes(job)] == ["T"] * 2 * HOSTS
        assert bed.record(job)["state"] == "suspended"
        bed.tm("resume", job)
        states = [process["state"] for process in bed.processes(job)]
        assert len(states) == 2 * HOSTS
        assert "T" not in states

        bed.tm("kill", job)
        record = bed.record(job)
        assert (record["state"], record["exit_status"]) == ("killed", 143)

    def test_a_killed_client_takes_its_job_along(self, bed):
        # The shell says which pid becomes the client, whatever the bed's prefix forks.
        client = 'echo $$; exec tm run "$@"'
        with bed.popen("sh", "-c", client, "-", *bed.where(2), "sh", "-c", SLEEPERS) as process:
            pid = process.stdout.readline().strip()
            assert [process.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
            bed.run("sh", "-c", 'kill -KILL "$1"', "-", pid)
        bed.until(lambda: all(job["ended"] is not None for job in bed.jobs()))
        bed.assert_clean()


class ClusterSuite:
    """Both suites. They are nested so that the first's job has ended before the second begins."""

    class TestJob(JobSuite):
        pass

    class TestLifetime(LifetimeSuite):
        pass
