"""The scripted provider answers the real clients, and refuses what the real APIs refuse."""

import contextlib
import threading

import anthropic
import openai
import pytest
from google import genai

from tests.providers import KEY, Drop, Error, Provider, Slow, call

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
HELLO = {"role": "user", "content": "Hello."}
CACHED = {"type": "ephemeral"}
REFUSALS = (openai.APIError, anthropic.APIError, genai.errors.APIError)


class Client:
    """One API's SDK, and how that API writes a tool, a conversation and a call's result."""

    hello = HELLO

    def ask(self, *history, name="look_up", schema=SCHEMA, **options):
        """The model's turn, as it goes back into the history."""
        return self.send([self.hello, *history], self.tool(name, schema), **options)


class Chat(Client):
    def __init__(self, url):
        self.sdk = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)

    def tool(self, name, schema):
        return {"type": "function", "function": {"name": name, "parameters": schema}}

    def send(self, history, tool, **options):
        options = {"model": "gpt-4o", "messages": history, "tools": [tool]} | options
        return [self.sdk.chat.completions.create(**options).choices[0].message.to_dict()]

    def stream(self):
        for chunk in self.sdk.chat.completions.create(model="m", messages=[HELLO], stream=True):
            yield chunk.choices[0].delta.content

    def result(self, call_id):
        return {"role": "tool", "tool_call_id": call_id, "content": "Shipped."}


class Responses(Chat):
    def tool(self, name, schema):
        return {"type": "function", "name": name, "parameters": schema}

    def send(self, history, tool, **options):
        options = {"model": "gpt-5.4", "input": history, "tools": [tool]} | options
        return [each.to_dict() for each in self.sdk.responses.create(**options).output]

    def stream(self):
        with self.sdk.responses.stream(model="m", input="Hello.") as events:
            yield from (each.delta for each in events if each.type == "response.output_text.delta")

    def result(self, call_id):
        return {"type": "function_call_output", "call_id": call_id, "output": "Shipped."}


class Anthropic(Client):
    def __init__(self, url):
        self.sdk = anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0, timeout=30)

    def tool(self, name, schema):
        return {"name": name, "input_schema": schema}

    def send(self, history, tool, **options):
        options = {"model": "claude-sonnet-4-6", "max_tokens": 2000, "tools": [tool]} | options
        reply = self.sdk.messages.create(messages=history, **options)
        self.usage = reply.usage
        return [{"role": "assistant", "content": reply.to_dict()["content"]}]

    def stream(self):
        with self.sdk.messages.stream(model="m", max_tokens=100, messages=[HELLO]) as events:
            yield from events.text_stream

    def result(self, call_id):
        result = {"type": "tool_result", "tool_use_id": call_id, "content": "Shipped."}
        return {"role": "user", "content": [result]}


class Google(Client):
    hello = genai.types.UserContent("Hello.")

    def __init__(self, url):
        self.sdk = genai.Client(api_key=KEY, vertexai=False, http_options={"base_url": url})

    def tool(self, name, schema):
        return {"function_declarations": [{"name": name, "parameters_json_schema": schema}]}

    def send(self, history, tool, **options):
        reply = self.sdk.models.generate_content(
            model="gemini-3.5-flash", contents=history, config={"tools": [tool]} | options
        )
        return [reply.candidates[0].content]

    def stream(self):
        for chunk in self.sdk.models.generate_content_stream(model="m", contents="Hello."):
            yield chunk.text

    def result(self, call_id):
        result = {"id": call_id, "name": "look_up", "response": {"output": "Shipped."}}
        return {"role": "user", "parts": [{"function_response": result}]}


@pytest.fixture
def provider():
    with contextlib.closing(Provider()) as provider:
        provider.script(call("look_up", order=7)._replace(id="call_7"), "It has shipped.")
        yield provider


@pytest.fixture(params=[Chat, Responses, Anthropic, Google])
def client(request, provider):
    client = request.param(provider.url)
    yield client
    client.sdk.close()


def only(*clients):
    return pytest.mark.parametrize("client", clients, indirect=True)


@contextlib.contextmanager
def refused(provider, words=""):
    with pytest.raises(REFUSALS, match="400"):
        yield
    assert words in provider.requests[-1].violation


@pytest.mark.parametrize("thinks", [False, True])
def test_a_call_and_its_result_lead_to_the_next_turn(provider, client, thinks):
    provider.thinks = thinks
    answer = client.ask(*client.ask(), client.result("call_7"))
    assert "It has shipped." in str(answer)
    last = provider.requests[-1]
    assert last.messages == [("user", "Hello."), ("assistant", ""), ("tool", "Shipped.")]
    assert (last.tools, last.call_ids, provider.told()) == (["look_up"], ["call_7"], ["Shipped."])


def test_a_stream_arrives_in_pieces(provider, client):
    go_on = threading.Event()
    provider.play(Slow("One two six.", until=go_on))
    pieces = filter(None, client.stream())
    assert next(pieces) == "One "
    go_on.set()
    assert list(pieces) == ["two ", "six."]


@only(Chat, Anthropic, Google)
def test_a_stream_can_fail_after_some_text(provider, client):
    provider.play(Error("overloaded", where="stream"))
    pieces = filter(None, client.stream())
    assert next(pieces)
    with pytest.raises(REFUSALS, match=r"(?i)overloaded"):
        next(pieces)


@only(Chat)
def test_closing_the_provider_ends_a_slow_reply(provider, client):
    provider.play(Slow("Never.", until=threading.Event()))
    pieces = filter(None, client.stream())
    next(pieces)
    provider.close()
    with pytest.raises(openai.APIConnectionError):
        next(pieces)


@only(Chat)
def test_only_an_accepted_request_uses_an_entry(provider, client):
    provider.play(Drop())
    with refused(provider):
        client.ask(name="look up")
    with pytest.raises(openai.APIConnectionError):
        client.ask()
    with pytest.raises(openai.BadRequestError, match="run out"):
        client.ask()
    assert len(provider.violations) == 1


def test_calls_and_results_have_to_pair_up(provider, client):
    turn = client.ask()
    with refused(provider):
        client.ask(*turn, client.hello)
    with refused(provider):
        client.ask(client.result("call_7"))


def test_a_tool_needs_a_plain_name_and_an_object_for_its_arguments(provider, client):
    with refused(provider, "name"):
        client.ask(name="look up")
    with refused(provider, "type"):
        client.ask(schema={"type": "string"})


THINKING = {"type": "enabled", "budget_tokens": 1024}
OPEN_FORMAT = {"type": "json_schema", "name": "answer", "strict": True, "schema": SCHEMA}


@pytest.mark.parametrize(
    ("client", "options", "words"),
    [
        (Chat, {"model": "gpt-4-turbo", "max_tokens": 4097}, "at most 4096"),
        (Chat, {"schema": SCHEMA | {"anyOf": []}}, "at the top level"),
        (Chat, {"schema": SCHEMA | {"properties": {"all": {"type": "array"}}}}, "missing items"),
        (Responses, {"max_output_tokens": 15}, ">= 16"),
        (Responses, {"text": {"format": OPEN_FORMAT}}, "additionalProperties"),
        (Responses, {"tool_choice": {"type": "function", "name": "other"}}, "not found"),
        (Anthropic, {"max_tokens": 128001}, "> 128000"),
        (Anthropic, {"system": " "}, "non-whitespace"),
        (Anthropic, {"thinking": THINKING, "max_tokens": 1024}, "budget_tokens"),
        (Anthropic, {"thinking": THINKING, "tool_choice": {"type": "any"}}, "forces tool use"),
        (Anthropic, {"system": [{"type": "text", "text": "A", "cache_control": CACHED}] * 5}, "4"),
        (Google, {"http_options": {"timeout": 9000}}, "deadline 9s"),
    ],
    indirect=["client"],
)
def test_a_setting_out_of_bounds_is_refused(provider, client, options, words):
    with refused(provider, words):
        client.ask(**options)


@only(Responses, Anthropic, Google)
def test_reasoning_has_to_come_back(provider, client):
    provider.thinks = True
    options = {"thinking": THINKING} if isinstance(client, Anthropic) else {}
    turn = client.ask(**options)
    match client:
        case Responses():
            del turn[0]
        case Anthropic():
            del turn[0]["content"][0]
        case Google():
            turn[0].parts[0].thought_signature = None
    with refused(provider):
        client.ask(*turn, client.result("call_7"), **options)


@only(Anthropic)
def test_newer_claude_models_bind_thinking_to_what_came_before(provider, client):
    provider.thinks = True
    history = [*client.ask(model="claude-opus-5-5"), client.result("call_7")]
    client.ask(*history, model="claude-opus-5-5")
    client.ask(*history, model="claude-opus-5", system="Changed.")
    with refused(provider, "bound to a different conversation"):
        client.ask(*history, model="claude-opus-5-5", system="Changed.")


@only(Anthropic)
def test_a_prompt_is_read_from_the_cache_as_far_as_it_is_unchanged(provider, client):
    provider.counts_tokens = True
    system = [{"type": "text", "text": "Be brief. " * 500, "cache_control": CACHED}]

    def read_and_written(*history, system=system, **options):
        client.ask(*history, system=system, cache_control=CACHED, **options)
        return client.usage.cache_read_input_tokens, client.usage.cache_creation_input_tokens

    read, whole = read_and_written()
    assert read == 0
    assert read_and_written() == (whole, 0)
    assert provider.billed_input == pytest.approx(1.35 * whole)
    up_to_messages, _ = read_and_written(tool_choice={"type": "any"})
    assert 0 < up_to_messages < whole
    assert read_and_written(*[HELLO] * 20)[0] == up_to_messages
    assert read_and_written(*[HELLO] * 19)[0] == whole
    assert read_and_written(name="other")[0] == 0
    assert read_and_written(system="Too short to cache.") == (0, 0)
