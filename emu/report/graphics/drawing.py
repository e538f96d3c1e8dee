"""A fabric's switches and the cables between them, coloured by some figure."""

import collections
import math
from collections.abc import Collection, Mapping
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from emu.base.text import counted
from emu.fabric.model import End, Fabric
from emu.report.fabric import link_namer
from emu.report.graphics.layout import Layout
from emu.report.graphics.names import draw_names
from emu.report.graphics.picture import INK, MUTED, PAPER, WIDTH, Box, Lines, Picture, Point, Text, fitted, text_width
from emu.report.graphics.scales import LEGEND_WIDTH, TIDE, Scale

K = TypeVar("K")

_PLAIN_CABLE, _PLAIN_SWITCH, _NO_VALUE = "#b9c2ce", "#4a5668", "#d9dbdf"
_LOOP = "#12b5cf"
_MOST_CABLES_WITH_TIPS = 2500
_CROWD = 1000
_UNDER_ALL = -0.01
_MOST_PICKED_OUT = 80
_LEGEND_HEIGHT = 58
_TRAIL = "#2a5fa8"
_SPREAD_S, _LONGEST_STEP_S = 6, 0.35


class Colouring(NamedTuple, Generic[K]):
    values: Mapping[K, float]
    scale: Scale


_Bundles: TypeAlias = dict[tuple[int, int], list[End]]
"""The ports at both ends of all the cables between two switches, by their GUIDs."""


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
    """A line takes the highest value of its ports in `cables`. The cables at `broken` and `loop` are marked.

    `found_from` lists switches in the order in which they are to appear, each with the one that a trail comes from.
    """
    picture = Picture(title, WIDTH, layout.height + _LEGEND_HEIGHT, list(layout.labels))
    bundles = _bundles(fabric)
    working = {pair: left for pair, ends in bundles.items() if (left := [end for end in ends if end not in broken])}
    if loop:
        pairs = [(end.guid, fabric.cable(end).b.guid) for end in loop]
        picture.add(Lines(_whole(layout, pairs), _LOOP, max(5, 0.55 * layout.size), 0.5, tip="credit loop"))
    _draw_cables(picture, fabric, layout, working, cables)
    missing = [*layout.missing_cables, *(pair for pair, ends in bundles.items() if working.get(pair) != ends)]
    if missing:
        pairs = list(dict.fromkeys((min(pair), max(pair)) for pair in missing))
        picture.add(
            Lines(_whole(layout, pairs), INK, 0.7 if len(bundles) > _CROWD else 1.4, dashed=True, tip="missing cable")
        )
    _draw_holes(picture, layout)
    delays_s = _draw_trails(picture, layout, found_from or {})
    for guid in layout.places:
        with picture.appearing(delays_s.get(guid)):
            _draw_switch(picture, fabric, layout, guid, switches)
    marks = {"dashes: a missing cable": missing, "cross: a missing switch": layout.holes, "cyan: a credit loop": loop}
    notes = [note for note, marked in marks.items() if marked] + draw_names(picture, fabric, layout)
    notes += ["blue: the cable over which a switch was found"] * any((found_from or {}).values())
    _draw_legends(picture, [colouring.scale for colouring in (switches, cables) if colouring], notes)
    return picture


def drawing_note(layout: Layout) -> str:
    note = "Hosts are not drawn, and parallel cables are one line."
    if mesh := layout.mesh:
        note += " A stub at an edge wraps round." * any(mesh.wrapped[:2])
        note += " A slanted stub leads to the next slice." * (len(mesh.dims) > 2)
    return note


def discovery_drawing(
    title: str, fabric: Fabric, layout: Layout, order: list[int], found_from: Mapping[int, int] | None = None
) -> Picture:
    places = {guid: place for place, guid in enumerate(order, 1)}
    scale = Scale.over("Place in the order of discovery", places.values(), TIDE)
    trails = {guid: (found_from or {}).get(guid) for guid in order if guid in layout.places}
    return draw_fabric(title, fabric, layout, switches=Colouring(places, scale), found_from=trails)


def heat_map(title: str, fabric: Fabric, layout: Layout, switches: Colouring[int]) -> Picture:
    """A mesh as tiles. A missing cable is a wall between two."""
    picture, cell = Picture(title, WIDTH, layout.height + _LEGEND_HEIGHT, list(layout.labels)), layout.cell
    for guid, (x, y) in layout.places.items():
        value = switches.values.get(guid)
        fill = _NO_VALUE if value is None else switches.scale.colour(value)
        picture.add(Box(x - cell / 2, y - cell / 2, cell, cell, fill, 0, PAPER, _tip(fabric, guid, switches)))
        if value is not None:
            ink, named = switches.scale.ink(value), cell >= 60
            _draw_value(picture, (x, y - 6 * named), switches.scale.wording(value), cell, ink)
            if named:
                picture.add(Text(x, y + 14, fitted(fabric.nodes[guid].label, cell - 8, 10), "middle", 10, ink))
    missing = layout.missing_cables
    for (x, y), (far_x, far_y) in _whole(layout, missing):
        across, down = 0.8 * (far_y - y), 0.8 * (far_x - x)
        if across and down:  # it led to another slice
            picture.dot((far_x, far_y), max(2.5, 0.11 * cell), INK, PAPER, "missing cable to another slice")
        else:
            wall = [((far_x - across, far_y - down), (far_x + across, far_y + down))]
            picture.add(Lines(wall, PAPER, 0.1 * cell + 3), Lines(wall, INK, 0.1 * cell, tip="missing cable"))
    _draw_holes(picture, layout)
    notes = ["bar or dot: a missing cable"] * bool(missing) + ["cross: a missing switch"] * bool(layout.holes)
    _draw_legends(picture, [switches.scale], notes)
    return picture


def _bundles(fabric: Fabric) -> _Bundles:
    bundles: _Bundles = {}
    for cable in fabric.cables():
        guids = cable.a.guid, cable.b.guid
        if guids[0] != guids[1] and all(fabric.nodes[guid].is_switch for guid in guids):
            bundles.setdefault(guids, []).extend((cable.a, cable.b))
    return bundles


def _whole(layout: Layout, pairs: Collection[tuple[int, int]]) -> list[tuple[Point, Point]]:
    return [segment for pair in pairs for segment in layout.cable(*pair)]


def _draw_cables(
    picture: Picture, fabric: Fabric, layout: Layout, bundles: _Bundles, colouring: Colouring[End] | None
) -> None:
    """The highest values lie on top. In a crowd the rest fade, so that those stand out."""
    groups: dict[tuple[float, str, str], list[tuple[Point, Point]]] = collections.defaultdict(list)
    name_link = link_namer(fabric)
    for pair, ends in bundles.items():
        share, colour, tip = _UNDER_ALL, _PLAIN_CABLE, ""
        if colouring and (known := [end for end in ends if end in colouring.values]):
            end = max(known, key=colouring.values.__getitem__)
            value = colouring.values[end]
            share, colour = colouring.scale.share(value), colouring.scale.colour(value)
            if len(bundles) <= _MOST_CABLES_WITH_TIPS:
                tip = f"{name_link(end)}: {colouring.scale.wording(value)}"
        groups[share, colour, tip] += layout.cable(*pair)
    crowding = 0 if layout.mesh else min(1, len(bundles) / _CROWD)
    width = min(3.2, 0.14 * layout.size + 0.6) if layout.mesh else min(3, max(0.4, 20 / math.sqrt(len(bundles) or 1)))
    shares = sorted((share for (share, _, _), segments in groups.items() for _ in segments), reverse=True)
    common = shares[_MOST_PICKED_OUT] if crowding == 1 else 1
    for (share, colour, tip), segments in sorted(groups.items()):
        thickness, opacity = width * (0.7 + 0.7 * share**2), 1 - crowding * 0.6 * (1 - share**2)
        if share > common and (share > 0.5 or common == _UNDER_ALL):
            thickness, opacity = 1 + share, 1
        picture.add(Lines(segments, colour, thickness, opacity, tip=tip))


def _draw_trails(picture: Picture, layout: Layout, found_from: Mapping[int, int | None]) -> dict[int, float]:
    """Returns when each switch is to appear. Until then it is a grey dot."""
    step_s = min(_LONGEST_STEP_S, _SPREAD_S / max(1, len(found_from)))
    delays_s = {guid: at * step_s for at, guid in enumerate(found_from, 1)}
    for guid, before in found_from.items():
        if before is not None and before in layout.places:
            with picture.appearing(delays_s[guid]):
                picture.add(Lines(layout.cable(before, guid), _TRAIL, min(4, max(0.8, 0.16 * layout.size))))
    for guid in found_from:
        picture.dot(layout.places[guid], 0.3 * layout.size, _PLAIN_CABLE)
    return delays_s


def _draw_holes(picture: Picture, layout: Layout) -> None:
    arm = 0.4 * layout.size
    for x, y in layout.holes:
        cross = [((x - arm, y - arm), (x + arm, y + arm)), ((x - arm, y + arm), (x + arm, y - arm))]
        picture.add(Lines(cross, INK, 2, tip="missing switch"))


def _draw_switch(picture: Picture, fabric: Fabric, layout: Layout, guid: int, colouring: Colouring[int] | None) -> None:
    (x, y), value = layout.places[guid], colouring.values.get(guid) if colouring else None
    width = layout.size if colouring else min(layout.size, 0.5 * layout.size + 3)
    height = width if layout.mesh else max(width, 14)
    fill = _PLAIN_SWITCH if colouring is None else _NO_VALUE if value is None else colouring.scale.colour(value)
    outline, tip = MUTED if colouring and width > 12 else "none", _tip(fabric, guid, colouring)
    picture.add(Box(x - width / 2, y - height / 2, width, height, fill, 0.2 * width, outline, tip))
    if colouring and value is not None:
        _draw_value(picture, (x, y), colouring.scale.wording(value), width, colouring.scale.ink(value))


def _draw_value(picture: Picture, centre: Point, text: str, room: float, ink: str) -> None:
    if (size := min(max(11, 0.24 * room), (room - 3) / text_width(text, 1))) >= 7.5 and room >= 14:
        picture.add(Text(*centre, text, "middle", size, ink, bold=size > 11))


def _tip(fabric: Fabric, guid: int, colouring: Colouring[int] | None) -> str:
    node = fabric.nodes[guid]
    peers = (fabric.nodes[link.peer_guid] for link in node.links.values())
    hosts = sum(not peer.is_switch and not peer.is_aggregation_node for peer in peers)
    tip = f"{node.label} ({guid:#018x}, {counted(hosts, 'host')})"
    if colouring is None or guid not in colouring.values:
        return tip
    return f"{tip}. {colouring.scale.label}: {colouring.scale.wording(colouring.values[guid])}"


def _draw_legends(picture: Picture, scales: list[Scale], notes: list[str]) -> None:
    y = picture.height - _LEGEND_HEIGHT + 12
    for at, scale in enumerate(scales):
        scale.draw_legend(picture, 16 + at * (LEGEND_WIDTH + 90), y)
    picture.add(Text(WIDTH - 16, y + 16, "; ".join(notes), "end"))
