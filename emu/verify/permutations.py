"""How well the routes carry traffic patterns in which each compute port sends one flow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emu.base.errors import UsageError
from emu.base.randomness import Stream
from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.verify.choices import Choices
from emu.verify.forwarding import batches
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Amounts, Flags, Indices, Wiring

DEFAULT_SAMPLES = 200


class Bandwidth(NamedTuple):
    """Averaged over random permutations of the compute ports. A flow that does not arrive gets nothing."""

    share: float
    """A flow's share of a link, whatever the links' rates: one over the most flows on any channel of its path."""
    total_gbps: float
    """The sum over the flows. A flow gets its equal share of its tightest channel, up to its slower host's rate."""


def permutation_bandwidth(fabric: Fabric, tables: Tables, *, samples: int = DEFAULT_SAMPLES, seed: int = 0) -> float:
    """The share of a link's bandwidth that a flow gets, averaged over random permutations of the compute ports.

    A flow gets one over the most flows on any channel of its path, and nothing if it does not reach the last switch.
    Where switches adapt, a flow is spread evenly over the choices, and counts by its part on each channel.
    """
    return measure_bandwidth(fabric, tables, samples=samples, seed=seed).share


def measure_bandwidth(fabric: Fabric, tables: Tables, *, samples: int = DEFAULT_SAMPLES, seed: int = 0) -> Bandwidth:
    if samples < 1:
        raise UsageError(f"samples must be 1 or more, not {samples}")
    wiring = Wiring(fabric, tables.inactive)
    ports = np.flatnonzero(wiring.compute & (wiring.home != NOWHERE))
    if not len(ports):
        return Bandwidth(1.0, int(wiring.host_rates[wiring.compute].sum()) / 1e3)  # hosts that are cabled to each other
    # In GUID order, so that the order of the file has no say in the sample.
    ports = ports[np.array(wiring.host_guids, np.uint64)[ports].argsort(kind="stable")]
    patterns = _Patterns(wiring, tables)
    stream = Stream(seed, "permutation bandwidth")
    shares: list[float] = []
    total_kbps = 0
    for batch in batches(samples, patterns.size):
        orders = [_permutation(stream, len(ports)) for _ in range(samples)[batch]]
        pattern = np.arange(len(orders)).repeat(len(ports))
        source, destination = np.tile(ports, len(orders)), ports[np.concatenate(orders)]
        sharing, kbps, arrived = patterns.follow(pattern, source, destination)
        sharings, counts = np.unique(sharing[arrived], return_counts=True)
        shares += (counts / sharings).tolist()
        total_kbps += int(kbps[arrived].sum())
    return Bandwidth(math.fsum(shares) / (samples * len(ports)), total_kbps / (samples * 1e6))


def shift_congestion(fabric: Fabric, tables: Tables, host_order: Sequence[int | None]) -> int:
    """The most flows on one channel when each port in `host_order` sends to the one n places on, for any n.

    The order holds port GUIDs, and None for a place that no host takes.
    """
    wiring = Wiring(fabric, tables.inactive)
    numbers: dict[int | None, int] = {
        guid: at for at, guid in enumerate(wiring.host_guids) if wiring.home[at] != NOWHERE
    }
    order = np.array([numbers.get(guid, NOWHERE) for guid in host_order], np.intp)
    places = np.flatnonzero(order != NOWHERE)
    patterns = _Patterns(wiring, tables)
    worst = 0
    for batch in batches(len(order) - 1, patterns.size):
        destinations = order.take(np.arange(1, len(order))[batch, None] + places, mode="wrap")
        pattern, source = np.nonzero(destinations != NOWHERE)
        senders, receivers = order[places][source], destinations[pattern, source]
        sharing = patterns.follow(pattern, senders, receivers).sharing[wiring.home[senders] != wiring.home[receivers]]
        worst = max(worst, math.ceil(sharing.max(initial=0)))
    return worst


def _permutation(stream: Stream, count: int) -> Indices:
    keys = np.frombuffer(stream.bits(64 * count).to_bytes(8 * count, "little"), "<u8")
    # With its own index in the low 20 bits no key equals another, so every sort gives the same order.
    return np.argsort(keys >> np.uint64(20) << np.uint64(20) | np.arange(count, dtype=np.uint64))


class _Shares(NamedTuple):
    """What each flow of some patterns gets."""

    sharing: Amounts
    """The most flows of its pattern on one of its channels, and at least 1."""
    kbps: Indices
    arrived: Flags
    """Whether all of the flow reaches the destination's switch."""


class _Patterns:
    """Follows many patterns at once. Flows share a channel only with those of their own pattern."""

    def __init__(self, wiring: Wiring, tables: Tables) -> None:
        self._wiring = wiring
        self._tables = tables
        self._lids = wiring.host_targets(tables.lids).lid
        self._choices = Choices(wiring, tables)
        self.size = len(wiring.hosts) * (wiring.switch_count if tables.groups else 1)
        """The array elements that one pattern takes."""

    def follow(self, pattern: Indices, source: Indices, destination: Indices) -> _Shares:
        """Each argument is an array by flow: the number of its pattern, and its two hosts."""
        wiring = self._wiring
        tables = self._tables
        lids = self._lids.take(destination)
        levels = np.zeros(len(source), np.uint8)
        if tables.groups is not None and tables.service_levels is not None:
            levels[:] = [tables.level(wiring.host_guids[host], lid) for host, lid in zip(source, lids, strict=True)]
        start, goal = wiring.home.take(source), wiring.home.take(destination)
        leaving = np.flatnonzero(start != goal)
        landed = (start == goal).astype(np.float64)
        load = np.zeros((int(pattern.max(initial=0)) + 1) * wiring.channel_count)
        crossings = []
        for hop, amount in self._choices.spread(lids, levels, leaving, start.take(leaving), np.ones(len(leaving))):
            channel = wiring.slot_channel.take(hop.slot)
            moving = channel != NOWHERE
            has_landed = ~moving & (hop.slot // SLOTS_PER_SWITCH == goal.take(hop.flow))
            landed += np.bincount(hop.flow, amount * has_landed, len(landed))
            flow, channel = hop.flow[moving], channel[moving]
            cells = pattern.take(flow) * wiring.channel_count + channel
            np.add.at(load, cells, amount[moving])
            crossings.append((flow, channel, cells))
        sharing = np.ones(len(source))
        kbps = 1000 * np.minimum(wiring.host_rates.take(source), wiring.host_rates.take(destination))
        for flow, channel, cells in crossings:
            sharers = load.take(cells).round(9)  # so that the fractions of a split flow add up to exactly 1
            np.maximum.at(sharing, flow, sharers)
            np.minimum.at(kbps, flow, (1000 * wiring.channel_rates.take(channel) / sharers).astype(np.intp))
        return _Shares(sharing, kbps, landed.round(9) == 1)
