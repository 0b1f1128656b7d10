"""Whoever wants the job: the process that asked for it, and anyone who sends us a signal."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import threading

from tm import _runtime
from tm._channel import Channel
from tm._mother.process.inbox import Inbox
from tm._wire.creation import Release
from tm._wire.schema import Message

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
# Schedulers send these to a whole batch job, to ask for a checkpoint.
CHECKPOINT_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)


class Creator:
    def __init__(
        self, channel: Channel | None, owner: int | None, inbox: Inbox, owned: int = 0
    ) -> None:
        """`owned` is the owner's child: this process, or the parent that it has left behind."""
        # Why the job is no longer wanted, once it is not.
        self.gone: str | None = None
        self.is_owner = owner is not None
        self._channel = channel
        self._owner, self._owned = owner, owned
        self._inbox = inbox
        self._sending = threading.Lock()
        for number in ENDING_SIGNALS + CHECKPOINT_SIGNALS:
            # One that the user ignores stays ignored, for the tasks to inherit.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        if channel:
            threading.Thread(target=self._watch, args=(channel,), daemon=True).start()

    def tell(self, message: Message) -> None:
        with self._sending:
            if channel := self._channel:
                channel.send(message)

    def _on_signal(self, number: int, _: object) -> None:
        if number in ENDING_SIGNALS:
            self.gone = self.gone or f"mother superior was sent {signal.Signals(number).name}"
        self._inbox.post(lambda listener: listener.on_signal(number))

    def _watch(self, channel: Channel) -> None:
        # A child that the owner forked holds the channel open, so look at our parent too.
        while not select.select([channel], [], [], 0.5)[0]:
            with contextlib.suppress(OSError):  # The next look will tell.
                if self._owner and _parent_of(self._owned) != self._owner:
                    break
        else:
            if isinstance(channel.receive(), Release):
                self._channel = None
                return
        self.gone = self.gone or "the process that owned it has gone"
        self._inbox.post(lambda listener: listener.on_unwanted(self.gone))


def _parent_of(pid: int) -> int | None:
    if pid == os.getpid():
        return os.getppid()
    if pid != os.getppid():
        return None
    return int(_runtime.process_stat(pid)[1])
