"""A file system that refuses flock(2) with errno 524, as Cray's DVS does."""

import sys

import pytest

from tests import faults

# Runs its arguments under a filter, which every descendant inherits, static ones too.
REFUSER = r"""
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_flock, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 524),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps})) return 1;
    return execvp(argv[1], argv + 1);
}
"""
# Three threads in each of three processes add to one number.
COUNTER = """
import os, time
from concurrent.futures import ThreadPoolExecutor
from tm._records import open_registry

def add(_):
    with open_registry().shared("count") as shared:
        count = int(shared.job or 0)
        time.sleep(0.001)
        shared.job = str(count + 1)
    return count + 1

for _ in range(2):
    if os.fork():
        break
with ThreadPoolExecutor(3) as pool:
    os.write(1, "".join(f"{count}\\n" for count in pool.map(add, range(12))).encode())
"""


@pytest.fixture(scope="module")
def refuser(shared_world, tmp_path_factory):
    made = tmp_path_factory.mktemp("flock") / "refuser"
    shared_world.run("cc", "-xc", "-", "-o", made, input=REFUSER)
    locking = f"import fcntl; fcntl.flock(open({str(made)!r}), fcntl.LOCK_EX)"
    quiet = f"try: exec({locking!r})\nexcept OSError as error: print(error.errno)"
    assert shared_world.run(made, sys.executable, "-c", quiet).stdout == "524\n"
    return made


def test_an_allocations_lock_keeps_processes_and_threads_apart(shared_world, refuser):
    counts = shared_world.run(refuser, sys.executable, "-c", COUNTER).stdout.split()
    assert sorted(map(int, counts)) == list(range(1, 37))


def test_a_job_is_taken_over_and_a_sweep_locks_its_files(shared_world, refuser, tmp_path):
    job = shared_world.run(refuser, "tm", "up").stdout.strip()
    faults.replace_mother(shared_world, job)
    files = ("--joblog", tmp_path / "log", "--resume", "--results", tmp_path / "results.csv")
    sweep = shared_world.run(refuser, "tm", "map", "--job", job, *files, input="echo one\n")
    assert (sweep.stdout, sweep.stderr) == ("one\n", "")
    shared_world.tm("kill", job)
