"""A traffic run as one plain call: bring a fabric up, and run a pattern on it, perhaps again after a failure."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import attrs

from emu.base.errors import UsageError
from emu.base.events import Event, Progress, no_progress
from emu.base.files import PathLike
from emu.fabric.model import Cable, End, EndRef, NodeRef
from emu.jobs.allocation import Failure, JobWhatIf, ports_of_machines
from emu.scenario import lowlevel
from emu.scenario.emulator import Emulator
from emu.scenario.options import Options
from emu.scenario.setup import FabricSource
from emu.scenario.subnet import Subnet
from emu.scenario.traffic.patterns import DEFAULT_MESSAGE_BYTES, Pattern, TrafficPlan, host_order
from emu.scenario.traffic.result import TrafficResult


@attrs.frozen
class PatternRun:
    traffic: TrafficResult
    seed: int
    engine: str
    trace_digest: str
    warnings: list[str]
    what_if: JobWhatIf[TrafficResult] | None = None
    """With one, `traffic` is the run after the failure, which is empty if the job has failed."""
    caveat: str | None = None

    @property
    def sound(self) -> bool:
        return self.traffic.sound and (
            self.what_if is None or (self.what_if.before.sound and not self.what_if.problems)
        )

    def to_json(self) -> dict[str, Any]:
        own = {name: value for name, value in attrs.asdict(self, recurse=False).items() if name != "traffic"}
        return self.traffic.to_json() | own | {"sound": self.sound, "what_if": self.what_if and self.what_if.to_json()}


def run_pattern(
    fabric: FabricSource,
    pattern: Pattern = "shift",
    *,
    message_bytes: int = DEFAULT_MESSAGE_BYTES,
    messages: int | None = None,
    shifts: int | None = None,
    hosts: Sequence[EndRef] | None = None,
    nodes: str | None = None,
    cut: Sequence[EndRef | Cable] = (),
    fail: Sequence[NodeRef] = (),
    seed: int = 0,
    on_event: Callable[[Event], None] | None = None,
    progress: Progress = no_progress,
    pcap: PathLike | None = None,
    timeline: PathLike | None = None,
    **options: Unpack[Options],
) -> PatternRun:
    """`nodes` is a hostlist of machines. With `cut` or `fail`, it runs again once healed, unless it lost a host."""
    plan = TrafficPlan(pattern, message_bytes, messages, shifts)
    if hosts and nodes is not None:
        raise UsageError("give the hosts one by one or as a hostlist, not both")

    async def job(emulator: Emulator) -> PatternRun:
        async with emulator.run(fabric, **options) as net:
            failure = Failure(net, cut, fail)
            chosen, warnings = _chosen_hosts(net, plan, hosts or (), nodes)
            engine, routing_warnings = await failure.bring_up()
            warnings += routing_warnings
            order = chosen or lowlevel.usual_host_order(net)
            traffic, what_if = await lowlevel.run_traffic(net, plan, order, progress), None
            if failure:
                what_if, engine, routing_warnings = await failure.strike(list(filter(None, order)), traffic)
                warnings += routing_warnings
                has_failed = what_if.job_failure is not None
                traffic = _not_run(traffic) if has_failed else await lowlevel.run_traffic(net, plan, order, progress)
            warnings = list(dict.fromkeys(warnings))
            return PatternRun(traffic, seed, engine, emulator.trace_digest, warnings, what_if, lowlevel.caveat_of(net))

    return Emulator(
        seed, time_limit_s=None, on_event=on_event, progress=progress, pcap=pcap, timeline=timeline, history=None
    ).execute(job)


def _not_run(before: TrafficResult) -> TrafficResult:
    """The figures of a job that has failed: its size, and nothing sent."""
    size = "hosts", "pairs", "pairs_left_out", "message_bytes"
    figures = attrs.asdict(before, recurse=False, filter=lambda field, _: field.name not in size)
    zeros: dict[str, Any] = {name: 0 for name, value in figures.items() if isinstance(value, int | float)}
    return attrs.evolve(before, **zeros, deadlocks=(), latency_ns={}, busiest_links=(), bottleneck=None, rails=())


def _chosen_hosts(
    net: Subnet, plan: TrafficPlan, hosts: Sequence[EndRef], nodes: str | None
) -> tuple[list[End], list[str]]:
    """With warnings. It refuses what can be refused before the bring-up, which may be long."""
    in_reach = lowlevel.managed_subnet(net)
    chosen, warnings = (
        (list(map(net.fabric.end, hosts)), []) if nodes is None else ports_of_machines(net.fabric, in_reach, nodes)
    )
    for end in chosen:
        lowlevel.hosts_of(net).name_of(end)
        if end.guid not in in_reach.nodes or end.port not in in_reach.nodes[end.guid].links:
            raise UsageError(f"{net.fabric.label(end)} is not cabled to the manager's subnet")
    count = len(chosen or host_order(in_reach))
    plan.require_fit(count, count)
    return chosen, warnings
