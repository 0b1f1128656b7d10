"""Makes a new job's state from its order, once the cluster has named the hosts."""

from __future__ import annotations

import os
import socket

from tm._clusters.base import Cluster
from tm._mother.job import Job
from tm._mother.journal import Record
from tm._mother.process.charge import Charge
from tm._mother.tree.network import Network
from tm._mother.tree.settings import host_settings
from tm._wire.calls import JobSettings
from tm._wire.launch import GpuRun, GpuShare
from tm._wire.numbering import Numbering, order_of, renumbered_gpus
from tm._wire.timing import Timing


def new_job(
    charge: Charge, cluster: Cluster, hosts: list[tuple[str, int]], network: Network, record: Record
) -> Job:
    where = cluster.where
    names = [name for name, _ in hosts]
    slots = [where.slots or count for _, count in hosts]
    index = {name: host for host, name in enumerate(names)}
    # A scheduler may know a host by its full name, and a host file by the first part.
    index = {name.partition(".")[0]: host for name, host in index.items()} | index
    lines = where.lines or cluster.slot_order
    order = order_of([(index[name], count) for name, count in lines if name in index], slots)
    gpu_runs = [GpuRun(first, list(map(GpuShare, shares))) for first, shares in cluster.gpu_shares]
    if order and gpu_runs:
        gpu_runs = renumbered_gpus(gpu_runs, Numbering(slots), Numbering(slots, order))
    settings = JobSettings(
        id=charge.order.id,
        name=charge.order.name,
        cluster=where.cluster,
        started=charge.progress.writer.header["started"],
        names=names,
        slots=slots,
        host_timeout=where.host_timeout,
        exports=cluster.exports_environment,
        mother_host=socket.gethostname(),
        mother_pid=os.getpid(),
        python=where.python,
        in_containers=cluster.has_containers,
        propagated=cluster.propagated,
        is_kept=bool(where.orphan_timeout),
        gpu_runs=gpu_runs,
        order=order,
    )
    for_hosts = host_settings(names, slots, Timing(where.host_timeout), cluster, order)
    return Job(
        settings, for_hosts, where.fanout, where.partial, network, record, where.runs_at_once
    )
