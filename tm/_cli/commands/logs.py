from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import closing
from typing import Any

from tm._cli import display, foreground, options
from tm._cli.labels import check_format
from tm._cli.process import say
from tm._client import listing, logs, records
from tm._errors import UsageError
from tm._launch import checks
from tm._output import attempts, summary
from tm._output.results import TaskResult
from tm._output.spool import Output, Spool
from tm._records import Header, open_registry
from tm._records.header import loss
from tm._warnings import warn
from tm._wire.launch import STDERR, STDOUT, TASK_END
from tm._wire.status import EXIT_FAILURE

EXAMPLES = """\
tm logs train -f -l
tm logs train --rank 0 > rank0.txt
"""
FLUSH_AFTER = 256 << 10
# Of a task that the record of a lost job lacks.
NO_SLOT = -1


def add_arguments(parser: ArgumentParser) -> None:
    options.add_job(parser)
    add = parser.add_argument
    add("-f", "--follow", action="store_true", help="go on until the job has ended")
    add("-l", "--label", action="store_true", help="start each line with its host")
    add("--rank", type=int, metavar="R", help="only the output of this rank")


def run(args: Namespace) -> int:
    checks.count("a rank", args.rank, 1 << 62, least=0)
    with open_registry() as registry:
        header = records.find(registry, args.job)
        job = header["id"]
        if header["state"] == "pending" and args.follow:
            header = registry.wait(job, until=lambda h: h["state"] != "pending") or header
        how = _view(header, args.label)
        printer = (ByResult if how["json"] or how["gather"] else ByLine)(how, header)
        failed, is_empty, unflushed = [], True, 0
        # What comes before any damage is printed too.
        with closing(printer):
            for task, rank, host, stream, data in logs.read(registry, header, args.follow):
                is_empty = False
                if args.rank not in (None, rank):
                    continue
                printer.sources[task] = (rank, host)
                if stream == TASK_END:
                    result = logs.logged_result(job, rank, host, data)
                    if result.error:
                        failed.append(result)
                    printer.ended(task, result)
                elif stream in (STDOUT, STDERR):
                    printer.output(task, stream, data)
                unflushed += len(data)
                if args.follow or unflushed > FLUSH_AFTER:
                    printer.view.flush()
                    unflushed = 0
        if args.follow and not header.get("unrecorded"):
            header = registry.find(job)
    for line in summary.failures(failed):
        say(line)
    if lines := attempts.describe(header.get("failed_attempts", ())):
        say("\n".join(lines))
    if why := logs.why_partial(header):
        say(f"warning: {why}")
    if is_empty and header.get("attached"):
        say(f"job {job} kept no log: its output went to the process that owned it")
    return EXIT_FAILURE if loss(header) else 0


def _view(header: Header, label: bool) -> dict[str, Any]:
    """How the job was submitted to be shown."""
    how = foreground.PLAIN | (header.get("view") or {})
    if label and (how["json"] or how["gather"]):
        warn("labels are ignored: the job was submitted with --json or --gather")
    try:
        check_format(how["label_format"] or "")
    except UsageError as error:  # An older tm took more.
        warn(f"the job's --label-format is ignored: {error}")
        how["label_format"], label = None, True
    return how | {"label": how["label"] or label}


class ByLine:
    """Ranks repeat from launch to launch, so the view is given tasks in their place."""

    def __init__(self, how: dict[str, Any], header: Header) -> None:
        self.sources: dict[int, tuple[int, str]] = {}  # a task's rank and host
        label = _labeller(how, header, self.sources)
        self.view = display.make_view(how, display.Screen(), label, alone=False)

    def output(self, task: int, stream: int, data: bytes) -> None:
        self.view.output(task, stream, data)

    def ended(self, task: int, result: TaskResult) -> None:
        self.view.ended(TaskResult(task, result.host, result.slot, result.returncode))

    def close(self) -> None:
        self.view.close()


class ByResult(ByLine):
    """These views show ranks, so they are given one whole task at a time."""

    def __init__(self, how: dict[str, Any], header: Header) -> None:
        super().__init__(how, header)
        self._job = header["id"]
        self._spool = Spool()
        self._held: dict[int, Output] = {}

    def output(self, task: int, stream: int, data: bytes) -> None:
        if task not in self._held:
            self._held[task] = Output(self._spool)
        self._held[task].add(stream, data)

    def ended(self, task: int, result: TaskResult) -> None:
        self.view.show(result, self._held.pop(task, Output(self._spool)))

    def close(self) -> None:
        """The log has no end for a task that still runs, was lost, or was not submitted."""
        tasks = listing.job_status(self._job)["tasks"] if self._held else ()
        known = {task["id"]: task for task in tasks if task["id"] in self._held}
        for task in sorted(self._held):
            facts = known.get(task, {"slot": NO_SLOT, "returncode": None, "state": "lost"})
            error = f"it is {facts['state']}" if facts["returncode"] is None else None
            self.ended(
                task, TaskResult(*self.sources[task], facts["slot"], facts["returncode"], error)
            )
        super().close()


def _labeller(
    how: dict[str, Any], header: Header, sources: dict[int, tuple[int, str]]
) -> Callable[[int, int], bytes] | None:
    if not (label := display.formatter(how, header["id"], header.get("one_per_host", True))):
        return None
    shows_slots = "{slot" in (how["label_format"] or "")
    slots: dict[int, int] = {}

    def label_task(task: int, stream: int) -> bytes:
        # The log does not say on which slot a line was printed.
        if shows_slots and task not in slots:
            tasks = listing.job_status(header["id"])["tasks"]
            slots.update({task: NO_SLOT} | {each["id"]: each["slot"] for each in tasks})
        return label(*sources[task], slots.get(task, NO_SLOT), stream)

    return label_task
