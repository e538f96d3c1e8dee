"""The channels that a switch may take towards a port's further LIDs.

All paths *rise* in one order of the channels (each turn leads to a higher rank), so they close no credit loop and need
no additional lane. The order agrees with the engine's own paths, and with as many as possible of the paths that are to
stay after a change.

A switch takes only a channel that ranks above every channel on which the base tree brings it packets. So the switches
upstream can always fall back on their channel of the base tree, and no switch is left without a path.

A *shell* is the entries at one distance from the destination (see `base_paths.py`).
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.model import End
from emu.fabric.tables import Tables
from emu.routing.contract import Routing
from emu.routing.lanes.maps import LaneMaps
from emu.routing.lanes.orders import AcyclicGraph, ranks_near, ranks_of, topological_ranks, up_down_ranks
from emu.routing.multipath.base_paths import BasePaths, in_batches
from emu.routing.paths import LaneSets
from emu.routing.topology import Counts, Flags, HostPort, Indices, Topology, rate_of

ALL_LEVELS = 0xFFFF
_SLOW_CABLE_HOPS = 1 << 16
"""The factor on the length of a slow channel. See `_lengths`."""


class ChannelOrder(NamedTuple):
    ranks: dict[int, Indices]
    """For each SL in use, the rank of each channel. It is empty if the engine's paths hold a credit loop already."""
    escapes: dict[int, Flags]
    """By SL, the turns that put it on another lane than usual. Only the engine's own paths may take them."""


def channel_order(
    topology: Topology, routing: Routing, routed: Sequence[HostPort], held: Tables | None, further: Sequence[HostPort]
) -> ChannelOrder | None:
    """Find an order that the paths to the `routed` LIDs keep to, and if possible the `held` paths to `further` ones.

    Of such orders, it is one near to "first up, then down", which on a tree leaves every shortest path open.
    It is None if the SL-to-VL maps leave no order that is known to be safe.
    """
    tables = routing.tables
    required = _turns_by_level(topology, tables, routed)
    if not required:
        return ChannelOrder({}, {})
    maps = LaneMaps(topology, tables.sl_to_vl)
    if not maps.hosts_agree[list(required)].all():
        return None
    escapes = {level: flags for level in required if (flags := maps.escapes(level)).any()}
    edges = _edges(topology, maps, {level: counts * ~maps.escapes(level) for level, counts in required.items()})
    wished = [np.empty((2, 0), np.intp)]
    if escapes:
        edges = np.hstack([edges, *_escape_edges(topology, maps, tables, routed)])
        # After a repair the SL-to-VL tables lose their escapes before the LFTs change, and those turns then fall on the
        # usual lane. So the order should allow them there too.
        wished.append(_edges(topology, maps, {level: required[level] * flags for level, flags in escapes.items()}))
    if held is not None:
        kept = _turns_by_level(topology, held, further)
        wished.append(_edges(topology, maps, {level: counts for level, counts in kept.items() if level in required}))
    lane_count = 1 + int(maps.by_turn[: topology.channel_count * topology.width, list(required)].max())
    near = ranks_of(np.tile(up_down_ranks(*topology.channel_ends, _depths(topology, routing)), lane_count))
    if (ranks := _ranks_along(edges, np.hstack(wished), near)) is None:
        return None if escapes else ChannelOrder({}, {})
    return ChannelOrder({level: ranks.take(maps.vertices(level)) for level in required}, escapes)


def _ranks_along(edges: Indices, wished: Indices, near: Indices) -> Indices | None:
    """Ranks that rise along all `edges`, and along each `wished` one in turn unless it closes a cycle."""
    tails, heads = np.hstack([edges, wished])
    if (near.take(tails) < near.take(heads)).all():
        return near
    if topological_ranks(len(near), tails, heads) is None:
        if (start := topological_ranks(len(near), *edges)) is None:
            return None
        graph = AcyclicGraph(start.tolist())
        accepted = [graph.add(tail, head) for tail, head in zip(tails.tolist(), heads.tolist(), strict=True)]
        tails, heads = tails[accepted], heads[accepted]
    return ranks_near(tails, heads, near)


def _turning(topology: Topology, tables: Tables, hosts: Sequence[HostPort]) -> Iterator[tuple[BasePaths, int, Indices]]:
    """Give batches of trees, each with an SL in use and the entries after which hosts' packets of that SL turn."""
    for paths in in_batches(topology, tables, hosts):
        used = int(np.bitwise_or.reduce(paths.levels[paths.hops > 0]))
        for level in range(SERVICE_LEVELS):
            if used >> level & 1:
                yield paths, level, np.flatnonzero((paths.hops > 1) & (paths.levels & 1 << level != 0))


def _turns_by_level(topology: Topology, tables: Tables, hosts: Sequence[HostPort]) -> dict[int, Counts]:
    """For each SL in use, how many of the trees to these LIDs take each turn."""
    counts: dict[int, Counts] = {}
    for paths, level, entries in _turning(topology, tables, hosts):
        np.add.at(counts.setdefault(level, topology.zeros_by_turn()), paths.turns_after(entries), 1)
    return dict(sorted(counts.items()))


def _edges(topology: Topology, maps: LaneMaps, turns: dict[int, Counts]) -> Indices:
    """The tails and the heads, on their usual lanes, of the turns that are counted for each SL.

    The turns that most trees take come first.
    """
    edges = [np.empty((2, 0), np.intp)]
    counts = [np.empty(0, np.int64)]
    for level, by_turn in turns.items():
        taken = np.flatnonzero(by_turn)
        edges.append(maps.vertices(level).take(np.array(topology.turn_ends(taken))))
        counts.append(by_turn.take(taken))
    return np.hstack(edges).take(np.argsort(-np.concatenate(counts), kind="stable"), axis=1)


def _escape_edges(topology: Topology, maps: LaneMaps, tables: Tables, routed: Sequence[HostPort]) -> Iterator[Indices]:
    """Give the edges by which the paths to the `routed` LIDs enter an escape's lane, and leave it again."""
    for paths, level, entries in _turning(topology, tables, routed):
        entries = entries[maps.escapes(level).take(paths.turns_after(entries))]
        escaped = maps.vertices_entered(level, paths.turns_after(entries))
        yield np.stack([maps.vertices(level).take(paths.exits.take(entries)), escaped])
        going_on = paths.hops.take(entries) > 2
        next_turns = paths.turns_after(paths.onward.take(entries[going_on]))
        yield np.stack([escaped[going_on], maps.vertices_entered(level, next_turns)])


def _depths(topology: Topology, routing: Routing) -> Indices:
    """A depth for each switch, which is least at the top of a tree, or in the middle if all switches have hosts."""
    if routing.levels.keys() >= topology.index.keys():
        heights = np.array([routing.levels[guid] for guid in topology.index], np.intp)
    else:
        heights = topology.hops[:, topology.has_hosts].min(axis=1).astype(np.intp)
    depths: Indices = topology.hops[topology.hops.max(axis=1).argmin()] - heights * len(topology)
    return depths


class Choices(NamedTuple):
    """The channels that the entries of one shell may take. The arrays are by choice, and sorted by entry."""

    entries: Indices
    taken: Indices
    """The channel."""
    onward: Indices
    """The entry that the channel leads to."""
    starts: Indices
    """By entry, the index of its first choice."""
    counts: Indices
    """For each choice, how many its entry has."""
    after_base: Indices
    """For each choice, how many places it comes after its entry's channel of the base tree."""


class Rules:
    def __init__(self, topology: Topology, order: ChannelOrder, weights: Mapping[End, int]) -> None:
        ranks = order.ranks
        self._topology = topology
        self._ranks = ranks
        self._lengths = _lengths(topology, weights)
        is_long = self._lengths.take(self._topology.leaving, mode="clip") > 1
        self._fast_leaving = np.where(is_long, topology.missing, self._topology.leaving)
        self.open_turns: LaneSets = np.full(topology.turn_count, ALL_LEVELS, np.uint16)
        """By turn, the SLs on which it may be taken."""
        first, second = topology.turn_ends(np.arange(topology.channel_count * topology.width))
        if ranks:
            self.open_turns[: len(first)] = sum(
                (rank.take(first, mode="clip") < rank.take(second)).astype(np.uint16) << level
                for level, rank in ranks.items()
            )
        for level, escapes in order.escapes.items():
            self.open_turns[escapes] &= ALL_LEVELS ^ 1 << level

    def choices(self, base: BasePaths) -> list[Choices]:
        """List the choices of each shell. Every entry has its channel of the base tree among its choices."""
        base.shorten_idle_entries(self._fast_leaving)
        lengths = self._path_lengths(base)
        found = []
        floors = {level: self._floor(base, level, rank) for level, rank in self._ranks.items()}
        for hops, shell in enumerate(base.shells, 1):
            leaving = self._topology.leaving.take(shell % base.switch_count, axis=0)
            ahead = base.hops.take(base.next_entry(shell[:, None], leaving))
            places, slots = np.nonzero((leaving < self._topology.channel_count) & (ahead >= 0) & (ahead < hops))
            entries = shell.take(places)
            taken = leaving[places, slots]
            onward = base.next_entry(entries, taken)
            fits: Flags = lengths.take(onward) + self._lengths.take(taken) <= lengths.take(entries)
            for level, floor in floors.items():
                fits &= self._ranks[level].take(taken) > floor.take(entries)
            is_base = taken == base.exits.take(entries)
            kept = np.flatnonzero(fits | is_base)
            counts = np.bincount(places.take(kept))
            after_base = np.arange(len(kept)) - np.flatnonzero(is_base.take(kept)).repeat(counts)
            starts = counts.cumsum() - counts
            found.append(Choices(entries[kept], taken[kept], onward[kept], starts, counts.repeat(counts), after_base))
        return found

    def keep(self, base: BasePaths, preferred: Indices, fallback: Indices) -> Indices:
        """Merge two sets of trees, each given as the channel of every entry.

        The `preferred` channels stay wherever their paths arrive and obey the rules. Where a source's path does not,
        its first entry that differs from `fallback` gives way. At worst that leaves the `fallback` trees, which must be
        legal.
        """
        exits = np.where(base.along(preferred).hops < 0, fallback, preferred)
        while (exits != fallback).any():
            entries = self._first_at_fault(base.along(exits), base, fallback)
            if not len(entries):
                break
            while len(entries):
                onward = entries[exits.take(entries) == fallback.take(entries)]
                exits[entries] = fallback.take(entries)
                onward = onward[base.hops.take(onward) > 0]
                entries = np.unique(base.next_entry(onward, fallback.take(onward)))
        return exits

    def _first_at_fault(self, paths: BasePaths, base: BasePaths, fallback: Indices) -> Indices:
        """The entries whose path does not arrive, or else the nearest sources whose path is closed or too long."""
        routed = base.hops > 0
        if len(lost := np.flatnonzero(routed & (paths.hops < 0))):
            return lost
        too_long = (paths.sent != 0) & (self._path_lengths(paths) > self._path_lengths(base))
        departs = paths.exits != fallback
        open_levels = np.full(len(paths.exits), ALL_LEVELS, np.uint16)
        at_fault, behind_a_fault = np.zeros((2, len(paths.exits)), bool)
        for shell in paths.shells:
            onward = paths.onward.take(shell)
            departs[shell] |= departs.take(onward)
            open_levels[shell] = open_levels.take(onward) & self.open_turns.take(paths.turns_after(shell))
            closed = paths.sent.take(shell) & ~open_levels.take(shell) != 0
            at_fault[shell] = departs.take(shell) & (closed | too_long.take(shell))
            behind_a_fault[shell] = at_fault.take(onward) | behind_a_fault.take(onward)
        return np.flatnonzero(at_fault & ~behind_a_fault & routed)

    def _path_lengths(self, paths: BasePaths) -> Indices:
        lengths = np.zeros(len(paths.exits), np.intp)
        for shell in paths.shells:
            lengths[shell] = lengths.take(paths.onward.take(shell)) + self._lengths.take(paths.exits.take(shell))
        return lengths

    @staticmethod
    def _floor(base: BasePaths, level: int, rank: Indices) -> Indices:
        """For each entry, the highest rank of a channel on which the base tree brings it packets of this SL."""
        floor = np.full(len(base.exits), -1, np.intp)
        carrying = np.flatnonzero((base.levels >> level & 1) * (base.hops > 0))
        np.maximum.at(floor, base.onward.take(carrying), rank.take(base.exits.take(carrying)))
        return floor


def _lengths(topology: Topology, weights: Mapping[End, int]) -> Indices:
    """The length of each channel, which is its hop weight. The topology must have a channel.

    A channel of under half the best rate is made so long that no path can afford it unless the base path has one too.
    """
    channels = range(topology.channel_count)
    rates = np.array([rate_of(topology.link_of(channel)) for channel in channels], np.intp)
    given = np.array([weights.get(topology.end_of(channel), 1) for channel in channels], np.intp) if weights else 1
    return given * np.where(2 * rates < rates.max(), _SLOW_CABLE_HOPS, 1)
