"""`show --diffs`: each version of a run's shared states and artifacts."""

from __future__ import annotations

from collections.abc import Iterator

from handoffs.cli.drawing.screen import Line
from handoffs.cli.drawing.wording import heading, plural, when
from handoffs.ledger.views import View

_STYLES = {"+": "green", "-": "red", "…": "dim"}


def changes_lines(view: View) -> Iterator[Line]:
    if not view["states"] and not view["artifacts"]:
        yield Line("This run has no shared state and no artifact.")
    for title, group in (("State", view["states"]), ("Artifact", view["artifacts"])):
        for each in group:
            yield from heading(f"{title} {each['name']}")
            yield from _left_out(each["count"] - len(each["versions"]), "earlier version")
            for change in each["versions"]:
                yield from change_lines(change)
    yield from _left_out(view["more_artifacts"], "earlier artifact")


def change_lines(change: View) -> Iterator[Line]:
    made = f" by {change['by']}, {when(change['at'])}" if change["at"] else ""
    yield Line((f"version {change['version']}", "cyan"), (made, "dim"), lead="  ")
    if "keys" not in change:
        yield from _diff_lines(change)
        return
    for key in change["keys"]:
        notes = [f"rests on {name} as of version {seen}" for name, seen in key["rests_on"].items()]
        notes += ["inference"] * key["inference"] + ["unchanged"] * (not key["lines"])
        yield Line((key["key"], "bold"), (f"  {', '.join(notes)}", "dim"), lead="    ")
        yield from _diff_lines(key)
    if change["made_stale"]:
        yield Line((f"! This made {', '.join(change['made_stale'])} stale.", "yellow"), lead="    ")


def _diff_lines(diff: View) -> Iterator[Line]:
    for sign, text in diff["lines"]:
        yield Line((f"{sign} {text}", _STYLES.get(sign, "")), lead="      ", hang="        ")
    yield from _left_out(diff["left_out"], "more line")


def _left_out(count: int, noun: str) -> Iterator[Line]:
    if count:
        yield Line((f"… {plural(count, noun)}: add --all.", "dim"), lead="  ")
