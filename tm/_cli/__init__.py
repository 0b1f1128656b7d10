"""The commands: parsing and printing only.

Each command is a module with `EXAMPLES`, `add_arguments(parser)` and `run(args)`, which returns
the exit status. `parser.COMMANDS` lists them.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# Start-up is much of these commands' time.
URGENT = ("run", "shell", "kill", "suspend", "resume")


def _put_own_modules_first() -> None:
    """PYTHONPATH is for tasks: an `enum.py` in it must not replace the one that we import.

    Its folders stay on the path, since tm and its libraries may be installed in them.
    """
    library = os.path.dirname(os.__file__)
    if library not in sys.path:
        return
    at = sys.path.index(library)
    theirs, ours = sys.path[:at], sys.path[at:]
    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    # Where we came from such a folder, our libraries did too, and must precede the system's.
    standard = 2 if home in theirs and home not in ours else len(ours)
    sys.path[:] = ours[:standard] + theirs + ours[standard:]


# Every command imports this module before any other that it needs.
_put_own_modules_first()


def main() -> NoReturn:
    from tm._cli import process

    process.run_and_exit("tm", _dispatch)


def _dispatch() -> int:
    if sys.argv[1:] and sys.argv[1] in URGENT:
        from tm._cli.shortcut import Shortcut

        command = __import__(f"tm._cli.commands.{sys.argv[1]}", fromlist=["run"])
        command.add_arguments(plain := Shortcut())
        if plain.parse(sys.argv[2:]):
            return int(command.run(plain))

    if sys.argv[1:2] == ["--locate-for-libtm"]:
        from tm._cli import locate

        return locate.run(sys.argv[2] if sys.argv[2:] else None)

    from tm._cli import parser

    args = parser.parse(sys.argv[1:])
    return int(args.run(args))
