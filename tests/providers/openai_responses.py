"""OpenAI's Responses API."""

from tests.providers.api import (
    MIDWAY,
    THOUGHT,
    Violation,
    digest,
    first_repeat,
    id_of,
    new_id,
    pieces,
    text_of,
)
from tests.providers.entries import Call
from tests.providers.openai_shared import (
    CREATED,
    ERRORS,
    NAME,
    OpenAI,
    check_answer_format,
    check_function,
    check_max_tokens,
    check_string,
)

MIN_OUTPUT_TOKENS = 16
MAX_NAME_LENGTH = 128
MAX_ID_LENGTH = 64
ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
INCOMPLETE = {"cut_off": "max_output_tokens", "filtered": "content_filter"}
TOO_LONG = (
    "Your input exceeds the context window of this model. Please adjust your input and try again."
)


class Responses(OpenAI):
    name = "responses"
    path = r"/responses(\?|$)"
    errors = ERRORS | {"context": (*ERRORS["context"][:-1], TOO_LONG)}

    def __init__(self):
        self._conversations = {}  # the items up to the end of each stored response, by its id
        self._reasoning_before = {}  # the id of a stored item: the id of the reasoning it follows

    def read(self, request):
        body = request.body
        request.model, request.streamed = body["model"], bool(body.get("stream"))
        request.max_tokens = body.get("max_output_tokens")
        request.tools = [each.get("name", each["type"]) for each in body.get("tools") or ()]
        request.add("system", body.get("instructions"))
        for item in self._conversation(body):
            if item["type"] == "function_call":
                request.call_ids.append(item["call_id"])
            if item["type"] == "function_call_output":
                request.add("tool", text_of(item["output"]))
            elif is_from_model(item):
                # The model's items in a row are one turn.
                goes_on = request.messages and request.messages[-1][0] == "assistant"
                so_far = request.messages.pop()[1] if goes_on else ""
                request.add("assistant", so_far + text_of(item.get("content")))
            elif item["type"] == "message":
                request.add(item["role"], text_of(item["content"]))

    def _conversation(self, body):
        previous = body.get("previous_response_id")
        if previous and previous not in self._conversations:
            raise Violation(
                f"Previous response with id '{previous}' not found.",
                param="previous_response_id",
                code="previous_response_not_found",
            )
        return self._conversations.get(previous, []) + input_items(body)

    def check(self, request, thinks):
        body = request.body
        check_max_tokens(request, "max_output_tokens", MIN_OUTPUT_TOKENS)
        check_tools(request)
        form = (body.get("text") or {}).get("format") or {}
        if form.get("type") == "json_schema":
            check_answer_format(form, "text.format")
        for place, item in enumerate(input_items(body)):
            check_item(item, f"input[{place}]")
        items = self._conversation(body)
        if repeat := first_repeat([each["id"] for each in items if each.get("id")]):
            raise Violation(f"Duplicate item found with id {repeat}.", param="input")
        check_results(items)
        if thinks:
            self._check_reasoning(items, is_stored=body.get("store") is not False)

    def _check_reasoning(self, items, is_stored):
        ids = {each.get("id") for each in items}
        for item, following in zip(items, [*items[1:], None], strict=False):
            item_id = item.get("id")
            lacks = f"Item '{item_id}' of type '{item['type']}' was provided without its required"
            if (needed := self._reasoning_before.get(item_id)) and needed not in ids:
                raise Violation(f"{lacks} 'reasoning' item: '{needed}'.", param="input")
            if item["type"] != "reasoning":
                continue
            content = item.get("encrypted_content")
            if content and content != digest(item_id):
                why = f"The encrypted content for item {item_id} could not be verified."
                raise Violation(why, code="invalid_encrypted_content")
            if not content and not is_stored:
                why = "Items are not persisted when `store` is set to false."
                raise Violation(f"Item with id '{item_id}' not found. {why}", param="input")
            # The item that follows is known by its id, unless nothing was stored.
            if is_stored and not (following and is_from_model(following) and following.get("id")):
                raise Violation(f"{lacks} following item.", param="input")

    def reply(self, request, reply):
        output = [output_item(each, reply.ending) for each in reply.parts]
        if reply.thinks:
            output.insert(0, reasoning_item())
        usage = reply.usage
        reason = INCOMPLETE.get(reply.ending)
        whole = started(request) | {
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "usage": {
                "input_tokens": usage.input,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.input + usage.output,
            },
        }
        if request.body.get("store") is not False:
            self._conversations[whole["id"]] = self._conversation(request.body) + output
            if reply.thinks:
                self._reasoning_before[output[1]["id"]] = output[0]["id"]
        return whole

    def stream(self, request, reply):
        whole = self.reply(request, reply)
        start = started(request) | {"id": whole["id"]}
        events = [event("created", response=start), event("in_progress", response=start)]
        for index, item in enumerate(whole["output"]):
            events += item_events(item, index)
        return numbered([*events, event(whole["status"], response=whole)])

    def error_in_body(self, request, error):
        error = error["error"]
        failure = {"code": error["code"] or error["type"], "message": error["message"]}
        return started(request) | {"status": "failed", "error": failure}

    def error_in_stream(self, request, error, sent):
        events = sent or [event("created", response=started(request))]
        failed = self.error_in_body(request, error) | {"id": events[0]["response"]["id"]}
        return list(numbered([*events, event("failed", response=failed)]))[len(sent) :]


def input_items(body):
    given = body.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return [{"type": "message"} | each for each in items]


def is_from_model(item):
    return item["type"] in ("reasoning", "function_call") or item.get("role") == "assistant"


def check_tools(request):
    for place, tool in enumerate(request.body.get("tools") or ()):
        if tool["type"] == "function":
            check_function(tool, f"tools[{place}]", MAX_NAME_LENGTH)
    match request.body.get("tool_choice"):
        case {"type": "function", "name": name} if name not in request.tools:
            why = f"Tool choice '{name}' not found in 'tools' parameter."
            raise Violation(why, param="tool_choice")
        case "required" if not request.tools:
            why = "Tool choice 'required' must be specified with 'tools' parameter."
            raise Violation(why, param="tool_choice")


def check_item(item, param):
    if (item_id := item.get("id")) is not None:
        check_string(item_id, f"{param}.id", MAX_ID_LENGTH)
        if not item_id.startswith(prefix := ID_PREFIXES.get(item["type"], "")):
            why = f"Invalid '{param}.id': '{item_id}'. Expected an ID that begins with '{prefix}'."
            raise Violation(why, param=f"{param}.id", code="invalid_value")
    if item["type"] in ("function_call", "function_call_output"):
        check_string(item["call_id"], f"{param}.call_id", MAX_ID_LENGTH)
    if item["type"] == "function_call":
        check_string(item["name"], f"{param}.name", MAX_NAME_LENGTH, NAME)


def check_results(items):
    called, answered = [], []
    for item in items:
        if item["type"] == "function_call":
            called.append(item["call_id"])
        elif item["type"] == "function_call_output":
            if (call_id := item["call_id"]) not in called:
                why = f"No tool call found for function call output with call_id {call_id}."
                raise Violation(why, param="input")
            answered.append(call_id)
    if missing := [each for each in called if each not in answered]:
        raise Violation(f"No tool output found for function call {missing[0]}.", param="input")


def started(request):
    """A response that has no output yet."""
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": CREATED,
        "model": request.model,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        "usage": None,
        "parallel_tool_calls": request.body.get("parallel_tool_calls", True),
        "tool_choice": request.body.get("tool_choice", "auto"),
        "tools": request.body.get("tools", []),
    }


def reasoning_item():
    item_id = new_id("rs_")
    return {
        "type": "reasoning",
        "id": item_id,
        "summary": [{"type": "summary_text", "text": THOUGHT}],
        "encrypted_content": digest(item_id),
    }


def output_item(part, ending):
    status = "incomplete" if ending in INCOMPLETE else "completed"
    if isinstance(part, Call):
        call = {"call_id": id_of(part, "call_"), "name": part.name, "arguments": part.arguments}
        return {"type": "function_call", "id": new_id("fc_"), "status": status} | call
    if ending == "refused":
        content = {"type": "refusal", "refusal": part}
    else:
        content = {"type": "output_text", "text": part, "annotations": []}
    message = {"role": "assistant", "content": [content]}
    return {"type": "message", "id": new_id("msg_"), "status": status} | message


def event(kind, **fields):
    return {"type": f"response.{kind}"} | fields


def numbered(events):
    number = 0
    for each in events:
        yield each if each is MIDWAY else each | {"sequence_number": number}
        number += each is not MIDWAY


def item_events(item, index):
    at = {"output_index": index, "item_id": item["id"]}
    if item["type"] == "function_call":
        blank = {"arguments": "", "status": "in_progress"}
        inner = text_events("function_call_arguments", "arguments", item, at)
    elif item["type"] == "message":
        blank = {"content": [], "status": "in_progress"}
        inner = part_events("content_part", item["content"][0], at | {"content_index": 0})
    else:
        blank = {"summary": [], "encrypted_content": None}
        inner = part_events("reasoning_summary_part", item["summary"][0], at | {"summary_index": 0})
        inner = (each for each in inner if each is not MIDWAY)  # the answer has not begun
    yield event("output_item.added", output_index=index, item=item | blank)
    yield from inner
    yield event("output_item.done", output_index=index, item=item)


def part_events(kind, part, at):
    text_kind, key, more = {
        "output_text": ("output_text", "text", {"logprobs": []}),
        "refusal": ("refusal", "refusal", {}),
        "summary_text": ("reasoning_summary_text", "text", {}),
    }[part["type"]]
    yield event(f"{kind}.added", part=part | {key: ""}, **at)
    yield from text_events(text_kind, key, part, at | more)
    yield event(f"{kind}.done", part=part, **at)


def text_events(kind, key, holder, at):
    for piece in pieces(holder[key]):
        yield from (event(f"{kind}.delta", delta=piece, **at), MIDWAY)
    yield event(f"{kind}.done", **{key: holder[key]}, **at)
