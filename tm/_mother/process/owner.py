"""Job output for the process that owns the job, or for an allocation's script."""

from __future__ import annotations

from collections.abc import Callable

from tm._mother.process.charge import Charge
from tm._mother.process.stderr import complain
from tm._output.lines import Lines
from tm._output.views import write_all


def owners_lines() -> Lines:
    """We share the owner's stdout and stderr."""
    return _lines(write_all)


def printed_lines(charge: Charge) -> Lines | None:
    """None if job output goes only to the log."""
    if charge.progress.creator.is_owner:
        return owners_lines()
    if not (charge.order.is_shared and charge.memo):
        return None
    from tm._mother.process.script_output import ScriptOutput

    paths: Callable[[], dict[int, str]] = dict
    if charge.order.where["cluster"] == "slurm":
        from tm._clusters.slurm.output import output_paths as paths
    return _lines(ScriptOutput(charge.order.id, charge.memo, paths).write)


def _lines(write: Callable[[int, bytes], None]) -> Lines:
    """If nobody reads them any more, the job goes on."""
    failed: set[int] = set()

    def try_to_write(stream: int, data: bytes) -> None:
        try:
            write(stream, data)
        except OSError as error:
            if stream not in failed and not isinstance(error, BrokenPipeError):
                complain(f"warning: job output is being dropped: {error.strerror}")
            failed.add(stream)

    return Lines(try_to_write)
