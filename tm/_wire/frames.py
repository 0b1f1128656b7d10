"""What travels on a link. A frame is a body, which relays do not read, and one of these messages
as its trailer."""

from __future__ import annotations

from tm._wire.families import Frame, Greeting
from tm._wire.schema import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from tm._wire.families import Answer, News, Notice, Order, Question, Result
    from tm._wire.launch import Range, Span

VERSION = 3

# Lanes. A frame in the first passes those that wait in the second.
CONTROL = 0
DATA = 1

# In place of a host's index.
MOTHER = -1

# A *term* is one mother superior's time in charge. Her attempts, epochs and requests are numbered
# from `term << TERM_SHIFT`. Those who keep the record have multiples of TERM_STEP, and deputies the
# terms between.
TERM_SHIFT = 38
TERM_STEP = 64


class Hello(Frame, tag=1):
    """A link's first frame. It and `Refused` keep their tags and first fields in every version."""

    version: int
    greeting: Greeting


class Refused(Frame, tag=3):
    reason: str


# Between a parent and a child


class AsParent(Greeting, tag=16):
    """The body is the `HostSettings`. A child accepts the highest attempt that it has seen."""

    parent: int
    child: int
    attempt: int


class Accepted(Frame, tag=4):
    pid: int


class Request(Frame, tag=5):
    """An order for the hosts in `spans`. Unless it is `eager`, relays merge all their replies."""

    epoch: int
    number: int
    eager: bool
    order: Order
    spans: Sequence[Span]


class Stop(Record):
    """A host on the way of a `Sync`. `received` counts its pushes that mother superior has, and is
    None if the host only passes the frame on. A new sister numbers its pushes from there."""

    host: int
    parent: int
    received: int | None


class Sync(Frame, tag=6):
    """Starts an epoch, and teaches relays the way. Each stop comes before those below it."""

    epoch: int
    stops: Sequence[Stop]


class Reply(Record):
    number: int
    hosts: Sequence[Range]
    answers: Sequence[Answer]


class Replies(Frame, tag=7):
    replies: Sequence[Reply]


class Push(Record):
    host: int
    number: int
    notice: Notice
    data: bytes


class Pushes(Frame, tag=8):
    """A body, if there is one, is the last push's data."""

    pushes: Sequence[Push]


class Bye(Frame, tag=9):
    """The job has ended."""


class Adrift(Frame, tag=10):
    """A host above has given mother superior up. Leave too, unless she is soon heard from."""


class Orphaned(Frame, tag=130):
    """The root of a kept job has lost mother superior. Wait for her, or for another."""


class Dismissed(Frame, tag=11):
    """The job has given this host up."""

    reason: str


# Between a client and mother superior


# As in PBS, an allocation's script is the task with this id.
SCRIPT_TASK = 1


class AsClient(Greeting, tag=17):
    task: int
    is_on_host: bool
    # A random number that the client keeps when it connects again.
    session: int = 0


class Welcome(Frame, tag=2):
    """The body is the `JobSettings`."""

    task: int
    parent_task: int
    term: int = 0


class Resized(Frame, tag=150):
    """The body is the new `JobSettings`. It comes before anything that names a new host."""


class Call(Frame, tag=12):
    """Gets any number of `Bulletin`s, then `Succeeded` or `Failed`; or with id 0, nothing.
    `again` says that an earlier mother superior may have acted on it."""

    id: int
    question: Question
    again: bool = False


class Bulletin(Frame, tag=13):
    id: int
    news: News


class Succeeded(Frame, tag=14):
    id: int
    result: Result | None


class Failed(Frame, tag=15):
    id: int
    code: int
    message: str
