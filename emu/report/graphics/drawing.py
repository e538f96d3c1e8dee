"""Drawings of a fabric's switches and the cables between them, coloured by some figure. Hosts are not drawn."""

import collections
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

from emu.base.text import counted
from emu.fabric.model import End, Fabric
from emu.report.facts import link_namer
from emu.report.graphics.layout import LEAST_NAME_ROOM, UPRIGHT_NAME_ROOM, Layout
from emu.report.graphics.picture import (
    INK,
    MARGIN,
    MUTED,
    PAPER,
    WIDTH,
    Box,
    Lines,
    Picture,
    Point,
    Text,
    fitted,
    text_width,
)
from emu.report.graphics.scales import LEGEND_WIDTH, TIDE, Colouring
from emu.verify.verdict import Verdict

_PLAIN_CABLE = "#b9c2ce"
_PLAIN_SWITCH = "#4a5668"
_CREDIT_LOOP = "#12b5cf"
_TRAIL = "#2a5fa8"
_LEGEND_HEIGHT = 58
_MOST_LINES_WITH_TIPS = 2500
_CROWD = 1000
"""From this many lines on, most lines fade, and up to `_MOST_PICKED_OUT` with the highest values are drawn boldly."""
_MOST_PICKED_OUT = 80
_BELOW_THE_SCALE = -0.01
"""The place on the scale of a line that has no value, so that it is drawn first."""
_ANIMATION_S = 6
_LONGEST_STEP_S = 0.35
_LEAST_ROOM_FOR_ENDINGS = 20
"""With fewer pixels than this, not even the last letters of a name fit."""
_UP_TO_A_BREAK = re.compile(r".*[-_ :;/.]|\D*", re.DOTALL)
"""The part of a common prefix that names can lose: up to its last separator, or else up to its first digit."""

_ParallelCables: TypeAlias = dict[tuple[int, int], list[End]]
"""For the GUIDs of two switches, the ports at both ends of all the cables between them. They are drawn as one line."""


def draw_fabric(
    title: str,
    fabric: Fabric,
    layout: Layout,
    *,
    switches: Colouring[int] | None = None,
    cables: Colouring[End] | None = None,
    broken: Collection[End] = (),
    loop: Collection[End] = (),
    found_from: Mapping[int, int | None] | None = None,
) -> Picture:
    """Draw the fabric, with `switches` and `cables` coloured. A line takes the highest value of its cables' ports.

    The cables at the ports in `broken` are dashed, and those in `loop` are marked as a credit loop. `found_from` lists
    switches in the order in which an animation shows them, each with the switch from which it was discovered.
    """
    picture = Picture(title, layout.height + _LEGEND_HEIGHT, list(layout.labels))
    found_from = found_from or {}
    lines = _parallel_cables(fabric)
    working = {pair: left for pair, ends in lines.items() if (left := [end for end in ends if end not in broken])}
    if loop:
        segments = layout.segments((end.guid, fabric.cable(end).b.guid) for end in loop)
        picture.add(Lines(segments, _CREDIT_LOOP, max(5, 0.55 * layout.size), 0.5, tip="credit loop"))
    _draw_cables(picture, fabric, layout, working, cables)
    missing = [*layout.missing_cables, *(pair for pair, ends in lines.items() if working.get(pair) != ends)]
    if missing:
        segments = layout.segments(dict.fromkeys((min(pair), max(pair)) for pair in missing))
        picture.add(Lines(segments, INK, 0.7 if len(lines) > _CROWD else 1.4, dashed=True, tip="missing cable"))
    _draw_holes(picture, layout)
    delays_s = _draw_trails(picture, layout, found_from)
    for guid in layout.places:
        with picture.appearing(delays_s.get(guid)):
            _draw_switch(picture, fabric, layout, guid, switches)
    shared_start = _draw_names(picture, fabric, layout)
    notes = {
        "dashes: a missing cable": missing,
        "cross: a missing switch": layout.holes,
        "cyan: a credit loop": loop,
        f'names begin with "{fitted(shared_start, 200)}"': shared_start,
        "blue: the cable over which a switch was found": any(found_from.values()),
    }
    _draw_legends(picture, filter(None, (switches, cables)), notes)
    return picture


def load_drawing(fabric: Fabric, layout: Layout, verdict: Verdict, broken: Collection[End] = ()) -> Picture:
    """The fabric coloured by the routes on each link, with any credit loop."""
    load = Colouring[End]("Routes on a link", verdict.channel_routes)
    loop = [channel.sender for channel in verdict.credit_loop or () if channel.sender.guid in fabric.nodes]
    return draw_fabric("By load", fabric, layout, cables=load, broken=broken, loop=loop)


def discovery_drawing(
    title: str, fabric: Fabric, layout: Layout, order: list[int], found_from: Mapping[int, int] | None = None
) -> Picture:
    """The fabric coloured by the order of discovery. On a page the switches appear in that order."""
    places = Colouring("Place in the order of discovery", {guid: at for at, guid in enumerate(order, 1)}, TIDE)
    trails = {guid: (found_from or {}).get(guid) for guid in order if guid in layout.places}
    return draw_fabric(title, fabric, layout, switches=places, found_from=trails)


def heat_map(fabric: Fabric, layout: Layout, switches: Colouring[int]) -> Picture:
    """A mesh with a tile for each switch. A missing cable is a wall between two tiles."""
    picture = Picture(switches.label, layout.height + _LEGEND_HEIGHT, list(layout.labels))
    cell = layout.cell
    has_names = cell >= 60
    for guid, (x, y) in layout.places.items():
        tip = _tip(fabric, guid, switches)
        picture.add(Box(x - cell / 2, y - cell / 2, cell, cell, switches.colour(guid), 0, PAPER, tip))
        if guid in switches.values:
            _draw_value(picture, (x, y - 6 if has_names else y), switches, guid, cell)
            if has_names:
                name = fitted(fabric.nodes[guid].label, cell - 8, 10)
                picture.add(Text(x, y + 14, name, "middle", 10, switches.ink(guid)))
    for (x, y), (far_x, far_y) in layout.segments(layout.missing_cables):
        across, down = 0.8 * (far_y - y), 0.8 * (far_x - x)
        if across and down:  # it led to another slice
            picture.dot((far_x, far_y), max(2.5, 0.11 * cell), INK, PAPER, "missing cable to another slice")
        else:
            wall = [((far_x - across, far_y - down), (far_x + across, far_y + down))]
            picture.add(Lines(wall, PAPER, 0.1 * cell + 3), Lines(wall, INK, 0.1 * cell, tip="missing cable"))
    _draw_holes(picture, layout)
    notes = {"bar or dot: a missing cable": layout.missing_cables, "cross: a missing switch": layout.holes}
    _draw_legends(picture, [switches], notes)
    return picture


def drawing_note(layout: Layout) -> str:
    """The caption that says how to read a drawing."""
    note = "Hosts are not drawn, and parallel cables are one line."
    if layout.mesh and any(layout.mesh.wrapped[:2]):
        note += " A stub at an edge wraps round."
    if layout.mesh and len(layout.mesh.dims) > 2:
        note += " A slanted stub leads to the next slice."
    return note


def _parallel_cables(fabric: Fabric) -> _ParallelCables:
    lines: _ParallelCables = {}
    for cable in fabric.cables():
        guids = cable.a.guid, cable.b.guid
        if guids[0] != guids[1] and all(fabric.nodes[guid].is_switch for guid in guids):
            lines.setdefault(guids, []).extend((cable.a, cable.b))
    return lines


def _draw_cables(
    picture: Picture, fabric: Fabric, layout: Layout, lines: _ParallelCables, colouring: Colouring[End] | None
) -> None:
    """Lines with the highest values are drawn on top. If there are many lines, the others fade."""
    by_look: dict[tuple[float, str, str], list[tuple[Point, Point]]] = collections.defaultdict(list)
    name_link = link_namer(fabric)
    for pair, ends in lines.items():
        look = _BELOW_THE_SCALE, _PLAIN_CABLE, ""
        if colouring and (known := [end for end in ends if end in colouring.values]):
            end = max(known, key=colouring.values.__getitem__)
            tip = f"{name_link(end)}: {colouring.text(end)}" if len(lines) <= _MOST_LINES_WITH_TIPS else ""
            look = colouring.share(end), colouring.colour(end), tip
        by_look[look] += layout.segments([pair])
    crowding = 0 if layout.mesh else min(1, len(lines) / _CROWD)
    width = min(3.2, 0.14 * layout.size + 0.6) if layout.mesh else min(3, max(0.4, 20 / math.sqrt(len(lines) or 1)))
    shares = sorted((share for (share, _, _), segments in by_look.items() for _ in segments), reverse=True)
    bold_above = shares[_MOST_PICKED_OUT] if crowding == 1 else 1
    for (share, colour, tip), segments in sorted(by_look.items()):
        if share > bold_above and (share > 0.5 or bold_above == _BELOW_THE_SCALE):
            picture.add(Lines(segments, colour, 1 + share, tip=tip))
        else:
            opacity = 1 - crowding * 0.6 * (1 - share**2)
            picture.add(Lines(segments, colour, width * (0.7 + 0.7 * share**2), opacity, tip=tip))


def _draw_trails(picture: Picture, layout: Layout, found_from: Mapping[int, int | None]) -> dict[int, float]:
    """Draw the cable over which each switch was found. Returns each switch's delay, during which it is a grey dot."""
    step_s = min(_LONGEST_STEP_S, _ANIMATION_S / max(1, len(found_from)))
    delays_s = {guid: at * step_s for at, guid in enumerate(found_from, 1)}
    for guid, before in found_from.items():
        if before is not None and before in layout.places:
            with picture.appearing(delays_s[guid]):
                picture.add(Lines(layout.segments([(before, guid)]), _TRAIL, min(4, max(0.8, 0.16 * layout.size))))
    for guid in found_from:
        picture.dot(layout.places[guid], 0.3 * layout.size, _PLAIN_CABLE)
    return delays_s


def _draw_holes(picture: Picture, layout: Layout) -> None:
    arm = 0.4 * layout.size
    for x, y in layout.holes:
        cross = [((x - arm, y - arm), (x + arm, y + arm)), ((x - arm, y + arm), (x + arm, y - arm))]
        picture.add(Lines(cross, INK, 2, tip="missing switch"))


def _draw_switch(picture: Picture, fabric: Fabric, layout: Layout, guid: int, colouring: Colouring[int] | None) -> None:
    x, y = layout.places[guid]
    width = layout.size if colouring else min(layout.size, 0.5 * layout.size + 3)
    height = width if layout.mesh else max(width, 14)
    fill = colouring.colour(guid) if colouring else _PLAIN_SWITCH
    outline = MUTED if colouring and width > 12 else "none"
    tip = _tip(fabric, guid, colouring)
    picture.add(Box(x - width / 2, y - height / 2, width, height, fill, 0.2 * width, outline, tip))
    if colouring and guid in colouring.values:
        _draw_value(picture, (x, y), colouring, guid, width)


def _draw_value(picture: Picture, centre: Point, colouring: Colouring[int], guid: int, room: float) -> None:
    """Write a switch's value on it, if that fits at a size that can be read."""
    text = colouring.text(guid)
    size = min(max(11, 0.24 * room), (room - 3) / text_width(text, 1))
    if size >= 7.5 and room >= 14:
        picture.add(Text(*centre, text, "middle", size, colouring.ink(guid), bold=size > 11))


def _draw_names(picture: Picture, fabric: Fabric, layout: Layout) -> str:
    """Name the switches, if there is room. Long names lose their common prefix, which is returned."""
    if layout.name_room < _LEAST_ROOM_FOR_ENDINGS and not layout.upright_names:
        return ""
    names = {guid: fabric.nodes[guid].label for guid in layout.places}
    size = 10 if layout.name_room >= LEAST_NAME_ROOM else 8
    room = UPRIGHT_NAME_ROOM if layout.upright_names else min(160, layout.name_room)
    shared = ""
    if len(names) > 1 and any(text_width(name, size) > room for name in names.values()):
        common = os.path.commonprefix([name[:-1] for name in names.values()])  # noqa: RUF071 (they are not paths)
        shared = match[0] if (match := _UP_TO_A_BREAK.match(common)) else ""
    top = min(y for _, y in layout.places.values())
    gap = (layout.size if layout.mesh else max(layout.size, 14)) / 2 + 2
    for guid, (x, y) in layout.places.items():
        name = fitted(names[guid].removeprefix(shared), room, size)
        length = text_width(name, 0.9 * size)
        across, down = (size, length) if layout.upright_names else (length, size + 1)
        is_above = y == top and not layout.mesh
        middle = y - (gap + down / 2) if is_above else y + (gap + down / 2)
        picture.add(Box(x - across / 2, middle - down / 2, across, down, PAPER, 3))
        picture.add(Text(x, middle, name, "middle", size, upright=layout.upright_names))
    return shared


def _tip(fabric: Fabric, guid: int, colouring: Colouring[int] | None) -> str:
    node = fabric.nodes[guid]
    peers = (fabric.nodes[link.peer_guid] for link in node.links.values())
    hosts = sum(not peer.is_switch and not peer.is_aggregation_node for peer in peers)
    tip = f"{node.label} ({guid:#018x}, {counted(hosts, 'host')})"
    return f"{tip}. {colouring.label}: {colouring.text(guid)}" if colouring and guid in colouring.values else tip


def _draw_legends(picture: Picture, colourings: Iterable[Colouring[Any]], notes: Mapping[str, object]) -> None:
    """Draw the colour scales, and each key of `notes` whose value is true."""
    y = picture.height - _LEGEND_HEIGHT + 12
    for at, colouring in enumerate(colourings):
        colouring.draw_legend(picture, MARGIN + at * (LEGEND_WIDTH + 90), y)
    picture.add(Text(WIDTH - MARGIN, y + 16, "; ".join(note for note in notes if notes[note]), "end"))
