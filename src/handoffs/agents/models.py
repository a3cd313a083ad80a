"""From `model=` to a Pydantic AI model that works on the running event loop."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import Iterator

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import infer_provider_class

from handoffs.core.errors import UsageError, how_to_install

_OUR_EXTRAS = ("openai", "anthropic", "google")

# A client's connections belong to the loop that opened them.
_named: dict[tuple[asyncio.AbstractEventLoop, str], Model] = {}


def checked(model: object) -> Model | str:
    """`model`, if it can be one. No key is needed yet, so that a flow's file always loads."""
    if isinstance(model, Model):
        return model
    provider, _, name = model.partition(":") if isinstance(model, str) else ("", "", "")
    if provider and name:
        with contextlib.suppress(ValueError), _explained(f"{provider}:{name}"):
            infer_provider_class(provider)
            return f"{provider}:{name}"
    raise UsageError(
        f"{model!r:.80} is not a known model. Give PROVIDER:NAME, with a provider such as openai, "
        "openai-chat, anthropic, google or ollama, or give a Pydantic AI model object."
    )


def on_this_loop(model: Model | str) -> Model:
    if isinstance(model, Model):
        return model
    key = asyncio.get_running_loop(), model
    if key not in _named:
        for old in [old for old in list(_named) if old[0].is_closed()]:
            _named.pop(old, None)
        with _explained(model):
            _named[key] = infer_model(model)
    return _named[key]


@contextlib.contextmanager
def _explained(model: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        extra = next((each for each in _OUR_EXTRAS if each in str(error)), None)
        step = how_to_install(extra) if extra else str(error)
        raise UsageError(f"The model {model} needs a package that is missing. {step}") from None
    except UserError as error:
        # The rest of its advice is about Pydantic AI's own classes.
        problem = re.split(r"\n|\. | or pass it via ", str(error))[0].rstrip(".")
        raise UsageError(f"The model {model} cannot be used. {problem}.") from None
