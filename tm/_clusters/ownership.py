"""Our interpreter's path, on a host that may lack it and let any user make it."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path

_CHECK = """\
_u=$(id -u); (ls -ldn {paths}; ls -ldnL {paths}) 2>&1 | (while read -r _ _ _o _; do
case $_o in "$_u"|{owners}) ;; *) exit 1;; esac; done) || {{ echo {complaint} >&2; exit 127; }}
exec "$@"\
"""


def guarded(argv: list[str]) -> list[str]:
    """A command that runs `argv`, but our own interpreter only if it, tm and the folders above them
    belong to root, to the user, or to those who own them here."""
    if argv[0] != sys.executable:
        return argv
    ends = Path(sys.executable), Path(os.path.abspath(__file__)).parent.parent
    paths = sorted({path for end in ends for path in (end, *end.parents[:-1])})
    # A virtual environment's interpreter is a link, whose target may be what a host lacks.
    owners = {0, *(look(path).st_uid for path in paths for look in (os.lstat, os.stat))}
    script = _CHECK.format(
        paths=shlex.join(map(str, paths)),
        owners="|".join(map(str, owners)),
        complaint=shlex.quote(f"{ends[0]} or {ends[1]} is missing here, or is another user's"),
    )
    return ["/bin/sh", "-c", script, "tm", *argv]
