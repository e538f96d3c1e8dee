"""Switches' names in a drawing, as far as there is room."""

import os
import re

from emu.fabric.model import Fabric
from emu.report.graphics.layout import LEAST_NAME_ROOM, UPRIGHT_NAME_ROOM, Layout
from emu.report.graphics.picture import PAPER, Box, Picture, Text, fitted, text_width

_LEAST_ROOM_FOR_ENDINGS = 20
_UP_TO_A_BREAK = re.compile(r".*[-_ :;/.]|\D*", re.DOTALL)


def draw_names(picture: Picture, fabric: Fabric, layout: Layout) -> list[str]:
    """Returns a note for the legend, if the names had to lose the start that they share."""
    names = {guid: fabric.nodes[guid].label for guid in layout.places}
    is_roomy, shared = layout.name_room >= LEAST_NAME_ROOM, ""
    if not (is_roomy or layout.upright_names or layout.name_room >= _LEAST_ROOM_FOR_ENDINGS):
        return []
    size, room = 10 if is_roomy else 8, UPRIGHT_NAME_ROOM if layout.upright_names else min(160, layout.name_room)
    if len(names) > 1 and any(text_width(name, size) > room for name in names.values()):
        common = os.path.commonprefix([name[:-1] for name in names.values()])  # noqa: RUF071 (letters are meant)
        match = _UP_TO_A_BREAK.match(common)
        shared = match[0] if match else ""
    top, gap = min(y for _, y in layout.places.values()), (layout.size if layout.mesh else max(layout.size, 14)) / 2
    for guid, (x, y) in layout.places.items():
        name, way = fitted(names[guid].removeprefix(shared), room, size), -1 if y == top and not layout.mesh else 1
        length, depth = text_width(name, 0.9 * size), size + 1
        across, down = (depth - 1, length) if layout.upright_names else (length, depth)
        middle = y + way * (gap + 2 + down / 2)
        picture.add(Box(x - across / 2, middle - down / 2, across, down, PAPER, 3))
        picture.add(Text(x, middle, name, "middle", size, upright=layout.upright_names))
    return [f'names begin with "{fitted(shared, 200)}"'] * bool(shared)
