"""One JSON form for values that are equal in Python, by which keys and arguments are compared.

Ledgers hold hashes of this form, so it must not change.
"""

from __future__ import annotations

import dataclasses
import enum
import numbers
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from handoffs.core.packing import Packed
from handoffs.core.payloads import canonical
from handoffs.core.secrets import Secrets

_AS_THEY_ARE = frozenset({str, int, type(None)})
_LARGEST_EXPONENT = 400


def normal_form(value: Any, secrets: Secrets) -> Any:
    """`value` must be recordable. Text stays as it is, even if a secret happens to be in it."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, enum.Enum):
        return normal_form(value.value, secrets)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float | Decimal):
        return _number(Decimal(str(float(value))) if isinstance(value, float) else value)
    if isinstance(value, list | tuple):
        return [normal_form(each, secrets) for each in value]
    if isinstance(value, set | frozenset):
        return sorted((normal_form(each, secrets) for each in value), key=canonical)
    if (fields := _fields_of(value)) is not None:
        return {text_of(key, secrets): normal_form(it, secrets) for key, it in fields.items()}
    if isinstance(value, datetime) and value.utcoffset() is not None:
        value = value.astimezone(UTC)
    return Packed(value, secrets.with_none_known()).plain


def text_of(value: Any, secrets: Secrets) -> str:
    form = normal_form(value, secrets)
    return form if isinstance(form, str) else canonical(form).decode()


def _number(exact: Decimal) -> int | float | str:
    if not exact.is_finite() or abs(exact.adjusted()) > _LARGEST_EXPONENT:
        return str(exact)
    if exact == exact.to_integral_value():
        return int(exact)
    return float(exact) if Decimal(str(float(exact))) == exact else f"{exact:f}".rstrip("0")


def _fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    kind = type(value)
    if hasattr(kind, "__pydantic_fields__") and not dataclasses.is_dataclass(kind):
        return dict(value)
    names = getattr(kind, "__struct_fields__", None)
    if dataclasses.is_dataclass(kind):
        names = [each.name for each in dataclasses.fields(kind)]
    return None if names is None else {name: getattr(value, name) for name in names}
