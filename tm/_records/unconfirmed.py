"""The sisters of an ended job that may still have tasks, and have not been told to end them.

The file is there only while there are any. It is JSON: the job's `key` in hex, the time `until`
which they may keep their tasks, and the `sisters`, each a host's name and the fields of its way.
"""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress

from tm import _runtime
from tm._errors import TMError
from tm._records import disk
from tm._records.header import DamagedRecord, Header, decode_json, encode_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Unconfirmed = dict[str, Any]

FILE = "unconfirmed.json"
DISMISSER = "tm._mother.process.dismisser"
# With this option it tries each sister, prints those that are left, and leaves them to another.
ONCE = "--once"


def read(folder: str) -> Unconfirmed | None:
    """Removes a file whose time has passed, since its key is of no more use."""
    try:
        data = disk.read(os.path.join(folder, FILE))
    except FileNotFoundError:
        return None
    left = dict(decode_json(os.path.basename(folder), FILE, data))
    if time.time() > left["until"]:
        write(folder, left | {"sisters": []})
        return None
    return left


def public(folder: str) -> Header:
    """What ZooKeeper's copy of the header says of them."""
    with suppress(DamagedRecord):
        if left := read(folder):
            hosts = [name for name, _ in left["sisters"]]
            return {"unconfirmed": {"hosts": hosts, "until": left["until"]}}
    return {}


def hosts_in(header: Header) -> list[str]:
    """The reverse of `public`."""
    match header.get("unconfirmed"):
        case {"hosts": list(hosts), "until": float(until)} if time.time() <= until:
            return list(map(str, hosts))
    return []


def write(folder: str, left: Unconfirmed) -> None:
    """A full disk or a deleted record must not keep the sisters from being told."""
    path = os.path.join(folder, FILE)
    with suppress(OSError):
        if left["sisters"]:
            disk.replace(path, encode_json(left))
        else:
            os.unlink(path)


def try_once(folder: str, left: Unconfirmed) -> list[str]:
    """Returns the hosts that have still not confirmed."""
    import subprocess

    argv = [*_runtime.module_argv(DISMISSER), folder, ONCE]
    try:
        done = subprocess.run(argv, input=encode_json(left), stdout=subprocess.PIPE, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise TMError(f"cannot try to reach the job's lost hosts: {error}") from None
    return list(json.loads(done.stdout))


def keep_trying(folder: str, left: Unconfirmed) -> None:
    """Starts a process that outlasts this one."""
    from subprocess import DEVNULL, PIPE, Popen

    argv = [*_runtime.module_argv(DISMISSER), folder]
    child = Popen(argv, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, cwd="/", start_new_session=True)
    assert child.stdin
    with child.stdin:
        child.stdin.write(encode_json(left))
