"""The names under which classes are recorded. A name never causes an import."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias, get_args

Classes: TypeAlias = dict[str, type]

_seen: Classes = {}


class NotLoaded(LookupError):
    """No class in this process has a recorded name."""


def path_of(cls: type) -> str:
    """The name under which a class is recorded, and from now on found."""
    path = _path(cls)
    _seen[path] = cls
    return path


@functools.lru_cache(maxsize=4096)
def _path(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def classes_in(annotation: Any) -> Classes:
    return {_path(cls): cls for cls in _classes_in(annotation)}


def _classes_in(annotation: Any) -> Iterator[type]:
    for each in (annotation, getattr(annotation, "__origin__", None)):
        if isinstance(each, type):
            yield each
    for argument in get_args(annotation):
        yield from _classes_in(argument)


def find_class(path: str) -> type:
    """A loaded class, even one defined in a function or in a script that is now imported."""
    if path in _seen:
        return _seen[path]
    module, _, name = path.partition(":")
    found = getattr(sys.modules.get(module), name, None)
    if not isinstance(found, type):
        namesakes = [cls for cls in _every_class() if cls.__qualname__ == name]
        exact = [cls for cls in namesakes if cls.__module__ == module]
        if not exact and len(namesakes) != 1:
            raise NotLoaded(path)
        found = (exact or namesakes)[-1]
    _seen[path] = found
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
