"""Words for what hosts report in numbers."""

from __future__ import annotations

import os
from errno import E2BIG, ENOENT, ENOTDIR

from tm._ulimits import HINTS
from tm._wire import orders
from tm._wire.orders import Aborted, NotStarted, TooFew
from tm._wire.status import CANNOT_EXECUTE, NOT_FOUND


def why_not_started(failure: NotStarted | TooFew) -> tuple[int, str]:
    """The status that a shell would exit with, and the reason."""
    if isinstance(failure, TooFew):
        what = "GPU" if failure.of_gpus else "CPU"
        needed = failure.each * failure.tasks
        parts = f" ({failure.each} for each of {failure.tasks} tasks)" if failure.tasks > 1 else ""
        return CANNOT_EXECUTE, (
            f"the launch needs {needed} {what}{'s' * (needed > 1)} on this host{parts}, "
            f"and the host has {failure.available}"
        )
    subject, reason = failure.subject, os.strerror(failure.error)
    status = NOT_FOUND if failure.error in (ENOENT, ENOTDIR) else CANNOT_EXECUTE
    match failure.stage:
        case orders.AT_CHDIR:
            hint = "-C '~' starts tasks in the host's home"
            return CANNOT_EXECUTE, f"cannot enter directory {subject}: {reason}; {hint}"
        case orders.AT_OUTPUT:
            return CANNOT_EXECUTE, f"cannot write {subject}: {reason}"
        case orders.AT_AFFINITY:
            return CANNOT_EXECUTE, f"cannot bind {subject} to its CPUs: {reason}"
        case orders.AT_INTERPRETER:
            interpreter = failure.interpreter
            hint = "; the script has Windows line ends" * interpreter.endswith("\r")
            return status, (
                f"cannot run {subject}: its interpreter {interpreter.rstrip()}: {reason}{hint}"
            )
        case orders.AT_EXEC if failure.error == E2BIG:
            reason += " (arguments and environment exceed the kernel's limit)"
            return status, f"cannot run {subject}: {reason}"
        case orders.AT_EXEC:
            return status, f"cannot run {subject}: {reason}"
    return CANNOT_EXECUTE, f"cannot start {subject}: {reason}{HINTS.get(failure.error, '')}"


def why_aborted(aborted: Aborted) -> str:
    return {
        orders.PMIX_FAILED: f"it needs PMIx, but {aborted.detail}",
        orders.PMI_NO_INIT: "it exited without MPI_Init, and the others wait for it",
        orders.PMI_ABORT: "MPI_Abort",
        orders.PMI_NO_FINALIZE: "it exited without MPI_Finalize",
        orders.PMI_OVERLONG: "it sent an overlong PMI message",
    }.get(aborted.cause, f"it sent the unknown PMI command {aborted.detail[:40]}")
