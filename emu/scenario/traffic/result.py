"""What a traffic run found."""

from typing import Any

import attrs

from emu.base.errors import UnsoundError
from emu.base.text import counted
from emu.network.datapath.flow import Deadlock
from emu.scenario.traffic.loads import Bottleneck, LinkLoad, RailLoad

_SCHEMA = 1


@attrs.frozen(kw_only=True)
class JobResult:
    """One job's part in a traffic run."""

    hosts: int
    pairs: int = 0
    sl: int | None = None
    """None if it used the SLs of the path records."""
    throughput_gbps: float = 0.0
    """Its payload while all the jobs ran, which is until the first of them was done."""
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
