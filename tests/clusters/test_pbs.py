"""These run against a stand-in for PBS, and against a real OpenPBS if $OPENPBS names one."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

import tm
from tests.clusters import batch_suite, resizing_suite, suite
from tests.clusters.pbs_bed import PbsBed


@pytest.fixture(scope="module")
def bed(pbs_bed):
    return pbs_bed


class TestPbs(suite.ClusterSuite):
    pass


class TestBatch(batch_suite.BatchSuite):
    pass


class TestResizing(resizing_suite.ByAllocation):
    pass


class TestAllocation(suite.LeavesNothing):
    def test_slots_come_from_the_node_file_and_each_host_gets_one_task_from_pbs(self, bed):
        output = bed.batch("echo $PBS_JOBID; tm run true; tm run printenv TM_HOST", slots=[3, 1, 2])
        job, *hosts = output.split()
        assert Counter(hosts) == {"p1.bed": 3, "p2.bed": 1, "p3.bed": 2}
        assert bed.spawns(job) == ["p1.bed", "p2.bed", "p3.bed"]

    def test_tasks_see_their_own_hosts_number(self, bed):
        output = bed.batch("tm run sh -c 'echo $TM_HOST $PBS_NODENUM'", slots=[2, 1])
        assert sorted(output.splitlines()) == ["p1.bed 0", "p1.bed 0", "p2.bed 1"]

    def test_pbs_dsh_numbers_hosts_and_slots(self, bed):
        output = bed.batch("pbs_dsh -- sh -c 'echo $PBS_VNODENUM $PBS_NODENUM'", slots=[2, 1])
        assert sorted(output.splitlines()) == ["0 0", "1 0", "2 1"]

    def test_named_hosts_are_asked_of_qsub(self, bed):
        result = bed.tm("run", "--cluster", "pbs", "-w", "p3:2,p1", "printenv", "TM_HOST")
        assert suite.sorted_lines(result) == ["p1.bed", "p3.bed", "p3.bed"]

    def test_a_request_in_an_option_replaces_ours(self, bed):
        request = (
            "nodes=2:ppn=2" if bed.flavour == "torque" else "select=2:mpiprocs=2,place=scatter"
        )
        result = bed.tm("run", "--cluster", "pbs", f"--option=-l {request}", "printenv", "TM_HOST")
        assert Counter(result.stdout.split()) == {"p1.bed": 2, "p2.bed": 2}

    @pytest.mark.parametrize(
        ("option", "chunk", "rest"),
        [
            ("-l mem=4gb", "ncpus=1:mpiprocs=1:mem=4gb", {}),
            ("-lncpus=4,walltime=00:01:00", "ncpus=4:mpiprocs=1", {"walltime": "00:01:00"}),
            ("-l mpiprocs=2 -l ngpus=1", "ncpus=2:mpiprocs=2:ngpus=1", {}),
            ("-l scratch=9gb", "ncpus=1:mpiprocs=1:scratch=9gb", {}),
            ("-l place=excl", "ncpus=1:mpiprocs=1", {"place": "scatter:excl"}),
            ("-l place=vscatter", "ncpus=1:mpiprocs=1", {"place": "vscatter"}),
        ],
    )
    def test_resources_in_an_option_join_ours(self, bed, option, chunk, rest):
        where = ("--cluster", "pbs", "-N", "2", f"--option={option}")
        result = bed.tm("run", *where, "--per-host", "sh", "-c", "echo $TM_HOST $PBS_JOBID")
        job = result.stdout.split()[1]
        assert suite.sorted_lines(result) == [f"p1.bed {job}", f"p2.bed {job}"]
        asked = bed.resources(job)
        if bed.flavour == "torque":
            given = dict(re.findall(r"(?:-l ?|,)(\w+)=([^ ,]+)", option))
            assert asked == {"nodes": "2:ppn=1", **given}
        else:
            # A real server adds the sums of the chunks.
            assert asked.items() >= {"select": f"2:{chunk}", "place": "scatter", **rest}.items()

    def test_a_refusal_of_the_users_own_select_is_passed_on(self, bed):
        where = ("--cluster", "pbs", "--option=-l select=1,scratch=9gb")
        result = bed.tm("run", *where, "true", status=255)
        assert ("Unknown resource" if bed.flavour == "torque" else "is: scratch") in result.stderr

    def test_a_host_where_pbs_starts_nothing_is_named(self, bed):
        with bed.host_down("p2.bed"):
            result = bed.tm("run", *bed.where(3), "printenv", "TM_HOST", status=255)
        assert suite.sorted_lines(result) == ["p1.bed", "p3.bed"]
        assert "p2.bed" in result.stderr
        assert "error 15010 on spawn" in result.stderr

    def test_hosts_that_lack_the_sister_are_sent_it(self, bed):
        # Hosts share their files here, so a copy of tm loses its sister as the first one starts.
        own = bed.make_folder(f"own-{bed.flavour}")
        shutil.copytree(Path(tm.__file__).parent, own / "tm")
        shutil.chown(own / "tm/_native", bed.sandbox.uid)
        real = bed.programs / "pbsdsh"
        bed.write_script(own / "pbsdsh", f'rm -f {own}/tm/_native/tm-sister; exec {real} "$@"')
        output = bed.batch(f"""
            PYTHONPATH={own} PATH={own}:$PATH tm run sh -c 'readlink /proc/$PPID/exe'
        """)
        assert ["/.cache/tm-sister-" in line for line in output.splitlines()] == [True] * 3, output

    def test_the_handshake_folder_is_private(self, bed):
        with bed.up(*bed.where(2)):
            (folder,) = (bed.folder / "state").rglob(".pbs-*")
            assert [
                path for path in [folder, *folder.rglob("*")] if path.stat().st_mode & 0o77
            ] == []


def test_pbs_tmrsh_serves_where_there_is_no_pbsdsh():
    with PbsBed("openpbs", spawner="pbs_tmrsh") as bed:
        output = bed.batch("tm run sh -c 'echo $TM_HOST $PBS_NODENUM'", slots=[1, 2])
        assert sorted(output.splitlines()) == ["p1.bed 0", "p2.bed 1", "p2.bed 1"]
        bed.assert_clean()
