"""`--cluster kubernetes` against a real control plane, and a stand-in for the kubelet."""

import json
import re
import subprocess
import sys

import pytest

from tests.clusters.kubelet import BRIDGE, OUT_OF_MEMORY, UNPULLABLE_IMAGE
from tests.clusters.kubernetes_bed import CORE, JOBS, NAMESPACE, KubernetesBed
from tests.clusters.orchestrated import SchedulerSuite, only_line
from tests.clusters.resizing_suite import ByCount, replace_mother
from tests.clusters.sandbox import Sandbox
from tests.clusters.suite import ClusterSuite, LeavesNothing


@pytest.fixture(scope="module")
def bed():
    with Sandbox() as sandbox:
        bed = KubernetesBed(sandbox)
        bed.start()
        yield bed


class TestShared(ClusterSuite):
    pass


class TestResizing(ByCount):
    pass


class TestScheduler(SchedulerSuite):
    pass


def as_root(bed, script):
    argv = bed.sandbox.command(["sh", "-ec", script], user=False)
    subprocess.run(argv, check=True, timeout=30, env=bed.env)


@pytest.fixture
def pod_environment(bed):
    """Makes the sandbox look like a pod that has the shipped service account."""
    account = "/var/run/secrets/kubernetes.io/serviceaccount"
    bed.write("token", bed.token)
    bed.write("namespace", NAMESPACE)
    as_root(
        bed,
        f"mount -t tmpfs tmpfs /var/run; mkdir -p {account}; cp token namespace {account};"
        f"cp tls.crt {account}/ca.crt; ip address add 10.77.0.1/16 dev {BRIDGE}",
    )
    yield {
        "KUBECONFIG": "",
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": "6443",
    }
    as_root(bed, f"umount /var/run; ip address flush dev {BRIDGE}")


class TestKubernetes(LeavesNothing):
    def test_an_item_that_uses_up_its_pods_memory_takes_no_other_pod(self, bed):
        items = f"touch ~/{OUT_OF_MEMORY}; sleep 60\necho fine\n"
        options = ("--retries", "2", "--mem-per-task", "100M")
        result = bed.tm("map", *bed.where(3), *options, input=items, status=255)
        assert result.stdout == "fine\n"
        assert "ran out of memory" in result.stderr and "not retried" in result.stderr
        assert len(set(re.findall(r"pod (tm-\S+)", result.stderr))) == 1

    def test_nor_does_an_executors_call(self, bed):
        code = (
            "import os, tm\n"
            "where = dict(cluster='kubernetes', nodes=2, options=['image=tm'])\n"
            "with tm.Executor(retries=1, **where) as pool:\n"
            f"    print(pool.submit(os.system, 'touch ~/{OUT_OF_MEMORY}; sleep 60').exception())\n"
            "    print(pool.submit(abs, -7).result())"
        )
        why, answer = bed.run(sys.executable, "-c", code).stdout.splitlines()
        assert "ran out of memory" in why and answer == "7"

    def test_options_and_template_shape_the_pods(self, bed):
        template = {
            "metadata": {"labels": {"team": "blue"}},
            "spec": {
                "containers": [
                    {"env": [{"name": "COLOUR", "value": "blue"}], "restartPolicy": "Always"}
                ]
            },
        }
        bed.write("pod.yaml", json.dumps(template))
        options = ["template=pod.yaml", "cpu=500m", "memory=64Mi", "distinct=true"]
        with bed.up(*bed.where(2), "-x", "ash", *(f"--option={o}" for o in options)) as job:
            pods = bed.pods()
            assert {pod["spec"]["nodeName"] for pod in pods} == {"birch", "cedar"}
            assert pods[0]["metadata"]["labels"]["team"] == "blue"
            shared_memory = {"name": "tm-shm", "emptyDir": {"medium": "Memory"}}
            assert pods[0]["spec"]["volumes"] == [shared_memory], "pods get no credentials"
            assert "restartPolicy" not in pods[0]["spec"]["containers"][0]
            limits = pods[0]["spec"]["containers"][0]["resources"]["limits"]
            assert limits == {"cpu": "500m", "memory": "64Mi"}
            result = bed.tm("run", "--job", job, "sh", "-c", "echo $COLOUR $TM_HOST $(hostname)")
            expected = [f"blue tm-{job}-{index} tm-{job}-{index}" for index in range(2)]
            assert sorted(result.stdout.splitlines()) == expected

    def test_a_takeover_needs_no_template_file_and_grows_by_the_same_pods(self, bed):
        template = bed.write("gone.yaml", "metadata: {labels: {team: red}}")
        with bed.up(*bed.where(1), "-O", f"template={template}") as job:
            template.unlink()
            replace_mother(bed, job)
            bed.tm("grow", job, "-N", "1")
            assert [pod["metadata"]["labels"]["team"] for pod in bed.pods()] == ["red"] * 2

    def test_a_selector_chooses_the_node(self, bed):
        with bed.up(*bed.where(2), "-O", "selector=kubernetes.io/hostname=cedar"):
            assert [pod["spec"]["nodeName"] for pod in bed.pods()] == ["cedar"] * 2

    def test_a_context_is_chosen_from_merged_kubeconfigs(self, bed):
        first = bed.credentials(token="wrong")["KUBECONFIG"]
        env = {"KUBECONFIG": f"{first}:{bed.env['KUBECONFIG']}"}
        result = bed.tm("run", *bed.where(1), "-O", "context=user", "echo", "ran", env=env)
        assert result.stdout == "ran\n"

    def test_a_misspelt_template_field_is_rejected(self, bed):
        bed.write("typo.yaml", "spec: {toleration: []}")
        result = bed.tm("up", *bed.where(1), "-O", "template=typo.yaml", status=255)
        assert 'unknown field "spec.template.spec.toleration"' in only_line(result)

    def test_a_namespace_without_the_role_is_refused(self, bed):
        result = bed.tm("up", *bed.where(1), "-O", "namespace=default", status=255)
        assert 'cannot create resource "jobs"' in only_line(result)

    def test_an_image_that_cannot_be_pulled_is_pending(self, bed):
        job = bed.submit("-O", f"image={UNPULLABLE_IMAGE}", "true")
        bed.until_pending(job, "ImagePullBackOff")

    def test_a_quota_is_named_and_the_job_starts_when_it_is_lifted(self, bed):
        quota = f"{CORE}/resourcequotas"
        bed.api("POST", quota, {"metadata": {"name": "few"}, "spec": {"hard": {"pods": "1"}}})
        try:
            bed.until(lambda: bed.api("GET", f"{quota}/few")["status"])
            job = bed.submit("echo", "ran")
            bed.until_pending(job, "exceeded quota: few")
        finally:
            bed.api("DELETE", f"{quota}/few")
        bed.tm("wait", job)
        assert bed.tm("logs", job).stdout == "ran\nran\n"

    def test_jobs_that_are_submitted_together_share_a_quota(self, bed):
        quota = f"{CORE}/resourcequotas"
        hard = dict.fromkeys(("count/jobs.batch", "secrets", "services"), "99")
        bed.api("POST", quota, {"metadata": {"name": "ample"}, "spec": {"hard": hard}})
        try:
            bed.until(lambda: bed.api("GET", f"{quota}/ample")["status"])
            runs = [bed.popen("tm", "run", *bed.where(1), "echo", "ran") for _ in range(4)]
            outcomes = [run.communicate(timeout=bed.patience) for run in runs]
        finally:
            bed.api("DELETE", f"{quota}/ample")
        assert [stdout for stdout, _ in outcomes] == ["ran\n"] * 4, outcomes

    def test_a_refused_service_takes_the_job_and_secret_along(self, bed):
        quota = f"{CORE}/resourcequotas"
        bed.api("POST", quota, {"metadata": {"name": "no"}, "spec": {"hard": {"services": "0"}}})
        try:
            bed.until(lambda: bed.api("GET", f"{quota}/no")["status"])
            assert "exceeded quota: no" in only_line(bed.tm("up", *bed.where(1), status=255))
        finally:
            bed.api("DELETE", f"{quota}/no")

    def test_a_deleted_pod_is_a_lost_host(self, bed):
        with bed.up(*bed.where(2)) as job:
            bed.api("DELETE", f"{CORE}/pods/{bed.pods()[1]['metadata']['name']}")
            bed.until(lambda: bed.host_states(job) == ["up", "lost"])
            bed.until(lambda: bed.api("GET", f"{JOBS}/tm-{job}")["status"].get("failedIndexes"))
            bed.until(lambda: len(bed.pods()) == 1)

    def test_a_job_that_runs_out_of_time_is_killed(self, bed):
        job = bed.tm("up", *bed.where(1), "-O", "time=3600").stdout.strip()
        path = f"{JOBS}/tm-{job}"
        assert bed.api("GET", path)["spec"]["activeDeadlineSeconds"] == 3600
        patch = {"spec": {"activeDeadlineSeconds": 1}}
        bed.api("PATCH", path, patch, "application/merge-patch+json")
        bed.tm("wait", job, status=143)
        assert bed.record(job)["state"] == "killed"

    def test_a_job_survives_a_restart_of_the_api_server(self, bed):
        script = "echo before; until [ -e $0 ]; do sleep 0.1; done; echo after"
        job = bed.submit("sh", "-c", script, bed.folder / "go", hosts=1)
        bed.until(lambda: bed.tm("logs", job).stdout == "before\n")
        with bed.api_server_down():
            assert "cannot reach" in only_line(bed.tm("ps", job, status=255))
            bed.write("go", "")
        bed.tm("wait", job)
        assert bed.tm("logs", job).stdout == "before\nafter\n"

    def test_a_pod_sees_the_others_by_name(self, bed):
        with bed.up(*bed.where(2)) as job:
            look_up = ("run", "--job", job, "getent", "hosts", f"tm-{job}-1.tm-{job}")
            bed.until(lambda: bed.tm(*look_up, status=None).returncode == 0)

    def test_a_pod_that_cannot_be_deleted_is_reported_and_changes_no_result(self, bed):
        gate = bed.folder / "finish"
        ending = bed.submit("sh", "-c", "until [ -e $0 ]; do sleep 0.1; done", gate, hosts=1)
        killed = bed.submit("sleep", "600", hosts=1)
        bed.until(lambda: {bed.record(job)["state"] for job in (ending, killed)} == {"running"})
        paths = [f"{CORE}/pods/{pod['metadata']['name']}" for pod in bed.pods()]

        def hold(finalizers):
            for path in paths:
                patch = {"metadata": {"finalizers": finalizers}}
                bed.api("PATCH", path, patch, "application/merge-patch+json")

        hold(["tm.test/hold"])
        try:
            gate.touch()
            assert "still deleting" in bed.tm("kill", killed).stderr
            bed.tm("wait", ending)
            assert bed.record(ending)["state"] == "completed"
            assert "still deleting" in bed.record(ending)["reason"]
        finally:
            hold(None)

    def test_a_job_stays_in_reach_under_another_kubeconfig(self, bed):
        with bed.up(*bed.where(1)) as job:
            env = bed.credentials(token="wrong")
            assert bed.tm("run", "--job", job, "echo", "ran", env=env).stdout == "ran\n"

    def test_credentials_of_a_pod(self, bed, pod_environment):
        result = bed.tm("run", *bed.where(2), "echo", "ran", env=pod_environment)
        assert result.stdout == "ran\nran\n"

    def test_a_credential_plugin(self, bed):
        version = "client.authentication.k8s.io/v1"
        answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": bed.token}}
        plugin = {"apiVersion": version, "command": "cat", "args": ["answer.json"]}
        env = {"KUBECONFIG": str(bed.kubeconfig("plugin", exec=plugin))}
        assert "answer.json" in only_line(bed.tm("up", *bed.where(1), env=env, status=255))
        bed.write("answer.json", json.dumps(answer))
        assert bed.tm("run", *bed.where(1), "echo", "ran", env=env).stdout == "ran\n"

    @pytest.mark.parametrize("text", [None, "", "[", "just words", "clusters: []"])
    def test_a_bad_kubeconfig_gets_one_line(self, bed, text):
        env = {"KUBECONFIG": "absent.yaml" if text is None else str(bed.write("bad.yaml", text))}
        assert env["KUBECONFIG"] in only_line(bed.tm("up", *bed.where(1), env=env, status=255))

    def test_lists_are_read_page_by_page(self, bed):
        script = (
            "from tm._clusters.kubernetes import api; api.PAGE_SIZE = 2;"
            "print(len(api.JobApi('any').list_all('pods')))"
        )
        bed.submit(*bed.too_large[0], "true", hosts=5)
        bed.until(lambda: len(bed.pods()) == 5)
        assert bed.run(sys.executable, "-c", script).stdout == "5\n"
