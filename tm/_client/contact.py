"""Finding a running job and connecting to it: by a Unix socket if mother superior or a sister is on
this machine, else by TLS to the record's contact, directly or through the cluster's tunnel."""

from __future__ import annotations

import os
from errno import ECONNRESET
from time import monotonic, sleep

from tm import _runtime
from tm._client.connection import (
    REDIAL_PAUSE,
    SUCCESSION_PATIENCE,
    Connection,
    HungUp,
    Unanswered,
    Unreachable,
)
from tm._client.sockets import is_mothers, open_socket, sisters_here, sockets_here
from tm._errors import TM_ENOTCONNECTED, TM_ENOTFOUND, TMError
from tm._native.core import Core
from tm._wire.frames import AsClient

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DEFAULT_HOST_TIMEOUT = 30.0
# How long to wait for a successor while only a sister answers. A lease runs out after 60 s.
UNANSWERED_PATIENCE = 75.0


class Orphaned(TMError):
    """The job is between mothers superior."""


class Abandoned(TMError):
    """The job has sisters on this machine, but neither a record here nor a mother superior."""

    def __init__(self, job: str) -> None:
        super().__init__(
            f"job {job} has no record in TM_HOME and no mother superior; "
            f"`tm kill {job}` ends its tasks on this machine",
            TM_ENOTCONNECTED,
        )


def is_own_job(job: str) -> bool:
    """Whether we are in one of its tasks."""
    return job == os.environ.get("TM_JOBID") and "TM_SOCKET" in os.environ


def without_record(job: str) -> Connection | None:
    """Finds a task's own job by id or name, and by id any job with a daemon on this machine."""
    own = os.environ.get("TM_JOBID", "")
    if is_own_job(own) and (connection := _by_own_socket(own, None)):
        if job in (own, connection.settings.name):
            return connection
        connection.close()
    # A sister would hold our greeting for as long as it waits for a mother superior.
    deadline = monotonic() + SUCCESSION_PATIENCE
    while True:
        try:
            return _by_socket(job, sockets_here(job), None, is_kept=True)
        except (Unanswered, HungUp):
            if monotonic() > deadline:
                raise Abandoned(job) from None
        sleep(REDIAL_PAUSE)


def _by_own_socket(job: str, timeout: float | None) -> Connection | None:
    task = int(text) if (text := os.environ.get("TM_TASK", "")).isdecimal() else 0
    return _by_socket(job, [os.environ["TM_SOCKET"]], timeout, task if task < 1 << 63 else 0)


def connect(job: str, timeout: float | None = None, task: int = 0) -> Connection:
    """`job` is an id or a name. A job that is still pending is waited for, and so is a kept
    job's new mother superior. `task` is whom we speak for, if we are in none of its tasks."""
    since = last_sign = monotonic()
    while True:
        began = monotonic()
        try:
            return _connect_once(job, timeout, task)
        except Unanswered:
            # Another machine can tell that she has gone only once her lease has run out.
            if (last_sign := monotonic()) > since + (timeout or UNANSWERED_PATIENCE):
                raise
        except Unreachable as error:
            # Until a successor listens, the record has the last one's address.
            if not error.may_be_between_mothers or monotonic() > last_sign + SUCCESSION_PATIENCE:
                raise
        except (HungUp, Orphaned):
            # A task's sister may hold its greeting for as long as mother superior is away.
            if monotonic() - began > SUCCESSION_PATIENCE:
                last_sign = monotonic()
            elif monotonic() > last_sign + SUCCESSION_PATIENCE:
                raise
        sleep(REDIAL_PAUSE)


def _connect_once(job: str, timeout: float | None, task: int) -> Connection:
    if is_own_job(job):
        connection = _by_own_socket(job, timeout)
    else:
        connection = _by_socket(
            job, [_runtime.mothers_socket(job)] if job.isalnum() else [], timeout, task
        )
    if connection:
        return connection

    from tm._records import ENDED_STATES, open_registry

    with open_registry() as registry:
        try:
            header = registry.find(job)
        except TMError:
            if connection := without_record(job):
                return connection
            raise
        if header["state"] == "pending":
            began = monotonic()
            registry.wait(header["id"], until=lambda h: h["state"] != "pending")
            connection = connect(header["id"], timeout, task)
            connection.queued_for = monotonic() - began
            return connection
        found = header["id"]
        if header["state"] in ENDED_STATES:
            why = f": {header['reason']}" if header["reason"] else ""
            raise TMError(f"job {found} has ended ({header['state']}{why})", TM_ENOTFOUND)
        if found != job and is_own_job(found):
            return connect(found, timeout)
        if header.get("orphaned"):
            errors = os.path.join(registry.folder(found), "errors")
            why = f"job {found} has no mother superior, and none came; see {errors}"
            raise Orphaned(why, TM_ENOTCONNECTED)
        timeout = timeout or header.get("host_timeout")
        is_kept = bool(header.get("orphan_timeout"))
        if connection := _by_socket(found, sockets_here(found), timeout, task, is_kept):
            return connection
        key = registry.key(found)
    try:
        return by_tls(found, key, header["contact"], timeout, is_kept, task)
    except Unreachable as error:
        error.may_be_between_mothers = is_kept
        raise


def connect_on_host(job: str) -> Connection:
    """Through this machine's sister if it has one, for a call that is about this machine."""
    connection = connect(job)
    if connection.is_on_host:
        return connection
    try:
        nearer = _by_socket(
            connection.job, sisters_here(connection.job), connection.settings.host_timeout
        )
    except BaseException:
        connection.close()
        raise
    if nearer:
        connection.close()
    return nearer or connection


def _by_socket(
    job: str, paths: list[str], timeout: float | None, task: int = 0, is_kept: bool = False
) -> Connection | None:
    for path in paths:
        if (fd := open_socket(path)) is not None:
            break
    else:
        return None
    core, is_hers = Core(None), is_mothers(path)
    redial = _find_again if is_hers else _open_again
    greeting, timeout = AsClient(task, not is_hers), timeout or DEFAULT_HOST_TIMEOUT
    return Connection(
        job,
        core,
        core.connect_plain(fd),
        greeting,
        timeout,
        lambda: redial(job, path),
        is_kept and not is_hers,
    )


def _open_again(job: str, path: str) -> tuple[Core, int]:
    if (fd := open_socket(path)) is None:
        raise Unreachable(job, path, ECONNRESET)
    core = Core(None)
    return core, core.connect_plain(fd)


def _find_again(job: str, path: str, was_here: bool = True) -> tuple[Core, int] | None:
    """The next mother superior, wherever she is. Looking the job up also summons one.
    `was_here` says that the last one ran on this machine."""
    from tm._client.dialling import BEFORE_TUNNEL, dial
    from tm._records import ENDED_STATES, open_registry

    try:
        return _open_again(job, path)
    except Unreachable:
        with open_registry() as registry:
            header, key = registry.find(job), registry.key(job)
        if header["state"] in ENDED_STATES:
            raise
    # A mother superior who is just dying still looks alive in the record.
    is_here = header.get("mother", {}).get("host") == os.uname().nodename
    if header.get("orphaned") or (is_here and was_here) or not header.get("contact"):
        return None
    try:
        return dial(job, key, header["contact"], BEFORE_TUNNEL)
    except Unreachable:
        return None


def by_tls(
    job: str,
    key: bytes,
    contact: dict[str, Any],
    timeout: float | None,
    is_kept: bool = False,
    task: int = 0,
) -> Connection:
    from tm._client.dialling import dial

    timeout = timeout or DEFAULT_HOST_TIMEOUT
    core, link = dial(job, key, contact, timeout)
    path = _runtime.mothers_socket(job)
    greeting = AsClient(task, False)
    return Connection(
        job, core, link, greeting, timeout, lambda: _find_again(job, path, False), is_kept
    )
