"""From the words on the command line to an exit code."""

from __future__ import annotations

import asyncio
import inspect
import io
import os
import re
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from cyclopts import App, CycloptsError, Group, Parameter, UnknownOptionError

from handoffs.cli import bridge, commands, deciding, evaluating, keeping, ui
from handoffs.cli.options import COMMON, Common
from handoffs.cli.session import WRONG_USE, Session
from handoffs.cli.tracing import trace_as_configured
from handoffs.core.errors import HandoffsError

_SURROGATE = re.compile("[\ud800-\udfff]")
_GROUPS: dict[str, tuple[Callable[..., object], ...]] = {
    "Run": (commands.run, commands.resume, commands.cancel, commands.runner),
    "Look": (commands.runs, commands.show, commands.why, commands.gates, ui.ui),
    "Decide": (
        commands.inbox,
        deciding.answer,
        deciding.extend,
        deciding.approve,
        deciding.deny,
        deciding.resolve,
    ),
    "Keep": (keeping.prune, keeping.backup, keeping.copy),
}


def _version() -> str:
    from importlib.metadata import version

    return version("handoffs")


def _app() -> App:
    app = App(
        name="handoffs",
        help="Checked, durable handoffs for AI agents that touch real systems.",
        help_format="plaintext",
        help_epilogue="Exit codes: 0 completed, 1 another outcome, 2 wrong use, "
        "3 waiting for a person.",
        version=_version,
        default_parameter=Parameter(negative=(), show_default=False),
        group_commands=Group("Options", sort_key=len(_GROUPS)),
    )
    for place, (title, functions) in enumerate(_GROUPS.items()):
        group = Group(title, sort_key=place)
        for order, function in enumerate(functions):
            app.command(function, group=group, sort_key=order)
    app.command(evaluating.commands)
    app.command(bridge.commands)
    return app


def _execute(words: list[str]) -> int:
    if broken := [word for word in words if _SURROGATE.search(word)]:
        Session().complain(f"{broken[0]} is not valid text. Give arguments in UTF-8.")
        return WRONG_USE
    try:
        command, bound, _ = _app().parse_args(words, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        error.verbose = False
        name = "".join(f"{each} " for each in error.command_chain or ())
        advice = f"See `handoffs {name}--help`."
        if name == "run " and isinstance(error, UnknownOptionError):
            advice = "A flow's own arguments go after `--`: handoffs run FILE.py -- --name value"
        Session().complain(f"{error}\n{advice}")
        return WRONG_USE
    trace_as_configured(lambda problem: Session().complain(problem))
    try:
        result = command(*bound.args, **bound.kwargs)
        return int((asyncio.run(result) if inspect.iscoroutine(result) else result) or 0)
    except HandoffsError as error:
        given = (each for each in bound.arguments.values() if isinstance(each, Common))
        next(given, COMMON).session().complain(str(error))
        return WRONG_USE


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = _execute(sys.argv[1:])
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except BrokenPipeError:  # as in `handoffs runs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        code = 1
    sys.exit(code)
