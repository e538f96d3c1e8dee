"""Orders of the channels. Paths that only ever turn to a channel of higher rank can hold no credit loop."""

from collections.abc import Sequence

import numpy as np

from emu.base.randomness import Stream
from emu.routing.lanes.channels import Channels, Counts
from emu.routing.lanes.forest import EVERY_BIT, Masks
from emu.routing.lanes.turns import Flags, Indices

_DEMAND_BITS = 24
_REQUIRED = 1 << 40
"""More than all the other turns of a channel can weigh together."""
_PLACES_PER_RANK = 257
"""One more than a random byte can count."""
_MOST_DOUBLINGS = 4
_WORK_PER_STEP = 3_000
"""What numpy's fixed costs come to, in turns."""


def ranks_of(keys: Indices) -> Indices:
    ranks = np.empty(len(keys), np.intp)
    ranks[np.argsort(keys, kind="stable")] = np.arange(len(keys))
    return ranks


def topological_ranks(count: int, tails: Indices, heads: Indices) -> Indices | None:
    """Ranks that rise along every edge, or None if the edges hold a cycle."""
    depths = np.zeros(count, np.intp)
    while len(tails):
        entered = np.zeros(count, np.bool_)
        entered[heads] = True
        depths += entered
        if (waiting := entered[tails]).all():
            return None
        tails, heads = tails[waiting], heads[waiting]
    return ranks_of(depths)


def up_down_ranks(channels: Channels, depths: Indices) -> Indices:
    """The order in which paths first go up, toward the switches of least depth, and then down."""
    places = ranks_of(depths)
    senders, receivers = places[channels.senders[: channels.count]], places[channels.receivers[: channels.count]]
    return ranks_of(np.where(receivers < senders, -senders, senders + 1))


def all_turns(channels: Channels) -> Masks:
    """Like `open_turns`, as if no lane could hold a credit loop."""
    masks = np.full((channels.missing + 1, channels.width), EVERY_BIT)
    masks[channels.missing] = 0
    return masks


def open_turns(channels: Channels, orders: Sequence[Indices]) -> Masks:
    """By turn, the lanes on which it goes to a higher rank. `orders` has the ranks for each lane."""
    masks = np.zeros((channels.missing + 1, channels.width), np.uint16)
    firsts = channels.entering[channels.senders]
    for lane, order in enumerate(orders):
        ranks = np.append(order, [len(order), -1])
        masks |= (ranks.take(firsts) < ranks[:, None]) * np.uint16(1 << lane)
    return masks


class Sifter:
    """Improves an order, so that the turns that it leaves open carry as much of the demand as can be.

    Each step moves channels to the place where the open turns into and out of them weigh most. Those that go from one
    random half of the switches to the other share no turn, so they all move at once. Early steps double weights at
    random, which lets the order leave a poor optimum. Only whole numbers are used, so all machines agree.
    """

    def __init__(self, channels: Channels) -> None:
        self.channels, self._stream, count = channels, Stream(0, "sifting"), channels.count
        self._senders, self._receivers = channels.senders[:count], channels.receivers[:count]
        self._before = channels.entering[self._senders]
        self._after = np.append(channels.reverse, [channels.missing] * 2)[channels.entering[self._receivers]]
        # No path goes straight back to the switch that it came from.
        self._before[channels.senders[self._before] == self._receivers[:, None]] = channels.missing
        self._after[channels.receivers[self._after] == self._senders[:, None]] = channels.missing
        self._neighbours = np.hstack([self._before, self._after])
        self.step_work = self._before.size + _WORK_PER_STEP

    def sift(self, ranks: Indices, demand: Counts, required: Flags | None, steps: int, *, gently: bool) -> Indices:
        """`demand` is by turn. Turns between `required` channels must be open in `ranks`, and stay so.

        With `gently` no step makes the order worse.
        """
        weights = self._weights(demand, required)
        for step in range(steps):
            doublings = 0 if gently else (_MOST_DOUBLINGS + 1) * (steps - step - 1) // steps
            ranks = self._step(ranks, weights, doublings)
        return ranks

    def _weights(self, demand: Counts, required: Flags | None) -> Counts:
        """What a channel gains by standing after each of its neighbours. Unwanted turns count a little, for detours."""
        channels = self.channels
        excess_bits = max(0, int(demand.max()).bit_length() - _DEMAND_BITS)
        by_turn = ((demand.reshape(-1, channels.width) << 4) >> excess_bits) + 1
        if required is not None:
            by_turn[required[:, None] & required[channels.entering[channels.senders]]] = _REQUIRED
        leaving = by_turn[self._after, channels.slots[: channels.count, None]]
        weights: Counts = np.hstack([by_turn[: channels.count], -leaving]) * (self._neighbours != channels.missing)
        return weights

    def _step(self, ranks: Indices, weights: Counts, doublings: int) -> Indices:
        halves = self._random_bytes(len(self.channels.topology)) & 1
        moving = np.flatnonzero(halves[self._senders] < halves[self._receivers])
        rows, width = np.arange(len(moving)), weights.shape[1]
        around = np.append(ranks, [-1, -1]).take(self._neighbours[moving])
        rising = around.argsort(axis=1)
        met = weights.take(rising + (moving * width)[:, None])
        if doublings:
            met <<= (self._random_bytes(met.size).reshape(met.shape) * (doublings + 1)) >> 8
        gains = self._random_bytes(len(moving) * (width + 1)).reshape(-1, width + 1)  # settles ties
        gains[:, 1:] += met.cumsum(axis=1) << 8
        gap = gains.argmax(axis=1)
        low = np.where(gap > 0, around[rows, rising[rows, gap - 1]], -1)
        high = np.where(gap < width, around[rows, rising[rows, gap % width]], len(ranks))
        places = ranks * _PLACES_PER_RANK
        places[moving] = low * _PLACES_PER_RANK + 1 + (high - low) * self._random_bytes(len(moving))
        return ranks_of(places)

    def _random_bytes(self, count: int) -> Counts:
        return np.frombuffer(self._stream.bits(8 * count).to_bytes(count, "little"), np.uint8).astype(np.int64)
