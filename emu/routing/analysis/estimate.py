"""A cheap estimate of how well some tables carry traffic, by which engines and `auto` choose between routings.

It depends on the cabling alone, not on LIDs, the order of discovery or the run's seed.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.randomness import Stream
from emu.fabric.tables import Tables
from emu.routing.analysis.sharing import shared
from emu.routing.analysis.topology import Topology

_Indices: TypeAlias = NDArray[np.intp]
Loads: TypeAlias = NDArray[np.float64]

_PORTS = 256
_ROUTES_AT_ONCE = 1 << 15
_FLOWS_SAMPLED = 1 << 16
_MOST_PERMUTATIONS = 400
_SHARE_UNIT = 1 << 24
_BANDWIDTH_MARGIN = 0.015
_BUSIEST_MARGIN = 0.2
"""The two margins are losses that count as equally bad. Neither is passed if that can be helped."""
_CLEARLY_WORSE = 0.6
"""In margins. Within them, bandwidth counts twice."""


class Estimate:
    """Of the traffic between compute hosts. A channel is `switch * 256 + port`."""

    def __init__(self, topology: Topology, tables: Tables) -> None:
        self.topology, self._ports = topology, tables.ports
        self._rows = np.array([tables.rows[switch.guid] for switch in topology.switches]) * tables.ports.shape[1]
        hosts = [(host.switch, host.lid) for host in topology.hosts if not host.node.is_aggregation_node]
        self._homes, self._lids = np.array(hosts, np.intp).reshape(-1, 2).T.copy()
        self._peers = topology.peers.astype(np.intp).ravel()

    @functools.cached_property
    def routes(self) -> Loads:
        """By [switch, port]."""
        senders = np.bincount(self._homes, minlength=len(self.topology))
        routes, count = np.zeros(len(self._peers), np.intp), len(self._lids)
        step = _ROUTES_AT_ONCE // max(1, count) + 1
        # Switches with equally many hosts go together, so that no weights need be carried along.
        for weight in sorted(set(senders.tolist()) - {0}):
            sources = np.flatnonzero(senders == weight)
            for some in np.split(sources, range(step, len(sources), step)):
                for _, channels in self._hops(some.repeat(count), np.tile(self._lids, len(some))):
                    np.add.at(routes, channels, weight)
        return routes.reshape(-1, _PORTS).astype(np.float64)

    @functools.cached_property
    def loads(self) -> Loads:
        """The routes, each counting for more on a slower cable."""
        return self.routes if self.topology.capacities is None else self.routes / self.topology.capacities

    @property
    def busiest(self) -> float:
        return float(self.loads.max())

    @functools.cached_property
    def bandwidth(self) -> float:
        """The mean share of full speed that a flow gets in a random permutation."""
        if (count := len(self._lids)) < 2:
            return 1.0
        samples, capacities = min(_MOST_PERMUTATIONS, _FLOWS_SAMPLED // count + 1), self.topology.capacities
        numbers = np.cumsum(self._peers >= 0)  # of the channels, without gaps
        starts = np.arange(samples).repeat(count) * (numbers[-1] + 1)
        hops = list(self._hops(np.tile(self._homes, samples), self._lids.take(_permutations(count, samples))))
        cells = [starts.take(flows) + numbers.take(channels) for flows, channels in hops]
        crossing, slowdown = np.bincount(np.concatenate([starts[:0], *cells])), np.ones(len(starts))
        for (flows, channels), crossed in zip(hops, cells, strict=True):
            met = crossing.take(crossed) / (1 if capacities is None else capacities.take(channels))
            slowdown[flows] = np.maximum(slowdown.take(flows), met)
        # Whole numbers add up to the same in any order.
        return int((_SHARE_UNIT / slowdown).astype(np.int64).sum()) / (_SHARE_UNIT * len(starts))

    def _hops(self, switches: _Indices, lids: _Indices) -> Iterator[tuple[_Indices, _Indices]]:
        """For each hop in turn, the flows that are still on their way and the channels that they take."""
        flows = np.arange(len(switches))
        for _ in range(len(self.topology)):
            channels = switches * _PORTS + self._ports.take(self._rows.take(switches) + lids)
            switches = self._peers.take(channels)
            if switches.min() < 0:
                if not len(moving := np.flatnonzero(switches >= 0)):
                    return
                flows, switches, lids, channels = (each.take(moving) for each in (flows, switches, lids, channels))
            yield flows, channels

    def __str__(self) -> str:
        return f"{self.bandwidth:.3f} and {round(self.busiest):,}"


@functools.lru_cache(maxsize=1)
def _permutations(count: int, samples: int) -> _Indices:
    keys = np.frombuffer(
        Stream(0, "estimate").bits(32 * count * samples).to_bytes(4 * count * samples, "little"), "<u4"
    )
    # With its own index in the low bits no key equals another, so every sort gives the same order.
    return np.argsort(keys.reshape(samples, count).astype(np.int64) * count + np.arange(count)).ravel()


def estimate(topology: Topology, tables: Tables) -> Estimate:
    return shared(tables.ports, ("estimate", id(topology)), lambda: Estimate(topology, tables))


def best_of(estimates: Sequence[Estimate]) -> int:
    """Bandwidth counts most, but not at any cost to the busiest link. The earlier wins unless clearly worse."""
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
