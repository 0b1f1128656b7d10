"""Reading a job's log: from its record, or in a task far from that, through mother superior."""

from __future__ import annotations

import os
from collections.abc import Iterator

from tm._client import contact
from tm._errors import TMError
from tm._output.results import TaskResult
from tm._records import Header, Registry
from tm._records.header import DamagedRecord, decode_json, delay, loss
from tm._wire.calls import LogPart, ReadLog

# task, rank, host, stream, data
LogEntry = tuple[int, int, str, int, bytes]


def logged_result(job: str, rank: int, host: str, entry: bytes) -> TaskResult:
    """What an entry on the log's TASK_END stream says."""
    match decode_json(job, "log", entry):
        case {
            "slot": int(slot),
            "returncode": int() | None as code,
            "error": str() | None as error,
        }:
            return TaskResult(rank, host, slot, code, error)
    raise DamagedRecord(job, "a task's end in its log is malformed")


def why_partial(header: Header) -> str | None:
    """Why the log may have less than the tasks have printed."""
    is_lost = header["state"] == "lost" and not header.get("attached")
    ended_early = "the job was lost, so its last output may be missing" if is_lost else None
    return loss(header) or delay(header) or ended_early


def read(registry: Registry, header: Header, follow: bool) -> Iterator[LogEntry]:
    is_elsewhere = header.get("unrecorded") or header.get("remote")
    if not (is_elsewhere and contact.is_own_job(header["id"])):
        yield from registry.log(header["id"], follow)
        return
    connection = contact.connect(header["id"])
    reader = int.from_bytes(os.urandom(7), "big")
    try:
        while True:
            part = connection.ask(ReadLog(reader, follow), LogPart)
            for entry in part.entries:
                yield entry.task, entry.rank, entry.host, entry.stream, entry.data
            if part.error:
                raise TMError(part.error)
            if not part.entries:
                return
    finally:
        connection.close()
