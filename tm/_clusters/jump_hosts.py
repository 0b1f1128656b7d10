"""Logins that pass through a jump host, which shuts out a user whom it has to refuse often.

Only ssh knows which hosts have one. So a login's first try has the sister for its $SHELL, through
which ssh would start the jump host's ssh, and the sister only says what it was asked to run. The
login is then held here until one has shown that the jump host lets us in. Later tries still go
through the sister, which adds BatchMode: without it ssh would send empty passwords.
"""

from __future__ import annotations

import getopt
import os
import shlex
import time
from collections import deque
from collections.abc import Callable

from tm._clusters.launchers import Launcher
from tm._clusters.roll import Roll
from tm._native import sister

_ASKED = "@tm-jump@"
_SSH_FLAGS = "1246ab:c:e:fgi:kl:m:no:p:qstvxyAB:CD:E:F:GI:J:KL:MNO:P:Q:R:S:TVw:W:XY"
# The trial's own host may be dead. After each such wait, as many trials again are started.
_TRIAL_SECONDS = 2.0


def variables(asks_first: bool = False) -> dict[str, str]:
    """What ssh needs in its environment. csrc/sister/proxy.c reads them."""
    own = {"SHELL": sister.PATH, "TM_SSH_SHELL": os.environ.get("SHELL") or "/bin/sh"}
    return own | ({"TM_SSH_ASKS_FIRST": "1"} if asks_first else {})


class _JumpHost:
    def __init__(self) -> None:
        self.held: deque[int] = deque()
        self.trials: list[int] = []
        self.next_trial = 0.0
        self.has_let_us_in = False
        self.refusal: str | None = None


class JumpHosts:
    def __init__(self, roll: Roll, refusal_in: Callable[[int, Launcher], str | None]) -> None:
        """`refusal_in` has the reason, if a login that has exited was refused by its jump host."""
        self._roll = roll
        self._refusal_in = refusal_in
        self._all: dict[str, _JumpHost] = {}
        self._of_host: dict[int, _JumpHost] = {}

    def asks_first(self, host: int) -> bool:
        return host not in self._of_host

    def holds_any(self) -> bool:
        return any(each.held for each in self._all.values())

    def hold(self, host: int, login: Launcher) -> bool:
        """Takes a host whose login has only asked for its jump host."""
        asked = [line for line in login.stderr.last_lines if line.startswith(_ASKED)]
        if not asked or host in self._of_host:
            return False
        self._of_host[host] = self._all.setdefault(_identity(asked[0]), _JumpHost())
        self._of_host[host].held.append(host)
        return True

    def note_end(self, host: int, login: Launcher) -> None:
        """The host has answered, or its login has exited or been given up."""
        if not (jump := self._of_host.get(host)) or host in jump.held:
            return
        if host in jump.trials:
            jump.trials.remove(host)
        if refusal := self._refusal_in(host, login):
            jump.refusal = refusal
        elif login.has_sisters or (host in self._roll.failed and login.status() is not None):
            jump.has_let_us_in = True

    def is_refused(self, host: int) -> bool:
        """Fails the host, if its jump host has refused another login."""
        if refusal := host in self._of_host and self._of_host[host].refusal:
            self._roll.fail(host, refusal)
        return bool(refusal)

    def release(self) -> list[int]:
        """The held hosts whose turn has come."""
        now = time.monotonic()
        released: list[int] = []
        for jump in self._all.values():
            if jump.has_let_us_in or jump.refusal:
                released += jump.held
                jump.held.clear()
            elif jump.held and (not jump.trials or now >= jump.next_trial):
                count = min(len(jump.trials) or 1, len(jump.held))
                more = [jump.held.popleft() for _ in range(count)]
                jump.trials += more
                jump.next_trial = now + _TRIAL_SECONDS
                released += more
        return released


def _identity(asked: str) -> str:
    """What the commands for all the hosts behind one jump host have in common."""
    try:
        options, words = getopt.gnu_getopt(shlex.split(asked)[1:], _SSH_FLAGS)
    except (ValueError, getopt.GetoptError):
        return asked
    return repr((words[:1], [option for option in options if option[0] in ("-J", "-l", "-p")]))
