"""A node file that comes back to a host: every interface counts slots as its lines."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clusters import suite

SOURCE = Path(__file__).parents[1] / "c/slots.c"
CHUNKS = "select=1:host=p1:ncpus=1+1:host=p2:ncpus=2:mpiprocs=2+1:host=p1:ncpus=1"
IN_PYTHON = """
import sys, tm
tm.tm_init()
tm.tm_spawn_multi(["sh", "-c", sys.argv[1]], None, tm.tm_nodeinfo())
for task in tm.tm_poll().value:
    tm.tm_obit(task)
    tm.tm_poll()
"""


@pytest.fixture(scope="module")
def bed(openpbs_bed):
    return openpbs_bed


class TestNodeFile(suite.LeavesNothing):
    def test_slots_are_its_lines(self, bed):
        flags = shlex.split(bed.tm("config", "--cflags", "--libs").stdout)
        subprocess.run(["cc", SOURCE, *flags, "-o", bed.folder / "slots"], check=True, timeout=60)
        (bed.folder / "slots.py").write_text(IN_PYTHON)
        show = "echo $TM_SLOT $TM_HOST >>"
        script = f"""
            cd {bed.folder}
            cat $PBS_NODEFILE >lines
            tm run -n 1 sh -c 'cat $TM_NODEFILE' >ours
            tm run sh -c 'echo $TM_RANK $TM_HOST' >run
            for n in 0 1 2 3; do pbs_dsh -n $n -- sh -c 'echo $PBS_VNODENUM $TM_HOST'; done >dsh
            tm run -n 1 ./slots '{show}{bed.folder}/c'
            tm run -n 1 {sys.executable} slots.py '{show}{bed.folder}/python'
        """
        assert bed.batch(script, options=("-l", CHUNKS)) == ""

        def read(name):
            return (bed.folder / name).read_text().splitlines()

        assert read("ours") == read("lines") == ["p1.bed", "p2.bed", "p2.bed", "p1.bed"]
        expected = [f"{slot} {host}" for slot, host in enumerate(read("lines"))]
        for name in ("run", "dsh", "c", "python"):
            assert sorted(read(name)) == expected, name
