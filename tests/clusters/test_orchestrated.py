"""What the orchestrators' beds cannot provoke, and options that need no server."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock, call

import pytest
import urllib3

from tests.clusters.bed import until
from tm._clusters import load
from tm._clusters.base import Cancelled, Way
from tm._clusters.kubernetes import status
from tm._clusters.nomad import status as nomad_status
from tm._clusters.nomad.api import JobApi
from tm._clusters.nomad.specification import Specification
from tm._clusters.orchestrated.cluster import Host, OrchestratedCluster, State, Survey
from tm._clusters.orchestrated.http import Server, ServerError
from tm._clusters.where import Where
from tm._errors import UsageError
from tm._wire.status import OUT_OF_MEMORY

UP = Host(State.UP, way=Way("label", []))


def where(cluster, *options, hosts=None):
    return Where(cluster, 2, hosts, [], None, 8, 30.0, "ssh", None, False, list(options))


@pytest.mark.parametrize(
    ("cluster", "options", "message"),
    [
        ("nomad", ["memory"], "NAME=VALUE"),
        ("nomad", ["memory=1G"], "whole number"),
        ("nomad", ["gpus=0"], "whole number"),
        ("nomad", ["cpu=100", "cores=1"], "not both"),
        ("nomad", ["distinct=maybe"], "true or false"),
        ("nomad", ["constraint=linux"], "KEY=VALUE"),
        ("nomad", ["driver=docker"], "needs -O image"),
        ("mesos", ["cpus=0.0"], "above 0"),
        ("mesos", ["cpus=nan"], "above 0"),
        ("mesos", ["cpus=0.0001"], "such as 2 or 0.125"),
        ("mesos", ["gpus=0.5"], "whole number"),
        ("kubernetes", [], "needs -O image"),
        ("kubernetes", ["image=tm", "namespace=a/b"], "inner dashes"),
        ("kubernetes", ["template=/absent"], "No such file"),
    ],
)
def test_bad_options(cluster, options, message):
    with pytest.raises(UsageError, match=message):
        load(cluster)(where(cluster, *options))


@pytest.mark.parametrize(
    "text",
    [
        *("", "[", "kind: Job", "spec: 3", "spec: {containers: []}", "metadata: {labels: 1}"),
        "metadata: {annotations: {made: 2020-01-01}}",
    ],
)
def test_bad_templates(tmp_path, text):
    (tmp_path / "pod").write_text(text)
    with pytest.raises(UsageError, match=r"\A-O template=.*\Z"):
        load("kubernetes")(where("kubernetes", "image=tm", f"template={tmp_path}/pod"))


def test_kubernetes_takes_no_host_names():
    with pytest.raises(UsageError, match="give -N"):
        load("kubernetes")(where("kubernetes", "image=tm", hosts=[("a", 1)]))


def test_a_nomad_image_runs_on_the_hosts_network():
    job = Specification(where("nomad", "image=tm:1"), 2).job("tm-1", "1")
    task = job["TaskGroups"][0]["Tasks"][0]
    assert task["Driver"] == "docker"
    assert (task["Config"]["command"], task["Config"]["network_mode"]) == ("tm-sister", "host")


PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "Preempted"}


@pytest.mark.parametrize(
    ("pod_status", "state", "reason"),
    [
        ({"phase": "Failed", "reason": "Evicted", "message": "low disk"}, "FAILED", "low disk"),
        ({"phase": "Failed", "conditions": [PREEMPTED]}, "FAILED", "Preempted"),
        ({"running": {}, "conditions": [PREEMPTED]}, "STARTING", "runs"),
        ({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}, "FAILED", "137: OOMKilled"),
        ({"waiting": {"reason": "InvalidImageName"}}, "FAILED", "InvalidImageName"),
        ({"waiting": {"reason": "ErrImagePull"}}, "BLOCKED", "ErrImagePull"),
        ({"waiting": {"reason": "ContainerCreating"}}, "STARTING", "being created"),
    ],
)
def test_what_a_real_kubelet_may_report(pod_status, state, reason):
    containers = [{"name": "tm", "state": pod_status}]
    pod = {
        "metadata": {"name": "p"},
        "spec": {"containers": containers},
        "status": {"phase": "Pending", "containerStatuses": containers, **pod_status},
    }
    host = status.host_of(pod)
    assert host.state is State[state]
    assert reason in host.reason


class Scripted(OrchestratedCluster):
    """Each survey is the next of `surveys`, and the last repeats."""

    def __init__(self, *surveys):
        super().__init__(where("scripted"))
        self.surveys = list(surveys)
        self.cancel = Mock()

    def connect(self, job):
        return "handle"

    def reconnect(self, handle):
        pass

    def create(self, job, key):
        pass

    def survey(self):
        survey = self.surveys.pop(0) if len(self.surveys) > 1 else self.surveys[0]
        if isinstance(survey, Exception):
            raise survey
        return survey

    def named_hosts(self):
        return [("a", 1), ("b", 1)]


def test_an_outage_while_starting_is_waited_out():
    progress = Mock()
    cluster = Scripted(ServerError("cannot reach it"))
    progress.pending.side_effect = lambda reason: cluster.surveys.append(Survey([UP, UP]))
    cluster.start("job", b"", progress)
    cluster.stop()
    progress.pending.assert_called_with("cannot reach it")


def test_a_denial_while_starting_ends_the_job():
    cluster = Scripted(ServerError("denied", 403))
    with pytest.raises(ServerError, match="denied"):
        cluster.start("job", b"", Mock())
    cluster.stop()
    cluster.cancel.assert_called_once_with("handle")


def test_hosts_are_named_first_and_none_is_special():
    progress = Mock()
    failed = Host(State.FAILED, "why")
    cluster = Scripted(Survey([failed, Host(State.STARTING)]), Survey([failed, UP]))
    cluster.start("job", b"", progress)
    cluster.stop()
    told = [each for each in progress.mock_calls if each[0] in ("named", "failed", "enrolled")]
    assert told == [
        call.named([("a", 1), ("b", 1)]),
        call.failed(0, "why"),
        call.enrolled(1, UP.way),
    ]


def test_a_failed_sister_is_reported_once():
    progress = Mock()
    cluster = Scripted(Survey([UP, UP]))
    cluster.start("job", b"", progress)
    cluster.surveys = [Survey([UP, Host(State.FAILED, "why")])]
    until(lambda: cluster.poll(progress) or progress.failed.called)
    cluster.poll(progress)
    cluster.stop()
    progress.failed.assert_called_once_with(1, "why")


def test_cancelling_does_not_wait_for_a_silent_server():
    answer = threading.Event()
    cluster = Scripted()
    cluster.connect = lambda job: answer.wait()
    cluster.create = Mock()
    with pytest.raises(Cancelled):
        cluster.start("job", b"", Mock(**{"starting.side_effect": Cancelled}))
    watcher = cluster._watcher
    cluster.stop()
    answer.set()
    watcher.join()
    cluster.create.assert_not_called()


@pytest.fixture
def canned():
    """A server on loopback that gives its `answers` in turn, and keeps each request's headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(self.headers)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            code, body = server.answers.pop(0)
            if code is None:
                return  # Hangs up.
            self.send_response(code)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.client = Server("It", server.address, urllib3.PoolManager(), dict, "hint")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_only_a_throttled_request_is_repeated(canned):
    canned.answers = [(429, b""), (500, b"broken\nbadly"), (200, b"{}")]
    with pytest.raises(ServerError, match=r"refused the request: broken badly$"):
        canned.client.call("POST", "/")
    assert len(canned.requests) == 2


@pytest.mark.parametrize("answer", [(409, b'{"reason":"Conflict"}'), (500, b"No cluster leader")])
def test_a_passing_refusal_is_repeated(canned, answer):
    canned.answers = [answer, answer, (200, b"7")]
    assert canned.client.call("POST", "/") == 7


@pytest.mark.parametrize("answer", [(409, b'{"reason":"AlreadyExists"}'), (None, b"")])
def test_a_creation_that_may_have_happened_is_not_repeated(canned, answer):
    canned.answers = [answer, (200, b"{}")]
    with pytest.raises(ServerError):
        canned.client.call("POST", "/")
    assert len(canned.requests) == 1


def test_a_server_that_stays_busy_is_given_up(canned, monkeypatch):
    monkeypatch.setattr("tm._clusters.orchestrated.http.PAUSES", (0, 0))
    canned.answers = [(429, b"slow down")] * 3
    with pytest.raises(ServerError, match="slow down"):
        canned.client.call("POST", "/")


def test_nomad_is_asked_again_when_it_hangs_up(canned, monkeypatch):
    monkeypatch.setenv("NOMAD_ADDR", canned.address)
    canned.answers = [(None, b""), (429, b""), (200, b"{}")]
    JobApi("tm-1").register({})
    assert [headers["Connection"] for headers in canned.requests] == ["close"] * 3


@pytest.mark.parametrize(("driver", "advised"), [("exec", True), ("raw_exec", False)])
def test_a_file_that_nomads_chroot_hides_is_explained(driver, advised):
    failure = "Driver Failure: file /opt/venv/bin/python not found under path /var/alloc/tm"
    explained = Specification(where("nomad", f"driver={driver}"), 1).explain(failure)
    assert explained.startswith(failure)
    assert ("/home or /opt" in explained) == advised


def test_an_answer_that_is_not_json(canned):
    canned.answers = [(200, b"<html>")]
    with pytest.raises(ServerError, match="did not answer in JSON: <html>"):
        canned.client.call("POST", "/")


def test_a_password_in_the_nomad_address_is_sent_but_not_recorded(canned, monkeypatch):
    monkeypatch.setenv("NOMAD_ADDR", canned.address.replace("//", "//me:secret@"))
    canned.answers = [(200, b"{}")]
    api = JobApi("tm-1")
    api.register({})
    assert canned.requests[0]["Authorization"] == "Basic bWU6c2VjcmV0"
    assert "secret" not in api.handle


@pytest.mark.parametrize("killed", ["true", "false"])
def test_nomad_says_whether_a_host_ran_out_of_memory(killed):
    event = {"Type": "Terminated", "DisplayMessage": "137", "Details": {"oom_killed": killed}}
    allocation = {"ID": "a", "NodeName": "ash", "ClientStatus": "failed", "DesiredStatus": "run"}
    host = nomad_status.host_of(allocation | {"TaskStates": {"tm": {"Events": [event]}}})
    assert host.reason.endswith(OUT_OF_MEMORY) == (killed == "true")
