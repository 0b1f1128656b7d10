"""The client's side of `map`: it keeps mother superior supplied with items, and collects them."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from contextvars import copy_context
from time import monotonic

from tm import _threads
from tm._client.run import Owned
from tm._errors import TM_ENOTCONNECTED, TMError, UsageError
from tm._launch import checks, needs
from tm._launch.layout import Layout
from tm._launch.request import pack_program
from tm._output import summary
from tm._output.results import has_failed
from tm._output.spool import Spool
from tm._wire.calls import (
    AddCommands,
    Consumed,
    ItemPrinted,
    ItemSalvaged,
    ItemsEnded,
    ItemsLogged,
    Newcomers,
    Outcome,
    Retries,
    RunSweep,
    Warned,
)
from tm._wire.launch import STDERR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from tm._client.connection import Connection, Pending
    from tm._client.items import Item
    from tm._client.notes import Notes
    from tm._launch.spec import Spec
    from tm._wire.calls import ItemEnd, Place
    from tm._wire.families import News
    from tm._wire.launch import Need
    from tm._wire.schema import Body

# How much of a failed attempt's stderr is kept.
STDERR_KEPT = 2000
# Commands go in messages of about this many bytes at most.
LARGEST_BATCH = 1 << 20
# How many items are taken in before mother superior has said how many her hosts can use.
FIRST_WINDOW = 16
# Mother superior is told at most this often which items have been logged.
LOGGED_INTERVAL = 0.02


def retry_policy(retries: int, delay: float | str | None, host_failures: int | None) -> Retries:
    limit = checks.count("the number of failures on a host", host_failures, 1 << 30, least=0)
    return Retries(
        checks.count("the number of retries", retries, 1 << 30, least=0) or 0,
        checks.seconds("the retry delay", delay) or 0.0,
        Retries().host_failures if limit is None else limit,
    )


def make_per_item(spec: Spec, tasks_per_item: int | None, has_own_files: bool = False) -> Need:
    """Turns a launch's spec into that of a sweep's items, and returns what each needs."""
    need = needs.need(tasks=tasks_per_item, base=spec.rules.need or needs.NOTHING)
    needs.check_for_torch(need, spec.torch)
    spec.rules = spec.rules.replace(need=need)
    is_own = has_own_files or b"{rank}" in spec.options.output
    spec.options = spec.options.replace(output_is_own=is_own)
    return need


def name_file(item: Item, spec: Spec, job: str) -> None:
    """Notes the item's output file, unless all items share one."""
    command = item.command
    pattern = command.output or spec.options.output
    item.owns_file = spec.options.output_is_own
    if pattern and (item.owns_file or command.output or command.cwd):
        item.file_is_numbered = b"{rank}" in pattern
        path = pattern.replace(b"{rank}", b"%d" % command.rank).replace(b"{job}", job.encode())
        path = os.path.join(command.cwd or spec.cwd, path.replace(b"{brace}", b"{"))
        item.file = os.fsdecode(os.path.normpath(path))


class OwnFiles:
    """The files that a sweep reads and writes itself. A task's output would ruin them."""

    def __init__(self, spec: Spec, descriptors: Mapping[int, str]) -> None:
        """Each descriptor comes with what its file is."""
        self._roles = {
            (found.st_dev, found.st_ino): role
            for fd, role in descriptors.items()
            if stat.S_ISREG((found := os.fstat(fd)).st_mode)
        }
        self._paths = "\n".join(os.readlink(f"/proc/self/fd/{fd}") for fd in descriptors)
        self._hosts: list[str] = []  # those whose names are in the paths
        pattern = spec.options.output
        self._shared = os.fsdecode(pattern and os.path.join(spec.cwd, pattern))
        self.check(self._shared.replace("{brace}", "{"))

    def check_with(self, connection: Connection) -> None:
        """Once the job is known, and with it what `{job}` and `{host}` can be."""
        if self._roles:
            self._hosts = [name for name in connection.settings.names if name in self._paths]
            self.check(self._shared.replace("{job}", connection.job).replace("{brace}", "{"))

    def check(self, output: str | None) -> None:
        if not (output and self._roles):
            return
        for path in {output, *(output.replace("{host}", name) for name in self._hosts)}:
            with suppress(OSError):
                found = os.stat(os.path.expanduser(path))
                if role := self._roles.get((found.st_dev, found.st_ino)):
                    raise UsageError(f"the output file {path} is also {role}")


def sweep_question(
    places: Sequence[Place], spec: Spec, retries: Retries, known_needs: Sequence[Need]
) -> RunSweep:
    newcomers = None
    if not (spec.hosts or spec.nodes or spec.where is not None):
        excluded = [name.lower() for name in spec.exclude]
        width = 1 if spec.per_host else spec.slots
        newcomers = Newcomers(width, excluded)
    return RunSweep(
        places,
        newcomers,
        spec.names_slots,
        spec.tasks,
        known_needs,
        spec.rules,
        retries,
    )


class Sweep(Owned):
    def __init__(
        self,
        connection: Connection,
        spec: Spec,
        retries: Retries,
        known_needs: Mapping[Need, str],
        notes: Notes | None = None,
    ) -> None:
        """Each of the `known_needs` comes with the line of a table that asks for it, or else ""."""
        self.connection = connection
        self.layout = Layout(connection.settings)
        self.places = self.layout.places(spec)
        self.running = 0
        self.input_error: BaseException | None = None
        self._needs = known_needs
        self._window = FIRST_WINDOW
        self._items: dict[int, Item] = {}
        self._unsent: list[Item] = []
        self._unsent_size = 0
        self._finished: list[Item] = []
        self._warnings: list[str] = []
        self._failure: TMError | None = None
        self._is_stopping = self._has_all = False
        self._spool = Spool()
        self._notes = notes
        self._told_at = 0.0

        question = sweep_question(self.places, spec, retries, list(known_needs))
        if notes:
            notes.job, notes.warn = connection.job, self._warn
            question = question.replace(log_token=notes.token)
        # The account deals out CPUs and GPUs, item by item.
        options = spec.options.replace(cpus=0, gpus=0, reports_tails=True)
        body = pack_program(spec, connection.settings, options)
        with connection.lock:
            self.pending = connection.call(
                question, body, on_news=self._on_news, on_done=self._on_done
            )

    # Items in

    def room(self) -> bool:
        """Whether to add another now. Input is read only as far as it takes to keep hosts busy."""
        return len(self._items) + len(self._finished) < self._window and not self._is_stopping

    def add(self, item: Item) -> None:
        command = item.command
        with self.connection.lock:
            if self._is_stopping:
                return
            if item.is_recovered:
                self._finished.append(item)
                self._send()
                self.connection.announce()
                return
            self._items[command.rank] = item
            self._unsent.append(item)
            self._unsent_size += len(command.argv) + len(command.variables)
            # The next may be long in coming, so this one waits for it only if hosts have plenty.
            has_plenty = 2 * (len(self._items) - len(self._unsent)) > self._window
            if not (has_plenty and self.room()) or self._unsent_size > LARGEST_BATCH:
                self._send()

    def _send(self) -> None:
        if self._unsent:
            items, self._unsent, self._unsent_size = self._unsent, [], 0
            if self._notes:
                self._notes.sending(items)
            commands = [item.command for item in items]
            self.connection.notify(AddCommands(self.pending.id, commands))

    def end_input(self, error: BaseException | None) -> None:
        with self.connection.lock:
            self._send()
            self._has_all, self.input_error = True, error
            self.connection.announce()

    def feed(self, items: Iterable[Item]) -> None:
        """From a thread, so that results come while the input blocks."""

        def add_all() -> None:
            try:
                for item in items:
                    self.add(item)
                    if not self.room():
                        self.connection.wait_until(lambda: self.room() or self._is_stopping)
                    if self._is_stopping:
                        return
            except BaseException as error:
                self.end_input(error)
            else:
                self.end_input(None)

        context = copy_context()
        _threads.start(lambda: context.run(add_all))

    # News

    def _on_news(self, news: News, data: Body) -> None:
        if isinstance(news, ItemsEnded):
            self._window, self.running = news.window, news.running
            for end in news.ends:
                self._on_end(end)
            self._send()
        elif isinstance(news, ItemPrinted):
            self._keep(self._items[news.rank], news.index, news.stream, data)
            if self._notes:
                self._notes.printed(news.rank, news.index, news.stream, data, news.holds_credit)
            if news.holds_credit:
                self.connection.notify(Consumed(self.pending.id))
        elif isinstance(news, ItemSalvaged):
            self._salvage(news)
        elif isinstance(news, Warned):
            self._warn(news.text)

    def _warn(self, text: str) -> None:
        with self.connection.lock:
            self._warnings.append(text)

    def _salvage(self, salvaged: ItemSalvaged) -> None:
        """An item that succeeded while mother superior was being replaced. We may have some of its
        output already."""
        item = self._items.get(salvaged.end.rank)
        if item and (known := item.printed - salvaged.offset) >= 0:
            for piece in salvaged.pieces:
                if known <= 0:
                    self._keep(item, 0, piece.stream, piece.data)
                known -= len(piece.data)
            self._on_end(salvaged.end)

    def _keep(self, item: Item, index: int, stream: int, data: Body) -> None:
        try:
            item.keep(self._spool, index, stream, data)
        except TMError as error:
            self._give_up(error)

    def _give_up(self, error: TMError) -> None:
        self._failure = error
        self.stop()

    def _on_end(self, end: ItemEnd) -> None:
        item = self._items[rank := end.rank]
        try:
            item.take_end(end, len(item.failures) + 1)
        except TMError as error:
            self._give_up(error)
        if is_failure := has_failed(item.result):
            stderr = item.output.tail(STDERR, STDERR_KEPT) if item.output else end.tail
            failure = {"host": end.host, "returncode": item.result.returncode, "error": end.error}
            item.failures += (failure | {"stderr": stderr.decode(errors="replace")},)
        if self._notes:
            self._notes.ended(item, not is_failure)
        if not end.is_retried:
            self._finished.append(self._items.pop(rank))

    def _on_done(self, pending: Pending) -> None:
        """An item whose retry never came has failed."""
        self._is_stopping = True
        if self._notes and (not self.connection.failure or not self._items):
            self._notes.over(bool(pending.error), has_all_ends=not self._items)
        self._finished += [item for item in self._items.values() if item.failures]
        self._items = {}

    # Items out

    def _is_complete(self) -> bool:
        return self._has_all and not self._items

    def has_news(self) -> bool:
        return bool(self._finished or self._warnings or self.pending.done or self._is_complete())

    def take(self) -> tuple[list[Item], list[str]]:
        """The items that have finished, and what the user should be warned of."""
        with self.connection.lock:
            if self._failure:
                raise self._failure
            taken = self._finished, self._warnings
            self._finished, self._warnings = [], []
            if taken[0]:
                self.connection.announce()  # The input may be waiting for room.
            return taken

    def tell_of_logged(self, at_once: bool = False) -> None:
        """Lets mother superior forget the items that the job log has by now."""
        if self._notes and (at_once or monotonic() > self._told_at + LOGGED_INTERVAL):
            if ranks := self._notes.take_safe():
                self._told_at = monotonic()
                self.connection.notify(ItemsLogged(self.pending.id, ranks))

    def is_over(self) -> bool:
        """Whether nothing more will finish. Raises TMError if that was not our own doing."""
        with self.connection.lock:
            if self._finished or self._warnings:
                return False
            if not self.pending.done:
                return self._is_complete()
        outcome = self.outcome()
        if outcome.ending == "refused":
            line = self._needs.get(outcome.unfit) if outcome.unfit else None
            raise UsageError(f"{line}: {outcome.reason}" if line else str(outcome.reason))
        if outcome.ending == "killed":
            raise JobKilled(summary.job_ending(outcome))
        if outcome.ending == "lost":
            raise TMError(summary.job_ending(outcome), TM_ENOTCONNECTED)
        return True

    def stop(self, grace: float | None = None) -> None:
        self._is_stopping = True
        self.tell_of_logged(at_once=True)
        super().stop(grace)

    def close(self) -> Outcome:
        """Ends the items that are still running. Returns the outcome, if the job gave one."""
        self.stop()
        self.connection.wait(self.pending)
        return Outcome() if self.pending.error else self.outcome()


class JobKilled(TMError):
    pass
