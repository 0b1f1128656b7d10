"""What to start, and where."""

from __future__ import annotations

from tm._wire.families import Answer, Part
from tm._wire.schema import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

STDOUT = 1
STDERR = 2
# In job output, an entry on this stream says that the task has ended, and how.
TASK_END = 3

# In place of the rank that reads stdin.
NO_RANK = -1
EVERY_RANK = -2

# Where a task starts if its host lacks the directory: at home or else in /; nowhere; at home or
# else in /proc; or in a folder that the host makes for the job.
CWD_OR_ANY = 0
CWD_ONLY = 1
CWD_OR_HOME = 2
CWD_OR_NEW = 3

# GPUs are accounted in parts, of which one has this many.
WHOLE_GPU = 1000000


class Range(Record):
    """Hosts or task ids, without `end`."""

    first: int
    end: int


class Span(Record):
    """Gives each host in the range the part. A host may be in several spans."""

    first: int
    end: int
    part: Part | None = None


class Deal(Record):
    """Each host in the range, in turn, has the next `count` slots."""

    first: int
    end: int
    count: int


class Share(Part, tag=18):
    """Host `h` starts `count` tasks. The `j`th has the index `index + h*count + j` in its launch,
    and the slot `slot + h*stride + j%width * (1 + skip)`. With a `step`, tasks are dealt round that
    many hosts, and the index is `index + h + j*step`.

    That does not depend on where the span starts, so a relay cuts spans without reading them, and
    a regular launch is one span however many hosts it has.
    """

    count: int
    index: int
    slot: int
    stride: int
    width: int
    # For a share of one task: arguments and variables that it alone gets.
    argv: bytes = b""
    variables: bytes = b""
    step: int = 0
    skip: int = 0


class Window(Record):
    rows: int
    columns: int


class GpuShare(Record):
    """Positions among a host's GPUs, counted round and round. None at all means every GPU."""

    positions: Sequence[int]


class GpuRun(Record):
    """The shares of the slots from `first_slot` on. They repeat until the next run begins."""

    first_slot: int
    shares: Sequence[GpuShare]


class World(Record):
    """Of a launch whose ranks work together."""

    # Its hosts, in the order of their first ranks.
    hosts: Sequence[Range]
    # As PMI's `PMI_process_mapping`.
    mapping: str
    has_pmi1: bool
    has_pmix: bool
    pmix_name: str
    # The hosts share their CPUs, as those of `local` do.
    is_on_one_machine: bool


class Options(Record):
    """What hosts apply to a launch."""

    stdin: int = NO_RANK
    terminal: Window | None = None
    world: World | None = None
    cpus: int = 0
    gpus: int = 0
    # Each task sees the GPUs of all its host's tasks, and picks its own by local rank.
    gpus_are_pooled: bool = False
    # Narrows each list of GPUs that the scheduler has set to the share of the task's slot.
    gpu_runs: Sequence[GpuRun] = ()
    # A template. Tasks that do not have the file to themselves append to it.
    output: bytes = b""
    output_is_own: bool = False
    # A failed task's `Exited` has the end of what it wrote to that file.
    reports_tails: bool = False
    # A running task whose environment and directory to take.
    like: int = 0
    # The program is the sister's own executable.
    helper: bool = False
    leave_running: bool = False


class Limit(Record):
    """As `setrlimit` takes it, with -1 for no limit."""

    resource: int
    soft: int
    hard: int | None  # None leaves the host's.


class ProcessState(Record):
    """What a child of the caller would inherit."""

    limits: Sequence[Limit]
    umask: int
    niceness: int | None  # None leaves the host's.
    ignored_signals: Sequence[int]
    blocked_signals: Sequence[int]


class Propagated(Record):
    """What a batch system passes on from the login node."""

    limits: Sequence[int]
    niceness: bool


class Program(Record):
    """The body of a spawn.

    Lists of strings are *blocks*, in which each string ends in NUL. Among variables a later one
    replaces an earlier one, and a name without "=" removes it. In a *template* the host fills in
    {job}, {host}, {host_index}, {folder}, {task}, {task_in_hex}, {slot}, {rank}, {size},
    {local_rank} and {local_size}; and {brace} stands for "{". With a `World` there are also
    {host_rank}, {pmix_port}, {pmix_folder} and {is_crowded}, which is 1 if ranks outnumber CPUs.

    An `argv` that begins with an empty string is a line for the shell: see `strings.command`.
    """

    argv: bytes
    exported: bytes
    variables: bytes
    variable_templates: bytes
    # A leading "~" is the host's home.
    cwd: bytes
    if_cwd_missing: int
    options: Options
    state: ProcessState | None
    # A template of variables that any other source replaces. It has none of a task's own fields.
    defaults: bytes = b""


class Need(Record):
    """What each of `tasks` tasks takes of its host: CPUs, parts of GPUs, and bytes."""

    cpus: int = 0
    gpus: int = 0
    memory: int = 0
    tasks: int = 1


class Command(Record):
    """An item of a sweep. What it leaves empty is as the sweep has it."""

    rank: int
    argv: bytes
    variables: bytes = b""
    output: bytes = b""
    cwd: bytes = b""
    need: Need | None = None
    # An earlier sweep's attempt at it failed, and may have left an output file.
    has_failed_before: bool = False


class Rules(Record):
    """What mother superior enforces on a launch."""

    timeout: float | None = None
    grace: float | None = None
    fail_fast: bool = False
    needs_every_host: bool = False
    # "auto", "pmi1" or "pmix".
    mpi: str | None = None
    torch: bool = False
    # How often it may start again after a failure, and the hosts that then replace lost ones.
    restarts: int | None = None
    spares: Sequence[int] = ()
    # Tell of each task's end at once, also if it was silent and succeeded.
    promptly: bool = False
    even_if_suspended: bool = False
    # Each host starts its one task when it can, and the timeout is for that task alone.
    host_by_host: bool = False
    # With that: how many hosts may run at once, and whether a failure holds back the rest.
    window: int | None = None
    stop_on_failure: bool = False
    need: Need | None = None
    # Of a sweep: an item's ranks are dealt round its hosts.
    is_cyclic: bool = False


class Process(Record):
    """`task` is None if the process cannot be traced to one. Times are in seconds."""

    task: int | None
    pid: int
    ppid: int
    state: str
    cpu: float
    age: float
    resident: int
    locked: int
    command: str
    # It belongs to another user, so we may not signal it.
    is_foreign: bool


# Answers that mother superior passes on to clients


class Processes(Answer, tag=20):
    processes: Sequence[Process]


class Leftovers(Answer, tag=21):
    """How many processes had outlived their tasks and were ended, and those that would not end or
    stop."""

    killed: int
    stuck: Sequence[Process]


class PagedOut(Answer, tag=22):
    """In bytes. `errors` are the kernel's reasons for refusing."""

    freed: int
    resident: int
    locked: int
    errors: Sequence[int]
    had_processes: bool
    swap_total: int
    swap_free: int
