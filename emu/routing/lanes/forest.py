"""Sums and tests along all the paths to some destinations at once."""

import functools
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.routing.analysis.topology import IntArray
from emu.routing.lanes.channels import Channels, Counts
from emu.routing.lanes.turns import Indices

Masks: TypeAlias = NDArray[np.uint16]
"""Sets of lanes or of SLs, with one bit for each."""

EVERY_BIT = np.uint16(0xFFFF)
_ENTRIES_AT_ONCE = 1 << 16


class Forest:
    """A tree is the channel that each switch takes toward one destination. An entry is one switch of one tree.

    Arrays by entry are flat. Paths are followed in leaps that double in length, so a forwarding loop does no harm.
    """

    def __init__(self, channels: Channels, trees: IntArray) -> None:
        self.channels, self.shape = channels, trees.shape
        self.taken: Indices = trees.ravel().astype(np.intp)
        size, switch_count = trees.size, trees.shape[1]
        moving = np.flatnonzero(self.taken < channels.count)
        self.onward: Indices = np.full(size + 1, size)
        """The next entry. Every path ends at one spare entry after the real ones."""
        self.onward[moving] = moving - moving % switch_count + channels.receivers.take(self.taken.take(moving))
        self._leaps = [self.onward]
        while len(self._leaps) <= switch_count.bit_length():
            leap = self._leaps[-1].take(self._leaps[-1])
            if leap.min() == size:
                break
            self._leaps.append(leap)
        self._looping = leap[:-1] != size

    @functools.cached_property
    def turns(self) -> Indices:
        """By entry, the turn at the next switch. Where a path has ended it is a turn into `arrived` or `missing`."""
        following = np.append(self.taken, 0).take(self.onward[:-1])
        return self.channels.turns(self.taken, np.where(self.taken < self.channels.count, following, self.taken))

    def lanes(self, open_turns: Masks) -> Masks:
        """By [tree, switch], the lanes on which all turns of the path are open; none if it does not arrive."""
        masks = np.append(open_turns.take(self.turns), EVERY_BIT)
        for leap in self._leaps:
            masks &= masks.take(leap)
        masks[:-1][self._looping] = 0
        return masks[:-1].reshape(self.shape)

    def totals(self, by_channel: Counts) -> Counts:
        """By [tree, switch], the sum of a value over the channels of the path."""
        values = np.append(np.where(self.taken < self.channels.count, by_channel.take(self.taken), 0), 0)
        for leap in self._leaps:
            values += values.take(leap)
        return values[:-1].reshape(self.shape)

    def hops(self) -> Counts:
        return self.totals(np.ones(self.channels.missing + 1, np.int64))

    def add_demand(self, demand: Counts, starting: Counts) -> None:
        """Add to `demand`, which is by turn, the routes that start at each [tree, switch]."""
        np.add.at(demand, self.turns, self._flows(starting))
        demand[self.channels.count * self.channels.width :] = 0

    def loads(self, starting: Counts) -> Counts:
        """By channel, the routes over it."""
        loads = np.zeros(self.channels.missing + 1, np.int64)
        np.add.at(loads, self.taken, self._flows(starting))
        loads[self.channels.count :] = 0
        return loads

    def _flows(self, starting: Counts) -> Counts:
        """By entry, the routes that start at it or pass it."""
        flows = np.append(starting, 0)
        for leap in self._leaps:
            np.add.at(flows, leap, flows.copy())
            flows[-1] = 0
        return flows[:-1]


def forests(channels: Channels, trees: IntArray) -> Iterator[tuple[slice, Forest]]:
    """A few trees at a time, so that memory stays small."""
    step = max(1, _ENTRIES_AT_ONCE // trees.shape[1])
    for start in range(0, len(trees), step):
        yield slice(start, start + step), Forest(channels, trees[start : start + step])


def lanes_of(channels: Channels, trees: IntArray, open_turns: Masks) -> Masks:
    """`Forest.lanes`, for any number of trees."""
    return np.concatenate([forest.lanes(open_turns) for _, forest in forests(channels, trees)])
