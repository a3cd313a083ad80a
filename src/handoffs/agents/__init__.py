"""Our own model loop. It needs the `agents` extra."""

import importlib.util

from handoffs.core.errors import UsageError, how_to_install

if importlib.util.find_spec("pydantic_ai") is None:
    raise UsageError(
        f"Agents need Pydantic AI. {how_to_install('openai')} "
        "For another provider the extra is anthropic or google, and for none it is agents."
    )
