"""OpenPBS, PBS Professional and Torque: the site's pbsdsh starts a sister on each host.

PBS gives such a task neither our stdin nor our environment, and its arguments are public. So
these go through a private folder, which every host must be able to see:

    start         the script that pbsdsh runs
    input/key     the key; this folder is emptied once all have answered
    input/NAME    the key and the sister for that kind of machine, if a host wants it
    answers/N     host N's stdout
    errors/N      host N's stderr
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from tm._clusters import batch, pbs_chunks, pbs_options, pbs_resources
from tm._clusters.allocated import InAllocation
from tm._clusters.base import OUTER_MPI, Ended, Progress
from tm._clusters.launchers import Launcher, start_one_per_host
from tm._clusters.ownership import guarded
from tm._clusters.parcel import Parcel, wanted_in
from tm._clusters.pbs_script import JobScript
from tm._clusters.roll import Roll, key_line, serve_arguments
from tm._clusters.where import Where
from tm._errors import TMError, UsageError
from tm._files.hostlist.hosts import is_interleaved
from tm._records import config, disk

_PINNED = (
    *batch.GPU_VARIABLES,
    "HOSTNAME",
    "NCPUS",
    "PBS_GPUFILE",
    "PBS_JOBDIR",
    "PBS_MOMPORT",
    "PBS_NODENUM",
    "PBS_TASKNUM",
    "PBS_VNODENUM",
    "TMPDIR",
)
# A host that does not share TM_HOME may let another user make the script's path. Shells take +c
# for -c, which pbsdsh would read as its own.
_IS_OURS = '[ -O "$0" ] && [ -O "${0%/*}" ]'
_IF_OURS = ["/bin/sh", "+c", f'{_IS_OURS} && . "$0"']
# What an interpreter from `module load` needs in order to start and to find tm.
_INTERPRETER_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE")
_JOB_IS_GONE = re.compile(r"Unknown Job Id|Job has finished|invalid for state", re.IGNORECASE)
_ALLOCATION_ENDED = Ended("killed", "its PBS allocation has ended")
# A queue's usual kill_delay: the seconds from PBS's TERM to its KILL.
_KILL_DELAY = 10.0
# How long the server gets to hear how a job has ended, and the substate of one that was deleted.
_VERDICT_PATIENCE, _DELETED = 3.0, "91"
_STARTED_EARLY = 8


class Pbs(InAllocation):
    grace_after_term = _KILL_DELAY
    sent_term = Ended(
        "killed", "mother superior was sent SIGTERM, as at qdel or a PBS limit", _KILL_DELAY
    )
    dropped = ("PBS_VNODENUM", *OUTER_MPI)  # The first is Torque's rank of the sister.
    pinned = _PINNED
    # What the batch script prints. Only the process that submitted it knows where.
    _log = Path(os.devnull)

    def __init__(self, where: Where) -> None:
        super().__init__(where)
        self._options = batch.option_words(where.options)
        if where.exclude and not where.hosts and "PBS_NODEFILE" not in os.environ:
            raise UsageError("PBS cannot be asked to avoid hosts; name those you want with -w")
        self._tasks: dict[int, Launcher] = {}
        self._folder: Path | None = None
        self._script: JobScript | None = None

    def start(self, job: str, key: bytes, progress: Progress) -> None:
        self._allocation = os.environ.get("PBS_JOBID", "")
        self._script = None if self.tag else JobScript.of_parent()
        slots = _read_node_file()
        hosts = batch.choose_hosts(list(Counter(slots).items()), self.where)
        if is_interleaved(slots):
            self.slot_order = [(name, 1) for name in slots]
        first_slot = {name: slot for slot, name in reversed(list(enumerate(slots)))}
        parcel = Parcel()
        folder = self._prepare_folder(job, key, parcel)
        # Hosts that have been started again to get the sister, with each one's kind of machine.
        offered: dict[int, str] = {}

        def spawn(host: int) -> Launcher:
            name = hosts[host][0]
            script = [*_IF_OURS, str(folder / "start"), str(host), offered.get(host, "key")]
            self._tasks[host] = self._launchers.start([*_spawner(name, first_slot[name]), *script])
            return self._tasks[host]

        # These start while the server is asked about the chunks.
        early = {host: spawn(host) for host in range(min(len(hosts), _STARTED_EARLY))}
        if "NCPUS" in os.environ:  # Torque has neither that nor chunks.
            self.threads = pbs_chunks.ask_threads(self._allocation, slots)
        self._roll = roll = Roll(hosts, progress)

        def launch(host: int) -> Launcher:
            return early.pop(host, None) or spawn(host)

        def wait(seconds: float) -> None:
            self._launchers.pump(min(seconds, 0.005))
            for name in os.listdir(folder / "answers"):
                if name.isdecimal() and int(name) in roll.awaited:
                    self._read_answer(int(name))

        def offer_sister(host: int, launcher: Launcher) -> bool:
            wanted = wanted_in(self._read_answer(host))
            if not wanted or host in offered or host not in roll.awaited:
                return False
            if wanted.machine not in offered.values():
                contents = parcel.contents(wanted.machine)
                _publish(folder / "input" / wanted.machine, key_line(key), *contents)
            offered[host] = wanted.machine
            return True

        timeout = self.where.time_to_start
        start_one_per_host(roll, launch, self._explain, wait, timeout, offer_sister)
        for name in {"key", *offered.values()}:
            (folder / "input" / name).unlink()

    def remembered(self) -> dict[str, Any]:
        own = {"folder": str(self._folder), "script": self._script, "threads": self.threads}
        return super().remembered() | own

    def resume(self, job: str, key: bytes, remembered: dict[str, Any], progress: Progress) -> None:
        super().resume(job, key, remembered, progress)
        self._folder, self.threads = Path(remembered["folder"]), remembered.get("threads")
        if script := remembered.get("script"):
            self._script = JobScript(*script)

    def looks_suspended(self) -> bool:
        return bool(self._script and self._script.is_stopped())

    def is_suspended(self) -> bool:
        with contextlib.suppress(TMError):  # This machine may lack the command.
            result = batch.ask(["qstat", "-f", self._allocation])
            return pbs_chunks.fields_in(result.stdout).get("job_state") in ("S", "U")
        return False

    def explain_losses(self) -> Ended | None:
        return _ALLOCATION_ENDED if self._script and self._script.has_ended() else None

    def was_killed(self) -> Ended | None:
        """A script's own end looks the same on the hosts, so only the server can tell."""
        deadline = time.monotonic() + _VERDICT_PATIENCE
        history = [] if pbs_options.is_torque() else ["-x"]
        while time.monotonic() < deadline:
            report = batch.ask(["qstat", *history, "-f", self._allocation]).stdout
            fields = pbs_chunks.fields_in(report)
            told = fields.get("Exit_status") or fields.get("exit_status")
            if told or fields.get("job_state", "F") in ("C", "F"):
                # Above 256 it is a signal, and below 0 a limit of PBS's.
                status = int(told or 0)
                is_killed = fields.get("substate") == _DELETED or not 0 <= status <= 256
                return Ended("killed", "PBS killed its allocation") if is_killed else None
            time.sleep(_VERDICT_PATIENCE / 10)
        return None

    def _ask_if_ended(self) -> Ended | None:
        result = batch.ask(["qstat", "-f", self._allocation])
        is_gone = result.returncode != 0 and _JOB_IS_GONE.search(result.stderr)
        if is_gone or pbs_chunks.fields_in(result.stdout).get("job_state") in ("C", "E", "F"):
            return _ALLOCATION_ENDED
        return None

    def poll(self, progress: Progress) -> Ended | None:
        self._launchers.pump(0)
        for host, launcher in list(self._tasks.items()):
            if launcher.status() is not None:
                del self._tasks[host]
                # pbsdsh exits 0 whatever happened, but a sister that fails says why.
                if words := self._sister_said(host):
                    self._roll.fail(host, words)
        return super().poll(progress)

    def stop(self) -> Ended | None:
        # First, so that a host that is only now starting finds no key.
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._launchers.stop()
        if self._folder:  # NFS keeps a folder while a file in it is open.
            shutil.rmtree(self._folder, ignore_errors=True)
        return None

    def submit(self, job: str, argv: list[str], log: str) -> str:
        self._log = Path(log)
        pbs_options.check(self._options)
        where = self.where
        if where.hosts:
            known_as = pbs_chunks.host_resources([name for name, _ in where.hosts])
            where = where._replace(hosts=[(known_as.get(it, it), n) for it, n in where.hosts])
        request = pbs_resources.Request(where, self._options)
        # -V would show the whole environment to anyone who runs qstat.
        settings = [name for name in os.environ if name.startswith(("TM_", "XDG_"))]
        script = (
            f"#!/bin/sh\nexec >>{shlex.quote(log)} 2>&1\n"
            f"{_exports('PATH', *_INTERPRETER_VARIABLES, *settings)}"
            f"exec {shlex.join(guarded(argv))}\n"
        )
        # PBS runs a script under a login shell that stays as its parent. Any signal, such as USR1,
        # would end that shell and so the job. OpenPBS can run a command instead.
        instead = []
        if (shell := pbs_options.bourne_shell(self._options)) and not pbs_options.is_torque():
            path = self._log.with_name(disk.BATCH_SCRIPT)
            _publish(path, os.fsencode(script))
            instead = ["--", shell, "-l", "-c", f'{_IS_OURS} && exec /bin/sh "$0"', str(path)]
        while True:
            command = ["qsub", "-N", f"tm-{job}"[:15], *pbs_options.DEFAULTS, *request.arguments()]
            result = batch.ask([*command, *instead], stdin=script)
            if result.returncode == 0 or not request.learn_from(result.stderr):
                break
        if result.returncode != 0 or not result.stdout.split():
            asked = " ".join(request.arguments())
            advice = f"; for the tasks tm asked for {asked}, which -O='-l select=...' can replace"
            raise TMError(batch.complaint(result) + advice * any(where.demand.most))
        return result.stdout.split()[-1]

    def queued(self, handle: str) -> str | Ended | None:
        result = batch.ask(["qstat", "-f", handle])
        if result.returncode != 0 and not _JOB_IS_GONE.search(result.stderr):
            return batch.complaint(result)  # The server may be restarting.
        fields = pbs_chunks.fields_in(result.stdout)
        state = fields.get("job_state", "F")
        if state in ("Q", "H", "W", "T"):
            return "waiting for PBS" + (f" ({fields['comment']})" if "comment" in fields else "")
        if state not in ("C", "F"):
            return None
        if self._log.exists() and self._log.stat().st_size:
            return Ended("failed", "the PBS job failed")
        return Ended("killed", "the PBS job was deleted, or could not start")

    @classmethod
    def cancel(cls, handle: str) -> None:
        result = batch.ask(["qdel", handle])
        if result.returncode != 0 and not _JOB_IS_GONE.search(result.stderr):
            raise TMError(batch.complaint(result))

    def _prepare_folder(self, job: str, key: bytes, parcel: Parcel) -> Path:
        arguments = serve_arguments(job, self, *_session_options(), "--label")
        if self.where.sister:
            command = [self.where.sister, *arguments]
        else:
            command = parcel.command(arguments, may_be_shared=True)
        parent = config.home()
        try:
            self._folder = folder = Path(tempfile.mkdtemp(prefix=f".pbs-{job}-", dir=parent))
            for name in ("input", "answers", "errors"):
                (folder / name).mkdir(0o700)
        except OSError as error:
            raise TMError(f"cannot write in {parent}: {error.strerror}") from None
        here = shlex.quote(str(folder))
        script = (
            f'exec 2>{here}/errors/"$1" >{here}/answers/"$1" <{here}/input/"$2"\n'
            f'exec {shlex.join(command)} "$1"\n'
        )
        _publish(folder / "input" / "key", key_line(key))
        _publish(folder / "start", os.fsencode(script))
        return folder

    def _read_answer(self, host: int) -> str:
        assert self._folder
        text = _read_if_there(self._folder / "answers" / str(host)) or ""
        for line in text.split("\n")[:-1]:
            if way := self._roll.hear(host, line):
                self._tasks[host].has_sisters = True
                self._roll.enrol(host, way)
        return text

    def _sister_said(self, host: int) -> str | None:
        """The last line of the host's stderr, or None if it never ran the script."""
        assert self._folder
        if (text := _read_if_there(self._folder / "errors" / str(host))) is None:
            return None
        return text.strip().rpartition("\n")[2].rpartition(": exec: ")[2]

    def _explain(self, host: int, launcher: Launcher) -> str:
        assert self._folder
        if launcher.status() is None:
            silence = f"no answer in {self.where.time_to_start:g} s"
            return f"{silence}; check the host with pbsnodes, or raise --connect-timeout"
        if words := self._sister_said(host):
            return words
        lines = launcher.stderr.last_lines or launcher.stdout.last_lines
        reason = lines[-1] if lines else "its sister ended"
        if words is None and (not lines or "exit status" in reason):
            return f"it cannot see {self._folder.parent}; set TM_HOME to a folder that hosts share"
        return reason


def _read_node_file() -> list[str]:
    """The host of each slot."""
    path = os.environ["PBS_NODEFILE"]
    try:
        slots = Path(path).read_text(errors="replace").split()
    except OSError as error:
        raise TMError(f"cannot read PBS_NODEFILE {path}: {error.strerror}") from None
    if not slots:
        raise TMError(f"PBS_NODEFILE {path} names no host")
    return slots


def _spawner(host: str, slot: int) -> list[str]:
    """The command that runs a task on `host`, and waits for it."""
    # -n is the one selector that OpenPBS and Torque agree on. They also differ on `--`, which a
    # task without options does not need.
    if shutil.which("pbsdsh"):
        return ["pbsdsh", "-n", str(slot)]
    if shutil.which("pbs_tmrsh"):
        return ["pbs_tmrsh", host]
    raise TMError("neither pbsdsh nor pbs_tmrsh is on PATH; add the bin folder of PBS to it")


def _session_options() -> list[str]:
    """PBS follows the session that it makes for a sister, so tasks stay in that. One on a terminal
    cannot, and is attached. Torque has no pbs_attach."""
    if not (program := shutil.which("pbs_attach")):
        return ["--keep-session"]
    line = f'exec {shlex.quote(program)} -j "$PBS_JOBID" -m "$PBS_MOMPORT" -p "$1"'
    return ["--keep-session", "--attach-with", line]


def _exports(*names: str) -> str:
    present = [name for name in names if name in os.environ and name.isidentifier()]
    return "".join(f"export {name}={shlex.quote(os.environ[name])}\n" for name in present)


def _publish(path: Path, *pieces: bytes) -> None:
    """Writes a private file that appears whole."""
    try:
        descriptor, draft = tempfile.mkstemp(prefix=".", dir=path.parent)
        with open(descriptor, "wb") as file:
            file.writelines(pieces)
        os.rename(draft, path)
    except OSError as error:
        raise TMError(f"cannot write in {path.parent}: {error.strerror}") from None


def _read_if_there(path: Path) -> str | None:
    # NFS remembers for up to a minute that a name was missing, but checks when a folder is opened.
    return path.read_text(errors="replace") if path.name in os.listdir(path.parent) else None


CLUSTER = Pbs
