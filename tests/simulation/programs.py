"""Random programs, as trees of `nodes`."""

import dataclasses
import itertools
from typing import NamedTuple

import handoffs as hf
from tests.simulation import nodes
from tests.simulation.documents import SHAPES
from tests.simulation.nodes import Handoff, Job, Sequence, Together

_TARGETS = ("worker", "worker", "flow", "def", "model")
_AWAITS_ALL = ("gather", "gather(return_exceptions=True)", "TaskGroup", "as_completed")
_RACES = tuple(f"wait(FIRST_COMPLETED), {what} the rest" for what in ("leaving", "canceling"))
_SIDE_BY_SIDE = ("gather", *_AWAITS_ALL, "wait(FIRST_COMPLETED) in a loop")
_TIME_LIMITS = ("wait(timeout=)", "wait_for", "asyncio.timeout", "shield", "to_thread")


class Place(NamedTuple):
    """Where in the program a node stands."""

    depth: int = 0
    blocking: bool = False  # in `def` code
    is_repeated: bool = False  # in something that may be tried again
    in_loop: bool = False  # in a retry loop of its own job


class Program:
    """The runs of one seed.

    With a `capacity`, all calls go through one named gate. Each run has the `budget`.
    """

    def __init__(self, random):
        self._random, self._ids = random, itertools.count()
        self._kinds = [self._kind() for _ in range(random.choice((1, 1, 2)))]
        self.kinds = [it._replace(blocking=each) for it in self._kinds for each in (False, True)]
        self.jobs, self.runs = {}, []
        self.has_own_timers = self.has_loops = self.undoes = False
        self.shape = random.choice(list(SHAPES))
        self.first_entries = ["first"] * self._chance(0.5)
        self.capacity = random.choice((1, 2, 2, 3)) if self._chance(0.2) else None
        self._spends, self._shares = self._chance(0.2), self._chance(0.12)
        self.budget = self._budget()
        shared = self._kinds[0].keyed or self.capacity
        count = random.choice((1, 1, 2, 3) if shared else (1, 1, 1, 2))
        for _ in range(count):
            self._leaves_left = random.choice((1, 2, 2, 3, 4, 6)) // count or 1
            self.runs.append(self._job("run", Place()))

    def _chance(self, p):
        return self._random.random() < p

    def _kind(self):
        return nodes.Kind(*map(self._chance, (0.4, 0.3, 0.5, 0.3, 0.2, 0.25)))

    def _kind_at(self, place):
        kind = self._random.choice(self._kinds)
        return kind._replace(blocking=kind.blocking or place.blocking)

    def _budget(self):
        random = self._random
        if not self._spends or self._chance(0.3):
            return None
        limits = {
            "tokens": random.randint(150, 900),
            "usd": random.uniform(0.2, 1.5),
            "handoffs": random.randint(1, 3),
        }
        return hf.Budget(**dict(random.sample(list(limits.items()), random.randint(1, 2))))

    def _name(self, prefix):
        return f"<{prefix}{next(self._ids)}>"

    def _patience(self):
        self.has_own_timers = True
        return self._random.uniform(0.005, self._random.choice((0.1, 0.5)))

    # Jobs

    def _job(self, to, place, body=None):
        job = Job(f"{to}{next(self._ids)}", body, to == "model", strict=self._chance(0.3))
        self.jobs[job.id] = job
        if to == "model":
            writes = [self._write(place, True) for _ in range(self._random.randint(1, 2))]
            job.body = Sequence([*writes, self._random.choice(writes)])
        elif not body:
            job.body = self._group(place) if self._leaves_left > 1 else self._node(place)
            if to in ("run", "flow") and self._chance(0.1):
                job.body, self.undoes = Sequence([job.body, nodes.Undo()]), True
        if to != "run":
            job.failures = int(self._chance(0.3))
            job.stubborn = to in ("worker", "def") and self._chance(0.3)
        return job

    def _handoff(self, place, body=None, targets=_TARGETS):
        random = self._random
        to = random.choice(targets)
        count = 2 if not body and self._leaves_left > 1 and self._chance(0.25) else 1
        retries, again = int(self._chance(0.4)), ""
        if count == 1 and self._chance(0.4):
            again = f"{to} fallback" if to != "model" and self._chance(0.5) else to
        inner = Place(place.depth + 1, to == "def", bool(place.is_repeated or retries or again))
        return Handoff(
            to,
            [self._job(to, inner, body and body(inner)) for _ in range(count)],
            timeout=random.uniform(0.01, 0.5) if self._chance(0.3) else None,
            retries=retries,
            again=again,
            task=self._name("task") if count == 1 and self._chance(0.2) else None,
            budget=self._budget(),
        )

    # Constructs

    def _node(self, place):
        makers = {self._leaf: 50, self._limited: 9, self._items: 6}
        if self._leaves_left > 1:
            makers[self._group] = 6
        if not place.in_loop:
            makers[self._retry] = 14
        if place.depth < 2 and not place.blocking:
            makers[self._handoff] = 28
        if not place.is_repeated or self._chance(0.3):
            makers[self._updates] = 6
        return self._random.choices(list(makers), makers.values())[0](place)

    def _group(self, place):
        size = self._random.randint(2, 3)
        parts = [self._node(place) for _ in range(size) if self._leaves_left > 0]
        return self._together(place, parts) if parts and self._chance(0.5) else Sequence(parts)

    def _together(self, place, parts, construct=""):
        how = self._random.choice((*_SIDE_BY_SIDE, *_RACES, "wait(timeout=)"))
        how = "ThreadPoolExecutor" if place.blocking else how
        may_be_limited = how in ("as_completed", "ThreadPoolExecutor") and self._chance(0.3)
        patience = self._patience() if how == "wait(timeout=)" or may_be_limited else None
        return Together(how, parts, patience, construct)

    def _limited(self, place):
        how = self._random.choice(
            ("Thread", "ThreadPoolExecutor") if place.blocking else _TIME_LIMITS
        )
        inner = place._replace(blocking=place.blocking or how == "to_thread")
        patience = None if how == "to_thread" and self._chance(0.3) else self._patience()
        return Together(how, [self._node(inner)], patience)

    def _retry(self, place):
        random, inner = self._random, place._replace(is_repeated=True, in_loop=True)
        self.has_loops = True
        body = self._limited(inner) if self._chance(0.4) else self._node(inner)
        if not place.blocking and self._chance(0.4):
            flaky = nodes.Flaky(self._name("flaky"), random.uniform(0, 0.08))
            parts = random.sample([body, flaky], 2)
            body = self._together(inner, parts) if self._chance(0.8) else Sequence(parts)
        return nodes.Retry(body, random.randint(2, 3), random.choice((0, 0, 0.05, 0.3)))

    def _items(self, place):
        """The same write, with the same arguments, for each of several items."""
        random, construct = self._random, "identical writes for different items"
        items = "012"[: random.randint(2, 3)]
        self.has_loops = True
        if place.depth < 2 and not place.blocking and self._chance(0.6):
            handoff = self._handoff(place, self._write, _TARGETS[:-1])
            parts = [dataclasses.replace(handoff, item=item) for item in items]
        elif place.is_repeated or self._chance(0.5):
            # One caller's identical calls are all alike, so only their number has a meaning.
            return Sequence([self._write(place)] * len(items), construct)
        else:
            write = dataclasses.replace(self._write(place), is_bare=False)
            return self._together(place, [nodes.Item(it, write) for it in items], construct)
        if self._chance(0.6):
            return Sequence(parts, construct)
        return self._together(place, parts, construct)

    def _updates(self, place):
        """Workers or tasks that each add an entry to one document."""
        random, document = self._random, self._name("document")
        self._leaves_left -= 1
        blocking = place.blocking or self._chance(0.3)
        targets = ("worker", "worker", "flow", *["def"] * 3 * blocking)

        def update(place):
            kind, entry = self._kind_at(place), self._name("entry")
            return nodes.Update(kind, blocking, document, entry, random.uniform(0, 0.05))

        def part():
            if place.depth < 2 and not place.blocking and self._chance(0.7):
                return self._handoff(place, update, targets)
            return update(place)

        return self._together(place, [part() for _ in range(random.randint(2, 3))])

    # Single calls

    def _several(self, make):
        self._leaves_left -= 1
        parts = [make() for _ in range(self._random.randint(1, 3))]
        return Together("gather", parts) if self._chance(0.5) else Sequence(parts)

    def _read(self, place):
        return nodes.Read(self._name("fact"), place.blocking or self._chance(0.1))

    def _leaf(self, place):
        random = self._random
        if not place.blocking:
            if self._spends and self._chance(0.5):
                return self._several(lambda: nodes.Think(self._name("thought")))
            if self._shares and self._chance(0.5):
                return self._several(
                    lambda: nodes.Add(self._name("entry"), random.uniform(0, 0.03))
                )
            if self.capacity and self._chance(0.25):
                think = nodes.Think(self._name("thought"))
                return self._several(lambda: random.choice((self._read(place), think)))
            if self.capacity and self._chance(0.2):  # readings that grow old together
                reads = Together("gather", [self._read(place) for _ in range(2)])
                return Sequence([reads, nodes.Sleep(0.25, durable=False), self._write(place)])
        if self._chance(0.75):
            write = self._write(place)
            return Sequence([self._read(place), write]) if self._chance(0.2) else write
        self._leaves_left -= 1
        pause = nodes.Sleep(random.uniform(0, 0.3), not place.blocking and self._chance(0.5))
        self.has_own_timers |= not pause.durable
        asks = () if place.blocking else (nodes.Ask(self._name("question")),)
        return random.choice((self._read(place), pause, *asks))

    def _write(self, place, is_models=False):
        random = self._random
        self._leaves_left -= 1
        kind = self._kind_at(place)
        write = nodes.Write(kind, self._name("intent"), retries=int(self._chance(0.3)))
        write.is_bare = not place.blocking and self._chance(0.4)
        if self._chance(0.4):
            ways = ["by release", *["by try"] * bool(place.depth)]
            ways += ["fresh"] * 2 * (place.is_repeated and not is_models)
            ways += ["by account"] * 3 * (kind.scoped and place.depth > 0)
            write.varies = random.choice(ways)
        if kind.keyed and write.varies != "fresh":
            write.intent = f"<{kind} {random.choice('aab')}>"
            write.wording = "other" if self._chance(0.15) else ""
        return write
