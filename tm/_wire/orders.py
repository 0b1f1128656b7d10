"""What mother superior orders hosts to do, what they answer, and what they tell her unasked."""

from __future__ import annotations

from collections.abc import Sequence

from tm._wire.families import Answer, Frame, Notice, Order, Part
from tm._wire.launch import Command, Deal, Range, Window
from tm._wire.schema import Record

# Where the start of a task failed.
AT_SETUP = 0
AT_CHDIR = 1
AT_OUTPUT = 2
AT_AFFINITY = 3
AT_EXEC = 4
AT_INTERPRETER = 5

# Why an MPI rank ends its launch.
PMI_ABORT = 0
PMI_NO_FINALIZE = 1
PMI_OVERLONG = 2
PMI_UNKNOWN = 3
PMI_NO_INIT = 4
PMIX_FAILED = 5

# Why a process cannot be adopted.
NO_SUCH_PROCESS = 0
NOT_YOURS = 1
ALREADY_OURS = 2
OTHER_NAMESPACE = 3


class NameRun(Record):
    """`count` hosts of `slots` slots. Their names count up from `number`, which is padded to
    `width` digits; with a width of 0 there is one host, and its name has no number."""

    prefix: str
    number: int
    width: int
    suffix: str
    count: int
    slots: int


class SlotThreads(Record):
    """A slot whose chunk has another number of threads than its host's first has."""

    host: int
    slot: int
    count: int


class HostSettings(Record):
    """What every sister needs to know. Each passes it on to its children."""

    # Seconds; `tm._wire.timing` explains them.
    heartbeat: float
    link_silence: float
    patience_for_parent: float
    patience_for_mother: float
    patience_adrift: float
    stopped_daemon: float
    # How long tasks have to end when the sister is sent TERM, or None if it is to take no notice.
    grace_after_term: float | None
    grace_when_alone: float
    names: Sequence[NameRun]
    # Shell patterns. Of the host's own variables, the `dropped` go unless they are `spared`; then
    # come the `added`. The `pinned` keep the host's value, or absence, whatever a caller exports.
    dropped: Sequence[str]
    spared: Sequence[str]
    added: bytes
    pinned: Sequence[str]
    variable_templates: bytes
    # How long a kept job's sisters wait for a mother superior; 0 for a job that ends with her.
    orphan_timeout: float = 0
    # She runs on the first host, so its children cannot lose that one without losing her.
    mother_is_on_root: bool = False
    # A host asks for an acknowledgement once it remembers this many bytes.
    memory_limit: int = 0
    # A block: the command that the first host runs once it has been orphaned for that long.
    deputy: bytes = b""
    deputy_after: float = 0
    # A scheduler that sends the sister TERM sends it to the tasks too.
    term_reaches_tasks: bool = False
    # Of the node file's lines: see `Numbering`.
    order: Sequence[Deal] = ()
    # Tasks get their own PBS_TASKNUM, and their chunk's NCPUS and OMP_NUM_THREADS.
    is_under_openpbs: bool = False
    slot_threads: Sequence[SlotThreads] = ()


class Trouble(Answer, tag=23):
    """The host could not carry the order out."""

    error: int


# The tree


class Child(Record):
    host: int
    attempt: int
    label: str
    addresses: Sequence[str]
    timeout: float


class Children(Part, tag=24):
    children: Sequence[Child]


class Link(Order, tag=25):
    """Dial the `Children`, and push `Linked` or `Dropped` for each."""


class Linked(Notice, tag=26):
    child: int
    attempt: int
    pid: int
    # The IP addresses of the link's two ends.
    parent_ip: str
    child_ip: str


class Dropped(Notice, tag=27):
    """The link broke, or was never made. ETIME is silence, and EACCES a wrong key."""

    child: int
    attempt: int
    error: int


class Dismiss(Order, tag=28):
    """Without a reason, the child has been let go in order."""

    child: int
    reason: str


class Leaving(Notice, tag=29):
    """The sister was sent this signal, or with 0 has lost its keeper. Its tasks have ended."""

    signal: int


class Parting(Notice, tag=151):
    """The sister was sent TERM or has lost its keeper, and is ending its tasks. Then `Leaving`."""


class SentTerm(Notice, tag=158):
    """The sister was sent TERM, and carries on. The scheduler may be ending the job."""


class Configure(Order, tag=152):
    """The body is the `HostSettings` for this host's tasks from now on. Its links keep theirs."""


class WantsAcknowledgement(Notice, tag=30): ...


class Acknowledgement(Part, tag=31):
    pushes_received: int
    unanswered: Sequence[int]


class Acknowledge(Order, tag=32):
    """Forget what the `Acknowledgement` says has arrived."""


class LateAnswer(Notice, tag=33):
    """An answer that must not overtake what the host has pushed."""

    number: int
    answer: Answer | None


# Starting tasks


class Seat(Record):
    """The numbers that a task is told, if they do not follow from its launch."""

    rank: int
    size: int
    local_rank: int
    local_size: int


class Spawn(Order, tag=34):
    """Start the `Share`s of the body's `Program`. A task's id is `base` plus its index."""

    base: int
    size: int
    credit: int
    seat: Seat | None
    # Only in a kept job. The host gives it back in `Began`, and does not read it.
    descriptor: bytes = b""
    # The output is for the job's log, and so is kept while there is no mother superior.
    is_logged: bool = False


class Grant(Part, tag=165):
    """Of a `Spawn`: positions among the host's CPUs and GPUs, counted round and round. Its tasks
    there divide them evenly, in order. Without one, they get what `Options` asks for, from 0."""

    cpus: Sequence[int]
    gpus: Sequence[int]


class Series(Part, tag=166):
    """Of a `Spawn`: its tasks are these commands, and each starts when the last has succeeded.
    The rest are `Withdrawn` at a failure, after `patience` seconds, or before any is signalled."""

    commands: Sequence[Command]
    patience: float


class Withdrawn(Notice, tag=167):
    """These tasks of a `Series` will never start."""

    tasks: Range


class Recall(Order, tag=168):
    """Withdraw all that waits in any `Series`."""


class SetAside(Order, tag=169):
    """Rename an output file to NAME.attemptN, with the first N that is free."""

    template: bytes
    # As in the `Program` that wrote it.
    cwd: bytes
    if_cwd_missing: int


class Started(Answer, tag=35):
    index: int
    pid: int
    fell_back: bool


class NotStarted(Answer, tag=36):
    """`subject` is the directory, file or program in question."""

    index: int
    stage: int
    error: int
    subject: str
    interpreter: str


class TooFew(Answer, tag=37):
    index: int
    of_gpus: bool
    each: int
    tasks: int
    available: int


class Output(Notice, tag=38):
    """Of the push's data. `refund` is credit to return once that is consumed."""

    task: int
    stream: int
    refund: int


class Exited(Notice, tag=39):
    """`interrupted` says that it was told to end before it had. `started` is by the host's clock,
    and `max_rss` is the bytes of the largest process that it waited for, or its own."""

    task: int
    status: int
    drained: bool
    interrupted: bool
    started: float = 0.0
    seconds: float = 0.0
    max_rss: int = 0
    # Bytes of output so far.
    printed: int = 0
    has_joined_mpi: bool = False
    # See `Options.reports_tails`.
    tail: bytes = b""


class Drained(Notice, tag=40):
    """The output of a task that has exited is at its end."""

    task: int


class Refund(Record):
    task: int
    size: int


class Refunds(Part, tag=41):
    refunds: Sequence[Refund]


class Credit(Order, tag=42):
    """Of `Refunds`."""


# Input


class Feed(Order, tag=43):
    """The body is stdin, and empty at its end. Answered once every reader has taken it."""

    base: int


class StillRead(Answer, tag=44): ...


class FindHolders(Order, tag=45):
    base: int


class Holders(Answer, tag=46):
    """They are not reading their stdin."""

    ranks: Sequence[int]


class Resize(Order, tag=47):
    task: int
    window: Window


# MPI


class Fence(Order, tag=48):
    """Opens the barrier of that number, counted from 1, unless that has been done. The body has
    everyone's puts: a block of keys and values, or PMIx's data. Answered once the host's ranks have
    all reached the next barrier, or exited."""

    base: int
    barrier: int


class AtBarrier(Answer, tag=49):
    ranks: int
    puts: bytes


class Aborted(Notice, tag=50):
    task: int
    status: int
    cause: int
    detail: str


# Processes. Without a `Selection`, these orders are about the whole job.


class Selection(Part, tag=51):
    tasks: Sequence[Range]


class Signal(Order, tag=52):
    number: int
    all_processes: bool
    # One of tm's processes was sent it, so the scheduler may be sending it to the tasks as well.
    is_passed_on: bool = False


class Signalled(Answer, tag=53): ...


class Terminate(Order, tag=54):
    """TERM, grace, KILL. May answer with `Leftovers`."""

    grace: float
    # As in `Signal`.
    is_passed_on: bool = False


class Finish(Order, tag=55):
    """As `Terminate`, at the job's end, and answered behind the last output. Without `warn` the
    scheduler has sent the TERM."""

    grace: float
    warn: bool
    is_passed_on: bool = False


class Suspend(Order, tag=56):
    """May answer with `Leftovers` and `PagedOut`."""

    warning_time: float
    page_out: bool


class Resume(Order, tag=57): ...


class ListProcesses(Order, tag=58): ...


class Adopt(Order, tag=59):
    task: int
    pid: int
    pid_namespace: int


class Adopted(Answer, tag=60):
    command: bytes


class NotAdopted(Answer, tag=61):
    cause: int


# The host


class Describe(Order, tag=62): ...


class Description(Answer, tag=63):
    uname: str
    cpus: int
    memory: int


class TakeStock(Order, tag=170): ...


class Stock(Answer, tag=171):
    """What the job was given on this host."""

    cpus: int
    gpus: int
    memory: int


class FindPort(Order, tag=64): ...


class FreePort(Answer, tag=65):
    port: int


# Clients that reach mother superior through a sister


class FromClient(Notice, tag=66):
    """The push's data is the frame's body. No frame means that the client has gone."""

    link: int
    frame: Frame | None
    term: int


class ToClient(Order, tag=67):
    link: int
    frame: Frame
