import pytest

from tm._clusters import pbs_options
from tm._clusters.pbs_chunks import uneven_threads
from tm._errors import UsageError


@pytest.mark.parametrize(
    ("select", "slots", "threads"),
    [
        ("2:ncpus=4:mpiprocs=2", "aabb", {}),
        ("1:ompthreads=3+1:ncpus=4:mpiprocs=2+ncpus=2:ompthreads=5", "abba", {"a": [3, 5]}),
        # As OpenPBS 23.06 laid it out.
        (
            "2:ncpus=2:mpiprocs=2+ncpus=4:mpiprocs=0+1:ncpus=0+ompthreads=3+mem=1mb",
            "aaaabb",
            {"b": [3, 1]},
        ),
        ("1:ncpus=2+1:ncpus=3", "aaa", {}),
        ("", "aa", {}),
    ],
)
def test_threads_of_slots(select, slots, threads):
    assert uneven_threads(select, list(slots)) == threads


@pytest.mark.parametrize(
    "words",
    [
        *("-o file", "-ofile", "-Vo file", "-e file", "-j n", "-k oed", "-r y", "-J 1-2", "-t 1-2"),
        *("-I", "-hz", "-W block=true", "-Wumask=22,Block=True", "-q", "--version"),
        *("-q debug script.sh", "-- /bin/true", "-h --"),
    ],
)
def test_options_that_would_defeat_tm(words):
    with pytest.raises(UsageError, match="qsub"):
        pbs_options.check(words.split())


def test_options_that_only_look_so():
    pbs_options.check("-N -o -v block=true -W block=false -j oe -o /dev/null -r n -hV".split())
