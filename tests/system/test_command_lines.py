"""A line means what it means to `bash --norc -c`, whether or not the host starts bash for it."""

import os
import shutil
import subprocess
import sys

import pytest

import tm
from tests.everyday import Shell, lines
from tests.support import PATIENCE

BASH = shutil.which("bash")
PROGRAMS = {
    "show": '#!/bin/sh\nprintf "<%s>" "$0" "$@"',
    "headless": "[[ -n $1 ]] && echo $0 $1",
    "broken": "#!/no/such/interpreter",
    "dies": "#!/bin/sh\nkill -TERM $$",
    "A=b": "#!/bin/sh\necho not an assignment",
    "%1": "#!/bin/sh\necho not a job",
}
PLAIN = ["env", " show\ta  b=c -%+,./:@_ ", "bin/show x", "./bin/show", "dies", "/usr/bin/env"]
NOT_PLAIN = [
    *("missing a", "./missing", "headless x", "broken", "unrunnable", "./bin", "A=b", "A=b env"),
    *("%1", "show ~ * {a,b} #c", "show a\\ b 'c d' $HOME", "show a;show b", "show a\nshow b", " "),
]
# Each of these changes what a plain line does, or what it inherits.
SURROUNDINGS = [
    {"BASH_ENV": "./env.sh"},
    {"BASH_FUNC_env%%": "() { echo function; }"},
    {"SHELLOPTS": "noexec"},
    *({"SHLVL": level} for level in ("x", "007", "-3", "", "5", "0")),
    *({"PWD": folder} for folder in ("/", ".", "/missing", "{}/link", "{}/bin/..")),
    *({"OLDPWD": folder} for folder in ("/", "/missing", "bin", "")),
    {"PS1": "$ ", "PS2": "> ", "_": "other", "odd.name": "1"},
    *({name: "7"} for name in ("IFS", "OPTIND", "PS4", "PPID", "BASH_VERSION")),
    *({"PATH": path} for path in ("/usr/bin/:/bin", ":/usr/bin")),
]


@pytest.fixture(scope="module")
def shell(shared_world):
    return Shell(shared_world, "--slots", 2)


@pytest.fixture
def job(shell, monkeypatch, tmp_path):
    """Its PATH has PROGRAMS, and a bash that notes each line in the file `started`."""
    programs = PROGRAMS | {
        "bash": f'#!{BASH} -p\necho "${{@: -1}}" >>{tmp_path}/started\nexec -a bash {BASH} "$@"'
    }
    for folder in ("bin", "later", "spy"):
        (tmp_path / folder).mkdir()
    for name, text in programs.items():
        add_program(tmp_path / ("spy" if name == "bash" else "bin") / name, text)
    add_program(tmp_path / "later/broken", PROGRAMS["show"])
    (tmp_path / "bin/unrunnable").touch()
    (tmp_path / "env.sh").write_text("export FROM_FILE=1")
    (tmp_path / "link").symlink_to(".")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BASH_ENV", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{tmp_path}/later:/usr/bin:/bin")
    for name, value in shell.world.variables.items():
        monkeypatch.setenv(name, value)
    with tm.connect(shell.id) as connected:
        yield connected


def add_program(path, text):
    path.write_text(f"{text}\n")
    path.chmod(0o755)


def outcome(task):
    shown = [line for line in task.stdout.splitlines() if not line.startswith("TM_")]
    return task.returncode, sorted(shown), task.stderr


def differences(job, cases):
    """Between each line and the same line given to bash as an argument."""
    items = [
        tm.Command(argv, env=env)
        for line, env in cases
        for argv in (line, ["bash", "--norc", "-c", line])
    ]
    tasks = sorted(job.map(items, text=True), key=lambda task: task.rank)
    assert len(tasks) == len(items)
    pairs = zip(cases, map(outcome, tasks[::2]), map(outcome, tasks[1::2]), strict=True)
    return [pair for pair in pairs if pair[1] != pair[2]]


def test_lines_do_what_bash_does(job):
    assert differences(job, [(line, None) for line in PLAIN + NOT_PLAIN]) == []


def test_a_program_inherits_what_bash_would_give_it(job, tmp_path):
    cases = [
        ("env", {name: value.replace("{}", str(tmp_path)) for name, value in env.items()})
        for env in SURROUNDINGS
    ]
    assert differences(job, cases) == []


def test_no_program_takes_the_place_of_a_builtin_or_keyword(job, tmp_path):
    names = subprocess.check_output([BASH, "-c", "compgen -bk"], text=True, timeout=PATIENCE)
    names = [name for name in names.split() if name not in (".", "suspend")]
    for name in names:
        add_program(tmp_path / "bin" / name, "#!/bin/sh\necho program $0")
    shown = [task.stdout for task in job.map(names, text=True)]
    assert len(shown) == len(names) and not [each for each in shown if each.startswith("program")]


def test_only_plain_lines_skip_bash(job, tmp_path):
    env = {"PATH": f"{tmp_path}/spy:{os.environ['PATH']}", "BASH_FUNC_module%%": "() { :; }"}
    list(job.map([*PLAIN, "echo a", "missing"], env=env))
    assert sorted((tmp_path / "started").read_text().splitlines()) == ["echo a", "missing"]


def test_every_way_to_give_a_line_reaches_bash(shell, job, tmp_path):
    line = "source ./env.sh; [[ $FROM_FILE ]] && echo {1..2}"
    assert job.run(line, shell=True, tasks=1, env={"PATH": "/missing"})[0].stdout == b"1 2\n"
    script = """tm run -n 1 --shell "$1"; tm map <<<"$1"; tm map --param a=1 --shell "$1"
        tm map --tasks-per-item 1 <<<"$1"; tm_rsh node0 "$1"
        tm submit --cluster local --shell "$1" | xargs tm logs -f"""
    found = {"PATH": os.path.dirname(sys.executable) + ":/usr/bin:/bin"}
    assert lines(shell.sh(script, line, cwd=tmp_path, env=found)) == ["1 2"] * 6


def test_bash_reads_no_bashrc_as_it_would_under_sshd(job, tmp_path):
    (tmp_path / ".bashrc").write_text("echo read")
    env = {"HOME": str(tmp_path), "SSH_CLIENT": "127.0.0.1 1 22", "SHLVL": "0"}
    assert job.run("echo a", shell=True, tasks=1, env=env)[0].stdout == b"a\n"


def test_arguments_never_pass_for_a_line(job):
    [task] = job.map([["", "/bin/sh", "echo ran"]])
    assert (task.returncode, task.stdout) == (127, b"")


def test_a_host_without_bash_uses_sh(world):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if os.path.samefile("/bin/sh", BASH) or world.run(*unshare, "true", status=None).returncode:
        pytest.skip("needs a mount namespace, and an sh that is not bash")
    script = """for each in $(which -a bash) /bin/bash; do mount --bind /dev/null $each; done
        tm map --param 'a=x  y' --shell 'echo $0 {a}'; tm run --bash true"""
    shown = world.run(*unshare, "sh", "-c", script, status=126)
    assert shown.stdout == "/bin/sh x  y\n" and "cannot run bash" in shown.stderr
