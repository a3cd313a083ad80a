"""Other providers' replies through LangChain, in the shapes that its packages give them.

The model is scripted.
"""

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from pydantic import SecretStr

import handoffs as hf
from handoffs.adapters.langchain import wrap


class Claude(GenericFakeChatModel):
    anthropic_api_key: SecretStr = SecretStr("key-of-no-known-shape")

    def _get_ls_params(self, **_):
        return {"ls_provider": "anthropic", "ls_model_name": "claude-sonnet-4-5"}


def asked(replies):
    return hf.run(wrap(create_agent(Claude(messages=iter(replies)))), "Hello.")


@pytest.mark.parametrize(
    ("told", "code"),
    [
        ({"stop_reason": "end_turn"}, "ok"),
        ({"finish_reason": "STOP", "prompt_feedback": {"block_reason": 0}}, "ok"),
        ({"stop_reason": "refusal"}, "content_filter"),
        ({"stop_reason": "model_context_window_exceeded"}, "cut_off"),
        ({"finish_reason": "SAFETY"}, "content_filter"),
        ({"finish_reason": "MALFORMED_FUNCTION_CALL"}, "malformed_call"),
        ({"prompt_feedback": {"block_reason": "SAFETY"}}, "content_filter"),
    ],
)
async def test_only_a_whole_reply_completes(told, code):
    assert (await asked([AIMessage("Half", response_metadata=told)] * 3)).reason.code == code


@pytest.mark.parametrize(
    ("kind", "times"), [("cache_creation", 1.25), ("ephemeral_1h_input_tokens", 2)]
)
async def test_writing_to_the_cache_costs_more(kind, times):
    async def usd(details):
        used = {"input_tokens": 1000, "output_tokens": 0, "total_tokens": 1000}
        reply = AIMessage("Hi", usage_metadata=used | {"input_token_details": details})
        return (await asked([reply])).usage.usd

    assert await usd({kind: 1000}) == pytest.approx(times * await usd({})) != 0


async def test_a_status_beneath_an_error_counts_and_the_key_stays_out(quick_retries):
    def fail(_):
        beneath = Exception("Slow down, key-of-no-known-shape. Please retry in 0.02s.")
        beneath.status_code = 429
        raise ValueError("Error calling the model") from beneath

    outcome = await asked(map(fail, range(6)))
    reason = outcome.reason
    assert (reason.code, reason.retry_after, outcome.usage.usd) == ("rate_limited", 0.02, 0)
    assert "Slow down, <secret>" in reason.message
