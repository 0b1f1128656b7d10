"""PBS finds a job's processes by their sessions. It must stop, count, limit and signal all of tm's
tasks, though it sends `qdel`'s and `qsig`'s signals to the first host only."""

import contextlib
import os
import sys
import time

import psutil
import pytest

from tests.clusters.suite import LeavesNothing

# Writes what happens to it in NAME.HOST.log. It takes its time over TERM, and ends at NAME.go.
PROBE = """
import os, signal, sys, time
name, heeded = sys.argv[1], {signal.SIGTERM, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, heeded)
log = open(f"{name}.{os.environ['TM_HOST']}.log", "a", buffering=1)
print("up", file=log)
end = time.monotonic() + 100
while time.monotonic() < end and not os.path.exists(f"{name}.go"):
    if (heard := signal.sigtimedwait(heeded, 0.1)) and heard.si_signo in heeded:
        print(signal.Signals(heard.si_signo).name, file=log)
        if heard.si_signo == signal.SIGTERM:
            end = min(end, time.monotonic() + 3)
print("end", file=log)
"""
# Holds 100 MB for so many seconds of CPU time, and then so many more.
BURNER = """
import sys, time
held = b"x" * (100 << 20)
while time.process_time() < float(sys.argv[1]):
    pass
time.sleep(float(sys.argv[2]))
"""
ON_A_TERMINAL = """
import os, subprocess, sys
master, slave = os.openpty()
sys.exit(subprocess.run(sys.argv[1:], stdin=slave, stdout=slave, stderr=slave).returncode)
"""
BY_THE_TM_CALLS = """
import os, sys, tm
tm.tm_init()
tm.tm_spawn(sys.argv[1:], None, 1, cwd=os.getcwd())
tm.tm_obit(tm.tm_poll().value)
sys.exit(tm.tm_poll().value)
"""
OWNER = "import sys, tm; tm.connect().run(sys.argv[1:])"
STARTER = "import sys, tm; job = tm.start(); job.run(sys.argv[1:])"
TWO = ("p1.bed", "p2.bed")
TIMEOUT = ("--host-timeout", "3")


@pytest.fixture(scope="module")
def bed(openpbs_bed):
    programs = {"probe": PROBE, "burner": BURNER, "on-a-terminal": ON_A_TERMINAL}
    programs["starter"] = STARTER
    for name, text in (programs | {"by-the-tm-calls": BY_THE_TM_CALLS, "owner": OWNER}).items():
        path = openpbs_bed.folder / name
        path.write_text(f"#!{sys.executable}\n{text}")
        path.chmod(0o755)
    return openpbs_bed


@pytest.fixture
def name():
    return os.urandom(4).hex()


def logs(bed, name):
    found = sorted(bed.folder.glob(f"{name}.*.log"))
    return {path.name[len(name) + 1 : -4]: path.read_text().split() for path in found}


def await_probes(bed, name, count=2):
    bed.until(lambda: list(logs(bed, name).values()) == [["up"]] * count)


def states_of_probes(bed):
    found = []
    for process in bed.everything_running():
        with contextlib.suppress(psutil.Error):
            if process.cmdline()[1:2] == ["./probe"]:
                found.append(process.status())
    return found


def start_script(bed, script, *options):
    return bed.qsub(f"cd {bed.folder}\n{script}\n", *bed.request([1, 1]), *options)


def submit(bed, *arguments):
    """Returns tm's id, and PBS's."""
    job = bed.tm("submit", *bed.where(2), *arguments).stdout.strip()
    return job, bed.until(lambda: bed.record(job)["scheduler_id"])


@contextlib.contextmanager
def run_from_the_login_node(bed, name, *options):
    """Yields the command once its probes are up, and tm's id and PBS's."""
    with bed.popen("tm", "run", *bed.where(2), *options, "./probe", name) as client:
        await_probes(bed, name)
        job = newest_job(bed)
        yield client, job, bed.record(job)["scheduler_id"]


def newest_job(bed):
    return max(bed.jobs(), key=lambda job: job["started"])["id"]


def await_end(bed, job):
    bed.until(lambda: bed.record(job)["ended"])
    return bed.record(job)


def outlast_the_host_timeout(bed, handle, stopped, running=0):
    bed.run("qsig", "-s", "suspend", handle)
    expected = [psutil.STATUS_STOPPED] * stopped
    bed.until(lambda: [it for it in states_of_probes(bed) if it == expected[0]] == expected)
    assert len(states_of_probes(bed)) == stopped + running
    time.sleep(6)
    bed.run("qsig", "-s", "resume", handle)
    bed.until(lambda: psutil.STATUS_STOPPED not in states_of_probes(bed))


class TestSuspension(LeavesNothing):
    def test_every_kind_of_task_stops_and_none_is_lost(self, bed, name):
        handle = start_script(
            bed,
            f"""
            tm run {" ".join(TIMEOUT)} true
            tm run ./probe {name} & a=$!
            tm run -n 1 tm run ./probe {name}-nested & b=$!
            tm run -n 1 ./by-the-tm-calls ./probe {name}-called & c=$!
            job=$(tm run -n 1 printenv TM_JOBID)
            ./on-a-terminal tm attach $job -w p2.bed -- sh -c "cd $PWD; ./probe {name}-pty" & d=$!
            for each in $a $b $c $d; do wait $each; echo $?; done
            tm run printenv TM_HOST | sort
        """,
        )
        kinds = {name: 2, f"{name}-nested": 2, f"{name}-called": 1, f"{name}-pty": 1}
        for kind, count in kinds.items():
            await_probes(bed, kind, count)
        outlast_the_host_timeout(bed, handle, 6)
        bed.run("touch", *(f"{kind}.go" for kind in kinds))
        assert bed.output_of(handle).split() == ["0", "0", "0", "0", *TWO]
        assert await_end(bed, newest_job(bed))["state"] == "completed"

    def test_after_a_takeover_and_in_a_second_allocation(self, bed, name):
        with bed.up("--cluster", "pbs", "-w", "p1", "--slots", "1", *TIMEOUT) as job:
            lent = bed.lend(["p2"], f"tm grow {job} && tm wait {job}")
            bed.until(lambda: [it["state"] for it in bed.record(job)["hosts"]] == ["up", "up"])
            old = bed.record(job)["mother"]["pid"]
            bed.tm(
                "run", "--job", job, "-w", "p1.bed", "sh", "-c", f"kill -KILL {old}", status=None
            )
            bed.until(lambda: (bed.record(job)["mother"] or {}).get("pid") not in (None, old))
            with bed.popen("tm", "run", "--job", job, "./probe", name) as client:
                await_probes(bed, name)
                for handle in (bed.record(job)["scheduler_id"], lent):
                    outlast_the_host_timeout(bed, handle, 1, running=1)
                bed.run("touch", f"{name}.go")
                assert client.communicate(timeout=bed.patience) == ("", "")
                assert client.returncode == 0

    def test_a_launchs_time_limit_stands_still(self, bed, name):
        job, handle = submit(bed, "-t", "5", "./probe", name)
        await_probes(bed, name)
        bed.run("qsig", "-s", "suspend", handle)
        time.sleep(5)
        bed.run("touch", f"{name}.go")
        bed.run("qsig", "-s", "resume", handle)
        assert await_end(bed, job)["state"] == "completed"

    def test_a_run_from_the_login_node_waits(self, bed, name):
        with run_from_the_login_node(bed, name, *TIMEOUT) as (client, _, handle):
            outlast_the_host_timeout(bed, handle, 2)
            bed.run("touch", f"{name}.go")
            assert client.communicate(timeout=bed.patience) == ("", "")
            assert client.returncode == 0

    def test_tm_kill_releases_a_suspended_job(self, bed, name):
        job, handle = submit(bed, "./probe", name)
        await_probes(bed, name)
        bed.run("qsig", "-s", "suspend", handle)
        bed.until(lambda: states_of_probes(bed) == [psutil.STATUS_STOPPED] * 2)
        bed.tm("kill", job)
        assert states_of_probes(bed) == []
        assert bed.record(job)["state"] == "killed"
        bed.until(lambda: bed.attributes(handle)["job_state"] == "F")


class TestAccounting(LeavesNothing):
    def test_the_tasks_of_every_host_are_counted(self, bed):
        handle = start_script(bed, "tm run ./burner 1.2 2")
        assert bed.output_of(handle) == ""
        used = bed.attributes(handle)
        assert used["resources_used.cput"] >= "00:00:02"
        assert 200 << 10 <= int(used["resources_used.mem"].removesuffix("kb")) < 300 << 10

    def test_a_limit_on_memory_holds_on_the_second_host(self, bed):
        request = ("-l", "select=1:host=p1:mem=80mb+1:host=p2:mem=80mb")
        handle = bed.qsub(
            f"cd {bed.folder}; tm run -w p2.bed ./burner 0 25 && echo evaded", *request
        )
        output = bed.output_of(handle)
        assert "exceeded limit" in output and "evaded" not in output


class TestSignals(LeavesNothing):
    @pytest.mark.parametrize("start", ["tm run", "tm run true; ./owner", "./starter", None])
    def test_qdel_is_one_term_and_time_to_save(self, bed, name, start):
        if start:
            handle = start_script(bed, f"{start} ./probe {name}")
        else:
            _, handle = submit(bed, "./probe", name)
        await_probes(bed, name)
        bed.run("qdel", handle)
        record = await_end(bed, newest_job(bed))
        assert logs(bed, name) == {host: ["up", "SIGTERM", "end"] for host in TWO}
        assert record["state"] == "killed"
        assert "qdel" in record["reason"]

    @pytest.mark.parametrize(
        ("command", "heard"), [("qdel", ["SIGTERM", "end"]), ("qdel -W force", [])]
    )
    def test_a_run_from_the_login_node_is_killed(self, bed, name, command, heard):
        with run_from_the_login_node(bed, name) as (client, job, handle):
            bed.run(*command.split(), handle)
            client.communicate(timeout=bed.patience)
            assert client.returncode != 0
        assert await_end(bed, job)["state"] == "killed"
        assert logs(bed, name) == {host: ["up", *heard] for host in TWO}

    @pytest.mark.parametrize("is_submitted", [False, True])
    def test_usr1_comes_once_and_the_job_goes_on(self, bed, name, is_submitted):
        if is_submitted:
            _, handle = submit(bed, "./probe", name)
        else:
            # Without a script, since USR1 would end the login shell that PBS starts for one.
            line = f"cd {bed.folder}; exec tm run ./probe {name}"
            handle = bed.qsub("", *bed.request([1, 1]), "--", "/bin/sh", "-c", line)
        await_probes(bed, name)
        bed.run("qsig", "-s", "USR1", handle)
        bed.until(lambda: "SIGUSR1" in logs(bed, name)["p2.bed"])
        bed.run("touch", f"{name}.go")
        assert await_end(bed, newest_job(bed))["state"] == "completed"
        assert logs(bed, name) == {host: ["up", "SIGUSR1", "end"] for host in TWO}

    @pytest.mark.parametrize("command", ["qdel -W force", "qsig -s KILL"])
    def test_a_job_that_gets_no_warning_is_killed(self, bed, name, command):
        job, handle = submit(bed, "./probe", name)
        await_probes(bed, name)
        bed.run(*command.split(), handle)
        assert await_end(bed, job)["state"] == "killed"
        bed.tm("kill", job)

    @pytest.mark.parametrize("command", ["qdel", "qdel -W force", "qsig -s KILL"])
    def test_idle_sisters_of_a_deleted_job_have_not_completed(self, bed, name, command):
        handle = start_script(bed, f"tm run true; touch {name}; sleep 100")
        bed.until((bed.folder / name).exists)
        bed.run(*command.split(), handle)
        assert await_end(bed, newest_job(bed))["state"] == "killed"


class TestSharedSession(LeavesNothing):
    def test_a_task_is_ended_with_its_orphans_and_without_its_neighbours(self, bed, name):
        # The orphan has neither ancestors nor variables to be known by.
        script = f"(env -i TM_HOST=$TM_RANK ./probe {name} &); exec sleep 100"
        where = ("--cluster", "pbs", "-w", "p1:2")
        job = bed.tm("submit", *where, "sh", "-c", script).stdout.strip()
        await_probes(bed, name)
        first, second = (task["id"] for task in bed.record(job)["tasks"])
        bed.tm("kill", job, "--task", str(first), "--grace", "0")
        assert [each["task"] for each in bed.processes(job)] == [second, second]
        bed.tm("suspend", job)
        assert states_of_probes(bed) == [psutil.STATUS_STOPPED]
        bed.tm("kill", job, "--grace", "0")

    def test_what_has_left_the_session_ends_with_the_allocation(self, bed, name):
        script = (
            f"setsid ./probe {name} >&- 2>&- & until [ -s {name}.$TM_HOST.log ]; do sleep 0.1; done"
        )
        bed.output_of(start_script(bed, f"tm run --leave-running sh -c '{script}'"))
        bed.until(lambda: not states_of_probes(bed))
        assert logs(bed, name) == {host: ["up"] for host in TWO}

    def test_a_signal_to_a_tasks_group_reaches_nobody_else(self, bed, name):
        handle = start_script(
            bed,
            f"""
            tm run ./probe {name} &
            until [ -s {name}.p1.bed.log ] && [ -s {name}.p2.bed.log ]; do sleep 0.1; done
            for signal in TERM KILL; do tm run sh -c "kill -$signal 0" 2>/dev/null; echo $?; done
            tm run -t 0.2 sleep 100 2>/dev/null; echo $?
            touch {name}.go; wait $!; echo $?
        """,
        )
        assert bed.output_of(handle).split() == ["143", "137", "124", "0"]
        assert logs(bed, name) == {host: ["up", "end"] for host in TWO}
