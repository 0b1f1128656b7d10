"""Which job is meant when none is named."""

from __future__ import annotations

import os

from tm._client import contact
from tm._errors import TM_EBADENVIRONMENT, TMError
from tm._wire.frames import SCRIPT_TASK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tm._client.connection import Connection


def default_job() -> str:
    if job := os.environ.get("TM_JOBID"):
        return job
    from tm._client.starting import allocation_job

    if job := allocation_job(None):
        return job
    raise TMError(
        "there is no job here: name one, or start one with `tm up` and set TM_JOBID",
        TM_EBADENVIRONMENT,
    )


def connect_as_script() -> Connection:
    """For `tm_init` without a TM_JOBID: to the allocation's job, in the role of its script."""
    from tm._client.script import hand_over_output

    connection = contact.connect(default_job(), task=SCRIPT_TASK)
    hand_over_output(connection.job, will_spawn=True)
    return connection
