"""A tree of paths for each further LID of a port, as far from the trees of its other LIDs as the cabling allows.

A tree grows outward from the port, in the order of the base tree's distances. A switch may send to any neighbour that
is nearer, if the path gets no longer. Of those, it takes the one whose path shares the fewest cables, and then the
fewest switches, with its own paths to the port's earlier LIDs. A tie goes to the entry that the switch held before a
loss, and else to the next port after the base LID's, so that each offset is as well balanced as the base.

All paths climb in one order of the channels that the engine's own paths agree with, so they close no credit loop and
need no further lane. A switch takes only a channel that those behind it in the base tree can still turn into. So the
base tree's channel is always open to them, and no switch is ever left without a way.
"""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.fabric.model import End
from emu.fabric.tables import ByteArray
from emu.routing.analysis.topology import Topology, rate_of
from emu.routing.contract import Routing
from emu.routing.lanes.channels import Channels
from emu.routing.lanes.turns import Flags, Indices
from emu.routing.multipath.base_paths import BasePaths, LevelBits, channel_ranks, in_batches

_TREES_COMPARED = 7
"""A tree keeps away from this many before it, so that the work grows only as the number of LIDs."""
_ALL_LEVELS = 0xFFFF
_PORT_BITS = 8
_SHARED_CABLE = 64  # in shared switches
_SLOW_CABLE = 1 << 16  # in hops
_CLOSED = 1 << 20
_NO_HOP, _NO_EARLIER_HOP = 0xFFFFFFFF, 0x7FFFFFFF


def add_trees(
    topology: Topology, routing: Routing, wanted: set[int], earlier: ByteArray | None, weights: Mapping[End, int]
) -> bool:
    """Rewrite the `wanted` LIDs' columns, which are copies of their base LIDs'. False if they must stay so."""
    channels, tables = Channels(topology), routing.tables
    if not channels.count:
        return True
    routed = [host for host in topology.with_every_lid().hosts if host.lid not in wanted]
    if (ranks := channel_ranks(channels, routing, routed)) is None:
        return False
    grower = _Grower(channels, ranks, _lengths(channels, weights))
    for base in in_batches(channels, tables, [host for host in topology.hosts if host.guid in tables.lmcs]):
        choices = grower.choices(base)
        trees = deque([grower.paths_of(base, base.exits)], _TREES_COMPARED)
        for offset in range(1, 1 << max(tables.lmcs[host.guid] for host in base.hosts)):
            lids = base.lids ^ offset
            chosen = np.array(
                [host.lid ^ offset in wanted and not offset >> tables.lmcs[host.guid] for host in base.hosts]
            )
            held = None if earlier is None else earlier.take(lids, axis=1, mode="clip").T.ravel()
            exits = grower.grow(base, choices, trees, offset, held)
            trees.append(grower.paths_of(base, exits))
            place = np.ix_(base.rows, lids[chosen])
            taken = exits.reshape(len(lids), -1)[chosen].T
            tables.ports[place] = np.where(taken < channels.count, channels.ports.take(taken), tables.ports[place])
    return True


class _Choices(NamedTuple):
    """The channels that the entries of one ring may take, entry by entry."""

    entries: Indices
    channels: Indices
    onward: Indices
    starts: Indices
    """Where each entry's choices start."""
    counts: Indices
    """For each choice, how many its entry has."""
    after_base: Indices
    """For each choice, how many places after the base tree's it comes."""


class _Grower:
    def __init__(self, channels: Channels, ranks: dict[int, Indices], lengths: Indices) -> None:
        self._channels, self._ranks, self._lengths = channels, ranks, lengths
        self._leaving = np.append(channels.reverse, [channels.missing] * 2).take(channels.entering)
        self._fast_leaving = np.where(lengths.take(self._leaving, mode="clip") > 1, channels.missing, self._leaving)
        self._hop_codes = (channels.senders << _PORT_BITS | channels.ports).astype(np.uint32)
        self._open: LevelBits = np.full(len(channels.no_demand()), _ALL_LEVELS, np.uint16)
        """By turn, the SLs on which it may be taken."""
        first, second = channels.ends_of(np.arange(channels.count * channels.width))
        if ranks:
            self._open[: len(first)] = sum(
                (rank.take(first, mode="clip") < rank.take(second)).astype(np.uint16) << level
                for level, rank in ranks.items()
            )

    def choices(self, base: BasePaths) -> list[_Choices]:
        base.shorten_idle_entries(self._fast_leaving)
        lengths, found = np.zeros(len(base.exits), np.intp), []
        floors = {level: self._floor(base, level, rank) for level, rank in self._ranks.items()}
        for hops, ring in enumerate(base.rings, 1):
            lengths[ring] = lengths.take(base.onward.take(ring)) + self._lengths.take(base.exits.take(ring))
            leaving = self._leaving.take(ring % base.switch_count, axis=0)
            ahead = base.hops.take(base.next_entry(ring[:, None], leaving))
            places, slots = np.nonzero((leaving < self._channels.count) & (ahead >= 0) & (ahead < hops))
            entries, taken = ring.take(places), leaving[places, slots]
            onward = base.next_entry(entries, taken)
            fits: Flags = lengths.take(onward) + self._lengths.take(taken) <= lengths.take(entries)
            for level, floor in floors.items():
                fits &= self._ranks[level].take(taken) > floor.take(entries)
            is_base = taken == base.exits.take(entries)
            kept = np.flatnonzero(fits | is_base)
            counts = np.bincount(places.take(kept))
            after_base = np.arange(len(kept)) - np.flatnonzero(is_base.take(kept)).repeat(counts)
            starts = counts.cumsum() - counts
            found.append(_Choices(entries[kept], taken[kept], onward[kept], starts, counts.repeat(counts), after_base))
        return found

    def grow(
        self,
        base: BasePaths,
        rings: list[_Choices],
        trees: "deque[NDArray[np.uint32]]",
        offset: int,
        held: ByteArray | None,
    ) -> Indices:
        """The channel of each entry. `trees` are the paths to keep away from, and `held` the ports before a loss."""
        exits, open_levels = base.exits.copy(), np.full(len(base.exits), _ALL_LEVELS, np.uint16)
        paths = np.full(trees[0].shape, _NO_HOP, np.uint32)
        for place, (entries, taken, onward, starts, counts, after_base) in enumerate(rings):
            levels = open_levels.take(onward) & self._open.take(self._channels.turns(taken, exits.take(onward)))
            proposed = np.vstack([paths[:place].take(onward, axis=1), self._hop_codes.take(taken)])
            cost = np.where((base.levels.take(entries) & ~levels != 0) | (levels == 0), _CLOSED, 0)
            for tree in trees:
                differences = proposed ^ tree[: place + 1].take(entries, axis=1)
                cost += _SHARED_CABLE * (differences == 0).sum(axis=0) + (differences < 1 << _PORT_BITS).sum(axis=0)
            moves = 0 if held is None else held.take(entries) != self._channels.ports.take(taken)
            cost = (2 * cost + moves << _PORT_BITS) + (after_base - offset) % counts
            best = np.minimum.reduceat(cost * len(cost) + np.arange(len(cost)), starts) % len(cost)
            ring = entries.take(best)
            exits[ring], open_levels[ring] = taken.take(best), levels.take(best)
            paths[: place + 1, ring] = proposed.take(best, axis=1)
        return exits

    def paths_of(self, base: BasePaths, exits: Indices) -> NDArray[np.uint32]:
        """By [ring, entry]: the switch and port by which the entry's path leaves that ring."""
        paths = np.full((len(base.rings), len(exits)), _NO_EARLIER_HOP, np.uint32)
        for place, ring in enumerate(base.rings):
            taken = exits.take(ring)
            paths[:place, ring] = paths[:place].take(base.next_entry(ring, taken), axis=1)
            paths[place, ring] = self._hop_codes.take(taken)
        return paths

    @staticmethod
    def _floor(base: BasePaths, level: int, rank: Indices) -> Indices:
        """For each entry, the highest rank of a channel on which the base tree brings it packets of this SL."""
        floor, carrying = (
            np.full(len(base.exits), -1, np.intp),
            np.flatnonzero((base.levels >> level & 1) * (base.hops > 0)),
        )
        np.maximum.at(floor, base.onward.take(carrying), rank.take(base.exits.take(carrying)))
        return floor


def _lengths(channels: Channels, weights: Mapping[End, int]) -> Indices:
    """A channel's hop weight. One of under half the best rate is so long that it is only ever swapped for its like."""
    switches = channels.topology.switches
    ends = list(zip(channels.senders.tolist(), channels.ports.tolist(), strict=True))[: channels.count]
    rates = np.array([rate_of(switches[at].links[port]) for at, port in ends], np.intp)
    given = np.array([weights.get(End(switches[at].guid, port), 1) for at, port in ends], np.intp)
    return given * np.where(2 * rates < rates.max(), _SLOW_CABLE, 1)
