"""What tests do with a PBS, and the bed of the stand-in. openpbs_bed.py has the real one's."""

import re
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.clusters.pbs_stand_in.chunks import ADDRESSES
from tests.clusters.sandboxed_bed import SandboxedBed

STAND_IN = Path(__file__).with_name("pbs_stand_in")


class AnyPbsBed(SandboxedBed):
    """Hosts are p1.bed, p2.bed and so on. PBS's commands are in `programs`, which is on PATH."""

    cluster = "pbs"
    hold, release, cancel = "-h", ("qrls",), "qdel"
    unknown_queue = "-q nowhere"
    three_hosts, id_variable = ("p1.bed", "p2.bed", "p3.bed"), "PBS_JOBID"
    flavour: str
    is_real: bool
    programs: Path

    def address(self, host):
        raise NotImplementedError

    def queue(self):
        """The ids of the jobs that PBS has not finished with."""
        raise NotImplementedError

    def spawns(self, job):
        """The host of each task that PBS started for its job `job`, but for the script."""
        raise NotImplementedError

    def host_down(self, host):
        """A context in which jobs still start, but `host` starts none of their tasks."""
        raise NotImplementedError

    def attributes(self, job):
        """What qstat says of a job, even a finished one: `job_state`, `resources_used.mem`..."""
        history = [] if self.flavour == "torque" else ["-x"]
        text = self.run("qstat", "-f", *history, job).stdout.replace("\n\t", "")
        return dict(re.findall(r"^ +(\S+) = (.*)", text, re.M))

    def resources(self, job):
        """What the job has asked for with -l."""
        pairs = ((name.partition("."), value) for name, value in self.attributes(job).items())
        return {name: value for (kind, _, name), value in pairs if kind == "Resource_List"}

    def request(self, slots):
        """qsub's options for the first hosts, with `slots` each."""
        if self.flavour == "torque":
            return "-l", "nodes=" + "+".join(f"1:ppn={count}" for count in slots)
        chunks = (f"1:host=p{i}:ncpus={count}:mpiprocs={count}" for i, count in enumerate(slots, 1))
        return "-l", "select=" + "+".join(chunks)

    def qsub(self, script, *options, output="job.out"):
        """Queues `script` with the client's environment, and returns the job's id."""
        output = self.folder / output
        output.unlink(missing_ok=True)
        always = ("-V", "-j", "oe", "-o", output, "-S", "/bin/sh")
        return self.run("qsub", *always, *options, input=f"#!/bin/sh\n{script}").stdout.strip()

    def output_of(self, job, output="job.out"):
        """Waits for the job's end: a real PBS delivers the file only then."""
        self.until(lambda: job not in self.queue())
        return (self.folder / output).read_text()

    def batch(self, script, slots=(1, 1, 1), options=None):
        """Runs `script` on hosts with `slots` each, or as `options` ask, and returns its output."""
        output = self.output_of(self.qsub(script, *(options or self.request(slots))))
        self.until(lambda: not self.queue())
        return output

    def lend(self, hosts, script):
        if self.flavour == "torque":
            request = "nodes=" + "+".join(hosts)
        else:
            request = "select=" + "+".join(f"1:host={host.partition('.')[0]}" for host in hosts)
        return self.qsub(script, "-l", request, output="lent.out")

    def leftovers(self):
        handshakes = [str(path) for path in (self.folder / "state").rglob(".pbs-*")]
        return super().leftovers() + handshakes + [f"PBS job {job}" for job in self.queue()]


class PbsBed(AnyPbsBed):
    """The stand-in, as `openpbs` or `torque`."""

    is_real = False

    def __init__(self, flavour, spawner="pbsdsh"):
        self.flavour = flavour
        self._spawner = spawner

    def start(self):
        self.programs = self.make_folder("pbs")
        stand_in = [sys.executable, "-IS", str(STAND_IN), str(self.programs), self.flavour]
        attach = ["pbs_attach"] if self.flavour == "openpbs" else []
        for command in (
            "qsub",
            "qstat",
            "qdel",
            "qrls",
            "qsig",
            "pbsnodes",
            self._spawner,
            *attach,
        ):
            self.write_script(f"pbs/{command}", f'exec {shlex.join(stand_in)} {command} "$@"')
        self.env["PATH"] = f"{self.programs}:{self.env['PATH']}"
        names = "".join(f"{self.address(host)} {host}\n" for host in ADDRESSES)
        (self.programs / "hosts").write_text(Path("/etc/hosts").read_text() + names)
        self.as_root("mount", "--bind", self.programs / "hosts", "/etc/hosts")
        self.serve(*stand_in, "server", user=True)
        self.until(lambda: self.run("qstat", status=None).returncode == 0)

    def address(self, host):
        return ADDRESSES[host]

    def queue(self):
        return self.run("qstat").stdout.split()

    def spawns(self, job):
        lines = (self.programs / "spawns").read_text().splitlines()
        return sorted(host for name, host in map(str.split, lines) if name == job)

    @contextmanager
    def host_down(self, host):
        down = self.programs / f"{host}.down"
        down.touch()
        try:
            yield
        finally:
            down.unlink()
