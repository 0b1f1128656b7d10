"""The options of qsub that tm needs, and those of the user's that would defeat it."""

from __future__ import annotations

import functools
import getopt
import re
import string

from tm._clusters import batch
from tm._errors import UsageError

# These come before the user's, as qsub goes by the last of each.
DEFAULTS = ("-r", "n", "-S", "/bin/sh", "-j", "oe", "-o", "/dev/null")

# In OpenPBS and Torque together. Every other letter takes a value.
_SWITCHES = "fhInVxXz"
_LETTERS = "".join(each + ":" * (each not in _SWITCHES) for each in string.ascii_letters)

_NO_OUTPUT = "tasks print through tm and not through PBS; use --output, or tm logs"
_NO_ARRAYS = "a job of tm's is one PBS job; use tm map"
_NO_TERMINAL = "the PBS job runs tm's script; use tm up, and then tm attach"
# By option: the values that agree with tm's, and what is wrong with any other.
_CONFLICTS = {
    "-o": (["/dev/null"], _NO_OUTPUT),
    "-e": (["/dev/null"], _NO_OUTPUT),
    "-j": (["oe"], _NO_OUTPUT),
    "-k": (["n"], _NO_OUTPUT),
    "-r": (["n"], "PBS cannot run a job of tm's twice; use --max-restarts"),
    "-J": ([], _NO_ARRAYS),
    "-t": ([], _NO_ARRAYS),
    "-I": ([], _NO_TERMINAL),
    "-X": ([], _NO_TERMINAL),
    "-x": ([], _NO_TERMINAL),
    "-z": ([], "tm needs the job's id from qsub"),
}


def check(words: list[str]) -> None:
    try:
        pairs, rest = getopt.getopt(words, _LETTERS)
    except getopt.GetoptError as error:
        raise UsageError(f"-O is not for qsub: {error}") from None
    if rest or "--" in words:
        raise UsageError(f"-O takes only qsub's options, and {(rest or ['--'])[0]!r} is not one")
    for option, value in pairs:
        agreeing, reason = _CONFLICTS.get(option, ([value], ""))
        if option == "-W" and _blocks(value):
            agreeing, reason = [], "tm does the waiting; use tm run, or tm wait"
        if value not in agreeing:
            raise UsageError(f"qsub cannot be given {f'{option} {value}'.strip()}: {reason}")


@functools.cache
def is_torque() -> bool:
    """Torque prints "Version: ...", the others "pbs_version = ..."."""
    version = batch.ask(["qsub", "--version"])
    return "pbs_version" not in version.stdout + version.stderr


def bourne_shell(words: list[str]) -> str | None:
    """The job's login shell, if it is the same on all hosts and has sh's syntax."""
    shell = dict(getopt.getopt([*DEFAULTS, *words], _LETTERS)[0])["-S"]
    return shell if re.fullmatch(r"[^@,]*/(ba|da|k|z)?sh", shell) else None


def _blocks(attributes: str) -> bool:
    items = (item.lower().replace(" ", "").partition("=") for item in attributes.split(","))
    return any(name == "block" and value != "false" for name, _, value in items)
