"""What a traffic run found, with the loads that it read from the ports' counters."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import attrs

from emu.base.errors import UnsoundError
from emu.base.text import counted
from emu.fabric.model import End, distinct_labels
from emu.fabric.rails import rails_of
from emu.network.datapath.flow import Deadlock, link_label
from emu.network.datapath.links import PortCounters
from emu.network.devices.hardware import DevicePort
from emu.network.network import Network

BUSIEST_LINKS = 5
_CLEARLY_BUSIER = 1.02
"""A link between switches is the bottleneck only if it is this many times as busy as the busiest host's link."""
_SCHEMA = 1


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
    """False if no link between switches was clearly busier than a host's, so that better routes would gain little."""


class RailLoad(NamedTuple):
    rail: str
    hosts: int
    throughput_gbps: float


@attrs.frozen(kw_only=True)
class JobResult:
    """One job's part in a traffic run."""

    hosts: int
    pairs: int = 0
    sl: int | None = None
    """None if it used the SLs of the path records."""
    throughput_gbps: float = 0.0
    """Its payload rate while all the jobs ran, which is until the first of them was done."""
    time_ns: int = 0
    """The time until it was done itself."""
    delivered: int = 0
    failed: int = 0
    failure: str | None = None
    """Why it did not run."""


@attrs.frozen(kw_only=True)
class TrafficResult:
    """What a traffic pattern delivered, and how fast."""

    model: str = "packet"
    """Under `flow`, nothing is sent: the counts are of what would be, and the throughput is an upper bound."""
    pattern: str
    hosts: int
    pairs: int = 0
    pairs_left_out: int = 0
    """The pattern's other pairs, which partitions do not let talk."""
    message_bytes: int
    sent: int = 0
    delivered: int = 0
    failed: int = 0
    """Sends that ended in an error. Their message may have arrived all the same."""
    lost: int = 0
    """Sends that completed without a delivery."""
    delivered_twice: int = 0
    out_of_order: int = 0
    damaged: int = 0
    retransmits: int = 0
    discards: int = 0
    """Packets that the fabric dropped, for any cause."""
    packet_hops: int = 0
    deadlocks: tuple[Deadlock, ...] = ()
    time_ns: int = 0
    """The time of the stages. The path queries and handshakes before them do not count."""
    latency_ns: dict[str, int] = attrs.Factory(dict)
    """The time from a send to its delivery: p50, p90, p99 and max. Empty if nothing arrived."""
    flow_gbps: dict[str, float] = attrs.Factory(dict)
    """Under the flow model: the min, mean and max of the pairs' fair rates as their stages begin."""
    link_rate_share: float = 0.0
    """The payload delivered, over what the hosts' own links could carry in that time."""
    busiest_links: tuple[LinkLoad, ...] = ()
    bottleneck: Bottleneck | None = None
    rails: tuple[RailLoad, ...] = ()
    """The payload that each rail's hosts sent, over the time until the last of them was done."""
    jobs: tuple[JobResult, ...] = ()
    path_problems: tuple[str, ...] = ()
    """Under the flow model: what would keep packets from these rates, such as a credit loop."""
    warnings: tuple[str, ...] = ()

    @property
    def throughput_gbps(self) -> float:
        """The payload delivered in a second, by all hosts together."""
        return 8 * self.delivered * self.message_bytes / self.time_ns if self.time_ns else 0.0

    @property
    def breaches(self) -> list[str]:
        """The ways in which RxD failed to deliver once, whole and in order, which no fault excuses."""
        counts = {
            "never arrived, though the send completed": self.lost,
            "arrived twice": self.delivered_twice,
            "arrived out of order": self.out_of_order,
            "arrived damaged": self.damaged,
        }
        return [f"{counted(count, 'message')} {what}" for what, count in counts.items() if count]

    @property
    def problems(self) -> list[str]:
        """The breaches, with failed sends, deadlocks, and the jobs that could not run."""
        names = [f"job {number}" for number in range(1, len(self.jobs) + 1)] if len(self.jobs) > 1 else ["the job"]
        jobs = [
            f"{name} has failed, as {job.failure}" for name, job in zip(names, self.jobs, strict=False) if job.failure
        ]
        failures = [f"{counted(self.failed, 'send')} failed"] if self.failed else []
        deadlocks = [f"the fabric deadlocked {counted(len(self.deadlocks), 'time')}"] if self.deadlocks else []
        return self.breaches + failures + deadlocks + jobs + list(self.path_problems)

    @property
    def sound(self) -> bool:
        return not self.problems

    def assert_sound(self) -> None:
        if self.problems:
            raise UnsoundError("\n".join(self.problems))

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": _SCHEMA,
            "sound": self.sound,
            **attrs.asdict(self, recurse=False),
            "deadlocks": len(self.deadlocks),
            "first_deadlock": self.deadlocks[0].to_json() if self.deadlocks else None,
            "throughput_gbps": self.throughput_gbps,
            "busiest_links": [load._asdict() for load in self.busiest_links],
            "bottleneck": self.bottleneck and self.bottleneck._asdict(),
            "rails": [load._asdict() for load in self.rails],
            "jobs": list(map(attrs.asdict, self.jobs)),
            "upper_bound": self.model == "flow",
            "path_problems": list(self.path_problems),
            "warnings": list(self.warnings),
        }


def bottleneck_among(links: Sequence[Bottleneck]) -> Bottleneck | None:
    """Choose between the busiest link of all, which must come first, and the busiest link of a host."""
    if not links:
        return None
    edge = next((link for link in links if not link.between_switches), links[0])
    return links[0] if links[0].utilization > _CLEARLY_BUSIER * edge.utilization else edge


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
    """The traffic that the ports count from this object's creation until `stop`."""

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
        labels = distinct_labels(self._network.fabric.nodes.values())
        return bottleneck_among(
            [Bottleneck(link_label(port, labels), share, _joins_switches(port)) for port, share in links]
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
