"""The errors and rules that OpenAI's two APIs have in common."""

import math
import re

from tests.providers.api import Api, Violation, for_model, subschemas

CREATED = 1780000000
NAME = "^[a-zA-Z0-9_-]+$"
NOT_AT_THE_TOP = ("oneOf", "anyOf", "allOf", "enum", "not")
NOT_IN_STRICT = ("oneOf", "allOf", "not", "if", "dependentRequired", "dependentSchemas")

MAX_OUTPUT_TOKENS = {
    "gpt-3.5-turbo": 4096,
    "gpt-4-turbo": 4096,
    "gpt-4o": 16384,
    "gpt-4o-2024-05-13": 4096,
    "gpt-4.1": 32768,
    "gpt-5": 128000,
    "gpt-6": 128000,
}

# The status, type, code and message of each kind of `Error`.
ERRORS = {
    "rate_limit": (
        429,
        "requests",
        "rate_limit_exceeded",
        "Rate limit reached for {model} on requests per min (RPM): Limit 500, Used 500, "
        "Requested 1.",
    ),
    "overloaded": (
        503,
        "service_unavailable_error",
        "server_is_overloaded",
        "Our servers are currently overloaded. Please try again later.",
    ),
    "server": (
        500,
        "server_error",
        None,
        "The server had an error while processing your request. Sorry about that!",
    ),
    "quota": (
        429,
        "insufficient_quota",
        "insufficient_quota",
        "You exceeded your current quota, please check your plan and billing details.",
    ),
    "context": (
        400,
        "invalid_request_error",
        "context_length_exceeded",
        "This model's maximum context length is 128000 tokens. However, your messages resulted in "
        "130000 tokens. Please reduce the length of the messages.",
    ),
    "key": (401, "invalid_request_error", "invalid_api_key", "Incorrect API key provided: ***."),
    "no_model": (
        404,
        "invalid_request_error",
        "model_not_found",
        "The model `{model}` does not exist or you do not have access to it.",
    ),
}


class OpenAI(Api):
    errors = ERRORS

    def error(self, status, message, **details):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None} | details}

    def scripted_error(self, request, entry):
        status, kind, code, message = self.errors[entry.kind]
        error = self.error(status, message.format(model=request.model), type=kind, code=code)
        if (wait_s := entry.retry_after) is None:
            return status, error, {}
        headers = {"retry-after": math.ceil(wait_s), "retry-after-ms": round(wait_s * 1000)}
        return status, error, headers


def invalid(param, code, why):
    return Violation(f"Invalid '{param}': {why}", param=param, code=code)


def check_string(value, param, longest, pattern=None):
    if not value:
        why = "Expected a string with minimum length 1, but got an empty string instead."
        raise invalid(param, "empty_string", f"empty string. {why}")
    if len(value) > longest:
        raise invalid(
            param,
            "string_above_max_length",
            f"string too long. Expected a string with maximum length {longest}, "
            f"but got a string with length {len(value)} instead.",
        )
    if pattern and not re.fullmatch(pattern, value):
        why = f"Expected a string that matches the pattern '{pattern}'."
        raise invalid(param, "invalid_value", f"string does not match pattern. {why}")


def check_not_empty(values, param):
    if values == []:
        why = "Expected an array with minimum length 1, but got an empty array instead."
        raise invalid(param, "empty_array", f"empty array. {why}")


def check_max_tokens(request, param, least):
    asked = request.max_tokens
    if asked is None:
        return
    if asked < least:
        why = f"Expected a value >= {least}, but got {asked} instead."
        raise invalid(param, "integer_below_min_value", f"integer below minimum value. {why}")
    if asked > (most := for_model(MAX_OUTPUT_TOKENS, request.model, math.inf)):
        raise Violation(
            f"max_tokens is too large: {asked}. This model supports at most {most} completion "
            f"tokens, whereas you provided {asked}.",
            param=param,
            code="invalid_value",
        )


def check_function(function, param, longest_name):
    check_string(function["name"], f"{param}.name", longest_name, NAME)
    schema = function.get("parameters")
    if schema and (fault := next(schema_faults(schema, function.get("strict")), None)):
        raise Violation(
            f"Invalid schema for function '{function['name']}': {fault}",
            param=f"{param}.parameters",
            code="invalid_function_parameters",
        )


def check_answer_format(form, param):
    check_string(form["name"], f"{param}.name", 64, NAME)
    if form.get("strict") and (fault := next(schema_faults(form["schema"], strict=True), None)):
        message = f"Invalid schema for response_format '{form['name']}': {fault}"
        raise Violation(message, param=param)


def schema_faults(schema, strict):
    if (kind := schema.get("type")) != "object":
        yield f"""schema must be a JSON Schema of 'type: "object"', got 'type: "{kind}"'."""
    if any(key in schema for key in NOT_AT_THE_TOP):
        keys = "/".join(map(repr, NOT_AT_THE_TOP))
        yield f"schema must have type 'object' and not have {keys} at the top level."
    for path, inner in subschemas(schema):
        if has_type(inner, "array") and "items" not in inner:
            yield f"In context={path}, array schema missing items."
        if strict:
            yield from (f"In context={path}, {fault}" for fault in strict_faults(inner))


def strict_faults(schema):
    yield from (f"'{key}' is not permitted." for key in NOT_IN_STRICT if key in schema)
    if "$ref" in schema and len(schema) > 1:
        yield f"$ref cannot have keywords {set(schema) - {'$ref'}}."
    if not schema.keys() & {"type", "anyOf", "$ref", "enum", "const"}:
        yield "schema must have a 'type' key."
    if has_type(schema, "object"):
        if schema.get("additionalProperties") is not False:
            yield "'additionalProperties' is required to be supplied and to be false."
        for name in schema.get("properties", ()):
            if name not in schema.get("required", ()):
                yield (
                    "'required' is required to be supplied and to be an array including every "
                    f"key in properties. Missing '{name}'."
                )


def has_type(schema, kind):
    kinds = schema.get("type")
    return kind in kinds if isinstance(kinds, list) else kind == kinds
