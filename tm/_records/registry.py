"""The registry in files: a folder per job under TM_HOME."""

from __future__ import annotations

import errno
import os
import time
from contextlib import contextmanager, suppress

from tm._errors import TM_ENOTFOUND, TMError
from tm._records import disk, unconfirmed
from tm._records.header import (
    DamagedRecord,
    Header,
    as_lost,
    decode_header,
    delay,
    encode_json,
    has_ended,
    is_job_id,
    scheduler_id,
)
from tm._records.lease import RENEW_SECONDS, DiskClock, Lease, abandoned_at, amendments
from tm._records.locked import LockedLine
from tm._records.logfile import Entry, LogReader, intact_size
from tm._records.shared import SharedJob
from tm._records.succession import Remains, summon
from tm._records.tables import Host, Task, decode_hosts, decode_tasks, whole_lines
from tm._records.writer import HEADER_HEADROOM, Writer
from tm._warnings import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

MAX_IDS_NAMED = 10
# How long a reader waits before it starts another successor for the same job.
SUMMONS_INTERVAL = 2.0


class UnknownJob(TMError):
    def __init__(self, job: str) -> None:
        super().__init__(f"there is no job {job!r}", TM_ENOTFOUND)


class Registry:
    """Safe to share between threads."""

    def __init__(self, home: str) -> None:
        self.home = home
        self._jobs = os.path.join(home, "jobs")
        self._clock = DiskClock(home)
        self._next_summons: dict[str, float] = {}
        self._delays_mentioned: set[str] = set()

    def __enter__(self) -> Registry:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets go of connections. Writers are closed separately."""

    def create(self, header: Header, key: bytes) -> Writer:
        id = header["id"]
        if not is_job_id(id):
            raise TMError(f"{id!r} cannot be a job's id")
        folder, draft = self.folder(id), self._hidden_folder()
        files = self._first_files(header, key)
        try:
            disk.make_folder(draft)
            _require_ours(self._jobs, os.stat(self._jobs))
            for name, data in files.items():
                disk.write(os.path.join(draft, name), data)
            lease = Lease.take(draft)
            os.rename(draft, folder)
        except OSError as error:
            if os.path.exists(folder):
                raise TMError(f"there is a job {id} already") from None
            raise TMError(
                f"cannot record the job in {self.home}: {error.strerror} "
                "(set TM_HOME to keep records elsewhere)"
            ) from None
        finally:
            if os.path.exists(draft):
                disk.remove_folder(draft)
        return Writer(folder, dict(header), key, Lease(folder, lease.holder))

    def handle(self, id: str) -> str | None:
        """The scheduler's name for the job."""
        return self._stored_header(id).get("handle")

    def host_timeout(self, id: str) -> float:
        return float(self._stored_header(id)["host_timeout"])

    def take_over(
        self, id: str, step: int, is_summoned: bool
    ) -> tuple[Writer, int, Remains] | None:
        """The record of a job whose writer is gone, and a term that is `step` above the last.
        None if the job has ended, or another has been quicker. One who `is_summoned` by a reader
        is too late once the job reads as lost, since that reader may have said so."""
        folder = self.folder(id)
        if has_ended(self._stored_header(id)):
            disk.remove_secrets(folder)  # The last writer may have died just before that.
            return None  # Locking would make the file that its end has removed.
        with self._accessing(id, "write"), LockedLine(os.path.join(folder, disk.TERM)) as last_term:
            if has_ended(self._stored_header(id)) or abandoned_at(folder, self._clock) is None:
                return None
            if is_summoned and has_ended(self._local_header(id)):
                return None
            amended = amendments(folder)
            term = int(last_term.read() or 0) + step
            last_term.write(str(term))
            last_term.sync()  # Sisters would take a term that is used twice for a repeat.
            # First the lease, so that the last writer cannot add to what we then read.
            lease = Lease.take(folder)
        with self._accessing(id, "write"):
            for path in (os.path.join(folder, name) for name in (disk.LOG, disk.TASKS)):
                if not os.path.exists(path):
                    disk.write(path, b"")
                    amended["incomplete"] = True
            remains = Remains(folder, was_behind=bool(amended.pop("unstored", None)))
            key = self.key(id) if remains.checkpoints else b""
            tasks_size = whole_lines(disk.read(os.path.join(folder, disk.TASKS)))
        sizes = (tasks_size, remains.log_size, remains.checkpoints_size)
        writer = Writer(folder, self._stored_header(id), key, lease, *sizes)
        if amended:
            writer.update(**amended)
        return writer, term, remains

    def end_queued(self, id: str, state: str, exit_status: int, reason: str | None) -> None:
        """For a job that has left its scheduler's queue without starting, or was put back there."""
        if not has_ended(self._stored_header(id)):
            self.reopen(id).end(state, exit_status, reason)

    def reopen(self, id: str) -> Writer:
        """Takes the record from its present writer, who has handed the job over."""
        key = self.key(id)  # Leave alone a record that we cannot read.
        with self._accessing(id, "write") as folder:
            lease = Lease.take(folder)
            tasks_size = whole_lines(disk.read(os.path.join(folder, disk.TASKS)))
            log_size = intact_size(os.path.join(folder, disk.LOG))
        return Writer(folder, self._stored_header(id), key, lease, tasks_size, log_size)

    def find(self, job: str) -> Header:
        return self._revived(self._find(job))

    def headers(self) -> tuple[list[Header], list[str]]:
        """Every job's, and a line for each record that cannot be read."""
        try:
            ids = sorted(filter(is_job_id, os.listdir(self._jobs)))
        except FileNotFoundError:
            ids = []
        except OSError as error:
            raise TMError(f"cannot list the jobs in {self.home}: {error.strerror}") from None
        headers, problems = [], []
        for id in ids:
            try:
                headers.append(self._local_header(id))
            except UnknownJob:
                continue  # Removed since the listing.
            except TMError as error:
                problems.append(str(error))
        return oldest_first(headers), problems

    def hosts(self, id: str) -> list[Host]:
        return decode_hosts(id, self._read(id, disk.HOSTS))

    def tasks(self, id: str) -> list[Task]:
        return decode_tasks(id, self._read(id, disk.TASKS))

    def key(self, id: str) -> bytes:
        try:
            return self._read(id, disk.KEY)
        except DamagedRecord:
            if has_ended(header := self._local_header(id)):
                raise TMError(f"job {id} has ended ({header['state']})", TM_ENOTFOUND) from None
            raise

    def log(self, id: str, follow: bool = False) -> Iterator[Entry]:
        self._stored_header(id)  # Fail now, and not at the first entry.
        return self._log_entries(id, follow)

    def wait(
        self, id: str, timeout: float | None = None, until: Callable[[Header], bool] = has_ended
    ) -> Header | None:
        began = time.monotonic()
        while not until(header := self._revived(self._header(id))):
            self._mention_delay(header)
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                return None
            pause = _poll_interval(waited)
            time.sleep(pause if timeout is None else min(pause, timeout - waited))
        return header

    def request_cancel(self, id: str, reason: str = "") -> None:
        self._stored_header(id)
        with self._accessing(id, "write") as folder:
            disk.write(os.path.join(folder, disk.CANCEL), reason.encode())

    def remove(self, id: str) -> None:
        with self._accessing(id, "remove") as folder:
            try:
                require_ended(self._local_header(id))
            except DamagedRecord:
                # It cannot say that it has ended, but must not be listed for ever.
                if abandoned_at(folder, self._clock) is None:
                    raise
            os.rename(folder, hidden := self._hidden_folder())
        disk.remove_folder(hidden)

    def send_again(self, id: str) -> None:
        """Brings any copy of an ended job's record up to date."""

    def folder(self, id: str) -> str:
        """It exists from `create` to `remove`."""
        if not is_job_id(id):
            raise UnknownJob(id)
        return os.path.join(self._jobs, id)

    def shared(self, name: str) -> SharedJob:
        return SharedJob(os.path.join(self.home, "shared"), name)

    def _find(self, job: str) -> Header:
        try:
            return self._header(job)
        except UnknownJob:
            return pick_by_name(job, self.headers()[0])

    def _first_files(self, header: Header, key: bytes) -> dict[str, bytes]:
        data = encode_json(header)
        return {
            disk.HEADER: data,
            disk.SPARE: b" " * (len(data) + HEADER_HEADROOM),
            disk.KEY: key,
            disk.HOSTS: b"",
            disk.TASKS: b"",
            disk.LOG: b"",
            # Made now, so that a takeover needs no free space.
            **({disk.TERM: b"0\n"} if header.get("orphan_timeout") else {}),
        }

    def _hidden_folder(self) -> str:
        """Records are put together and taken apart out of sight, so none is seen in part."""
        return os.path.join(self._jobs, "." + os.urandom(8).hex())

    @contextmanager
    def _accessing(self, id: str, action: str = "read") -> Iterator[str]:
        """Yields the job's folder, and explains what goes wrong in it."""
        folder = self.folder(id)
        try:
            yield folder
        except (FileNotFoundError, NotADirectoryError) as error:
            if not os.path.isdir(folder):
                raise UnknownJob(id) from None
            raise DamagedRecord(id, f"{error.filename} is missing") from None
        except OSError as error:
            raise TMError(f"cannot {action} the record in {folder}: {error.strerror}") from None

    def _read(self, id: str, name: str) -> bytes:
        self._stored_header(id)  # In a newer format the file may mean something else.
        with self._accessing(id) as folder:
            return disk.read(os.path.join(folder, name))

    def _stored_header(self, id: str) -> Header:
        with self._accessing(id) as folder:
            path = os.path.join(folder, disk.HEADER)
            try:
                return _read_header(id, path)
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
                return _read_header(id, path)  # Another NFS client replaced it as we read.

    def _local_header(self, id: str) -> Header:
        """As stored, unless its writer is gone: then lost, or `orphaned` if it can be revived."""
        header, folder = self._stored_header(id), self.folder(id)
        checkpoints = os.path.join(folder, disk.CHECKPOINTS)
        if has_ended(header):
            if header.get("orphan_timeout") and os.path.exists(checkpoints):
                disk.remove_secrets(folder)
            if header["cluster"] == "ssh" and header["reason"]:
                with suppress(OSError, DamagedRecord):
                    unconfirmed.read(folder)  # Its key goes, if nobody was left to remove that.
            return header
        # Before the lease, since the order is removed only once the lease is another's.
        is_queued = header.get("handle") and os.path.exists(os.path.join(folder, disk.ORDER))
        with self._accessing(id):
            if abandoned_at(folder, self._clock) is None:
                return header | amendments(folder)
            # The writer may have handed over, or finished, between the reads. So look again.
            last_seen = abandoned_at(folder, self._clock)
        if has_ended(header := self._stored_header(id)):
            return header
        header |= amendments(folder)
        if last_seen is None:
            return header
        patience = header.get("orphan_timeout")
        # The writer may have lived on until its next renewal was due.
        absence = self._clock.now() - last_seen - RENEW_SECONDS
        if (
            patience
            and absence < patience + header.get("host_timeout", 0)
            and os.path.exists(checkpoints)
        ):
            return header | {"orphaned": True}
        if patience and is_queued:  # It needs no writer until the scheduler starts it.
            return header | {"unwatched": absence > RENEW_SECONDS}
        disk.remove_secrets(folder)
        return as_lost(header, last_seen)

    def _revived(self, header: Header) -> Header:
        """Whoever asks after an orphaned job gets it a new mother superior."""
        id, now = header["id"], time.monotonic()
        is_alone = header.get("orphaned") or header.get("unwatched")
        if is_alone and now >= self._next_summons.get(id, 0):
            self._next_summons[id] = now + SUMMONS_INTERVAL
            summon(self.home, id)
        return header

    def _mention_delay(self, header: Header) -> None:
        """For those who wait, and would not know what for."""
        if (why := delay(header)) and header["id"] not in self._delays_mentioned:
            self._delays_mentioned.add(header["id"])
            warn(f"job {header['id']}: {why}")

    def _header(self, id: str) -> Header:
        """The job with this id, wherever this kind of registry keeps jobs."""
        return self._local_header(id)

    def _log_entries(self, id: str, follow: bool) -> Iterator[Entry]:
        with self._accessing(id) as folder:
            reader = LogReader(os.path.join(folder, disk.LOG))
            last_news = time.monotonic()
            while True:
                is_last_pass = not follow
                if follow:
                    self._mention_delay(header := self._revived(self._local_header(id)))
                    is_last_pass = has_ended(header)
                offset = reader.offset
                yield from reader.new_entries()
                if reader.damaged:
                    raise DamagedRecord(id, f"its log is unreadable from byte {reader.offset}")
                if is_last_pass:
                    return
                if reader.offset > offset:
                    last_news = time.monotonic()
                time.sleep(_poll_interval(time.monotonic() - last_news))


def oldest_first(headers: list[Header]) -> list[Header]:
    return sorted(headers, key=lambda header: (header["started"], header["id"]))


def pick_by_name(name: str, headers: list[Header]) -> Header:
    """By the job's own name, or else by the scheduler's id. `headers` are oldest first."""
    named = [header for header in headers if name and header["name"] == name]
    are = "are named" if named else "have the scheduler's id"
    named = named or _of_latest_runs([each for each in headers if _is_scheduled_as(name, each)])
    candidates = [header for header in named if not has_ended(header)] or named
    if not candidates:
        raise UnknownJob(name)
    if len(candidates) > 1:
        ids = ", ".join(header["id"] for header in candidates[-MAX_IDS_NAMED:])
        older = "..., " if len(candidates) > MAX_IDS_NAMED else ""
        raise TMError(
            f"{len(candidates)} jobs {are} {name!r}; give an id: {older}{ids}", TM_ENOTFOUND
        )
    return candidates[0]


def _is_scheduled_as(name: str, header: Header) -> bool:
    # PBS's commands take 11.server.example without its domain, or without its server.
    whole = scheduler_id(header)
    return bool(whole and f"{whole}.".startswith(f"{name}.")) or name == header.get("array_id")


def _of_latest_runs(headers: list[Header]) -> list[Header]:
    runs = [str(header.get("allocation")) for header in headers]
    latest = {run.rpartition(".")[0]: run for run in runs}.values()
    return [header for header, run in zip(headers, runs, strict=True) if run in latest]


def require_ended(header: Header) -> None:
    if not has_ended(header):
        raise TMError(f"job {header['id']} has not ended: kill it before removing it")


def _read_header(id: str, path: str) -> Header:
    with open(path, "rb") as file:
        _require_ours(path, os.fstat(file.fileno()))
        return decode_header(id, file.read())


def _require_ours(path: str, status: os.stat_result) -> None:
    # A header can hold a command that we would run to reach the job.
    if status.st_uid not in (os.geteuid(), 0):
        raise TMError(f"{path} belongs to another user (set TM_HOME to a folder of your own)")


def _poll_interval(waited: float) -> float:
    """Polling, since NFS has no notifications. It adds about a twentieth to a wait."""
    return min(max(waited / 20, 0.004), 0.1)
