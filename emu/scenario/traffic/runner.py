"""Running a pattern as RxD messages between hosts.

Each job first opens its endpoints, shakes hands and looks up its paths, none of which is timed. Then all jobs start at
once. A sender posts a few messages, and another whenever one completes. It does so in callbacks from the kernel's
events, so that thousands of senders cost no tasks. A `Ledger` checks every arrival against what was sent.
"""

import array
import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import trio

from emu.base.events import Progress, no_progress
from emu.base.randomness import Stream
from emu.fabric.model import End
from emu.fabric.rails import rails_of
from emu.host.rxd.context import EndpointClosedError, RxdSettings, TransferError
from emu.host.rxd.inbound import Arrival, Receive
from emu.host.rxd.outbound import Outcome
from emu.judge.settling import settle
from emu.kernel import Waiter
from emu.network.devices.hardware import Device
from emu.scenario.emulation import Emulation
from emu.scenario.endpoints.hosts import SERIAL_MASK, USUAL_QUEUE_PAIR, Host
from emu.scenario.traffic.flow_model import run_flows
from emu.scenario.traffic.jobs import Job, JobCheck, TrafficPlan, with_hosts
from emu.scenario.traffic.result import JobResult, Loads, RailWork, TrafficResult, port_rate_mbps, rail_loads

_OUTSTANDING_BYTES = 4 << 20
_OUTSTANDING_BYTES_IN_ALL = 256 << 20
_RETRY_FULL_QUEUE_NS = 10_000
_PATH_POLL_S = 1e-4
_PATH_PATIENCE_NS = 10_000_000
"""A path that takes longer to look up becomes part of the job's time."""
_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
_COUNTS = ("sent", "delivered", "failed", "lost", "delivered_twice", "out_of_order", "damaged")

_PERIOD_BYTES = 65_521
"""Payloads repeat after this many bytes. It is a prime, so that bytes in the wrong place do not look right."""
_STRIDE_BYTES = 4_099
"""Each payload starts this much further into the period than the one before, so that no neighbours are equal."""
_COMPLETED, _DELIVERED = 1, 2
"""The bits that the ledger keeps for each message."""


async def run_traffic(
    emulation: Emulation,
    plan: TrafficPlan,
    jobs: Sequence[Job],
    settings: RxdSettings | None = None,
    progress: Progress = no_progress,
) -> TrafficResult:
    """Faults may strike meanwhile: every send ends, and a host that comes back takes part again."""
    await emulation.gate()
    if emulation.managers.running and not emulation.judge.recovery_log.brought_up:
        await settle(emulation.judge)
    if plan.model == "flow":
        return run_flows(emulation, plan, jobs, settings or RxdSettings(), progress)
    jobs = with_hosts(emulation, jobs)
    plan.require_fit([job.order for job in jobs])
    warnings: list[str] = []
    if any(job.sl is not None for job in jobs):
        check = JobCheck(emulation, emulation.judge.judge(insist=False), jobs)
        jobs = check.jobs()
        warnings = check.warnings()
    run = _PacketRun(emulation, plan, jobs, settings, progress)
    try:
        return attrs.evolve(await run.run(), warnings=tuple(warnings))
    finally:
        run.stop()


class _PacketRun:
    """All the jobs, which start at the same instant."""

    def __init__(
        self,
        emulation: Emulation,
        plan: TrafficPlan,
        jobs: Sequence[Job],
        settings: RxdSettings | None,
        progress: Progress,
    ) -> None:
        self._emulation = emulation
        self._plan = plan
        self._progress = progress
        self._ended = 0
        self._jobs = [_JobRun(emulation, plan, job, len(jobs), settings, self._count_send) for job in jobs]
        self._sends = sum(job.sends for job in self._jobs)
        self._running = [job for job in self._jobs if job.flows]
        self._shares_gbps: list[float] = []
        """The throughput of each job until the first was done."""
        self._waiter = Waiter(emulation.kernel, "the traffic to end", patient=True)
        emulation.network.on_power_change.append(self._power_changed)

    def stop(self) -> None:
        self._emulation.network.on_power_change.remove(self._power_changed)
        for job in self._jobs:
            job.stop()

    async def run(self) -> TrafficResult:
        deadlocks_before = len(self._emulation.network.datapath.deadlocks)
        for job in self._running:
            await job.prepare()
        loads = Loads(self._emulation.network)
        if self._running:
            for job in list(self._running):
                job.start(self._job_done)
            await self._waiter.wait()
        loads.stop()
        return self._result(loads, deadlocks_before)

    def _job_done(self, job: "_JobRun") -> None:
        """Measure every job's throughput when the first ends.

        A job with failed sends may end at once, so is skipped.
        """
        self._running.remove(job)
        if not self._shares_gbps and not (job.ledger.failed and self._running):
            self._shares_gbps = [8 * each.arrived_bytes() / (job.time_ns or 1) for each in self._jobs]
        if not self._running:
            self._waiter.wake()

    def _count_send(self) -> None:
        self._ended += 1
        self._progress("sending", self._ended, self._sends)

    def _power_changed(self, device: Device) -> None:
        for job in self._jobs:
            job.power_changed(device)

    def _result(self, loads: Loads, deadlocks_before: int) -> TrafficResult:
        jobs = self._jobs
        message_bytes = self._plan.message_bytes
        latencies = sorted(itertools.chain.from_iterable(job.latencies_ns for job in jobs))
        ranks = {name: (len(latencies) * percent - 1) // 100 for name, percent in _PERCENTILES.items() if latencies}
        counts: dict[str, Any] = {name: sum(getattr(job.ledger, name) for job in jobs) for name in _COUNTS}
        return TrafficResult(
            pattern=self._plan.pattern,
            hosts=len({end for job in jobs for end in job.names}),
            pairs=sum(len(job.flows) for job in jobs),
            pairs_left_out=sum(job.pairs_left_out for job in jobs),
            message_bytes=message_bytes,
            **counts,
            retransmits=sum(job.retransmits() for job in jobs),
            discards=sum(load.dropped for load in loads.by_port.values()),
            packet_hops=sum(load.packets_sent for load in loads.by_port.values()),
            deadlocks=tuple(self._emulation.network.datapath.deadlocks[deadlocks_before:]),
            time_ns=loads.time_ns,
            latency_ns={name: latencies[rank] for name, rank in ranks.items()},
            link_rate_share=8000 * counts["delivered"] * message_bytes / (sum(j.capacity_millibits for j in jobs) or 1),
            busiest_links=loads.busiest_links(),
            bottleneck=loads.bottleneck(),
            rails=rail_loads(work for job in jobs for work in job.rail_work()),
            jobs=tuple(map(_JobRun.result, jobs, self._shares_gbps or [0.0] * len(jobs))),
        )


@attrs.define
class _Sender:
    """One host's part in a stage."""

    end: End
    serials: Iterator[int]
    """The messages that it has yet to post."""
    room: int
    """How many more it may have outstanding."""


class _JobRun:
    """One job. If it has an SL, or runs beside others, it opens endpoints of its own, so jobs may share hosts."""

    def __init__(
        self,
        emulation: Emulation,
        plan: TrafficPlan,
        job: Job,
        job_count: int,
        settings: RxdSettings | None,
        on_send_ended: Callable[[], None],
    ) -> None:
        self._emulation = emulation
        self._plan = plan
        self._job = job
        self._settings = settings
        self._on_send_ended = on_send_ended
        self._room_bytes = _OUTSTANDING_BYTES_IN_ALL // job_count
        self._rails = rails_of(emulation.network.fabric, job.hosts)
        stages = [] if job.failure else plan.stages(job.order, list(self._rails.values()), emulation.seed)
        may_talk = emulation.judge.allowed_pairs()
        self.names = {end: emulation.hosts.name_of(end) for end in job.hosts}
        self._stages = [allowed for stage in stages if (allowed := [pair for pair in stage if may_talk(*pair)])]
        self.flows = [pair for stage in self._stages for pair in stage]
        self.pairs_left_out = sum(map(len, stages)) - len(self.flows)
        self._messages = plan.messages_on(emulation.network.fabric, job.hosts, len(self.flows) or 1)
        self.sends = len(self.flows) * self._messages
        self.ledger = Ledger(emulation.seed, plan.message_bytes, len(self.flows), self._messages)
        self._tag = emulation.hosts.new_tag()
        is_usual = job_count == 1 and job.sl is None
        self._queue_pair = USUAL_QUEUE_PAIR if is_usual else emulation.hosts.new_queue_pair(job.sl)
        self._hosts: dict[End, Host] = {}
        self._opened: list[tuple[Host, Receive, int]] = []
        """Every endpoint that has taken part, with its posted receive, and its retransmissions before it joined."""
        self._sent_ns = array.array("q", bytes(8 * self.sends))
        self.latencies_ns = array.array("q")
        self._pending = 0
        """The handshakes, or the sends of the present stage, that have yet to end."""
        self._when_none_pending: Callable[[], object] = lambda: None
        self._last_ended_ns: dict[End, int] = {}
        """When each sender's last send of the present stage ended."""
        self._succeeded = collections.Counter[End]()
        self._rail_ns = dict.fromkeys(self._rails, 0)
        self._stopped = False
        self.time_ns = self.capacity_millibits = 0

    def stop(self) -> None:
        self._stopped = True
        for host, receive, _ in self._opened:
            host.rxd.cancel(receive)
            if self._queue_pair != USUAL_QUEUE_PAIR:
                host.close()

    async def prepare(self) -> None:
        """Open the endpoints, shake hands for every pair, and look up the paths."""
        for end in self.names:
            self._endpoint(end)
        waiter = Waiter(self._emulation.kernel, "the traffic to end", patient=True)
        self._pending = len(self.flows)
        self._when_none_pending = waiter.wake
        for source, destination in self.flows:
            if host := self._endpoint(source):
                host.rxd.connect(host.rxd.addresses.insert(self.names[destination]), self._one_done)
            else:
                self._one_done()
        await waiter.wait()
        await self._look_up_paths()

    def start(self, on_done: Callable[["_JobRun"], None]) -> None:
        kernel = self._emulation.kernel
        steps = self._steps(on_done)

        def go_on(_: object) -> None:
            if not self._stopped:
                next(steps, None)

        self._when_none_pending = lambda: kernel.call_at(kernel.now_ns, go_on)
        next(steps)

    def _steps(self, on_done: Callable[["_JobRun"], None]) -> Iterator[None]:
        """Start each stage in turn, and yield until its last send has ended."""
        kernel = self._emulation.kernel
        first_flow = 0
        for stage in self._stages:
            start_ns = kernel.now_ns
            rate_mbps = min(sum(map(self._rate_mbps, set(side))) for side in zip(*stage, strict=True))
            self._pending = len(stage) * self._messages
            self._start_stage(range(first_flow, first_flow + len(stage)))
            yield
            self.time_ns += kernel.now_ns - start_ns
            self.capacity_millibits += rate_mbps * (kernel.now_ns - start_ns)
            first_flow += len(stage)
            for rail, ends in self._rails.items():
                self._rail_ns[rail] += max(self._last_ended_ns.pop(end, start_ns) for end in ends) - start_ns
        on_done(self)

    def arrived_bytes(self) -> int:
        """The payload so far. Partial messages count, or a slow job's share of a short run would be too low."""
        is_busy = self.ledger.delivered + self.ledger.failed < self.ledger.sent
        parts = sum(host.rxd.partial_bytes for host in self._hosts.values()) if is_busy else 0
        return self.ledger.delivered * self._plan.message_bytes + parts

    def retransmits(self) -> int:
        return sum(host.rxd.statistics().retransmits - before for host, _, before in self._opened)

    def rail_work(self) -> Iterator[RailWork]:
        for rail, ends in self._rails.items():
            messages = sum(self._succeeded[end] for end in ends)
            yield RailWork(rail, ends, messages * self._plan.message_bytes, self._rail_ns[rail])

    def result(self, throughput_gbps: float) -> JobResult:
        return JobResult(
            hosts=len(self.names),
            pairs=len(self.flows),
            sl=self._job.sl,
            throughput_gbps=throughput_gbps,
            time_ns=self.time_ns,
            delivered=self.ledger.delivered,
            failed=self.ledger.failed,
            failure=self._job.failure,
        )

    async def _look_up_paths(self) -> None:
        """Hosts that have met before need no handshake, but have forgotten their paths if the routes have changed."""
        pairs = dict.fromkeys(pair for flow in self.flows for pair in (flow, flow[::-1]))
        hosts = ((self._hosts.get(source), self.names[destination]) for source, destination in pairs)
        unknown = [(host, name) for host, name in hosts if host and not host.rxd.closed and not host.knows_path(name)]
        deadline_ns = self._emulation.kernel.now_ns + _PATH_PATIENCE_NS
        for host, name in unknown:
            host.look_up_path(name)
        while unknown and self._emulation.kernel.now_ns < deadline_ns:
            await trio.sleep(_PATH_POLL_S)
            await self._emulation.gate()
            unknown = [(host, name) for host, name in unknown if not host.knows_path(name)]

    def _one_done(self, _: object = None) -> None:
        self._pending -= 1
        if not self._pending:
            self._when_none_pending()

    def _endpoint(self, end: End) -> Host | None:
        """The endpoint of a host, opened again if it has rebooted. None while the host is down or gone."""
        host = self._hosts.get(end)
        if host is None or host.rxd.closed:
            device = self._emulation.network.devices.get(end.guid)
            if device is None or not device.powered or end.guid not in self._emulation.network.fabric.nodes:
                return None
            host = self._hosts[end] = self._emulation.hosts.open(end, self._settings, self._queue_pair)
            receive = Receive(functools.partial(self._arrive, end), tag=self._tag, ignore=SERIAL_MASK, min_free=0)
            self._opened.append((host, receive, host.rxd.statistics().retransmits))
            host.rxd.post(receive)
        return host

    def power_changed(self, device: Device) -> None:
        for port in device.ports.values():
            if port.end in self.names and self.flows:
                self._endpoint(port.end)

    def _start_stage(self, flows: range) -> None:
        by_source: dict[End, list[int]] = {}
        for flow in flows:
            by_source.setdefault(self.flows[flow][0], []).append(flow)
        queue_size = (self._settings or RxdSettings()).queue_size
        room_bytes = min(_OUTSTANDING_BYTES, self._room_bytes // len(by_source))
        room = max(min(room_bytes // (self._plan.message_bytes or 1), queue_size // 2), 2)
        for end, own in by_source.items():
            self._feed(_Sender(end, self._serials(own), room))

    def _serials(self, flows: list[int]) -> Iterator[int]:
        """A sender's messages: the first to each of its peers, then the second to each, and so on."""
        return (self.ledger.serial(flow, number) for number in range(self._messages) for flow in flows)

    def _feed(self, sender: _Sender) -> None:
        """Post as many messages as the sender has room for. Those of a host that is down fail at once."""
        while not self._stopped and sender.room:
            host = self._endpoint(sender.end)
            if host is not None and not host.rxd.can_send:
                self._emulation.kernel.call_at(self._emulation.kernel.now_ns + _RETRY_FULL_QUEUE_NS, self._feed, sender)
                return
            serial = next(sender.serials, None)
            if serial is None:
                return
            payload = self.ledger.send(serial)
            self._sent_ns[serial] = self._emulation.kernel.now_ns
            if host is None:
                self._end_send(serial, False)
                continue
            sender.room -= 1
            peer = host.rxd.addresses.insert(self.names[self.flows[serial // self._messages][1]])
            host.rxd.send(peer, payload, functools.partial(self._complete, sender, serial), tag=self._tag | serial)

    def _complete(self, sender: _Sender, serial: int, outcome: Outcome) -> None:
        sender.room += 1
        self._end_send(serial, not isinstance(outcome, TransferError))
        if isinstance(outcome, EndpointClosedError):  # let the endpoint finish closing
            self._emulation.kernel.call_at(self._emulation.kernel.now_ns, self._feed, sender)
        else:
            self._feed(sender)

    def _end_send(self, serial: int, succeeded: bool) -> None:
        self.ledger.complete(serial, succeeded)
        source = self.flows[serial // self._messages][0]
        self._succeeded[source] += succeeded
        self._last_ended_ns[source] = self._emulation.kernel.now_ns
        self._on_send_ended()
        self._one_done()

    def _arrive(self, at: End, arrival: Arrival | TransferError) -> None:
        if isinstance(arrival, Arrival):
            serial = (arrival.tag or 0) & SERIAL_MASK
            source, destination = self.flows[serial // self._messages % len(self.flows)]
            right_ends = destination == at and self.names[source] == arrival.source
            if self.ledger.arrive(serial, arrival.payload, right_ends=right_ends):
                self.latencies_ns.append(self._emulation.kernel.now_ns - self._sent_ns[serial])

    def _rate_mbps(self, end: End) -> int:
        device = self._emulation.network.devices.get(end.guid)
        return port_rate_mbps(device.ports[end.port]) if device else 0


class Ledger:
    """The payloads of a job, and the check of what arrives against what was sent.

    A flow is the messages from one host to another. Each message has a serial number, and those of a flow rise in the
    order in which they are sent. A payload is a slice of one random pool, at an offset that the serial number gives.
    """

    def __init__(self, seed: int, message_bytes: int, flows: int, messages: int) -> None:
        period = Stream(seed, "payloads").bits(8 * _PERIOD_BYTES).to_bytes(_PERIOD_BYTES)
        self._pool = period * (2 + message_bytes // _PERIOD_BYTES)
        self._message_bytes = message_bytes
        self._messages = messages
        self._marks = bytearray(flows * messages)
        self._highest = [-1] * flows
        self.sent = self.failed = self.delivered = self.delivered_twice = self.out_of_order = self.damaged = 0

    @property
    def lost(self) -> int:
        """Sends that completed, though their message never arrived whole."""
        return self._marks.count(_COMPLETED)

    def serial(self, flow: int, number: int) -> int:
        return flow * self._messages + number

    def send(self, serial: int) -> memoryview:
        self.sent += 1
        start = self._start(serial)
        return memoryview(self._pool)[start : start + self._message_bytes]

    def complete(self, serial: int, succeeded: bool) -> None:
        if succeeded:
            self._marks[serial] |= _COMPLETED
        else:
            self.failed += 1

    def arrive(self, serial: int, payload: bytes, *, right_ends: bool = True) -> bool:
        """Whether this is the first whole arrival of the message."""
        whole = len(payload) == self._message_bytes and self._pool.startswith(payload, self._start(serial))
        if not (whole and right_ends and serial < len(self._marks)):
            self.damaged += 1
            return False
        if self._marks[serial] & _DELIVERED:
            self.delivered_twice += 1
            return False
        self._marks[serial] |= _DELIVERED
        self.delivered += 1
        flow, number = divmod(serial, self._messages)
        self.out_of_order += number < self._highest[flow]
        self._highest[flow] = max(number, self._highest[flow])
        return True

    @staticmethod
    def _start(serial: int) -> int:
        return serial * _STRIDE_BYTES % _PERIOD_BYTES
