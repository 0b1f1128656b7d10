"""What Slurm does to a running job affects tm's tasks as it does srun's."""

import time

import pytest

from tests.clusters.slurm_bed import SlurmBed
from tests.clusters.suite import LeavesNothing

# Saving takes longer than tm's own grace, and less than the cluster's KillWait. It tells in a file,
# as Slurm may have ended whoever relays its output.
TASK = """
    log=$1.$SLURMD_NODENAME
    trap 'echo checkpoint >>$log' USR1
    trap 'trap "" TERM; sleep 3; echo saved | tee -a $log; exit 0' TERM
    echo ready >$log
    until [ -e $1.finish ]; do sleep 0.1 & wait; done 2>/dev/null
    echo finished | tee -a $log
"""
WAYS = ("srun", "sbatch", "salloc", "submit")


@pytest.fixture(scope="module")
def bed():
    with SlurmBed(cpus=(4, 4)) as bed:
        bed.write_script("task", TASK)
        yield bed


class Jobs:
    """The task on two nodes, started in each way at once: by srun, and by tm in three ways."""

    def __init__(self, bed, *options):
        self._bed = bed
        for path in bed.folder.glob("by-*"):
            path.unlink()
        size = ["-N2", "-n2", *options]
        run = "tm run --host-timeout 4 ./task"
        for way, command in (("srun", "srun ./task"), ("sbatch", run)):
            # The script outlasts the signals, as one does that waits for its tasks to save.
            script = f"#!/bin/sh\ntrap : TERM USR1\n{command} by-{way}; echo $? >by-{way}.status"
            bed.run("sbatch", f"--output=by-{way}.out", *size, input=script)
        self._salloc = bed.popen("salloc", *size, *run.split(), "by-salloc")
        where = [*bed.where(2), "--host-timeout", "4", *(f"-O={option}" for option in options)]
        self.submitted = bed.tm("submit", *where, "./task", "by-submit").stdout.strip()
        self.until_all_say("ready")
        self.handles = bed.queue()

    def said(self):
        paths = {way: sorted(self._bed.folder.glob(f"by-{way}.n?")) for way in WAYS}
        return {way: [path.read_text().split() for path in paths[way]] for way in WAYS}

    def until_all_say(self, *words):
        expected = {way: [list(words)] * 2 for way in WAYS}
        deadline = time.monotonic() + self._bed.patience
        while self.said() != expected and time.monotonic() < deadline:
            time.sleep(0.1)
        assert self.said() == expected

    def end(self):
        _, stderr = self._salloc.communicate(timeout=self._bed.patience)
        self._bed.until(lambda: not self._bed.queue())
        return stderr

    def finish_well(self):
        for way in WAYS:
            (self._bed.folder / f"by-{way}.finish").touch()
        stderr = self.end()
        assert self._salloc.returncode == 0, stderr
        for way in ("srun", "sbatch"):
            output = (self._bed.folder / f"by-{way}.out").read_text()
            assert (self._bed.folder / f"by-{way}.status").read_text() == "0\n", output
        self._bed.tm("wait", self.submitted)
        assert all(log[-1] == "finished" for logs in self.said().values() for log in logs)

    def end_at(self, when):
        for handle in self.handles:
            self._bed.as_root("scontrol", "update", f"JobId={handle}", f"EndTime={when}")

    def assert_saved_and_killed(self):
        self.until_all_say("ready", "saved")
        self.end()
        result = self._bed.tm("wait", self.submitted, status=143)
        assert self._bed.record(self.submitted)["state"] == "killed"
        assert self._bed.tm("logs", self.submitted).stdout == "saved\n" * 2
        return result.stderr


class TestSignals(LeavesNothing):
    def test_scancel_sends_a_checkpoint_signal(self, bed):
        jobs = Jobs(bed)
        bed.run("scancel", "--signal=USR1", *jobs.handles)
        jobs.until_all_say("ready", "checkpoint")
        jobs.finish_well()
        jobs.until_all_say("ready", "checkpoint", "finished")

    def test_a_signal_to_the_batch_script_too_ends_nothing(self, bed):
        jobs = Jobs(bed)
        bed.run("scancel", "--full", "--signal=USR1", *jobs.handles)
        batch_ways = set(WAYS) - {"salloc"}
        bed.until(lambda: all("checkpoint" in log for w in batch_ways for log in jobs.said()[w]))
        jobs.finish_well()

    def test_the_warning_before_the_time_limit(self, bed):
        jobs = Jobs(bed, "--time=60", "--signal=USR1@300")
        jobs.end_at("now+290")  # The controller looks at time limits every 30 seconds.
        jobs.until_all_say("ready", "checkpoint")
        jobs.finish_well()
        jobs.until_all_say("ready", "checkpoint", "finished")

    def test_scancel_leaves_tasks_slurms_own_grace(self, bed):
        jobs = Jobs(bed)
        bed.run("scancel", *jobs.handles)
        jobs.assert_saved_and_killed()

    def test_an_item_that_exits_with_0_for_slurms_term_is_not_done(self, bed):
        script = "trap 'exit 0' TERM; touch item{n}; sleep 600 & wait"
        words = ["map", *bed.where(2), "--joblog", "items", "--param", "n=1,2", "--shell", script]
        with bed.popen("tm", *words) as sweep:
            bed.until(lambda: len(list(bed.folder.glob("item[12]"))) == 2)
            # Only the sisters' step gets it, as when mother superior is the last to hear.
            bed.run("scancel", "--signal=TERM", *bed.queue())
            assert sweep.wait(bed.patience) == 143
        entries = (bed.folder / "items").read_text().splitlines()
        assert ["it was sent TERM" in entry for entry in entries] == [True, True]

    def test_the_time_limit_leaves_tasks_slurms_own_grace(self, bed):
        jobs = Jobs(bed)
        jobs.end_at("now+1")
        assert (
            "time limit" in jobs.assert_saved_and_killed() + bed.tm("list", jobs.submitted).stdout
        )

    def test_a_suspension_longer_than_the_host_timeout(self, bed):
        jobs = Jobs(bed)
        bed.as_root("scontrol", "suspend", ",".join(jobs.handles))
        time.sleep(14)  # Here the passing of time is the condition.
        bed.as_root("scontrol", "resume", ",".join(jobs.handles))
        jobs.finish_well()
