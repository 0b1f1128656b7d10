"""Mother superior crashes, in a simulated network. TM_SIMULATED_FAULTS is how many faults the
storms have in all."""

import os
from functools import partial

import pytest

from tests.simulation.kept import KeptTrial
from tests.simulation.trial import MEMORY_LIMIT
from tm._wire.launch import STDOUT, Rules
from tm._wire.orders import Exited, Output
from tm._wire.status import RUNNING, SIGNALLED

FAULTS_PER_STORM = 10
STORMS = int(os.environ.get("TM_SIMULATED_FAULTS", 300)) // FAULTS_PER_STORM
KINDS = ["crash", "crash", "crash", "stall", "reset", "kill", "partition"]


def test_she_may_crash_at_every_step_of_a_launch():
    for steps in range(10_000):
        trial = KeptTrial(0, 4, 2)
        trial.submit()
        trial.world.run(trial.world.now + 5)
        trial.spawn()
        for _ in range(steps):
            trial.world.step()
        is_past = bool(trial.results) and not any(len(tasks) > 1 for tasks in trial.live.values())
        trial.crash(0.2)
        trial.check()
        if is_past:
            break
    assert 50 < steps < 9_999


def test_she_may_crash_at_every_step_of_a_takeover():
    for steps in range(10_000):
        trial = KeptTrial(1, 3, 2)
        trial.submit()
        trial.spawn()
        trial.world.run(trial.world.now + 0.1)
        trial.crash(0.1)
        while not trial.term:
            trial.world.step()
        for _ in range(steps):
            trial.world.step()
        is_past = trial.assembly.recovery.is_settled and bool(trial.results)
        trial.crash(0.1)
        trial.check()
        if is_past:
            break
    assert 20 < steps < 9_999


@pytest.mark.parametrize("seed", range(STORMS))
def test_nothing_is_lost_or_doubled_in_a_storm(seed):
    trial = KeptTrial(seed, 9, [1, 2, 3, 8][seed % 4])
    trial.submit()
    trial.world.run(trial.world.now + 1)
    moments = [trial.random.uniform(0, 60) for _ in range(4)]
    for moment in moments:
        trial.world.after(moment, trial.spawn)
    for _ in range(FAULTS_PER_STORM):
        moment = trial.random.choice(moments) + trial.random.random() ** 3
        trial.world.after(moment, partial(trial.fault, trial.random.choice(KINDS)))
    trial.check()


def test_a_host_is_acknowledged_although_she_died_between_storing_and_saying_so():
    """A real host would not go on with its spool, and the takeover waits behind that."""
    trial = KeptTrial(0, 1, 2)
    trial.submit()
    trial.world.run(trial.world.now + 20)
    sister = trial.sisters[0]
    trial.job.origin.acknowledge = lambda *_: None
    for _ in range(20):
        trial.printed[1].append(data := bytes(10 * MEMORY_LIMIT))
        sister.machine.post(partial(sister.push, Output(1, STDOUT, 0), data))
    trial.world.run(trial.world.now + 1)
    trial.crash(0.1)
    trial.world.run(trial.world.now + 20)
    assert trial.assembly.recovery.is_settled and sister.burden() < 10


def test_a_task_that_was_told_to_end_is_not_blamed_after_two_takeovers():
    trial = KeptTrial(0, 2, 2)
    trial.submit()
    trial.checkpointer.submitted.rules = Rules(fail_fast=True)
    trial.job.journal.write_changes()
    trial.world.run(trial.world.now + 20)
    trial.crash(0.1)
    # As a deputy leaves them: the second has failed, and so the first was ended.
    for host, status, interrupted in [(0, SIGNALLED + 15, True), (1, 3, False)]:
        trial.live[host].clear()
        trial.sisters[host].push(Exited(1 + host, status, True, interrupted))
    trial.machines[1].freeze()
    trial.world.run(trial.world.now + 2)
    assert trial.job.table.status[1] != RUNNING and not trial.assembly.recovery.is_settled
    trial.crash(0.1)
    trial.machines[1].thaw()
    trial.world.run(trial.world.now + 20)
    assert trial.job.end_result.exit_status == 3
