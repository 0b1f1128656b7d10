"""What Slurm and PBS must both do, from outside an allocation and inside one."""

import sys

import pytest

from tests.clusters.suite import SLEEPERS, LeavesNothing


def submit_sleepers(bed):
    job = bed.tm("submit", *bed.where(2), "sh", "-c", SLEEPERS).stdout.strip()
    bed.until(lambda: bed.tm("logs", job).stdout.count("ready") == 2)
    return job


def submit_held(bed, *command):
    job = bed.tm("submit", *bed.where(2), f"--option={bed.hold}", *command).stdout.strip()
    assert bed.record(job)["state"] == "pending"
    (handle,) = bed.queue()
    return job, handle


# Kills the process that has queued job $1, and with $2 its keeper first.
KILL_QUEUER = """
import os, sys, psutil
from tm._records import open_registry
with open(os.path.join(open_registry().folder(sys.argv[1]), "lease")) as lease:
    mother = psutil.Process(int(lease.read().split()[1]))
assert mother.parent().cmdline() == mother.cmdline()
for process in [mother.parent()] * bool(sys.argv[2]) + [mother]:
    process.kill()
"""


class BatchSuite(LeavesNothing):
    def test_a_job_is_pending_until_the_scheduler_starts_it(self, bed):
        job, handle = submit_held(bed, "echo", "at last")
        bed.run(*bed.release, handle)
        bed.tm("wait", job)
        assert bed.tm("logs", job).stdout == "at last\n" * 2

    @pytest.mark.parametrize("keeper", ["", "too"])
    def test_a_pending_job_outlives_the_process_that_queued_it(self, bed, keeper):
        job, handle = submit_held(bed, "echo", "at last")
        bed.run(sys.executable, "-c", KILL_QUEUER, job, keeper)
        bed.tm("wait", job, "-t", "1", status=124)
        bed.run(*bed.release, handle)
        bed.tm("wait", job)
        assert bed.tm("logs", job).stdout == "at last\n" * 2

    def test_its_cancellation_is_then_recorded_all_the_same(self, bed):
        job, handle = submit_held(bed, "true")
        bed.run(sys.executable, "-c", KILL_QUEUER, job, "too")
        bed.run(bed.cancel, handle)
        bed.tm("wait", job, status=143)
        left = bed.run("sh", "-c", 'ls "$TM_HOME/jobs/$0"', job).stdout.split()
        assert "header.json" in left and not {"order", "key"} & set(left)

    def test_a_timeout_leaves_out_the_wait_for_a_pending_job(self, bed):
        job, handle = submit_held(bed, "sleep", "999")
        # Here the passing of time is the condition.
        script = 'tm run --job "$0" -n 1 -t 3 sleep 0.2 & sleep 4; "$@"; wait $!'
        bed.run("sh", "-c", script, job, *bed.release, handle)
        bed.tm("kill", job)

    def test_kill_takes_a_pending_job_off_the_queue(self, bed):
        job, _ = submit_held(bed, "true")
        bed.tm("kill", job)
        assert bed.queue() == []
        assert bed.record(job)["state"] == "killed"

    def test_interrupting_a_queued_run_takes_it_off_the_queue(self, bed):
        client = 'echo $$; exec tm run "$@" true'
        with bed.popen("sh", "-c", client, "-", *bed.where(2), f"--option={bed.hold}") as process:
            pid = process.stdout.readline().strip()
            bed.until(bed.queue)
            bed.run("sh", "-c", 'kill -INT "$1"', "-", pid)
            assert process.wait(bed.patience) == 130
        bed.until(lambda: not bed.queue())

    def test_a_pending_job_that_the_scheduler_cancels_is_recorded(self, bed):
        job, handle = submit_held(bed, "true")
        bed.run(bed.cancel, handle)
        bed.tm("wait", job, status=143)
        assert bed.record(job)["state"] == "killed"

    def test_a_running_job_that_the_scheduler_cancels_is_recorded(self, bed):
        job = submit_sleepers(bed)
        bed.run(bed.cancel, *bed.queue())
        bed.tm("wait", job, status=143)
        assert bed.record(job)["state"] == "killed"
        assert bed.tm("logs", job).stdout == "ready\n" * 2

    def test_a_cancelled_job_is_not_completed_though_its_tasks_exit_well(self, bed):
        script = "trap 'exit 0' TERM; echo ready; sleep 600 & wait"
        job = bed.tm("submit", *bed.where(2), "sh", "-c", script).stdout.strip()
        bed.until(lambda: bed.tm("logs", job).stdout.count("ready") == 2)
        bed.run(bed.cancel, *bed.queue())
        bed.tm("wait", job, status=143)
        assert bed.record(job)["state"] == "killed"

    def test_the_schedulers_refusal_is_passed_on(self, bed):
        result = bed.tm("run", *bed.where(1), f"--option={bed.unknown_queue}", "true", status=255)
        (line,) = result.stderr.splitlines()
        assert "Unknown queue" in line or "invalid partition" in line

    def test_an_interpreter_that_hosts_lack_is_named(self, bed):
        result = bed.tm("run", *bed.where(2), "--python", "/no/python", "true", status=255)
        assert "/no/python" in result.stderr
        assert "--python" in result.stderr
        assert "Traceback" not in result.stderr

    def test_a_sister_that_hosts_lack_is_named(self, bed):
        result = bed.tm("run", *bed.where(2), "--sister", "/no/sister", "true", status=255)
        (line,) = result.stderr.splitlines()
        assert "/no/sister" in line

    def test_odd_characters_in_the_state_folder_stay_text(self, bed):
        env = {"TM_HOME": f'{bed.folder}/it\'s 100%j $(odd); "x"'}
        assert bed.tm("run", *bed.where(2), "echo", "fine", env=env).stdout == "fine\n" * 2

    def test_the_key_stays_private(self, bed):
        assert bed.places_showing(submit_sleepers(bed)) == []

    def test_commands_in_an_allocation_share_a_job_that_ends_with_it(self, bed):
        output = bed.batch("""
            tm run printenv TM_JOBID &
            tm run printenv TM_JOBID
            wait
            pbs_dsh printenv TM_JOBID
            echo 'printenv TM_JOBID' | tm map
            tm run sh -c 'setsid sleep 600 >/dev/null 2>&1 &'
        """)
        job = output.split()[0]
        assert output.split() == [job] * 10
        bed.until(lambda: bed.record(job)["ended"])
        assert bed.record(job)["cluster"] == bed.cluster
        assert (bed.record(job)["state"], bed.record(job)["exit_status"]) == ("completed", 0)
        bed.assert_clean()

    def test_tasks_get_the_scripts_environment_and_directory(self, bed):
        output = bed.batch("""
            tm run true
            mkdir -p work/tm && cd work && export LATER=yes
            tm run sh -c 'echo $LATER ${PWD##*/}'
        """)
        assert output == "yes work\n" * 3

    def test_a_tm_folder_in_the_current_directory_is_not_imported(self, bed):
        output = bed.batch("""
            mkdir tm && echo 'raise SystemExit("shadowed")' >tm/__init__.py
            tm run echo fine
            rm -r tm
        """)
        assert output == "fine\n" * 3

    def test_a_job_of_its_own_may_use_part_of_the_allocation(self, bed):
        output = bed.batch("""
            tm run -n 3 sh -c 'echo $TM_HOST' | sort >hosts
            job=$(tm up -x "$(head -1 hosts)")
            tm run --job $job sh -c 'echo $TM_HOST' | sort >used
            tm kill $job 2>/dev/null
            tail -2 hosts | cmp - used && echo same
            tm up -N 4 || echo $?
            tm up -w elsewhere || echo $?
        """).splitlines()
        assert output[::2] == ["same", "2", "2"]
        assert "allocation has 3" in output[1]
        assert "elsewhere: not in this allocation" in output[3]
