"""What tm relies on in OpenPBS, seen without tm. With $OPENPBS set, this holds the stand-in to the
real one."""

import os
import sys

import psutil
import pytest

from tests.clusters.bed import living

# Writes to NAME.log that it is up, and then each signal that it gets.
LISTENER = """
import signal, sys
heeded = {signal.SIGTERM, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, heeded)
signal.alarm(60)
with open(f"{sys.argv[1]}.log", "w", buffering=1) as log:
    print("up", file=log)
    while True:
        print(signal.Signals(signal.sigwait(heeded)).name, file=log)
"""
BURNER = """
import sys, time
held = b"x" * (100 << 20)
while time.process_time() < float(sys.argv[1]):
    pass
time.sleep(float(sys.argv[2]))
"""
LISTENERS = ("script", "first", "second", "attached", "escaped")
START_LISTENERS = """
    pbsdsh -o -n 0 -- $PWD/listener first
    pbsdsh -o -n 1 -- $PWD/listener second
    setsid pbs_attach -j $PBS_JOBID ./listener attached &
    setsid ./listener escaped &
    exec ./listener script
"""


@pytest.fixture(scope="module")
def bed(openpbs_bed):
    for name, text in {"listener": LISTENER, "burner": BURNER}.items():
        (openpbs_bed.folder / name).write_text(f"#!{sys.executable} -IS\n{text}")
        (openpbs_bed.folder / name).chmod(0o755)
    return openpbs_bed


def listeners(bed):
    found = {}
    for process, _, command, _ in living(bed.everything_running()):
        if command.startswith(sys.executable) and "/listener " in command:
            found[command.split()[-1]] = process
    return found


def stopped(bed):
    return {name for name, it in listeners(bed).items() if it.status() == psutil.STATUS_STOPPED}


def heard(bed):
    logs = {path.stem: path.read_text().split() for path in bed.folder.glob("*.log")}
    return {name: logs[name][1:] for name in LISTENERS if logs.get(name)}


@pytest.fixture
def job(bed):
    job = bed.qsub(START_LISTENERS, *bed.request([1, 1]))
    bed.until(lambda: len(heard(bed)) == len(LISTENERS))
    yield job
    bed.until(lambda: not bed.queue() and listeners(bed).keys() == {"escaped"})
    listeners(bed)["escaped"].kill()
    for name in LISTENERS:
        os.unlink(bed.folder / f"{name}.log")


def test_all_its_sessions_are_suspended_and_no_other(bed, job):
    bed.run("qsig", "-s", "suspend", job)
    bed.until(lambda: stopped(bed) == {"script", "first", "second", "attached"})
    assert bed.attributes(job)["job_state"] == "S"
    bed.run("qsig", "-s", "suspend", job, status=168)
    bed.run("qsig", "-s", "resume", job)
    bed.until(lambda: bed.attributes(job)["job_state"] == "R" and not stopped(bed))
    bed.run("qdel", "-W", "force", job)
    bed.output_of(job)
    assert heard(bed) == {name: [] for name in LISTENERS}


def test_qdel_warns_the_first_host_only(bed, job):
    bed.run("qdel", job)
    bed.until(lambda: heard(bed)["attached"])
    assert len(listeners(bed)) == len(LISTENERS)
    bed.output_of(job)
    warned = {name: ["SIGTERM"] for name in ("script", "first", "attached")}
    assert heard(bed) == {"second": [], "escaped": [], **warned}
    assert bed.attributes(job)["Exit_status"] == "271"


@pytest.mark.parametrize(("name", "status"), [("USR1", "266"), ("KILL", "265")])
def test_a_signal_ends_the_login_shell_and_so_the_job(bed, job, name, status):
    bed.run("qsig", "-s", name, job)
    bed.output_of(job)
    assert bed.attributes(job)["Exit_status"] == status
    assert heard(bed)["second"] == []


def test_a_command_has_no_shell_above_it(bed):
    line = "[ $(ps -o sid= $$) = $$ ] && exit 3"
    options = ("-W", "block=true", "-j", "oe", "-o", "/dev/null")
    bed.run("qsub", *options, "--", "/bin/sh", "-c", line, status=3)


def test_what_a_task_leaves_in_its_session_is_killed(bed):
    output = bed.batch("""
        pbsdsh -n 0 -- sh -c 'sleep 50 & echo $! >left'
        for _ in $(seq 100); do ps -o s= $(cat left) | grep -q [RS] || exit; sleep 0.1; done
        echo alive
    """)
    assert output == ""


def test_usage_is_summed_over_hosts(bed):
    job = bed.qsub("pbsdsh -- $PWD/burner 1.1 2.5", *bed.request([1, 1]))
    assert bed.output_of(job) == ""
    used = bed.attributes(job)
    assert used["resources_used.cput"] == "00:00:02"
    assert 200 << 10 < int(used["resources_used.mem"].removesuffix("kb")) < 260 << 10


def test_a_host_enforces_its_chunks_memory(bed):
    request = ("-l", "select=1:host=p1:mem=500mb+1:host=p2:mem=50mb")
    output = bed.batch(f"pbsdsh -n 1 -- $PWD/burner 0 {2 * bed.patience}", options=request)
    assert "exceeded limit 51200kb" in output


def test_the_server_knows_a_host_by_its_short_name_only(bed):
    result = bed.run("pbsnodes", "p1.bed", "p2", status=None)
    assert result.stderr.split() == "Node: p1.bed, Error: Unknown node".split()
    assert result.stdout.split()[0] == "p2.bed"
