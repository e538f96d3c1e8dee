"""A pattern under the flow model. As with packets, each pair has its bytes to send, and a stage ends with its last."""

import collections
from collections.abc import Hashable, Sequence

import attrs
import numpy as np

from emu.base.events import Progress
from emu.fabric.labels import distinct_labels
from emu.fabric.model import End
from emu.fabric.rails import rails_of
from emu.host.rxd.context import RxdSettings
from emu.network.devices.hardware import HOP_LATENCY_NS
from emu.scenario.emulation import Emulation
from emu.scenario.traffic.jobs import Job, JobCheck
from emu.scenario.traffic.loads import BUSIEST_LINKS, LinkLoad, RailWork, bottleneck_among, rail_loads
from emu.scenario.traffic.patterns import TrafficPlan
from emu.scenario.traffic.result import JobResult, TrafficResult
from emu.verify.access import Access
from emu.verify.choices import Amounts
from emu.verify.rates import Bundles, FlowModel, Ways
from emu.wire.datagram import OVERHEAD_BYTES
from emu.wire.rxd import SEGMENT

_SAME_TIME = 1 + 1e-3


def run_flows(
    emulation: Emulation, plan: TrafficPlan, jobs: Sequence[Job], settings: RxdSettings | None, progress: Progress
) -> TrafficResult:
    """It takes no virtual time. Nothing is sent that could show a fault, so the checker has to."""
    check = JobCheck(emulation, jobs)
    check.require_safe_levels()
    verdict = check.verdict
    result = _Run(emulation, plan, check, verdict.access, settings or RxdSettings()).to_the_end(progress)
    loop = [f"the paths can deadlock, as a credit loop runs through {check.credit_loop}"] * bool(check.credit_loop)
    of_services = [problem for part in (verdict.access, verdict.path_service) if part for problem in part.problems]
    return attrs.evolve(result, path_problems=(*loop, *of_services), warnings=tuple(check.warnings()))


class _JobFlows:
    """Amounts are in bits on the wire, for one flow of each bundle of the present stage."""

    def __init__(self, job: Job, rails: dict[str, list[End]], stages: list[Bundles], model: FlowModel) -> None:
        self.job = job
        self.rails = rails
        self.stages = collections.deque(stage for stage in stages if len(stage.flows))
        self.pairs = round(sum(stage.flows.sum() for stage in stages))
        self.messages = 0
        self.flow_bits = 0.0
        self.left: Amounts = np.zeros(0)
        self.sent_bits = self.time_ns = self.capacity_bits = 0.0
        self.rail_flows = np.zeros(len(rails))
        self.rail_ns = np.zeros(len(rails))
        self._host_gbps = model.wiring.host_rates / 1e3
        self._model = model
        self._rail_of = np.zeros(len(model.wiring.hosts), np.intp)
        for rail, ends in enumerate(rails.values() if stages else ()):
            self._rail_of[[model.number_of[end] for end in ends]] = rail
        self._stage_ns = 0.0
        self._stage_rail_ns = np.zeros(len(rails))

    def begin_stage(self) -> None:
        self.left = np.full(len(self.stages[0].flows), self.flow_bits)
        self._stage_ns = 0.0
        self._stage_rail_ns[:] = 0

    def advance(self, bits: Amounts, busy_ns: Amounts, step_ns: float) -> None:
        stage, is_busy = self.stages[0], self.left > 0
        np.maximum.at(self._stage_rail_ns, self._rail_of[stage.source[is_busy]], self._stage_ns + busy_ns[is_busy])
        self.left = self.left - bits
        self.sent_bits += float((bits * stage.flows).sum())
        self._stage_ns += step_ns

    def end_stage(self, idle_ns: float) -> None:
        stage, model = self.stages.popleft(), self._model
        senders, receivers = (np.flatnonzero(np.bincount(side)) for side in (stage.source, stage.destination))
        sending_gbps = (self._host_gbps[senders] * model.pool_sizes[model.slot_count + senders]).sum()
        receiving_gbps = (self._host_gbps[receivers] * model.pool_sizes[model.last_slots[receivers]]).sum()
        self.time_ns += self._stage_ns + idle_ns
        self.capacity_bits += min(sending_gbps, receiving_gbps) * (self._stage_ns + idle_ns)
        self.rail_flows += np.bincount(self._rail_of[stage.source], stage.flows, len(self.rails))
        self.rail_ns += self._stage_rail_ns + idle_ns * (self._stage_rail_ns > 0)
        if self.stages:
            self.begin_stage()


class _Run:
    def __init__(
        self, emulation: Emulation, plan: TrafficPlan, check: JobCheck, access: Access | None, settings: RxdSettings
    ) -> None:
        self._plan = plan
        self._access = access
        self._pairs_left_out = 0
        self._packets = -(-plan.message_bytes // (settings.packet_bytes - SEGMENT.size)) or 1
        self._message_wire_bytes = plan.message_bytes + self._packets * (SEGMENT.size + OVERHEAD_BYTES)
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
        self._busy_ns = np.zeros(len(model.pool_sizes))
        """By port."""
        self._rates: list[tuple[Amounts, Amounts]] = []
        """Of each bundle of each stage as it began, with its flows."""

    def to_the_end(self, progress: Progress) -> TrafficResult:
        running = [job for job in self._jobs if job.stages]
        stage_count = sum(len(job.stages) for job in running)
        for job in running:
            job.begin_stage()
        shares_gbps: list[float] = []
        while running:
            self._until_a_stage_ends(running)
            progress("sharing", stage_count - sum(len(job.stages) for job in running), stage_count)
            if not shares_gbps and (done := [job.time_ns for job in running if not job.stages]):
                shares_gbps = [job.sent_bits * self._payload_share / min(done) for job in self._jobs]
            running = [job for job in running if job.stages]
        return self._result(shares_gbps or [0.0] * len(self._jobs))

    def _until_a_stage_ends(self, running: list[_JobFlows]) -> None:
        """A job that is alone needs as long as its busiest link does.

        Beside others its share counts, so the rates are worked out anew whenever half of the flows have ended.
        """
        ways = Ways(self._model, [job.stages[0] for job in running])
        while all(job.left.any() for job in running):
            left = np.concatenate([job.left for job in running])
            rates = ways.fair_rates(ways.count * (left > 0))
            for job, own in zip(running, ways.by_job(rates), strict=True):
                if (job.left == job.flow_bits).all() and own.any():
                    self._rates.append((own, job.stages[0].flows))
            ends_ns = np.divide(left, rates, out=np.where(left > 0, np.inf, 0.0), where=rates > 0)
            if len(running) == 1 or not rates.any():
                step_ns, bits = float(ways.port_loads(left * ways.count).max()), left
            else:
                half_ns = np.sort(ends_ns[rates > 0])[np.count_nonzero(rates) // 2]
                step_ns = float(min(half_ns, *(own.max() for own in ways.by_job(ends_ns))))
                bits = np.where(ends_ns <= step_ns * _SAME_TIME, left, rates * step_ns)
            self._busy_ns[ways.ports] += ways.port_loads(bits * ways.count)
            for job, own_bits, busy_ns in zip(
                running, ways.by_job(bits), ways.by_job(ends_ns.clip(max=step_ns)), strict=True
            ):
                job.advance(own_bits, busy_ns, step_ns)
        for job in running:
            if not job.left.any():
                job.end_stage(2 * ways.cables * HOP_LATENCY_NS)  # the first packet's way there, and the last ACK's back

    def _stages(self, job: Job, rails: dict[str, list[End]], seed: int) -> list[Bundles]:
        found = []
        for stage in [] if job.failure else self._plan.stages(job.order, list(rails.values()), seed):
            allowed = [pair for pair in stage if self._access.may_talk(*pair)] if self._access else stage
            self._pairs_left_out += len(stage) - len(allowed)
            found.append(self._model.pairs(allowed, job.sl))
        return found

    def _all_to_all(self, jobs: list[Job], rails: list[dict[str, list[End]]]) -> list[list[Bundles]]:
        model, access = self._model, self._access
        hosts = model.wiring.hosts
        access_kinds = [access.kind_of(end) if access else 0 for end in hosts]
        rail_of = [{end: rail for rail, ends in own.items() for end in ends} for own in rails]
        kinds: list[Hashable] = [
            (kind, *(own.get(end) for own in rail_of)) for end, kind in zip(hosts, access_kinds, strict=True)
        ]
        found = model.all_to_all([[] if job.failure else job.hosts for job in jobs], [job.sl for job in jobs], kinds)
        if access is not None:
            _, firsts, kind = np.unique(access_kinds, return_index=True, return_inverse=True)
            may_talk = np.array([[access.may_talk(hosts[one], hosts[other]) for other in firsts] for one in firsts])
            for place, bundles in enumerate(found):
                is_allowed = may_talk[kind[bundles.source], kind[bundles.destination]]
                self._pairs_left_out += round(bundles.flows[~is_allowed].sum())
                found[place] = Bundles(
                    bundles.source[is_allowed],
                    bundles.destination[is_allowed],
                    bundles.level[is_allowed],
                    bundles.flows[is_allowed],
                )
        return [[] if job.failure else [bundles] for job, bundles in zip(jobs, found, strict=True)]

    def _result(self, shares_gbps: list[float]) -> TrafficResult:
        jobs, message_bytes = self._jobs, self._plan.message_bytes
        messages = sum(job.pairs * job.messages for job in jobs)
        time_ns = max(job.time_ns for job in jobs)
        links = self._links(time_ns)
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
            busiest_links=tuple(load for load, _ in links[:BUSIEST_LINKS]),
            bottleneck=bottleneck_among([(load.link, load.utilization, inside) for load, inside in links]),
            rails=rail_loads(
                RailWork(rail, ends, float(flows) * job.messages * message_bytes, float(rail_ns))
                for job in jobs
                for (rail, ends), flows, rail_ns in zip(job.rails.items(), job.rail_flows, job.rail_ns, strict=True)
            ),
            jobs=tuple(
                JobResult(
                    hosts=len(job.job.hosts),
                    pairs=job.pairs,
                    sl=job.job.sl,
                    throughput_gbps=share_gbps,
                    time_ns=round(job.time_ns),
                    delivered=job.pairs * job.messages,
                    failure=job.job.failure,
                )
                for job, share_gbps in zip(jobs, shares_gbps, strict=True)
            ),
        )

    def _flow_gbps(self) -> dict[str, float]:
        if not self._rates:
            return {}
        rates, counts = map(np.concatenate, zip(*self._rates, strict=True))
        figures = {"min": rates.min(), "mean": np.average(rates, weights=counts), "max": rates.max()}
        return {name: float(rate) * self._payload_share for name, rate in figures.items()}

    def _links(self, time_ns: float) -> list[tuple[LinkLoad, bool]]:
        """The busiest links, and the busiest of a host. Each comes with whether it joins two switches."""
        model, fabric = self._model, self._model.wiring.fabric
        labels = distinct_labels(fabric.nodes.values())
        used = np.flatnonzero(self._busy_ns)
        ranked = used[np.argsort(-self._busy_ns[used].round(3), kind="stable")]
        found = []
        for port in [*ranked[:BUSIEST_LINKS].tolist(), *ranked[~model.joins_switches(ranked)][:1].tolist()]:
            cable, busy_ns = fabric.cable(model.port_end(port)), float(self._busy_ns[port])
            name = " -> ".join(f"{labels[guid]}:{number}" for guid, number in (cable.a, cable.b))
            sent_bytes = busy_ns * cable.width * cable.speed / 8000
            packets = round(sent_bytes / self._message_wire_bytes * self._packets)
            load = LinkLoad(name, packets, round(sent_bytes), busy_ns / time_ns, 0)
            found.append((load, bool(model.joins_switches(np.array(port)))))
        return list(dict.fromkeys(found))
