"""The TM calls. As in PBS, a process has one connection for them, made by `tm_init`."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tm._api.events import Event, Roots
from tm._api.session import Failures, Session
from tm._client import contact
from tm._client.naming import connect_as_script, default_job
from tm._errors import TM_BADINIT, TM_ENOPROC, TM_ENOTCONNECTED, TM_ENOTFOUND, TMError, UsageError
from tm._launch import checks, inheritance, strings
from tm._launch.layout import check_size
from tm._limits import MAX_PUBLISHED_BYTES
from tm._variables import PBS_VARIABLES, has_pbs_env
from tm._wire.calls import (
    AdoptProcess,
    AwaitTasks,
    DescribeHost,
    FindSlot,
    FindTasks,
    Number,
    Numbers,
    Publish,
    SignalTasks,
    SpawnTasks,
    Subscribe,
    Text,
)
from tm._wire.families import Question
from tm._wire.launch import CWD_ONLY, CWD_OR_ANY, Options, Program
from tm._wire.placement import group_entries, spans_of
from tm._wire.schema import pack

if TYPE_CHECKING:
    from tm._launch.strings import Variables, Word

NO_TASK = 0

_session: Session | None = None
_session_lock = threading.Lock()


def _forget_session() -> None:
    global _session, _session_lock
    _session, _session_lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_session)


def _current() -> Session:
    if not (session := _session):
        raise TMError("call tm_init first", TM_BADINIT)
    return session


def _job_id(job: Any) -> str:
    return default_job() if job is None else str(getattr(job, "id", job))


def tm_init(job: str | None = None) -> Roots:
    """Connects to `job`, by default the one that this process is in. In a Slurm or PBS job
    script that is the allocation's job, which it starts if need be."""
    global _session
    with _session_lock:
        if _session:
            raise TMError("tm_init has been called already", TM_BADINIT)
        is_script = job is None and not os.environ.get("TM_JOBID")
        connection = connect_as_script() if is_script else contact.connect(_job_id(job))
        _session = Session(connection)
        return Roots(connection.task, connection.parent_task, len(_session.layout.open_slots()))


def tm_finalize() -> None:
    """Forgets outstanding events and disconnects. Tasks keep running."""
    global _session
    with _session_lock:
        session, _session = _current(), None
    session.connection.close()


def tm_nodeinfo() -> list[int]:
    """The job's slots, without those of hosts that have left."""
    return _current().layout.open_slots()


def tm_atnode(tid: int) -> int:
    """The slot of a task."""
    session = _current()
    if not _is_task_id(task := checks.plain(tid)):
        raise TMError(_no_such_task(task), TM_ENOTFOUND)
    if task in session.task_slots:
        return session.task_slots[task]
    return session.connection.ask(FindSlot(task), Number).value


def tm_spawn(
    argv: Sequence[Word], envp: Variables | None, where: int, *, cwd: Word | None = None
) -> Event:
    """Starts one task on the slot `where`. The event's value is its id."""
    return _spawn(argv, envp, [checks.plain(where)], False, True, cwd, None, None)


def tm_spawn_multi(
    argv: Sequence[Word],
    envp: Variables | None,
    where: Iterable[int],
    *,
    each: bool = False,
    cwd: Word | None = None,
    extra_argv: Sequence[Sequence[Word] | None] | None = None,
    extra_env: Sequence[Variables | None] | None = None,
) -> Event:
    """Starts a task on each slot in `where`, with one message. The value lists their ids."""
    return _spawn(
        argv, envp, checks.listed("where", where), each, False, cwd, extra_argv, extra_env
    )


def _spawn(
    argv: Sequence[Word],
    envp: Variables | None,
    slots: list[Any],
    each: bool,
    single: bool,
    cwd: Word | None,
    extra_argv: Sequence[Sequence[Word] | None] | None,
    extra_env: Sequence[Variables | None] | None,
) -> Event:
    session = _current()
    command = strings.command(argv)
    check_size(len(slots))
    settings = session.connection.settings
    exports = strings.exports_by_default(settings.exports)
    if envp is not None:
        exported = strings.variables(envp)
    else:
        exported = strings.own_environment() if exports else b""
    if state := inheritance.own_state() if exports else None:
        changed = inheritance.changed_in_allocation(state)
        state = inheritance.passed_on(state, changed, settings.propagated)
    options = Options(gpu_runs=settings.gpu_runs)
    templates = PBS_VARIABLES if has_pbs_env() else b""
    directory = strings.directory(cwd), CWD_OR_ANY if cwd is None else CWD_ONLY
    body = pack(Program(command, exported, b"", templates, *directory, options, state))

    extras = _extras(len(slots), extra_argv, extra_env)
    refused: Failures = {}
    entries, layout = [], session.layout
    for index, slot in enumerate(slots):
        if (host := layout.host_of(slot)) is None:
            refused[index] = (TM_ENOTFOUND, layout.no_such_slot(slot))
        elif host in layout.closed:
            refused[index] = (TM_ENOTCONNECTED, f"{layout.names[host]} takes no new work")
        else:
            entries.append((index, host, slot, extras[index]))

    def remember(parts: list[Event]) -> None:
        session.task_slots.update(
            (p.value, slot) for p, slot in zip(parts, slots, strict=True) if p.value
        )

    spans = spans_of(group_entries(entries))
    question = SpawnTasks(spans, len(slots), command, bool(each)) if spans else None
    return session.composite(question, slots, each, single, refused, body, remember)


def _extras(
    size: int, argvs: Sequence[Any] | None, envs: Sequence[Any] | None
) -> list[tuple[bytes, bytes] | None]:
    if argvs is None and envs is None:
        return [None] * size
    argvs = [None] * size if argvs is None else checks.listed("extra_argv", argvs)
    envs = [None] * size if envs is None else checks.listed("extra_env", envs)
    if not len(argvs) == len(envs) == size:
        raise UsageError("extra_argv and extra_env need one entry for each entry of where")
    return [
        (strings.words(argv or ()), strings.variables(env or ())) if argv or env else None
        for argv, env in zip(argvs, envs, strict=True)
    ]


def _is_task_id(tid: object) -> bool:
    return type(tid) is int and 0 <= tid < 1 << 63


def _no_such_task(tid: object) -> str:
    return f"the job has no task {checks.shown(tid)}"


def _about_tasks(
    ask: Callable[[list[int]], Question], tids: Iterable[Any], each: bool, single: bool
) -> Event:
    session = _current()
    tasks = checks.listed("tids", tids)
    refused: Failures = {}
    for index, task in enumerate(tasks):
        if not _is_task_id(task):
            refused[index], tasks[index] = (TM_ENOTFOUND, _no_such_task(task)), NO_TASK
    nodes = list(map(session.task_slots.get, tasks))
    return session.composite(ask(tasks), nodes, each, single, refused)


def _obit(tids: Iterable[Any], each: bool, single: bool) -> Event:
    return _about_tasks(lambda tasks: AwaitTasks(tasks, each), tids, each, single)


def tm_obit(tid: int) -> Event:
    """Waits for a task's end. The value is its exit code, or 256 + the signal that killed it."""
    return _obit([tid], False, True)


def tm_obit_multi(tids: Iterable[int | None], *, each: bool = False) -> Event:
    """`tm_obit` for many tasks, as one composite event."""
    return _obit(tids, bool(each), False)


def _kill(tids: Iterable[Any], sig: int, each: bool, single: bool) -> Event:
    _current()
    checks.count("a signal", -1 if sig is None else sig, signal.SIGRTMAX, least=0)
    return _about_tasks(lambda tasks: SignalTasks(tasks, int(sig), True, each), tids, each, single)


def tm_kill(tid: int, sig: int) -> Event:
    """Sends a signal to all of a task's processes."""
    return _kill([tid], sig, False, True)


def tm_kill_multi(tids: Iterable[int | None], sig: int, *, each: bool = False) -> Event:
    """`tm_kill` for many tasks, as one composite event."""
    return _kill(tids, sig, bool(each), False)


def tm_taskinfo(node: int) -> Event:
    """The value lists the tasks of a slot, finished ones too."""
    session, node = _current(), checks.plain(node)
    if session.layout.host_of(node) is None:
        return session.failed(node, TM_ENOTFOUND, session.layout.no_such_slot(node))
    return session.simple(FindTasks(node), lambda got: list(got.result(Numbers).values), node)


def tm_rescinfo(node: int) -> Event:
    """The value describes a slot's host: its `uname`, a colon, and `name=value,...`."""
    session, node = _current(), checks.plain(node)
    if (host := session.layout.host_of(node)) is None:
        return session.failed(node, TM_ENOTFOUND, session.layout.no_such_slot(node))
    return session.simple(DescribeHost(host), lambda got: got.result(Text).value, node)


def tm_publish(name: str | bytes, data: bytes) -> Event:
    """Stores bytes under the calling task and `name`, until the job ends."""
    session = _current()
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise UsageError(f"published data must be bytes, not {type(data).__name__}")
    if len(data := bytes(data)) > MAX_PUBLISHED_BYTES:
        raise UsageError(f"a published value may have {MAX_PUBLISHED_BYTES >> 20} MiB")
    return session.simple(Publish(strings.encode(name, "a name")), lambda _: None, body=data)


def tm_subscribe(tid: int, name: str | bytes) -> Event:
    """The value is what a task has published as `name`. It does not wait for that."""
    session = _current()
    key = strings.encode(name, "a name")
    if not _is_task_id(task := checks.plain(tid)):
        return session.failed(None, TM_ENOTFOUND, _no_such_task(task))
    node = session.task_slots.get(task)
    return session.simple(Subscribe(task, key), lambda got: bytes(got.body), node)


def tm_attach(pid: int, job: str | None = None) -> int:
    """Makes a running process of this user a task of the job, and returns its id."""
    pid = checks.plain(pid)
    if not (isinstance(pid, int) and 0 < pid < 1 << 31):
        raise TMError(f"there is no process {checks.shown(pid)}", TM_ENOPROC)
    try:
        question = AdoptProcess(pid, os.stat("/proc/self/ns/pid").st_ino)
    except OSError as error:
        why = f"cannot adopt process {pid}: {error.filename}: {error.strerror}"
        raise TMError(why, TM_ENOTFOUND) from None
    if job is None and (session := _session):
        if session.connection.is_on_host:
            return session.connection.ask(question, Number).value
        job = session.connection.job
    connection = contact.connect_on_host(_job_id(job))
    try:
        return connection.ask(question, Number).value
    finally:
        connection.close()


def tm_poll(
    event: Event | None = None, wait: bool = True, timeout: float | str | None = None
) -> Event | None:
    """The next finished event, or `event` once it has finished; None if there is none in time."""
    session = _current()
    if event is not None and not isinstance(event, Event):
        raise UsageError(f"tm_poll takes an event, not {event!r:.60}")
    return session.poll(event, checks.seconds("the timeout", timeout) if wait else 0)
