"""Where each switch goes in a drawing: on a grid for a mesh, in levels for a tree, and by springs otherwise.

A mesh of more than two dimensions is drawn as two-dimensional *slices*. Lengths are in pixels, unless they say
otherwise.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import attrs

from emu.fabric.model import Fabric
from emu.report.graphics.picture import MARGIN, WIDTH, Point, Text
from emu.routing.contract import Routing
from emu.routing.shapes.levels import find_levels, tree_reason
from emu.routing.shapes.mesh import Mesh, find_mesh
from emu.routing.shapes.tree import Tree
from emu.routing.topology import Topology

LEAST_NAME_ROOM = 44
UPRIGHT_NAME_ROOM = 76

_LEAST_UPRIGHT_SPACING = 8
_MOST_FOR_SPRINGS = 300
"""A fabric with more switches is drawn in levels, whatever its shape."""
_GOOD_HEIGHT = 540
_LARGEST_CELL = 84
_SLICE_GAP = 0.9
"""The space between two slices, in cells of the grid."""
_STUB = 0.5
"""The length of half a cable, in cells of the grid."""
_ANGLES = (0, 90, -45, 45, -22, 68, 22, -68)
"""For each dimension of a mesh, the direction in which its cables are drawn, in degrees."""


@attrs.frozen
class Layout:
    """The geometry of a drawing, in pixels."""

    shape: str
    """What a caption calls the fabric, such as `tree`."""
    height: float
    places: Mapping[int, Point]
    """The centre of each switch, by GUID."""
    size: float
    """The width of a switch."""
    name_room: float = 0
    """How wide a switch's name may be."""
    labels: Sequence[Text] = ()
    mesh: Mesh | None = None
    """Set only if the switches are drawn on the grid of this mesh."""
    cell: float = 0
    """The spacing of that grid."""
    holes: Sequence[Point] = ()
    """Where a mesh lacks a switch."""
    missing_cables: Sequence[tuple[int, int]] = ()
    """Pairs of switch GUIDs between which the shape suggests a cable."""
    upright_names: bool = False
    """Whether there is room for names only if they stand on end."""

    def segments(self, pairs: Iterable[tuple[int, int]]) -> list[tuple[Point, Point]]:
        """The straight lines that show a cable between each pair of switches."""
        if self.mesh is None:
            return [(self.places[guid], self.places[peer]) for guid, peer in pairs]
        return [self._half_cable(self.mesh, *ends) for pair in pairs for ends in (pair, pair[::-1])]

    def _half_cable(self, mesh: Mesh, guid: int, peer: int) -> tuple[Point, Point]:
        """The line from a switch to the middle of its cable. If the cable wraps or leaves the slice, it ends there."""
        (x, y), (far_x, far_y) = self.places[guid], self.places[peer]
        steps = [b - a for a, b in zip(mesh.coordinates[guid], mesh.coordinates[peer], strict=True)]
        axis = next((axis for axis, step in enumerate(steps) if step), 0)
        wraps = mesh.wrapped[axis] and abs(steps[axis]) == mesh.dims[axis] - 1
        if sum(map(bool, steps)) != 1 or not (wraps or abs(steps[axis]) == 1):
            return (x, y), ((x + far_x) / 2, (y + far_y) / 2)
        reach = _STUB * self.cell * (1 if (steps[axis] > 0) != wraps else -1)
        angle = math.radians(_ANGLES[axis % len(_ANGLES)])
        return (x, y), (x + reach * math.cos(angle), y + reach * math.sin(angle))


def lay_out(fabric: Fabric, routing: Routing | None = None) -> Layout | None:
    """Choose a layout for one connected subnet. Returns None if it has no switch."""
    if not fabric.switches:
        return None
    topology = Topology.in_guid_order(fabric)
    if routing is not None and routing.levels.keys() >= topology.index.keys():
        layout = _levels("tree", {guid: level for guid, level in routing.levels.items() if guid in topology.index})
        missing = [pair for pair in routing.missing_cables if layout.places.keys() >= set(pair)]
        return attrs.evolve(layout, missing_cables=missing)
    mesh = find_mesh(fabric)
    is_tree = tree_reason(fabric) is not None
    if mesh is not None and (not is_tree or len({host.switch for host in topology.hosts}) == len(topology)):
        return mesh_layout(mesh)
    if is_tree or len(topology) > _MOST_FOR_SPRINGS:
        hosts = topology.compute_counts.tolist()
        tree = Tree(topology, find_levels(topology, hosts) if is_tree else topology.hops[0].tolist())
        levels = {topology.switches[at].guid: tree.levels[at] for at in tree.order}
        return _levels("tree" if is_tree else "irregular fabric", levels)
    return _springs(topology)


def mesh_layout(mesh: Mesh, *, as_grid: bool = False) -> Layout:
    """The first two dimensions make a slice, and the slices stand side by side. A ring is round unless `as_grid`."""
    if mesh.wrapped == (True,) and not as_grid:
        return _ring(mesh)
    across, down = (*mesh.dims, 1)[:2]
    slices = list(itertools.product(*map(range, mesh.dims[2:])))
    columns = max(range(1, len(slices) + 1), key=lambda count: _cell_size(across, down, len(slices), count))
    heading = 22 if len(slices) > 1 else 0
    cell = _cell_size(across, down, len(slices), columns)
    cell = max(cell, min(26, (WIDTH - 2 * MARGIN) / (columns * (across + _SLICE_GAP))))
    stride_x, stride_y = (across + _SLICE_GAP) * cell, down * cell + heading + 14
    left = (WIDTH - columns * stride_x + _SLICE_GAP * cell) / 2
    corners = {
        rest: (left + at % columns * stride_x, MARGIN + heading + at // columns * stride_y)
        for at, rest in enumerate(slices)
    }

    def place(coordinates: tuple[int, ...]) -> Point:
        x, y = corners[coordinates[2:]]
        column, row = (*coordinates, 0)[:2]
        return x + (column + 0.5) * cell, y + (row + 0.5) * cell

    return Layout(
        mesh.shape,
        height=MARGIN + math.ceil(len(slices) / columns) * stride_y,
        places={guid: place(coordinates) for guid, coordinates in mesh.coordinates.items()},
        size=min(30, 0.46 * cell),
        name_room=cell - 4,
        labels=[Text(x, y - 12, f"slice {' '.join(map(str, rest))}") for rest, (x, y) in corners.items() if rest],
        mesh=mesh,
        cell=cell,
        holes=list(map(place, mesh.missing_switches)),
        missing_cables=mesh.missing_cables,
    )


def _cell_size(across: int, down: int, slices: int, columns: int) -> float:
    by_width = (WIDTH - 2 * MARGIN) / (columns * (across + _SLICE_GAP))
    return min(_LARGEST_CELL, by_width, _GOOD_HEIGHT / (math.ceil(slices / columns) * down))


def _ring(mesh: Mesh) -> Layout:
    [count] = mesh.dims
    radius = min(260, max(90, 12 * count))
    angles = {guid: math.tau * at / count for guid, (at,) in mesh.coordinates.items()}
    places = {g: (WIDTH / 2 + radius * math.sin(a), 40 + radius * (1 - math.cos(a))) for g, a in angles.items()}
    spacing = math.tau * radius / count
    return Layout(
        mesh.shape, 2 * radius + 84, places, min(26, 0.5 * spacing), spacing, missing_cables=mesh.missing_cables
    )


def _levels(shape: str, levels: Mapping[int, int]) -> Layout:
    """One row for each level, with the highest on top. Within a row the switches keep their order in `levels`."""
    rows = {level: [guid for guid in levels if levels[guid] == level] for level in sorted(set(levels.values()))}
    widest = max(map(len, rows.values()))
    left = 84.0
    width = min(WIDTH - left - MARGIN, 170 * widest)
    left += (WIDTH - left - MARGIN - width) / 2
    rise = max(30, min(210 if widest > 24 else 150, 1.15 * _GOOD_HEIGHT / max(1, len(rows) - 1)))
    spacing = width / widest
    upright = _LEAST_UPRIGHT_SPACING <= spacing < LEAST_NAME_ROOM + 4
    margin = 40 + 0.7 * UPRIGHT_NAME_ROOM if upright else 40
    places: dict[int, Point] = {}
    labels = []
    for at, (level, guids) in enumerate(reversed(rows.items())):
        y = margin + at * rise
        places |= {guid: (left + width * (place + 0.5) / len(guids), y) for place, guid in enumerate(guids)}
        labels.append(Text(left - 68, y, f"level {level}"))
    height = 2 * margin + 4 + (len(rows) - 1) * rise
    return Layout(shape, height, places, min(32, 0.72 * spacing), spacing - 4, labels, upright_names=upright)


def _springs(topology: Topology) -> Layout:
    import networkx as nx  # noqa: PLC0415 - importing it takes 130 ms

    graph = nx.from_dict_of_lists(dict(enumerate(map(list, topology.ports_to))))
    found = nx.spring_layout(graph, seed=0, iterations=200)
    places = {}
    bounds = [(min(p[axis] for p in found.values()), max(p[axis] for p in found.values())) for axis in (0, 1)]
    for at, switch in enumerate(topology.switches):
        x, y = (float(value - low) / (high - low or 1) for value, (low, high) in zip(found[at], bounds, strict=True))
        places[switch.guid] = (120 + x * (WIDTH - 240), 36 + y * _GOOD_HEIGHT)
    spacing = math.sqrt(WIDTH * _GOOD_HEIGHT / len(topology))
    return Layout("irregular fabric", _GOOD_HEIGHT + 80, places, min(24, 0.24 * spacing), 0.6 * spacing)
