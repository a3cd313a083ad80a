"""A flow's signature as a command line. Cyclopts places the words, and pydantic reads them."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import shlex
import types
import typing
from collections import abc
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter, default_name_transform
from pydantic import PydanticUserError, TypeAdapter

from handoffs.cli.drawing.screen import Line, Screen
from handoffs.cli.drawing.wording import block, table
from handoffs.cli.loading import Flow
from handoffs.core.conforming import conformer_for
from handoffs.core.errors import UsageError
from handoffs.core.payloads import encode, explain
from handoffs.runtime.typed import expected, meanings

_Kind = inspect.Parameter
_COLLECTIONS = (list, set, frozenset, tuple, abc.Sequence, abc.Collection, abc.Iterable, abc.Set)


class _Argument:
    def __init__(self, parameter: inspect.Parameter, annotation: Any) -> None:
        self.parameter = parameter
        if annotation is Any and type(parameter.default) in (bool, int, float, list, dict):
            annotation = type(parameter.default)
        self._annotation, bare = annotation, _bare(annotation)
        self._is_single = parameter.kind in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)
        self._is_flag = bare is bool and not self._is_single
        self._is_many = (typing.get_origin(bare) or bare) in _COLLECTIONS and not self._is_single
        items = [each for each in typing.get_args(bare) if each is not ...]
        self._item = items[0] if len(set(map(repr, items))) == 1 else Any

    def for_cyclopts(self) -> inspect.Parameter:
        """The same parameter taking only words. Its default is a filler, which is never used."""
        shape: Any = bool if self._is_flag else list[str] if self._is_many else str
        settings = Parameter(
            consume_multiple=self._is_many or None, negative_iterable=(), json_list=False
        )
        filler = _Kind.empty if self.parameter.default is _Kind.empty else shape()
        return self.parameter.replace(annotation=Annotated[shape, settings], default=filler)

    def help_row(self) -> tuple[str, str, str]:
        name, kind, default = self.parameter.name, self.parameter.kind, self.parameter.default
        option = default_name_transform(name)
        labels: dict[object, str] = {
            _Kind.POSITIONAL_ONLY: name.upper(),
            _Kind.VAR_POSITIONAL: f"{name.upper()}...",
            _Kind.VAR_KEYWORD: "--ANY-NAME",
            _Kind.KEYWORD_ONLY: f"--{option}",
        }
        label = labels.get(kind, f"{name.upper()}, --{option}")
        try:
            one = self._item if self._is_many else _bare(self._annotation)
            takes = expected(TypeAdapter(one).json_schema()) + ", one or more" * self._is_many
        except PydanticUserError:
            takes = "cannot be typed"
        if self._is_flag:
            label, takes = f"--{option}, --no-{option}", "no value"
        if default is _Kind.empty:
            return label, "" if self._is_single else "required", takes
        return label, f"{default!r:.30}", takes

    def read(self, given: Any) -> Any:
        if self.parameter.kind is _Kind.VAR_POSITIONAL:
            return tuple(_read(text, self._annotation) for text in given)
        if self.parameter.kind is _Kind.VAR_KEYWORD:
            return {name: _read(text, self._annotation) for name, text in given.items()}
        if not self._is_many:
            return given if self._is_flag else _read(given, self._annotation)
        whole = [each for each in meanings(given[0]) if isinstance(each, list)] if given else []
        if whole and len(given) == 1:
            with contextlib.suppress(ValueError):
                return TypeAdapter(self._annotation).validate_json(encode(whole[0]))
        items = [_read(text, self._item) for text in given]
        kind = _bare(self._annotation)
        is_lazy = (typing.get_origin(kind) or kind) in (abc.Iterable, abc.Collection)
        conform = None if is_lazy else conformer_for(self._annotation)  # the items are validated
        return conform(items) if conform else items


def _bare(annotation: Any) -> Any:
    """A type without its `Annotated` and its `| None`."""
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    others = [each for each in inner if each is not type(None)]
    if origin is Annotated or (origin in (typing.Union, types.UnionType) and len(others) == 1):
        return _bare(others[0])
    return annotation


def _read(text: str, annotation: Any) -> Any:
    adapter, problems = TypeAdapter(annotation), []
    for meaning in meanings(text):
        try:  # strictly if it is a bool, which would otherwise pass for the number 0 or 1
            return adapter.validate_json(encode(meaning), strict=type(meaning) is bool or None)
        except ValueError as error:
            problems.append(error)
    raise problems[min(1, len(problems) - 1)]


def parse(
    flow: Flow, spec: str, words: list[str], screen: Screen
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """The arguments that these words stand for; None if they asked for help and got it."""
    signature = flow.signature
    arguments = {n: _Argument(p, signature.types[n]) for n, p in signature.parameters.items()}
    usage = shlex.join(["handoffs", "run", spec, "--"])
    options = itertools.takewhile(lambda word: word != "--", words)
    if not {"-h", "-h" if "help" in arguments else "--help"}.isdisjoint(options):
        screen.show(_help_lines(flow, usage, arguments.values()))
        return None

    def stand_in() -> None: ...

    parameters = [argument.for_cyclopts() for argument in arguments.values()]
    stand_in.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    stand_in.__annotations__ = {each.name: each.annotation for each in parameters}
    app = App(name="flow", default_command=stand_in, help_flags=[], version_flags=[])
    see = f"List them with: {usage} --help"
    try:
        _, bound, _ = app.parse_args(words, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        error.verbose = False
        problem = str(error).replace('Command "flow" parameter', "The parameter")
        raise UsageError(f"Wrong arguments for {flow.name}. {problem}\n{see}") from None
    for name, given in bound.arguments.items():
        try:
            bound.arguments[name] = arguments[name].read(given)
        except PydanticUserError:
            raise UsageError(
                f"`{name}` of {flow.name} has a type that cannot be typed on a command line. "
                "Use plain data or a pydantic model, or name it in `context=` and define `deps`."
            ) from None
        except ValueError as error:
            problem = f"Wrong arguments for {flow.name}. `{name}`: {explain(error)}."
            raise UsageError(f"{problem}\n{see}") from None
    return _as_call(flow, bound)


def _help_lines(flow: Flow, usage: str, arguments: Iterable[_Argument]) -> Iterator[Line]:
    rows = [argument.help_row() for argument in arguments]
    yield Line(("Usage: ", "bold"), usage, " ARGS" if rows else "")
    if about := inspect.getdoc(flow.function):
        yield Line()
        yield from block(about, 0)
    yield Line()
    yield from table(("ARGUMENT", "DEFAULT", "TAKES"), rows) if rows else [Line("No arguments.")]


def _as_call(flow: Flow, bound: inspect.BoundArguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """By name where it can be, since a `context=` parameter may come before the others."""
    whole = inspect.BoundArguments(inspect.signature(flow.function), bound.arguments)
    return whole.args, whole.kwargs
