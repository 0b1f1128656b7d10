"""What is given to qsub with -O is obeyed or refused."""

import pytest

from tests.clusters.suite import LeavesNothing


@pytest.fixture(scope="module")
def bed(openpbs_bed):
    return openpbs_bed


class TestOptions(LeavesNothing):
    @pytest.mark.parametrize(
        ("command", "option", "advice"),
        [("run", "-o mine.out", "--output"), ("submit", "-W block=true", "tm wait")],
    )
    def test_refused(self, bed, command, option, advice):
        result = bed.tm(command, *bed.where(1), f"--option={option}", "true", status=2)
        (line,) = result.stderr.splitlines()
        assert option in line and advice in line
        assert bed.queue() == []

    def test_obeyed(self, bed):
        options = "--option=-N mine -S /bin/bash -v GIVEN=yes -W block=false -j oe"
        show = ("--export", "none", "printenv", "PBS_JOBID", "GIVEN")
        job, given = bed.tm("run", *bed.where(1), options, *show).stdout.split()
        found = bed.attributes(job)
        assert (found["Job_Name"], found["Shell_Path_List"], given) == ("mine", "/bin/bash", "yes")
        assert found["Rerunable"] == "False"

    def test_a_host_may_have_its_full_name(self, bed):
        result = bed.tm("run", "--cluster", "pbs", "-w", "p3.bed,p2", "printenv", "TM_HOST")
        assert sorted(result.stdout.split()) == ["p2.bed", "p3.bed"]
