"""Hosts of a kept job are cut off, in a simulated network. TM_SIMULATED_FAULTS scales the seeds."""

import os
from functools import partial

import pytest

from bench.simulation.mother import Mother
from bench.simulation.network import Machine
from tests.simulation.kept import SHORT_PARTITION, KeptTrial
from tests.simulation.test_restarts import RestartingTrial, record_attempts  # noqa: F401
from tm._mother.assembly import Assembly
from tm._mother.journal import NoRecord
from tm._mother.takeover.history import History
from tm._mother.tree.dismissals import DIAL_TIMEOUT, LONGEST_PAUSE
from tm._wire.calls import RunLaunch
from tm._wire.launch import CWD_OR_ANY, Options, Program, Rules
from tm._wire.placement import spans_of
from tm._wire.schema import pack, unpack

SEEDS = range(int(os.environ.get("TM_SIMULATED_FAULTS", 300)) // 10)
HOSTS = 7
WALLS = [(), range(HOSTS), (1, 4)]


class SpareTrial(RestartingTrial):
    """The last host is a spare. A rank may not start while an earlier attempt's is running."""

    def __init__(self, seed, walled, timeout=10):
        self.attempt_of, self.count_of = {}, {}
        # Hosts that cannot know that they were given up.
        self.excused = set()
        KeptTrial.__init__(self, seed, HOSTS, [1, 2, 3, 8][seed % 4], timeout, walled)

        def start():
            spans = spans_of((host, 1, host, host, 1, None) for host in range(HOSTS - 1))
            rules = Rules(fail_fast=True, restarts=1, spares=[HOSTS - 1])
            program = Program(b"train\0", b"", b"", b"", b"", CWD_OR_ANY, Options(), None)
            question = RunLaunch(spans, HOSTS - 1, b"train\0", rules)
            self.checkpointer.submitted = self.assembly.launches.submit(question, pack(program))
            self.checkpointer.is_started = True
            self.job.journal.write_changes()

        self.mother.machine.post(start)
        self.settle()

    def running(self):
        gone = {host for host, machine in enumerate(self.machines) if machine.dead} | self.excused
        return [task for host, tasks in self.live.items() if host not in gone for task in tasks]

    def wait(self, seconds):
        self.world.run(self.world.now + seconds)

    def check_count(self, count):
        expected = [b"TM_RESTART_COUNT=%d\0" % count] * (HOSTS - 1)
        assert [self.count_of[task] for task in self.running()] == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_a_short_partition_during_a_takeover_loses_nobody(seed):
    trial = SpareTrial(seed, WALLS[seed % 3], timeout=[3, 4, 5, 10, 30][seed % 5])
    chance = trial.random
    for _ in range(4):
        hosts = chance.sample(range(HOSTS), chance.choice([1, 1, 2, HOSTS]))
        trial.world.after(1 + chance.uniform(-1, 1) ** 3, partial(trial.crash, 0.05))
        trial.world.after(1, partial(trial.cut_off, hosts, SHORT_PARTITION))
        trial.wait(100)
        assert not trial.job.origin.lost
        trial.check_count(0)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rank_has_ended_before_it_starts_on_a_spare(seed):
    trial = SpareTrial(seed, WALLS[seed % 3])
    victim = trial.random.randrange(HOSTS - 1)
    can_know = trial.job.membership.parent(victim) is not None
    trial.cut_off([victim], 1000 if can_know else 17)
    trial.wait(100)
    assert trial.job.origin.lost == {victim}
    trial.check_count(1)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_orphan_that_was_given_up_is_told_by_whoever_leads_by_then(seed):
    trial = SpareTrial(seed, WALLS[seed % 3])
    victim, seconds = trial.random.randrange(HOSTS - 1), trial.random.uniform(100, 200)
    trial.excused.add(victim)
    trial.crash(1)
    trial.world.after(0.5, partial(trial.cut_off, [victim], seconds))
    for _ in range(3):
        trial.world.after(trial.random.uniform(2, seconds), partial(trial.crash, 0.05))
    trial.wait(seconds)
    assert [name for name, _ in trial.job.membership.unconfirmed()] == [f"node{victim}"]
    # One that has lost its children too can tell what has happened.
    assert trial.sisters[victim].left in (None, ("mother lost", ""))
    trial.wait(LONGEST_PAUSE / 2 + DIAL_TIMEOUT)
    assert trial.sisters[victim].left
    trial.wait(50)
    assert not trial.job.membership.unconfirmed() and trial.job.origin.lost == {victim}
    trial.check_count(1)


def test_a_root_tells_a_host_that_she_cannot_reach_herself():
    trial = SpareTrial(1, ())
    trial.crash(1)
    trial.world.after(0.5, partial(trial.cut_off, [3], 20))
    trial.wait(15)
    trial.mother.dial = lambda *_: None
    trial.wait(10)
    assert trial.sisters[3].left[0] == "dismissed"
    assert not trial.job.membership.unconfirmed()
    trial.check_count(1)


def appoint_deputy(trial):
    """On the first host, and from the checkpoints as they are now."""
    history = History(unpack(packed) for packed, _ in trial.disk.checkpoints)
    deputy = Mother(Machine(trial.world, "deputy"))
    deputy.machine.side = trial.machines[0].side
    arguments = (history, trial.term + 1, deputy, NoRecord(), deputy.now, ("", 0))
    deputy.job = Assembly.recover(*arguments, is_deputy=True).job
    deputy.job.origin.before_acknowledging = lambda host: None
    deputy.job.membership.on_superseded = deputy.machine.exit
    deputy.machine.post(lambda: None)
    return deputy


def test_a_rank_that_a_deputy_has_replaced_is_ended_when_the_real_one_finds_it():
    trial = SpareTrial(1, ())
    trial.crash(100)
    trial.wait(1)
    trial.excused.add(3)
    trial.cut_off([3], 99)
    deputy = appoint_deputy(trial)
    trial.wait(98)
    trial.check_count(1)
    deputy.machine.kill()
    trial.excused.clear()
    trial.wait(20)
    assert not trial.job.origin.lost
    trial.check_count(1)


def test_a_deputy_who_was_cut_off_with_the_first_host_leads_nobody_afterwards():
    trial = SpareTrial(1, range(HOSTS))
    trial.excused.add(0)
    trial.machines[0].move(1)
    trial.wait(8)
    deputy = appoint_deputy(trial)
    trial.wait(100)
    assert not deputy.job.origin.lost
    trial.crash(1000)
    for machine in (*trial.machines, deputy.machine):
        machine.is_walled = False
        machine.move(0)
    trial.wait(100)
    assert deputy.machine.dead
    trial.check_count(1)
