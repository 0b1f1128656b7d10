"""What a job that is made for some work asks of each scheduler."""

import json
import resource

import pytest

from tm._client.demand import asking_for
from tm._clusters import pbs_options, pbs_resources
from tm._clusters.kubernetes.manifests import Manifests
from tm._clusters.mesos.specification import Specification as Mesos
from tm._clusters.nomad.specification import Specification as Nomad
from tm._clusters.slurm import sbatch, site
from tm._clusters.where import Where
from tm._errors import UsageError
from tm._launch.needs import need
from tm._launch.spec import Spec
from tm._wire.schema import pack, unpack

ALL = {"cpus_per_task": 2, "gpus_per_task": 1, "mem_per_task": "1G"}


def where(cluster, *options, nodes=None, slots=None, rows=(), **launch):
    plain = Where(cluster, nodes, None, [], slots, 8, 30.0, "ssh", None, False, list(options))
    return Where.read(unpack(pack(asking_for(plain, Spec(None, **launch), rows)._asdict())))


@pytest.mark.parametrize(
    ("options", "work", "asked"),
    [
        ([], {"slots": 2, "tasks": 9}, ""),
        ([], {"slots": 2, **ALL}, "ntasks-per-node=2 cpus-per-task=2 gpus-per-task=1 mem=2048M"),
        ([], {"tasks": 8, **ALL}, "ntasks=8 cpus-per-task=2 gpus-per-task=1 mem-per-cpu=512M"),
        ([], {"nodes": 2, "tasks": 5, "gpus_per_task": 1}, "ntasks-per-node=3 gpus-per-task=1"),
        ([], {"slots": 3, "gpus_per_task": 0.5}, "ntasks-per-node=3 gpus-per-node=2"),
        (
            [],
            {"slots": 4, "per_host": True, "gpus_per_task": 2},
            "ntasks-per-node=4 gpus-per-node=2",
        ),
        ([], {"nodes": 2, "rows": [need(tasks=4)]}, "ntasks-per-node=2"),
        (
            [],
            {"slots": 3, "rows": [need(gpus=1), need(gpus=4)]},
            "ntasks-per-node=3 gpus-per-node=4",
        ),
        (["--gres=gpu:a100:1", "-c4", "--mem-per-c=1G"], ALL, ""),
        (["--exclusive"], ALL, "ntasks-per-node=1 gpus-per-task=1"),
        (["--ntasks-per-node=4", "-G 4"], ALL, "cpus-per-task=2 mem=4096M"),
        (["-n 6 -c 4"], ALL, "gpus-per-task=1 mem-per-cpu=256M"),
    ],
)
def test_slurm(options, work, asked):
    request = sbatch.Request(where("slurm", *options, **work))
    assert request.resources() == [f"--{option}" for option in asked.split()]


@pytest.mark.parametrize(
    ("option", "name"),
    [
        *(("--req", "requeue"), ("-HW", "wait"), ("-oout", "output"), ("-t 5 -e log", "error")),
        *(("--array=1-3", "array"), ("--wrap=true", "wrap"), ("--open-mode truncate", "open-mode")),
    ],
)
def test_options_that_sbatch_could_not_obey(option, name):
    with pytest.raises(UsageError, match=f"cannot pass --{name} "):
        sbatch.Request(where("slurm", option)).check()


def test_options_that_only_look_like_those():
    options = ("--wait-all-nodes=1", "--no-requeue", "-Jword", "--comment=-o", "--open-mode=append")
    request = sbatch.Request(where("slurm", *options))
    request.check()
    assert request.command("j", ["true"], "log")[-5:] == list(options)


def test_the_limits_that_a_site_propagates():
    chosen = {"PropagateResourceLimits": "CORE,NOFILE", "PropagatePrioProcess": "1"}
    found = site.propagated(chosen, None)
    assert (set(found.limits), found.niceness) == (
        {resource.RLIMIT_CORE, resource.RLIMIT_NOFILE},
        True,
    )
    assert list(site.propagated(chosen, "stack").limits) == [resource.RLIMIT_STACK]
    but_one = site.propagated({"PropagateResourceLimitsExcept": "MEMLOCK"}, None).limits
    assert set(site.propagated({}, None).limits) - set(but_one) == {resource.RLIMIT_MEMLOCK}


@pytest.mark.parametrize(
    ("is_torque", "options", "asked"),
    [
        (False, [], "select=1:ncpus=4:mpiprocs=2:ngpus=2:mem=2048mb"),
        (
            False,
            ["-lmem=9gb,mpiprocs=3"],
            "select=1:ncpus=6:mpiprocs=3:ngpus=3:mem=9gb",
        ),
        (False, ["-l", "select=2"], "select=2"),
        (True, [], "nodes=1:ppn=4:gpus=2 pmem=512mb"),
    ],
)
def test_pbs(monkeypatch, is_torque, options, asked):
    monkeypatch.setattr(pbs_options, "is_torque", lambda: is_torque)
    words = pbs_resources.Request(where("pbs", slots=2, **ALL), options).arguments()
    assert [word for word in words if word not in ("-l", "place=scatter")] == asked.split()


def pod(*options, template=None, **work):
    wanted = where("kubernetes", "image=tm", *options, **work)
    manifests = Manifests(wanted, 1, template and json.dumps({"spec": template}))
    return manifests.job("j")["spec"]["template"]["spec"]


def test_kubernetes():
    spec = pod("cpu=500m", slots=2, **ALL)
    amounts = {"cpu": "500m", "nvidia.com/gpu": "2", "memory": "2048Mi"}
    assert spec["containers"][0]["resources"] == {"requests": amounts, "limits": amounts}
    assert spec["containers"][0]["volumeMounts"] == [{"name": "tm-shm", "mountPath": "/dev/shm"}]
    assert spec["volumes"] == [{"name": "tm-shm", "emptyDir": {"medium": "Memory"}}]


def test_a_pods_template_wins():
    resources = {"limits": {"amd.com/gpu": 1}, "requests": {"cpu": 1, "memory": "9Gi"}}
    container = {"resources": resources, "volumeMounts": [{"name": "a", "mountPath": "/dev/shm/"}]}
    spec = pod(template={"containers": [container]}, **ALL)
    assert container.items() <= spec["containers"][0].items()
    assert "volumes" not in spec and "volumes" not in pod(template={"hostIPC": True})


def test_nomad():
    def task(*options):
        job = Nomad(where("nomad", "image=tm", *options, slots=2, **ALL), 1).job("n", "j")
        return job["TaskGroups"][0]["Tasks"][0]

    devices = [{"Name": "gpu", "Count": 2}]
    assert task()["Resources"] == {"CPU": None, "Cores": 4, "MemoryMB": 2048, "Devices": devices}
    assert task("cpu=100")["Resources"]["Cores"] is None
    assert task()["Config"]["shm_size"] == 2 << 30
    assert task("driver=podman", "memory=100")["Config"]["shm_size"] == "1024m"


def test_mesos():
    wanted = where("mesos", "cpus=0.5", rows=[need(2, 1, "1G", tasks=3)])
    assert (Mesos(wanted).amounts, wanted.slots) == ({"cpus": 0.5, "mem": 3072, "gpus": 3}, 3)
