"""`tm.Executor` and `Job.call`."""

import asyncio
import concurrent.futures as futures
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures.process import BrokenProcessPool

import cloudpickle
import psutil
import pytest

import tm
from tests import faults
from tests.conftest import new_world
from tests.support import PATIENCE, is_alive, until


def host():
    return os.environ["TM_HOST"]


def hold(folder, name="began"):
    """Says that it runs, and goes on until the file `go` appears."""
    (folder / f"{name}.new").write_text(str(os.getpid()))
    (folder / f"{name}.new").rename(folder / name)
    while not (folder / "go").exists():
        time.sleep(0.005)
    return host()


def holder(folder, name="began"):
    until((folder / name).exists)
    return int((folder / name).read_text())


def throw(error):
    raise error


class Picky(Exception):
    def __init__(self, what, where):
        super().__init__(f"{what} at {where}")
        self.where = where


class Box:
    pass


@pytest.fixture(scope="module", autouse=True)
def by_value():
    """As if this file were the program, which spares each worker the import of pytest."""
    cloudpickle.register_pickle_by_value(module := sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(module)


@pytest.fixture(scope="class")
def job():
    with new_world(), tm.start(nodes=2) as made:
        yield made


@pytest.fixture(scope="class")
def pool(job):
    with job.executor() as made:
        yield made


class TestOnePool:
    @pytest.mark.parametrize("chunksize", [1, 7])
    def test_map_keeps_the_order(self, pool, chunksize):
        results = pool.map(pow, range(3000), [2] * 2999, chunksize=chunksize)
        assert list(results) == [n * n for n in range(2999)]

    def test_the_standard_helpers_work(self, pool):
        made, called = [pool.submit(int, f"{n}", base=16) for n in range(10, 14)], futures.Future()
        made[0].add_done_callback(lambda _: called.set_result(pool.submit(abs, -1)))
        assert sorted(each.result() for each in futures.as_completed(made)) == [16, 17, 18, 19]
        assert called.result().result() == 1

        async def in_loop():
            return await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 10)

        assert asyncio.run(in_loop()) == 1024

    def test_a_timeout_cancels_the_calls_that_wait(self, pool, tmp_path):
        results = pool.map(hold, [tmp_path] * 5, "abcde", timeout=0)
        holder(tmp_path, "a"), holder(tmp_path, "b")
        with pytest.raises(futures.TimeoutError):
            next(results)
        (tmp_path / "go").touch()
        pool.submit(int).result()
        assert sorted(each.name for each in tmp_path.iterdir()) == ["a", "b", "go"]

    def test_an_exception_comes_back_as_itself(self, pool):
        def fail():
            raise Picky("stuck", 7)

        error = pool.submit(fail).exception()
        assert (type(error), str(error), error.where) == (Picky, "stuck at 7", 7)
        assert "on node" in str(error.__cause__) and "raise Picky" in str(error.__cause__)
        assert pool.submit(open, "/no/file").exception().filename == "/no/file"
        assert pool.submit(sys.exit, 3).exception().code == 3

    def test_what_cannot_be_pickled_fails_its_own_call(self, pool):
        lock = threading.Lock()
        for call in (id, lock), (lambda: lock,), (lambda: threading.Lock(),):
            assert "cannot pickle" in str(pool.submit(*call).exception())
        error = pool.submit(lambda: throw(KeyError("why", threading.Lock()))).exception()
        assert "cannot be pickled" in str(error) and "KeyError: ('why'" in str(error)

    def test_a_missing_import_is_named(self, pool, monkeypatch):
        monkeypatch.setitem(sys.modules, "only_here", module := type(sys)("only_here"))
        error = pool.submit(lambda: module).exception()
        assert isinstance(error, ModuleNotFoundError) and error.name == "only_here"

    def test_a_function_goes_once_and_again_when_it_has_changed(self, pool, tmp_path):
        class Counted:
            def __reduce__(self):
                return eval, (f"open({str(tmp_path / 'loads')!r}, 'ab', 0).write(b'x')",)

        counted, settings = Counted(), {"rate": 1}

        def rate():
            return counted * settings["rate"]

        assert {each.result() for each in [pool.submit(rate) for _ in range(50)]} == {1}
        assert (tmp_path / "loads").read_text() in ("x", "xx")
        settings["rate"] = 2
        assert pool.submit(rate).result() == 2
        made = [pool.submit(lambda n=n % 600: n) for n in range(1200)]
        assert [each.result() for each in made] == [*range(600)] * 2

    def test_it_keeps_no_argument_or_result(self, pool):
        box = Box()
        kept = [weakref.ref(box), weakref.ref(pool.submit(lambda it: it, box).result())]
        del box
        until(lambda: gc.collect() < 0 or not any(each() for each in kept))

    def test_what_a_call_prints_comes_before_its_result(self, pool, capsys):
        for _ in range(20):
            pool.submit(lambda: [print(end="é", file=f) for f in (sys.stdout, sys.stderr)]).result()
            assert capsys.readouterr() == ("é", "é")

    def test_a_noisy_function_cannot_corrupt_the_channel(self, pool, capfd):
        def noisy(data):
            print("out", end="")
            print("err", file=sys.stderr)
            assert sys.stdin.read() == ""
            if not (child := os.fork()):
                return "the child's"
            os.waitpid(child, 0)
            subprocess.Popen("head -c 200000 /dev/zero; echo end", shell=True)
            return data

        data, seen = os.urandom(5 << 20), ["", ""]
        assert pool.submit(noisy, data).result() == data

        def has_all():
            seen[:] = map(str.__add__, seen, capfd.readouterr())
            return "end\n" in seen[0] and seen[1]

        until(has_all)
        assert seen[0].count("\0") == 200000 and "out" in seen[0] and seen[1] == "err\n"

    def test_a_death_in_a_batch_fails_one_call_and_runs_none_twice(self, pool, tmp_path):
        def note(n):
            with open(tmp_path / "ran", "a") as file:
                file.write(f"{n}\n")
            return os._exit(9) if n == 300 else n

        made = [pool.submit(note, n) for n in range(600)]
        assert [n for n, each in enumerate(made) if each.exception()] == [300]
        assert isinstance(made[300].exception(), tm.WorkerLost)
        assert "status 9" in str(made[300].exception())
        assert sorted(map(int, (tmp_path / "ran").read_text().split())) == [*range(600)]

    def test_a_slow_call_holds_up_no_other(self, pool, tmp_path):
        made = [pool.submit(lambda n: n == 300 and hold(tmp_path), n) for n in range(600)]
        slow = made.pop(300)
        assert not futures.wait(made, PATIENCE).not_done and slow.running()
        (tmp_path / "go").touch()
        assert slow.result()

    def test_an_idle_workers_death_fails_nothing(self, pool):
        for _ in range(3):
            os.kill(pool.submit(os.getpid).result(), signal.SIGKILL)
        assert list(pool.map(abs, range(4))) == [0, 1, 2, 3]


class TestOneJob:
    def test_retries(self, job, tmp_path):
        with job.executor(1, retries=1) as pool:
            future = pool.submit(hold, tmp_path)
            pid = holder(tmp_path)
            assert pid in [each["pid"] for each in job.processes()]
            os.kill(pid, signal.SIGKILL)
            (tmp_path / "go").touch()
            assert future.result()
            with pytest.raises(tm.WorkerLost, match="SIGKILL"):
                pool.submit(lambda: os.kill(os.getpid(), signal.SIGKILL)).result()

    def test_shutdown_cancels_what_waits(self, job, tmp_path):
        pool = job.executor(1)
        running, waiting = pool.submit(hold, tmp_path), pool.submit(int)
        pid = holder(tmp_path)
        pool.shutdown(wait=False, cancel_futures=True)
        assert waiting.cancelled() and not running.cancel()
        with pytest.raises(RuntimeError, match="after shutdown"):
            pool.submit(int)
        (tmp_path / "go").touch()
        pool.shutdown()
        assert running.result() and not is_alive(pid)

    @pytest.mark.parametrize(
        ("options", "words"),
        [
            ({"initializer": throw, "initargs": [KeyError(1)]}, "initializer failed.*KeyError"),
            ({"initializer": os._exit, "initargs": [4]}, "status 4 in the initializer"),
            ({"python": "/no/python"}, "/no/python.*python="),
            ({"gpus_per_task": 999}, "a worker needs 999 GPUs"),
        ],
    )
    def test_workers_that_cannot_start_break_the_pool(self, job, options, words):
        with job.executor(**options) as pool:
            for _ in range(2):
                with pytest.raises(BrokenProcessPool, match=words):
                    pool.submit(int).result()

    def test_hosts_need_only_the_same_python(self, job, tmp_path, monkeypatch):
        (bare := tmp_path / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -IS "$@"\n')
        bare.chmod(0o755)
        (tmp_path / "nearby.py").write_text("VALUE = 5")
        with monkeypatch.context() as patch:
            job.call(int, tasks=1)
            patch.setattr(sys, "path", [str(tmp_path)])
            assert job.call(lambda: __import__("nearby").VALUE, python=bare) == [5, 5]
        monkeypatch.setattr(sys, "version_info", (3, 99, 0))
        with pytest.raises(tm.TMError, match=r"is Python 3\.\d+, and the caller has 3\.99"):
            job.call(int)

    def test_call_gives_results_by_rank(self, job):
        assert job.call(host) == ["node0", "node1"]
        ranks = job.call(lambda a, b: a + os.environ[b], ["r"], {"b": "RANK"}, tasks=3, torch=True)
        assert ranks == ["r0", "r1", "r2"]

        async def later():
            async with tm.aio.connect(job.id) as joined:
                return await joined.call(socket.gethostname, torch=True)

        assert asyncio.run(later()) == [socket.gethostname()] * 2

    @pytest.mark.parametrize(
        ("fail", "kind"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: os._exit(0), tm.WorkerLost)]
    )
    def test_call_raises_the_first_failure_and_ends_the_rest(self, job, fail, kind):
        with pytest.raises(kind):
            job.call(lambda: fail() if host() == "node1" else time.sleep(999))
        assert job.processes() == []

    def test_cancelling_an_async_call_ends_its_ranks(self, job, tmp_path):
        async def cancel():
            async with tm.aio.connect(job.id) as joined:
                calling = asyncio.create_task(joined.call(hold, [tmp_path], tasks=1))
                pid = await asyncio.to_thread(holder, tmp_path)
                calling.cancel()
                await asyncio.wait([calling])
                return is_alive(pid)

        assert not asyncio.run(cancel())

    def test_bad_arguments(self, job):
        for bad in {"max_workers": 0}, {"retries": -1}, {"timeout": 1}, {"output": "x"}:
            with pytest.raises(tm.UsageError):
                job.executor(**bad)
        with pytest.raises(tm.UsageError):
            job.call("hostname")


def test_workers_get_gpus_and_leave_the_rest_to_sweeps(world, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3,4")

    def gpus(name):
        return hold(tmp_path, name) and os.environ["CUDA_VISIBLE_DEVICES"]

    with tm.start() as job:
        job.suspend()
        with job.executor(gpus_per_task=2) as pool:
            seen = pool.map(gpus, "ab")
            job.resume()
            holder(tmp_path, "a"), holder(tmp_path, "b")
            items = job.map(["echo $CUDA_VISIBLE_DEVICES"] * 3, gpus_per_task=1)
            assert [item.stdout for item in items] == [b"4\n"] * 3
            (tmp_path / "go").touch()
            assert sorted(seen) == ["0,1", "2,3"]


def test_the_pool_follows_the_jobs_hosts(world, tmp_path):
    with tm.start(nodes=1) as job, job.executor() as pool:
        first = pool.submit(hold, tmp_path, "a")
        holder(tmp_path, "a")
        job.grow(nodes=2)
        others = [pool.submit(hold, tmp_path, name) for name in "bc"]
        holder(tmp_path, "b"), holder(tmp_path, "c")
        os.kill(faults.daemons(job.id)["node0"]["pid"], signal.SIGKILL)
        assert isinstance(first.exception(), tm.WorkerLost)
        with futures.ThreadPoolExecutor() as threads:
            leaving = threads.submit(job.shrink, "node1")
            until(lambda: faults.daemons(job.id)["node1"]["state"] == "leaving")
            (tmp_path / "go").touch()
            leaving.result()
        assert {each.result() for each in others} == {"node1", "node2"}
        assert set(pool.map(lambda _: host(), range(9))) == {"node2"}


def test_no_call_of_a_lost_hosts_batch_runs_twice(world, tmp_path):
    ran = tmp_path / "ran"
    with tm.start(nodes=2) as job, job.executor() as pool:
        sisters = {name: each["pid"] for name, each in faults.daemons(job.id).items()}

        def note(number):
            with open(ran, "a") as file:
                print(number, file=file)
            if number == 2000:  # The worker goes on with its batch, and nobody hears of that.
                os.kill(sisters[host()], signal.SIGSTOP)
                (tmp_path / "stopped").symlink_to(f"{os.getpid()} {sisters[host()]}")

        made = [pool.submit(note, number) for number in range(4000)]
        until((tmp_path / "stopped").is_symlink)
        worker, sister = map(int, os.readlink(tmp_path / "stopped").split())
        until(lambda: psutil.Process(worker).status() == psutil.STATUS_SLEEPING)
        os.kill(sister, signal.SIGKILL)
        lost = {number for number, each in enumerate(made) if each.exception()}
    numbers = list(map(int, ran.read_text().split()))
    assert len(numbers) == len(set(numbers)) and set(numbers) | lost == set(range(4000))
    assert 2000 in lost and all(isinstance(made[n].exception(), tm.WorkerLost) for n in lost)


def test_a_pools_last_host_finishes_its_call_before_it_leaves(world, tmp_path):
    with tm.start(nodes=2) as job, job.executor(hosts="node1") as pool:
        running, waiting = pool.submit(hold, tmp_path), pool.submit(int)
        holder(tmp_path)
        with futures.ThreadPoolExecutor() as threads:
            threads.submit(job.shrink, "node1")
            until(lambda: faults.daemons(job.id)["node1"]["state"] == "leaving")
            (tmp_path / "go").touch()
        assert running.result() == "node1"
        assert isinstance(waiting.exception(), futures.BrokenExecutor)


def test_the_pool_outlives_mother_superior_but_not_the_job(world, tmp_path):
    with tm.connect(world.up("-N", 1)) as job, job.executor() as pool:
        running, waiting = pool.submit(hold, tmp_path), pool.submit(pow, 2, 3)
        holder(tmp_path)
        faults.replace_mother(world, job.id)
        assert isinstance(running.exception(), tm.WorkerLost) and waiting.result() == 8
        running, waiting = pool.submit(hold, tmp_path, "b"), pool.submit(int)
        holder(tmp_path, "b")
        job.kill()
        assert isinstance(running.exception(), tm.WorkerLost)
        assert isinstance(waiting.exception(), futures.BrokenExecutor)


SCRIPT = """
import functools, tm
model, cache, scale = None, {}, 1
class Point:
    def scaled(self): return scale
def load():
    global model
    model = cache["name"] = "big"
def score(n): return model, cache, n * scale
pool = tm.Executor(2, initializer=load)
for scale in 1, 2, 1:
    assert list(pool.map(score, [3] * 4)) == [("big", {"name": "big"}, 3 * scale)] * 4
    assert pool.submit(score, 1).result()[2] == scale
point = pool.submit(Point).result()
scale = 5
assert type(point) is Point and point.scaled() == 5
@functools.cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
assert pool.submit(fib, 80).result() == 23416728348467685
def nested():
    with tm.connect() as job, job.executor(1) as inner:
        return inner.submit(abs, -4).result()
assert pool.submit(nested).result() == 4
pool.submit(print, "done at exit")
"""


def test_a_scripts_globals_and_an_exit_without_shutdown(world):
    result = world.run(sys.executable, "-c", SCRIPT)
    assert (result.stdout, result.stderr) == ("done at exit\n", "")
    world.assert_clean()


@pytest.mark.parametrize(
    "line",
    [
        "with tm.Executor(1) as pool: pool.submit(work), pool.submit(work)",
        "pool = tm.Executor(1); pool.submit(work).result()",
        "tm.start().call(work)",
    ],
)
def test_ctrl_c_ends_the_calls(world, line):
    code = f"import time, tm\ndef work(): print(flush=True); time.sleep(999)\n{line}"
    with world.popen(sys.executable, "-c", code) as caller:
        caller.stdout.readline()
        until(lambda: psutil.Process(caller.pid).status() == psutil.STATUS_SLEEPING)
        caller.send_signal(signal.SIGINT)
        assert caller.wait(PATIENCE) == -signal.SIGINT
    world.assert_clean()


def test_the_defaults_of_a_process_pool_are_taken(world):
    with tm.Executor(max_workers=1, mp_context=None, max_tasks_per_child=None) as pool:
        assert pool.submit(pow, 2, 3).result() == 8
    with pytest.raises(tm.UsageError, match="max_tasks_per_child"):
        tm.Executor(1, max_tasks_per_child=5)
