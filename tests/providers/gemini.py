"""Google's Gemini API: generateContent and streamGenerateContent."""

import base64
import itertools
import json
import re

from pydantic.alias_generators import to_snake

from tests.providers.api import (
    MIDWAY,
    Api,
    Violation,
    arguments_of,
    first_repeat,
    id_of,
    new_id,
    pieces,
    subschemas,
    text_of,
)
from tests.providers.entries import Call

MIN_DEADLINE_S = 10
MAX_FUNCTIONS = 512
FUNCTION_NAME = "[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"
FINISH_REASONS = {"cut_off": "MAX_TOKENS", "filtered": "SAFETY"}
RESULT_KEYS = ("output", "result", "return_value", "error")

SIGNATURE = base64.b64encode(b"a signed thought, whole.").decode()
# Google documents these for a call that another model made. Clients send them plain or encoded.
PLACEHOLDERS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
SIGNATURES = (
    SIGNATURE,
    *PLACEHOLDERS,
    *(base64.b64encode(x.encode()).decode() for x in PLACEHOLDERS),
)
SIGNATURE_IS_OPTIONAL = ("gemini-1", "gemini-2")

STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def detail(kind, **fields):
    return {"@type": f"type.googleapis.com/google.rpc.{kind}"} | fields


def over_quota(period):
    """A rate limit and a spent quota differ only in the period that their details name."""
    quota = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}
    message = "You exceeded your current quota, please check your plan and billing details."
    return 429, message, detail("QuotaFailure", violations=[quota])


# The status, message and details of each kind of `Error`.
ERRORS = {
    "rate_limit": over_quota("Minute"),
    "overloaded": (503, "The model is overloaded. Please try again later."),
    "server": (500, "An internal error has occurred. Please retry."),
    "quota": over_quota("Day"),
    "context": (
        400,
        "The input token count (1100000) exceeds the maximum number of tokens allowed (1048576).",
    ),
    "key": (
        400,
        "API key not valid. Please pass a valid API key.",
        detail("ErrorInfo", reason="API_KEY_INVALID", domain="googleapis.com"),
    ),
    "no_model": (
        404,
        "models/{model} is not found for API version v1beta, or is not supported for "
        "generateContent.",
    ),
}


class Gemini(Api):
    name = "google"
    path = r"/models/([^:]+):(generateContent|streamGenerateContent)"

    def read(self, request):
        body = request.body
        request.model, method = re.search(self.path, request.path).groups()
        request.streamed = method.startswith("stream")
        request.max_tokens = get(body, "generationConfig", "maxOutputTokens")
        request.tools = [each["name"] for each in functions_in(body)]
        request.add("system", text_of(get(body, "systemInstruction", "parts")))
        for content in body.get("contents") or ():
            request.call_ids += [each.get("id") for each in parts_of(content, "functionCall")]
            results = parts_of(content, "functionResponse")
            for result in results:
                request.add("tool", result_text(result.get("response") or {}))
            parts = [each for each in content.get("parts") or () if not each.get("thought")]
            if not results or len(results) < len(parts):
                role = "assistant" if content.get("role") == "model" else "user"
                request.add(role, text_of(parts))

    def check(self, request, thinks):
        deadline_s = float(request.headers.get("x-server-timeout", MIN_DEADLINE_S))
        if deadline_s < MIN_DEADLINE_S:
            raise Violation(
                f"Manually set deadline {deadline_s:g}s is too short. "
                f"Minimum allowed deadline is {MIN_DEADLINE_S}s."
            )
        check_functions(request)
        check_contents(request.body.get("contents"))
        if thinks:
            check_signatures(request)

    def reply(self, request, reply):
        usage = reply.usage
        whole = {
            "responseId": new_id(""),
            "modelVersion": request.model,
            "usageMetadata": usage_metadata(usage.input, usage.output),
        }
        if reply.ending == "refused":
            blocked = {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
            return whole | blocked | {"usageMetadata": usage_metadata(usage.input, 0)}
        if any(arguments_of(each) is None for each in reply.calls):
            return whole | candidate([], finishReason="MALFORMED_FUNCTION_CALL")
        parts = [content_part(each) for each in reply.parts]
        if reply.thinks:
            signed = next((each for each in parts if "functionCall" in each), parts[-1])
            signed["thoughtSignature"] = SIGNATURE
        return whole | candidate(parts, finishReason=FINISH_REASONS.get(reply.ending, "STOP"))

    def stream(self, request, reply):
        whole = self.reply(request, reply)
        [only] = whole.get("candidates", [{}])
        if not (parts := get(only, "content", "parts")):
            yield whole
            return
        head = whole | {"usageMetadata": usage_metadata(reply.usage.input, 0)}
        # A call comes whole. The signature of a text comes at the end, in an empty part.
        last = {"text": ""}
        for part in parts:
            if "text" in part:
                last = part | last
            for piece in [{"text": x} for x in pieces(part["text"])] if "text" in part else [part]:
                yield from (head | candidate([piece]), MIDWAY)
        yield whole | candidate([last], finishReason=only["finishReason"])

    def error(self, status, message, **details):
        name = STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": name} | details}

    def scripted_error(self, request, entry):
        status, message, *details = ERRORS[entry.kind]
        if entry.retry_after is not None:
            details.append(detail("RetryInfo", retryDelay=f"{entry.retry_after:g}s"))
        return status, self.error(status, message.format(model=request.model), details=details), {}


def get(value, *names):
    """A nested field, or None. The API takes each name in camel case or snake case."""
    for name in names:
        value = value.get(name, value.get(to_snake(name))) if value else None
    return value


def functions_in(body):
    tools = body.get("tools") or ()
    return [each for tool in tools for each in get(tool, "functionDeclarations") or ()]


def parts_of(content, kind):
    return [found for part in content.get("parts") or () if (found := get(part, kind))]


def result_text(response):
    """A result has to be an object here, so clients put anything else under a key."""
    value = response
    if len(response) == 1 and (key := next(iter(response))) in RESULT_KEYS:
        value = response[key]
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def invalid(path, why):
    return Violation(f"* GenerateContentRequest.{path}: {why}")


def check_functions(request):
    functions = functions_in(request.body)
    if len(functions) > MAX_FUNCTIONS:
        why = f"At most {MAX_FUNCTIONS} function declarations can be specified."
        raise invalid("tools[0].function_declarations", why)
    for place, function in enumerate(functions):
        check_function(function, f"tools[0].function_declarations[{place}]")
    if repeat := first_repeat(request.tools):
        raise Violation(f"Duplicate function declaration found: {repeat}")
    config = get(request.body, "toolConfig", "functionCallingConfig")
    if config and not functions:
        raise Violation("Function calling config is set without function_declarations.")
    if not set(get(config, "allowedFunctionNames") or ()) <= set(request.tools):
        why = "`allowed_function_names` should be a subset of the declared functions."
        raise invalid("tool_config.function_calling_config", why)


def check_function(function, path):
    if not re.fullmatch(FUNCTION_NAME, function["name"]):
        raise invalid(
            f"{path}.name",
            "Invalid function name. Must start with a letter or an underscore. Must be "
            "alphameric (a-z, A-Z, 0-9), underscores (_), dots (.), colons (:), or dashes (-), "
            "with a maximum length of 128.",
        )
    schema = get(function, "parametersJsonSchema") or function.get("parameters") or {}
    if str(schema.get("type", "object")).lower() != "object":
        raise invalid(f"{path}.parameters", "schema should be of type OBJECT.")
    # Only `parameters`, which is in OpenAPI's form, needs the type of an array's items.
    for where, inner in subschemas(function.get("parameters")):
        if str(inner.get("type")).lower() == "array" and not inner.get("items"):
            raise invalid(".".join([path, "parameters", *where, "items"]), "missing field.")


def check_contents(contents):
    if not contents:
        raise invalid("contents", "contents is not specified")
    for place, content in enumerate(contents):
        if not content.get("parts"):
            raise invalid(f"contents[{place}].parts", "contents.parts must not be empty.")
    if parts_of(contents[0], "functionCall"):
        raise Violation(
            "Please ensure that function call turn comes immediately after a user turn or after "
            "a function response turn."
        )
    # Results are matched to calls by their number, as an id is optional.
    for before, content in itertools.pairwise([{}, *contents, {}]):
        calls, results = parts_of(before, "functionCall"), parts_of(content, "functionResponse")
        if results and not calls:
            raise Violation(
                "Please ensure that function response turn comes immediately after a function "
                "call turn."
            )
        if len(results) != len(calls):
            raise Violation(
                "Please ensure that the number of function response parts is equal to the number "
                "of function call parts of the function call turn."
            )


def check_signatures(request):
    """Since the user last spoke, the first call of each step has to carry its signature."""
    unsigned = None
    for content in request.body["contents"]:
        signatures = parts_of(content, "thoughtSignature")
        if any(each not in SIGNATURES for each in signatures):
            raise Violation("Corrupted thought signature.")
        calls = [each for each in content["parts"] if get(each, "functionCall")]
        if calls and not get(calls[0], "thoughtSignature"):
            unsigned = get(calls[0], "functionCall", "name")
        elif content.get("role") != "model" and not parts_of(content, "functionResponse"):
            unsigned = None
    if unsigned and not request.model.startswith(SIGNATURE_IS_OPTIONAL):
        raise Violation(
            "Function call is missing a thought_signature in functionCall parts. "
            f"Additional data, function call `default_api:{unsigned}`."
        )


def content_part(part):
    if not isinstance(part, Call):
        return {"text": part}
    call = {"name": part.name, "args": arguments_of(part)}
    call_id = id_of(part, "")
    return {"functionCall": call | {"id": call_id} if call_id else call}


def candidate(parts, **more):
    content = {"role": "model", "parts": parts} if parts else {"role": "model"}
    return {"candidates": [{"index": 0, "content": content} | more]}


def usage_metadata(input_tokens, output_tokens):
    usage = {"promptTokenCount": input_tokens, "totalTokenCount": input_tokens + output_tokens}
    return usage | {"candidatesTokenCount": output_tokens} if output_tokens else usage
