"""In one allocation, tm's ranks have the hosts, GPUs and limits that srun's have."""

import pytest

from tests.clusters import suite
from tests.clusters.slurm_bed import SlurmBed

SHOW = (
    "echo ${TM_RANK-$SLURM_PROCID} $SLURMD_NODENAME ${TM_LOCAL_RANK-$SLURM_LOCALID} "
    "gpus=$CUDA_VISIBLE_DEVICES $(ulimit -t) $(ulimit -n) $(ulimit -s) $(ulimit -l)"
)
# What the job asks for; and what srun and then tm are told inside it.
CASES = [
    ("-N3 -n9", "", ""),
    ("-N3 -n9 -m cyclic", "", ""),
    ("-N3 -n7 -m cyclic:block", "", ""),
    ("-N3 -n9 -m plane=2", "", ""),
    ("-N3 -n7 -m plane=2", "", ""),
    ("-N3 -n5 -m block,Pack --exclusive", "", ""),
    ("-N3 -n4 -c2 -m cyclic", "-c2", ""),
    ("-N2 --ntasks-per-node=2 -m cyclic --gpus-per-task=1 --gpu-bind=closest", "", ""),
    ("-N2 --ntasks-per-node=2 -m cyclic --gpus=2 --gpu-bind=single:2", "", ""),
    ("-n5", "", ""),
    ("-N3 --ntasks-per-node=2 -m cyclic --gpus-per-task=1", "", ""),
    ("-N2 -w n[2-3] --ntasks-per-node=3 -m plane=2 --gpus-per-task=1", "", ""),
    ("-N2 --ntasks-per-node=2 -m cyclic --gres=gpu:4 --gpu-bind=map_gpu:3,1", "", ""),
    ("-N3 --ntasks-per-node=2 --gpus-per-task=2", "-m cyclic", "--place cyclic"),
    ("-N3 --ntasks-per-node=2 -m cyclic --gpus-per-task=1", "-m block", "--place block"),
    ("-N3 -n9 -m cyclic", "-n4", "-n4"),
    ("-N3 -n9 -m cyclic", "-N2 -n3", "-N2 -n3"),
    ("-N3 -n9", "-n4 -m cyclic", "-n4 --place cyclic"),
    ("-N3 --exclusive", "", "--per-host"),
    (
        "-N3 --exclusive --gres=gpu:4",
        "--ntasks-per-node=2 --gpus-per-task=2",
        "--slots 2 --gpus-per-task 2",
    ),
    ("-N2 -n4 -m cyclic --gpus-per-task=1 : -N1 -n2", "--het-group=0,1", ""),
]


@pytest.fixture(scope="module")
def bed():
    with SlurmBed(cpus=(2, 4, 3), gpus=4, settings=["TaskPlugin=task/affinity"]) as bed:
        yield bed


def both(sruns, ours):
    # The nodes claim more CPUs than the machine need have, so srun could not bind to them.
    srun = f"timeout 20 srun --quiet --cpu-bind=none {sruns} sh -c '{SHOW}'"
    return f"ulimit -Sn 500; tm run {ours} sh -c '{SHOW}'; echo --; {srun}"


def assert_alike(output):
    ours, sruns = (sorted(half.splitlines()) for half in output.split("--\n"))
    assert ours == sruns
    assert len(ours) > 1


class TestLikeSrun(suite.LeavesNothing):
    @pytest.mark.parametrize(("job", "sruns", "ours"), CASES)
    def test_side_by_side(self, bed, job, sruns, ours):
        assert_alike(bed.run("salloc", *job.split(), "sh", "-c", both(sruns, ours)).stdout)

    @pytest.mark.parametrize(
        ("job", "options", "sruns", "ours"),
        [
            ("-N3 --exclusive", "", "123", "112222333"),
            ("-N3 -n9", "-n3", "123", "112"),
            ("-N3 -n6 --exclusive", "-N2 -w n1,n2", "112222", "1122"),
        ],
    )
    def test_the_differences_that_the_manual_lists(self, bed, job, options, sruns, ours):
        output = bed.run("salloc", *job.split(), "sh", "-c", both(options, options)).stdout
        halves = (sorted(half.splitlines()) for half in output.split("--\n"))
        assert ["".join(line.split()[1][1] for line in half) for half in halves] == [ours, sruns]

    def test_an_arbitrary_distribution(self, bed, monkeypatch):
        (hosts := bed.folder / "hosts").write_text("n2 # first\nn1*2\nn3,n2\n")
        monkeypatch.setitem(bed.env, "SLURM_HOSTFILE", str(hosts))
        assert_alike(bed.batch(both("", ""), "-N3", "-n5", "-m", "arbitrary"))

    def test_an_order_that_slurm_has_not_kept_is_said_to_be_missing(self, bed):
        output = bed.batch("tm run true", "-n4", "-m", "arbitrary", "-w", "n2,n1,n2,n1")
        assert "SLURM_HOSTFILE" in output

    def test_launches_side_by_side_get_different_gpus(self, bed):
        work = (
            "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES | tee -a began; "
            "until [ $(wc -l <began) = 4 ]; do sleep 0.05; done"
        )
        script = f"for i in 1 2 3 4; do tm run -n 1 -t 30 sh -c '{work}' & done; wait"
        job = "-N2 -w n[1-2] --ntasks-per-node=2 --gpus-per-task=1 -m cyclic"
        taken = bed.run("salloc", *job.split(), "sh", "-c", script).stdout.splitlines()
        assert sorted(taken) == ["n1 0", "n1 1", "n2 0", "n2 1"]
