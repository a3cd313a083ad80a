"""Facts and one-line checks for the tests of claims."""

from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Annotated, Any

from handoffs.core.claims import Calculation, claims_in
from handoffs.core.facts import Evidence, Fact

NOW = datetime(2026, 1, 1, 9, 15, tzinfo=UTC)
_ids = count()


def fact(value, scope=None, *, source="read", age=0, **rest):
    name, when = f"f{next(_ids)}", NOW - timedelta(seconds=age)
    fields = {"origin": name, "as_of": when, "read_at": when, **rest}
    return Fact(id=name, source=source, scope=scope or {}, value=value, **fields)


def checks(annotation, value, *facts, **inputs):
    return claims_in(annotation).check(value, Evidence(facts), inputs, NOW)


def check(marker, value, *facts, **inputs):
    (only,) = checks(Annotated[Any, marker], value, *facts, **inputs)
    return only


def calculated(formula, value, *facts):
    (only,) = checks(Calculation, Calculation(value=value, formula=formula), *facts)
    return only
