import os
import signal
import stat
import subprocess

import pytest

import tm
from tests import faults
from tests.everyday import Shell, Terminal, counters, huge_folders
from tests.support import PATIENCE, until
from tm._wire.calls import Counters

HOSTS = ["node0", "node1", "node2", "node3"]


@pytest.fixture(scope="module")
def shell(shared_world):
    return Shell(shared_world, "-N", 4, "--fanout", 2)


@pytest.fixture
def copy(shell, tmp_path):
    (tmp_path / "file").write_text("content")
    (tmp_path / "file").chmod(0o751)
    return lambda *words, **options: shell.call("tm", "copy", *words, cwd=tmp_path, **options)


def names(folder):
    return sorted(os.listdir(folder))


def test_a_file_arrives_with_its_mode_and_replaces_the_old_one(copy, tmp_path):
    (tmp_path / "node1").write_text("old, and longer")
    result = copy("file", "{host}", "-x", "node2")
    assert result.stdout == result.stderr == ""
    assert names(tmp_path) == ["file", "node0", "node1", "node3"]
    for path in tmp_path.iterdir():
        assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("content", 0o751)


def test_a_folder_to_hosts_that_share_a_file_system(copy, tmp_path):
    (tmp_path / "tree/empty").mkdir(parents=True)
    (tmp_path / "tree/a b\n").write_text("x")
    (tmp_path / "tree/link").symlink_to("nowhere")
    (tmp_path / "into").mkdir()
    copy("tree", "into/")
    assert names(tmp_path / "into") == ["tree"]
    assert names(tmp_path / "into/tree") == ["a b\n", "empty", "link"]
    assert os.readlink(tmp_path / "into/tree/link") == "nowhere"


def test_each_byte_is_sent_once_per_child(shell, tmp_path):
    data = os.urandom(8 << 20)
    (tmp_path / "big").write_bytes(data)
    with tm.connect(shell.id) as job:
        connection = job._connect()
        before = counters(connection).body_bytes_sent
        job.copy(tmp_path / "big", tmp_path / "{host}")
        by_mother = counters(connection).body_bytes_sent - before
        by_us = Counters(*connection._core.counters()).body_bytes_sent
    # Each has one child: mother superior's is the root sister.
    assert (by_us / len(data), by_mother / len(data)) == pytest.approx((1, 1), abs=0.02)
    assert all((tmp_path / host).read_bytes() == data for host in HOSTS)


def test_a_folder_that_cannot_be_made_names_its_hosts_and_spares_the_others(copy, tmp_path):
    (tmp_path / "node1").touch()
    result = copy("file", "{host}/x", "-N", 2, status=255)
    [message] = result.stderr.splitlines()
    assert message.startswith("tm: node1: ") and "Not a directory" in message
    assert names(tmp_path) == ["file", "node0", "node1"] and names(tmp_path / "node0") == ["x"]
    [message] = copy("file", "file/x", status=255).stderr.splitlines()
    assert message.startswith("tm: node[0-3]: ")


def test_a_write_that_fails_leaves_the_old_file(world, tmp_path):
    (tmp_path / "big").write_bytes(os.urandom(3 << 20))
    (tmp_path / "dest").write_text("old")
    result = world.sh("ulimit -f 1024; tm copy big dest", cwd=tmp_path, status=255)
    assert "node0: " in result.stderr and "File too large" in result.stderr
    assert names(tmp_path) == ["big", "dest"] and (tmp_path / "dest").read_text() == "old"


def test_collect(copy, tmp_path):
    for host in HOSTS[:3]:
        (tmp_path / f"{host}.log").write_text(host)
    result = copy("--collect", "{host}.log", "logs", status=255)
    assert result.stderr.startswith("tm: node3: ")
    for host in HOSTS[:3]:
        assert (tmp_path / "logs" / host / f"{host}.log").read_text() == host
    copy("--collect", "-w", "node[1-2]", "file", "logs/from-{host}")
    assert (tmp_path / "logs/from-node2").read_text() == "content"
    assert (tmp_path / "logs/from-node1").stat().st_mode & 0o777 == 0o751


@pytest.mark.parametrize("flags", [[], ["--collect"]])
def test_an_interrupted_copy_leaves_nothing(shell, tmp_path, flags):
    huge, into = huge_folders(tmp_path / "huge"), tmp_path / "into"
    into.mkdir()
    with shell.popen("tm", "copy", "-w", "node3", *flags, *huge, into / "x") as client:
        try:
            until(lambda: names(into), "the copy to begin")
        finally:
            client.terminate()
        assert client.wait(PATIENCE) == 143
    assert names(into) == []


def test_progress_on_a_terminal(shell, tmp_path):
    (tmp_path / "file").write_text("content")
    daemon = shell.world.record(shell.id)["hosts"][3]["pid"]
    os.kill(daemon, signal.SIGSTOP)
    with Terminal(
        shell, "tm", "copy", "-w", "node3", tmp_path / "file", tmp_path / "x"
    ) as terminal:
        try:
            terminal.expect(" copied")
        finally:
            os.kill(daemon, signal.SIGCONT)
        assert terminal.finish() == 0
    assert terminal.shown.endswith("\r\x1b[K")


@pytest.mark.parametrize(
    "words", [["missing", "x"], ["", "x"], ["x"], ["--mode", "9", ".", "x"], [".", "missing", "x"]]
)
def test_wrong_usage_starts_nothing(world, tmp_path, words):
    result = world.tm("copy", *words, cwd=tmp_path, status=2)
    assert len(result.stderr.splitlines()) == 1 and list(world.home.glob("jobs/*")) == []


def test_a_source_that_ends_in_a_dot_updates_the_destination_itself(world, tmp_path):
    (tmp_path / "src").mkdir()
    for version in ("old", "new"):
        (tmp_path / "src" / "file").write_text(version)
        world.tm("copy", "--cluster", "local", "-N", 2, "src/.", "dest", cwd=tmp_path)
    assert {path.name: path.read_text() for path in (tmp_path / "dest").iterdir()} == {
        "file": "new"
    }


@pytest.mark.parametrize("flags", [[], ["--collect", "-w", "node1"]])
def test_a_folder_in_use_is_merged_into(shell, tmp_path, flags):
    for name, text in [("src", "new"), ("proj", "old")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(text)
    (tmp_path / "proj").chmod(0o2770)
    words = ["tm", "copy", *flags, f"{tmp_path}/src/.", "." if flags else str(tmp_path / "proj")]
    result = shell.call("sh", "-c", '"$@" && cat file', "sh", *words, cwd=tmp_path / "proj")
    assert result.stdout == "new"
    assert stat.S_IMODE((tmp_path / "proj").stat().st_mode) == 0o2770


def test_several_sources_to_a_missing_folder(copy, tmp_path):
    (tmp_path / "tree/sub").mkdir(parents=True)
    copy("--mode", "600", "file", "tree", "new/{host}/in")
    for host in HOSTS:
        folder = tmp_path / "new" / host / "in"
        assert names(folder) == ["file", "tree"] and names(folder / "tree") == ["sub"]
        assert stat.S_IMODE((folder / "file").stat().st_mode) == 0o600


@pytest.mark.parametrize("flags", [[], ["--collect"]])
def test_a_private_file_stays_so_or_is_named(copy, tmp_path, flags):
    (tmp_path / "secret").touch(0o600)
    assert copy(*flags, "-w", "node1", "--mode", "keep", "file", "secret").stderr == ""
    assert (tmp_path / "secret").read_text() == "content"
    [warning] = copy(*flags, "-w", "node1", "file", "secret").stderr.splitlines()
    assert f"node1: {tmp_path}/secret: more users can read it now (mode 751, was 600)" in warning


def test_the_api_takes_the_same_and_warns(shell, copy, tmp_path):
    (tmp_path / "other").touch()
    with tm.connect(shell.id) as job:
        job.copy([tmp_path / "file", tmp_path / "other"], tmp_path / "in", mode=0o600)
        assert names(tmp_path / "in") == ["file", "other"]
        with pytest.warns(UserWarning, match="more users can read"):
            job.copy(tmp_path / "file", tmp_path / "in", hosts="node2")


def test_collect_expands_globs_on_the_hosts(copy, tmp_path):
    for name in ["node0.a.log", "node0.b.log", "node1.a.log", "node1.txt", "odd[1]"]:
        (tmp_path / name).touch()
    result = copy("--collect", "-N", 3, "{host}.*.log", "odd[1]", "logs", status=255)
    assert result.stderr == "tm: node2: node2.*.log: nothing matches\n"
    assert [names(tmp_path / "logs" / host) for host in HOSTS[:3]] == [
        ["node0.a.log", "node0.b.log", "odd[1]"],
        ["node1.a.log", "odd[1]"],
        ["odd[1]"],
    ]


def test_collect_a_growing_log(copy, tmp_path):
    (tmp_path / "run").mkdir()
    log = tmp_path / "run/log"
    log.write_bytes(b"line\n" * (1 << 20))
    with (
        log.open("ab") as end,
        subprocess.Popen(["sh", "-c", "while :; do echo line; done"], stdout=end) as writer,
    ):
        try:
            assert copy("--collect", "-w", "node3", "run", "got").stderr == ""
        finally:
            writer.kill()
    got = (tmp_path / "got/log").read_bytes()
    assert len(got) >= 5 << 20 and log.read_bytes().startswith(got)


def test_collect_brings_the_rest_and_names_what_it_left_out(copy, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/log").write_text("kept")
    for name in ("pipe1", "pipe2"):
        os.mkfifo(tmp_path / "run" / name)
    # Not even root may read this.
    unreadable = "/proc/sys/vm/drop_caches"
    result = copy("--collect", "run", unreadable, "got", status=255)
    for line in ["run/pipe1: cannot copy a pipe", "run/pipe2: cannot", f"{unreadable}: Permission"]:
        assert f"node[0-3]: {line}" in result.stderr
    for host in HOSTS:
        assert names(tmp_path / "got" / host) == ["run"]
        assert names(tmp_path / "got" / host / "run") == ["log"]
    copy("--collect", "run/pipe1", "nothing", status=255)
    assert names(tmp_path) == ["file", "got", "run"]


@pytest.mark.parametrize("flags", [[], ["--collect"]])
def test_holes_hard_links_and_a_link_as_dest(copy, tmp_path, flags):
    (tmp_path / "tree").mkdir()
    with open(tmp_path / "tree/a", "wb") as sparse:
        sparse.truncate(200 << 20)
    os.link(tmp_path / "tree/a", tmp_path / "tree/b")
    copy(*flags, "tree", "{host}")
    for host in HOSTS:
        status = (tmp_path / host / "b").stat()
        assert (status.st_size, status.st_blocks < 99, status.st_nlink) == (200 << 20, True, 2)
        (tmp_path / f"{host}.link").symlink_to(f"{host}/a")
    copy(*flags, "file", "{host}.link")
    for host in HOSTS:
        assert (tmp_path / f"{host}.link").is_symlink()
        assert (tmp_path / host / "a").read_text() == "content"


def test_nothing_stays_of_a_copy_whose_daemon_was_killed(world, tmp_path):
    huge, into = huge_folders(tmp_path / "huge"), tmp_path / "into"
    into.mkdir()
    job = world.up("-N", 2)
    with world.popen("tm", "copy", "--job", job, "-w", "node1", *huge, into) as client:
        until(lambda: names(into), "the copy to begin")
        os.kill(faults.daemons(job)["node1"]["pid"], signal.SIGKILL)
        assert "node1: host lost" in client.communicate(timeout=PATIENCE)[1]
    assert client.returncode == 255

    def is_clean_after_the_next_copy():
        world.tm("copy", "--job", job, "-w", "node0", __file__, into / "next")
        return names(into) == ["next"]

    until(is_clean_after_the_next_copy)


@pytest.fixture
def with_sudo(world, tmp_path):
    """Copies where `sudo` is this script."""

    def copy(script, *words, **options):
        (tmp_path / "bin").mkdir(exist_ok=True)
        (tmp_path / "bin/sudo").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin/sudo").chmod(0o755)
        (tmp_path / "file").write_text("content")
        env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
        return world.tm("copy", "-N", 2, "--sudo", *words, cwd=tmp_path, env=env, **options)

    return copy


@pytest.mark.parametrize("flags", [[], ["--collect"]])
def test_sudo(with_sudo, tmp_path, flags):
    # Only what it runs is in that folder, and has no variables.
    (tmp_path / "root").mkdir()
    script = '[ "$1 $2" = "-n --" ] && shift 2 && cd root && exec env -i "$@"'
    source, folder = ("../file", tmp_path) if flags else ("file", tmp_path / "root")
    assert with_sudo(script, *flags, source, "{host}").stderr == ""
    assert [(folder / host).read_text() for host in HOSTS[:2]] == ["content"] * 2


@pytest.mark.parametrize("flags", [[], ["--collect"]])
def test_sudo_refuses(with_sudo, tmp_path, flags):
    # It refuses only when all of the archive has been passed on to it.
    wait = "" if flags else "head -c 1 >/dev/null;"
    script = f"{wait} echo 'sudo: a password is required' >&2; exit 1"
    result = with_sudo(script, *flags, "file", "{host}", status=255)
    assert result.stderr == "tm: node[0-1]: sudo: a password is required\n"
    assert names(tmp_path) == ["bin", "file"]


def test_collect_refuses_what_was_not_asked_for(with_sudo, tmp_path):
    (tmp_path / ".bashrc").touch()
    script = 'name=file; [ $TM_HOST = node0 ] || name=.bashrc; exec "$3" copy send $name'
    result = with_sudo(script, "--collect", "file", "got", status=255)
    assert result.stderr.startswith("tm: node1: .bashrc: the host sent this, which is not what")
    assert (names(tmp_path / "got"), names(tmp_path / "got/node0")) == (["node0"], ["file"])
