"""How values are shown: as text, as colours, and as the ticks of an axis."""

import math
from collections.abc import Callable, Mapping
from typing import Generic, TypeAlias, TypeVar

import attrs

from emu.report.graphics.picture import INK, PAPER, Box, Picture, Text

K = TypeVar("K")
Format: TypeAlias = Callable[[float], str]

# Two colour scales, from low to high. Both darken steadily, so they can be read in grey and with any colour vision.
HEAT = ("#c3d3e6", "#f3b95f", "#e8743b", "#bf2f45", "#5c1049")
TIDE = ("#f4ecb4", "#8fd0b4", "#35a0bd", "#2a5fa8", "#1b2560")

LEGEND_WIDTH = 200
_SHADES = 24
_NO_VALUE = "#d9dbdf"


def number(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) or abs(value) >= 100 else f"{value:.3g}"


def percent(share: float) -> str:
    return f"{100 * share:.{1 if abs(share) >= 0.01 else 2}f}".rstrip("0").rstrip(".") + "%"


@attrs.frozen
class Colouring(Generic[K]):
    """A value for each of some switches or ports, and the scale of colours that shows it."""

    label: str
    values: Mapping[K, float]
    stops: tuple[str, ...] = HEAT
    format: Format = number
    low: float = attrs.Factory(lambda self: min(self.values.values(), default=0), takes_self=True)
    high: float = attrs.Factory(lambda self: max(self.values.values(), default=0), takes_self=True)

    def share(self, key: K) -> float:
        """The place of a value on the scale, from 0 to 1, in few enough steps that many lines share a colour."""
        exact = (self.values[key] - self.low) / (self.high - self.low) if self.high > self.low else 0
        return round(exact * _SHADES) / _SHADES

    def colour(self, key: K) -> str:
        return self._shade(self.share(key)) if key in self.values else _NO_VALUE

    def ink(self, key: K) -> str:
        """The colour in which text can be read on top of `colour(key)`."""
        return PAPER if self.share(key) > 0.55 else INK

    def text(self, key: K) -> str:
        return self.format(self.values[key])

    def draw_legend(self, picture: Picture, x: float, y: float) -> None:
        picture.add(Text(x, y, self.label, colour=INK))
        if self.high <= self.low:
            picture.add(Box(x, y + 11, 18, 9, self._shade(0)))
            picture.add(Text(x + 24, y + 15.5, f"all {self.format(self.low)}", size=11))
            return
        step = LEGEND_WIDTH / (_SHADES + 1)
        for at in range(_SHADES + 1):
            picture.add(Box(x + at * step, y + 11, step + 0.5, 9, self._shade(at / _SHADES)))
        picture.add(Text(x, y + 30, self.format(self.low), size=11))
        picture.add(Text(x + LEGEND_WIDTH, y + 30, self.format(self.high), "end", 11))

    def _shade(self, share: float) -> str:
        place = share * (len(self.stops) - 1)
        below = min(int(place), len(self.stops) - 2)
        ends = zip(bytes.fromhex(self.stops[below][1:]), bytes.fromhex(self.stops[below + 1][1:]), strict=True)
        return "#" + bytes(round(a + (b - a) * (place - below)) for a, b in ends).hex()


def round_step(span: float, most: int, *, whole: bool) -> float:
    """The least of 1, 2 or 5 times a power of ten that cuts a span into at most `most` pieces."""
    if span <= 0:
        return 1 if whole else 0.01
    power = 10.0 ** math.floor(math.log10(span / most))
    step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= most)
    return max(1, step) if whole else step


def ticks(low: float, high: float, most: int, *, whole: bool) -> list[float]:
    step = round_step(high - low, most, whole=whole)
    return [at * step for at in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
