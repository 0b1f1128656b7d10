"""Sets the cluster going, runs the trio program, and writes the job's end in its record."""

from __future__ import annotations

import gc
import os
import sys

from tm import _clusters
from tm._clusters.base import BatchCluster, Cancelled, Cluster
from tm._clusters.where import Where
from tm._errors import TMError
from tm._mother.facts import ClusterKept
from tm._mother.process.charge import Charge
from tm._mother.process.driver import Driver
from tm._mother.process.ending import Ending
from tm._mother.process.stderr import complain
from tm._records.header import loss

# How long a thread that writes the record may keep a launch waiting for the interpreter.
SWITCH_INTERVAL = 0.0005
# Replies are many small tuples, none of them garbage that only the collector would find.
ALLOCATIONS_BEFORE_COLLECTING = 200_000


def see_through(charge: Charge) -> None:
    """Raises TMError, for the creator, if the job ends without having started."""
    order, progress = charge.order, charge.progress
    where = Where.read(order.where)
    try:
        kind = _clusters.load(where.cluster)
        kept = charge.inheritance and charge.inheritance.latest(ClusterKept)
        cluster = kind.revived(where, kept.remembered) if kept else kind(where)
        allocation = _clusters.allocation()
        is_inside = allocation and allocation[0] == where.cluster
        if isinstance(cluster, BatchCluster) and not (is_inside or charge.inheritance):
            from tm._mother.process import queueing

            gc.enable()
            queueing.queue(order, cluster, charge.registry, progress)
            return
        ending = _live(charge, cluster)
    except (Exception, Cancelled) as error:
        ending = Ending.of_failure(error)
        if where.orphan_timeout and progress.is_running:
            complain(f"mother superior failed: {error}")
            os._exit(1)  # The job goes on with her successor.
    state, status, reason, code = ending
    with progress.writing:
        progress.writer.end(state, status, reason)
    if progress.creator.is_owner and (missing := loss(progress.writer.header)):
        complain(f"warning: job {order.id}: {missing}")
    if not progress.is_running:
        killed = f"job {order.id} was killed before it started"
        raise TMError(killed if state == "killed" else reason or state, code)


def _live(charge: Charge, cluster: Cluster) -> Ending:
    sys.setswitchinterval(SWITCH_INTERVAL)
    driver = Driver(cluster, charge.order.id, charge.key, charge.progress, charge.inbox)
    if charge.inheritance:
        driver.resume(charge.inheritance.latest(ClusterKept).remembered)
    driver.start()
    try:
        # Only now, so that the sisters start while these load.
        import trio

        from tm._mother.process.entrance import LABEL
        from tm._mother.process.life import Life
        from tm._native.core import Core, keep_freed_memory

        gc.freeze()
        gc.set_threshold(ALLOCATIONS_BEFORE_COLLECTING)
        gc.enable()
        keep_freed_memory()
        core = Core(charge.key, LABEL)
        try:
            return trio.run(Life(charge, core, driver).run)
        finally:
            core.free()
    finally:
        # After a failure of hers, a kept job's cluster is left to her successor.
        if not (cluster.where.orphan_timeout and charge.progress.is_running):
            driver.finish()
            driver.join()
