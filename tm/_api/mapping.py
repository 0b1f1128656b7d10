"""What `Job.map` and its async twin share: commands in, results out."""

from __future__ import annotations

import gc
import os
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from tm._client.connection import Connection
from tm._client.items import Item
from tm._client.sweep import OwnFiles, Sweep, make_per_item, name_file, retry_policy
from tm._errors import UsageError
from tm._launch import needs, strings
from tm._launch.spec import Spec
from tm._output import summary
from tm._output.results import RunResult, TaskError, TaskResult, TaskTimeout, has_failed, set_output
from tm._output.views import python_writer
from tm._warnings import warn
from tm._wire import launch
from tm._wire.status import TIMED_OUT

if TYPE_CHECKING:
    from tm._launch.strings import Variables, Word

# What follows the last command.
END = object()


class Command:
    """An item of `Job.map` with settings of its own. What is None is as the sweep has it.

    `argv` is a list of arguments, or a string for the shell. `cpus`, `gpus` and `mem` are for each
    of its `tasks`.
    """

    def __init__(
        self,
        argv: Word | Iterable[Word],
        *,
        env: Variables | None = None,
        cwd: Word | None = None,
        cpus: int | None = None,
        gpus: float | None = None,
        mem: int | str | None = None,
        tasks: int | None = None,
    ) -> None:
        needs.need(cpus, gpus, mem, tasks, needs.NOTHING)
        self.argv = list(argv) if isinstance(argv, Iterator) else argv
        self.env, self.cwd = env, cwd
        self.cpus, self.gpus, self.mem, self.tasks = cpus, gpus, mem, tasks

    def __repr__(self) -> str:
        given = [f", {k}={v!r}" for k, v in vars(self).items() if k != "argv" and v is not None]
        return f"Command({self.argv!r}{''.join(given)})"


def check_commands(commands: object) -> None:
    """A string is iterable too, and each of its letters would be run."""
    is_iterable = hasattr(commands, "__aiter__") or isinstance(commands, Iterable)
    if isinstance(commands, (str, bytes)) or not is_iterable:
        raise UsageError(f"map takes an iterable of commands, not {commands!r:.60}")


def _is_comment(given: object) -> bool:
    """As among the lines of a file. A script of several lines may begin with comments."""
    command = given.argv if isinstance(given, Command) else given
    if not isinstance(command, (str, bytes)) or os.fsdecode(command).lstrip()[:1] != "#":
        return False
    from tm._files.commands import objection

    for line in filter(str.strip, os.fsdecode(command).split("\n")):
        if not line.lstrip().startswith("#"):
            return False
        if cause := objection(line):
            raise UsageError(cause)
    return True


def _stays_on_its_thread(commands: object) -> bool:
    """A collection never blocks. SQLite refuses other threads, and so does what is made of it."""
    if isinstance(commands, Collection):
        return True
    if not (sqlite := sys.modules.get("sqlite3")):
        return False
    # A generator may have the cursor in its frame, so look a few references deep.
    near = [commands]
    for _ in range(4):
        if any(isinstance(each, (sqlite.Cursor, sqlite.Connection)) for each in near):
            return True
        near = [each for each in near if not isinstance(each, (type, ModuleType, FunctionType))]
        near = gc.get_referents(*near[:100])[:1000]
    return False


class Mapping:
    def __init__(
        self,
        *,
        retries: int = 0,
        retry_delay: float | str | None = None,
        max_host_failures: int | None = None,
        tasks_per_item: int | None = None,
        joblog: Word | None = None,
        resume: bool = False,
        capture: bool = True,
        text: bool = False,
        check: bool = False,
        shell: bool = False,
        **options: Any,
    ) -> None:
        self._spec = spec = Spec(None, **options)
        self._need = make_per_item(spec, tasks_per_item)
        self._lacks_size = spec.rules.needs_every_host and tasks_per_item is None
        self._retries = retry_policy(retries, retry_delay, max_host_failures)
        self._write = None if capture else python_writer()
        self._text = text
        self._check = check
        self._shell = shell
        self._count = 0
        self._remaining: Iterator[Any] | None = None  # if the caller's own thread reads them
        self._finished: deque[Item] = deque()
        self._log = None
        if joblog is not None:
            from tm._client.joblog import JobLog

            self._log = JobLog(os.fsdecode(strings.path(joblog, "the job log")), resume)
            try:
                self._own_files = OwnFiles(spec, {self._log.fileno(): "the job log"})
            except UsageError:
                self._log.close()
                raise
        elif resume:
            raise UsageError("resume needs a joblog")

    def start(self, connection: Connection, commands: Any) -> Sweep:
        """The caller waits for the sweep's news, and closes it. Without `commands` it adds them."""
        remaining = None if commands is None else iter(commands)
        notes = None
        if self._log:
            self._own_files.check_with(connection)
            notes = self._log.notes
        self._sweep = Sweep(connection, self._spec, self._retries, {self._need: ""}, notes)
        if remaining is not None and _stays_on_its_thread(commands):
            self._remaining = remaining
        elif remaining is not None:
            self._sweep.feed(self._items_to_run(remaining))
        return self._sweep

    def close(self) -> None:
        if self._log:
            self._log.close()

    def add(self, command: Any) -> None:
        """A command, or END."""
        for item in self._ready_with(command):
            self._sweep.add(item)
        if command is END:
            self._sweep.end_input(None)

    def _items_to_run(self, commands: Iterator[Any]) -> Iterator[Item]:
        for command in chain(commands, [END]):
            yield from self._ready_with(command)

    def _ready_with(self, command: Any) -> Iterable[Item]:
        """The job log skips some items, and holds some back."""
        if _is_comment(command):
            self._count += 1  # A rank stays its command's place in the input.
            return ()
        if not (log := self._log):
            return () if command is END else (self._item(command),)
        items = log.look_up_rest() if command is END else log.look_up(self._item(command))
        return [item for item in items if not item.earlier]

    def _item(self, given: Any) -> Item:
        spec, own = self._spec, given if isinstance(given, Command) else None
        if self._lacks_size and not (own and own.tasks):
            raise UsageError("with MPI or torch, an item needs `tasks_per_item` or its own `tasks`")
        words = own.argv if own else given
        is_line = self._shell or isinstance(words, (str, bytes))
        argv = strings.command(words, is_line, spec.bash)
        command = launch.Command(self._count, argv, b"", b"", b"", None, False)
        self._count += 1
        arguments = strings.split(argv)
        item = Item(command, arguments[-1] if is_line else arguments)
        if own:
            self._personalise(item, own)
        if self._log:
            name_file(item, spec, self._sweep.connection.job)
            self._own_files.check(item.file)
        return item

    def _personalise(self, item: Item, own: Command) -> None:
        need = needs.need(own.cpus, own.gpus, own.mem, own.tasks, self._need)
        needs.check_for_torch(need, self._spec.torch)
        given = zip(needs.COLUMNS, (own.cpus, own.gpus, own.mem, own.tasks), strict=True)
        item.needs = {name: str(value) for name, value in given if value is not None}
        cwd, variables = b"", strings.variables(own.env or ())
        if own.cwd is not None:
            cwd = strings.directory(own.cwd)
        if self._log and (cwd or variables):
            from tm._client.successes import digest

            # Variables may hold secrets, so the log has only their digest.
            folder, entries = os.fsencode(own.cwd or ""), variables.split(b"\0")
            item.context = f"{digest([folder, sorted(entries)]):x}"
        variables = strings.pwd_variable(cwd) + variables
        item.command = item.command.replace(variables=variables, cwd=cwd, need=need)

    def is_over(self) -> bool:
        if is_over := not self._finished and self._sweep.is_over():
            self._raise_input_error()
        return is_over

    def _raise_input_error(self) -> None:
        if error := self._sweep.input_error:
            raise error

    def _top_up(self) -> None:
        while self._remaining is not None and self._sweep.room():
            if (command := next(self._remaining, END)) is END:
                self._remaining = None
            self.add(command)

    def has_news(self) -> bool:
        sweep = self._sweep
        can_add = self._remaining is not None and sweep.room()
        return sweep.has_news() or can_add or sweep.input_error is not None

    def take(self) -> TaskResult | None:
        if not self._finished:
            items, warnings = self._sweep.take()
            self._finished += items
            for text in warnings:
                warn(text)
            if not items:
                self._raise_input_error()
            self._top_up()
        return self._result(self._finished.popleft()) if self._finished else None

    def _result(self, item: Item) -> TaskResult:
        result, output = item.result, item.output
        if self._write:
            for stream, data in output.pieces() if output else ():
                self._write(stream, data)
        elif output:
            set_output(result, output.whole(launch.STDOUT), output.whole(launch.STDERR), self._text)
        else:
            result.stdout = result.stderr = "" if self._text else b""
        # Only now, so that a sweep that resumes gives every result that the caller has not had.
        if self._log:
            self._log.append(item)
            self._sweep.tell_of_logged()
        if self._check and has_failed(result):
            [message] = summary.failures([result], "command")
            kind = TaskTimeout if result.error == TIMED_OUT else TaskError
            raise kind(message, RunResult([result], item.exit_status()))
        return result
