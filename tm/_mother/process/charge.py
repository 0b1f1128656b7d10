"""What a mother superior has in hand before her cluster starts, however she came to the job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tm._mother.process.creator import Creator
from tm._mother.process.driver import Progress
from tm._mother.process.inbox import Inbox
from tm._records import Registry, Writer
from tm._wire.creation import JobOrder

if TYPE_CHECKING:
    from tm._mother.process.inheritance import Inheritance
    from tm._mother.process.memo import Memo


class Charge:
    def __init__(
        self,
        order: JobOrder,
        key: bytes,
        registry: Registry,
        writer: Writer,
        creator: Creator,
        inbox: Inbox,
        is_batch_script: bool,
        memo: Memo | None,
        inheritance: Inheritance | None = None,
    ) -> None:
        """Only a kept job has a `memo`, and only a successor an `inheritance`."""
        self.order = order
        self.key = key
        self.registry = registry
        self.inbox = inbox
        # Whether Slurm or PBS runs her, as the script of a job that was queued.
        self.is_batch_script = is_batch_script
        self.memo = memo
        self.inheritance = inheritance
        self.progress = Progress(writer, creator, inbox)
        self.progress.is_running = inheritance is not None
