"""One way to build the same agent in each framework, with its real OpenAI client.

Only the model is scripted: it is a server on loopback. Each framework is imported when it is
first used, so that a subprocess pays for one.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import handoffs as hf

KEY = "key-of-no-known-shape"


def call(tool, /, **arguments):
    return {"name": tool, "arguments": json.dumps(arguments)}


class Raw(NamedTuple):
    """A status, and what replaces parts of the usual body, of its choice and of its headers."""

    status: int = 200
    body: dict = {}  # noqa: RUF012
    choice: dict = {}  # noqa: RUF012
    headers: dict = {}  # noqa: RUF012


class Provider:
    """`scripts[model]` has an entry for each turn: text, a `call`, a list of calls, a typed answer,
    an HTTP status, a `Raw`, or a function of the request that returns one of these."""

    def __init__(self):
        self.scripts, self.requests = {}, []
        self.is_cut_off = False
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, body, headers = provider._answer(request)
                data = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def script(self, *entries, model="clerk"):
        self.scripts[model] = entries

    def told(self):
        """The tool results in the last request."""
        return [each["content"] for each in self.requests[-1]["messages"] if each["role"] == "tool"]

    def _answer(self, request):
        self.requests.append(request)
        turn = sum(each["role"] == "assistant" for each in request["messages"])
        script = self.scripts[request["model"]]
        entry = script[min(turn, len(script) - 1)]
        entry = entry(request) if callable(entry) else entry
        if isinstance(entry, int):
            return entry, {"error": {"message": f"Not now, {KEY}."}}, {}
        raw, entry = (entry, "Half") if isinstance(entry, Raw) else (Raw(), entry)
        limit = request.get("max_tokens") or request.get("max_completion_tokens")
        said = limit if self.is_cut_off else 10
        body = {
            "id": f"reply-{len(self.requests)}",
            "object": "chat.completion",
            "created": 1780000000,
            "model": request["model"],
            "choices": [
                {
                    "index": 0,
                    "message": self._message(entry, request),
                    "finish_reason": "length" if self.is_cut_off else "stop",
                }
                | raw.choice
            ],
            "usage": {"prompt_tokens": 100, "completion_tokens": said, "total_tokens": 100 + said},
        }
        return raw.status, body | raw.body, raw.headers

    def _message(self, entry, request):
        if hasattr(entry, "model_dump_json"):
            names = [each["function"]["name"] for each in request.get("tools", ())]
            forms = [it for it in names if it.startswith("final_") or it == type(entry).__name__]
            entry = call(forms[0], **entry.model_dump()) if forms else entry.model_dump_json()
        if isinstance(entry, str):
            return {"role": "assistant", "content": entry}
        calls = [
            {"id": f"call-{len(self.requests)}-{place}", "type": "function", "function": each}
            for place, each in enumerate(entry if isinstance(entry, list) else [entry])
        ]
        return {"role": "assistant", "content": None, "tool_calls": calls}


class Framework:
    def __init__(self, url):
        self.url = url

    def worker(self, *tools, output=None, instructions="Be brief.", **options):
        return self.wrap(self.agent(*tools, output=output, instructions=instructions), **options)


class PydanticAI(Framework):
    def model(self, name):
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        return OpenAIChatModel(name, provider=OpenAIProvider(base_url=self.url, api_key=KEY))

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
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model=name, base_url=self.url, api_key=KEY, **settings)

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
        from agents import OpenAIChatCompletionsModel
        from agents.tracing.processors import default_exporter
        from openai import AsyncOpenAI

        default_exporter().endpoint = self.url  # should a trace get out, it stays on loopback
        return OpenAIChatCompletionsModel(name, AsyncOpenAI(base_url=self.url, api_key=KEY))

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
