"""The ways to show a launch's output: as it is, labelled, gathered, or as JSON."""

from __future__ import annotations

import os

from tm._cli.screen import Screen as Screen
from tm._output.lines import Lines
from tm._output.views import Print, View
from tm._wire.launch import STDERR, STDOUT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # Gives a rank's host and slot.
    Locate = Callable[[int], tuple[str, int]]
    # Makes a label from a rank, its host, its slot and a stream.
    Format = Callable[[int, str, int, int], bytes]

COLOURS = (36, 32, 33, 35, 34)


def formatter(how: dict[str, Any], job: str, one_per_host: bool) -> Format | None:
    """None if lines are not to be labelled."""
    pattern = how["label_format"]
    if pattern is None:
        if not how["label"]:
            return None
        pattern = "{host}: " if one_per_host else "{host}/{rank}: "
    coloured = {n for n in (STDOUT, STDERR) if os.isatty(n) and not os.environ.get("NO_COLOR")}

    def label(rank: int, host: str, slot: int, stream: int) -> bytes:
        text = os.fsencode(pattern.format(host=host, rank=rank, slot=slot, job=job))
        colour = COLOURS[rank % len(COLOURS)]
        return b"\x1b[%dm%s\x1b[0m" % (colour, text) if stream in coloured else text

    return label


def labeller(
    how: dict[str, Any], job: str, locate: Locate, one_per_host: Callable[[], bool]
) -> Callable[[int, int], bytes] | None:
    """Makes a label from a rank and a stream."""
    short, long = formatter(how, job, True), formatter(how, job, False)
    if not (short and long):
        return None
    return lambda rank, stream: (short if one_per_host() else long)(rank, *locate(rank), stream)


def make_view(
    how: dict[str, Any], screen: Screen, label: Callable[[int, int], bytes] | None, alone: bool
) -> View:
    """`alone` says that only one task prints at a time."""
    if how["json"] or how["gather"]:
        from tm._cli.whole import Gathered, JsonLines

        return JsonLines(screen) if how["json"] else Gathered(screen)
    terminals = [stream for stream in (STDOUT, STDERR) if os.isatty(stream)]
    return Print(Lines(screen.write, label, how["unbuffered"] or (alone and not label), terminals))
