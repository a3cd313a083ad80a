"""The field type for arithmetic. It is apart from the markers because pydantic is slow to load."""

from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from handoffs.core.markers import CALCULATED, Marker


class Calculation(BaseModel):
    """A number worked out from numbers that were read, with the arithmetic that gives it."""

    __handoffs_marker__: ClassVar[Marker] = CALCULATED
    model_config = ConfigDict(frozen=True, defer_build=True)

    # The formula comes first so that a model writes it before the result.
    formula: str = Field(
        description="Arithmetic on numbers copied exactly from tool results, using + - * / ^ and "
        "brackets, such as (120.5 - 98) / 98 * 100. No words, names or equals sign."
    )
    # An int stays an int, because 13 and 13.0 state different roundings.
    value: Annotated[int | float, WithJsonSchema({"type": "number"})] = Field(
        description="The result of the formula. It may be rounded, such as 22.96."
    )
