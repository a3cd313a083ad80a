import dataclasses
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Generic, Literal, TypeVar

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from handoffs.core.conforming import conformer_for
from tests.core.kinds import Size, picture

T = TypeVar("T")
Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]
Parsed = Annotated[int, BeforeValidator(lambda text: text.lstrip("$"))]


class Price(BaseModel, revalidate_instances="always"):
    kind: Literal["price"] = "price"
    cents: int = Field(alias="dollars")

    @model_validator(mode="after")
    def in_cents(self):
        self.cents *= 100
        return self


class Tree(BaseModel):
    kind: Literal["tree"] = "tree"
    size: int = Field(0, ge=0)
    price: Price | None = None
    below: list["Tree"] = []


class Tagged(BaseModel, Generic[T]):
    item: T
    name: str

    @field_validator("name")
    @classmethod
    def marked(cls, name):
        return f"#{name}"


class Line(TypedDict):
    amount: Cents


@dataclasses.dataclass
class Row:
    n: int


def emptied(row):
    row.n = 0
    return row


def changed(value, **fields):
    vars(value).update(fields)
    return value


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Cents, 5),
        (Parsed, 5),
        (dict[str, list[Cents]], {"a": [5]}),
        (Line, {"amount": 5}),
        (Annotated[list[int], AfterValidator(lambda it: [*it, 0])], [2, 1]),
        (Annotated[Row, AfterValidator(emptied)], Row(1)),
        (Price, Price(dollars=5)),
        (list[Annotated[Price | Tree, Field(discriminator="kind")]], [Price(dollars=5), Tree()]),
        (Tree, Tree(below=[Tree(price={"dollars": 5})])),
        (Tagged[int], Tagged(item=1, name="a")),
        (dict[str, int], Counter("aab")),
        (int, Size.LARGE),
        (Iterable[int], [1, 2]),
    ],
)
def test_a_value_of_the_type_is_left_as_it_is(annotation, value):
    before = picture(value)
    assert conformer_for(annotation)(value) is value
    assert picture(value) == before


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Cents, "5", 500),
        (Parsed, "$5", 5),
        (list[float], [1, 2.5], [1.0, 2.5]),
        (list[Decimal], [1], [Decimal(1)]),
        (set[int], [1], {1}),
        (int, True, 1),
        (date, datetime(2030, 1, 1), date(2030, 1, 1)),
        (dict[int, str], {"1": "a"}, {1: "a"}),
        (Price, {"cents": 5}, Price(dollars=5)),
        (list[Price], [Price(dollars=1), {"dollars": 2}], [Price(dollars=1), Price(dollars=2)]),
        (Tree, {"price": Price(dollars=5)}, Tree(price={"dollars": 5})),
    ],
)
def test_any_other_value_is_converted_once(annotation, value, expected):
    conform = conformer_for(annotation)
    assert picture(conform(conform(value))) == picture(expected)


def positive(number):
    assert number > 0
    return number


@pytest.mark.parametrize(
    ("annotation", "value", "place"),
    [
        (list[Annotated[int, AfterValidator(positive)]], [1, 0], (1,)),
        (Row, Row("many"), ("n",)),
        (Tree, Tree(below=[changed(Tree(size=1), size=-1)]), ("below", 0, "size")),
        (Tagged[int], Tagged(item="x", name="a"), ("item",)),
    ],
)
def test_a_value_that_does_not_fit_is_refused(annotation, value, place):
    with pytest.raises(ValidationError) as refusal:
        conformer_for(annotation)(value)
    assert refusal.value.errors()[0]["loc"] == place
