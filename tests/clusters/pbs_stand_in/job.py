"""A job, as the moms run it. They know its processes only by their sessions."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

KILL_DELAY = 10
POLL = 0.5
TICKS, PAGE_KB = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGESIZE") >> 10
# The exit statuses of a job that its first host has ended.
OVER_MEMORY, OVER_WALLTIME = -27, -29


def processes():
    """Yields the pid, session, CPU seconds and resident kB of each process that is alive."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            if fields[0] != b"Z":
                seconds = sum(map(int, fields[11:15])) / TICKS
                yield int(pid), int(fields[3]), seconds, int(fields[21]) * PAGE_KB


def signal_sessions(sessions, number):
    members = [(session, pid) for pid, session, _, _ in processes()]
    for wanted in sessions:
        for session, pid in members:
            if session == wanted:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)


def status_of(process):
    status = process.wait()
    return status if status >= 0 else 256 - status


class Job:
    def __init__(self, folder, flavour, name, order, chunks):
        """`order` is what qsub sends."""
        self.state, self.exit_status = "H", None
        self.finished = threading.Event()
        self.slots = [chunk for chunk in chunks for _ in range(chunk.slots)]
        self.hosts = list(dict.fromkeys(chunk.host for chunk in chunks))
        self._folder, self._order, self._torque = folder / name, order, flavour == "torque"
        self._sessions = {}  # Their hosts, by their ids. The script's is the first.
        self._seconds, self._peaks = Counter(), Counter()  # By session, and by host
        self._limits = Counter()
        for chunk in chunks:
            self._limits[chunk.host] += chunk.kilobytes
        self._task_numbers = {host: itertools.count(1) for host in self.hosts}
        self._kill_at = None
        self._folder.mkdir()
        (self._folder / "nodes").write_text("".join(f"{slot.host}\n" for slot in self.slots))
        self._env = {
            "PATH": "/usr/bin:/bin",
            **order["variables"],
            "HOME": os.environ["HOME"],
            "TMPDIR": os.environ["TMPDIR"],
            "PBS_JOBID": name,
            "PBS_JOBCOOKIE": os.urandom(16).hex(),
            "PBS_MOMPORT": "15003",
            "PBS_ENVIRONMENT": "PBS_BATCH",
        }

    def attributes(self):
        found = {f"Resource_List.{name}": text for name, text in self._order["resources"].items()}
        found |= self._order["attributes"]
        found["job_state"] = "C" if self._torque and self.state == "F" else self.state
        if self._sessions:
            seconds = time.gmtime(sum(self._seconds.copy().values()))
            found["resources_used.cput"] = time.strftime("%H:%M:%S", seconds)
            found["resources_used.mem"] = f"{sum(self._peaks.copy().values())}kb"
        if self.state == "H":
            found["comment"] = "Job held by the us\n\ter"
        if self.state == "F" and self.exit_status is not None:
            found["Exit_status"] = self.exit_status
        return found

    def release(self):
        self.state = "R"
        env = {"PBS_NODEFILE": str(self._folder / "nodes")}
        if not self._torque:
            env["PBS_TASKNUM"] = "1"
        argv = self._order["command"]
        if not argv:
            script = self._folder / "script"
            script.write_text(self._order["script"])
            script.chmod(0o700)
            # A login shell leads the session. It stays as the script's parent, and any signal
            # that ends it ends the job.
            argv = ["/bin/sh", "-c", '[ -f .profile ] && . ./.profile; "$0"; exit', str(script)]
        leader = self._start(0, argv, env)
        threading.Thread(target=self._watch, args=[leader]).start()

    def spawn(self, slot, argv):
        has_nodes = not self._torque and self.slots[slot].host != self.hosts[0]
        env = {"PBS_NODEFILE": str(self._folder / "nodes")} if has_nodes else {}
        try:
            task = self._start(slot, argv, env)
        except OSError:  # PBS reports success, and then the task fails.
            task = self._start(slot, ["sh", "-c", "echo exec failed >&2; exit 254"], env)
        threading.Thread(target=self._clear_after, args=[task]).start()
        return task

    def attach(self, host_number, session):
        self._sessions.setdefault(session, self.hosts[host_number])

    def signal(self, number, host=None):
        """OpenPBS signals one host: the first, unless another's own limit is the cause."""
        host = host or self.hosts[0]
        sessions = self._sessions.copy()
        signal_sessions([it for it in sessions if self._torque or sessions[it] == host], number)

    def suspend(self):
        self.state = "S"
        signal_sessions(list(self._sessions), signal.SIGSTOP)

    def resume(self):
        signal_sessions(list(self._sessions), signal.SIGCONT)
        self.state = "R"

    def delete(self, by_force=False):
        if self.state == "H":
            self.state = "F"
            self.finished.set()
        elif by_force:
            self.signal(signal.SIGKILL)
        else:
            self._kill_at = self._kill_at or time.monotonic() + KILL_DELAY
            self.signal(signal.SIGTERM)

    def _start(self, slot, argv, extra):
        chunk = self.slots[slot]
        index = self.hosts.index(chunk.host)
        number = (index << 29) + next(self._task_numbers[chunk.host])
        env = {**self._env, "PBS_NODENUM": str(index), "PBS_TASKNUM": f"{number:08X}", **extra}
        if self._torque:
            env["PBS_VNODENUM"] = str(slot)
        else:
            env["OMP_NUM_THREADS"] = env["NCPUS"] = str(chunk.threads)
        with self._spool("output") as output, self._spool("errors") as errors:
            task = subprocess.Popen(
                argv,
                env=env,
                cwd=env["HOME"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
                umask=0o077,
            )
        self._sessions[task.pid] = chunk.host
        return task

    def _spool(self, stream):
        return open(self._folder / (stream if self._order[stream] else "output"), "ab")

    def _clear_after(self, task):
        task.wait()
        if not self._kill_at:
            signal_sessions([task.pid], signal.SIGKILL)

    def _watch(self, leader):
        began, over = time.monotonic(), []
        while not self._has_ended(leader):
            resident = self._measure()
            if self._kill_at:
                continue
            if over:  # The first host hears of it one poll later.
                number, name = self.hosts.index(over[0]), over[0].partition(".")[0]
                self._end_for(f"node {number} ({name}) requested job die, code 0", None)
            else:
                over = self._hold_to_limits(resident, time.monotonic() - began)
        self.state = "E"
        signal_sessions(list(self._sessions), signal.SIGKILL)
        self.exit_status = self.exit_status or status_of(leader)
        for stream in ("output", "errors"):
            if self._order[stream]:
                with contextlib.suppress(OSError):
                    shutil.copyfile(self._folder / stream, self._order[stream])
        self.state = "F"
        self.finished.set()

    def _has_ended(self, leader):
        """Takes up to one poll. After a TERM, the rest of the first session keeps the job going."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            leader.wait(POLL)
        if not self._kill_at:
            return leader.poll() is not None
        is_empty = all(session != leader.pid for _, session, _, _ in processes())
        if not is_empty and leader.poll() is not None:
            time.sleep(POLL / 5)
        return is_empty or time.monotonic() > self._kill_at

    def _measure(self):
        seconds, resident = Counter(), Counter()
        for _, session, used, kilobytes in processes():
            if host := self._sessions.get(session):
                seconds[session] += used
                resident[host] += kilobytes
        self._seconds |= seconds
        self._peaks |= resident
        return resident

    def _hold_to_limits(self, resident, elapsed):
        """Returns the hosts after the first that have found the job over its limit."""
        if walltime := self._order["resources"].get("walltime"):
            parts = map(int, reversed(walltime.split(":")))
            limit = sum(part * 60**power for power, part in enumerate(parts))
            if elapsed > limit:
                self._end_for(f"walltime {elapsed:.0f} exceeded limit {limit}", OVER_WALLTIME)
                return []
        for host in self.hosts:
            if 0 < self._limits[host] < resident[host]:
                cause = f"mem {resident[host]}kb exceeded limit {self._limits[host]}kb"
                if host == self.hosts[0]:
                    self._end_for(cause, OVER_MEMORY)
                    return []
                self._say_killed(cause)
                self.signal(signal.SIGTERM, host)
                return [host]
        return []

    def _end_for(self, cause, exit_status):
        self._say_killed(cause)
        self.exit_status = exit_status
        self.delete()

    def _say_killed(self, cause):
        with self._spool("errors") as errors:
            errors.write(f"=>> PBS: job killed: {cause}\n".encode())
