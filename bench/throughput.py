"""Many short commands, and much output."""

from __future__ import annotations

import os
import shlex
import tempfile
from pathlib import Path

import tm
from bench import peers
from bench.measure import Contender, Results, check, command, ratio, run, timed

CORES = len(os.sched_getaffinity(0))
# Enough that a core has a command to run while another's result is on its way.
SLOTS = 4 * CORES


def shell_map(results: Results) -> None:
    # tm starts the first kind of line without a shell, and gives the second to bash.
    _race_lines(results, "5,000 plain lines", "/bin/true", "/bin/sh")
    _race_lines(results, "5,000 lines that need bash", "/bin/true &>/dev/null", "/bin/bash")


def _race_lines(results: Results, title: str, line: str, shell: str) -> None:
    count, slots = 5000, str(SLOTS)
    with tempfile.NamedTemporaryFile("w") as lines:
        lines.write(f"{line}\n" * count)
        lines.flush()
        commands = {
            "tm map, cold": ["tm", "map", "--cluster", "local", "--slots", slots, lines.name],
            "xargs": ["xargs", "-a", lines.name, "-d", "\n", "-n", "1", "-P", slots, shell, "-c"],
            "parallel": ["parallel", "--plain", "-j", slots, "-a", lines.name],
        }
        env = os.environ | {"PARALLEL_SHELL": shell}
        contenders = {
            name: command(argv, count, env=env)
            for name, argv in commands.items()
            if peers.installed(argv[0])
        }
        medians = results.race(title, contenders, 3)
    work = f"`tm map`, {title}"
    results.hold(
        work, ratio(medians, "parallel", "tm map, cold"), "at least", 3, "x faster than parallel"
    )
    results.hold(work, ratio(medians, "tm map, cold", "xargs"), "at most", 1.5, "x xargs -P")


def _into_pipe(script: str, processes: int, least: int) -> Contender:
    def work() -> None:
        counted = run(
            ["bash", "-o", "pipefail", "-c", f"{script} | wc -lc"], stdin=peers.open_stdin()
        )
        lines, size = map(int, counted.split())
        check(lines == least // 80 and size >= least, f"{lines} lines and {size} bytes came")

    return timed(work, processes)


def labelled_output(results: Results) -> None:
    hosts, size = 16, 16_000_000
    with tempfile.TemporaryDirectory() as folder, tm.start(cluster="local", nodes=hosts) as job:
        file = Path(folder, "lines")
        file.write_bytes((b"x" * 79 + b"\n") * (size // 80))
        cat = ["cat", str(file)]
        scripts = {
            "bare cats": "{ " + f"{shlex.join(cat)} & " * hosts + "wait; }",
            "tm run --job -l": shlex.join(
                ["tm", "run", "--job", job.id, "--stdin", "none", "-l", *cat]
            ),
        }
        if peers.installed("mpiexec.hydra"):
            scripts["hydra -l"] = shlex.join(peers.hydra(hosts, "-l", *cat))
        contenders = {name: _into_pipe(text, hosts, hosts * size) for name, text in scripts.items()}
        medians = results.race("16 x 16 MB of lines", contenders, 5)
    work, ours = "`tm run -l`, 16 hosts printing 16 MB each", "tm run --job -l"
    results.hold(work, ratio(medians, "hydra -l", ours), "at least", 3, "x faster than hydra")
    results.hold(work, ratio(medians, ours, "bare cats"), "at most", 3, "x bare cats")
