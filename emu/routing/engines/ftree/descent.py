"""Every switch's entry for every destination: the shortest route that the turn rule allows, onto the main path.

There are two passes over the sequence of the switches, each switch for all destinations at once. The first goes
backwards, and finds the cost over later switches only, which is all that a packet from an earlier switch may use. The
second goes forwards, and chooses: each neighbour makes an *offer*, and successive destinations start their search for
the best at successive parents. A switch that an earlier one sends to is bound to go on to a later one.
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
"""The cost of a cable. One on the destination's main path costs one less, which only ever breaks ties."""

FAR = 0xF000
VALLEY = 2 * HOP
"""Passing on from parent to parent would tie a switch's own traffic to the later one, so it is a last resort."""
_DISPLACED = 2
_MUST_GO_ON = 0
"""This marks an entry that is not yet chosen, at a switch that is entered from an earlier one."""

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
    """Entries that one switch would like to have: the port for each column, and that port's row of the offers."""

    columns: Indices
    ports: ByteArray
    rows: Indices


class _Round(NamedTuple):
    """Whose turn it is for each column: the row of the offers, and that offer's flat index."""

    rows: Indices
    cells: Indices
    open: Flags
    """Whether no parent has the turn, because it is missing, or the column's main path has ended."""
    laps: Indices
    """How often the turn has gone round the parents, which picks among parallel cables."""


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
        self._main_turns = paths.turns
        self._starts: dict[tuple[int, int], tuple[Indices, Indices]] = {}
        self._last_round: dict[tuple[int, ...], _Round] = {}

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
                offers[:later_parents] += VALLEY
            np.minimum(np.minimum.reduce(offers) + HOP, FAR, out=self.costs[switch])
        self.costs[switch][self.destinations.columns_at[switch]] = HOP

    def _choose(self, switch: int) -> None:
        tree = self.tree
        main = self._main_paths.get(switch)
        peers = np.array(tree.neighbours[switch])
        later = self.ranks[peers] > self._ranks[switch]
        offers = self.costs.take(peers, axis=0)  # the cost from each peer on, by [row, column]
        if main:
            offers[main.rows, main.columns] -= 1
        if goes_on := later.any():
            offers[(~later).nonzero()[0][:, None], (self.ports[switch] == _MUST_GO_ON).nonzero()[0]] = FAR
        rounds = self._round_robin(switch)
        unsettled = self._displace(switch, offers, rounds)
        best = np.minimum.reduce(offers)
        rows = rounds.rows.copy()
        rest = (unsettled | (offers.take(rounds.cells) != best)).nonzero()[0]
        tied = offers == best if len(rest) == len(best) else offers.take(rest, axis=1) == best[rest]
        rows[rest] = share_ties(tied, rounds.laps[rest] + tree.places[switch])
        ports = self._cables(switch, rows, rounds.laps)
        if main:
            _grant(main, offers, best, rows, ports)
        self.ports[switch] = ports
        np.add(best, HOP, out=self.costs[switch])
        if goes_on:
            onward = later.take(rows)
            onward[self.destinations.columns_at[switch]] = False
            columns = onward.nonzero()[0]
            self.ports.ravel()[(peers * len(best)).take(rows[columns]) + columns] = _MUST_GO_ON

    def _round_robin(self, switch: int) -> _Round:
        """Work out whose turn it is for each destination."""
        tree = self.tree
        rows = {parent: row for row, parent in enumerate(tree.parents[switch])}
        level = tree.levels[switch]
        designed = [rows.get(parent, -1) for parent in tree.designed[switch]]
        if (key := (level, *designed)) not in self._last_round:  # neighbours in the sequence are mostly alike
            if (level, len(designed)) not in self._starts:
                self._starts[level, len(designed)] = self._find_starts(level, len(designed))
            starts, laps = self._starts[level, len(designed)]
            turn = np.array([*designed, -1]).take(starts)
            cells = np.maximum(turn, 0) * len(turn) + np.arange(len(turn))
            self._last_round = {key: _Round(turn, cells, turn < 0, laps)}
        return self._last_round[key]

    def _displace(self, switch: int, offers: Costs, rounds: _Round) -> Flags:
        """Where one of several parallel cables is missing, keep its routes from all falling on the others.

        It returns the columns for which no parent has the turn then.
        """
        unsettled = rounds.open
        ports_to = self.tree.topology.ports_to[switch]
        designed = self.tree.designed[switch]
        for row, parent in enumerate(self.tree.parents[switch]):
            if len(ports_to[parent]) < designed[parent]:
                displaced = rounds.laps % designed[parent] >= len(ports_to[parent])
                offers[row, displaced] += _DISPLACED
                unsettled = unsettled | displaced & (rounds.rows == row)
        return unsettled

    def _find_starts(self, level: int, parents: int) -> tuple[Indices, Indices]:
        """For each column, find the parent whose turn it is (-1 if its main path has ended), and the lap."""
        destinations = self.destinations
        main = self._main_turns.get(level, {})
        turns = destinations.places // self._planes(level)
        turns[list(main)] = list(main.values())
        laps, starts = np.divmod(turns, max(1, parents))
        ended = np.arange(len(turns)) < destinations.compute_count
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
        """Turn the chosen neighbours into ports, taking parallel cables by the lap."""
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


def share_ties(tied: Flags, turns: Indices) -> ByteArray:
    """For each column, choose one of the rows that are set in `tied`, by its turn. `tied` is overwritten."""
    so_far = tied.view(np.uint8)
    for above, row in itertools.pairwise(so_far):  # several times quicker than cumsum down the columns
        row += above
    wanted = (turns.astype(np.uint32) % so_far[-1]).astype(np.uint8)
    rows: ByteArray = np.add.reduce((so_far <= wanted).view(np.uint8), dtype=np.uint8)
    return rows
