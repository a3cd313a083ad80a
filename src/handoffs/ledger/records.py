"""The records of a run. This is the stored format: a change here needs a migration."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal, TypeAlias

import msgspec

from handoffs.core.effects import Effect, EffectState
from handoffs.core.facts import Check, Fact
from handoffs.core.inbox import InboxItem, ItemState
from handoffs.core.outcomes import NO_USAGE, OK, Reason, Status, Usage
from handoffs.core.payloads import Payload
from handoffs.core.versions import Basis

ROOT = "root"
ID_VERSION = (
    2  # 1 knew no addresses, and left a thread with a copied context in its creator's branch
)

StepKind = Literal["flow", "worker", "source", "effect", "question", "sleep", "model", "note"]


class _Record(msgspec.Struct, omit_defaults=True, tag_field="is", tag=str.lower, gc=False):
    """Times are Unix time. A `tick` orders the starts and ends of steps within one run."""


class Start(msgspec.Struct, omit_defaults=True, gc=False):
    """How a step began. `handed` and `imported` are the facts that came with its input."""

    parent: str
    kind: StepKind
    name: str
    at: float
    tick: int
    input: Payload | None = None
    attempt: int = 1
    handed: tuple[str, ...] = ()  # steps of this run
    imported: dict[str, list[Fact]] | None = None  # by the id of an outcome of another run
    where: str = ""  # for the root, FILE:NAME; for a tool that has namesakes, MODULE.NAME
    file: str = ""  # for a root with no `where`: the file that defines it
    queue: str = ""  # whose runner performed it, if the run's owner did not
    cwd: str = ""  # for the root: the working directory in which the run began
    caller: dict[str, str] | None = None  # for the root: the W3C context of the span it began in
    variant: str = ""  # the side of a split that got the task
    outside: bool = False  # a worker that works where we cannot see
    drafts: tuple[str, ...] = ()  # steps of this run whose outcomes it got with no facts
    round: int = 0  # if its parent is a team: the round, from 1
    plans: bool = False  # it helps to plan that round
    aside: bool = False  # a check or a recheck began it
    task: str | None = None  # its name in `hf.options`
    # Its parent's new tasks, by their path without the place: the place, and a hash of arguments.
    forks: dict[str, list[tuple[int, str]]] | None = None
    deps: dict[str, str] | None = None  # for the root: the fingerprint of the run's deps
    id_version: int = 1  # for the root: of the rules by which the run's steps get their ids
    address: str = ""  # a keyed hash of the plain data that it got besides its input
    branch: str = ""  # the path of the task or thread that began it, if its parent's own did not
    forked: int = 0  # the tick at which that was created


class Provenance(msgspec.Struct, omit_defaults=True, gc=False):
    """What makes a source's answer a fact, besides its step's input and value."""

    read_at: datetime
    as_of: datetime | None = None
    origin: str | None = None
    version: str | None = None
    revision: int = 1
    max_age: float | None = None
    final: bool = False
    hearsay: bool = False
    address: str = ""

    def fact(self, id: str, source: str, scope: dict[str, Any], value: Any) -> Fact:
        known = {"as_of": self.as_of or self.read_at, "origin": self.origin or source}
        fields: dict[str, Any] = msgspec.structs.asdict(self) | known
        return Fact(id=id, source=source, scope=scope, value=value, **fields)


class Opened(_Record):
    """A step has begun. A step that ends before anything needs this has no such record."""

    step: str
    start: Start


class Ended(_Record):
    """A step's outcome. `value` is kept even when rejected, for people, and never handed on."""

    step: str
    at: float
    tick: int
    start: Start | None = None
    status: Status = "completed"
    value: Payload | None = None
    reason: Reason = OK
    missing: tuple[str, ...] = ()
    done: tuple[str, ...] = ()
    not_done: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    usage: Usage = NO_USAGE
    provenance: Provenance | None = None
    rests_on: tuple[str, ...] = ()  # the steps below it whose evidence is its evidence
    effects: tuple[tuple[str, EffectState, bool], ...] = ()  # id, state at the end, and if reused
    inference: bool = False
    notes: tuple[str, ...] = ()
    abandoned: bool = False  # its caller stopped waiting and saw no outcome
    confidence: float | None = None  # its own word, which decides nothing
    changed_deps: dict[str, str] | None = None  # keyed hashes of the entries that a tool set


class Late(_Record):
    """A reply that came after its step had ended, or after its owner lost the run."""

    step: str
    at: float
    value: Payload | None = None
    error: str = ""


class Moved(_Record):
    """A step stands for this effect, which is now in this state."""

    step: str
    effect: Effect


class Reserved(_Record):
    """A model call is about to be made. This is charged unless its step's end says otherwise."""

    step: str
    usage: Usage
    model: str = ""
    provider: str = ""
    output_rate: float | None = None  # dollars for a token of the reply, if the price is known
    task_bytes: int = 0  # how much of the worker's first request is its task


class Worked(_Record):
    """More of a budget's working time has been used."""

    step: str
    seconds: float


class Extended(_Record):
    """A person raised the limits of this step's budget by these amounts."""

    step: str
    grant: str
    amounts: dict[str, float]


class Wrote(_Record):
    """The next version of a shared state. `value` holds what is new in each key that it writes."""

    state: str
    step: str
    by: str
    value: Payload
    bases: dict[str, Basis] = {}
    shapes: dict[str, list[Any]] = {}  # likewise, what is new in the text of each key's shape


class Seen(_Record):
    """A branch's reads of a shared state, from the `first` to the `last` at this `progress`."""

    state: str
    step: str
    version: int
    progress: int
    first: int
    last: int
    branch: str = ""
    keys: tuple[str, ...] = ()


class Stored(_Record):
    """An artifact. `makers` are the steps above this one; `origin`, the outcome that it holds."""

    step: str
    name: str
    version: int
    value: Payload
    schema: dict[str, Any]
    makers: tuple[str, ...]
    origin: str = ""


class Reopened(_Record):
    """These steps' outcomes no longer stand, and the steps go on."""

    at: float
    steps: tuple[str, ...]


class Asked(_Record):
    item: InboxItem


class Decided(_Record):
    """An inbox item changed its state."""

    item: str
    state: ItemState
    at: datetime
    by: str | None = None
    answer: Any = None
    answer_shape: Any = None


class Notified(_Record):
    """The `on_wait` hooks have been told of an inbox item."""

    item: str


class Traced(_Record):
    """A leg of the trace begins at this step. Its `span` and `parent` are W3C trace contexts."""

    step: str
    span: dict[str, str]
    parent: dict[str, str]
    at: float
    tick: int


class Reported(_Record):
    """In this step's leg, the spans that ended by `tick` are being exported. The last ends it."""

    step: str
    tick: int
    is_last: bool = False


class Cancel(_Record):
    at: float
    by: str


Record: TypeAlias = (
    Opened
    | Ended
    | Late
    | Moved
    | Reserved
    | Worked
    | Extended
    | Wrote
    | Seen
    | Stored
    | Reopened
    | Asked
    | Decided
    | Notified
    | Traced
    | Reported
    | Cancel
)

# The kinds that someone other than a run's owner may add, and that the owner must take in.
NEWS = ("decided", "cancel")

decode_record = msgspec.json.Decoder(Record).decode


def payloads(record: Record) -> list[Payload]:
    start = getattr(record, "start", None)
    return [each for each in (getattr(record, "value", None), start and start.input) if each]
