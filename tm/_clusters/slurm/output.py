"""Where a batch job's output goes."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from tm._clusters import batch
from tm._errors import TMError


def output_paths() -> dict[int, str]:
    """By stream. A job from salloc has none, and Slurm leaves some patterns, such as %N, in."""
    paths = {}
    with suppress(TMError, KeyError):
        facts = batch.ask(["scontrol", "show", "job", os.environ["SLURM_JOB_ID"]]).stdout
        for stream, name in ((1, "StdOut"), (2, "StdErr")):
            if found := re.search(rf"^ +{name}=(/.*)$", facts, re.MULTILINE):
                paths[stream] = found[1]
    return paths
