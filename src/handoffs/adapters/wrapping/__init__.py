"""What the adapters of agent frameworks share."""

import importlib.util

from handoffs.core.errors import UsageError, how_to_install


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise UsageError(f"This adapter needs {module}. {how_to_install(extra)}")
