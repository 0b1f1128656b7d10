"""The sisters of an ended job that may still have tasks, and have not been told to end them.

The file is a JSON list, and is there only while it has an entry.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from tm import _runtime
from tm._records import disk
from tm._records.header import decode_json, encode_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # The host's `name`, the fields of its `way`, and `until` when it may keep its tasks.
    Entry = dict[str, Any]

FILE = "unconfirmed.json"
DISMISSER = "tm._mother.process.dismisser"
# Its option to stop once it has tried each sister.
ONCE = "--once"


def read(folder: str) -> list[Entry]:
    try:
        data = disk.read(os.path.join(folder, FILE))
    except FileNotFoundError:
        return []
    return list(decode_json(os.path.basename(folder), FILE, data))


def write(folder: str, entries: list[Entry]) -> None:
    path = os.path.join(folder, FILE)
    if entries:
        disk.replace(path, encode_json(entries))
    else:
        with suppress(FileNotFoundError):
            os.unlink(path)


def try_once(folder: str) -> list[Entry]:
    """Returns those that have still not confirmed."""
    import subprocess

    argv = [*_runtime.module_argv(DISMISSER), folder, ONCE]
    subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, cwd="/")
    return read(folder)


def keep_trying(folder: str) -> None:
    """Starts a process that outlasts us, unless the job has one on this machine."""
    import subprocess

    null, argv = subprocess.DEVNULL, [*_runtime.module_argv(DISMISSER), folder]
    try:
        subprocess.run(argv, stdin=null, stdout=null, stderr=null, cwd="/")
    except OSError as error:
        print(f"tm: cannot keep trying to reach the job's hosts: {error}", file=sys.stderr)
