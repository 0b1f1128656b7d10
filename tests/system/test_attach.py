"""Looking inside a job: `attach`, `ps`, `top` and `tm_attach`."""

import contextlib
import fcntl
import os
import re
import select
import signal
import subprocess
import termios
from struct import pack

import psutil
import pytest

import tm
from tests import faults
from tests.support import PATIENCE, is_alive, until


class Terminal:
    """A command on a pty, which is its controlling terminal."""

    def __init__(self, world, *argv):
        self.master, self.slave = os.openpty()
        self.resize(24, 80)
        self.modes = termios.tcgetattr(self.slave)
        self.unread = ""
        self.process = world.popen(
            *argv,
            env={"TERM": "xterm", "COLUMNS": "80"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self.master, text.encode())

    def _read(self):
        while select.select([self.master], [], [], 0)[0]:
            self.unread += os.read(self.master, 1 << 16).decode(errors="replace")
        return self.unread

    def expect(self, pattern):
        try:
            match = until(lambda: re.search(pattern, self._read()), pattern)
        except BaseException:
            print(ascii(self.unread[-3000:]))
            raise
        self.unread = self.unread[match.end() :]
        return match

    def finish(self):
        """The exit status. The terminal must be as it was."""
        until(lambda: (self._read(), self.process.poll())[1] is not None)
        assert "Traceback" not in self._read()
        assert termios.tcgetattr(self.slave) == self.modes
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)


@pytest.fixture
def terminal(world):
    with contextlib.ExitStack() as stack:
        yield lambda *argv: stack.enter_context(contextlib.closing(Terminal(world, *argv)))


@pytest.fixture
def job(world, tmp_path):
    """Every slot is busy."""
    options = ("-N", 2, "--slots", 2, "-C", tmp_path, "-e", "COLOUR=teal")
    job = world.tm("submit", *options, "sleep", 999, env={"SHELL": "/bin/sh"}).stdout.strip()
    faults.await_sleepers(job, 4)
    return job


def test_a_shell_follows_the_window_and_gives_its_status(terminal, job):
    shell = terminal("tm", "attach", job, "-w", "node1")
    shell.type("echo $TM_HOST $TM_JOBID $TERM $(tty) $(stty size)\n")
    shell.expect(rf"node1 {job} xterm /dev/pts/\d+ 24 80\r\n")
    shell.resize(40, 132)
    shell.type('until [ "$(stty size)" = "40 132" ]; do sleep 0.02; done; echo $((6 * 7))nd\n')
    shell.expect("42nd")
    shell.type("sleep 888\n")
    faults.await_sleepers(job, 5)
    shell.type("\x03")
    shell.expect(r"\^C")
    shell.type("exit 7\n")
    assert shell.finish() == 7


def test_ctrl_c_works_in_a_job_that_was_started_with_it_ignored(world, terminal):
    job = world.sh("trap '' INT QUIT TSTP; tm up").stdout.strip()
    shell = terminal("tm", "attach", job, "--", "sleep", 888)
    faults.await_sleepers(job, 1)
    shell.type("\x03")
    assert shell.finish() == 130


@pytest.mark.parametrize(
    ("victim", "status"), [("shell", 137), ("job", 143), ("daemon", 255), ("client", 143)]
)
def test_the_terminal_is_restored_however_the_shell_ends(world, terminal, job, victim, status):
    shell = terminal("tm", "attach", job, "-w", "node1")
    shell.type("echo pid $$.\n")
    pid = int(shell.expect(r"pid (\d+)\.")[1])
    assert termios.tcgetattr(shell.slave) != shell.modes
    if victim == "job":
        world.tm("kill", job, "--grace", 0)
    elif victim == "client":
        shell.process.terminate()
    else:
        process = psutil.Process(pid)
        sister = process.parent()
        assert sister.name() == "tm-sister"
        (process if victim == "shell" else sister).kill()
    assert shell.finish() == status
    until(lambda: not is_alive(pid))


def test_rank_gives_the_tasks_environment_and_directory(world, job, tmp_path):
    show = ("sh", "-c", "echo $TM_HOST $TM_RANK $TM_SIZE $COLOUR $(pwd -P)")
    seen = world.tm("attach", job, "--rank", 3, "--", *show).stdout
    assert seen == f"node1 3 4 teal {tmp_path.resolve()}\n"
    assert "rank 9" in world.tm("attach", job, "--rank", 9, status=255).stderr
    assert "nowhere" in world.tm("attach", job, "-w", "nowhere", status=2).stderr


def test_without_a_terminal_streams_stay_apart_and_unchanged(world, job):
    script = "cat; echo aside >&2; [ -t 0 ] || exit 3"
    result = world.tm("attach", job, "--", "sh", "-c", script, input="a\nb", status=3)
    assert (result.stdout, result.stderr) == ("a\nb", "aside\n")
    assert world.tm("attach", job, input="echo $TM_HOST").stdout == "node0\n"
    assert "nothing-so" in world.tm("attach", job, "--", "nothing-so", status=127).stderr


def test_attach_leaves_a_suspended_job_suspended(world, terminal, job):
    world.tm("suspend", job)
    shell = terminal("tm", "attach", job, "--rank", 1)
    shell.type("echo $COLOUR; exit\n")
    shell.expect("teal")
    assert shell.finish() == 0
    assert [each["state"] for each in faults.processes(world, job)] == 4 * ["T"]


def test_ps_traces_processes_to_their_tasks(world):
    script = "(setsid sleep 997 &); (env -i setsid /bin/sh -c 'exec sleep 998' &); exec sleep 999"
    job = world.tm("submit", "-N", 2, "sh", "-c", script).stdout.strip()
    until(lambda: len(faults.await_sleepers(job, 6)) == 6)
    found = faults.processes(world, job)
    owners = {(each["host"], each["command"][-3:]): each["task"] for each in found}
    assert owners == {
        **{("node0", "997"): 1, ("node0", "998"): None, ("node0", "999"): 1},
        **{("node1", "997"): 2, ("node1", "998"): None, ("node1", "999"): 2},
    }
    for each in found:
        assert each["ppid"] == psutil.Process(each["pid"]).ppid()
        assert each["rss"] > 10_000 and each["locked"] == 0 and 0 <= each["cpu"] < 1
    head, *rows = world.tm("ps", job).stdout.splitlines()
    assert head.split() == "HOST TASK RANK PID S %CPU TIME RSS LOCKED COMMAND".split()
    assert len(rows) == 6


def test_top_shows_the_busiest_first_and_q_leaves(world, terminal, job):
    assert "needs a terminal" in world.tm("top", job, status=2).stderr
    top = terminal("tm", "top", job, "-d", 0.1)
    top.expect("4 processes on 2 hosts")
    with tm.connect(job) as joined:
        joined.spawn(["sh", "-c", "while :; do :; done", "[red]\x1b[2J"], hosts="node1", tasks=1)
        top.resize(24, 120)
        top.expect(r"COMMAND *\r\nnode1 .* sh -c while :; do :; done \[red\]\\x1b\[2J")
    top.type("q")
    top.expect(r"\x1b\[\?1049l")
    assert top.finish() == 0


def test_top_ends_with_the_job(world, terminal, job):
    top = terminal("tm", "top", job, "-d", 0.1)
    top.expect("4 processes")
    world.tm("kill", job)
    top.expect("has ended")
    assert top.finish() == 0


def test_tables_fit_80_columns(world, terminal):
    command = ("sh", "-c", "sleep 999; : " + "long 漢字 " * 30)
    hosts = ("--cluster", "local", "-w", "a-rather-long-name-for-a-host-[1-3].invalid")
    job = world.tm("submit", *hosts, "--name", "n" * 60, *command).stdout.strip()
    faults.await_sleepers(job, 3)
    for words in (["list"], ["list", job], ["ps", job]):
        shown = terminal("tm", *words)
        assert shown.finish() == 0
        widths = [
            len(line) + line.count("漢") + line.count("字") for line in shown.unread.split("\r\n")
        ]
        assert 70 < max(widths) <= 80, shown.unread


@pytest.fixture
def outsider(world):
    process = subprocess.Popen(["sh", "-c", "sleep 999; :"])
    child = until(psutil.Process(process.pid).children)[0]
    yield process, child.pid
    process.kill()
    process.wait()
    with contextlib.suppress(psutil.NoSuchProcess):
        child.kill()


def test_an_adopted_process_is_listed_suspended_and_killed(world, outsider):
    process, child = outsider
    job = world.up("-N", 2)
    task = tm.tm_attach(process.pid, job)
    found = {each["pid"]: each["task"] for each in faults.processes(world, job)}
    assert found == {process.pid: task, child: task}
    assert world.record(job)["tasks"][0]["argv"] == process.args
    for pid in (process.pid, child):
        with pytest.raises(tm.TMError, match="part of the job already"):
            tm.tm_attach(pid, job)
    world.tm("suspend", job)
    assert {psutil.Process(pid).status() for pid in found} == {psutil.STATUS_STOPPED}
    world.tm("resume", job)
    # It shares our process group, and we are no part of the job.
    world.tm("kill", job, "--grace", 600)
    assert (process.wait(PATIENCE), is_alive(child)) == (-signal.SIGTERM, False)


def test_an_adopted_process_has_an_obit_and_its_orphans_stay_the_jobs(world, outsider):
    process, child = outsider
    job = world.up()

    class Pid:  # as an array library has it
        def __index__(self):
            return process.pid

    task = tm.tm_attach(Pid(), job)
    process.kill()
    tm.tm_init(job)
    try:
        assert tm.tm_poll(tm.tm_obit(task)).value == 256 + signal.SIGKILL
    finally:
        tm.tm_finalize()
    world.tm("kill", job)
    assert not is_alive(child)
