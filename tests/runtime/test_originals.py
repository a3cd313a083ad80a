"""A function that is called again gets its inputs as they were, whatever it did to them."""

import dataclasses

import pytest
from pydantic import BaseModel, SecretStr

import handoffs as hf


class Model(BaseModel):
    amount: int


@dataclasses.dataclass
class Record:
    amount: int
    token: SecretStr | None = None


def fields(payment):
    return payment if isinstance(payment, dict) else vars(payment)


PAYMENTS = pytest.mark.parametrize(
    "make",
    [dict, Model, Record, lambda amount: Record(amount, SecretStr("open-sesame"))],
    ids=["dict", "model", "dataclass", "with a secret"],
)


@PAYMENTS
@pytest.mark.parametrize("how", ["retry", "resend", "ruled out", "worker"])
async def test_a_second_try_does_not_convert_an_amount_twice(make, how):
    seen, looked_for = [], []

    async def pay(payment) -> None:
        fields(payment)["amount"] *= 100
        seen.append(fields(payment)["amount"])
        if len(seen) == 1:
            raise hf.NotApplied("busy") if how == "retry" else ConnectionError

    async def find(payment):
        looked_for.append(fields(payment)["amount"])
        return len(seen) > 1

    if how == "worker":
        target = hf.worker(retries=1)(pay)
    else:
        target = hf.effect(retries=int(how == "retry"), idempotent=how == "resend", settle=0.01)(
            pay
        )
    if how == "ruled out":
        target.read_back(find)

    @hf.flow
    async def checkout():
        await target(make(amount=5))

    assert ((await hf.run(checkout)).status, seen) == ("completed", [500, 500])
    assert set(looked_for) == ({5} if how == "ruled out" else set())


async def test_a_run_with_a_secret_in_its_input_resumes_with_that_input():
    granted = []

    @hf.flow
    async def grant(roles: list[str], token: SecretStr):
        while roles:
            if await hf.ask(f"Grant {(role := roles.pop())}?", bool):
                granted.append(role)

    async with hf.Runtime() as runtime:
        run = await runtime.start(grant, ["admin"], SecretStr("open-sesame"))
        await runtime.outcome(run)
        await runtime.answer((await runtime.inbox())[0].id, True)
        assert ((await runtime.outcome(run)).status, granted) == ("completed", ["admin"])
