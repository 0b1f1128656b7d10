"""The hosts that lists and files have named, with their slots and how to log in to them."""

from __future__ import annotations

from itertools import groupby

from tm._errors import UsageError
from tm._files.hostlist.parsing import TOO_MANY_HOSTS, TOO_MANY_SLOTS, Entry, parse_entries
from tm._limits import MAX_HOSTS, MAX_SLOTS
from tm._printable import quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    # A user and a port, where they are not ssh's own choice.
    Login = tuple[str | None, int | None]

_NO_LOGIN = (None, None)
_SSH_PORT, _FIRST_UNPRIVILEGED_PORT = 22, 1024


class HostList:
    """A name that comes again adds its slots to the same host."""

    def __init__(self, colon_is_port: bool = False) -> None:
        """`host:4` means four slots, or with `colon_is_port` port 4."""
        self.colon_is_port = colon_is_port
        self.slots: dict[str, int] = {}
        self.counted: set[str] = set()  # Their slots were given, and are not just 1 by default.
        self.logins: dict[str, Login] = {}
        # The first entry whose count of slots looks like a port.
        self.port_like: str | None = None
        self._total = 0
        self._lines: list[tuple[str, int]] = []
        self.is_from_file = False

    def add_text(self, text: str) -> None:
        if not (entries := parse_entries(text, self.colon_is_port)):
            raise UsageError("the host list is empty")
        self.add(entries)

    def add(self, entries: list[Entry]) -> None:
        for entry in entries:
            slots, login = entry.slots or 1, (entry.user, entry.port)
            self._total += entry.count * slots
            if self._total > MAX_SLOTS:
                raise UsageError(TOO_MANY_SLOTS)
            for name in entry.names():
                if name in self.slots and self.logins.get(name, _NO_LOGIN) != login:
                    raise UsageError(
                        f"{name} is named twice, with different ports or users; "
                        "give each its own Host name in ~/.ssh/config"
                    )
                if entry.slots or name in self.slots:
                    self.counted.add(name)
                self.slots[name] = self.slots.get(name, 0) + slots
                self._lines.append((name, slots))
                if login != _NO_LOGIN:
                    self.logins[name] = login
            if len(self.slots) > MAX_HOSTS:
                raise UsageError(TOO_MANY_HOSTS)
            if not self.port_like and _may_mean_a_port(entry):
                self.port_like = entry.source

    def keep_one_slot_each(self) -> None:
        self.slots, self.port_like = dict.fromkeys(self.slots, 1), None
        self.counted, self._lines = set(), []

    def lines(self) -> list[tuple[str, int]]:
        """The order of the slots, if a host file comes back to a host; otherwise nothing."""
        if self.is_from_file and len(self._lines) > len(self.slots):
            if is_interleaved(name for name, _ in self._lines):
                return self._lines
        return []

    def hosts(self) -> list[tuple[str, int]]:
        """(name, slots) for each host, in order of first appearance."""
        return list(self.slots.items())


def is_interleaved(names: Iterable[str]) -> bool:
    """Whether some host comes back after another."""
    runs = [name for name, _ in groupby(names)]
    return len(set(runs)) < len(runs)


def parse(text: str) -> list[tuple[str, int]]:
    named = HostList()
    named.add_text(text)
    if not named.slots:
        raise UsageError("the host list is empty")
    return named.hosts()


def port_or_slots(entry: str) -> UsageError:
    """The refusal of a `port_like` entry, for hosts that ssh reaches."""
    return UsageError(
        f"{quoted(entry)} is ambiguous: its number would count slots, and looks like a port; "
        "in a host file, write HOST port=P or HOST slots=N"
    )


def _may_mean_a_port(entry: Entry) -> bool:
    if entry.port or not entry.bare_number:
        return False
    has_user = bool(entry.user) or entry.names_a_user
    number = entry.bare_number
    return number >= _FIRST_UNPRIVILEGED_PORT or (number == _SSH_PORT and has_user)
