"""Nue's lanes: an order of the channels for each, such that as many of the wished paths as can be fit some lane."""

from collections.abc import Callable, Sequence

import numpy as np

from emu.base.randomness import Stream
from emu.fabric.tables import ByteArray
from emu.routing.lanes.orders import ranks_of, up_down_ranks
from emu.routing.paths import EVERY_BIT, LaneSets, forests, lanes_of
from emu.routing.topology import Counts, Flags, Indices, IntArray, Topology

NO_LANE = 0xFF
_WEIGHT_OF_AN_OLD_PATH = 16
"""The extra weight of a path on the lane that it had before a loss."""
_DEMAND_BITS = 24
"""Demand is scaled down to this many bits, so that it stays far below _REQUIRED."""
_REQUIRED = 1 << 40
"""The weight of a turn that must stay open. It is more than all other turns of a channel can weigh together."""
_PLACES_PER_RANK = 257
"""A moved channel lands between two ranks by a random byte, so there must be room for 256."""
_MOST_DOUBLINGS = 4
"""How often the first steps of sifting may double a weight."""
_WORK_PER_STEP = 3_000
"""Work is counted in turns, and this is what numpy's fixed costs come to."""


def open_turns(topology: Topology, orders: Sequence[Indices]) -> LaneSets:
    """By turn, the lanes on which it leads to a higher rank. `orders` has the ranks for each lane."""
    masks = np.zeros((topology.missing + 1, topology.width), np.uint16)
    firsts = topology.entering[topology.senders]
    for lane, order in enumerate(orders):
        ranks = np.append(order, [len(order), -1])
        masks |= (ranks.take(firsts) < ranks[:, None]) * np.uint16(1 << lane)
    return masks


class Sifter:
    """Improves an order, so that the turns that it leaves open carry as much of the demand as can be.

    Each step moves channels to the place where the open turns into and out of them weigh most. The channels that go
    from one random half of the switches to the other share no turn, so they all move at once. Early steps double
    weights at random, which lets the order leave a poor optimum. Only whole numbers are used, so all machines agree.
    """

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self._stream = Stream(0, "sifting")
        count = topology.channel_count
        self._senders = topology.senders[:count]
        self._receivers = topology.receivers[:count]
        self._before = topology.entering[self._senders]
        self._after = np.append(topology.reverse, [topology.missing] * 2)[topology.entering[self._receivers]]
        # No path goes straight back to the switch that it came from.
        self._before[topology.senders[self._before] == self._receivers[:, None]] = topology.missing
        self._after[topology.receivers[self._after] == self._senders[:, None]] = topology.missing
        self._neighbours = np.hstack([self._before, self._after])
        self.step_work = self._before.size + _WORK_PER_STEP

    def sift(self, ranks: Indices, demand: Counts, required: Flags | None, steps: int, *, gently: bool) -> Indices:
        """Improve `ranks` for the `demand`, which is by turn. With `gently`, no step makes the order worse.

        The turns between `required` channels must be open in `ranks`, and stay so.
        """
        weights = self._weights(demand, required)
        for step in range(steps):
            doublings = 0 if gently else (_MOST_DOUBLINGS + 1) * (steps - step - 1) // steps
            ranks = self._step(ranks, weights, doublings)
        return ranks

    def _weights(self, demand: Counts, required: Flags | None) -> Counts:
        """What a channel gains by standing after each of its neighbours. Unwanted turns count a little, for detours."""
        topology = self.topology
        excess_bits = max(0, int(demand.max()).bit_length() - _DEMAND_BITS)
        by_turn = ((demand.reshape(-1, topology.width) << 4) >> excess_bits) + 1
        if required is not None:
            by_turn[required[:, None] & required[topology.entering[topology.senders]]] = _REQUIRED
        leaving = by_turn[self._after, topology.entry_slots[: topology.channel_count, None]]
        weights: Counts = np.hstack([by_turn[: topology.channel_count], -leaving]) * (
            self._neighbours != topology.missing
        )
        return weights

    def _step(self, ranks: Indices, weights: Counts, doublings: int) -> Indices:
        halves = self._random_bytes(len(self.topology)) & 1
        moving = np.flatnonzero(halves[self._senders] < halves[self._receivers])
        rows = np.arange(len(moving))
        width = weights.shape[1]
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


class Layering:
    """The orders of all lanes, and a weight for each wished path that grows while it fits none."""

    def __init__(
        self,
        sifter: Sifter,
        wishes: IntArray,
        routes: Callable[[slice], Counts],
        orders: list[Indices],
        old_lanes: ByteArray | None = None,
    ) -> None:
        """`wishes` are the paths, as trees. `routes` gives for some of the trees the routes that start at each switch.

        `old_lanes` has, by [host, switch], a lane that the path would rather stay on, or NO_LANE.
        """
        self._sifter = sifter
        self._topology = sifter.topology
        self._wishes = wishes
        self._routes = routes
        self._orders = orders
        self._old_lanes = old_lanes
        self.weights = np.ones(wishes.shape, np.uint16)

    def improve(
        self, lane_count: int, steps: int, laid: IntArray | None = None, escape: Flags | None = None
    ) -> LaneSets:
        """Sift each lane for the paths, wished or `laid`, that fit no other. Lanes are added as they are needed.

        The turns between `escape` channels stay open on lane 0. The result is the `open_turns`.
        """
        topology = self._topology
        orders = self._orders
        for lane in range(lane_count):
            elsewhere = open_turns(topology, orders) & ~np.uint16(1 << lane)
            demand = self._demand(lane, elsewhere, laid)
            is_new = lane == len(orders)
            if is_new:
                if not demand.any():
                    break
                hops = topology.hops
                orders.append(
                    up_down_ranks(*topology.channel_ends, hops[lane * len(hops) // lane_count].astype(np.intp))
                )
            gently = self._old_lanes is not None and not is_new
            orders[lane] = self._sifter.sift(orders[lane], demand, None if lane else escape, steps, gently=gently)
        return open_turns(topology, orders)

    def press_for_the_rest(self, opened: LaneSets) -> int:
        """Give more weight to the wished paths that fit no lane, and count them."""
        left = (lanes_of(self._topology, self._wishes, opened) == 0) & self._topology.has_hosts
        self.weights += left
        return int(np.count_nonzero(left))

    def _demand(self, lane: int, elsewhere: LaneSets, laid: IntArray | None) -> Counts:
        """By turn, the weight of the paths that need `lane`, as the turns open `elsewhere` do not suffice."""
        topology = self._topology
        demand = self._topology.zeros_by_turn()
        for hosts, forest in forests(topology, self._wishes):
            weights = self.weights[hosts] * (forest.lanes(elsewhere) == 0)
            if self._old_lanes is not None:
                weights[self._old_lanes[hosts] == lane] += _WEIGHT_OF_AN_OLD_PATH
            forest.add_demand(demand, weights * self._at_least_one_route(hosts))
        for hosts, forest in forests(topology, laid) if laid is not None else ():
            forest.add_demand(demand, (forest.lanes(elsewhere) == 0) * self._at_least_one_route(hosts))
        return demand

    def _at_least_one_route(self, hosts: slice) -> Counts:
        """Count the routes by [host, switch]. Paths of aggregation nodes carry no load, yet need their turns too."""
        return np.maximum(self._routes(hosts), self._topology.has_hosts)


def choose_levels(legal: LaneSets, old_lanes: ByteArray | None = None) -> ByteArray:
    """Choose one of the legal lanes for each [host, switch]: the old one if it can, or else each in turn."""
    lane_count = int(legal.max(initial=1, where=legal != EVERY_BIT)).bit_length()
    starts = np.add.outer(*((np.arange(count) % lane_count).astype(np.uint8) for count in legal.shape))
    levels = np.zeros(legal.shape, np.uint8)
    for step in range(lane_count):
        lanes = (starts + step) % lane_count
        np.copyto(levels, lanes, where=(legal >> lanes) & 1 != 0)
    if old_lanes is not None:
        np.copyto(levels, old_lanes, where=(old_lanes < lane_count) & ((legal >> old_lanes) & 1 != 0))
    return levels
