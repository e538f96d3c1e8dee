"""The search for the paths to some hosts, among the turns that the lanes leave open."""

from typing import NamedTuple

import numpy as np

from emu.routing.analysis.topology import IntArray
from emu.routing.lanes.channels import Channels, Counts
from emu.routing.lanes.forest import EVERY_BIT, Forest, Masks
from emu.routing.lanes.orders import all_turns
from emu.routing.lanes.turns import Flags, Indices

_UNWISHED = 1 << 60
_UNREACHED = np.iinfo(np.int64).max
_ESCAPE_LANE = np.uint16(1)


class Batch(NamedTuple):
    """Destinations that are searched for together."""

    homes: Indices
    costs: Counts
    """By channel."""
    wishes: IntArray | None
    """By [destination, switch], the channel to take among equally short ones, whatever it costs."""

    def part(self, chosen: Indices) -> "Batch":
        return Batch(self.homes[chosen], self.costs, None if self.wishes is None else self.wishes[chosen])


class EscapeTree:
    """A spanning tree. Its turns are kept open on lane 0, so that every destination has some legal tree."""

    def __init__(self, channels: Channels, toward_root: IntArray) -> None:
        self._channels, self.toward_root = channels, toward_root
        upward = toward_root[toward_root < channels.count]
        self.members: Flags = np.zeros(channels.missing + 1, np.bool_)
        self.members[upward] = self.members[channels.reverse[upward]] = True
        self.depths = Forest(channels, toward_root[None]).hops()[0]

    def toward(self, homes: Indices) -> IntArray:
        channels, trees = self._channels, np.tile(self.toward_root, (len(homes), 1))
        for tree, home in zip(trees, homes.tolist(), strict=True):
            tree[home], switch = channels.arrived, home
            while (upward := self.toward_root[switch]) != channels.arrived:
                switch = channels.receivers[upward]
                tree[switch] = channels.reverse[upward]
        return trees


def find_trees(
    channels: Channels, open_turns: Masks, escape: EscapeTree | None, batch: Batch, pins: IntArray | None = None
) -> IntArray:
    """Trees in which each switch with hosts has a path that is legal on some lane. `pins` are kept if they can be.

    A table cannot tell how a packet came, so the choices of its neighbours may leave a switch no open turn. Such a
    stranded switch gets the path that it would have on lane 0 alone, or else along the escape tree, and the search is
    repeated around that. Without an escape tree some entries may stay missing.
    """
    trees = _grow(channels, open_turns, batch, pins)
    if len(stuck := np.flatnonzero(stranded(channels, trees).any(axis=1))):
        part, first_lane = batch.part(stuck), open_turns & _ESCAPE_LANE
        safe = _grow(channels, first_lane, part, None)
        if escape is not None:
            safe = _rescued(channels, first_lane, part, safe, escape.toward(part.homes))
        trees[stuck] = _rescued(channels, open_turns, part, trees[stuck], safe)
    if (trees == channels.missing).any() and not stranded(channels, trees).any():
        trees = _grow(channels, all_turns(channels), batch, trees)  # no host's packets pass the switches that are left
    return trees


def stranded(channels: Channels, trees: IntArray) -> Flags:
    """By [destination, switch]. A switch without hosts needs no legal path of its own."""
    lacking: Flags = (trees == channels.missing) & channels.has_hosts
    return lacking


def _rescued(channels: Channels, open_turns: Masks, batch: Batch, trees: IntArray, safe: IntArray) -> IntArray:
    """Pin stranded switches to their paths in `safe`, and search again, until that gains nothing more."""
    pins = np.full_like(trees, channels.missing)
    while True:
        rows, switches = np.nonzero(stranded(channels, trees) & (pins != safe))
        if not len(changed := np.unique(rows)):
            return trees
        while len(rows):
            pins[rows, switches] = taken = safe[rows, switches]
            switches = channels.receivers[taken]
            onward = (taken != channels.arrived) & (pins[rows, switches] == channels.missing)
            rows, switches = rows[onward], switches[onward]
        trees[changed] = _grow(channels, open_turns, batch.part(changed), pins[changed])


def _grow(channels: Channels, open_turns: Masks, batch: Batch, pins: IntArray | None) -> IntArray:
    """Outward from each destination, one hop at a time. Each switch takes the cheapest of its first legal offers."""
    switch_count, size = len(channels.topology), len(batch.homes) * len(channels.topology)
    taken, lanes = np.full(size, channels.missing, np.intp), np.full(size, EVERY_BIT)
    costs, best, first = np.zeros(size, np.int64), np.full(size, _UNREACHED), np.full(size, _UNREACHED)
    rim = np.arange(len(batch.homes)) * switch_count + batch.homes
    taken[rim] = channels.arrived
    # An empty slot offers a switch to itself, and it has chosen already.
    empty = channels.entering == channels.missing
    steps = np.where(empty, 0, channels.senders[channels.entering] - np.arange(switch_count)[:, None])
    while len(rim):
        switches = rim % switch_count
        entries, offered_lanes = rim[:, None] + steps[switches], open_turns[taken[rim]] & lanes[rim, None]
        offers = np.flatnonzero((offered_lanes != 0) & (taken.take(entries) == channels.missing))
        entries, offered = entries.take(offers), channels.entering[switches].take(offers)
        if pins is not None:
            pinned = pins.take(entries)
            allowed = (pinned == channels.missing) | (pinned == offered)
            offers, entries, offered = offers[allowed], entries[allowed], offered[allowed]
        keys = offered_costs = costs[rim].take(offers // channels.width) + batch.costs.take(offered)
        if batch.wishes is not None:
            keys = offered_costs + _UNWISHED * (batch.wishes.take(entries) != offered)
        np.minimum.at(best, entries, keys)
        won = np.flatnonzero(best.take(entries) == keys)
        np.minimum.at(first, entries[won], won)
        won = won[first.take(entries[won]) == won]
        rim = entries[won]
        taken[rim], lanes[rim], costs[rim] = offered[won], offered_lanes.take(offers[won]), offered_costs[won]
    return taken.astype(np.int32).reshape(-1, switch_count)
