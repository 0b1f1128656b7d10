"""A test bed: somewhere that tm's commands run and find a cluster."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import tm

BIN = Path(sys.executable).parent
PATH = f"{BIN}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


def until(condition, timeout=30):
    """Returns the first true result of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.05)
    return result


def require(*programs):
    missing = [program for program in programs if not shutil.which(program, path=PATH)]
    assert not missing, f"these tests need {', '.join(missing)}"


@contextmanager
def public_folder():
    """A folder that other users can enter, unlike pytest's, and short enough for sockets."""
    folder = Path(tempfile.mkdtemp(prefix="tmbed"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def hiding_python():
    """Shell code that hides Python and tm in its mount namespace, and code that undoes that."""
    folders = shlex.join([str(BIN), str(Path(tm.__file__).parent)])
    programs = shlex.join({str(path.resolve()) for path in Path("/usr/bin").glob("python3*")})
    script = f"""
        for path in {folders}; do mount -t tmpfs none "$path"; done
        for path in {programs}; do mount --bind /dev/null "$path"; done
    """
    return script, f"umount {folders} {programs}"


def living(processes):
    """Yields each psutil process that is still alive, with its name, command and environment."""
    for process in processes:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                yield process, process.name(), " ".join(process.cmdline()), process.environ()


def tm_processes(processes):
    """Describes those of the psutil `processes` that are alive and are tm's or a task's."""
    return [
        f"{process.pid}: {command}"
        for process, _, command, env in living(processes)
        if any(sign in command for sign in ("tm._", "tm-sister", f"{BIN}/tm")) or "TM_TASK" in env
    ]


class Bed:
    """Subclasses set `cluster`, provide `leftovers`, and override what else differs."""

    cluster: str
    # What `tm` is prefixed with, for example to enter a namespace or drop privileges.
    # It must exec its command, or at least pass on its exit status.
    prefix = ()
    # Seconds that a command, or something waited for, may take.
    patience = 60

    def __init__(self, folder):
        # The client's home and working directory. Hosts need not see it.
        self.folder = Path(folder)
        self.env = {
            "PATH": PATH,
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "TM_HOME": f"{folder}/state",
        }

    def where(self, count):
        """The WHERE options for a new job of `count` hosts (at most 3) with one slot each."""
        return ["--cluster", self.cluster, "-N", str(count), "--slots", "1"]

    def leftovers(self):
        """Describes every process, file and scheduler entry of tm's that is still there."""
        raise NotImplementedError

    def popen(self, *argv, env=None, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            **options,
        }
        return subprocess.Popen(
            [*self.prefix, *map(os.fspath, argv)],
            env={**self.env, **(env or {})},
            cwd=self.folder,
            **options,
        )

    def run(self, *argv, status=0, input=None, **options):
        """Runs a command as the client. `status` is the exit status it must have, or None."""
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        process = self.popen(*argv, stdin=stdin, **options)
        try:
            stdout, stderr = process.communicate(input, timeout=self.patience)
        finally:
            process.kill()
            process.wait()
        assert status in (None, process.returncode), f"{argv}\n{stdout[-2000:]}\n{stderr[-4000:]}"
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def tm(self, *arguments, **options):
        return self.run("tm", *arguments, **options)

    def kill(self, machine, pid):
        """Sends KILL. In most beds, tm's own processes run where the client does."""
        self.run("sh", "-c", 'kill -KILL "$1"', "-", str(pid))

    def record(self, job):
        return json.loads(self.tm("list", job, "--json").stdout)

    def jobs(self):
        return json.loads(self.tm("list", "--all", "--json").stdout)

    def processes(self, job):
        return json.loads(self.tm("ps", job, "--json").stdout)

    def until(self, condition):
        return until(condition, self.patience)

    def up(self, *where):
        return self._job("up", *where)

    def submitted(self, *words):
        return self._job("submit", *words)

    @contextmanager
    def _job(self, *command):
        job = self.tm(*command).stdout.strip()
        try:
            yield job
        finally:
            self.tm("kill", job, "--grace", "0")

    def assert_clean(self):
        deadline = time.monotonic() + self.patience / 3
        while (left := self.leftovers()) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert not left
