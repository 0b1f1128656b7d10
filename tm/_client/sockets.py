"""The Unix sockets of a job's daemons on this machine, and whether to trust them."""

from __future__ import annotations

import _socket
import os
import sys

from tm import _runtime
from tm._errors import TM_EUSER, TMError


def is_mothers(path: str) -> bool:
    return path.startswith("\0")


def sockets_here(job: str) -> list[str]:
    return [_runtime.mothers_socket(job), *sisters_here(job)]


def sisters_here(job: str) -> list[str]:
    """Their sockets, in order."""
    prefix = _runtime.folder_prefix(job)
    found = []
    for base in _runtime.bases():
        try:
            names = [name for name in os.listdir(base) if name.startswith(prefix)]
        except OSError:
            continue
        found += [os.path.join(base, name, _runtime.SOCKET) for name in names]
    return sorted(found, key=lambda path: (len(path), path))


def mothers_pid(job: str) -> int | None:
    """If she runs on this machine. The kernel tells, however silent she is."""
    return listeners_pid(_runtime.mothers_socket(job))


def listeners_pid(path: str) -> int | None:
    if (fd := open_socket(path)) is None:
        return None
    connection = _socket.socket(fileno=fd)
    pid, _ = _peer(connection)
    connection.close()
    return pid or None  # 0 is a process in another namespace.


def _peer(connection: _socket.socket) -> tuple[int, int]:
    """The listener's pid and user."""
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    pid, user = (int.from_bytes(credentials[at : at + 4], sys.byteorder) for at in (0, 4))
    return pid, user


def open_socket(path: str) -> int | None:
    """None if no daemon of ours listens there."""
    folder = os.path.dirname(path)
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        if is_mothers(path) or _runtime.is_private(folder):
            # Anyone can listen under her name, and never accept.
            connection.setblocking(not is_mothers(path))
            connection.connect(path)
            if _peer(connection)[1] == os.geteuid():
                return connection.detach()
            if is_mothers(path):
                return None
        elif os.lstat(folder).st_uid != os.geteuid():
            return None  # Anyone can take such a name, and that must not lock us out.
    except OSError:
        return None
    finally:
        connection.close()
    raise TMError(f"refusing the socket folder {folder}: it is not yours alone", TM_EUSER)
