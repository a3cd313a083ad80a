"""What the adapters of agent frameworks share."""

import importlib.util

from handoffs.core.errors import UsageError


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise UsageError(f"This adapter needs {module}. Run `pip install 'handoffs[{extra}]'`.")
