"""Writes that differ only in an id or a time that the code made up for each try."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from handoffs.core.effects import Effect
from handoffs.core.fingerprints import GENERATED
from handoffs.core.payloads import canonical

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step


def without_ids(effect: Effect) -> str:
    return GENERATED.sub("", f"{effect.action}{effect.key}")


def differ_only_in_new_ids(step: Step, one: Effect, other: Effect) -> bool:
    """Two ids that one input or one reading lists are not new: they name two items."""
    texts = [f"{each.action}{each.key}" for each in (one, other)]
    if texts[0] == texts[1] or without_ids(one) != without_ids(other):
        return False
    pairs = [it for it in zip(*map(GENERATED.findall, texts), strict=False) if it[0] != it[1]]
    for caller in step.lineage():
        listed = _listed_for(caller) if caller is not step else {}
        if any(listed.get(ours, set()) & listed.get(theirs, set()) for ours, theirs in pairs):
            return False
    return True


def _listed_for(caller: Step) -> dict[str, set[int]]:
    tally = caller.tally
    if tally.listed_up_to < 0:
        tally.listed_up_to = 0
        _add(tally.listed, caller.call.plain)
    for evidence in tally.gathered[tally.listed_up_to :]:
        for fact in evidence:
            _add(tally.listed, fact.value)
    tally.listed_up_to = len(tally.gathered)
    return tally.listed


def _add(listed: dict[str, set[int]], plain: Any) -> None:
    text = canonical(plain).decode()
    for found in GENERATED.findall(text):
        listed.setdefault(found, set()).add(hash(text))
