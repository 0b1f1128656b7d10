"""Mother superior's process.

How she comes to a job:

    startup      as the first: takes the order, and makes the record
    successor    as a later one: takes the record over
    inheritance  what a successor finds there
    charge       what either then has in hand
    course       sets the cluster going, runs `life`, and records the end
    queueing     outside an allocation, queues another mother superior instead
    keeper       her parent, which replaces her if a kept job loses her
    memo         what she leaves with her keeper, in case the record is deleted
    deputy       stands in for her on the first host
    dismisser    tells lost hosts to end their tasks, once the job has ended
    stderr       where her failures are printed

The trio program:

    life         its steps, from the first sister's answer to the job's end
    founding     makes a new job's state
    submission   the launch that a job from `tm submit` was made for
    entrance     how clients reach her
    growing      the calls that change the job's size
    log          reads the log for tasks that cannot
    patience     how long she waits while she reaches no host
    closing      what ends the job from outside
    ending       how an end is put in the header
    links        the C core and the clock, under trio
    dialling     her own ways to a sister

The threads beside it:

    creator      watches the process that asked for the job
    driver       drives the cluster
    growth       drives the cluster of one `tm grow`
    recorder     writes the record
    owner        prints job output for the process that owns the job
    script_output
                 does the same for an allocation's script
    threads      does without a thread, if the tasks have left no room for one
    inbox        how threads and signal handlers reach the trio program

Importing trio takes longer than starting most jobs' sisters. So nothing that `startup` needs
imports it, and the cluster is at work while `life` loads.
"""

from __future__ import annotations

import gc
import os
import sys

from tm import _runtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def main() -> NoReturn:
    """A creator starts her without arguments, and a scheduler with the queued job's folder.
    With TAKE_OVER and a job's id, she succeeds one who has gone."""
    # Imports make no garbage, and looking for it is a third of their time.
    gc.disable()
    _runtime.restore_locale()
    if sys.argv[1:2] == [_runtime.TAKE_OVER]:
        from tm._mother.process.successor import revive

        revive(sys.argv[2])
    folder = sys.argv[1] if sys.argv[1:] else None
    if not folder:
        if os.getpgrp() != os.getpid():
            os.setsid()  # Not every Python can do this for us as it spawns.
        os.set_inheritable(_runtime.CHANNEL_FD, False)
        os.closerange(_runtime.CHANNEL_FD + 1, 1 << 16)

    from tm._mother.process.startup import serve

    serve(folder)
