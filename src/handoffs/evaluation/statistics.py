"""The arithmetic of rates and chance. Both tests are exact, so they hold for small counts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

SIGNIFICANT = 0.05

_Z_95 = 1.959964
_BUCKET = math.log(1.01)
_SHORTEST_S = 1e-6


class Durations:
    """Any number of durations in bounded memory, each kept to within half a percent."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def add(self, seconds: float) -> None:
        self._counts[round(math.log(max(seconds, _SHORTEST_S)) / _BUCKET)] += 1

    def quantile(self, share: float) -> float | None:
        left = share * self._counts.total()
        for bucket in sorted(self._counts):
            if (left := left - self._counts[bucket]) <= 0:
                return round(math.exp(bucket * _BUCKET), 6)
        return None


def interval(hits: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for the rate behind `hits` of `count`."""
    if not count:
        return 0.0, 1.0
    middle = hits + _Z_95**2 / 2
    half = _Z_95 * math.sqrt(hits * (count - hits) / count + _Z_95**2 / 4)
    low, high = (round((middle + each) / (count + _Z_95**2), 6) for each in (-half, half))
    return abs(low), high


def sign_test(up: int, down: int) -> float:
    """How often a fair coin splits this unevenly. On paired passes, this is McNemar's test."""
    count = up + down
    ways = (_log_choose(count, k) - count * math.log(2) for k in range(count + 1))
    return _no_likelier_than(_log_choose(count, up) - count * math.log(2), ways)


def fisher_test(hits: int, count: int, other_hits: int, other_count: int) -> float:
    """How often two groups with one true rate differ by this much."""
    all_hits = hits + other_hits
    whole = _log_choose(count + other_count, all_hits)

    def chance(k: int) -> float:
        return _log_choose(count, k) + _log_choose(other_count, all_hits - k) - whole

    possible = range(max(0, all_hits - other_count), min(count, all_hits) + 1)
    return _no_likelier_than(chance(hits), map(chance, possible))


def _no_likelier_than(seen: float, log_chances: Iterable[float]) -> float:
    return min(1.0, sum(math.exp(each) for each in log_chances if each <= seen + 1e-7))


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
