"""Parameters, results, retries, the account and items of several ranks."""

import asyncio
import csv
import json
import os
import queue
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio

import tm
from tests.everyday import Shell, Terminal, lines
from tests.support import PATIENCE, until

GPUS = "$CUDA_VISIBLE_DEVICES"
# Shows what it was given in a file of the current folder, and stays until there is a file `go`.
HOLD = f'touch "held $TM_HOST $TM_SLOT {GPUS} $TM_TASK"; until test -e go; do sleep 0.01; done'


@pytest.fixture(scope="module")
def shell(shared_world):
    """Three hosts, each with two slots and four GPUs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
        return Shell(shared_world, "-N", 3, "--slots", 2)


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


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def held(folder, count):
    """The host, slot and GPUs of each task that runs HOLD, once there are that many."""
    until(lambda: len(list(folder.glob("held *"))) >= count, f"{count} tasks")
    return sorted(tuple(path.name.split(" ")[1:4]) for path in folder.glob("held *"))


# Parameters and results


def test_a_table_from_start_to_results(sweep, tmp_path):
    (tmp_path / "runs.csv").write_text('id;note\r\n007;"a; {host}"\r\n-0.5;=1+1\r\n')
    flags = ["--csv", "runs.csv", "--param", "n=1..2", "--results", "done.csv", "--joblog", "log"]
    flags += ["--keep-braces", "--output", "out/{note}{n}"]
    sweep(*flags, "--", "printf", "%s|", "{id}", "{note}", "{x}")
    assert (tmp_path / "out/a; {host}2").read_text() == "007|a; {host}|{x}|"
    rows = sorted(table(tmp_path / "done.csv"), key=lambda row: (row["id"], row["n"]))
    assert list(rows[0]) == "id note n returncode host attempts started seconds max_rss".split()
    assert [(row["id"], row["note"]) for row in rows[::2]] == [
        ("-0.5", "'=1+1"),
        ("007", "a; {host}"),
    ]
    assert {"id": "-0.5", "note": "=1+1", "n": "1"} in [
        entry["parameters"] for entry in entries(tmp_path / "log")
    ]


def test_times_and_memory_are_the_items_own(sweep, tmp_path):
    code = "import time; x = b'x' * ({n} << 20); time.sleep({n} / 500); print(time.time())"
    shown = sweep("--param", "n=1,100", "--joblog", "log", "--", sys.executable, "-c", code)
    small, large = sorted(entries(tmp_path / "log"), key=lambda entry: entry["rank"])
    assert small["max_rss"] < 100 << 20 < large["max_rss"] and large["seconds"] >= 0.2
    assert large["started"] < max(map(float, lines(shown))) < large["ended"] + 0.001


def test_each(sweep, tmp_path):
    assert lines(sweep("--each", "echo", "-n", input="a  b\n\n")) == ["a  b"]
    shown = sweep("--each", "-0", "--shell", "--", "printf '<%s>' {}", input="$(false)\n'x\0")
    assert shown.stdout == "<$(false)\n'x>"
    for name in "ab":
        (tmp_path / name).mkdir()
    flags = ["--each", "-C", "{}", "--joblog", "log", "--resume", "--", "pwd"]
    assert lines(sweep(*flags, input="a\n")) == [f"{tmp_path}/a"]
    assert lines(sweep(*flags, input="b\na\n")) == [f"{tmp_path}/b"]


def test_results_on_stdout_and_hints(sweep, tmp_path):
    shown = sweep("--param", "a=1", "--results", "-", "echo {a}", status=127)
    assert shown.stdout.splitlines()[1].startswith("1,127,") and "--shell" in shown.stderr
    (tmp_path / "runs.csv").write_text("lr,seed\n")
    assert "--csv runs.csv" in sweep("runs.csv", status=127).stderr


def test_a_dry_run_needs_no_job_and_writes_nothing(world, tmp_path):
    flags = ["--param", "a=x y,z", "--param", "b=1..2", "--joblog", "log", "--results", "table"]
    shown = world.tm("map", *flags, "--dry-run", "--", "echo", "{a}", "{b}", cwd=tmp_path).stdout
    assert shown == "echo 'x y' 1\necho 'x y' 2\necho z 1\necho z 2\n"
    assert not {"log", "table"} & set(os.listdir(tmp_path)) and not list(world.home.glob("jobs/*"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--csv bad.csv true", "bad.csv, line 3: tm_gpus"),
        ("--csv titled.csv echo {a}", "titled.csv, line 1: a full row is above the header"),
        ("--csv good.csv --param a=1 true", "a is given twice"),
        ("--csv good.csv --results good.csv true", "would overwrite"),
        ("--csv good.csv --output {b} true", "{b}"),
        ("--param a=1 --mem-per-task 4 true", "4G"),
        ("--param a=1 --torch --tasks-per-item 1 --gpus-per-task 0.5 true", "whole"),
        ("--param a=1", "no command"),
        ("-- echo a", "--each"),
        ("-0", "--each"),
    ],
)
def test_wrong_usage_starts_nothing(world, tmp_path, words, cause):
    (tmp_path / "bad.csv").write_text("a,tm_gpus\n1,1\n2,many\n")
    (tmp_path / "titled.csv").write_text("My runs\na\n1\n")
    (tmp_path / "good.csv").write_text("a\n1\n")
    [message] = world.tm("map", *words.split(), cwd=tmp_path, status=2).stderr.splitlines()
    assert cause in message and list(world.home.glob("jobs/*")) == []


def test_items_that_share_a_file_lose_nothing(sweep, tmp_path):
    sweep("--param", "a=x,y", "--param", "b=1..3", "--output", "{a}", "--", "echo", "{b}")
    assert sorted((tmp_path / "x").read_text().split()) == ["1", "2", "3"]
    log = ["--param", "a=w", "--joblog", "log", "--resume", "--output", "{a}", "--", "echo", "{b}"]
    sweep("--param", "b=1..2", *log)
    assert "would overwrite" in sweep("--param", "b=3", *log, status=2).stderr
    refused = sweep("--each", "--output", "{}", "echo", input="z\nz\n", status=2)
    assert "two items would write" in refused.stderr and (tmp_path / "z").read_text() == "z\n"


def test_resume_goes_by_parameters(sweep, tmp_path):
    def run(rows, **options):
        (tmp_path / "runs.csv").write_text(rows)
        flags = ["--joblog", "log", "--resume", "--results", "done.csv", "--output", "{a}.out"]
        line = "echo {a}{b} | tee -a ran; test {a} != y -o -e mended"
        return sweep("--csv", "runs.csv", *flags, "--shell", line, **options)

    assert "1: a=y b=2" in run("a,b\nx,1\ny,2\n", status=1).stderr
    (tmp_path / "mended").touch()
    run("b,tm_mem,a\n3,1M,z\n2,,y\n1,1M,x\n")
    assert Counter((tmp_path / "ran").read_text().split()) == {"x1": 1, "y2": 2, "z3": 1}
    rows = sorted((row["a"], row["returncode"]) for row in table(tmp_path / "done.csv"))
    assert rows == [("x", "0"), ("y", "0"), ("z", "0")]
    assert (tmp_path / "y.out.attempt1").read_text() == "y2\n"
    assert "would overwrite" in run("a,b\nx,9\n", status=2).stderr
    assert (tmp_path / "x.out").read_text() == "x1\n"


def test_a_log_of_the_first_release_resumes(sweep, tmp_path):
    (tmp_path / "log").write_text(
        '{"command": "echo a", "rank": 0, "host": "h", "slot": 0, "returncode": 0, "error": null, '
        '"attempts": 2, "ended": 1.5}\n'
    )
    flags = ["--joblog", "log", "--resume", "--results", "done.csv", "--output", "out{rank}"]
    assert "would overwrite" in sweep(*flags, input="echo b\n", status=2).stderr
    sweep(*flags, input="echo a\necho b\n")
    old, new = table(tmp_path / "done.csv")
    assert (old["command"], old["attempts"], old["seconds"]) == ("echo a", "2", "")
    assert new["command"] == "echo b" and not (tmp_path / "out0").exists()


def test_progress(shell, tmp_path):
    line = f"test {{n}} != 1 || exit; until test -e {tmp_path}/go; do sleep 0.01; done"
    with Terminal(shell, "tm", "map", "--param", "n=1..3", "--shell", line) as terminal:
        terminal.expect("1 of 3 done, 1 failed, 2 running, ")
        terminal.expect(" left")
        (tmp_path / "go").touch()
        assert terminal.finish() == 1 and "0: n=1" in terminal.shown


# Retries


def test_a_sick_host_is_given_up_and_its_messages_are_kept(sweep, tmp_path):
    line = "test $TM_HOST != node1 || { echo no disk >&2; exit 9; }"
    shown = sweep("--param", "n=1..20", "--retries", 1, "--joblog", "log", "--shell", line).stderr
    assert shown.startswith("tm: warning: no longer using node1: 3 items") and "disk" not in shown
    logged = entries(tmp_path / "log")
    assert len(logged) == 20 and "node1" not in {entry["host"] for entry in logged}
    failures = [failure for entry in logged for failure in entry["failures"]]
    expected = {"host": "node1", "returncode": 9, "error": None, "stderr": "no disk\n"}
    assert len(failures) >= 3 and all(failure == expected for failure in failures)


def test_retries_wait_try_every_host_and_keep_their_files(sweep, tmp_path):
    flags = ["--retries", 3, "--retry-delay", 0.1, "--output", "out{rank}"]
    sweep(*flags, input="echo $TM_HOST $(date +%s.%N); false", status=1)
    names = ("out0.attempt1", "out0.attempt2", "out0.attempt3", "out0")
    hosts, times = zip(*((tmp_path / name).read_text().split() for name in names), strict=True)
    assert len(set(hosts[:3])) == 3 and float(times[3]) - float(times[0]) >= 0.3


def test_a_retry_renames_nothing_at_home_if_its_directory_is_missing(world, tmp_path):
    (tmp_path / "out0").write_text("not the sweep's")
    flags = ["-C", tmp_path / "missing", "--retries", 1, "--output", "out{rank}"]
    world.tm("map", *flags, input="true", env={"HOME": str(tmp_path)}, status=126)
    assert os.listdir(tmp_path) == ["out0"]


@pytest.mark.parametrize(
    "flags", ["--output {n}.out", "--output all.out", "--output {n}.out --tasks-per-item 2"]
)
def test_the_job_log_has_the_last_words_that_went_to_a_file(sweep, tmp_path, flags):
    line = "test $TM_RANK$TM_SIZE = 02 || { seq 2000; echo {n} gave up >&2; exit {n}; }"
    line = line if "item" in flags else "seq 2000; echo {n} gave up >&2; exit {n}"
    common = ["--param", "n=0..2", "--retries", 1, "--joblog", "log", "--shell"]
    sweep(*common, *flags.split(), line, status=2)
    failures = {each["parameters"]["n"]: each["failures"] for each in entries(tmp_path / "log")}
    assert failures.pop("0") == [] and len(failures) == 2
    for n, attempts in failures.items():
        printed = "".join(f"{number}\n" for number in range(1, 2001)) + f"{n} gave up\n"
        assert [attempt["stderr"] for attempt in attempts] == [printed[-2000:]] * 2


def test_an_item_whose_retry_never_came_has_failed(shell, tmp_path):
    flags = ["--retries", 1, "--retry-delay", 999, "-n", 1, "--joblog", "log"]
    # With one at a time, the second starts only when the first has failed.
    stop = "kill $CLIENT"
    script = 'CLIENT=$$ exec tm map "$@"'
    shell.sh(script, *flags, input=f"exit 17\n{stop}; sleep 999", cwd=tmp_path, status=143)
    assert (0, 17) in [(entry["rank"], entry["returncode"]) for entry in entries(tmp_path / "log")]


# Work that is queued ahead


def test_quick_items_run_once_each_among_slow_and_failing_ones(job, tmp_path):
    def line(n):
        return f"echo {n} >>ran; echo {n}" + {0: "; sleep 0.15", 1: "; false"}.get(n % 100, "")

    results = list(job.map(map(line, range(600)), text=True))
    assert sorted((t.rank, int(t.stdout), t.returncode) for t in results) == [
        (n, n, int(n % 100 == 1)) for n in range(600)
    ]
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(600))
    assert "running" not in {task["state"] for task in job.status()["tasks"]}


def test_items_queued_behind_a_slow_one_go_elsewhere(job):
    wait = "until test $(wc -l <ran) = 400; do sleep 0.01; done"
    commands = ["echo >>ran"] * 200 + [wait] + ["echo >>ran"] * 200
    assert [task.returncode for task in job.map(commands, tasks=2)] == [0] * 401


def test_a_sweep_follows_the_jobs_hosts(world, tmp_path):
    with tm.start(nodes=1) as job:
        results = job.map(iter(lambda: ["true"], None))
        assert next(results).host == "node0"
        job.grow(nodes=1)
        while (task := next(results)).host != "node1":
            assert task.returncode == 0
        job.shrink("node0")
        later = [next(results) for _ in range(1000)]
        assert {task.returncode for task in later} == {0} and later[-1].host == "node1"
        results.close()


# The account


def test_two_sweeps_and_a_run_get_different_gpus(shell, tmp_path):
    one = ["-w", "node1", "--gpus-per-task", 1]
    words = ("tm", "map", *one, "-n", 1, "--param", "n=1", "--shell", HOLD)
    clients = [shell.popen(*words, cwd=tmp_path) for _ in range(2)]
    held(tmp_path, 2)
    clients.append(shell.popen("tm", "run", *one, "-n", 1, "--shell", HOLD, cwd=tmp_path))
    assert sorted(gpus for _, _, gpus in held(tmp_path, 3)) == ["4", "5", "6"]
    crowded = shell.run(*one, "--shell", f"echo {GPUS}")
    assert lines(crowded) == ["4", "7"] and "node1 this launch shares GPUs" in crowded.stderr
    (tmp_path / "go").touch()
    assert [client.communicate(timeout=PATIENCE) for client in clients] == [("", "")] * 3


def test_capped_sweeps_spread_out(shell, tmp_path):
    words = ("tm", "map", "-n", 3, "--param", "n=1..4", "--shell", HOLD)
    clients = [shell.popen(*words, cwd=tmp_path)]
    assert [host for host, _, _ in held(tmp_path, 3)] == ["node0", "node1", "node2"]
    clients.append(shell.popen(*words, cwd=tmp_path))
    assert [slot for _, slot, _ in held(tmp_path, 6)] == list("012345")
    (tmp_path / "go").touch()
    assert [client.communicate(timeout=PATIENCE) for client in clients] == [("", "")] * 2


@pytest.mark.parametrize(
    ("sizes", "options", "at_once"),
    [
        ([3, 3, 1], {}, ["4,5,6", "7"]),
        ([0.5, 2, 0.25, 1, 0.25, 0.5], {}, ["4", "4", "4", "5,6", "7"]),
        ([1] * 5, {"slots": 3}, ["4", "5", "6"]),
    ],
)
def test_mixed_sizes_pack(job, tmp_path, sizes, options, at_once):
    items = [tm.Command(HOLD, gpus=size) for size in sizes]
    with ThreadPoolExecutor() as pool:
        results = pool.submit(list, job.map(items, hosts="node0", **options))
        try:
            assert sorted(gpus for _, _, gpus in held(tmp_path, len(at_once))) == at_once
        finally:
            (tmp_path / "go").touch()
        assert [task.returncode for task in results.result()] == [0] * len(sizes)


def test_small_items_do_not_starve_a_large_one(job):
    small = job.map(iter(lambda: "sleep 0.0$((TM_RANK % 7))", None), hosts="node0", gpus_per_task=1)
    next(small)
    with ThreadPoolExecutor() as pool:
        large = pool.submit(list, job.map([f"printf {GPUS}"], hosts="node0", gpus_per_task=4))
        while not large.done():
            assert next(small).returncode == 0
    small.close()
    assert large.result()[0].stdout == b"4,5,6,7"


def test_a_sweep_that_waits_for_gpus_holds_up_none_that_needs_none(job, tmp_path):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(list, job.map([HOLD] * 2, hosts="node0", gpus_per_task=4))
        held(tmp_path, 1)
        assert len(list(job.map(["true"] * 5 + ["touch go"], hosts="node0"))) == 6
        assert len(waiting.result()) == 2


def test_memory_and_cpus_are_counted(job, shell):
    refusal = shell.call("tm", "map", "--mem-per-task", "900T", input="true", status=2).stderr
    most = float(refusal.split("more than ")[1].split("G")[0])
    alone = "mkdir $TM_HOST && sleep 0.02 && rmdir $TM_HOST"
    for need in (
        {"mem_per_task": f"{most * 0.6:f}G"},
        {"cpus_per_task": len(os.sched_getaffinity(0))},
    ):
        assert [task.returncode for task in job.map([alone] * 9, **need)] == [0] * 9


@pytest.mark.parametrize(
    ("column", "fit", "unfit", "cause"),
    [
        ("tm_gpus", 1, 5, "needs 5 GPUs, and no host has more than 4"),
        ("tm_cpus", 1, 60000, "needs 60000 CPUs"),
        ("tm_mem", "1M", "1P", "needs 1.049e+06G of memory"),
        ("tm_tasks", 1, 7, "has 7 tasks"),
    ],
)
def test_a_row_that_no_host_fits_is_named(sweep, tmp_path, column, fit, unfit, cause):
    (tmp_path / "runs.csv").write_text(f"{column}\n{fit}\n\n{unfit}\n{unfit}\n")
    refused = sweep("--csv", "runs.csv", "--param", "n=1..2", "touch", "ran", status=2)
    assert f"runs.csv, line 4: an item {cause}" in refused.stderr
    assert not (tmp_path / "ran").exists()


def test_what_no_host_fits_is_refused_at_once(job, sweep):
    assert sweep("--param", "tm_gpus=1,5", "true", status=2).stderr.startswith("tm: an item needs")
    with pytest.raises(tm.UsageError, match="7 tasks"):
        list(job.map(["true"], tasks_per_item=7))
    results = {task.rank: task for task in job.map([tm.Command("true", gpus=5), "true"], retries=9)}
    assert [(t.returncode, t.attempts) for t in (results[0], results[1])] == [(126, 1), (0, 1)]


@pytest.mark.parametrize("need", ["", "--gpus-per-task 4"])
def test_items_can_sweep_on_other_hosts_although_all_are_full(sweep, need):
    count = 3 if need else 6
    everyone = f"touch $TM_RANK; until test $(ls | wc -l) = {count}; do sleep 0.01; done"
    inner = f"echo echo x | tm map {need} -w node$(((TM_HOST_INDEX + 1) % 3))"
    assert sweep(*need.split(), input=f"{everyone}; {inner}\n" * count).stdout == "x\n" * count


# Items of several ranks


def test_ranks_start_together_on_few_hosts_and_print_in_order(job):
    meet = "touch $N.$TM_RANK; until test $(ls $N.* | wc -l) = $TM_SIZE; do sleep 0.01; done"
    sizes = [2, 4, 1, 6, 2]
    items = [
        tm.Command(f"{meet}; echo $TM_HOST", env={"N": str(n)}, tasks=size)
        for n, size in enumerate(sizes)
    ]
    for task in job.map(items, tasks=1):
        hosts = task.stdout.split()
        assert len(hosts) == sizes[task.rank] and hosts == sorted(hosts)
        assert len(set(hosts)) == (len(hosts) + 1) // 2


def test_ranks_fail_and_retry_as_one(sweep, tmp_path):
    line = (
        "echo $TM_RANK; touch $TM_HOST.$TM_RANK; test -e again && exit; "
        "test $TM_RANK = 0 && sleep 999; "
        "until test -e $TM_HOST.0; do sleep 0.01; done; sleep 0.05; touch again; exit 4"
    )
    flags = ["--tasks-per-item", 2, "--retries", 1, "--joblog", "log", "--output", "out{rank}"]
    sweep(*flags, input=line)
    [entry] = entries(tmp_path / "log")
    [failure] = entry["failures"]
    assert (entry["attempts"], failure["returncode"]) == (2, 4) and failure["host"] != entry["host"]
    for name in ("out0", "out0.attempt1"):
        assert sorted((tmp_path / name).read_text().split()) == ["0", "1"]
    [result] = sweep(
        "--tasks-per-item", 2, "-t", 0.1, "--json", input="sleep 999", status=124
    ).stdout.splitlines()
    assert json.loads(result)["error"] == "timed out"


def test_torch_items_each_meet_at_a_port_of_their_own(job, tmp_path):
    (begun := tmp_path / "begun").mkdir()
    # An item that had ended would leave its GPUs and port to the other.
    meet = f"touch {begun}/$TM_TASK; until [ $(ls {begun} | wc -l) = 4 ]; do sleep 0.02; done"
    line = f"{meet}; echo $RANK $WORLD_SIZE {GPUS} $MASTER_PORT"
    options = {"torch": True, "tasks_per_item": 2, "gpus_per_task": 1, "hosts": "node2"}
    seen = [task.stdout.split() for task in job.map([line] * 2, text=True, **options)]
    for words in seen:
        assert words[:2] + words[4:6] == ["0", "2", "1", "2"] and words[2:4] == words[6:]
    assert sorted(words[2] for words in seen) == ["4,5", "6,7"] and seen[0][3] != seen[1][3]


@pytest.mark.skipif(not shutil.which("mpicc.mpich"), reason="needs MPICH")
def test_mpi_items_are_worlds_of_their_own(sweep, tmp_path):
    source = Path(__file__).parents[1] / "clusters/allreduce.c"
    subprocess.run(["mpicc.mpich", "-o", tmp_path / "sum", source], check=True)
    (tmp_path / "runs.csv").write_text("tm_tasks\n2\n3\n")
    shown = sweep("--mpi", "--csv", "runs.csv", "--json", "./sum").stdout.splitlines()
    assert sorted(json.loads(line)["stdout"].count("\n") for line in shown) == [2, 3]


# Python


def test_commands_results_and_the_job_log(job, tmp_path):
    (tmp_path / "sub").mkdir()
    items = [tm.Command("echo $A $PWD", env={"A": a}, cwd="sub") for a in "12"] + [["false"]]
    options = {"joblog": tmp_path / "log", "resume": True, "retries": 1, "text": True}
    first = sorted(job.map(items[1:], **options), key=lambda task: task.rank)
    assert [(t.command, t.stdout, t.attempts) for t in first] == [
        ("echo $A $PWD", f"2 {tmp_path}/sub\n", 1),
        (["false"], "", 2),
    ]
    assert sorted(task.rank for task in job.map(items, **options)) == [0, 2]
    running = job.map(items, **options)
    next(running)
    with pytest.raises(tm.UsageError, match="in use"):
        next(job.map(items, **options))
    running.close()
    [ran] = job.run(["sleep", "0.05"], tasks=1)
    assert (ran.command, ran.attempts) == (["sleep", "0.05"], 1) and ran.seconds >= 0.05


def test_results_come_while_the_input_blocks(job):
    todo, seen = queue.Queue(), []
    todo.put("echo 1")
    for task in job.map(iter(todo.get, None)):
        seen.append(int(task.stdout))
        todo.put(f"echo {seen[-1] + 1}" if len(seen) < 3 else None)
    assert seen == [1, 2, 3]


@pytest.mark.parametrize("run", [trio.run, lambda main: asyncio.run(main())])
@pytest.mark.parametrize("is_async", [False, True])
def test_results_come_while_the_input_blocks_in_aio(job, run, is_async):
    todo, seen = queue.Queue(), []

    async def commands():
        to_thread = trio.to_thread.run_sync if run is trio.run else asyncio.to_thread
        while command := await to_thread(todo.get):
            yield command

    async def main():
        async with tm.aio.connect(job.id) as twin:
            todo.put("echo 1")
            async for task in twin.map(commands() if is_async else iter(todo.get, None)):
                seen.append(int(task.stdout))
                todo.put(f"echo {seen[-1] + 1}" if len(seen) < 3 else None)
            launch = await twin.spawn(["echo", "4"], tasks=1)
            seen.extend([int(each.line) async for each in launch.lines()])

    run(main)
    assert seen == [1, 2, 3, 4]


def test_commands_may_come_from_sqlite_and_an_inputs_error_is_raised(job):
    database = sqlite3.connect(":memory:")
    rows = database.execute("select 'a' union select 'b'")
    assert sorted(task.stdout for task in job.map(f"printf {x}" for (x,) in rows)) == [b"a", b"b"]
    database.close()
    with pytest.raises(ZeroDivisionError):
        list(job.map(f"sleep {999 // n}" for n in (1, 0)))


def test_lines_come_as_they_are_printed(job, tmp_path):
    line = "printf 'a\\nb' ; echo c >&2; until test -e go; do sleep 0.01; done; printf d"
    launch = job.spawn(line, shell=True, hosts="node1", tasks=1, text=True)
    coming = launch.lines()
    early = sorted([next(coming), next(coming)])
    assert early == [(0, "node1", "stderr", "c"), (0, "node1", "stdout", "a")]
    (tmp_path / "go").touch()
    assert [each.line for each in coming] == ["bd"]
    assert [each.line for each in launch.lines()] == ["a", "bd", "c"]
    assert launch.wait()[0].stdout == "a\nbd"


def test_a_run_that_needs_more_memory_than_there_is_warns(shell, tmp_path):
    words = ("tm", "run", "-w", "node1", "--mem-per-task", "9000G", "--shell", HOLD)
    with shell.popen(*words, cwd=tmp_path) as client:
        assert "on node1 this launch needs more memory than is free" in client.stderr.readline()
        (tmp_path / "go").touch()
        client.communicate(timeout=PATIENCE)
