"""A sister's folder is made again when something has cleaned it out of TMPDIR."""

import os
import shutil
import socket

import pytest

from tests import faults
from tests.everyday import Shell
from tests.support import NOBODY, until

CHECK = 'cat "$TM_NODEFILE" && test -S "$TM_SOCKET" && stat -c %a "${TM_SOCKET%/*}"'


def answers(path):
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0


def test_the_next_task_finds_it_whole(world, tmp_path):
    shell = Shell(world, "--slots", 2)
    [folder] = world.temporary.iterdir()
    nodes = folder / shell.id

    def put_link():
        nodes.unlink()
        nodes.symlink_to(tmp_path / "target")

    for harm in (
        lambda: shutil.rmtree(folder),
        lambda: shutil.rmtree(folder),
        lambda: shutil.rmtree(world.temporary),
        lambda: folder.rename(tmp_path / "moved"),
        lambda: folder.chmod(0o755),
        (folder / "socket").unlink,
        nodes.unlink,
        put_link,
    ):
        harm()
        assert shell.run("-n", 1, "sh", "-c", CHECK).stdout == "node0\nnode0\n700\n"
        assert answers(folder / "socket")
    assert not (tmp_path / "target").exists()
    assert shell.run("-n", 1, "tm", "run", "-n", 1, "echo", "inner").stdout == "inner\n"

    shutil.rmtree(folder)
    until(lambda: answers(folder / "socket") and nodes.exists(), "a repair without a launch")


def test_it_is_made_again_when_tmpdir_is_moved_aside(world, tmp_path):
    shell = Shell(world)
    shell.run("true")
    [folder] = world.temporary.iterdir()
    world.temporary.rename(tmp_path / "old")
    until(lambda: answers(folder / "socket"))
    assert shell.run("sh", "-c", CHECK).stdout == "node0\n700\n"


@pytest.mark.parametrize("intruder", ["link", "another user's folder"])
def test_what_has_taken_its_name_is_not_used(world, tmp_path, intruder):
    if intruder != "link" and os.geteuid():
        pytest.skip("needs to change a folder's owner")
    shell = Shell(world)
    shell.run("true")
    [folder] = world.temporary.iterdir()
    with faults.frozen(faults.daemons(shell.id)["node0"]["pid"]):
        shutil.rmtree(folder)
        if intruder == "link":
            folder.symlink_to(tmp_path)
        else:
            folder.mkdir()
            os.chown(folder, NOBODY, NOBODY)
    assert f"cannot write {folder}: " in shell.run("true", status=126).stderr
    assert not os.listdir(folder)
    folder.unlink() if intruder == "link" else folder.rmdir()
    assert shell.run("sh", "-c", CHECK).stdout == "node0\n700\n"
