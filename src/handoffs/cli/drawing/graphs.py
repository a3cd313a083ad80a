"""`show --mermaid` and `show --timeline`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from handoffs.cli.drawing.screen import Line, Span, safe
from handoffs.cli.drawing.wording import duration, mark, when, word
from handoffs.ledger.views import View

_SHAPES = {
    "source": '[("{}")]',
    "effect": '{{{{"{}"}}}}',
    "state": '[/"{}"/]',
    "artifact": '[/"{}"/]',
    "fold": '[["{}"]]',
}
_STYLES = {
    "rejected": "stroke:#c22,stroke-width:3px",
    "stale": "stroke:#b70,stroke-width:3px,stroke-dasharray:6 4",
    "discarded": "stroke-dasharray:2 4",
}
# Mermaid finds HTML, Markdown, icons, formulas and even its `direction` statement in a label. So
# all but letters, digits and the marks that are harmless where they stand become entities.
_NOT_PLAIN = re.compile(r"[^\w ,.='-]|(?<![^\W_])[_-]|(?<=direction) |(?<=\d)\.(?= )")
_DETAIL_CHARS = 40
_BAR_CHARS = 30
_DEEPEST = 20


def _remarks(node: View) -> list[str]:
    remarks = [node["status"]] * (node["status"] != "completed") + [node["effect"]]
    remarks += [f"round {node['round']}"] * bool(node["round"])
    remarks += [f"attempt {node['attempt']}"] * (node["attempt"] > 1)
    if hidden := node.get("children") and not node["opened"] and node["children"]:
        remarks.append(f"{hidden:,} inside")
    return [each for each in remarks if each]


def label_spans(node: View) -> list[Span]:
    status, remarks = node["status"], ", ".join(_remarks(node))
    detail = node["detail"] and f"({node['detail']})"
    return [mark(status), word(status, remarks and f"[{remarks}] "), (node["name"], "bold"), detail]


def mermaid_lines(graph: View) -> Iterator[Line]:
    """A solid arrow is a handoff. A dotted one is a result on its way to its user."""
    names = {node["id"]: f"n{place}" for place, node in enumerate(graph["nodes"])}
    yield Line("flowchart LR")
    for node in graph["nodes"]:
        detail = node["detail"].replace('"', "'")
        texts = node["name"], detail[:_DETAIL_CHARS], ", ".join(_remarks(node))
        shape = _SHAPES.get(node["kind"], '["{}"]').format(
            "<br>".join(map(_plain, filter(None, texts)))
        )
        style = node["status"] if node["status"] in _STYLES else "discarded" * node["discarded"]
        arrow = f"{names[node['parent']]} --> " if node["parent"] else ""
        yield Line(f"  {arrow}{names[node['id']]}{shape}{style and f':::{style}'}")
    for edge in graph["edges"]:
        yield Line(
            f"  {names[edge['from']]} -.->|{edge['how'].replace('_', ' ')}| {names[edge['to']]}"
        )
    for name, style in _STYLES.items():
        yield Line(f"  classDef {name} {style}")


def _plain(text: str) -> str:
    return _NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", safe(text))


def timeline_lines(timeline: View) -> Iterator[Line]:
    yield Line((f"{duration(timeline['seconds'])} from {when(timeline['started_at'])}", "bold"))
    cut = {cell for wait in timeline["waits"] for cell in _cells(wait)}
    for node in timeline["nodes"]:
        cells = _cells(node)
        bar = "".join(
            "·" if cell not in cells else "░" if cell in cut else "█" for cell in range(_BAR_CHARS)
        )
        indent = " " + " " * min(node["depth"], _DEEPEST)
        yield Line(
            word(node["status"], bar),
            indent,
            *label_spans(node),
            lead=f"+{duration(node['after'])}".rjust(8) + " ",
            tail="" if node["seconds"] is None else f"  {duration(node['seconds'])}",
        )
    if waits := timeline["waits"]:
        waited = duration(sum(wait["seconds"] for wait in waits))
        yield Line((f"░ {waited} of waiting for a person, not to scale", "dim"))


def _cells(span: View) -> range:
    first = min(int(span["from"] * _BAR_CHARS), _BAR_CHARS - 1)
    return range(first, max(round(span["to"] * _BAR_CHARS), first + 1))
