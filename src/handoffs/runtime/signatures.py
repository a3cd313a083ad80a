"""A user's function as the runtime sees it: its parameters, their types, and how to call it."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from handoffs.core.errors import UsageError
from handoffs.core.outcomes import BaseOutcome

_Kind = inspect.Parameter
_VARIADIC = (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)
_ENTRIES_NAMED = 10

# Keywords that people give a handoff by mistake, and where each belongs.
MEANT_FOR = {
    "deps": "Give deps to the run: `hf.run(..., deps=...)` or `runtime.start(..., deps=...)`.",
    **{
        name: f"To set that option, hand off `hf.options(target, {name}=...)`."
        for name in ("timeout", "retries", "budget", "checks", "task", "queue")
    },
}


class Elsewhere(NamedTuple):
    """The deps at hand for a call that a queue's runner makes, which has the entries for it."""

    deps: Any


# Stands for the entry that only that runner has. The function is never called with it.
NOT_HERE = Elsewhere(None)


def declares(target: object, name: str) -> bool:
    """Whether a target has an input of this very name, which a keyword then means."""
    signature = getattr(target, "signature", None)
    return (
        name in getattr(signature, "parameters", ())
        or (name != "deps" and name in getattr(signature, "context", ()))
        or name in getattr(target, "inputs", ())
        or name in (getattr(target, "input_schema", None) or {}).get("properties", ())
    )


def holds_outcome(annotation: Any) -> bool:
    origin = typing.get_origin(annotation) or annotation
    if isinstance(origin, type) and issubclass(origin, BaseOutcome):
        return True
    return any(map(holds_outcome, typing.get_args(annotation)))


class Signature:
    """`context` names the parameters that are passed live and never recorded."""

    def __init__(self, function: Callable[..., Any], context: str | Iterable[str] = ()) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._signature = inspect.signature(function)
        everything = self._signature.parameters
        self.context = (context,) if isinstance(context, str) else tuple(context)
        if unknown := [name for name in self.context if name not in everything]:
            raise UsageError(f"context= names {unknown[0]!r}, which {self.name} does not take.")
        self.parameters = {
            name: each for name, each in everything.items() if name not in self.context
        }
        self.required = [
            name
            for name, each in self.parameters.items()
            if each.default is each.empty and each.kind not in _VARIADIC
        ]
        self._names = tuple(everything)
        self._is_plain = all(
            each.kind is _Kind.POSITIONAL_OR_KEYWORD for each in everything.values()
        )
        self._locals = _locals_around(function)

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], deps: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The recorded and the live arguments, by name, with defaults filled in."""
        if self._is_plain and not kwargs and len(args) == len(self._names):
            named = dict(zip(self._names, args, strict=False))
        else:
            named = self._bind(args, kwargs, deps)
        return named, {name: named.pop(name) for name in self.context} if self.context else {}

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], deps: Any) -> dict[str, Any]:
        try:
            bound = self._signature.bind_partial(*args, **kwargs)
            absent = [name for name in self.context if name not in bound.arguments]
            if lacking := [name for name in self.required if name not in bound.arguments]:
                raise TypeError(f"missing {', '.join(lacking)}")
        except TypeError as error:
            expected = ", ".join(self._names)
            problem = f"Wrong arguments for {self.name}: {error}. It takes ({expected})."
            advice = [MEANT_FOR[it] for it in kwargs if it in MEANT_FOR and it not in self._names]
            raise UsageError(" ".join([problem, *advice])) from None
        bound.arguments.update(self.from_deps(absent, deps))
        bound.apply_defaults()
        return dict(bound.arguments)

    def from_deps(self, names: Iterable[str], deps: Any) -> dict[str, Any]:
        """Context arguments that the caller left out."""
        is_elsewhere = isinstance(deps, Elsewhere)
        deps = deps.deps if is_elsewhere else deps
        found = {name: self._from_deps(name, deps) for name in names}
        for name, value in found.items():
            if value is NOT_HERE and not is_elsewhere:
                raise UsageError(f"{self.name} needs `{name}`{_how_to_give(name, deps)}")
        return found

    def _from_deps(self, name: str, deps: Any) -> Any:
        """A mapping gives its entry of that name, and any other object itself."""
        parameter = self._signature.parameters[name]
        if isinstance(deps, Mapping):
            if name in deps:
                return deps[name]
            if name == "deps" or self._is_typed_as(parameter, deps):
                return deps
        elif deps is not None:
            return deps
        return NOT_HERE if parameter.default is _Kind.empty else parameter.default

    def _is_typed_as(self, parameter: inspect.Parameter, deps: Mapping[Any, Any]) -> bool:
        """Whether its type describes this very mapping. `dict` could as well be an entry's."""
        kind = self._type_of(parameter.name)
        if (keys := getattr(kind, "__required_keys__", None)) is not None:  # a TypedDict
            return bool(keys) and keys <= deps.keys()
        return kind in type(deps).__mro__ and kind.__module__ not in ("builtins", "collections.abc")

    def takes_apart(self, item: Any) -> bool:
        """Whether an input of `fan_out` stands for several arguments, and not for the first."""
        if len(self.required) > 1 or not self.required or len(self._names) == 1:
            return len(self.required) > 1
        if isinstance(item, tuple | list) and len(item) <= len(self._names):
            item = dict(zip(self._names, item, strict=False))
        if not (isinstance(item, Mapping) and {*self.required} <= item.keys() <= {*self._names}):
            return False
        declared = self.types[self.required[0]]
        if declared is Any:  # then only a live argument of its declared class says so
            kinds = {name: self._type_of(name) for name in self.context if name in item}
            return any(type(item[name]) is kind for name, kind in kinds.items())
        return _is_no_collection(declared)

    def passed(self, live: Mapping[str, Any], deps: Any) -> list[str]:
        """Those of these live arguments that did not come from `deps`."""
        return [name for name, value in live.items() if value is not self._from_deps(name, deps)]

    def arguments(self, named: Mapping[str, Any]) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
        """Named values as the positional and keyword arguments of a call."""
        if self._is_plain:
            return (), named
        bound = inspect.BoundArguments(self._signature, named)  # type: ignore[arg-type]
        return bound.args, bound.kwargs

    def companion_arguments(
        self, companion: Callable[..., Any], named: Mapping[str, Any], extra: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """How to call a function that goes with this one, such as its key or its read-back.

        It gets what it names, of this one's arguments and of `extra`. One parameter of another
        name gets the first of `extra`; failing that, the arguments go by position.
        """
        parameters = _parameters(companion)
        offered = {**extra, **named}
        kinds = {each.kind for each in parameters}
        chosen = {each.name: offered[each.name] for each in parameters if each.name in offered}
        unknown = [
            each.name
            for each in parameters
            if each.name not in offered
            and each.default is each.empty
            and each.kind not in _VARIADIC
        ]
        if len(unknown) == 1 and extra and not chosen.keys() & extra.keys():
            chosen[unknown.pop()] = next(iter(extra.values()))
        if (
            self._is_plain
            and not unknown
            and not kinds & {_Kind.VAR_POSITIONAL, _Kind.POSITIONAL_ONLY}
        ):
            return (), {**named, **chosen} if _Kind.VAR_KEYWORD in kinds else chosen
        if not unknown and not kinds & {*_VARIADIC, _Kind.POSITIONAL_ONLY}:
            return (), chosen
        bound = inspect.BoundArguments(self._signature, named)  # type: ignore[arg-type]
        return bound.args, bound.kwargs | {
            name: chosen[name] for name in chosen if name not in named
        }

    def call_companion(
        self, companion: Callable[..., Any], named: Mapping[str, Any], **extra: Any
    ) -> Any:
        args, kwargs = self.companion_arguments(companion, named, extra)
        return companion(*args, **kwargs)

    def check_companion(self, companion: Callable[..., Any], *extra: str) -> None:
        """Refuse now what would otherwise fail only when it is needed, after a crash."""
        if any(each.kind in _VARIADIC for each in self.parameters.values()):
            return
        args, kwargs = self.companion_arguments(
            companion, dict.fromkeys(self._names), dict.fromkeys(extra)
        )
        try:
            inspect.Signature(_parameters(companion)).bind(*args, **kwargs)
        except TypeError as error:
            name = getattr(companion, "__name__", companion)
            may_take = ", ".join([*self._names, *extra])
            raise UsageError(
                f"{name} does not fit {self.name}: {error}. It may take ({may_take})."
            ) from None

    @functools.cached_property
    def types(self) -> dict[str, Any]:
        """Each recorded parameter's type; `Any` if it has none that exists at run time."""
        return {name: self._type_of(name) for name in self.parameters}

    def _type_of(self, name: str) -> Any:
        try:
            return self._resolve(self._signature.parameters[name].annotation)
        except NameError:
            return Any

    @property
    def returns(self) -> Any:
        try:
            return self._resolve(self._signature.return_annotation)
        except NameError as error:  # guessing could drop the checks that the type declares
            raise UsageError(
                f"The return type of {self.name} cannot be found ({error}). "
                "Import or define it outside `if TYPE_CHECKING`."
            ) from None

    def _resolve(self, annotation: Any) -> Any:
        if annotation is _Kind.empty:
            return Any
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        namespace = getattr(inspect.unwrap(self.function), "__globals__", {})
        return typing.get_type_hints(holder, namespace, self._locals, include_extras=True)["it"]


def _is_no_collection(declared: Any) -> bool:
    origin, parts = typing.get_origin(declared), typing.get_args(declared)
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        return all(map(_is_no_collection, parts[:1] if origin is typing.Annotated else parts))
    if origin is typing.Literal or declared in (str, bytes):
        return True
    kind = origin or declared
    return isinstance(kind, type) and kind not in (Any, object) and not issubclass(kind, Iterable)


def _how_to_give(name: str, deps: Mapping[Any, Any] | None) -> str:
    if deps is None:
        return ". Pass it, or give the run `deps=`."
    names = [f"{each!r:.40}" for each in itertools.islice(deps, _ENTRIES_NAMED)]
    entries = ", ".join(names + ["..."] * (len(deps) > len(names))) or "no entries"
    return (
        f", and the run's deps have {entries}. Add that entry. "
        "For the whole mapping, name the parameter `deps`."
    )


@functools.lru_cache(maxsize=1024)
def _parameters(function: Callable[..., Any]) -> tuple[inspect.Parameter, ...]:
    try:
        return tuple(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in such as `str`
        return (_Kind("args", _Kind.VAR_POSITIONAL),)


def _locals_around(function: Callable[..., Any]) -> dict[str, Any]:
    """The names that a nested function's postponed annotations may use."""
    outer = getattr(function, "__qualname__", "").rpartition(".<locals>")[0]
    frame: types.FrameType | None = sys._getframe() if outer else None
    while frame and frame.f_code.co_qualname != outer:
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}
