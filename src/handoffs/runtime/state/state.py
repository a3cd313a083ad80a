"""`hf.State`: what the workers of one run share."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import BaseModel
from pydantic_core import core_schema

from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.facts import Evidence
from handoffs.core.outcomes import Completed, Outcome
from handoffs.core.payloads import canonical, digest
from handoffs.core.secrets import Secrets
from handoffs.core.versions import is_blank
from handoffs.runtime.branches import BRANCH, Branch, single_call
from handoffs.runtime.calls import current_branch
from handoffs.runtime.clock import count
from handoffs.runtime.state.forms import Form, Merge
from handoffs.runtime.state.shared import Shared
from handoffs.runtime.state.writing import Write

M = TypeVar("M", bound=BaseModel)

_IMMUTABLE = (str, int, float, bool, bytes, type(None))


@dataclasses.dataclass(frozen=True)
class Entry:
    """One key of a state. `rests_on` gives the version at which its writer read each other key."""

    value: Any
    version: int = 0
    writer: str = ""
    stale: bool = False
    inference: bool = False
    rests_on: Mapping[str, int] = dataclasses.field(default_factory=dict)
    evidence: Evidence = dataclasses.field(default_factory=Evidence)


class State(Generic[M]):
    """A pydantic model that a run's steps read by attribute, and change only through `apply`.

    `merge(key, current, proposed)` settles two writes of one key; a dict gives a function for each
    key. `name` tells apart states of one model that are made outside the run.
    """

    __slots__ = ("_built", "_form", "_id", "_run", "_shared")
    __recorded_by_name__ = True  # its values are in the ledger already

    if TYPE_CHECKING:  # at run time, a field of the model that has one of these names wins
        value: M
        version: int
        versions: dict[str, int]
        stale: frozenset[str]

        def entry(self, key: str) -> Entry: ...

    def __init__(self, model: type[M] | M, merge: Merge | None = None, *, name: str = "") -> None:
        self._form = form = Form(model, merge)
        self._shared: Shared | None = None  # of the run that used it last
        self._built: tuple[Shared, int, dict[str, Any]] | None = None  # its immutable values
        try:
            form.pack(form.initial, Secrets(b""))
        except Unrecordable as error:
            raise Unrecordable(f"The initial {form.name} cannot be recorded: {error}") from None
        plain = form.plain(form.initial, Secrets(b""))
        given = {key: plain[key] for key in form.initial.model_fields_set if key in plain}
        identity: list[Any] = [name, given]
        branch = _open_branch()
        self._run = branch.step.run.id if branch else None
        if branch:
            identity += [branch.step.id, branch.path, branch.place_of(f"state {form.name}")]
        self._id = f"{name or form.name}-{digest(canonical(identity), 6)}"

    def __repr__(self) -> str:
        return f"<state {self._id}>"

    def __deepcopy__(self, memo: object) -> State[M]:
        return self

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        """As an input it is recorded by name."""
        as_name = core_schema.plain_serializer_function_ser_schema(lambda it: {"state": it._id})
        return core_schema.no_info_plain_validator_function(_only_live, serialization=as_name)

    def _in(self, branch: Branch) -> Shared:
        run = branch.step.run
        if self._run not in (None, run.id):
            raise UsageError(f"This state belongs to run {self._run!r}. Pass on its `.value`.")
        self._shared = shared = run.states.get(self._id)
        with shared.lock:
            if shared.maker not in (None, self):
                raise UsageError(f"Two states of {self._form.name} look alike. Give one a `name=`.")
            shared.maker = self
            if not shared.writes:
                shared.write(branch.step, "", *self._form.pack(self._form.initial, run.secrets), {})
        return shared

    # Reading

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._form.keys:
            return self[name]
        if name == "entry":
            return self._entry
        if name in _ABOUT:
            return _ABOUT[name](self._look())
        if hasattr(self._form.model, name):  # one of the model's own properties or methods
            return getattr(_ABOUT["value"](self._look()), name)
        keys = ", ".join(self._form.keys)
        raise AttributeError(f"The state {self._form.name} has no key {name!r}. It has: {keys}.")

    def __getitem__(self, key: str) -> Any:
        self._form.check_keys([key], "The read")
        return self._look().read(key)

    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            if name not in State.__slots__ and name != "__orig_class__":
                raise UsageError(
                    f"A state changes only through `await state.apply({{{name!r}: ...}}, version)`."
                )
            object.__setattr__(self, name, value)

    def _entry(self, key: str) -> Entry:
        self._form.check_keys([key], "The read")
        return self._look().entry(key)

    def _look(self) -> Snapshot[M]:
        branch = _open_branch()
        shared = self._in(branch) if branch else self._shared
        if not branch and (ended := BRANCH.get()):  # another run may have used it since
            shared = ended.step.run.states.get(self._id)
        if shared is None or not shared.writes:
            return Snapshot(self, None, None, 0)
        with shared.lock:
            seen = shared.look(branch) if branch else (shared.versions.latest, False)
        return Snapshot(self, shared, branch, *seen)

    # Writing

    @single_call
    async def apply(
        self,
        patch: Mapping[str, Any] | BaseModel,
        expected_version: int | Mapping[str, int] | None = None,
    ) -> Outcome[int]:
        """Change some keys, all or none. The outcome's value is the state's new version.

        `expected_version` is the version that the writer saw; left out, the last that it read.
        A key that has changed since goes to `merge`, and without one the outcome is `stale`.
        """
        caller = current_branch("state.apply")
        shared, step = self._in(caller), caller.step
        is_validated = isinstance(patch, self._form.model)
        if isinstance(patch, BaseModel):
            patch = {key: value for key, value in patch if key in patch.model_fields_set}
        if not isinstance(patch, Mapping):
            raise UsageError(f"state.apply takes a dict of keys, not a {type(patch).__name__}.")
        reader = shared.reader(caller)
        expected = {}
        for key in patch:
            seen: Any = expected_version
            seen = seen.get(key) if isinstance(seen, Mapping) else seen
            seen = reader.keys.get(key, reader.version) if seen is None else seen
            expected[key] = count(seen, "expected_version")
            if seen > shared.versions.latest:
                raise UsageError(f"The state has no version {seen} yet. Pass `state.version`.")
        write = Write(shared, self._form, dict(patch), expected, step.target.name)
        write.validated = list(patch) if is_validated else ()
        if step.target.kind == "worker":
            write.rests_on, write.grounds = shared.reads_of(step.id), _grounds(shared, caller)
            write.inference = not step.tally.grounded
        else:  # a flow is trusted to say which version its write goes by
            latest = min(expected.values(), default=0)
            write.rests_on = {
                key: max(seen, latest)
                for key, seen in reader.keys.items()
                if key not in shared.versions.stale(seen)
            }
        write.tentative = placeholders(shared, write.rests_on)
        reader.keys, answers = {}, len(step.tally.rests_on)
        outcome = await write.send(caller)
        if isinstance(outcome, Completed):
            reader.version = max(reader.version, outcome.value)
            if write.grounds:
                shared.last_writes[step.id] = answers, shared.carrier(outcome.value)
        return outcome


def parts_of(state: State[M], branch: Branch) -> tuple[Shared, Form[M]]:
    """For the layers above. A state keeps its own attributes free for the keys of its model."""
    return state._in(branch), state._form


def snapshot(state: State[M]) -> Snapshot[M]:
    return state._look()


def placeholders(shared: Shared, keys: Iterable[str]) -> list[str]:
    """Those of these keys that have never been written, and hold nothing."""
    with shared.lock:
        unwritten = [key for key in keys if shared.versions.revision(key).version == 0]
        plain = shared.versions.plain() if unwritten else {}
    return [key for key in unwritten if is_blank(plain.get(key))]


def _grounds(shared: Shared, caller: Branch) -> list[Outcome[Any]]:
    """A worker's evidence so far: that of its last write, and what has come since."""
    step = caller.step
    evidence = step.evidence()
    start, last = shared.last_writes.get(step.id, (0, None))
    since = [
        Completed(None, id=f"{step.run.id}/{id}", evidence=evidence)
        for id in step.tally.rests_on[start:]
    ]
    return [*(step.call.outcomes if last is None else [last]), *since]


class Snapshot(Generic[M]):
    """One version of a state, as one reader sees it."""

    def __init__(
        self,
        state: State[M],
        shared: Shared | None,
        branch: Branch | None,
        version: int,
        replayed: bool = False,
    ) -> None:
        self._state, self._form = state, state._form
        self._shared, self._branch, self.version = shared, branch, version
        self._replayed = replayed
        self.stale: frozenset[str] = frozenset()
        if shared:
            with shared.lock:
                self.stale = shared.versions.stale(version)
        hides = shared and branch and branch.step.id in shared.supervisors
        self._hidden = self.stale if hides else frozenset()

    def _build(self, version: int) -> M:
        if self._shared is None:
            return self._form.initial.model_copy(deep=True)
        return self._shared.value(self._form, version)

    def _value(self, key: str) -> Any:
        shared, built = self._shared, self._state._built
        if shared is None:
            return getattr(self._build(0), key)
        if built is None or built[:2] != (shared, self.version):
            built = self._state._built = shared, self.version, {}
        known = built[2]
        if key in known:
            return known[key]
        value = getattr(shared.value(self._form, self.version, [key]), key)
        if type(value) in _IMMUTABLE:
            known[key] = value
        return value

    def _blank(self, key: str) -> Any:
        return self._form.blank(key, lambda: self._build(0))

    def _note(self, keys: Iterable[str]) -> None:
        if self._shared and self._branch:
            with self._shared.lock:
                self._shared.read(self._branch, keys, self.version, self._replayed)

    def read(self, key: str) -> Any:
        if key in self._hidden:
            return self._blank(key)
        self._note([key])
        return self._value(key)

    def whole(self) -> M:
        """The value, without counting as a read."""
        value = self._build(self.version)
        return value.model_copy(update={key: self._blank(key) for key in self._hidden})

    def read_all(self) -> M:
        """Of keys that are still empty, a reader of the whole has learned nothing."""
        value, versions = self.whole(), self.versions()
        keys = [key for key in self._form.keys if versions[key] or getattr(value, key)]
        self._note(key for key in keys if key not in self._hidden)
        return value

    def versions(self) -> dict[str, int]:
        shared, keys = self._shared, self._form.keys
        return {
            key: shared.versions.revision(key, self.version).version if shared else 0
            for key in keys
        }

    def entry(self, key: str) -> Entry:
        if self._shared is None:
            return Entry(self._value(key))
        self._note([] if key in self.stale else [key])  # it is told, and so not misled
        revision = self._shared.versions.revision(key, self.version)
        return Entry(
            self._value(key),
            revision.version,
            self._shared.writes[revision.version].by,
            key in self.stale,
            revision.basis.inference,
            dict(revision.basis.rests_on),
            self._shared.evidence(revision.version),
        )


_ABOUT: dict[str, Callable[[Snapshot[Any]], Any]] = {
    "value": Snapshot.read_all,
    "version": lambda snapshot: snapshot.version,
    "versions": Snapshot.versions,
    "stale": lambda snapshot: snapshot.stale,
}


def _open_branch() -> Branch | None:
    branch = BRANCH.get()
    return branch if branch and not branch.step.closed else None


def _only_live(given: Any) -> State[Any]:
    if isinstance(given, State):
        return given
    raise ValueError("a state is passed down, and never returned. Return its `.value`")
