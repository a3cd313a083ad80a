"""The same job in each framework, on the leanest scripted model that its interface allows.

A job is `turns` replies of `width` tool calls each, and then a typed answer.
"""

import json
from typing import NamedTuple

import agents
import pydantic_ai
from agents.testing import assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import BaseModel
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage

import handoffs as hf
from handoffs.adapters import langchain, openai_agents
from handoffs.adapters import pydantic_ai as pydantic_ai_adapter

PROMPT = "How many are left?"
pydantic_ai.BANNER_ENABLED = False
agents.set_tracing_disabled(True)


class Stock(BaseModel):
    left: int


ANSWER = Stock(left=7)


async def stock(item: int) -> int:
    """How many of an item are left."""
    return 7


class Job(NamedTuple):
    turns: int
    width: int

    def calls(self, results: int) -> list[tuple[str, dict, str]]:
        """Name, arguments and id of each next call, after so many results."""
        items = range(results, results + self.width) if results < self.turns * self.width else ()
        return [("stock", {"item": item}, f"call-{item}") for item in items]


class PydanticModel(Model):
    model_name = system = "scripted"

    def __init__(self, job):
        super().__init__(profile={"context_window": None})
        self.job = job

    async def request(self, messages, model_settings, model_request_parameters):
        calls = self.job.calls(len(messages) // 2 * self.job.width) or [
            (model_request_parameters.output_tools[0].name, ANSWER.model_dump(), "answer")
        ]
        usage = RequestUsage(input_tokens=100, output_tokens=10)
        return ModelResponse([ToolCallPart(*each) for each in calls], usage=usage)


class LangChainModel(BaseChatModel):
    job: Job
    _llm_type = "scripted"

    def bind_tools(self, tools, **settings):
        return self

    def _generate(self, messages, stop=None, **settings):
        calls = self.job.calls(sum(each.type == "tool" for each in messages))
        calls = calls or [("Stock", ANSWER.model_dump(), "answer")]
        reply = AIMessage(
            "",
            tool_calls=[dict(zip(("name", "args", "id"), each, strict=True)) for each in calls],
            usage_metadata={"input_tokens": 100, "output_tokens": 10, "total_tokens": 110},
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, **settings):
        return self._generate(messages)


class OpenAIModel(agents.Model):
    def __init__(self, job):
        self.job = job

    async def get_response(self, system_instructions, input, *args, **kwargs):
        calls = self.job.calls(sum(each.get("type") == "function_call_output" for each in input))
        output = [function_call(name, json.dumps(given), call_id=id) for name, given, id in calls]
        usage = agents.Usage(requests=1, input_tokens=100, output_tokens=10, total_tokens=110)
        output = output or [assistant_message(ANSWER.model_dump_json())]
        return agents.ModelResponse(output, usage, None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


class PydanticAI:
    name, wrap = "Pydantic AI", pydantic_ai_adapter.wrap

    def agent(job):
        return pydantic_ai.Agent(PydanticModel(job), name="clerk", tools=[stock], output_type=Stock)

    async def run(agent):
        return (await agent.run(PROMPT)).output


class LangChain:
    name, wrap = "LangChain", langchain.wrap

    def agent(job):
        return create_agent(LangChainModel(job=job), [stock], response_format=Stock)

    async def run(agent):
        return (await agent.ainvoke({"messages": [("user", PROMPT)]}))["structured_response"]


class OpenAIAgents:
    name, wrap = "OpenAI Agents", openai_agents.wrap

    def agent(job):
        tools = [agents.function_tool(stock)]
        return agents.Agent("clerk", model=OpenAIModel(job), tools=tools, output_type=Stock)

    async def run(agent):
        return (await agents.Runner.run(agent, PROMPT, max_turns=None)).final_output


@hf.source(name="stock")
async def recorded_stock(item: int) -> int:
    """How many of an item are left."""
    return 7


def ours(job):
    return hf.Agent("clerk", model=PydanticModel(job), tools=[recorded_stock], output=Stock)
