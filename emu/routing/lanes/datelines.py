"""The rings of a torus, the datelines on them, and the SLs that say which of those a path crosses."""

import attrs
import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ByteArray, ServiceLevels, Tables
from emu.routing.contract import Routing
from emu.routing.lanes.maps import LaneMaps
from emu.routing.paths import forests
from emu.routing.shapes.mesh import find_mesh, wrapped_axes
from emu.routing.topology import Flags, Indices, IntArray, Topology

MOST_RINGS = (SERVICE_LEVELS - 1).bit_length()
"""The most dimensions that can have a dateline, since each takes one bit of the SL."""
_LONGEST_WITHOUT_DATELINE = 4
"""Shortest paths round a ring of up to this many switches can be chosen to hold no cycle."""


@attrs.frozen(eq=False)
class Torus:
    """Where each switch stands in a mesh or torus. Each ring has its dateline between the last place and place 0."""

    dims: tuple[int, ...]
    wrapped: tuple[bool, ...]
    cells: Indices
    """The coordinate, or *place*, by [switch, dimension]."""

    @classmethod
    def found(cls, topology: Topology) -> "Torus | None":
        if (mesh := find_mesh(topology.fabric)) is None:
            return None
        return cls(mesh.dims, mesh.wrapped, np.array([mesh.coordinates[switch.guid] for switch in topology.switches]))

    @classmethod
    def kept(cls, topology: Topology, previous: Routing) -> "Torus | None":
        """Take the places of an earlier routing, since a loss could move the datelines, and with them the SLs."""
        dims = previous.mesh_dims
        places = previous.coordinates
        if not dims or any(len(places.get(switch.guid, ())) != len(dims) for switch in topology.switches):
            return None
        return cls(dims, wrapped_axes(previous), np.array([places[switch.guid] for switch in topology.switches]))

    @property
    def rings(self) -> list[int]:
        """The dimensions that need a dateline."""
        return [axis for axis, size in enumerate(self.dims) if self.wrapped[axis] and size > _LONGEST_WITHOUT_DATELINE]

    def goes_up(self, axis: int) -> Flags:
        """By [place of the destination, place of the source], whether a path on the whole torus goes upwards."""
        size = self.dims[axis]
        goal, start = np.indices((size, size))
        if not self.wrapped[axis]:
            return goal > start
        twice_ahead = 2 * ((goal - start) % size)
        # Between opposite places both arcs are equally short. Successive pairs alternate, which evens the load. A path
        # and its way back take the same arc, so that one SL serves both. On a ring of four they take different arcs
        # instead, which holds no cycle and so needs no SL.
        by_pair = (np.minimum(start, goal) % 2 == 0) == (goal > start)
        half_way = by_pair if size > _LONGEST_WITHOUT_DATELINE else start % 2 == 0
        upward: Flags = np.where(twice_ahead == size, half_way, twice_ahead < size)
        return upward

    def steps(self, topology: Topology) -> Indices:
        """By [channel, dimension], 1 or -1 along the channel's own dimension. A stray cable has only zeros."""
        sizes = np.array(self.dims)
        wrapped = np.array(self.wrapped)
        steps = self.cells[topology.receivers] - self.cells[topology.senders]
        steps = np.where(wrapped & (abs(steps) == sizes - 1), -np.sign(steps), steps)
        along: Indices = steps * (abs(steps).sum(axis=1) == 1)[:, None]
        return along

    def levels(self, homes: Indices, bits: dict[int, int]) -> ByteArray:
        """The SL by [one of `homes`, source], with a bit for each dateline that the path crosses on the whole torus.

        `bits` gives the bit of each ring.
        """
        levels = np.zeros((len(homes), len(self.cells)), np.uint8)
        for axis, bit in bits.items():
            goal, start = np.indices((self.dims[axis],) * 2)
            crosses = (self.goes_up(axis) != (goal > start)) & (goal != start)
            levels |= (crosses * np.uint8(1 << bit))[np.ix_(self.cells[homes, axis], self.cells[:, axis])]
        return levels

    def levels_along(self, topology: Topology, bits: dict[int, int], trees: IntArray) -> ByteArray:
        """Like `levels`, but for the datelines that the paths of these trees really cross."""
        levels = np.zeros(trees.shape, np.uint8)
        steps = self.steps(topology)
        crossing = (self.cells[topology.receivers] - self.cells[topology.senders]) * steps < 0
        for hosts, forest in forests(topology, trees):
            for axis, bit in bits.items():
                levels[hosts] |= (forest.totals(crossing[:, axis].astype(np.int64)) > 0) * np.uint8(1 << bit)
        return levels

    def service_levels(
        self, topology: Topology, bits: dict[int, int], levels: ByteArray, tables: Tables
    ) -> ServiceLevels:
        """Extend `levels`, by [host, switch], to the switches' LIDs, since counters are read over data lanes."""
        service = topology.levels_to_hosts(levels, tables.ports.shape[1])
        service.levels[:, topology.switch_lids] = self.levels(np.arange(len(self.cells)), bits).T
        return service

    def record_in(self, routing: Routing, topology: Topology) -> None:
        routing.mesh_dims = self.dims
        routing.coordinates = dict(zip(topology.index, map(tuple, self.cells.tolist()), strict=True))


def levels_for_maps(
    topology: Topology, tables: Tables, maps: dict[int, ByteArray], max_lanes: int
) -> tuple[Torus, ServiceLevels, int] | None:
    """Find SLs under which someone's tables and SL-to-VL maps hold no credit loop, if the maps are those of datelines.

    It returns the torus, the SLs and the lanes. The maps tell which bit each dimension reads. They do not tell where
    its dateline was, but any place will do.
    """
    if (torus := Torus.found(topology)) is None:
        return None
    mapped = LaneMaps(topology, maps)
    trees = topology.trees_to_hosts(tables.ports)
    bits = {}
    for axis, along in enumerate(torus.steps(topology).T):
        if torus.wrapped[axis] and (bit := mapped.bit_read(along != 0)) is not None:
            bits[axis] = bit
    # The SLs of the whole torus come first, as those are the ones that the hosts are likely to be using.
    for levels in (torus.levels(topology.homes, bits), torus.levels_along(topology, bits, trees)):
        if lane_count := mapped.lanes_if_safe(trees, levels, max_lanes):
            return torus, torus.service_levels(topology, bits, levels, tables), lane_count
    return None
