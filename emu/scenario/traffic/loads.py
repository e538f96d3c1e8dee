"""What the links and the rails carried during a job, and the reading of that from the ports' counters."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs

from emu.fabric.labels import distinct_labels
from emu.fabric.model import End
from emu.fabric.rails import rails_of
from emu.network.datapath.flow import link_label
from emu.network.datapath.links import PortCounters
from emu.network.devices.hardware import DevicePort
from emu.network.network import Network

BUSIEST_LINKS = 5
_CLEARLY_BUSIER = 1.1


class LinkLoad(NamedTuple):
    """What one direction of a cable carried. `wait_ns` is how long it stood idle for want of credits."""

    link: str
    packets: int
    bytes: int
    utilization: float
    wait_ns: int


class Bottleneck(NamedTuple):
    link: str
    utilization: float
    between_switches: bool
    """False if no such link was clearly busier than a host's own, so that better routes would gain little."""


def bottleneck_among(links: Sequence[Bottleneck]) -> Bottleneck | None:
    """Choose between the busiest link of all, which must come first, and the busiest link of a host."""
    if not links:
        return None
    edge = next((link for link in links if not link.between_switches), links[0])
    return links[0] if links[0].utilization > _CLEARLY_BUSIER * edge.utilization else edge


class RailLoad(NamedTuple):
    rail: str
    hosts: int
    throughput_gbps: float


class RailWork(NamedTuple):
    """What one job sent on one rail."""

    rail: str
    hosts: list[End]
    payload_bytes: float
    time_ns: float


def rail_loads(work: Iterable[RailWork]) -> tuple[RailLoad, ...]:
    """The throughput of each rail: the payload of all jobs on it, over the time of the slowest."""
    by_rail = collections.defaultdict(list)
    for each in work:
        by_rail[each.rail].append(each)
    return tuple(
        RailLoad(
            rail,
            len({host for each in own for host in each.hosts}),
            8 * sum(each.payload_bytes for each in own) / (max(each.time_ns for each in own) or 1),
        )
        for rail, own in by_rail.items()
    )


def port_rate_mbps(port: DevicePort) -> int:
    return port.wire.width * port.wire.speed if port.wire else 0


class Loads:
    """The traffic that the ports count from when this is made until `stop`."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._start_ns = network.kernel.now_ns
        self.by_port = {port: attrs.evolve(counters) for port, counters in network.datapath.counters.items()}
        self.time_ns = 0
        self._ranked: list[tuple[DevicePort, float]] = []

    def stop(self) -> None:
        network = self._network
        before = self.by_port
        self.by_port = {port: _since(before.get(port), now) for port, now in network.datapath.counters.items()}
        self.time_ns = network.kernel.now_ns - self._start_ns
        shares = (
            (port, 8000 * load.bytes_sent / (port_rate_mbps(port) * self.time_ns))
            for port, load in self.by_port.items()
            if load.bytes_sent and port.wire and self.time_ns
        )
        self._ranked = sorted(shares, key=lambda each: (-each[1], each[0].end))

    def busiest_links(self) -> tuple[LinkLoad, ...]:
        labels = distinct_labels(self._network.fabric.nodes.values())
        loads = ((port, share, self.by_port[port]) for port, share in self._ranked[:BUSIEST_LINKS])
        return tuple(
            LinkLoad(link_label(port, labels), load.packets_sent, load.bytes_sent, share, load.wait_ns)
            for port, share, load in loads
        )

    def bottleneck(self) -> Bottleneck | None:
        hosts_links = (each for each in self._ranked if not _joins_switches(each[0]))
        links = [*self._ranked[:1], *itertools.islice(hosts_links, 1)]
        return bottleneck_among(
            [Bottleneck(link_label(port, {}), share, _joins_switches(port)) for port, share in links]
        )

    def sent_by_rail(self, ends: Iterable[End]) -> tuple[RailLoad, ...]:
        """What these ports sent, by rail. Headers and retransmissions count too."""
        sent = collections.Counter({port.end: load.bytes_sent for port, load in self.by_port.items()})
        return tuple(
            RailLoad(rail, len(own), 8 * sum(sent[end] for end in own) / (self.time_ns or 1))
            for rail, own in rails_of(self._network.fabric, ends).items()
        )


def _joins_switches(port: DevicePort) -> bool:
    return port.wire is not None and port.wire.a.device.is_switch and port.wire.b.device.is_switch


def _since(before: PortCounters | None, now: PortCounters) -> PortCounters:
    """The difference, unless the node has lost power meanwhile, and so has counted from 0 again."""
    pairs = list(zip(attrs.astuple(before or PortCounters()), attrs.astuple(now), strict=True))
    return now if any(new < old for old, new in pairs) else PortCounters(*(new - old for old, new in pairs))
