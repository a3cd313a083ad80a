"""`handoffs bridge connect`. Its docstring is the help page."""

from __future__ import annotations

from typing import Annotated

from cyclopts import Parameter

from handoffs.core.errors import UsageError


def connect(name: str, /, *, client: Annotated[str, Parameter(metavar="HOST")] = "stdio") -> int:
    """Reach one of the bridge's servers over stdio. It starts the bridge if none runs.

    Parameters
    ----------
    name
        The server, as the bridge's configuration names it.
    client
        The host whose token to use. Without this: stdio.
    """
    from handoffs.bridge.connect import StdioFront
    from handoffs.bridge.home import ADMIN, NAME, Home
    from handoffs.cli.interrupts import until_interrupted

    if not NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a server. See `handoffs bridge status`.")
    if client.lower() == ADMIN:
        raise UsageError(f"The name {ADMIN} is the bridge's own. Choose another.")

    async def work() -> int:
        await StdioFront(Home(), name, client).run()
        return 0

    return until_interrupted(work(), lambda: None)
