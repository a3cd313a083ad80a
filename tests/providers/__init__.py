"""A scripted model on loopback, behind four providers' wire APIs and their rules for requests.

    provider = Provider()
    provider.script(call("look_up", order=7), "It has shipped.")
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=KEY)

Anthropic's and Google's clients take `provider.url` as it is.
"""

from tests.providers.api import Request
from tests.providers.entries import KEY, Call, Drop, Ending, Error, Raw, Slow, Unfinished, call
from tests.providers.server import Provider

__all__ = [
    "KEY",
    "Call",
    "Drop",
    "Ending",
    "Error",
    "Provider",
    "Raw",
    "Request",
    "Slow",
    "Unfinished",
    "call",
]
