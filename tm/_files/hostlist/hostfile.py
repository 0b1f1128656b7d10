"""Host files as schedulers and MPIs write them: a host list a line, then a count or options."""

from __future__ import annotations

from tm._errors import UsageError
from tm._files.hostlist.hosts import HostList
from tm._files.hostlist.parsing import Entry, parse_entries, parse_port, parse_slots, parse_user
from tm._files.text import line_error, lines, open_input
from tm._limits import MAX_SLOTS
from tm._printable import printable, quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO, TypeVar

    Value = TypeVar("Value")

# Blank lines and comments add no slots, so an endless file needs limits of its own.
_MAX_LINES = 2 * MAX_SLOTS
_MAX_CHARACTERS = 128 * MAX_SLOTS

# What each key sets. Those with None tune MPI itself.
_KEYS = {
    **dict.fromkeys(("slots", "count", "cpu", "np"), "slots"),
    **dict.fromkeys(("max_slots", "max-slots"), "max_slots"),
    **dict.fromkeys(("user", "username", "user_name", "user-name"), "user"),
    "port": "port",
    **dict.fromkeys(("binding", "ifhn")),
}


def read_hostfile(path: str, colon_is_port: bool = False) -> HostList:
    """`path` may be "-", for stdin."""
    stream, name = open_input(path)
    named = HostList(colon_is_port)
    named.is_from_file = True
    with stream:
        _read(stream, name, named)
    if not named.slots:
        raise UsageError(f"{printable(name)} names no hosts")
    return named


def _read(stream: BinaryIO, name: str, named: HostList) -> None:
    characters = 0
    previous = ""
    entries: list[Entry] = []
    for number, line in lines(stream, name):
        characters += len(line)
        if number > _MAX_LINES or characters > _MAX_CHARACTERS:
            raise line_error(name, number, "too long for a host file")
        try:
            # PBS repeats a line for every slot, so most lines need no second parse.
            if line != previous:
                previous, entries = line, _parse_line(line, named.colon_is_port)
            named.add(entries)
        except UsageError as error:
            raise line_error(name, number, str(error)) from None


def _parse_line(line: str, colon_is_port: bool) -> list[Entry]:
    text = line.partition("#")[0]
    words = "=".join(side.strip() for side in text.split("=")).split()
    first_option = next((at for at, word in enumerate(words) if "=" in word), len(words))
    hosts, count = _split_count(words[:first_option])
    entries = parse_entries(hosts, colon_is_port)
    if len(entries) == 2 and entries[1].source.isdecimal() and not entries[0].source.isdecimal():
        # As a spreadsheet saves a column of hosts and one of counts.
        host, number = (entry.source for entry in entries)
        raise UsageError(f"{number} would be a host; for a count, write {host} slots={number}")
    if not entries and first_option < len(words):
        raise UsageError(f"no host before {quoted(words[first_option])}")
    options = _parse_options(words[first_option:])
    for entry in entries:
        if count:
            entry.bare_number = entry.slots = _only("slots", entry.slots, parse_slots(count))
            entry.source += f" {count}"
        _apply(options, entry)
    return entries


def _split_count(words: list[str]) -> tuple[str, str | None]:
    """Takes the count from `HOST 4`, and from Grid Engine's `HOST 4 QUEUE RANGE`."""
    has_count = len(words) > 1 and words[1].isdecimal() and not words[0].endswith(",")
    if has_count and (len(words) == 2 or (len(words) == 4 and _is_grid_engines(*words[2:]))):
        return words[0], words[1]
    return " ".join(words), None


def _is_grid_engines(queue: str, processors: str) -> bool:
    if processors.isdecimal():  # In `a 2 b 3`, these are another host and its count.
        return "@" in queue or queue.endswith(".q")
    return processors.strip("<>") in ("UNDEFINED", "NULL") or not processors.strip("0123456789,:-")


def _parse_options(words: list[str]) -> dict[str, str]:
    options: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals or key.lower() not in _KEYS:
            raise UsageError(f"unknown option {quoted(word)}; a host takes slots=, port= and user=")
        if setting := _KEYS[key.lower()]:
            options[setting] = _only(setting, options.get(setting), value)
    return options


def _apply(options: dict[str, str], entry: Entry) -> None:
    if "slots" in options:
        entry.slots = _only("slots", entry.slots, parse_slots(options["slots"]))
    if "max_slots" in options:
        most = parse_slots(options["max_slots"])
        # Open MPI takes max_slots as the count when there is no other.
        entry.slots = entry.slots or most
        if entry.slots > most:
            raise UsageError(f"{entry.slots} slots are more than max_slots={most}")
    if "port" in options:
        entry.port = _only("port", entry.port, parse_port(options["port"]))
    if "user" in options:
        entry.user = _only("user", entry.names_a_user, parse_user(options["user"]))


def _only(setting: str, earlier: object, value: Value) -> Value:
    if earlier:
        raise UsageError(f"{setting} is given twice")
    return value
