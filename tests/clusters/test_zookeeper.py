"""The registry against a real ZooKeeper: the common contract, then what a second machine sees."""

import json
import secrets
import shutil
import socket
import subprocess
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from kazoo import security
from kazoo.client import KazooClient

from tests import faults
from tests.clusters.bed import public_folder
from tests.clusters.sandbox import Sandbox
from tests.registry_contract import (
    KEY,
    WRITER,
    RegistryContract,
    create,
    eventually,
    finish,
    writing_process,
)
from tm._client import killing
from tm._errors import TMError
from tm._records import disk, new_header, open_registry, unconfirmed
from tm._records.zookeeper import connection, mirror

JAR = Path("/usr/share/java/zookeeper.jar")
SERVER = "127.0.0.1:2181"
CONFIG = """
dataDir=data
clientPort=2181
clientPortAddress=127.0.0.1
tickTime=500
maxSessionTimeout=40000
maxClientCnxns=0
admin.enableServer=false
"""
SHORT_SESSION = 3
IMPATIENT_WRITER = (
    f"from tm._records.zookeeper import mirror; mirror.SESSION_SECONDS = {SHORT_SESSION}{WRITER}"
)


class Server:
    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._wrapper = None
        (sandbox.folder / "zoo.cfg").write_text(CONFIG)
        (sandbox.folder / "zoo.cfg").chmod(0o644)
        # Java looks up the machine's own name. Give it a hosts file in place of DNS.
        (sandbox.folder / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        (sandbox.folder / "hosts").chmod(0o644)

    def start(self):
        if self._wrapper is None:
            java = ["java", "-Xmx512m", "-Djdk.net.hosts.file=hosts", "-XX:-UsePerfData"]
            main = ["-cp", JAR, "org.apache.zookeeper.server.ZooKeeperServerMain", "zoo.cfg"]
            self._wrapper = subprocess.Popen(self._sandbox.command(java + main))
            eventually(self._is_serving, timeout=60)

    def _is_serving(self):
        assert self._wrapper.poll() is None, "ZooKeeper has exited"
        try:
            with socket.create_connection(("127.0.0.1", 2181), timeout=2) as peer:
                peer.sendall(b"srvr")
                return b"Mode: standalone" in peer.makefile("rb").read()
        except OSError:
            return False

    def stop(self):
        if self._wrapper is not None:
            (java,) = psutil.Process(self._wrapper.pid).children()
            java.kill()
            self._wrapper.wait(30)
            self._wrapper = None

    def erase(self):
        shutil.rmtree(self._sandbox.folder / "data")


@pytest.fixture(scope="module")
def shared_server():
    assert JAR.exists(), "these tests need Debian's zookeeper package"
    with Sandbox() as sandbox, sandbox.entered():
        server = Server(sandbox)
        yield server
        server.stop()


@pytest.fixture
def server(shared_server):
    shared_server.start()
    return shared_server


@pytest.fixture
def root():
    return f"/tests/{secrets.token_hex(4)}"


@pytest.fixture
def machine(server, root, tmp_path, monkeypatch):
    """Opens the registry as a machine with files of its own would."""
    opened = []
    monkeypatch.setenv("TM_REGISTRY", f"zk://{SERVER}{root}")

    def open_as(name, auth=None):
        config = tmp_path / f"{name}-config" / "tm" / "config.toml"
        config.parent.mkdir(parents=True)
        config.write_text(f'zookeeper_auth = "{auth}"' if auth else "")
        config.chmod(0o600)
        monkeypatch.setenv("XDG_CONFIG_HOME", str(config.parents[1]))
        monkeypatch.setenv("TM_HOME", str(tmp_path / name))
        opened.append(open_registry())
        return opened[-1]

    yield open_as
    for registry in opened:
        registry.close()


@pytest.fixture
def elsewhere(machine):
    return machine("elsewhere")


@pytest.fixture
def registry(machine, elsewhere):
    """Opened last, so that child processes share its TM_HOME."""
    return machine("here")


@pytest.fixture
def zk(server):
    client = KazooClient(SERVER)
    client.start(30)
    yield client
    client.stop()
    client.close()


class TestZooKeeper(RegistryContract):
    pass


def states(registry):
    return {header["id"]: header["state"] for header in registry.headers()[0]}


def await_state(registry, state):
    eventually(lambda: states(registry) == {"j1": state})


def test_kill_on_another_machine_names_unconfirmed_hosts(registry, elsewhere, monkeypatch):
    writer = create(registry)
    left = {"key": KEY.hex(), "until": time.time() + 600, "sisters": [["h2", []]]}
    unconfirmed.write(registry.folder("j1"), left)
    writer.add_tasks([(["true"], [[2, 1, "h2", 1, 9, "lost", None]])])
    finish(writer)
    assert KEY.hex() not in str(elsewhere.wait("j1", 30))
    monkeypatch.setenv("TM_HOME", elsewhere.home)
    with pytest.raises(TMError, match="may still be running on h2"):
        killing.kill("j1")
    with pytest.raises(TMError, match="may still be running on h2"):
        killing.kill_task("j1", 2, None, None)
    unconfirmed.write(registry.folder("j1"), left | {"sisters": []})
    registry.send_again("j1")
    killing.kill("j1")


def test_another_machine_follows_a_job_and_removes_it(registry, elsewhere, zk, root):
    writer = create(registry, command=["echo", "\udcff"])
    writer.renew()
    await_state(elsewhere, "pending")
    with pytest.raises(TMError, match="has not ended"):
        elsewhere.remove("j1")
    writer.set_hosts([{"name": "a"}])
    writer.add_tasks([(["true"], [[1, "running"]])])
    eventually(lambda: elsewhere.tasks("j1") == [(["true"], [1, "running"])])
    finish(writer)
    assert elsewhere.wait("j1", 30) == elsewhere.find("train") == writer.header | {"remote": True}
    assert elsewhere.hosts("j1") == [{"name": "a"}]
    assert registry.headers() == ([writer.header], [])
    elsewhere.remove("j1")
    assert zk.get_children(root) == []


def test_removing_at_home_removes_the_copy(registry, zk, root):
    finish(create(registry))
    assert zk.get_children(root) == ["j1"]
    registry.remove("j1")
    assert zk.get_children(root) == []


def test_secrets_stay_at_home(registry, elsewhere, zk, root):
    writer = create(registry, contact="secret contact", handle="secret handle")
    writer.log(1, 0, "a", 1, b"secret output")
    finish(writer)
    chunks = [name for name in zk.get_children(f"{root}/j1") if name.startswith("chunk-")]
    stored = b"".join(zlib.decompress(zk.get(f"{root}/j1/{name}")[0]) for name in chunks)
    assert b"train" in stored
    assert b"secret" not in stored and KEY[1:-1] not in stored
    for call in (elsewhere.key, elsewhere.log, elsewhere.request_cancel, elsewhere.reopen):
        with pytest.raises(TMError, match="on the machine that made it"):
            call("j1")


def plant(zk, job, content, **manifest):
    chunk = "chunk-" + secrets.token_hex(16)
    zk.create(f"{job}/{chunk}", zlib.compress(content), makepath=True)
    manifest = {"format": 1, "header": [chunk], "hosts": [], "tasks": []} | manifest
    zk.set(job, json.dumps(manifest).encode())


def test_a_forged_record_gives_no_command_and_replaces_no_local_one(registry, elsewhere, zk, root):
    finish(create(registry, contact="true"))
    # The writer's last push would undo the forgery.
    eventually(lambda: not Path(registry.folder("j1"), disk.UNSENT).exists())
    forged = new_header("j1", "forged", "ssh", contact="false", handle="false", remote=False)
    plant(zk, f"{root}/j1", json.dumps(forged).encode())
    header = elsewhere.find("forged")
    assert header["remote"] and not {"contact", "handle"} & set(header)
    assert registry.find("j1")["contact"] == "true"


def test_bad_records_hide_no_others(registry, elsewhere, zk, root):
    finish(create(registry))
    plant(zk, f"{root}/bloated", bytes(50 << 20))
    plant(zk, f"{root}/escaping", b"", header=["../j1"])
    plant(zk, f"{root}/holed", b"", header=["chunk-" + "0" * 32])
    plant(zk, f"{root}/newer", b"", format=2)
    headers, problems = elsewhere.headers()
    assert [header["id"] for header in headers] == ["j1"]
    assert ["damaged" in line for line in problems] == [True, True, True, False]
    assert "newer tm" in problems[3]
    elsewhere.remove("holed")
    assert len(elsewhere.headers()[1]) == 3


def test_a_large_job_fits_the_node_limit_and_leaves_no_old_chunks(registry, elsewhere, zk, root):
    hosts = [{"name": secrets.token_hex(8)} for _ in range(200_000)]
    writer = create(registry, command=[secrets.token_hex(2 << 20)])
    writer.set_hosts(hosts[::-1])
    eventually(lambda: states(elsewhere) and elsewhere.hosts("j1"))
    writer.set_hosts(hosts)
    writer.add_tasks([(["true"], [[task, secrets.token_hex(16)] for task in range(100_000)])])
    finish(writer)
    assert elsewhere.wait("j1", 60)["command"] == writer.header["command"]
    assert elsewhere.hosts("j1") == hosts
    assert elsewhere.tasks("j1") == registry.tasks("j1")
    manifest = json.loads(zk.get(f"{root}/j1")[0])
    named = {*manifest["header"], *manifest["hosts"], *manifest["tasks"]}
    eventually(lambda: set(zk.get_children(f"{root}/j1")) == named)


def test_a_vanished_writer_is_lost_to_other_machines(registry, elsewhere):
    with writing_process(registry, script=IMPATIENT_WRITER) as process:
        await_state(elsewhere, "running")
        process.kill()
        assert elsewhere.wait("j1", 30)["state"] == "lost"


def test_a_kept_job_is_lost_to_them_only_after_its_orphan_timeout(registry, elsewhere, monkeypatch):
    script = IMPATIENT_WRITER.replace('state="running"', 'state="running", orphan_timeout=1000')
    with writing_process(registry, script=script) as process:
        await_state(elsewhere, "running")
        process.kill()
        eventually(lambda: elsewhere.find("j1")["reason"] == "mother superior is away")
    assert states(elsewhere) == {"j1": "running"}
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + 1101)
    assert states(elsewhere) == {"j1": "lost"}


def test_a_writer_whose_session_expired_comes_back(registry, elsewhere):
    with writing_process(registry, script=IMPATIENT_WRITER) as process:
        await_state(elsewhere, "running")
        psutil.Process(process.pid).suspend()
        await_state(elsewhere, "lost")
        psutil.Process(process.pid).resume()
        await_state(elsewhere, "running")


def test_a_handover_never_looks_lost(registry, elsewhere):
    first = create(registry)
    first.renew()
    await_state(elsewhere, "pending")
    second = registry.reopen("j1")
    first.close()
    assert elsewhere.wait("j1", 0.5) is None
    finish(second)
    assert elsewhere.wait("j1", 30)["state"] == "completed"


def test_a_restart_in_mid_job_loses_nothing(server, registry, elsewhere, monkeypatch):
    # The session's clock runs while a restarted server is still too slow to answer.
    session = 2 * connection.PATIENCE_SECONDS + 2
    monkeypatch.setattr(mirror, "SESSION_SECONDS", session)
    writer = create(registry)
    writer.update(state="running")
    await_state(elsewhere, "running")
    with ThreadPoolExecutor() as pool:
        # This would return "lost", were the job ever to look so.
        waited = pool.submit(elsewhere.wait, "j1", 90)
        assert elsewhere.wait("j1", 0.5) is None
        server.stop()
        writer.add_tasks([(["true"], [[1]])])
        for _ in range(3):  # Together these take longer than the session lasts.
            assert SERVER in registry.headers()[1][0]
        server.start()
        eventually(lambda: states(elsewhere) and elsewhere.tasks("j1"))
        assert elsewhere.wait("j1", session + 2) is None
        finish(writer)
        assert waited.result()["state"] == "completed"


def test_a_whole_job_in_an_outage_is_pushed_by_the_next_listing(server, registry, elsewhere):
    server.stop()
    with writing_process(registry) as process:
        process.stdin.close()
        assert process.wait(10) == 0
    assert registry.find("train")["state"] == "completed"
    with pytest.raises(TMError, match=f"cannot reach ZooKeeper at {SERVER}"):
        registry.remove("j1")
    server.start()
    assert elsewhere.headers() == ([], [])
    assert registry.headers() == ([registry.find("j1")], [])
    assert states(elsewhere) == {"j1": "completed"}


def test_a_server_that_lost_its_data_gets_live_jobs_again(server, machine, monkeypatch):
    monkeypatch.setattr(mirror, "SESSION_SECONDS", SHORT_SESSION)
    writer = create(machine("here"))
    writer.update(state="running")
    await_state(machine("before"), "running")
    server.stop()
    server.erase()
    server.start()
    await_state(machine("after"), "running")
    finish(writer)


def test_jobs_made_without_zookeeper_are_not_sent(machine, elsewhere, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TM_REGISTRY", "files")
        private = machine("here")
    finish(create(private))
    with open_registry() as same_home:
        assert states(same_home) == {"j1": "completed"}
    assert elsewhere.headers() == ([], [])


def test_one_silent_server_among_several_is_passed_over(machine, root, monkeypatch):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as silent:
        # With its backlog full, the socket answers no one else.
        with socket.create_connection(silent.getsockname(), timeout=5):
            port = silent.getsockname()[1]
            monkeypatch.setenv("TM_REGISTRY", f"zk://127.0.0.1:{port},{SERVER}{root}")
            monkeypatch.setattr("random.shuffle", lambda servers: None)
            began = time.monotonic()
            assert machine("here").headers() == ([], [])
    assert time.monotonic() - began >= connection.DIAL_SECONDS


def test_a_password_keeps_a_new_path_private(machine):
    finish(create(machine("here", "ann:right")))
    assert states(machine("laptop", "ann:right")) == {"j1": "completed"}
    for stranger in (machine("anonymous"), machine("mistaken", "ann:wrong")):
        assert "denies access" in stranger.headers()[1][0]
        with pytest.raises(TMError, match="denies access"):
            stranger.find("j1")


def test_on_a_public_path_others_read_but_do_not_alter(machine, zk, root):
    zk.ensure_path(root.rpartition("/")[0])
    zk.create(root, acl=[security.make_acl("world", "anyone", read=True, create=True, delete=True)])
    finish(create(machine("here", "ann:one")))
    colleague = machine("colleague", "bob:two")
    with pytest.raises(TMError, match="denies access"):
        colleague.remove("j1")
    assert states(colleague) == {"j1": "completed"}


def test_a_real_job_is_listed_and_awaited_from_another_machine(server, root, world, tmp_path):
    shared = {"TM_REGISTRY": f"zk://{SERVER}{root}"}
    far = shared | {"TM_HOME": str(tmp_path / "far"), "TMPDIR": "/tmp"}
    script = 'until [ -e "$0" ]; do sleep 0.05; done; exit $TM_RANK'
    submit = ("submit", "-N", 3, "--name", "train", "sh", "-c", script, tmp_path / "gate")
    job = world.tm(*submit, env=shared).stdout.strip()

    def seen_from_afar():
        return json.loads(world.tm("list", "train", "--json", env=far, status=None).stdout or "{}")

    eventually(lambda: len(seen_from_afar().get("tasks", ())) == 3, timeout=60)
    assert (seen_from_afar()["id"], seen_from_afar()["state"]) == (job, "running")
    # On one machine, only another user is kept from mother superior's socket.
    stranger = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "tm"]
    with public_folder() as home:
        home.chmod(0o777)
        env = far | {"TM_HOME": str(home / "tm"), "XDG_CONFIG_HOME": str(home)}
        for command in ("logs", "kill"):
            assert "machine" in world.run(*stranger, command, job, env=env, status=255).stderr
    # The end can reach ZooKeeper only if her successor takes up the copy there.
    faults.replace_mother(world, job)
    (tmp_path / "gate").touch()
    world.tm("wait", "train", env=far, status=2)
    assert seen_from_afar() == world.record(job)
