"""Our own model loop. It needs the `agents` extra."""

import importlib.util

from handoffs.core.errors import UsageError

if importlib.util.find_spec("pydantic_ai") is None:
    raise UsageError(
        "Agents need Pydantic AI. Run `pip install 'handoffs[openai]'`, or name another extra: "
        "anthropic, google, or agents for no provider."
    )
