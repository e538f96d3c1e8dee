"""How well the routes carry traffic patterns in which each compute port sends one flow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.base.errors import UsageError
from emu.base.randomness import Stream
from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.verify.forwarding import TableView, batches
from emu.verify.outcome import MAX_PATH_HOPS
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Flags, Indices, Wiring

DEFAULT_SAMPLES = 200


class Bandwidth(NamedTuple):
    """Averaged over random permutations of the compute ports. A flow that does not arrive gets nothing."""

    share: float
    """Of a link, for one flow, whatever the links' rates: one over the most flows on any channel of its path."""
    total_gbps: float
    """For all flows together. Each gets the least of its hosts' rates and of its equal parts of its channels' rates."""


def permutation_bandwidth(fabric: Fabric, tables: Tables, *, samples: int = DEFAULT_SAMPLES, seed: int = 0) -> float:
    """The share of a link's bandwidth that a flow gets, averaged over random permutations of the compute ports.

    A flow gets one over the most flows on any channel of its path, and nothing if it does not reach the last switch.
    """
    return measure_bandwidth(fabric, tables, samples=samples, seed=seed).share


def measure_bandwidth(fabric: Fabric, tables: Tables, *, samples: int = DEFAULT_SAMPLES, seed: int = 0) -> Bandwidth:
    if samples < 1:
        raise UsageError(f"samples must be 1 or more, not {samples}")
    return bandwidth_over(Wiring(fabric), tables, samples, seed)


def bandwidth_over(wiring: Wiring, tables: Tables, samples: int, seed: int = 0) -> Bandwidth:
    ports = np.flatnonzero(wiring.compute & (wiring.home != NOWHERE))
    if not len(ports):
        return Bandwidth(1.0, int(wiring.host_rates[wiring.compute].sum()) / 1e3)  # hosts that are cabled to each other
    # In GUID order, so that the order of the file has no say in the sample.
    ports = ports[np.array(wiring.host_guids, np.uint64)[ports].argsort(kind="stable")]
    patterns, stream = _Patterns(wiring, tables), Stream(seed, "permutation bandwidth")
    flows_by_sharing, total_kbps = np.zeros(len(ports) * (MAX_PATH_HOPS + 1) + 1, np.intp), 0
    for batch in batches(samples, patterns.size):
        orders = [_permutation(stream, len(ports)) for _ in range(samples)[batch]]
        pattern = np.arange(len(orders)).repeat(len(ports))
        source, destination = np.tile(ports, len(orders)), ports[np.concatenate(orders)]
        crossings, arrived = patterns.follow(pattern, source, destination)
        sharing = np.ones(len(source), np.intp)
        kbps = 1000 * np.minimum(wiring.host_rates.take(source), wiring.host_rates.take(destination))
        for flow, channel, sharers in crossings:
            sharing[flow] = np.maximum(sharing.take(flow), sharers)
            kbps[flow] = np.minimum(kbps.take(flow), 1000 * wiring.channel_rates.take(channel) // sharers)
        np.add.at(flows_by_sharing, sharing[arrived], 1)
        total_kbps += int(kbps[arrived].sum())
    shares = (int(flows_by_sharing[count]) / count for count in np.flatnonzero(flows_by_sharing).tolist())
    return Bandwidth(math.fsum(shares) / (samples * len(ports)), total_kbps / (samples * 1e6))


def shift_congestion(fabric: Fabric, tables: Tables, host_order: Sequence[int | None]) -> int:
    """The most flows on one channel when each port in `host_order` sends to the one n places on, for any n.

    The order holds port GUIDs, and None for a place that no host takes.
    """
    wiring = Wiring(fabric)
    numbers: dict[int | None, int] = {
        guid: at for at, guid in enumerate(wiring.host_guids) if wiring.home[at] != NOWHERE
    }
    order = np.array([numbers.get(guid, NOWHERE) for guid in host_order], np.intp)
    places = np.flatnonzero(order != NOWHERE)
    patterns, worst = _Patterns(wiring, tables), 0
    for batch in batches(len(order) - 1, patterns.size):
        destinations = order.take(np.arange(1, len(order))[batch, None] + places, mode="wrap")
        pattern, source = np.nonzero(destinations != NOWHERE)
        crossings, _ = patterns.follow(pattern, order[places][source], destinations[pattern, source])
        worst = max([worst, *(int(crossing.sharers.max(initial=0)) for crossing in crossings)])
    return worst


def _permutation(stream: Stream, count: int) -> Indices:
    keys = np.frombuffer(stream.bits(64 * count).to_bytes(8 * count, "little"), "<u8")
    # With its own index in the low bits no key equals another, so every sort gives the same order.
    return np.argsort(keys >> np.uint64(20) << np.uint64(20) | np.arange(count, dtype=np.uint64))


class _Crossing(NamedTuple):
    """One hop of many flows."""

    flow: Indices
    channel: Indices
    sharers: NDArray[np.int32]
    """The flows of the same pattern on that channel."""


class _Patterns:
    def __init__(self, wiring: Wiring, tables: Tables) -> None:
        self._wiring = wiring
        self._view, self._lids = TableView(wiring, tables), wiring.host_targets(tables.lids).lid
        self.size = len(wiring.hosts)

    def follow(self, pattern: Indices, source: Indices, destination: Indices) -> tuple[list[_Crossing], Flags]:
        """Each hop in turn, and whether each flow arrives."""
        wiring = self._wiring
        at, goal = wiring.home.take(source), wiring.home.take(destination)
        arrived = at == goal
        flow = np.flatnonzero(~arrived)
        at, lids = at.take(flow), self._lids.take(destination)
        load = np.zeros((int(pattern.max(initial=0)) + 1) * wiring.channel_count, np.int32)
        crossings: list[tuple[Indices, Indices, Indices]] = []
        while len(flow) and len(crossings) <= MAX_PATH_HOPS:
            port = self._view.ports(at, lids.take(flow))
            channel = wiring.slot_channel.take(at * SLOTS_PER_SWITCH + port)
            flow, channel = flow[channel != NOWHERE], channel[channel != NOWHERE]
            crossed = pattern.take(flow) * wiring.channel_count + channel
            np.add.at(load, crossed, np.int32(1))
            crossings.append((flow, channel, crossed))
            at = wiring.channel_peer.take(channel)
            there = at == goal.take(flow)
            arrived[flow[there]] = True
            flow, at = flow[~there], at[~there]
        return [_Crossing(flow, channel, load.take(crossed)) for flow, channel, crossed in crossings], arrived
