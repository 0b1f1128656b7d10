"""The LAUNCH options, checked, with all that they take from the calling process.

A `Spec` is plain data, so `tm submit` can hand one to a job that starts tomorrow.
"""

from __future__ import annotations

import os

from tm._errors import UsageError
from tm._launch import checks, inheritance, needs, strings
from tm._limits import MAX_HOSTS, MAX_SLOTS, MAX_TASKS_PER_LAUNCH
from tm._variables import PBS_VARIABLES, has_pbs_env
from tm._warnings import warn
from tm._wire.launch import (
    CWD_ONLY,
    CWD_OR_ANY,
    CWD_OR_HOME,
    CWD_OR_NEW,
    EVERY_RANK,
    NO_RANK,
    WHOLE_GPU,
    Options,
    ProcessState,
    Rules,
)
from tm._wire.schema import pack, unpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from tm._launch.strings import Variables, Word
    from tm._wire.calls import JobSettings

MPI_PROTOCOLS = ("auto", "pmi1", "pmix")
ORDERS = ("block", "cyclic")
MOST_RESTARTS = 1_000_000


class Spec:
    def __init__(
        self,
        argv: Word | Iterable[Word] | None,
        *,
        where: Iterable[int] | None = None,
        hosts: checks.Hosts | None = None,
        hostfile: Word | None = None,
        exclude: checks.Hosts | None = None,
        nodes: int | None = None,
        slots: int | None = None,
        tasks: int | None = None,
        per_host: bool = False,
        place: str | None = None,
        env: Variables | None = None,
        export: str | None = None,
        cwd: Word | None = None,
        shell: bool = False,
        bash: bool = False,
        timeout: float | str | None = None,
        fail_fast: bool = False,
        grace: float | str | None = None,
        output: Word | None = None,
        cpus_per_task: int | None = None,
        gpus_per_task: float | None = None,
        mem_per_task: int | str | None = None,
        mpi: bool = False,
        mpi_protocol: str | None = None,
        torch: bool = False,
        max_restarts: int | None = None,
        spares: int | None = None,
        leave_running: bool = False,
        pbs_env: bool = False,
    ) -> None:
        """`argv` is None for a sweep, whose commands come later."""
        self.argv = b"" if argv is None else strings.command(argv, shell or bash, bash)
        self.bash, self.torch = bool(bash), bool(torch)
        self.where = None if where is None else checks.listed("where", where)
        named = checks.host_list(hosts, hostfile)
        self.lines = named.lines() if named else []
        # Each name with its count of slots, or with None for as many as it has in the job.
        self.hosts = (
            [
                (name, n if self.lines or name in named.counted else None)
                for name, n in named.hosts()
            ]
            if named
            else None
        )
        self.port_like = named.port_like if named else None
        self.has_logins = bool(named and named.logins)
        self.exclude = checks.exclusions(exclude)
        self.nodes = checks.count("the number of hosts", nodes, MAX_HOSTS)
        self.slots = checks.count("the number of slots", slots, MAX_SLOTS)
        self.tasks = checks.count("the number of tasks", tasks, MAX_TASKS_PER_LAUNCH)
        self.per_host = bool(per_host)
        is_counted = named and named.counted
        self.names_slots = bool(slots or per_host or is_counted or where is not None)
        if per_host and tasks:
            raise UsageError("give a number of tasks or one per host, not both")
        if place not in (None, *ORDERS):
            raise UsageError(f"place must be 'block' or 'cyclic', not {checks.shown(place)}")
        self.place = place
        placing = (named, exclude, nodes, slots, tasks, per_host, place, spares)
        if where is not None and any(placing):
            raise UsageError("`where` places every task, so no other option can")
        if export not in (None, "all", "none"):
            raise UsageError(f"export must be 'all' or 'none', not {export!r}")
        self.export = export
        self.environment = b"" if export == "none" else strings.own_environment()
        self.state = None if export == "none" else inheritance.own_state()
        self.changed_state = self.state and inheritance.changed_in_allocation(self.state)
        self.cwd, self.cwd_is_chosen = strings.directory(cwd), cwd is not None
        # For a host that lacks our own directory. A command meant for it could do harm elsewhere.
        self.fallback = CWD_OR_HOME if strings.is_at_home() else CWD_ONLY
        self.variables = strings.pwd_variable(self.cwd) if self.cwd_is_chosen else b""
        self.variables += strings.exported_functions() if bash else b""
        if mpi_protocol not in (None, *MPI_PROTOCOLS):
            raise UsageError(f"the MPI protocol is auto, pmi1 or pmix, not {mpi_protocol!r:.60}")
        protocol = mpi_protocol or ("auto" if mpi else None)
        # It is meant for tm, so it goes to the hosts even if our environment does not.
        if protocol and (library := os.environb.get(b"TM_PMIX_LIBRARY")):
            self.variables += b"TM_PMIX_LIBRARY=%s\0" % library
        self.variables += strings.variables(env or ())
        self.variable_templates = PBS_VARIABLES if pbs_env or has_pbs_env() else b""
        self.defaults = b""
        if protocol:
            from tm._launch import intel_mpi

            self.defaults = intel_mpi.defaults(self.argv)

        restarts = checks.count("the number of restarts", max_restarts, MOST_RESTARTS, least=0)
        self.spares = checks.count("the number of spares", spares, MAX_HOSTS, least=0) or 0
        if argv is None and (restarts or spares):
            raise UsageError("only one command can have restarts and spares; items have `retries`")
        if self.spares and not restarts:
            warn("the spares will stay idle: only a restart uses one, and none is allowed")

        need = needs.need(cpus_per_task, gpus_per_task, mem_per_task)
        if need.gpus % WHOLE_GPU and argv is not None:
            raise UsageError("only a sweep's items can have a fraction of a GPU")
        self.rules = Rules(
            timeout=checks.seconds("the timeout", timeout),
            grace=checks.seconds("the grace period", grace),
            # For a sweep it means that one item's failure ends all the others.
            fail_fast=bool(fail_fast or (argv is not None and (protocol or torch or restarts))),
            needs_every_host=bool(protocol or torch),
            mpi=protocol,
            torch=self.torch,
            restarts=restarts,
            is_cyclic=place == "cyclic",
            need=need if need != needs.NOTHING else None,
        )
        self.options = Options(
            output=b"" if output is None else _pattern(output),
            cpus=need.cpus,
            gpus=need.gpus // WHOLE_GPU,
            gpus_are_pooled=self.torch,
            leave_running=bool(leave_running),
        )
        # For a task that serves all of its host's ranks.
        self.sees_all_gpus = False

    def give_stdin(self, reader: int | str | None) -> None:
        """`reader` is "all", "none", a rank, or None for the default."""
        if reader is None:
            reader = 0 if self.rules.needs_every_host else "all"
        if reader in ("all", "none"):
            reader = EVERY_RANK if reader == "all" else NO_RANK
        elif not (isinstance(reader, int) and 0 <= reader < MAX_TASKS_PER_LAUNCH):
            raise UsageError(f"stdin goes to 'all', 'none' or a rank, not {checks.shown(reader)}")
        self.options = self.options.replace(stdin=reader)

    def has_stdin(self) -> bool:
        return self.options.stdin != NO_RANK

    def start_anywhere(self) -> None:
        """As after a login: at home on a host that lacks our directory."""
        self.fallback = CWD_OR_ANY

    def start_in_new_folder(self) -> None:
        """For Python workers, which seldom need our directory, on a host that lacks it."""
        if self.fallback == CWD_ONLY:
            self.fallback = CWD_OR_NEW

    def if_cwd_missing(self, settings: JobSettings) -> int:
        if self.cwd_is_chosen:
            return CWD_ONLY
        return CWD_OR_ANY if settings.in_containers or self.options.helper else self.fallback

    def forget_hosts(self) -> None:
        """For a job that was made from the same options, and so has just those hosts and slots."""
        self.hosts, self.exclude, self.nodes, self.slots = None, [], None, None
        self.lines = []

    def is_everywhere(self) -> bool:
        """Whether nothing but `per_host` narrows or widens the launch."""
        return not any((self.hosts, self.exclude, self.nodes, self.slots, self.tasks, self.spares))

    def exports(self, settings: JobSettings) -> bool:
        return self.export == "all" if self.export else strings.exports_by_default(settings.exports)

    def settle_export(self, cluster_exports: bool) -> None:
        """For a launch that another process will make, whose environment says nothing of ours."""
        self.export = self.export or (
            "all" if strings.exports_by_default(cluster_exports) else "none"
        )

    def state_for(self, settings: JobSettings) -> ProcessState | None:
        if not (self.state and self.changed_state and self.exports(settings)):
            return None
        return inheritance.passed_on(self.state, self.changed_state, settings.propagated)

    def takes_slots_gpus(self) -> bool:
        """Whether tasks get their slot's GPUs, if the allocation has GPUs for each task."""
        options = self.options
        has_chosen = options.gpus or b"\0CUDA_VISIBLE_DEVICES=" in b"\0" + self.variables
        return not (
            has_chosen or self.sees_all_gpus or self.torch or options.helper or options.like
        )

    def pack(self) -> bytes:
        for slot in self.where or ():
            checks.count("a slot", slot, MAX_SLOTS, least=0)
        return pack(vars(self))

    @classmethod
    def unpack(cls, packed: bytes) -> Spec:
        spec = cls.__new__(cls)
        vars(spec).update(unpack(packed))
        spec.rules, spec.options = Rules.read(spec.rules), Options.read(spec.options)
        spec.state = spec.state and ProcessState.read(spec.state)
        spec.changed_state = spec.changed_state and ProcessState.read(spec.changed_state)
        return spec


def _pattern(output: Word) -> bytes:
    pattern = rest = strings.path(output, "the output pattern")
    for field in (b"{rank}", b"{host}", b"{job}"):
        rest = rest.replace(field, b"")
    if not pattern or b"{" in rest:
        shown = checks.shown(os.fsdecode(pattern))
        raise UsageError(f"an output pattern is a path with {{rank}}, {{host}} or {{job}}: {shown}")
    return pattern
