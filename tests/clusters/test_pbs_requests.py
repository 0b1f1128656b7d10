"""What a PBS job that tm makes asks for, and what its tasks get of the login node."""

import pytest

from tests.clusters import suite

SHOW = "echo $(ulimit -t) $(nice)"


@pytest.fixture(scope="module")
def bed(pbs_bed):
    return pbs_bed


class TestFromALoginNode(suite.LeavesNothing):
    def test_its_limits_stay_there_and_a_scripts_own_reach_tasks(self, bed):
        bed.write_script("show", SHOW)
        bed.write_script("job", "./show; ulimit -t 200; nice -n 2 tm run ./show")
        limited = "ulimit -t 300; nice -n 3 tm run --cluster pbs ./job"
        sites = bed.batch(SHOW, slots=(1,)).split()
        assert sites[0] != "300"
        assert bed.run("sh", "-c", limited).stdout.split() == [
            *sites,
            "200",
            str(int(sites[1]) + 2),
        ]

    def test_the_tasks_needs_are_asked_for(self, bed):
        needs = ("--cpus-per-task", "2", "--mem-per-task", "300M")
        job = bed.tm("run", "--cluster", "pbs", *needs, "printenv", "PBS_JOBID").stdout.strip()
        if bed.flavour == "torque":
            assert bed.resources(job)["nodes"] == "1:ppn=2"
        else:
            assert bed.resources(job)["select"] == "1:ncpus=2:mpiprocs=1:mem=300mb"
