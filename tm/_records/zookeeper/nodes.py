"""How records are laid out in ZooKeeper.

    PATH/ID              the manifest: the format, and the chunks of header, hosts and tasks
    PATH/ID/chunk-HASH   a compressed piece of one of those three, named after its content
    PATH/ID/steward-X    ephemeral: there while a writer's session lasts

Chunks never change, and one transaction swaps the manifest and deletes the chunks that it no longer
names. So a reader sees a whole record or tries again, and a push sends only what is new.

Whatever is read here may have been written by a stranger.
"""

from __future__ import annotations

import hashlib
import os
import re
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kazoo import exceptions, security

from tm._errors import TMError
from tm._records import disk, unconfirmed
from tm._records.header import (
    FORMAT,
    DamagedRecord,
    Header,
    as_lost,
    decode_header,
    decode_versioned,
    encode_json,
    has_ended,
    is_job_id,
)
from tm._records.registry import UnknownJob
from tm._records.zookeeper.connection import Connection

# Half of the server's default limit on a request (jute.maxbuffer), before compression.
CHUNK_SIZE = 512 << 10
# Bounds the memory that a forged manifest can cost: 16 MiB for a header, 512 MiB for a table.
MAX_CHUNKS = {"header": 32, "hosts": 1024, "tasks": 1024}
# These say how to reach and stop a job, and may hold a command that a client would run.
LOCAL_FIELDS = ("contact", "handle", "more_handles")
ATTEMPTS = 10

_CHUNK_NAME = re.compile(r"chunk-[0-9a-f]{32}")
_STEWARD = "steward-"
_RACES = (exceptions.BadVersionError, exceptions.NoNodeError)
_FALLOUT = (exceptions.RolledBackError, exceptions.RuntimeInconsistency)


def _orphan_timeout(header: Header) -> float:
    seconds = header.get("orphan_timeout")
    return seconds if isinstance(seconds, int | float) and 0 < seconds < 1e12 else 0


def sign_of_life_interval(header: Header) -> float:
    """How often a record that does not change is pushed again."""
    return _orphan_timeout(header) / 10 or float("inf")


class Nodes:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._ask = connection.ask
        self._root = connection.address.path
        self._acl: list[Any] = []

    def close(self) -> None:
        self._connection.close()

    def ids(self) -> list[str]:
        return sorted(filter(is_job_id, self._children(self._root)))

    def header(self, id: str) -> Header:
        header, _ = self._stored_header(id)
        if has_ended(header) or self.has_writer(id):
            return header
        # The writer may have finished between the two reads.
        header, changed = self._stored_header(id)
        if has_ended(header) or self.has_writer(id):
            return header
        # A kept job goes on without her, for as long as its hosts wait.
        if patience := _orphan_timeout(header):
            if time.time() < changed + patience + sign_of_life_interval(header):
                return header | {"reason": header["reason"] or "mother superior is away"}
        return as_lost(header, changed)

    def read(self, id: str, part: str) -> tuple[bytes, float]:
        """One part of a record, and when the record last changed."""
        job = self._job(id)
        for _ in range(ATTEMPTS):
            try:
                manifest, status = self._get(job)
            except exceptions.NoNodeError:
                manifest = None
            if not manifest:  # Empty until the first push is complete.
                raise UnknownJob(id)
            with suppress(exceptions.NoNodeError):  # A push has replaced the chunk.
                names = _chunk_names(id, manifest, part)
                chunks = (_expand(id, self._get(f"{job}/{name}")[0]) for name in names)
                return b"".join(chunks), status.last_modified
        raise DamagedRecord(id, f"part of its {part} is missing from ZooKeeper")

    def has_writer(self, id: str) -> bool:
        return any(name.startswith(_STEWARD) for name in self._children(self._job(id)))

    def announce_writer(self, id: str) -> bool:
        """Makes sure of this session's ephemeral node. Returns whether it was missing."""
        job = self._job(id)

        def node(client: Any) -> str:
            session, _ = client.client_id or (0, None)
            return f"{job}/{_STEWARD}{session:x}"

        if self._ask(lambda client: client.exists_async(node(client))):
            return False
        self._make_job(job)
        self._ask(lambda client: client.create_async(node(client), acl=self._acl, ephemeral=True))
        return True

    def push(self, id: str, folder: str, read_header: Callable[[], Header]) -> Header:
        """Copies the record in `folder`, and returns the header that it copied."""
        for _ in range(ATTEMPTS):
            try:
                with suppress(*_RACES):
                    return self._push_once(self._job(id), folder, read_header)
            finally:
                if _is_gone(folder):  # Removed meanwhile: do not bring it back.
                    self.remove(id)
        raise TMError(f"the record of job {id} keeps changing in ZooKeeper")

    def remove(self, id: str) -> None:
        job = self._job(id)
        for _ in range(ATTEMPTS):
            with suppress(exceptions.NotEmptyError):
                # The manifest goes first, so that no reader takes the rest for damage.
                with suppress(exceptions.NoNodeError):
                    self._ask(lambda client: client.set_async(job, b""))
                for name in self._children(job):
                    self._delete(f"{job}/{name}")
                self._delete(job)
                return
        raise TMError(f"cannot remove {job} from ZooKeeper: it is not empty")

    def _job(self, id: str) -> str:
        if not is_job_id(id):
            raise UnknownJob(id)
        return f"{self._root}/{id}"

    def _stored_header(self, id: str) -> tuple[Header, float]:
        data, changed = self.read(id, "header")
        return {**_public(decode_header(id, data)), "remote": True}, changed

    def _push_once(self, job: str, folder: str, read_header: Callable[[], Header]) -> Header:
        self._make_job(job)
        # The version is read before the files, so old files never replace a rival's newer ones.
        old_manifest, status = self._get(job)
        stored = set(filter(_CHUNK_NAME.fullmatch, self._children(job)))
        header = read_header()
        public = _public(header) | unconfirmed.public(folder)
        parts = {
            "header": self._send(job, encode_json(public), stored),
            "hosts": self._send(job, disk.read(os.path.join(folder, disk.HOSTS)), stored),
            "tasks": self._send(job, disk.read(os.path.join(folder, disk.TASKS)), stored),
        }
        # Changes now and then, so that the node's age tells when the writer was last there.
        tick = time.time() // sign_of_life_interval(header)
        manifest = encode_json({"format": FORMAT, **parts, "tick": tick})
        needed = {name for names in parts.values() for name in names}

        def commit(client: Any) -> Any:
            transaction = client.transaction()
            transaction.set_data(job, manifest, status.version)
            for name in needed:
                transaction.check(f"{job}/{name}", 0)
            for name in stored - needed:
                transaction.delete(f"{job}/{name}")
            return transaction.commit_async()

        if manifest != old_manifest:
            # A failed transaction returns its error, among others that only follow from it.
            for result in self._ask(commit):
                if isinstance(result, Exception) and not isinstance(result, _FALLOUT):
                    raise result if isinstance(result, _RACES) else self._connection.explain(result)
        return header

    def _send(self, job: str, data: bytes, stored: set[str]) -> list[str]:
        """Names the chunks of `data`, and adds to `stored` those that it lacks."""
        names = []
        for start in range(0, len(data), CHUNK_SIZE):
            chunk = data[start : start + CHUNK_SIZE]
            names.append(name := "chunk-" + hashlib.sha256(chunk).hexdigest()[:32])
            if name not in stored:
                self._create(f"{job}/{name}", zlib.compress(chunk), self._acl)
                stored.add(name)
        return names

    def _make_job(self, job: str) -> None:
        if not (self._acl and self._exists(job)):
            own = self._connection.is_authenticated
            self._make_path(self._root, security.CREATOR_ALL_ACL if own else None)
            self._acl = self._acl_for_jobs()
            self._make_path(job, self._acl)

    def _acl_for_jobs(self) -> list[Any]:
        """ZooKeeper's nodes inherit nothing, so carry over what PATH's owner has decided."""
        acl, _ = self._ask(lambda client: client.get_acls_async(self._root))
        if not self._connection.is_authenticated:
            return list(acl)
        is_public = any(e.id.scheme == "world" and e.perms & security.Permissions.READ for e in acl)
        return [*security.CREATOR_ALL_ACL, *(security.READ_ACL_UNSAFE if is_public else [])]

    def _make_path(self, path: str, acl: list[Any] | None) -> None:
        """Missing parents are left open, for other users' paths."""
        if path and not self._exists(path):
            self._make_path(path.rpartition("/")[0], None)
            self._create(path, b"", acl)

    def _exists(self, path: str) -> bool:
        return self._ask(lambda client: client.exists_async(path)) is not None

    def _get(self, path: str) -> Any:
        return self._ask(lambda client: client.get_async(path))

    def _children(self, path: str) -> list[str]:
        try:
            return list(self._ask(lambda client: client.get_children_async(path)))
        except exceptions.NoNodeError:
            return []

    def _create(self, path: str, data: bytes, acl: list[Any] | None) -> None:
        with suppress(exceptions.NodeExistsError):
            self._ask(lambda client: client.create_async(path, data, acl))

    def _delete(self, path: str) -> None:
        with suppress(exceptions.NoNodeError):
            self._ask(lambda client: client.delete_async(path))


def _public(header: Header) -> Header:
    return {field: value for field, value in header.items() if field not in LOCAL_FIELDS}


def _is_gone(folder: str) -> bool:
    try:
        os.stat(folder)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _chunk_names(id: str, manifest: bytes, part: str) -> list[str]:
    names = decode_versioned(id, "manifest", manifest).get(part)
    if not isinstance(names, list) or not all(_CHUNK_NAME.fullmatch(str(name)) for name in names):
        raise DamagedRecord(id, f"its manifest does not list its {part}")
    if len(names) > MAX_CHUNKS[part]:
        raise TMError(f"the record of job {id} is too large to read from ZooKeeper")
    return names


def _expand(id: str, compressed: bytes | None) -> bytes:
    expander = zlib.decompressobj()
    with suppress(zlib.error):
        chunk = expander.decompress(compressed or b"", CHUNK_SIZE + 1)
        if expander.eof:
            return chunk
    raise DamagedRecord(id, "one of its chunks cannot be expanded")
