"""Mesh analysis: the shape of a mesh or torus, and its defects, from the cabling alone.

`embedding.py` finds ways to lay the switches out in a grid. A damaged open mesh that is only two or three switches wide
may fit several, and the one that the fewest faults explain is taken. After a loss in service there is no need to guess,
as the switches stand where the last routing had them.

Parallel cables count as one link, and a cable from a switch to itself is ignored.
"""

import functools
import itertools
import math
from collections.abc import Mapping

import attrs

from emu.base.graphs import hops_from
from emu.base.text import counted
from emu.fabric.model import Fabric, guid_order
from emu.routing.changes import is_healing
from emu.routing.contract import Routing
from emu.routing.shapes.embedding import OPEN, Cell, Graph, Grid, cells_around, embeddings

_LEAST_PERCENT_PRESENT = 60
"""A grid is rejected if the fabric has less than this share of the cables that the whole grid would have."""
_MOST_PERCENT_STRAY = 5
"""The greatest share of the cables that may join switches which are not neighbours in the grid."""
_CONVINCING_PERCENT = 92
"""A grid with this share of its cables ends the search."""
_GRIDS_COMPARED = 8
_GRIDS_IF_SMALL = 128
_SMALL_SWITCHES = 32
"""Up to this many switches, _GRIDS_IF_SMALL grids are compared in place of _GRIDS_COMPARED."""
_RING_OF_FOUR = {(0, 0): 0, (1, 0): 1, (1, 1): 2, (0, 1): 3}
"""The place on a ring of four of each cell of a 2x2 square."""


@attrs.frozen(eq=False)
class Mesh:
    dims: tuple[int, ...]
    """The length of each dimension, longest first."""
    wrapped: tuple[bool, ...]
    """Whether each dimension is a ring."""
    coordinates: Mapping[int, Cell]
    """By switch GUID, in GUID order."""
    missing_switches: tuple[Cell, ...]
    missing_cables: tuple[tuple[int, int], ...]
    """Pairs of switch GUIDs that are neighbours in the grid, yet have no cable."""
    stray_cables: tuple[tuple[int, int], ...]
    """Pairs of switch GUIDs that have a cable, yet are not neighbours in the grid."""
    defect_distances: Mapping[int, int]
    """By switch GUID, the hops to the nearest switch with a neighbour too few or too many. Empty if there is none."""

    @property
    def is_intact(self) -> bool:
        return not self.defect_distances

    @property
    def damage(self) -> str:
        """The defects in words, such as `2 missing cables and 1 missing switch`."""
        kinds = {
            "missing cable": self.missing_cables,
            "stray cable": self.stray_cables,
            "missing switch": self.missing_switches,
        }
        return " and ".join(counted(len(found), kind) for kind, found in kinds.items() if found)

    @property
    def shape(self) -> str:
        """The shape in words, such as `8x6x5 torus`."""
        sizes = "x".join(map(str, self.dims))
        if len(self.dims) == 1:
            return f"{'ring' if self.wrapped[0] else 'line'} of {sizes}"
        if not any(self.wrapped):
            return f"{sizes} mesh"
        closed = all(wrapped or size == 2 for size, wrapped in zip(self.dims, self.wrapped, strict=True))
        return f"{sizes} torus" if closed else f"{sizes} partly wrapped mesh"

    @property
    def note(self) -> str:
        return f"Mesh analysis found the {self.shape}{self.damage and ', with '}{self.damage}."


def find_mesh(fabric: Fabric, previous: Routing | None = None) -> Mesh | None:
    """The mesh or torus that the switches form, if any. Port numbers, names and the order of nodes play no part.

    What is left of the mesh of a `previous` routing keeps that shape, unless it forms an intact mesh of another shape.
    """
    switches = sorted(fabric.switches, key=lambda switch: guid_order(switch.guid))
    index = {switch.guid: at for at, switch in enumerate(switches)}
    most_neighbours = 2 * len(switches).bit_length()
    graph = []
    for at, switch in enumerate(switches):
        neighbours = {index.get(link.peer_guid, at) for link in switch.links.values()} - {at}
        if not 0 < len(neighbours) <= most_neighbours:
            return None
        graph.append(tuple(sorted(neighbours)))
    mesh = _analyse(tuple(index), tuple(graph)) if graph else None
    if previous is None or not graph or (mesh and mesh.is_intact):
        return mesh
    known = _as_before(fabric, tuple(index), graph, previous)
    return known if known and (mesh is None or (mesh.dims, mesh.wrapped) != (known.dims, known.wrapped)) else mesh


def _as_before(fabric: Fabric, guids: tuple[int, ...], graph: Graph, previous: Routing) -> Mesh | None:
    """The mesh with each switch where the `previous` routing had it, unless too little of that is left."""
    places = previous.coordinates
    dims = previous.mesh_dims
    if not dims or not places.keys() >= set(guids) or not is_healing(previous, fabric):
        return None
    periods = tuple(size if ring else OPEN for size, ring in zip(dims, wrapped_axes(previous), strict=True))
    grid = Grid({at: places[guid] for at, guid in enumerate(guids)}, periods)
    if _percent_present(graph, grid) < _LEAST_PERCENT_PRESENT or 1 in _sizes(grid):
        return None
    return _describe(guids, graph, _standard_form(grid))


def wrapped_axes(routing: Routing) -> tuple[bool, ...]:
    """For each of its `mesh_dims`, whether a cable joins the last place to the first."""
    places = routing.coordinates
    switches = [switch for switch in routing.fabric.switches if switch.guid in places]
    peers = ((switch.guid, link.peer_guid) for switch in switches for link in switch.links.values())
    cables = [(places[a], places[b]) for a, b in peers if b in places]
    sizes = enumerate(routing.mesh_dims or ())
    return tuple(size > 2 and any(a[axis] - b[axis] == size - 1 for a, b in cables) for axis, size in sizes)


@functools.lru_cache(maxsize=4)  # `auto` asks, and then so does the engine that it picks.
def _analyse(guids: tuple[int, ...], graph: Graph) -> Mesh | None:
    grid = _likeliest_grid(graph)
    if grid is None and (tidied := _without_strays(graph)):
        grid = _likeliest_grid(tidied)
    if grid is None:
        return None
    mesh = _describe(guids, graph, _standard_form(_with_rings_of_four(grid)))
    return mesh if 100 * len(mesh.stray_cables) <= _MOST_PERCENT_STRAY * _cable_count(graph) else None


def _likeliest_grid(graph: Graph) -> Grid | None:
    """A damaged mesh may fit several grids, and a small one many. The likeliest takes the fewest faults to explain."""
    best = None
    best_score = (math.inf, 0)
    for grid in itertools.islice(
        embeddings(graph), _GRIDS_IF_SMALL if len(graph) <= _SMALL_SWITCHES else _GRIDS_COMPARED
    ):
        percent = _percent_present(graph, grid)
        if percent >= _LEAST_PERCENT_PRESENT and (score := (_fault_count(graph, grid), -percent)) < best_score:
            best, best_score = grid, score
        if best_score[0] <= 1 or percent >= _CONVINCING_PERCENT:
            break
    return best


def _percent_present(graph: Graph, grid: Grid) -> int:
    """The share of the whole grid's cables that the graph has."""
    return 100 * _cable_count(graph) // _cables_when_whole(grid)


def _fault_count(graph: Graph, grid: Grid) -> int:
    """Count the missing switches, and the missing cables between those that are there."""
    taken = set(grid.cells.values())
    neighbours = sum(beside in taken for cell in taken for beside in cells_around(cell, grid.periods))
    return math.prod(_sizes(grid)) - len(taken) + neighbours // 2 - _cable_count(graph)


def _cable_count(graph: Graph) -> int:
    return sum(map(len, graph)) // 2


def _cables_when_whole(grid: Grid) -> int:
    sizes = _sizes(grid)
    return sum(
        math.prod(sizes) // size * (size - (period < 3)) for size, period in zip(sizes, grid.periods, strict=True)
    )


def _without_strays(graph: Graph) -> Graph | None:
    """Drop each cable that is on no square, although both its switches are on some square.

    It is None if there is no such cable, or if there are too many to be strays.
    """
    near = [frozenset(neighbours) for neighbours in graph]
    squared = [
        [other for other in neighbours if any(len(near[third] & near[other]) > 1 for third in near[switch] - {other})]
        for switch, neighbours in enumerate(graph)
    ]
    tidied = [
        [other for other in neighbours if other in squared[switch] or not (squared[switch] and squared[other])]
        for switch, neighbours in enumerate(graph)
    ]
    before, after = _cable_count(graph), _cable_count(tidied)
    return tidied if 0 < 100 * (before - after) <= 2 * _MOST_PERCENT_STRAY * before else None


def _sizes(grid: Grid) -> list[int]:
    spans = zip(*grid.cells.values(), strict=True)
    return [period or max(span) - min(span) + 1 for period, span in zip(grid.periods, spans, strict=True)]


def _with_rings_of_four(grid: Grid) -> Grid:
    """Fold each two axes of length 2 into one ring of 4. They are the same graph, and the ring is what people build."""
    while len(short := [axis for axis, size in enumerate(_sizes(grid)) if size == 2]) > 1:
        a, b = short[:2]
        kept = [axis for axis in range(len(grid.periods)) if axis not in (a, b)]
        cells = {
            switch: (*(cell[axis] for axis in kept), _RING_OF_FOUR[cell[a] % 2, cell[b] % 2])
            for switch, cell in grid.cells.items()
        }
        grid = Grid(cells, (*(grid.periods[axis] for axis in kept), 4))
    return grid


def _standard_form(grid: Grid) -> Grid:
    """Count coordinates from 0, with the longest axis first.

    The direction of each axis, and the zero of each ring, are taken from switch 0, so that a cut cable seldom changes
    them.
    """
    occupant = {cell: switch for switch, cell in grid.cells.items()}
    anchor = grid.cells[0]
    switches = range(len(grid.cells))
    axes = []
    for axis, (size, period) in enumerate(zip(_sizes(grid), grid.periods, strict=True)):
        beside = [cell for cell in cells_around(anchor, grid.periods) if cell[axis] != anchor[axis]]
        neighbours = [occupant.get(cell, len(switches)) for cell in beside]
        sign = 1 if neighbours[0] <= neighbours[-1] else -1
        along = [sign * grid.cells[switch][axis] for switch in switches]
        zero = along[0] if period else min(along)
        axes.append((-size, min(neighbours), [(at - zero) % size for at in along], period if size > 2 else OPEN))
    _, _, columns, periods = zip(*sorted(axes), strict=True)
    return Grid(dict(enumerate(zip(*columns, strict=True))), periods)


def _describe(guids: tuple[int, ...], graph: Graph, grid: Grid) -> Mesh:
    dims = tuple(_sizes(grid))
    occupant = {cell: switch for switch, cell in grid.cells.items()}
    holes = dict.fromkeys(cell for cell in itertools.product(*map(range, dims)) if cell not in occupant)
    missing, stray, damaged = [], [], []
    for switch, cell in grid.cells.items():
        around = cells_around(cell, grid.periods)
        expected = {occupant[beside] for beside in around if beside in occupant}
        cabled = set(graph[switch])
        missing += [(guids[switch], guids[other]) for other in sorted(expected - cabled) if switch < other]
        stray += [(guids[switch], guids[other]) for other in sorted(cabled - expected) if switch < other]
        if expected != cabled or any(beside in holes for beside in around):
            damaged.append(switch)
    return Mesh(
        dims,
        tuple(period != OPEN for period in grid.periods),
        {guids[switch]: cell for switch, cell in grid.cells.items()},
        tuple(holes),
        tuple(missing),
        tuple(stray),
        {guids[switch]: hops for switch, hops in sorted(hops_from(graph, damaged).items())},
    )
