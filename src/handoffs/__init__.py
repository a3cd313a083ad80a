"""Checked, durable handoffs for AI agents that touch real systems."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from handoffs.core.budgets import Budget
from handoffs.core.effects import NotApplied
from handoffs.core.errors import HandoffsError, LedgerError, UsageError
from handoffs.core.facts import Evidence
from handoffs.core.inbox import InboxItem
from handoffs.core.outcomes import (
    Canceled,
    Completed,
    Failed,
    InputRequired,
    NotCompleted,
    Outcome,
    Partial,
    Rejected,
    Stale,
    Unknown,
)
from handoffs.runtime.artifacts import Artifact, artifact
from handoffs.runtime.calls import fan_out, handoff, options
from handoffs.runtime.durable import ask, current, now, sleep
from handoffs.runtime.effects.declaring import effect
from handoffs.runtime.effects.undoing import compensate
from handoffs.runtime.flows import flow
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.progress import TokenProgress
from handoffs.runtime.running import run, run_sync
from handoffs.runtime.runtime import Runtime
from handoffs.runtime.sources import provenance, source
from handoffs.runtime.workers import report, worker

# These need pydantic or more, which a command such as `handoffs runs` should not wait for.
_ON_FIRST_USE = {
    "Agent": "agents.agent",
    "Calculation": "core.claims",
    "Input": "core.claims",
    "Observed": "core.claims",
    "Quoted": "core.claims",
    "Recomputed": "core.claims",
    "Role": "teams.casting",
    "State": "runtime.state.state",
    "Task": "teams.tasks",
    "blackboard": "teams.boards",
    "corroborate": "core.corroboration",
    "pipeline": "teams.pipelines",
    "roles": "teams.casting",
    "split": "evaluation.splitting",
    "supervise": "teams.supervisors",
}

if TYPE_CHECKING:
    from handoffs.agents.agent import Agent
    from handoffs.core.claims import Calculation, Input, Observed, Quoted, Recomputed
    from handoffs.core.corroboration import corroborate
    from handoffs.evaluation.splitting import split
    from handoffs.runtime.state.state import State
    from handoffs.teams.boards import blackboard
    from handoffs.teams.casting import Role, roles
    from handoffs.teams.pipelines import pipeline
    from handoffs.teams.supervisors import supervise
    from handoffs.teams.tasks import Task
else:

    def __getattr__(name: str) -> Any:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'handoffs' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"handoffs.{_ON_FIRST_USE[name]}"), name)
        return globals()[name]


__all__ = [
    "Agent",
    "Artifact",
    "Budget",
    "Calculation",
    "Canceled",
    "Completed",
    "Evidence",
    "Failed",
    "Gate",
    "HandoffsError",
    "InboxItem",
    "Input",
    "InputRequired",
    "LedgerError",
    "NotApplied",
    "NotCompleted",
    "Observed",
    "Outcome",
    "Partial",
    "Quoted",
    "Recomputed",
    "Rejected",
    "Role",
    "Runtime",
    "Stale",
    "State",
    "Task",
    "TokenProgress",
    "Unknown",
    "UsageError",
    "artifact",
    "ask",
    "blackboard",
    "compensate",
    "corroborate",
    "current",
    "effect",
    "fan_out",
    "flow",
    "handoff",
    "now",
    "options",
    "pipeline",
    "provenance",
    "report",
    "roles",
    "run",
    "run_sync",
    "sleep",
    "source",
    "split",
    "supervise",
    "worker",
]
