"""A file server that stops answering holds up only the tasks that write to it."""

import contextlib
import os
import shutil
import subprocess

import psutil
import pytest

from tests import faults
from tests.everyday import Shell
from tests.support import PATIENCE, until
from tm._native import sister

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("bindfs") or not os.path.exists("/dev/fuse"),
    reason="needs root and bindfs",
)


class Server:
    """Serves `behind` at `mounted`, in a mount namespace that only it and the sisters are in."""

    def __init__(self, folder, mounted):
        self.behind, self.mounted = folder / "behind", mounted
        self.behind.mkdir()
        argv = ["unshare", "--mount", "bindfs", "-f", self.behind, mounted]
        self.process = subprocess.Popen(argv, env={"PATH": os.environ["PATH"]})
        mounts = f"/proc/{self.process.pid}/mountinfo"
        until(lambda: str(mounted) in subprocess.check_output(["cat", mounts], text=True))
        (script := folder / "sister").write_text(
            f'#!/bin/sh\nexec nsenter -m -t {self.process.pid} {sister.PATH} "$@"\n'
        )
        script.chmod(0o755)
        self.where = ["--sister", script, "--slots", 4]

    def stuck(self):
        return faults.frozen(self.process.pid)


@pytest.fixture
def serve(world, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(mounted):
            mounted.mkdir(exist_ok=True)
            server = Server(tmp_path, mounted)
            stack.callback(server.process.wait)
            stack.callback(server.process.kill)
            stack.callback(world.close)
            return server

        yield start


def await_file(path):
    return f"for i in $(seq 6000); do test -e {path} && break; sleep 0.01; done"


@pytest.mark.parametrize("end", ["it answers again", "the task is ended"])
def test_under_an_output_file(world, serve, tmp_path, end):
    server = serve(tmp_path / "mounted")
    shell = Shell(world, *server.where)
    script = f"echo first; {await_file(tmp_path / 'go')}; echo second; touch {tmp_path}/$TM_RANK"
    options = ["-n", 2, "--grace", 0, "--output", server.mounted / "out"]
    waiting = shell.popen("tm", "run", *options, "sh", "-c", script)
    out = server.behind / "out"
    until(lambda: out.exists() and out.read_text() == "first\n" * 2)
    with server.stuck():
        (tmp_path / "go").touch()
        until(lambda: (tmp_path / "0").exists() and (tmp_path / "1").exists())
        assert shell.run("-n", 1, "cat", input="other").stdout == "other"
        shell.run("-n", 2, "--output", tmp_path / "free", "echo", "free")
        assert (tmp_path / "free").read_text() == "free\n" * 2
        if end == "the task is ended":
            waiting.terminate()
            assert "last output may be lost" in waiting.communicate(timeout=PATIENCE)[1]
            assert waiting.returncode
            return
    assert waiting.communicate(timeout=PATIENCE) == ("", "")
    assert out.read_text() == "first\n" * 2 + "second\n" * 2


@pytest.mark.parametrize("is_stuck", [True, False], ids=["stuck", "answering"])
def test_under_the_spool(world, serve, tmp_path, is_stuck):
    server = serve(world.temporary)
    lines = 4_000_000
    script = (
        f"touch {tmp_path}/up; {await_file(tmp_path / 'go')}; seq {lines}; touch {tmp_path}/end"
    )
    script += f"; {await_file(tmp_path / 'leave')}"
    where = [*server.where, "--host-timeout", 3]
    job = world.tm("submit", *where, "-n", 1, "sh", "-c", script).stdout.strip()
    until((tmp_path / "up").exists)
    host = psutil.Process(faults.daemons(job)["node0"]["pid"])
    mother = faults.mother(job)
    with server.stuck() if is_stuck else contextlib.nullcontext():
        for pid in (faults.keeper_of(mother).pid, mother):
            psutil.Process(pid).kill()
        (tmp_path / "go").touch()
        until(lambda: host.num_threads() > 1, "a write to the spool")
        if not is_stuck:
            until((tmp_path / "end").exists)
        assert world.tm("run", "--job", job, "-n", 1, "echo", "other").stdout == "other\n"
        until((tmp_path / "end").exists)
    (tmp_path / "leave").touch()
    world.tm("wait", job)
    printed = world.tm("logs", job).stdout
    assert printed == "".join(f"{number + 1}\n" for number in range(lines))
