"""`tm shell` on `local`, and on hosts behind a remote shell that is a script."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.everyday import Terminal
from tests.support import KILL_OWN_SISTER, is_alive, until

FOUR = ("--cluster", "local", "-N", 4)
# Hosts are named after what their logins do. None is looked up.
RSH = """#!/bin/sh
test "$1" = -p && { echo "$2" >>ports; shift 2; }
case $1 in
    hanging*) exec sleep 600 ;;
    dead*) echo "ssh: connect to host $1 port 22: Connection refused" >&2; exit 255 ;;
    slow*) until test -e "$HOME/go"; do sleep 0.02; done ;;
esac
exec sh -c "$2"
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    (tmp_path / "rsh").write_text(RSH)
    (tmp_path / "rsh").chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SHELL", "/bin/bash")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


def remote(hosts):
    from tm._native import sister

    return "-w", hosts, "--rsh", "./rsh", "--sister", sister.PATH, "--transport", "ssh"


def shell(world, *words, **options):
    return world.tm("shell", *words, **options)


def lines(result):
    return sorted(result.stdout.splitlines())


def by_host(result):
    return {each["host"]: each for each in map(json.loads, result.stdout.splitlines())}


def test_words_go_to_the_login_shell_at_home_once_on_each_host(world, home):
    result = shell(world, "--cluster", "local", "-w", "a,b,a", "echo", "{1..2}", "$PWD", "|", "cat")
    assert (lines(result), result.stderr) == ([f"a: 1 2 {home}", f"b: 1 2 {home}"], "")


def test_variables_directory_and_no_label(world, tmp_path):
    result = shell(world, *FOUR, "--no-label", "-e", "A=b", "-C", tmp_path, "echo $A $PWD")
    assert lines(result) == [f"b {tmp_path}"] * 4


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["true"], "no hosts were named"),
        (["-N", "2", "true"], "no hosts were named"),
        ([*FOUR], "no command"),
        ([*FOUR, "--window", "0", "true"], "the window"),
        ([*FOUR, "-b", "--diff", "true"], "only one"),
        ([*FOUR, "--script", "missing"], "cannot read missing"),
        ([*FOUR, "--script", "/bin/true"], "not a script"),
        ([*FOUR, "--failed-to", "no/folder", "true"], "cannot write"),
        ([*FOUR, "--stdin", "9", "true"], "rank 9"),
    ],
)
def test_wrong_usage(world, words, complaint):
    assert complaint in shell(world, *words, status=2).stderr


def test_failures_are_named_and_written_as_a_host_file(world):
    words = (*remote("a,b:2222,dead1,dead2"), "--failed-to", "failed", "test $TM_HOST = a")
    stderr = shell(world, *words, status=255).stderr
    assert "b: exited with status 1" in stderr and "dead[1-2]: not reached: " in stderr
    assert Path("failed").read_text() == "b port=2222\ndead1\ndead2\n"
    again = ("--hostfile", "failed", "-x", "dead[1-2]", *remote("")[2:], "--failed-to", "failed")
    assert shell(world, *again, "echo hi").stdout == "b: hi\n"
    assert (Path("failed").read_text(), Path("ports").read_text()) == ("", "2222\n" * 2)


def test_when_no_host_is_reached(world):
    result = shell(world, *remote("dead[1-2]"), "--json", "--failed-to", "f", "true", status=255)
    assert all(each["error"].startswith("not reached") for each in by_host(result).values())
    assert Path("f").read_text() == "dead1\ndead2\n" and len(by_host(result)) == 2


def test_a_job_that_cannot_start_leaves_every_host_to_do(world):
    result = shell(world, "-w", "a,b", "--rsh", "./missing", "--failed-to", "f", "true", status=255)
    assert "cannot run ./missing" in result.stderr and Path("f").read_text() == "a\nb\n"


def test_a_hanging_host_delays_nobody_nor_their_stdin(world):
    Path("big").write_bytes(b"x" * (12 << 20))
    words = (*remote("hanging,a"), "--connect-timeout", 600, "--failed-to", "f", "wc -c")
    with open("big") as big, world.popen("tm", "shell", *words, stdin=big) as process:
        assert process.stdout.readline() == f"a: {12 << 20}\n"
        process.send_signal(signal.SIGTERM)
        assert "hanging: not started, and had not answered yet" in process.stderr.read()
    assert process.returncode == 143 and "hanging\n" in Path("f").read_text()


def test_a_late_host_gets_all_of_stdin(world):
    data = "".join(f"{n}\n" for n in range(300_000))
    result = shell(world, *remote("slow,a"), "--json", "cat; touch go", input=data)
    assert [each["stdout"] == data for each in by_host(result).values()] == [True, True]


def test_endless_stdin_waits_for_the_window(world):
    result = world.sh("yes | tm shell --cluster local -N 3 --window 1 head -1")
    assert lines(result) == ["node0: y", "node1: y", "node2: y"]


def test_stdin_for_one_host(world):
    result = shell(world, *FOUR, "--window", 1, "--stdin", 2, "cat", input="hi\n")
    assert result.stdout == "node2: hi\n"


def test_a_window_goes_in_list_order_also_in_a_kept_job(world, home):
    job = world.up("-N", 4, "--slots", 2)
    command = "mkdir lock && echo $TM_HOST >>order && rmdir lock"
    shell(world, "--job", job, "-w", "node3,node0,node2", "--window", 1, command)
    assert (home / "order").read_text().split() == ["node3", "node0", "node2"]
    assert [task["argv"] for task in world.record(job)["tasks"]] == [[command]] * 3


def test_a_window_slides(world, home):
    # The first host ends only once the last has run, which leaves one place for the others.
    first = "until test -e node3; do sleep 0.01; done"
    shell(world, *FOUR, "--window", 2, f"case $TM_HOST in node0) {first};; *) mkdir lock && "
          "touch $TM_HOST && rmdir lock; esac")  # fmt: skip
    assert sorted(os.listdir(home)) == ["node1", "node2", "node3"]


def test_stop_on_failure_lets_running_hosts_finish(world, home):
    command = """case $TM_HOST in
        node0) until tm list $TM_JOBID --json | grep -q '"failed"'; do :; done; echo whole;;
        *) exit 3;; esac"""
    words = ("--window", 2, "--stop-on-failure", "--failed-to", "f", command)
    result = shell(world, *FOUR, *words, status=3)
    assert result.stdout == "node0: whole\n" and "node[2-3]: not started" in result.stderr
    assert Path("f").read_text() == "node1\nnode2\nnode3\n"


def test_a_dead_host_stops_the_others_only_at_its_turn(world):
    words = (*remote("a,b,dead,c"), "--window", 1, "--stop-on-failure", "echo ran")
    result = shell(world, *words, status=255)
    assert result.stdout == "a: ran\nb: ran\n" and "c: not started" in result.stderr


def test_the_timeout_is_for_each_host_and_kills_only_its_leftovers(world, home):
    command = "sleep 600 >/dev/null 2>&1 & echo $! >$TM_HOST; test $TM_HOST != node0 || wait"
    result = shell(world, *FOUR, "--window", 1, "-t", 1, "--json", command, status=124)
    pids = [int((home / f"node{n}").read_text()) for n in range(4)]
    alive = [pid for pid in pids if is_alive(pid)]
    for pid in alive:
        os.kill(pid, signal.SIGKILL)
    assert alive == pids[1:]
    assert [each["error"] for each in by_host(result).values()] == ["timed out", None, None, None]
    assert result.stderr == "tm: node0: timed out\n"


def test_a_host_that_dies_under_its_command_is_lost_and_the_rest_go_on(world):
    command = f"test $TM_HOST != node0 || {{ {KILL_OWN_SISTER}; sleep 600; }}; echo ran"
    result = shell(world, *FOUR, "--window", 1, command, status=255)
    assert len(lines(result)) == 3 and "node0: host lost" in result.stderr


def test_gather_and_diff(world):
    command = "echo same; test $TM_HOST = c && echo odd || echo usual; test $TM_HOST != d"
    where = remote("a,b,c,d,dead")
    assert shell(world, *where, "--diff", command, status=255).stdout == (
        "--- a,b ---\nsame\nusual\n"
        "--- a,b\n+++ c\n@@ -1,2 +1,2 @@\n same\n-usual\n+odd\n"
        "--- a,b\n+++ d (exited with status 1)\n"
    )
    assert shell(world, *where, "-b", "echo hi", status=255).stdout == "--- a,b,c,d ---\nhi\n"


def test_a_script_runs_by_its_first_line_with_arguments_and_stdin(world, home):
    padding = "# \\0 \\c %s $x `y` é\n" * 20_000
    code = "import os, sys; print(sys.flags.isolated, sys.argv[1:], input(), os.getcwd())\n"
    code += "assert not [name for name in os.environ if 'SCRIPT' in name]\n"
    Path("script").write_text(f"#!{sys.executable} -I\n{padding}{code}")
    result = shell(world, *FOUR, "--no-label", "--script", "script", "a b", "$c", input="in\n")
    assert lines(result) == [f"1 ['a b', '$c'] in {home}"] * 4


def test_a_script_arrives_byte_for_byte(world):
    text = b"#!/bin/cat\n" + bytes(range(256)) * 200 + b"\x001\\0\\"
    assert (
        shell(world, *FOUR[:2], "--no-label", "--script", "-", input=text, text=False).stdout
        == text
    )


def test_all_hosts_of_the_default_group_source(world):
    folder = Path(os.environ["XDG_CONFIG_HOME"], "clustershell")
    folder.mkdir(parents=True)
    (folder / "groups.conf").write_text("[Main]\ndefault: x\n[x]\nmap: echo n1\nall: echo n[1-3]\n")
    result = shell(world, "--cluster", "local", "-a", "-x", "n2", "echo hi")
    assert lines(result) == ["n1: hi", "n3: hi"]


def test_killing_the_job_ends_the_command(world):
    job = world.up("-N", 2)
    with world.popen("tm", "shell", "--job", job, "--window", 1, "echo; sleep 600") as process:
        process.stdout.readline()
        world.tm("kill", job)
        stderr = process.stderr.read()
    assert process.returncode == 143
    assert "the job was killed" in stderr and "node1: not started" in stderr


def test_progress_on_a_terminal(world, home):
    command = "case $TM_HOST in a) ;; b) false;; *) until test -e go; do sleep 0.02; done; esac"
    with Terminal(world, "tm", "shell", *remote("a,b,c,slow"), command) as terminal:
        terminal.expect("1 done, 1 failed, 1 running (c), 1 waiting (slow)")
        (home / "go").touch()
        assert terminal.finish() == 1


def test_the_prompt(world, home):
    with Terminal(world, "tm", "shell", *FOUR, "-b") as terminal:

        def enter(text):
            terminal.expect("tm> ")
            terminal.shown = ""
            terminal.type(text)

        enter("echo $TM_JOBID >>jobs; echo $((6 * 7))\n")
        terminal.expect("--- node[0-3] ---\r\n42")
        enter("echo $$ >>pids; exec sleep 600\n")
        until(lambda: (home / "pids").exists() and (home / "pids").read_text().count("\n") == 4)
        terminal.type("\x03")
        terminal.expect("node[0-3]: interrupted")
        assert not any(map(is_alive, map(int, (home / "pids").read_text().split())))
        enter("\x1b[A\x1b[A\n")
        terminal.expect("\r\n42")
        enter("\x04")
        assert terminal.finish() == 0
    jobs = (home / "jobs").read_text().split()
    assert (len(jobs), len(set(jobs))) == (8, 1)
    history = world.home / "shell-history"
    assert "sleep" in history.read_text() and not history.stat().st_mode & 0o077
