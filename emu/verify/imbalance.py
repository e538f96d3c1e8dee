"""Whether the routes crowd some link far more than the cabling calls for.

The yardstick is the busiest link if every pair's traffic were split over all its shortest paths, in proportion to their
rates. That takes about as long as the check itself, so it is worked out only if a cheap lower bound leaves doubt.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.fabric.model import End
from emu.verify.shortest_paths import shortest_paths
from emu.verify.wiring import NOWHERE, Indices, Wiring

_Loads: TypeAlias = NDArray[np.float64]

_FAR_ABOVE = 2.4
_ABOVE = 1.5
_MANY_IDLE = 0.25
_MOST_WORK = 200_000_000
"""In switches with hosts, times channels."""


class Imbalance(NamedTuple):
    sender: End
    routes: int
    factor: float
    """Its load over the yardstick's."""
    idle_cables: int
    """Those that carry no route, though they lie on shortest paths."""
    cables: int


def find_imbalance(wiring: Wiring, routes: Indices) -> Imbalance | None:
    """`routes` is by channel, for tables that deliver every pair."""
    if not routes.any():
        return None
    hosts = np.bincount(wiring.home[wiring.compute & (wiring.home != NOWHERE)], minlength=wiring.switch_count)
    capacities = wiring.channel_rates / np.sort(wiring.channel_rates)[wiring.channel_count // 2]
    loads = routes / capacities
    idle = (routes == 0) & (routes[wiring.channel_back] == 0)

    def is_far_above(yardstick: float, idle_share: float) -> bool:
        # A link with as many routes as there are hosts carries one flow of a permutation, which is no crowd.
        factor = loads.max() / max(yardstick, hosts.sum())
        return bool(factor > (_ABOVE if idle_share >= _MANY_IDLE else _FAR_ABOVE))

    if not is_far_above(0, idle.mean()) or not is_far_above(_least(wiring, hosts, routes, capacities), idle.mean()):
        return None
    if np.count_nonzero(hosts) * wiring.channel_count > _MOST_WORK:
        return None
    even = _even_routes(wiring, hosts) / capacities
    idle &= (even > 0) & (capacities >= 1)
    if not is_far_above(even.max(), idle.sum() / np.count_nonzero(even)):
        return None
    busiest = int(loads.argmax())
    factor = float(loads[busiest] / max(even.max(), hosts.sum()))
    return Imbalance(wiring.channel_end(busiest), int(routes[busiest]), factor, int(idle.sum()) // 2, len(idle) // 2)


def _least(wiring: Wiring, hosts: Indices, routes: Indices, capacities: _Loads) -> float:
    """The most that any tier's links carry on average, or any switch's links for its own hosts."""
    heights, senders = wiring.heights, wiring.channel_switch
    tiers = 2 * heights[senders] + heights[wiring.channel_peer] + 1
    by_tier = np.bincount(tiers, routes)[tiers] / np.bincount(tiers, capacities)[tiers]
    by_switch = (hosts * (hosts.sum() - hosts))[senders] / np.bincount(senders, capacities)[senders]
    return float(max(by_tier.max(), by_switch.max()))


def _even_routes(wiring: Wiring, hosts: Indices) -> _Loads:
    even = np.zeros(wiring.channel_count)
    for paths in shortest_paths(wiring, np.flatnonzero(hosts)):
        even += paths.loads(np.outer(hosts[paths.goals], hosts), hosts[paths.goals]).traffic
    return even
