import json
import os
import subprocess
import sys

import pytest

from tests.everyday import Shell, Terminal, lines
from tm._cli import parser, pbs_dsh

CPUS = sorted(os.sched_getaffinity(0))


@pytest.fixture(scope="module")
def shell(shared_world):
    """Slots 0-1 are on a, 2 is on b, and 3-4 are on c."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OF_HOST", "host")
        patch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
        return Shell(shared_world, "--cluster", "local", "-w", "a:2,b,c:2", "--fanout", 1)


def echo(shell, text, *flags, **options):
    """What each task makes of the text, in rank order."""
    result = shell.run("--json", *flags, "sh", "-c", f"echo {text}", **options)
    tasks = sorted(map(json.loads, result.stdout.splitlines()), key=lambda task: task["rank"])
    return [task["stdout"].strip() for task in tasks]


@pytest.mark.parametrize(
    ("flags", "places"),
    [
        ("", "a0 a1 b2 c3 c4"),
        ("-n 3", "a0 a1 b2"),
        ("--per-host", "a0 b2 c3"),
        ("-N 2", "a0 a1 b2"),
        ("-w c,b", "c3 c4 b2"),
        ("-w c -w a -x c", "a0 a1"),
        ("-x a -N 1", "b2"),
        ("--slots 1", "a0 b1 c2"),
    ],
)
def test_placement(shell, flags, places):
    assert echo(shell, "$TM_HOST$TM_SLOT", *flags.split()) == places.split()


def test_more_tasks_than_slots_keep_each_hosts_ranks_together(shell):
    seen = echo(shell, "$TM_HOST$TM_LOCAL_RANK/$TM_LOCAL_SIZE", "-n", 8)
    assert seen == "a0/4 a1/4 a2/4 a3/4 b0/2 b1/2 c0/2 c1/2".split()


def test_tms_variables_cannot_be_forged(shell):
    names = "JOBID HOST HOST_INDEX NUM_HOSTS SLOT RANK SIZE LOCAL_RANK LOCAL_SIZE".split()
    text = " ".join(f"$TM_{name}" for name in names) + ' $(cat "$TM_NODEFILE") $TM_TASK'
    seen = echo(shell, text, "-e", "TM_RANK=x", "-e", "TM_HOST=x", env={"TM_SIZE": "x"})
    assert seen[4].startswith(f"{shell.id} c 2 3 4 4 5 1 2 a a b c c ")
    assert len({int(line.split()[-1]) for line in seen}) == 5


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "caller,caller"),
        ("--export none", "host,"),
        ("--export none -e OF_CALLER -e UNSET", "host,caller"),
        ("-e OF_HOST=a=b -e OF_CALLER=", "a=b,"),
    ],
)
def test_environment_layers(shell, flags, expected):
    env = {"OF_HOST": "caller", "OF_CALLER": "caller"}
    assert echo(shell, "$OF_HOST,$OF_CALLER", "-n", 1, *flags.split(), env=env) == [expected]


def test_export_none_on_a_new_job(world):
    result = world.tm("run", "--export", "none", "sh", "-c", "echo [$MINE]", env={"MINE": "1"})
    assert result.stdout == "[]\n"


def test_directories(shell, tmp_path):
    (tmp_path / "sub").mkdir()
    assert shell.run("-n", 1, "pwd", cwd=tmp_path).stdout == f"{tmp_path}\n"
    result = shell.run("-n", 1, "-C", "sub", "printenv", "PWD", cwd=tmp_path)
    assert result.stdout == f"{tmp_path}/sub\n"


@pytest.mark.parametrize(
    "command", ["tm run -n 1 true", "echo true | tm map", "pbs_dsh -s -c 1 true"]
)
def test_a_host_without_our_directory_gets_a_warning(shell, tmp_path, command):
    result = shell.sh(f'cd "$1"; rmdir "$1"; HOME=/proc/self/cwd; {command}', tmp_path)
    assert "warning: our directory is missing on a, so tasks there started at home" in result.stderr


def test_shell(shell):
    assert lines(shell.run("--per-host", "--shell", "echo", "$TM_HOST | tr a-c A-C")) == list("ABC")
    assert "--shell" in shell.run("echo hello", status=127).stderr


def test_a_count_of_one_narrows_a_host_to_one_slot(shell):
    assert echo(shell, "$TM_HOST", "-w", "a:1,c") == ["a", "c", "c"]
    assert echo(shell, "$TM_HOST", "--hostfile", "-", input="c slots=1\n") == ["c"]


def test_labels(shell):
    assert lines(shell.run("-l", "-w", "b,c", "echo", "x")) == ["b/0: x", "c/1: x", "c/2: x"]
    result = shell.run("-w", "b", "--label-format", "{job} {host} {slot} {rank:02}|", "echo", "x")
    assert result.stdout == f"{shell.id} b 2 00|x\n"


def test_gather(shell):
    script = "test $TM_HOST = a && { echo odd; echo why >&2; exit 4; }; printf same"
    result = shell.run("-b", "--per-host", "sh", "-c", script, status=4)
    assert result.stdout == "--- b,c ---\nsame\n--- a (exited with status 4) ---\nodd\n"
    assert "why\n" in result.stderr


def test_json(shell):
    script = "printf '\\377'; printf e >&2; kill $$"
    task = json.loads(shell.run("--json", "-w", "b", "sh", "-c", script, status=143).stdout)
    place = {"rank": 0, "host": "b", "slot": 2}
    assert task == place | {"returncode": -15, "error": None, "stdout": "\udcff", "stderr": "e"}
    task = json.loads(shell.run("--json", "-w", "b", "/missing", status=127).stdout)
    assert task["returncode"] == 127 and "/missing" in task["error"]


@pytest.mark.parametrize(
    ("flags", "script", "first"),
    [
        ("--json -n 2", "test $TM_RANK = 0 || cat", '{"rank": 0'),
        ("-u -n 2", "printf x; cat", "xx"),
        ("-n 1", "printf x; cat", "x"),
        ("-n 2", "printf 'x\\r'; cat", "x\rx\r"),
    ],
)
def test_output_does_not_wait_for_the_end(shell, flags, script, first):
    argv = ["tm", "run", *flags.split(), "sh", "-c", script]
    with shell.popen(*argv, stdin=subprocess.PIPE, text=False) as client:
        assert client.stdout.read(len(first)) == first.encode()
        client.communicate()
    assert client.returncode == 0


def test_output_files(shell, tmp_path):
    script = "echo out $TM_RANK; echo err >&2"
    for _ in range(2):
        result = shell.run("--output", "{job}-{host}-{rank}", "sh", "-c", script, cwd=tmp_path)
        assert result.stdout == result.stderr == ""
    assert (tmp_path / f"{shell.id}-c-3").read_text() == "out 3\nerr\n"
    shell.run("--output", tmp_path / "{host}", "printenv", "TM_RANK")
    assert sorted((tmp_path / "c").read_text().split()) == ["3", "4"]
    assert (
        "cannot write /dev/null/x"
        in shell.run("--output", "/dev/null/x", "true", status=126).stderr
    )


@pytest.mark.parametrize(
    ("flags", "readers"),
    [("", "01234"), ("--stdin none", ""), ("--stdin 3", "3"), ("--torch", "0"), ("--mpi", "0")],
)
def test_who_gets_stdin(shell, flags, readers):
    assert "".join(echo(shell, "$(sed s/x/$TM_RANK/)", *flags.split(), input="x\n")) == readers


def test_a_task_that_holds_stdin_up_is_named(shell):
    patched = "import tm._cli, tm._client.run as run; run.HOLDING_UP = 0.1; tm._cli.main()"
    argv = [sys.executable, "-c", patched, "run", "--per-host", "sh", "-c"]
    script = "test $TM_HOST = b && exec sleep 999; cat >/dev/null"
    with open("/dev/zero") as zeros, shell.popen(*argv, script, stdin=zeros) as client:
        try:
            assert any("stdin is held up by rank 1 on b," in line for line in client.stderr)
        finally:
            client.terminate()


def test_a_task_that_ignores_term_is_killed_after_the_grace(shell, tmp_path):
    script = """
        test $TM_RANK = 0 && { trap '' TERM; touch ready; exec sleep 999; }
        until test -e ready; do sleep 0.01; done; exit 9"""
    flags = ["--json", "-n", 2, "--fail-fast", "--grace", 0.1]
    result = shell.run(*flags, "sh", "-c", script, cwd=tmp_path, status=9)
    assert [json.loads(line)["returncode"] for line in result.stdout.splitlines()] == [9, -9]


def test_the_timeout_also_limits_the_start(world):
    patched = "import tm._cli.target as t, tm._cli; t.LEAST_START_PATIENCE = 0; tm._cli.main()"
    words = ["run", "-N", 4, "-t", 0.02, "sleep", 999]
    result = world.run(sys.executable, "-c", patched, *words, status=124)
    assert "while the daemons were starting" in result.stderr
    world.assert_clean()


RENDEZVOUS = """
import os, socket, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    print(socket.create_server(address).accept()[0].recv(9).decode())
else:
    while (peer := socket.socket()).connect_ex(address):
        time.sleep(0.01)
    peer.send(b"reached")
"""


def test_torch(shell):
    seen = echo(shell, "$RANK$WORLD_SIZE$LOCAL_RANK$LOCAL_WORLD_SIZE", "--torch")
    assert seen == ["0502", "1512", "2501", "3502", "4512"]
    result = shell.run("--torch", "--per-host", "-w", "c,a", sys.executable, "-c", RENDEZVOUS)
    assert result.stdout == "reached\n"
    shell.run("--torch", "sh", "-c", "test $RANK = 3 && exit 6; exec sleep 999", status=6)


@pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
def test_cpu_binding(shell):
    text = "$(grep Cpus_allowed_list /proc/self/status | cut -f2)"
    seen = echo(shell, text, "--cpus-per-task", 1, "-n", 3)
    assert seen == [str(CPUS[index]) for index in (0, 1, 0)]
    result = shell.run("--cpus-per-task", len(CPUS), "true", status=126)
    assert f"on a,c: the launch needs {2 * len(CPUS)} CPUs" in result.stderr


def test_gpu_binding(shell):
    text = "$CUDA_VISIBLE_DEVICES"
    assert echo(shell, text, "--gpus-per-task", 2, "-n", 3) == ["4,5", "6,7", "4,5"]
    assert echo(shell, text, "--gpus-per-task", 1, "-n", 3, "--torch") == ["4,5", "4,5", "4"]
    assert "the host has 4" in shell.run("--gpus-per-task", 3, "true", status=126).stderr


def test_a_task_on_a_sister_can_launch(shell):
    inner = "tm run --per-host printenv TM_HOST MINE; pbs_dsh -n 2 printenv TM_HOST"
    result = shell.run("-w", "c", "-n", 1, "-e", "MINE=x", "--shell", inner)
    assert "".join(lines(result)) == "abbcxxx"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "no command"),
        ("--nodse 2 true", "--nodse"),
        ("-N x true", "'x'"),
        ("-N 0 true", "number of hosts"),
        ("-n -1 true", "number of tasks"),
        ("-n 2 --per-host true", "not both"),
        ("--fanout 0 true", "fan-out"),
        ("-t nan true", "timeout"),
        ("--cluster moon true", "moon"),
        ("--cluster local -w n[1- true", "n[1-"),
        ("--cluster local -w a -x a true", "excluded"),
        ("--cluster local -w a -N 2 true", "2 hosts"),
        ("--cluster local --hostfile /missing true", "/missing"),
        ("--cluster local --hostfile /dev/stdin true", "line 2"),
        ("--cluster local --job x true", "not both"),
        ("-O x true", "scheduler"),
        ("--stdin some true", "some"),
        ("-b --json true", "only one"),
        ("--label-format {nope} true", "{nope}"),
        ("--output {nope} true", "{nope}"),
        ("-e =x true", "NAME=VALUE"),
    ],
)
def test_wrong_usage_starts_nothing(world, words, cause):
    result = world.tm("run", *words.split(), status=2, input="good\nbad[\n")
    [message] = result.stderr.splitlines()
    assert message.startswith("tm: ") and cause in message and result.stdout == ""
    assert list(world.home.glob("jobs/*")) == []


@pytest.mark.parametrize(
    ("flags", "cause"), [("-w z", "no host z"), ("-N 4", "has 3"), ("--stdin 5", "last is 4")]
)
def test_asking_a_job_for_what_it_lacks(shell, flags, cause):
    result = shell.run(*flags.split(), "echo", "ran", status=2)
    assert cause in result.stderr and result.stdout == ""


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_labels_are_coloured_on_a_terminal(shell, no_color, coloured):
    argv = ["tm", "run", "-l", "-w", "b", "echo", "x"]
    with Terminal(shell, *argv, env={"NO_COLOR": no_color}) as terminal:
        assert terminal.finish() == 0
    assert terminal.shown == ("\x1b[36mb: \x1b[0mx\r\n" if coloured else "b: x\r\n")


def test_a_slow_start_shows_progress_only_on_a_terminal(world):
    drawn = "from tm._cli import meter; meter.FIRST_AFTER = 0\n"
    drawn += "with meter.Meter() as shown: shown.show_start('starting', (1, 2))"
    assert world.run(sys.executable, "-c", drawn).stderr == ""
    with Terminal(world, sys.executable, "-c", drawn) as terminal:
        assert terminal.finish() == 0
    assert "starting daemons: 1 of 2" in terminal.shown and terminal.shown.endswith("\r\x1b[K")


def test_a_person_on_a_login_node_is_told_that_the_hosts_are_local(world, tmp_path):
    (tmp_path / "sbatch").touch(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with Terminal(world, "tm", "run", "-N", 2, "true", env=env) as terminal:
        assert terminal.finish() == 0
    assert "--cluster slurm" in terminal.shown
    assert world.tm("run", "-N", 2, "true", env=env).stderr == ""


@pytest.mark.parametrize("command", ["", *parser.COMMANDS])
def test_every_help_has_examples(command, capsys):
    with pytest.raises(SystemExit) as leaving:
        parser.parse([*command.split(), "--help"])
    assert leaving.value.code == 0
    assert f"tm {command}" in capsys.readouterr().out.partition("\nexamples:\n")[2]


def test_the_help_of_pbs_dsh_has_examples():
    assert "examples:\n  pbs_dsh " in pbs_dsh.build().format_help()


def test_a_warm_run_imports_nothing_heavy(shell):
    result = shell.run("-l", "true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    # What the interpreter's own start loads is not ours to choose.
    own = result.stderr.partition("| site\n")[2]
    imported = {line.rpartition("|")[2].strip() for line in own.splitlines()}
    assert "tm._cli.foreground" in imported
    assert not imported & {"typing", "json", "signal", "socket", "subprocess", "trio", "rich"}


@pytest.mark.parametrize("export", ["all", "none"])
@pytest.mark.parametrize("given", ["", "LC_CTYPE=C", "LC_CTYPE=C.UTF-8"])
def test_tasks_do_not_get_the_locale_that_python_picks_for_itself(world, given, export):
    run = f"tm run --cluster local --export {export} env"
    seen = world.sh(f"unset LC_ALL LC_CTYPE; LANG=C {given} {run}").stdout.splitlines()
    assert [line for line in seen if line.startswith("LC_CTYPE=")] == given.split()


def test_output_files_take_no_labels(world, tmp_path):
    refusal = world.tm("run", "-l", "--output", tmp_path / "out", "true", status=2)
    assert "labels" in refusal.stderr
