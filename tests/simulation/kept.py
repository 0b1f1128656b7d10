"""A simulated kept job: a submitted launch and a client's spawns, under any number of mothers.

The hosts' tasks print, exit and fail to start as a sister's do. The record is written some time
after it is given, and what is still on its way goes with the mother who gave it.
"""

from collections import Counter, defaultdict
from functools import partial

from bench.simulation.mother import Mother
from bench.simulation.network import Machine, World
from bench.simulation.sister import Sister
from tests.simulation.trial import MEMORY_LIMIT
from tm._mother.assembly import Assembly
from tm._mother.takeover.checkpointer import Checkpointer
from tm._mother.takeover.history import History
from tm._wire import takeover
from tm._wire.calls import RunLaunch, SpawnTasks
from tm._wire.frames import TERM_STEP, VERSION, AsClient, Call, Failed, Hello, Succeeded
from tm._wire.launch import STDOUT, TASK_END, Rules
from tm._wire.orders import AT_EXEC, Exited, Finish, NotStarted, Output, Spawn, Started
from tm._wire.placement import spans_of, tasks_on
from tm._wire.schema import unpack
from tm._wire.status import NOT_FOUND, NOT_STARTED
from tm._wire.timing import Timing

ORPHAN_TIMEOUT = 10_000
# The link of the one client, who has no machine of its own.
CLIENT = -7
PIECES = 6
SHORT_PARTITION = 2


def fate(task):
    """The status that the task ends with."""
    return NOT_STARTED + NOT_FOUND if task % 11 == 5 else task % 7


class Disk:
    def __init__(self):
        self.log = []  # task, stream, data
        self.checkpoints = []  # with the length of the log


class Recorder:
    """One mother's way to the disk."""

    def __init__(self, machine, disk):
        self.machine, self.disk, self.due = machine, disk, 0

    def later(self, write, then=None):
        def both():
            if not self.machine.dead:
                write()
                if then:
                    self.machine.call_later(self.machine.world.delay(), then)

        world = self.machine.world
        self.due = max(self.due, world.now + world.delay())
        world.at(self.due, both)

    def output(self, task, rank, host, stream, data, then):
        self.later(partial(self.disk.log.append, (task, stream, bytes(data))), then)

    def task_end(self, task, end):
        self.later(partial(self.disk.log.append, (task, TASK_END, end.status)))

    def checkpoint(self, packed, to_disk, then):
        self.later(lambda: self.disk.checkpoints.append((packed, len(self.disk.log))), then)

    def state(self, state, then):
        self.later(lambda: None, then)

    def hosts(self, hosts): ...

    def tasks(self, groups): ...


class Switched(Mother):
    """Passes what is sent to the client to `hear`."""

    def send(self, link, lane, frame, body=b""):
        if link == CLIENT:
            self.machine.call_later(self.machine.world.delay(), partial(self.hear, frame))
        else:
            super().send(link, lane, frame, body)


class KeptTrial:
    def __init__(self, seed, hosts, fanout, timeout=10, walled=()):
        self.timing = Timing(timeout)
        self.world = World(seed, 0.0002, 0.02, self.timing.heartbeat)
        self.random = self.world.random
        self.size, self.disk, self.term = hosts, Disk(), 0
        self.machines = [Machine(self.world, str(host)) for host in range(hosts)]
        self.sisters = [Sister(each, self.act, 6 * timeout, MEMORY_LIMIT) for each in self.machines]
        self.live = defaultdict(set)  # by host
        self.starts = Counter()  # by launch and host
        self.printed = defaultdict(list)  # by task
        self.host_of = {}
        self.faulty = set()
        self.calm_until = 0
        self.pending, self.results = {}, {}  # by call
        self.is_open = True  # The submitted tasks run until the end.

        mother, recorder = self.new_mother()
        mother.make_job(hosts, fanout, timeout, recorder, ORPHAN_TIMEOUT)
        self.serve(Assembly(mother.job), recorder, None)
        for host in range(hosts):
            self.machines[host].is_walled = host in walled
            mother.enrol(host, has_login=bool(walled))
        mother.machine.post(lambda: None)
        self.world.run(5 + len(walled))
        assert mother.job.state == "running"

    def new_mother(self):
        self.mother = Switched(Machine(self.world, "mother"))
        self.mother.hear = self.hear
        return self.mother, Recorder(self.mother.machine, self.disk)

    def serve(self, assembly, recorder, repeats):
        self.assembly, self.job = assembly, assembly.job
        self.job.membership.is_excused = lambda: True
        # A real clock skips the time for which she stands still, and this one does not.
        assembly.switchboard._refuse_if_cut_off = lambda *_: None
        self.checkpointer = Checkpointer(self.job, recorder, lambda: self.world.now, repeats)

    def everywhere(self):
        return spans_of((host, 1, host, host, 1, None) for host in range(self.size))

    def submit(self):
        """Returns once the job can be taken over."""

        def start():
            question = RunLaunch(self.everywhere(), self.size, b"submitted\0", Rules())
            self.checkpointer.submitted = self.assembly.launches.submit(question, b"submitted")
            self.checkpointer.is_started = True
            self.job.journal.write_changes()
            self.greet()

        self.mother.machine.post(start)
        while not self.disk.checkpoints:
            self.world.step()

    # The client

    def greet(self):
        self.assembly.switchboard.on_frame(CLIENT, Hello(VERSION, AsClient(0, False, 77)), b"")
        for number in self.pending:
            self.send(number)

    def spawn(self):
        number = 1 + len(self.pending) + len(self.results)
        self.pending[number] = False
        self.mother.machine.post(partial(self.send, number, only_first=True))

    def send(self, number, only_first=False):
        if number in self.pending and not (only_first and self.pending[number]):
            question = SpawnTasks(self.everywhere(), self.size, b"spawned\0", False)
            call = Call(number, question, self.pending[number])
            self.pending[number] = True
            self.assembly.switchboard.on_frame(CLIENT, call, b"%d" % number)

    def hear(self, frame):
        assert not isinstance(frame, Failed), frame
        if isinstance(frame, Succeeded):
            del self.pending[frame.id]
            self.results[frame.id] = frame.result

    # The hosts

    def act(self, sister, number, order, parts, body):
        host = sister.host
        if isinstance(order, Spawn):
            self.start(sister, number, order, parts, bytes(body))
        elif isinstance(order, takeover.Settle):
            tasks = [takeover.LiveTask(task, task) for task in self.live[host]]
            last = max((task for task, at in self.host_of.items() if at == host), default=0)
            sister.reply(number, [takeover.Settled(host, tasks, last, [])], late=True)
        else:
            if isinstance(order, takeover.Remember):
                sister.push(takeover.Remembered(), body)
            sister.reply(number, [], late=isinstance(order, Finish))

    def start(self, sister, number, order, parts, name):
        host, [(index, _, _)] = sister.host, tasks_on(sister.host, parts)
        task = order.base + index
        assert task not in self.host_of or self.host_of[task] in self.faulty, "an id was used twice"
        self.host_of[task] = host
        self.starts[name, host] += 1
        sister.push(takeover.Began(order, parts), name + b"\0")
        if fate(task) >= NOT_STARTED:
            answers = [NotStarted(host, index, AT_EXEC, 2, "program", "")]
            sister.push(takeover.Failures(order.base, answers))
        else:
            answers = [Started(host, index, task, False)]
            self.live[host].add(task)
            self.go_on(sister, task, name == b"submitted")
        sister.reply(number, answers)

    def go_on(self, sister, task, waits):
        def step():
            if len(self.printed[task]) < PIECES:
                self.printed[task].append(
                    data := self.random.randbytes(self.random.choice([9, 2000]))
                )
                sister.push(Output(task, STDOUT, 0), data)
            elif not (waits and self.is_open):
                self.live[sister.host].remove(task)
                sister.push(Exited(task, fate(task), True, False))
                return
            self.go_on(sister, task, waits)

        is_idle = len(self.printed[task]) == PIECES and waits
        sister.machine.call_later(3 if is_idle else self.random.random() ** 4, step)

    # Faults

    def crash(self, absence=None):
        if not self.mother.machine.dead:
            self.mother.machine.kill()
            pause = self.random.choice([0.01, 0.2, 0.2, 40]) if absence is None else absence
            self.world.after(pause, self.take_over)

    def take_over(self):
        history = History(unpack(packed) for packed, _ in self.disk.checkpoints)
        since = self.disk.log[self.disk.checkpoints[-1][1] :]
        history.repeats.update((task, stream) for task, stream, _ in since)
        mother, recorder = self.new_mother()
        self.term += TERM_STEP
        clock = lambda: self.world.now  # noqa: E731
        assembly = Assembly.recover(history, self.term, mother, recorder, clock, ("", 0))
        mother.job = assembly.job
        self.serve(assembly, recorder, history.repeats)
        self.checkpointer.submitted = assembly.recovery.submitted
        self.checkpointer.is_started = True
        mother.machine.post(self.greet)

    def cut_off(self, hosts, seconds):
        for host in hosts:
            self.machines[host].move(1)
            self.world.after(seconds, partial(self.machines[host].move, 0))

    def fault(self, kind):
        machine = self.machines[host := self.random.randrange(self.size)]
        if kind == "crash":
            self.crash()
        elif kind == "stall" and not self.mother.machine.frozen:
            self.mother.machine.freeze()
            self.world.after(self.random.uniform(0, 30), self.mother.machine.thaw)
        elif kind == "reset" and machine.ends:
            self.random.choice(list(machine.ends.values())).reset()
        elif kind == "partition" and self.world.now > self.calm_until:
            # One after another would be a long one.
            self.calm_until = self.world.now + 3 * self.timing.host_timeout
            self.cut_off([host], SHORT_PARTITION)
        elif kind == "kill" and len(self.faulty) < self.size // 3:
            self.faulty.add(host)
            machine.kill()

    def check(self):
        self.world.run(self.world.now + 200)
        assert not self.pending
        self.is_open = False
        self.world.run(self.world.now + 200)
        job, lost = self.job, self.job.origin.lost
        assert job.end_result and not job.tasks.owners and not job.origin.gathers
        assert lost == self.faulty
        assert set(self.starts.values()) == {1}
        self.check_log(lost)
        for task, host in self.host_of.items():
            assert host in lost or (job.table.host[task], job.table.status[task]) == (
                host,
                fate(task),
            )
        for number, result in self.results.items():
            for host, task in enumerate(result.values):
                ran = self.starts[b"%d" % number, host]
                assert host in lost or bool(task) <= ran
                assert task or host in {failure.index for failure in result.failures}
                assert host in lost or not task or self.host_of[task] == host
        # Nothing runs that the client was told had not started.
        told = {task for result in self.results.values() for task in result.values}
        running = (task for task in self.host_of if task > self.size and fate(task) < NOT_STARTED)
        assert all(task in told or self.host_of[task] in lost for task in running)

    def check_log(self, lost):
        logged, ends = defaultdict(list), Counter()
        for task, stream, data in self.disk.log:
            if stream == TASK_END:
                ends[task] += 1
            else:
                logged[task].append(data)
        assert ends == dict.fromkeys(range(1, self.size + 1), 1)
        for task, host in self.host_of.items():
            whole = self.printed[task]
            assert logged[task] == (whole[: len(logged[task])] if host in lost else whole)
