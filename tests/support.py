"""What the tests that use real daemons share."""

import json
import os
import subprocess
import time

import psutil

PATIENCE = 60
NOBODY = 65534
# For a shell that must run its traps promptly. Like all that forks here, it has a deadline.
IDLE = "for _ in $(seq 6000); do sleep 0.05; done"
# For a task's shell. Were the task an orphan, its parent would be a stranger.
KILL_OWN_SISTER = "grep -qx tm-sister /proc/$PPID/comm && kill -KILL $PPID"


def until(condition, what="the condition", patience=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def as_user(uid):
    """For root: runs a command as a user who can read our Python, even in a private home."""
    reading = ("--inh-caps", "+dac_override", "--ambient-caps", "+dac_override")
    return "setpriv", "--reuid", uid, "--regid", uid, "--clear-groups", *reading


class World:
    """A TM_HOME and a TMPDIR that only one test uses, and the commands to use in them."""

    def __init__(self, folder):
        self.home = folder / "home"
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        self.variables = {
            "TM_HOME": str(self.home),
            "TMPDIR": str(self.temporary),
            "XDG_CONFIG_HOME": str(folder / "config"),
        }

    def _options(self, env, options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return defaults | options | {"env": os.environ | self.variables | (env or {})}

    def run(self, *argv, status=0, env=None, **options):
        """Runs any program and checks its status, unless that is None."""
        options = self._options(env, options)
        result = subprocess.run(list(map(str, argv)), timeout=PATIENCE, **options)
        assert status in (None, result.returncode), (result.returncode, result.stderr)
        assert "Traceback" not in str(result.stderr)
        return result

    def tm(self, *words, **options):
        return self.run("tm", *words, **options)

    def sh(self, script, **options):
        return self.run("bash", "-c", script, **options)

    def popen(self, *argv, env=None, **options):
        return subprocess.Popen(list(map(str, argv)), **self._options(env, options))

    def up(self, *where):
        return self.tm("up", *where).stdout.strip()

    def record(self, job):
        return json.loads(self.tm("list", job, "--json").stdout)

    def processes(self):
        """Every live process that was started in this world, by its environment."""
        found = []
        for process in psutil.process_iter(["environ", "status", "name", "cmdline"]):
            ours = (process.info["environ"] or {}).get("TMPDIR") == str(self.temporary)
            if ours and process.pid != os.getpid():
                found.append(process)
        return found

    def on_hosts(self):
        """The tasks and sisters. Mother superior exits a moment after she has recorded the end."""
        return [
            each
            for each in self.processes()
            if "TM_TASK" in each.info["environ"] or each.info["name"] == "tm-sister"
        ]

    def assert_clean(self, patience=10):
        try:
            until(lambda: not self.processes(), patience=patience)
        except AssertionError:
            left = [process.as_dict(["pid", "cmdline"]) for process in self.processes()]
            raise AssertionError(f"processes are left: {left}") from None
        assert list(self.temporary.iterdir()) == []

    def close(self):
        """Ends the jobs that a test left running. Nothing else may remain, nor any traceback."""
        try:
            if self.processes():
                for job in json.loads(self.tm("list", "--json", status=None).stdout or "[]"):
                    if job["ended"] is None:
                        self.tm("kill", job["id"], "--grace", "0")
            self.assert_clean()
            for errors in self.home.glob("jobs/*/errors"):
                text = errors.read_text()
                assert "Traceback" not in text, text
        finally:
            for process in self.processes():
                process.kill()
