"""OpenAI's Chat Completions API."""

from tests.providers.api import MIDWAY, Violation, id_of, new_id, pieces, text_of
from tests.providers.openai_shared import (
    CREATED,
    NAME,
    OpenAI,
    check_answer_format,
    check_function,
    check_max_tokens,
    check_not_empty,
    check_string,
    invalid,
)

MAX_TOOLS = 128
MAX_NAME_LENGTH = 64
MAX_CALL_ID_LENGTH = 40
FINISH_REASONS = {"cut_off": "length", "filtered": "content_filter"}
DONE = "[DONE]"


class Chat(OpenAI):
    name = "chat"
    path = r"/chat/completions(\?|$)"

    def read(self, request):
        body = request.body
        request.model, request.streamed = body["model"], bool(body.get("stream"))
        request.max_tokens = body.get(limit_field(body))
        request.tools = [each[each["type"]]["name"] for each in body.get("tools") or ()]
        for message in body["messages"]:
            request.add(message["role"], text_of(message.get("content")))
            request.call_ids += [each["id"] for each in message.get("tool_calls") or ()]

    def check(self, request, thinks):
        body = request.body
        check_max_tokens(request, limit_field(body), least=1)
        check_tools(request)
        if form := (body.get("response_format") or {}).get("json_schema"):
            check_answer_format(form, "response_format.json_schema")
        check_not_empty(body["messages"], "messages")
        for place, message in enumerate(body["messages"]):
            check_message(message, f"messages[{place}]")
        check_results(body["messages"])

    def reply(self, request, reply):
        message = {"role": "assistant", "content": reply.text, "refusal": None}
        if reply.ending == "refused":
            message |= {"content": None, "refusal": reply.text}
        if reply.calls:
            message["content"] = reply.text or None
            message["tool_calls"] = [
                {
                    "id": id_of(each, "call_"),
                    "type": "function",
                    "function": {"name": each.name, "arguments": each.arguments},
                }
                for each in reply.calls
            ]
        reason = FINISH_REASONS.get(reply.ending, "tool_calls" if reply.calls else "stop")
        usage = reply.usage
        return {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": CREATED,
            "model": request.model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": usage.input,
                "completion_tokens": usage.output,
                "total_tokens": usage.input + usage.output,
            },
        }

    def stream(self, request, reply):
        whole = self.reply(request, reply)
        [choice] = whole["choices"]
        head = whole | {"object": "chat.completion.chunk", "usage": None}

        def chunk(reason=None, **delta):
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

        message = choice["message"]
        yield chunk(role="assistant", content=None if message["content"] is None else "")
        for key in ("content", "refusal"):
            for piece in pieces(message[key] or ""):
                yield from (chunk(**{key: piece}), MIDWAY)
        for index, call in enumerate(message.get("tool_calls", ())):
            function = call["function"]
            opening = call | {"index": index, "function": function | {"arguments": ""}}
            yield chunk(tool_calls=[opening])
            for piece in pieces(function["arguments"]):
                yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
                yield MIDWAY
        yield chunk(choice["finish_reason"])
        if (request.body.get("stream_options") or {}).get("include_usage"):
            yield head | {"choices": [], "usage": whole["usage"]}
        yield DONE

    def frame(self, event):
        return f"data: {DONE}\n\n" if event == DONE else super().frame(event)


def limit_field(body):
    return "max_tokens" if body.get("max_completion_tokens") is None else "max_completion_tokens"


def check_tools(request):
    body = request.body
    tools = body.get("tools") or ()
    if len(tools) > MAX_TOOLS:
        raise invalid(
            "tools",
            "array_above_max_length",
            f"array too long. Expected an array with maximum length {MAX_TOOLS}, "
            f"but got an array with length {len(tools)} instead.",
        )
    for place, tool in enumerate(tools):
        if tool["type"] == "function":
            check_function(tool["function"], f"tools[{place}].function", MAX_NAME_LENGTH)
    for param in ("tool_choice", "parallel_tool_calls"):
        if body.get(param) is not None and not tools:
            why = f"'{param}' is only allowed when 'tools' are specified."
            raise Violation(f"Invalid value for '{param}': {why}", param=param)
    match body.get("tool_choice"):
        case {"function": {"name": name}} if name not in request.tools:
            why = f"no function named '{name}' was specified in the 'tools' parameter."
            raise Violation(f"Invalid value for 'tool_choice': {why}", param="tool_choice")


def check_message(message, param):
    calls = message.get("tool_calls")
    check_not_empty(calls, f"{param}.tool_calls")
    if message.get("content") is None and not calls and not message.get("refusal"):
        why = "Invalid value for 'content': expected a string, got null."
        raise Violation(why, param=f"{param}.content")
    for place, call in enumerate(calls or ()):
        where = f"{param}.tool_calls[{place}]"
        if call["id"] != "":  # this API is not known to refuse an empty one
            check_string(call["id"], f"{where}.id", MAX_CALL_ID_LENGTH)
        if call["type"] == "function":
            check_string(call["function"]["name"], f"{where}.function.name", MAX_NAME_LENGTH, NAME)


def check_results(messages):
    """Each call has one result, among the tool messages that directly follow it."""
    called, answered = [], []
    for message in [*messages, {"role": "end"}]:
        if message["role"] == "tool":
            call_id = message["tool_call_id"]
            if call_id not in called:
                raise Violation(
                    "Invalid parameter: messages with role 'tool' must be a response to a "
                    "preceeding message with 'tool_calls'.",
                    param="messages",
                )
            if call_id in answered:
                why = f"Invalid parameter: Duplicate value for 'tool_call_id' of '{call_id}'."
                raise Violation(why, param="messages")
            answered.append(call_id)
            continue
        if missing := [each for each in called if each not in answered]:
            raise Violation(
                "An assistant message with 'tool_calls' must be followed by tool messages "
                "responding to each 'tool_call_id'. The following tool_call_ids did not have "
                f"response messages: {', '.join(missing)}",
                param="messages",
            )
        called, answered = [each["id"] for each in message.get("tool_calls") or ()], []
