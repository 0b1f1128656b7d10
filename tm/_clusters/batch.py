"""What Slurm and PBS have in common: options, commands, and choosing among an allocation."""

from __future__ import annotations

import re
import shlex
import subprocess
import sys
from collections.abc import Mapping

from tm._clusters.where import Where
from tm._errors import UsageError
from tm._files.hostlist import fold
from tm._ulimits import cannot_run
from tm._version import VERSION

# A busy controller takes tens of seconds; a dead one must not hang us.
_SCHEDULER_TIMEOUT = 120

# How schedulers give each host its own devices.
GPU_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
)


def option_words(options: list[str]) -> list[str]:
    """The arguments for -O: `--name=value` is one word, and the rest is split as a shell would."""
    words = []
    for option in options:
        try:
            words += [option] if re.match(r"--[\w-]+=", option) else shlex.split(option)
        except ValueError as error:
            raise UsageError(f"cannot split -O {option!r}: {error}") from None
    if words and not words[0].startswith("-"):
        raise UsageError(f"-O takes the scheduler's options with their dashes, not {words[0]!r}")
    return words


def ask(
    argv: list[str],
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    timeout: float = _SCHEDULER_TIMEOUT,
) -> subprocess.CompletedProcess[str]:
    """Runs one of the scheduler's commands, which may fail."""
    try:
        return subprocess.run(
            argv,
            input=stdin,
            env=env,
            capture_output=True,
            errors="surrogateescape",
            timeout=timeout,
        )
    except OSError as error:
        raise cannot_run(argv[0], error) from None
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(argv, 1, "", f"no answer in {timeout:g} s")


def complaint(result: subprocess.CompletedProcess[str]) -> str:
    """What a failed command said, on one line."""
    name = result.args[0]
    lines = [line.strip() for line in result.stderr.splitlines() if line.strip()]
    words = "; ".join(line.removeprefix(f"{name}: ").removeprefix("error: ") for line in lines)
    return f"{name}: {words or f'exit status {result.returncode}'}"


def explain_python_failure(words: str, python: str | None) -> str:
    """Adds what to do, if `words` say that a batch script found no interpreter or no tm."""
    python = python or sys.executable
    if "No module named" in words:
        return (
            f"{words}; install tm-spawn {VERSION} for {python} there, "
            "or name another interpreter with --python"
        )
    if python in words:
        return f"{words}; name an interpreter that has tm-spawn {VERSION} with --python"
    return words


def choose_hosts(allocated: list[tuple[str, int]], where: Where) -> list[tuple[str, int]]:
    """The hosts of the allocation that -w, -x and -N leave, under the scheduler's names."""
    slots = dict(allocated)
    # PBS often lists full names where users type short ones.
    known = {name.partition(".")[0]: name for name in slots} | {name: name for name in slots}
    if where.hosts is None:
        excluded = {known.get(name) for name in where.exclude}
        chosen = [(name, count) for name, count in allocated if name not in excluded]
    elif strangers := [name for name, _ in where.hosts if name not in known]:
        raise UsageError(
            f"{fold(strangers)}: not in this allocation, which has {fold(list(slots))}"
        )
    else:
        # A list without counts only picks hosts.
        counted = any(count > 1 for _, count in where.hosts)
        picked = {
            known[name]: count if counted else slots[known[name]] for name, count in where.hosts
        }
        chosen = list(picked.items())
    if not chosen:
        raise UsageError("-x leaves no host of this allocation")
    if where.nodes is not None and where.nodes > len(chosen):
        raise UsageError(f"-N asks for {where.nodes} hosts, but the allocation has {len(chosen)}")
    return chosen[: where.nodes]
