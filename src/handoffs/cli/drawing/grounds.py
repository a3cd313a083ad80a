"""`why`, for people: a result, its checks, and the facts that they cite."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from handoffs.cli.drawing.changes import change_lines
from handoffs.cli.drawing.graphs import label_spans
from handoffs.cli.drawing.reports import decision_lines, effect_lines, ending_lines
from handoffs.cli.drawing.screen import Line, Span, paragraph
from handoffs.cli.drawing.wording import (
    brief,
    call,
    duration,
    heading,
    labelled,
    mark,
    plural,
    when,
    word,
)
from handoffs.ledger.views import View

_LISTED = 10
_VALUE_CHARS = 400
_USES = {
    "cited": "cited by",
    "rested_on": "relied on by",
    "handed": "handed to",
    "received": "received by",
    "shown": "shown to a person by",
    "stored": "stored as",
    "read": "read by",
    "had": "in hand for",
}


class Grounds:
    """Unless `all`, long values are cut and only the first few of what went well are listed."""

    def __init__(self, view: View, all: bool) -> None:
        self._view, self._all = view, all
        claims = view["claims"]
        good = [claim["id"] for claim in claims if claim["status"] == "completed"]
        left_out = set() if all else set(good[_LISTED:])
        self._claims = [claim for claim in claims if claim["id"] not in left_out]
        checks = [check for claim in (view, *self._claims) for check in claim.get("checks", ())]
        cited = {id for check in checks for id in check["cites"]}
        others = [fact["id"] for fact in view["facts"] if fact["id"] not in cited]
        left_out = set() if all else set(others[_LISTED:])
        self._facts = [fact for fact in view["facts"] if fact["id"] not in left_out]
        self._numbers = {fact["id"]: n for n, fact in enumerate(self._facts, start=1)}

    def lines(self) -> Iterator[Line]:
        view = self._view
        yield from self._claim(view)
        if view["change"]:
            yield from change_lines(view["change"])
        yield from effect_lines(view["effects"], self._all)
        yield from decision_lines(view["asked"])
        if self._claims:
            yield from heading("Claims")
            for place, claim in enumerate(self._claims):
                yield from [Line()] if place else []
                yield from self._claim(claim)
            yield from _left_out(view["claims"], self._claims, "completed claim")
        yield from heading("Facts")
        if not self._facts:
            yield paragraph("None. No recorded reading is behind this.", indent=2)
        for fact in self._facts:
            yield from self._fact(fact)
        yield from _left_out(view["facts"], self._facts, "fact")
        users = view["used_by"] if self._all else view["used_by"][:_LISTED]
        yield from heading("Used by") if users else ()
        for user in users:
            how = (f"{_USES[user['how']]} ", "dim")
            yield Line(how, *label_spans(user), (f"  {user['id']}", "dim"), lead="  ", hang="    ")
        yield from _left_out(view["used_by"], users, "step")

    def _value(self, value: Any) -> str:
        return json.dumps(value, ensure_ascii=False) if self._all else brief(value, _VALUE_CHARS)

    def _call(self, name: str, arguments: View) -> list[Span]:
        return call(name, arguments, 2**31 if self._all else _VALUE_CHARS)

    def _claim(self, claim: View) -> Iterator[Line]:
        status = claim["status"]
        title = self._call(claim["name"], claim["input"])
        yield Line(mark(status), word(status, f"{status} "), *title, hang="  ")
        yield from ending_lines(claim)
        yield labelled(claim["kind"], (claim["id"], "dim"))
        if "value" in claim:
            yield labelled("result", self._value(claim["value"]))
        if "rejected_value" in claim:
            label = "Rejected value" if status == "rejected" else "Withheld value"
            warning = f"{label}, never passed on. Do not rely on it: "
            yield labelled("said", (warning, "red"), self._value(claim["rejected_value"]))
        for place, check in enumerate(claim.get("checks", ())):
            yield labelled("" if place else "checks", *self._check(check))
        if doubt := claim["doubt"]:
            yield labelled("inference", (doubt, "yellow"))

    def _check(self, check: View) -> list[Span]:
        result = check["result"]
        cites = "".join(f" [{self._numbers[id]}]" for id in check["cites"] if id in self._numbers)
        verdict = word(result, result.replace("_", " "))
        return [mark(result), f"{check['name']}: ", verdict, (cites, "cyan")]

    def _fact(self, fact: View) -> Iterator[Line]:
        number = f"[{self._numbers[fact['id']]}] "
        yield Line((number, "cyan"), *self._call(fact["source"], fact["scope"]), hang="    ")
        version = f", version {fact['version']}" if fact["version"] else ""
        limit = (
            "no age limit" if fact["max_age"] is None else f"good for {duration(fact['max_age'])}"
        )
        rows: list[tuple[str, Span]] = [
            ("value", self._value(fact["value"])),
            ("origin", f"{fact['origin']}{version}, revision {fact['revision']}"),
            ("as of", f"{when(fact['as_of'])}, {'final' if fact['final'] else limit}"),
            ("read", when(fact["read_at"])),
        ]
        if fact["rejected"]:
            rows.insert(1, ("rejected", ("It failed a check. Do not rely on it.", "red")))
        if fact["hearsay"]:
            rows.insert(1, ("inference", ("Hearsay: it supports no claim.", "yellow")))
        for label, span in rows:
            yield labelled(label, span, indent=4)
        for place, use in enumerate(fact["uses"]):
            fresh = use["freshness"]
            yield labelled(
                "" if place else "used",
                f"{when(use['at'])}, {_USES[use['how']]} {use['name']}, ",
                word(fresh, "fresh" if fresh == "holds" else fresh.replace("_", " ")),
                f" at {duration(use['age'])} old",
                indent=4,
            )


def _left_out(all: Sequence[View], shown: Sequence[View], noun: str) -> Iterator[Line]:
    if len(all) > len(shown):
        yield Line((f"… and {plural(len(all) - len(shown), f'more {noun}')}: add --all.", "dim"))
