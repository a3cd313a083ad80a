"""Finding the workers that `handoffs eval compare` is to run."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from handoffs.cli.loading import FlowFile, split
from handoffs.core.errors import HandoffsError, UsageError
from handoffs.core.secrets import Secrets
from handoffs.evaluation.trials import Contender, check_name
from handoffs.runtime.faults import describe
from handoffs.runtime.targets import Target, target_of


def load(
    spec: str, recorded: Collection[str], model: str | None = None, instructions: str | None = None
) -> Contender:
    """The worker that FILE.py[:NAME] names. `recorded` are the names that the cases give."""
    path, name = split(spec)
    file = FlowFile(path)
    worker = _find(file, name or (min(recorded) if len(recorded) == 1 else None), model)
    if model or instructions:
        worker = _recast(worker, model, instructions)
    return Contender(worker, file.deps_for(worker))


def _find(file: FlowFile, name: str | None, model: str | None) -> Target[Any]:
    targets = {key: it for key, thing in file.names.items() if (it := _as_target(thing))}
    workers = {key: it for key, it in targets.items() if it.kind == "worker" and not it.variant}
    named = [it for it in dict.fromkeys(workers.values()) if it.name == name]
    if name in workers or len(named) == 1:
        return workers.get(name or "") or named[0]
    if name not in targets and inspect.isfunction(make := file.names.get(name or "")):
        return _made_by(make, model)
    raise UsageError(
        f"{file.path} has no single worker {name or 'for these cases'}. Name one, or a function "
        f"that makes one, as in {file.path}:NAME. It has: {', '.join(workers) or 'none'}."
    )


def _as_target(thing: object) -> Target[Any] | None:
    found = thing if isinstance(thing, Target) else inspect.getattr_static(thing, "__handoffs__", 0)
    return found if isinstance(found, Target) else None


def _made_by(make: Any, model: str | None) -> Target[Any]:
    takes_model = model and "model" in inspect.signature(make).parameters
    try:
        return target_of(make(model=model) if takes_model else make())
    except HandoffsError:
        raise
    except Exception as error:
        raise UsageError(
            f"{make.__name__} made no worker ({describe(error, Secrets(b''))}). It is called with "
            "no arguments, or with `model=` if --model is given."
        ) from None


def _recast(worker: Target[Any], model: str | None, instructions: str | None) -> Target[Any]:
    from handoffs.agents import models
    from handoffs.agents.agent import Agent

    if not isinstance(worker, Agent):
        raise UsageError(
            f"{worker.name} is not an hf.Agent, so --model and --instructions cannot change it. "
            "Define the candidate in a file, and name that."
        )
    if model and model != worker.model:
        worker = worker.changed(model=models.checked(model), price=None)
    if instructions:
        try:
            text = Path(instructions).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise UsageError(f"--instructions takes a UTF-8 text file ({error}).") from None
        worker = worker.changed(instructions=text)
    return worker


def use_recorded_checks(contenders: Sequence[Contender], names: Collection[str]) -> None:
    known = {check_name(check) for each in contenders for check in each.worker.checks}
    if unknown := set(names) - known:
        raise UsageError(
            f"There is no check {min(unknown)} in `checks=`. "
            f"There are: {', '.join(sorted(known)) or 'none'}."
        )
    for each in contenders:
        each.recorded_checks = names
