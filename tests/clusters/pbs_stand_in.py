"""A stand-in for PBS, of which no package exists: a server, and the commands that talk to it.

    pbs_stand_in.py FOLDER FLAVOUR COMMAND [ARGUMENT...]

FLAVOUR is `openpbs` or `torque`. Like PBS, the server starts each task in a session of its own,
at home, with the job's environment and output and no stdin; and it kills those sessions when the
job script exits. Hosts are only names, and any number of jobs may share them.
"""

import contextlib
import getopt
import itertools
import json
import os
import re
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

HOSTS = ["p1.bed", "p2.bed", "p3.bed", "p4.bed"]
KILL_DELAY = 5
# What OpenPBS takes only inside a chunk. The last is one that a site might define.
HOST_RESOURCES = {"arch", "host", "mem", "mpiprocs", "ncpus", "ngpus", "vmem", "scratch"}
FAILED_START = 15010


class Job:
    def __init__(self, folder, flavour, name, script, slots, output, variables):
        self.folder = folder / name
        self.folder.mkdir()
        self.flavour, self.slots, self.output = flavour, slots, output
        self.state = "H"
        self.sessions = []
        self._task_numbers = itertools.count(1)
        (self.folder / "script").write_text(script)
        (self.folder / "nodes").write_text("".join(f"{host}\n" for host in slots))
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": os.environ["HOME"],
            **variables,
            "TMPDIR": os.environ["TMPDIR"],
            "PBS_JOBID": name,
            "PBS_JOBCOOKIE": os.urandom(16).hex(),
            "PBS_MOMPORT": "15003",
            "PBS_ENVIRONMENT": "PBS_BATCH",
        }

    def release(self):
        self.state = "R"
        nodes = {"PBS_NODEFILE": str(self.folder / "nodes")}
        script = self.spawn(0, ["/bin/sh", str(self.folder / "script")], nodes)
        threading.Thread(target=self._end_after, args=[script]).start()

    def spawn(self, slot, argv, extra=None):
        env = {**self.env, **(extra or {})}
        env["PBS_NODENUM"] = str(list(dict.fromkeys(self.slots)).index(self.slots[slot]))
        env["PBS_TASKNUM"] = f"{next(self._task_numbers):08X}"
        if self.flavour == "torque":
            env["PBS_VNODENUM"] = str(slot)
        with open(self.output, "ab") as output:
            task = subprocess.Popen(
                argv,
                env=env,
                cwd=env["HOME"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                umask=0o077,
            )
        self.sessions.append(task.pid)
        return task

    def delete(self):
        if self.state != "R":
            self.state = "F"
            return
        signal_sessions(self.sessions, signal.SIGTERM)
        threading.Timer(KILL_DELAY, signal_sessions, [self.sessions, signal.SIGKILL]).start()

    def _end_after(self, script):
        script.wait()
        self.state = "E"
        signal_sessions(self.sessions, signal.SIGKILL)
        self.state = "F"


def signal_sessions(sessions, number):
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(pid) in sessions:
                os.kill(pid, number)


class Server:
    """Each public method is a request."""

    def __init__(self, folder, flavour):
        self._folder, self._flavour = folder, flavour
        self._jobs, self._tasks = {}, {}
        self._job_numbers = itertools.count(1)

    def submit(self, script, slots, output, variables, held, resources):
        name = f"{next(self._job_numbers)}.bed"
        self._jobs[name] = Job(self._folder, self._flavour, name, script, slots, output, variables)
        self._jobs[name].resources = resources
        if not held:
            self.release(name)
        return name

    def release(self, job):
        self._jobs[job].release()

    def states(self):
        return {name: job.state for name, job in self._jobs.items()}

    def delete(self, job):
        self._jobs[job].delete()

    def resources(self, job):
        return self._jobs[job].resources

    def slots(self, job):
        return self._jobs[job].slots

    def spawn(self, job, slot, argv):
        host = self._jobs[job].slots[slot]
        if self._jobs[job].state != "R" or (self._folder / f"{host}.down").exists():
            return None
        with open(self._folder / "spawns", "a") as spawns:
            print(job, host, file=spawns)
        try:
            task = self._jobs[job].spawn(slot, argv)
        except OSError:  # PBS reports success, and then the task fails.
            task = self._jobs[job].spawn(slot, ["sh", "-c", "echo exec failed >&2; exit 254"])
        self._tasks[task.pid] = task
        return task.pid

    def obit(self, task):
        status = self._tasks[task].wait()
        return status if status >= 0 else 256 - status

    def kill(self, task, number):
        signal_sessions([task], number)


class Commands:
    """Each public method is a program, and returns its exit status."""

    def __init__(self, folder, flavour):
        self._folder, self._flavour = folder, flavour
        self._torque = flavour == "torque"

    def server(self, arguments):
        server = Server(self._folder, self._flavour)

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                request, *values = json.loads(self.rfile.readline())
                with contextlib.suppress(BrokenPipeError):
                    self.wfile.write(json.dumps(getattr(server, request)(*values)).encode())

        socketserver.ThreadingUnixStreamServer(
            str(self._folder / "socket"), Handler
        ).serve_forever()

    def qsub(self, arguments):
        if arguments == ["--version"]:
            if self._torque:
                print("Version: 6.1.3", file=sys.stderr)
            else:
                print("pbs_version = 23.06.06")
            return 0
        pairs, files = getopt.getopt(arguments, "N:S:Vhj:l:o:q:r:")
        options = dict(pairs)
        if options.get("-q", "workq") != "workq":
            sys.exit("qsub: Unknown queue")
        items = [item for flag, value in pairs if flag == "-l" for item in value.split(",")]
        resources = dict(item.split("=", 1) for item in items)
        if not self._torque and resources.keys() & {"select", "place"}:
            for name in resources.keys() & HOST_RESOURCES:
                refusal = '"-lresource=" cannot be used with "select" or "place"'
                sys.exit(f"qsub: {refusal}, resource is: {name}")
        script = Path(files[0]).read_text() if files else sys.stdin.read()
        output = os.path.abspath(options.get("-o", "job.out"))
        variables = dict(os.environ) if "-V" in options else {}
        slots = self._place(resources)
        print(self._ask("submit", script, slots, output, variables, "-h" in options, resources))
        return 0

    def qstat(self, arguments):
        states = self._ask("states")
        if not arguments:
            print("\n".join(job for job, state in states.items() if state != "F"))
            return 0
        job = arguments[-1]
        if "-x" not in arguments and (status := self._refuse_if_gone("qstat", job, states)):
            return status
        print(f"Job Id: {job}\n    job_state = {states[job].replace('F', 'C')}")
        for name, value in self._ask("resources", job).items():
            print(f"    Resource_List.{name} = {value}")
        if states[job] == "H":
            print("    comment = Job held by the us\n\ter")
        return 0

    def qdel(self, arguments):
        (job,) = arguments
        states = self._ask("states")
        if self._torque and states.get(job) == "F":
            sys.exit(f"qdel: Request invalid for state of job MSG=invalid state - COMPLETE {job}")
        return self._refuse_if_gone("qdel", job, states) or self._ask("delete", job)

    def qrls(self, arguments):
        return self._ask("release", *arguments)

    def pbsdsh(self, arguments):
        # OpenPBS takes the program's options for its own, unless `--` comes first.
        parse, flags = (getopt.getopt, "u") if self._torque else (getopt.gnu_getopt, "")
        pairs, argv = parse(arguments, "c:n:h:osv" + flags)
        options = dict(pairs)
        slots = self._job_slots()
        if "-n" in options:
            chosen = [int(options["-n"])]
        elif "-h" in options:
            chosen = [slots.index(options["-h"])]
        elif "-u" in options:
            chosen = [i for i, host in enumerate(slots) if i == 0 or slots[i - 1] != host]
        else:
            chosen = range(int(options.get("-c", len(slots))))
        if self._torque and max(chosen) >= len(slots):
            sys.exit("pbsdsh: only so many nodes available")
        tasks = [self._spawn(slot % len(slots), argv) for slot in chosen]
        self._forward_signals(tasks)
        for index, task in enumerate(tasks):
            if task is None:
                print(f"error {FAILED_START} on spawn", file=sys.stderr)
            elif "-o" in options and not self._torque:
                continue
            elif (status := self._ask("obit", task)) and self._torque:
                print(f"pbsdsh: task {index} exit status {status}", file=sys.stderr)
            elif status:
                print(f"pbsdsh: task 0x{index:08X} exit status {status}")
        return 0

    def pbs_tmrsh(self, arguments):
        host, *argv = arguments
        task = self._spawn(self._job_slots().index(host), argv)
        return 255 if task is None else self._ask("obit", task) & 0xFF

    def _place(self, resources):
        """The node file's lines for `select=` or `nodes=`."""
        mine, other = ("nodes", "select") if self._torque else ("select", "nodes")
        if other in resources:
            sys.exit("qsub: Unknown resource")
        slots = []
        for chunk in resources.get(mine, "1").split("+"):
            first = chunk.partition(":")[0]
            details = dict(re.findall(r":(\w+)=([^:]+)", chunk))
            named = details.get("host") if first.isdigit() else first
            free = [host for host in HOSTS if host not in slots]
            hosts = [h for h in free if h.startswith(named)] if named else free[: int(first)]
            count = int(details.get("ppn" if self._torque else "mpiprocs", 1))
            slots += [host for host in hosts for _ in range(count)]
        return slots

    def _refuse_if_gone(self, program, job, states):
        if job not in states:
            print(f"{program}: Unknown Job Id {job}", file=sys.stderr)
            return 153
        if states[job] == "F" and not self._torque:
            print(f"{program}: {job} Job has finished", file=sys.stderr)
            return 35
        return 0

    def _job_slots(self):
        if "PBS_ENVIRONMENT" not in os.environ:
            sys.exit("not executing under PBS")
        return self._ask("slots", os.environ["PBS_JOBID"])

    def _spawn(self, slot, argv):
        return self._ask("spawn", os.environ["PBS_JOBID"], slot, argv)

    def _forward_signals(self, tasks):
        def forward(number, frame):
            for task in filter(None, tasks):
                self._ask("kill", task, number)
            sys.exit(1)

        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, forward)

    def _ask(self, *request):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self._folder / "socket"))
            connection.sendall(json.dumps(request).encode() + b"\n")
            return json.load(connection.makefile())


if __name__ == "__main__":
    folder, flavour, command, *arguments = sys.argv[1:]
    try:
        sys.exit(getattr(Commands(Path(folder), flavour), command)(arguments))
    except getopt.GetoptError as error:
        sys.exit(f"{command}: {error}")
