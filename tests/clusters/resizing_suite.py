"""Jobs that grow and shrink, and clusters that another process resumes."""

import sys

from tests.clusters.suite import LeavesNothing, kill_sister, sorted_lines

WHO = ("sh", "-c", "echo $TM_HOST_INDEX/$TM_NUM_HOSTS $TM_HOST")
ITEM = ("--", "sh", "-c", "until [ -e go-$TM_JOBID ]; do sleep 0.1; done; echo $0", "{n}")
UNTIL_ENOUGH = "until [ -e enough ]; do sleep 0.1; done; rm enough"
UNTIL_CLEARED = 'until [ -s doomed ] && [ ! -e "$(cat doomed)" ]; do sleep 0.1; done; rm doomed'

STARTS_AND_DIES = """
import os, sys
from tm import _clusters
from tm._cli import parser, target
from tm._clusters.muster import Muster
from tm._wire.schema import pack

where = target.new_where(parser.parse(["up", *sys.argv[1:]]), False)._replace(orphan_timeout=60)
cluster = _clusters.load(where.cluster)(where)
cluster.start("resumed", bytes(32), Muster())
with open("remembered", "wb") as file:
    file.write(pack((where._asdict(), cluster.remembered())))
os.kill(os.getpid(), 9)
"""
RESUMES_AND_STOPS = """
from tm import _clusters
from tm._clusters.muster import Muster
from tm._clusters.where import Where
from tm._wire.schema import unpack

with open("remembered", "rb") as file:
    fields, remembered = unpack(file.read())
where, heard = Where.read(fields), Muster()
cluster = _clusters.load(where.cluster)(where)
cluster.resume("resumed", bytes(32), remembered, heard)
print(cluster.poll(heard), cluster.stop(), heard.hosts, heard.ways, heard.failures)
"""


def states(bed, job):
    return [host["state"] for host in bed.record(job)["hosts"]]


def names(bed, job):
    return [host["name"] for host in bed.record(job)["hosts"]]


def replace_mother(bed, job):
    mother = bed.record(job)["mother"]
    old = mother["pid"]
    bed.kill(mother["host"], old)
    bed.until(lambda: (bed.record(job)["mother"] or {}).get("pid") not in (None, old))


class ByCount(LeavesNothing):
    def test_a_job_grows_by_count_and_outlives_its_first_hosts(self, bed):
        with bed.up(*bed.where(1)) as job:
            bed.tm("grow", job, "-N", "2")
            hosts = names(bed, job)
            assert len(set(hosts)) == 3
            expected = [f"{index}/3 {name}" for index, name in enumerate(hosts)]
            assert sorted_lines(bed.tm("run", "--job", job, *WHO)) == expected
            bed.tm("shrink", job, "-w", ",".join(hosts[:2]))
            assert states(bed, job) == ["left", "left", "up"]
            assert sorted_lines(bed.tm("run", "--job", job, *WHO)) == expected[2:]
            replace_mother(bed, job)
            bed.tm("grow", job, "-N", "1")
            bed.tm("shrink", job, "-w", hosts[2])
            assert bed.tm("run", "--job", job, *WHO).stdout == f"3/4 {names(bed, job)[3]}\n"
        assert (bed.record(job)["state"], bed.record(job)["reason"]) == ("killed", None)

    def test_sisters_outlive_their_starter_and_another_process_clears_them_away(self, bed):
        script = '"$@" >/dev/null 2>errors; cat errors'
        started = bed.run(
            "sh", "-c", script, "-", sys.executable, "-c", STARTS_AND_DIES, *bed.where(2)
        )
        assert started.stdout in ("", "Killed\n")
        assert sum("tm-sister" in each for each in bed.leftovers()) >= 4
        assert bed.run(sys.executable, "-c", RESUMES_AND_STOPS).stdout == "None None [] {} {}\n"


class ByAllocation(LeavesNothing):
    """The bed's `lend` queues a script in an allocation of these hosts, and returns its id."""

    def lend(self, bed, job, hosts, then):
        handle = bed.lend(hosts, f"tm grow {job} && {then}")
        bed.until(lambda: states(bed, job) == ["up"] * 3)
        return handle

    def sweep(self, bed, job, command, states_after):
        """Runs `command` while each host has an item."""
        with bed.popen("tm", "map", "--job", job, "--param", "n=1..3", *ITEM) as sweep:
            bed.until(lambda: len({each["host"] for each in bed.processes(job)}) == 3)
            bed.run(*command, status=None)
            bed.until(lambda: states(bed, job) == states_after)
            bed.run("touch", f"go-{job}")
            stdout, stderr = sweep.communicate(timeout=bed.patience)
        bed.run("rm", f"go-{job}")
        return sweep.returncode, sorted(stdout.split()), stderr

    def assert_a_sweep_outlives(self, bed, job, *command):
        status, printed, stderr = self.sweep(bed, job, command, ["up", "left", "left"])
        assert (status, printed) == (0, ["1", "2", "3"]), stderr

    def test_another_allocation_lends_its_hosts_until_it_ends(self, bed):
        first, *others = bed.three_hosts
        with bed.up("--cluster", bed.cluster, "-w", first, "--slots", "1") as job:
            refused = bed.tm("grow", job, "-N", "1", status=2)
            assert "grows by another allocation" in refused.stderr
            expected = [f"{index}/3 {name}" for index, name in enumerate(bed.three_hosts)]

            handle = self.lend(bed, job, others, f"tm wait {job}")
            assert sorted_lines(bed.tm("run", "--job", job, *WHO)) == expected
            replace_mother(bed, job)
            ids = bed.tm("run", "--job", job, "-w", others[0], "printenv", bed.id_variable)
            assert ids.stdout == f"{handle}\n"
            self.assert_a_sweep_outlives(bed, job, bed.cancel, handle)
            assert sorted_lines(bed.tm("run", "--job", job, *WHO)) == expected[:1]

            # When its script ends, PBS sends KILL, and no TERM before it.
            self.lend(bed, job, others, UNTIL_ENOUGH)
            assert sorted_lines(bed.tm("run", "--job", job, *WHO)) == expected
            self.assert_a_sweep_outlives(bed, job, "touch", "enough")

            # A scheduler that kills a whole cgroup leaves a sister no last word. The end
            # waits for its keeper to remove its folder, which nothing else would.
            self.lend(bed, job, others, UNTIL_CLEARED)
            fault = kill_sister(job, others[1], 'dirname "$TM_NODEFILE" >doomed;')
            self.assert_a_sweep_outlives(bed, job, *fault)

            self.lend(bed, job, others, f"tm wait {job}")
        assert (bed.record(job)["state"], bed.record(job)["reason"]) == ("killed", None)

    def test_an_item_does_not_run_again_for_a_host_that_is_only_lost(self, bed):
        first, *others = bed.three_hosts
        with bed.up("--cluster", bed.cluster, "-w", first, "--slots", "1") as job:
            self.lend(bed, job, others, f"tm wait {job}")
            fault = kill_sister(job, others[1])
            status, printed, stderr = self.sweep(bed, job, fault, ["up", "up", "lost"])
            assert (status, len(printed)) == (255, 2)
            assert f"on {others[1]}: host lost" in stderr
