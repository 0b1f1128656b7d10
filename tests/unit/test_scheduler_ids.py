"""Naming a job by its scheduler's id, and telling allocations apart."""

import json

import pytest

import tm
from tm import _clusters
from tm._records import new_header, open_registry

SLURM = {"SLURM_JOB_ID": "11", "SLURM_CLUSTER_NAME": "a"}
PBS = {"PBS_JOBID": "12.head.site", "PBS_NODEFILE": "/nodes", "PBS_JOBCOOKIE": "5EC7E7C00C1E"}


def fields_in(env, cluster):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        return _clusters.allocation_fields(cluster)


def record(id, cluster="slurm", env=None, name=None, **more):
    header = new_header(id, name, cluster, **fields_in(env or {}, cluster), **more)
    open_registry().create(header, b"key").end("completed", 0, None)


def found(job):
    return open_registry().find(job)["id"]


def test_each_run_and_each_cluster_is_another_allocation():
    others = ({}, {"SLURM_RESTART_COUNT": "1"}, {"SLURM_CLUSTER_NAME": "b"})
    names = [fields_in(SLURM | other, "slurm")["allocation"] for other in others]
    names += [fields_in(PBS | other, "pbs")["allocation"] for other in ({}, {"PBS_JOBCOOKIE": "2"})]
    assert len(set(names)) == 5
    assert PBS["PBS_JOBCOOKIE"] not in str(names)
    assert fields_in(SLURM, "local") == fields_in(SLURM, "pbs") == {}


def test_a_job_is_found_by_every_spelling_of_the_schedulers(world):
    record("array", env=SLURM | {"SLURM_ARRAY_JOB_ID": "9", "SLURM_ARRAY_TASK_ID": "2"})
    record("pbs", "pbs", PBS)
    # As the first release stored them.
    record("queued", handle="13;far")
    record("pods", "kubernetes", handle="tm-pods?namespace=x")
    spellings = {"array": ["11", "9_2"], "pbs": ["12", "12.head", "12.head.site"]}
    for job, ids in (spellings | {"queued": ["13"], "pods": ["tm-pods"]}).items():
        assert [*map(found, ids)] == [job] * len(ids)
    for unknown in ("1", "9", "12.he", "12.", ""):
        with pytest.raises(tm.TMError, match="there is no job"):
            found(unknown)
    assert [job["scheduler_id"] for job in tm.jobs()] == ["11", "12.head.site", "13", "tm-pods"]
    assert json.loads(world.tm("list", "12", "--json").stdout)["scheduler_id"] == "12.head.site"
    titles, first, *_ = map(str.split, world.tm("list").stdout.splitlines())
    assert (titles[-2], first[-2]) == ("SCHEDULER", "11")


def test_the_latest_run_counts_but_a_name_comes_first_and_two_clusters_are_ambiguous(world):
    record("first", env=SLURM)
    record("second", env=SLURM | {"SLURM_RESTART_COUNT": "1"})
    assert found("11") == "second"
    record("far", env=SLURM | {"SLURM_CLUSTER_NAME": "b"})
    with pytest.raises(tm.TMError, match=r"2 jobs have the scheduler's id '11'.*: second, far"):
        found("11")
    record("named", "local", name="11")
    assert found("11") == "named"
