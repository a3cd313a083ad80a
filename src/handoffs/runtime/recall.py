"""Making a recorded call again, when the code that first made it will not run."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from handoffs.core.errors import UsageError
from handoffs.core.unpacking import Reader
from handoffs.ledger.records import Start

if TYPE_CHECKING:
    from handoffs.runtime.functions import FunctionTarget
    from handoffs.runtime.runs import Run
    from handoffs.runtime.targets import Call

_defined: dict[tuple[str, str], weakref.WeakValueDictionary[str, FunctionTarget[Any]]] = {}


def register(target: FunctionTarget[Any]) -> None:
    _defined.setdefault((target.kind, target.name), weakref.WeakValueDictionary())[
        target.defined
    ] = target


def namesakes(kind: str, name: str) -> dict[str, FunctionTarget[Any]]:
    """The latest function of this name from each place that defines one."""
    return dict(_defined.get((kind, name), {}))


def target_around(function: Any) -> FunctionTarget[Any] | None:
    """The source, effect or worker that was made from this function, if one was."""
    targets = (each for named in list(_defined.values()) for each in list(named.values()))
    return next((each for each in targets if each.function is function), None)


def has_namesakes(target: FunctionTarget[Any]) -> bool:
    return len(_defined[target.kind, target.name]) > 1


def recall(
    run: Run, start: Start, live: Mapping[str, Any] = {}
) -> tuple[FunctionTarget[Any], Call]:
    """Raises `UsageError` if the function or its arguments are not to be had."""
    found = namesakes(start.kind, start.name)
    if start.where in found:
        target = found[start.where]
    elif len(found) == 1:
        (target,) = found.values()
    else:
        raise UsageError(f"This program has {len(found)} {start.kind}s named {start.name}.")
    inputs = Reader().read(start.input, run.history.evidence_of) if start.input else {}
    inputs |= {name: live[name] for name in target.signature.context if name in live}
    return target, target.rebind(inputs, run.secrets, run.deps)
