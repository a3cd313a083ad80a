"""Subclasses of the built-in types, as their plain content and back, without their constructors."""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict, deque
from typing import Any

# The nearest comes first. Each has the type that holds its content.
_BASES: dict[type, type] = {
    OrderedDict: dict,
    defaultdict: dict,
    deque: list,
    bytearray: bytes,
    **{kind: kind for kind in (dict, list, tuple, set, frozenset, str, bytes, int, float)},
}


@functools.lru_cache(maxsize=4096)
def base_of(cls: type) -> Any:
    """The built-in type that a class extends, or None."""
    return next((base for base in _BASES if issubclass(cls, base)), None)


def content_of(value: Any) -> Any:
    kind: type = type(value)
    base = base_of(kind)
    if issubclass(base, dict):
        return dict(base.items(value))
    if base in (str, int, float):  # `str(value)` would call its own `__str__`
        return getattr(base, f"__{base.__name__}__")(value)
    return _BASES[base](value)


def option_of(value: Any) -> Any:
    """What it has besides its content: a deque's `maxlen`, or a defaultdict's factory."""
    if isinstance(value, deque):
        return value.maxlen
    return value.default_factory if isinstance(value, defaultdict) else None


def build(cls: type, content: Any, option: Any) -> Any:
    base = base_of(cls)
    if base is None:
        raise TypeError(f"{cls.__name__} no longer extends a built-in type")
    try:
        value = base.__new__(cls, content)
    except TypeError:  # an extension type, such as numpy's float64
        return cls(content)
    if base is defaultdict:
        base.__init__(value, option, content)
    elif base is deque:
        base.__init__(value, content, option)
    elif base is OrderedDict:  # its `__init__` would call the subclass's `__setitem__`
        for key, item in content.items():
            base.__setitem__(value, key, item)
    elif base in (dict, list, set, bytearray):
        base.__init__(value, content)
    return value
