"""Who has connected, and which handler each of their calls goes to."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from tm._errors import TM_EUNKNOWNCMD, TMError
from tm._mother.calls.base import Handlers
from tm._mother.clients import Caller, Client
from tm._mother.job import Job
from tm._mother.tree.origin import one_host
from tm._wire.families import Frame
from tm._wire.frames import DATA, MOTHER, VERSION, AsClient, Call, Hello, Refused, Resized, Welcome
from tm._wire.orders import FromClient, ToClient
from tm._wire.schema import pack
from tm._wire.timing import LAST_CHANCE

if TYPE_CHECKING:
    from tm._wire.schema import Body

# The host that a client came through, or MOTHER, and its link there.
Route = tuple[int, int]


class Switchboard:
    """The peer of every link that clients make to mother superior herself."""

    def __init__(self, job: Job, handlers: Handlers) -> None:
        # After a takeover: decides when, and whether, a call is carried out.
        self.screen: Callable[[Caller, Call, Callable[[], None]], None] | None = None
        self._job = job
        self._handlers = handlers
        self._settings = pack(job.settings)
        self._clients: dict[Route, Client] = {}
        job.origin.on_push[FromClient] = self._from_sister
        job.on_loss.append(self._close_clients_of)
        job.on_resize.append(self._tell_of_resize)

    def _tell_of_resize(self) -> None:
        self._settings = pack(self._job.settings)
        for client in self._clients.values():
            client.send(Resized(), self._settings)

    def on_frame(self, link: int, frame: Frame, body: Body) -> None:
        self._receive((MOTHER, link), frame, body)

    def on_close(self, link: int, error: int) -> None:
        self._close((MOTHER, link))

    def _from_sister(self, host: int, relayed: FromClient, body: Body) -> None:
        if relayed.term != self._job.origin.term:
            return  # The client has been hung up on, and will ask again.
        if frame := relayed.frame:
            self._receive((host, relayed.link), frame, body)
        else:
            self._close((host, relayed.link))

    def _receive(self, route: Route, frame: Frame, body: Body) -> None:
        client = self._clients.get(route)
        if client and isinstance(frame, Call):
            caller = Caller(client, frame.id)
            if self.screen:
                self.screen(caller, frame, partial(self._on_call, caller, frame, body))
            else:
                self._on_call(caller, frame, body)
        elif client:
            self._refuse(route, "a client may only make calls")
        elif not isinstance(frame, Hello):
            self._refuse(route, "the first message must be a greeting")
        elif frame.version != VERSION:
            self._refuse(
                route,
                f"the job speaks protocol version {VERSION}, and this tm speaks {frame.version}: "
                "use the same release of tm on every machine",
            )
        elif isinstance(greeting := frame.greeting, AsClient):
            self._greet(route, greeting)
        else:
            self._refuse(route, "only clients may connect to mother superior")

    def _greet(self, route: Route, greeting: AsClient) -> None:
        job, host = self._job, route[0]
        # During a takeover the task may not be in the table yet.
        is_known = greeting.task in job.table
        is_script = greeting.task == job.tasks.script
        task = greeting.task if is_known or is_script or (self.screen and greeting.task > 0) else 0
        is_on_host = greeting.is_on_host and host != MOTHER
        client = Client(self._sender(route), host if is_on_host else None, task, greeting.session)
        self._clients[route] = client

        def welcome() -> None:
            client.send(
                Welcome(task, job.table.parent[task] if is_known else 0, job.origin.term),
                self._settings,
            )

        if job.state == "pending":
            job.on_start.append(welcome)
        else:
            welcome()
            if job.membership.is_cut_off:
                patience = max(job.settings.host_timeout / 3, 2 * LAST_CHANCE)
                job.network.call_later(patience, partial(self._refuse_if_cut_off, route, client))

    def _refuse_if_cut_off(self, route: Route, client: Client) -> None:
        """The job may wait a day for its hosts, which a new command must not."""
        job = self._job
        if job.membership.is_cut_off and not job.ending and self._clients.get(route) is client:
            self._refuse(route, "mother superior cannot reach its hosts, and keeps trying")

    def _sender(self, route: Route) -> partial[None]:
        host, link = route
        if host == MOTHER:
            return partial(self._job.network.send, link, DATA)
        return partial(self._send_through_sister, host, link)

    def _send_through_sister(self, host: int, link: int, frame: Frame, body: Body) -> None:
        self._job.origin.scatter(ToClient(link, frame), [one_host(host)], body)

    def _on_call(self, caller: Caller, call: Call, body: Body) -> None:
        question = call.question
        try:
            self._handlers[type(question)](caller, question, body)
        except TMError as error:
            caller.fail(error.code, str(error))
        except (ValueError, LookupError, ArithmeticError) as error:
            caller.fail(TM_EUNKNOWNCMD, f"mother superior did not understand the call: {error!r}")

    def _refuse(self, route: Route, reason: str) -> None:
        """A sister closes the link behind a refusal, as we do."""
        self._sender(route)(Refused(reason), b"")
        if route[0] == MOTHER:
            self._job.network.close(route[1])
        self._close(route)

    def _close_clients_of(self, host: int) -> None:
        for route in [route for route in self._clients if route[0] == host]:
            self._close(route)

    def _close(self, route: Route) -> None:
        if client := self._clients.pop(route, None):
            client.close()
