"""A worker's command, and the first thing that it reads: its program."""

from __future__ import annotations

import marshal
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

from tm._api.functions import hosted
from tm._api.functions.hosted.packing import dumps
from tm._api.functions.hosted.protocol import MARK_SIZE, SIZE
from tm._clusters import ORCHESTRATORS
from tm._errors import UsageError
from tm._launch import strings
from tm._wire.calls import JobSettings

# Unbuffered, so that it takes no more than the line.
READ_FIRST_LINE = "exec(open(0, 'rb', 0, closefd=False).readline(), {})  # tm worker"
# Any Python 3 can run this, as bytecode suits only one. The current directory, which is first in
# the path, must not shadow what the worker itself imports.
FIRST_LINE = """
import marshal, os, sys
theirs = "%d.%d" % sys.version_info[:2]
if theirs != "{version}":
    sys.exit("%s is Python %s, and the caller has {version}" % (sys.executable, theirs))
sys.path[:] = filter(None, sys.path)
data = b""
while len(data) < {size}:
    data += os.read(0, {size} - len(data)) or sys.exit()
loader, arguments = marshal.loads(data)
exec(loader)
boot(*arguments)
"""
HOSTED = ("", ".protocol", ".packing", ".namespace", ".worker")
CLOUDPICKLE = ("cloudpickle.cloudpickle", "cloudpickle", "cloudpickle.cloudpickle_fast")


def command(settings: JobSettings, python: Any) -> list[str]:
    default = "python3" if settings.cluster in ORCHESTRATORS else sys.executable
    python = os.fsdecode(strings.path(python or settings.python or default, "the interpreter"))
    if python.startswith("~/"):
        return ["/bin/sh", "-c", 'exec ~/"$0" "$@"', python[2:], "-c", READ_FIRST_LINE]
    return [python, "-c", READ_FIRST_LINE]


def refuse(what: str, options: dict[str, Any], *names: str) -> None:
    """A worker's command and streams are tm's, so the options for those never apply."""
    for name in ("shell", "bash", "output", "input", "stdin", "capture", "text", "check", *names):
        if name in options:
            raise UsageError(f"{what} does not take `{name}`")


@cache
def _compiled(name: str) -> tuple[bool, str, object]:
    spec: Any = find_spec(name)
    return spec.submodule_search_locations is not None, spec.origin, spec.loader.get_code(name)


def _module_folders() -> Iterator[str]:
    for entry in sys.path:
        # A relative entry leads nowhere once the current folder is deleted.
        with suppress(FileNotFoundError):
            if isinstance(entry, str):
                yield os.path.abspath(entry)


class Program:
    def __init__(self, initializer: object = None, initargs: tuple[Any, ...] = ()) -> None:
        # No text has the first byte, so what is printed is hardly ever mistaken for a mark's start.
        self.mark = b"\xff" + os.urandom(MARK_SIZE - 1)
        ours = [hosted.__name__ + name for name in HOSTED]
        names = [*CLOUDPICKLE, *ours]
        modules = [(n.replace(hosted.__name__, hosted.PACKAGE), *_compiled(n)[:2]) for n in names]
        codes = [_compiled(name)[2] for name in names]
        path = list(_module_folders())
        library = sysconfig.get_path("stdlib")
        standard = [library, os.path.join(library, "lib-dynload")]
        arguments = (modules, codes, self.mark, path, standard, list(map(str, sys.argv)))
        code = marshal.dumps((_compiled(hosted.__name__)[2], arguments))  # type: ignore[arg-type]
        line = FIRST_LINE.format(version="{}.{}".format(*sys.version_info), size=len(code))
        start = dumps((initializer, initargs))
        self.parts = [f"exec({line!r})\n".encode(), code, SIZE.pack(len(start)), start]
