"""How ftree heals: an old entry stays if the turn rule allows it and its route is as short as any.

Every other entry takes one of the best ports, in a round robin. The terms are those of `layout.py` and `descent.py`.

If the loss has not swapped the two ends of any remaining cable in the sequence, all entries are still allowed, and no
route has become shorter. Then only the destinations whose routes crossed a lost cable are looked at.
"""

from typing import NamedTuple

import numpy as np

from emu.base.limits import NO_ROUTE
from emu.fabric.tables import ByteArray
from emu.routing.engines.ftree.descent import FAR, HOP, VALLEY_PENALTY, Costs, Draft, share_ties
from emu.routing.engines.ftree.layout import Destinations, Layout
from emu.routing.engines.ftree.spread import spread_changes
from emu.routing.lanes.bundles import Dependencies
from emu.routing.paths import arriving
from emu.routing.shapes.tree import Tree
from emu.routing.topology import Flags, Indices, Topology

_ENTRIES_AT_ONCE = 1 << 18


def heal(layout: Layout, ports: ByteArray, before: Layout | None, *, foreign: bool) -> None:
    """Mend `ports`, which are by [switch, LID], in place.

    `before` is the layout that they were made for, if ftree made them. `foreign` says that they go back to someone
    else's tables.
    """
    tree = layout.tree
    destinations = layout.destinations
    broken = None if before is None or foreign else broken_columns(layout, before, ports)
    if broken is not None and not len(broken):
        return
    part = destinations if broken is None else destinations.only(broken)
    old = ports.take(part.lids, axis=1)
    draft = _Healer(tree, layout.sequence).healed(part, old)
    part.by_lid(draft.ports, ports)
    spread_changes(draft, old, destinations, ports)
    if foreign:
        _keep_foreign_paths(tree.topology, destinations, draft.ports, old)
    part.by_lid(draft.ports, ports)


def broken_columns(layout: Layout, before: Layout, ports: ByteArray) -> Indices | None:
    """Find the destinations with an entry that leads nowhere. It is None if the turn rule has changed."""
    topology = layout.tree.topology
    destinations = layout.destinations
    earlier = before.tree.topology
    if layout.tree.sideways:
        return None
    was = np.array([earlier.index[guid] for guid in topology.index])
    ranks, old_ranks = np.argsort(layout.sequence), np.argsort(before.sequence)[was]
    if not np.array_equal(layout.sequence, np.argsort(old_ranks)):
        near, far = topology.channel_ends
        if ((ranks[near] < ranks[far]) != (old_ranks[near] < old_ranks[far])).any():
            return None
    broken = ports[destinations.homes, destinations.lids] != destinations.last_ports
    for at, old_at in enumerate(was.tolist()):
        if topology.ports_to[at] is not earlier.ports_to[old_at]:
            leads_nowhere = (topology.peers[at] < 0).take(ports[at]).take(destinations.lids)
            broken |= leads_nowhere & (destinations.homes != at)
    return np.flatnonzero(broken)


class _Stage(NamedTuple):
    """Switches with no cable between them, which can be handled at once, and their peers by [slot, switch]."""

    switches: Indices
    earlier: Indices
    later: Indices
    later_in_a_valley: Indices
    """The later parents of a switch that has earlier ones too."""


class _Healer:
    """The two passes of `Descent`, for a stage of switches at a time. Row `_nowhere` of the costs is for no peer."""

    def __init__(self, tree: Tree, sequence: list[int]) -> None:
        topology = tree.topology
        self._tree = tree
        self._ranks = np.argsort(sequence)
        self._nowhere = len(sequence)
        self._places = np.array(tree.places)
        switches = np.arange(len(sequence))
        channels = np.ascontiguousarray(tree.channels.T)
        peers = topology.receivers[channels]
        usable = channels != topology.missing
        self._ports = topology.ports[channels]
        self._peers = np.where(usable, peers, self._nowhere)
        self._is_later = usable & (self._ranks[peers] > self._ranks)
        self._peer_by_port = np.full((len(sequence), NO_ROUTE + 1), self._nowhere)
        self._peer_by_port[switches, self._ports] = self._peers
        self._later_by_port = np.zeros(self._peer_by_port.shape, np.bool_)
        self._later_by_port[switches, self._ports] = self._is_later
        earlier = usable & ~self._is_later
        levels = np.array(tree.levels)
        upward = levels[peers] > levels
        valley = upward & self._is_later & (upward & earlier).any(axis=0)
        depths = np.zeros(len(sequence), np.intp)
        while not np.array_equal(deeper := ((depths[peers] + 1) * earlier).max(axis=0), depths):
            depths = deeper
        stages = (np.flatnonzero(depths == depth) for depth in range(depths.max() + 1))
        kinds = earlier, self._is_later & ~valley, valley
        self._stages = [_Stage(stage, *(self._packed(kind, stage) for kind in kinds)) for stage in stages]

    def _packed(self, chosen: Flags, switches: Indices) -> Indices:
        peers = np.sort(np.where(chosen[:, switches], self._peers[:, switches], self._nowhere), axis=0)
        return peers[: chosen[:, switches].sum(axis=0).max()]

    def healed(self, destinations: Destinations, old: ByteArray) -> Draft:
        draft = Draft(self._tree, destinations, self._ranks, old.copy(), np.empty(old.shape, np.uint16))
        positions = self._places.copy()
        step = _ENTRIES_AT_ONCE // len(old) + 1
        for start in range(0, len(destinations), step):
            some = slice(start, start + step)
            draft.costs[:, some] = self._heal(draft.ports[:, some], destinations.homes[some], positions)
        draft.ports[destinations.homes, np.arange(len(destinations))] = destinations.last_ports
        return draft

    def _heal(self, ports: ByteArray, homes: Indices, positions: Indices) -> Costs:
        """Mend some columns in place, and return their costs.

        `positions` has each switch's round-robin position for breaking ties, and advances with each new entry.
        """
        width = len(homes)
        onward = []
        costs = np.full((self._nowhere + 1, width), FAR, np.uint16)
        for stage in reversed(self._stages):
            straight, by_valley = _least(costs, stage.later), _least(costs, stage.later_in_a_valley)
            onward.append(np.minimum(straight, by_valley))
            costs[stage.switches] = np.minimum(np.minimum(straight, by_valley + VALLEY_PENALTY) + HOP, FAR)
            costs[homes, np.arange(width)] = HOP
        must_go_on = np.zeros(costs.shape, np.bool_)  # at a switch that is entered from an earlier one
        for stage in self._stages:
            switches = stage.switches
            bound = must_go_on[switches]
            away = switches[:, None] != homes
            best = np.minimum(onward.pop(), np.where(bound, FAR, _least(costs, stage.earlier)))
            slots = ports[switches] + switches[:, None] * (NO_ROUTE + 1)
            ahead = self._peer_by_port.take(slots) * width + np.arange(width)
            goes_on = self._later_by_port.take(slots)
            row, column = np.divmod(np.flatnonzero(away & ((costs.take(ahead) != best) | (bound > goes_on))), width)
            if len(row):
                at = switches[row]
                offers = costs.take(self._peers[:, at] * width + column)
                offers[bound[row, column] > self._is_later[:, at]] = FAR
                slot = share_ties(offers == best[row, column], positions[at] + np.arange(len(at)) - at.searchsorted(at))
                positions += np.bincount(at, minlength=len(positions))
                ports[at, column] = self._ports[slot, at]
                goes_on[row, column] = self._is_later[slot, at]
                ahead[row, column] = self._peers[slot, at] * width + column
            must_go_on.put(ahead[goes_on & away], True)
            costs[switches] = np.where(away, best + HOP, HOP)
        return costs[:-1]


def _least(costs: Costs, peers: Indices) -> Costs:
    least = np.full((peers.shape[1], costs.shape[1]), FAR, np.uint16)
    for slot in peers:
        np.minimum(least, costs.take(slot, axis=0), out=least)
    return least


def _keep_foreign_paths(topology: Topology, destinations: Destinations, ports: ByteArray, old: ByteArray) -> None:
    """Put back the entries of someone else's tables whose paths still arrive, though they may break the turn rule.

    The entries for hosts go back only if no credit loop comes of it. No forwarding loop can: a packet follows sound
    tables until it meets an old path, and that path arrives.
    """
    last_steps = topology.local_tables().ports.take(destinations.lids, axis=1)
    differing = np.flatnonzero((ports != old).any(axis=0))
    arrives = arriving(topology, old[:, differing], last_steps[:, differing])
    merged = ports.copy()
    merged[:, differing] = np.where(arrives, old[:, differing], ports[:, differing])
    hosts = destinations.host_count
    if (
        np.array_equal(merged[:, :hosts], ports[:, :hosts])
        or Dependencies.of_tables(topology, merged[:, :hosts]).has_cycle
    ):
        ports[:, hosts:] = merged[:, hosts:]
    else:
        ports[:] = merged
