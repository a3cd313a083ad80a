import dataclasses
import enum
import functools
import pathlib
from collections import Counter
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import handoffs as hf
from handoffs.core.errors import Unrecordable
from handoffs.core.packing import MAX_BYTES, MAX_DEPTH, Packed
from handoffs.core.payloads import Payload
from handoffs.core.secrets import Secrets
from handoffs.core.unpacking import Reader
from tests.support import across_a_park, handed_off

T = TypeVar("T")


class Color(enum.StrEnum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass
class Span:
    start: datetime
    tags: set[str]


class Row(BaseModel):
    row_id: int = Field(alias="rowId")
    span: Span | None = None


class WideRow(Row):
    extra: int


class Table(BaseModel):
    rows: list[Row]


class Box(BaseModel, Generic[T]):
    item: T


class Blob(BaseModel):
    data: bytes


class Wire(msgspec.Struct):
    n: float


class Loose(BaseModel):
    anything: Any


def round_trip(value):
    stored = msgspec.json.encode(Packed(value, Secrets(b"key")).payload)
    return Reader().read(msgspec.json.decode(stored, type=Payload))


keys = st.text(max_size=3) | st.integers() | st.dates() | st.tuples(st.booleans(), st.none())
leaves = st.one_of(
    keys,
    st.none(),
    st.booleans(),
    st.integers(-(10**30), 10**30),
    st.floats(allow_nan=False, allow_infinity=False),
    st.decimals(allow_nan=False, allow_infinity=False),
    st.binary(max_size=4),
    st.uuids(),
    st.datetimes(timezones=st.sampled_from([None, UTC])),
    st.timedeltas(),
)
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.frozensets(keys, max_size=3),
        st.dictionaries(st.text(max_size=3), inner, max_size=3),
        st.dictionaries(st.integers() | st.dates(), inner, max_size=3),
    ),
    max_leaves=8,
)


def typed(value):
    if isinstance(value, dict):
        return [(typed(key), typed(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [typed(item) for item in value]
    return type(value), value


@settings(derandomize=True, deadline=None, max_examples=300)
@given(values)
def test_a_value_comes_back_equal_and_of_the_same_types(value):
    assert typed(round_trip(value)) == typed(value)


SPAN = Span(datetime(2030, 1, 1, tzinfo=UTC), {"b", "a"})
OBJECTS = [
    Color.RED,
    Point(1, 2),
    pathlib.Path("a/b"),
    SPAN,
    Row(rowId=1, span=SPAN),
    Box[int](item=1),
    Wire(1.5),
    {Color.RED: [Point(1, 2), None, SPAN]},
    [hf.Partial(SPAN, ("half",)), hf.Completed((1, 2))],
]


@pytest.mark.parametrize("value", OBJECTS, ids=lambda value: type(value).__name__)
async def test_an_object_is_the_same_live_and_after_a_resume(value):
    seen = []

    @hf.source
    async def read():
        return value

    @hf.flow
    async def flow():
        seen.append(await read())
        await hf.ask("Go on?")

    await across_a_park(flow)
    assert typed(seen) == typed([value, value])


def test_a_dict_of_another_class_comes_back_as_a_plain_one():
    assert typed(round_trip(Counter("aab"))) == typed({"a": 2, "b": 1})


@pytest.mark.parametrize(
    "value",
    [
        Blob(data=b"\xff\x00"),
        Wire(float("nan")),
        Span("not a time", set()),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_result_is_kept_whole_or_refused_but_never_changed_in_silence(value):
    outcome = await handed_off(hf.source(lambda: value))
    assert outcome.reason.code == "unrecordable" or outcome.value == value


async def test_a_subclass_whose_own_fields_would_be_lost_is_refused():
    outcome = await handed_off(hf.source(lambda: Table(rows=[WideRow(rowId=1, extra=2)])))
    assert (outcome.reason.code, "'extra' would be lost" in outcome.reason.message) == (
        "unrecordable",
        True,
    )


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (object, "no JSON form"),
        (lambda: Loose(anything=object()), "no JSON form"),
        (lambda: (n for n in range(3)), "no JSON form"),
        (lambda: [float("nan")], "JSON has no nan"),
        (lambda: Loose(anything=float("inf")), "JSON has no inf"),
        (lambda: "\ud800", "not valid JSON"),
        (lambda: {1: "a", "1": "b"}, "two keys"),
        (circular, "contains itself"),
        (lambda: nested(MAX_DEPTH + 1), "nested over"),
        (lambda: Loose(anything=nested(5000)), "nested over"),
        (lambda: "x" * MAX_BYTES, "over 64 MB"),
        (lambda: [{"text": "x" * 2**20}] * 100, "over 64 MB"),
        (lambda: functools.reduce(lambda half, _: [half, half], range(90), [1]), "over 64 MB"),
    ],
)
def test_a_value_that_cannot_be_recorded_is_refused_with_the_reason(make, reason):
    with pytest.raises(Unrecordable, match=reason):
        Packed(make(), Secrets(b"key"))


def test_the_deepest_allowed_value_comes_back():
    assert round_trip(nested(MAX_DEPTH)) == nested(MAX_DEPTH)


async def test_an_unrecordable_result_fails_and_an_unrecordable_input_starts_nothing():
    assert (await handed_off(hf.worker(lambda: object()))).reason.code == "unrecordable"
    with pytest.raises(hf.UsageError, match="cannot be recorded"):
        await hf.run(hf.worker(lambda thing: 1), object(), id="never")
    async with hf.Runtime() as runtime:
        assert "never" not in [row.id for row in await runtime.runs()]


def test_reading_never_imports_a_module():
    with pytest.raises(Unrecordable, match="not loaded"):
        Reader().read(Payload(msgspec.Raw(b"{}"), "this:NoSuchClassAnywhere"))
