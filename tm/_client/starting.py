"""Making a job: giving mother superior her order, and waiting until she has started it."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from collections.abc import Callable
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from tm import _clusters
from tm._client.spawning import MotherProcess
from tm._client.where import make_where
from tm._clusters.where import Where
from tm._errors import TM_EBADENVIRONMENT, TMError, UsageError
from tm._launch import strings
from tm._limits import MAX_JOB_NAME
from tm._warnings import warn
from tm._wire import creation
from tm._wire.status import EXIT_FAILURE

if TYPE_CHECKING:
    from tm._launch.spec import Spec
    from tm._records import Registry

DEFAULT_ORPHAN_TIMEOUT = 24 * 3600.0
# `tm list` reads every header. The whole command is with the tasks.
LONGEST_COMMAND = 1000

# Called with "pending" and the scheduler's reason; or with "starting" and how many hosts have
# started, how many there are, and the names of the rest.
OnProgress = Callable[[str, Any], None]


def _command(argv: bytes | None, attached: bool) -> str | None:
    """What `tm list` shows for a job without a name. The owner's own arguments are left out:
    `-e` often carries a secret, and a header may be published."""
    if argv:
        words = strings.split(argv)
    elif attached and sys.argv and sys.argv[0]:
        words = [os.path.basename(sys.argv[0]), *takewhile(str.isalpha, sys.argv[1:2])]
    else:
        return None
    text = shlex.join(words[:LONGEST_COMMAND])
    return text if len(text) <= LONGEST_COMMAND else text[: LONGEST_COMMAND - 1] + "…"


class NewJob:
    """A job from its creator's side. An attached one ends when this process does."""

    def __init__(
        self,
        where: Where,
        *,
        attached: bool,
        name: str | None = None,
        launch: Spec | None = None,
        view: dict[str, Any] | None = None,
        argv: bytes | None = None,
        bare_hosts: bool = False,
        shared: bool = False,
        on_progress: OnProgress | None = None,
        mother: MotherProcess | None = None,
    ) -> None:
        """Returns once the job runs; with a `launch`, also once it has to queue. `argv` is what an
        owner is going to run, for the record. `mother` is one that was started ahead."""
        self.id = os.urandom(4).hex()
        self.queued_for = 0.0
        if name is not None and not strings.encode(name, "a job's name").strip():
            raise UsageError("a job's name cannot be blank")
        if name is not None and len(os.fsdecode(name)) > MAX_JOB_NAME:
            raise UsageError(f"a job's name may have at most {MAX_JOB_NAME:,} characters")
        if launch:
            launch.forget_hosts()
            launch.settle_export(_clusters.load(where.cluster).exports_environment)
        if attached and where.orphan_timeout:
            raise UsageError("this job ends with its owner, so it takes no orphan timeout")
        if not attached:
            where = where._replace(orphan_timeout=where.orphan_timeout or DEFAULT_ORPHAN_TIMEOUT)
        order = creation.JobOrder(
            id=self.id,
            name=None if name is None else os.fsdecode(name),
            where=where._asdict(),
            owner=os.getpid() if attached else None,
            launch=launch.pack() if launch else None,
            command=_command(launch.argv if launch else argv, attached),
            view=view,
            is_shared=shared,
        )
        is_in_pbs = where.cluster == "pbs" and _clusters.is_inside("pbs")
        self._mother = mother or MotherProcess(
            attached, bare_hosts and where.cluster == "local", is_in_pbs
        )
        self._channel = self._mother.channel
        try:
            self._channel.send(order)
            if not attached:
                self._mother.reap()
            self._await_start(bool(launch), on_progress)
        except BaseException:
            self.wait()
            raise
        if not attached:
            self._channel.send(creation.Release())
            self._channel.close()

    def _await_start(self, may_queue: bool, on_progress: OnProgress | None) -> None:
        while message := self._channel.receive():
            match message:
                case creation.NotMade(code=code, message=text):
                    raise UsageError(text) if code == TM_EBADENVIRONMENT else TMError(text, code)
                case creation.Running():
                    self.queued_for = message.queued_for
                    return
                case creation.Queued() if may_queue:
                    return
                case creation.Remark():
                    warn(message.text)
                case creation.Queued() if on_progress:
                    on_progress("pending", message.reason)
                case creation.Starting() if on_progress:
                    on_progress("starting", (message.ready, message.total, message.awaited))
        raise TMError("mother superior died before the job had started")

    def wait(self) -> None:
        """Gives the job up, if it is still there, and waits until nothing is left of it."""
        self._mother.give_up()


def allocation_job(
    where: Where | None,
    on_progress: OnProgress | None = None,
    on_found: Callable[[], None] = lambda: None,
) -> str | None:
    """The job that all commands in this Slurm or PBS allocation share; the first one starts it."""
    allocation = _clusters.allocation()
    if not allocation or (where and where.cluster != allocation[0]):
        return None
    from tm._records import ENDED_STATES, open_registry

    name = _clusters.allocation_fields(allocation[0])["allocation"]
    with open_registry() as registry, registry.shared(name) as shared:
        with contextlib.suppress(TMError):
            if shared.job and registry.find(shared.job)["state"] not in ENDED_STATES:
                on_found()
                return shared.job
        everything = (where or make_where(partial=True))._replace(
            nodes=None, hosts=None, exclude=[], slots=None
        )
        made = NewJob(everything, attached=False, shared=True, on_progress=on_progress)
        shared.job = made.id
        from tm._client.script import hand_over_output

        hand_over_output(made.id, will_spawn=False)
        _end_earlier_runs(registry, name)
        return made.id


def _end_earlier_runs(registry: Registry, allocation: str) -> None:
    """Their processes are gone. If a host crashed, their records would say `running` for a day,
    since the scheduler still runs a job with their id."""
    name, _, run = allocation.rpartition(".")
    with registry.shared(f"runs-{name}") as latest:
        earlier, latest.job = latest.job, allocation
    # A shell that was given only some of the allocation's variables seems to be in run 0.
    if earlier and earlier != allocation and run != "0":
        for header in registry.headers()[0]:
            if header.get("allocation") == earlier:
                with contextlib.suppress(TMError):
                    reason = "its allocation was requeued"
                    registry.end_queued(header["id"], "lost", EXIT_FAILURE, reason)
