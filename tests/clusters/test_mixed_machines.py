"""Each host gets the sister for its kind of machine. tests/install has a real Arm sister.

Here all are this machine's sister with a name appended, and `uname` pretends.
"""

import os
import shutil
from pathlib import Path

import pytest

import tm
from tests.clusters.pbs_bed import PbsBed
from tests.clusters.slurm_bed import SlurmBed
from tm._native import sister

OWN, OTHERS = os.uname().machine, ("riscv64", "ppc64le")
# Prints the rank, the name in its sister, and whether that was sent.
ASK = """sh -c 'echo $TM_RANK $(tail -n 1 /proc/$PPID/exe) $(
    readlink /proc/$PPID/exe | grep -c /tm-sister-[0-9])'"""


def tm_with_other_sisters(bed):
    """A folder for PYTHONPATH and PATH."""
    folder = bed.folder / "mixed"
    shutil.copytree(Path(tm.__file__).parent, folder / "tm")
    # Under a scheduler the client removes the sisters, and nobody else may be able to.
    os.chown(folder / "tm/_native", bed.folder.stat().st_uid, -1)
    for machine in (OWN, *OTHERS):
        name = "tm-sister" if machine == OWN else f"tm-sister-{machine}"
        with open(shutil.copy(sister.PATH, folder / "tm/_native" / name), "a") as file:
            print(f"\n{machine}", file=file)
    return folder


def test_ssh(ssh_bed):
    bed = ssh_bed
    run = f'PYTHONPATH={tm_with_other_sisters(bed)} tm run "$@" {ASK}'
    try:
        with bed.program("h2", "/usr/bin/uname", "echo Linux riscv64"):
            # csh has the shortest limit on a word, and each sister lengthens ours.
            with bed.account("h2", shell="/usr/bin/bsd-csh"):
                for transport in ("auto", "ssh"):  # The second finds them there.
                    result = bed.run("sh", "-c", run, "-", *bed.where(2), "--transport", transport)
                    assert sorted(result.stdout.splitlines()) == [f"0 {OWN} 1", "1 riscv64 1"]
    finally:
        bed.forget_sisters()


@pytest.mark.parametrize(
    ("make_bed", "launcher"),
    [(lambda: SlurmBed(cpus=(1, 1, 1)), "srun"), (lambda: PbsBed("openpbs"), "pbsdsh")],
    ids=["slurm", "pbs"],
)
def test_in_an_allocation(make_bed, launcher):
    with make_bed() as bed:
        folder = tm_with_other_sisters(bed)
        bed.write_script(
            folder / "uname",
            f"""case $SLURMD_NODENAME$PBS_NODENUM in
                n2|1) echo Linux riscv64;; n3|2) echo Linux ppc64le;; *) echo Linux {OWN}
            esac""",
        )
        bed.env["PATH"] = f"{folder}:{bed.env['PATH']}"
        script = f"PYTHONPATH={folder} tm run {ASK}"

        def expected(sent):
            return [f"{rank} {machine} {sent}" for rank, machine in enumerate((OWN, *OTHERS))]

        assert sorted(bed.batch(script).splitlines()) == expected(sent=0)

        # Hosts are only names here, so they lose sight of tm's sisters as the first one starts.
        real = bed.run("sh", "-c", f"command -v {launcher}").stdout.strip()
        hide = f"test $1 = --version || rm -f {folder}/tm/_native/tm-sister*"
        bed.write_script(folder / launcher, f'{hide}; exec {real} "$@"')
        assert sorted(bed.batch(script).splitlines()) == expected(sent=1)
        bed.assert_clean()
