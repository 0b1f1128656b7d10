"""The job log and the table of results, from one sweep to the next."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest

import tm
import tm.aio
from tests import faults
from tests.everyday import Shell, lines
from tests.support import PATIENCE, until
from tests.system import test_sweeps
from tests.system.test_sweeps import entries, table

SAMPLE = Path(__file__).parent.parent / "samples" / "joblog-release-1"
RESUME = ("--joblog", "log", "--resume")
TABLE = (*RESUME, "--results", "done.csv")
WAIT = "until test -e go; do sleep 0.01; done"
# These fixtures use this module's `shell`.
job, sweep = test_sweeps.job, test_sweeps.sweep


@pytest.fixture(scope="module")
def shell(shared_world):
    return Shell(shared_world, "-N", 2, "--slots", 2)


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


def test_an_abort_with_0_is_a_failure_everywhere(sweep, tmp_path):
    line = "test $TM_RANK = 0 || echo cmd=abort exitcode=0 >&$PMI_FD; sleep 999"
    shown = sweep(*TABLE, "--mpi", "--tasks-per-item", 2, input=line, status=1)
    assert "1 of 1 commands failed" in shown.stderr and "MPI_Abort" in shown.stderr
    assert column(tmp_path, "returncode") == ["1"]
    assert entries(tmp_path / "log")[0]["returncode"] == 1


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
    with pytest.raises(tm.UsageError, match="also the job log"):
        list(job.map(["true"], joblog="node1.log", output="{host}.log"))


@pytest.mark.parametrize(
    "words",
    [
        "--joblog x --output x",
        "--joblog x >x",
        "--results x >>x",
        "--joblog node1 --output {host}",
        "--results node0-2 --output {host}-{n}",
        "--joblog JOB --output {job}",
    ],
)
def test_output_may_not_go_to_the_sweeps_own_files(shell, tmp_path, words):
    line = f"tm map --param n=2 {words.replace('JOB', shell.id)} -- echo {{n}}"
    assert " is also " in shell.call("sh", "-c", line, cwd=tmp_path, status=2).stderr


def test_a_job_log_on_stdout_and_the_output_do_not_overwrite_each_other(shell, tmp_path):
    line = "tm map --param n=1..3 --joblog /dev/stdout -- echo {n} >x"
    shell.call("sh", "-c", line, cwd=tmp_path)
    found = [json.loads(line) for line in (tmp_path / "x").read_text().splitlines()]
    assert sorted(found[::2]) == [1, 2, 3] and len(found) == 6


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


# A client that is killed


def ran(folder):
    return (folder / "ran").read_text().split() if (folder / "ran").exists() else []


def named(stderr):
    return set(re.findall(r"^tm:   \d+: n=(\d+)$", stderr, re.MULTILINE))


@pytest.mark.parametrize("flags", ["", "-b", "--cluster local -N 2"])
def test_a_resume_after_kill_repeats_only_what_it_names(shell, sweep, tmp_path, flags):
    line = f"echo {{n}} >> ran; echo {{n}}; test {{n}} != 300 || {WAIT}"
    words = (*TABLE, *flags.split(), "--param", "n=1..600", "--shell", line)
    with shell.popen("tm", "map", *words, cwd=tmp_path) as client:
        until(lambda: "300" in ran(tmp_path))
        client.kill()
        shown = client.stdout.read()
    before = Counter(ran(tmp_path))
    with shell.popen("tm", "map", *words, cwd=tmp_path) as client:
        until(lambda: ran(tmp_path).count("300") == 2)
        (tmp_path / "go").touch()
        out, err = client.communicate(timeout=PATIENCE)
    everyone = list(map(str, range(1, 601)))
    repeated = {n for n, count in Counter(ran(tmp_path)).items() if count > 1}
    assert client.returncode == 0 and "300" in before
    assert repeated <= named(err) and len(named(err)) <= 4 and "were running" in err
    printed = re.findall(r"^\d+$", shown + out, re.MULTILINE)
    # The kill may come between printing one item and logging it.
    assert set(printed) == set(everyone) and len(printed) <= 601
    assert column(tmp_path, "n") == sorted(everyone) and len(entries(tmp_path / "log")) == 600
    assert sorted(os.listdir(tmp_path)) == ["done.csv", "go", "log", "ran"]


def test_a_resume_waits_for_a_first_copy_and_prints_long_output_whole(shell, sweep, tmp_path):
    long = f"seq 400000; echo long >> ran; {WAIT}; echo last"
    on_term = "trap 'sleep 0.3; echo ended >> ran; exit' TERM"
    slow = f"test -e go && echo again >> ran && exit; {on_term}; echo slow >> ran; sleep 999 & wait"
    (tmp_path / "list").write_text(f"{long}\n{slow}\n")
    with shell.popen("tm", "map", *RESUME, "list", cwd=tmp_path) as client:
        until(lambda: len(ran(tmp_path)) == 2)
        client.send_signal(signal.SIGSTOP)
        (tmp_path / "go").touch()
        until(
            lambda: (
                [t["state"] for t in shell.world.record(shell.id)["tasks"]].count("running") == 1
            )
        )
        client.kill()
    assert sweep(*RESUME, "list").stdout.split() == [*map(str, range(1, 400001)), "last"]
    assert ran(tmp_path)[2:] == ["ended", "again"]


def test_python_gets_the_results_that_it_had_not_taken(job, tmp_path):
    commands = [f"echo {n} | tee -a ran" for n in range(6)]
    options = {"joblog": "log", "resume": True, "text": True}

    def take_one():
        with contextlib.closing(job.map(commands, **options)) as results:
            first = next(results)
            until(lambda: len(ran(tmp_path)) == 6 and not job.processes())
        return f"{first.stdout}"

    first = take_one()
    commands.reverse()
    rest = {task.rank: task.stdout for task in job.map(commands, **options)}
    assert rest == {5 - n: f"{n}\n" for n in range(6) if f"{n}\n" != first}
    assert len(ran(tmp_path)) == 6

    (tmp_path / "ran").unlink()
    (tmp_path / "log").unlink()
    take_one()
    (tmp_path / "log").unlink()
    assert len(list(job.map(commands, **options))) == 6 and len(ran(tmp_path)) == 12


def test_ends_that_only_mother_superior_had_outlive_her_and_the_client(world, tmp_path):
    job = world.up("--slots", 4, "--host-timeout", 2)
    last_waits = "until test {n} != 4 -o -e end; do sleep 0.01; done"
    line = f"touch {{n}}; {WAIT}; echo {{n}} | tee -a ran; {last_waits}"
    words = ("map", "--job", job, *RESUME, "--param", "n=1..4", "--shell", line)
    with world.popen("tm", *words, cwd=tmp_path) as client:
        until(lambda: all((tmp_path / n).exists() for n in "1234"))
        client.send_signal(signal.SIGSTOP)
        (tmp_path / "go").touch()
        stored = world.home / "jobs" / job / "tasks.jsonl"
        log = stored.with_name("log.bin")
        until(lambda: stored.read_text().count('"completed"') >= 3 and b"4\n" in log.read_bytes())
        mother = faults.recorded_mother(world, job)
        with faults.frozen(faults.keeper_of(mother).pid):
            os.kill(mother, signal.SIGKILL)
            client.kill()
            (tmp_path / "end").touch()
            until(lambda: not any("TM_TASK" in each.info["environ"] for each in world.processes()))
    assert lines(world.tm(*words, cwd=tmp_path)) == sorted(ran(tmp_path)) == list("1234")
    assert world.tm("logs", job).stdout == ""


# Hosts that go


def test_items_on_a_lost_host_are_unknown(world, tmp_path):
    line = "test $TM_HOST = node0 -o {n} -lt 100 || { kill -9 $PPID; sleep 999; }"
    words = ("map", "-N", 2, "--json", *TABLE, "--param", "n=1..300", "--shell", line)
    shown = world.tm(*words, cwd=tmp_path, status=255)
    results = list(map(json.loads, shown.stdout.splitlines()))
    unknown = [each for each in results if each["returncode"] != 0]
    assert all(each["returncode"] is None and "unknown" in each["error"] for each in unknown)
    assert f"the outcome of {len(unknown)} of 300 commands is unknown" in shown.stderr
    assert "failed" not in shown.stderr
    assert column(tmp_path, "returncode").count("") == len(unknown)


@pytest.mark.parametrize("flags", [(), ("--slots", 2, "--tasks-per-item", 2)])
def test_an_item_on_its_way_to_a_parting_host_runs_elsewhere(world, tmp_path, flags):
    job = world.up("-N", 2, *flags[:2])
    daemon = faults.daemons(job)["node1"]["pid"]
    (tmp_path / "list").write_text(f"touch $TM_HOST; {WAIT}; echo $TM_HOST\n" * 2)
    with faults.frozen(daemon):
        os.kill(daemon, signal.SIGTERM)
        client = world.popen("tm", "map", "--job", job, *flags[2:], "list", cwd=tmp_path)
        until((tmp_path / "node0").exists)
    until(lambda: faults.lost_hosts(job))
    (tmp_path / "go").touch()
    out, err = client.communicate(timeout=PATIENCE)
    assert set(out.split()) == {"node0"}
    assert client.returncode == 0, err
