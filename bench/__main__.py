"""Runs the benchmark's parts, prints the table, and writes JSON, Markdown and an SVG."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import sys
import tempfile

from bench import (
    control,
    footprint,
    functions,
    launch,
    memory,
    pbs,
    report,
    ssh,
    sweeps,
    throughput,
    worlds,
)
from bench.measure import BUILD, Results
from bench.simulation import scale


def simulation(results: Results) -> None:
    results.simulation = scale.study()
    largest = results.simulation["rows"][-1]
    work = f"Simulated, {largest['hosts']:,} hosts"
    results.hold(work, 1e3 * largest["multicast"]["seconds"], "at most", 100, "ms a launch")
    results.notes[f"{work}, joining"] = f"{largest['join']['seconds']:.1f} s"


PARTS = {
    part.__name__: part
    for part in (
        *(launch.by_hosts, launch.many_per_host, launch.against_loop, pbs.openpbs),
        *(sweeps.job_map, sweeps.million, functions.executor),
        *(throughput.shell_map, throughput.labelled_output, ssh.real_sshds),
        *(worlds.mpi_start, worlds.torch_restart),
        *(control.lifecycle, control.takeover),
        *(footprint.idle, footprint.slow_reader, footprint.many_tasks),
        *(footprint.growth, memory.clients, memory.tables, memory.mother),
        *(footprint.many_daemons, simulation),
    )
}


def write(results: Results) -> str:
    text = report.markdown(results)
    if results.simulation:
        text += f"\n\n{scale.report(results.simulation)}"
    BUILD.mkdir(parents=True, exist_ok=True)
    (BUILD / "results.json").write_text(json.dumps(dataclasses.asdict(results), indent=1))
    (BUILD / "results.md").write_text(text + "\n")
    (BUILD / "launch-time.svg").write_text(report.svg(results))
    return text


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=15, help="at most this many a race")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")

    os.environ["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    os.environ["TM_REGISTRY"] = "files"
    results = Results(args.rounds)
    with tempfile.TemporaryDirectory() as os.environ["TM_HOME"]:
        for name in args.parts or PARTS:
            print(name, flush=True)
            PARTS[name](results)
            text = write(results)  # After each part, so that a failure loses only that one.

    print(f"\n{text}\n\nWritten to {BUILD}/.")


# The workers of a process pool import this module too.
if __name__ == "__main__":
    main()
