"""Histograms, ranked bars and a bubble chart. Each chart has a column for each measure. Lengths are in pixels."""

import collections
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from emu.base.text import counted
from emu.report.graphics.picture import (
    BLUE,
    INK,
    MARGIN,
    MUTED,
    PAPER,
    RED,
    WIDTH,
    Box,
    Lines,
    Picture,
    Point,
    Text,
    fitted,
    text_width,
)
from emu.report.graphics.scales import Format, number, percent, round_step, ticks

_INNER_WIDTH = WIDTH - 2 * MARGIN
_COLUMN_GAP = 34
_MOST_BINS = 32
_LEAST_BINS = 7


class Measure(NamedTuple):
    """A quantity that a chart shows, such as the lanes needed."""

    title: str
    format: Format = number
    limit: int | None = None
    """Values above the limit are drawn in red."""

    def colour(self, value: float) -> str:
        return RED if self.limit is not None and value > self.limit else BLUE


class Series(NamedTuple):
    """One row of histograms. `values` has a list for each measure."""

    values: Sequence[Sequence[float]]
    title: str = ""
    notes: Sequence[str] = ()


def histograms(title: str, measures: Sequence[Measure], rows: Sequence[Series], unit: str) -> Picture:
    """A grid of histograms. Those in a column share their axis, so that the rows can be compared by eye.

    `unit` is the noun for what the bars count, such as `run`.
    """
    captions = [text for row in rows for text in (row.title, *row.notes) if text]
    label_width = min(300, max(text_width(text, 15) for text in captions) + 16) if captions else 0
    row_height = 150 if len(rows) == 1 else 104
    top = 38
    picture = Picture(title, top + row_height * len(rows) + 8)
    width = (_INNER_WIDTH - label_width - _COLUMN_GAP * (len(measures) - 1)) / len(measures)
    for at, measure in enumerate(measures):
        left = MARGIN + label_width + at * (width + _COLUMN_GAP)
        column = _HistogramColumn(picture, measure, [value for row in rows for value in row.values[at]], left, width)
        picture.heading(left, 18, measure.title)
        for number_of_row, row in enumerate(rows, 1):
            baseline = top + number_of_row * row_height - 28
            column.draw_axis(baseline)
            column.draw_limit(baseline, row_height - 32, with_label=number_of_row == 1)
            column.draw_bars(row.values[at], baseline, row_height - 46, unit)
    for at, row in enumerate(rows):
        y = top + at * row_height + 22
        picture.heading(MARGIN, y, fitted(row.title, label_width, 15))
        for line, note in enumerate(row.notes, 1):
            picture.add(Text(MARGIN, y + 18 * line, fitted(note, label_width)))
    return picture


class _HistogramColumn:
    """The bins of one measure. Each is `_step` wide, and bin n holds the values nearest to n steps."""

    def __init__(self, picture: Picture, measure: Measure, values: Sequence[float], left: float, width: float) -> None:
        self._picture = picture
        self._measure = measure
        self._left = left
        self._width = width
        self._is_whole = measure.format is not percent
        low, high = min(values, default=0), max(values, default=0)
        self._step = round_step(high - low, _MOST_BINS, whole=self._is_whole)
        first, last = self._bin(low), self._bin(high)
        spare = max(0, _LEAST_BINS - (last - first + 1))
        self._first = max(min(first, 0), first - spare // 2)
        self._last = self._first + last - first + spare
        self._bin_width = width / (self._last - self._first + 1)

    def draw_axis(self, baseline: float) -> None:
        self._picture.line((self._left, baseline), (self._left + self._width, baseline), MUTED)
        low, high = self._first * self._step, self._last * self._step
        most = max(2, int(self._width / (text_width(self._measure.format(high), 11) + 22)))
        for tick in ticks(low, high, most, whole=self._is_whole):
            self._picture.add(Text(self._x(tick), baseline + 12, self._measure.format(tick), "middle", 11))

    def draw_limit(self, baseline: float, height: float, *, with_label: bool) -> None:
        limit = self._measure.limit
        if limit is not None and self._first <= (limit + 0.5) / self._step <= self._last:
            x = self._x(limit + 0.5)
            self._picture.line((x, baseline), (x, baseline - height), RED, dashed=True)
            if with_label:
                self._picture.add(Text(x + 5, baseline - height - 2, f"limit {limit}", size=11, colour=RED))

    def draw_bars(self, values: Sequence[float], baseline: float, height: float, unit: str) -> None:
        bins = collections.defaultdict(list)
        for value in values:
            bins[self._bin(value)].append(value)
        tallest = max(bins.values(), key=len, default=[])
        width = 0.86 * self._bin_width
        for place, group in sorted(bins.items()):
            x = self._x(place * self._step)
            tall = max(1.5, height * len(group) / len(tallest))
            span = " to ".join(dict.fromkeys(map(self._measure.format, (min(group), max(group)))))
            tip = f"{span}: {counted(len(group), unit)}"
            self._picture.add(
                Box(x - width / 2, baseline - tall, width, tall, self._measure.colour(max(group)), tip=tip)
            )
            if group is tallest or text_width(number(len(tallest)), 10) <= self._bin_width:
                self._picture.add(Text(x, baseline - tall - 7, number(len(group)), "middle", 10))

    def _bin(self, value: float) -> int:
        return math.floor(value / self._step + 0.5)

    def _x(self, value: float) -> float:
        return self._left + (value / self._step - self._first + 0.5) * self._bin_width


def ranked_bars(title: str, measures: Sequence[Measure], rows: Sequence[tuple[str, Sequence[float]]]) -> Picture:
    """Horizontal bars. Each row is a label, and a value for each measure."""
    label_width = min(430, max(text_width(label) for label, _ in rows) + 20)
    row_height = 23
    top = 36
    picture = Picture(title, top + row_height * len(rows) + 10)
    width = (_INNER_WIDTH - label_width) / len(measures)
    for at, (label, _) in enumerate(rows):
        y = top + at * row_height
        picture.line((MARGIN, y), (WIDTH - MARGIN, y))
        picture.add(Text(MARGIN, y + row_height / 2, fitted(label, label_width - 12), colour=INK))
    for column, measure in enumerate(measures):
        x = MARGIN + label_width + column * width
        most = max(values[column] for _, values in rows)
        picture.heading(x, 18, measure.title)
        for at, (label, values) in enumerate(rows):
            value = values[column]
            y = top + at * row_height
            length = (width - 62) * value / most if value > 0 else 0
            picture.add(Box(x, y + 5, length, row_height - 10, measure.colour(value), tip=label))
            picture.add(Text(x + length + 5, y + row_height / 2, measure.format(value), size=11))
    return picture


def bubbles(title: str, x_label: str, panels: Mapping[Measure, Sequence[tuple[int, int]]], unit: str) -> Picture:
    """Points with whole coordinates, each as large as it is frequent, and a line through the mean at each x."""
    picture = Picture(title, 300)
    width = _INNER_WIDTH / len(panels)
    for column, (measure, points) in enumerate(panels.items()):
        x = MARGIN + column * width
        picture.heading(x, 18, measure.title)
        picture.add(Text(x + width / 2, 284, x_label, "middle"))
        _draw_bubbles(picture, measure, points, x + 48, width - 72, unit)
    return picture


def _draw_bubbles(
    picture: Picture, measure: Measure, points: Sequence[tuple[int, int]], left: float, width: float, unit: str
) -> None:
    baseline = 250
    height = 210
    counts = collections.Counter(points)
    columns = max(x for x, _ in counts) + 1
    low, high = min(y for _, y in counts), max(y for _, y in counts)
    pad = max(0.6, 0.08 * (high - low))

    def place(x: float, y: float) -> Point:
        return left + width * (x + 0.5) / columns, baseline - height * (y - low + pad) / (high - low + 2 * pad)

    for tick in ticks(low - pad, high + pad, 6, whole=True):
        y = place(0, tick)[1]
        picture.line((left, y), (left + width, y))
        picture.add(Text(left - 8, y, measure.format(tick), "end", 11))
    picture.line((left, baseline), (left + width, baseline), MUTED)
    for tick in ticks(0, columns - 1, 16, whole=True):
        picture.add(Text(place(tick, 0)[0], baseline + 13, number(tick), "middle", 11))
    largest = min(16, 0.45 * width / columns, max(6, 0.6 * height / (high - low + 2 * pad)))
    for (x, y), count in counts.most_common():
        radius = max(2.5, largest * math.sqrt(count / max(counts.values())))
        picture.dot(
            place(x, y), radius, measure.colour(y), PAPER, f"{measure.format(y)} at {x}: {counted(count, unit)}"
        )
    means = [place(at, statistics.fmean(y for x, y in points if x == at)) for at in sorted({x for x, _ in counts})]
    picture.add(Lines(list(itertools.pairwise(means)), INK, 1.6))
