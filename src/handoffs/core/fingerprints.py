"""Telling whether live arguments lead to the same place, without recording them.

A fingerprint has a keyed hash for each piece of plain data in them, under its path, such as
`db.host`. Two are compared on the paths that both have, so a new setting changes nothing.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import inspect
import numbers
import os
import platform
import re
import types
import uuid
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, TypeAlias

from handoffs.core.credentials import ANY_MASK, is_about_secret
from handoffs.core.secrets import Secrets

Fingerprint: TypeAlias = dict[str, str]

CHANGING = ""  # in the place of a hash: this part is state that gets written, and no address
MAX_PATHS = 64
_MAX_DEPTH = 4
_MAX_ITEMS = 1000
SCALARS = (str, bytes, numbers.Number, enum.Enum, uuid.UUID, PurePath, datetime.date, type(None))
_SEQUENCES = (list, tuple, set, frozenset)
# Their objects hold what is new in every connection, such as a local port.
_PLUMBING = ("asyncio", "uvloop", "socket", "ssl", "threading", "concurrent", "logging", "handoffs")
# What code makes up: a UUID or a random token, a date with a time, Unix time.
GENERATED = re.compile(
    r"[0-9a-f]{8}-[0-9a-f-]{27}|(?=[0-9a-f]*[a-f])(?=[a-f]*\d)[0-9a-f]{8,}"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*|(?<!\d)[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?(?!\d)"
)
_ABSENT = object()
_NAME = re.compile(r"[A-Za-z_][\w-]{0,39}")


def fingerprint(
    named: Mapping[str, Any], secrets: Secrets, settings_only: bool = False
) -> Fingerprint:
    """With `settings_only`, lists, sets, labels and the choice of a dict's keys are left out.

    An object counts by its class and by what it was made with, and never by its lists, which are
    mostly its state.
    """
    found: Fingerprint = {}
    parts = deque((name, value, settings_only, 0) for name, value in named.items())
    while parts and len(found) < MAX_PATHS:
        path, value, is_setting, depth = parts.popleft()
        if hasattr(type(value), "get_secret_value") or is_about_secret(path.rpartition(".")[2]):
            continue
        inside: Mapping[Any, Any] = {}
        text: str | None
        if _is_scalar(value):
            text = _text(value, secrets)
        elif isinstance(value, _SEQUENCES) and not hasattr(value, "_asdict"):
            is_state = is_setting and isinstance(value, list | set)
            text = None if is_state else _whole(value, secrets, depth)
        elif isinstance(value, dict | types.MappingProxyType):
            text = None if is_setting else _whole(set(value), secrets, depth)
            inside = value if len(value) <= MAX_PATHS else {}
        elif inspect.isroutine(value) or isinstance(value, type | types.ModuleType):
            text = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
            inside = {"self": value.__self__} if inspect.ismethod(value) else {}
        elif type(value).__module__.partition(".")[0] in _PLUMBING:
            text = None
        else:
            text, inside = type(value).__name__, attributes(value)
            inside = inside if settings_only else _labels(value, with_private=not depth) | inside
            is_setting = is_setting or not _is_record(type(value))
        if text is not None:
            found[path] = _hash(text, secrets)
        if depth < _MAX_DEPTH:
            for key, part in list(inside.items()):
                is_name = isinstance(key, str) and _NAME.fullmatch(key) and key not in secrets.known
                label = key if is_name else _hash(repr(key), secrets)
                parts.append((f"{path}.{label}", part, is_setting, depth + 1))
    return found


def differing(one: Fingerprint | None, other: Fingerprint | None) -> list[str]:
    """The paths at which they are known to differ."""
    if not one or not other or one == other:
        return []
    return [path for path in one if CHANGING != one[path] != other.get(path, CHANGING) != CHANGING]


def _is_scalar(value: Any) -> bool:
    if isinstance(value, SCALARS):
        return True
    kind: Any = type(value)
    has_text = kind.__str__ is not object.__str__
    return has_text and kind.__name__.lower().endswith(("url", "dsn"))


def _text(value: Any, secrets: Secrets) -> str:
    """Without its secrets, so that a password in a URL can be rotated."""
    if value is None or type(value) in (bool, int, float):
        return str(value)
    return ANY_MASK.sub("", secrets.scrub(str(value)))


def _whole(value: Any, secrets: Secrets, depth: int) -> str | None:
    """A collection as one text. None if it is too large to be an address."""
    if len(value) > _MAX_ITEMS or depth > _MAX_DEPTH:
        return None
    texts = [str(_item(each, secrets, depth)) for each in list(value)]
    return repr(sorted(texts) if isinstance(value, set | frozenset) else texts)


def _item(value: Any, secrets: Secrets, depth: int) -> Any:
    if _is_scalar(value):
        return _text(value, secrets)
    if isinstance(value, _SEQUENCES):
        return _whole(value, secrets, depth + 1)
    fields = value if isinstance(value, dict) else attributes(value)
    return sorted(
        (str(name), _text(part, secrets))
        for name, part in fields.items()
        if _is_scalar(part) and not is_about_secret(str(name))
    )


def _hash(text: str, secrets: Secrets) -> str:
    return secrets.keyed(text.encode(errors="backslashreplace"))[:12]


def attributes(value: Any) -> dict[str, Any]:
    """What an object was made with, as far as it still holds that."""
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    if isinstance(value, types.SimpleNamespace):
        return vars(value)
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    return dict(_stored(value))


def _stored(value: Any) -> Iterator[tuple[str, Any]]:
    """Only what the object itself holds: a property could do anything."""
    kind: type = type(value)
    names, is_derived = _constructor_names(kind), False
    held = _held_by(value)
    for name in names:
        for attribute, is_slot, default in _places_for(kind, name):
            part = getattr(value, attribute, _ABSENT) if is_slot else held.get(attribute, default)
            if part is not _ABSENT:
                yield name, part
                break
        else:
            is_derived = True
    # An argument that it has not kept has gone into something else, such as a URL or a client.
    for name in _names_in_constructor(kind) if is_derived else ():
        if name in held and name.lstrip("_") not in names and _may_lead_on(name, held[name]):
            yield name, held[name]


def _labels(value: Any, with_private: bool) -> dict[str, str]:
    """Its texts, such as a schema that was selected after it was made."""
    return {
        name.lstrip("_"): part
        for name, part in list(_held_by(value).items())
        if isinstance(part, str) and (with_private or not name.startswith("_"))
        if not (GENERATED.search(part) or _names_this_process(part))
    }


def _names_this_process(text: str) -> bool:
    """As a worker's id does, which differs wherever the run goes on."""
    words = f"{re.escape(platform.node() or 'localhost')}|{os.getpid()}"
    return bool(re.search(rf"(?<![^\W_])(?:{words})(?![^\W_])", text)) and "://" not in text


def _held_by(value: Any) -> dict[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


@functools.lru_cache(maxsize=8192)
def _places_for(kind: type, name: str) -> list[tuple[str, bool, Any]]:
    """The attributes that may keep an argument: whether each is a slot, and its class's value."""
    places = []
    for attribute in (name, f"_{name}"):
        on_class = next(
            (vars(it)[attribute] for it in kind.__mro__ if attribute in vars(it)), _ABSENT
        )
        is_slot = isinstance(on_class, types.MemberDescriptorType)
        if is_slot or not inspect.isdatadescriptor(on_class):
            places.append((attribute, is_slot, on_class))
    return places


def _may_lead_on(name: str, part: Any) -> bool:
    """Numbers, flags, collections and private texts are mostly state, or new in each object."""
    if isinstance(part, str):
        return "://" in part or not (name.startswith("_") or _names_this_process(part))
    if isinstance(part, PurePath):
        return True
    return not (isinstance(part, (*SCALARS, *_SEQUENCES, Mapping)) or inspect.isroutine(part))


def _is_record(kind: type) -> bool:
    fields = ("__pydantic_fields__", "__struct_fields__", "__attrs_attrs__")
    is_declared = dataclasses.is_dataclass(kind) or any(hasattr(kind, each) for each in fields)
    return is_declared or kind is types.SimpleNamespace


@functools.lru_cache(maxsize=1024)
def _constructor_names(kind: type) -> tuple[str, ...]:
    if declared := getattr(kind, "__pydantic_fields__", getattr(kind, "__struct_fields__", None)):
        return tuple(declared)
    names = (
        name
        for code in _constructors(kind)
        for name in code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    )
    return tuple(dict.fromkeys(names))


@functools.lru_cache(maxsize=1024)
def _names_in_constructor(kind: type) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for code in _constructors(kind) for name in code.co_names))


def _constructors(kind: type) -> Iterator[types.CodeType]:
    codes = (getattr(vars(each).get("__init__"), "__code__", None) for each in kind.__mro__)
    return filter(None, codes)
