"""An item of a sweep, from its making until its result."""

from __future__ import annotations

import shlex
from collections import namedtuple

from tm._printable import printable
from tm._wire.status import EXIT_TIMEOUT, OUTCOME_UNKNOWN, TIMED_OUT, exit_status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tm._output.results import TaskResult
    from tm._output.spool import Output
    from tm._wire.launch import Command

# The name of the parameter that `--each` gives.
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

    # Set as it runs: by rank, and then all together.
    outputs: dict[int, Output] | None = None
    printed = 0  # bytes, in this attempt
    output: Output | None = None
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
