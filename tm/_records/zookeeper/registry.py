"""Reads a job from TM_HOME if it is there, and from ZooKeeper if not."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from functools import cached_property, partial

from tm._errors import TMError
from tm._records import disk
from tm._records.header import DamagedRecord, Header, has_ended
from tm._records.logfile import Entry
from tm._records.registry import Registry, UnknownJob, oldest_first, pick_by_name, require_ended
from tm._records.succession import Remains
from tm._records.tables import Host, Task, decode_hosts, decode_tasks
from tm._records.writer import Writer
from tm._records.zookeeper.address import Address, Unreachable
from tm._records.zookeeper.mirror import Mirror, is_unsent, mark_sent, mark_unsent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from tm._records.zookeeper.nodes import Nodes

READER_SESSION_SECONDS = 6.0
# A wait outlasts an outage this long, which is enough for a restart.
OUTAGE_SECONDS = 60.0
# Hides the round trips when listing many jobs.
PARALLEL_READS = 16


class ZooKeeperRegistry(Registry):
    def __init__(self, home: str, address: Address, auth: str | None) -> None:
        super().__init__(home)
        self._address = address
        self._auth = auth

    @cached_property
    def _nodes(self) -> Nodes:
        from tm._records.zookeeper.connection import Connection
        from tm._records.zookeeper.nodes import Nodes

        return Nodes(Connection(self._address, self._auth, READER_SESSION_SECONDS))

    def close(self) -> None:
        if "_nodes" in vars(self):
            self._nodes.close()

    def create(self, header: Header, key: bytes) -> Writer:
        return self._mirrored(super().create(header, key))

    def reopen(self, id: str) -> Writer:
        self._require_local(id, "record")
        return self._mirrored(super().reopen(id))

    def take_over(
        self, id: str, step: int, is_summoned: bool
    ) -> tuple[Writer, int, Remains] | None:
        if taken := super().take_over(id, step, is_summoned):
            self._mirrored(taken[0])
        return taken

    def _find(self, job: str) -> Header:
        with suppress(UnknownJob):
            return self._local_header(job)
        try:
            with suppress(UnknownJob):
                return self._nodes.header(job)
            remote, _ = self._remote_headers()
        except TMError:
            # Trouble with ZooKeeper must not keep users from their own jobs.
            with suppress(UnknownJob):
                return pick_by_name(job, super().headers()[0])
            raise
        return pick_by_name(job, oldest_first(super().headers()[0] + remote))

    def headers(self) -> tuple[list[Header], list[str]]:
        headers, problems = super().headers()
        try:
            remote, remote_problems = self._remote_headers()
        except TMError as error:
            return headers, [*problems, f"{error}; only the jobs in {self.home} are listed"]
        return oldest_first(headers + remote), problems + remote_problems + self._catch_up(headers)

    def hosts(self, id: str) -> list[Host]:
        if self._is_local(id):
            return super().hosts(id)
        return decode_hosts(id, self._nodes.read(id, "hosts")[0])

    def tasks(self, id: str) -> list[Task]:
        if self._is_local(id):
            return super().tasks(id)
        return decode_tasks(id, self._nodes.read(id, "tasks")[0])

    def key(self, id: str) -> bytes:
        self._require_local(id, "key")
        return super().key(id)

    def log(self, id: str, follow: bool = False) -> Iterator[Entry]:
        self._require_local(id, "log")
        return super().log(id, follow)

    def wait(
        self, id: str, timeout: float | None = None, until: Callable[[Header], bool] = has_ended
    ) -> Header | None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        self._header(id)  # An outage from the start is reported at once.
        answered = time.monotonic()

        def note_answer(header: Header) -> bool:
            nonlocal answered
            answered = time.monotonic()
            return until(header)

        while True:
            try:
                return super().wait(id, deadline - time.monotonic(), note_answer)
            except Unreachable:
                if time.monotonic() >= min(deadline, answered + OUTAGE_SECONDS):
                    raise

    def request_cancel(self, id: str, reason: str = "") -> None:
        self._require_local(id, "mother superior")
        super().request_cancel(id, reason)

    def remove(self, id: str) -> None:
        if self._is_local(id):
            self._nodes.ids()  # In an outage, fail while the record is still whole.
            super().remove(id)
        else:
            # As in files, a damaged record can go once it has no writer.
            try:
                require_ended(self._nodes.header(id))
            except DamagedRecord:
                if self._nodes.has_writer(id):
                    raise
        self._nodes.remove(id)

    def send_again(self, id: str) -> None:
        mark_unsent(self.folder(id), self._address)
        self._catch_up([self._local_header(id)])

    def _first_files(self, header: Header, key: bytes) -> dict[str, bytes]:
        return {**super()._first_files(header, key), disk.UNSENT: self._address.url.encode()}

    def _header(self, id: str) -> Header:
        return self._local_header(id) if self._is_local(id) else self._nodes.header(id)

    def _mirrored(self, writer: Writer) -> Writer:
        id = writer.header["id"]
        writer.mirror = Mirror(id, self.folder(id), self._address, self._auth)
        return writer

    def _is_local(self, id: str) -> bool:
        return os.path.isdir(self.folder(id))

    def _require_local(self, id: str, what: str) -> None:
        if not self._is_local(id):
            self._nodes.header(id)  # It may be no job at all.
            raise TMError(f"the {what} of job {id} is on the machine that made it, not here")

    def _remote_headers(self) -> tuple[list[Header], list[str]]:
        from concurrent.futures import ThreadPoolExecutor

        def header_or_problem(id: str) -> Header | str | None:
            try:
                return self._nodes.header(id)
            except UnknownJob:
                return None
            except Unreachable:
                raise
            except TMError as error:
                return str(error)

        ids = [id for id in self._nodes.ids() if not self._is_local(id)]
        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            found = list(pool.map(header_or_problem, ids))
        headers = [item for item in found if isinstance(item, dict)]
        return headers, [item for item in found if isinstance(item, str)]

    def _catch_up(self, local: list[Header]) -> list[str]:
        """Pushes the ends that writers could not. Returns the problem that stopped it, if any."""
        for header in filter(has_ended, local):
            id, folder = header["id"], self.folder(header["id"])
            if is_unsent(folder, self._address):
                try:
                    if has_ended(self._nodes.push(id, folder, partial(self._local_header, id))):
                        mark_sent(folder)
                except (UnknownJob, OSError):
                    continue  # Removed or damaged since it was listed.
                except TMError as error:
                    return [f"job {id} is not yet in ZooKeeper: {error}"]
        return []
