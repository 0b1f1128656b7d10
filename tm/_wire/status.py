"""A task's status as one number: an exit code, 256 + a signal, or one of the names here."""

from __future__ import annotations

SIGNALLED = 256
# Added to 126 or 127.
NOT_STARTED = 512
RUNNING = -1
LOST = -2
# An adopted process has ended, and only its own parent was told how.
UNKNOWN = -3
# No task has this id: its entry named no slot, its turn has not come, or it was withdrawn.
UNUSED = -4

CANNOT_EXECUTE, NOT_FOUND = 126, 127
EXIT_USAGE, EXIT_TIMEOUT, EXIT_INTERRUPTED, EXIT_KILLED, EXIT_FAILURE = 2, 124, 130, 143, 255

# The `error` of a command of `map` or `shell` that ran out of time, or was ended.
TIMED_OUT, INTERRUPTED = "timed out", "interrupted"
ENDED_WITH_HOST = "it was ended, since its daemon was shutting down"
# How the `error` ends for an item that was on a host when that was lost.
OUTCOME_UNKNOWN = "its outcome is unknown"
# How the reason ends for a host that its scheduler has killed for its use of memory; and the
# `error` of an item that ran there.
OUT_OF_MEMORY = "it ran out of memory"
MAY_BE_THE_CAUSE = "this may be the cause, and so is not retried"
# How the `error` begins for a host on which `shell` ran nothing.
NOT_REACHED, SKIPPED = "not reached", "not started"

DEFAULT_GRACE = 5.0
# A dead client's tasks must be gone within five seconds, whatever its launch allows them.
ABANDONED_GRACE = 2.0


def returncode(status: int) -> int | None:
    """As `subprocess` has it."""
    if status < 0:
        return None
    if status >= NOT_STARTED:
        return status - NOT_STARTED
    return SIGNALLED - status if status >= SIGNALLED else status


def exit_status(code: int | None) -> int:
    """A returncode as a shell has it."""
    if code is None:
        return EXIT_FAILURE
    return 128 - code if code < 0 else code


_STATES = {0: "completed", RUNNING: "running", LOST: "lost", UNKNOWN: "completed"}


def state(status: int) -> str:
    if SIGNALLED <= status < NOT_STARTED:
        return "killed"
    return _STATES.get(status, "failed")


def may_be_the_cause(error: str | None) -> bool:
    """Whether this is the `error` of an item whose host ran out of memory."""
    return bool(error and error.endswith(MAY_BE_THE_CAUSE))
