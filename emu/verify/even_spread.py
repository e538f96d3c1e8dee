"""Traffic that is spread over all shortest paths, each in proportion to the product of its cables' rates.

This is what the cabling offers, whatever the tables say. The loads are the betweenness of the channels, as Brandes
computes it: one pass outward from a destination counts the paths, and one pass inward adds up the traffic.

Twins are switches with the same cables to the same neighbours and the same hosts, as the leaves of a pod are. Swapping
two changes nothing, so each set of twins is one vertex, and all the channels from one vertex to another are one arc.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from emu.fabric.model import End
from emu.fabric.tables import ByteArray
from emu.verify.forwarding import batches
from emu.verify.paths import MAX_PATH_HOPS
from emu.verify.wiring import NOWHERE, Amounts, Indices, Wiring, distinct, ragged

_SEARCHES_AT_ONCE = 512
_MOST_STEPS_KEPT = 4_000_000
"""If destinations times arcs is more than this, the paths are worked out anew for each pass, to save memory."""

_FAR_ABOVE = 2.4
"""A link is crowded if its load is more than this many times that of the busiest link under an even spread."""
_ABOVE = 1.5
"""The factor that replaces `_FAR_ABOVE` if at least the share `_MANY_IDLE` of the cables carries nothing."""
_MANY_IDLE = 0.25
_MOST_WORK = 200_000_000
"""If switches with hosts times channels is more than this, an even spread takes too long, and none is compared."""


def distances(tails: Indices, heads: Indices, vertex_count: int, origins: Indices, others: Indices) -> ByteArray:
    """The fewest edges from each of `origins` to each of `others`, in a graph whose edges all go both ways.

    A distance beyond MAX_PATH_HOPS is given as MAX_PATH_HOPS + 1.
    """
    tails, heads = np.divmod(distinct(tails * vertex_count + heads), max(1, vertex_count))
    cabled, starts = np.unique(tails, return_index=True)
    result = np.zeros((len(origins), len(others)), np.uint8)
    for first in range(0, len(origins), _SEARCHES_AT_ONCE):
        some = origins[first : first + _SEARCHES_AT_ONCE]
        found = result[first : first + _SEARCHES_AT_ONCE].T
        # One breadth-first search runs in each bit.
        bits = np.zeros((vertex_count, -(-len(some) // 64) * 64), bool)
        bits[some, np.arange(len(some))] = True
        reached = np.packbits(bits, axis=1).view(np.uint64)
        for _ in range(MAX_PATH_HOPS + 1):
            missing = np.unpackbits(~reached[others].view(np.uint8), axis=1, count=len(some))
            if not missing.any():
                break
            found += missing
            if len(heads):
                reached[cabled] |= np.bitwise_or.reduceat(reached.take(heads, axis=0), starts)
    return result


class _Steps(NamedTuple):
    """The steps that start equally far from their destinations. A step is an arc between two cells of `_Paths`."""

    tail: Indices
    head: Indices
    arc: Indices
    part: Amounts
    """For each step, the share of the traffic in its tail cell that takes it."""
    receivers: Indices
    """By destination vertex: how many of its compute ports can be reached through one channel of a step."""


class _Paths(NamedTuple):
    """The shortest paths to a batch of destinations.

    Each destination has a row of cells, with one for each vertex. The cell of the destination's own vertex stands for
    just one of its switches, and an extra, last cell for that switch's twins, which are two hops away.
    """

    goals: Indices
    offered: Amounts
    """The traffic that starts in each cell."""
    by_distance: list[_Steps]
    """The steps that start nearest to the destinations come first, and those from their twins last."""


class EvenSpread:
    def __init__(self, wiring: Wiring, traits: Indices, demand: Callable[[Indices], Amounts | Indices]) -> None:
        """`demand` is given some destination switches, and returns the traffic by [destination, sending switch].

        `traits` has a row for each switch. Two switches may have equal rows only if their demands are alike.
        """
        self._wiring = wiring
        self._demand = demand
        self._vertex_of = vertex_of = _twins(wiring, traits)
        _, self._first_twin, self._twin_count = np.unique(vertex_of, return_index=True, return_counts=True)
        self._last_twin = vertex_of.argsort(kind="stable")[self._twin_count.cumsum() - 1]
        count = len(self._first_twin)
        ends = vertex_of[wiring.channel_switch] * count + vertex_of[wiring.channel_peer]
        arcs, self._channel_of, self._arc_of = np.unique(ends, return_index=True, return_inverse=True)
        self._tails, self._heads = np.divmod(arcs, count)
        self._arc_rates = np.bincount(self._arc_of, wiring.channel_rates)
        self._weights = self._arc_rates / self._twin_count[self._tails] / wiring.channel_rates.max(initial=1)
        self._ports = wiring.compute_ports[self._first_twin]
        self._goals = np.flatnonzero(self._ports)
        self._kept = list(self._find_paths()) if len(self._goals) * len(arcs) <= _MOST_STEPS_KEPT else None

    def loads(self) -> tuple[Amounts, Amounts]:
        """For each channel: its traffic, and the number of compute ports that it carries traffic to."""
        traffic, receivers = np.zeros((2, len(self._tails)))
        for paths in self._paths():
            flows = paths.offered.flatten()
            for steps in reversed(paths.by_distance):
                served = (flows.reshape(paths.offered.shape) > 0) * steps.receivers[:, None].astype(np.float64)
                np.add.at(receivers, steps.arc, served.take(steps.tail))
                crossing = flows.take(steps.tail) * steps.part
                np.add.at(traffic, steps.arc, crossing)
                np.add.at(flows, steps.head, crossing)
        return (traffic / self._arc_rates).take(self._arc_of) * self._wiring.channel_rates, receivers.take(self._arc_of)

    def arriving(self, passing: Amounts) -> float:
        """The traffic that arrives if each channel lets the share `passing` through. An arc's channels must agree.

        Of the traffic that takes a channel, the share that arrives is the lesser of the channel's share and the share
        that arrives from the next switch.
        """
        passing = passing.take(self._channel_of)
        total = 0.0
        for paths in self._paths():
            shares = self._at_goals(paths.goals)
            for tail, head, arc, part, _ in paths.by_distance:
                np.add.at(shares, tail, part * np.minimum(passing.take(arc), shares.take(head)))
            total += float((paths.offered.ravel() * shares).sum())
        return total

    def _paths(self) -> Iterable[_Paths]:
        return self._find_paths() if self._kept is None else self._kept

    def _find_paths(self) -> Iterator[_Paths]:
        count = len(self._first_twin)
        hops = distances(self._tails, self._heads, count, self._goals, np.arange(count))
        for batch in batches(len(self._goals), len(self._tails)):
            goals = self._goals[batch]
            path_counts = self._at_goals(goals)
            by_distance = []
            for tail, head, arc, twins_served in self._steps(goals, hops[batch]):
                part = path_counts.take(head)
                part *= self._weights.take(arc)
                np.add.at(path_counts, tail, part)
                part /= path_counts.take(tail)
                by_distance.append(_Steps(tail, head, arc, part, twins_served * self._ports[goals]))
            yield _Paths(goals, self._offered(goals), by_distance)

    def _steps(self, goals: Indices, hops: ByteArray) -> Iterator[tuple[Indices, Indices, Indices, Indices | int]]:
        """The tails, heads and arcs of each `_Steps`, and how many of a destination's twins one channel leads to."""
        tails, heads = self._tails, self._heads
        twin_count = self._twin_count[goals]
        first_cells = np.arange(len(goals)) * (hops.shape[1] + 1)
        first_arcs = np.arange(len(goals) + 1) * len(tails)
        lengths = hops.take(tails, axis=1)
        lengths *= hops.take(heads, axis=1) < lengths
        for length in range(1, int(lengths.max(initial=0)) + 1):
            arc = np.flatnonzero(lengths == length)
            counts = np.diff(arc.searchsorted(first_arcs))
            arc -= first_arcs[:-1].repeat(counts)
            row = first_cells.repeat(counts)
            yield row + tails.take(arc), row + heads.take(arc), arc, 1 if length == 1 else twin_count
        starts = tails.searchsorted(goals)
        goal, arc = ragged(starts, tails.searchsorted(goals, "right") - starts)
        leaves = heads[arc] != tails[arc]
        row, arc = first_cells[goal[leaves]], arc[leaves]
        yield row + hops.shape[1], row + heads[arc], arc, twin_count - 1

    def _at_goals(self, goals: Indices) -> Amounts:
        """By cell: 1 at the destinations, and 0 elsewhere."""
        cells = np.zeros((len(goals), len(self._first_twin) + 1))
        cells[np.arange(len(goals)), goals] = 1
        return cells.ravel()

    def _offered(self, goals: Indices) -> Amounts:
        rows = np.arange(len(goals))
        demand = self._demand(self._first_twin[goals]) * self._twin_count[goals, None].astype(np.float64)
        from_twins = demand[rows, self._last_twin[goals]] * (self._twin_count[goals] - 1)
        offered = np.column_stack([demand[:, self._first_twin] * self._twin_count, from_twins])
        offered[rows, goals] = demand[rows, self._first_twin[goals]]
        return offered


def _twins(wiring: Wiring, traits: Indices) -> Indices:
    """A number for each switch, from 0, which is the same for twins."""
    peers = np.where(wiring.channel_peer == wiring.channel_switch, NOWHERE, wiring.channel_peer)
    cables = np.stack([peers, wiring.channel_rates], axis=1)
    cables = cables[np.lexsort((wiring.channel_rates, peers, wiring.channel_switch))]
    starts = wiring.first_channels.tolist()
    numbers: dict[tuple[bytes, bytes], int] = {}
    keys = ((own.tobytes(), cables[starts[at] : starts[at + 1]].tobytes()) for at, own in enumerate(traits))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)


class Imbalance(NamedTuple):
    """A link that the tables crowd far more than the cabling calls for."""

    sender: End
    routes: int
    factor: float
    """Its load, over that of the busiest link under an even spread."""
    idle_cables: int
    """The cables that carry no route, though they lie on shortest paths."""
    cables: int


def find_imbalance(wiring: Wiring, routes: Indices) -> Imbalance | None:
    """Compare the routes on each channel with an even spread. The tables must deliver every pair.

    The spread takes about as long as the check itself, so it is worked out only if a cheap lower bound leaves doubt.
    """
    if not routes.any():
        return None
    hosts = wiring.compute_ports
    median_rate = np.sort(wiring.channel_rates)[wiring.channel_count // 2]
    capacities = wiring.channel_rates / median_rate
    loads = routes / capacities
    idle = (routes == 0) & (routes[wiring.channel_back] == 0)

    def factor_over(yardstick: float) -> float:
        # A link with as many routes as there are hosts averages one flow of a permutation, so it is not crowded.
        return float(loads.max() / max(yardstick, hosts.sum()))

    def is_crowded(yardstick: float, idle_share: float) -> bool:
        return factor_over(yardstick) > (_ABOVE if idle_share >= _MANY_IDLE else _FAR_ABOVE)

    if not is_crowded(0, idle.mean()) or not is_crowded(_lower_bound(wiring, routes, capacities), idle.mean()):
        return None
    if np.count_nonzero(hosts) * wiring.channel_count > _MOST_WORK:
        return None
    even = even_routes(wiring) / capacities
    idle &= (even > 0) & (capacities >= 1)
    if not is_crowded(even.max(), idle.sum() / np.count_nonzero(even)):
        return None
    busiest = int(loads.argmax())
    sender = wiring.channel_end(busiest)
    return Imbalance(sender, int(routes[busiest]), factor_over(even.max()), int(idle.sum()) // 2, len(idle) // 2)


def even_routes(wiring: Wiring) -> Amounts:
    """The routes between compute ports on each channel, if each were split over all its shortest paths."""
    hosts = wiring.compute_ports
    return EvenSpread(wiring, hosts[:, None], lambda goals: np.outer(hosts[goals], hosts)).loads()[0]


def _lower_bound(wiring: Wiring, routes: Indices, capacities: Amounts) -> float:
    """A cheap lower bound on the busiest load of an even spread.

    It is the highest mean load of any tier's channels, or of any switch's channels from the routes of its own hosts.
    """
    hosts = wiring.compute_ports
    senders = wiring.channel_switch
    # A tier is a pair of heights. They differ by at most 1, so each pair gets a number of its own.
    tiers = 2 * wiring.heights[senders] + wiring.heights[wiring.channel_peer] + 1
    by_tier = np.bincount(tiers, routes)[tiers] / np.bincount(tiers, capacities)[tiers]
    by_switch = (hosts * (hosts.sum() - hosts))[senders] / np.bincount(senders, capacities)[senders]
    return float(max(by_tier.max(), by_switch.max()))
