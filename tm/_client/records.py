"""Jobs as `tm list` shows them: from mother superior while they run, else from their records."""

from __future__ import annotations

import contextlib
import os

from tm._client import contact
from tm._client.connection import Connection
from tm._errors import TMError
from tm._files.hostlist import fold
from tm._launch import strings
from tm._records import ENDED_STATES, Header, Registry, new_header, open_registry
from tm._records.header import DamagedRecord, delay, scheduler_id
from tm._records.rows import stored_row
from tm._wire.calls import CatchUp, GetStatus, JobStatus, Text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

JOB_KEYS = ("id", "name", "cluster", "state", "hostlist", "exit_status", "started", "ended")
MORE_JOB_KEYS = ("reason", "command")
# Only a job whose record lacks something has these.
LOSS_KEYS = ("log_lost", "incomplete")
# A record's rows hold these, in this order.
TASK_KEYS = ("id", "rank", "host", "slot", "pid", "state", "returncode")
# How long `tm list JOB` waits for mother superior before it makes do with the record.
LIVE_PATIENCE = 5.0


def public(header: Header) -> dict[str, Any]:
    job = {key: header.get(key) for key in JOB_KEYS + MORE_JOB_KEYS}
    job["reason"] = job["reason"] or delay(header)
    job["scheduler_id"] = scheduler_id(header)
    return job | {key: header[key] for key in LOSS_KEYS if header.get(key)}


def detailed(header: Header, state: str, hosts: object, tasks: object) -> dict[str, Any]:
    mother = None if state in ENDED_STATES else header.get("mother")
    attempts = {key: header[key] for key in header.keys() & {"failed_attempts"}}
    more = {"state": state, "mother": mother, **attempts, "hosts": hosts, "tasks": tasks}
    return public(header) | more


def _caught_up(registry: Registry, job: str) -> Header:
    """The header of a job that has just been revived, once its record has the hosts' news."""
    with contextlib.suppress(TMError), contextlib.closing(contact.connect(job)) as connection:
        if connection.ask(CatchUp(), Text).value in ENDED_STATES:
            registry.wait(job, LIVE_PATIENCE)
    return registry.find(job)


def find(registry: Registry, job: str) -> Header:
    """A job that can be reached needs no record here: its header then says `unrecorded`."""
    try:
        header = registry.find(job)
        return _caught_up(registry, header["id"]) if header.get("orphaned") else header
    except TMError:
        if not (connection := contact.without_record(job)):
            raise
    connection.close()
    settings = connection.settings
    header = new_header(connection.job, settings.name, settings.cluster, unrecorded=True)
    return header | {
        "state": "running",
        "hostlist": fold(settings.names),
        "started": settings.started,
        "mother": {"host": settings.mother_host, "pid": settings.mother_pid},
    }


def list_jobs() -> tuple[list[dict[str, Any]], list[str]]:
    """The jobs, oldest first, and a line about each record that cannot be read."""
    with open_registry() as registry:
        headers, problems = registry.headers()
        own = os.environ.get("TM_JOBID", "")
        if contact.is_own_job(own) and all(header["id"] != own for header in headers):
            headers.append(find(registry, own))
    return list(map(public, headers)), problems


def live_status(
    connection: Connection, only_running: bool
) -> tuple[str, list[dict[str, Any]], list[dict[str, Any]]]:
    job = connection.ask(GetStatus(only_running), JobStatus)
    rows = []
    for group in job.tasks:
        argv = strings.split(group.command)
        rows += [(argv, stored_row(row, connection.settings.names)) for row in group.rows]
    return job.state, [host.as_dict() for host in job.hosts], public_tasks(rows, job.state)


def public_tasks(rows: list[tuple[list[str], list[Any]]], job_state: str) -> list[dict[str, Any]]:
    # What a task that was last seen running has become, in a job in this state.
    running = "lost" if job_state in ENDED_STATES else job_state
    tasks = [dict(zip(TASK_KEYS, row, strict=False), argv=argv) for argv, row in rows]
    for task in tasks:
        if task["state"] == "running":
            task["state"] = running
    return sorted(tasks, key=lambda task: task["id"])


def ask_status(
    header: Header, only_running: bool
) -> tuple[str, list[dict[str, Any]], list[dict[str, Any]]] | None:
    """`live_status`, or None if the record has to do: the job has ended, or does not answer."""
    if header["state"] in ("running", "suspended"):
        with (
            contextlib.suppress(TMError),
            contextlib.closing(contact.connect(header["id"], LIVE_PATIENCE)) as connection,
        ):
            state, hosts, tasks = live_status(connection, only_running)
            return None if state in ENDED_STATES else (state, hosts, tasks)
    return None


def job_status(job: str) -> dict[str, Any]:
    with open_registry() as registry:
        header = find(registry, job)
        if live := ask_status(header, only_running=False):
            return detailed(header, *live)
        header = registry.find(job := header["id"])
        hosts, rows = stored_hosts(registry, header), registry.tasks(job)
    if not all(is_task(row) for _, row in rows):
        raise DamagedRecord(job, "a task in it is malformed")
    return detailed(header, header["state"], hosts, public_tasks(rows, header["state"]))


def stored_hosts(registry: Registry, header: Header) -> list[dict[str, Any]]:
    hosts = registry.hosts(header["id"])
    if not all(map(_is_host, hosts)):
        raise DamagedRecord(header["id"], "a host in it is malformed")
    if header["state"] != "lost":
        return hosts
    return [host if host["state"] == "left" else host | {"state": "lost"} for host in hosts]


def _is_host(host: dict[str, Any]) -> bool:
    match host:
        case {"name": str(), "state": str(), "slots": int(), "pid": _, "address": _, "parent": _}:
            return isinstance(host.get("reason"), str | None)
    return False


def is_task(row: list[Any]) -> bool:
    match row:
        case [int(), int(), str(), int(), int() | None, str(), int() | None, *_]:
            return True
    return False
