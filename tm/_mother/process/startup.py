"""A job's first mother superior: where her order comes from, and how the record begins."""

from __future__ import annotations

import _socket
import contextlib
import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import NoReturn

from tm import _clusters, _runtime
from tm._channel import Channel
from tm._clusters.where import Where
from tm._errors import TM_ESYSTEM, TMError
from tm._mother.process import keeper
from tm._mother.process.charge import Charge
from tm._mother.process.course import see_through
from tm._mother.process.creator import Creator
from tm._mother.process.inbox import Inbox
from tm._mother.process.stderr import ERROR_FILE, redirect_stderr
from tm._records import Registry, Writer, new_header, open_registry
from tm._ulimits import explain
from tm._wire.creation import JobOrder, NotMade

KEY_SIZE = 32


def serve(handed_over: str | None) -> NoReturn:
    """The order comes from the creator, or else lies in the folder that was `handed_over`."""
    if handed_over:
        from tm._mother.process import queueing

        channel, order = None, queueing.collect_order(handed_over)
    else:
        channel = Channel(_socket.socket(fileno=_runtime.CHANNEL_FD))
        if not isinstance(received := channel.receive(), JobOrder):
            os._exit(0)
        order = received
    where, failures, memo = Where.read(order.where), None, None
    is_in_pbs = where.cluster == "pbs" and _clusters.is_inside("pbs")
    owned = os.getpid()
    with _telling_of_limits(channel):
        # A job without an owner outlives its creator, so it must not stay that process's child.
        if channel and not order.owner and os.fork():
            os._exit(0)
        if where.orphan_timeout:
            from tm._mother.process.memo import Memo

            memo = Memo()
            failures = keeper.keep(where.host_timeout, partial(_let_go_of_creator, channel))
        elif is_in_pbs:
            keeper.stay_behind()
        if is_in_pbs:
            # Her parent stays in PBS's session, to hear its signals. Outside it she answers her
            # clients while the job is suspended, and outlives PBS's KILL to record the end.
            os.setsid()
    if memo and failures is not None:
        from tm._mother.process.successor import succeed

        if handed_over:
            queueing.remove_order(handed_over)
        succeed(order.id, failures, memo)
    with _telling_of_limits(channel):
        inbox = Inbox()
        creator = Creator(channel, order.owner, inbox, owned)
    try:
        with open_registry() as registry:
            if handed_over:
                key, writer = registry.key(order.id), registry.reopen(order.id)
                queueing.remove_order(handed_over)
            else:
                key = os.urandom(KEY_SIZE)
                writer = _make_record(order, where, key, registry)
            is_script = bool(handed_over)
            see_through(Charge(order, key, registry, writer, creator, inbox, is_script, memo))
    except TMError as error:
        creator.tell(NotMade(error.code, str(error)))
        if handed_over:
            print(f"tm: {error}", file=sys.stderr, flush=True)
    # Threads of ours may still be waiting for something.
    os._exit(0)


@contextlib.contextmanager
def _telling_of_limits(channel: Channel | None) -> Iterator[None]:
    """For the forks and the thread that come before the job has a record."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        if not channel:
            raise
        channel.send(NotMade(TM_ESYSTEM, f"cannot start mother superior: {explain(error)}"))
        os._exit(0)


def _let_go_of_creator(channel: Channel | None) -> None:
    """The creator may be waiting for the channel or its stderr to close."""
    if channel:
        channel.close()
        redirect_stderr(os.devnull)


def _make_record(order: JobOrder, where: Where, key: bytes, registry: Registry) -> Writer:
    header = new_header(
        order.id,
        order.name,
        where.cluster,
        host_timeout=where.host_timeout,
        command=order.command,
        view=order.view,
        attached=bool(order.owner),
        orphan_timeout=where.orphan_timeout,
        **_clusters.allocation_fields(where.cluster),
    )
    writer = registry.create(header, key)
    if not order.owner:
        redirect_stderr(os.path.join(registry.folder(order.id), ERROR_FILE))
    return writer
