"""What clients ask of mother superior, the news that she sends meanwhile, and the results."""

from __future__ import annotations

from tm._wire.families import Answer, News, Question, Result
from tm._wire.launch import (
    Command,
    Deal,
    GpuRun,
    Leftovers,
    Need,
    PagedOut,
    Propagated,
    Range,
    Rules,
    Span,
    Window,
)
from tm._wire.schema import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


class JobSettings(Record):
    id: str
    name: str | None
    cluster: str
    started: float
    names: Sequence[str]
    slots: Sequence[int]
    host_timeout: float
    # Whether `--export` defaults to `all`.
    exports: bool
    # Where mother superior runs.
    mother_host: str = ""
    mother_pid: int = 0
    # Whether another mother superior will take over if this one goes.
    is_kept: bool = False
    # Empty unless the allocation has GPUs for each task.
    gpu_runs: Sequence[GpuRun] = ()
    # The hosts that take no work by design: they are still joining, are leaving, or have left.
    closed: Sequence[int] = ()
    # The interpreter on the hosts, if the job was given one.
    python: str | None = None
    # The hosts are containers, which have none of the caller's folders and no home worth guarding.
    in_containers: bool = False
    # Of the slots: see `Numbering`.
    order: Sequence[Deal] = ()
    # None unless the job is a batch system's.
    propagated: Propagated | None = None


class Number(Result, tag=70):
    value: int


class Numbers(Result, tag=71):
    values: Sequence[int]


class Text(Result, tag=72):
    value: str


# The TM calls. Those with `each` send `PartsDone` as their parts finish.


class SpawnTasks(Question, tag=73):
    """The body is a `Program`."""

    spans: Sequence[Span]
    size: int
    command: bytes
    each: bool


class AwaitTasks(Question, tag=74):
    tasks: Sequence[int]
    each: bool


class SignalTasks(Question, tag=75):
    """No `tasks` means the whole job, and has no result. Without `all_processes`, only each task's
    first process gets the signal."""

    tasks: Sequence[int] | None
    number: int
    all_processes: bool
    each: bool


class PartDone(Record):
    index: int
    value: int | None
    error: int = 0
    message: str = ""
    # What a shell would exit with for a task that could not start.
    exit_status: int = 0


class PartsDone(News, tag=76):
    parts: Sequence[PartDone]


class AllParts(Result, tag=77):
    values: Sequence[int | None]
    failures: Sequence[PartDone]


class FindSlot(Question, tag=78):
    task: int


class FindTasks(Question, tag=79):
    slot: int


class DescribeHost(Question, tag=80):
    host: int


class Publish(Question, tag=81):
    """Of the body."""

    name: bytes


class Subscribe(Question, tag=82):
    """The result's body is the value."""

    task: int
    name: bytes


class AdoptProcess(Question, tag=83):
    """`pid_namespace` is the inode of the one in which `pid` counts."""

    pid: int
    pid_namespace: int


# Launches that the client owns. They send `Printed` and `TasksEnded`.


class HostPort(Record):
    host: int
    port: int


class Leeway(Record):
    """Where else a launch may go, if other tasks are in its way."""

    # As for a launch of one task on each slot that it may use.
    slots: Sequence[Span]
    # At most so many hosts, or 0 for any number; and whether it takes every slot of each.
    hosts: int
    fills_hosts: bool
    # Each host's ranks are consecutive.
    is_block: bool
    # For torch, as in `Prepared`.
    ports: Sequence[HostPort] = ()


class RunLaunch(Question, tag=84):
    """The body is a `Program`. `command` is for the record; tm's own helpers have none."""

    spans: Sequence[Span]
    size: int
    command: bytes | None
    rules: Rules
    # For torch: a free one on rank 0's host.
    port: int = 0
    leeway: Leeway | None = None


class Moved(News, tag=182):
    """The launch has used its leeway. This comes before any other news of it."""

    spans: Sequence[Span]


class Place(Record):
    """A host that a sweep may use: all its `width` slots, or just those at `positions`."""

    host: int
    first_slot: int
    width: int
    positions: Sequence[int] = ()
    # The numbers of its slots, unless they are consecutive.
    numbers: Sequence[int] = ()


class Newcomers(Record):
    """A sweep also uses the hosts that join the job, unless their machines are `excluded`."""

    width: int | None
    excluded: Sequence[str]


class Retries(Record):
    count: int = 0
    delay: float = 0.0
    # 0 gives no host up.
    host_failures: int = 3


class RunSweep(Question, tag=85):
    """The body is a `Program` with no arguments. Sends `ItemPrinted`, `ItemsEnded` and `Warned`.

    Unless it `keeps_to_slots`, a host runs as many items that need something as fit. If no hosts
    can fit one of the `needs`, nothing starts."""

    places: Sequence[Place]
    newcomers: Newcomers | None
    keeps_to_slots: bool
    most_at_once: int | None
    needs: Sequence[Need]
    rules: Rules
    retries: Retries
    # With a job log: what its items are saved under, unless the client says `ItemsLogged`.
    log_token: int = 0


class RunPool(Question, tag=115):
    """A sweep that runs `argv` wherever there is room, until it is stopped or its workers are
    dismissed. It also sends `WorkerStarted` and `RetireWorker`, and takes `SendStdin`."""

    sweep: RunSweep
    argv: bytes


class WorkerStarted(News, tag=116):
    rank: int
    host: str


class RetireWorker(News, tag=117):
    """Its host is leaving, and waits for it to end."""

    rank: int


class ItemPrinted(News, tag=172):
    """As `Printed`, by task `index` of the item."""

    rank: int
    index: int
    stream: int
    holds_credit: bool


class ItemEnd(Record):
    """Of one attempt. An item that found no host has no `slot`, and one that never ran no times."""

    rank: int
    host: str
    slot: int | None
    status: int
    error: str | None
    started: float | None
    seconds: float | None
    max_rss: int | None
    is_retried: bool
    # Of a failed one: the end of what it wrote to its output file.
    tail: bytes = b""


class ItemsEnded(News, tag=173):
    """`window` is how many unfinished items it takes to keep the hosts busy."""

    ends: Sequence[ItemEnd]
    window: int
    running: int


class Piece(Record):
    stream: int
    data: bytes


class ItemSalvaged(News, tag=141):
    """From a new mother superior, of an item that has succeeded. The `pieces` are its output from
    `offset` on. A client that lacks what came before must not count it as done."""

    end: ItemEnd
    offset: int
    pieces: Sequence[Piece]


class Warned(News, tag=174):
    text: str


class Printed(News, tag=86):
    """Of the body. If it `holds_credit`, the task may wait until the client has `Consumed` it."""

    rank: int
    stream: int
    holds_credit: bool


class TaskEnd(Record):
    rank: int
    host: int
    slot: int
    status: int
    error: str | None
    seconds: float | None = None


class TasksEnded(News, tag=87):
    ends: Sequence[TaskEnd]


class TasksStarted(News, tag=120):
    """Of a launch that goes host by host."""

    ranks: Sequence[int]


class LostHost(Record):
    host: int
    reason: str


class FailedAttempt(Record):
    """Its first rank to fail, if one is to blame. Unless it `counts`, it uses no restart up."""

    rank: int | None
    host: str
    cause: str
    stderr: bytes
    counts: bool


class Restarting(News, tag=181):
    """The failed attempt's output has ended. Only the last attempt's tasks are `TasksEnded`."""

    failure: FailedAttempt
    spans: Sequence[Span]


class Outcome(Result, tag=88):
    status: int = 0
    # Why it was ended early: "failure", "abort", "timeout", "cancelled", "killed" or "lost". A
    # sweep may also be "refused", for the `reason`.
    ending: str | None = None
    # Why the job was ended.
    reason: str | None = None
    # The rank that ended it, and for an abort how.
    culprit: int | None = None
    abort_reason: str | None = None
    # The ranks that were still running then.
    stopped: Sequence[int] = ()
    leftovers: Sequence[Leftovers] = ()
    # The hosts that lack the directory.
    fell_back: Sequence[int] = ()
    # Of a sweep's hosts.
    lost: Sequence[LostHost] = ()
    # The need for which a sweep was refused.
    unfit: Need | None = None
    attempts: Sequence[FailedAttempt] = ()
    # Why it did not start again, although it had restarts left.
    obstacle: str | None = None
    # Of a launch with MPI: no rank has asked for the others.
    is_unjoined: bool = False


class Steering(Question):
    """About the launch that the call `launch` began. It does nothing if that has finished."""

    launch: int


class AddCommands(Steering, tag=89):
    commands: Sequence[Command]


class ItemsLogged(Steering, tag=147):
    ranks: Sequence[int]


class DismissWorkers(Steering, tag=118):
    """Ends the stdin of a pool's workers, and starts no more."""


class StopLaunch(Steering, tag=90):
    grace: float | None


class PauseLaunch(Steering, tag=91):
    paused: bool


class SignalLaunch(Steering, tag=92):
    number: int


class Consumed(Steering, tag=93):
    """The client is done with the oldest output that `holds_credit`."""


class SendStdin(Steering, tag=94):
    """Of the body, to one rank or all. The result is the `Number` of hosts that still read."""

    rank: int | None


class NameHolders(Steering, tag=95):
    """Results in the `Numbers` of the ranks that hold stdin up, or in none if all do."""


class ResizeTerminal(Steering, tag=96):
    window: Window


class PrepareLaunch(Question, tag=97):
    """Finds out what a launch needs to know of hosts: a free port on its `first_host`, for torch;
    and of the `others`, to which it may be moved, a port or their stock."""

    first_host: int | None
    others: Sequence[Range]
    takes_stock: bool


class Prepared(Result, tag=98):
    port: int
    # On those of the others that answered in time.
    ports: Sequence[HostPort]


# The job


class GetStatus(Question, tag=99):
    only_running: bool


class HostStatus(Record):
    name: str
    state: str
    slots: int
    pid: int | None
    address: str | None
    parent: str | None
    reason: str | None


class TaskRow(Record):
    id: int
    rank: int
    host: int
    slot: int
    pid: int
    status: int


class TaskGroup(Record):
    command: bytes
    rows: Sequence[TaskRow]


class JobStatus(Result, tag=100):
    state: str
    hosts: Sequence[HostStatus]
    tasks: Sequence[TaskGroup]


class GetPorts(Question, tag=121): ...


class HostPorts(Record):
    """Where a live sister listens, and whether another host has connected to it there."""

    host: int
    addresses: Sequence[str]
    was_dialled: bool


class Ports(Result, tag=122):
    hosts: Sequence[HostPorts]


class GetProcesses(Question, tag=101):
    """Sends `HostsAnswered`. The result is the `Numbers` of the hosts that were lost."""

    task: int | None


class HostsAnswered(News, tag=102):
    answers: Sequence[Answer]
    # Of the tasks that they name.
    tasks: Sequence[TaskRow]


class TerminateTask(Question, tag=103):
    """Sends `KillIn`, and results in an `Outcome`."""

    task: int
    grace: float | None


class KillIn(News, tag=104):
    seconds: float


class SuspendJob(Question, tag=105):
    warning_time: float
    page_out: bool


class Suspension(Result, tag=106):
    leftovers: Sequence[Leftovers]
    paged_out: Sequence[PagedOut]


class ResumeJob(Question, tag=107): ...


class EndJob(Question, tag=108):
    """Sends `KillIn`."""

    state: str
    exit_status: int
    reason: str | None
    grace: float | None


class AwaitEnd(Question, tag=109): ...


class JobEnd(Result, tag=110):
    state: str
    exit_status: int
    reason: str | None
    leftovers: Sequence[Leftovers] = ()


class GrowJob(Question, tag=153):
    """The body is a dict of the `Where` fields that choose hosts. Sends `Waiting`, and results in
    `Grown`. Only a process inside an allocation can start sisters there: for that the result is
    the growth's `Number`, with the whole `Where` as its body, and `AddAllocation` follows."""

    # The cluster type of the allocation that the caller is in.
    allocation: str | None


class Waiting(News, tag=157):
    reason: str


class AddAllocation(Question, tag=154):
    """The body is what `tm._clusters.allocated` has printed. Results in `Grown`."""

    growth: int


class Refusal(Record):
    name: str
    reason: str


class Grown(Result, tag=155):
    joined: Sequence[int]
    failures: Sequence[Refusal]
    remarks: Sequence[str]


class ShrinkJob(Question, tag=156):
    """Results in an `Outcome`, with what was left on the hosts."""

    hosts: Sequence[int]
    now: bool


class ReadLog(Question, tag=111):
    """For a task that cannot see the record. `reader` is any number that no other reader has."""

    reader: int
    follow: bool


class LogEntry(Record):
    task: int
    rank: int
    host: str
    stream: int
    data: bytes


class LogPart(Result, tag=112):
    """No entries means the end."""

    entries: Sequence[LogEntry]
    error: str | None


class CatchUp(Question, tag=140):
    """Results in the `Text` of the state that the job is in, or is ending in, once that is in the
    record. A new mother superior first waits a while for the hosts to settle."""


class GetCounters(Question, tag=113): ...


class Counters(Result, tag=114):
    """Frames by tag, and what became of their bodies."""

    sent: Sequence[int]
    received: Sequence[int]
    bodies_copied: int
    body_bytes_sent: int
