"""Inputs that break other launchers."""

import codecs
import hashlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

import tm
from tests.everyday import STAY, Shell, Terminal, all_gone, lines, started
from tests.support import PATIENCE, until

HOSTS = [f"node{index}" for index in range(4)]


@pytest.fixture(scope="module")
def shell(shared_world):
    return Shell(shared_world, "-N", 4, "--fanout", 2)


def running(world, name):
    found = []
    for process in world.processes():
        try:
            found += [process] * (process.name() == name)
        except psutil.NoSuchProcess:
            pass
    return found


def test_an_unterminated_line(shell):
    assert lines(shell.run("-l", "printf", "x")) == [f"{host}: x" for host in HOSTS]
    assert shell.run("printf", "x").stdout == "xxxx"
    assert shell.run("-l", "true").stdout == ""
    errors = shell.run("-l", "sh", "-c", "printf x >&2").stderr
    assert sorted(errors.splitlines(True)) == [f"{host}: x\n" for host in HOSTS]


def test_a_5_mb_line(shell):
    result = shell.run("-l", "sh", "-c", "head -c 5000000 /dev/zero | tr '\\0' $TM_RANK; echo")
    assert lines(result) == [f"node{rank}: {str(rank) * 5_000_000}" for rank in range(4)]


@pytest.mark.parametrize("flags", [["-l"], []])
def test_lines_written_in_two_pieces(shell, flags):
    script = "for i in 1 2 3; do printf $TM_RANK-; sleep 0.03; echo $TM_RANK; done"
    expected = [f"node{n}: " * len(flags) + f"{n}-{n}" for n in range(4)] * 3
    assert lines(shell.run(*flags, "sh", "-c", script)) == sorted(expected)


def test_binary_output_is_exact(world, tmp_path):
    (tmp_path / "data").write_bytes(os.urandom(3_000_000) + b"\r\n\r\0")
    tar = ["tar", "cf", "-", "-C", tmp_path, "data"]
    assert world.tm("run", *tar, text=False).stdout == world.run(*tar, text=False).stdout


@pytest.mark.parametrize("flags", ["", "-l", "-u"])
def test_a_reader_that_leaves(shell, flags):
    result = shell.sh(f"tm run {flags} yes | head -1; exit ${{PIPESTATUS[0]}}", status=141)
    assert result.stdout.endswith("y\n") and result.stderr == ""
    assert running(shell.world, "yes") == []


def test_a_reader_that_leaves_ends_a_job_made_for_the_command(world):
    result = world.sh("tm run -N 4 yes | head -1")
    assert (result.stdout, result.stderr) == ("y\n", "")
    world.assert_clean(patience=0)


def until_blocked(world):
    """Returns how much four `yes` have written once they can write no more."""
    history = []

    def is_steady():
        tasks = running(world, "yes")
        asleep = len(tasks) == 4 and all(t.status() == psutil.STATUS_SLEEPING for t in tasks)
        history.append(sum(task.io_counters().write_chars for task in tasks) if asleep else None)
        return history[-10:] == history[-1:] * 10 and history[-1]

    return until(is_steady, "the tasks to block")


def test_a_reader_that_waits_slows_the_tasks_and_does_not_block_ctrl_c(shell):
    with shell.popen("env", "--default-signal=INT", "tm", "run", "yes") as client:
        assert until_blocked(shell.world) < 32 << 20
        client.send_signal(signal.SIGINT)
        assert client.wait(PATIENCE) == 130
    assert running(shell.world, "yes") == []


def test_a_slow_reader_misses_nothing_of_a_task_that_has_exited(shell, tmp_path):
    script = 'sleep 999 & head -c 600000 /dev/zero; touch "$0/$!"'
    with shell.popen("tm", "run", "sh", "-c", script, tmp_path) as client:
        children = started(tmp_path, 4)
        assert len(client.stdout.read()) == 4 * 600_000
    assert client.returncode == 0
    for pid in children:
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_do_not_queue_behind_output(shell, number):
    argv = ["env", "--default-signal=INT,HUP", "tm", "run", "yes"]
    with shell.popen(*argv, stdout=subprocess.DEVNULL) as client:
        until(lambda: psutil.Process(client.pid).io_counters().write_chars > 8 << 20)
        client.send_signal(number)
        assert (client.wait(PATIENCE), client.stderr.read()) == (128 + number, "")
    assert running(shell.world, "yes") == []


def test_a_second_ctrl_c_skips_the_grace_period(shell, tmp_path):
    script = (
        'trap "echo told" TERM; touch "$0/$$"; for _ in $(seq 9999); do sleep 0.1; done 2>/dev/null'
    )
    with Terminal(shell, "tm", "run", "--grace", 999, "sh", "-c", script, tmp_path) as terminal:
        pids = started(tmp_path, 4)
        terminal.type("\x03")
        terminal.expect("told")
        terminal.type("\x03")
        assert terminal.finish() == 130
    until(lambda: all_gone(pids))


def test_100_mb_of_input(shell):
    data = os.urandom(1_000_003) * 100
    sums = lines(shell.run("sha256sum", input=data, text=False))
    assert sums == [f"{hashlib.sha256(data).hexdigest()}  -".encode()] * 4


def test_endless_input_that_tasks_stop_reading(shell):
    assert shell.sh("yes | tm run head -1").stdout == "y\n" * 4
    assert shell.sh("yes | tm run true").stdout == ""


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-", "0>/dev/zero"])
def test_closed_and_useless_descriptors(shell, closed):
    assert not shell.sh(f"tm run sh -c 'cat; echo out; echo err >&2' {closed}").returncode


def test_closed_stdin_with_a_new_job(world):
    assert world.sh("tm run -N 4 echo ok <&-").stdout == "ok\n" * 4


def test_a_full_disk_under_stdout(shell):
    result = shell.sh("tm run yes >/dev/full", status=255)
    assert result.stderr == "tm: cannot write the output: No space left on device\n"


def interactive(shell):
    return Terminal(shell, "bash", "--norc", "--noprofile", "-i", env={"HISTFILE": "/dev/null"})


def test_in_the_background_it_is_not_stopped_for_reading(shell):
    with interactive(shell) as terminal:
        terminal.type("tm run sleep 0.3 & wait $!; echo status=$?.\n")
        terminal.expect("status=0.")


def test_ctrl_z_and_fg(shell, tmp_path):
    with interactive(shell) as terminal:
        terminal.type(f"""tm run sh -c 'touch $0/$$; echo up$?; read x; echo $x!' {tmp_path}\n""")
        terminal.expect("up0")
        tasks = [psutil.Process(pid) for pid in started(tmp_path, 4)]
        terminal.type("\x1a")
        terminal.expect("Stopped")
        until(lambda: all(task.status() == psutil.STATUS_STOPPED for task in tasks))
        terminal.type("fg; echo status=$?.\n")
        until(lambda: all(task.status() != psutil.STATUS_STOPPED for task in tasks))
        terminal.type("more\n")
        terminal.expect("status=0.")
        assert terminal.shown.count("more!") == 4


def test_the_largest_status_wins(shell):
    result = shell.run("sh", "-c", "exit $TM_RANK", status=3)
    assert "ranks 1-3 on node[1-3]" in result.stderr.splitlines()[0]


def test_a_signal_is_named(shell):
    result = shell.run("sh", "-c", "ulimit -c 0; kill -SEGV $$", status=139)
    assert result.stderr == "tm: ranks 0-3 on node[0-3]: killed by SIGSEGV (Segmentation fault)\n"


@pytest.mark.parametrize(
    ("program", "status"),
    [("no-such-program", 127), ("/etc/passwd", 126), ("/etc", 126), ("/etc/passwd/x", 127)],
)
def test_a_program_that_cannot_start(shell, program, status):
    # A folder on the PATH that we may not search would turn "not found" into "not allowed".
    path = os.path.dirname(sys.executable)
    [message] = shell.run(program, status=status, env={"PATH": path}).stderr.splitlines()
    assert f"node[0-3]: cannot run {program}: " in message


def test_a_timeout(shell):
    result = shell.run("-t", 0.3, "sleep", 60, status=124)
    assert result.stderr == "tm: timed out; still running: ranks 0-3 on node[0-3]\n"
    assert running(shell.world, "sleep") == []


def test_fail_fast_shows_the_culprits_stderr(shell):
    script = 'test $TM_RANK = 2 && { printf "last words" >&2; exit 7; }; exec sleep 999'
    result = shell.run("--fail-fast", "sh", "-c", script, status=7)
    assert (
        "last words" in result.stderr and "rank 2 on node2: exited with status 7" in result.stderr
    )
    assert running(shell.world, "sleep") == []


def test_64_hosts_answer_every_time(world, capfd):
    expected = sorted(f"node{index}: {os.uname().nodename}" for index in range(64))
    with tm.start(nodes=64) as job:
        for _ in range(10):
            assert lines(world.tm("run", "--job", job.id, "-l", "hostname")) == expected
        # The same path, without the time that an interpreter takes to start.
        for _ in range(190):
            assert job.run(["hostname"], capture=False).returncode == 0
            assert capfd.readouterr().out == f"{os.uname().nodename}\n" * 64


def test_arguments_arrive_unchanged(shell):
    words = ["a b", "", "$HOME", '"', "--", "-l", "*", "é", os.fsdecode(b"\xff"), "a\nb"]
    result = shell.run("-n", 1, "printf", "%s|", *words, text=False)
    assert result.stdout == os.fsencode("|".join(words) + "|")


def test_functions_and_odd_values_arrive_unchanged(shell):
    script = (
        """f() { printf '%s|' "$V"; }; export -f f; V=$'a\\nb=\\xff' tm run -w node3 bash -c f"""
    )
    assert shell.sh(script, text=False).stdout == b"a\nb=\xff|"


def test_many_arguments_and_a_large_environment(shell):
    env = {f"BIG{index}": "x" * 100_000 for index in range(10)}
    result = shell.run("sh", "-c", "echo $# ${#BIG9}", "sh", *range(5000), env=env)
    assert result.stdout == "5000 100000\n" * 4


def test_past_the_kernels_limit(shell):
    with tm.connect(shell.id) as job:
        result = job.run(["true", "x" * 200_000])
    assert result.returncode == 126
    assert all("exceed the kernel's limit" in task.error for task in result)


def test_a_missing_directory(shell):
    [message] = shell.run("-C", "/missing", "true", status=126).stderr.splitlines()
    assert "node[0-3]" in message and "/missing" in message


def test_a_child_that_escapes_lives_until_the_job_ends(world, tmp_path):
    script = f"""setsid sh -c '{STAY}' $0 & until test -e $0/$!; do sleep 0.01; done"""
    world.tm("run", "-N", 4, "sh", "-c", script, tmp_path)
    assert all_gone(started(tmp_path, 4))
    world.assert_clean(patience=0)


def test_sigkill_to_the_client_of_a_running_job(shell, tmp_path):
    with shell.popen("tm", "run", "sh", "-c", f"trap '' TERM; {STAY}", tmp_path) as client:
        pids = started(tmp_path, 4)
        client.kill()
    until(lambda: all_gone(pids))


def test_sigkill_to_the_client_that_made_the_job(world, tmp_path):
    with world.popen("tm", "run", "-N", 4, "sh", "-c", STAY, tmp_path) as client:
        started(tmp_path, 4)
        client.kill()
    world.assert_clean(PATIENCE)


def test_500_tasks_under_a_low_descriptor_limit(world):
    # Their input ends only once all have spoken, so all are alive together.
    script = "ulimit -Sn 256; exec tm run -n 500 sh -c 'ulimit -Sn; read x; true'"
    with world.popen("bash", "-c", script, stdin=subprocess.PIPE) as client:
        assert [client.stdout.readline() for _ in range(500)] == ["256\n"] * 500
    assert client.returncode == 0


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + b"node3\r\n\r\n\tnode1\tslots=2 # two\r\nnode0",
        "node3\nnode1:2\nnode0\n".encode("utf-16"),
        b"node3\nnode1\nnode1\nnode0\n",
    ],
)
def test_host_files_as_people_save_them(shell, saved):
    words = ["--hostfile", "/dev/stdin", "--label-format", "{rank}", "printenv", "TM_HOST"]
    result = shell.run(*words, input=saved, text=False)
    assert lines(result) == [b"0node3", b"1node1", b"2node1", b"3node0"]


def test_a_host_list_keeps_its_order_and_padding(world):
    words = ["--cluster", "local", "-w", "n[08-11],n7,r[1-2]c[1-2]", "-n", 1]
    result = world.tm("run", *words, "sh", "-c", 'cat "$TM_NODEFILE"')
    assert result.stdout.split() == "n08 n09 n10 n11 n7 r1c1 r1c2 r2c1 r2c2".split()
