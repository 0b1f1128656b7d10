"""Memory must not grow with input, output or tasks: each at a usual size, and ten times it."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import tm
from bench import usage
from bench.measure import Results, check
from bench.usage import MB

HOSTS = 4
USUAL_OUTPUT = 50_000_000
USUAL_COMMANDS = 10_000
USUAL_ROWS, ROW_SIZE = 5_000, 600
USUAL_LAUNCHES, ARGUMENT_SIZE = 200, 50_000
FLAT = 1.25


def _peak(argv: Sequence[str], stdin: bytes = b"") -> tuple[int, int]:
    """The command's largest RSS, and how many bytes it printed."""
    reader, writer = os.pipe()
    os.write(writer, stdin)
    os.close(writer)
    peak = size = 0
    with subprocess.Popen(argv, stdin=reader, stdout=subprocess.PIPE) as client:
        os.close(reader)
        assert client.stdout
        while piece := client.stdout.read1(1 << 20):
            size += len(piece)
            peak = max(peak, usage.peak_rss(client.pid))
    check(client.returncode == 0 and peak, f"{argv} exited {client.returncode}")
    return peak, size


def _hold_flat(results: Results, work: str, measure: Callable[[int], int]) -> None:
    usual, tenfold = measure(1), measure(10)
    unit = f"x the memory ({usual / MB:.0f} to {tenfold / MB:.0f} MB)"
    results.hold(f"Ten times {work}", tenfold / usual, "at most", FLAT, unit)


def clients(results: Results) -> None:
    with tm.start(cluster="local", nodes=HOSTS) as job:
        for words in (["map"], ["run", "-b"], ["run", "--json"]):

            def printing(factor: int, words: list[str] = words) -> int:
                each = factor * USUAL_OUTPUT // HOSTS
                script = f"yes ${{TM_TASK}}{'x' * 70} | head -c {each}"
                argv = ["tm", *words, "--job", job.id]
                if words == ["map"]:
                    peak, size = _peak(argv, f"{script}\n".encode() * HOSTS)
                else:
                    peak, size = _peak([*argv, "sh", "-c", script])
                check(size >= each * HOSTS, f"{size} bytes came")
                return peak

            _hold_flat(results, f"50 MB of output: `tm {' '.join(words)}`", printing)

    def listing(factor: int) -> int:
        count = factor * USUAL_COMMANDS
        with tm.start(cluster="local", nodes=2, slots=4) as job:
            done = sum(1 for _ in job.map(["/bin/true", str(n)] for n in range(count)))
            peak, size = _peak(["tm", "list", job.id, "--json"])
        check(done == count and size > 100 * count, f"{size} bytes were listed")
        return peak

    _hold_flat(results, "10,000 finished commands: `tm list JOB`", listing)


def tables(results: Results) -> None:
    with (
        tm.start(cluster="local", nodes=2, slots=4) as job,
        tempfile.TemporaryDirectory() as folder,
    ):
        piped = "<(cat runs.csv) --results done.csv --joblog $$.log"
        for work, words in (("a file", "runs.csv"), ("a pipe, with results and a job log", piped)):

            def sweeping(factor: int, words: str = words) -> int:
                count = factor * USUAL_ROWS
                with Path(folder, "runs.csv").open("w") as file:
                    file.write("n,note\n")
                    file.writelines(f"{n:06},{'x' * ROW_SIZE}\n" for n in range(count))
                script = f'cd "$0" && exec tm map --job {job.id} --csv {words} -- echo {{n}}'
                peak, size = _peak(["bash", "-c", script, folder])
                check(size == 7 * count, f"{size} bytes came")
                return peak

            _hold_flat(results, f"a table of 3 MB: `tm map --csv` from {work}", sweeping)


def mother(results: Results) -> None:
    def after_launches(factor: int) -> int:
        with tm.start(cluster="local", nodes=1) as job:
            process = usage.mother(job)  # Asked later, she would list every command.
            for number in range(factor * USUAL_LAUNCHES):
                job.run(["/bin/true", str(number).ljust(ARGUMENT_SIZE)], check=True)
            time.sleep(0.5)
            return usage.rss(process)

    _hold_flat(results, "200 launches with 50 kB of arguments: mother superior", after_launches)
