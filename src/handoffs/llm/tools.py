"""Targets as a model's tools: how they are described, and how a model's arguments are read."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, Literal, NotRequired

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from handoffs.llm.schemas import described, portable
from handoffs.runtime.functions import FunctionTarget
from handoffs.runtime.targets import Target

_Kind = inspect.Parameter


class Tool:
    """A name and parameters that a model is offered. Built once, with its agent."""

    def __init__(
        self,
        name: str,
        description: str | None,
        types: Mapping[str, Any],
        defaults: Mapping[str, Any] = {},
        takes_any: bool = False,
    ) -> None:
        fields = {key: NotRequired[it] if key in defaults else it for key, it in types.items()}
        arguments = TypedDict("Arguments", fields)  # type: ignore[misc]
        config = ConfigDict(extra="allow" if takes_any else "forbid")
        self._adapter, schema = described(
            with_config(config)(arguments),
            f"the arguments of {name}",
            "Use plain data, and name any other parameter in `context=`.",
        )
        for key, default in defaults.items():
            if type(default) in (bool, int, str):
                schema["properties"][key]["default"] = default
        self.name, self.description, self.types = name, description, types
        self.schema = portable(schema)

    def arguments(self, json: str) -> dict[str, Any]:
        """Raises `ValidationError`."""
        found: dict[str, Any] = self._adapter.validate_json(json)
        return found


class TargetTool(Tool):
    """A function takes its parameters; any other worker, a prompt and its declared `inputs`."""

    def __init__(self, target: Target[Any], name: str) -> None:
        self.target = target
        self._by_position: dict[str, Any] = {}
        if not isinstance(target, FunctionTarget):
            types = {"prompt": str, **getattr(target, "inputs", {})}
            super().__init__(name, getattr(target, "description", None), types)
            return
        signature = target.signature
        if schema := getattr(target, "input_schema", None):  # `bind` checks calls against it
            super().__init__(name, inspect.getdoc(target.function), {}, takes_any=True)
            self.schema = portable(schema)
            return
        bound = list(inspect.signature(target.function).parameters)[: len(target.self_)]
        kinds = {name: it.kind for name, it in signature.parameters.items() if name not in bound}
        offered = {
            name: signature.parameters[name].default
            for name, kind in kinds.items()
            if kind not in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)
        }
        self._by_position = {
            name: default
            for name, default in offered.items()
            if kinds[name] is _Kind.POSITIONAL_ONLY
        }
        super().__init__(
            name,
            inspect.getdoc(target.function),
            {name: signature.types[name] for name in offered},
            {name: default for name, default in offered.items() if default is not _Kind.empty},
            takes_any=_Kind.VAR_KEYWORD in kinds.values(),
        )

    def split(self, named: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Valid arguments as the positional and keyword ones of a handoff."""
        if isinstance(self.target, FunctionTarget):
            for name in self.target.signature.context:  # `**kwargs` would let a model set them
                named.pop(name, None)
        return tuple(named.pop(name, it) for name, it in self._by_position.items()), named


REPORT = Tool(
    "report_problem",
    "Only if your other tools cannot finish the task: say so, or ask a person.",
    {"kind": Literal["incomplete", "unsure", "needs_person"], "detail": str},
)
