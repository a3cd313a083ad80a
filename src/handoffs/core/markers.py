"""What a user puts on an output field to have it checked."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from handoffs.core.errors import UsageError

Source = Callable[..., Any] | str


@dataclass(frozen=True)
class Input:
    """In a marker's scope, stands for the input of this name that the handoff was given."""

    name: str


class Marker:
    """The base of the markers. Each is equal only to itself, so `typing` never merges two."""


CALCULATED = Marker()


class Observed(Marker):
    """The whole value must be in a fact: of this source, under this field, with this scope."""

    def __init__(
        self, source: Source | None = None, field: str | None = None, /, **scope: Any
    ) -> None:
        self.source = _name_of(source, "Observed")
        self.field = field
        self.scope = scope
        if field is not None and not (isinstance(field, str) and field):
            raise UsageError(f"Observed takes a field's name, such as 'rows.count', not {field!r}.")
        if callable(source):
            try:
                inspect.signature(source).bind_partial(**scope)
            except TypeError as error:
                raise UsageError(
                    f"Observed's scope does not fit `{self.source}`: {error}. Name only its "
                    "parameters, and give the field by position: Observed(source, 'field')."
                ) from None

    def __repr__(self) -> str:
        scope = "".join(f", {name}={value!r}" for name, value in self.scope.items())
        return f"Observed({self.source!r}, {self.field!r}{scope})"


class Quoted(Marker):
    """The text must be a passage of a fact, apart from spacing and typography."""

    def __init__(self, source: Source | None = None) -> None:
        self.source = _name_of(source, "Quoted")

    def __repr__(self) -> str:
        return f"Quoted({self.source!r})"


class Recomputed(Marker):
    """The value must be what `fn` returns for the object that holds the field."""

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        if not callable(fn) or inspect.iscoroutinefunction(fn):
            raise UsageError(
                f"Recomputed takes a plain function of the object with the field, not {fn!r}. "
                "Put a check that must wait for something in `checks=`."
            )
        self.fn = fn

    def __repr__(self) -> str:
        return f"Recomputed({getattr(self.fn, '__qualname__', type(self.fn).__name__)})"


def _name_of(source: object, marker: str) -> str | None:
    if source is None or (isinstance(source, str) and source):
        return source
    name = getattr(getattr(source, "__handoffs__", None), "name", None)
    if not isinstance(name, str):
        raise UsageError(
            f"{marker} takes a source or its name, not {source!r}. "
            "Decorate the function with `@hf.source`."
        )
    return name
