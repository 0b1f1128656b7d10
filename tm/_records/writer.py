"""Writes one job's record. A full disk or an outage never raises here: the job must go on.

What does not fit waits in memory, in order, so that a checkpoint is never stored before the output
and tasks that it takes in. The caller bounds that memory, by taking in no more while the writer
`is_behind`.
"""

from __future__ import annotations

import errno
import os
import time
from collections import deque
from contextlib import suppress
from math import inf

from tm._records import disk, logfile, succession
from tm._records.header import LOST_EXIT_STATUS, Header, encode_json, has_ended, loss
from tm._records.lease import Lease
from tm._records.tables import Host, Row, whole_lines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    class Mirror(Protocol):
        """Keeps a copy of the record elsewhere. None of these blocks for long, or raises."""

        def start(self) -> None: ...

        def record_changed(self) -> None: ...

        def close(self) -> None: ...


# Large enough that system calls cost little beside the copying.
LOG_BUFFER_SIZE = 1 << 20
# How much the final header may outgrow the one before it on a full disk.
HEADER_HEADROOM = 8 << 10
# Readers need these fields even while the header cannot be replaced.
URGENT_FIELDS = ("state", "mother", "contact", "log_lost", "incomplete")
# How many seconds an entry waits for an error to pass. Someone can make room, but nobody can raise
# our limit on a file's size. Any other error may be a file server's outage, or may be for good.
PATIENCE = {errno.ENOSPC: inf, errno.EDQUOT: inf, errno.EFBIG: 0}
OTHER_PATIENCE = 60


class Writer:
    """For one thread at a time. Once the record is reopened, the earlier writer writes nothing."""

    def __init__(
        self,
        folder: str,
        header: Header,
        key: bytes,
        lease: Lease,
        tasks_size: int = 0,
        log_size: int = 0,
        checkpoints_size: int = 0,
    ) -> None:
        self.header = header
        self.mirror: Mirror | None = None
        self._folder = folder
        self._key = key
        self._lease = lease
        self._closed = False
        self._tasks = disk.EntryFile(self._path(disk.TASKS), tasks_size, whole_lines)
        self._log = disk.EntryFile(self._path(disk.LOG), log_size, logfile.whole_entries)
        self._checkpoints = disk.EntryFile(
            self._path(disk.CHECKPOINTS), checkpoints_size, succession.whole_entries
        )

        self._buffered_log: list[bytes] = []
        self._buffered_size = 0
        # A file, what is to be appended to it, and whether that must survive a power cut.
        self._unsaved: deque[tuple[disk.EntryFile, bytes, bool]] = deque()
        self._saved_hosts = b""
        self._unsaved_hosts: bytes | None = None
        self._header_is_saved = True
        self._amendments: Header = {}
        self._error = ""  # of the last write that failed
        self._waits_for_room = True
        # By file, while writes fail: the error's number, and when it first came.
        self._failing: dict[object, tuple[int | None, float]] = {}

    @classmethod
    def without_record(cls, header: Header) -> Writer:
        """One that writes nothing."""
        self = cls("", header, b"", Lease("", b""))
        self._closed = True
        return self

    @property
    def is_behind(self) -> bool:
        """Whether it holds anything that did not fit."""
        return bool(self._unsaved or self._unsaved_hosts)

    def update(self, **fields: object) -> None:
        self._change_header(**fields)
        # The header goes last, so that whoever sees the job's end finds everything else there.
        if has_ended(self.header):
            self.stop_waiting()
        self.flush()
        self._save_header()

    def set_hosts(self, hosts: list[Host]) -> None:
        data = encode_json(hosts)
        self._unsaved_hosts = None if data == self._saved_hosts else data
        self._save_soon()

    def add_tasks(self, batches: list[tuple[list[str], list[Row]]]) -> None:
        """Each batch is a command, and the rows of its tasks."""
        self._unsaved.append((self._tasks, b"".join(map(encode_json, batches)), False))
        self._save_soon()

    def log(self, task: int, rank: int, host: str, stream: int, data: bytes) -> None:
        prefix = logfile.encode_prefix(task, rank, host, stream, len(data))
        self._buffered_log += (prefix, bytes(data))
        self._buffered_size += len(prefix) + len(data)
        if self._buffered_size >= LOG_BUFFER_SIZE:
            self._empty_buffer()
            self._save_soon()

    def add_checkpoint(self, checkpoint: bytes, to_disk: bool) -> None:
        """With `to_disk`, it and all before it survive a crash of this machine."""
        self._empty_buffer()
        self._unsaved.append((self._checkpoints, checkpoint, to_disk))
        self.flush()

    def flush(self) -> None:
        """Stores all that fits."""
        self._empty_buffer()
        if self.is_behind:
            self._save_entries()
            self._save_header()

    def stop_waiting(self) -> None:
        """From now on, what does not fit is dropped, and the header says so."""
        self._waits_for_room = False
        self._empty_buffer()
        self._save_entries()
        if self._may_write():
            # A file that was emptied after its last entry would go unnoticed.
            for file in (self._tasks, self._log):
                file.append(b"")
            self._note_gaps()

    def end(self, state: str, exit_status: int, reason: str | None) -> None:
        """A job without an owner has failed if its results could not be stored."""
        self.stop_waiting()
        if missing := loss(self.header):
            cause = f" ({self._error})" if self._error else ""
            reason = "; ".join(filter(None, [reason, missing + cause]))
            if not (exit_status or self.header.get("attached")):
                state, exit_status = "failed", LOST_EXIT_STATUS
        self.update(ended=time.time(), state=state, exit_status=exit_status, reason=reason)
        self.close()

    def is_superseded(self) -> bool:
        return not self._closed and self._lease.is_anothers()

    def renew(self) -> None:
        """Keeps the lease fresh, and tries again what could not be stored."""
        if self._may_write():
            self._lease.renew()
            self.flush()
            self._save_header()
            self._restore_key()
            if self.mirror:
                self.mirror.start()
        elif self.mirror:
            self.mirror.close()

    def cancel_requested(self) -> bool:
        try:
            # NFS remembers for up to a minute that a name is missing, but checks a listing.
            return disk.CANCEL in os.listdir(self._folder)
        except OSError:
            return False

    def cancel_reason(self) -> str | None:
        with suppress(OSError):
            return disk.read(self._path(disk.CANCEL)).decode(errors="replace") or None
        return None

    def close(self) -> None:
        if self._may_write():
            self.stop_waiting()
            self._save_header()
            # If the end could not be stored, a successor needs these to store it.
            if has_ended(self.header) and self._header_is_saved:
                disk.remove_secrets(self._folder)
                for name in (disk.SPARE, disk.TERM):
                    with suppress(OSError):
                        os.unlink(self._path(name))
            self._lease.release()
        self._closed = True
        if self.mirror:
            self.mirror.close()

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def _may_write(self) -> bool:
        return not self._closed and self._lease.is_ours()

    def _restore_key(self) -> None:
        """A reader removes it if the job has long been silent, as one that is suspended is."""
        if not (has_ended(self.header) or os.path.exists(path := self._path(disk.KEY))):
            with suppress(OSError):
                disk.replace(path, self._key)

    # Hosts, tasks, the log and checkpoints

    def _empty_buffer(self) -> None:
        if self._buffered_log:
            self._unsaved.append((self._log, b"".join(self._buffered_log), False))
            self._buffered_log.clear()
            self._buffered_size = 0

    def _save_soon(self) -> None:
        """A backlog is left to `flush`, since the disk has only just refused it."""
        if len(self._unsaved) <= 1:
            self._save_entries()

    def _save_entries(self) -> None:
        # A record that has been deleted will never have room.
        may_write = self._may_write()
        if self._unsaved_hosts and not (may_write and self._save_hosts(self._unsaved_hosts)):
            self._unsaved_hosts = None
            self._change_header(incomplete=True)
        while self._unsaved:
            file, data, to_disk = self._unsaved.popleft()
            if rest := data[self._append(file, data, to_disk) if may_write else 0 :]:
                if may_write and self._waits_after(file, file.error):
                    self._unsaved.appendleft((file, rest, to_disk))
                    break
                self._drop(file, rest)
            else:
                self._failing.pop(file, None)
        if may_write:
            self._note_gaps()

    def _waits_after(self, file: object, error: OSError) -> bool:
        """Whether what `file` has refused is to be tried again."""
        self._error, now = str(error.strerror), time.monotonic()
        number, since = self._failing.get(file, (None, now))
        if number != error.errno:
            self._failing[file] = (error.errno, since := now)
        return self._waits_for_room and now - since < PATIENCE.get(error.errno or 0, OTHER_PATIENCE)

    def _save_hosts(self, data: bytes) -> bool:
        """Returns False if they are given up."""
        try:
            disk.replace(self._path(disk.HOSTS), data)
        except OSError as error:
            return self._waits_after(disk.HOSTS, error)
        self._failing.pop(disk.HOSTS, None)
        self._saved_hosts, self._unsaved_hosts = data, None
        self._tell_mirror()
        return True

    def _append(self, file: disk.EntryFile, data: bytes, to_disk: bool) -> int:
        """Returns how much of `data` is done with."""
        if file is self._tasks:
            stored = file.append(data)
            self._tell_mirror()
            return stored
        if file is self._log:
            return file.append(data)
        if file.has_gap:
            return len(data)
        if to_disk:
            self._log.sync()
            self._tasks.sync()
        if not file.append(succession.encode(data, self._log.size)):
            return 0
        if to_disk:
            file.sync()
        return len(data)

    def _drop(self, file: disk.EntryFile, entries: bytes) -> None:
        if file is self._log:
            lost = self.header.get("log_lost", 0) + logfile.data_size(entries)
            self._change_header(log_lost=lost)
        else:
            file.has_gap = True

    def _note_gaps(self) -> None:
        if (self._log.has_gap or self._tasks.has_gap) and not self.header.get("incomplete"):
            self._change_header(incomplete=True)
        if self._checkpoints.has_gap:
            # Each has only what changed. A successor who missed one could start a task again.
            with suppress(OSError):
                os.unlink(self._path(disk.CHECKPOINTS))

    # The header

    def _change_header(self, **fields: object) -> None:
        self.header.update(fields)
        self._header_is_saved = False

    def _save_header(self) -> None:
        is_up_to_date = self._header_is_saved and not (self.is_behind or self._amendments)
        if is_up_to_date or not self._may_write():
            return
        if not self._header_is_saved:
            self._replace_header()
        amendments: Header = {"unstored": self._error} if self.is_behind else {}
        if not self._header_is_saved:
            amendments |= {key: self.header[key] for key in URGENT_FIELDS if key in self.header}
            if has_ended(self.header):
                del amendments["state"]  # An end is more than a state.
        if amendments != self._amendments:
            self._amendments = amendments
            self._lease.set_amendments(amendments)

    def _replace_header(self) -> None:
        data = encode_json(self.header)
        path, spare = self._path(disk.HEADER), self._path(disk.SPARE)
        with suppress(OSError):
            try:
                disk.replace(path, data)
            except OSError:
                if not has_ended(self.header):
                    return  # The reserve is kept for the update that matters most.
                disk.replace_from_reserve(path, data, spare)
            self._header_is_saved = True
            self._tell_mirror()
            disk.reserve(spare, len(data) + HEADER_HEADROOM)

    def _tell_mirror(self) -> None:
        if self.mirror:
            self.mirror.record_changed()
