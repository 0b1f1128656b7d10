"""What to ask of sbatch: the job's nodes and resources, together with the user's own options."""

from __future__ import annotations

import os
import re
import shlex

from tm._clusters import batch
from tm._clusters.demand import Amounts, divide_up
from tm._clusters.where import Where
from tm._errors import UsageError

_OWN_OUTPUT = "tm records the job's output; use `tm logs`, or tm's own --output"
_NO_JOB = "sbatch would submit nothing"
_REFUSED = {
    "array": "a tm job is one Slurm job; use `tm map`, or run tm inside an array's script",
    "error": _OWN_OUTPUT,
    "help": _NO_JOB,
    "input": "tasks read the stdin of `tm run`",
    "open-mode": _OWN_OUTPUT,
    "output": _OWN_OUTPUT,
    "quiet": "sbatch would not print the job's id",
    "requeue": "a tm job runs once; use --max-restarts, or run tm inside a script that is requeued",
    "test-only": _NO_JOB,
    "usage": _NO_JOB,
    "version": _NO_JOB,
    "wait": "tm itself waits, in `tm run` and `tm wait`",
    "wrap": "the command goes after tm's options",
}
_TASK_COUNTS = {"ntasks", "ntasks-per-core", "ntasks-per-gpu", "ntasks-per-socket"}
_OF_CPUS = {"cpus-per-gpu", "cpus-per-task"}
_OF_GPUS = {"gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "ntasks-per-gpu"}
_OF_MEMORY = {"mem", "mem-per-cpu", "mem-per-gpu"}
_KNOWN = {
    *(*_REFUSED, *_TASK_COUNTS, *_OF_CPUS, *_OF_GPUS, *_OF_MEMORY),
    *("exclude", "exclusive"),
    *("gres", "nodes", "ntasks-per-node", "propagate", "tasks-per-node", "tres-per-task"),
}
_LETTERS = {
    **{"a": "array", "c": "cpus-per-task", "e": "error", "G": "gpus", "h": "help", "i": "input"},
    **{"N": "nodes", "n": "ntasks", "o": "output", "Q": "quiet", "V": "version", "W": "wait"},
}
# These take no value, so another letter may follow them.
_SWITCHES = "HhOQsVvW"
# sbatch reads these variables as options.
_ASKING_VARIABLES = {
    "SBATCH_CPUS_PER_GPU": "cpus-per-gpu",
    "SBATCH_GPUS": "gpus",
    "SBATCH_GPUS_PER_NODE": "gpus-per-node",
    "SBATCH_GPUS_PER_SOCKET": "gpus-per-socket",
    "SBATCH_GPUS_PER_TASK": "gpus-per-task",
    "SBATCH_GRES": "gres",
    "SBATCH_MEM_PER_CPU": "mem-per-cpu",
    "SBATCH_MEM_PER_GPU": "mem-per-gpu",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_TRES_PER_TASK": "tres-per-task",
}
# Defaults for the user's own scripts, which tm's job cannot have.
UNFIT_VARIABLES = (
    *("SBATCH_ARRAY_INX", "SBATCH_ERROR", "SBATCH_INPUT", "SBATCH_OPEN_MODE", "SBATCH_OUTPUT"),
    *("SBATCH_REQUEUE", "SBATCH_WAIT"),
)


class Request:
    def __init__(self, where: Where) -> None:
        self._where = where
        self._options = batch.option_words(where.options)
        # The user's options that matter to tm, by their full names.
        self.given = _read(self._options)

    def check(self) -> None:
        for name, value in self.given.items():
            if name in _REFUSED and (name, value) != ("open-mode", "append"):
                raise UsageError(f"-O cannot pass --{name} to sbatch: {_REFUSED[name]}")

    def command(self, job: str, argv: list[str], log: str) -> list[str]:
        where = self._where
        command = ["sbatch", "--parsable", "--no-requeue", "--open-mode=append"]
        command += [f"--output={_literal_pattern(log)}", f"--wrap=exec {shlex.join(argv)}"]
        # The last of an option counts, so the user may change those below.
        command += [f"--job-name=tm-{job}", "--no-kill"]
        if nodes := len(where.hosts) if where.hosts else where.nodes:
            command.append(f"--nodes={nodes}")
        if where.hosts:
            command.append("--nodelist=" + ",".join(name for name, _ in where.hosts))
        elif where.exclude:
            command.append("--exclude=" + ",".join(where.exclude))
        if where.slots or where.most_slots > 1:
            command.append(f"--ntasks-per-node={where.most_slots}")
        return [*command, *self.resources(), *self._options]

    def resources(self) -> list[str]:
        """The options for what the tasks need, less any kind of thing that the user asks for."""
        demand = self._where.demand
        if not any(demand.most) and demand.total == 1:
            return []
        given = {name: os.environ[v] for v, name in _ASKING_VARIABLES.items() if v in os.environ}
        given |= self.given
        tasks, on_node = self._tasks(given)
        if on_node:
            node = demand.of_host(on_node)
            cpus = divide_up(node.cpus, on_node)
            gpus = f"--gpus-per-task={node.gpus // on_node}"
            if node.gpus % on_node:
                gpus = f"--gpus-per-node={node.gpus}"
            memory = f"--mem={node.mebibytes}M"
        else:
            cpus, each_gpus, mebibytes = Amounts.covering(*demand.most)
            gpus = f"--gpus-per-task={each_gpus}"
            sharers = _count(given.get("cpus-per-task")) or cpus or 1
            memory = f"--mem-per-cpu={divide_up(mebibytes, sharers)}M"
        tres = ",".join((given.get("gres", ""), given.get("tres-per-task", "")))
        # The work of a whole node must not be held to one task's share.
        is_whole = given.get("exclusive") == ""
        has = (
            is_whole or given.keys() & _OF_CPUS or re.search(r"(^|,)cpu\b", tres),
            given.keys() & _OF_GPUS or re.search(r"(^|[,/:])(gpu|mps|shard)\b", tres),
            is_whole or given.keys() & _OF_MEMORY,
        )
        asked = zip((f"--cpus-per-task={cpus}", gpus, memory), demand.most, has, strict=True)
        options = [option for option, is_needed, is_had in asked if is_needed and not is_had]
        return tasks + options if options or demand.total > 1 else []

    def _tasks(self, given: dict[str, str]) -> tuple[list[str], int | None]:
        """The option that counts the tasks, and how many a node has unless Slurm decides that."""
        where, demand = self._where, self._where.demand
        if given.keys() & _TASK_COUNTS:
            return [], None
        if "ntasks-per-node" in given:
            is_known = where.nodes or where.hosts or demand.total == 1
            return [], _count(given["ntasks-per-node"]) if is_known else None
        is_shaped = where.nodes or where.hosts or where.slots
        if demand.total > 1 and not is_shaped:
            return [f"--ntasks={demand.total}"], None
        on_node = max(where.most_slots, demand.slots)
        return [f"--ntasks-per-node={on_node}"], on_node


def _count(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def _read(words: list[str]) -> dict[str, str]:
    """As getopt would: long names may be cut short, and letters run together."""
    given = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        following = "" if following.startswith("-") else following
        if word.startswith("--"):
            start, equals, value = word[2:].partition("=")
            names = [start] if start in _KNOWN else [n for n in _KNOWN if n.startswith(start)]
            if len(names) == 1:
                name = "ntasks-per-node" if names == ["tasks-per-node"] else names[0]
                given[name] = value if equals else following
        elif word.startswith("-"):
            for end, letter in enumerate(word[1:], 2):
                if letter in _LETTERS:
                    given[_LETTERS[letter]] = word[end:] or following
                if letter not in _SWITCHES:
                    break
    return given


def _literal_pattern(path: str) -> str:
    """Escapes a path for --output, where any backslash turns the % symbols off."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")
