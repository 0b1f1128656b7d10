"""`tm_rsh`: stands in for ssh, so that an MPI launcher starts its daemons through a tm job."""

from __future__ import annotations

import sys
from typing import NoReturn

from tm._cli import foreground, process
from tm._cli.parser import Parser
from tm._cli.pbs_dsh import find_host
from tm._client import contact
from tm._client.naming import default_job
from tm._errors import TMError, UsageError
from tm._launch.layout import Layout
from tm._launch.spec import Spec
from tm._version import VERSION

EXAMPLES = """\
tm_rsh node1 'echo $TM_HOST'
mpirun --mca plm_rsh_agent tm_rsh --hostfile "$TM_NODEFILE" ./solver
"""
# The options of ssh that take a value.
WITH_VALUE = "BbcDEeFIiJLlmOoPpQRSWw"


def build() -> Parser:
    """For help only: ssh's options are many, and all but -n are skipped."""
    description = "Run a shell command on a host of the current job, as ssh would."
    parser = Parser(EXAMPLES, prog="tm_rsh", description=description)
    parser.add_argument("-n", action="store_true", help="do not read stdin")
    parser.add_argument("--version", action="version", version=f"tm_rsh (tm) {VERSION}")
    parser.add_argument("host", metavar="[USER@]HOST", help="one of the job's hosts")
    parser.add_argument("words", nargs="+", metavar="WORD", help="joined, and run as with --shell")
    return parser


def main() -> NoReturn:
    process.run_and_exit("tm_rsh", _run)


def _skip_options(words: list[str]) -> str:
    """Removes the leading options, and returns their letters."""
    letters = ""
    while words and words[0].startswith("-"):
        if (word := words.pop(0)) == "--":
            break
        for position, letter in enumerate(word[1:], 2):
            letters += letter
            if letter in WITH_VALUE:
                if position == len(word):  # The value is the next word.
                    del words[:1]
                break
    return letters


def _run() -> int:
    words = sys.argv[1:]
    if words[:1] in (["-h"], ["--help"], ["--version"]):
        build().parse_args(words)
    letters = _skip_options(words)
    host = words.pop(0).rpartition("@")[2] if words else None
    letters += _skip_options(words)
    if host is None or not words:
        raise UsageError("give a host and a command (see `tm_rsh --help`)")
    try:
        connection = contact.connect(default_job())
        layout = Layout(connection.settings)
        slot = layout.first_slots[find_host(connection.settings, host)]
    except UsageError as error:
        raise TMError(str(error)) from None  # As ssh does, exit 255 for an unknown host.
    spec = Spec(words, shell=True, where=[slot])
    spec.start_anywhere()
    spec.sees_all_gpus = True  # An MPI launcher's daemon serves all of its host's ranks.
    if "n" not in letters and not foreground.stdin_has_nothing():
        spec.give_stdin("all")
    return foreground.launch(connection, spec, foreground.PLAIN, quiet=True)
