"""A case set: recorded tasks as a JSON Lines file. Each line stands alone."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import msgspec

from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.facts import Check, Fact
from handoffs.core.outcomes import NO_USAGE, Usage
from handoffs.core.packing import Packed
from handoffs.core.payloads import encode
from handoffs.core.secrets import Secrets
from handoffs.ledger.files import replacing

FORMAT = 1
MAX_LINE_BYTES = 256 * 2**20

Moment: TypeAlias = Annotated[datetime, msgspec.Meta(tz=True)]
Seconds: TypeAlias = Annotated[float, msgspec.Meta(ge=0)]
Ending: TypeAlias = Literal["completed", "partial", "stale", "rejected", "failed", "unknown"]


class _Part(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A misspelled field is refused: dropping it would change the case in silence."""


class Reading(_Part, kw_only=True):
    """What makes a read's value a fact."""

    as_of: Moment | None = None
    max_age: Seconds | None = None
    origin: str | None = None
    version: str | None = None
    final: bool = False
    hearsay: bool = False
    address: str = ""


class RecordedCall(_Part, kw_only=True):
    """One thing that the worker asked of the world, and what came back `at` that moment."""

    kind: Literal["read", "write", "question", "now"]
    name: str
    arguments: dict[str, Any] = {}
    at: Moment | None = None
    status: Ending = "completed"
    code: str = ""
    message: str = ""
    value: Any = None
    types: Any = None
    reading: Reading | None = None
    rechecked: list[Fact] = []  # what a write's recheck read again
    reused: bool = False
    inference: bool = False


class RecordedArtifact(_Part, kw_only=True):
    name: str
    version: int = 1
    value: Any
    types: Any = None
    schema: dict[str, Any] = {}
    evidence: list[Fact] = []


class Result(_Part, kw_only=True):
    """How a task ended. `seconds` is its working time without its reads and writes."""

    status: Ending
    code: str = ""
    message: str = ""
    value: Any = None
    checks: list[Check] = []
    usage: Usage = NO_USAGE
    unpriced: bool = False
    seconds: Seconds | None = None


class Case(_Part, kw_only=True):
    """`evidence` has the facts that came with the `inputs`, by the outcome that brought them."""

    format: int
    id: str
    worker: str
    variant: str = ""
    model: str = ""
    started_at: Moment
    inputs: dict[str, Any]
    types: dict[str, Any] = {}
    evidence: dict[str, list[Fact]] = {}
    artifacts: dict[str, RecordedArtifact] = {}
    calls: list[RecordedCall] = []
    outcome: Result


class _Versioned(msgspec.Struct):
    format: int = FORMAT


def read_cases(path: str) -> dict[str, Case]:
    """Each case under its place, such as "cases.jsonl, line 3"."""
    cases: dict[str, Case] = {}
    lines: dict[str, int] = {}
    try:
        with open(path, "rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
                place = f"{path}, line {number}"
                if case := _decoded(line, place):
                    if (first := lines.setdefault(case.id, number)) != number:
                        raise UsageError(
                            f"{place}: line {first} has the id {case.id!r} too. Remove one of "
                            "the two, or give it another id."
                        )
                    cases[place] = case
    except OSError as error:
        raise UsageError(
            f"{path} cannot be read ({error.strerror}). Make a case set with "
            "`handoffs eval export WORKER FILE`."
        ) from None
    if not cases:
        raise UsageError(f"{path} has no case. Make some with `handoffs eval export WORKER FILE`.")
    return cases


def _decoded(line: bytes, place: str) -> Case | None:
    try:
        if len(line) > MAX_LINE_BYTES:
            problem = f"it is over {MAX_LINE_BYTES // 2**20} MB. Remove that case."
        elif not (text := line.decode("utf-8-sig").strip()):
            return None
        elif (format := msgspec.json.decode(text, type=_Versioned).format) != FORMAT:
            problem = f"its format is {format}, and this handoffs reads {FORMAT}. Upgrade it."
        else:
            return _checked(msgspec.json.decode(text, type=Case))
    except UnicodeDecodeError:
        problem = "it is not UTF-8. Save the file as UTF-8."
    except Unrecordable as error:
        problem = f"a value cannot be used: {error}"
    except msgspec.ValidationError as error:
        problem = f"{error}. Correct it: each line is one case."
    except (msgspec.DecodeError, RecursionError) as error:
        problem = (
            f"it is not one JSON object ({error}). Keep each case on one line, as `jq -c` does."
        )
    raise UsageError(f"{place}: {problem}")


def _checked(case: Case) -> Case:
    values = [each for call in case.calls for each in (call.arguments, call.value)]
    for value in (case.inputs, case.outcome.value, *values):
        Packed(value, Secrets(b""))  # held to the limits of a run's own values
    lists = [*case.evidence.values(), *(each.evidence for each in case.artifacts.values())]
    for facts in lists + [call.rechecked for call in case.calls]:
        if any(None in (fact.as_of.tzinfo, fact.read_at.tzinfo) for fact in facts):
            raise msgspec.ValidationError("The time of a fact has no time zone")
    return case


@contextlib.contextmanager
def writing_cases(path: str, replace: bool) -> Iterator[Callable[[Case], object]]:
    """A way to add cases to a private file, which appears whole or not at all."""
    target = Path(path)
    if os.path.lexists(target) and not (replace and target.is_file()):
        raise UsageError(f"{path} exists, and may hold edits. Name a new file, or add --force.")
    try:
        with replacing(target) as file:
            yield lambda case: file.write(msgspec.json.format(encode(case), indent=0) + b"\n")
    except OSError as error:
        raise UsageError(f"{path} cannot be written ({error.strerror}). Name another.") from None
