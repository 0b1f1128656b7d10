"""Calls about a whole job. Each is made when its object is, so that a caller may wait for
`pending` in any way that suits it, and then read the `result`."""

from __future__ import annotations

import os
from errno import EACCES, ENOSYS, EPERM

from tm._errors import TMError
from tm._launch import checks
from tm._output import summary
from tm._wire.calls import GetProcesses, HostsAnswered, Numbers, SuspendJob, Suspension
from tm._wire.launch import Processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tm._client.connection import Connection
    from tm._wire.families import Answer, News
    from tm._wire.launch import PagedOut, Process

PAGING_OBSTACLES = {
    EPERM: "no permission (the kernel asks for CAP_SYS_NICE)",
    EACCES: "no permission (the process may not be traced)",
    ENOSYS: "this kernel cannot page out another process (Linux 5.10 can)",
}


class StuckProcesses(TMError):
    pass


class Census:
    """The processes of a job, or of one task."""

    def __init__(self, connection: Connection, task: int | None = None) -> None:
        # A host that could not look answers with one of these messages.
        import tm._wire.orders  # noqa: F401

        self._connection = connection
        self._task = task
        self._answers: dict[int, Answer] = {}
        self._ranks: dict[int | None, int] = {}  # by task
        self.pending = connection.call(GetProcesses(task), on_news=self._on_news)

    def _on_news(self, news: News, _: object) -> None:
        if isinstance(news, HostsAnswered):
            self._answers |= {answer.host: answer for answer in news.answers}
            self._ranks |= {row.id: row.rank for row in news.tasks}

    def result(self) -> tuple[list[dict[str, Any]], list[str]]:
        """The processes, and the hosts that are lost or have not answered yet."""
        names = self._connection.settings.names
        with self._connection.lock:
            answers = dict(self._answers)
            if self.pending.done:
                missing = list(self.pending.result(Numbers).values)
            else:
                closed = set(self._connection.settings.closed)
                asked = sorted(set(range(len(names))) - closed) if self._task is None else []
                missing = [host for host in asked if host not in answers]
        rows = []
        for host, answer in sorted(answers.items()):
            if isinstance(answer, Processes):
                rows += [_row(names[host], it, self._ranks.get(it.task)) for it in answer.processes]
            else:
                missing.append(host)
        return rows, [names[host] for host in missing]


def _row(host: str, process: Process, rank: int | None) -> dict[str, Any]:
    return {
        "host": host,
        "task": process.task,
        "rank": rank,
        "pid": process.pid,
        "ppid": process.ppid,
        "state": process.state,
        "cpu": process.cpu,
        "elapsed": round(process.age, 2),
        "rss": process.resident,
        "locked": process.locked,
        "command": process.command,
    }


class Suspending:
    def __init__(self, connection: Connection, warn: float | str | None, page_out: bool) -> None:
        self._connection = connection
        warning_time = checks.seconds("the warning time", warn) or 0
        self.pending = connection.call(SuspendJob(warning_time, bool(page_out)))

    def result(self) -> list[dict[str, Any]]:
        """What paging out came to on each host, if that was asked for."""
        suspension = self.pending.result(Suspension)
        names = self._connection.settings.names
        if lines := summary.stuck(suspension.leftovers, names):
            raise StuckProcesses("\n".join(["not every process stopped", *lines]))
        return [
            {
                "host": names[paged.host],
                "freed": paged.freed,
                "resident": paged.resident,
                "locked": paged.locked,
                "reason": _why_not_paged(paged),
            }
            for paged in sorted(suspension.paged_out, key=lambda paged: paged.host)
        ]


def _why_not_paged(paged: PagedOut) -> str | None:
    reasons = [PAGING_OBSTACLES.get(error) or os.strerror(error) for error in paged.errors]
    if paged.had_processes and not paged.swap_free:
        lack = "swap is full" if paged.swap_total else "no swap"
        reasons.append(f"{lack}, so only memory that a file backs can go")
    return "; ".join(dict.fromkeys(reasons)) or None
