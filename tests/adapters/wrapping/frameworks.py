"""One way to build the same agent in each framework, with its real client for any of four APIs.

Only the model is scripted: it is a server on loopback. Each framework is imported when it is
first used, so that a subprocess pays for one.
"""

import handoffs as hf
from tests.providers import KEY

# With no API named, a model has its agent's name, so that each agent can have its own script.
MODELS = {
    "chat": "gpt-4.1",
    "responses": "gpt-5.6-terra",
    "anthropic": "claude-haiku-4-5",
    "google": "gemini-3.8-flash",
}


class Framework:
    def __init__(self, url, api=None, model=None):
        self.api, self.model_name = api or "chat", model or MODELS.get(api)
        self.url = f"{url}/v1" if self.api in ("chat", "responses") else url

    def worker(self, *tools, output=None, instructions="Be brief.", **options):
        options.setdefault("delegates", ["helper"])  # as `delegating_to` names its tool
        return self.wrap(self.agent(*tools, output=output, instructions=instructions), **options)


class PydanticAI(Framework):
    def model(self, name):
        from pydantic_ai.models import infer_model
        from pydantic_ai.providers import infer_provider_class

        prefix = {"chat": "openai-chat", "responses": "openai"}.get(self.api, self.api)
        provider = infer_provider_class(prefix)(base_url=self.url, api_key=KEY)
        return infer_model(f"{prefix}:{self.model_name or name}", lambda _: provider)

    def agent(self, *tools, name="clerk", output=None, **more):
        from pydantic_ai import Agent

        return Agent(self.model(name), name=name, tools=tools, output_type=output or str, **more)

    def wrap(self, agent, **options):
        from handoffs.adapters.pydantic_ai import wrap

        return wrap(agent, **options)

    def delegating_to(self, child):
        async def helper(prompt: str) -> str:
            """Ask the helper."""
            return (await child.run(prompt)).output

        return helper

    async def run(self, agent, prompt):
        return (await agent.run(prompt)).output


class LangChain(Framework):
    def model(self, name, **settings):
        from langchain.chat_models import init_chat_model

        provider = {"anthropic": "anthropic", "google": "google_genai"}.get(self.api, "openai")
        if provider == "openai":
            settings.setdefault("use_responses_api", self.api == "responses")
        name = f"{provider}:{self.model_name or name}"
        return init_chat_model(name, base_url=self.url, api_key=KEY, **settings)

    def agent(self, *tools, name="clerk", output=None, instructions=None, **more):
        from langchain.agents import create_agent

        more |= {"name": name, "response_format": output, "system_prompt": instructions}
        return create_agent(self.model(name), tools, **more)

    def wrap(self, agent, **options):
        from handoffs.adapters.langchain import wrap

        return wrap(agent, **options)

    def delegating_to(self, child):
        def helper(prompt: str) -> str:
            """Ask the helper."""
            return child.invoke({"messages": [("user", prompt)]})["messages"][-1].content

        return helper

    async def run(self, agent, prompt):
        return (await agent.ainvoke({"messages": [("user", prompt)]}))["messages"][-1].content


class OpenAIAgents(Framework):
    def model(self, name):
        from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel
        from agents.tracing.processors import default_exporter
        from openai import AsyncOpenAI

        default_exporter().endpoint = self.url  # should a trace get out, it stays on loopback
        name = self.model_name or name
        if provider := {"anthropic": "anthropic", "google": "gemini"}.get(self.api):
            from agents.extensions.models.any_llm_model import AnyLLMModel

            return AnyLLMModel(f"{provider}/{name}", self.url, KEY, "chat_completions")
        kind = OpenAIChatCompletionsModel if self.api == "chat" else OpenAIResponsesModel
        return kind(name, AsyncOpenAI(base_url=self.url, api_key=KEY))

    def agent(self, *tools, name="clerk", output=None, **more):
        from agents import Agent, function_tool

        tools = [function_tool(each) if callable(each) else each for each in tools]
        return Agent(name, model=self.model(name), tools=tools, output_type=output, **more)

    def wrap(self, agent, **options):
        from handoffs.adapters.openai_agents import wrap

        return wrap(agent, **options)

    def delegating_to(self, child):
        from agents import Runner

        async def helper(prompt: str) -> str:
            """Ask the helper."""
            return (await Runner.run(child, prompt)).final_output

        return helper

    async def run(self, agent, prompt):
        from agents import RunConfig, Runner

        quiet = RunConfig(tracing_disabled=True)
        return (await Runner.run(agent, prompt, run_config=quiet)).final_output


class Ours(PydanticAI):
    def agent(self, *tools, name="clerk", output=None, **more):
        return hf.Agent(name, model=self.model(name), tools=tools, output=output or str, **more)

    def worker(self, *tools, **options):
        return self.agent(*tools, **options)

    def delegating_to(self, child):
        return child


ADAPTED = [PydanticAI, LangChain, OpenAIAgents]
