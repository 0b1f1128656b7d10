"""Outside a Slurm or PBS allocation: queue another mother superior, and hand the record over to it.

We stay only to keep the scheduler's reason in the record, and to serve an owner. A detached job
starts and runs even if we are killed; a successor then watches the queue for its end.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable

from tm import _clusters, _runtime
from tm._clusters.base import BatchCluster, Cancelled, Ended
from tm._clusters.batch import explain_python_failure
from tm._clusters.where import Where
from tm._errors import TMError
from tm._mother.process.creator import Creator
from tm._mother.process.driver import Progress
from tm._mother.process.ending import Ending
from tm._mother.process.owner import owners_lines
from tm._mother.process.stderr import complain
from tm._records import ENDED_STATES, Header, Registry, disk
from tm._records.disk import ORDER
from tm._records.header import loss
from tm._records.lease import note_watched
from tm._wire.creation import JobOrder
from tm._wire.launch import TASK_END
from tm._wire.schema import pack, unpack

BATCH_OUTPUT = "batch-output"
# These find the registry, and a scheduler need not pass them on.
REGISTRY_VARIABLES = ("TM_REGISTRY", "XDG_CONFIG_HOME")
FIRST_PAUSE, LONGEST_PAUSE = 0.2, 5.0


def collect_order(folder: str) -> JobOrder:
    """For the mother superior who was queued, once the scheduler has started her."""
    try:
        order, environment = unpack(disk.read(os.path.join(folder, ORDER)))
    except FileNotFoundError:
        sys.exit(f"tm: the job has ended, or its record is not at {folder} on this host")
    os.environ.update(environment)
    return JobOrder.read(order)


def remove_order(folder: str) -> None:
    """It holds the user's environment, and its absence tells the one who queued her that she has
    taken the record."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.join(folder, ORDER))


def queue(order: JobOrder, cluster: BatchCluster, registry: Registry, progress: Progress) -> None:
    """Returns once the record is another's, and no owner needs us."""
    job = order.id
    folder = registry.folder(job)
    path = os.path.join(folder, ORDER)
    environment = {name: os.environ[name] for name in REGISTRY_VARIABLES if name in os.environ}
    environment["TM_HOME"] = registry.home
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(pack((order.replace(owner=None), environment)))
    argv = [*_runtime.module_argv(_runtime.MOTHER, cluster.where.python or sys.executable), folder]
    handle = None
    try:
        handle = cluster.submit(job, argv, os.path.join(folder, BATCH_OUTPUT))
        progress.submitted(handle)
        _await_handover(cluster, handle, folder, progress.check, progress.pending)
    except BaseException:
        remove_order(folder)
        if handle:
            cluster.cancel(handle)
        raise
    _serve_creator(job, registry, progress)


def watch(job: str, handle: str, registry: Registry, creator: Creator) -> None:
    """In place of the one who queued the job, and has died."""
    folder = registry.folder(job)

    def check() -> None:
        if creator.gone:
            os._exit(0)  # The next reader of the record summons another.
        note_watched(folder)
        if disk.CANCEL in os.listdir(folder):
            raise Cancelled

    with contextlib.suppress(FileNotFoundError):  # It has started, or its record is deleted.
        order, _ = unpack(disk.read(os.path.join(folder, ORDER)))
        where = Where.read(JobOrder.read(order).where)
        cluster = _clusters.load(where.cluster)(where)
        assert isinstance(cluster, BatchCluster)
        try:
            _await_handover(cluster, handle, folder, check, lambda reason: None)
        except (Cancelled, TMError) as error:
            cluster.cancel(handle)
            registry.end_queued(job, *Ending.of_failure(error)[:3])


def _await_handover(
    cluster: BatchCluster,
    handle: str,
    folder: str,
    check: Callable[[], None],
    pending: Callable[[str], None],
) -> None:
    """Looks at the folder often, and at the scheduler ever more rarely."""
    pause, next_look = FIRST_PAUSE, 0.0
    while ORDER in os.listdir(folder):
        check()
        if time.monotonic() >= next_look:
            state = cluster.queued(handle)
            if ORDER not in os.listdir(folder):
                return
            if isinstance(state, Ended):
                if state.state == "killed":
                    raise Cancelled
                raise TMError(_why(state, folder, cluster.where.python))
            if state:
                pending(state)
            next_look, pause = time.monotonic() + pause, min(1.5 * pause, LONGEST_PAUSE)
        time.sleep(0.05)


def _why(ended: Ended, folder: str, python: str | None) -> str:
    with (
        contextlib.suppress(OSError),
        open(os.path.join(folder, BATCH_OUTPUT), errors="replace") as file,
    ):
        if last_line := file.read().strip().rpartition("\n")[2]:
            return f"{ended.reason}: {explain_python_failure(last_line, python)}"
    return ended.reason


def _serve_creator(job: str, registry: Registry, progress: Progress) -> None:
    creator = progress.creator

    def wait(until: Callable[[Header], bool]) -> Header:
        while not (header := registry.wait(job, 0.25, until)):
            if creator.gone:
                with contextlib.suppress(TMError):
                    registry.request_cancel(job, creator.gone)
        return header

    header = wait(lambda header: header["state"] != "pending")
    if header["state"] in ENDED_STATES and "size" not in header:
        raise TMError(header["reason"] or f"job {job} ended before it started")
    progress.running()
    if creator.is_owner:
        printer = threading.Thread(target=_print_log, args=(job, registry), daemon=True)
        printer.start()
        header = wait(lambda header: header["state"] in ENDED_STATES)
        printer.join()
        if missing := loss(header):
            complain(f"warning: job {job}: {missing}")


def _print_log(job: str, registry: Registry) -> None:
    lines = owners_lines()
    for task, _, _, stream, data in registry.log(job, follow=True):
        if stream != TASK_END:
            lines.add(task, stream, data)
            lines.flush()
    lines.close()
