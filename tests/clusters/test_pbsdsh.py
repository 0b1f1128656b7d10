"""The same cases under pbsdsh and pbs_dsh, in one PBS job. docs/switching.md has a row for each
difference here."""

import json
import sys

import pytest

# The node file is p1 p2 p2 p1 p3, and the two chunks on p1 differ in their threads.
SELECT = (
    "select=1:host=p1:ncpus=1:ompthreads=3+1:host=p2:ncpus=4:mpiprocs=2"
    "+1:host=p1:ncpus=2:ompthreads=5+1:host=p3:ncpus=2"
)
# Each slot's PBS_NODENUM, which names its host, and its threads.
SLOTS = [("0", "3"), ("1", "4"), ("1", "4"), ("0", "5"), ("2", "2")]
# Options, and the slots that they run on.
CASES = {
    "": [0, 1, 2, 3, 4],
    "-c 0": [],
    "-c 2": [0, 1],
    "-c 7": [0, 1, 2, 3, 4, 0, 1],
    "-s -c 4": [0, 1, 2, 3],
    "-n 1": [1],
    "-n 3": [3],
    "-n 9": [4],
    "-h p1.bed": [0],
    "-h p3.bed": [4],
    "-h $ADDRESS": [1],
}
SAME = "PBS_NODENUM OMP_NUM_THREADS NCPUS PBS_JOBID PBS_JOBCOOKIE PBS_ENVIRONMENT HOME TMPDIR"
# Writes what a task sees to a new file in the folder $1.
REPORTER = """
import json, os, sys
seen = {"env": dict(os.environ), "cwd": os.getcwd(), "stdin": sys.stdin.read()}
seen |= {"machine": os.uname().nodename, "umask": os.umask(0o22)}
with open(f"{sys.argv[1]}/{os.urandom(8).hex()}", "w") as file:
    json.dump(seen, file)
"""
TOOLS = ("pbsdsh", "pbs_dsh")


@pytest.fixture(scope="module")
def bed(openpbs_bed):
    return openpbs_bed


@pytest.fixture(scope="module")
def ran(bed):
    """The folder in which one job has left the results of every case."""
    folder = bed.make_folder("cases")
    (folder / "report").write_text(f"#!{sys.executable} -IS\n{REPORTER}")
    (folder / "report").chmod(0o755)
    cases = "\n".join(f"try {i} {options}" for i, options in enumerate(CASES))
    script = f"""
        cd {folder}; ADDRESS={bed.address("p2.bed")}
        try() {{
            name=$tool.$1; shift; mkdir $name
            printf 'a list' | {{ $tool "$@" -- $PWD/report $PWD/$name; cat >$name.rest; }}
        }}
        for tool in {" ".join(TOOLS)}; do
            {cases}
            (export MINE=yes OMP_NUM_THREADS=7; umask 027; try changed)
            $tool -n 1 -- sh -c 'echo from $0' $tool >$tool.stdout
            $tool -n 1 -- sh -c 'exit 3' >/dev/null 2>&1; echo $? >$tool.status
            $tool -h p2 -- true 2>/dev/null; echo $? >$tool.short
            $tool -n 0 -- sh -c '"$0" -n 4 touch "$1"' \\
                {bed.programs}/pbsdsh $PWD/$tool.nested
        done
        mkdir run map given python
        tm run ./report run
        tm map --param n=1..5 -- sh -c \\
            './report map; until [ $(ls map | wc -l) = 5 ]; do sleep 0.1; done # {{n}}' 2>/dev/null
        tm run -e OMP_NUM_THREADS=3 ./report given
        python -c 'import tm; tm.connect().run(["./report", "python"])'
    """
    (folder / "job.out").write_text(bed.batch(script, options=("-l", SELECT)))
    bed.assert_clean()
    return folder


def reports(folder):
    return [json.loads(path.read_text()) for path in folder.iterdir()]


def values(folder, *names):
    return sorted(tuple(seen["env"].get(name) for name in names) for seen in reports(folder))


class TestSideBySide:
    @pytest.mark.parametrize(("number", "options"), list(enumerate(CASES)), ids=list(CASES))
    def test_hosts_slots_variables_and_stdin(self, ran, number, options):
        theirs, ours = (ran / f"{tool}.{number}" for tool in TOOLS)
        slots = sorted(CASES[options])
        assert values(theirs, "PBS_NODENUM", "NCPUS") == sorted(SLOTS[slot] for slot in slots)
        assert values(ours, *SAME.split()) == values(theirs, *SAME.split())
        assert values(ours, "PBS_VNODENUM") == [(str(slot),) for slot in slots]
        for name in ("machine", "stdin", "umask"):
            found = [sorted(seen[name] for seen in reports(folder)) for folder in (theirs, ours)]
            assert found[0] == found[1]
        for tool in TOOLS:
            assert (ran / f"{tool}.{number}.rest").read_text() == "a list"

    @pytest.mark.parametrize("tool", TOOLS)
    def test_each_task_has_its_own_number(self, ran, tool):
        folders = [ran / f"{tool}.{number}" for number in range(len(CASES))]
        numbers = [int(text, 16) for it in folders for (text,) in values(it, "PBS_TASKNUM")]
        assert len(set(numbers)) == sum(map(len, CASES.values()))

    @pytest.mark.parametrize("tool", TOOLS)
    def test_a_task_can_use_the_tm_calls_of_pbs(self, ran, tool):
        assert (ran / f"{tool}.nested").exists()

    @pytest.mark.parametrize("way", ["run", "map", "python"])
    def test_the_other_launches_follow_the_chunks_too(self, ran, way):
        expected = [(str(slot), count, count) for slot, (_, count) in enumerate(SLOTS)]
        assert values(ran / way, "TM_SLOT", "OMP_NUM_THREADS", "NCPUS") == expected

    def test_threads_that_are_given_stay(self, ran):
        assert values(ran / "given", "OMP_NUM_THREADS") == [("3",)] * len(SLOTS)

    def test_only_ours_passes_on_the_scripts_surroundings(self, bed, ran):
        def surroundings(tool):
            return {
                (seen["cwd"], seen["env"].get("MINE"), seen["umask"])
                for seen in reports(ran / f"{tool}.changed")
            }

        assert surroundings("pbsdsh") == {(str(bed.folder), None, 0o077)}
        assert surroundings("pbs_dsh") == {(str(ran), "yes", 0o027)}
        assert ("7",) not in values(ran / "pbsdsh.changed", "OMP_NUM_THREADS")
        assert values(ran / "pbs_dsh.changed", "OMP_NUM_THREADS") == [("7",)] * len(SLOTS)

    @pytest.mark.parametrize(
        ("name", "theirs", "ours"),
        [("stdout", "", "from pbs_dsh\n"), ("status", "0\n", "3\n"), ("short", "1\n", "0\n")],
    )
    def test_the_other_differences(self, ran, name, theirs, ours):
        assert [(ran / f"{tool}.{name}").read_text() for tool in TOOLS] == [theirs, ours]

    def test_the_job_printed_only_what_the_task_of_pbsdsh_did(self, ran):
        assert (ran / "job.out").read_text() == "from pbsdsh\n"
