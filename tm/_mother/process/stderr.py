"""Where a mother superior without a terminal prints her failures."""

from __future__ import annotations

import contextlib
import os

# In the job's folder. On `local` the sisters print there too.
ERROR_FILE = "errors"


def complain(text: str) -> None:
    with contextlib.suppress(OSError):  # The file may be on a full disk.
        os.write(2, os.fsencode(f"tm: {text}\n"))


def redirect_stderr(path: str) -> None:
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError:  # The disk has filled, and the job goes on.
        fd = os.open(os.devnull, os.O_WRONLY)
    os.dup2(fd, 2)
    os.close(fd)
