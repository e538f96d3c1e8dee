"""Pictures as lists of shapes, which are drawn as SVG here and as PNG in `raster`."""

import contextlib
import html
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import attrs

from emu.base.text import printable

Point: TypeAlias = tuple[float, float]
Anchor: TypeAlias = Literal["start", "middle", "end"]

INK, MUTED, FAINT, PAPER = "#1c2430", "#5d6878", "#dde2e9", "#ffffff"
BLUE, RED = "#3470b8", "#cf3b3b"
WIDTH = 1040
"""Of a picture that fills a page."""
ANIMATION = (
    "@keyframes appear{from{opacity:0}}"
    "@media screen and (prefers-reduced-motion:no-preference){.late{animation:appear .25s backwards}}"
)

_LETTER_WIDTH = 0.58
_MORE_FOR_A_CAPITAL = 0.13


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str
    corner: float = 0
    outline: str = "none"
    tip: str = ""


class Lines(NamedTuple):
    segments: Sequence[tuple[Point, Point]]
    colour: str
    width: float = 1
    opacity: float = 1
    dashed: bool = False
    tip: str = ""


class Text(NamedTuple):
    x: float
    y: float
    """Of the middle of the line."""
    text: str
    anchor: Anchor = "start"
    size: float = 12
    colour: str = MUTED
    bold: bool = False
    upright: bool = False
    """Read from the bottom up."""


Shape: TypeAlias = Box | Lines | Text


@attrs.define
class Picture:
    """y runs downwards."""

    title: str
    width: float
    height: float
    shapes: list[Shape] = attrs.Factory(list)
    delays_s: dict[int, float] = attrs.Factory(dict)
    """By index: the shapes that a page shows only after a while. A file shows them all."""

    def add(self, *shapes: Shape) -> None:
        self.shapes += shapes

    @contextlib.contextmanager
    def appearing(self, delay_s: float | None) -> Iterator[None]:
        """For the shapes that are added inside the block."""
        first = len(self.shapes)
        yield
        if delay_s is not None:
            self.delays_s |= dict.fromkeys(range(first, len(self.shapes)), delay_s)

    def line(self, start: Point, end: Point, colour: str = FAINT, *, dashed: bool = False) -> None:
        self.add(Lines([(start, end)], colour, dashed=dashed))

    def dot(self, centre: Point, radius: float, fill: str, outline: str = "none", tip: str = "") -> None:
        self.add(Box(centre[0] - radius, centre[1] - radius, 2 * radius, 2 * radius, fill, radius, outline, tip))


def escaped(text: str) -> str:
    """Users' text as the text of a page or a drawing."""
    return html.escape(printable(text)).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")  # XML bans these


def fitted(text: str, width: float, size: float = 12) -> str:
    """Shortened in the middle, since names tend to differ at their ends."""
    text = printable(text)
    room = max(3, int(width * len(text) / (text_width(text, size) or 1)))
    return text if len(text) <= room else f"{text[: (room - 1) // 2]}\N{HORIZONTAL ELLIPSIS}{text[-(room // 2) :]}"


def text_width(text: str, size: float = 12) -> float:
    """An estimate, since the font is the reader's."""
    return size * (len(text) * _LETTER_WIDTH + sum(map(str.isupper, text)) * _MORE_FOR_A_CAPITAL)


def svg(picture: Picture, *, animated: bool = False) -> Iterator[str]:
    """If it is `animated`, the page must have the style ANIMATION."""
    width, height = _number(picture.width), _number(picture.height)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' role="img" aria-label="{escaped(picture.title)}" font-family="system-ui,Helvetica,Arial,sans-serif">\n'
        f'<rect width="{width}" height="{height}" fill="{PAPER}"/>\n'
    )
    for at, shape in enumerate(picture.shapes):
        text = _box(shape) if isinstance(shape, Box) else _lines(shape) if isinstance(shape, Lines) else _text(shape)
        late = animated and at in picture.delays_s
        yield f'<g class="late" style="animation-delay:{picture.delays_s[at]:.2f}s">{text}</g>' if late else text
    yield "</svg>\n"


def _box(box: Box) -> str:
    x, y, width, height = map(_number, (box.x, box.y, box.width, box.height))
    extras = f' rx="{_number(box.corner)}"' * bool(box.corner) + f' stroke="{box.outline}"' * (box.outline != "none")
    return _element("rect", f'x="{x}" y="{y}" width="{width}" height="{height}" fill="{box.fill}"{extras}', box.tip)


def _lines(lines: Lines) -> str:
    path = "".join(f"M{_point(start)} {_point(end)}" for start, end in lines.segments)
    extras = f' opacity="{lines.opacity:.2f}"' * (lines.opacity < 1) + ' stroke-dasharray="4 3"' * lines.dashed
    return _element(
        "path", f'd="{path}" stroke="{lines.colour}" stroke-width="{_number(lines.width)}"{extras}', lines.tip
    )


def _text(text: Text) -> str:
    extras = f' text-anchor="{text.anchor}"' * (text.anchor != "start") + ' font-weight="600"' * text.bold
    extras += f' transform="rotate(-90 {_point((text.x, text.y))})"' * text.upright
    place = f'x="{_number(text.x)}" y="{_number(text.y + 0.35 * text.size)}"'
    return f'<text {place} font-size="{_number(text.size)}" fill="{text.colour}"{extras}>{escaped(text.text)}</text>\n'


def _element(name: str, attributes: str, tip: str) -> str:
    return f"<{name} {attributes}><title>{escaped(tip)}</title></{name}>\n" if tip else f"<{name} {attributes}/>\n"


def _point(point: Point) -> str:
    return f"{_number(point[0])} {_number(point[1])}"


def _number(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")
