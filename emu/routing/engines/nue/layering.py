"""An order of the channels for each lane, such that as many as possible of some paths keep to one of them."""

from collections.abc import Callable

import numpy as np

from emu.fabric.tables import ByteArray
from emu.routing.analysis.topology import IntArray
from emu.routing.lanes.channels import Counts
from emu.routing.lanes.forest import EVERY_BIT, Masks, forests, lanes_of
from emu.routing.lanes.orders import Sifter, open_turns, up_down_ranks
from emu.routing.lanes.turns import Flags, Indices

NO_LANE = 0xFF
_WEIGHT_OF_AN_OLD_PATH = 16


class Layering:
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
        self._sifter, self._channels, self._wishes, self._routes = sifter, sifter.channels, wishes, routes
        self._orders, self._old_lanes = orders, old_lanes
        self.weights = np.ones(wishes.shape, np.uint16)

    def improve(self, lane_count: int, steps: int, laid: IntArray | None = None, escape: Flags | None = None) -> Masks:
        """Sift each lane for the paths, wished or `laid`, that fit no other. Lanes are added as they are needed.

        The turns between `escape` channels stay open on lane 0. The result is the `open_turns`.
        """
        channels, orders = self._channels, self._orders
        for lane in range(lane_count):
            elsewhere = open_turns(channels, orders) & ~np.uint16(1 << lane)
            demand, is_new = self._demand(lane, elsewhere, laid), lane == len(orders)
            if is_new:
                if not demand.any():
                    break
                hops = channels.topology.hops
                orders.append(up_down_ranks(channels, hops[lane * len(hops) // lane_count].astype(np.intp)))
            gently = self._old_lanes is not None and not is_new
            orders[lane] = self._sifter.sift(orders[lane], demand, None if lane else escape, steps, gently=gently)
        return open_turns(channels, orders)

    def press_for_the_rest(self, opened: Masks) -> int:
        """Give more weight to the wished paths that fit no lane, and count them."""
        left = (lanes_of(self._channels, self._wishes, opened) == 0) & self._channels.has_hosts
        self.weights += left
        return int(np.count_nonzero(left))

    def _demand(self, lane: int, elsewhere: Masks, laid: IntArray | None) -> Counts:
        channels, demand = self._channels, self._channels.no_demand()
        for hosts, forest in forests(channels, self._wishes):
            weights = self.weights[hosts] * (forest.lanes(elsewhere) == 0)
            if self._old_lanes is not None:
                weights[self._old_lanes[hosts] == lane] += _WEIGHT_OF_AN_OLD_PATH
            forest.add_demand(demand, weights * self._at_least_one_route(hosts))
        for hosts, forest in forests(channels, laid) if laid is not None else ():
            forest.add_demand(demand, (forest.lanes(elsewhere) == 0) * self._at_least_one_route(hosts))
        return demand

    def _at_least_one_route(self, hosts: slice) -> Counts:
        """Paths of aggregation nodes carry no load, yet need their turns too."""
        return np.maximum(self._routes(hosts), self._channels.has_hosts)


def choose_levels(legal: Masks, old_lanes: ByteArray | None = None) -> ByteArray:
    """By [host, switch], one of the legal lanes: the old one if it is, or else each of them in turn."""
    lane_count = int(legal.max(initial=1, where=legal != EVERY_BIT)).bit_length()
    starts = np.add.outer(*((np.arange(count) % lane_count).astype(np.uint8) for count in legal.shape))
    levels = np.zeros(legal.shape, np.uint8)
    for step in range(lane_count):
        lanes = (starts + step) % lane_count
        np.copyto(levels, lanes, where=(legal >> lanes) & 1 != 0)
    if old_lanes is not None:
        np.copyto(levels, old_lanes, where=(old_lanes < lane_count) & ((legal >> old_lanes) & 1 != 0))
    return levels
