"""A state validates what a patch changes, once."""

from datetime import datetime
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

import handoffs as hf
from handoffs.testing import ScriptedModel
from tests.core.kinds import NEW_YORK, picture
from tests.support import across_a_park, records

Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class Invoice(BaseModel):
    cents: int
    note: str = ""

    @model_validator(mode="after")
    def in_cents(self):
        self.cents *= 100
        return self


class Books(BaseModel):
    limit: Annotated[int, BeforeValidator(lambda text: text.lstrip("$"))]
    cents: Cents = 0
    paid: list[Cents] = []
    owed: dict[str, Cents] = {}
    invoices: list[Invoice] = []
    due: datetime | None = None


class CheckedBooks(Books):
    total: int = 0

    @model_validator(mode="after")
    def add_up(self):
        self.total = sum(self.paid)
        return self


@pytest.mark.parametrize("model", [Books, CheckedBooks])
async def test_each_value_is_validated_once_however_often_the_state_changes(model):
    seen, due = [], datetime(2030, 1, 1, tzinfo=NEW_YORK)

    @hf.flow
    async def flow():
        state = hf.State(model(limit="$9", cents=5))
        for n in (1, 2):
            patch = {
                "paid": [n, *state.paid],
                "owed": state.owed | {f"by {n}": n},
                "invoices": [*state.invoices, Invoice(cents=n), {"cents": n}],
            }
            assert (await state.apply(patch)).status == "completed"
        await state.apply({"due": due})
        seen.append(state.value)
        await hf.ask("Go on?")

    await across_a_park(flow)
    live, resumed = seen
    assert picture(live) == picture(resumed)
    assert (live.limit, live.cents, live.paid) == (9, 500, [200, 100])
    assert (live.owed, live.due.tzinfo) == ({"by 1": 100, "by 2": 200}, NEW_YORK)
    assert [it.model_dump(exclude_unset=True)["cents"] for it in live.invoices] == [100] * 2 + [
        200
    ] * 2
    assert getattr(live, "total", 300) == 300


async def test_a_model_validator_does_not_change_an_untouched_key_again():
    @hf.flow
    async def flow():
        state = hf.State(Invoice(cents=5))
        await state.apply({"note": "a"})
        first = state.cents, state.versions["cents"]
        await state.apply({"cents": 7})
        return first, state.cents

    assert (await hf.run(flow)).value == ((500, 0), 700)


class Till(BaseModel):
    cents: Cents = 0
    tags: Annotated[list[str], AfterValidator(lambda it: sorted(set(it)))] = []


async def test_a_patch_that_is_an_instance_of_the_model_has_been_validated():
    @hf.flow
    async def flow():
        state = hf.State(Till)
        await state.apply(Till(cents=5))
        await state.apply(state.value)
        return state.cents

    assert (await hf.run(flow)).value == 500


async def test_a_merge_gets_two_validated_values():
    @hf.flow
    async def flow():
        state = hf.State(Till, merge=lambda current, proposed: current + proposed)
        await state.apply({"cents": 5, "tags": ["b", "c"]}, 0)
        await state.apply({"cents": 2, "tags": ["b", "a"]}, 0)
        return state.cents, state.tags

    assert (await hf.run(flow)).value == (700, ["a", "b", "c"])


@pytest.mark.parametrize("by", ["a function", "an agent"])
async def test_a_result_that_lands_in_a_key_is_validated_once(by):
    def count(task: str) -> int:
        return 5

    agent = hf.Agent("count", model=ScriptedModel('{"answer": 5}'), output=Cents)
    task = hf.Task(agent if by == "an agent" else hf.worker(count), "Count.", into="cents")

    @hf.flow
    async def flow():
        return await hf.supervise(Till, plan=lambda state: [task], done=lambda state: state.cents)

    assert (await hf.run(flow)).value.cents == 500


async def test_a_patch_that_cannot_be_kept_is_rejected_with_the_fields_name():
    class Payee(BaseModel):
        iban: str = Field("", exclude=True)

    class Work(BaseModel):
        payee: Payee | None = None

    @hf.flow
    async def flow():
        return (await hf.State(Work).apply({"payee": Payee(iban="DE1")})).reason.message

    assert "`payee.iban`" in (await hf.run(flow)).value


async def test_a_model_derives_its_private_attributes_from_each_version():
    class Work(BaseModel):
        rows: list[int] = []
        _total: int = 0

        def model_post_init(self, context):
            self._total = sum(self.rows)

    @hf.flow
    async def flow():
        state, totals = hf.State(Work), []
        for rows in ([1, 2], [], [4]):
            await state.apply({"rows": rows})
            totals.append(state.value._total)
        return totals

    assert (await hf.run(flow)).value == [3, 0, 4]


async def test_a_growing_list_records_only_the_shapes_of_its_new_items(ledger):
    @hf.flow
    async def flow():
        state = hf.State(Books(limit="$9"))
        for n in range(60):
            added = Invoice(cents=n, **({"note": "odd"} if n % 2 else {}))
            await state.apply({"invoices": [*state.invoices, added]})

    await hf.run(flow)
    assert max(len(str(each["shapes"])) for each in records(ledger, "wrote")[10:]) < 100
