"""Pictures as PNG, by way of matplotlib."""

import warnings
from typing import Any, BinaryIO

from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from emu.base.text import printable
from emu.report.graphics.picture import PAPER, WIDTH, Box, Lines, Picture, Shape

_POINTS_PER_INCH = 72
_PIXELS_PER_POINT = 2
_TEXT_SCALE = 0.9  # matplotlib's own font is wider than a browser's
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


def write_png(picture: Picture, stream: BinaryIO) -> None:
    figure = Figure(figsize=(WIDTH / _POINTS_PER_INCH, picture.height / _POINTS_PER_INCH))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(picture.height, 0))
    axes.set_axis_off()
    for zorder, shape in enumerate(picture.shapes):
        _draw(axes, shape, zorder)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(stream, format="png", dpi=_POINTS_PER_INCH * _PIXELS_PER_POINT, facecolor=PAPER)


def _draw(axes: Any, shape: Shape, zorder: int) -> None:
    if isinstance(shape, Box):
        style = f"round,pad=0,rounding_size={shape.corner}"
        colours: dict[str, Any] = {"facecolor": shape.fill, "edgecolor": shape.outline}
        axes.add_artist(FancyBboxPatch((shape.x, shape.y), shape.width, shape.height, style, zorder=zorder, **colours))
    elif isinstance(shape, Lines):
        lines = LineCollection(shape.segments, colors=shape.colour, linewidths=shape.width, alpha=shape.opacity)
        lines.set(zorder=zorder, linestyle=(0, (4 / shape.width, 3 / shape.width)) if shape.dashed else "solid")
        axes.add_collection(lines, autolim=False)
    else:
        axes.text(
            shape.x,
            shape.y,
            printable(shape.text),
            ha=_ALIGNMENTS[shape.anchor],
            va="center_baseline",
            size=shape.size * _TEXT_SCALE,
            color=shape.colour,
            weight="bold" if shape.bold else "normal",
            rotation=90 if shape.upright else 0,
            rotation_mode="anchor",
            zorder=zorder,
            parse_math=False,
        )
