"""A connection to a job: numbered calls go out, and their news and results come back.

A thread of its own reads, so requests proceed unpolled. One lock guards everything, and callbacks
run under it, on that thread: they must not block, nor close the connection.
"""

from __future__ import annotations

import os
import select
from errno import EACCES, EBADMSG, ETIME
from time import monotonic

from tm import _threads
from tm._errors import TM_ENOTCONNECTED, TMError
from tm._native.core import CLOSED, FRAME
from tm._wire.calls import JobSettings
from tm._wire.families import Frame
from tm._wire.frames import (
    CONTROL,
    VERSION,
    Bulletin,
    Call,
    Failed,
    Hello,
    Refused,
    Resized,
    Succeeded,
    Welcome,
)
from tm._wire.schema import unpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from tm._native.core import Core
    from tm._wire.families import News, Question, Result
    from tm._wire.frames import AsClient
    from tm._wire.schema import Body

    # Returns a new core and link, or None if it is too early; raises TMError if it is too late.
    Redial = Callable[[], tuple[Core, int] | None]
    OnNews = Callable[[News, Body], None]
    R = TypeVar("R", bound=Result)

# A signal's handler runs only between waits in the C core.
LONGEST_TURN = 0.05
# How long `close` waits for the last calls to leave.
PARTING_PATIENCE = 10.0
# How long past the host timeout a new mother superior is looked for, and how often.
SUCCESSION_PATIENCE, REDIAL_PAUSE = 5.0, 0.02
GREETING_PATIENCE = 3.0

_open: set[Connection] = set()


def _disown_all() -> None:
    while _open:
        _open.pop().disown()


os.register_at_fork(after_in_child=_disown_all)


class Silent(TMError):
    """Nothing came from the job for as long as we would wait."""


class HungUp(TMError):
    """The link closed before any answer, as it does when mother superior is replaced."""


class Unanswered(TMError):
    """A sister is there, but no mother superior behind her."""


class Unwelcome(TMError):
    """The job is there, and will not speak with this tm."""


class Unreachable(TMError):
    """No link to the job could be made."""

    may_be_between_mothers = False

    def __init__(self, job: str, where: str, error: int, detail: str = "") -> None:
        reason = detail or (
            "it does not have the job's key" if error == EACCES else os.strerror(error)
        )
        super().__init__(f"cannot reach job {job} at {where}: {reason}", TM_ENOTCONNECTED)


class Pending:
    """A call that has been made. If it fails, `error` is a TM number and `message` the reason."""

    __slots__ = ("body", "done", "error", "id", "message", "on_done", "on_news", "sent", "value")

    def __init__(
        self, number: int, on_news: OnNews | None, on_done: Callable[[Pending], None] | None
    ) -> None:
        self.id = number
        self.on_news = on_news
        self.on_done = on_done
        self.done = False
        self.error = 0
        self.message = ""
        self.value: Result | None = None
        self.body: Body = b""
        # In a kept job, to ask a successor: the lane, the frame and the body.
        self.sent: tuple[int, Call, Body] | None = None

    def check(self) -> None:
        if self.error:
            raise TMError(self.message, self.error)

    def result(self, kind: type[R]) -> R:
        self.check()
        if not isinstance(self.value, kind):
            raise TMError(f"mother superior answered {self.value!r:.200}, not a {kind.__name__}")
        return self.value


class Connection:
    settings: JobSettings

    def __init__(
        self,
        job: str,
        core: Core,
        link: int,
        greeting: AsClient,
        timeout: float,
        redial: Redial,
        may_be_orphaned: bool = False,
    ) -> None:
        """Takes over the core, and returns once mother superior has answered."""
        self.job = job
        self.lock = _threads.Condition()
        self.failure: str | None = None
        self.fell_silent = False
        self.is_on_host = greeting.is_on_host
        self.queued_for = 0.0  # how long we waited for the job to start
        self.task = self.parent_task = 0
        self._redial = redial
        self._greeting = greeting.replace(session=int.from_bytes(os.urandom(7), "big") + 1)
        self._term = 0
        # Set while a kept job is between mothers superior: what to say if no successor comes.
        self._outage: str | None = None
        self._is_welcome = self._is_refused = self._is_freed = self._is_disowned = False
        self._pending: dict[int, Pending] = {}
        self._watchers: dict[Callable[[], None], Callable[[], object]] = {}
        self._last_id = 0
        try:
            self._use(core, link, timeout)
            with self.lock:
                while not self._is_welcome and not self.failure:
                    self._turn(LONGEST_TURN)
                    if may_be_orphaned and not self._is_welcome and self._is_kept_waiting():
                        raise Unanswered(f"job {job} has no mother superior", TM_ENOTCONNECTED)
            if not self._is_welcome:
                kind = Silent if self.fell_silent else Unwelcome if self._is_refused else HungUp
                raise kind(str(self.failure), TM_ENOTCONNECTED)
            _threads.start(self._read)
        except BaseException:
            _open.discard(self)
            core.free()
            raise

    def _use(self, core: Core, link: int, timeout: float) -> None:
        self._core, self._link, self._greeted_at = core, link, monotonic()
        # A sister wraps a call in a message of its own, which has to fit a frame too.
        core.largest_message //= 2
        if (fd := core.descriptor(link)) < 0:
            self._on_close(0)
            return
        self._fd, self._identity = fd, os.fstat(fd)
        _open.add(self)
        core.expect(link, timeout)
        core.send(link, CONTROL, Hello(VERSION, self._greeting))
        core.flush()

    def _read(self) -> None:
        try:
            while not self.failure:
                poller = select.poll()
                poller.register(self._core.fd, select.POLLIN)
                while self._link and not self.failure:
                    poller.poll(1000 * GREETING_PATIENCE if self._outage else None)
                    with self.lock:
                        if self._turn(0):
                            self.announce()
                        if self._outage and self._is_kept_waiting():
                            self._link = 0
                self._find_successor()
        finally:
            with self.lock:
                self._fail(f"the connection to job {self.job} broke")
                _open.discard(self)
                self._core.free()
                self._is_freed = True
                self.announce()

    def _is_kept_waiting(self) -> bool:
        """A sister holds a greeting until there is a mother superior. A task can only wait, but
        any other client had better look at the record again, which may summon one."""
        return not self.task and monotonic() > self._greeted_at + GREETING_PATIENCE

    def _find_successor(self) -> None:
        deadline = monotonic() + self.settings.host_timeout + SUCCESSION_PATIENCE
        while not self._link and not self.failure and monotonic() < deadline:
            try:
                way_in = self._redial()
            except (TMError, OSError):
                break
            with self.lock:
                if way_in:
                    self._core.free()
                    self._use(*way_in, self.settings.host_timeout)
                if not self._link:
                    self.lock.wait(REDIAL_PAUSE)
        if not self._link:
            with self.lock:
                self._fail(str(self._outage))

    def _on_welcome(self, welcome: Welcome, settings: Body) -> None:
        if self._outage and welcome.term == self._term:
            # Only the link broke, and she has ended what we owned.
            self._fail(self._outage)
            return
        self.task, self._term = welcome.task, welcome.term
        self.parent_task = self.parent_task or welcome.parent_task
        self.settings, self._is_welcome = JobSettings.read(unpack(settings)), True
        self._core.expect(self._link, self.settings.host_timeout)
        self._outage, self.fell_silent = None, False
        for pending in self._pending.values():
            self._send(pending)
        self._core.flush()

    def _send(self, pending: Pending) -> None:
        assert pending.sent
        lane, call, body = pending.sent
        self._core.send(self._link, lane, call, body)
        pending.sent = (lane, Call(call.id, call.question, True), body)

    def _turn(self, seconds: float) -> bool:
        events = self._core.poll(seconds)
        for event, _, value, body in events:
            if event == FRAME:
                self._on_frame(Frame.read(value), body)
            elif event == CLOSED:
                self._on_close(value)
        return bool(events)

    def _on_frame(self, frame: Frame, body: Body) -> None:
        if isinstance(frame, Bulletin):
            if (pending := self._pending.get(frame.id)) and pending.on_news:
                pending.on_news(frame.news, body)
        elif isinstance(frame, Succeeded):
            if pending := self._pending.pop(frame.id, None):
                pending.value, pending.body = frame.result, body
                self._finish(pending)
        elif isinstance(frame, Failed):
            if pending := self._pending.pop(frame.id, None):
                pending.error, pending.message = frame.code, frame.message
                self._finish(pending)
        elif isinstance(frame, Welcome):
            self._on_welcome(frame, body)
        elif isinstance(frame, Resized):
            self.settings = JobSettings.read(unpack(body))
        elif isinstance(frame, Refused):
            self._is_refused = True
            self._fail(f"job {self.job} refused the connection: {frame.reason}")

    def _on_close(self, error: int) -> None:
        self.fell_silent = error == ETIME
        causes = {
            ETIME: "its daemon has gone silent",
            EBADMSG: "it speaks another protocol; use the release of tm that started it",
        }
        why = causes.get(error, "it has ended, or its daemon died")
        reason = f"lost the connection to job {self.job}: {why}"
        self._link = 0
        # If the wait for a successor's first word fell silent too, there is none.
        if self._is_welcome and self.settings.is_kept and not (self._outage and self.fell_silent):
            self._outage = self._outage or reason
        else:
            self._fail(reason)

    def _finish(self, pending: Pending) -> None:
        pending.done = True
        if pending.on_done:
            pending.on_done(pending)

    def _fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        pending, self._pending = self._pending, {}
        for each in pending.values():
            each.error, each.message = TM_ENOTCONNECTED, self.failure
            self._finish(each)
        self.announce()

    @property
    def term(self) -> int | None:
        """Tells one mother superior from the next. None while there is none."""
        return None if self._outage else self._term

    def new_ids(self, count: int) -> int:
        """The first of `count` numbers that no call has had."""
        with self.lock:
            self._last_id += count
            return self._last_id - count + 1

    def call(
        self,
        question: Question,
        body: Body = b"",
        *,
        lane: int = CONTROL,
        number: int = 0,
        on_news: OnNews | None = None,
        on_done: Callable[[Pending], None] | None = None,
    ) -> Pending:
        with self.lock:
            if self.failure:
                raise TMError(self.failure, TM_ENOTCONNECTED)
            pending = Pending(number or self.new_ids(1), on_news, on_done)
            call = Call(pending.id, question, False)
            if self.settings.is_kept:
                pending.sent = (lane, call, body)
                if not self._outage:
                    self._send(pending)
            else:
                self._core.send(self._link, lane, call, body)
            self._pending[pending.id] = pending
            self._core.flush()
            return pending

    def notify(self, question: Question, body: Body = b"", lane: int = CONTROL) -> None:
        """A call that wants no answer, and is moot if the connection is gone."""
        with self.lock:
            if not (self.failure or self._outage):
                self._core.send(self._link, lane, Call(0, question, False), body)
                self._core.flush()

    def ask(self, question: Question, kind: type[R]) -> R:
        pending = self.call(question)
        self.wait(pending)
        return pending.result(kind)

    def wait(self, pending: Pending, timeout: float | None = None) -> bool:
        return self.wait_until(lambda: pending.done, timeout)

    def wait_until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """`condition` is looked at under the lock, after each batch of frames."""
        deadline = None if timeout is None else monotonic() + timeout
        with self.lock:
            while not condition():
                left = None if deadline is None else min(deadline - monotonic(), 1e6)
                if left is not None and left <= 0:
                    return False
                self.lock.wait(left)
        return True

    def when(self, condition: Callable[[], object], action: Callable[[], None]) -> None:
        """`wait_until` for those who cannot block: `action` is called once, under the lock."""
        with self.lock:
            if condition():
                action()
            else:
                self._watchers[action] = condition

    def announce(self) -> None:
        """Has all who wait look at their conditions again. Call it under the lock."""
        self.lock.notify_all()
        for action in [action for action, condition in self._watchers.items() if condition()]:
            del self._watchers[action]
            action()

    def _has_unsent(self) -> bool:
        if not self._outage:
            return self._core.has_unsent()
        return any(each.sent and not each.sent[1].again for each in self._pending.values())

    def close(self) -> None:
        if self._is_disowned:
            return
        # Requests proceed even if the caller leaves at once.
        deadline = monotonic() + PARTING_PATIENCE
        with self.lock:
            while not self.failure and self._has_unsent() and monotonic() < deadline:
                self.lock.wait(0.005)
            if not self.failure:
                self._core.wake()
                self._fail(f"the connection to job {self.job} is closed")
        self.wait_until(lambda: self._is_freed)

    def disown(self) -> None:
        """In a forked child, whose copy of the link would hide its parent's death from the job.
        The core is left alone, since the parent shares its epoll set."""
        self.lock = _threads.Condition()
        self.failure = "a forked process needs a connection of its own"
        self._is_disowned = True
        try:
            if os.path.samestat(os.fstat(self._fd), self._identity):
                os.close(self._fd)
        except OSError:
            pass  # The link had just closed.
