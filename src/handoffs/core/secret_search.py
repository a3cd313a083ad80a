"""Finding the `SecretStr` and `SecretBytes` values in an object, without calling its properties."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

_FRAMES_SEARCHED = 50
_VARIABLES_SEARCHED = 200
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_COLLECTIONS: tuple[Any, ...] = (list, tuple, set, frozenset, collections.deque)
# Through these, the whole program can be reached.
_NOT_SEARCHED = (type, types.ModuleType, types.FunctionType)
_PACKAGES_NOT_SEARCHED = ("asyncio", "concurrent", "handoffs", "logging", "threading", "uvloop")


class _Layout(NamedTuple):
    is_secret: bool = False
    is_data: bool = False  # a collection, a model or a dataclass
    items: Callable[[Any], Iterable[Any]] | None = None
    attributes: tuple[Any, ...] = ()  # the descriptors of its slots and of its `__dict__`


def secrets_in(holder: object, limit: int) -> Iterator[object]:
    """Their values. It looks at `limit` parts, nearest first, and at data before other objects,
    so that a large client does not crowd out the settings beside it."""
    data: collections.deque[Any] = collections.deque([holder])
    objects: collections.deque[Any] = collections.deque()
    seen = {id(holder)}
    while data or objects:
        part = (data or objects).popleft()
        layout = _layout_of(part)
        if layout.is_secret:
            with contextlib.suppress(Exception):  # such as one that is not initialized yet
                yield part.get_secret_value()
        elif limit > 0:
            inside = _inside(part, layout, limit)
            limit -= len(inside)
            for each in inside:
                if type(each) not in _SCALARS and id(each) not in seen:
                    seen.add(id(each))
                    (data if _layout_of(each).is_data else objects).append(each)


def variables_behind(error: BaseException) -> list[object]:
    """The local variables of the functions that it came through, and the globals that they name."""
    found: list[object] = []
    for frame, _ in itertools.islice(traceback.walk_tb(error.__traceback__), _FRAMES_SEARCHED):
        module = frame.f_globals
        if _is_searched(module.get("__name__")):
            found += itertools.islice(frame.f_locals.values(), _VARIABLES_SEARCHED)
            found += (module.get(name) for name in frame.f_code.co_names[:_VARIABLES_SEARCHED])
    return [each for each in found if type(each) not in _SCALARS]


def _is_searched(module: object) -> bool:
    return str(module).partition(".")[0] not in _PACKAGES_NOT_SEARCHED


def _inside(part: Any, layout: _Layout, limit: int) -> list[Any]:
    found: list[Any] = []
    try:
        if layout.items:
            found += itertools.islice(layout.items(part), limit)
    except Exception:  # another thread is changing it
        return found
    for attribute in layout.attributes:
        with contextlib.suppress(Exception):  # an empty slot
            value = attribute.__get__(part)
            is_dict = attribute.__name__ == "__dict__"
            found += itertools.islice(value.values(), limit) if is_dict else [value]
    return found


def _layout_of(part: object) -> _Layout:
    kind: type = type(part)
    return _layout(kind)


@functools.lru_cache(maxsize=4096)
def _layout(kind: Any) -> _Layout:
    if hasattr(kind, "get_secret_value"):
        return _Layout(is_secret=True, is_data=True)
    if issubclass(kind, _NOT_SEARCHED):
        return _Layout()
    is_declared = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__pydantic_fields__")
    if not (is_declared or _is_searched(kind.__module__)):
        return _Layout()
    items: Any = next((each.__iter__ for each in _COLLECTIONS if issubclass(kind, each)), None)
    if issubclass(kind, dict):
        items = dict.values
    elif kind is types.MappingProxyType:
        items = kind.values
    attributes = tuple(
        attribute
        for base in kind.__mro__
        for name, attribute in vars(base).items()
        if type(attribute) is types.MemberDescriptorType
        or (name == "__dict__" and type(attribute) is types.GetSetDescriptorType)
    )
    return _Layout(False, is_declared or items is not None, items, attributes)
