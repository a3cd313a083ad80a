"""What every command has: its ledger, its two screens, and the way to name the next command."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from handoffs.bridge.home import HOST_CONTINUES, RUN, Home
from handoffs.cli.drawing.screen import Line, Screen, standard_screens
from handoffs.cli.ids import origin
from handoffs.core.errors import HandoffsError, UsageError
from handoffs.core.inbox import InboxItem
from handoffs.core.secrets import Secrets
from handoffs.ledger import projects
from handoffs.ledger.location import locate, name_of, naming_ledger, shown
from handoffs.runtime import locating
from handoffs.runtime.runtime import Runtime
from handoffs.runtime.targets import Target

COMPLETED, NOT_COMPLETED, WRONG_USE, WAITING = range(4)


class Session:
    def __init__(self, ledger: str | None = None, json: bool = False, **placing: Any) -> None:
        """`placing` is what its runtimes are told of Temporal."""
        self.json, self._placing = json, placing
        self.is_for_queue = any(each is not None for each in placing.values())
        self.out, self.err = standard_screens()
        self._named, self._is_chosen = ledger, bool(name_of(ledger))
        self._here = locating.here()  # where the user is, wherever a run then takes the process
        self._ledger_option = ["--ledger", shown(ledger)] if ledger else []

    def locate(self) -> str:
        """Where the ledger is. The answer stays, even if a flow's file changes the directory.

        It may hold a password, so only `shown` of it is for people.
        """
        self._named = str(locate(self._named))
        return self._named

    def follow(self, files: Sequence[str], flows: Sequence[Target[Any]] = ()) -> bool:
        """Unless a ledger is named, turn to that of these flows' project, or else of these files'.

        Returns whether that is another ledger than before.
        """
        if self._is_chosen:
            return False
        before = self.locate()
        project = projects.shared_project(map(locating.file_of, flows))
        project = project or projects.shared_project(files)
        if flows:
            ledger = projects.choose_ledger(project, [flow.name for flow in flows], self._here)
        else:  # nothing is about to start
            ledger = projects.ledger_of(project, self._here)
        self._named, is_nearest = str(ledger), ledger == projects.ledger_of(None, self._here)
        self._ledger_option = [] if is_nearest else ["--ledger", self._named]
        return self._named != before

    def attempt(self, command: Callable[[], int]) -> int:
        """For a command that may turn to another ledger, which its errors must then name."""
        try:
            return command()
        except HandoffsError as error:
            self.complain(str(error))
            return WRONG_USE

    @property
    def has_ledger(self) -> bool:
        place = self.locate()
        return "://" in place or (os.path.exists(place) and os.path.getsize(place) > 0)

    @property
    def bridge_ledger(self) -> Path | None:
        """The MCP bridge belongs to no project, so its ledger is at hand in all of them."""
        if self._is_chosen:
            return None
        place = Home().ledger
        return place if place.exists() and str(place) != self.locate() else None

    async def bridge_inbox(self) -> list[InboxItem]:
        if not (place := self.bridge_ledger):
            return []
        async with Runtime(place) as runtime:
            return await runtime.inbox()

    async def _turn_to_holder_of(self, id: str) -> None:
        if place := self.bridge_ledger:
            async with Runtime(place) as runtime:
                store = runtime.host.ledger.store
                if await store.run(id.partition("/")[0]) or await origin(runtime, id):
                    self._named = str(place)

    @contextlib.asynccontextmanager
    async def open(
        self, about: str = "", *, create: bool = False, **settings: Any
    ) -> AsyncIterator[Runtime]:
        """The ledger; or the bridge's, if none was named and it has the run or item `about`.

        A runtime takes no lease until it is asked to drive a run.
        """
        if about:
            await self._turn_to_holder_of(about)
        if not create and not self.has_ledger:
            raise UsageError(self.no_ledger)
        async with Runtime(self.locate(), **self._placing, **settings) as runtime:
            yield runtime

    @property
    def no_ledger(self) -> str:
        return (
            f"There is no ledger at {self.locate()}. Start a flow with `handoffs run FILE.py`, "
            "or name another ledger with --ledger or HANDOFFS_LEDGER."
        )

    def keep_stdout_for_json(self) -> None:
        """Send all that a flow or its child processes print to stderr."""
        if self.json and self.out.file is sys.stdout:
            sys.stdout.flush()
            self.out = Screen(os.fdopen(os.dup(1), "w"))
            os.dup2(2, 1)
            sys.stdout = sys.stderr

    def report(self, data: Any, lines: Callable[[], Iterable[Line]]) -> None:
        if self.json:
            self.out.json(data)
        else:
            self.out.show(lines())

    def command(self, name: str, id: str | None = None, *rest: str) -> str:
        """A command on this ledger, ready to paste into a shell."""
        if id and id.startswith("-"):
            return shlex.join(["handoffs", name, *self._ledger_option, "--", id, *rest])
        return shlex.join(["handoffs", name, *([id] if id else []), *rest, *self._ledger_option])

    def hint(self, purpose: str, name: str, id: str | None = None, *rest: str) -> Line:
        if name == "resume" and RUN.fullmatch(id or ""):
            return Line(HOST_CONTINUES)
        return Line(f"{purpose}: ", (self.command(name, id, *rest), "cyan"))

    def on_ledger(self, message: str) -> str:
        """The commands that a message suggests get this ledger too."""
        return naming_ledger(message, self._ledger_option[1]) if self._ledger_option else message

    def complain(self, message: str) -> None:
        """Show an error."""
        first, *rest = Secrets().scrub(self.on_ledger(message)).split("\n")
        self.err.show([Line(("Error: ", "bold red"), first), *(Line(f"  {row}") for row in rest)])
