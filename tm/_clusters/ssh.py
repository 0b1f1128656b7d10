"""Hosts reached by ssh: one login to each, which brings the sister and can carry its link."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Collection
from typing import Any

from tm._clusters import jump_hosts
from tm._clusters.base import OUTER_MPI, Cluster, Ended, Progress, Way
from tm._clusters.launchers import Launcher, Launchers, start_one_per_host
from tm._clusters.parcel import WANTED, Parcel, wanted_in
from tm._clusters.roll import Roll, key_line, serve_arguments
from tm._clusters.where import Where
from tm._errors import UsageError
from tm._native import sister

# ssh keeps the first value it is given, so those in --rsh win over these.
_SSH_OPTIONS = [
    "-oBatchMode=yes",  # Mother superior has no terminal to ask on.
    "-oRemoteCommand=none",
    "-T",  # A pty would echo the key.
]
_SSH_OWN_FAILURE = 255
_NOT_RUN = (126, 127)

_ADVICE = {
    "Permission denied (": "set up a key or an agent so that `{login}` asks for no password",
    "Too many authentication failures": "name the right key, with IdentitiesOnly, in ~/.ssh/config",
    "Host key verification failed": "run `{login}` once, and check the host's key",
    "Could not resolve hostname": "check the name, or give it a HostName in ~/.ssh/config",
    "Connection refused": "check that sshd runs there, and on that port",
    "connect to host": "check that the host is up and can be reached from here",
    "open failed": "check that the jump host can reach the host, and may forward to it",
}
# From OpenSSH 9.5, a connection that is closed before the greeting gets only the second of these.
_HUNG_UP = re.compile(r"_exchange_identification|^Connection (closed|reset) by |^banner exchange: ")


class Ssh(Cluster):
    dropped = OUTER_MPI
    pinned = (
        *("HOSTNAME", "TMPDIR", "XDG_RUNTIME_DIR"),
        *("SSH_AUTH_SOCK", "SSH_CLIENT", "SSH_CONNECTION"),
    )

    def __init__(self, where: Where) -> None:
        super().__init__(where)
        if where.options:
            raise UsageError("-O needs a scheduler; give options for ssh with --rsh 'ssh OPTIONS'")
        if not where.hosts:
            raise UsageError("--cluster ssh needs hosts: name them with -w or --hostfile")
        for name, _ in where.hosts:
            if name.startswith("-"):
                raise UsageError(f"{name!r} is not a host name")
        try:
            self._rsh = shlex.split(where.rsh)
        except ValueError as error:
            raise UsageError(f"cannot split --rsh {where.rsh!r}: {error}") from None
        if not self._rsh:
            raise UsageError("--rsh needs a command")
        # Also true behind a wrapper such as `sshpass -e ssh`.
        self._is_openssh = any(os.path.basename(word) == "ssh" for word in self._rsh)
        # A wrapper such as sshpass answers questions, and its user has turned BatchMode off.
        self._guards_jumps = self._is_openssh and "batchmode=no" not in where.rsh.lower()
        self._hosts = where.hosts
        # The remote command starts at home, and quoting would keep a tilde from expanding.
        self._installed = re.sub(r"^~/", "./", where.sister or "")
        self._launchers = Launchers()
        self._logins: dict[int, Launcher] = {}

    def start(self, job: str, key: bytes, progress: Progress) -> None:
        self._roll = Roll(self._hosts, progress)
        self._parcel = parcel = None if self._installed else Parcel()
        jumps = jump_hosts.JumpHosts(self._roll, self._jump_refusal)

        def launch(host: int) -> Launcher:
            arguments = serve_arguments(job, self, "--label", str(host), "--link-on-stdio")
            remote = parcel.command(arguments) if parcel else [self._installed, *arguments]
            login = self._launchers.start(
                self._login(host, remote),
                lambda line: self._hear(host, line),
                env=os.environ | self._variables(jumps.asks_first(host)),
            )
            login.send(key_line(key))
            self._logins[host] = login
            return login

        start_one_per_host(
            self._roll,
            launch,
            self._explain,
            self._launchers.pump,
            self.where.time_to_start,
            lambda host, login: _was_turned_away(login),
            jumps,
        )

    def more(self, where: Where, taken: Collection[str], present: Collection[str]) -> Cluster:
        if not where.hosts:
            raise UsageError("an ssh job grows by hosts that you name, with -w or --hostfile")
        return Ssh(where)

    def remembered(self) -> dict[str, Any]:
        return super().remembered() | {"launchers": self._launchers.remembered()}

    def resume(self, job: str, key: bytes, remembered: dict[str, Any], progress: Progress) -> None:
        super().resume(job, key, remembered, progress)
        self._launchers.resume(remembered["launchers"])

    def poll(self, progress: Progress) -> Ended | None:
        self._launchers.pump(0)
        for host, login in list(self._logins.items()):
            if (status := login.status()) is not None:
                self._logins.pop(host).close()
                # A sister outlives a broken connection. If it is gone too, the tree will notice.
                if status > 0 and status != _SSH_OWN_FAILURE:
                    self._roll.fail(host, f"its sister ended with status {status}")
        return None

    def hosts_python(self) -> str:
        # The sister starts at home.
        return re.sub("^~/", "./", self.where.python or sys.executable)

    def stop(self) -> Ended | None:
        for login in self._logins.values():
            login.hang_up()  # At this, a sister that was never linked leaves.
        self._launchers.stop()
        return None

    def _hear(self, host: int, line: str) -> None:
        login = self._logins[host]
        if self._parcel and (wanted := wanted_in(line)):
            login.send(*self._parcel.contents(wanted.machine))
        elif way := self._roll.hear(host, line):
            login.has_sisters = True
            self._roll.enrol(host, self._add_logins(host, way))

    def _add_logins(self, host: int, way: Way) -> Way:
        # Not `ssh -W`, which many an sshd forbids and other remote shells lack.
        bridge = ["bridge", way.addresses[0].rpartition(":")[2]]
        far_end = self._parcel.later_command(bridge) if self._parcel else [self._installed, *bridge]
        env = ["env", *map("=".join, self._variables().items())]
        tunnel = [sister.PATH, "bridge", "--", *env, *self._login(host, far_end)]
        if self.where.transport == "tcp":
            return way._replace(last_resort=tunnel)
        return way._replace(
            tunnel=tunnel,
            stream=self._logins[host].hand_over(),
            is_walled=self.where.transport == "ssh",
        )

    def _variables(self, asks_first: bool = False) -> dict[str, str]:
        return jump_hosts.variables(asks_first) if self._guards_jumps else {}

    def _jump_refusal(self, host: int, login: Launcher) -> str | None:
        cause = _known_cause(login) if _was_hung_up_on(login) else None
        if not cause or "open failed" in cause:  # With that, a jump host has let us in.
            return None
        return f"not tried, as its jump host has failed another login: {self._explain(host, login)}"

    def _login(self, host: int, remote: list[str]) -> list[str]:
        name = self._hosts[host][0]
        options = [*_SSH_OPTIONS, "--"] if self._is_openssh else []
        return [*self._rsh_to(name), *options, name, f"exec {shlex.join(remote)}"]

    def _rsh_to(self, name: str) -> list[str]:
        user, port = self.where.logins.get(name, (None, None))
        own = (["-l", user] if user else []) + (["-p", str(port)] if port else [])
        # ssh keeps the first value it is given, and a host's own must win over those in --rsh.
        programs = [os.path.basename(word) for word in self._rsh]
        at = programs.index("ssh") + 1 if self._is_openssh else len(programs)
        return [*self._rsh[:at], *own, *self._rsh[at:]]

    def _explain(self, host: int, launcher: Launcher) -> str:
        name = self._hosts[host][0]
        login = shlex.join([*self._rsh_to(name), name])
        # Banners and login scripts come first; the cause is in the last line.
        lines = launcher.stderr.last_lines or launcher.stdout.last_lines
        words = lines[-1].rstrip(".") if lines and WANTED not in lines[-1] else ""
        if (status := launcher.status()) is None:
            silence = f"no answer in {self.where.time_to_start:g} s"
            last = f" (its last words: {words})" if words else ""
            return f"{silence}{last}; try `{login}`, or raise --connect-timeout"
        if status != _SSH_OWN_FAILURE:
            words = words or f"{self._rsh[0]} exited with status {status}"
            if self._installed and (status in _NOT_RUN or self._installed in words):
                return f"{words}; check --sister, or leave it out to have tm-sister sent"
            return words
        words = (_known_cause(launcher) or words).rstrip(".")
        advice = next((text for sign, text in _ADVICE.items() if sign in words), "try `{login}`")
        return f"{words or 'the connection was closed'}; {advice.format(login=login)}"


def _known_cause(launcher: Launcher) -> str | None:
    """The line that has advice. If it is a jump host's, ssh's own last line says much less."""
    lines = reversed(launcher.stderr.last_lines)
    return next((line for line in lines if any(sign in line for sign in _ADVICE)), None)


def _was_hung_up_on(launcher: Launcher) -> bool:
    """Before any greeting: by sshd, or by a jump host's ssh that has failed."""
    hung_up = any(_HUNG_UP.search(line) for line in launcher.stderr.last_lines)
    return hung_up and launcher.status() == _SSH_OWN_FAILURE


def _was_turned_away(launcher: Launcher) -> bool:
    """Whether sshd hung up with no reason given, as one does that is past its MaxStartups."""
    return _was_hung_up_on(launcher) and not _known_cause(launcher)


CLUSTER = Ssh
