"""Random flows, as trees of plain data. `flows.play` runs them."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import handoffs as hf


class Kind(NamedTuple):
    """How an effect is declared."""

    keyed: bool
    idempotent: bool
    read_back: bool
    approval: bool

    def __repr__(self):
        return "_".join(["write", *itertools.compress(self._fields, self)])


KINDS = [Kind(*flags) for flags in itertools.product((False, True), repeat=4)]


@dataclass
class Write:
    """`intent` names what the flow means to happen, however the call is worded.

    `varies` is "by try" for a worker that words it anew on each attempt, and "by release" for
    code that is edited while the run is under way.
    """

    kind: Kind
    intent: str
    wording: str = ""
    varies: str = ""
    retries: int = 0


@dataclass
class Twice:
    """Code that saw a write succeed, and means to make it again."""

    write: Write


@dataclass
class Read:
    name: str


@dataclass
class Think:
    """One model call."""

    name: str


@dataclass
class Add:
    """Read the shared list, wait for `seconds`, and write it back with one more entry."""

    name: str
    seconds: float


@dataclass
class Ask:
    question: str


@dataclass
class Sleep:
    seconds: float
    durable: bool


@dataclass
class Undo:
    """Compensate all that the caller has written."""


@dataclass
class Sequence:
    nodes: list


@dataclass
class Gather:
    nodes: list


@dataclass
class Handoff:
    """`to` is "worker", "model" or "flow". Each of `jobs` is handed off, by `fan_out` if several.

    Its caller hands it off `again` if it did not complete, and stops waiting after `patience`.
    """

    to: str
    jobs: list
    timeout: float | None
    retries: int
    again: bool
    task: str | None
    patience: float | None
    budget: hf.Budget | None


@dataclass
class Job:
    """The body of a run or a handoff.

    A `strict` one raises at the first step that does not complete. Its first `failures` attempts
    raise at their end. A `stubborn` one carries on when it is canceled.
    """

    id: str
    body: object = None
    strict: bool = False
    failures: int = 0
    stubborn: bool = False


class Program:
    """The runs of one seed. `meant` is how often each intent may land.

    With a `capacity`, all calls go through one named gate. Each run has the `budget`.
    """

    def __init__(self, random):
        self._random, self._ids = random, itertools.count()
        self._kinds = random.sample(KINDS, random.choice((1, 1, 2)))
        self.jobs, self.meant = {}, Counter()
        self.runs, self.has_own_timers = [], False
        self.capacity = random.choice((1, 2, 2, 3)) if self._chance(0.2) else None
        self._spends, self._shares = self._chance(0.2), self._chance(0.15)
        self.budget = self._budget()
        shared = self._kinds[0].keyed or self.capacity
        count = random.choice((1, 2, 2, 3) if shared else (1, 1, 1, 2))
        for _ in range(count):
            self._leaves_left = random.choice((1, 2, 2, 3, 4, 6)) // count or 1
            self.runs.append(self._job("run", depth=0))

    def _chance(self, p):
        return self._random.random() < p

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

    def _several(self, make):
        self._leaves_left -= 1
        group = self._random.choice((Gather, Sequence))
        return group([make() for _ in range(self._random.randint(1, 3))])

    def _name(self, prefix):
        return f"<{prefix}{next(self._ids)}>"

    def _job(self, to, depth):
        job = Job(f"{to}{next(self._ids)}", strict=self._chance(0.3))
        self.jobs[job.id] = job
        if to == "model":
            writes = [self._write(depth) for _ in range(self._random.randint(1, 2))]
            job.body = Sequence([*writes, self._random.choice(writes)])
        else:
            job.body = self._group(depth) if self._leaves_left > 1 else self._node(depth)
            if to != "worker" and self._chance(0.1):
                job.body = Sequence([job.body, Undo()])
        if to != "run":
            job.failures = int(self._chance(0.3))
            job.stubborn = to == "worker" and self._chance(0.3)
        return job

    def _group(self, depth):
        group = Gather if self._chance(0.4) else Sequence
        size = self._random.randint(2, 3)
        return group([self._node(depth) for _ in range(size) if self._leaves_left > 0])

    def _node(self, depth):
        random, roll = self._random, self._random.random()
        if roll < 0.35 and depth < 2:
            return self._handoff(depth + 1)
        if roll < 0.42 and self._leaves_left > 1:
            return self._group(depth)
        if self._spends and self._chance(0.5):
            return self._several(lambda: Think(self._name("thought")))
        if self._shares and self._chance(0.5):
            return self._several(lambda: Add(self._name("entry"), random.uniform(0, 0.03)))
        if self.capacity and self._chance(0.25):
            return self._several(lambda: self._random.choice((Read, Think))(self._name("call")))
        if self._chance(0.7):
            write = self._write(depth)
            if not write.kind.keyed and not write.varies and self._chance(0.15):
                self.meant[write.intent] += 1
                return Twice(write)
            if self.capacity and self._chance(0.3):  # readings that grow old together
                reads = Gather([Read(self._name("fact")) for _ in range(2)])
                return Sequence([reads, Sleep(0.25, durable=False), write])
            return Sequence([Read(self._name("fact")), write]) if self._chance(0.2) else write
        self._leaves_left -= 1
        pause = Sleep(random.uniform(0, 0.3), durable=self._chance(0.5))
        return random.choice((Read(self._name("fact")), Ask(self._name("question")), pause))

    def _write(self, depth):
        random = self._random
        self._leaves_left -= 1
        kind = random.choice(self._kinds)
        write = Write(kind, self._name("intent"), retries=int(self._chance(0.3)))
        if kind.keyed:
            write.intent = f"<{kind} {random.choice('aab')}>"
            write.wording = "other" if self._chance(0.15) else ""
        if self._chance(0.35):
            write.varies = "by try" if depth and self._chance(0.6) else "by release"
        self.meant[write.intent] = 1
        return write

    def _handoff(self, depth):
        random = self._random
        to = random.choice(("worker", "worker", "model", "flow"))
        count = 2 if self._leaves_left > 1 and self._chance(0.25) else 1
        patience = random.uniform(0.01, 0.5) if self._chance(0.08) else None
        self.has_own_timers |= patience is not None
        return Handoff(
            to,
            [self._job(to, depth) for _ in range(count)],
            timeout=random.uniform(0.01, 0.5) if self._chance(0.4) else None,
            retries=int(self._chance(0.5)),
            again=count == 1 and self._chance(0.3),
            task=self._name("task") if count == 1 and self._chance(0.2) else None,
            patience=patience,
            budget=self._budget(),
        )
