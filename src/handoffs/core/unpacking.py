"""Rebuilding a recorded value. It never imports a module: it finds only classes already loaded."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, get_args

import msgspec

from handoffs.core.errors import Unrecordable
from handoffs.core.facts import NO_EVIDENCE, Evidence
from handoffs.core.outcomes import build
from handoffs.core.payloads import OutcomeRest, Payload, adapter_for, encode, explain

FindEvidence: TypeAlias = Callable[[str], Evidence]

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_seen_classes: dict[str, type] = {}


def path_of(cls: type) -> str:
    """The name under which a class is recorded, and from now on found."""
    path = f"{cls.__module__}:{cls.__qualname__}"
    _seen_classes[path] = cls
    return path


class Reader:
    """`annotation` says which classes to expect, if it is known."""

    def __init__(self, annotation: Any = Any) -> None:
        self._annotation = annotation
        self._expected = {path_of(cls): cls for cls in _classes_in(annotation)}

    def read(self, payload: Payload, evidence: FindEvidence = lambda id: NO_EVIDENCE) -> Any:
        """The value. `evidence` finds the facts of any outcome inside it, by the outcome's id."""
        if payload.withheld:
            raise Unrecordable("it held a secret, and secrets are never recorded.")
        try:
            if isinstance(payload.shape, str):
                return self._object(bytes(payload.json), payload.shape)
            return self._unpack(payload.plain(), payload.shape, evidence)
        except LookupError as error:
            if self._annotation is not Any:  # the class was renamed; the annotation knows it now
                with contextlib.suppress(Exception):
                    return _validate(self._annotation, bytes(payload.json))
            raise Unrecordable(f"its class {error} is not loaded. Import it first.") from None
        except (ValueError, TypeError) as error:
            raise Unrecordable(f"its JSON does not fit its class ({explain(error)}).") from None

    def _unpack(self, plain: Any, shape: Any, evidence: FindEvidence) -> Any:
        if shape is None:
            return plain
        if isinstance(shape, str):
            return self._object(encode(plain), shape)
        kind, inner, *extra = shape
        if kind == "dict":
            keys = self._unpack(extra[0][0], extra[0][1], evidence) if extra[0] else plain
            return dict(zip(keys, self._unpack([*plain.values()], inner, evidence), strict=True))
        if kind == "outcome":
            rest = msgspec.structs.asdict(msgspec.convert(extra[0], OutcomeRest))
            result = self._unpack(plain["value"], inner, evidence)
            return build(plain["status"], result, evidence=evidence(rest["id"]), **rest)
        shapes = extra[0] if extra else [inner] * len(plain)
        return _SEQUENCES[kind](
            self._unpack(item, each, evidence) for item, each in zip(plain, shapes, strict=True)
        )

    def _object(self, json: bytes, path: str) -> Any:
        if path == "bytes":
            return msgspec.json.decode(json, type=bytes)
        cls = self._expected.get(path) or _seen_classes.get(path) or _find_class(path)
        if issubclass(cls, msgspec.Struct):
            return msgspec.json.decode(json, type=cls)
        return _validate(cls, json)


def _validate(annotation: Any, json: bytes) -> Any:
    return adapter_for(annotation).validator.validate_json(json, by_alias=False, by_name=True)


def _classes_in(annotation: Any) -> Iterator[type]:
    if isinstance(annotation, type):
        yield annotation
    for argument in get_args(annotation):
        yield from _classes_in(argument)


def _find_class(path: str) -> type:
    """A loaded class, even one defined in a function or in a script that is now imported."""
    module, _, name = path.partition(":")
    found = getattr(sys.modules.get(module), name, None)
    if not isinstance(found, type):
        namesakes = [cls for cls in _every_class() if cls.__qualname__ == name]
        exact = [cls for cls in namesakes if cls.__module__ == module]
        if not exact and len(namesakes) != 1:
            raise KeyError(path)
        found = (exact or namesakes)[-1]
    _seen_classes[path] = found
    return found


def _every_class() -> Iterable[type]:
    found: dict[int, type] = {}
    stack: list[type] = [object]
    while stack:
        cls: type
        for cls in type.__subclasses__(stack.pop()):
            if id(cls) not in found:
                found[id(cls)] = cls
                stack.append(cls)
    return found.values()
