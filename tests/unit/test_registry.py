"""The registry in files: the common contract, then crashes, full disks, leases and settings."""

import contextlib
import errno
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

from tests.registry_contract import KEY, RegistryContract, create, finish, writing_process
from tm._errors import TMError, UsageError
from tm._records import Registry, config, disk, lease, open_registry, unconfirmed
from tm._records import registry as registry_module
from tm._records import writer as writer_module
from tm._records.header import loss
from tm._records.succession import Remains

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("TM_HOME", str(tmp_path / "state" / "tm"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("TM_REGISTRY", raising=False)
    with open_registry() as registry:
        yield registry


class TestFiles(RegistryContract):
    pass


def part(registry, name, id="j1"):
    return Path(registry.folder(id), name)


def test_the_sample_of_format_1_opens_whole(registry):
    shutil.copytree(SAMPLES / "record-format-1", registry.folder("sample1"))
    header = json.loads(part(registry, "header.json", "sample1").read_text())
    assert registry.headers() == ([header], [])
    assert [host["name"] for host in registry.hosts("sample1")] == ["n1", "n2", "n3"]
    assert registry.tasks("sample1")[:2] == [
        (["./solve", "\udcff"], [1, 0, "n1", 0, 501, "completed", 0]),
        (["./solve", "\udcff"], [2, 1, "n2", 1, 502, "failed", 3]),
    ]
    assert list(registry.log("sample1", follow=True))[:3] == [
        (1, 0, "n1", 1, b"hello\n"),
        (2, 1, "n2", 2, b"\xff\0no newline"),
        (1, 0, "n1", 3, b'{"slot":0,"returncode":0,"error":null}\n'),
    ]
    assert registry.key("sample1") == b"not a real key"


def test_opening_imports_nothing_slow(registry):
    script = (
        "import sys, tm; before = set(sys.modules); import tm._records as r;"
        "r.open_registry().create(r.new_header('j1', None, 'local'), b'k').close();"
        "print(*set(sys.modules) - before)"
    )
    argv = [sys.executable, "-S", "-c", script]
    imported = subprocess.check_output(argv, cwd=SAMPLES.parents[1], text=True, timeout=30).split()
    slow = {"dataclasses", "pathlib", "logging", "tempfile", "typing", "shutil", "tomllib", "kazoo"}
    assert "tm._records" in imported
    assert not slow.intersection(imported)


def test_lookup_by_id_does_not_scan(registry, monkeypatch):
    create(registry)
    monkeypatch.setattr(registry, "headers", None)
    assert registry.find("j1")["id"] == "j1"


def test_a_large_job(registry):
    writer = create(registry)
    hosts = [{"name": f"n{number}", "state": "up"} for number in range(200_000)]
    writer.set_hosts(hosts)
    for task in range(1, 100_001):
        writer.add_tasks([(["true"], [[task, "exited"]])])
    assert registry.hosts("j1") == hosts
    assert [row[0] for _, row in registry.tasks("j1")] == list(range(1, 100_001))


# Damage


@pytest.mark.parametrize(
    "change",
    [b"", b"\xff{", b"[]", b"[" * 100_000, {"state": 3}, {"started": float("nan")}, {"id": "x"}],
    ids=lambda change: repr(change)[:20],
)
def test_a_damaged_header_hides_no_other_job_and_can_be_removed(registry, change):
    create(registry, "good")
    header = create(registry).header
    data = json.dumps(header | change).encode() if isinstance(change, dict) else change
    part(registry, disk.HEADER).write_bytes(data)
    with pytest.raises(TMError, match="job j1 is damaged") as caught:
        registry.find("j1")
    assert registry.headers() == ([registry.find("good")], [str(caught.value)])
    with pytest.raises(TMError, match="damaged"):
        registry.remove("j1")  # Its writer is alive.
    part(registry, disk.LEASE).unlink()
    registry.remove("j1")
    assert registry.headers()[1] == []


def test_a_newer_record_is_refused_and_left_alone(registry):
    create(registry, format=2).close()
    before = {path: path.read_bytes() for path in part(registry, "").iterdir()}
    for call in (registry.find, registry.reopen, registry.tasks, registry.log, registry.remove):
        with pytest.raises(TMError, match=r"newer tm \(format 2; this one reads up to 1\)"):
            call("j1")
    assert {path: path.read_bytes() for path in part(registry, "").iterdir()} == before


def test_another_users_record_is_refused(registry, monkeypatch):
    create(registry)
    if os.geteuid() == 0:
        os.chown(part(registry, disk.HEADER), 12345, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    with pytest.raises(TMError, match="belongs to another user"):
        registry.find("j1")


@pytest.mark.parametrize("missing", [1, 4, 10, 24])
@pytest.mark.parametrize("zeros", [False, True])
def test_torn_tails_are_ignored_and_cut_off(registry, missing, zeros):
    writer = create(registry)
    for task in (1, 2):
        writer.add_tasks([(["a rather long command"], [[task]])])
        writer.log(task, 0, "a", 1, b"data")
    writer.close()
    for path in (part(registry, disk.TASKS), part(registry, disk.LOG)):
        data = path.read_bytes()
        path.write_bytes(data[: len(data) // 2] + bytes(99) if zeros else data[:-missing])

    def tasks_seen():
        return [row[0] for _, row in registry.tasks("j1")], [e[0] for e in registry.log("j1")]

    assert tasks_seen() == ([1], [1])
    writer = registry.reopen("j1")
    writer.add_tasks([([], [[3]])])
    writer.log(3, 0, "a", 1, b"")
    writer.close()
    assert tasks_seen() == ([1, 3], [1, 3])


def test_damage_beyond_the_header_is_reported(registry):
    writer = create(registry)
    writer.log(1, 0, "a", 1, b"data")
    writer.close()
    for name in (disk.LOG, disk.TASKS, disk.HOSTS):
        with part(registry, name).open("ab") as file:
            file.write(b"[1,2]\n")
    part(registry, disk.KEY).unlink()
    entries = registry.log("j1")
    assert next(entries)[4] == b"data"
    for call in (lambda _: next(entries), registry.tasks, registry.hosts, registry.key):
        with pytest.raises(TMError, match="damaged"):
            call("j1")


# Full disks


@contextlib.contextmanager
def files_limited_to(size):
    """Writes fall short and then fail, as on a full disk. Needs no privileges."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with mock.patch.dict(writer_module.PATIENCE, {errno.EFBIG: float("inf")}):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_failed_create_leaves_nothing(registry):
    with files_limited_to(1000), pytest.raises(TMError, match=r"cannot record the job.*TM_HOME"):
        create(registry)
    assert os.listdir(Path(registry.home, "jobs")) == []


def test_an_unusable_home_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TMError, match=f"{tmp_path}/file: Not a directory"):
        create(Registry(str(tmp_path / "file")))


def test_what_did_not_fit_is_stored_once_when_there_is_room(registry):
    writer = create(registry)
    with files_limited_to(100):
        writer.update(state="running")
        writer.set_hosts([{"name": "a" * 200}])
        for task in range(1, 21):
            writer.add_tasks([(["true"], [[task]])])
            writer.log(task, 0, "a", 1, b"0123456789")
        writer.renew()
    assert writer.is_behind
    writer.log(21, 0, "a", 1, b"later")
    writer.renew()
    assert not writer.is_behind
    assert registry.find("j1") == writer.header and not loss(writer.header)
    assert [entry[0] for entry in registry.log("j1")] == list(range(1, 22))
    assert registry.hosts("j1") == [{"name": "a" * 200}]
    assert len(registry.tasks("j1")) == 20
    assert not list(part(registry, "").glob("*.new"))


@pytest.mark.parametrize("seed", range(20))
def test_no_checkpoint_is_stored_before_what_it_takes_in(registry, monkeypatch, seed):
    chance, pwrite = random.Random(seed), os.pwrite

    def fall_short(descriptor, data, offset):
        if chance.random() < 0.4:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        return pwrite(descriptor, data[: chance.randint(1, 60)], offset)

    writer = create(registry)
    monkeypatch.setattr(os, "pwrite", fall_short)
    for task in range(30):
        writer.log(task, 0, "a", 1, bytes(chance.randrange(30)))
        writer.add_tasks([([], [[task]])])
        writer.add_checkpoint(b"%d" % task, False)
        remains = Remains(registry.folder("j1"), False)
        taken_in = len(remains.checkpoints)
        assert len(registry.tasks("j1")) >= taken_in
        assert len(list(registry.log("j1"))) - len(remains.logged_since) == taken_in
    while writer.is_behind:
        writer.flush()
    assert [entry[0] for entry in registry.log("j1")] == list(range(30))
    assert Remains(registry.folder("j1"), False).checkpoints == [b"%d" % n for n in range(30)]


@pytest.mark.parametrize(
    ("number", "waits"),
    [(errno.ENOSPC, [True, True]), (errno.EIO, [True, False]), (errno.EFBIG, [False, False])],
)
def test_only_room_is_waited_for_without_end(registry, monkeypatch, number, waits):
    writer, found = create(registry), []
    writer.log(1, 0, "a", 1, b"lost")
    monkeypatch.setattr(os, "pwrite", mock.Mock(side_effect=OSError(number, "no")))
    for now in (0, 61):
        with mock.patch.object(time, "monotonic", return_value=now):
            writer.flush()
        found.append(writer.is_behind)
    assert found == waits
    assert registry.find("j1").get("log_lost") == (None if waits[-1] else 4)


@pytest.mark.parametrize(("seconds", "stays"), [(100, True), (-1, False)])
def test_a_reader_removes_the_key_for_lost_hosts_once_it_is_useless(registry, seconds, stays):
    writer = create(registry)
    left = {"key": KEY.hex(), "until": time.time() + seconds, "sisters": [["h2", []]]}
    unconfirmed.write(registry.folder("j1"), left)
    writer.update(cluster="ssh")
    writer.end("failed", 255, "at its end, h2 could not be told to end its tasks")
    registry.headers()
    assert part(registry, unconfirmed.FILE).exists() == stays


@pytest.mark.parametrize(("attached", "end"), [(False, ("failed", 255)), (True, ("completed", 0))])
def test_an_end_on_a_full_disk_counts_what_is_lost(registry, attached, end):
    writer = create(registry, attached=attached)
    with files_limited_to(1000):
        for task in range(10):
            writer.log(task, 0, "a", 1, bytes(300))
        writer.end("completed", 0, None)
    header = registry.find("j1")
    assert (header["state"], header["exit_status"], header["log_lost"]) == (*end, 2100)
    assert header["reason"] == "2100 bytes of the log could not be stored (File too large)"


def test_readers_see_a_full_disk_and_the_state_that_did_not_fit(registry, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(lease, "_process_table", lambda: "elsewhere")
        writer = create(registry, command="x" * 1000)
    with files_limited_to(1000):
        writer.log(1, 0, "a", 1, bytes(2000))
        writer.update(state="running")
    assert registry.find("j1")["state"] == "running"
    with pytest.warns(UserWarning, match="File too large.*waits for room"):
        registry.wait("j1", 0)
    age_lease(registry, 70)
    assert registry.find("j1")["incomplete"]


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_log_that_was_emptied_to_make_room_goes_on_and_says_so(registry, harm):
    writer = create(registry)
    for task in (1, 2):
        harm(part(registry, disk.LOG))
        writer.log(task, 0, "a", 1, b"data")
        writer.flush()
    assert [entry[0] for entry in registry.log("j1")] == [2]
    assert registry.find("j1")["incomplete"]


def test_checkpoints_with_a_gap_are_of_use_to_nobody(registry):
    writer = create(registry)
    writer.add_checkpoint(b"first", False)
    part(registry, disk.CHECKPOINTS).unlink()
    writer.add_checkpoint(b"second", False)
    writer.add_checkpoint(b"third", False)
    assert not part(registry, disk.CHECKPOINTS).exists() and not writer.is_behind


def test_the_end_is_recorded_when_no_file_can_be_made(registry, monkeypatch):
    def no_space(path, flags):
        raise OSError(errno.ENOSPC, "No space left on device")

    writer = create(registry)
    monkeypatch.setattr(disk, "open_private", no_space)
    writer.update(state="running")
    finish(writer, "failed")
    assert registry.find("j1")["state"] == "failed"


def test_hosts_that_were_never_stored_are_owned_up_to(registry):
    writer = create(registry)
    with files_limited_to(1000):
        writer.set_hosts([{"name": "a" * 2000}])
        finish(writer)
    assert registry.find("j1")["incomplete"] is True


def test_a_writer_outlives_its_folder(registry):
    writer = create(registry)
    shutil.rmtree(registry.home)
    writer.log(1, 0, "a", 1, b"data")
    writer.renew()
    finish(writer)
    assert not writer.cancel_requested()
    assert registry.headers() == ([], [])


# Leases


def age_lease(registry, seconds):
    os.utime(part(registry, disk.LEASE), (time.time() - seconds,) * 2)


def test_a_writer_on_another_machine_lives_by_its_lease(registry, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(lease, "_process_table", lambda: "elsewhere")
        writer = create(registry)
    age_lease(registry, 50)
    assert registry.find("j1")["state"] == "pending"
    age_lease(registry, 70)
    assert registry.find("j1")["state"] == "lost"
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0)
    writer.renew()
    assert registry.find("j1")["state"] == "pending"


@pytest.mark.parametrize(("skew", "age", "state"), [(3600, 0, "pending"), (-3600, 70, "lost")])
def test_leases_go_by_the_disks_clock(registry, monkeypatch, skew, age, state):
    create(registry).close()
    age_lease(registry, age)
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + skew)
    assert registry.find("j1")["state"] == state


def test_a_checkpoint_that_did_not_fit_is_stored_once_there_is_room(registry, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "full")

    writer = create(registry)
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", refuse)
        writer.add_checkpoint(b"checkpoint", True)
    writer.renew()
    assert part(registry, "checkpoints").read_bytes().endswith(b"checkpoint")


def test_a_live_process_keeps_its_job_until_it_closes_the_writer(registry):
    writer = create(registry)
    age_lease(registry, 1000)
    assert registry.find("j1")["state"] == "pending"
    writer.close()
    assert registry.find("j1")["state"] == "pending"
    age_lease(registry, 1000)
    assert registry.find("j1")["state"] == "lost"


def test_a_reused_pid_is_not_the_writer(registry, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(lease, "_start_time", lambda pid: "1")
        create(registry)
    assert registry.find("j1")["state"] == "lost"


@pytest.fixture
def orphan(registry, monkeypatch):
    """A kept job whose writer has died, and whose hosts wait for three seconds."""
    with monkeypatch.context() as patch:
        patch.setattr(lease, "_start_time", lambda pid: "1")
        create(registry, orphan_timeout=2, host_timeout=1).add_checkpoint(b"checkpoint", False)


def test_an_orphans_time_counts_from_when_its_lease_was_next_due(registry, orphan, monkeypatch):
    monkeypatch.setattr(lease.DiskClock, "now", lambda _: 1000 + 3 + lease.RENEW_SECONDS - 0.1)
    os.utime(part(registry, disk.LEASE), (1000, 1000))
    [header], _ = registry.headers()
    assert header["orphaned"]
    assert registry.take_over("j1", 1, is_summoned=True)


def test_a_job_that_has_read_as_lost_keeps_no_secret_and_stays_lost(registry, orphan):
    age_lease(registry, 1000)
    assert registry.find("j1")["state"] == "lost"
    assert not any(part(registry, name).exists() for name in (disk.KEY, disk.CHECKPOINTS))
    assert registry.take_over("j1", 1, is_summoned=True) is None
    with pytest.raises(TMError, match="job j1 has ended"):
        registry.key("j1")


def test_a_writer_that_was_only_suspended_puts_its_key_back(registry, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(lease, "_process_table", lambda: "elsewhere")
        writer = create(registry)
    age_lease(registry, 70)
    assert registry.find("j1")["state"] == "lost" and not part(registry, disk.KEY).exists()
    writer.renew()
    assert registry.key("j1") == KEY


def test_secrets_go_even_if_the_writer_dies_as_it_records_the_end(registry):
    writer = create(registry, orphan_timeout=2)
    writer.add_checkpoint(b"SECRET=1", False)
    writer.update(state="completed", exit_status=0)
    registry.headers()
    assert not any(part(registry, name).exists() for name in (disk.KEY, disk.CHECKPOINTS))


def test_an_end_between_reading_header_and_lease_is_not_lost(registry, monkeypatch):
    with writing_process(registry) as process:

        def after_the_end(folder, clock):
            process.stdin.close()
            process.wait(30)
            return lease.abandoned_at(folder, clock)

        monkeypatch.setattr(registry_module, "abandoned_at", after_the_end)
        assert registry.find("j1")["state"] == "completed"


def test_a_dead_holder_frees_a_shared_name(registry):
    script = (
        "import sys, tm._records as r\n"
        "with r.open_registry().shared('a') as shared:\n"
        "    shared.job = 'j1'; print('ready', flush=True); sys.stdin.read()"
    )
    with writing_process(registry, script=script) as process:
        process.kill()
        with registry.shared("a") as shared:
            assert registry.key(shared.job) == KEY


# Settings


@pytest.fixture
def config_file(registry, tmp_path):
    path = tmp_path / "config" / "tm" / "config.toml"
    path.parent.mkdir(parents=True)
    return path


def test_where_home_is(monkeypatch):
    monkeypatch.setenv("HOME", "/h")
    monkeypatch.setenv("TM_HOME", "")
    monkeypatch.setenv("XDG_STATE_HOME", "relative")
    assert config.home() == "/h/.local/state/tm"
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    assert config.home() == "/state/tm"
    monkeypatch.setenv("TM_HOME", "here")
    assert config.home() == os.path.abspath("here")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_environment_beats_the_file(config_file, monkeypatch, encoding):
    config_file.write_bytes('# Shared\r\nregistry = "zk://127.0.0.1/tm"\r\n'.encode(encoding))
    assert config.chosen_registry() == ("zk://127.0.0.1/tm", str(config_file))
    monkeypatch.setenv("TM_REGISTRY", "files")
    assert type(open_registry()) is Registry


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("registry = zk://127.0.0.1/tm", "not valid TOML.*line 1"),
        ("registry = 3", "must be a quoted string"),
        ('regsitry = "files"', "unknown setting 'regsitry'"),
    ],
)
def test_a_bad_file_is_named(config_file, text, message):
    config_file.write_text(text)
    with pytest.raises(UsageError, match=f"config.toml.*{message}"):
        open_registry()
