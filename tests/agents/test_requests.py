"""The real OpenAI, Anthropic and Google clients, against a scripted server on loopback."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

import handoffs as hf
from tests.agents.rates import counts
from tests.support import across_a_park, query

KEY = "key-of-no-known-shape"


class OpenAIChat:
    def model(url):
        return OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=url, api_key=KEY))

    def reply(text=None, call=None, cut=False):
        message = {"role": "assistant", "content": text}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            message["tool_calls"] = [{"id": call[0], "type": "function", "function": function}]
        return {
            "id": "r",
            "object": "chat.completion",
            "created": 1780000000,
            "model": "gpt-4o",
            "choices": [
                {"index": 0, "message": message, "finish_reason": "length" if cut else "stop"}
            ],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
        }


class OpenAIResponses:
    def model(url):
        return OpenAIResponsesModel("gpt-4o", provider=OpenAIProvider(base_url=url, api_key=KEY))

    def reply(text=None, call=None, cut=False):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "id": "m", "role": "assistant", "content": content}
        if call:
            item = {"type": "function_call", "call_id": call[0], "name": call[0]}
            item["arguments"] = json.dumps(call[1])
        return {
            "id": "r",
            "object": "response",
            "created_at": 1780000000,
            "model": "gpt-4o",
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [item],
            "usage": {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110},
        }


class Anthropic:
    def model(url):
        provider = AnthropicProvider(base_url=url, api_key=KEY)
        return AnthropicModel("claude-haiku-4-5", provider=provider, settings={"max_tokens": 1000})

    def reply(text=None, call=None, cut=False):
        block = {"type": "text", "text": text}
        if call:
            block = {"type": "tool_use", "id": call[0], "name": call[0], "input": call[1]}
        return {
            "id": "r",
            "type": "message",
            "role": "assistant",
            "model": "claude-haiku-4-5",
            "content": [block],
            "stop_reason": "max_tokens" if cut else "end_turn",
            "usage": {"input_tokens": 100, "output_tokens": 10},
        }


class Google:
    def model(url):
        return GoogleModel(
            "gemini-3.5-flash-lite", provider=GoogleProvider(base_url=url, api_key=KEY)
        )

    def reply(text=None, call=None, cut=False):
        part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": text}
        content = {"role": "model", "parts": [part]}
        return {
            "candidates": [{"content": content, "finishReason": "MAX_TOKENS" if cut else "STOP"}],
            "modelVersion": "gemini-3.5-flash-lite",
            "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10},
        }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.server.seen.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        reply = self.server.script.pop(0)
        status, headers = reply if isinstance(reply, tuple) else (200, {})
        error = {"error": {"code": status, "message": f"Not now, {KEY}."}}
        body = json.dumps(reply if status == 200 else error).encode()
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Content-Length": len(body), **headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.seen = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(params=[OpenAIChat, OpenAIResponses, Anthropic, Google])
def api(request):
    return request.param


async def test_a_conversation_with_tools_a_person_and_a_forced_answer(api, server):
    server.script += [
        api.reply(call=("counts", {"service": "pay", "window": "before"})),
        api.reply(call=("report_problem", {"kind": "needs_person", "detail": "Errors?"})),
        api.reply("There were ten."),
        api.reply(call=("final_answer", {"answer": 10})),
    ]
    agent = hf.Agent(
        "reader", model=api.model(server.url), instructions="Be exact.", tools=[counts], output=int
    )
    outcome = await across_a_park(agent, "How many?")

    assert (outcome.value, outcome.usage.tokens, len(server.seen)) == (10, 440, 4)
    assert outcome.usage.usd > 0
    assert all(words in server.seen[-1] for words in ("Be exact.", "requests", "answered: yes"))


async def test_a_rate_limit_is_hit_once_and_gives_its_retry_time(api, server):
    server.script.append((429, {"Retry-After": 7}))
    outcome = await hf.run(hf.Agent("writer", model=api.model(server.url)), "Go.")

    assert (outcome.status, outcome.reason.code) == ("failed", "rate_limited")
    assert (outcome.reason.retry_after, len(server.seen)) == (7, 1)


@pytest.mark.parametrize(("status", "code"), [(500, "unavailable"), (401, "wrong_use")])
async def test_an_error_is_hit_once_and_named_without_the_key(api, server, ledger, status, code):
    server.script.append((status, {}))
    outcome = await hf.run(hf.Agent("writer", model=api.model(server.url)), "Go.")

    assert (outcome.status, outcome.reason.code, len(server.seen)) == ("failed", code, 1)
    assert "Not now" in outcome.reason.message
    assert KEY not in repr(query(ledger, "SELECT body FROM records"))


async def test_when_every_fallback_fails_the_reason_keeps_each_cause(server):
    server.script += [(429, {"Retry-After": 7}), (500, {})]
    model = FallbackModel(OpenAIChat.model(server.url), Anthropic.model(server.url))
    outcome = await hf.run(hf.Agent("writer", model=model), "Go.")

    assert [reason.code for reason in outcome.reason.causes] == ["rate_limited", "unavailable"]
    assert (outcome.reason.retry_after, len(server.seen)) == (7, 2)
    assert KEY not in outcome.reason.message


async def test_a_cut_off_reply_fails_and_is_paid_for(api, server):
    server.script.append(api.reply("All is we", cut=True))
    outcome = await hf.run(hf.Agent("writer", model=api.model(server.url)), "Go.")

    assert (outcome.status, outcome.reason.code, outcome.usage.tokens) == ("failed", "cut_off", 110)


async def test_a_server_that_is_down_is_unavailable(api):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        model = api.model(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        outcome = await hf.run(hf.Agent("writer", model=model), "Go.")
    assert (outcome.status, outcome.reason.code) == ("failed", "unavailable")


def test_a_model_object_works_on_one_event_loop_after_another(api, server):
    server.script += [api.reply("one"), api.reply("two")]
    agent = hf.Agent("writer", model=api.model(server.url))
    assert [hf.run_sync(agent, "Go.").value for _ in range(2)] == ["one", "two"]


def test_a_named_model_works_on_one_event_loop_after_another(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.script += [OpenAIChat.reply(text) for text in "abc"]
    agent = hf.Agent("writer", model="openai-chat:gpt-4o")
    assert [hf.run_sync(agent, "Go.").value for _ in range(3)] == ["a", "b", "c"]


async def test_a_missing_key_is_one_message_and_no_request(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    outcome = await hf.run(hf.Agent("writer", model="anthropic:claude-haiku-4-5"), "Go.")

    assert (outcome.status, outcome.reason.code, server.seen) == ("failed", "wrong_use", [])
    assert outcome.reason.message.endswith("Set the `ANTHROPIC_API_KEY` environment variable.")
