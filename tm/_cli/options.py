"""The WHERE and LAUNCH options, which several commands share."""

from __future__ import annotations

import os

from tm._errors import UsageError
from tm._launch import checks
from tm._launch.checks import duration
from tm._launch.spec import MPI_PROTOCOLS, ORDERS, Spec
from tm._warnings import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse
    from typing import Any

# argparse's own, for which `tm run` does not want to import it.
REMAINDER = "..."
# The WHERE options that pick hosts, and those that only a new job has a use for.
CHOOSING = ("nodes", "hosts", "exclude", "hostfile", "slots")
SHAPING = (
    *("fanout", "host_timeout", "connect_timeout", "rsh", "transport", "ports", "sister", "python"),
    *("partial", "option"),
)


def add_job(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="a job's id or name, or its scheduler's id")


def add_name(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", help="a name by which commands can find the job")


def add_orphan_timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--orphan-timeout",
        type=duration,
        metavar="S",
        help="how long hosts keep their tasks with no mother superior (default: a day)",
    )


def add_where(parser: argparse.ArgumentParser, existing: bool = True) -> None:
    add = parser.add_argument_group("where").add_argument
    if existing:
        add("--job", help="use this running job (default: $TM_JOBID, unless --cluster is given)")
    add("--cluster", metavar="TYPE", help="local, ssh, slurm, pbs, nomad, kubernetes or mesos")
    add("-N", "--nodes", type=int, metavar="N", help="the number of hosts")
    add(
        "-w",
        "--hosts",
        action="append",
        metavar="LIST",
        help="hosts, such as a,b:2,gpu[01-16],@group",
    )
    add("-x", "--exclude", action="append", metavar="LIST", help="hosts to leave out")
    add("--hostfile", metavar="FILE", help="a file of hosts, one entry a line; - is stdin")
    add("--slots", type=int, metavar="K", help="slots per host")
    add("--fanout", type=int, metavar="K", help="children per daemon (default: 32)")
    add(
        "--host-timeout", type=duration, metavar="S", help="silence after which a host is lost (30)"
    )
    add(
        "--connect-timeout",
        type=duration,
        metavar="S",
        help="time to start a host (--host-timeout)",
    )
    add("--rsh", metavar="COMMAND", help="how to reach an ssh host (default: ssh)")
    add("--transport", choices=("auto", "tcp", "ssh"), help="what carries an ssh job's links")
    add("--ports", metavar="A-B", help="the ports that sisters may listen on")
    add("--sister", metavar="PATH", help="tm-sister is already there on the hosts; send nothing")
    add("--python", metavar="PATH", help="the interpreter, on hosts that need one (this one)")
    add("--partial", action="store_true", default=None, help="start with the hosts that answer")
    add("--no-partial", action="store_false", dest="partial", help="need every host")
    add("-O", "--option", action="append", metavar="TEXT", help="pass this to the scheduler")


def add_launch(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("launch").add_argument
    add("-n", "--tasks", type=int, metavar="N", help="N tasks, dealt round the slots")
    add("--per-host", action="store_true", help="one task per host")
    add("--place", choices=ORDERS, help="the order of ranks over hosts (default: the slots')")
    add("-l", "--label", action="store_true", help="start each line with its host")
    add("--label-format", metavar="FORMAT", help="a label made of {host}, {rank}, {slot}, {job}")
    add("-b", "--gather", action="store_true", help="print each distinct result once, at the end")
    add("--json", action="store_true", help="print a JSON line per task as it ends")
    add("-u", "--unbuffered", action="store_true", help="pass bytes on as they come")
    add("--output", metavar="PATTERN", help="write files on the hosts: {rank}, {host}, {job}")
    add("--stdin", metavar="all|none|RANK", help="who gets our stdin (default: all)")
    add("-t", "--timeout", type=duration, metavar="S", help="end the tasks after S seconds")
    add("--fail-fast", action="store_true", help="end all tasks at the first failure")
    add("--grace", type=duration, metavar="S", help="time between TERM and KILL (default: 5)")
    add("--export", choices=("all", "none"), help="whether tasks get our environment")
    add("-e", "--env", action="append", metavar="NAME[=VALUE]", help="set or pass one variable")
    add(
        "-C", "--chdir", metavar="DIR", help="start tasks in this directory; '~' is the host's home"
    )
    add("--shell", action="store_true", help="give the command to bash, or without it to /bin/sh")
    add("--bash", action="store_true", help="insist on bash, and pass on your exported functions")
    add("--leave-running", action="store_true", help="let background processes outlive the job")
    add("--pbs-env", action="store_true", help="set the PBS_* variables that TM clients look for")
    add("--cpus-per-task", type=int, metavar="C", help="bind each task to C CPUs of its own")
    add("--gpus-per-task", type=float, metavar="G", help="give each task G GPUs of its own")
    add("--mem-per-task", metavar="SIZE", help="count this much, such as 4G, for each task")
    add("--mpi", action="store_true", help="start an MPI program as one world")
    add("--mpi-protocol", choices=MPI_PROTOCOLS, help="--mpi, with only this (default: auto, both)")
    add("--torch", action="store_true", help="take the place of torchrun")


def add_restarts(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("restarts").add_argument
    add("--max-restarts", type=int, metavar="N", help="after a failure, start again up to N times")
    add("--spares", type=int, metavar="K", help="keep the last K hosts to replace lost ones")


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "command", nargs=REMAINDER, metavar="CMD", help="the program and its arguments"
    )


def command(args: argparse.Namespace) -> list[str]:
    words: list[str] = args.command[args.command[:1] == ["--"] :]
    if not words:
        raise UsageError("no command was given")
    return words


def choice(args: argparse.Namespace) -> dict[str, Any]:
    """The options that choose hosts. A host file may be a pipe, so it is read once, here."""
    args.hosts, args.hostfile = checks.host_list(args.hosts, args.hostfile), None
    args.exclude = checks.exclusions(args.exclude) or None
    return {"nodes": args.nodes, "hosts": args.hosts, "exclude": args.exclude}


def given(args: argparse.Namespace, names: tuple[str, ...]) -> list[str]:
    """The flags of those of these options that are on the command line."""
    values = {name.replace("_", "-"): getattr(args, name) for name in names}
    return [
        f"--no-{flag}" if value is False else f"--{flag}"
        for flag, value in values.items()
        if value is not None
    ]


def where(args: argparse.Namespace, partial: bool) -> dict[str, Any]:
    names = "cluster slots fanout host_timeout connect_timeout rsh transport ports sister python"
    keywords = {name: getattr(args, name) for name in names.split()} | choice(args)
    return keywords | {
        "options": args.option,
        "orphan_timeout": getattr(args, "orphan_timeout", None),
        "partial": partial if args.partial is None else args.partial,
    }


def variables(args: argparse.Namespace) -> list[str]:
    entries = []
    for entry in args.env or ():
        if "=" in entry or not entry:
            entries.append(entry)
        elif entry in os.environ:
            entries.append(f"{entry}={os.environ[entry]}")
        else:
            warn(f"-e {entry:.60} is ignored: we have no such variable")
    return entries


def stdin_reader(args: argparse.Namespace) -> int | str | None:
    reader: str | None = args.stdin
    return int(reader) if reader and reader.isdecimal() and len(reader) < 20 else reader


def spec(args: argparse.Namespace, argv: list[str] | None) -> Spec:
    if args.gather + args.json + (args.output is not None) > 1:
        raise UsageError("give only one of --gather, --json and --output")
    if args.output is not None and (args.label or args.label_format is not None):
        raise UsageError("tasks write their --output files themselves, so those have no labels")
    names = "slots tasks per_host export shell bash timeout fail_fast grace output mpi torch"
    names += " cpus_per_task gpus_per_task mem_per_task leave_running mpi_protocol pbs_env place"
    keywords = {name: getattr(args, name) for name in names.split()} | choice(args)
    keywords |= {name: getattr(args, name, None) for name in ("max_restarts", "spares")}
    return Spec(argv, env=variables(args), cwd=args.chdir, **keywords)


def view(args: argparse.Namespace) -> dict[str, Any]:
    """How output is to be shown. A submitted job keeps this in its record."""
    if args.label_format is not None:
        from tm._cli.labels import check_format

        check_format(args.label_format)
    whole = "--json" if args.json else "--gather" if args.gather else None
    if whole and (args.label or args.label_format is not None):
        warn(f"labels are ignored with {whole}")
    if args.unbuffered and (whole or args.output is not None):
        warn(f"--unbuffered is ignored with {whole or '--output'}")
    names = ("label", "label_format", "gather", "json", "unbuffered")
    return {name: getattr(args, name) for name in names}
