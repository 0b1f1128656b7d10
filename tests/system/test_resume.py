"""The job log and the table of results, from one sweep to the next."""

import asyncio
import shutil
from pathlib import Path

import pytest

import tm
import tm.aio
from tests.everyday import Shell, lines
from tests.support import PATIENCE, until
from tests.system.test_sweeps import table

SAMPLE = Path(__file__).parent.parent / "samples" / "joblog-release-1"
RESUME = ("--joblog", "log", "--resume")
TABLE = (*RESUME, "--results", "done.csv")
WAIT = "until test -e go; do sleep 0.01; done"


@pytest.fixture(scope="module")
def shell(shared_world):
    return Shell(shared_world, "-N", 2, "--slots", 2)


@pytest.fixture
def job(shell, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in shell.world.variables.items():
        monkeypatch.setenv(name, value)
    with tm.connect(shell.id) as connected:
        yield connected


@pytest.fixture
def sweep(shell, tmp_path):
    return lambda *words, **options: shell.call("tm", "map", *words, cwd=tmp_path, **options)


def column(folder, *names):
    return sorted(" ".join(row[name] for name in names) for row in table(folder / "done.csv"))


def test_a_resume_keeps_every_row(shell, sweep, tmp_path):
    command = ("--shell", f"touch {{n}}; test {{n}} != 9 || {WAIT}; test {{n}} != 2 -o -e go")
    sweep(*TABLE, "--param", "n=1..3", *command, status=1)
    words = ("tm", "map", *TABLE, "--param", "n=9,1", "--param", "host=h", *command)
    with shell.popen(*words, cwd=tmp_path) as client:
        until(lambda: (tmp_path / "9").exists() and len(table(tmp_path / "done.csv")) == 4)
        assert "in use" in sweep("--results", "done.csv", input="true", status=2).stderr
        client.terminate()
        assert client.wait(PATIENCE) == 143
    assert column(tmp_path, "n", "host", "returncode") == ["1  0", "1 h 0", "2  1", "3  0"]
    assert {row["tm_host"] for row in table(tmp_path / "done.csv")} <= {"node0", "node1"}

    (tmp_path / "go").touch()
    (tmp_path / "done.csv").chmod(0o640)
    with (tmp_path / "done.csv").open("a") as torn:
        torn.write('4,"h')
    sweep(*TABLE, "--param", "n=2..4", *command)
    assert column(tmp_path, "n", "returncode") == ["1 0", "1 0", "2 0", "3 0", "4 0"]
    assert (tmp_path / "done.csv").stat().st_mode & 0o777 == 0o640

    shown = sweep("--csv", "done.csv", "--results", "-", "true", "{n}")
    assert ",tm_returncode,tm_tm_host," in shown.stdout and shown.stderr == ""


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--joblog x --output ./x list", "the job log"),
        ("--results x --output x list", "the table of results"),
        ("--output link list", "where the items come from"),
        ("--joblog x --param a=x --output {a} true", "the job log"),
        ("--joblog x --resume --results notes list", "not a table"),
    ],
)
def test_no_file_serves_twice(sweep, tmp_path, words, cause):
    for name in ("list", "notes"):
        (tmp_path / name).write_text("echo echo\n")
    (tmp_path / "link").symlink_to("list")
    assert cause in sweep(*words.split(), status=2).stderr
    assert (tmp_path / "list").read_text() == (tmp_path / "notes").read_text() == "echo echo\n"


@pytest.mark.parametrize("others", [(), ("--param", "a=x")])
def test_needs_that_a_sweep_varies_tell_its_items_apart(sweep, tmp_path, others):
    for sizes in ("4", "2,4"):
        shown = sweep(*TABLE, *others, "--param", f"tm_tasks={sizes}", "printenv", "TM_SIZE")
    assert shown.stdout == "2\n2\n"
    assert column(tmp_path, "tm_tasks") == ["2", "4"]


def test_python_tells_needs_apart_and_guards_its_log(job):
    async def resume(sizes):
        async def commands():
            for size in sizes:
                yield tm.Command("echo $TM_SIZE", tasks=size)

        async with await tm.aio.connect(job.id) as twin:
            return [task.stdout async for task in twin.map(commands(), joblog="log", resume=True)]

    assert asyncio.run(resume([3])) == [b"3\n" * 3]
    assert asyncio.run(resume([2, 3])) == [b"2\n" * 2]
    commands = [tm.Command("echo $TM_SIZE", tasks=size) for size in (4, 2, 3)]
    assert [task.stdout for task in job.map(commands, joblog="log", resume=True)] == [b"4\n" * 4]
    with pytest.raises(tm.UsageError, match="also the job log"):
        list(job.map(["true"], joblog="log", output="log"))


@pytest.mark.filterwarnings("ignore:tm. skipping")
def test_the_first_releases_log_resumes(sweep, job, tmp_path):
    shutil.copy(SAMPLE, tmp_path / "log")
    listed = "echo a\n" * 3 + "exit 3\necho é\n"
    assert sweep(*RESUME, "--dry-run", input=listed).stdout == "echo a\nexit 3\n"
    grid = ("--param", "n=1..2", "--param", "tm_tasks=2,1", "--shell", "echo {n}{tm_tasks}")
    assert lines(sweep(*TABLE, *grid)) == ["22", "22"]
    assert sweep(*TABLE, "--param", "lr=0.1", "--param", "tm_mem=2M", "echo", "{lr}").stdout == ""
    assert column(tmp_path, "tm_mem")[-1] == "1M" and len(column(tmp_path, "n")) == 5
    commands = [tm.Command("echo b", env={"A": a}) for a in "12"]
    commands += [tm.Command("echo c", tasks=size) for size in (1, 2)]
    assert [task.rank for task in job.map(commands, joblog="log", resume=True)] == [1]
