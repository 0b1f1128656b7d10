from __future__ import annotations

import contextlib
import time
from argparse import ArgumentParser, Namespace

from tm._cli.process import say
from tm._errors import TMError, UsageError
from tm._launch.checks import SECONDS_IN, duration
from tm._records import Registry, open_registry
from tm._records.header import DamagedRecord
from tm._wire.status import EXIT_FAILURE

EXAMPLES = """\
tm remove train
tm remove --older-than 30
"""
DAY = SECONDS_IN["d"]


def days(text: str) -> float:
    return duration(text, "d") / DAY


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help="ended jobs, by id, name or scheduler's id"
    )
    parser.add_argument(
        "--older-than", type=days, metavar="DAYS", help="every job that ended longer ago than this"
    )


def run(args: Namespace) -> int:
    if bool(args.jobs) == (args.older_than is not None):
        raise UsageError("name the jobs, or give --older-than")
    if not (args.older_than or 0) >= 0:  # Unlike `< 0`, this catches nan.
        raise UsageError(f"the age must be a number of days, at least 0, not {args.older_than:g}")
    with open_registry() as registry:
        jobs = args.jobs or _ended_before(registry, time.time() - args.older_than * DAY)
        removed = sum(_remove(registry, job) for job in jobs)
    if not args.jobs:
        say(f"removed {removed} job{'s' * (removed != 1)}")
    return 0 if removed == len(jobs) else EXIT_FAILURE


def _ended_before(registry: Registry, limit: float) -> list[str]:
    return [h["id"] for h in registry.headers()[0] if h["ended"] and h["ended"] <= limit]


def _remove(registry: Registry, job: str) -> bool:
    try:
        with contextlib.suppress(DamagedRecord):
            job = registry.find(job)["id"]
        registry.remove(job)
    except TMError as error:
        say(str(error))
        return False
    return True
