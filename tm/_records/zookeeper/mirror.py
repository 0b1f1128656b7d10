"""The thread that keeps ZooKeeper's copy of one job up to date, and says that the job is alive."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress

from tm._records import disk
from tm._records.header import Header, decode_header, has_ended
from tm._records.zookeeper.address import Address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tm._records.zookeeper.nodes import Nodes

# How long after a writer vanishes other machines show its job as lost. A server that restarts
# gives every session this long again, so an outage of any length loses no job.
SESSION_SECONDS = 30.0
CHECK_SECONDS = 2.0
CLOSE_SECONDS = 2.0
MIN_PAUSE_SECONDS = 0.2
# A push reads the whole record. Resting nine times as long keeps that to a tenth of the time.
REST_FACTOR = 9


class Mirror:
    """Idle until the record changes or is renewed: only creating a job costs no connection."""

    def __init__(self, id: str, folder: str, address: Address, auth: str | None) -> None:
        self._id = id
        self._folder = folder
        self._address = address
        self._auth = auth
        self._thread: threading.Thread | None = None
        self._changed = threading.Event()
        self._closing = threading.Event()
        self._last_push_tried = threading.Event()
        self._is_failing = False
        self._next_sign_of_life = 0.0

    def start(self) -> None:
        if self._thread is None and not self._closing.is_set():
            self._changed.set()
            thread = threading.Thread(target=self._run, name="tm-zookeeper", daemon=True)
            with suppress(RuntimeError):  # Out of threads: the next renewal tries again.
                thread.start()
                self._thread = thread

    def record_changed(self) -> None:
        self._changed.set()
        self.start()

    def close(self) -> None:
        """Waits briefly for the last push. If that fails, the next reader here makes it."""
        if not self._closing.is_set():
            # The mark is gone if a reader once took the job for lost, and pushed that.
            mark_unsent(self._folder, self._address)
            self._closing.set()
            self._changed.set()
            if self._thread and not self._is_failing:
                self._last_push_tried.wait(CLOSE_SECONDS)

    def _run(self) -> None:
        from tm._records.zookeeper.connection import Connection
        from tm._records.zookeeper.nodes import Nodes

        nodes = Nodes(Connection(self._address, self._auth, SESSION_SECONDS))
        while not self._closing.is_set():
            began = time.thread_time()
            self._sync(nodes)
            self._closing.wait(max(MIN_PAUSE_SECONDS, (time.thread_time() - began) * REST_FACTOR))
            self._changed.wait(CHECK_SECONDS)

        self._changed.set()
        header = self._sync(nodes)
        is_final = header is not None and has_ended(header)
        if is_final:
            mark_sent(self._folder)
        self._last_push_tried.set()
        if not is_final and os.path.isdir(self._folder):
            # A successor needs time to connect, and the job must not look lost in between.
            time.sleep(SESSION_SECONDS)
        nodes.close()

    def _sync(self, nodes: Nodes) -> Header | None:
        """Returns the header, if it pushed one."""
        from tm._records.zookeeper.nodes import sign_of_life_interval

        header = None
        if time.time() >= self._next_sign_of_life:
            self._changed.set()
        try:
            # A server that had forgotten the writer may have forgotten the record as well.
            if nodes.announce_writer(self._id) or self._changed.is_set():
                self._changed.clear()
                header = nodes.push(self._id, self._folder, self._read_header)
                self._next_sign_of_life = time.time() + sign_of_life_interval(header)
            self._is_failing = False
        except Exception:
            # Whatever went wrong, the cure is another try. Readers report the outage.
            self._is_failing = True
            self._changed.set()
        return header

    def _read_header(self) -> Header:
        return decode_header(self._id, disk.read(os.path.join(self._folder, disk.HEADER)))


def mark_unsent(folder: str, address: Address) -> None:
    """Notes that the registry at `address` lacks this job's end."""
    if not is_unsent(folder, address):
        with suppress(OSError):
            disk.replace(os.path.join(folder, disk.UNSENT), address.url.encode())


def mark_sent(folder: str) -> None:
    with suppress(OSError):
        os.unlink(os.path.join(folder, disk.UNSENT))


def is_unsent(folder: str, address: Address) -> bool:
    try:
        return disk.read(os.path.join(folder, disk.UNSENT)) == address.url.encode()
    except OSError:
        return False
