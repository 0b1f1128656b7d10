"""The executable by itself, with this module in mother superior's place."""

import contextlib
import os
import signal
import socket
import subprocess
from collections import deque

import psutil
import pytest

from tests.support import PATIENCE, is_alive, until
from tm._native import core, sister
from tm._version import VERSION
from tm._wire import frames, orders
from tm._wire.families import Frame
from tm._wire.launch import CWD_OR_ANY, GpuRun, GpuShare, Leftovers, Options, Program, Share, Span
from tm._wire.schema import pack

KEY = bytes(range(32))
KEY_LINE = KEY.hex() + "\n"
SETTINGS = orders.HostSettings(
    heartbeat=100,
    link_silence=1000,
    patience_for_parent=1000,
    patience_for_mother=0.01,
    patience_adrift=1000,
    stopped_daemon=1000,
    grace_after_term=PATIENCE,
    grace_when_alone=PATIENCE,
    names=[orders.NameRun("n", 9, 2, ".x", 2, 2), orders.NameRun("last", 0, 0, "", 1, 1)],
    dropped=["DROP_*"],
    spared=["DROP_NOT"],
    added=b"ADDED=host\0",
    pinned=["PIN_*"],
    variable_templates=b"TM_JOBID={job}\0TM_TASK={task}\0NAME={host}\0FOLDER={folder}\0",
)


def block(*strings):
    return b"".join(os.fsencode(each) + b"\0" for each in strings)


class Parent:
    """Links to one sister, as host 1."""

    def __init__(self, process, settings=SETTINGS, on_stdio=False):
        self.process = process
        self.core = core.Core(KEY)
        self.answer = process.stdout.readline().split()
        self._events = deque()
        self._replies = {}
        self._number = 0
        self.pushes = []
        if on_stdio:
            ends = os.dup(process.stdout.fileno()), os.dup(process.stdin.fileno())
            self.core.dial_on(*ends, self.answer[2], PATIENCE)
        else:
            self.core.dial(self.answer[3:], self.answer[2], PATIENCE)
        _, _, (self.link, error), _ = self._event()
        assert not error
        hello = frames.Hello(frames.VERSION, frames.AsParent(frames.MOTHER, 1, 1))
        self.send(hello, pack(settings))
        self.pid = Frame.read(self._event()[2]).pid
        self.send(frames.Sync(1, [frames.Stop(1, frames.MOTHER, 0)]))

    def _event(self):
        until(lambda: self._events or self._events.extend(self.core.poll(1)) or self._events)
        return self._events.popleft()

    def _receive(self):
        kind, _, value, body = self._event()
        assert kind == core.FRAME
        frame = Frame.read(value)
        if isinstance(frame, frames.Replies):
            self._replies |= {reply.number: reply.answers for reply in frame.replies}
        else:
            self.pushes += [(push.notice, push.data) for push in frame.pushes]
            if body:
                self.pushes[-1] = (self.pushes[-1][0], bytes(body))

    def send(self, frame, body=b""):
        self.core.send(self.link, frames.CONTROL, frame, body)
        self.core.flush()

    def order(self, order, part=None, body=b""):
        self._number += 1
        self.send(frames.Request(1, self._number, False, order, [Span(1, 2, part)]), body)
        return self._number

    def ask(self, order, part=None, body=b""):
        number = self.order(order, part, body)
        while number not in self._replies:
            self._receive()
        return list(self._replies[number])

    def notice(self, kind):
        while not (found := [each for each, _ in self.pushes if isinstance(each, kind)]):
            self._receive()
        return found[-1]

    def spawn(self, script, exported=(), variables=(), **options):
        """The task's id is 5."""
        self.pushes.clear()
        argv = block("sh", "-c", script)
        program = Program(
            argv,
            block(*exported),
            block(*variables),
            b"",
            b"",
            CWD_OR_ANY,
            Options(**options),
            None,
        )
        return self.ask(orders.Spawn(5, 1, 1 << 20, None), Share(1, -1, 0, 0, 1), pack(program))

    def run(self, script, **options):
        self.spawn(script, **options)
        assert self.notice(orders.Exited).status == 0
        return b"".join(data for _, data in self.pushes).decode()

    def leave(self):
        self.send(frames.Bye())
        assert self.process.wait(PATIENCE) == 0


@pytest.fixture
def start(world):
    started = []

    def start(*words, key=KEY_LINE, env=None):
        started.append(process := world.popen(sister.PATH, *words, stdin=subprocess.PIPE, env=env))
        # One that cannot start may have exited already.
        with contextlib.suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), key.encode())
        return process

    yield start
    for process in started:
        with process:
            process.terminate()


@pytest.fixture
def serve(start):
    parents = []

    def serve(*words, settings=SETTINGS, **options):
        process = start("serve", "job", "--label", "a", "--listen", "127.0.0.1", *words, **options)
        parents.append(Parent(process, settings, "--link-on-stdio" in words))
        return parents[-1]

    yield serve
    for parent in parents:
        parent.core.free()


@pytest.mark.parametrize("words", [(), ("--link-on-stdio",)])
def test_a_sister_answers_runs_a_task_and_leaves_nothing(world, serve, words):
    parent = serve(*words)
    assert parent.answer[:3] == ["@tm-answer@", VERSION, "a"]
    assert psutil.Process(parent.pid).ppid() == parent.process.pid
    assert os.getsid(parent.pid) == parent.pid
    lines = parent.run('echo $NAME $FOLDER; cat "$FOLDER/job"; ls /proc/$$/fd').split()
    assert lines[:2] == ["n10.x", f"{world.temporary}/tm-{os.geteuid()}-job-a"]
    assert lines[2:] == ["n09.x", "n09.x", "n10.x", "n10.x", "last", "0", "1", "2"]
    parent.leave()
    world.assert_clean()


def test_a_sister_that_was_never_linked_leaves_with_its_login(world, start):
    words = ("--label", "a", "--listen", "127.0.0.1", "--patience", "9999", "--link-on-stdio")
    process = start("serve", "job", *words)
    assert process.stdout.readline().startswith("@tm-answer@")
    process.stdin.close()
    assert process.wait() != 0
    world.assert_clean()


def test_a_key_from_the_environment_is_erased(serve):
    parent = serve(key="", env={"TM_BOOT_KEY": KEY.hex()})
    assert KEY.hex() not in parent.run("env")
    for pid in (parent.pid, parent.process.pid):
        assert KEY.hex() not in str(psutil.Process(pid).environ())


def test_the_layers_of_a_tasks_environment(serve):
    own = {"DROP_IT": "1", "DROP_NOT": "1", "PIN_A": "host", "PLAIN": "host", "GONE": "host"}
    shown = serve(env=own).run(
        "echo ${DROP_IT-no} $DROP_NOT $ADDED $PIN_A ${PIN_B-no} $PIN_C $PLAIN ${GONE-no} $TM_TASK",
        exported=["PIN_A=caller", "PIN_B=caller", "PLAIN=caller", "TM_TASK=99"],
        variables=["PIN_C=chosen", "GONE"],
    )
    assert shown == "no 1 host host no chosen caller no 5\n"


def test_a_slots_gpus_are_cut_from_each_list_that_the_caller_has_not_chosen(serve):
    parent = serve(env={"CUDA_VISIBLE_DEVICES": "a,b,c", "ROCR_VISIBLE_DEVICES": "4,5,6"})
    script = "echo $CUDA_VISIBLE_DEVICES $ROCR_VISIBLE_DEVICES ${ZE_AFFINITY_MASK-no}"
    runs = [GpuRun(0, [GpuShare([1, 5]), GpuShare([0])]), GpuRun(1, [GpuShare([])])]
    assert parent.run(script, gpu_runs=runs) == "b,c 5,6 no\n"
    chosen = ["ROCR_VISIBLE_DEVICES=9"]
    assert parent.run(script, gpu_runs=runs, variables=chosen) == "b,c 9 no\n"


@pytest.mark.parametrize(
    ("script", "status"), [("", 256 + signal.SIGTERM), ("trap 'exit 0' TERM;", 0)]
)
def test_an_exit_says_whether_the_task_was_cut_short(serve, script, status):
    parent = serve()
    parent.spawn(f"{script} (echo ready; exec sleep 1000) & wait")
    parent.notice(orders.Output)
    assert parent.ask(orders.Terminate(PATIENCE)) == []
    exited = parent.notice(orders.Exited)
    assert (exited.status, exited.interrupted) == (status, True)


def test_only_processes_that_outlived_their_task_count_as_leftovers(serve):
    parent = serve()
    parent.run("sleep 1000 >/dev/null 2>&1 & setsid sleep 1000 >/dev/null 2>&1 &")
    assert not parent.notice(orders.Exited).interrupted
    parent.order(orders.Finish(PATIENCE, True))
    assert parent.notice(orders.LateAnswer).answer == Leftovers(1, 2, ())


def test_a_sister_without_a_parent_ends_its_tasks_gently(world, serve, tmp_path):
    parent = serve()
    parent.spawn(f"trap 'touch {tmp_path}/saved; exit' TERM; (echo ready; exec sleep 1000) & wait")
    parent.notice(orders.Output)
    parent.send(frames.Dismissed("for a test"))
    assert parent.process.wait(PATIENCE) == 255
    assert parent.process.stderr.read() == "tm: sister a of job job: for a test\n"
    assert (tmp_path / "saved").exists()
    world.assert_clean()


def test_a_sister_can_be_told_to_take_no_notice_of_term(serve):
    parent = serve(settings=SETTINGS.replace(grace_after_term=None))
    os.kill(parent.pid, signal.SIGTERM)
    assert parent.run("echo alive") == "alive\n"
    parent.leave()


def test_a_sister_can_be_told_that_its_tasks_have_had_term_too(serve):
    parent = serve(settings=SETTINGS.replace(term_reaches_tasks=True, grace_after_term=0.2))
    parent.spawn("echo ready; exec sleep 1000")
    parent.notice(orders.Output)
    os.kill(parent.pid, signal.SIGTERM)
    assert parent.notice(orders.Exited).status == 256 + signal.SIGKILL
    parent.notice(orders.Leaving)
    parent.send(frames.Dismissed(""))
    assert parent.process.wait(PATIENCE) == 0


def test_a_malformed_program_is_refused_and_the_sister_goes_on(serve):
    parent = serve()
    (answer,) = parent.ask(orders.Spawn(5, 1, 100, None), Share(1, -1, 0, 0, 1), b"nonsense")
    assert isinstance(answer, orders.Trouble)
    assert parent.run("echo alive") == "alive\n"


def test_a_sister_that_nobody_links_to_leaves(world, start):
    process = start("serve", "job", "--label", "a", "--listen", "127.0.0.1", "--patience", "0.01")
    assert process.wait(PATIENCE) == 255
    assert "nobody linked" in process.stderr.read()
    world.assert_clean()


def test_failures_to_start_are_one_line(world, start):
    def failure(*words, **options):
        process = start("serve", "job", "--listen", "127.0.0.1", *words, **options)
        said = process.communicate(timeout=PATIENCE)[0]
        assert process.returncode == 1
        return said

    assert "@tm-failure@ a the job's key is not" in failure("--label", "a", key="1234\n")
    assert "@tm-failure@ a no key came" in failure("--label", "a", key="")
    assert "@tm-failure@ ? the variable" in failure("--label-from", "NO_SUCH_VARIABLE")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "already in use" in failure("--label", "a", "--port", port)
    world.assert_clean()
    assert world.run(sister.PATH, "serve", "job", status=2).stderr.startswith("tm-sister serve:")


def test_local_reports_a_death_and_clears_up_when_its_stdin_ends(world, start):
    process = start("local", "job", "3")
    answers = [process.stdout.readline().split() for _ in range(3)]
    assert sorted(answer[2] for answer in answers) == ["0", "1", "2"]
    keeper = psutil.Process(process.pid).children()[0]
    keeper.children()[0].kill()
    assert process.stdout.readline().endswith(" its daemon was killed by signal 9\n")
    assert not is_alive(keeper.pid)
    process.communicate(timeout=PATIENCE)
    world.assert_clean(patience=0)
