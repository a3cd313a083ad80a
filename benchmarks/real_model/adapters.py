"""Run each wrapped framework once on a real model.

    python -m benchmarks.real_model.adapters --base-url http://127.0.0.1:8080/v1 --model NAME

Each agent must make one write, which waits for approval. The exit code is 1 unless each agent
completed, with exactly one write, made after its approval.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

import handoffs as hf
from benchmarks.real_model.endpoint import parser_for

TASK = "Restart the service named checkout."
MAX_TOKENS = 120

restarted: list[str] = []


@hf.effect(approval=True)
async def restart(service: str) -> str:
    """Restart a service."""
    restarted.append(service)
    return f"{service} was restarted."


def pydantic_ai(model: str, **endpoint: str):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from handoffs.adapters.pydantic_ai import wrap

    chat = OpenAIChatModel(model, provider=OpenAIProvider(**endpoint))
    settings = {"temperature": 0, "max_tokens": MAX_TOKENS}
    return wrap(Agent(chat, tools=[restart], model_settings=settings), max_turns=4)


def langchain(model: str, **endpoint: str):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from handoffs.adapters.langchain import wrap

    chat = ChatOpenAI(model=model, temperature=0, max_tokens=MAX_TOKENS, **endpoint)
    return wrap(create_agent(chat, [restart]), max_turns=4)


def openai_agents(model: str, **endpoint: str):
    from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, function_tool
    from openai import AsyncOpenAI

    from handoffs.adapters.openai_agents import wrap

    chat = OpenAIChatCompletionsModel(model, AsyncOpenAI(**endpoint))
    settings = ModelSettings(temperature=0, max_tokens=MAX_TOKENS)
    agent = Agent("agent", model=chat, tools=[function_tool(restart)], model_settings=settings)
    return wrap(agent, max_turns=4)


async def trial(name: str, worker, ledger: Path) -> bool:
    restarted.clear()
    began = time.monotonic()
    first = await hf.run(worker, TASK, id=name, ledger=ledger)
    early = len(restarted)
    async with hf.Runtime(ledger) as runtime:
        for item in await runtime.inbox():
            await runtime.approve(item.id)
    last = await hf.run(worker, TASK, id=name, ledger=ledger)
    print(
        f"{name}: {first.status} with {early} writes, then {last.status} ({last.reason.code}) "
        f"with {restarted}; {last.usage.model_calls} model calls, {last.usage.tokens} tokens, "
        f"{time.monotonic() - began:.0f} s",
        flush=True,
    )
    return (early, len(restarted)) == (0, 1) and last.status == "completed"


async def main(given: argparse.Namespace) -> int:
    endpoint = {"base_url": given.base_url, "api_key": os.environ.get("OPENAI_API_KEY", "none")}
    with tempfile.TemporaryDirectory() as folder:
        passed = [
            await trial(make.__name__, make(given.model, **endpoint), Path(folder) / make.__name__)
            for make in (pydantic_ai, langchain, openai_agents)
            if given.only in (None, make.__name__)
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    parser = parser_for("benchmarks.real_model.adapters", __doc__)
    parser.add_argument("--only", choices=["pydantic_ai", "langchain", "openai_agents"])
    sys.exit(asyncio.run(main(parser.parse_args())))
