"""Anthropic's Messages API."""

from tests.providers.anthropic_prompt import PromptCache, as_blocks, blocks_of
from tests.providers.anthropic_rules import check_request, signature_after, stale_thinking
from tests.providers.api import MIDWAY, THOUGHT, Api, arguments_of, id_of, new_id, pieces, text_of
from tests.providers.entries import Call

STOP_REASONS = {
    "cut_off": "max_tokens",
    "filtered": "refusal",
    "refused": "refusal",
    "paused": "pause_turn",
}
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
ERRORS = {
    "rate_limit": (
        429,
        "This request would exceed the rate limit for your organization of 50 requests per minute.",
    ),
    "overloaded": (529, "Overloaded"),
    "server": (500, "Internal server error"),
    "quota": (
        400,
        "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing "
        "to upgrade or purchase credits.",
    ),
    "context": (400, "prompt is too long: 210000 tokens > 200000 maximum"),
    "key": (401, "invalid x-api-key"),
    "no_model": (404, "model: {model}"),
}


class Messages(Api):
    name = "anthropic"
    path = r"/messages(\?|$)"
    endings = (*Api.endings, "paused")

    def __init__(self):
        self._cache = PromptCache()

    def read(self, request):
        body = request.body
        request.model, request.streamed = body["model"], bool(body.get("stream"))
        request.max_tokens = body.get("max_tokens")
        request.tools = [each.get("name") or each["type"] for each in body.get("tools") or ()]
        request.add("system", text_of(body.get("system")))
        for message in body["messages"]:
            blocks = as_blocks(message["content"])
            request.call_ids += [each["id"] for each in blocks if each["type"] == "tool_use"]
            results = [each for each in blocks if each["type"] == "tool_result"]
            for result in results:
                request.add("tool", text_of(result.get("content")))
            if not results or len(results) < len(blocks):
                request.add(message["role"], text_of(blocks))

    def check(self, request, thinks):
        check_request(request, thinks)

    def count(self, request):
        return self._cache.use(request.body)

    def reply(self, request, reply):
        prompt = blocks_of(request.body)
        content = [content_block(each) for each in reply.parts]
        if reply.thinks:
            signature = signature_after(prompt)
            content.insert(0, {"type": "thinking", "thinking": THOUGHT, "signature": signature})
        reason = STOP_REASONS.get(reply.ending, "tool_use" if reply.calls else "end_turn")
        category = "general_harms" if reply.ending == "filtered" else None
        refusal = {"type": "refusal", "category": category, "explanation": None}
        usage = reply.usage
        message = {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": content,
            "stop_reason": reason,
            "stop_sequence": None,
            "stop_details": refusal if reason == "refusal" else None,
            "usage": {
                "input_tokens": usage.input,
                "output_tokens": usage.output,
                "cache_read_input_tokens": usage.cache_read,
                "cache_creation_input_tokens": usage.cache_write_5m + usage.cache_write_1h,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": usage.cache_write_5m,
                    "ephemeral_1h_input_tokens": usage.cache_write_1h,
                },
            },
        }
        if reply.thinks and (stale := stale_thinking(request, prompt)):
            dropped = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}
            message["input_transformations"] = [dropped | {"path": each.path} for each in stale]
        return message

    def stream(self, request, reply):
        whole = self.reply(request, reply)
        stop = {key: whole[key] for key in ("stop_reason", "stop_sequence", "stop_details")}
        so_far = {"content": [], "usage": whole["usage"] | {"output_tokens": 1}}
        yield {"type": "message_start", "message": whole | dict.fromkeys(stop) | so_far}
        yield {"type": "ping"}
        calls = iter(reply.calls)
        for index, block in enumerate(whole["content"]):
            if block["type"] == "thinking":
                blank = {"thinking": "", "signature": ""}
                deltas = [(f"{key}_delta", key, block[key]) for key in blank]
            elif block["type"] == "text":
                blank = {"text": ""}
                deltas = [("text_delta", "text", each) for each in pieces(block["text"])]
            else:
                blank, arguments = {"input": {}}, next(calls).arguments
                deltas = [("input_json_delta", "partial_json", each) for each in pieces(arguments)]
            yield {"type": "content_block_start", "index": index, "content_block": block | blank}
            for kind, key, piece in deltas:
                delta = {"type": kind, key: piece}
                yield {"type": "content_block_delta", "index": index, "delta": delta}
                if block["type"] != "thinking":
                    yield MIDWAY
            yield {"type": "content_block_stop", "index": index}
        totals = {key: value for key, value in whole["usage"].items() if key != "cache_creation"}
        yield {"type": "message_delta", "delta": stop, "usage": totals}
        yield {"type": "message_stop"}

    def error(self, status, message):
        kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        error = {"type": kind, "message": message}
        return {"type": "error", "error": error, "request_id": new_id("req_")}

    def scripted_error(self, request, entry):
        status, message = ERRORS[entry.kind]
        headers = {} if entry.retry_after is None else {"retry-after": entry.retry_after}
        return status, self.error(status, message.format(model=request.model)), headers


def content_block(part):
    if not isinstance(part, Call):
        return {"type": "text", "text": part}
    # Only a stream can carry broken JSON. Unstreamed, such a call has no arguments.
    arguments = arguments_of(part) or {}
    return {"type": "tool_use", "id": id_of(part, "toolu_"), "name": part.name, "input": arguments}
