"""A value arrives as it was returned, on every way that it travels, or is refused at once."""

import asyncio
import dataclasses
import itertools
from collections import defaultdict
from datetime import datetime
from typing import Annotated, Any

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    field_validator,
    model_validator,
)

import handoffs as hf
from handoffs.core.payloads import Payload
from handoffs.core.secrets import Secrets
from handoffs.runtime.targets import Call
from handoffs.testing import ScriptedModel, tool_call
from tests.core.kinds import LOST, NEW_YORK, Sample, picture
from tests.support import across_a_park, answer_all, handed_off, on_disk, until

Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class Invoice(BaseModel):
    cents: Cents
    note: str | None = None


class Payee(BaseModel):
    name: str = "Ada"
    iban: str = Field("", exclude=True)


class Holder(BaseModel):
    held: Any = None


runs = (f"run {n}" for n in itertools.count())


async def travel(sample):
    """What a flow sees of a value before and after a park, or why it sees nothing."""
    seen, id = [], next(runs)

    @hf.source
    async def read() -> sample.annotation:
        return sample.value

    @hf.worker(tools=[read])
    async def relay() -> sample.annotation:
        return await read()

    @hf.flow
    async def flow():
        if (outcome := await hf.handoff(read)).status != "completed":
            return outcome.reason.message
        value, state = await relay(), hf.State(Holder)
        assert (await state.apply({"held": value})).status == "completed"
        seen.extend([value, (await hf.artifact("it", value)).open(), state.held])
        await hf.ask("Go on?")
        return None

    if (outcome := await hf.run(flow, id=id)).status == "input_required":
        await answer_all()
        outcome = await hf.run(flow, id=id)
    assert outcome.status == "completed", outcome
    return seen, outcome.value


@settings(
    derandomize=True,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.randoms(use_true_random=True))
def test_any_value_arrives_the_same_live_and_on_resume_or_is_refused_by_name(random):
    sample = Sample(random)
    expected = picture(sample.value)
    seen, refusal = asyncio.run(travel(sample))
    if refusal:
        assert sample.is_lossy and LOST in refusal
    else:
        assert [picture(each) for each in seen] == [expected] * 6


async def test_no_validator_runs_after_the_value_is_made():
    calls = []

    class Counted(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def field(cls, n):
            calls.append("field")
            return n

        @model_validator(mode="after")
        def whole(self):
            calls.append("whole")
            return self

    @hf.effect(key=lambda it: it.n)
    async def keep(it: Counted | None) -> Counted:
        return it

    @hf.flow
    async def flow(it: Counted) -> list[Counted]:
        kept = [await keep(it), await keep(it)]
        await hf.ask("Go on?")
        return kept

    assert len((await across_a_park(flow, Counted(n=1))).value) == 2
    assert calls == ["field", "whole"]


async def test_a_dict_returned_for_a_model_is_validated_once():
    @hf.effect(key=lambda: "only")
    async def bill() -> Invoice:
        return {"cents": 5}

    @hf.flow
    async def flow() -> Invoice:
        return await bill()

    first, reused = [(await hf.run(flow)).value for _ in range(2)]
    assert first.model_dump(exclude_unset=True) == reused.model_dump(exclude_unset=True)
    assert first.model_dump(exclude_unset=True) == {"cents": 500}


@pytest.mark.parametrize("kind", [hf.source, hf.effect])
async def test_a_dict_that_cannot_be_rebuilt_is_the_plain_dict_that_was_promised(kind):
    @kind
    async def counts() -> dict[str, int]:
        return defaultdict(lambda: 0, a=1)

    assert picture((await handed_off(counts)).value) == picture({"a": 1})


async def test_a_run_is_resumed_with_the_input_that_it_was_given():
    seen, given = [], [Invoice(cents=5), datetime(2030, 1, 1, tzinfo=NEW_YORK)]

    @hf.flow
    async def flow(*inputs):
        seen.append(picture(list(inputs)))
        await hf.ask("Go on?")

    await hf.run(flow, *given, id="r")
    await answer_all()
    async with hf.Runtime() as runtime:
        await runtime.resume("r", flow)
    assert seen == [picture(given)] * 2


async def test_a_hidden_field_is_refused_in_a_result_and_never_stored(ledger):
    outcome = await handed_off(hf.source(lambda: {"to": [Payee(iban="DE-HIDDEN")]}))
    assert outcome.reason.code == "unrecordable" and "`to.0.iban`" in outcome.reason.message
    assert (await handed_off(hf.source(lambda: Payee()))).value == Payee()
    assert b"DE-HIDDEN" not in on_disk(ledger)


async def test_an_input_that_must_be_read_back_is_refused_before_anything_starts():
    sent = []

    @hf.effect
    async def pay(to: Payee) -> None:
        sent.append(to)

    @hf.flow
    async def flow(to=None):
        await pay(Payee(iban="DE1"))

    assert "`to.iban`" in (await hf.run(flow)).reason.message
    with pytest.raises(hf.UsageError, match=r"`to\.iban`"):
        await hf.run(flow, Payee(iban="DE1"), id="never")
    async with hf.Runtime() as runtime:
        assert "never" not in [row.id for row in await runtime.runs()]
    assert not sent


async def test_an_approval_is_not_spent_on_a_field_that_it_did_not_show():
    sent, payees = [], [Payee(iban="DE1"), Payee()]

    @hf.effect(approval=True)
    async def pay(to: Payee) -> None:
        sent.append(to)

    @hf.flow
    async def flow():
        await pay(payees.pop())

    await hf.run(flow, id="r")
    async with hf.Runtime() as runtime:
        await runtime.approve((await runtime.inbox())[0].id)
    assert "`to.iban`" in (await hf.run(flow, id="r")).reason.message and not sent


def test_an_input_that_the_first_release_recorded_is_not_refused_now():
    call = Call("pay", {"to": Payee(iban="DE1")}, Secrets(b""))
    shape = ["dict", ["list", f"{__name__}:Payee"], None]
    call.require_readable("pay", Payload(msgspec.Raw(b'{"to":{"name":"Ada"}}'), shape))


class Booking(BaseModel):
    at: Annotated[datetime, PlainSerializer(lambda it: f"{it:%Y-%m-%d}")]


async def test_an_approval_and_a_key_cover_what_a_serializer_cuts_off():
    sent, hour = [], [0]

    @hf.effect(approval=True, key=lambda: "room")
    async def book(it: Booking) -> None:
        sent.append(it.at.hour)

    @hf.flow
    async def flow():
        await book(Booking(at=datetime(2030, 1, 1, hour[0])))

    statuses = []
    for hour[0] in (0, 17, 17):
        statuses.append((await hf.run(flow, id="r")).status)
        async with hf.Runtime() as runtime:
            for item in await runtime.inbox():
                await runtime.approve(item.id)
    assert (statuses, sent) == (["input_required", "input_required", "completed"], [17])
    hour[0] = 9
    assert (await hf.run(flow)).reason.code == "conflict"


async def test_an_excluded_field_that_is_set_during_the_wait_for_approval_is_not_sent():
    sent, payee = [], Payee()

    @hf.effect(approval=True)
    async def pay(to: Payee) -> None:
        sent.append(to)

    @hf.flow
    async def flow():
        paying = asyncio.create_task(hf.handoff(pay, payee))
        (item,) = await until(runtime.inbox)
        payee.iban = "DE1"
        await runtime.approve(item.id)
        return (await paying).reason.message

    async with hf.Runtime() as runtime:
        outcome = await runtime.outcome(await runtime.start(flow))
    assert "`to.iban`" in outcome.value and not sent


@pytest.mark.parametrize("cache", [False, True])
async def test_any_other_input_is_passed_live_and_never_answered_from_the_cache(cache, ledger):
    @hf.worker(cache=cache)
    async def check(to: Payee) -> int:
        return len(to.iban)

    @hf.flow
    async def flow():
        return [await check(Payee(iban="DE-HIDDEN")), await check(Payee(iban="DE"))]

    assert (await hf.run(flow)).value == [9, 2]
    assert b"DE-HIDDEN" not in on_disk(ledger)


async def test_the_cache_gives_the_value_that_was_returned():
    @hf.worker(cache=True)
    async def clerk() -> Invoice:
        return Invoice(cents=5)

    @hf.flow
    async def flow():
        outcomes = [await hf.handoff(clerk), await hf.handoff(clerk)]
        return [(each.value.cents, bool(each.notes)) for each in outcomes]

    assert (await hf.run(flow)).value == [(500, False), (500, True)]


@pytest.mark.parametrize("found", [Invoice(cents=5), Payee(iban="DE1")], ids=["kept", "lost"])
async def test_what_a_read_back_finds_is_the_result_or_is_named_as_lost(found):
    @hf.effect
    async def bill() -> type(found):
        raise ConnectionError("the line dropped")

    bill.read_back(lambda: found)
    outcome = await handed_off(bill)
    if isinstance(found, Invoice):
        assert outcome.value == found
    else:
        assert outcome.reason.code == "result_lost" and "`iban`" in outcome.reason.message


@pytest.mark.parametrize("answer", [{"cents": 5}, Invoice(cents=5)], ids=["JSON", "an object"])
async def test_a_persons_answer_is_validated_once(answer):
    @hf.flow
    async def flow() -> Invoice:
        return await hf.ask("How much?", Invoice)

    await hf.run(flow, id="r")
    await answer_all(answer)
    assert [(await hf.run(flow, id="r")).value.cents for _ in range(2)] == [500, 500]


async def test_a_models_answer_is_validated_once():
    agent = hf.Agent("clerk", model=ScriptedModel('{"cents": 5}'), output=Invoice)
    assert [(await hf.run(agent, "Go.", id="r")).value.cents for _ in range(2)] == [500, 500]


async def test_an_artifact_that_a_model_passes_by_its_handle_is_not_validated_again():
    seen = []

    @hf.worker
    async def pay(invoice: Invoice) -> str:
        seen.append(invoice.cents)
        return "paid"

    @hf.flow
    async def flow():
        handle = await hf.artifact("invoice", Invoice(cents=5), schema=Invoice)
        model = ScriptedModel(tool_call(pay, invoice=handle.id), "Paid.")
        await hf.handoff(hf.Agent("clerk", model=model, tools=[pay]), f"Pay {handle}.")

    await hf.run(flow)
    assert seen == [500]


async def test_an_outcome_inside_an_object_keeps_its_value_and_its_facts():
    seen = []

    @dataclasses.dataclass
    class Report:
        outcome: Any

    @hf.source
    async def read() -> Invoice:
        return Invoice(cents=5)

    @hf.worker(tools=[read])
    async def report() -> Report:
        return Report(await hf.handoff(read))

    @hf.flow
    async def flow():
        inner = (await report()).outcome
        seen.append((inner.value.cents, [fact.source for fact in inner.evidence]))
        await hf.ask("Go on?")

    await across_a_park(flow)
    assert seen == [(500, ["read"])] * 2


PROGRAM = """
import asyncio, enum
from datetime import date
from typing import Annotated
from pydantic import AfterValidator, BaseModel
import handoffs as hf

class {unit}(enum.Enum):
    USD = "usd"

class {line}(BaseModel):
    cents: Annotated[int, AfterValidator(lambda it: it * 100)]
    unit: {unit} = {unit}.USD

class {bill}(BaseModel):
    lines: list[{line}]
    {fields}

@hf.source
async def read() -> {bill}:
    return {bill}(lines=[{{"cents": 5}}], due="2030-01-01")

@hf.flow
async def flow():
    bill = await read()
    await hf.ask("Go on?")
    print(bill.lines[0].cents, repr(bill.model_dump(exclude={{"lines"}})))

async def main():
    async with hf.Runtime() as runtime:
        for item in await runtime.inbox():
            await runtime.answer(item.id, "yes")
    try:
        await hf.run(flow, id="r")
    except hf.UsageError as error:
        print(error)

asyncio.run(main())
"""
FIRST = {"unit": "Unit", "line": "Line", "bill": "Bill", "fields": "due: str"}


@pytest.mark.parametrize(
    ("change", "printed"),
    [
        ({"unit": "Money", "line": "Item", "bill": "Invoice"}, "500 {'due': '2030-01-01'}"),
        ({"fields": "due: date; vat: int = 7"}, "500 {'due': datetime.date(2030, 1, 1), 'vat': 7}"),
        ({"fields": ""}, "500 {}"),
        ({"fields": "due: int"}, "due: Input should be a valid integer"),
        ({"fields": "due: str; vat: int"}, "vat: Field required"),
    ],
    ids=["renamed", "retyped and added", "removed", "no longer fits", "added and required"],
)
def test_a_class_that_changed_while_its_run_was_parked(programs, change, printed):
    programs.run(PROGRAM.format(**FIRST))
    assert printed in programs.run(PROGRAM.format(**FIRST | change))
