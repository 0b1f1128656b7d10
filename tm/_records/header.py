"""A job's header: the small part of its record that `tm list` shows."""

from __future__ import annotations

import json
import time

from tm._errors import TMError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Header = dict[str, "Any"]

FORMAT = 1
ENDED_STATES = ("completed", "failed", "killed", "lost")
LOST_EXIT_STATUS = 255

_NONE = type(None)
_FIELD_TYPES: dict[str, tuple[type, ...]] = {
    "id": (str,),
    "name": (str, _NONE),
    "cluster": (str,),
    "state": (str,),
    "hostlist": (str, _NONE),
    "exit_status": (int, _NONE),
    "started": (float, int),
    "ended": (float, int, _NONE),
    "reason": (str, _NONE),
}
_YEAR_9999 = 253_370_764_800
# `json.dumps` would make an encoder for each task's line.
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class DamagedRecord(TMError):
    def __init__(self, id: str, detail: str) -> None:
        super().__init__(f"the record of job {id} is damaged: {detail}")


def new_header(id: str, name: str | None, cluster: str, **more: object) -> Header:
    return {
        "format": FORMAT,
        "id": id,
        "name": name,
        "cluster": cluster,
        "state": "pending",
        "hostlist": "",
        "exit_status": None,
        "started": time.time(),
        "ended": None,
        "reason": None,
        **more,
    }


def has_ended(header: Header) -> bool:
    return header["state"] in ENDED_STATES


def scheduler_id(header: Header) -> str | None:
    """In a handle, the id is followed by where the scheduler is."""
    text = header.get("scheduler_id") or header.get("handle")
    return text.partition("?")[0].partition(";")[0] if isinstance(text, str) else None


def loss(header: Header) -> str | None:
    """What the record lacks for good."""
    said = []
    if size := header.get("log_lost"):
        said.append(f"{size} bytes of the log could not be stored")
    if header.get("incomplete"):
        said.append("the record is incomplete, and may lack output, exit codes or hosts")
    return "; ".join(said) or None


def delay(header: Header) -> str | None:
    """Why the record is behind a job that has not ended."""
    if has_ended(header) or not (error := header.get("unstored")):
        return None
    return f"the record cannot be written ({error}); the job waits for room in TM_HOME"


def as_lost(header: Header, last_seen: float) -> Header:
    return {
        **header,
        **({"incomplete": True} if header.get("unstored") else {}),
        "state": "lost",
        "exit_status": LOST_EXIT_STATUS,
        "ended": max(last_seen, header["started"]),
        "reason": "the process that looked after the job is gone",
    }


def is_job_id(text: str) -> bool:
    """Whether `text` is safe as a file's name, as a ZooKeeper node's, and on a terminal."""
    return (
        len(text) <= 128
        and text.isascii()
        and text[:1].isalnum()
        and all(letter.isalnum() or letter in "-_." for letter in text)
    )


def encode_json(value: object) -> bytes:
    """One line of ASCII, in which surrogate escapes survive."""
    return _to_json(value).encode("ascii") + b"\n"


def decode_json(id: str, part: str, data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise DamagedRecord(id, f"its {part} is not JSON") from None


def decode_versioned(id: str, part: str, data: bytes) -> dict[str, Any]:
    """A JSON object whose `format` is one that we know."""
    value = decode_json(id, part, data)
    if not isinstance(value, dict) or type(value.get("format")) is not int or value["format"] < 1:
        raise DamagedRecord(id, f"its {part} names no format")
    if value["format"] > FORMAT:
        raise TMError(
            f"the record of job {id} is from a newer tm "
            f"(format {value['format']}; this one reads up to {FORMAT})"
        )
    return value


def decode_header(id: str, data: bytes) -> Header:
    header = decode_versioned(id, "header", data)
    for field, types in _FIELD_TYPES.items():
        if field not in header or type(header[field]) not in types:
            raise DamagedRecord(id, f"its header has no valid {field!r}")
    if not all(0 <= (header[field] or 0) < _YEAR_9999 for field in ("started", "ended")):
        raise DamagedRecord(id, "its header has an impossible time")
    if header["id"] != id:
        raise DamagedRecord(id, "its header is another job's")
    return header
