"""A run as a causal graph, and as a timeline. Both have the same nodes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator

from handoffs.ledger.history import History, StepLog
from handoffs.ledger.views.changes import states_of
from handoffs.ledger.views.labels import Labels
from handoffs.ledger.views.links import How, Links
from handoffs.ledger.views.outlines import Fold, Outline
from handoffs.ledger.views.parts import View, moment

_DISCARDED = ("rejected", "stale")
_OF_A_FOLD: View = {
    "kind": "fold",
    "detail": "",
    "effect": None,
    "attempt": 1,
    "round": 0,
    "inference": False,
    "late": False,
    "seconds": None,
    "children": 0,
    "opened": False,
}
_WAIT_SHARE = 0.15  # of the working time: the most room that one wait for a person takes


def _nodes(
    history: History, outline: Outline, labels: Labels
) -> Iterator[tuple[View, list[StepLog]]]:
    """Each node with the steps that it stands for. A `discarded` one is below a result that was."""
    discarded: set[str] = set()
    for shown, parent, depth in outline.rows():
        if isinstance(shown, Fold):
            steps = shown.steps
            name = f"{len(steps):,} more {shown.name or 'steps'}"
            node = (
                labels.of(steps[0]) | _OF_A_FOLD | {"id": f"{history.run}/{shown.id}", "name": name}
            )
        else:
            steps, node = [shown], labels.of(shown)
            node |= {"children": len(shown.children), "opened": shown.id in outline.opened}
        is_below = bool(parent and parent.id in discarded)
        if is_below or node["status"] in _DISCARDED:
            discarded.add(shown.id)
        hides = not node["opened"] and any(c.id in outline.notable for c in steps[0].children)
        place = {"parent": parent and f"{history.run}/{parent.id}", "depth": depth}
        yield node | place | {"discarded": is_below, "hides_trouble": hides}, steps


def graph_view(history: History, outline: Outline) -> View:
    """`nodes`, each handed off by its `parent`, and the `edges` along which results went.

    An edge joins two siblings, however deep below them its two steps are, or leads from a step up
    to the parent that cites it. `why` names the exact steps.
    """
    links = Links(history)
    shown = list(_nodes(history, outline, Labels(history, links.states)))
    nodes = {node["id"]: node for node, _ in shown}
    node_of = {
        each.id: node
        for node, steps in shown
        for step in steps
        for each in ([step] if node["opened"] else step.walk())
    }
    edges: dict[tuple[str, str], How] = {}
    for link in itertools.chain(links, links.to_first_writes()):
        if ends := _lifted(nodes, node_of[link.source.id], node_of[link.user.id], link.how):
            edges.setdefault(ends, link.how)
    return {"nodes": list(nodes.values()), "edges": _without_short_cuts(edges, nodes)}


def _lifted(nodes: dict[str, View], source: View, user: View, how: How) -> tuple[str, str] | None:
    while source["depth"] > user["depth"]:
        if source["parent"] == user["id"]:
            return (source["id"], user["id"]) if how == "cited" else None
        source = nodes[source["parent"]]
    while user["depth"] > source["depth"]:
        user = nodes[user["parent"]]
    while source["parent"] != user["parent"]:
        source, user = nodes[source["parent"]], nodes[user["parent"]]
    return None if source is user else (source["id"], user["id"])


def _without_short_cuts(edges: dict[tuple[str, str], How], nodes: dict[str, View]) -> list[View]:
    """Leaves out an edge that two others imply, unless it is the evidence for a write."""
    users, sources = defaultdict(set), defaultdict(set)
    for source, user in edges:
        users[source].add(user)
        sources[user].add(source)
    return [
        {"from": source, "to": user, "how": how}
        for (source, user), how in edges.items()
        if nodes[user]["kind"] == "effect" or users[source].isdisjoint(sources[user])
    ]


def timeline_view(history: History, outline: Outline, now: float) -> View:
    """`nodes`, each with its place `from` and `to` on an axis from 0 to 1.

    A long wait for a person would leave no room for the work, so it is cut short: see `waits`.
    """
    shown = list(_nodes(history, outline, Labels(history, states_of(history))))
    last = history.root.end.at if history.root.end else now
    spans = [
        (min(s.start.at for s in steps), max(s.end.at if s.end else last for s in steps))
        for _, steps in shown
    ]
    asked = {item.asked_at.timestamp() for item in history.items.values()}
    times = sorted({*itertools.chain(*spans), *asked})
    gaps = [(start in asked, end - start) for start, end in itertools.pairwise(times)]
    room = _WAIT_SHARE * sum(seconds for is_wait, seconds in gaps if not is_wait)
    widths = [min(seconds, room) if is_wait else seconds for is_wait, seconds in gaps]
    total = sum(widths) or 1
    at = dict(zip(times, (x / total for x in itertools.accumulate(widths, initial=0)), strict=True))
    return {
        "started_at": moment(times[0]),
        "seconds": round(times[-1] - times[0], 6),
        "nodes": [
            node | {"from": at[start], "to": at[end], "after": round(start - times[0], 6)}
            for (node, _), (start, end) in zip(shown, spans, strict=True)
        ],
        "waits": [
            {"from": at[start], "to": at[end], "seconds": round(end - start, 6)}
            for start, end in itertools.pairwise(times)
            if start in asked and end - start > room
        ],
    }
