"""The channels that a switch may take towards a port's further LIDs.

All paths climb in one order of the channels that the engine's own paths agree with, so they close no credit loop and
need no further lane. A switch takes only a channel that those behind it in the base tree can still turn into. So the
base tree's channel is always open to them, and no switch is ever left without a way.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from emu.fabric.model import End
from emu.routing.analysis.topology import rate_of
from emu.routing.lanes.channels import Channels
from emu.routing.lanes.turns import Flags, Indices
from emu.routing.multipath.base_paths import BasePaths, LevelBits
from emu.routing.multipath.order import ChannelOrder

ALL_LEVELS = 0xFFFF
_SLOW_CABLE = 1 << 16  # in hops


class Choices(NamedTuple):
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


class Rules:
    def __init__(self, channels: Channels, order: ChannelOrder, weights: Mapping[End, int]) -> None:
        ranks = order.ranks
        self._channels, self._ranks, self._lengths = channels, ranks, _lengths(channels, weights)
        self._leaving = np.append(channels.reverse, [channels.missing] * 2).take(channels.entering)
        is_long = self._lengths.take(self._leaving, mode="clip") > 1
        self._fast_leaving = np.where(is_long, channels.missing, self._leaving)
        self.open_turns: LevelBits = np.full(len(channels.no_demand()), ALL_LEVELS, np.uint16)
        """By turn, the SLs on which it may be taken."""
        first, second = channels.ends_of(np.arange(channels.count * channels.width))
        if ranks:
            self.open_turns[: len(first)] = sum(
                (rank.take(first, mode="clip") < rank.take(second)).astype(np.uint16) << level
                for level, rank in ranks.items()
            )
        for level, escapes in order.escapes.items():
            self.open_turns[escapes] &= ALL_LEVELS ^ 1 << level

    def choices(self, base: BasePaths) -> list[Choices]:
        """For each ring. The base tree's own channel is always among an entry's."""
        base.shorten_idle_entries(self._fast_leaving)
        lengths = self._path_lengths(base)
        found = []
        floors = {level: self._floor(base, level, rank) for level, rank in self._ranks.items()}
        for hops, ring in enumerate(base.rings, 1):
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
            found.append(Choices(entries[kept], taken[kept], onward[kept], starts, counts.repeat(counts), after_base))
        return found

    def keep(self, base: BasePaths, held: Indices, grown: Indices) -> Indices:
        """The `held` channels wherever their paths are whole and obey the rules, and the `grown` ones elsewhere.

        Where a source's path does not obey, the first held entry on it gives way. At worst that leaves the grown tree.
        """
        exits = np.where(base.along(held).hops < 0, grown, held)
        while (exits != grown).any():
            entries = self._first_at_fault(base.along(exits), base, grown)
            if not len(entries):
                break
            while len(entries):
                onward = entries[exits.take(entries) == grown.take(entries)]
                exits[entries] = grown.take(entries)
                onward = onward[base.hops.take(onward) > 0]
                entries = np.unique(base.next_entry(onward, grown.take(onward)))
        return exits

    def _first_at_fault(self, paths: BasePaths, base: BasePaths, grown: Indices) -> Indices:
        """The entries whose path does not arrive, or else the nearest sources whose path is closed or too long."""
        routed = base.hops > 0
        if len(lost := np.flatnonzero(routed & (paths.hops < 0))):
            return lost
        too_long = (paths.sent != 0) & (self._path_lengths(paths) > self._path_lengths(base))
        departs = paths.exits != grown
        open_levels = np.full(len(paths.exits), ALL_LEVELS, np.uint16)
        at_fault, behind_a_fault = np.zeros((2, len(paths.exits)), bool)
        for ring in paths.rings:
            onward = paths.onward.take(ring)
            departs[ring] |= departs.take(onward)
            open_levels[ring] = open_levels.take(onward) & self.open_turns.take(paths.turns_after(ring))
            closed = paths.sent.take(ring) & ~open_levels.take(ring) != 0
            at_fault[ring] = departs.take(ring) & (closed | too_long.take(ring))
            behind_a_fault[ring] = at_fault.take(onward) | behind_a_fault.take(onward)
        return np.flatnonzero(at_fault & ~behind_a_fault & routed)

    def _path_lengths(self, paths: BasePaths) -> Indices:
        lengths = np.zeros(len(paths.exits), np.intp)
        for ring in paths.rings:
            lengths[ring] = lengths.take(paths.onward.take(ring)) + self._lengths.take(paths.exits.take(ring))
        return lengths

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
