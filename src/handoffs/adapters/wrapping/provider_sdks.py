"""Noticing a model call that goes straight to a provider's SDK, around the framework's hooks."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

from handoffs.adapters.wrapping.guard import Guard, hook

_GENERATES = re.compile(r"/(?:completions|responses|messages)(?:\?|$)")
_GEMINI_METHODS = ("generate_content", "generate_content_stream")
# By module: its classes, and the methods of each through which a model is called.
_SDKS = {
    "openai": (("OpenAI", "AsyncOpenAI"), ("request",)),
    "anthropic": (("Anthropic", "AsyncAnthropic"), ("request",)),
    "google.genai.models": (("Models", "AsyncModels"), _GEMINI_METHODS),
}
_watched: set[str] = set()


def watch_loaded_sdks() -> None:
    """Hook each SDK that the program has imported. A call that we make has no guard around it."""
    for name in _SDKS.keys() - _watched:
        classes, methods = _SDKS[name]
        if all(hasattr(sys.modules.get(name), each) for each in classes):
            _watched.add(name)
            for owner in classes:
                for method in methods:
                    check = functools.partial(_check, name.removesuffix(".models"))
                    hook(getattr(sys.modules[name], owner), method)(check)


def _check(
    sdk: str, guard: Guard, original: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    # Of all that a client's `request` can do, such as embed or moderate, only some calls a model.
    options = args[2] if args[2:] else kwargs.get("options")
    if original.__name__ != "request" or _GENERATES.search(str(getattr(options, "url", ""))):
        guard.unseen_model_call(f"the {sdk} client")
    return original(*args, **kwargs)
