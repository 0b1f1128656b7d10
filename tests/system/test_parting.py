"""Sisters that are sent TERM, as a scheduler does to all of a job's, but never at one instant."""

import contextlib
import os
import signal
import time

import pytest

from tests import faults
from tests.support import PATIENCE, is_alive, until

# Each host is the parent of the next.
CHAIN = ("-N", 3, "--fanout", 1)
ORDERS = {"root first": (0, 1, 2), "root last": (2, 1, 0), "root between": (1, 0, 2)}
# Makes a file named after its rank when it is ready, and removes it when it has been told to end.
SAVING = """
trap 'echo saved $TM_RANK; rm "$0/$TM_RANK"; exit 3' TERM
(touch "$0/$TM_RANK"; exec sleep 999) & wait
"""
SAVED = ["saved 0", "saved 1", "saved 2"]
# Longer than a sister lingers for what it has not yet sent.
SLOW = 2.5


def sisters_once_ready(job, folder):
    until(lambda: len(list(folder.iterdir())) == 3)
    return [host["pid"] for host in faults.daemons(job).values()]


def terminate(sisters, host, folder):
    os.kill(sisters[host], signal.SIGTERM)
    until(lambda: not (folder / str(host)).exists())


def assert_all_was_heard(world, job):
    world.tm("wait", job, status=None)
    assert sorted(world.tm("logs", job).stdout.splitlines()) == SAVED
    world.assert_clean()


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize("is_prompt", [True, False], ids=["heard one by one", "heard together"])
def test_every_host_is_heard_whichever_ends_first(world, tmp_path, order, is_prompt):
    job = world.tm("submit", *CHAIN, "sh", "-c", SAVING, tmp_path).stdout.strip()
    sisters = sisters_once_ready(job, tmp_path)
    with contextlib.nullcontext() if is_prompt else faults.frozen(faults.mother(job)):
        for host in order:
            terminate(sisters, host, tmp_path)
            until(lambda host=host: not (is_prompt and is_alive(sisters[host])))
    assert_all_was_heard(world, job)


@pytest.mark.parametrize("delay", [0, SLOW], ids=["soon", "late"])
def test_hosts_that_end_without_a_parent_are_heard_once_they_have_another(world, tmp_path, delay):
    job = world.tm("submit", *CHAIN, "sh", "-c", SAVING, tmp_path).stdout.strip()
    sisters = sisters_once_ready(job, tmp_path)
    with faults.frozen(faults.mother(job)):
        os.kill(sisters[0], signal.SIGKILL)
        until(lambda: not is_alive(sisters[0]))
        for host in (1, 2):
            terminate(sisters, host, tmp_path)
        time.sleep(delay)
    world.tm("wait", job, status=255)
    assert sorted(world.tm("logs", job).stdout.splitlines()) == SAVED[1:]
    world.assert_clean()


def test_a_run_hears_hosts_whose_root_has_waited_long_for_mother_superior(world, tmp_path):
    run = world.popen("tm", "run", *CHAIN, "sh", "-c", SAVING, tmp_path)
    job = faults.only_job()
    sisters = sisters_once_ready(job, tmp_path)
    with faults.frozen(faults.mother(job)):
        terminate(sisters, 0, tmp_path)
        time.sleep(SLOW)
        for host in (1, 2):
            terminate(sisters, host, tmp_path)
    out, _ = run.communicate(timeout=PATIENCE)
    assert (sorted(out.splitlines()), run.returncode) == (SAVED, 3)


# On node1 it waits for TERM, and takes that as Lightning does. Elsewhere it waits for `go`.
GRACEFUL = """
trap 'exit 0' TERM; touch started.$TM_HOST
until [ -e go -a $TM_HOST != node1 ]; do sleep 0.02; done; echo done on $TM_HOST
"""


def terminate_node1(job, folder):
    until((folder / "started.node1").exists)
    os.kill(faults.daemons(job)["node1"]["pid"], signal.SIGTERM)


def kill_keeper_of_node1(job, folder):
    """As PBS does when a job's script ends."""
    until((folder / "started.node1").exists)
    faults.keeper_of(faults.daemons(job)["node1"]["pid"]).kill()


each_cause = pytest.mark.parametrize("part", [terminate_node1, kill_keeper_of_node1])


@each_cause
def test_a_rank_that_exits_with_0_for_it_starts_again_on_a_spare(world, tmp_path, part):
    options = ["-N", 3, "--spares", 1, "--max-restarts", 1, "-C", tmp_path, "--shell"]
    job = world.tm("submit", *options, GRACEFUL).stdout.strip()
    part(job, tmp_path)
    until((tmp_path / "started.node2").exists)
    (tmp_path / "go").touch()
    assert "rank 1 on node1: it was ended, since its daemon" in world.tm("wait", job).stderr
    assert sorted(world.tm("logs", job).stdout.splitlines()) == ["done on node0", "done on node2"]


@each_cause
@pytest.mark.parametrize("kind", [[], ["--torch", "--tasks-per-item", 1]], ids=["task", "world"])
@pytest.mark.parametrize(("retries", "status"), [(0, 143), (1, 0)])
def test_an_item_that_exits_with_0_for_it_has_failed(world, tmp_path, kind, retries, status, part):
    options = ["-N", 2, *kind, "--retries", retries, "--param", "n=1,2", "--shell"]
    sweep = world.popen("tm", "map", *options, GRACEFUL, cwd=tmp_path)
    part(faults.only_job(), tmp_path)
    (tmp_path / "go").touch()
    out, errors = sweep.communicate(timeout=PATIENCE)
    assert (out, sweep.returncode) == ("done on node0\n" * (1 + retries), status), errors


@each_cause
def test_a_sweep_sends_nothing_more_to_a_host_that_is_ending_its_tasks(world, tmp_path, part):
    script = """
        if [ $TM_HOST = node1 ] && mkdir holder 2>/dev/null; then
            trap '' TERM; touch started.node1; until [ -e last ]; do sleep 0.02; done
        elif [ $TM_HOST = node1 ]; then
            trap 'touch told; exit 1' TERM; touch second; for _ in $(seq 9999); do sleep 0.02; done
        else
            until [ -e told ]; do sleep 0.02; done; echo {n}; [ {n} != 9 ] || touch last
        fi
    """
    options = ["-N", 2, "--slots", 2, "--param", "n=1..9", "--shell"]
    sweep = world.popen("tm", "map", *options, script, cwd=tmp_path)
    until((tmp_path / "second").exists)
    part(faults.only_job(), tmp_path)
    out, errors = sweep.communicate(timeout=PATIENCE)
    assert len(out.split()) == 7, errors


def test_a_ranks_failure_does_not_cut_short_what_others_save(world, tmp_path):
    script = """
        trap 'echo told $TM_RANK; touch told.$TM_RANK' TERM; touch started.$TM_HOST
        until [ -e end.$TM_RANK ]; do sleep 0.02; done; exit 1
    """
    options = ["-N", 3, "--fail-fast", "--grace", 60, "-C", tmp_path, "--shell"]
    job = world.tm("submit", *options, script).stdout.strip()
    until(lambda: len(list(tmp_path.glob("started.*"))) == 3)
    terminate_node1(job, tmp_path)
    until(lambda: "told 1" in world.tm("logs", job).stdout)
    (tmp_path / "end.0").touch()
    until((tmp_path / "told.2").exists)
    for rank in (1, 2):
        (tmp_path / f"end.{rank}").touch()
    world.tm("wait", job, status=None)
    assert world.tm("logs", job).stdout.count("told 1") == 1
