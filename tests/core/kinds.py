"""Random types and values of every kind that people pass between steps. It needs no handoffs.

Adding to it changes what a seed gives, and `plain_json.jsonl` is tied to the seeds.
"""

import collections
import dataclasses
import enum
import functools
import ipaddress
import itertools
import pathlib
import types
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, RootModel, create_model
from typing_extensions import TypedDict

T = TypeVar("T")
NEW_YORK = ZoneInfo("America/New_York")
LOST = "lost_field"

_numbers = itertools.count()


class Color(enum.Enum):
    RED = "red"
    PAIR = (1, 2)


class Size(enum.IntEnum):
    LARGE = 3


class Unit(enum.StrEnum):
    KG = "kg"


class Ratio(float, enum.Enum):
    HALF = 0.5


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Code(str):
    def __new__(cls, text):
        return super().__new__(cls, f"#{text}")


class Count(int):
    pass


class Meters(float):
    pass


class Stack(list):
    pass


class Bag(dict):
    pass


class Box(BaseModel, Generic[T]):
    item: T


class Tag(BaseModel, frozen=True):
    n: int


LEAVES = [
    *(None, True, False, 0, -7, 2**63, -(10**40), 1.0, -0.0, 0.1, 1e22, 5e-324),
    *("", "plain", 'é\n"\\\0', "2030-01-01", "5", b"", b"text", b"\xff\x00", bytearray(b"ab")),
    *(Decimal("1.50"), Decimal("1E+3"), Decimal("-0"), Fraction(1, 3), 1 + 2j),
    *(date(2030, 1, 31), time(9, 30, 0, 5), time(9, tzinfo=UTC), time(1, 30, fold=1)),
    *(timedelta(0), timedelta(days=-400, microseconds=1), uuid.UUID(int=2**100)),
    *(datetime(2030, 1, 1), datetime(2030, 1, 1, 0, 0, 0, 120, UTC), datetime.min),
    datetime(2027, 3, 13, 12, tzinfo=NEW_YORK),
    datetime(2027, 11, 7, 1, 30, tzinfo=NEW_YORK, fold=1),
    datetime(2027, 3, 14, 2, 30, tzinfo=NEW_YORK),  # skipped by the clocks
    datetime(1850, 1, 1, tzinfo=NEW_YORK),  # an offset with seconds
    datetime(2030, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=30), "IST")),
    datetime(2030, 1, 1, tzinfo=timezone(timedelta(hours=-3))),
    pydantic.TypeAdapter(datetime).validate_python("2030-01-01T00:00:00+02:00"),
    *(pathlib.Path("a/b"), pathlib.PureWindowsPath("c:/a"), ipaddress.ip_address("192.0.2.1")),
    pydantic.HttpUrl("https://example.com/a"),
    *(Color.RED, Color.PAIR, Size.LARGE, Unit.KG, Ratio.HALF, Access(3), Access(0)),
    *(Code("a"), Count(4), Meters(1.5)),
]
KEYS = ["b", "a", 3, -1, 2.5, None, False, date(2030, 1, 1), (1, "x"), Unit.KG, uuid.UUID(int=1)]
SETS = [[], [10, 2, 33], [(1, 2), 0.5], [date(2030, 1, 1)], ["one"], [Tag(n=2), Tag(n=1)]]


def grow(value):
    return value * 100


def _after(self):
    self.amount = grow(self.amount)
    return self


def _post_init(self, *context):
    object.__setattr__(self, "amount", grow(self.amount))


def _struct_post_init(self):
    msgspec.structs.force_setattr(self, "amount", grow(self.amount))


def _model_code():
    """Ways for a model to multiply its `amount`, which shows if any of them runs twice."""
    field, model = pydantic.field_validator, pydantic.model_validator
    return [
        {},
        {"v": field("amount")(lambda v: grow(v))},
        {"v": field("amount", mode="before")(lambda v: grow(v))},
        {"v": field("amount", mode="plain")(lambda v: grow(v))},
        {"v": field("amount", mode="wrap")(lambda v, handler: grow(handler(v)))},
        {"v": model(mode="after")(_after)},
        {"v": model(mode="before")(lambda data: data | {"amount": grow(data["amount"])})},
        {"v": model(mode="wrap")(lambda data, handler: _after(handler(data)))},
        {"model_post_init": _post_init},
        {"v": pydantic.field_serializer("amount")(lambda self, v: f"${v}")},
        {"v": pydantic.computed_field(property(lambda self: self.amount + 1), return_type=int)},
        {
            "v": functools.cached_property(lambda self: 1),
            "_note": PrivateAttr(default_factory=list),
        },
    ]


class Seasons(tzinfo):
    def __init__(self, hours):
        self.hours = hours

    def utcoffset(self, moment):
        return timedelta(hours=self.hours + (moment.month > 6))

    def dst(self, moment):
        return None


class Sample:
    """A `value`, its `annotation`, and whether a part named `LOST` cannot be recorded."""

    def __init__(self, random, depth=3, losses=0.02):
        self._random, self._losses, self.is_lossy = random, losses, False
        self.annotation, self.value = self._any(depth)

    def _pick(self, options):
        return options[self._random.randrange(len(options))]

    def _any(self, depth):
        if self._random.randrange(1000) >= 1000 * (1 - self._losses):
            self.is_lossy = True
            return Any, self._lossy()
        if depth == 0:
            leaf = self._pick(LEAVES)
            is_known = not isinstance(leaf, Code | Count | Meters | bytearray | None)
            return type(leaf) if is_known and not isinstance(leaf, pathlib.PurePath) else Any, leaf
        makers = [self._any, self._sequence, self._mapping, self._set, self._model, self._model]
        makers += [self._dataclass, self._tuple, self._struct, self._wrapper]
        annotation, value = self._pick(makers)(depth - 1)
        return self._pick([annotation, annotation, annotation, Any, object]), value

    def _some(self, depth, least=0):
        return [self._any(self._random.randint(0, depth)) for _ in range(self._pick([least, 1, 2]))]

    def _fields(self, depth):
        parts = dict(zip("ab", self._some(depth, 1), strict=False))
        return {k: kind for k, (kind, _) in parts.items()}, {k: v for k, (_, v) in parts.items()}

    def _sequence(self, depth):
        parts = self._some(depth)
        items, item = [value for _, value in parts], parts[0][0] if len(parts) == 1 else Any
        return self._pick(
            [
                (list[item], items),
                (list[item] | None, items * 2),
                (tuple[item, ...], tuple(items)),
                (list[item], Stack(items)),
                (collections.deque[item], collections.deque(items, maxlen=5)),
            ]
        )

    def _mapping(self, depth):
        start, values = self._random.randrange(len(KEYS)), [v for _, v in self._some(depth)]
        items = dict(zip(self._pick([KEYS, KEYS[start:] + KEYS]), values, strict=False))
        kinds = [dict, dict, Bag, collections.OrderedDict, collections.Counter]
        return dict, self._pick([*kinds, functools.partial(collections.defaultdict, list)])(items)

    def _set(self, depth):
        kind = self._pick([set, frozenset])
        return kind, kind(self._pick(SETS))

    def _model(self, depth):
        kinds, values = self._fields(depth)
        config = self._pick([{}, {"extra": "allow"}, {"alias_generator": str.upper}])
        body = self._pick(_model_code()) | {
            "model_config": ConfigDict(validate_by_name=True, **config),
            "__annotations__": dict.fromkeys(kinds, Any) | {"amount": int, "unset": str | None},
            "unset": None,
        }
        if self._pick([True, False]) and "extra" not in config:
            body["__annotations__"] |= kinds
        cls = base = _class("Model", BaseModel, body)
        if self._pick([False, False, True]):
            cls = create_model(_name("Sub"), __base__=base, own=(date, ...))
            values["own"] = date(2030, 1, 2)
        values |= {"more": (1, date(2030, 1, 3))} if "extra" in config else {}
        instance = cls(amount=5, **values)
        if self._pick([False, False, True]):
            instance.amount += 1
        return base, instance

    def _dataclass(self, depth):
        kinds, values = self._fields(depth)
        options = self._pick([{}, {"frozen": True}, {"slots": True}])
        late = ("late", int, dataclasses.field(init=False, default=0))
        fields = [*kinds.items(), ("amount", int), ("seed", dataclasses.InitVar[int], 0), late]
        body = self._pick([{}, {"__post_init__": _post_init}])
        cls = base = dataclasses.make_dataclass(_name("Data"), fields, namespace=body, **options)
        if self._pick([False, False, True]):
            own = [("own", str, "")]
            cls = dataclasses.make_dataclass(_name("Sub"), own, bases=(base,), **options)
            values["own"] = "its own"
        instance = cls(amount=5, **values)
        object.__setattr__(instance, "late", 7)
        return base, instance

    def _tuple(self, depth):
        kinds, values = self._fields(depth)
        cls = NamedTuple(_name("Pair"), list(kinds.items()))
        return cls, cls(**values)

    def _struct(self, depth):
        kinds, values = self._fields(depth)
        options = [{}, {"frozen": True}, {"rename": "upper"}, {"array_like": True, "tag": "t"}]
        cls = msgspec.defstruct(
            _name("Wire"),
            [*kinds.items(), ("amount", int), ("rest", int, 0)],
            namespace=self._pick([{}, {"__post_init__": _struct_post_init}]),
            **self._pick([*options, {"omit_defaults": True}]),
        )
        return Any, cls(amount=5, **values)

    def _wrapper(self, depth):
        kind, value = self._any(depth)
        match self._random.randrange(6):
            case 0:
                return Box[Any], Box(item=value)
            case 1:
                return RootModel[Any], RootModel[Any](value)
            case 2:
                amount = Annotated[int, pydantic.AfterValidator(grow)]
                fields = {"a": kind, "amount": amount}
                return TypedDict(_name("Dict"), fields), {"a": value, "amount": 5}
            case 3:
                return Any, attrs.make_class(_name("Attrs"), ["a"])(value)
            case 4:
                body = {"__annotations__": {"a": Any, "amount": int}, "__post_init__": _post_init}
                cls = pydantic.dataclasses.dataclass(_class("Checked", object, body))
                return cls, cls(value, 5)
        day = Annotated[date, pydantic.PlainSerializer(lambda it: f"{it:%d/%m}")]
        cls = create_model(_name("Dated"), a=(Any, ...), day=(day, ...))
        return cls, cls(a=value, day=date(2030, 4, 5))

    def _lossy(self):
        masked = Annotated[str, pydantic.PlainSerializer(lambda it: "***")]
        match self._random.randrange(5):
            case 0:
                field = (str, Field("", exclude=True))
                return create_model(_name("Excluding"), **{LOST: field})(**{LOST: "DE1"})
            case 1:
                return create_model(_name("Masking"), **{LOST: (masked, ...)})(**{LOST: "DE1"})
            case 2:
                value = _class("Private", BaseModel, {f"_{LOST}": PrivateAttr(0)})()
                setattr(value, f"_{LOST}", 1)
                return value
            case 3:
                return {LOST: collections.defaultdict(lambda: 0)}
        return {LOST: datetime(2030, 1, 1, tzinfo=Seasons(1))}


def _name(kind):
    return f"{kind}{next(_numbers)}"


def _class(kind, base, body):
    body = body | {"__module__": __name__}
    return types.new_class(_name(kind), (base,), exec_body=lambda it: it.update(body))


def picture(value):
    """All that code could tell of a value, as data that `==` compares exactly."""
    kind = type(value)
    if isinstance(value, BaseModel):
        held = [getattr(value, name) for name in kind.model_fields]
        inside = held, value.model_extra, value.model_fields_set, value.__pydantic_private__
    elif dataclasses.is_dataclass(value):
        inside = [getattr(value, each.name) for each in dataclasses.fields(value)]
    elif isinstance(value, msgspec.Struct):
        inside = msgspec.structs.astuple(value)
    elif attrs.has(kind):
        inside = attrs.astuple(value, recurse=False)
    elif isinstance(value, dict):
        inside = [*itertools.chain(*value.items()), getattr(value, "default_factory", None)]
    elif isinstance(value, list | tuple | collections.deque):
        inside = [*value, getattr(value, "maxlen", None)]
    elif isinstance(value, set | frozenset):
        inside = sorted(value, key=repr)
    else:
        return kind, repr(value)
    return kind, [picture(part) for part in inside]
