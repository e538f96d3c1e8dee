"""Rounds that fit the orders of the lanes to the paths, and the paths to the orders."""

import functools
from typing import NamedTuple

import numpy as np

from emu.fabric.tables import ByteArray
from emu.routing.analysis.topology import IntArray
from emu.routing.engines.nue.layering import Layering
from emu.routing.engines.nue.search import EscapeTree, stranded
from emu.routing.engines.nue.traffic import Traffic
from emu.routing.lanes.forest import Masks, forests
from emu.routing.lanes.orders import Sifter, topological_ranks, up_down_ranks

_MOST_ROOTS = 12
_MOST_ROUNDS = 3
_HEALING_ROUNDS = 4
_FEWEST_STEPS = 40
_STEPS_PER_CHANNEL = 3
_STEPS_WHEN_HEALING = 120
_TRIAL_SHARE = 4
"""A root is tried with this many times fewer steps than a full round has."""

# Work is counted in turns that are looked at.
_WORK_FOR_ROOTS = 30_000_000
_WORK_FOR_ROUNDS = 35_000_000
_WORK_FOR_SIFTING = 10_000_000


class Fit(NamedTuple):
    trees: IntArray
    open_turns: Masks


class _Attempt:
    """The rounds from one escape tree."""

    def __init__(self, traffic: Traffic, sifter: Sifter, wishes: IntArray, root: int, *, keep: bool) -> None:
        self._traffic, self._wishes, self._keep = traffic, wishes, keep
        self._escape = EscapeTree(traffic.channels, wishes[root])
        orders = [up_down_ranks(traffic.channels, self._escape.depths)]
        self._layering = Layering(sifter, wishes, traffic.starting, orders)
        self.best: Fit | None = None
        self.crowding, self.is_perfect = 0, False

    def run_round(self, lane_count: int, steps: int, *, with_escape: bool = True) -> None:
        traffic, laid = self._traffic, self.best.trees if self.best else None
        escape = self._escape if with_escape else None
        opened = self._layering.improve(lane_count, steps, laid, escape.members if escape else None)
        self.is_perfect = not self._layering.press_for_the_rest(opened)
        if self._keep or self.is_perfect:
            trees = traffic.nearest(opened, escape, self._wishes)
        else:
            trees = traffic.balanced(opened, escape, self._wishes if laid is None else laid)
        if not stranded(traffic.channels, trees).any():
            crowding = traffic.crowding(trees)
            if self.best is None or self.is_perfect or crowding < self.crowding:
                self.best, self.crowding = Fit(trees, opened), crowding


def fit_afresh(traffic: Traffic, wishes: IntArray, lane_count: int, *, keep: bool) -> Fit:
    """With `keep` the wished paths stay where they are legal. Without, they only say which turns are in demand."""
    channels, sifter = traffic.channels, Sifter(traffic.channels)
    step_work, search_work = lane_count * sifter.step_work, traffic.passes * traffic.work
    steps = min(max(_WORK_FOR_SIFTING // step_work, _FEWEST_STEPS), _STEPS_PER_CHANNEL * channels.count)
    trial_steps = max(steps // _TRIAL_SHARE, min(steps, _FEWEST_STEPS))
    # The fewer the lanes, the more it matters where the escape tree has its root.
    root_count = min(_MOST_ROOTS // lane_count**2, _WORK_FOR_ROOTS // (trial_steps * step_work + search_work))
    attempt = functools.partial(_Attempt, traffic, sifter, wishes, keep=keep)
    best = None
    for root in _roots(traffic, max(1, root_count)):
        trial = attempt(root)
        trial.run_round(lane_count, trial_steps)
        if best is None or trial.is_perfect or trial.crowding < best.crowding:
            best = trial
        if best.is_perfect:
            break
    assert best is not None
    for number in range(1, 1 + min(_MOST_ROUNDS, _WORK_FOR_ROUNDS // (steps * step_work + search_work))):
        if not best.is_perfect:  # With a result in hand, the last round may risk doing without the escape tree.
            best.run_round(lane_count, steps, with_escape=number < _MOST_ROUNDS)
    assert best.best is not None
    return best.best


def _roots(traffic: Traffic, most: int) -> list[int]:
    """Hosts on different switches, spread over the more central half."""
    switches, hosts = np.unique(traffic.channels.homes, return_index=True)
    central = hosts[np.argsort((traffic.channels.topology.hops @ traffic.senders)[switches], kind="stable")]
    among = max(len(central) // 2, min(most, len(central)))
    return list(dict.fromkeys(int(central[number * among // most]) for number in range(most)))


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
    layering, trees = Layering(Sifter(channels), wishes, traffic.starting, orders, old_lanes), None
    steps = min(channels.count, max(_FEWEST_STEPS, _STEPS_WHEN_HEALING // lane_count))
    for _ in range(_HEALING_ROUNDS):
        opened = layering.improve(lane_count, steps, trees)
        trees = traffic.nearest(opened, None, wishes)
        if not (left := stranded(channels, trees)).any():
            return Fit(trees, opened)
        layering.weights[left] *= 8
    return None
