"""The order of a mesh's switches and links, as seen from an origin."""

from collections.abc import Sequence

import numpy as np

from emu.routing.analysis.mesh.analysis import Mesh
from emu.routing.analysis.topology import Topology
from emu.routing.lanes.turns import Indices


class Layout:
    """A mesh in the numbering of a topology."""

    def __init__(self, topology: Topology, mesh: Mesh) -> None:
        self._topology = topology
        self._cells = np.array([mesh.coordinates[switch.guid] for switch in topology.switches])
        self._dims, self._wrapped = np.array(mesh.dims), np.array(mesh.wrapped)
        self._tails = np.repeat(np.arange(len(topology)), [len(groups) for groups in topology.groups])
        self._heads = np.array([neighbour for groups in topology.groups for neighbour in groups])
        steps = self._cells[self._heads] - self._cells[self._tails]
        self._axes = np.argmax(steps != 0, axis=1)
        self._upward = (steps.sum(axis=1) == 1) | (steps.sum(axis=1) < -1)
        lengths = np.where(self._wrapped, np.minimum(steps % self._dims, -steps % self._dims), abs(steps))
        self._stray = lengths.sum(axis=1) > 1

    def _offsets(self, origin: int) -> Indices:
        """By [switch, dimension]. On a ring the origin is in the middle, so the seam is as far from it as can be."""
        offsets, below = self._cells - self._cells[origin], (self._dims - 1) // 2
        signed: Indices = np.where(self._wrapped, (offsets + below) % self._dims - below, offsets)
        return signed

    def axes_as_found(self) -> list[int]:
        """The dimensions in the order in which the switch list first moves along them."""
        first_moves = np.argmax(self._cells != self._cells[0], axis=0)
        return sorted(range(len(first_moves)), key=first_moves.tolist().__getitem__)

    def neighbours(self, origin: int, axes: Sequence[int]) -> list[list[int]]:
        """Each switch's neighbours, by dimension in the order given, and within one the way to the origin first.

        So a path half way round a ring never crosses the seam, which saves lanes. Stray cables come last.
        """
        offsets = self._offsets(origin)[self._tails, self._axes]
        # On a ring of four, going up from even places and down from odd ones holds no cycle and evens the load.
        upward_first = np.where(((self._dims == 4) & self._wrapped)[self._axes], offsets % 2 == 0, offsets <= 0)
        ranks = np.argsort(axes)[self._axes]
        order = np.lexsort((self._heads, self._upward != upward_first, ranks, self._stray, self._tails))
        heads = iter(self._heads[order].tolist())
        return [[next(heads) for _ in groups] for groups in self._topology.groups]

    def odometer(self, origin: int, longest_fastest: bool) -> Indices:
        """The switches, sorted by their offsets from the origin."""
        offsets = self._offsets(origin).T
        return np.lexsort(offsets if longest_fastest else offsets[::-1])
