"""The few statistics that studies report."""

import bisect
import collections
import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

_Z_95 = 1.959964
"""95% of a normal distribution lies within this many standard deviations of its mean."""


@attrs.frozen
class Spread:
    """The range and the middle of some figures."""

    least: float
    median: float
    mean: float
    most: float

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread | None":
        known = [value for value in values if value is not None]
        if not known:
            return None
        return cls(min(known), statistics.median_low(known), round(statistics.fmean(known), 4), max(known))


@attrs.frozen
class Share:
    """A proportion: something happened in `count` of `runs` runs."""

    count: int
    runs: int

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% confidence interval. Unlike the normal one, it does not shrink to a point at 0 or 1."""
        middle = self.count + _Z_95**2 / 2
        half = _Z_95 * math.sqrt(self.count * (self.runs - self.count) / self.runs + _Z_95**2 / 4)
        scale = self.runs + _Z_95**2
        return max(0.0, round((middle - half) / scale, 6)), min(1.0, round((middle + half) / scale, 6))

    def to_json(self) -> dict[str, Any]:
        return {"count": self.count, "share": round(self.count / self.runs, 6), "interval_95": list(self.interval)}


def tally(values: Iterable[int | None]) -> dict[int, int]:
    """How often each value occurs, in the order of the values."""
    return dict(sorted(collections.Counter(value for value in values if value is not None).items()))


def distinct(values: Iterable[object]) -> int:
    """The number of different values, not counting None."""
    return len(set(values) - {None})


def pairs_swapped(first: Sequence[int], second: Sequence[int]) -> float:
    """Kendall's distance: the share of pairs that two orders rank differently, among the items that both have."""
    place = {item: at for at, item in enumerate(first)}
    seen: list[int] = []
    swapped = 0
    for item in second:
        if item in place:
            at = bisect.bisect(seen, place[item])
            swapped += len(seen) - at
            seen.insert(at, place[item])
    return round(swapped / max(1, math.comb(len(seen), 2)), 6)


def correlation(first: Sequence[int], second: Sequence[int]) -> float | None:
    """Pearson's correlation coefficient, or None if either figure does not vary."""
    if min(distinct(first), distinct(second)) < 2:
        return None
    return round(statistics.correlation(first, second), 4)
