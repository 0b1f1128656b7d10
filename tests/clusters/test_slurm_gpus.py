"""However a job asks for GPUs, tm's ranks see those that srun's do."""

import os

import pytest

from tests.clusters import suite
from tests.clusters.slurm_bed import PRETEND_GPUS, SlurmBed

SHOW = "echo $SLURMD_NODENAME ${TM_LOCAL_RANK-$SLURM_LOCALID} $CUDA_VISIBLE_DEVICES"
SHOW_ALL = f"{SHOW} $ROCR_VISIBLE_DEVICES"
REQUESTS = [
    "-N2 --ntasks-per-node=4 --gpus-per-task=1",
    "-N2 --ntasks-per-node=2 --gpus-per-task=2",
    "-N2 -n5 --gpus-per-task=1",
    "-N2 --ntasks-per-node=2 --gpus-per-task=1 --exclusive",
    "-N2 -n2 --gpus-per-task=1 --gpu-bind=closest --exclusive",
    "-N1 -n1 --gpus-per-task=2 --gpu-bind=closest --exclusive",
    "-N2 --ntasks-per-node=2 --gpus=8",
    "-N2 --ntasks-per-node=2 --gpus=6",
    "-N2 --ntasks-per-node=2 --gpus-per-node=3",
    "-N2 --ntasks-per-node=2 --gres=gpu:2",
    "-N2 --gres=gpu:2 --ntasks-per-gpu=2",
    "-N2 --gpus=8 --ntasks-per-gpu=2",
    "-N1 -n4 --ntasks-per-gpu=2",
    "-N2 --ntasks-per-node=3 --gres=gpu:4 --gpu-bind=map_gpu:3*2,1",
    "-N2 --ntasks-per-node=3 --gres=gpu:4 --gpu-bind=mask_gpu:0x3,0xc",
    "-N2 --ntasks-per-node=4 --gres=gpu:2 --gpu-bind=single:1",
]
ONE_EACH = ("--nodelist=n1", "--ntasks=4", "--gpus-per-task=1")


@pytest.fixture(scope="module")
def bed():
    with SlurmBed(cpus=(8, 8, 8), gpus=4) as bed:
        yield bed


def lines(text):
    return sorted(text.splitlines())


class TestLikeSrun(suite.LeavesNothing):
    @pytest.mark.parametrize("how", ["salloc", "sbatch"])
    @pytest.mark.parametrize("options", REQUESTS)
    def test_in_an_allocation(self, bed, how, options):
        # srun comes second, to show that tm's steps keep no GPU from it.
        script = f"tm run sh -c '{SHOW_ALL}'; echo --; timeout 20 srun sh -c '{SHOW_ALL}'"
        if how == "sbatch":
            output = bed.batch(script, *options.split())
        else:
            output = bed.run("salloc", *options.split(), "sh", "-c", script).stdout
        ours, sruns = map(lines, output.split("--\n"))
        assert ours == sruns
        assert ours and all(len(line.split()) == 4 for line in ours)

    @pytest.mark.parametrize(
        ("options", "gpus"),
        [
            ("--slots 2 -O=--gpus-per-task=2", ["0,1", "2,3"]),
            ("--slots 2 -O=--gpus=8", ["0,1,2,3"] * 2),
            ("--slots 2 -O=--gpus-per-node=3", ["0,1,2"] * 2),
            ("--slots 2 -O=--gres=gpu:2", ["0,1"] * 2),
            ("-O=--gres=gpu:2 -O=--ntasks-per-gpu=2", ["0", "0", "1", "1"]),
        ],
    )
    def test_from_a_login_node(self, bed, options, gpus):
        where = ["--cluster", "slurm", "-w", "n[1-2]", *options.split()]
        assert lines(bed.tm("run", *where, "sh", "-c", SHOW).stdout) == [
            f"{node} {rank} {own}" for node in ("n1", "n2") for rank, own in enumerate(gpus)
        ]

    @pytest.mark.parametrize("how", ["salloc", "sbatch"])
    def test_every_component_of_a_heterogeneous_job(self, bed, how):
        options = "-N1 -n2 --gpus-per-task=1 : -N2 --ntasks-per-node=2 --gpus=6".split()
        script = f"tm run sh -c '{SHOW}'; echo --; timeout 20 srun --het-group=0,1 sh -c '{SHOW}'"
        if how == "sbatch":
            bed.run("sbatch", "--output=job.out", *options, bed.write_script("job", script))
            bed.until(lambda: not bed.queue())
            output = (bed.folder / "job.out").read_text()
        else:
            output = bed.run("salloc", *options, "sh", "-c", script).stdout
        ours, sruns = map(lines, output.split("--\n"))
        assert ours == sruns
        assert len(ours) == 6


class TestSlotsKeepTheirGpus(suite.LeavesNothing):
    def test_in_a_sweep_and_on_one_slot_and_with_more_tasks_than_slots(self, bed):
        script = """
            for i in 1 2 3 4; do
                echo 'touch met$CUDA_VISIBLE_DEVICES; until test $(ls met* | wc -l) = 4; do :; done'
            done | tm map --timeout 20 2>/dev/null; echo met*
            pbs_dsh -n 2 printenv CUDA_VISIBLE_DEVICES
            tm run -n 8 printenv CUDA_VISIBLE_DEVICES | sort | xargs
        """
        assert bed.batch(script, *ONE_EACH) == "met0 met1 met2 met3\n2\n0 0 1 1 2 2 3 3\n"

    def test_unless_the_launch_says_otherwise(self, bed):
        script = """
            show='printenv CUDA_VISIBLE_DEVICES'
            tm run -n 2 --gpus-per-task 2 $show | sort
            tm run -n 1 -e CUDA_VISIBLE_DEVICES=3 $show
            tm run -n 1 --torch $show
            tm_rsh n1 $show
        """
        assert bed.batch(script, *ONE_EACH).split() == ["0,1", "2,3", "3", "0,1,2,3", "0,1,2,3"]

    def test_while_other_launches_ask_for_gpus(self, bed):
        script = """
            show='echo $TM_HOST $CUDA_VISIBLE_DEVICES'
            hold='touch held; until [ -e freed ]; do sleep 0.05; done'
            tm run -n 1 sh -c "$show; $hold" >first &
            until [ -e held ]; do sleep 0.05; done
            tm run -n 1 --gpus-per-task 1 sh -c "$show"
            tm run -n 1 --gpus-per-task 2 sh -c "$show"
            echo "$show" | tm map -w n1 --gpus-per-task 0.5 2>/dev/null
            touch freed; wait; cat first; rm held freed
            tm run -n 1 --gpus-per-task 2 sh -c "$hold" &
            until [ -e held ]; do sleep 0.05; done
            tm run -n 1 sh -c "$show"; touch freed; wait
        """
        output = bed.batch(script, "-wn[1-2]", "--ntasks-per-node=2", "--gpus-per-task=1")
        assert output.splitlines() == ["n1 1", "n2 0,1", "n1 1", "n1 0", "n2 0"]

    def test_unless_the_job_turns_binding_off(self, bed):
        output = bed.batch("tm run printenv CUDA_VISIBLE_DEVICES", *ONE_EACH, "--gpu-bind=none")
        assert output == "0,1,2,3\n" * 4

    @pytest.mark.parametrize(("node", "gpus"), [("n1", "0 1 2 3"), ("n2", "0")])
    def test_in_a_job_on_some_of_the_nodes(self, bed, node, gpus):
        script = f"""
            job=$(tm up -w {node})
            tm run --job $job printenv CUDA_VISIBLE_DEVICES | sort | xargs
        """
        assert bed.batch(script, "-wn[1-2]", "-N2", "-n5", "--gpus-per-task=1") == f"{gpus}\n"


class TwoSockets(SlurmBed):
    """The first two GPUs are next to the second CPU, and the others next to the first."""

    def _configuration(self):
        text = super()._configuration().replace("task/none", "task/affinity")
        return text.replace("CPUs=2", "Sockets=2 CoresPerSocket=1 ThreadsPerCore=1")

    def serve(self, program, *arguments, **options):
        if program == "slurmctld":
            devices = zip(PRETEND_GPUS, (1, 1, 0, 0), strict=True)
            text = "".join(f"Name=gpu File={path} Cores={core}\n" for path, core in devices)
            (self._home / "gres.conf").write_text(text)
        return super().serve(program, *arguments, **options)


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="Slurm binds to CPUs 0 and 1")
def test_bindings_follow_the_nodes_sockets():
    script = f"tm run sh -c '{SHOW}'; echo --; timeout 20 srun sh -c '{SHOW}'"
    with TwoSockets(cpus=(2, 2), gpus=4) as bed:
        for options, first_rank in [
            ("--gpus-per-task=1 --gpu-bind=closest", "2"),
            ("--gpus-per-task=2 --gpu-bind=verbose,closest", "2,3"),
            ("--gpus-per-task=2 --gpu-bind=single:1", "2"),
            ("--gpus-per-task=1 --gpu-bind=map_gpu:2,0", "2"),
            ("--gpus-per-task=1 --gpu-bind=per_task:2", "0,2"),
        ]:
            salloc = ("salloc", "-N2", "--ntasks-per-node=2", *options.split())
            ours, sruns = map(lines, bed.run(*salloc, "sh", "-c", script).stdout.split("--\n"))
            assert ours == sruns and ours[0] == f"n1 0 {first_rank}", options
        closest = ("-N1", "-n2", "--gpus-per-task=1", "--gpu-bind=closest")
        assert lines(bed.batch(f"tm run sh -c '{SHOW}'", "-wn1", *closest)) == ["n1 0 2", "n1 1 0"]
