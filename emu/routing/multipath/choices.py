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
    def __init__(self, channels: Channels, ranks: dict[int, Indices], weights: Mapping[End, int]) -> None:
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

    def choices(self, base: BasePaths) -> list[Choices]:
        """For each ring. The base tree's own channel is always among an entry's."""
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
            found.append(Choices(entries[kept], taken[kept], onward[kept], starts, counts.repeat(counts), after_base))
        return found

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
