"""A cheap estimate of how well some tables carry traffic, by which engines and `auto` choose between routings.

It depends on the cabling alone, not on LIDs, the order of discovery or the run's seed.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.randomness import Stream
from emu.fabric.tables import Tables
from emu.routing.paths import count_routes, follow
from emu.routing.topology import Counts, Indices, Topology, shared

Loads: TypeAlias = NDArray[np.float64]

_FLOWS_SAMPLED = 1 << 16
"""About this many flows are sampled, in at most _MOST_PERMUTATIONS random permutations."""
_MOST_PERMUTATIONS = 400
_SHARE_UNIT = 1 << 24
"""Shares of full speed are summed as whole multiples of one over this."""
_BANDWIDTH_MARGIN = 0.015
"""Routings whose bandwidth is within this share of the best are about as good."""
_BUSIEST_MARGIN = 0.2
"""The like share for the load on the busiest link."""
_CLEARLY_WORSE = 0.6
"""A later routing beats an earlier one only if its score in `best_of` is lower by more than this."""


class Estimate:
    """The load that traffic between all compute hosts puts on the channels, and the bandwidth that it gets."""

    def __init__(self, topology: Topology, tables: Tables) -> None:
        self.topology = topology
        self._ports = tables.ports if tables.rows == topology.index else tables.ports[topology.rows_in(tables)]
        self._homes = topology.homes[topology.is_compute_host]
        self._lids = topology.host_lids[topology.is_compute_host]

    @functools.cached_property
    def routes(self) -> Counts:
        """The routes on each channel."""
        return count_routes(self.topology, self._ports, self.topology.compute_counts, self._lids)

    @functools.cached_property
    def loads(self) -> Loads:
        """The routes on each channel, each counting for more on a slower one."""
        return self.routes / (1 if self.topology.capacities is None else self.topology.capacities)

    @property
    def busiest(self) -> float:
        return float(self.loads.max())

    @functools.cached_property
    def bandwidth(self) -> float:
        """The mean share of full speed that a flow gets in a random permutation, if its worst channel sets its pace."""
        if (count := len(self._lids)) < 2:
            return 1.0
        samples = min(_MOST_PERMUTATIONS, _FLOWS_SAMPLED // count + 1)
        capacities = self.topology.capacities
        goals = self._lids.take(_permutations(count, samples))
        hops = list(follow(self.topology, self._ports, np.tile(self._homes, samples), goals))
        # Each permutation has its own copy of the channels.
        offsets = np.arange(samples).repeat(count) * self.topology.channel_count
        cells = [offsets.take(flows) + channels for flows, channels in hops]
        crossing = np.bincount(np.concatenate([offsets[:0], *cells]))
        slowdown = np.ones(len(offsets))
        for (flows, channels), crossed in zip(hops, cells, strict=True):
            met = crossing.take(crossed) / (1 if capacities is None else capacities.take(channels))
            slowdown[flows] = np.maximum(slowdown.take(flows), met)
        # Whole numbers add up to the same on every machine.
        return int((_SHARE_UNIT / slowdown).astype(np.int64).sum()) / (_SHARE_UNIT * len(offsets))

    def __str__(self) -> str:
        return f"{self.bandwidth:.3f} and {round(self.busiest):,}"


@functools.lru_cache(maxsize=1)
def _permutations(count: int, samples: int) -> Indices:
    keys = np.frombuffer(
        Stream(0, "estimate").bits(32 * count * samples).to_bytes(4 * count * samples, "little"), "<u4"
    )
    # With its own index in the low bits no key equals another, so every sort gives the same order.
    return np.argsort(keys.reshape(samples, count).astype(np.int64) * count + np.arange(count)).ravel()


def estimate(topology: Topology, tables: Tables) -> Estimate:
    return shared(tables.ports, ("estimate", id(topology)), lambda: Estimate(topology, tables))


def best_of(estimates: Sequence[Estimate]) -> int:
    """The index of the best estimate, with a preference for earlier ones.

    Each estimate falls short of the best bandwidth, and of the lightest busiest link, by some number of margins. Those
    within one margin on both counts compete, or else those that come nearest. The score is the sum of the two
    shortfalls, with bandwidth counting twice, and the first estimate that is not clearly worse than the lowest score
    wins.
    """
    most, least = max(each.bandwidth for each in estimates), max(1.0, min(each.busiest for each in estimates))
    shortfalls = [
        ((1 - each.bandwidth / most) / _BANDWIDTH_MARGIN, (each.busiest / least - 1) / _BUSIEST_MARGIN)
        for each in estimates
    ]
    bound = max(1.0, min(map(max, shortfalls)))
    within = {at: 2 * lost + crowded for at, (lost, crowded) in enumerate(shortfalls) if max(lost, crowded) <= bound}
    return next(at for at, total in within.items() if total <= min(within.values()) + _CLEARLY_WORSE)


def figures(estimates: Mapping[str, Estimate]) -> str:
    each = ", ".join(f"{figure} for {name}" for name, figure in estimates.items())
    return f"The estimated bandwidth and busiest link are {each}"
