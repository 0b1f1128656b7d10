"""Only the owner gets in, only the job's processes are signalled, and limits refuse quickly."""

import base64
import contextlib
import os
import socket
import ssl
import stat
import struct
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

import tm
from tests import faults
from tests.support import NOBODY, PATIENCE, is_alive, until
from tm import _limits, _runtime
from tm._client import contact
from tm._native import sister
from tm._native.core import MAX_FRAME
from tm._wire.frames import VERSION, AsClient, AsParent, Bye, Hello, Refused
from tm._wire.schema import Message, pack, unpack

GREETING = AsClient(0, False)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user too")


@pytest.fixture(scope="module")
def shared_job(shared_world):
    return shared_world.sh("umask 0; tm submit -N 2 sh -c 'env; exec sleep 999'").stdout.strip()


@pytest.fixture
def job(shared_job):
    """Whatever a test has tried, it must still work afterwards."""
    yield shared_job
    with tm.connect(shared_job) as joined:
        assert [task.returncode for task in joined.run(["true"])] == [0, 0]


def addresses(job):
    return [host["address"] for host in faults.daemons(job).values()]


def dial(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), PATIENCE)


def folder_of(job, label):
    return os.path.join(_runtime.bases()[0], f"{_runtime.folder_prefix(job)}{label}")


def socket_path(job, host=0):
    if host == "mother":
        return _runtime.mothers_socket(job)
    return os.path.join(folder_of(job, host), _runtime.SOCKET)


def dial_unix(path):
    link = socket.socket(socket.AF_UNIX)
    link.settimeout(PATIENCE)
    link.connect(path)
    return link


def frame(trailer):
    return struct.pack("!II", 0, len(trailer)) + trailer


def last_words(link, data):
    """What the daemon answers before it hangs up."""
    answer = b""
    with link, contextlib.suppress(ConnectionError):
        link.sendall(data)
        while more := link.recv(4096):
            answer += more
    return answer


def test_without_the_key_nobody_is_heard(job):
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    for address in addresses(job):
        hello = frame(pack(Hello(VERSION, GREETING)))
        assert job.encode() not in last_words(dial(address), hello)
        with dial(address) as link, pytest.raises((ssl.SSLError, ConnectionError)):
            anonymous.wrap_socket(link)


def test_only_the_right_key_opens(shared_world, job):
    key = (shared_world.home / "jobs" / job / "key").read_bytes()
    for address in addresses(job):
        where = {"addresses": [address], "label": ""}
        with pytest.raises(tm.TMError, match="cannot reach"):
            contact.by_tls(job, bytes(32), where, PATIENCE)
        with contextlib.closing(contact.by_tls(job, key, where, PATIENCE)) as connection:
            assert connection.settings.id == job


def test_a_server_with_a_certificate_in_place_of_the_key_is_told_nothing(tmp_path):
    pem = tmp_path / "server.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost".split()
    try:
        subprocess.run([*request, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    except FileNotFoundError:
        pytest.skip("needs the openssl command")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    heard = []

    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as link:
            heard.append(context.wrap_socket(link, server_side=True).recv(100))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = threading.Thread(target=serve, daemon=True)
        server.start()
        where = {"addresses": [f"127.0.0.1:{listener.getsockname()[1]}"]}
        with pytest.raises(tm.TMError, match="does not have the job's key"):
            contact.by_tls("j", os.urandom(32), where, PATIENCE)
        server.join(PATIENCE)
    assert heard == []


def test_the_systems_openssl_settings_choose_nothing(world, tmp_path):
    settings = tmp_path / "openssl.cnf"
    settings.write_text(
        "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\n"
        "MaxProtocol = TLSv1.2\nGroups = secp384r1\nCiphersuites = TLS_AES_256_GCM_SHA384\n"
    )
    variables = {"OPENSSL_CONF": str(settings)}
    assert world.tm("run", "-N", 2, "echo", "up", env=variables).stdout == "up\nup\n"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        where = {"addresses": [f"127.0.0.1:{listener.getsockname()[1]}"]}
        call = f"from tm._client.contact import by_tls; by_tls('j', bytes(32), {where}, 60)"
        with world.popen(sys.executable, "-c", call, env=variables), listener.accept()[0] as link:
            hello = link.recv(4096)
    # Behind the headers, the random bytes and an empty session id.
    ciphers = hello[46 : 46 + hello[45]].removesuffix(b"\0\xff")
    assert ciphers == b"\x13\x01"  # TLS_AES_128_GCM_SHA256
    assert b"\0\x33\0\x26\0\x24\0\x1d\0\x20" in hello  # one key share, for X25519


def test_the_key_is_in_one_private_file_and_nowhere_else(shared_world, job):
    folder = shared_world.home / "jobs" / job
    key = (folder / "key").read_bytes()
    until(lambda: shared_world.tm("logs", job).stdout.count("TM_JOBID=") == 2)
    paths = [shared_world.home, *shared_world.home.rglob("*"), *shared_world.temporary.iterdir()]
    for path in paths:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
    files = [path for path in paths if path.is_file() and path != folder / "key"]
    files += shared_world.temporary.glob(f"*/{job}")
    for process in shared_world.processes():
        files += (Path(f"/proc/{process.pid}/{name}") for name in ("cmdline", "environ"))
    everything = b"".join(path.read_bytes() for path in files)
    everything += shared_world.tm("list", job, "--json").stdout.encode()
    for form in (key, key.hex().encode(), base64.b64encode(key)[:40]):
        assert form not in everything


def test_a_task_inherits_no_descriptor_of_tms(shared_world, job):
    for each in faults.await_sleepers(job, 2):
        assert sorted(os.listdir(f"/proc/{each['pid']}/fd")) == ["0", "1", "2"]


@contextlib.contextmanager
def acting_as_nobody():
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


@as_root
def test_another_user_is_not_heard_even_on_an_open_socket(job):
    path = socket_path(job)
    with acting_as_nobody(), pytest.raises(PermissionError):
        dial_unix(path)
    # A descriptor leads past the folders. The socket's own mode is open, as the umask was 0.
    handle = os.open(path, os.O_PATH)
    with acting_as_nobody():
        link = dial_unix(f"/proc/self/fd/{handle}")
    os.close(handle)
    assert last_words(link, frame(pack(Hello(VERSION, GREETING)))) == b""


@as_root
def test_another_user_is_not_heard_by_mother_superior(job):
    path = socket_path(job, "mother")
    with acting_as_nobody():
        link = dial_unix(path)
    assert last_words(link, frame(pack(Hello(VERSION, GREETING)))) == b""


@as_root
def test_another_user_who_poses_as_mother_superior_is_told_nothing(world):
    with socket.socket(socket.AF_UNIX) as impostor:
        impostor.settimeout(PATIENCE)
        path = _runtime.mothers_socket("train")
        with acting_as_nobody():
            impostor.bind(path)
            impostor.listen()
        job = world.up("--name", "train")
        assert world.tm("run", "--job", "train", "printenv", "TM_JOBID").stdout.strip() == job
        with impostor.accept()[0] as link:
            assert link.recv(100) == b""


def test_a_socket_folder_that_others_can_enter_is_refused(shared_world, job):
    folder = folder_of(job, 0)
    in_task = {"TM_JOBID": job, "TM_SOCKET": socket_path(job)}
    os.chmod(folder, 0o755)
    try:
        assert (
            "refusing the socket folder"
            in shared_world.tm("ps", job, env=in_task, status=255).stderr
        )
    finally:
        os.chmod(folder, 0o700)


@as_root
def test_another_users_folder_is_not_used_and_locks_nobody_out(world):
    job = world.up("--name", "train")
    decoys = [folder_of("train", 0), folder_of(job, 0).removesuffix("0")]
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in decoys]
        for decoy, listener in zip(decoys, listeners, strict=True):
            os.mkdir(decoy, 0o700)
            stack.callback(os.rmdir, decoy)
            listener.bind(f"{decoy}/socket")
            stack.callback(os.unlink, f"{decoy}/socket")
            listener.listen()
            listener.setblocking(False)
            os.chown(decoy, NOBODY, NOBODY)
        world.tm("kill", "train")
        for listener in listeners:
            with pytest.raises(BlockingIOError):
                listener.accept()


def test_a_daemon_refuses_a_folder_that_it_did_not_make(world):
    folder = folder_of("taken", 0)
    os.mkdir(folder, 0o700)
    serve = (sister.PATH, "serve", "taken", "--label", 0, "--listen", "127.0.0.1")
    assert "refusing the socket folder" in world.run(*serve, input="0" * 64 + "\n", status=1).stdout
    os.rmdir(folder)


def test_a_crowd_of_silent_connections_is_bounded_and_stalls_nothing(world):
    job = world.sh("ulimit -n 256; tm up -N 2").stdout.strip()
    key = (world.home / "jobs" / job / "key").read_bytes()
    with contextlib.ExitStack() as stack:
        for host in faults.daemons(job).values():
            daemon = psutil.Process(host["pid"])
            before = daemon.memory_info().rss
            for number in range(400):
                # Every other one begins a TLS record that it never finishes.
                stack.enter_context(dial(host["address"])).send(b"\x16\3\1\1\0" * (number % 2))
            where = {"addresses": [host["address"]], "label": ""}
            contact.by_tls(job, key, where, PATIENCE).close()
            assert daemon.num_fds() < 128
            assert daemon.memory_info().rss - before < 16 << 20
        assert world.tm("run", "--job", job, "echo", "up").stdout == "up\nup\n"


@pytest.mark.parametrize("host", ["mother", 0, 1])
def test_another_protocol_version_is_refused_with_both_named(job, host):
    answer = last_words(dial_unix(socket_path(job, host)), frame(pack(Hello(99, GREETING))))
    refusal = Message.read(unpack(answer[8:]))
    assert isinstance(refusal, Refused)
    assert f"version {VERSION}" in refusal.reason and "99" in refusal.reason


@pytest.mark.parametrize(
    "data",
    [
        struct.pack("!II", MAX_FRAME, 1),
        frame(b"\x91" * 1000 + b"\x01"),
        frame(b"\xc1"),
        frame(pack(("hello",))),
        frame(pack(Bye())),
        frame(pack((*Hello(VERSION, GREETING)[:2], (GREETING.tag,)))),
        frame(pack(Hello(VERSION, AsParent(-1, 0, 1)))),
    ],
    ids=["too long", "too deep", "not msgpack", "no tag", "no greeting", "short", "old parent"],
)
def test_a_bad_frame_costs_only_its_own_link(job, data):
    for host in ("mother", 0, 1):
        assert job.encode() not in last_words(dial_unix(socket_path(job, host)), data)


def test_only_a_process_of_ours_from_outside_can_be_adopted(job):
    daemon = psutil.Process(faults.daemons(job)["node0"]["pid"])
    for pid in (0, -1, 1 << 30, 1 << 40, daemon.pid, daemon.ppid()):
        with pytest.raises(tm.TMError):
            tm.tm_attach(pid, job)


@as_root
def test_another_users_process_cannot_be_adopted(job):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=NOBODY) as foreign:
        with pytest.raises(tm.TMError, match="not yours") as refusal:
            tm.tm_attach(foreign.pid, job)
        assert refusal.value.code == tm.TM_EOWNER


def test_claiming_to_be_a_task_does_not_make_a_process_the_jobs(world):
    job = world.tm("submit", "sleep", 999).stdout.strip()
    claim = {"TM_JOBID": job, "TM_TASK": "1"}
    with world.popen("cat", env=claim, stdin=subprocess.PIPE) as bystander:
        world.tm("kill", job, "--grace", 0)
        assert is_alive(bystander.pid)


@pytest.mark.parametrize(
    "words",
    [
        "-w 'n[1-99999999999]'",
        "-w 'a[1-9999]b[1-9999]c[1-9999]'",
        "-w a:99999999999",
        "-N 99999999999",
        "-N 100000 --slots 100000",
        "-n 99999999999",
    ],
)
def test_past_a_limit_the_refusal_is_quick_and_clear(world, words):
    limits = "ulimit -v 500000 -t 5"
    refusal = world.sh(f"{limits}; tm run --cluster local {words} true", status=2)
    [line] = refusal.stderr.splitlines()
    assert f"{_limits.MAX_HOSTS:,}" in line or f"{_limits.MAX_SLOTS:,}" in line


def test_published_bytes_are_limited(job):
    tm.tm_init(job)
    try:
        most = bytes(_limits.MAX_PUBLISHED_BYTES)
        assert tm.tm_poll(tm.tm_publish("most", most)).error == tm.TM_SUCCESS
        try:
            refusal = tm.tm_poll(tm.tm_publish("more", most + b"!")).message
        except tm.TMError as error:
            refusal = str(error)
        assert "16 MiB" in refusal
        others = [tm.tm_poll(tm.tm_publish(f"other{n}", most)) for n in range(15)]
        assert [bool(event.error) for event in others] == [False] * 14 + [True]
        assert "256 MiB" in others[-1].message
    finally:
        tm.tm_finalize()
