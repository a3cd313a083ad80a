"""Workers' scores, and a comparison of two, as tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from handoffs.cli.drawing.screen import Line, Span, paragraph
from handoffs.cli.drawing.wording import brief, duration, heading, labelled, plural, table, word
from handoffs.core.payloads import preview
from handoffs.evaluation.statistics import SIGNIFICANT, sign_test
from handoffs.ledger.views.parts import View

_CASES_LISTED = 20
_COUNTS_LISTED = 8
_OUTAGES = ("rate_limited", "unavailable", "no_quota")
_CHANGES = {
    "worse": ("rejected", "worse"),
    "better": ("completed", "better"),
    "other_failure": ("partial", "fails in another way"),
    "other_answer": ("partial", "passes with another answer"),
}
_DEPARTURES = {
    "unrecorded_read": "made a read that was not recorded",
    "unrecorded_question": "asked a question that was not recorded",
    "other_write": "would have made another write",
    "missing_write": "left out a recorded write",
}


def score_lines(view: View) -> Iterator[Line]:
    scores = view["workers"]
    if not scores:
        yield Line("No task was handed to a worker, or none fits the filters.")
        return
    header = ["WORKER", "TASKS", "COMPLETED", "95% RANGE", "MEDIAN", "P95", "TOKENS", "COST"]
    yield from table([*header, "MODEL"], list(map(_score_row, scores)))
    for score in scores:
        if details := list(_details(score)):
            yield from heading(_title(score) + (f", {score['model']}" if score["model"] else ""))
            yield from details
    for split in view["splits"]:
        ours, theirs = (
            f"{it['completed']:,} of {it['tasks']:,}"
            for it in (split["baseline"], split["candidate"])
        )
        yield Line()
        yield paragraph(
            (split["worker"], "bold"),
            f": the {split['variant']} completed {theirs}, and the baseline {ours}. ",
            _chance(split["p"]),
        )
    yield Line()
    yield paragraph(("Times are working time. Tokens and cost are for the average task.", "dim"))


def _title(score: View) -> str:
    return f"{score['worker']} ({score['variant']})" if score["variant"] else str(score["worker"])


def _score_row(score: View) -> list[Span]:
    count, usage = score["tasks"], score["usage"]
    if not count:
        return [_title(score), "0", *"-" * 6, score["model"]]
    tokens = (usage["input_tokens"] + usage["output_tokens"]) / count
    return [
        _title(score),
        f"{count:,}",
        _percent(score["completed_rate"]),
        _range(score["completed_interval"]),
        duration(score["median_seconds"]),
        duration(score["p95_seconds"]),
        f"{tokens:,.0f}" if tokens else "-",
        "no price" if score["unpriced"] else _money(usage["usd"] / count) if tokens else "-",
        score["model"],
    ]


def _details(score: View) -> Iterator[Line]:
    others = {status: n for status, n in score["outcomes"].items() if status != "completed"}
    checks = {
        f"{it['name']} ({it['result'].replace('_', ' ')})": it["tasks"]
        for it in score["failed_checks"]
    }
    more = {"retried": score["retried"], "sent back to the model": score["repaired"]}
    more["still open, and not counted"] = score["open"]
    rows = {"Outcomes": others, "Reasons": score["reasons"], "Checks": checks, "Also": more}
    for label, counts in rows.items():
        if any(counts.values()):
            yield labelled(label, _counted(counts))


def _counted(counts: Mapping[str, int]) -> str:
    listed = [f"{count:,} {name}" for name, count in counts.items() if count]
    rest = ["and more in --json"] if len(listed) > _COUNTS_LISTED else []
    return ", ".join(listed[:_COUNTS_LISTED] + rest)


def _percent(rate: float) -> str:
    """Neither 0% nor 100% is ever the result of rounding."""
    return "<1%" if 0 < rate < 0.01 else ">99%" if 0.99 < rate < 1 else f"{rate:.0%}"


def _range(interval: tuple[float, float]) -> str:
    return " to ".join(map(_percent, interval))


def _money(usd: float) -> str:
    return f"${usd:,.4f}" if usd >= 0.001 else f"${usd:.6f}"


def _chance(p: float) -> str:
    said = f"p = {p:.2g}" if p >= 0.001 else "p < 0.001"
    return f"That {'is unlikely to be' if p < SIGNIFICANT else 'could be'} chance ({said})."


def comparison_lines(view: View, is_recorded: bool, all: bool) -> Iterator[Line]:
    if not view["compared"]:
        yield Line("No case was compared.")
        return
    names = "recorded" if is_recorded else "baseline", "candidate"
    yield from table([plural(view["compared"], "case"), *map(str.upper, names), ""], _rows(view))
    changed = [it for change in _CHANGES for it in view["cases"] if it["change"] == change]
    for case in changed if all else changed[:_CASES_LISTED]:
        yield Line()
        yield Line((case["id"], "bold"), "  ", word(*_CHANGES[case["change"]]))
        for name, trial in zip(names, (case["baseline"], case["candidate"]), strict=True):
            for place, text in enumerate(_told(trial)):
                yield labelled("" if place else name, text, width=11)
    if not all and len(changed) > _CASES_LISTED:
        yield from heading(f"{len(changed) - _CASES_LISTED:,} more changed. Add --all to see them.")
    for text in _conclusions(view, is_recorded):
        yield Line()
        yield paragraph(text)


def _rows(view: View) -> list[list[Span]]:
    sides = view["baseline"], view["candidate"]
    rows: list[list[Span]] = [
        ["passed", *(f"{side['passed']:,}" for side in sides), ""],
        ["  95% range", *(_range(side["interval"]) for side in sides), ""],
    ]
    for part, label in (("outcomes", str), ("departures", _DEPARTURES.get)):
        for key in dict.fromkeys(key for side in sides for key in side[part] if key != "completed"):
            rows.append([str(label(key)), *(f"{side[part].get(key, 0):,}" for side in sides), ""])
    for key in dict.fromkeys(key for side in sides for key in side["failed_checks"]):
        rows.append([f"check {key}", *(f"{it['failed_checks'].get(key, 0):,}" for it in sides), ""])
    measures: dict[str, tuple[str, Callable[[float], str]]] = {
        "tokens": ("mean tokens", "{:,.0f}".format),
        "usd": ("mean cost", _money),
        "seconds": ("median time without tools", duration),
    }
    for key, (name, shown) in measures.items():
        if (it := view[key]) and (it["baseline"] or it["candidate"]):
            moved = f"up in {it['more']:,}, down in {it['less']:,} of {it['cases']:,}"
            moved += (
                "" if it["p"] < SIGNIFICANT or not it["more"] + it["less"] else "; may be chance"
            )
            rows.append([name, shown(it["baseline"]), shown(it["candidate"]), (moved, "dim")])
    return rows


def _told(trial: View) -> Iterator[str]:
    for it in trial["departures"]:
        yield f"{_DEPARTURES[it['kind']]}: {it['name']}({preview(it['arguments'], 200)})"
        if it["recorded"] is not None:
            ours, theirs = it["arguments"], it["recorded"]
            for name in [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
                yield f"  {name}: {brief(ours.get(name))}, recorded as {brief(theirs.get(name))}"
    if not trial["departures"]:
        yield f"{trial['status']}: {trial['message'] or brief(trial['value'], 200)}"


def _conclusions(view: View, is_recorded: bool) -> Iterator[str]:
    better, worse = view["better"], view["worse"]
    if not better + worse:
        yield "Both pass the same cases. Other cases may still tell them apart."
    else:
        said = f"The candidate is better in {plural(better, 'case')} and worse in {worse:,}. "
        too_few = sign_test(better + worse, 0) >= SIGNIFICANT
        yield said + _chance(view["p"]) + " It takes 6 changed cases to tell." * too_few
    if departed := sum(view["candidate"]["departures"].values()):
        yield (
            f"The candidate left the recording in {plural(departed, 'case')}. That is never a "
            "pass, though it may have been right."
            + " Add --baseline to hold the recorded worker to the same rule."
            * is_recorded
        )
    trials = (case[side] for case in view["cases"] for side in ("baseline", "candidate"))
    if outages := sum(trial["code"] in _OUTAGES for trial in trials):
        yield (
            f"In {plural(outages, 'failure')} a service was out of reach or refused the call, "
            "which says nothing of the worker."
        )
    if is_recorded and better and not view["baseline"]["passed"]:
        yield "Every case is a failure, and a second try alone mends some. Add --baseline."
    if view["spent"]["tokens"]:
        usd = f" and {_money(view['spent']['usd'])}" if view["spent"]["usd"] else ""
        yield f"This used {plural(round(view['spent']['tokens']), 'token')}{usd}."
