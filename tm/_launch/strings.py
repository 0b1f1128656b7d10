"""Arguments and variables as the daemons take them: blocks in which each string ends in NUL."""

from __future__ import annotations

import os

from tm._errors import TM_ENOTFOUND, UsageError
from tm._launch import checks
from tm._variables import not_passed_on

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]
    Variables = Mapping[Any, Any] | Iterable[str | bytes]

# Linux takes no longer path, and has no room for more arguments or variables.
LONGEST_PATH, MOST_WORDS = 4096, 1_000_000


def encode(word: object, what: str) -> bytes:
    try:
        encoded = os.fsencode(word)  # type: ignore[arg-type]
    except (TypeError, UnicodeError):
        raise UsageError(f"{what} must be text or bytes, not {checks.shown(word)}") from None
    if b"\0" in encoded:
        raise UsageError(f"{what} cannot hold a NUL: {word!r:.60}")
    return encoded


def path(word: object, what: str) -> bytes:
    if len(encoded := encode(word, what)) > LONGEST_PATH:
        raise UsageError(f"{what} may have at most {LONGEST_PATH:,} bytes")
    return encoded


def words(argv: Iterable[Word]) -> bytes:
    listed = checks.listed("arguments", argv, MOST_WORDS)
    return b"".join([encode(word, "an argument") + b"\0" for word in listed])


def command(
    argv: Word | Iterable[Word], shell: bool = False, bash: bool = False, shown: str | None = None
) -> bytes:
    """With `shell`, the words are joined into one command line. A host gives that to bash, or if it
    has none, and `bash` does not insist, to /bin/sh. People see `shown` in place of the line.

    A line's block is "", the shell of last resort, the line, and perhaps `shown`.
    """
    is_line = shell and isinstance(argv, (str, bytes, os.PathLike))
    block = words([argv] if is_line else argv)  # type: ignore[list-item,arg-type]
    if not block:
        raise UsageError("the command is empty", TM_ENOTFOUND)
    if not shell:
        # A program without a name is never found, and its arguments must not pass for a line.
        return block if block[0] else b"\0"
    line = block[:-1].replace(b"\0", b" ")
    block = b"\0%s\0%s\0" % (b"bash" if bash else b"/bin/sh", line)
    return block if shown is None else block + words([shown])


def exported_functions() -> bytes:
    """The variables in which bash passes on what `export -f` has named."""
    own = os.environb.items()
    return b"".join([b"%s=%s\0" % entry for entry in own if entry[0].startswith(b"BASH_FUNC_")])


def split(block: bytes) -> list[str]:
    """A command's arguments, as people see them."""
    parts = os.fsdecode(block).removesuffix("\0").split("\0")
    if parts[0] or len(parts) < 3:
        return parts
    shell, line = parts[1], parts[-1]
    return [shell, "-c", *["--"] * line.startswith(("-", "+")), line]


def variables(env: Variables) -> bytes:
    if isinstance(env, (str, bytes)) or not hasattr(env, "__iter__"):
        raise UsageError(f"an environment must be a mapping or a list, not {env!r:.60}")
    entries = []
    if hasattr(env, "items"):
        for name, value in env.items():
            if b"=" in (name := encode(name, "a variable's name")):
                raise UsageError(f"a variable's name cannot hold '=': {os.fsdecode(name)!r:.60}")
            entries.append(name + b"=" + encode(value, "a variable's value"))
    else:
        listed = checks.listed("an environment", env, MOST_WORDS)
        entries = [encode(entry, "a variable") for entry in listed]
    for entry in entries:
        if entry.find(b"=") < 1:
            raise UsageError(f"a variable must be NAME=VALUE, not {os.fsdecode(entry)!r:.60}")
    return b"".join([entry + b"\0" for entry in entries])


def own_environment() -> bytes:
    own, withheld = os.environb.items(), not_passed_on()
    return b"".join([b"%s=%s\0" % entry for entry in own if entry[0] not in withheld])


def exports_by_default(cluster_does: bool) -> bool:
    return cluster_does or "TM_TASK" in os.environ


def directory(cwd: Word | None) -> bytes:
    """Where tasks start. Hosts read a leading `~` as their home."""
    if cwd is None:
        try:
            return os.getcwdb()
        except FileNotFoundError:
            return os.readlink(b"/proc/self/cwd")  # "/its/path (deleted)"
    chosen = path(cwd, "a directory")
    # A folder named ~ is made by mistake, and whoever clears it out must not reach the homes.
    is_in_home = chosen.partition(b"/")[0] == b"~" and not os.path.lexists(b"~")
    try:
        is_whole = is_in_home or chosen.startswith(b"/")
        return chosen if is_whole else os.path.join(os.getcwdb(), chosen)
    except FileNotFoundError:
        raise UsageError("the current directory no longer exists") from None


def pwd_variable(cwd: bytes) -> bytes:
    """Only the host can say it for a directory in its home."""
    return b"PWD=%s\0" % os.path.normpath(cwd) if cwd.startswith(b"/") else b""


def is_at_home() -> bool:
    try:
        return os.path.samefile(".", os.path.expanduser("~"))
    except OSError:
        return False
