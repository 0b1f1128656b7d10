"""What the site has set in slurm.conf."""

from __future__ import annotations

import re
import resource

from tm._clusters import batch
from tm._wire.launch import Propagated

_DEFAULT_KILL_WAIT = 30
# The limits that Slurm knows.
_LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")


def settings() -> dict[str, str]:
    """Empty if the controller does not answer."""
    shown = batch.ask(["scontrol", "show", "config"]).stdout
    return dict(re.findall(r"^(\w+) *= *(.*)", shown, re.MULTILINE))


def time_to_end() -> float:
    """Slurm's KillWait, less a moment in which to record the job before we are killed too."""
    found = re.match(r"\d+", settings().get("KillWait", ""))
    kill_wait = int(found[0]) if found else _DEFAULT_KILL_WAIT
    return max(kill_wait - 1, kill_wait / 2)


def propagated(site: dict[str, str], option: str | None) -> Propagated:
    """`option` is the value of the user's --propagate, which replaces the site's choice."""
    if option is not None:
        names = _limits_in(option or "ALL")
    elif (excepted := site.get("PropagateResourceLimitsExcept", "(null)")) != "(null)":
        names = set(_LIMITS) - _limits_in(excepted)
    else:
        names = _limits_in(site.get("PropagateResourceLimits", "ALL"))
    limits = sorted(getattr(resource, f"RLIMIT_{name}") for name in names)
    return Propagated(limits, site.get("PropagatePrioProcess", "0") != "0")


def _limits_in(listed: str) -> set[str]:
    names = {name.strip().removeprefix("RLIMIT_") for name in listed.upper().split(",")}
    return {name for name in _LIMITS if name in names or "ALL" in names}
