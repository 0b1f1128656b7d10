from __future__ import annotations

import json
import textwrap
import time
from argparse import ArgumentParser, Namespace
from typing import Any

from tm._cli.process import print_json, say
from tm._cli.units import duration
from tm._client import listing, records
from tm._files.hostlist import fold
from tm._output import attempts, summary
from tm._printable import printable
from tm._records.header import loss

EXAMPLES = """\
tm list
tm list train --json | jq '.hosts[].name'
"""
# Without --all: how many ended jobs are listed, and how many hosts get a row each.
RECENT, FEW = 20, 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB", help="show this job's hosts and tasks")
    parser.add_argument(
        "-a", "--all", action="store_true", help="leave nothing out, and fold nothing"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> int:
    if args.job is not None:
        job = listing.job_status(args.job)
        if args.json:
            _print_job_as_json(job)
        else:
            _show_job(job, args.all)
        return 0
    jobs, problems = records.list_jobs()
    ended = [job for job in jobs if job["ended"] is not None]
    older = (
        set()
        if args.all
        else {job["id"] for job in sorted(ended, key=lambda job: job["ended"])[:-RECENT]}
    )
    jobs = [job for job in jobs if job["id"] not in older]
    if args.json:
        print_json(jobs)
    else:
        _show_jobs(jobs)
    if older and not args.json:
        say(f"--all shows {len(older)} older jobs")
    for job in jobs:
        # A job that runs has a reason only while it waits for its record.
        if remark := loss(job) or (job["state"] in ("running", "suspended") and job["reason"]):
            say(f"job {job['id']}: {printable(remark)}")
    for problem in problems:
        say(problem)
    return 0


def _print_job_as_json(job: dict[str, Any]) -> None:
    """Its tasks come last, and one at a time."""
    facts = {key: value for key, value in job.items() if key != "tasks"}
    print(json.dumps(facts, indent=2).removesuffix("\n}") + ',\n  "tasks": [', end="")
    separator = ""
    for task in job["tasks"]:
        print(f"{separator}\n{textwrap.indent(json.dumps(task, indent=2), '    ')}", end="")
        separator = ","
    print("\n  ]\n}" if separator else "]\n}")


def _time(job: dict[str, Any]) -> str:
    return duration((job["ended"] or time.time()) - job["started"])


def _show_jobs(jobs: list[dict[str, Any]]) -> None:
    from tm._cli import tables

    scheduler = ("SCHEDULER",) if any(job["scheduler_id"] for job in jobs) else ()

    def row(job: dict[str, Any]) -> tuple[object, ...]:
        started = time.strftime("%m-%d %H:%M", time.localtime(job["started"]))
        hosts = job["hostlist"] or (job["reason"] and f"({job['reason']})") or None
        name = job["name"] or job["command"]
        first = job["id"], name, job["state"], job["exit_status"], started, _time(job)
        return (*first, job["scheduler_id"], hosts) if scheduler else (*first, hosts)

    titles = ("ID", "NAME", "STATE", ">EXIT", "STARTED", ">TIME", *scheduler, "HOSTS")
    tables.show(titles, map(row, jobs))


def _show_job(job: dict[str, Any], unfolded: bool) -> None:
    from tm._cli import tables, task_table

    status = "" if job["exit_status"] is None else f", exit status {job['exit_status']}"
    facts = {
        "job": job["id"],
        "name": job["name"],
        "state": job["state"] + status,
        "reason": job["reason"],
        "missing": loss(job),
        "cluster": job["cluster"] + (f", job {job['scheduler_id']}" if job["scheduler_id"] else ""),
        "started": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(job["started"])),
        "time": _time(job),
        "command": job["command"],
    }
    for name, value in facts.items():
        if value:
            room = None if unfolded or name in ("reason", "missing") else tables.readable_width()
            print(tables.cut(f"{name:8} {printable(str(value))}", room))
    for line in attempts.describe(job.get("failed_attempts", ())):
        print(line)
    if job["hosts"]:
        print()
        _show_hosts(job["hosts"], job["ended"] is not None, unfolded)
    task_table.show(job["tasks"], unfolded)


def _show_hosts(hosts: list[dict[str, Any]], has_ended: bool, unfolded: bool) -> None:
    from tm._cli import tables

    def row(group: list[dict[str, Any]]) -> tuple[object, ...]:
        first = group[0]
        state = "ended" if has_ended and first["state"] == "up" else first["state"]
        shared = (fold(host["name"] for host in group), state, first["slots"], first["parent"])
        return shared if is_folded else (*shared, first["pid"], first["address"])

    groups = [[host] for host in hosts] if unfolded or len(hosts) <= FEW else _alike(hosts)
    is_folded = len(groups) < len(hosts)
    own_titles = () if is_folded else (">PID", "ADDRESS")
    tables.show(("HOST", "STATE", ">SLOTS", "PARENT", *own_titles), map(row, groups))
    reasons = ((host["name"], host["reason"]) for host in hosts if host.get("reason"))
    for line in summary.by_cause(reasons):
        print(printable(line))


def _alike(hosts: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    groups: dict[object, list[dict[str, Any]]] = {}
    for host in hosts:
        groups.setdefault((host["state"], host["slots"], host["parent"]), []).append(host)
    return list(groups.values())
