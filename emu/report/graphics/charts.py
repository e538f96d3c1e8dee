"""Histograms, ranked bars and a bubble chart."""

import collections
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from emu.base.text import counted
from emu.report.graphics.picture import (
    BLUE,
    FAINT,
    INK,
    MUTED,
    RED,
    WIDTH,
    Box,
    Lines,
    Picture,
    Text,
    fitted,
    text_width,
)
from emu.report.graphics.scales import Wording, number, percent, round_step, ticks

_MARGIN = 16
_GAP = 34
_MOST_BINS = 32
_LEAST_BINS = 7


class Measure(NamedTuple):
    title: str
    wording: Wording = number
    limit: int | None = None
    """Values past it are drawn in red."""


class Series(NamedTuple):
    """One row of histograms."""

    values: Sequence[Sequence[float]]
    """For each measure."""
    title: str = ""
    notes: Sequence[str] = ()


class _Bins:
    """Of one width, and the same for every row. Bin n holds the values nearest to n times that width."""

    def __init__(self, values: Sequence[float], measure: Measure, x: float, width: float) -> None:
        self._whole = measure.wording is not percent
        low, high = min(values, default=0), max(values, default=0)
        self.step = round_step(high - low, _MOST_BINS, whole=self._whole)
        first, last = self.of(low), self.of(high)
        spare = max(0, _LEAST_BINS - (last - first + 1))
        self._first = max(min(first, 0), first - spare // 2)
        self._last = self._first + last - first + spare
        self._x, self.width = x, width / (self._last - self._first + 1)

    def of(self, value: float) -> int:
        return math.floor(value / self.step + 0.5)

    def x(self, value: float) -> float:
        return self._x + (value / self.step - self._first + 0.5) * self.width

    def covers(self, value: float) -> bool:
        return self._first <= value / self.step <= self._last

    def ticks(self, wording: Wording) -> list[float]:
        room = self.width * (self._last - self._first + 1) / (text_width(wording(self._last * self.step), 11) + 22)
        return ticks(self._first * self.step, self._last * self.step, max(2, int(room)), whole=self._whole)


def histograms(title: str, measures: Sequence[Measure], rows: Sequence[Series], unit: str) -> Picture:
    """A column for each measure, on one axis, so that the rows can be compared by eye."""
    captions = [text for row in rows for text in (row.title, *row.notes) if text]
    label_width = min(300, max(text_width(text, 15) for text in captions) + 16) if captions else 0
    row_height, top = 150 if len(rows) == 1 else 104, 38
    picture = Picture(title, WIDTH, top + row_height * len(rows) + 8)
    width = (WIDTH - 2 * _MARGIN - label_width - _GAP * (len(measures) - 1)) / len(measures)
    for column, measure in enumerate(measures):
        x = _MARGIN + label_width + column * (width + _GAP)
        bins = _Bins([value for row in rows for value in row.values[column]], measure, x, width)
        picture.add(Text(x, 18, measure.title, size=13, colour=INK, bold=True))
        for at, row in enumerate(rows):
            floor = top + (at + 1) * row_height - 28
            picture.line((x, floor), (x + width, floor), MUTED)
            picture.add(
                *(Text(bins.x(v), floor + 12, measure.wording(v), "middle", 11) for v in bins.ticks(measure.wording))
            )
            _draw_limit(picture, measure, bins, floor, row_height - 32, named=at == 0)
            _draw_bars(picture, row.values[column], measure, bins, floor, row_height - 46, unit)
    for at, row in enumerate(rows):
        y = top + at * row_height + 22
        picture.add(Text(_MARGIN, y, fitted(row.title, label_width, 15), size=13, colour=INK, bold=True))
        picture.add(
            *(Text(_MARGIN, y + 18 * line, fitted(note, label_width)) for line, note in enumerate(row.notes, 1))
        )
    return picture


def _draw_limit(picture: Picture, measure: Measure, bins: _Bins, floor: float, height: float, *, named: bool) -> None:
    if measure.limit is not None and bins.covers(measure.limit + 0.5):
        x = bins.x(measure.limit + 0.5)
        picture.line((x, floor), (x, floor - height), RED, dashed=True)
        if named:
            picture.add(Text(x + 5, floor - height - 2, f"limit {measure.limit}", size=11, colour=RED))


def _draw_bars(
    picture: Picture, values: Sequence[float], measure: Measure, bins: _Bins, floor: float, height: float, unit: str
) -> None:
    groups = collections.defaultdict(list)
    for value in values:
        groups[bins.of(value)].append(value)
    tallest = max(groups.values(), key=len, default=[])
    for place, group in sorted(groups.items()):
        x, width, tall = bins.x(place * bins.step), 0.86 * bins.width, max(1.5, height * len(group) / len(tallest))
        span = " to ".join(dict.fromkeys(map(measure.wording, (min(group), max(group)))))
        colour = RED if measure.limit is not None and max(group) > measure.limit else BLUE
        picture.add(Box(x - width / 2, floor - tall, width, tall, colour, tip=f"{span}: {counted(len(group), unit)}"))
        if group is tallest or text_width(number(len(tallest)), 10) <= bins.width:
            picture.add(Text(x, floor - tall - 7, number(len(group)), "middle", 10))


def ranked_bars(title: str, measures: Sequence[Measure], rows: Sequence[tuple[str, Sequence[float]]]) -> Picture:
    label_width, row_height, top = min(430, max(text_width(label) for label, _ in rows) + 20), 23, 36
    picture = Picture(title, WIDTH, top + row_height * len(rows) + 10)
    width = (WIDTH - 2 * _MARGIN - label_width) / len(measures)
    for at, (label, _) in enumerate(rows):
        y = top + at * row_height
        picture.line((_MARGIN, y), (WIDTH - _MARGIN, y))
        picture.add(Text(_MARGIN, y + row_height / 2, fitted(label, label_width - 12), colour=INK))
    for column, measure in enumerate(measures):
        x, most = _MARGIN + label_width + column * width, max(values[column] for _, values in rows)
        picture.add(Text(x, 18, measure.title, size=13, colour=INK, bold=True))
        for at, (label, values) in enumerate(rows):
            value, y = values[column], top + at * row_height
            length = (width - 62) * value / most if value > 0 else 0
            colour = RED if measure.limit is not None and value > measure.limit else BLUE
            picture.add(Box(x, y + 5, length, row_height - 10, colour, tip=label))
            picture.add(Text(x + length + 5, y + row_height / 2, measure.wording(value), size=11))
    return picture


def bubbles(title: str, across: str, panels: Sequence[tuple[Measure, Sequence[tuple[int, int]]]], unit: str) -> Picture:
    """Whole-numbered points, each as large as it is frequent, and a line through their means."""
    picture, width = Picture(title, WIDTH, 300), (WIDTH - 2 * _MARGIN) / len(panels)
    for column, (measure, points) in enumerate(panels):
        x = _MARGIN + column * width
        picture.add(
            Text(x, 18, measure.title, size=13, colour=INK, bold=True), Text(x + width / 2, 284, across, "middle")
        )
        _draw_bubbles(picture, measure, points, x + 48, width - 72, unit)
    return picture


def _draw_bubbles(
    picture: Picture, measure: Measure, points: Sequence[tuple[int, int]], left: float, width: float, unit: str
) -> None:
    counts, floor, height = collections.Counter(points), 250, 210
    columns, low, high = max(x for x, _ in counts) + 1, min(y for _, y in counts), max(y for _, y in counts)
    pad = max(0.6, 0.08 * (high - low))

    def place(x: float, y: float) -> tuple[float, float]:
        return left + width * (x + 0.5) / columns, floor - height * (y - low + pad) / (high - low + 2 * pad)

    for tick in ticks(low - pad, high + pad, 6, whole=True):
        y = place(0, tick)[1]
        picture.line((left, y), (left + width, y), FAINT)
        picture.add(Text(left - 8, y, measure.wording(tick), "end", 11))
    picture.line((left, floor), (left + width, floor), MUTED)
    picture.add(
        *(Text(place(x, 0)[0], floor + 13, number(x), "middle", 11) for x in ticks(0, columns - 1, 16, whole=True))
    )
    largest = min(16, 0.45 * width / columns, max(6, 0.6 * height / (high - low + 2 * pad)))
    for (x, y), count in counts.most_common():
        colour = RED if measure.limit is not None and y > measure.limit else BLUE
        radius = max(2.5, largest * math.sqrt(count / max(counts.values())))
        picture.dot(place(x, y), radius, colour, "#ffffff", f"{measure.wording(y)} at {x}: {counted(count, unit)}")
    means = [place(at, statistics.fmean(y for x, y in points if x == at)) for at in sorted({x for x, _ in counts})]
    picture.add(Lines(list(itertools.pairwise(means)), INK, 1.6))
