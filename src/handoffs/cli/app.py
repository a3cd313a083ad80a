"""From the words on the command line to an exit code."""

from __future__ import annotations

import asyncio
import importlib
import inspect
import io
import os
import re
import signal
import sys
from typing import Any, NoReturn

from cyclopts import App, CycloptsError, Group, Parameter, UnknownOptionError

from handoffs.cli.commands.options import COMMON, Common
from handoffs.cli.session import WRONG_USE, Session
from handoffs.cli.tracing import trace_as_configured
from handoffs.core.errors import HandoffsError

_SURROGATE = re.compile("[\ud800-\udfff]")
# Each command, with its module in `commands`. A module is imported only when it is needed.
_GROUPS = {
    "Run": dict.fromkeys(["run", "resume", "cancel", "runner"], "running"),
    "Look": dict.fromkeys(["runs", "show", "why", "gates"], "looking") | {"ui": "ui"},
    "Decide": {"inbox": "looking"}
    | dict.fromkeys(["answer", "extend", "approve", "deny", "resolve"], "deciding"),
    "Keep": dict.fromkeys(["prune", "backup", "copy"], "keeping"),
}
_WITH_SUBCOMMANDS = {"eval": "evaluating", "bridge": "bridge"}


def _version() -> str:
    from importlib.metadata import version

    return version("handoffs")


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"handoffs.cli.commands.{module}"), name)


def _app(words: list[str]) -> App:
    """With the command that the words choose, or else with all, to list or to suggest them."""
    names = set(_WITH_SUBCOMMANDS).union(*_GROUPS.values())
    wanted = names.intersection(words[:1]) or names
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
    for place, (title, modules) in enumerate(_GROUPS.items()):
        group = Group(title, sort_key=place)
        for order, (name, module) in enumerate(modules.items()):
            if name in wanted:
                app.command(_load(module, name), group=group, sort_key=order)
    for name, module in _WITH_SUBCOMMANDS.items():
        if name in wanted:
            app.command(_load(module, "commands"))
    return app


def _execute(words: list[str]) -> int:
    if broken := [word for word in words if _SURROGATE.search(word)]:
        Session().complain(f"{broken[0]} is not valid text. Give arguments in UTF-8.")
        return WRONG_USE
    try:
        command, bound, _ = _app(words).parse_args(words, print_error=False, exit_on_error=False)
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
