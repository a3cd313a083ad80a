"""What Anthropic's Messages API refuses."""

import itertools
import math
import re

from tests.providers.anthropic_prompt import THINKING, as_blocks, blocks_of, check_breakpoints
from tests.providers.api import Violation, digest, first_repeat, for_model, subschemas

TOOL_NAME = "^[a-zA-Z0-9_-]{1,128}$"
CALL_ID = "^[a-zA-Z0-9_-]+$"
MIN_THINKING_BUDGET = 1024
BINDING_BETA = "thinking-binding-controls-2026-08-01"

# Each of these names stands for the models whose names start with it.
ADAPTIVE_ONLY = (
    "claude-fable-5",
    "claude-haiku-5-5",
    "claude-mythos-5",
    "claude-opus-4-7",
    "claude-opus-4-8",
    "claude-opus-5",
    "claude-sonnet-5",
)
NEWEST = (
    "claude-fable-5-1",
    "claude-fable-5-2",
    "claude-mythos-5-2",
    "claude-opus-5-5",
    "claude-opus-5-6",
    "claude-sonnet-5-5",
    "claude-sonnet-5-6",
)
BINDS_THINKING = (*NEWEST, "claude-haiku-5-5")
CANNOT_BE_FORCED = (*NEWEST, "claude-mythos-5-1")
USUAL_MAX_STRICT_TOOLS = 20
MAX_STRICT_TOOLS = {"claude-opus-5-6": 256, "claude-sonnet-5-6": 256}
MAX_OUTPUT_TOKENS = dict.fromkeys(ADAPTIVE_ONLY, 128000) | {
    "claude-3-haiku": 4096,
    "claude-3-opus": 4096,
    "claude-3-5": 8192,
    "claude-haiku-4-5": 64000,
    "claude-opus-4": 32000,
    "claude-opus-4-5": 64000,
    "claude-opus-4-6": 128000,
    "claude-sonnet-4": 64000,
    "claude-sonnet-4-6": 128000,
}


def check_request(request, thinks):
    blocks = blocks_of(request.body)
    check_max_tokens(request)
    check_tools(request)
    check_thinking_settings(request)
    check_tool_choice(request)
    check_content(request.body["messages"], blocks)
    check_results(request, blocks)
    check_breakpoints(request.body, blocks)
    if thinks:
        check_thinking_came_back(request, blocks)


def thinking_of(request):
    return request.body.get("thinking") or {}


def check_max_tokens(request):
    if request.max_tokens is None:
        raise Violation("max_tokens: Field required")
    if request.max_tokens > (most := for_model(MAX_OUTPUT_TOKENS, request.model, math.inf)):
        raise Violation(
            f"max_tokens: {request.max_tokens} > {most}, which is the maximum allowed number of "
            f"output tokens for {request.model}"
        )


def check_pattern(value, pattern, path):
    if not re.fullmatch(pattern, value):
        raise Violation(f"{path}: String should match pattern '{pattern}'")


def check_tools(request):
    tools = request.body.get("tools") or ()
    for place, tool in enumerate(tools):
        if tool.get("type") not in (None, "custom"):
            continue  # one of Anthropic's own
        path, schema = f"tools.{place}.custom", tool["input_schema"]
        check_pattern(tool["name"], TOOL_NAME, f"{path}.name")
        if schema.get("type") != "object":
            why = "Input should be 'object'" if "type" in schema else "Field required"
            raise Violation(f"{path}.input_schema.type: {why}")
        if schema.keys() & {"oneOf", "allOf", "anyOf"}:
            why = "input_schema does not support oneOf, allOf, or anyOf at the top level"
            raise Violation(f"{path}.input_schema: {why}")
        if tool.get("strict"):
            check_strict_schema(schema, path)
    if first_repeat([each["name"] for each in tools if "name" in each]):
        raise Violation("tools: Tool names must be unique.")
    strict = sum(bool(each.get("strict")) for each in tools)
    if strict > (most := for_model(MAX_STRICT_TOOLS, request.model, USUAL_MAX_STRICT_TOOLS)):
        raise Violation(
            f"Too many strict tools ({strict}). The maximum number of strict tools supported is "
            f"{most}."
        )
    if form := (request.body.get("output_config") or {}).get("format"):
        check_strict_schema(form["schema"], "output_config.format.schema")


def check_strict_schema(schema, path):
    for _, inner in subschemas(schema):
        kind = inner.get("type")
        about = f"{path}: For '{kind}' type,"
        if kind == "object" and inner.get("additionalProperties") is not False:
            raise Violation(f"{about} 'additionalProperties' must be explicitly set to false")
        if kind == "array" and inner.get("minItems", 0) > 1:
            raise Violation(f"{about} 'minItems' values other than 0 or 1 are not supported")
        for key in ("minimum", "maximum", "multipleOf"):
            if key in inner:
                raise Violation(f"{about} property '{key}' is not supported")


def check_thinking_settings(request):
    thinking = thinking_of(request)
    has_beta = BINDING_BETA in request.headers.get("anthropic-beta", "")
    if "block_binding" in thinking and not (has_beta and thinking["type"] == "adaptive"):
        raise Violation("thinking.block_binding: Extra inputs are not permitted")
    if thinking.get("type") != "enabled":
        return
    if request.model.startswith(ADAPTIVE_ONLY):
        raise Violation('"thinking.type.enabled" is not supported for this model.')
    if thinking["budget_tokens"] < MIN_THINKING_BUDGET:
        why = f"Input should be greater than or equal to {MIN_THINKING_BUDGET}"
        raise Violation(f"thinking.enabled.budget_tokens: {why}")
    # With interleaved thinking the budget is for the whole turn, so it can be the larger.
    is_interleaved = "interleaved-thinking" in request.headers.get("anthropic-beta", "")
    if request.max_tokens <= thinking["budget_tokens"] and not (is_interleaved and request.tools):
        raise Violation("`max_tokens` must be greater than `thinking.budget_tokens`.")


def check_tool_choice(request):
    choice = request.body.get("tool_choice") or {}
    if choice.get("type") not in ("any", "tool"):
        return
    if request.model.startswith(CANNOT_BE_FORCED):
        raise Violation('tool_choice: type "tool" and "any" are not supported for this model.')
    if thinking_of(request).get("type") == "enabled":
        raise Violation("Thinking may not be enabled when tool_choice forces tool use.")
    if choice["type"] == "tool" and choice["name"] not in request.tools:
        raise Violation(f"Tool '{choice['name']}' not found in provided tools")
    if not request.tools:
        raise Violation("tool_choice.any may only be specified while providing tools")


def check_content(messages, blocks):
    if not messages:
        raise Violation("messages: at least one message is required")
    for place, message in enumerate(messages):
        is_prefill = message is messages[-1] and message["role"] == "assistant"
        if not as_blocks(message["content"]) and message["role"] != "system" and not is_prefill:
            raise Violation(
                f"messages.{place}: all messages must have non-empty content except for the "
                "optional final assistant message"
            )
    for block in blocks:
        match block.fields:
            case {"type": "text", "text": text} if not text.strip():
                why = "contain non-whitespace text" if text else "be non-empty"
                raise Violation(f"{block.path.split('.')[0]}: text content blocks must {why}")
            case {"type": "tool_use"}:
                check_pattern(block.fields["id"], CALL_ID, f"{block.path}.tool_use.id")
                if not isinstance(block.fields["input"], dict):
                    raise Violation(f"{block.path}.tool_use.input: Input should be an object")
            case {"type": "tool_result", "is_error": True} if not block.fields.get("content"):
                why = "content cannot be empty if `is_error` is true"
                raise Violation(f"{block.path}.tool_result: {why}")


def turns_of(blocks):
    """The blocks of each turn. Messages in a row with one role are one turn."""
    said = (each for each in blocks if each.role in ("user", "assistant"))
    return [list(turn) for _, turn in itertools.groupby(said, lambda each: each.role)]


def check_results(request, blocks):
    """Each call has one result, at the start of the next turn."""
    if first_repeat(request.call_ids):
        raise Violation("messages: `tool_use` ids must be unique")
    for before, turn in itertools.pairwise([[], *turns_of(blocks), []]):
        called = [each.fields["id"] for each in before if each.type == "tool_use"]
        results = [each for each in turn if each.type == "tool_result"]
        for result in results:
            if (call_id := result.fields["tool_use_id"]) not in called:
                raise Violation(
                    f"{result.path}: unexpected `tool_use_id` found in `tool_result` blocks: "
                    f"{call_id}. Each `tool_result` block must have a corresponding `tool_use` "
                    "block in the previous message."
                )
        if repeat := first_repeat([each.fields["tool_use_id"] for each in results]):
            raise Violation(
                "messages: each tool_use must have a single result. Found multiple `tool_result` "
                f"blocks with id: {repeat}"
            )
        leading = itertools.takewhile(lambda each: each.type == "tool_result", turn)
        answered = [each.fields["tool_use_id"] for each in leading]
        if missing := [each for each in called if each not in answered]:
            raise Violation(
                f"{before[-1].path.partition('.content')[0]}: `tool_use` ids were found without "
                f"`tool_result` blocks immediately after: {', '.join(missing)}. Each `tool_use` "
                "block must have a corresponding `tool_result` block in the next message."
            )


def signature_after(blocks):
    """The signature of a thinking block that follows these. Its second half proves the first."""
    prefix = digest([each.meaning for each in blocks if each.type not in THINKING])
    return prefix + digest(prefix)


def stale_thinking(request, blocks):
    """The thinking blocks that were signed after another prefix, on a model that minds."""
    if not request.model.startswith(BINDS_THINKING):
        return []
    return [
        block
        for place, block in enumerate(blocks)
        if block.type == "thinking" and block.fields["signature"] != signature_after(blocks[:place])
    ]


def check_thinking_came_back(request, blocks):
    invalid = "Invalid `signature` in `thinking` block"
    for block in blocks:
        if block.type == "thinking":
            signature = block.fields["signature"]
            half = len(signature) // 2
            if signature[half:] != digest(signature[:half]):
                raise Violation(f"{block.path}: {invalid}")
    thinking = thinking_of(request)
    drops = (thinking.get("block_binding") or {}).get("prefix_mismatch_behavior") == "drop_block"
    if not drops and (stale := stale_thinking(request, blocks)):
        raise Violation(
            f"{stale[0].path}: {invalid}. The block is bound to a different conversation. Remove "
            'the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
        )
    # The documentation requires this. The API used to refuse, and now stops thinking instead,
    # which no test would notice.
    if thinking.get("type") == "enabled" and (first := start_of_tool_loop(blocks)):
        if first.type in THINKING:
            return
        raise Violation(
            f"{first.path}.type: Expected `thinking` or `redacted_thinking`, but found "
            f"`{first.type}`. When `thinking` is enabled, a final `assistant` message must start "
            "with a thinking block."
        )


def start_of_tool_loop(blocks):
    """The model's first block in the run of calls and results that ends the prompt, if one does."""
    turns, first = turns_of(blocks), None
    while len(turns) > 1 and turns.pop()[0].type == "tool_result":
        first = turns.pop()[0]
    return first
