"""Every switch's LFT entry for every destination: the shortest route that the turn rule allows, onto the main path.

`layout.py` puts the switches in a *sequence*, and its *turn rule* says that a packet which came from an earlier switch
must go on to a later one. `climb.py` gives each compute host a *main path* down from a root. A *column* is a
destination.

There are two passes over the sequence, and each switch is handled for all destinations at once.

1. Backwards: find each switch's cost to each destination over later switches only. That is all that a packet from an
   earlier switch may use.
2. Forwards: choose the entries. Each neighbour makes an *offer*, which is its own cost, and the lowest offer wins.
   Offers are by [row, column], with a row for each of `Tree.neighbours`. Among equal offers the main path wins, and
   then the parent that is *due* in a round robin of the destinations. The round robin goes over the parents that the
   switch has by design (`Tree.designed`), so that a lost cable does not shift the other destinations.
"""

import bisect
import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.tables import ByteArray, Tables
from emu.routing.engines.ftree.climb import MainPaths
from emu.routing.engines.ftree.layout import Destinations
from emu.routing.shapes.tree import Tree
from emu.routing.topology import Flags, Indices

HOP = 32
"""The cost of a cable. A cable of the destination's main path costs 1 less, which only ever breaks ties."""

FAR = 0xF000
"""The cost of no route. It leaves room in a uint16 for what is added to it."""
VALLEY_PENALTY = 2 * HOP
"""The extra cost, in the first pass, of a *valley*: coming down from an earlier parent and going up to a later one. It
would force the switch's own traffic onto the later parent too, so it is a last resort."""
_DISPLACED_PENALTY = 2
"""Added to a parent's offer where the parallel cable that is due is missing. It outweighs the main path's discount on
one cable, and is far less than a hop."""
_MUST_GO_ON = 0
"""In `ports`, this marks an entry that is not yet chosen and must lead to a later switch, because an earlier switch
sends to it."""

Costs = NDArray[np.uint16]


class Draft(NamedTuple):
    """Working tables, by [switch, column], whose entries may yet be moved."""

    tree: Tree
    destinations: Destinations
    ranks: Indices
    """Each switch's place in the sequence."""
    ports: ByteArray
    costs: Costs
    """The cost of the route from a switch to a destination, the last step included."""

    def tables(self) -> Tables:
        tables = self.tree.topology.local_tables()
        self.destinations.by_lid(self.ports, tables.ports)
        return tables


class _Wishes(NamedTuple):
    """The main paths that come down through one switch: their columns, output ports, and rows of the offers."""

    columns: Indices
    ports: ByteArray
    rows: Indices


class _RoundRobin(NamedTuple):
    """Which parent of a switch is due for each column."""

    rows: Indices
    """The due parent's row of the offers, or -1."""
    cells: Indices
    """The flat index of the due parent's offer."""
    is_open: Flags
    """Whether no parent is due, because that parent is missing or the column's main path has ended."""
    laps: Indices
    """How often the round robin has gone round the parents, which picks among parallel cables."""


class Descent:
    def __init__(self, tree: Tree, sequence: list[int], destinations: Destinations, paths: MainPaths) -> None:
        self.tree = tree
        self.destinations = destinations
        self.sequence = sequence
        self.ranks = np.argsort(sequence)
        self.ports = np.full((len(sequence), len(destinations)), NO_ROUTE, np.uint8)
        self.costs: Costs = np.full(self.ports.shape, FAR, np.uint16)
        self._ranks: list[int] = self.ranks.tolist()
        self._main_paths = {switch: self._as_wishes(switch, steps) for switch, steps in paths.descents.items()}
        self._main_positions = paths.positions
        self._starts: dict[tuple[int, int], tuple[Indices, Indices]] = {}
        self._last_robin: dict[tuple[int, ...], _RoundRobin] = {}

    def fill(self) -> Draft:
        for switch in reversed(self.sequence):
            self._cost_onward(switch)
        for switch in self.sequence:
            if self.tree.neighbours[switch]:
                self._choose(switch)
            own = self.destinations.columns_at[switch]
            self.costs[switch][own] = HOP
            self.ports[switch][own] = self.destinations.last_ports[own]
        return Draft(self.tree, self.destinations, self.ranks, self.ports, self.costs)

    def _as_wishes(self, switch: int, steps: list[tuple[int, int]]) -> _Wishes:
        rows = self._rows_by_port(switch)
        columns, ports = zip(*steps, strict=True)
        return _Wishes(np.array(columns), np.array(ports, np.uint8), np.array([rows[port] for port in ports]))

    def _rows_by_port(self, switch: int) -> dict[int, int]:
        ports_to = self.tree.topology.ports_to[switch]
        return {port: row for row, peer in enumerate(self.tree.neighbours[switch]) for port in ports_to[peer]}

    def _cost_onward(self, switch: int) -> None:
        """The first pass, for one switch."""
        ranks = self._ranks
        peers = self.tree.neighbours[switch]
        parents = len(self.tree.parents[switch])
        later = [row for row, peer in enumerate(peers) if ranks[peer] > ranks[switch]]
        if later:
            offers = self.costs.take([peers[row] for row in later], axis=0)
            if main := self._main_paths.get(switch):
                places = np.full(len(peers), -1)
                places[later] = range(len(later))
                rows = places[main.rows]
                offers[rows[rows >= 0], main.columns[rows >= 0]] -= 1
            if 0 < (later_parents := bisect.bisect_left(later, parents)) < parents:
                offers[:later_parents] += VALLEY_PENALTY
            np.minimum(np.minimum.reduce(offers) + HOP, FAR, out=self.costs[switch])
        self.costs[switch][self.destinations.columns_at[switch]] = HOP

    def _choose(self, switch: int) -> None:
        """The second pass, for one switch."""
        tree = self.tree
        main = self._main_paths.get(switch)
        peers = np.array(tree.neighbours[switch])
        later = self.ranks[peers] > self._ranks[switch]
        offers = self.costs.take(peers, axis=0)  # the cost from each peer on, by [row, column]
        if main:
            offers[main.rows, main.columns] -= 1
        if goes_on := later.any():  # Bar the earlier peers for the columns that an earlier switch sends here.
            offers[(~later).nonzero()[0][:, None], (self.ports[switch] == _MUST_GO_ON).nonzero()[0]] = FAR
        robin = self._round_robin(switch)
        unsettled = self._displace(switch, offers, robin)
        best = np.minimum.reduce(offers)
        rows = robin.rows.copy()
        # The due parent wins if its offer is among the best. The other columns share out the best offers.
        rest = (unsettled | (offers.take(robin.cells) != best)).nonzero()[0]
        tied = offers == best if len(rest) == len(best) else offers.take(rest, axis=1) == best[rest]
        rows[rest] = share_ties(tied, robin.laps[rest] + tree.places[switch])
        ports = self._cables(switch, rows, robin.laps)
        if main:
            _grant(main, offers, best, rows, ports)
        self.ports[switch] = ports
        np.add(best, HOP, out=self.costs[switch])
        if goes_on:  # Mark the entries of the later peers that this switch now sends to.
            onward = later.take(rows)
            onward[self.destinations.columns_at[switch]] = False
            columns = onward.nonzero()[0]
            self.ports.ravel()[(peers * len(best)).take(rows[columns]) + columns] = _MUST_GO_ON

    def _round_robin(self, switch: int) -> _RoundRobin:
        tree = self.tree
        rows = {parent: row for row, parent in enumerate(tree.parents[switch])}
        level = tree.levels[switch]
        designed = [rows.get(parent, -1) for parent in tree.designed[switch]]
        if (key := (level, *designed)) not in self._last_robin:  # neighbours in the sequence are mostly alike
            if (level, len(designed)) not in self._starts:
                self._starts[level, len(designed)] = self._find_starts(level, len(designed))
            starts, laps = self._starts[level, len(designed)]
            due = np.array([*designed, -1]).take(starts)
            cells = np.maximum(due, 0) * len(due) + np.arange(len(due))
            self._last_robin = {key: _RoundRobin(due, cells, due < 0, laps)}
        return self._last_robin[key]

    def _displace(self, switch: int, offers: Costs, robin: _RoundRobin) -> Flags:
        """Where one of several parallel cables is missing, keep its routes from all falling on the others.

        It raises the offers for the columns whose cable is missing, and returns the columns left with no due parent.
        """
        unsettled = robin.is_open
        ports_to = self.tree.topology.ports_to[switch]
        designed = self.tree.designed[switch]
        for row, parent in enumerate(self.tree.parents[switch]):
            if len(ports_to[parent]) < designed[parent]:
                displaced = robin.laps % designed[parent] >= len(ports_to[parent])
                offers[row, displaced] += _DISPLACED_PENALTY
                unsettled = unsettled | displaced & (robin.rows == row)
        return unsettled

    def _find_starts(self, level: int, parents: int) -> tuple[Indices, Indices]:
        """For each column, the index of the due parent (-1 if the main path has ended below), and the lap."""
        destinations = self.destinations
        main = self._main_positions.get(level, {})
        positions = destinations.places // self._planes(level)
        positions[list(main)] = list(main.values())
        laps, starts = np.divmod(positions, max(1, parents))
        ended = np.arange(len(positions)) < destinations.compute_count
        ended[list(main)] = False
        starts[ended] = -1
        return starts, laps

    def _planes(self, level: int) -> int:
        """Among how many switches of this level a leaf's destinations are shared out."""
        planes = 1
        for below in range(level):
            planes *= max((len(self.tree.designed[switch]) for switch in self.tree.at_level(below)), default=0) or 1
        return min(planes, len(self.sequence))

    def _cables(self, switch: int, rows: Indices, laps: Indices) -> ByteArray:
        """Convert the chosen rows into ports. The lap picks among parallel cables."""
        peers = self.tree.neighbours[switch]
        by_peer = self.tree.topology.ports_to[switch]
        ports_to = [by_peer[peer] for peer in peers]
        ports: ByteArray = np.frombuffer(bytes(itertools.chain.from_iterable(ports_to)), np.uint8)
        if len(ports) == len(ports_to):
            return ports.take(rows)
        designed = self.tree.designed[switch]
        widths = np.array([len(group) for group in ports_to])
        cycles = np.array([designed.get(peer, len(group)) for peer, group in zip(peers, ports_to, strict=True)])
        cables: Indices = laps % cycles.take(rows)
        if (cycles != widths).any():
            cables %= widths.take(rows)
        cables += (widths.cumsum() - widths).take(rows)
        return ports.take(cables)


def _grant(wishes: _Wishes, offers: Costs, best: Costs, rows: Indices, ports: ByteArray) -> None:
    """Give the columns the ports wished for, where those lead to one of the best peers."""
    granted = offers.take(wishes.rows * len(best) + wishes.columns) == best[wishes.columns]
    columns = wishes.columns[granted]
    rows[columns] = wishes.rows[granted]
    ports[columns] = wishes.ports[granted]


def share_ties(tied: Flags, positions: Indices) -> ByteArray:
    """For each column, choose one of the rows that are set in `tied`, in a round robin by the column's position.

    `tied` is overwritten.
    """
    so_far = tied.view(np.uint8)
    for above, row in itertools.pairwise(so_far):  # several times quicker than cumsum down the columns
        row += above
    wanted = (positions.astype(np.uint32) % so_far[-1]).astype(np.uint8)
    rows: ByteArray = np.add.reduce((so_far <= wanted).view(np.uint8), dtype=np.uint8)
    return rows
