"""`match` over an outcome narrows, a forgotten case is an error, and an effect keeps its types."""

import re
import subprocess
import sys

import pytest

OUTCOMES = """
from typing import assert_never, assert_type

import handoffs as hf


@hf.worker(timeout=5)
async def count(service: str) -> int:
    return 1


@hf.source
def name() -> str:
    return "api"


@hf.flow
async def exhaustive() -> None:
    assert_type(await count("api"), int)
    assert_type(await hf.handoff(name), hf.Outcome[str])
    assert_type(await hf.fan_out(hf.options(count, retries=1), ["api"]), list[hf.Outcome[int]])
    assert_type(await hf.ask("How many?", int), int)
    match outcome := await hf.handoff(count, "api"):
        case hf.Completed(value=value):
            assert_type(value, int)
        case hf.Partial(so_far=value):
            assert_type(value, int)
        case hf.InputRequired() | hf.Unknown() | hf.Canceled():
            pass
        case hf.Failed() | hf.Rejected() | hf.Stale():
            pass
        case _:
            assert_never(outcome)


def forgets_stale(outcome: hf.Outcome[int]) -> None:
    match outcome:
        case hf.Completed() | hf.Partial() | hf.InputRequired() | hf.Unknown():
            pass
        case hf.Canceled() | hf.Failed() | hf.Rejected():
            pass
        case _:
            assert_never(outcome)  # wrong


async def careless() -> None:
    print((await hf.handoff(count, "api")).value)  # wrong
    await count(1)  # wrong
"""

EFFECTS = """
from typing import assert_type

import handoffs as hf


@hf.effect(key=lambda order: order, approval=True)
async def pay(order: str) -> int:
    return 1


@pay.read_back
async def find(order: str) -> int | None:
    return None


@pay.compensate
async def refund(order: str, result: int) -> str:
    return "refunded"


@hf.effect
def note(text: str) -> bool:
    return True


class Shop:
    @hf.effect(context="self")
    async def ship(self, order: str) -> float:
        return 1.0


@hf.worker(tools=[pay, note])
async def work() -> None:
    assert_type(await pay("a"), int)
    assert_type(await find("a"), int | None)
    assert_type(await refund("a"), str)
    assert_type(await hf.handoff(pay, "a"), hf.Outcome[int])
    assert_type(await hf.handoff(note, "a"), hf.Outcome[bool])
    assert_type(await hf.compensate(), hf.Outcome[list[str]])
    assert_type(await Shop().ship("a"), float)
    await pay(1)  # wrong
    await Shop().ship(1)  # wrong
    hf.effect(aproval=True)  # wrong
"""


@pytest.mark.parametrize("program", [OUTCOMES, EFFECTS], ids=["outcomes", "effects"])
def test_mypy_finds_exactly_the_wrong_lines(program, tmp_path, pytestconfig):
    (tmp_path / "program.py").write_text(program)
    # The providers' SDKs have no part in this, and take most of a minute to read.
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-pydantic_ai.*]\nfollow_imports = skip\n")
    cache = pytestconfig.cache.mkdir("mypy")
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, "program.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = {int(line) for line in re.findall(r"^program\.py:(\d+): error", report, re.MULTILINE)}
    wrong = {n for n, line in enumerate(program.splitlines(), 1) if line.endswith("# wrong")}
    assert found == wrong, report
