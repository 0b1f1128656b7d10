"""Losing each kind of process, breaking links, and running out of things."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys

import psutil
import pytest

import tm
from tests import faults
from tests.support import KILL_OWN_SISTER, NOBODY, PATIENCE, as_user, is_alive, until

# node0 has node1 and node4; node1 has node2 and node3.
TREE = {"cluster": "local", "nodes": 5, "fanout": 2}
TREE_OPTIONS = ("-N", 5, "--fanout", 2)
INTERIOR, LEAF = "node1", "node3"
HOST_TIMEOUT = 3
# It ignores TERM, and has a child in another session.
STUBBORN = "trap '' TERM; echo started; setsid sleep 999 & sleep 999"
GATED = 'echo before; until [ -e "$0" ]; do sleep 0.05; done; echo after'


def read_lines(stream, count):
    return [stream.readline() for _ in range(count)]


@pytest.mark.parametrize(
    ("number", "victims", "folded"),
    [
        (signal.SIGKILL, {LEAF}, LEAF),
        (signal.SIGKILL, {INTERIOR}, INTERIOR),
        (signal.SIGKILL, {"node0"}, "node0"),
        (signal.SIGSTOP, {"node0"}, "node0"),
        # A leaf and an interior host at once, as each takes a timeout.
        (signal.SIGSTOP, {INTERIOR, "node4"}, "node[1,4]"),
    ],
)
def test_only_faulty_sisters_are_lost(world, tmp_path, number, victims, folded):
    gate = tmp_path / "gate"
    options = (*TREE_OPTIONS, "--host-timeout", HOST_TIMEOUT, "-l")
    run = world.popen("tm", "run", *options, "sh", "-c", GATED, gate)
    read_lines(run.stdout, 5)
    job = faults.only_job()
    for victim in victims:
        os.kill(faults.daemons(job)[victim]["pid"], number)
    until(lambda: faults.lost_hosts(job) >= victims)
    gate.touch()
    out, err = run.communicate(timeout=PATIENCE)
    others = [f"node{n}" for n in range(5) if f"node{n}" not in victims]
    assert sorted(out.splitlines()) == [f"{host}: after" for host in others]
    assert run.returncode == 255
    assert f"on {folded}: host lost" in err
    assert faults.lost_hosts(job) == victims


def test_a_job_goes_on_without_a_killed_sister(world):
    with tm.start(**TREE) as job:
        tm.tm_init(job.id)
        try:
            tasks = tm.tm_poll(tm.tm_spawn_multi(["sh", "-c", STUBBORN], None, range(5))).value
            before = faults.await_sleepers(job.id, 10)
            obit = tm.tm_obit(tasks[1])
            os.kill(faults.daemons(job.id)[INTERIOR]["pid"], signal.SIGKILL)
            assert tm.tm_poll(obit).error == tm.TM_ENOTCONNECTED
            spawn = tm.tm_poll(tm.tm_spawn_multi(["true"], None, range(5)))
        finally:
            tm.tm_finalize()
        assert [part.error for part in spawn.parts] == [0, tm.TM_ENOTCONNECTED, 0, 0, 0]
        assert faults.daemons(job.id)[LEAF]["parent"] == "node0"
        until(lambda: all(is_alive(p["pid"]) != (p["host"] == INTERIOR) for p in before))
        assert "no answer from node1" in world.tm("ps", job.id).stderr
        job.suspend()
        job.resume()
        job.kill(0)


def test_a_sister_that_wakes_too_late_ends_its_tasks(world):
    job = world.tm("submit", "-N", 2, "--host-timeout", HOST_TIMEOUT, "sleep", 999).stdout.strip()
    first, second = faults.await_sleepers(job, 2)
    daemon = faults.daemons(job)["node1"]["pid"]
    with faults.frozen(daemon):
        assert [each["host"] for each in faults.processes(world, job)] == ["node0"]
        assert faults.lost_hosts(job) == {"node1"}
    until(lambda: not is_alive(second["pid"]) and not is_alive(daemon))
    assert is_alive(first["pid"])


def test_kill_names_a_frozen_sister_and_does_not_hang(world):
    job = world.tm("submit", "-N", 2, "--host-timeout", 4, "sleep", 999).stdout.strip()
    faults.await_sleepers(job, 2)
    with faults.frozen(faults.daemons(job)["node1"]["pid"]):
        assert "no answer from node1" in world.tm("kill", job).stderr
        assert not world.on_hosts()


@pytest.mark.parametrize("victim", [LEAF, INTERIOR, "node0"])
def test_broken_links_heal_with_nothing_lost_or_repeated(world, victim):
    faults.require_link_cutting()
    block = os.urandom(200_000)
    with tm.start(**TREE) as job:
        daemon = faults.daemons(job.id)[victim]["pid"]
        reader, writer = os.pipe()
        with open(reader, "rb", buffering=0) as stdin:
            launch = job.spawn(["cat"], input=stdin)
            with open(writer, "wb") as feed:
                for _ in range(8):
                    feed.write(block)
                    until(lambda: faults.cut_links(daemon))
            result = launch.wait(PATIENCE)
        assert [(task.returncode, task.stdout == 8 * block) for task in result] == 5 * [(0, True)]
        assert not faults.lost_hosts(job.id)


def test_map_retries_on_another_host(world):
    # The command kills its own daemon, on node1 only.
    command = f'[ $TM_HOST = node1 ] && {KILL_OWN_SISTER} && sleep 999; echo "$TM_HOST"\n'
    retried = world.tm("map", "-N", 2, "--retries", 1, input=4 * command)
    assert retried.stdout.split() == 4 * ["node0"]
    not_retried = world.tm("map", "-N", 2, input=4 * command, status=255)
    assert not_retried.stdout.split() == 3 * ["node0"]
    assert "host lost" in not_retried.stderr


def submit_stubborn(world, *options):
    job = world.tm("submit", *TREE_OPTIONS, *options, "sh", "-c", STUBBORN).stdout.strip()
    faults.await_sleepers(job, 10)
    until(lambda: world.tm("logs", job).stdout == 5 * "started\n")
    return job


def assert_lost_without(world, job, pids, *owner):
    """Kills those processes under a waiter and a client. Each must hear, and nothing be left."""
    waiter = world.popen("tm", "wait", job)
    client = world.popen("tm", "run", "--job", job, "-n", 1, "sh", "-c", STUBBORN)
    client.stdout.readline()
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    for process in (*owner, waiter, client):
        err = process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == 255, err
        assert err.startswith("tm: ") and "Traceback" not in err
    world.assert_clean()
    record = world.record(job)
    assert (record["state"], record["exit_status"]) == ("lost", 255)
    assert "running" not in {task["state"] for task in record["tasks"]}


def test_losing_every_sister_leaves_nothing(world):
    job = submit_stubborn(world, "--host-timeout", HOST_TIMEOUT)
    assert_lost_without(world, job, [host["pid"] for host in faults.daemons(job).values()])
    assert world.tm("logs", job).stdout == 5 * "started\n"


def run_stubborn(world, *options):
    """A job that ends with mother superior, and its owner."""
    owner = world.popen("tm", "run", *TREE_OPTIONS, *options, "sh", "-c", STUBBORN)
    read_lines(owner.stdout, 5)
    return faults.only_job(), owner


def test_losing_mother_superior_leaves_nothing_of_a_job_that_is_not_kept(world):
    job, owner = run_stubborn(world, "--host-timeout", HOST_TIMEOUT)
    assert_lost_without(world, job, [faults.mother(job)], owner)


def test_a_daemon_that_dies_in_mid_greeting_is_a_clear_error(world):
    job, _ = run_stubborn(world)
    mother = psutil.Process(faults.mother(job))
    with faults.frozen(mother.pid):
        client = world.popen("tm", "ps", job)
        until(lambda: psutil.Process(client.pid).net_connections("unix"))
        mother.kill()
    [line] = client.communicate(timeout=PATIENCE)[1].splitlines()
    assert job in line and client.returncode == 255


def test_kill_returns_only_once_a_job_without_mother_superior_is_gone(world):
    job = submit_stubborn(world)
    tasks = faults.processes(world, job)
    os.kill(mother := faults.mother(job), signal.SIGKILL)
    until(lambda: not is_alive(mother))
    world.tm("kill", job, "--grace", 0.1)
    assert not [each for each in tasks if is_alive(each["pid"])]


def test_term_to_mother_superior_ends_the_job_in_order(world):
    job = world.up("-N", 2)
    os.kill(faults.mother(job), signal.SIGTERM)
    assert "was sent SIGTERM" in world.tm("wait", job, status=143).stderr


def test_term_to_the_first_sister_costs_only_that_host(world):
    job = world.up("-N", 3)
    os.kill(faults.daemons(job)["node0"]["pid"], signal.SIGTERM)
    until(lambda: faults.lost_hosts(job) == {"node0"})
    assert "was sent SIGTERM" in faults.daemons(job)["node0"]["reason"]
    said = world.tm("run", "--job", job, "-w", "node[1-2]", "echo", "up").stdout
    assert said == "up\nup\n"
    # A client on another machine is told of the new way in.
    contact = world.home / "jobs" / job / "header.json"
    until(lambda: faults.daemons(job)["node1"]["address"] in contact.read_text())


@pytest.mark.parametrize("both", [False, True], ids=["alone", "with its daemon"])
def test_a_sisters_keeper_is_killed(world, both):
    job = submit_stubborn(world, "--grace", 0)
    before = faults.processes(world, job)
    daemon = psutil.Process(faults.daemons(job)[LEAF]["pid"])
    keeper = faults.keeper_of(daemon.pid)
    if both:
        daemon.suspend()
    keeper.kill()
    if both:
        daemon.kill()
    until(lambda: faults.lost_hosts(job) == {LEAF})
    # With neither left, the kernel ends the task's first process, and the job's end the others.
    doomed = [p for p in before if p["host"] == LEAF and (not both or p["ppid"] == daemon.pid)]
    until(lambda: not any(is_alive(each["pid"]) for each in doomed))
    world.tm("kill", job)
    assert not world.on_hosts()


def test_a_frozen_keeper_holds_nothing_up(world):
    job = world.up("-N", 2)
    with faults.frozen(faults.keeper_of(faults.daemons(job)["node1"]["pid"]).pid):
        assert world.tm("run", "--job", job, "echo", "up").stdout == "up\nup\n"
        world.tm("kill", job)
        world.assert_clean()


def takes_lease(file):
    with contextlib.suppress(BlockingIOError):
        return fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK) == 0


def test_a_disk_that_hangs_only_delays_the_record(world):
    job = submit_stubborn(world, "--grace", 0)
    tasks = faults.processes(world, job)
    with open(world.home / "jobs" / job / "tasks.jsonl") as table:
        # Whoever opens a leased file to write waits for us, and we get a signal that does no harm.
        fcntl.fcntl(table, fcntl.F_SETSIG, signal.SIGURG)
        until(lambda: takes_lease(table))
        world.tm("run", "--job", job, "true")
        until(lambda: fcntl.fcntl(table, fcntl.F_GETLEASE) == fcntl.F_UNLCK)
        assert world.tm("run", "--job", job, "-n", 1, "echo", "up").stdout == "up\n"
        kill = world.popen("tm", "kill", job)
        assert any("mother superior" in line for line in kill.stderr)
        assert not [each for each in tasks if is_alive(each["pid"])]
    kill.communicate(timeout=PATIENCE)
    assert (kill.returncode, world.record(job)["state"]) == (0, "killed")


@pytest.mark.parametrize("command", ["run", "map"])
def test_a_mother_superior_that_stays_frozen_does_not_hang_her_owner(world, tmp_path, command):
    (tmp_path / "lines").write_text("sleep 999\n")
    words = ("sleep", 999) if command == "run" else (tmp_path / "lines",)
    owner = world.popen("tm", command, "--host-timeout", 2, *words)
    faults.await_sleepers(job := faults.only_job(), 1)
    os.kill(faults.mother(job), signal.SIGSTOP)
    err = owner.communicate(timeout=PATIENCE)[1]
    assert owner.returncode == 255 and "gone silent" in err
    assert world.record(job)["state"] in ("lost", "killed")


def test_a_mother_superior_that_wakes_too_late_records_why_the_job_was_lost(world):
    with tm.start(nodes=5, fanout=2, host_timeout=1) as job:
        job.spawn(["sh", "-c", STUBBORN])
        tasks = faults.await_sleepers(job.id, 10)
        with faults.frozen(faults.mother(job.id)):
            until(lambda: not any(is_alive(each["pid"]) for each in tasks))
        assert "mother superior stood still" in world.tm("wait", job.id, status=255).stderr


def test_a_frozen_parent_of_the_local_daemons_does_not_hold_up_the_end(world):
    job = world.up("-N", 2)
    keeper = faults.keeper_of(faults.daemons(job)["node0"]["pid"])
    with faults.frozen(faults.keeper_of(keeper.pid).pid):
        world.tm("kill", job)
    assert world.record(job)["state"] == "killed"


@pytest.mark.parametrize("words", [["suspend"], ["kill", "--signal", "CONT"]], ids=" ".join)
def test_a_host_that_is_lost_instead_of_answering_is_named(world, words):
    job = submit_stubborn(world, "--host-timeout", HOST_TIMEOUT, "--grace", 0)
    with tm.connect(job) as joined, faults.frozen(faults.daemons(job)[LEAF]["pid"]):
        assert world.tm(*words, job, status=255).stderr.startswith(f"tm: {LEAF}: host lost")
        assert joined.status()["state"] == ("suspended" if words == ["suspend"] else "running")
        world.tm(*words, job)


def test_kill_continues_a_stopped_mother_superior_and_names_her(world):
    job = world.up()
    with faults.frozen(mother := faults.mother(job)):
        assert f"mother superior (pid {mother}) was stopped" in world.tm("kill", job).stderr
    assert world.record(job)["state"] == "killed"


def test_a_killed_client_takes_its_own_job_along(world):
    run = world.popen("tm", "run", *TREE_OPTIONS, "--grace", 600, "sh", "-c", STUBBORN)
    read_lines(run.stdout, 5)
    run.kill()
    run.communicate(timeout=PATIENCE)
    world.assert_clean()
    [job] = tm.jobs()
    assert (job["state"], job["reason"]) == ("killed", "the process that owned it has gone")


def test_a_killed_client_takes_only_its_tasks_from_a_shared_job(world):
    job = world.tm("submit", "-N", 2, "sleep", 999).stdout.strip()
    submitted = [each["pid"] for each in faults.await_sleepers(job, 2)]
    run = world.popen("tm", "run", "--job", job, "--grace", 600, "sh", "-c", STUBBORN)
    faults.await_sleepers(job, 6)
    run.kill()
    run.communicate()
    until(lambda: [each["pid"] for each in faults.processes(world, job)] == submitted)


def test_a_frozen_client_loses_no_output_and_holds_up_no_other(world):
    job = world.up("-N", 2, "--host-timeout", HOST_TIMEOUT)
    run = world.popen("tm", "run", "--job", job, "head", "-c", "20000000", "/dev/zero")
    first = os.read(run.stdout.fileno(), 1)
    with faults.frozen(run.pid):
        world.tm("run", "--job", job, "sleep", HOST_TIMEOUT)
    rest, err = run.communicate(timeout=PATIENCE)
    assert (run.returncode, err, len(first) + len(rest)) == (0, "", 40_000_000)


def test_out_of_descriptors_tasks_fail_and_the_job_stays_in_hand(world):
    job = world.sh("ulimit -n 128; tm up -N 2").stdout.strip()
    with tm.connect(job) as joined, contextlib.ExitStack() as onlookers:
        launch = joined.spawn(["sleep", "999"], tasks=200)
        until(lambda: all(t["pid"] or t["returncode"] for t in joined.status()["tasks"]))
        for _ in range(5):
            onlookers.enter_context(tm.connect(job))
        started = len(faults.processes(world, job))
        assert 40 < started < 200
        world.tm("suspend", job)
        assert {each["state"] for each in faults.processes(world, job)} == {"T"}
        world.tm("resume", job)
        launch.kill()
        errors = {task.error for task in launch.wait(PATIENCE)}
        hint = "(see the limit on open files, ulimit -n)"
        assert errors == {None, f"cannot start sleep: Too many open files {hint}"}
        assert joined.run(["true"]).returncode == 0


def test_mother_superior_outlives_links_that_take_all_her_descriptors(world):
    options = "-N 60 --fanout 60 --host-timeout 1"
    refusal = world.sh(f"ulimit -n 48; tm up {options}", status=255).stderr
    assert "did not join" in refusal and "died" not in refusal


OUT_OF_PROCESSES = """
import resource, tm
with tm.start(cluster="local", nodes=2) as job:
    daemon = job.status()["hosts"][1]["pid"]
    soft, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    resource.prlimit(daemon, resource.RLIMIT_NPROC, (1, hard))
    fine, starved = job.run(["true"])
    resource.prlimit(daemon, resource.RLIMIT_NPROC, (soft, hard))
    print(fine.returncode, starved.returncode, starved.error, job.run(["true"]).returncode)
    mother = job.status()["mother"]["pid"]
    resource.prlimit(mother, resource.RLIMIT_NPROC, (1, hard))
    try:
        job.grow(nodes=1)
    except tm.TMError as error:
        print(error)
    resource.prlimit(mother, resource.RLIMIT_NPROC, (soft, hard))
    print(job.grow(nodes=1))
"""


def test_out_of_processes_tasks_and_growths_fail_and_the_job_goes_on(world):
    become = ()
    if os.geteuid() == 0:  # The limit does not bind root.
        become = as_user(NOBODY)
        for folder in (world.home.parent, world.temporary):
            os.chown(folder, NOBODY, NOBODY)
    said = world.run(*become, sys.executable, "-c", OUT_OF_PROCESSES, cwd="/").stdout
    hint = "(see the limit on processes, ulimit -u)"
    starved, refused, grown = said.splitlines()
    assert starved == f"0 126 cannot start true: Resource temporarily unavailable {hint} 0"
    assert "ulimit -u" in refused and grown == "['node2']"


def test_a_log_that_cannot_grow_is_reported_and_the_job_goes_on(world):
    submit = "ulimit -f 100; tm submit head -c 5000000 /dev/zero"
    job = world.sh(submit).stdout.strip()
    assert "could not be stored (File too large)" in world.tm("wait", job, status=255).stderr
    logs = world.tm("logs", job, stdout=subprocess.DEVNULL, status=255)
    assert "bytes of the log could not be stored" in logs.stderr
    assert "bytes of the log could not be stored" in world.tm("list").stderr


@pytest.mark.parametrize("limit", [6, 12, 16, 20])
def test_a_limit_on_open_files_too_low_for_any_job_is_named(world, limit):
    [line] = world.sh(f"ulimit -n {limit}; tm run -N 8 true", status=255).stderr.splitlines()
    assert "ulimit -n" in line


def test_a_kept_job_that_fails_before_its_cluster_has_finished_starting_is_not_made(world):
    # The hosts' failures and the end of the cluster's start reach mother superior in a race.
    for _ in range(4):
        result = world.tm("up", "-N", 2, "--sister", "/bin/false", status=255)
        assert result.stdout == "" and "no host could start" in result.stderr
