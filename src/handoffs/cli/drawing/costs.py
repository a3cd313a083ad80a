"""A run's costs as tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from handoffs.cli.drawing.screen import Line, Span, paragraph
from handoffs.cli.drawing.wording import heading, plural, table
from handoffs.ledger.views.costs import PARTS, Cost, Costs, Split

_LEAST_USD_SHOWN = 0.0001


def cost_lines(costs: Costs) -> Iterator[Line]:
    total = costs.run.total
    if not total.calls:
        yield from heading("Cost: no model was called")
        return
    yield from heading(f"Cost: {plural(total.tokens, 'token')}, {_money(total)}")
    rows: list[tuple[str, Cost]] = [(part, getattr(costs.run, part)) for part in PARTS]
    rows += [(f"  {cause}", cost) for cause, cost in costs.waste_by_cause.items()]
    yield from table(
        ["PART", "CALLS", "TOKENS", "SHARE", "MONEY"],
        [[name, *_counts(cost), _share(cost, total), _money(cost)] for name, cost in rows],
    )
    yield from _splits("WORKER", costs.by_worker)
    yield from _splits("MODEL", costs.by_model)
    if any(split.name for split in costs.by_round):
        yield from _splits("ROUND", costs.by_round)
    yield Line()
    for note in _notes(total):
        yield paragraph((note, "dim"))


def _splits(title: str, splits: Sequence[Split]) -> Iterator[Line]:
    def row(split: Split) -> list[Span]:
        shares = [_share(getattr(split, part), split.total) for part in PARTS]
        return [split.name or "(none)", *_counts(split.total), *shares, _money(split.total)]

    yield Line()
    header = [title, "CALLS", "TOKENS", "WORK", "COORD.", "OVERHEAD", "WASTE", "MONEY"]
    yield from table(header, [row(split) for split in splits])


def _counts(cost: Cost) -> list[str]:
    return [f"{cost.calls:,}", f"{cost.tokens:,}"]


def _share(part: Cost, whole: Cost) -> str:
    return f"{part.tokens / whole.tokens:.0%}" if part.tokens else "-"


def _money(cost: Cost) -> str:
    if cost.usd is None:
        return "price unknown"
    known = f"<${_LEAST_USD_SHOWN}" if 0 < cost.usd < _LEAST_USD_SHOWN else f"${cost.usd:,.4f}"
    return f"{known} + unknown" if cost.unpriced_tokens else known


def _notes(total: Cost) -> Iterator[str]:
    yield "Shares are of tokens. Overhead (instructions and tool schemas) is an estimate."
    if count := total.reserved_tokens:
        yield f"No provider counted {plural(count, 'token')}: that is the most that was at stake."
    if count := total.unpriced_tokens:
        yield f"No price is known for {plural(count, 'token')}. Give the agent `price=`."
