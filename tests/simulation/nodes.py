"""The parts of a program, as plain data. `flows.play` runs them."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import handoffs as hf


class Kind(NamedTuple):
    """How an effect is declared."""

    keyed: bool
    idempotent: bool
    read_back: bool
    approval: bool
    blocking: bool  # it is a `def`
    scoped: bool  # its account is passed through `context=`

    def __repr__(self):
        return "_".join(["write", *itertools.compress(self._fields, self)])


KINDS = [Kind(*flags) for flags in itertools.product((False, True), repeat=len(Kind._fields))]


@dataclass
class Write:
    """`intent` names what the flow means to happen, however the call is worded.

    `varies` is "by try" for a worker that words it anew on each attempt, "by account" for one that
    tries another destination, "fresh" for a new UUID in each call and its key, and "by release" for
    code that is edited while the run is under way. A task of a bare one is the call itself.
    """

    kind: Kind
    intent: str
    wording: str = ""
    varies: str = ""
    retries: int = 0
    is_bare: bool = False

    @property
    def construct(self):
        return {"fresh": "a fresh key", "by account": "another destination"}.get(self.varies)


@dataclass
class Update:
    """Read a document, wait for `seconds`, and write it back with one more entry."""

    kind: Kind
    blocking: bool  # its source is a `def`
    document: str
    entry: str
    seconds: float
    construct = "read-modify-write"


@dataclass
class Read:
    name: str
    blocking: bool


@dataclass
class Flaky:
    """A read that fails in the first try of its retry loop."""

    name: str
    seconds: float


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
    construct: str = ""


@dataclass
class Together:
    """`how` names one of `patterns`. Some stop waiting after `patience`."""

    how: str
    nodes: list
    patience: float | None = None
    construct: str = ""


@dataclass
class Retry:
    body: object
    tries: int
    pause_s: float
    construct = "a retry loop"


@dataclass
class Item:
    """Its body is for this item, though its writes do not say so."""

    item: str
    body: object


@dataclass
class Handoff:
    """`to` names one of `flows.TARGETS`. Each of `jobs` is handed off, by `fan_out` if several.

    If it does not complete, its caller hands it off `again` to the target of that name.
    """

    to: str
    jobs: list
    timeout: float | None = None
    retries: int = 0
    again: str = ""
    task: str | None = None
    budget: hf.Budget | None = None
    item: str = ""


@dataclass
class Job:
    """The body of a run or a handoff.

    A `strict` one raises at the first step that does not complete. Its first `failures` attempts
    raise at their end. A `stubborn` one carries on when it is canceled.
    """

    id: str
    body: object = None
    is_model: bool = False
    strict: bool = False
    failures: int = 0
    stubborn: bool = False
