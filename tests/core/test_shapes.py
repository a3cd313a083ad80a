from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, TypeVar

import pytest
from pydantic import BaseModel, Field, RootModel
from typing_extensions import TypeAliasType, TypedDict

from handoffs.core.claims import Calculation, Observed, Recomputed, claims_in
from handoffs.core.errors import UsageError
from tests.core.readings import checks, fact

T = TypeVar("T")
Seen = Annotated[int, Observed()]


class Model(BaseModel):
    n: Seen = Field(ge=0)


class Child(Model):
    m: Seen | None = None


@dataclass
class Data:
    n: "Seen"


@dataclass
class Box(Generic[T]):
    item: T


class SeenBox(Box[Seen]): ...


class Page(BaseModel, Generic[T]):
    items: list[T]


class Found(TypedDict):
    kind: Literal["found"]
    n: Seen
    m: NotRequired[Seen]


class Guessed(TypedDict):
    kind: Literal["guessed"]
    n: int


class Pair(NamedTuple):
    n: Seen


class Tree(BaseModel):
    branches: list["Tree"] = []
    n: Seen


@dataclass
class Chain(Generic[T]):
    item: T
    rest: "Chain[T] | None" = None


Nested = TypeAliasType("Nested", "list[Nested] | Seen")


@pytest.mark.parametrize(
    ("annotation", "value", "paths"),
    [
        (Seen, 1, "value"),
        (Child, Child(n=1), "n"),
        (Child, Child(n=1, m=2), "n m"),
        (Model, Child(n=1, m=2), "n m"),
        (Sequence[Data], [Data(1), Data(2)], "[0].n [1].n"),
        (dict[str, tuple[str, Seen]], {"a": ("x", 1)}, "[a][1]"),
        (dict[Seen, str], {1: "x"}, "[1].key"),
        (tuple[Seen, ...], (1, 2), "[0] [1]"),
        (Seen | str, "unknown", ""),
        (list[str] | list[Seen], [1], "[0]"),
        (Found | Guessed, {"kind": "found", "n": 1}, "n"),
        (Found | Guessed, {"kind": "guessed", "n": 1}, ""),
        (Box[Seen], Box(1), "item"),
        (SeenBox, SeenBox(1), "item"),
        (Page[Seen], Page[Seen](items=[1]), "items[0]"),
        (RootModel[list[Seen]], RootModel[list[Seen]]([1]), "root[0]"),
        (Pair, Pair(1), "n"),
        (Tree, Tree(n=1, branches=[Tree(n=2)]), "branches[0].n n"),
        (Chain[Seen], Chain(1, Chain(2)), "item rest.item"),
        (Nested, [1, [2]], "[0].value [1].value[0].value"),
        (list[Calculation | None], [None, Calculation(value=1, formula="1")], "[1]"),
    ],
)
def test_every_marker_is_checked_wherever_it_stands(annotation, value, paths):
    results = checks(annotation, value, fact(99))
    assert [check.name for check in results] == paths.replace(".value", "").split()
    assert all(check.result == "does_not_hold" for check in results)


@pytest.mark.parametrize(
    "annotation", [None, str, list[int], Guessed, Box[int], Callable[[int], str]]
)
def test_a_type_with_no_marker_makes_no_claim(annotation):
    assert claims_in(annotation) is None


@pytest.mark.parametrize(
    ("annotation", "value"), [(Model, "text"), (list[Seen], None), (Callable[[], Seen], int)]
)
def test_a_marker_that_cannot_be_reached_is_not_established(annotation, value):
    assert [check.result for check in checks(annotation, value)] == ["not_established"]


def test_recomputed_gets_the_object_that_holds_the_field():
    @dataclass
    class Line:
        price: int
        doubled: list[Annotated[int, Recomputed(lambda line: line.price * 2)]]

    results = checks(list[Line], [Line(2, [4]), Line(3, [4])])
    assert [check.result for check in results] == ["holds", "does_not_hold"]


def test_a_misplaced_marker_is_refused():
    class AsDefault(BaseModel):
        n: int = Observed()

    @dataclass
    class Unresolved:
        n: "Missing"  # noqa: F821

    for annotation, advice in [
        (AsDefault, "as its default"),
        (Annotated[int, Observed], "must be called"),
        (Annotated[float, Calculation], "is a type"),
        (Unresolved, "Missing"),
    ]:
        with pytest.raises(UsageError, match=advice):
            claims_in(annotation)
