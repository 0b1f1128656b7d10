"""Job output for the process that owns the job."""

from __future__ import annotations

from tm._mother.process.stderr import complain
from tm._output.lines import Lines
from tm._output.views import write_all


def owners_lines() -> Lines:
    """We share the owner's stdout and stderr. If nobody reads them any more, the job goes on."""

    failed: set[int] = set()

    def write(stream: int, data: bytes) -> None:
        try:
            write_all(stream, data)
        except OSError as error:
            if stream not in failed and not isinstance(error, BrokenPipeError):
                complain(f"warning: job output is being dropped: {error.strerror}")
            failed.add(stream)

    return Lines(write)
