"""Starts mother superior's process. It needs no word of her job, so that can be checked while her
interpreter starts."""

from __future__ import annotations

import _socket
import os
from contextlib import suppress

from tm import _runtime
from tm._channel import Channel
from tm._errors import TMError
from tm._ulimits import explain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# What a login would set. `local` hosts have only these if nothing is to be exported to them.
LOGIN_VARIABLES = (
    *("HOME", "LANG", "LC_", "LD_LIBRARY_PATH", "LOGNAME", "PATH", "PYTHON", "SHELL", "TM_"),
    *("TMPDIR", "TZ", "USER", "XDG_", "CUDA_VISIBLE_DEVICES"),
)
# With fewer, her imports fail in ways that hide the cause. A job needs more than this.
FEWEST_DESCRIPTORS = 12


class MotherProcess:
    """She waits for an order on the channel, and exits if it ends without one."""

    def __init__(
        self, attached: bool, bare_hosts: bool = False, keeps_session: bool = False
    ) -> None:
        if (most := os.sysconf("SC_OPEN_MAX")) < FEWEST_DESCRIPTORS:
            raise TMError(f"cannot start mother superior with {most} open files: raise ulimit -n")
        ours, theirs = _socket.socketpair()
        env = {
            k: v for k, v in os.environ.items() if not bare_hosts or k.startswith(LOGIN_VARIABLES)
        }
        argv = _runtime.module_argv(_runtime.MOTHER)
        actions: list[tuple[Any, ...]] = [
            (os.POSIX_SPAWN_DUP2, theirs.fileno(), _runtime.CHANNEL_FD),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        ]
        if not attached:
            actions += [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        apart: dict[str, Any] = {"setpgroup": 0} if keeps_session else {"setsid": True}
        try:
            try:
                self._pid = os.posix_spawn(argv[0], argv, env, file_actions=actions, **apart)
            except NotImplementedError:  # Python was built for an old glibc, as conda's is.
                self._pid = os.posix_spawn(argv[0], argv, env, file_actions=actions)
        except OSError as error:
            ours.close()
            raise TMError(f"cannot start mother superior: {explain(error)}") from None
        finally:
            theirs.close()
        self.channel = Channel(ours)

    def reap(self) -> None:
        if self._pid:
            with suppress(ChildProcessError):
                _runtime.reap(self._pid)
            self._pid = 0

    def give_up(self) -> None:
        """Returns once nothing is left of her or her job."""
        self.channel.hang_up()
        self.reap()
        self.channel.await_hang_up()
