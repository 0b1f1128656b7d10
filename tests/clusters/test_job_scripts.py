"""What a job script's own programs and commands get: the TM calls, and the allocation's job."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clusters import suite
from tests.clusters.conftest import OPENPBS_KINDS
from tests.clusters.openpbs_bed import OpenPbsBed
from tests.clusters.pbs_bed import PbsBed
from tests.clusters.slurm_bed import SlurmBed

SOURCE = Path(__file__).parents[1] / "c/job_script.c"
ROOTS = "me 1 at 0, parent 0, 3 slots, from 0 to 2"
NO_TM_ON_PATH = (
    'PATH=$(echo "$PATH" | tr : "\\n" | grep -vxF "$(dirname "$(command -v tm)")" | paste -sd:)'
)
IN_PYTHON = """
import os, tm
print(*tm.tm_init(), *tm.tm_nodeinfo(), flush=True)
spawn = tm.tm_spawn_multi(["sh", "-c", "seq 100000; printf end$TM_RANK"], None, [2])
tm.tm_poll(spawn)
tm.tm_poll(tm.tm_obit_multi(spawn.value))
os._exit(0)
"""
KILL_MOTHER = """
import os, tm
[job] = [job["id"] for job in tm.jobs() if job["state"] == "running"]
os.kill(tm.connect(job).status()["mother"]["pid"], 9)
"""


def build(bed):
    """`shared` and `static` have libtm. `moved` cannot tell where tm is."""
    prefix = Path(bed.tm("config", "--prefix").stdout.strip())
    libraries = {
        "shared": shlex.split(bed.tm("config", "--cflags", "--libs").stdout),
        "static": [f"-I{prefix}/include", prefix / "lib/libtm.a"],
        "moved": [f"-I{prefix}/include", prefix / "lib/libtm.a", f"-ffile-prefix-map={prefix}=/no"],
    }
    if getattr(bed, "is_real", False):
        pbs = bed.programs.parent
        libraries["theirs"] = [f"-I{pbs}/include", f"-L{pbs}/lib", f"-Wl,-rpath,{pbs}/lib", "-lpbs"]
    for name, flags in libraries.items():
        subprocess.run(["cc", SOURCE, *flags, "-o", bed.folder / name], check=True, timeout=60)
    return bed


@pytest.fixture(scope="module")
def slurm():
    with SlurmBed(cpus=(1, 1, 1)) as bed:
        yield build(bed)


@pytest.fixture(scope="module", params=["slurm", *OPENPBS_KINDS])
def bed(request):
    if request.param == "slurm":
        yield request.getfixturevalue("slurm")
    else:
        with OpenPbsBed() if request.param == "real" else PbsBed("openpbs") as bed:
            yield build(bed)


def printed(*words):
    """By the copies of job_script.c."""
    lines = [f"{word} from slot {slot}, parent 1" for word in words for slot in range(3)]
    return sorted([*lines, *(f"{word} to stderr" for word in words for _ in range(3))])


def lines_of(output):
    return sorted(output.splitlines())


class TestEveryScheduler(suite.LeavesNothing):
    def test_programs_run_at_once_and_in_turn_and_their_tasks_print_to_the_jobs_output(self, bed):
        before = len(bed.jobs())
        output = bed.batch(f"""
            cd {bed.folder}; {NO_TM_ON_PATH}; command -v tm
            $PWD/shared a >a.out & $PWD/static b >b.out; wait
            echo "caught: $($PWD/static c)"
            $PWD/moved d 2>&1 | sed 's/^/moved: /'
            $PWD/shared e
        """)
        refusal = [
            "moved: tm: a job script's program needs the tm command, which is neither where the "
            "program was built nor on PATH",
            "moved: tm_init(NULL, &roots): 17000",
        ]
        assert lines_of(output) == sorted([*printed(*"abce"), f"caught: {ROOTS}", ROOTS, *refusal])
        assert {(bed.folder / f"{word}.out").read_text() for word in "ab"} == {f"{ROOTS}\n"}
        [job] = bed.jobs()[before:]
        logs = bed.tm("logs", job["scheduler_id"])
        assert lines_of(logs.stdout + logs.stderr) == printed(*"abce")

    def test_python_joins_the_commands_job_and_loses_no_output(self, bed):
        output = bed.batch(f"""
            first=$(tm run -n 1 printenv TM_JOBID)
            exec {sys.executable} -c {shlex.quote(IN_PYTHON)}
        """)
        assert output == "1 0 3 0 1 2\n" + "".join(f"{n}\n" for n in range(1, 100_001)) + "end0"

    def test_a_program_that_sees_no_sister_outlasts_mother_superior(self, bed):
        output = bed.batch(f"""
            cd {bed.folder}; rm -f go a.out; tm run true
            TMPDIR=/ $PWD/moved a go >a.out &
            until [ -s a.out ]; do sleep 0.05; done
            {sys.executable} -c {shlex.quote(KILL_MOTHER)}; touch go; wait
        """)
        assert lines_of(output) == printed("a")
        assert (bed.folder / "a.out").read_text() == f"{ROOTS}\n"

    def test_a_command_that_sees_no_sister_waits_for_a_successor(self, bed):
        output = bed.batch(f"""
            tm run true; {sys.executable} -c {shlex.quote(KILL_MOTHER)}
            TMPDIR=/ tm run -n 1 echo carried on
        """)
        assert output == "carried on\n"

    def test_pbs_own_library_prints_the_same(self, bed):
        if not getattr(bed, "is_real", False):
            pytest.skip("the stand-in has no library")
        # pbs_demux may lose the last words of a job that ends at once.
        script = f'cd {bed.folder}; echo "caught: $($PWD/{{}} a)"; sleep 1'
        theirs, ours = (bed.batch(script.format(name)) for name in ("theirs", "shared"))
        assert lines_of(ours) == lines_of(theirs)
        preloaded = "LD_PRELOAD=$(tm config --prefix)/lib/libtm.so pbsdsh -- printenv TM_HOST"
        assert lines_of(bed.batch(preloaded)) == list(bed.three_hosts)

    def test_a_job_that_is_run_again_gets_a_new_job(self, bed):
        if bed.cluster == "pbs" and not bed.is_real:
            pytest.skip("the stand-in runs no job again")
        runs, done = bed.folder / "runs", bed.folder / "done"
        runs.unlink(missing_ok=True)
        script = f"tm run -n 1 printenv TM_JOBID >>{runs}; until [ -e {done} ]; do sleep 0.1; done"
        handle = bed.lend(bed.three_hosts[:2], script)
        bed.until(lambda: runs.exists() and runs.read_text())
        first = runs.read_text().strip()
        crash(bed)
        if bed.cluster == "pbs":
            bed.as_root("qrerun", handle)
        else:
            bed.as_root("scontrol", "requeue", handle)
            bed.until(lambda: bed.run("squeue", "-ho%t").stdout == "PD\n")
            bed.as_root("scontrol", "update", f"JobId={handle}", "StartTime=now")
        bed.until(lambda: len(runs.read_text().split()) == 2)
        second = runs.read_text().split()[1]
        assert bed.record(first)["reason"] == "its allocation was requeued"
        assert bed.record(handle.partition(".")[0])["id"] == second != first
        done.touch()
        bed.until(lambda: not bed.queue())
        # A host that has crashed clears nothing away.
        for pattern in (f"tmp/tm-*-{first}-*", f"state/.pbs-{first}-*"):
            for folder in bed.folder.glob(pattern):
                shutil.rmtree(folder)


def crash(bed):
    """Kills mother superior and her keeper, so that nobody records the job's end."""
    found = [each for each in bed.everything_running() if "tm._mother" in " ".join(each.cmdline())]
    for act in ("suspend", "kill"):
        for process in found:
            getattr(process, act)()


class TestSalloc:
    def test_tasks_print_to_sallocs_file_or_pipe(self, slurm):
        command = f'echo before; {slurm.folder}/shared a; echo "caught: $({slurm.folder}/static b)"'
        salloc = ("salloc", "--quiet", "-N3", "sh", "-c", command)
        expected = sorted(["before", ROOTS, f"caught: {ROOTS}", *printed("a", "b")])
        slurm.run("sh", "-c", '"$@" >salloc.out 2>&1', "-", *salloc)
        assert lines_of((slurm.folder / "salloc.out").read_text()) == expected
        result = slurm.run(*salloc)
        assert lines_of(result.stdout + result.stderr) == expected
        slurm.assert_clean()

    def test_a_job_that_cannot_start_is_explained(self, slurm):
        result = slurm.run(slurm.folder / "shared", "a", env={"SLURM_JOB_ID": "999"}, status=1)
        assert "SLURM_JOB_NODELIST is not" in result.stderr
        assert result.stdout.startswith("tm_init(NULL, &roots): 170")
