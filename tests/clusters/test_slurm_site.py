"""A site that propagates few limits, and that gives a job only what it asks for."""

import sys

import pytest

from tests.clusters import suite
from tests.clusters.slurm_bed import SlurmBed

SHOW = "echo $(ulimit -t) $(ulimit -l) $(ulimit -Sn) $(ulimit -Hn) $(ulimit -Ss) $(umask) $(nice)"
ON_LOGIN_NODE = "ulimit -t 300; ulimit -l 64; ulimit -n 700; ulimit -Sn 600; umask 027; nice -n 3"
SLURM = ("--cluster", "slurm")


class WithMemory(SlurmBed):
    def _configuration(self):
        text = super()._configuration().replace("CR_CPU", "CR_CPU_Memory")
        return text.replace(" CPUs=", " RealMemory=1000 CPUs=")


@pytest.fixture(scope="module")
def bed():
    settings = ["PropagateResourceLimits=NOFILE", "DefMemPerCPU=10"]
    with WithMemory(cpus=(4, 4), gpus=2, settings=settings) as bed:
        bed.write_script("show", SHOW)
        yield bed


def from_login_node(bed, command):
    return bed.run("sh", "-c", f"{ON_LOGIN_NODE} {command}").stdout.splitlines()


class TestLimits(suite.LeavesNothing):
    def test_from_a_login_node(self, bed):
        (sruns,) = from_login_node(bed, "srun ./show")
        assert sruns.split()[0] != "300" and sruns.split()[2] == "600"
        assert from_login_node(bed, "tm run --cluster slurm -N1 --slots 1 ./show") == [sruns]
        submit = "tm submit --cluster slurm -N1 --slots 1 ./show"
        assert bed.tm("logs", "-f", *from_login_node(bed, submit)).stdout.splitlines() == [sruns]
        chosen = from_login_node(bed, "tm run --cluster slurm --slots 1 -O=--propagate=CPU ./show")
        assert chosen[0].split()[0] == "300"

    @pytest.mark.parametrize("how", ["salloc", "sbatch --wait --quiet --output=limits"])
    def test_in_an_allocation(self, bed, how):
        # The sisters start under limits that later commands do not have.
        script = """
            (ulimit -Sn 400; ulimit -t 90; tm run true)
            srun ./show; tm run ./show
            ulimit -t 200; ulimit -Ss 4000; umask 077; nice -n 2 tm run ./show
        """
        lines = from_login_node(bed, f"{how} -n1 {bed.write_script('job', script)}")
        sruns, ours, changed = map(str.split, lines or (bed.folder / "limits").open())
        assert ours == sruns
        assert changed == ["200", *sruns[1:4], "4000", "0077", "5" if lines else "2"]


class TestRequests(suite.LeavesNothing):
    def test_a_launch(self, bed):
        show = "echo $CUDA_VISIBLE_DEVICES $SLURM_CPUS_ON_NODE $SLURM_MEM_PER_NODE"
        needs = ("--gpus-per-task", "1", "--cpus-per-task", "1", "--mem-per-task", "100M")
        result = bed.tm("run", *SLURM, "-N2", "-n4", *needs, "sh", "-c", show)
        assert suite.sorted_lines(result) == ["0 2 200", "0 2 200", "1 2 200", "1 2 200"]

    def test_a_table_whose_rows_differ(self, bed):
        table = "tm_gpus,tm_tasks,tm_mem\n2,1,300M\n1,2,10M\n"
        show = ("printenv", "CUDA_VISIBLE_DEVICES")
        result = bed.tm("map", *SLURM, "-N1", "--csv", "-", "--", *show, input=table)
        assert suite.sorted_lines(result) == ["0", "0,1", "1"]

    def test_an_executor_with_more_workers_than_a_node_has_gpus(self, bed):
        code = (
            "import os, tm\n"
            "with tm.Executor(3, cluster='slurm', gpus_per_task=1) as pool:\n"
            "    print(*pool.map(os.getenv, ['SLURM_JOB_NUM_NODES', 'CUDA_VISIBLE_DEVICES']))"
        )
        assert bed.run(sys.executable, "-c", code).stdout in ("2 0\n", "2 1\n")

    def test_the_users_own_request_wins(self, bed):
        options = ("--gpus-per-task", "1", "-O=--gres=gpu:2", "--slots", "1")
        assert bed.tm("run", *SLURM, *options, "printenv", "SLURM_GPUS_ON_NODE").stdout == "2\n"

    def test_a_refusal_names_what_was_asked(self, bed):
        said = bed.tm("run", *SLURM, "--gpus-per-task", "3", "true", status=255).stderr
        assert "not available" in said and "--gpus-per-task=3" in said

    def test_an_option_that_cannot_be_obeyed_is_refused(self, bed):
        assert "--requeue" in bed.tm("run", *SLURM, "-O=--requeue", "true", status=2).stderr

    def test_sbatchs_defaults_for_other_scripts_do_no_harm(self, bed):
        submit = "SBATCH_ARRAY_INX=1-2 SBATCH_WAIT=1 tm run --cluster slurm --slots 1 echo ran"
        assert bed.run("sh", "-c", submit).stdout == "ran\n"

    def test_a_heterogeneous_job(self, bed):
        result = bed.tm("run", *SLURM, "-O=-n1 -wn1 : -n1 -wn2", "printenv", "TM_HOST")
        assert suite.sorted_lines(result) == ["n1", "n2"]
