"""A stand-in for PBS, of which no package exists: a server, and the commands that talk to it.

    python pbs_stand_in FOLDER FLAVOUR COMMAND [ARGUMENT...]

FLAVOUR is `openpbs` or `torque`. The first copies what OpenPBS 23.06 was seen to do, and
test_pbs_itself.py holds the two to the same results. The second has never met a real Torque.
Hosts are only names, and any number of jobs may share them.
"""

import getopt
import json
import os
import signal
import socket
import sys
from pathlib import Path

FAILED_START = 15010


class Commands:
    """Each public method is a program, and returns its exit status."""

    def __init__(self, folder, flavour):
        self._folder, self._flavour = folder, flavour
        self._torque = flavour == "torque"

    def server(self, arguments):
        from server import serve

        serve(self._folder, self._flavour)

    def qsub(self, arguments):
        if arguments == ["--version"]:
            if self._torque:
                print("Version: 6.1.3", file=sys.stderr)
            else:
                print("pbs_version = 23.06.06")
            return 0
        pairs, words = getopt.getopt(arguments, "A:e:fhIj:J:k:l:m:M:N:o:q:r:S:v:VW:z")
        options = dict(pairs)  # The last of each counts.

        def listed(wanted):
            items = (item for flag, value in pairs if flag == wanted for item in value.split(","))
            return dict(item.partition("=")[::2] for item in items)

        if options.get("-q", "workq") != "workq":
            sys.exit("qsub: Unknown queue")
        if "-I" in options:
            sys.exit("qsub: standard input and output must be a terminal")
        if "-J" in options:
            sys.exit("qsub: the stand-in has no arrays")
        is_command = "--" in arguments
        if is_command:
            script = None
        else:
            script = Path(words[0]).read_text() if words else sys.stdin.read()
        is_joined = options.get("-j") == "oe"
        variables = {name: text or os.getenv(name, "") for name, text in listed("-v").items()}
        order = {
            "command": words if is_command else None,
            "script": script,
            "resources": listed("-l"),
            "output": os.path.abspath(options.get("-o", "job.out")),
            "errors": None if is_joined else os.path.abspath(options.get("-e", "job.err")),
            "variables": (dict(os.environ) if "-V" in options else {}) | variables,
            "attributes": {
                "Job_Name": options.get("-N", "STDIN"),
                "Shell_Path_List": options.get("-S", "/bin/sh"),
                "Rerunable": options.get("-r") != "n",
            },
        }
        job, refusal = self._ask("submit", order, "-h" in options)
        if refusal:
            sys.exit(f"qsub: {refusal}")
        if "-z" not in options:
            print(job, flush=True)
        return self._ask("wait", job) if listed("-W").get("block") == "true" else 0

    def qstat(self, arguments):
        pairs, jobs = getopt.getopt(arguments, "fx")
        if not jobs:
            print("\n".join(job for job, state in self._ask("states").items() if state != "F"))
            return 0
        (job,) = jobs
        if "-x" not in dict(pairs):
            self._state_of("qstat", job)
        print(f"Job Id: {job}")
        for name, value in self._ask("tell", job, "attributes").items():
            print(f"    {name} = {value}")
        return 0

    def qdel(self, arguments):
        pairs, (job,) = getopt.getopt(arguments, "W:")
        if self._state_of("qdel", job) == "F":
            sys.exit(f"qdel: Request invalid for state of job MSG=invalid state - COMPLETE {job}")
        return self._ask("tell", job, "delete", ("-W", "force") in pairs)

    def qsig(self, arguments):
        pairs, (job,) = getopt.getopt(arguments, "s:")
        name = dict(pairs).get("-s", "TERM")
        if self._state_of("qsig", job) != ("S" if name == "resume" else "R"):
            fail(168, f"qsig: Request invalid for state of job {job}")
        if name in ("suspend", "resume"):
            return self._ask("tell", job, name)
        number = name if name.isdigit() else getattr(signal, "SIG" + name.removeprefix("SIG"), None)
        if not number:
            fail(165, f"qsig: Unknown/illegal signal name {job}")
        return self._ask("tell", job, "signal", int(number))

    def pbsnodes(self, arguments):
        """OpenPBS knows a host by its short name only."""
        for name in arguments:
            if "." in name and not self._torque:
                print(f"Node: {name},  Error: Unknown node ", file=sys.stderr)
            else:
                print(name.partition(".")[0] + ".bed")
        return 0

    def qrls(self, arguments):
        return self._ask("tell", *arguments, "release")

    def pbs_attach(self, arguments):
        pairs, argv = getopt.getopt(arguments, "j:m:p:")
        options = dict(pairs)
        pid, host = int(options.get("-p", os.getpid())), int(os.environ["PBS_NODENUM"])
        if complaint := self._ask("attach", options["-j"], host, pid):
            sys.exit(f"pbs_attach: tm_attach: {complaint}")
        return os.execvp(argv[0], argv) if argv else 0

    def pbsdsh(self, arguments):
        # OpenPBS takes the program's options for its own, unless `--` comes first.
        parse, flags = (getopt.getopt, "u") if self._torque else (getopt.gnu_getopt, "")
        pairs, argv = parse(arguments, "c:n:h:osv" + flags)
        options = dict(pairs)
        slots = self._job_slots()
        if "-n" in options:
            chosen = [int(options["-n"])]
        elif "-h" in options:
            chosen = [i for i, names in enumerate(slots) if options["-h"] in names][:1]
            if not chosen:
                sys.exit("Usage: pbsdsh [-c copies][-s][-v][-o] -- program [args...]")
        elif "-u" in options:
            chosen = [i for i, host in enumerate(slots) if i == 0 or slots[i - 1] != host]
        else:
            chosen = range(int(options.get("-c", len(slots))))
        if self._torque and max(chosen) >= len(slots):
            sys.exit("pbsdsh: only so many nodes available")
        tasks = []
        self._forward_signals(tasks)
        waits = self._torque or "-o" not in options
        for slot in chosen:
            tasks.append(self._spawn(slot % len(slots), argv))
            if "-s" in options and waits and tasks[-1]:
                self._ask("obit", tasks[-1])
        for index, task in enumerate(tasks):
            if task is None:
                print(f"error {FAILED_START} on spawn", file=sys.stderr)
            elif not waits:
                continue
            elif (status := self._ask("obit", task)) and self._torque:
                print(f"pbsdsh: task {index} exit status {status}", file=sys.stderr)
            elif status:
                print(f"pbsdsh: task 0x{index:08X} exit status {status}")
        return 0

    def pbs_tmrsh(self, arguments):
        host, *argv = arguments
        task = self._spawn([name for name, _ in self._job_slots()].index(host), argv)
        return 255 if task is None else self._ask("obit", task) & 0xFF

    def _state_of(self, program, job):
        """Exits if the job is gone."""
        state = self._ask("states").get(job)
        if state is None:
            fail(153, f"{program}: Unknown Job Id {job}")
        if state == "F" and not self._torque:
            fail(35, f"{program}: {job} Job has finished")
        return state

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


def fail(status, message):
    print(message, file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    folder, flavour, command, *arguments = sys.argv[1:]
    try:
        sys.exit(getattr(Commands(Path(folder), flavour), command)(arguments))
    except getopt.GetoptError as error:
        sys.exit(f"{command}: {error}")
