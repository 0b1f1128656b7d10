"""Detached jobs and their records: submit, list, wait, logs, remove and doctor."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

import tm
from tests import faults
from tests.support import PATIENCE, until
from tm._native import sister

SAMPLE = Path(__file__).parents[1] / "samples" / "record-format-1"
GATE = 'until [ -e "$0" ]; do sleep 0.02; done'


def submit(world, *words, **options):
    result = world.tm("submit", *words, **options)
    assert result.stderr == ""
    [job] = result.stdout.splitlines()
    return job


def finished(world, *words, status=0):
    job = submit(world, *words)
    world.tm("wait", job, status=status)
    return job


def one_line(result):
    [line] = result.stderr.splitlines()
    return line


def install_sample(world, job="sample1", **changes):
    folder = world.home / "jobs" / job
    shutil.copytree(SAMPLE, folder)
    header = json.loads((folder / "header.json").read_text())
    (folder / "header.json").write_text(json.dumps(header | {"id": job} | changes))
    return folder


def test_a_submitted_job_from_start_to_removal(world, tmp_path):
    script = f"echo out $TM_RANK; echo err $TM_RANK >&2; {GATE}; printf end; exit $TM_RANK"
    argv = ["sh", "-c", script, str(tmp_path / "gate")]
    job = submit(world, "-N", 3, "--fanout", 1, "--name", "train", *argv)
    until(lambda: all(task["pid"] for task in world.record("train")["tasks"]))
    live = world.record("train")
    assert (live["id"], live["state"], live["exit_status"], live["ended"]) == (
        (job, "running", None, None)
    )
    assert [host["parent"] for host in live["hosts"]] == [None, "node0", "node1"]
    assert "has not ended after 0.05 s" in world.tm("wait", job, "-t", 0.05, status=124).stderr
    assert "has not ended" in one_line(world.tm("remove", job, status=255))
    follower = world.popen("tm", "logs", job, "-f", "-l", "--rank", 1)
    assert follower.stdout.readline() == "node1: out 1\n"

    (tmp_path / "gate").touch()
    assert "ranks 1-2 on node[1-2]" in one_line(world.tm("wait", "train", status=2))
    assert follower.communicate(timeout=PATIENCE) == ("node1: end\n", "node1: err 1\n")
    world.assert_clean()
    ended = world.record(job)
    assert (ended["state"], ended["exit_status"], ended["hostlist"]) == ("failed", 2, "node[0-2]")
    assert ended["hosts"] == live["hosts"]
    assert ended["tasks"] == [
        task | {"argv": argv, "state": "failed" if rank else "completed", "returncode": rank}
        for rank, task in enumerate(live["tasks"])
    ]
    logs = world.tm("logs", job, "--rank", 2)
    assert (logs.stdout, logs.stderr) == ("out 2\nend", "err 2\n")
    assert world.tm("list").stdout.splitlines()[1].split()[:4] == [job, "train", "failed", "2"]
    world.tm("remove", "train")
    assert (tm.jobs(), os.listdir(world.home / "jobs")) == ([], [])


def test_the_python_forms(world):
    job = tm.submit(["sh", "-c", "echo $TM_RANK$X; echo e >&2"], nodes=2, name="py", env={"X": "x"})
    assert job.wait(PATIENCE) == 0
    assert job.logs(rank=1) == (b"1x\n", b"e\n")
    assert tm.connect("py", allow_ended=True).status() == world.record(job.id)
    with pytest.raises(tm.TMError, match="has ended"):
        tm.connect("py")
    with tm.up(nodes=2) as empty, pytest.raises(tm.TaskTimeout):
        empty.wait(0)
    assert [each["state"] for each in tm.jobs()] == ["completed", "running"]
    assert tm.jobs() == json.loads(world.tm("list", "--json").stdout)
    empty.kill()
    assert empty.wait(0) == 143


def test_a_job_outlives_the_session_that_made_it(world):
    # Capturing both streams also shows that the job keeps neither open.
    script = "tm up 2>&1 3>&1; kill -HUP 0"
    job = world.sh(script, start_new_session=True, status=-signal.SIGHUP).stdout.strip()
    assert world.tm("run", "--job", job, "echo", "alive").stdout == "alive\n"


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        (["no-such-program"], 127, "cannot run no-such-program"),
        (["-t", 0.1, "sleep", 999], 124, "timed out"),
        (["sh", "-c", "kill -SEGV $$"], 139, "SIGSEGV"),
        (["--fail-fast", "sh", "-c", "[ $TM_RANK = 1 ] && exit 7; sleep 999"], 7, "rank 1"),
    ],
)
def test_wait_and_the_record_say_why_a_job_failed(world, words, status, reason):
    job = submit(world, "-N", 2, *words)
    assert reason in one_line(world.tm("wait", job, status=status))
    assert reason in world.record(job)["reason"]


def test_a_launch_that_cannot_be_made_leaves_no_job(world):
    assert "stdin" in one_line(world.tm("submit", "--stdin", "all", "cat", status=2))
    assert "blank" in one_line(world.tm("up", "--name", " ", status=2))
    assert "tasks" in one_line(world.tm("submit", "-n", 0, "true", status=2))
    assert not [job for job in tm.jobs() if job["ended"] is None]


def test_a_log_is_byte_exact(world, tmp_path):
    data = tmp_path / "data"
    data.write_bytes(os.urandom(20 << 20))
    job = finished(world, "cat", data)
    assert world.tm("logs", job, text=False).stdout == data.read_bytes()


@pytest.mark.parametrize("view", ["--gather", "--json"])
def test_a_log_keeps_its_view_and_hides_no_unfinished_task(world, view):
    job = submit(world, "-N", 2, view, "sh", "-c", "echo so far; [ $TM_RANK = 0 ] || sleep 999")
    until(lambda: world.tm("logs", job).stdout.count("so far") == 2)
    world.tm("kill", job)
    shown = world.tm("logs", job).stdout
    if view == "--json":
        assert [json.loads(line)["returncode"] for line in shown.splitlines()] == [0, -15]
    else:
        assert shown.startswith("--- node0 ---\nso far\n--- node1 (killed by SIGTERM")


def test_a_gathered_log_keeps_launches_apart(world):
    spawn = "tm.tm_poll(tm.tm_spawn(['echo', 'inner'], None, 0)).value"
    script = f"import tm; tm.tm_init(); tm.tm_poll(tm.tm_obit({spawn})); print('outer')"
    job = finished(world, "--json", sys.executable, "-c", script)
    lines = world.tm("logs", job).stdout.splitlines()
    assert sorted(json.loads(line)["stdout"] for line in lines) == ["inner\n", "outer\n"]


@pytest.mark.parametrize("by", ["$TM_JOBID", "mine"])
def test_a_task_that_sees_no_records_works_on_its_own_job(world, tmp_path, by):
    job = submit(world, "-N", 2, "--name", "mine", "sh", "-c", "echo logged; exec sleep 999")
    until(lambda: world.tm("logs", job).stdout == 2 * "logged\n")

    def inside(command, **options):
        script = f"TM_HOME={tmp_path}/elsewhere tm {command}"
        return world.tm("run", "--job", job, "-w", "node1", "--shell", script, **options).stdout

    assert [each["id"] for each in json.loads(inside("list --json"))] == [job]
    assert json.loads(inside(f"list {by} --json"))["hosts"] == world.record(job)["hosts"]
    assert inside(f"logs {by}") == 2 * "logged\n"
    assert inside(f"ps {by}").count("sleep 999") == 2
    inside(f"wait {by} -t 0.01", status=124)
    inside(f"kill {by}", status=143)
    world.tm("wait", job, status=143)


def test_a_task_that_sees_no_records_hears_that_the_log_is_damaged(world, tmp_path):
    job = submit(world, "sh", "-c", "echo logged; exec sleep 999")
    until(lambda: world.tm("logs", job).stdout == "logged\n")
    with open(world.home / "jobs" / job / "log.bin", "ab") as log:
        log.write(b"damage" * 10)
    script = f"TM_HOME={tmp_path}/elsewhere tm logs {job}"
    result = world.tm("run", "--job", job, "--shell", script, status=255)
    assert result.stdout == "logged\n" and "its log is unreadable" in result.stderr


@pytest.mark.parametrize(
    "harm", [shutil.rmtree, lambda path: (path / "header.json").write_text("")]
)
def test_a_job_whose_record_is_gone_or_damaged_can_still_be_killed(world, harm):
    job = submit(world, "-N", 2, "sleep", 999)
    faults.await_sleepers(job, 2)
    harm(world.home / "jobs" / job)
    assert len(world.record(job)["tasks"]) == 2
    world.tm("kill", job)
    world.assert_clean()


def test_a_name_means_the_only_live_job_or_else_the_only_one(world):
    first = finished(world, "--name", "twin", "true")
    assert world.record("twin")["id"] == first
    second = world.up("--name", "twin")
    assert world.record("twin")["id"] == second
    world.tm("kill", "twin")
    assert f"{first}, {second}" in one_line(world.tm("logs", "twin", status=255))


def test_every_command_names_an_unknown_job(world):
    commands = "list wait logs kill suspend resume attach ps remove".split()
    for command, job in zip(commands, 3 * ["nope", "../jobs", ""], strict=True):
        assert one_line(world.tm(command, job, status=255)) == f"tm: there is no job {job!r}"


def test_names_and_commands_print_as_plain_text(world):
    nasty = "[bold]\x1b]0;x\x07\x9b\u202e\nnext\udcff"
    job = submit(world, "--name", nasty, "sh", "-c", "trap '' TERM; sleep 999; :", nasty)
    faults.await_sleepers(job, 1)
    for words in (["list"], ["list", nasty], ["ps", job], ["kill", job, "--grace", 1]):
        result = world.tm(*words)
        shown = result.stdout + result.stderr
        assert shown.replace("\n", "").isprintable() and "\nnext" not in shown
        assert words[0] == "kill" or r"[bold]\x1b]0;x\x07" in shown
    assert world.record(job)["name"] == nasty


def test_an_attached_job_is_listed_by_its_command(world):
    world.tm("run", "-N", 2, "-e", "TOKEN=secret", "echo", "a b")
    assert "  echo 'a b'  " in world.tm("list").stdout
    assert "secret" not in next(world.home.glob("jobs/*/header.json")).read_text()
    assert "kept no log" in world.tm("logs", tm.jobs()[0]["id"]).stderr


def test_many_hosts_and_tasks_are_folded(world):
    job = world.up("-N", 24, "--fanout", 4)
    world.tm("map", "--job", job, input="".join(f": {n}\n" for n in range(100)))
    folded = world.tm("list", job).stdout
    assert len(folded.splitlines()) < 24
    assert "(100 commands)" in folded
    assert len(world.tm("list", job, "--all").stdout.splitlines()) > 124


def test_list_shows_recent_jobs_and_remove_takes_old_ones(world):
    for number in range(22):
        install_sample(world, f"old{number}", ended=1_700_000_100 + number, log_lost=0)
    fresh = finished(world, "true")
    listing = world.tm("list")
    assert (len(listing.stdout.splitlines()), listing.stderr) == (
        (21, "tm: --all shows 3 older jobs\n")
    )
    assert len(world.tm("list", "--all").stdout.splitlines()) == 24
    assert "nope" in one_line(world.tm("remove", "old0", "nope", "old1", status=255))
    assert "days" in one_line(world.tm("remove", "--older-than", -1, status=2))
    assert "removed 20 jobs" in world.tm("remove", "--older-than", 30).stderr
    assert [job["id"] for job in tm.jobs()] == [fresh]


def test_the_sample_of_format_1_is_read_whole(world):
    install_sample(world)
    argv = ["./solve", "\udcff"]
    assert world.record("café") == {
        **{"id": "sample1", "name": "café", "cluster": "ssh", "hostlist": "n[1-3]"},
        **{"state": "failed", "exit_status": 255, "started": 1700000000.25, "ended": 1700000060.5},
        "reason": "2 of 3 tasks failed: ranks 1-2 on n[2-3]",
        "command": "./solve '\udcff'",
        "log_lost": 12,
        "scheduler_id": None,
        "mother": None,
        "hosts": json.loads((SAMPLE / "hosts.json").read_text()),
        "tasks": [
            {"id": n + 1, "rank": n, "host": f"n{n + 1}", "slot": n, "pid": 501 + n, "argv": argv}
            | {"state": state, "returncode": code}
            for n, (state, code) in enumerate([("completed", 0), ("failed", 3), ("lost", None)])
        ],
    }
    assert "n3: its daemon died" in world.tm("list", "sample1").stdout
    logs = world.tm("logs", "sample1", text=False, status=255)
    assert logs.stdout == b"n1: hello\n"
    assert logs.stderr.splitlines() == [
        b"n2: \xff\0no newline",
        b"tm: rank 2 on n3: host lost: its daemon died",
        b"tm: warning: 12 bytes of the log could not be stored",
    ]
    world.tm("wait", "sample1", status=255)


def test_mother_superior_writes_what_the_sample_holds(world):
    written = world.home / "jobs" / finished(world, "true")

    def shape(folder):
        header, hosts = (
            json.loads((folder / f"{n}.json").read_text()) for n in ("header", "hosts")
        )
        _, [row, *_] = json.loads((folder / "tasks.jsonl").read_text().splitlines()[-1])
        keys = (
            set(header) - {"log_lost", "mother", "orphan_timeout"},
            set(header["view"]),
            {*header["contact"], "label"},
        )
        return keys, set(hosts[0]), len(row), set(os.listdir(folder)) - {"key"}

    assert shape(written) == shape(SAMPLE)


@pytest.mark.parametrize(
    ("command", "part", "content"),
    [
        ("list", "header.json", b"{"),
        ("list", "hosts.json", b'[{"name": 1}]'),
        ("list", "tasks.jsonl", b'[["cat"],[[1]]]\n'),
        ("list", "tasks.jsonl", b'[["cat"],[[1,"0",null,0,0,"running",null]]]\n'),
        ("logs", "log.bin", b"not a log"),
        ("logs", "log.bin", b"\x1e\x03\0\0\2\0\0\0" + bytes(12) + b"{}"),
    ],
)
def test_a_damaged_record_gets_one_line_and_hides_no_other(world, command, part, content):
    install_sample(world)
    (install_sample(world, "bad") / part).write_bytes(content)
    assert "job bad is damaged" in one_line(world.tm(command, "bad", status=255))
    assert "sample1" in world.tm("list").stdout
    world.tm("remove", "bad")


def test_a_newer_record_is_named_and_left_alone(world):
    folder = install_sample(world, format=2)
    for command in ("list", "wait", "logs", "kill", "remove"):
        assert "newer tm" in one_line(world.tm(command, "sample1", status=255))
    assert "newer tm" in one_line(world.tm("list"))
    assert (folder / "log.bin").exists()


def test_a_home_that_cannot_be_written_refuses_the_job(world, tmp_path):
    (tmp_path / "file").touch()
    for script in (f"TM_HOME={tmp_path}/file/home tm up", "ulimit -f 0; tm submit true"):
        assert "set TM_HOME" in one_line(world.sh(script, status=255))
    assert tm.jobs() == []


def test_an_unknown_cluster_type_is_answered_with_the_known_ones(world):
    [line] = world.tm("run", "--cluster", "lsf", "true", status=2).stderr.splitlines()
    assert "not supported" in line and "local, ssh, slurm, pbs, nomad, kubernetes, mesos" in line


def test_doctor_finds_another_version(world):
    job = world.up("-N", 2)
    other = "import tm._version, tm._cli; tm._version.VERSION = '9.9'; tm._cli.main()"
    report = world.run(sys.executable, "-c", other, "doctor", "--job", job, status=1).stdout
    assert report.startswith(f"FAIL  node[0-1]: it has tm {tm.__version__}; install 9.9 there")


def test_a_logs_labels_tell_slots_from_ranks(world):
    words = ["-N", 2, "--slots", 3, "--per-host", "--label-format", "{rank} on {slot}: "]
    job = world.tm("submit", *words, "printenv", "TM_SLOT").stdout.strip()
    for flags in (["-f"], []):
        printed = world.tm("logs", job, *flags).stdout
        assert sorted(printed.splitlines()) == ["0 on 0: 0", "1 on 3: 3"]


def test_doctor(world):
    report = world.tm("doctor", "-N", 2).stdout
    assert report.startswith("ok    node[0-1]: ")
    is_static = "libc.so" not in world.run("ldd", sister.PATH, status=None).stdout
    assert f"{'static' if is_static else 'dynamic'} sister" in report
    assert ("is linked dynamically" in report) != is_static
    cramped = world.sh("ulimit -n 200; tm doctor -N 2", status=1).stdout
    assert "FAIL  node0: it allows 200 open files" in cramped
    job = world.up("-N", 2)
    os.kill(faults.daemons(job)["node1"]["pid"], signal.SIGKILL)
    ok, failed = world.tm("doctor", "--job", job, status=1).stdout.splitlines()
    assert ok.startswith("ok    node0") and failed.startswith("FAIL  node1: host lost")


@pytest.mark.parametrize("command", ["up", "submit sleep 999"])
def test_an_id_that_cannot_be_printed_is_in_the_error(world, command):
    refusal = world.sh(f"tm {command} >/dev/full", status=255).stderr
    assert f"job {tm.jobs()[0]['id']} was made" in refusal
