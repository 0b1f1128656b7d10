"""The server. A request is a line of JSON: the name of a method of `Server`, and its arguments."""

import contextlib
import itertools
import json
import os
import socketserver

from chunks import ADDRESSES, Refused, place
from job import Job, signal_sessions, status_of


class Server:
    def __init__(self, folder, flavour):
        self._folder, self._flavour = folder, flavour
        self._jobs, self._tasks = {}, {}
        self._job_numbers = itertools.count(1)

    def submit(self, order, is_held):
        try:
            chunks = place(self._flavour, order["resources"])
        except Refused as refusal:
            return None, str(refusal)
        name = f"{next(self._job_numbers)}.bed"
        self._jobs[name] = Job(self._folder, self._flavour, name, order, chunks)
        if not is_held:
            self._jobs[name].release()
        return name, None

    def states(self):
        return {name: job.state for name, job in self._jobs.copy().items()}

    def tell(self, job, action, *arguments):
        return getattr(self._jobs[job], action)(*arguments)

    def wait(self, job):
        self._jobs[job].finished.wait()
        return self._jobs[job].exit_status

    def slots(self, job):
        """The name and address of each slot's host."""
        return [(slot.host, ADDRESSES[slot.host]) for slot in self._jobs[job].slots]

    def spawn(self, job, slot, argv):
        host = self._jobs[job].slots[slot].host
        if self._jobs[job].state != "R" or (self._folder / f"{host}.down").exists():
            return None
        with open(self._folder / "spawns", "a") as spawns:
            print(job, host, file=spawns)
        task = self._jobs[job].spawn(slot, argv)
        self._tasks[task.pid] = task
        return task.pid

    def attach(self, job, host_number, pid):
        """Returns what is wrong, if anything."""
        if self.states().get(job) != "R":
            return "no matching job found (17006)"
        with contextlib.suppress(ProcessLookupError):
            if (session := os.getsid(pid)) > 1:
                return self._jobs[job].attach(host_number, session)
        return "process does not exist (17011)"

    def obit(self, task):
        return status_of(self._tasks[task])

    def kill(self, task, number):
        signal_sessions([task], number)


def serve(folder, flavour):
    server = Server(folder, flavour)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            request, *values = json.loads(self.rfile.readline())
            with contextlib.suppress(BrokenPipeError):
                self.wfile.write(json.dumps(getattr(server, request)(*values)).encode())

    class Listener(socketserver.ThreadingUnixStreamServer):
        request_queue_size = 128

    Listener(str(folder / "socket"), Handler).serve_forever()
