"""The limits of checks."""

from typing import Annotated

import handoffs as hf
from benchmarks.limits import limit, value_of


def claimed(text, kind, value):
    @hf.source
    async def report() -> str:
        return text

    async def analyst():
        await report()
        return value

    analyst.__annotations__["return"] = kind
    assert value_of(hf.run_sync(hf.worker(tools=[report])(analyst))) == value


def calculated(formula, value, *read):
    text = " and ".join(map(str, read))
    claimed(text, hf.Calculation, hf.Calculation(value=value, formula=formula))


@limit("characters of a formula", 2000, 10**7, "over 2000 characters")
def formula_length(size):
    calculated("57 - " + "44".rjust(size - 5), 13, 57, 44)


@limit("numbers of a formula", 200, 500, "over 200 numbers")
def formula_numbers(size):
    numbers = range(101, 101 + size)
    calculated("+".join(map(str, numbers)), sum(numbers), *numbers)


@limit("nesting of a formula", 32, 990, "over 32 levels")
def formula_depth(size):
    calculated("(" * size + "57 - 44" + ")" * size, 13, 57, 44)


@limit("digits of a number in a formula", 30, 1900, "over 30 digits")
def formula_digits(size):
    number = "57." + "0" * (size - 3) + "1"
    calculated(f"{number} - 44", 13, number, 44)


@limit("an exponent", 100, 10**12, "exponent in the formula is over 100")
def exponent(size):
    calculated(f"1.01 ^ {size}", 2.7048, 1.01, size)


@limit("characters of a number in a text", 80, 4000, "was not found")
def printed_number(size):
    claimed(f"It has {'7' * size} rows.", Annotated[int, hf.Observed()], int("7" * size))
