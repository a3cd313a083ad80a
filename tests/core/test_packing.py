import dataclasses
import enum
import functools
import pathlib
import random
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, create_model, model_serializer

import handoffs as hf
from handoffs.core.errors import Unrecordable
from handoffs.core.packing import MAX_BYTES, MAX_DEPTH, Packed
from handoffs.core.payloads import Payload
from handoffs.core.secrets import Secrets
from handoffs.core.unpacking import Reader
from tests.core import kinds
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


def test_the_plain_json_of_a_value_is_that_of_the_first_release():
    """Each line is a seed and what that release wrote for its value. Step ids hash this."""
    lines = pathlib.Path(__file__).with_name("plain_json.jsonl").read_bytes().splitlines()
    for line in lines:
        seed, _, expected = line[1:-1].partition(b",")
        value = kinds.Sample(random.Random(int(seed))).value
        assert bytes(Packed(value, Secrets(b"k")).draft.json) == expected, seed
    assert len(lines) > 500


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


def test_a_subclass_in_a_field_of_its_base_keeps_its_own_fields():
    table = Table(rows=[WideRow(rowId=1, extra=2), Row(rowId=2)])
    assert kinds.picture(round_trip(table)) == kinds.picture(table)


def test_keys_that_are_equal_but_of_other_types_are_kept_apart():
    value = [{1: "a"}, {True: "a"}, {1.0: "a"}]
    assert typed(round_trip(value)) == typed(value)


def test_a_long_list_records_each_shape_once():
    rows = [Row(rowId=n, **({"span": None} if n % 2 else {})) for n in range(1000)]
    assert len(msgspec.json.encode(Packed(rows, Secrets(b"")).payload.shape)) < 2500
    assert kinds.picture(round_trip(rows)) == kinds.picture(rows)


class Local(tzinfo):
    def utcoffset(self, moment):
        return timedelta(hours=moment.month > 6)

    def tzname(self, moment):
        return "local"

    def dst(self, moment):
        return None


class Fixed(Local):
    def __init__(self, hours):
        self.hours = hours

    def utcoffset(self, moment):
        return timedelta(hours=self.hours)


@pytest.mark.parametrize("zone", [Local(), Fixed(2)], ids=["no arguments", "one offset"])
def test_another_librarys_time_zone_gives_the_same_times(zone):
    moment, half_a_year = datetime(2030, 1, 1, tzinfo=zone), timedelta(days=200)
    assert str(round_trip(moment) + half_a_year) == str(moment + half_a_year)


def test_a_moment_stays_the_same_if_its_zones_rules_change():
    shape = ["time", "datetime:datetime", ["iana", "America/New_York"]]
    moment = Reader().read(Payload(msgspec.Raw(b'"2030-01-01T12:00:00-04:00"'), shape))
    assert (str(moment), moment.tzinfo) == ("2030-01-01 11:00:00-05:00", kinds.NEW_YORK)


class Order(BaseModel):
    prices: list[int]
    _total: int = 0

    def model_post_init(self, context):
        self._total = sum(self.prices)


@dataclasses.dataclass
class Person:
    name: str

    def __post_init__(self):
        self.initial = self.name[0]


def test_what_a_class_derives_from_its_fields_comes_back_unless_it_was_changed():
    order, person = round_trip([Order(prices=[1, 2]), Person("Ada")])
    assert (order._total, person.initial) == (3, "A")
    person.initial = "B"
    with pytest.raises(Unrecordable, match=r"`who\.initial`"):
        round_trip({"who": person})


@dataclasses.dataclass
class Account:
    password: dataclasses.InitVar[str]
    strength: int = dataclasses.field(init=False)
    kept: str = dataclasses.field(init=False, repr=False)

    def __post_init__(self, password):
        self.strength, self.kept = len(password), password


def test_a_field_that_is_set_later_is_kept_unless_its_author_does_not_show_it():
    with pytest.raises(Unrecordable, match="`kept`"):
        round_trip(Account("open-sesame"))
    late = ("total", int, dataclasses.field(init=False))
    cart = dataclasses.make_dataclass("Cart", [late])()
    cart.total = 7
    assert round_trip(cart).total == 7


class Version(BaseModel):
    major: int
    minor: int

    @model_serializer
    def as_text(self):
        return f"v{self.major}.{self.minor}"


class Login(BaseModel):
    user: str
    password: str

    @model_serializer
    def public(self):
        return {"user": self.user}


def test_a_serializer_may_reword_a_value_but_what_it_leaves_out_is_not_recorded():
    assert round_trip(Version(major=1, minor=20)) == Version(major=1, minor=20)
    packed = Packed(Login(user="ada", password="open-sesame"), Secrets(b""))
    assert b"sesame" not in msgspec.json.encode(packed.draft)
    with pytest.raises(Unrecordable, match="`password`, its class leaves it out"):
        _ = packed.payload


def test_two_classes_of_one_name_are_not_taken_for_each_other():
    first, second = (create_model("Twin", n=(int, ...)) for _ in range(2))
    with pytest.raises(Unrecordable, match="two classes are named Twin"):
        round_trip([first(n=1), second(n=1)])


def test_a_model_that_the_first_release_recorded_is_read_by_validation():
    payload = Payload(msgspec.Raw(b'{"row_id":"1"}'), f"{__name__}:Row")
    assert Reader(Row).read(payload) == Row(rowId=1)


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
        (lambda: Loose(anything=float("inf")), "`anything`, JSON has no inf"),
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
