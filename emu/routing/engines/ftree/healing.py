"""Healing: an old entry stays if the turn rule allows it and it is as short as any, and the best exits share the rest.

While every cable that is left keeps its direction in the sequence, entries stay allowed, and a loss makes no path
shorter. Then only the destinations whose routes crossed a lost cable are looked at.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.tables import ByteArray
from emu.routing.analysis.exits import Exits, Mask
from emu.routing.analysis.tree.tree import Tree
from emu.routing.engines.ftree.descent import FAR, HOP, VALLEY, Costs, Draft, share_ties
from emu.routing.engines.ftree.destinations import Destinations
from emu.routing.engines.ftree.foreign import keep_foreign_paths
from emu.routing.engines.ftree.layout import Layout
from emu.routing.engines.ftree.spread import spread_changes

_Indices = NDArray[np.intp]

_ENTRIES_AT_ONCE = 1 << 18


def heal(layout: Layout, ports: ByteArray, before: Layout | None, *, foreign: bool) -> None:
    """Mend `ports`, which are by LID, in place. `before` is the layout that they were made for, if ftree made them."""
    tree, destinations = layout.tree, layout.destinations
    broken = None if before is None or foreign else broken_columns(layout, before, ports)
    if broken is not None and not len(broken):
        return
    part = destinations if broken is None else destinations.only(broken)
    old = ports.take(part.lids, axis=1)
    draft = _Healer(tree, layout.sequence).healed(part, old)
    part.by_lid(draft.ports, ports)
    spread_changes(draft, old, destinations, ports)
    if foreign:
        keep_foreign_paths(tree.topology, destinations, draft.ports, old)
    part.by_lid(draft.ports, ports)


def broken_columns(layout: Layout, before: Layout, ports: ByteArray) -> _Indices | None:
    """The destinations with an entry that leads nowhere. None if the rule for turns has changed."""
    topology, destinations, earlier = layout.tree.topology, layout.destinations, before.tree.topology
    if layout.tree.sideways:
        return None
    was = np.array([earlier.index[guid] for guid in topology.index])
    ranks, old_ranks = np.argsort(layout.sequence), np.argsort(before.sequence)[was]
    if not np.array_equal(layout.sequence, np.argsort(old_ranks)):
        near, port = np.nonzero(topology.peers >= 0)
        far = topology.peers[near, port]
        if ((ranks[near] < ranks[far]) != (old_ranks[near] < old_ranks[far])).any():
            return None
    broken = ports[destinations.homes, destinations.lids] != destinations.last_ports
    for at, old_at in enumerate(was.tolist()):
        if topology.groups[at] is not earlier.groups[old_at]:
            leads_nowhere = (topology.peers[at] < 0).take(ports[at]).take(destinations.lids)
            broken |= leads_nowhere & (destinations.homes != at)
    return np.flatnonzero(broken)


class _Layer(NamedTuple):
    """Switches between which there is no cable. The other arrays hold their peers, by [slot, switch]."""

    switches: _Indices
    earlier: _Indices
    later: _Indices
    later_in_a_valley: _Indices
    """The later parents of a switch that has earlier ones too."""


class _Healer:
    """The two passes of `Descent`, for a layer of switches at a time. Row `_nowhere` of the costs is for no peer."""

    def __init__(self, tree: Tree, sequence: list[int]) -> None:
        self._tree, self._ranks, self._nowhere = tree, np.argsort(sequence), len(sequence)
        self._places, exits = np.array(tree.places), Exits(tree.topology)
        order = self._places[exits.peers].argsort(axis=0, kind="stable")  # so that port numbers play no part
        usable = exits.without(tree.unused) & (exits.ports != NO_ROUTE)
        slots = order, exits.switches
        self._ports, peers, usable = exits.ports[slots], exits.peers[slots], usable[slots]
        self._peers = np.where(usable, peers, self._nowhere)
        self._is_later = usable & (self._ranks[peers] > self._ranks)
        self._peer_by_port = np.full((len(sequence), NO_ROUTE + 1), self._nowhere)
        self._peer_by_port[exits.switches, self._ports] = self._peers
        self._later_by_port = np.zeros(self._peer_by_port.shape, np.bool_)
        self._later_by_port[exits.switches, self._ports] = self._is_later
        earlier, levels = usable & ~self._is_later, np.array(tree.levels)
        upward = levels[peers] > levels
        valley = upward & self._is_later & (upward & earlier).any(axis=0)
        depths = np.zeros(len(sequence), np.intp)
        while not np.array_equal(deeper := ((depths[peers] + 1) * earlier).max(axis=0), depths):
            depths = deeper
        layers = (np.flatnonzero(depths == depth) for depth in range(depths.max() + 1))
        kinds = earlier, self._is_later & ~valley, valley
        self._layers = [_Layer(layer, *(self._packed(kind, layer) for kind in kinds)) for layer in layers]

    def _packed(self, chosen: Mask, switches: _Indices) -> _Indices:
        peers = np.sort(np.where(chosen[:, switches], self._peers[:, switches], self._nowhere), axis=0)
        return peers[: chosen[:, switches].sum(axis=0).max()]

    def healed(self, destinations: Destinations, old: ByteArray) -> Draft:
        draft = Draft(self._tree, destinations, self._ranks, old.copy(), np.empty(old.shape, np.uint16))
        turns, step = self._places.copy(), _ENTRIES_AT_ONCE // len(old) + 1
        for start in range(0, len(destinations), step):
            some = slice(start, start + step)
            draft.costs[:, some] = self._heal(draft.ports[:, some], destinations.homes[some], turns)
        draft.ports[destinations.homes, np.arange(len(destinations))] = destinations.last_ports
        return draft

    def _heal(self, ports: ByteArray, homes: _Indices, turns: _Indices) -> Costs:
        """Gives the costs. `turns` counts the new entries of each switch, whose equal exits take them in turn."""
        width, onward = len(homes), []
        costs = np.full((self._nowhere + 1, width), FAR, np.uint16)
        for layer in reversed(self._layers):
            straight, by_valley = _least(costs, layer.later), _least(costs, layer.later_in_a_valley)
            onward.append(np.minimum(straight, by_valley))
            costs[layer.switches] = np.minimum(np.minimum(straight, by_valley + VALLEY) + HOP, FAR)
            costs[homes, np.arange(width)] = HOP
        must_go_on = np.zeros(costs.shape, np.bool_)  # at a switch that is entered from an earlier one
        for layer in self._layers:
            switches = layer.switches
            bound, away = must_go_on[switches], switches[:, None] != homes
            best = np.minimum(onward.pop(), np.where(bound, FAR, _least(costs, layer.earlier)))
            slots = ports[switches] + switches[:, None] * (NO_ROUTE + 1)
            ahead, goes_on = self._peer_by_port.take(slots) * width + np.arange(width), self._later_by_port.take(slots)
            row, column = np.divmod(np.flatnonzero(away & ((costs.take(ahead) != best) | (bound > goes_on))), width)
            if len(row):
                at = switches[row]
                offers = costs.take(self._peers[:, at] * width + column)
                offers[bound[row, column] > self._is_later[:, at]] = FAR
                slot = share_ties(offers == best[row, column], turns[at] + np.arange(len(at)) - at.searchsorted(at))
                turns += np.bincount(at, minlength=len(turns))
                ports[at, column], goes_on[row, column] = self._ports[slot, at], self._is_later[slot, at]
                ahead[row, column] = self._peers[slot, at] * width + column
            must_go_on.put(ahead[goes_on & away], True)
            costs[switches] = np.where(away, best + HOP, HOP)
        return costs[:-1]


def _least(costs: Costs, peers: _Indices) -> Costs:
    least = np.full((peers.shape[1], costs.shape[1]), FAR, np.uint16)
    for slot in peers:
        np.minimum(least, costs.take(slot, axis=0), out=least)
    return least
