"""`handoffs ui`. Its docstring is the help page."""

from __future__ import annotations

import asyncio
from typing import NoReturn

from handoffs.bridge.home import Home
from handoffs.cli.commands.options import COMMON, Common
from handoffs.cli.drawing.screen import Line
from handoffs.cli.interrupts import until_interrupted
from handoffs.cli.session import Session


def ui(*, port: int = 0, common: Common = COMMON) -> int:
    """Serve the web console on this machine, until stopped.

    Parameters
    ----------
    port
        The port. Without this: a free one.
    """
    return until_interrupted(_serve(common.session(), port), lambda: None)


async def _serve(session: Session, port: int) -> NoReturn:
    from handoffs.console.server import serving

    # The commands that the page suggests get pasted into other terminals, so they name the ledger.
    own, bridge = Session(session.locate()), Session(str(Home().ledger))
    places = {"project": own} | ({"bridge": bridge} if bridge.locate() != own.locate() else {})
    async with serving(places, port) as address:
        session.report({"address": address}, lambda: [Line(address)])
        session.err.say("Whoever has this address can read the ledger and decide. Ctrl-C stops it.")
        if not own.has_ledger:
            session.err.say((own.no_ledger, "dim"))
        while True:
            await asyncio.sleep(3600)
