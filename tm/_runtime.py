"""tm's own processes: how one is started, and at which socket a running one is found."""

from __future__ import annotations

import os
import sys
from stat import S_ISDIR

SOCKET = "socket"
# A Unix socket's whole path must fit in 107 bytes.
LONGEST_BASE = 60
# Mother superior's main module, and the descriptor on which she has her creator.
MOTHER, CHANNEL_FD = "tm._mother.process", 3
# Her argument before the id of a job that has lost its mother superior.
TAKE_OVER = "--take-over"


def bases() -> list[str]:
    """The folders that a daemon's folder may be in, the preferred one first."""
    chosen = os.environ.get("TMPDIR", "")
    usable = os.path.isabs(chosen) and len(os.fsencode(chosen)) <= LONGEST_BASE
    return [chosen, "/tmp"] if usable and os.access(chosen, os.W_OK | os.X_OK) else ["/tmp"]


def folder_prefix(job: str) -> str:
    """A sister's label completes the name."""
    return f"tm-{os.geteuid()}-{job}-"


def mothers_socket(job: str) -> str:
    """A name in the abstract namespace, of which nothing is left however she ends. It has no
    permissions, so each end checks the other's user."""
    return f"\0{folder_prefix(job)}mother"


def output_socket(job: str) -> str:
    """Where she takes the stdout and stderr of an allocation's script. It is abstract too."""
    return f"\0{folder_prefix(job)}output"


def is_private(path: str) -> bool:
    """Whether this is a folder, and no link to one, that only we can enter."""
    status = os.lstat(path)
    return status.st_uid == os.geteuid() and S_ISDIR(status.st_mode) and not status.st_mode & 0o077


def process_stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat after the name, which may hold anything: state, parent, ..."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].decode().split()


def first_environment(pid: int | str) -> dict[bytes, bytes]:
    """What a process was started with. `pid` may be "self"."""
    with open(f"/proc/{pid}/environ", "rb") as file:
        return dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))


def restore_locale() -> None:
    """In the C locale Python sets LC_CTYPE for itself (PEP 538), which must not reach tasks."""
    if os.environ.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        given = first_environment("self")
        if b"LC_CTYPE" in given:
            os.environb[b"LC_CTYPE"] = given[b"LC_CTYPE"]
        else:
            del os.environb[b"LC_CTYPE"]


def reap(pid: int) -> None:
    """Waits for one of tm's own processes, our child. A stopped one would never end by itself."""
    while os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1]):
        import signal

        os.kill(pid, signal.SIGCONT)


def module_argv(module: str, python: str | None = None) -> list[str]:
    """Runs the module's `main` from this very package. Neither the current directory nor
    PYTHONPATH, which is for tasks, can replace a module of Python's own.

    A `python` may be on another host, and finds its own libraries. Without one it is ours, which is
    told where they are, and starts sooner for that.
    """
    root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    run = f"from {module} import main; sys.exit(main())"
    if python:
        # What precedes the standard library in the path, such as PYTHONPATH, is moved behind it.
        own = "sys.path.index(os.path.dirname(os.__file__))"
        path = f"[*sys.path[{own}:], *filter(None, sys.path[:{own}]), {root!r}]"
        return [python, "-c", f"import os, sys; sys.path = {path}; {run}"]
    library = os.path.dirname(os.__file__)
    folders = [os.path.abspath(each) for each in sys.path if each and each != os.curdir]
    folders.sort(key=lambda each: each != library and not each.endswith("/lib-dynload"))
    # Without -P, Python 3.13.0 cannot import `socket` in a directory that has been deleted.
    flags = "-SP" if sys.version_info >= (3, 11) else "-S"
    return [sys.executable, flags, "-c", f"import sys; sys.path = {[*folders, root]!r}; {run}"]
