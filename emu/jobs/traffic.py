"""A traffic run as one plain call: bring a fabric up, and run a pattern on it, perhaps again after a failure."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import attrs

from emu.base.errors import UsageError
from emu.base.events import Event, Progress, no_progress
from emu.base.files import PathLike
from emu.fabric.model import Cable, EndRef, NodeRef
from emu.jobs.what_if import Failure, JobWhatIf, loss_text, ports_of_machines
from emu.scenario import lowlevel
from emu.scenario.config.options import Options
from emu.scenario.config.setup import FabricSource
from emu.scenario.emulator import Emulator
from emu.scenario.subnet import Subnet
from emu.scenario.traffic.jobs import DEFAULT_MESSAGE_BYTES, Job, Model, Pattern, TrafficPlan, host_order, jobs_of
from emu.scenario.traffic.result import JobResult, TrafficResult


@attrs.frozen
class PatternRun:
    traffic: TrafficResult
    seed: int
    engine: str
    trace_digest: str
    warnings: list[str]
    what_if: JobWhatIf[TrafficResult] | None = None
    """With a what-if, `traffic` is the run after the failure, in which a job that has lost an adapter takes no part."""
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
    model: Model = "packet",
    hosts: Sequence[EndRef] | None = None,
    nodes: Sequence[str] = (),
    sl: Sequence[int] = (),
    cut: Sequence[EndRef | Cable] = (),
    fail: Sequence[NodeRef] = (),
    seed: int = 0,
    on_event: Callable[[Event], None] | None = None,
    progress: Progress = no_progress,
    pcap: PathLike | None = None,
    timeline: PathLike | None = None,
    **options: Unpack[Options],
) -> PatternRun:
    """`nodes` has a hostlist for each job. After a `cut` or `fail` has healed, the jobs that lost no host run again."""
    plan = TrafficPlan(pattern, message_bytes, messages, shifts, model)
    if hosts and nodes:
        raise UsageError("give the hosts one by one or as a hostlist, not both")

    async def job(emulator: Emulator) -> PatternRun:
        async with emulator.run(fabric, **options) as net:
            failure = Failure(net, cut, fail)
            jobs, warnings = _chosen_jobs(net, plan, hosts or (), nodes, sl)
            if model == "flow":
                lowlevel.expect_faults(net)  # so that the model's verdict builds on that of the bring-up
            engine, routing_warnings = await failure.bring_up()
            warnings += routing_warnings
            jobs = [each if each.order else attrs.evolve(each, order=lowlevel.usual_host_order(net)) for each in jobs]
            traffic = await lowlevel.run_traffic(net, plan, jobs, progress)
            what_if = None
            if failure:
                warnings += traffic.warnings
                what_if, engine, routing_warnings = await failure.strike([e for j in jobs for e in j.hosts], traffic)
                warnings += routing_warnings
                traffic = await _run_survivors(net, plan, jobs, failure, traffic, progress)
            warnings = list(dict.fromkeys([*warnings, *traffic.warnings]))
            return PatternRun(traffic, seed, engine, emulator.trace_digest, warnings, what_if, lowlevel.caveat_of(net))

    return Emulator(
        seed, time_limit_s=None, on_event=on_event, progress=progress, pcap=pcap, timeline=timeline, history=None
    ).execute(job)


async def _run_survivors(
    net: Subnet, plan: TrafficPlan, jobs: list[Job], failure: Failure, before: TrafficResult, progress: Progress
) -> TrafficResult:
    """Run again the jobs that lost no adapter. The other jobs appear in the result with their size, and no traffic."""
    losses = [[net.fabric.nodes[end.guid].label for end in failure.lost_among(job.hosts)] for job in jobs]
    if survivors := [job for job, lost in zip(jobs, losses, strict=True) if not lost]:
        after = await lowlevel.run_traffic(net, plan, survivors, progress)
    else:
        size = {
            name: getattr(before, name)
            for name in ("model", "pattern", "hosts", "pairs", "pairs_left_out", "message_bytes")
        }
        after = TrafficResult(**size)
    ran = iter(after.jobs)
    results = [
        JobResult(hosts=job.hosts, pairs=job.pairs, sl=job.sl, failure=loss_text(lost)) if lost else next(ran)
        for job, lost in zip(before.jobs, losses, strict=True)
    ]
    return attrs.evolve(after, jobs=tuple(results))


def _chosen_jobs(
    net: Subnet, plan: TrafficPlan, hosts: Sequence[EndRef], nodes: Sequence[str], sl: Sequence[int]
) -> tuple[list[Job], list[str]]:
    """Return the jobs, and warnings. What can be refused is refused here, before a bring-up that may be long."""
    in_reach = lowlevel.managed_subnet(net)
    machines = [ports_of_machines(net.fabric, in_reach, hostlist) for hostlist in nodes]
    jobs = jobs_of(net.fabric, [hosts] if hosts else [ports for ports, _ in machines], sl)
    for end in (end for job in jobs for end in job.hosts):
        lowlevel.hosts_of(net).name_of(end)
        if end.guid not in in_reach.nodes or end.port not in in_reach.nodes[end.guid].links:
            raise UsageError(f"{net.fabric.label(end)} is not cabled to the manager's subnet")
    plan.require_fit([job.order or host_order(in_reach) for job in jobs])
    return jobs, [warning for _, warnings in machines for warning in warnings]
