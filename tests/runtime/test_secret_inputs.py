"""A run whose input holds a secret, which the ledger cannot give back."""

import pytest
from pydantic import SecretStr

import handoffs as hf
from tests.support import answer_all


@hf.flow
async def sign_in(token: SecretStr):
    await hf.ask("Go on?")
    return len(token.get_secret_value())


async def test_the_runtime_that_started_it_continues_it_after_a_park():
    async with hf.Runtime() as runtime:
        id = await runtime.start(sign_in, SecretStr("open-sesame"))
        assert (await runtime.outcome(id)).status == "input_required"
        await answer_all()
        assert (await runtime.outcome(id)).value == 11


async def test_another_runtime_says_why_it_cannot_each_time_and_goes_on_once_given_it():
    await hf.run(sign_in, SecretStr("open-sesame"), id="r")
    await answer_all()
    async with hf.Runtime(flows=[sign_in]) as runtime:
        for _ in range(2):
            with pytest.raises(hf.UsageError, match="same arguments and the same id"):
                await runtime.outcome("r")
        await runtime.start(sign_in, SecretStr("open-sesame"), id="r")
        assert (await runtime.outcome("r")).value == 11
