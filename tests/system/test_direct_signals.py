"""Tasks that answer a TERM by exiting with 0, where their sister is not the one to send it, or is
not leaving."""

import os
import signal

from tests import faults
from tests.support import PATIENCE, is_alive, until

SAVING = """
[ -e pid ] && exec echo done
trap 'exit 0' TERM; echo $$ > new; mv new pid; while :; do sleep 0.02; done
"""


def first_task(folder):
    until((folder / "pid").exists)
    return int((folder / "pid").read_text())


def term_both(job, folder):
    """As Mesos does. The task is gone before its sister can look."""
    task, sister = first_task(folder), faults.daemons(job)["node0"]["pid"]
    with faults.frozen(sister):
        os.kill(sister, signal.SIGTERM)
        os.kill(task, signal.SIGTERM)
        until(lambda: not is_alive(task))


def test_a_rank_that_is_quicker_than_its_sister_starts_again(world, tmp_path):
    options = ["-N", 2, "--spares", 1, "--max-restarts", 1, "-C", tmp_path, "--shell"]
    job = world.tm("submit", *options, SAVING).stdout.strip()
    term_both(job, tmp_path)
    world.tm("wait", job)
    assert world.tm("logs", job).stdout == "done\n"


def test_an_item_that_is_quicker_than_its_sister_has_failed(world, tmp_path):
    sweep = world.popen("tm", "map", "-N", 2, "--param", "n=1", "--shell", SAVING, cwd=tmp_path)
    term_both(faults.only_job(), tmp_path)
    assert "its daemon was shutting down" in sweep.communicate(timeout=PATIENCE)[1]
    assert sweep.returncode == 143


def test_so_has_one_that_tm_kill_has_hit(world, tmp_path):
    sweep = world.popen("tm", "map", "-N", 1, "--param", "n=1", "--shell", SAVING, cwd=tmp_path)
    first_task(tmp_path)
    world.tm("kill", faults.only_job(), "--rank", 0, status=None)
    assert "it was sent TERM" in sweep.communicate(timeout=PATIENCE)[1]
    assert sweep.returncode == 143
