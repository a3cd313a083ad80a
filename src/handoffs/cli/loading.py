"""Finding flows in a user's file."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from handoffs.core.errors import UsageError
from handoffs.core.payloads import digest
from handoffs.core.secrets import Secrets
from handoffs.runtime.functions import FunctionTarget

Flow: TypeAlias = FunctionTarget[Any]

_OUR_CODE = (str(Path(__file__).parent.parent), "<frozen ", str(Path(importlib.__file__).parent))
_FRAMES_SHOWN = 5

_folders: set[Path] = set()  # those that flows have been loaded from


class FlowFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self._file = Path(os.path.realpath(os.path.expanduser(path)))
        if not os.path.isfile(self._file):
            raise UsageError(f"There is no file {path}. Give the Python file that holds the flow.")
        self.names = vars(_load(self._file))
        marked = {
            name: inspect.getattr_static(thing, "__handoffs__", None)
            for name, thing in self.names.items()
        }
        self._targets = {name: t for name, t in marked.items() if isinstance(t, FunctionTarget)}

    @property
    def has_flows(self) -> bool:
        return any(target.kind == "flow" for target in self._targets.values())

    @property
    def flows(self) -> list[Flow]:
        """Those that it defines or imports."""
        found = list(dict.fromkeys(t for t in self._targets.values() if t.kind == "flow"))
        if not found:
            raise UsageError(f"{self.path} has no flow. Put @hf.flow on an async function in it.")
        return found

    def find(self, name: str | None) -> Flow:
        """The flow with this name. With none: its only flow, or the one named after the file."""
        if name:
            named = (each for each in self._targets.values() if each.name == name)
            if flow := self._targets.get(name) or next(named, None):
                return flow
            names = ", ".join(flow.name for flow in self.flows)
            raise UsageError(f"{self.path} has no flow {name!r}. It has: {names}.")
        own = [flow for flow in self.flows if flow.where.startswith(f"{self._file}:")] or self.flows
        chosen = own if len(own) == 1 else [flow for flow in own if flow.name == self._file.stem]
        if len(chosen) != 1:
            raise UsageError(
                f"{self.path} has several flows: {', '.join(flow.name for flow in own)}. "
                f"Name one, as in {self.path}:{own[-1].name}."
            )
        return chosen[0]

    def deps_for(self, flow: object) -> Any:
        """The `deps` beside the flow's definition, which a resume finds too, or this file's."""
        function = inspect.unwrap(flow.function) if isinstance(flow, FunctionTarget) else None
        beside = getattr(function, "__globals__", {})
        found = beside.get("deps", self.names.get("deps"))
        return None if isinstance(found, ModuleType) else found


def split(spec: str) -> tuple[str, str | None]:
    """FILE[:FLOW] in its two parts. A file's own name may have a colon."""
    path, colon, name = spec.rpartition(":")
    if not colon or os.path.isfile(spec) or spec.endswith(".py"):
        return spec, None
    return path, name


def flow_of(run: str, flow_name: str, where: str, spec: str | None = None) -> tuple[Flow, Any]:
    """A run's flow and its deps: from the file that it recorded, unless `spec` names another."""
    path, name = split(spec or where)
    if not spec and not os.path.isfile(path):
        lost = f"was in {path}, which is gone" if path else "is not at the top level of a file"
        raise UsageError(
            f"The flow {flow_name} of run {run!r} {lost}. "
            "Name a file that has it: `handoffs resume RUN FILE.py`."
        )
    file = FlowFile(path)
    flow = file.find((spec and name) or flow_name)
    return flow, file.deps_for(flow)


def _refuse_namesakes(file: Path) -> None:
    """Python has one module of each name, so a flow could get another folder's `helpers`."""
    for sibling in file.parent.glob("*") if _folders else ():
        loaded = inspect.getattr_static(sys.modules.get(sibling.stem), "__file__", None)
        if loaded and sibling != file and (sibling.suffix == ".py" or sibling.is_dir()):
            top = Path(loaded).parents[Path(loaded).name == "__init__.py"]
            if top in _folders and top != file.parent:
                raise UsageError(
                    f"{file.parent} and {top} both have a module {sibling.stem}, and one process "
                    "can load only one. Start a runner for each folder, naming its files."
                )
    _folders.add(file.parent)


def _load(file: Path) -> ModuleType:
    for module in list(sys.modules.values()):
        if inspect.getattr_static(module, "__file__", None) == str(file):
            return module
    _refuse_namesakes(file)
    sys.argv = [str(file)]  # a script that reads its arguments must not find ours
    try:
        return _import(file)
    except (Exception, SystemExit) as error:
        raise UsageError(_import_failure(file, error)) from None


def _import(file: Path) -> ModuleType:
    top = file.parent
    while (top / "__init__.py").is_file() and top.name.isidentifier():
        top = top.parent
    sys.path[:0] = dict.fromkeys([str(top), str(file.parent)])
    if top != file.parent and file.stem.isidentifier():
        return importlib.import_module(".".join(file.relative_to(top).with_suffix("").parts))
    name = file.stem
    if name in sys.modules or name in sys.stdlib_module_names or not name.isidentifier():
        name = f"flows_{digest(bytes(file), 4)}"
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _import_failure(file: Path, error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return (
            f"{file} exits when it is imported. "
            'Put its script part under `if __name__ == "__main__":`.'
        )
    frames = traceback.extract_tb(error.__traceback__)
    places = [(f.filename, f.lineno) for f in frames if not f.filename.startswith(_OUR_CODE)]
    problem = str(error)
    if isinstance(error, SyntaxError):
        problem = error.msg
        places.append((error.filename or str(file), error.lineno))
    lines = [f"{file} failed on import. {type(error).__name__}: {problem}"]
    lines += [f"at {name}:{line}" for name, line in places[-_FRAMES_SHOWN:]]
    return Secrets().for_error(error).scrub("\n".join(lines))
