"""Running a pattern between hosts. The senders run inline, so that thousands of them cost no tasks."""

import array
import collections
import functools
from collections.abc import Callable, Iterator, Sequence

import attrs
import trio

from emu.base.errors import UsageError
from emu.base.events import Progress, no_progress
from emu.base.randomness import Stream
from emu.fabric.model import End, EndRef
from emu.fabric.rails import rails_of
from emu.host.rxd.context import RxdSettings
from emu.host.rxd.errors import EndpointClosedError, TransferError
from emu.host.rxd.matching import Arrival, Receive
from emu.host.rxd.outbound import Outcome
from emu.judge.settling import settle
from emu.kernel.core import Waiter
from emu.network.hardware import Device
from emu.network.snapshot import working_fabric
from emu.scenario.emulation import Emulation
from emu.scenario.endpoints.hosts import SERIAL_MASK, Host
from emu.scenario.traffic.ledger import Ledger
from emu.scenario.traffic.loads import Loads, RailLoad, port_rate_mbps
from emu.scenario.traffic.patterns import TrafficPlan, host_order
from emu.scenario.traffic.result import TrafficResult

_OUTSTANDING_BYTES = 4 << 20
_OUTSTANDING_BYTES_IN_ALL = 256 << 20
_RETRY_FULL_QUEUE_NS = 10_000
_PATH_POLL_S, _PATH_PATIENCE_NS = 1e-4, 10_000_000  # a path that takes longer is part of the time
_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}


async def run_traffic(
    emulation: Emulation,
    plan: TrafficPlan,
    hosts: Sequence[EndRef | None] | None = None,
    settings: RxdSettings | None = None,
    progress: Progress = no_progress,
) -> TrafficResult:
    """Faults may strike meanwhile: every send ends, and a host that comes back takes part again.

    None among the hosts is an empty place, which keeps the distances between the others.
    """
    await emulation.gate()
    if isinstance(hosts, str):
        raise UsageError("hosts is a list of two or more")
    if emulation.managers.running and not emulation.judge.recovery_log.brought_up:
        await settle(emulation.judge)
    order: Sequence[End | None]
    if hosts is None:
        order = usual_host_order(emulation)
    else:
        order = [None if ref is None else emulation.network.fabric.end(ref) for ref in hosts]
        if len(set(order) - {None}) != len(order) - order.count(None):
            raise UsageError("a host is listed twice")
    run = _Run(emulation, plan, order, settings, progress)
    try:
        return await run.to_the_end()
    finally:
        run.stop()


def usual_host_order(emulation: Emulation) -> list[End | None]:
    main = emulation.managers.main
    routing = main.report().routing if main else None
    subnet = working_fabric(emulation.network).subnet(emulation.judge.manager_at)
    return host_order(subnet, routing.host_order if routing else ())


@attrs.define
class _Sender:
    end: End
    serials: Iterator[int]
    room: int


class _Run:
    def __init__(
        self,
        emulation: Emulation,
        plan: TrafficPlan,
        order: Sequence[End | None],
        settings: RxdSettings | None,
        progress: Progress,
    ) -> None:
        self._emulation, self._plan, self._settings, self._progress = emulation, plan, settings, progress
        self._rails = rails_of(emulation.network.fabric, filter(None, order))
        stages = plan.stages(order, list(self._rails.values()), Stream(emulation.seed, "traffic pattern"))
        may_talk = emulation.judge.allowed_pairs()
        self._names = {end: emulation.hosts.name_of(end) for end in order if end is not None}
        self._stages = [allowed for stage in stages if (allowed := [pair for pair in stage if may_talk(*pair)])]
        self._flows = [pair for stage in self._stages for pair in stage]
        self._pairs_left_out = sum(map(len, stages)) - len(self._flows)
        self._messages = plan.messages_on(emulation.network.fabric, list(self._names), len(self._flows) or 1)
        self._ledger = Ledger(emulation.seed, plan.message_bytes, len(self._flows), self._messages)
        self._tag = emulation.hosts.new_tag()
        self._hosts: dict[End, Host] = {}
        self._joined: list[tuple[Host, Receive, int]] = []
        """Every endpoint that has taken part, with its receive and its retransmissions before that."""
        self._sent_ns = array.array("q", bytes(8 * len(self._flows) * self._messages))
        self._latencies_ns = array.array("q")
        self._pending = self._ended = 0
        self._last_ended_ns: dict[End, int] = {}
        """By sender, in the present stage."""
        self._succeeded = collections.Counter[End]()
        self._rail_ns = dict.fromkeys(self._rails, 0)
        self._waiter: Waiter | None = None
        self._stopped = False
        emulation.network.on_power_change.append(self._power_changed)

    def stop(self) -> None:
        self._stopped = True
        self._emulation.network.on_power_change.remove(self._power_changed)
        for host, receive, _ in self._joined:
            host.rxd.cancel(receive)

    async def to_the_end(self) -> TrafficResult:
        kernel, datapath = self._emulation.kernel, self._emulation.network.datapath
        deadlocks_before = len(datapath.deadlocks)
        for end in self._names:
            self._join(end)
        await self._until_done(len(self._flows), self._connect)
        await self._look_up_paths()
        loads, first_flow, capacity_millibits = Loads(self._emulation.network), 0, 0
        for stage in self._stages:
            stage_start_ns, flows = kernel.now_ns, range(first_flow, first_flow + len(stage))
            rate_mbps = min(sum(map(self._rate_mbps, set(side))) for side in zip(*stage, strict=True))
            await self._until_done(len(stage) * self._messages, functools.partial(self._start_stage, flows))
            capacity_millibits += rate_mbps * (kernel.now_ns - stage_start_ns)
            first_flow += len(stage)
            for rail, ends in self._rails.items():
                self._rail_ns[rail] += (
                    max(self._last_ended_ns.pop(end, stage_start_ns) for end in ends) - stage_start_ns
                )
        loads.stop()
        return self._result(capacity_millibits, loads, deadlocks_before)

    async def _look_up_paths(self) -> None:
        """Hosts that have met before shake no hands, but have forgotten their paths if the routes have changed."""
        pairs = dict.fromkeys(pair for flow in self._flows for pair in (flow, flow[::-1]))
        hosts = ((self._hosts.get(source), self._names[destination]) for source, destination in pairs)
        unknown = [(host, name) for host, name in hosts if host and not host.rxd.closed and not host.knows_path(name)]
        deadline_ns = self._emulation.kernel.now_ns + _PATH_PATIENCE_NS
        for host, name in unknown:
            host.look_up_path(name)
        while unknown and self._emulation.kernel.now_ns < deadline_ns:
            await trio.sleep(_PATH_POLL_S)
            await self._emulation.gate()
            unknown = [(host, name) for host, name in unknown if not host.knows_path(name)]

    async def _until_done(self, count: int, start: Callable[[], None]) -> None:
        self._pending, self._waiter = count, Waiter(self._emulation.kernel, "the traffic to end", patient=True)
        start()
        if count:
            await self._waiter.wait()

    def _one_done(self, _: object = None) -> None:
        self._pending -= 1
        if not self._pending and self._waiter is not None:
            self._waiter.wake()

    def _join(self, end: End) -> Host | None:
        """The endpoint of a host, opened again if it has rebooted. None while the host is down or gone."""
        host = self._hosts.get(end)
        if host is None or host.rxd.closed:
            device = self._emulation.network.devices.get(end.guid)
            if device is None or not device.powered or end.guid not in self._emulation.network.fabric.nodes:
                return None
            host = self._hosts[end] = self._emulation.hosts.open(end, self._settings)
            receive = Receive(functools.partial(self._arrive, end), tag=self._tag, ignore=SERIAL_MASK, min_free=0)
            self._joined.append((host, receive, host.rxd.statistics().retransmits))
            host.rxd.post(receive)
        return host

    def _power_changed(self, device: Device) -> None:
        for port in device.ports.values():
            if port.end in self._names:
                self._join(port.end)

    def _connect(self) -> None:
        for source, destination in self._flows:
            if host := self._join(source):
                host.rxd.connect(host.rxd.addresses.insert(self._names[destination]), self._one_done)
            else:
                self._one_done()

    def _start_stage(self, flows: range) -> None:
        by_source: dict[End, list[int]] = {}
        for flow in flows:
            by_source.setdefault(self._flows[flow][0], []).append(flow)
        queue_size = (self._settings or RxdSettings()).queue_size
        room_bytes = min(_OUTSTANDING_BYTES, _OUTSTANDING_BYTES_IN_ALL // len(by_source))
        room = max(min(room_bytes // (self._plan.message_bytes or 1), queue_size // 2), 2)
        for end, own in by_source.items():
            self._feed(_Sender(end, self._serials(own), room))

    def _serials(self, flows: list[int]) -> Iterator[int]:
        return (self._ledger.serial(flow, number) for number in range(self._messages) for flow in flows)

    def _feed(self, sender: _Sender) -> None:
        while not self._stopped and sender.room:
            host = self._join(sender.end)
            if host is not None and not host.rxd.can_send:
                self._emulation.kernel.call_at(self._emulation.kernel.now_ns + _RETRY_FULL_QUEUE_NS, self._feed, sender)
                return
            serial = next(sender.serials, None)
            if serial is None:
                return
            payload, self._sent_ns[serial] = self._ledger.send(serial), self._emulation.kernel.now_ns
            if host is None:
                self._end_send(serial, False)
                continue
            sender.room -= 1
            peer = host.rxd.addresses.insert(self._names[self._flows[serial // self._messages][1]])
            host.rxd.send(peer, payload, functools.partial(self._complete, sender, serial), tag=self._tag | serial)

    def _complete(self, sender: _Sender, serial: int, outcome: Outcome) -> None:
        sender.room += 1
        self._end_send(serial, not isinstance(outcome, TransferError))
        if isinstance(outcome, EndpointClosedError):  # let the endpoint finish closing
            self._emulation.kernel.call_at(self._emulation.kernel.now_ns, self._feed, sender)
        else:
            self._feed(sender)

    def _end_send(self, serial: int, succeeded: bool) -> None:
        self._ledger.complete(serial, succeeded)
        source = self._flows[serial // self._messages][0]
        self._succeeded[source] += succeeded
        self._last_ended_ns[source] = self._emulation.kernel.now_ns
        self._ended += 1
        self._progress("sending", self._ended, len(self._sent_ns))
        self._one_done()

    def _arrive(self, at: End, arrival: Arrival | TransferError) -> None:
        if isinstance(arrival, Arrival):
            serial = (arrival.tag or 0) & SERIAL_MASK
            source, destination = self._flows[serial // self._messages % len(self._flows)]
            right_ends = destination == at and self._names[source] == arrival.source
            if self._ledger.arrive(serial, arrival.payload, right_ends=right_ends):
                self._latencies_ns.append(self._emulation.kernel.now_ns - self._sent_ns[serial])

    def _rate_mbps(self, end: End) -> int:
        device = self._emulation.network.devices.get(end.guid)
        return port_rate_mbps(device.ports[end.port]) if device else 0

    def _rail_load(self, rail: str) -> RailLoad:
        ends = self._rails[rail]
        bits = 8 * self._plan.message_bytes * sum(self._succeeded[end] for end in ends)
        return RailLoad(rail, len(ends), bits / (self._rail_ns[rail] or 1))

    def _result(self, capacity_millibits: int, loads: Loads, deadlocks_before: int) -> TrafficResult:
        ledger, latencies = self._ledger, sorted(self._latencies_ns)
        ranks = {name: (len(latencies) * percent - 1) // 100 for name, percent in _PERCENTILES.items() if latencies}
        return TrafficResult(
            pattern=self._plan.pattern,
            hosts=len(self._names),
            pairs=len(self._flows),
            pairs_left_out=self._pairs_left_out,
            message_bytes=self._plan.message_bytes,
            sent=ledger.sent,
            delivered=ledger.delivered,
            failed=ledger.failed,
            lost=ledger.lost,
            delivered_twice=ledger.delivered_twice,
            out_of_order=ledger.out_of_order,
            damaged=ledger.damaged,
            retransmits=sum(host.rxd.statistics().retransmits - before for host, _, before in self._joined),
            discards=sum(load.dropped for load in loads.by_port.values()),
            packet_hops=sum(load.packets_sent for load in loads.by_port.values()),
            deadlocks=tuple(self._emulation.network.datapath.deadlocks[deadlocks_before:]),
            time_ns=loads.time_ns,
            latency_ns={name: latencies[rank] for name, rank in ranks.items()},
            link_rate_share=8000 * ledger.delivered * self._plan.message_bytes / (capacity_millibits or 1),
            busiest_links=loads.busiest_links(),
            bottleneck=loads.bottleneck(),
            rails=tuple(map(self._rail_load, self._rails)),
        )
