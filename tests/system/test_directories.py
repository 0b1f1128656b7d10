"""Where tasks start, above all on a host that lacks the caller's directory."""

import os
import sys
from pathlib import Path

import pytest

import tm
from tests.support import until

WIPE = "rm -rf ./*"


@pytest.fixture(scope="module")
def hosts_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "thesis").mkdir()
    return home


@pytest.fixture(scope="module")
def job(shared_world, hosts_home):
    return shared_world.tm("up", "-N", 2, env={"HOME": str(hosts_home)}).stdout.strip()


@pytest.fixture
def gone(tmp_path, monkeypatch):
    """We work in a directory that no host has."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()
    return folder


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--shell", WIPE],
        ["run", "--export", "none", "sh", "-c", WIPE],
        ["map", "--param", "n=1,2", "--shell", "--", f"{WIPE} {{n}}"],
    ],
)
def test_a_command_meant_for_a_missing_directory_runs_nowhere_else(
    shared_world, job, hosts_home, gone, words
):
    result = shared_world.tm(*words, env={"TM_JOBID": job}, status=126)
    assert str(gone) in result.stderr and "-C '~'" in result.stderr
    assert (hosts_home / "thesis").is_dir()


def test_nor_does_a_submitted_one(world, hosts_home, gone):
    job = world.tm("submit", "--shell", WIPE, env={"HOME": str(hosts_home)}).stdout.strip()
    world.tm("wait", job, status=126)
    assert (hosts_home / "thesis").is_dir()


def test_nor_one_from_python(shared_world, job, hosts_home, gone):
    with tm.connect(job) as joined:
        results = [*joined.run(WIPE, shell=True), *joined.map([WIPE])]
    assert [(each.returncode, str(gone) in each.error) for each in results] == [(126, True)] * 3
    assert (hosts_home / "thesis").is_dir()


def test_a_caller_at_home_gets_the_hosts_home(shared_world, job, hosts_home, gone):
    env = {"HOME": "/proc/self/cwd", "TM_JOBID": job}
    assert shared_world.tm("run", "-n", 1, "/bin/pwd", env=env).stdout == f"{hosts_home}\n"


def test_nor_the_root_of_a_host_that_has_no_home(world, gone):
    job = world.tm("up", env={"HOME": "/missing"}).stdout.strip()
    result = world.tm("run", "/bin/pwd", env={"HOME": "/proc/self/cwd", "TM_JOBID": job})
    assert result.stdout == "/proc\n"


@pytest.mark.parametrize(
    "command", ["pbs_dsh -n 0 pwd", "tm_rsh node1 pwd -P", "tm attach $0 -- pwd"]
)
def test_the_stand_ins_for_a_login_start_at_home(shared_world, job, hosts_home, gone, command):
    result = shared_world.run("bash", "-c", command, job, env={"TM_JOBID": job})
    assert result.stdout.split() == [str(hosts_home)]


def test_a_tilde_is_the_hosts_home(shared_world, job, hosts_home, tmp_path):
    def run(*words, status=0):
        return shared_world.tm(*words, env={"TM_JOBID": job}, cwd=tmp_path, status=status).stdout

    assert run("run", "-n", 1, "-C", "~", "printenv", "PWD") == f"{hosts_home}\n"
    assert run("map", "--param", "d=thesis", "-C", "~/{d}", "--", "pwd") == f"{hosts_home}/thesis\n"
    run("map", "--param", "d=~", "-C", "{d}", "--", "pwd", status=126)
    (tmp_path / "~").mkdir()
    assert run("run", "-n", 1, "-C", "~", "pwd") == f"{tmp_path}/~\n"


def test_python_workers_get_a_new_folder_which_stays_if_they_write(
    world, tmp_path, gone, monkeypatch
):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(sys, "path", ["", *sys.path])  # As in a notebook, or under `python -c`.

    def work():
        if os.environ["TM_HOST"] == "node1":
            Path("result").write_text("42")
        return os.getcwd()

    with pytest.warns(UserWarning) as warned, tm.start(nodes=2) as job:
        folders = job.call(work)
        with job.executor() as pool:
            assert pool.submit(os.getcwd).result() in folders
    assert [Path(folder).parent for folder in folders] == [home, home]
    assert all(sum(folder in str(each.message) for each in warned) == 1 for folder in folders)
    until(lambda: list(home.iterdir()) == [Path(folders[1])])
    assert Path(folders[1], "result").read_text() == "42"
