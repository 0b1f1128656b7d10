"""Launches inside a job of a real OpenPBS, beside its own tm_spawn and pbsdsh.

A round is a PBS job, so that it has a first `tm run`. Its script is this module's `one_round`.
"""

from __future__ import annotations

import json
import os
import shlex
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from bench.measure import SETTLE, Contender, Results, check, describe, run, timed

HOSTS, SLOTS, MOST_ROUNDS = (4, 32), 2, 9
PBS_LOOP, LOOP, MULTI = "PBS's tm_spawn loop", "libtm's tm_spawn loop", "tm_spawn_multi"
FIRST, LATER, PBSDSH = "tm run, the first", "tm run, a later one", "pbsdsh"
PROGRAMS = {PBS_LOOP: "pbs-loop", LOOP: "libtm-loop", MULTI: "libtm-multi"}
BACKLOG = "long_backlog.so"
# Ours, and what it is held against.
PAIRS = ((MULTI, PBS_LOOP), (LOOP, PBS_LOOP), (LATER, PBSDSH), (FIRST, PBSDSH))


def openpbs(results: Results) -> None:
    if not os.environ.get("OPENPBS") or os.geteuid():
        why = "it needs root" if os.environ.get("OPENPBS") else "`OPENPBS` names no installation"
        results.notes["Beside OpenPBS"] = f"skipped: {why}"
        print(f"  skipped: {why}", flush=True)
        return
    from tests.clusters.openpbs_bed import OpenPbsBed

    with OpenPbsBed(hosts=max(HOSTS), settings=()) as bed:
        _build(bed.folder)
        for hosts in HOSTS:
            _race(results, f"OpenPBS stock, {hosts} hosts", bed, hosts, may_stall=True)
        bed.set_quickack(True)
        bed.preload_into_demux(bed.folder / BACKLOG)
        for hosts in HOSTS:
            title = f"OpenPBS without its stalls, {hosts} hosts"
            _race(results, title, bed, hosts, may_stall=False)


def _build(folder: Path) -> None:
    prefix = Path(os.environ["OPENPBS"]).resolve()
    theirs = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lpbs"]
    ours = shlex.split(run(["tm", "config", "--cflags", "--libs"]).decode())
    compiler = [os.environ.get("CC", "cc"), "-O2"]
    launch, backlog = (str(Path(__file__).with_name(n)) for n in ("tm_launch.c", "long_backlog.c"))
    run([*compiler, "-shared", "-fPIC", backlog, "-o", str(folder / BACKLOG)])
    for name, flags in {PBS_LOOP: theirs, LOOP: ours, MULTI: ["-DMULTI", *ours]}.items():
        run([*compiler, launch, *flags, "-o", str(folder / PROGRAMS[name])])


def _race(results: Results, title: str, bed: Any, hosts: int, may_stall: bool) -> None:
    arguments = (str(bed.folder), hosts * SLOTS, may_stall)
    code = f"from bench.pbs import one_round; one_round{arguments!r}"
    script = shlex.join(["env", "-C", str(Path(__file__).parents[1]), sys.executable, "-c", code])
    rounds = []
    for _ in range(min(results.rounds, MOST_ROUNDS)):
        output = bed.batch(script, slots=[SLOTS] * hosts)
        check(output.startswith("{") and output.count("\n") == 1, output[-300:])
        rounds.append(json.loads(output))
    medians = {}
    for name in rounds[0]:
        results.samples[f"{title}: {name}"] = samples = [each[name] for each in rounds]
        medians[name] = statistics.median(samples)
        print(f"  {title}: {name}: {describe(samples)}", flush=True)
    for ours, theirs in PAIRS:
        gain = medians[theirs] / medians[ours]
        results.notes[f"{title}: {ours}"] = f"{gain:.3g} x as fast as {theirs}"


def one_round(folder: str, tasks: int, may_stall: bool) -> None:
    """Prints each contender's seconds. All but the first `tm run` have a turn to warm up."""

    def command(*argv: str) -> Contender:
        # pbsdsh exits with 0 whatever happens, but names a task that failed.
        return timed(lambda: check(not run(argv), f"a task of {argv[0]} failed"), tasks)

    def program(name: str) -> float:
        count, seconds = run([f"{folder}/{PROGRAMS[name]}"]).split()
        check(int(count) == tasks, f"{name} ran {int(count)} tasks")
        return float(seconds)

    tm_run = command("tm", "run", "/bin/true")
    contenders = {LATER: tm_run, PBSDSH: command("pbsdsh", "--", "/bin/true")}
    contenders |= {name: partial(program, name) for name in PROGRAMS}
    seconds, overflows = {}, _overflows()
    for name, contender in [(FIRST, tm_run), *contenders.items(), *contenders.items()]:
        time.sleep(SETTLE)
        seconds[name] = contender()
    check(may_stall or _overflows() == overflows, "a backlog overflowed, which stalls PBS for 1 s")
    print(json.dumps(seconds))


def _overflows() -> int:
    """Of the backlogs on this host."""
    names, values = map(str.split, Path("/proc/net/netstat").read_text().splitlines()[:2])
    return int(values[names.index("ListenOverflows")])
