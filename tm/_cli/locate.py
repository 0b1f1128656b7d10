"""`tm --locate-for-libtm [JOB]`: how a C program in a job script finds its job.

Without JOB this starts or joins the allocation's. With JOB, the program has lost mother superior.
The answer is a TM number, a space, the job's id, a newline and the path of a socket. It goes to
descriptor 3, since stdout may be the script's.
"""

from __future__ import annotations

import os

from tm import _runtime
from tm._client import contact
from tm._client.naming import connect_as_script
from tm._client.sockets import open_socket, sisters_here
from tm._errors import TM_ENOTFOUND, TMError

ANSWER_FD = 3


def run(job: str | None) -> int:
    # Mother superior outlives the program, and must hold none of its files.
    os.set_inheritable(ANSWER_FD, False)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > ANSWER_FD:
            os.closerange(fd, fd + 1)
    try:
        job = (contact.connect(job) if job else connect_as_script()).job
        answer = f"0 {job}\n{_socket_here(job)}"
    except TMError as error:
        os.write(ANSWER_FD, b"%d\n" % error.code)
        raise
    os.write(ANSWER_FD, os.fsencode(answer))
    return 0


def _socket_here(job: str) -> str:
    """A sister's comes first, since it lasts through a takeover and can adopt processes."""
    for path in (*sisters_here(job), _runtime.mothers_socket(job)):
        if (fd := open_socket(path)) is not None:
            os.close(fd)
            return path
    raise TMError(
        f"job {job} has neither a sister nor its mother superior on {os.uname().nodename}; "
        "start the program with `tm run -n 1`",
        TM_ENOTFOUND,
    )
