"""An index of earlier writes, so that a new write is compared only with those it might repeat."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from handoffs.core.effects import Effect
from handoffs.runtime.effects import lookalikes, routes
from handoffs.runtime.effects.routes import Handoff

T = TypeVar("T", bound=Hashable)


class Query(NamedTuple):
    """A write, and the handoff by which it leaves the step that has the index."""

    effect: Effect
    top: Handoff | None  # None: it may be the same work as any write


class WriteIndex(Generic[T]):
    """Among writes that came through like handoffs, only those with a tag in common can be repeats.

    Writes that came through unlike handoffs are always compared.
    """

    def __init__(self) -> None:
        self._places: dict[T, list[dict[T, None]]] = {}
        self._by_tag: defaultdict[Hashable, dict[T, None]] = defaultdict(dict)
        self._by_shape: defaultdict[str, dict[Hashable, dict[T, None]]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, item: T, write: Query) -> None:
        if item not in self._places:
            like = self._by_shape[write.effect.name].setdefault(_shape(write), {})
            self._places[item] = places = [like, *(self._by_tag[tag] for tag in _tags(write))]
            for place in places:
                place[item] = None

    def discard(self, item: T) -> None:
        for place in self._places.pop(item, ()):
            del place[item]

    def find(self, write: Query | None) -> Iterable[T]:
        """Those that this write may be repeating, the ones with its arguments first; or all."""
        if write is None:
            return list(self._places)
        if not (shapes := self._by_shape.get(write.effect.name)):
            return ()
        own = _shape(write)
        tagged = (self._by_tag.get(tag, ()) for tag in _tags(write))
        unlike = (items for shape, items in shapes.items() if shape != own or shape is None)
        return dict.fromkeys(itertools.chain(*tagged, *unlike))


def _shape(write: Query) -> Hashable:
    top = write.top
    return top and (top.name, top.is_write, top.is_agent, frozenset(top.inputs))


def _tags(write: Query) -> list[Hashable]:
    effect, top = write
    tags: list[Hashable] = [("arguments", effect.arguments), ("call", effect.call)]
    if top:
        work = lookalikes.without_ids(effect) if top.is_write else routes.task_inputs(top)
        tags += [("work", frozenset(work.items()) if isinstance(work, dict) else work)]
        tags += [("task", top.task)] * (top.task is not None)
    return [(effect.name, tag) for tag in tags]
