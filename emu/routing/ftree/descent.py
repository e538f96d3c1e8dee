"""Every switch's entry for every destination: the shortest route that the turn rule allows, onto the main path."""

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.tables import ByteArray
from emu.routing.ftree.climb import MainPaths
from emu.routing.ftree.destinations import Destinations
from emu.routing.ftree.tree import Tree

HOP = 32
"""The cost of a cable. One on the destination's main path costs one less, which only ever breaks ties."""

_FAR = 0xF000
_VALLEY = 2 * HOP
_DISPLACED = 2
_MUST_GO_ON = 0  # stands in an entry not yet chosen, at a switch that is entered from an earlier one

_Costs = NDArray[np.uint16]
_Columns = NDArray[np.intp]


class Descent:
    """Two passes over the sequence of switches, each switch for all destinations at once."""

    def __init__(self, tree: Tree, sequence: list[int], destinations: Destinations, paths: MainPaths) -> None:
        self.tree = tree
        self.destinations = destinations
        self.sequence = sequence
        self.ranks = np.argsort(sequence)
        """Each switch's place in the sequence."""
        self.ports = np.full((len(sequence), len(destinations)), NO_ROUTE, np.uint8)
        self.costs: _Costs = np.full(self.ports.shape, _FAR, np.uint16)
        """Of the route from a switch to a destination, the last step included."""
        self._descents = {switch: np.array(steps, np.intp).T for switch, steps in paths.descents.items()}
        self._main_turns = paths.turns
        self._rounds: dict[tuple[int, int], tuple[_Columns, _Columns]] = {}

    def fill(self, old: ByteArray | None = None) -> None:
        """Choose every entry. One in `old` stays if it is allowed and as short as any."""
        for switch in reversed(self.sequence):
            self._cost_onward(switch)
        for switch in self.sequence:
            if self.tree.neighbours[switch]:
                self._choose(switch, None if old is None else old[switch])
            own = self.destinations.columns_at[switch]
            self.costs[switch, own] = HOP
            self.ports[switch, own] = self.destinations.last_ports[own]

    def _cost_onward(self, switch: int) -> None:
        """The cost over later switches only, which is all that a packet from an earlier switch may use."""
        tree, rank = self.tree, self.ranks[switch]
        later = [peer for peer in tree.neighbours[switch] if self.ranks[peer] > rank]
        if later:
            offers = self._offers(switch, later)
            if any(self.ranks[parent] < rank for parent in tree.parents[switch]):
                # Passing on from parent to parent would tie this switch's own traffic to the later one: a last resort.
                offers[[tree.levels[peer] > tree.levels[switch] for peer in later]] += _VALLEY
            np.minimum(offers.min(axis=0) + HOP, _FAR, out=self.costs[switch])
        self.costs[switch, self.destinations.columns_at[switch]] = HOP

    def _offers(self, switch: int, peers: list[int]) -> _Costs:
        """The cost from each peer on, by [peer, column], less the discount of a main path that leads to the peer."""
        offers = self.costs[peers]
        if switch in self._descents:
            columns, ports = self._descents[switch]
            rows = self._rows_by_port(switch, peers)[ports]
            offers[rows[rows >= 0], columns[rows >= 0]] -= 1
        return offers

    def _rows_by_port(self, switch: int, peers: list[int]) -> _Columns:
        rows = np.full(len(self.sequence) + 1, -1, np.intp)  # the last stands for a port without a switch
        rows[peers] = np.arange(len(peers))
        return rows[self.tree.topology.peers[switch, :]]

    def _choose(self, switch: int, old: ByteArray | None) -> None:
        peers = self.tree.neighbours[switch]
        later = self.ranks[peers] > self.ranks[switch]
        offers = self._offers(switch, peers)
        bound = np.flatnonzero(self.ports[switch] == _MUST_GO_ON)
        if len(bound):
            offers[np.ix_(~later, bound)] = _FAR
        rows, laps = self._round_robin(switch)
        if old is None:
            self._displace(switch, offers, rows, laps)
        best = offers.min(axis=0)
        _share_ties(offers, best, rows, laps + self.tree.places[switch])
        ports = self._cables(switch, peers, rows, laps)
        if switch in self._descents:
            self._prefer(switch, offers, best, rows, ports, *self._descents[switch])
        if old is not None:
            self._prefer(switch, offers, best, rows, ports, np.arange(len(old)), old)
        self.ports[switch], self.costs[switch] = ports, best + HOP
        if later.any():
            onward = later.take(rows)
            onward[self.destinations.columns_at[switch]] = False
            columns = np.flatnonzero(onward)
            self.ports[np.array(peers).take(rows[columns]), columns] = _MUST_GO_ON

    def _round_robin(self, switch: int) -> tuple[_Columns, _Columns]:
        """Successive destinations start at successive parents. Gives each column's row of the offers, or -1 if
        that parent is missing, and its lap, which picks among parallel cables."""
        tree = self.tree
        rows = {parent: row for row, parent in enumerate(tree.parents[switch])}
        starts, laps = self._starts(tree.levels[switch], len(tree.designed[switch]))
        return np.array([rows.get(parent, -1) for parent in tree.designed[switch]] + [-1]).take(starts), laps

    def _displace(self, switch: int, offers: _Costs, rows: _Columns, laps: _Columns) -> None:
        """Where one of several parallel cables is missing, keep its routes from all falling on the others."""
        for row, parent in enumerate(self.tree.parents[switch]):
            width, designed = len(self.tree.topology.groups[switch][parent]), self.tree.designed[switch][parent]
            if width < designed:
                displaced = laps % designed >= width
                offers[row, displaced] += _DISPLACED
                rows[displaced & (rows == row)] = -1

    def _starts(self, level: int, parents: int) -> tuple[_Columns, _Columns]:
        """For each column, the parent whose turn it is (-1 if its main path has ended), and the lap."""
        if (level, parents) not in self._rounds:
            destinations, main = self.destinations, self._main_turns.get(level, {})
            turns = destinations.places // self._planes(level)
            turns[list(main)] = list(main.values())
            laps, starts = np.divmod(turns, max(1, parents))
            ended = np.arange(len(turns)) < destinations.compute_count
            ended[list(main)] = False
            starts[ended] = -1
            self._rounds[level, parents] = starts, laps
        return self._rounds[level, parents]

    def _planes(self, level: int) -> int:
        """Among how many switches of this level a leaf's destinations are shared out."""
        planes = 1
        for below in range(level):
            planes *= max((len(self.tree.designed[switch]) for switch in self.tree.at_level(below)), default=0) or 1
        return min(planes, len(self.sequence))

    def _cables(self, switch: int, peers: list[int], rows: _Columns, laps: _Columns) -> ByteArray:
        groups = [self.tree.topology.groups[switch][peer] for peer in peers]
        ports: ByteArray = np.array([port for group in groups for port in group], np.uint8)
        if len(ports) == len(groups):
            return ports.take(rows)
        designed = self.tree.designed[switch]
        widths = np.array([len(group) for group in groups])
        cycles = np.array([designed.get(peer, len(group)) for peer, group in zip(peers, groups, strict=True)])
        cables: _Columns = laps % cycles.take(rows)
        if (cycles != widths).any():
            cables %= widths.take(rows)
        cables += (widths.cumsum() - widths).take(rows)
        return ports[cables]

    def _prefer(
        self,
        switch: int,
        offers: _Costs,
        best: _Costs,
        rows: _Columns,
        ports: ByteArray,
        columns: _Columns,
        wishes: ByteArray,
    ) -> None:
        """Give these columns the ports wished for, where those lead to one of the best peers."""
        wished = self._rows_by_port(switch, self.tree.neighbours[switch]).take(wishes)
        granted = (wished >= 0) & (offers.take(wished * len(best) + columns) == best[columns])
        rows[columns[granted]], ports[columns[granted]] = wished[granted], wishes[granted]


def _share_ties(offers: _Costs, best: _Costs, rows: _Columns, turns: _Columns) -> None:
    """Where `rows` names none of the best offers, let all the best take turns."""
    rest = np.flatnonzero((rows < 0) | (offers.take(rows * len(best) + np.arange(len(best))) != best))
    tied = (offers if len(rest) == len(best) else offers.take(rest, axis=1)) == best[rest]
    wanted = (turns[rest] % tied.sum(axis=0, dtype=np.uint8)).astype(np.uint8)
    seen, found = np.zeros(len(rest), np.uint8), np.zeros(len(rest), np.uint8)
    for row in tied.view(np.uint8):
        seen += row
        found += (seen <= wanted).view(np.uint8)
    rows[rest] = found
