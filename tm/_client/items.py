"""An item of a sweep, from its making until its result."""

from __future__ import annotations

import shlex
from collections import namedtuple

from tm._output.results import TaskResult
from tm._output.spool import Output
from tm._printable import printable
from tm._wire.status import EXIT_TIMEOUT, OUTCOME_UNKNOWN, TIMED_OUT, exit_status, returncode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tm._output.spool import Spool
    from tm._wire.calls import ItemEnd
    from tm._wire.launch import Command
    from tm._wire.schema import Body

# What `{}` is called in the job log and the results.
EACH = "item"
# What a table of results says of an item.
Figures = namedtuple("Figures", "returncode host attempts started seconds max_rss")


class Item:
    # Its output file, as far as we can fill in the name. One that it owns is written afresh.
    file: str | None = None
    owns_file = file_is_numbered = False
    # Tells apart items of one text that have no parameters.
    context: str | None = None
    # Of a `tm.Command`, as the columns of a table would give them.
    needs: dict[str, str] | None = None
    # It succeeded in an earlier sweep, which logged this; or which did not live to show it.
    earlier: Figures | None = None
    is_recovered = False
    # The folder in which it is noted until the job log has it, and its rank there.
    noted: tuple[str, int] | None = None

    # Set as it runs: by rank, and then all together.
    outputs: dict[int, Output] | None = None
    printed = 0  # bytes, in this attempt
    output: Output | None = None
    end: ItemEnd
    result: TaskResult
    started: float | None = None
    max_rss: int | None = None
    failures: tuple[dict[str, Any], ...] = ()

    def __init__(
        self, command: Command, words: str | list[str], parameters: dict[str, str] | None = None
    ) -> None:
        """`words` are its arguments, or its line for the shell."""
        self.command = command
        self.words = words
        self.parameters = parameters

    @property
    def text(self) -> str:
        return self.words if isinstance(self.words, str) else shlex.join(self.words)

    def keep(self, spool: Spool, index: int, stream: int, data: Body) -> None:
        """Output of its task `index`."""
        outputs = self.outputs = self.outputs or {}
        if index not in outputs:
            outputs[index] = Output(spool)
        outputs[index].add(stream, data)
        self.printed += len(data)

    def take_end(self, end: ItemEnd, attempts: int) -> None:
        self.end, started, seconds = end, end.started, end.seconds
        self.started, self.max_rss = started and round(started, 6), end.max_rss
        code = returncode(end.status)
        self.result = result = TaskResult(self.command.rank, end.host, end.slot, code, end.error)  # type: ignore[arg-type]
        result.command, result.attempts = self.words, attempts
        result.seconds = seconds and round(seconds, 6)
        outputs, self.outputs, self.output, self.printed = self.outputs, None, None, 0
        if outputs:
            first, *others = sorted(outputs)
            self.output = outputs[first]
            for index in others:
                for stream, piece in outputs.pop(index).pieces():
                    self.output.add(stream, piece)

    def recover(self, twin: Item) -> None:
        """Takes the place of an earlier sweep's item, and keeps only its own rank."""
        vars(self).update(vars(twin), command=self.command, is_recovered=True)
        self.result.rank = self.command.rank

    def describe(self) -> str:
        values = (self.parameters or {}).items()
        named = [("" if name == EACH else f"{name}=") + shlex.quote(it) for name, it in values]
        text = printable(" ".join(named) or self.text)
        return text if len(text) <= 200 else f"{text[:200]}..."

    def is_unknown(self) -> bool:
        """Whether it went with its host: unstarted, running or finished, for all that we know."""
        return (self.result.error or "").endswith(OUTCOME_UNKNOWN)

    def exit_status(self) -> int:
        """Not 0 if it has failed, whatever it exited with."""
        result = self.result
        if result.error == TIMED_OUT:
            return EXIT_TIMEOUT
        return exit_status(result.returncode) or int(result.error is not None)

    def figures(self) -> Figures:
        result = self.result
        # The table has no column for the error, and a failure must not look like a success.
        code = self.exit_status() if result.returncode == 0 else result.returncode
        return Figures(
            code, result.host, result.attempts, self.started, result.seconds, self.max_rss
        )
