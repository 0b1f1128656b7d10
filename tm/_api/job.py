"""`Job`, and the functions that give one."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tm._api.launch import Launch, Plan
from tm._api.mapping import Mapping, check_commands
from tm._client import contact, killing, lifecycle, logs, records, resizing
from tm._client.connection import Connection
from tm._client.demand import asking_for
from tm._client.naming import default_job
from tm._client.starting import NewJob
from tm._client.where import make_where, take_where_keywords
from tm._errors import TM_ENOTCONNECTED, TMError
from tm._launch.spec import Spec
from tm._output.results import RunResult, TaskResult, TaskTimeout
from tm._records import open_registry
from tm._records.header import loss
from tm._wire.launch import STDERR, STDOUT
from tm._wire.status import EXIT_TIMEOUT

if TYPE_CHECKING:
    from tm._api.functions.executor import Executor
    from tm._launch.checks import Hosts
    from tm._launch.strings import Variables, Word

T = TypeVar("T")


class Log(NamedTuple):
    """A job's log so far."""

    stdout: Any
    stderr: Any


class Job:
    """A job's hosts, ready to run programs. It is safe to share between threads."""

    def __init__(self, id: str, owned: NewJob | None = None) -> None:
        self.id = id
        self._owned = owned
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        self._closed = False
        if owned:
            atexit.register(self.close)

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _live_connection(self) -> Connection | None:
        """What `_connect` would return, if that would not have to wait."""
        connection = self._connection
        return None if self._closed or not connection or connection.failure else connection

    def _connect(self) -> Connection:
        if self._pid != os.getpid():  # A forked child joins the job, and does not own it.
            self._pid, self._lock = os.getpid(), threading.RLock()
            self._connection = self._owned = None
        with self._lock:
            if self._closed:
                raise TMError(f"job {self.id} is closed", TM_ENOTCONNECTED)
            if not self._connection or self._connection.failure:
                self._connection = contact.connect(self.id)
            return self._connection

    @property
    def hosts(self) -> list[str]:
        """The hosts' names by index, also of those that are lost or have left. If the job is still
        pending, this waits for it to start."""
        return list((self._connection or self._connect()).settings.names)

    def spawn(
        self,
        argv: Word | Iterable[Word],
        *,
        input: Any = None,
        stdin: int | str | None = None,
        capture: bool = True,
        text: bool = False,
        check: bool = False,
        **options: Any,
    ) -> Launch:
        """`run`, without the wait."""
        options |= {"input": input, "stdin": stdin, "capture": capture}
        return Launch(Plan(self._connect(), argv, text=text, check=check, **options))

    def run(
        self,
        argv: Word | Iterable[Word],
        *,
        where: Iterable[int] | None = None,
        hosts: Hosts | None = None,
        tasks: int | None = None,
        input: Any = None,
        env: Variables | None = None,
        cwd: Word | None = None,
        timeout: float | str | None = None,
        fail_fast: bool = False,
        capture: bool = True,
        text: bool = False,
        check: bool = False,
        **options: Any,
    ) -> RunResult:
        """Runs `argv` once per slot, or as the options say, and waits for every task."""
        options |= {"where": where, "hosts": hosts, "tasks": tasks, "env": env, "cwd": cwd}
        options |= {"timeout": timeout, "fail_fast": fail_fast}
        launch = self.spawn(argv, input=input, capture=capture, text=text, check=check, **options)
        try:
            return launch.wait()
        except BaseException:
            launch.kill()
            raise

    def map(self, commands: Iterable[Any], **options: Any) -> Iterator[TaskResult]:
        """Runs each command on the next free slot, and yields results as they finish.

        A command is a list of arguments, a string for the shell, or a `tm.Command`. Commands start
        as this is iterated, and closing the iterator ends those that still run.
        """
        check_commands(commands)
        with contextlib.closing(Mapping(**options)) as mapping:
            with contextlib.closing(mapping.start(self._connect(), commands)) as sweep:
                while not mapping.is_over():
                    if result := mapping.take():
                        yield result
                    else:
                        sweep.connection.wait_until(mapping.has_news)

    def call(
        self,
        function: Callable[..., T],
        args: Iterable[Any] = (),
        kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> list[T]:
        """Calls a Python function once per slot, or as `run`'s options say, and returns the
        results by rank. It raises the first failure, and ends the other ranks."""
        from tm._api.functions.calling import Calling

        calling = Calling(self._connect(), function, args, kwargs, options)
        launch = calling.start()
        try:
            return calling.results()
        except BaseException:
            launch.kill()
            raise

    def executor(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        retries: int = 0,
        **options: Any,
    ) -> Executor:
        """A `tm.Executor` with a lasting worker on each slot, or on at most `max_workers`."""
        from tm._api.functions.executor import Executor, Staffing

        plan = Staffing(max_workers, initializer, initargs, retries, options)
        return Executor._of_job(self._connect(), plan)

    def copy(
        self,
        src: Word | Iterable[Word],
        dest: Word,
        *,
        collect: bool = False,
        hosts: Hosts | None = None,
        exclude: Hosts | None = None,
        mode: int | str | None = None,
        sudo: bool = False,
    ) -> None:
        """Sends files or folders to every host, or with `collect` fetches them from each.

        `src` is a path or a list of them. Raises TaskError if that fails on any host.
        """
        from tm._client.copying import Copy

        copy = Copy(src, dest, collect, mode, sudo, hosts=hosts, exclude=exclude)
        copy.start(self._connect())
        copy.finish()

    def status(self) -> dict[str, Any]:
        """The job with its hosts and tasks, as `tm list JOB --json` prints it."""
        return records.job_status(self.id)

    def processes(self) -> list[dict[str, Any]]:
        """Every process of the job's tasks, as `tm ps --json` prints them."""
        return lifecycle.processes(self._connect())[0]

    def logs(self, *, rank: int | None = None, text: bool = False) -> Log:
        """What a detached job has logged so far, with each line whole."""
        from tm._output.lines import Lines

        streams: dict[int, list[bytes]] = {STDOUT: [], STDERR: []}
        lines = Lines(lambda stream, data: streams[stream].append(data))
        with open_registry() as registry:
            header = records.find(registry, self.id)
            for task, its_rank, _, stream, data in logs.read(registry, header, follow=False):
                if stream in streams and rank in (None, its_rank):
                    lines.add(task, stream, data)
        lines.close()
        if why := logs.why_partial(header):
            warnings.warn(f"tm: job {self.id}: {why}", stacklevel=2)
        joined = (b"".join(pieces) for pieces in streams.values())
        return Log(*(data.decode(errors="surrogateescape") if text else data for data in joined))

    def suspend(
        self, *, warn: float | str | None = None, page_out: bool = False
    ) -> list[dict[str, Any]]:
        """Stops every process. With `page_out`, returns what was freed on each host."""
        return lifecycle.suspend(self._connect(), warn, page_out)

    def resume(self) -> None:
        """Continues every process."""
        lifecycle.resume(self._connect())

    def grow(
        self,
        hosts: Hosts | None = None,
        *,
        hostfile: Word | None = None,
        nodes: int | None = None,
        slots: int | None = None,
    ) -> list[str]:
        """Adds hosts or takes lost ones back, and returns their names once they have joined.

        `nodes` means that many more. With no hosts, inside a Slurm or PBS allocation, it adds that
        allocation's. If some cannot join, it raises TMError, and the others stay.
        """
        return resizing.grow(self._connect(), hosts, hostfile, nodes, slots)

    def shrink(self, hosts: Hosts, now: bool = False) -> None:
        """Gives these hosts no new work, and returns once their tasks have ended and they have
        left. With `now`, it kills those tasks first."""
        resizing.shrink(self._connect, hosts, now)

    def kill(self, grace: float | str | None = None) -> None:
        """TERM, a grace period, KILL. Returns when every process and daemon is gone."""
        killing.kill(self.id, grace)

    def wait(self, timeout: float | str | None = None) -> int:
        """Waits for the job's end and returns its exit status, or raises TaskTimeout."""
        if not (header := lifecycle.wait(self.id, timeout)):
            raise TaskTimeout(f"job {self.id} is still running", RunResult([], EXIT_TIMEOUT))
        if missing := loss(header):
            warnings.warn(f"tm: job {self.id}: {missing}", stacklevel=2)
        return int(header["exit_status"])

    def _is_unrecorded(self) -> bool:
        with open_registry() as registry:
            return bool(records.find(registry, self.id).get("unrecorded"))

    def close(self) -> None:
        """Ends the job if `tm.start` made it. Otherwise ends only our own launches."""
        if self._pid != os.getpid():
            return
        with self._lock:
            if self._closed:
                return
            try:
                if self._owned:
                    atexit.unregister(self.close)
                    with contextlib.suppress(TMError):
                        lifecycle.complete(self._connect())
            finally:
                self._closed = True
                if self._connection:
                    self._connection.close()
                if self._owned:
                    self._owned.wait()


def start(*, name: str | None = None, **where: Any) -> Job:
    """Starts a job that ends when it is closed, or with this process. Takes the WHERE options."""
    new = NewJob(make_where(**where), attached=True, name=name)
    job = Job(new.id, new)
    try:
        job._connect()
    except BaseException:
        job.close()
        raise
    return job


def up(*, name: str | None = None, **where: Any) -> Job:
    """Starts an empty job that outlives this process. Takes the WHERE options."""
    return Job(NewJob(make_where(**where), attached=False, name=name).id)


def submit(argv: Word | Iterable[Word], *, name: str | None = None, **options: Any) -> Job:
    """Runs `argv` in a detached job of its own. Takes the WHERE and LAUNCH options."""
    where = make_where(**take_where_keywords(options))
    spec = Spec(argv, **options)
    where = asking_for(where, spec)
    return Job(
        NewJob(where, attached=False, name=name, launch=spec, bare_hosts=spec.export == "none").id
    )


def connect(job: str | None = None, *, allow_ended: bool = False) -> Job:
    """Joins a running job, by default the one that this process is in.

    With `allow_ended` it only looks the job up, so `status`, `logs` and `wait` work on any job.
    """
    job = default_job() if job is None else str(getattr(job, "id", job))
    if allow_ended:
        with open_registry() as registry:
            return Job(records.find(registry, job)["id"])
    connection = contact.connect(job)
    joined = Job(connection.job)
    joined._connection = connection
    return joined


def jobs() -> list[dict[str, Any]]:
    """Every job on record, oldest first, as `tm list --all --json` prints them."""
    found, problems = records.list_jobs()
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return found
