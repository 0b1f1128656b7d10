"""The job's one account of its hosts' slots, CPUs, GPUs and memory.

A *customer*, such as a sweep, has *wishes*. It is served in turn with the others whenever there may
be room, and holds a *lease* for each wish that is granted. A `run` cannot wait, and seizes its own.

Small wishes fill the gaps while a large one waits, but only until something comes back: from then
on, what the large one needs is kept for it on the hosts where it is closest to fitting.

Work that starts a customer of its own will wait for that, so its lease is *on loan* meanwhile:
deeper work treats it as free. Otherwise the two could wait for each other for ever.
"""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from itertools import chain, count, islice
from typing import Protocol

from tm._mother.holdings import Holding, Lease, Load, free
from tm._mother.tree.origin import Gather, Origin, one_host
from tm._wire.calls import Place
from tm._wire.launch import WHOLE_GPU, Need, Span
from tm._wire.orders import Recall, Stock, TakeStock
from tm._wire.placement import share_of

NOTHING = Need(0, 0, 0, 0)
IDLE = Load()
# A task goes to the least busy of this many hosts that may have room.
HOSTS_COMPARED = 16
# However little they need, tasks beyond the slots are at most this many for each CPU or GPU.
TASKS_PER_DEVICE = 8


# By host: the positions of slots, or of GPUs, that are better left alone.
InUse = Mapping[int, Collection[int]]


class Customer(Protocol):
    def serve(self) -> bool:
        """Asks for one lease, if it wants any. Returns whether it got one."""

    def hosts_changed(self, host: int) -> None:
        """The host has been added, or takes no new work."""


class Wish:
    """For one `need` at a time, on these places. It may be granted again and again."""

    def __init__(
        self, need: Need, places: dict[int, Place], keeps_to_slots: bool = True, depth: int = 0
    ) -> None:
        self.need = need
        self.places = places
        self.needs_stock = bool(need.cpus or need.gpus or need.memory)
        self.keeps_to_slots = keeps_to_slots or not self.needs_stock
        self.depth = depth
        # The hosts that have not been found full since something last came back there.
        self.maybe: OrderedDict[int, None] = OrderedDict.fromkeys(places)
        self.kept: dict[int, int] | None = None  # by host: for how many tasks


class Account:
    def __init__(self, origin: Origin, before_idle: Callable[[Callable[[], None]], None]) -> None:
        self.closed: set[int] = set()  # the hosts that take no new work
        # Counts the starts and ends of launches that take no slots here, which sweeps avoid.
        self.run_changes = 0
        self._origin = origin
        self._before_idle = before_idle
        self._stocks: dict[int, Stock] = {}
        self._asked: set[int] = set()
        self._inquiries = 0
        self._when_known: list[Callable[[], None]] = []
        self._loads: dict[int, Load] = defaultdict(Load)
        self._leases: dict[int, dict[Lease, Holding]] = defaultdict(dict)
        self._customers: dict[Customer, None] = {}  # the next in turn is first
        self._wishes: set[Wish] = set()
        # In order, each with the number of leases that had come back when it began to wait.
        self._waiting: dict[Wish, int] = {}
        self._returns = 0

    # Hosts

    def add_host(self, host: int) -> None:
        """The host has joined, or come back. Call it once the job has its name and slots."""
        self.closed.discard(host)
        self._asked.discard(host)
        self._stocks.pop(host, None)
        self._tell_customers(host)

    def close_host(self, host: int) -> None:
        """The host takes no new work, and what is queued there is taken back."""
        if host not in self.closed:
            self.closed.add(host)
            if self._leases.get(host):
                self._origin.scatter(Recall(), [one_host(host)])
            self._tell_customers(host)

    def _tell_customers(self, host: int) -> None:
        for customer in list(self._customers):
            customer.hosts_changed(host)
        self.wake()

    def take_stock(self, hosts: Iterable[int], then: Callable[[], None]) -> None:
        """Calls `then`, perhaps at once, when these hosts have said what they have. They are not
        asked as they join, since most jobs never need to know."""
        if new := sorted(set(hosts) - self._asked):
            self._asked.update(new)
            self._inquiries += 1
            self._origin.scatter(TakeStock(), list(map(one_host, new)), done=self._on_stock)
        if self._inquiries:
            self._when_known.append(then)
        else:
            then()

    def _on_stock(self, gather: Gather) -> None:
        self._stocks |= {each.host: each for each in gather.answers if isinstance(each, Stock)}
        self._inquiries -= 1
        while self._when_known and not self._inquiries:
            self._when_known.pop(0)()

    def stock(self, host: int) -> Stock:
        return self._stocks.get(host) or Stock(host, 0, 0, 0)

    # Customers

    def join(self, customer: Customer) -> None:
        self._customers[customer] = None

    def leave(self, customer: Customer) -> None:
        self._customers.pop(customer, None)

    def wake(self) -> None:
        """Has the customers served, before mother superior goes idle."""
        if self._customers:
            self._before_idle(self._serve)

    def _serve(self) -> None:
        line = list(self._customers)
        for customer in line:  # One that is served goes to the back, and so gets another turn.
            if customer in self._customers and customer.serve():
                self.leave(customer)
                self.join(customer)
                line.append(customer)

    def forget(self, wish: Wish) -> None:
        self._wishes.discard(wish)
        self.stop_waiting(wish)

    def stop_waiting(self, wish: Wish) -> None:
        self._waiting.pop(wish, None)
        kept, wish.kept = wish.kept, None
        if kept:
            self._offer(kept)

    def lend(self, lease: Lease, change: int) -> None:
        """It has one borrower more, or one fewer."""
        lease.borrowers += change
        self._offer([holding.host for holding in lease.holdings])

    # Leases

    def could_fit(self, wish: Wish) -> bool:
        """Whether it would, if nothing else ran. Stock must have been taken if it needs any."""
        left = wish.need.tasks
        for host in wish.places:
            left -= self._room(wish, host, IDLE, NOTHING)
            if left <= 0:
                return True
        return False

    def room_for(self, host: int, need: Need, gpus: InUse) -> tuple[int, int]:
        """For how many tasks the host has enough in all, and enough that is free beside `gpus`."""
        stock = self.stock(host)
        load = self._loads[host].with_gpus(gpus.get(host, ()), stock)
        return IDLE.room(stock, need, NOTHING), load.room(stock, need, NOTHING)

    def leased_gpus(self, host: int) -> Set[int]:
        return self._loads[host].gpus.keys()

    def grant(self, wish: Wish, in_use: InUse, gpus: InUse) -> Lease | None:
        """If there is no room, the wish waits until it is granted or told to stop. Slots that are
        `in_use`, and these `gpus`, are taken last."""
        self._wishes.add(wish)
        kept = self._kept_from(wish) if self._waiting else {}
        find = self._one_host if wish.need.tasks == 1 else self._fewest_hosts
        counts = find(wish, kept, in_use)
        if not counts:
            self._waiting.setdefault(wish, self._returns)
            return None
        self.stop_waiting(wish)
        holdings = [
            self._pick(wish, host, n, in_use.get(host, ()), gpus) for host, n in counts.items()
        ]
        return self._enter(Lease(holdings, wish.depth))

    def seize(
        self,
        spans: Sequence[Span],
        need: Need,
        shares: Callable[[str, Sequence[int]], None],
        gpus: InUse,
    ) -> Lease:
        """For a launch that is placed already. `shares` hears what was not free, and where.
        These `gpus` are taken last."""
        counts: Counter[int] = Counter()
        for span in spans:
            counts.update(dict.fromkeys(range(span.first, span.end), share_of(span).count))
        holdings = [
            self._pick_devices(self._loads[host], host, (), need, tasks, gpus)
            for host, tasks in counts.items()
        ]
        lease = self._enter(Lease(holdings))

        def check() -> None:
            short = defaultdict(list)
            for holding in holdings:
                host = holding.host
                leases, stock = self._leases[host], self._stocks.get(host)
                if stock and lease in leases:
                    for what in self._loads[host].overdrawn(holding, stock):
                        # A sister refuses to give more CPUs or GPUs than it has, and says so.
                        if len(leases) > 1 or what == "memory":
                            short[what].append(host)
            for what, hosts in short.items():
                shares(what, hosts)

        self.take_stock(counts, check)
        return lease

    def _enter(self, lease: Lease) -> Lease:
        for holding in lease.holdings:
            self._loads[holding.host].add(holding, 1)
            self._leases[holding.host][lease] = holding
        return lease

    def give_back(self, lease: Lease) -> None:
        self._returns += 1
        for holding in lease.holdings:
            self._loads[holding.host].add(holding, -1)
            del self._leases[holding.host][lease]
        self._offer([holding.host for holding in lease.holdings])

    def _offer(self, hosts: Collection[int]) -> None:
        for wish in self._wishes:
            for host in hosts:
                if host in wish.places:
                    wish.maybe[host] = None
        self.wake()

    # Finding room

    def _load(self, host: int, depth: int) -> Load:
        if not depth:
            return self._loads[host]
        held = self._leases[host].items()
        return Load(each for lease, each in held if not (lease.borrowers and lease.depth < depth))

    def _room(self, wish: Wish, host: int, load: Load, kept: Need) -> int:
        place, taken = wish.places[host], load.slots
        if place.positions:
            slots = sum(position not in taken for position in place.positions)
        elif wish.keeps_to_slots:
            slots = place.width - len(taken)
        else:
            devices = max(self.stock(host).cpus, self.stock(host).gpus)
            slots = max(place.width, TASKS_PER_DEVICE * devices) - len(taken)
        slots -= kept.tasks
        if slots <= 0 or host in self.closed:
            return 0
        if not wish.needs_stock:
            return slots
        return min(slots, load.room(self.stock(host), wish.need, kept))

    def _room_now(self, wish: Wish, host: int, kept: dict[int, Need]) -> int:
        room = self._room(wish, host, self._load(host, wish.depth), kept.get(host, NOTHING))
        if not room:
            del wish.maybe[host]
        return room

    def _untouched(self, wish: Wish, host: int, in_use: InUse) -> int:
        """How many of the host's slots have no task of any kind."""
        return wish.places[host].width - len({*self._loads[host].slots, *in_use.get(host, ())})

    def _one_host(self, wish: Wish, kept: dict[int, Need], in_use: InUse) -> dict[int, int]:
        if in_use:
            roomy = (host for host in wish.maybe if self._untouched(wish, host, in_use) > 0)
            for host in list(islice(roomy, HOSTS_COMPARED)):
                if self._room_now(wish, host, kept):
                    wish.maybe.move_to_end(host)
                    return {host: 1}
        while some := list(islice(wish.maybe, HOSTS_COMPARED)):
            for _, host in sorted([(len(self._loads[host].slots), host) for host in some]):
                if self._room_now(wish, host, kept):
                    wish.maybe.move_to_end(host)
                    return {host: 1}
        return {}

    def _fewest_hosts(self, wish: Wish, kept: dict[int, Need], in_use: InUse) -> dict[int, int]:
        rooms = {host: self._room_now(wish, host, kept) for host in sorted(wish.maybe)}
        if in_use:
            apart = {h: max(min(n, self._untouched(wish, h, in_use)), 0) for h, n in rooms.items()}
            if counts := _cover(apart, wish.need.tasks):
                return counts
        return _cover(rooms, wish.need.tasks)

    def _pick(
        self, wish: Wish, host: int, tasks: int, in_use: Collection[int], gpus: InUse
    ) -> Holding:
        load, place = self._load(host, wish.depth), wish.places[host]
        among: Iterable[int] | None = place.positions or None
        if in_use:
            ahead = sorted(among or range(place.width), key=in_use.__contains__)
            among = chain(ahead, count(place.width))
        slots = free(load.slots, tasks, among)
        if not wish.needs_stock:
            return Holding(host, slots)
        return self._pick_devices(load, host, slots, wish.need, tasks, gpus)

    def _pick_devices(
        self, load: Load, host: int, slots: Sequence[int], need: Need, tasks: int, gpus: InUse
    ) -> Holding:
        if (stock := self._stocks.get(host)) and host in gpus:
            fuller = load.with_gpus(gpus[host], stock)
            if fuller.room(stock, Need(0, need.gpus, 0, 0), NOTHING) >= tasks:
                load = fuller
        return load.pick(host, slots, need, tasks, stock)

    def _kept_from(self, wish: Wish) -> dict[int, Need]:
        """By host: the amounts that are kept for those who have waited longer."""
        totals: dict[int, Need] = {}
        for other, since in self._waiting.items():
            if other is wish:
                break
            need = other.need
            # Taking turns is enough between equals, and for one that needs only a slot.
            is_small = need == wish.need or (need.tasks == 1 and not other.needs_stock)
            if is_small or since == self._returns or other.depth < wish.depth:
                continue
            if other.kept is None:
                other.kept = self._closest_to_fitting(other)
            for host, tasks in other.kept.items():
                so_far = totals.get(host, NOTHING)
                totals[host] = Need(
                    so_far.cpus + need.cpus * tasks,
                    so_far.gpus + need.gpus * tasks,
                    so_far.memory + need.memory * tasks,
                    so_far.tasks + tasks * other.keeps_to_slots,
                )
        return totals

    def _closest_to_fitting(self, wish: Wish) -> dict[int, int]:
        def distance(host: int) -> tuple[bool, int]:
            # What a `run` has seized, which comes with no slot, may be long in coming back.
            holdings = self._leases[host].values()
            return not all(each.slots for each in holdings), len(holdings)

        hosts = sorted(wish.places, key=distance)
        rooms = {host: self._room(wish, host, IDLE, NOTHING) for host in hosts}
        return _cover({h: min(room, wish.need.tasks) for h, room in rooms.items()}, wish.need.tasks)


def _cover(rooms: dict[int, int], tasks: int) -> dict[int, int]:
    """How many of the tasks go to each of the fewest hosts, or nothing if they do not all fit."""
    hosts = sorted(rooms, key=lambda host: -rooms[host])
    counts: dict[int, int] = {}
    for at, host in enumerate(hosts):
        if rooms[host] >= tasks:
            tightest = min((h for h in hosts[at:] if rooms[h] >= tasks), key=rooms.__getitem__)
            return dict(sorted((counts | {tightest: tasks}).items()))
        counts[host] = rooms[host]
        tasks -= rooms[host]
    return {}


def why_unfit(need: Need, stocks: Sequence[Stock]) -> str:
    """For a need that the hosts with these stocks could never meet."""
    cpus, gpus, memory = (
        max(getattr(stock, kind) for stock in stocks) for kind in ("cpus", "gpus", "memory")
    )
    amounts = [
        (need.cpus, cpus, "{:g} CPUs"),
        (need.gpus / WHOLE_GPU, gpus, "{:g} GPUs"),
        (need.memory / 2**30, memory / 2**30, "{:.4g}G of memory"),
    ]
    for wanted, most, form in amounts:
        if wanted > most:
            return f"an item needs {form}, and no host has more than {form}".format(wanted, most)
    each = " and ".join(form.format(wanted) for wanted, _, form in amounts if wanted)
    if need.tasks == 1:
        return f"an item needs {each}, and no host has all of that"
    if not each:
        return f"an item has {need.tasks} tasks, and the hosts have fewer slots"
    return f"an item has {need.tasks} tasks that each need {each}, and the hosts fit fewer"
