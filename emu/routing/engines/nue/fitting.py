"""Rounds that fit the orders of the lanes to the paths, and the paths to the orders."""

from typing import NamedTuple

import numpy as np

from emu.fabric.tables import ByteArray
from emu.routing.analysis.topology import IntArray
from emu.routing.engines.nue.search import EscapeTree, stranded
from emu.routing.engines.nue.traffic import Traffic
from emu.routing.lanes.channels import Counts
from emu.routing.lanes.forest import Masks, forests, lanes_of
from emu.routing.lanes.orders import Sifter, open_turns, topological_ranks, up_down_ranks
from emu.routing.lanes.turns import Indices

NO_LANE = 0xFF

_MOST_STARTS = 4
_ROUNDS_PER_START = 3
_HEALING_ROUNDS = 4
_WEIGHT_OF_AN_OLD_PATH = 16

# Work is counted in turns that are looked at.
_WORK_FOR_ROUNDS = 50_000_000
_WORK_FOR_SIFTING = 10_000_000
_WORK_PER_STEP = 3_000
"""What numpy's fixed costs come to."""
_FEWEST_STEPS = 40
_STEPS_PER_CHANNEL = 3
_STEPS_WHEN_HEALING = 120


class Fit(NamedTuple):
    trees: IntArray
    open_turns: Masks


def fit_afresh(traffic: Traffic, wishes: IntArray, lane_count: int, *, keep: bool) -> Fit:
    """With `keep` the wished paths stay where they are legal. Without, they only say which turns are in demand."""
    channels, fits = traffic.channels, []
    step_work = lane_count * (channels.count * channels.width + _WORK_PER_STEP)
    steps = min(max(_WORK_FOR_SIFTING // step_work, _FEWEST_STEPS), _STEPS_PER_CHANNEL * channels.count)
    rounds = max(1, _WORK_FOR_ROUNDS // (steps * step_work + traffic.passes * traffic.work))
    # The fewer the lanes, the more it matters where the escape tree has its root.
    starts = max(1, min(_MOST_STARTS // lane_count, rounds // _ROUNDS_PER_START))
    central = np.argsort((channels.topology.hops @ traffic.senders)[channels.homes], kind="stable")
    for start in range(starts):
        escape = EscapeTree(channels, wishes[central[start * len(central) // (2 * starts)]])
        lanes, trees = _Lanes(traffic, wishes, [up_down_ranks(channels, escape.depths)], escape), None
        for number in range(1, min(rounds, _ROUNDS_PER_START) + 1):
            if number == _ROUNDS_PER_START:  # a result is in hand, so the last round may risk doing without
                lanes.escape = None
            opened = lanes.improve(lane_count, trees, steps)
            if not lanes.press_for_the_rest(opened):
                return Fit(traffic.nearest(opened, None, wishes), opened)
            if keep:
                trees = traffic.nearest(opened, lanes.escape, wishes)
            else:
                trees = traffic.balanced(opened, lanes.escape, wishes if trees is None else trees)
            if not stranded(channels, trees).any():
                fits.append(Fit(trees, opened))
    return min(fits, key=lambda fit: traffic.crowding(fit.trees))


def fit_around(traffic: Traffic, wishes: IntArray, old_lanes: ByteArray, lane_count: int) -> Fit | None:
    """Start from the orders that the paths still standing keep to. `old_lanes` has NO_LANE for the other paths.

    None if those lanes hold a credit loop, or if some switch stays stranded, since there is no escape tree.
    """
    channels, orders = traffic.channels, []
    for lane in range(1 + int(old_lanes.max(initial=0, where=old_lanes < lane_count))):
        demand = channels.no_demand()
        for hosts, forest in forests(channels, wishes):
            forest.add_demand(demand, (old_lanes[hosts] == lane) * channels.has_hosts.astype(np.int64))
        if (ranks := topological_ranks(channels.count, *channels.ends_of(np.flatnonzero(demand)))) is None:
            return None
        orders.append(ranks)
    lanes, trees = _Lanes(traffic, wishes, orders, None, old_lanes), None
    for _ in range(_HEALING_ROUNDS):
        opened = lanes.improve(
            lane_count, trees, min(channels.count, max(_FEWEST_STEPS, _STEPS_WHEN_HEALING // lane_count))
        )
        trees = traffic.nearest(opened, None, wishes)
        if not (left := stranded(channels, trees)).any():
            return Fit(trees, opened)
        lanes.weights[left] *= 8
    return None


class _Lanes:
    """The order of each lane, and the weight that each wished path has in choosing them."""

    def __init__(
        self,
        traffic: Traffic,
        wishes: IntArray,
        orders: list[Indices],
        escape: EscapeTree | None,
        old_lanes: ByteArray | None = None,
    ) -> None:
        self._traffic, self._wishes, self._orders = traffic, wishes, orders
        self.escape, self._old_lanes = escape, old_lanes
        self._channels, self._sifter = traffic.channels, Sifter(traffic.channels)
        self.weights = np.ones(wishes.shape, np.uint16)

    def improve(self, lane_count: int, trees: IntArray | None, steps: int) -> Masks:
        """Sift each lane for the paths that fit no other, both wished and laid. Lanes are added as they are needed."""
        channels, orders = self._channels, self._orders
        for lane in range(lane_count):
            elsewhere = open_turns(channels, orders) & ~np.uint16(1 << lane)
            demand, is_new = self._demand(lane, elsewhere, trees), lane == len(orders)
            if is_new:
                if not demand.any():
                    break
                hops = channels.topology.hops
                orders.append(up_down_ranks(channels, hops[lane * len(hops) // lane_count].astype(np.intp)))
            required = self.escape.members if self.escape and not lane else None
            gently = self._old_lanes is not None and not is_new
            orders[lane] = self._sifter.sift(orders[lane], demand, required, steps, gently=gently)
        return open_turns(channels, orders)

    def press_for_the_rest(self, opened: Masks) -> bool:
        """Give more weight to the wished paths that fit no lane, and say whether there are any."""
        left = (lanes_of(self._channels, self._wishes, opened) == 0) & self._channels.has_hosts
        self.weights += left
        return bool(left.any())

    def _demand(self, lane: int, elsewhere: Masks, trees: IntArray | None) -> Counts:
        channels, demand = self._channels, self._channels.no_demand()
        for hosts, forest in forests(channels, self._wishes):
            weights = self.weights[hosts] * (forest.lanes(elsewhere) == 0)
            if self._old_lanes is not None:
                weights[self._old_lanes[hosts] == lane] += _WEIGHT_OF_AN_OLD_PATH
            forest.add_demand(demand, weights * self._routes(hosts))
        for hosts, forest in forests(channels, trees) if trees is not None else ():
            forest.add_demand(demand, (forest.lanes(elsewhere) == 0) * self._routes(hosts))
        return demand

    def _routes(self, hosts: slice) -> Counts:
        """Paths of aggregation nodes carry no load, yet need their turns too."""
        return np.maximum(self._traffic.starting(hosts), self._channels.has_hosts)
