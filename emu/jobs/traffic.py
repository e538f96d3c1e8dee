"""A traffic run as one plain call: bring a fabric up, and run a pattern on it."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import attrs

from emu.base.errors import UsageError
from emu.base.events import Event, Progress, no_progress
from emu.base.files import PathLike
from emu.fabric.model import EndRef
from emu.scenario import lowlevel
from emu.scenario.emulator import Emulator
from emu.scenario.options import Options
from emu.scenario.setup import FabricSource
from emu.scenario.traffic.patterns import DEFAULT_MESSAGE_BYTES, Pattern, TrafficPlan, host_order
from emu.scenario.traffic.result import TrafficResult


@attrs.frozen
class PatternRun:
    traffic: TrafficResult
    seed: int
    engine: str
    trace_digest: str
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        return self.traffic.to_json() | {
            name: value for name, value in attrs.asdict(self, recurse=False).items() if name != "traffic"
        }


def run_pattern(
    fabric: FabricSource,
    pattern: Pattern = "shift",
    *,
    message_bytes: int = DEFAULT_MESSAGE_BYTES,
    messages: int | None = None,
    shifts: int | None = None,
    hosts: Sequence[EndRef] | None = None,
    seed: int = 0,
    on_event: Callable[[Event], None] | None = None,
    progress: Progress = no_progress,
    pcap: PathLike | None = None,
    timeline: PathLike | None = None,
    **options: Unpack[Options],
) -> PatternRun:
    plan = TrafficPlan(pattern, message_bytes, messages, shifts)

    async def job(emulator: Emulator) -> PatternRun:
        async with emulator.run(fabric, **options) as net:
            # Refuse what can be refused before the bring-up, which may be long.
            in_reach = net.fabric.subnet(lowlevel.manager_port(net))
            for end in map(net.fabric.end, hosts or ()):
                lowlevel.hosts_of(net).name_of(end)
                if end.guid not in in_reach.nodes or end.port not in in_reach.nodes[end.guid].links:
                    raise UsageError(f"{net.fabric.label(end)} is not cabled to the manager's subnet")
            count = len(hosts or host_order(in_reach))
            plan.require_fit(count, count)
            await net.settle()
            result = net.result()
            if result.routing_error is not None:
                raise result.routing_error
            traffic = await lowlevel.run_traffic(
                net, plan, list(map(net.fabric.end, hosts)) if hosts else None, progress
            )
            return PatternRun(traffic, seed, result.engine, emulator.trace_digest, list(result.warnings))

    return Emulator(
        seed, time_limit_s=None, on_event=on_event, progress=progress, pcap=pcap, timeline=timeline
    ).execute(job)
