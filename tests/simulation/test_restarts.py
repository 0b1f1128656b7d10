"""A submitted launch starts again while mother superior crashes, in a simulated network."""

from collections import Counter

import pytest

from tests.simulation.kept import KeptTrial, Recorder
from tm._wire import takeover
from tm._wire.calls import RunLaunch
from tm._wire.launch import CWD_OR_ANY, TASK_END, Options, Program, Rules
from tm._wire.orders import Exited, Parting, Started, Terminate
from tm._wire.placement import tasks_on
from tm._wire.schema import pack, unpack
from tm._wire.status import SIGNALLED

HOSTS = 3


class RestartingTrial(KeptTrial):
    """Its tasks run until they are ended."""

    def __init__(self, seed, restarts):
        self.attempt_of, self.count_of = {}, {}  # by task
        super().__init__(seed, HOSTS, 2)

        def start():
            rules = Rules(fail_fast=True, restarts=restarts)
            question = RunLaunch(self.everywhere(), HOSTS, b"train\0", rules)
            program = Program(b"train\0", b"", b"", b"", b"", CWD_OR_ANY, Options(), None)
            self.checkpointer.submitted = self.assembly.launches.submit(question, pack(program))
            self.checkpointer.is_started = True
            self.job.journal.write_changes()

        self.mother.machine.post(start)
        self.settle()

    def settle(self):
        self.world.run(self.world.now + 20)

    def start(self, sister, number, order, parts, body):
        [(index, _, _)] = tasks_on(sister.host, parts)
        task = order.base + index
        assert task not in self.host_of, "an id was used twice"
        assert {self.attempt_of[each] for each in self.running()} <= {order.base}
        self.host_of[task], self.attempt_of[task] = sister.host, order.base
        self.count_of[task] = Program.read(unpack(body)).variables
        self.live[sister.host].add(task)
        sister.push(takeover.Began(order, parts), b"train\0")
        sister.reply(number, [Started(sister.host, index, task, False)])

    def act(self, sister, number, order, parts, body):
        for part in parts if isinstance(order, Terminate) else ():
            for task in list(self.live[sister.host]):
                if any(each.first <= task < each.end for each in part.tasks):
                    self.end(sister.host, SIGNALLED + 15, is_told=True)
        super().act(sister, number, order, parts, body)

    def end(self, host, status, is_told=False):
        self.sisters[host].push(Exited(self.live[host].pop(), status, True, is_told))
        self.machines[host].post(lambda: None)  # A sister sends when it goes idle.

    def running(self):
        return [task for tasks in self.live.values() for task in tasks]

    def check_restarted(self, count):
        self.settle()
        expected = [b"TM_RESTART_COUNT=%d\0" % count] * HOSTS
        assert [self.count_of[task] for task in self.running()] == expected

    def check_completes(self, blamed):
        for host in range(HOSTS):
            self.end(host, 0)
        self.settle()
        assert self.job.end_result.state == "completed"
        assert [each.rank for each in self.disk.attempts if each.counts] == blamed
        ends = Counter(task for task, stream, _ in self.disk.log if stream == TASK_END)
        assert {task: ends[task] for task in self.host_of} == dict.fromkeys(self.host_of, 1)


@pytest.fixture(autouse=True)
def record_attempts(monkeypatch):
    def failed_attempts(self, attempts):
        self.later(lambda: setattr(self.disk, "attempts", attempts))

    monkeypatch.setattr(Recorder, "failed_attempts", failed_attempts, raising=False)


@pytest.mark.parametrize("cuts_a_link", [False, True])
def test_she_may_crash_at_every_step_of_a_restart(cuts_a_link):
    cut_off_starts = 0
    for steps in range(10_000):
        trial = RestartingTrial(0, restarts=1)
        trial.end(1, 3)
        began = trial.world.now
        for _ in range(steps):
            trial.world.step()
        is_past = trial.world.now > began + 1
        trial.crash(0.2)
        for end in list(trial.machines[-1].ends.values()) if cuts_a_link else ():
            end.reset()
        trial.check_restarted(1)
        trial.check_completes([1])
        cut_off_starts += len(trial.disk.attempts) > 1
        if is_past:
            break
    assert bool(cut_off_starts) == cuts_a_link
    assert 20 < steps < 9_999


@pytest.mark.parametrize("seed", range(30))
def test_crashes_neither_use_restarts_up_nor_give_more(seed):
    trial = RestartingTrial(seed, restarts=3)
    for count, host in enumerate([2, 0, 1], 1):
        trial.end(host, 3)
        for _ in range(3):
            trial.world.after(trial.random.random() ** 2, lambda: trial.crash(0.05))
            trial.world.after(trial.random.random() ** 2, lambda: trial.fault("reset"))
        trial.check_restarted(count)
    trial.end(0, 5)
    trial.world.after(trial.random.random() ** 3 / 10, lambda: trial.crash(0.05))
    trial.settle()
    assert trial.job.end_result.exit_status == 5
    assert [each.rank for each in trial.disk.attempts if each.counts] == [2, 0, 1, 0]


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_successor_starts_nothing_on_a_host_that_is_parting(is_checkpointed):
    trial = RestartingTrial(0, restarts=1)
    trial.sisters[2].push(Parting())
    trial.machines[2].post(lambda: None)
    if is_checkpointed:
        trial.settle()
        trial.mother.machine.post(trial.job.journal.write_changes)
        trial.settle()
    trial.crash(0.2)
    trial.settle()
    trial.end(2, SIGNALLED + 15, is_told=True)
    trial.settle()
    assert len(trial.host_of) == HOSTS and trial.job.end_result.state == "failed"
