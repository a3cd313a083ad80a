"""What spans say, and what they keep to themselves. The model is scripted."""

import json

import pytest
from opentelemetry.trace import SpanKind, StatusCode
from pydantic import SecretStr

import handoffs as hf
from handoffs.runtime.tracing.conventions import CONTENT_SWITCH
from handoffs.testing import ScriptedModel, tool_call

SECRET, KEY = "hunter2hunter2", "sk-0123456789abcdefghij"


@hf.source
async def balance(account: str) -> str:
    if account == "private-missing":
        raise ValueError(f"no private-missing, by {SECRET}")
    return f"private-balance, by {KEY}"


@hf.effect(key=lambda account: account)
async def freeze(account: str) -> None:
    pass


@hf.flow
async def audit(password: SecretStr) -> None:
    script = tool_call(balance, account="private-account"), "private-answer"
    model = ScriptedModel(*script, name="small")
    await hf.handoff(hf.Agent("clerk", model=model, tools=[balance], price=(1, 2)), "private-task")
    liar = hf.Agent("liar", model=ScriptedModel("a lie"), checks=[lambda _: False], repairs=0)
    await hf.handoff(liar, "Go.")
    await hf.handoff(balance, "private-missing")
    await freeze("private-account")


async def audited(spans):
    outcome = await hf.run(audit, SecretStr(SECRET), id="r")
    return outcome, "".join(span.to_json() for span in spans())


async def test_spans_follow_the_conventions_and_hold_no_content(spans):
    outcome, everything = await audited(spans)
    assert "private" not in everything and SECRET not in everything
    assert [span.name for span in spans()] == [
        *("chat small", "execute_tool balance", "chat small", "invoke_agent clerk"),
        *("chat scripted", "invoke_agent liar", "execute_tool balance", "execute_tool freeze"),
        "invoke_workflow audit",
    ]
    chat, read, _, clerk, _, liar, failed, write, run = spans()
    assert (chat.kind, chat.attributes["gen_ai.request.model"]) == (SpanKind.CLIENT, "small")
    for name in ("input_tokens", "output_tokens"):
        total = sum(span.attributes.get(f"gen_ai.usage.{name}", 0) for span in spans())
        assert total == getattr(outcome.usage, name)
    assert read.attributes["gen_ai.tool.name"] == "balance"
    assert clerk.attributes["gen_ai.agent.name"] == "clerk"
    assert run.attributes["handoffs.step"] == outcome.id
    assert write.attributes["handoffs.effect.id"] == outcome.effects[0].id
    assert (liar.status.status_code, liar.attributes["handoffs.status"]) == (
        StatusCode.ERROR,
        "rejected",
    )
    assert (failed.attributes["error.type"], failed.status.description) == ("crashed", None)


@pytest.mark.parametrize("switch", ["true", "SPAN_ONLY"])
async def test_content_comes_when_asked_for_but_no_secret_or_rejected_text(
    spans, monkeypatch, switch
):
    monkeypatch.setenv(CONTENT_SWITCH, switch)
    _, everything = await audited(spans)
    assert not any(text in everything for text in (SECRET, KEY, "a lie"))
    _, read, _, clerk, _, _, failed, *_ = spans()
    assert json.loads(read.attributes["gen_ai.tool.call.arguments"])["account"] == "private-account"
    assert "private-balance" in read.attributes["gen_ai.tool.call.result"]
    [answer] = json.loads(clerk.attributes["gen_ai.output.messages"])
    assert "private-answer" in answer["parts"][0]["content"]
    assert "private-task" in clerk.attributes["gen_ai.input.messages"]
    assert "no private-missing" in failed.status.description
