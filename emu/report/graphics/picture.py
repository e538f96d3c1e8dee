"""A picture is a list of boxes, lines and texts. This module writes it as SVG, and `raster` as PNG."""

import contextlib
import html
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import attrs

from emu.base.text import printable

Point: TypeAlias = tuple[float, float]
Anchor: TypeAlias = Literal["start", "middle", "end"]

INK = "#1c2430"
MUTED = "#5d6878"
FAINT = "#dde2e9"
PAPER = "#ffffff"
BLUE = "#3470b8"
RED = "#cf3b3b"
WIDTH = 1040
"""Every picture is this wide, in pixels, which fills a page."""
MARGIN = 16
ANIMATION = (
    "@keyframes appear{from{opacity:0}}"
    "@media screen and (prefers-reduced-motion:no-preference){.late{animation:appear .25s backwards}}"
)

# Widths as shares of the font size.
_LETTER_WIDTH = 0.58
_MORE_FOR_A_CAPITAL = 0.13


class Box(NamedTuple):
    """A rectangle from its top left corner. `corner` is the radius of its corners, and `tip` its tooltip."""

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
    """Where the middle of the letters is, and not their baseline."""
    text: str
    anchor: Anchor = "start"
    size: float = 12
    colour: str = MUTED
    bold: bool = False
    upright: bool = False
    """Whether it is turned to be read from the bottom up."""


Shape: TypeAlias = Box | Lines | Text


@attrs.define
class Picture:
    """Later shapes cover earlier ones. y runs downwards."""

    title: str
    height: float
    shapes: list[Shape] = attrs.Factory(list)
    delays_s: dict[int, float] = attrs.Factory(dict)
    """For the index of a shape, how long an animated page waits before it shows that shape."""

    def add(self, *shapes: Shape) -> None:
        self.shapes += shapes

    @contextlib.contextmanager
    def appearing(self, delay_s: float | None) -> Iterator[None]:
        """Delay the shapes that are added inside the block."""
        first = len(self.shapes)
        yield
        if delay_s is not None:
            self.delays_s |= dict.fromkeys(range(first, len(self.shapes)), delay_s)

    def heading(self, x: float, y: float, text: str) -> None:
        self.add(Text(x, y, text, size=13, colour=INK, bold=True))

    def line(self, start: Point, end: Point, colour: str = FAINT, *, dashed: bool = False) -> None:
        self.add(Lines([(start, end)], colour, dashed=dashed))

    def dot(self, centre: Point, radius: float, fill: str, outline: str = "none", tip: str = "") -> None:
        self.add(Box(centre[0] - radius, centre[1] - radius, 2 * radius, 2 * radius, fill, radius, outline, tip))


def escaped(text: str) -> str:
    """Make a user's text safe to put in HTML or SVG."""
    return html.escape(printable(text)).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")  # XML bans these


def fitted(text: str, width: float, size: float = 12) -> str:
    """Shorten a text to a width. The middle is cut out, since names tend to differ at their ends."""
    text = printable(text)
    room = max(3, int(width * len(text) / (text_width(text, size) or 1)))
    return text if len(text) <= room else f"{text[: (room - 1) // 2]}\N{HORIZONTAL ELLIPSIS}{text[-(room // 2) :]}"


def text_width(text: str, size: float = 12) -> float:
    """Estimate the width in pixels. It cannot be measured, since the font is the reader's."""
    return size * (len(text) * _LETTER_WIDTH + sum(map(str.isupper, text)) * _MORE_FOR_A_CAPITAL)


def svg(picture: Picture, *, animated: bool = False) -> Iterator[str]:
    """The picture as SVG. An `animated` one needs the style ANIMATION in its page."""
    height = _number(picture.height)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
        f' role="img" aria-label="{escaped(picture.title)}" font-family="system-ui,Helvetica,Arial,sans-serif">\n'
        f'<rect width="{WIDTH}" height="{height}" fill="{PAPER}"/>\n'
    )
    for at, shape in enumerate(picture.shapes):
        text = _box(shape) if isinstance(shape, Box) else _lines(shape) if isinstance(shape, Lines) else _text(shape)
        late = animated and at in picture.delays_s
        yield f'<g class="late" style="animation-delay:{picture.delays_s[at]:.2f}s">{text}</g>' if late else text
    yield "</svg>\n"


def _box(box: Box) -> str:
    return _element(
        "rect",
        _tip(box.tip),
        x=box.x,
        y=box.y,
        width=box.width,
        height=box.height,
        fill=box.fill,
        rx=box.corner or None,
        stroke=None if box.outline == "none" else box.outline,
    )


def _lines(lines: Lines) -> str:
    return _element(
        "path",
        _tip(lines.tip),
        d="".join(f"M{_point(start)} {_point(end)}" for start, end in lines.segments),
        stroke=lines.colour,
        stroke_width=lines.width,
        opacity=f"{lines.opacity:.2f}" if lines.opacity < 1 else None,
        stroke_dasharray="4 3" if lines.dashed else None,
    )


def _text(text: Text) -> str:
    return _element(
        "text",
        escaped(text.text),
        x=text.x,
        y=text.y + 0.35 * text.size,
        font_size=text.size,
        fill=text.colour,
        text_anchor=None if text.anchor == "start" else text.anchor,
        font_weight="600" if text.bold else None,
        transform=f"rotate(-90 {_point((text.x, text.y))})" if text.upright else None,
    )


def _tip(tip: str) -> str | None:
    return f"<title>{escaped(tip)}</title>" if tip else None


def _element(tag: str, content: str | None, **attributes: str | float | None) -> str:
    """Attributes that are None are left out."""
    written = " ".join(
        f'{name.replace("_", "-")}="{value if isinstance(value, str) else _number(value)}"'
        for name, value in attributes.items()
        if value is not None
    )
    return f"<{tag} {written}/>\n" if content is None else f"<{tag} {written}>{content}</{tag}>\n"


def _point(point: Point) -> str:
    return f"{_number(point[0])} {_number(point[1])}"


def _number(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")
