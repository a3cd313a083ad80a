"""Put eight faults to handoffs and its peers, and print what was seen as a Markdown table.

The exit code is 1 if a cell of handoffs is not the right result.
"""

import argparse
import contextlib
import importlib
import os
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from types import ModuleType

from benchmarks.matrix.faults import ROWS
from benchmarks.matrix.processes import OUTPUT
from tests.services.temporal import HOW_TO_INSTALL, Temporal, find_program

SYSTEMS = ("handoffs", "langgraph", "dbos", "temporal", "pydantic_ai", "openai_agents")
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def main() -> None:
    given = _arguments()
    os.environ.update(NO_TELEMETRY)
    contestants = [importlib.import_module(f"{__package__}.on_{name}") for name in given.systems]
    table = [["Fault", *(each.NAME for each in contestants)], ["---"] * (len(contestants) + 1)]
    wrong = []
    with Temporal() if "temporal" in given.systems else contextlib.nullcontext() as server:
        if server:
            os.environ["TEMPORAL_ADDRESS"] = server.address
        for row in (row for row in ROWS if row.__name__ in given.rows):
            table.append([row.__doc__])
            for contestant in contestants:
                right = getattr(contestant, "RIGHT", {}).get(row.__name__, {})
                options = right if given.judged else contestant.OPTIONS.get(row.__name__, ())
                seen = {each: _trial(row, contestant, each, given.verbose) for each in options}
                table[-1].append(_cell(seen))
                wrong += [
                    f"Wrong in the row {row.__name__}: {seen[option]!r} should be {result!r}."
                    for option, result in right.items()
                    if seen[option] != result
                ]
    for cells in table:
        print(f"| {' | '.join(cells)} |")
    packages = (package for each in contestants for package in each.PACKAGES)
    print("\n" + ", ".join(f"{package} {version(package)}" for package in packages))
    sys.exit("\n".join(wrong) or None)


def _arguments() -> argparse.Namespace:
    rows = [row.__name__ for row in ROWS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--judged", action="store_true", help="only what decides the exit code")
    parser.add_argument("--verbose", action="store_true", help="show the contestants' output")
    given = parser.parse_args()
    if "temporal" in given.systems and not find_program():
        parser.error(HOW_TO_INSTALL)
    return given


def _trial(row: Callable, contestant: ModuleType, option: str, verbose: bool) -> str:
    print(f"{contestant.NAME}, {row.__name__}, {option or 'default'}", end=": ", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="matrix-") as folder, contextlib.chdir(folder):
        try:
            seen = row(contestant, option)
        finally:
            if verbose:
                print(OUTPUT.read_text(), end="", file=sys.stderr)
    print(seen, file=sys.stderr)
    return seen


def _cell(seen: dict[str, str]) -> str:
    lines = (f"*{option}:* {text}" if option else f"**{text}**" for option, text in seen.items())
    return "<br>".join(lines) or "n/a"


if __name__ == "__main__":
    main()
