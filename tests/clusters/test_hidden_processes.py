"""Under `hidepid`, /proc hides even a user's own processes if they may not be traced."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support import NOBODY, PATIENCE, is_alive, until
from tm._native import sister

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs to mount /proc")

# Only the sister and its tasks are another user, so Python need not be readable to that user.
# Root's group would be allowed to see everything.
CONFINED = f"""#!/bin/sh
exec unshare --mount sh -c 'mount -t proc -o hidepid=$0 proc /proc &&
    exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups "$@"' {{mode}} {{sister}} "$@"
"""
# For each `s` in its first argument it starts a session, and for each `f` a child. After a `d` the
# parent exits. The last process notes its pid in the second argument. With `a` it joins a job.
HIDER = r"""
#include <stdio.h>
#include <sys/prctl.h>
#include <tm.h>
#include <unistd.h>
int main(int argc, char **argv) {
    alarm(120);
    if (*argv[1] == 'a' && tm_attach(0, 0, getpid(), &(tm_task_id){0}, 0, 0)) return 1;
    prctl(PR_SET_DUMPABLE, 0);
    for (char *step = argv[1]; *step; step++) {
        if (*step == 's') setsid();
        if (*step == 'f' && fork()) return pause();
        if (*step == 'd' && fork()) return 0;
        alarm(120);
    }
    if (argc > 3) execvp(argv[3], argv + 3);
    FILE *file = fopen(argv[2], "w");
    fprintf(file, "%d\n", getpid());
    fclose(file);
    return pause();
}
"""
LIBTM = Path(sister.PATH).with_name("libtm")
AWAIT_PID = "until test -s pid; do sleep 0.01; done"
TASKS = {
    "first process": "exec ./hider - pid",
    "child": "./hider - pid & wait",
    "child in a session": "./hider s pid & wait",
    "hidden child of a hidden process": "exec ./hider f pid",
    "visible child of a hidden process": "exec ./hider fs - sh -c 'echo $$ >pid; exec sleep 120'",
    "daemon": "./hider ds pid; exec sleep 120",
    "ssh-agent": "eval $(ssh-agent -s -a agent$$); echo $SSH_AGENT_PID >pid; exec sleep 120",
}
KERNEL_TELLS_PARENTS = [int(n) for n in re.findall(r"\d+", os.uname().release)[:2]] >= [6, 13]
if KERNEL_TELLS_PARENTS:
    TASKS["hidden grandchild, each in a session"] = "exec ./hider fsfs pid"


class Host:
    def __init__(self, world, folder):
        self.world, self.folder = world, folder
        self.where = ["--sister", folder / "confined"]

    def pid(self):
        file = self.folder / "pid"
        pid = int(until(lambda: file.exists() and file.read_text()))
        file.unlink()
        return pid

    def words(self, script):
        return ["-C", self.folder, "sh", "-c", f"exec >/dev/null 2>&1; {script}"]


@pytest.fixture(params=[2, 1], ids="hidepid={}".format)
def host(request, world):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chown(folder := Path(name), NOBODY, NOBODY)
        compiler = ["cc", "-xc", "-", "-o", folder / "hider", f"-I{LIBTM}/include"]
        compiler += ["-xnone", LIBTM / "lib/libtm.a"]
        subprocess.run(compiler, input=HIDER, text=True, check=True, timeout=PATIENCE)
        (folder / "sister").write_bytes(Path(sister.PATH).read_bytes())
        script = CONFINED.format(mode=request.param, sister=folder / "sister")
        (folder / "confined").write_text(script)
        for program in ("sister", "confined"):
            (folder / program).chmod(0o755)
        yield Host(world, folder)


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def test_suspend_and_kill_reach_hidden_processes(world, host):
    job = world.up(*host.where)
    for name, script in TASKS.items():
        run = world.popen("tm", "run", "--job", job, *host.words(script))
        pid = host.pid()
        assert f" {pid} " in world.tm("ps", job).stdout or (
            name.startswith("hidden") and not KERNEL_TELLS_PARENTS
        ), name
        world.tm("suspend", job)
        until(lambda pid=pid: is_stopped(pid), name, 10)
        world.tm("resume", job)
        assert not is_stopped(pid), name
        task = max(each["id"] for each in world.record(job)["tasks"])
        world.tm("kill", job, "--task", task, "--grace", 600)
        assert not is_alive(pid), name
        run.communicate(timeout=PATIENCE)
        assert run.returncode == 143, name


def test_a_timeout_reaches_them(world, host):
    job = world.up(*host.where)
    world.tm("run", "--job", job, "-t", 1, *host.words(TASKS["ssh-agent"]), status=124)
    assert not is_alive(host.pid())


def test_the_jobs_end_reaches_them(world, host):
    result = world.tm("run", *host.where, *host.words("./hider dsfs pid; " + AWAIT_PID))
    assert "left in the background" in result.stderr
    assert not is_alive(host.pid())


@pytest.mark.parametrize("end", ["tm kill", "the sister's death"])
def test_none_outlives_its_job(world, host, end):
    job = world.tm("submit", *host.where, *host.words(TASKS["ssh-agent"])).stdout.strip()
    pid = host.pid()
    if end == "tm kill":
        world.tm("kill", job)
        assert not is_alive(pid)
    else:
        psutil.Process(until(lambda: world.record(job)["hosts"][0]["pid"])).kill()
        until(lambda: not is_alive(pid))


def test_an_adopted_process_that_hides_is_still_a_task(world, host):
    job = world.up(*host.where)
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    process = subprocess.Popen(
        ["./hider", "a", "pid"], cwd=host.folder, env={"TM_JOBID": job}, **user
    )
    try:
        host.pid()
        world.tm("kill", job)
        assert process.poll() == -15
    finally:
        process.kill()
        process.wait()


def test_a_stack_says_why_it_cannot_be_had(world, host):
    job = world.tm("submit", *host.where, *host.words(TASKS["first process"])).stdout.strip()
    host.pid()
    assert "/proc hides it" in world.tm("stack", job, status=1).stdout
