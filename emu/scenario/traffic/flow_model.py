"""A pattern under the flow model. As with packets, each pair has its bytes to send, and a stage ends when all have.

A job that runs alone needs as long for a stage as its busiest link does. Beside other jobs it gets only its fair share,
so time advances in steps: the rates are worked out anew whenever half of the flows, or some job's stage, have ended.
"""

import collections
from collections.abc import Sequence

import attrs
import numpy as np

from emu.base.events import Progress
from emu.fabric.model import End, distinct_labels
from emu.fabric.rails import rails_of
from emu.host.rxd.context import RxdSettings
from emu.network.devices.hardware import HOP_LATENCY_NS
from emu.scenario.emulation import Emulation
from emu.scenario.traffic.jobs import Job, JobCheck, TrafficPlan, with_hosts
from emu.scenario.traffic.result import (
    BUSIEST_LINKS,
    Bottleneck,
    JobResult,
    LinkLoad,
    RailWork,
    TrafficResult,
    bottleneck_among,
    rail_loads,
)
from emu.verify.access import Access
from emu.verify.rates import Bundles, FlowGraph, FlowModel
from emu.verify.wiring import Amounts
from emu.wire.datagram import OVERHEAD_BYTES
from emu.wire.rxd import SEGMENT

_SAME_TIME = 1 + 1e-3
"""A flow that would end within this factor of a step's length ends with that step."""


def run_flows(
    emulation: Emulation, plan: TrafficPlan, jobs: Sequence[Job], settings: RxdSettings, progress: Progress
) -> TrafficResult:
    """Work out the result in no virtual time. No packet is sent that could meet a fault, so the checker finds those."""
    judged = emulation.judge.judge(insist=False)
    verdict = judged.verdict
    jobs = with_hosts(emulation, jobs, verdict.fabric)
    plan.require_fit([job.order for job in jobs])
    check = JobCheck(emulation, judged, jobs)
    result = _FlowRun(emulation, plan, check, verdict.access, settings).run(progress)
    loop = [f"the paths can deadlock, as a credit loop runs through {check.credit_loop}"] * bool(check.credit_loop)
    of_services = [problem for part in (verdict.access, verdict.path_service) if part for problem in part.problems]
    return attrs.evolve(result, path_problems=(*loop, *of_services), warnings=tuple(check.warnings()))


class _JobFlows:
    """One job's progress through its stages. Bits are those on the wire, with the headers."""

    def __init__(self, job: Job, rails: dict[str, list[End]], stages: list[Bundles], model: FlowModel) -> None:
        self.job = job
        self.rails = rails
        self.stages = collections.deque(stage for stage in stages if len(stage.flows))
        """The stages that have yet to end, from the present one."""
        self.pairs = round(sum(stage.flows.sum() for stage in stages))
        self.messages = 0
        self.flow_bits = 0.0
        """What each pair has to send."""
        self.left_bits: Amounts = np.zeros(0)
        """What one flow of each bundle (see `verify.rates`) of the present stage has yet to send."""
        self.sent_bits = self.time_ns = self.capacity_bits = self._stage_ns = 0.0
        self.rail_flows, self.rail_ns, self._stage_rail_ns = np.zeros((3, len(rails)))
        self._model = model
        self._rail_of = np.zeros(len(model.wiring.hosts), np.intp)
        for rail, ends in enumerate(rails.values() if stages else ()):
            self._rail_of[[model.wiring.host_numbers[end] for end in ends]] = rail

    def begin_stage(self) -> None:
        self.left_bits = np.full(len(self.stages[0].flows), self.flow_bits)
        self._stage_ns = 0.0
        self._stage_rail_ns[:] = 0

    def advance(self, bits: Amounts, busy_ns: Amounts, step_ns: float) -> None:
        """Take a step of `step_ns`, in which each flow sends `bits` and is busy for `busy_ns`. Both are by bundle."""
        stage = self.stages[0]
        is_busy = self.left_bits > 0
        np.maximum.at(self._stage_rail_ns, self._rail_of[stage.source[is_busy]], self._stage_ns + busy_ns[is_busy])
        self.left_bits = self.left_bits - bits
        self.sent_bits += float((bits * stage.flows).sum())
        self._stage_ns += step_ns

    def end_stage(self, idle_ns: float) -> None:
        stage = self.stages.popleft()
        sides = (self._model.first_ports, stage.source), (self._model.last_ports, stage.destination)
        hosts_gbps = min(self._model.port_gbps[ports[np.flatnonzero(np.bincount(own))]].sum() for ports, own in sides)
        self.time_ns += self._stage_ns + idle_ns
        self.capacity_bits += hosts_gbps * (self._stage_ns + idle_ns)
        self.rail_flows += np.bincount(self._rail_of[stage.source], stage.flows, len(self.rails))
        self.rail_ns += self._stage_rail_ns + idle_ns * (self._stage_rail_ns > 0)
        if self.stages:
            self.begin_stage()

    def result(self, throughput_gbps: float) -> JobResult:
        return JobResult(
            hosts=len(self.job.hosts),
            pairs=self.pairs,
            sl=self.job.sl,
            throughput_gbps=throughput_gbps,
            time_ns=round(self.time_ns),
            delivered=self.pairs * self.messages,
            failure=self.job.failure,
        )


class _FlowRun:
    """All the jobs, which start at the same instant."""

    def __init__(
        self, emulation: Emulation, plan: TrafficPlan, check: JobCheck, access: Access | None, settings: RxdSettings
    ) -> None:
        self._plan = plan
        self._access = access
        self._pairs_left_out = 0
        self._message_packets = -(-plan.message_bytes // (settings.packet_bytes - SEGMENT.size)) or 1
        self._message_wire_bytes = plan.message_bytes + self._message_packets * (SEGMENT.size + OVERHEAD_BYTES)
        self._payload_share = plan.message_bytes / self._message_wire_bytes
        jobs = check.jobs(must_deliver=True)
        packet_bytes = min(self._message_wire_bytes, settings.packet_bytes + OVERHEAD_BYTES)
        self._model = model = FlowModel(check.wiring, check.tables, [job.sl for job in jobs], packet_bytes)
        rails = [rails_of(emulation.network.fabric, job.hosts) for job in jobs]
        if plan.pattern == "all-to-all":
            stages = self._all_to_all(jobs, rails)
        else:
            stages = [self._stages(job, own, emulation.seed) for job, own in zip(jobs, rails, strict=True)]
        self._jobs = [_JobFlows(*each, model) for each in zip(jobs, rails, stages, strict=True)]
        for each in self._jobs:
            each.messages = plan.messages_on(emulation.network.fabric, each.job.hosts, each.pairs or 1)
            each.flow_bits = 8.0 * each.messages * self._message_wire_bytes
        self._port_busy_ns = np.zeros(len(model.port_gbps))
        self._first_rates: list[tuple[Amounts, Amounts]] = []
        """For each stage as it began: the rate of each bundle's flows, and their number."""

    def run(self, progress: Progress) -> TrafficResult:
        running = [job for job in self._jobs if job.stages]
        stage_count = sum(len(job.stages) for job in running)
        for job in running:
            job.begin_stage()
        shares_gbps: list[float] = []  # the throughput of each job until the first is done
        while running:
            self._until_a_stage_ends(running)
            progress("sharing", stage_count - sum(len(job.stages) for job in running), stage_count)
            if not shares_gbps and (done := [job.time_ns for job in running if not job.stages]):
                shares_gbps = [job.sent_bits * self._payload_share / min(done) for job in self._jobs]
            running = [job for job in running if job.stages]
        return self._result(shares_gbps or [0.0] * len(self._jobs))

    def _until_a_stage_ends(self, running: list[_JobFlows]) -> None:
        graph = FlowGraph(self._model, [job.stages[0] for job in running])
        while all(job.left_bits.any() for job in running):
            left = np.concatenate([job.left_bits for job in running])
            rates = graph.fair_rates(graph.count * (left > 0))
            for job, own in zip(running, graph.by_job(rates), strict=True):
                if (job.left_bits == job.flow_bits).all() and own.any():
                    self._first_rates.append((own, job.stages[0].flows))
            ends_ns = np.divide(left, rates, out=np.where(left > 0, np.inf, 0.0), where=rates > 0)
            if len(running) == 1 or not rates.any():
                bits = left
                busy_ns = graph.port_loads(bits * graph.count)
                step_ns = float(busy_ns.max())
            else:
                half_ns = np.sort(ends_ns[rates > 0])[np.count_nonzero(rates) // 2]
                step_ns = float(min(half_ns, *(own.max() for own in graph.by_job(ends_ns))))
                bits = np.where(ends_ns <= step_ns * _SAME_TIME, left, rates * step_ns)
                busy_ns = graph.port_loads(bits * graph.count)
            self._port_busy_ns[graph.ports] += busy_ns
            by_job = zip(running, graph.by_job(bits), graph.by_job(ends_ns.clip(max=step_ns)), strict=True)
            for job, own_bits, own_ns in by_job:
                job.advance(own_bits, own_ns, step_ns)
        for job in running:
            if not job.left_bits.any():
                # The first packet has yet to get there, and the last ACK to get back.
                job.end_stage(idle_ns=2 * graph.most_cables * HOP_LATENCY_NS)

    def _stages(self, job: Job, rails: dict[str, list[End]], seed: int) -> list[Bundles]:
        found = []
        for stage in [] if job.failure else self._plan.stages(job.order, list(rails.values()), seed):
            allowed = [pair for pair in stage if self._access.may_talk(*pair)] if self._access else stage
            self._pairs_left_out += len(stage) - len(allowed)
            found.append(self._model.pairs(allowed, job.sl))
        return found

    def _all_to_all(self, jobs: list[Job], rails: list[dict[str, list[End]]]) -> list[list[Bundles]]:
        """The one stage of each job. Hosts are pooled only if they are on the same rails and have the same access."""
        model = self._model
        access = self._access
        hosts = model.wiring.hosts
        access_kinds = [access.kind_of(end) if access else 0 for end in hosts]
        rail_of = [{end: rail for rail, ends in own.items() for end in ends} for own in rails]
        kinds = [(kind, *(own.get(end) for own in rail_of)) for end, kind in zip(hosts, access_kinds, strict=True)]
        found = model.all_to_all([[] if job.failure else job.hosts for job in jobs], [job.sl for job in jobs], kinds)
        if access is not None:
            _, firsts, kind = np.unique(access_kinds, return_index=True, return_inverse=True)
            may_talk = np.array([[access.may_talk(hosts[one], hosts[other]) for other in firsts] for one in firsts])
            for place, bundles in enumerate(found):
                is_allowed = may_talk[kind[bundles.source], kind[bundles.destination]]
                self._pairs_left_out += round(bundles.flows[~is_allowed].sum())
                found[place] = bundles.select(is_allowed)
        return [[] if job.failure else [bundles] for job, bundles in zip(jobs, found, strict=True)]

    def _result(self, shares_gbps: list[float]) -> TrafficResult:
        jobs = self._jobs
        message_bytes = self._plan.message_bytes
        messages = sum(job.pairs * job.messages for job in jobs)
        time_ns = max(job.time_ns for job in jobs)
        busiest_links, bottleneck = self._links(time_ns)
        return TrafficResult(
            model="flow",
            pattern=self._plan.pattern,
            hosts=len({end for job in jobs for end in job.job.hosts}),
            pairs=sum(job.pairs for job in jobs),
            pairs_left_out=self._pairs_left_out,
            message_bytes=message_bytes,
            sent=messages,
            delivered=messages,
            time_ns=round(time_ns),
            flow_gbps=self._flow_gbps(),
            link_rate_share=float(8 * messages * message_bytes / (sum(job.capacity_bits for job in jobs) or 1)),
            busiest_links=busiest_links,
            bottleneck=bottleneck,
            rails=rail_loads(
                RailWork(rail, ends, float(flows) * job.messages * message_bytes, float(rail_ns))
                for job in jobs
                for (rail, ends), flows, rail_ns in zip(job.rails.items(), job.rail_flows, job.rail_ns, strict=True)
            ),
            jobs=tuple(map(_JobFlows.result, jobs, shares_gbps)),
        )

    def _flow_gbps(self) -> dict[str, float]:
        if not self._first_rates:
            return {}
        rates, counts = map(np.concatenate, zip(*self._first_rates, strict=True))
        figures = {"min": rates.min(), "mean": np.average(rates, weights=counts), "max": rates.max()}
        return {name: float(rate) * self._payload_share for name, rate in figures.items()}

    def _links(self, time_ns: float) -> tuple[tuple[LinkLoad, ...], Bottleneck | None]:
        """The busiest links, and the bottleneck."""
        model = self._model
        fabric = self._model.wiring.fabric
        labels = distinct_labels(fabric.nodes.values())

        def load_of(port: int) -> LinkLoad:
            cable = fabric.cable(model.port_end(int(port)))
            name = " -> ".join(f"{labels[guid]}:{number}" for guid, number in (cable.a, cable.b))
            busy_ns = float(self._port_busy_ns[port])
            sent_bytes = busy_ns * cable.width * cable.speed / 8000
            packets = round(sent_bytes / self._message_wire_bytes * self._message_packets)
            return LinkLoad(name, packets, round(sent_bytes), busy_ns / time_ns, 0)

        used = np.flatnonzero(self._port_busy_ns)
        ranked = used[np.argsort(-self._port_busy_ns[used].round(3), kind="stable")]
        joins_switches = model.joins_switches(ranked)
        candidates = (0, joins_switches.argmin()) if len(used) else ()  # the busiest link, and the busiest of a host
        loads = ((load_of(ranked[at]), bool(joins_switches[at])) for at in candidates)
        bottleneck = bottleneck_among([Bottleneck(load.link, load.utilization, inside) for load, inside in loads])
        return tuple(map(load_of, ranked[:BUSIEST_LINKS])), bottleneck
