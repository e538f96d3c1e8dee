"""Flow control and queues. A frame waits at its output port until the link is free and the far buffer has room.

`links.py` defines frames, channels and lanes. Each time that a link becomes free, its arbiter chooses among the lanes
that have enough credits for their first frame. A frame that finds the link free and no queue leaves at once. A frame
takes credits when it starts on the link, and `release` returns them when the frame has left the switch at the far end.
The return of credits needs no kernel event: each lane keeps returning credits in a heap by arrival time, and a channel
that is short of credits sleeps until the earliest arrival.

A search tells a deadlock from congestion:

1. Start at a lane whose queue has not moved. Find the frames that hold this lane's credits, and the lanes in whose
   queues those frames wait. Repeat from each lane that is found.
2. Rule out a lane if it could send once all the lanes that are already ruled out had emptied. Repeat until no further
   lane can be ruled out.
3. The remaining lanes can never send. Report a short cycle from each strongly connected component that they form.
"""

from collections.abc import Callable, Mapping
from heapq import heappush
from typing import Any, NamedTuple, TypeAlias

import attrs

from emu.fabric.model import End, distinct_labels
from emu.kernel import Kernel
from emu.network.datapath.links import NEVER_NS, Channel, Frame, Lane, PortCounters
from emu.network.devices.hardware import HOP_LATENCY_NS, DevicePort
from emu.wire.datagram import OVERHEAD_BYTES

_Holdings: TypeAlias = dict[Lane, dict[Frame, list[Lane]]]
"""For each lane, the frames that hold its credits. For each frame, the onward lanes that it or its copies wait for."""


class BlockedLink(NamedTuple):
    sender: End
    receiver: End
    lane: int
    label: str


@attrs.frozen
class Deadlock:
    """A cycle of links. The buffer at the end of each link is full of packets that wait for the next link."""

    time_ns: int
    links: tuple[BlockedLink, ...]

    def to_json(self) -> dict[str, Any]:
        return {"time_ns": self.time_ns, "links": [link.label for link in self.links]}


class FlowControl:
    def __init__(
        self,
        kernel: Kernel,
        counters: Mapping[DevicePort, PortCounters],
        on_arrival: Callable[[Frame], None],
        on_deadlock: Callable[[Deadlock], None],
    ) -> None:
        self._kernel = kernel
        self._counters = counters
        self._on_arrival = on_arrival
        self._on_deadlock = on_deadlock
        self._agenda: dict[int, list[Frame | Channel]] = {}
        """By time, the frames that arrive and the channels that wake then. Each time has a single kernel event."""
        self.channels: dict[DevicePort, Channel] = {}
        """The channels that are in use, by the port that sends."""

    def offer(self, frame: Frame, port: DevicePort, vl: int, urgent: bool = False) -> None:
        """Send a frame on a VL of a port, or queue it. If the port cannot send it at all, discard it.

        An `urgent` frame is queued ahead of all that are not. Only a host's own frames are ever urgent.
        """
        channel = self.channels.get(port)
        if channel is None or channel.info is not port.info or channel.arbitration is not port.arbitration:
            channel = self._channel_of(port)
        now_ns = self._kernel.now_ns
        if (
            channel is None
            or (
                frame.size > channel.max_frame_bytes
                and len(frame.datagram.payload) > channel.max_frame_bytes - OVERHEAD_BYTES
            )
            or (lane := channel.usable.get(vl) or channel.open_lane(vl)) is None
        ):
            self._counters[port].discards += 1
            self.release(frame, now_ns)
        elif frame.hops and channel.rate_mbps > frame.channel.rate_mbps and self._defer_if_early(frame, channel, vl):
            return
        elif (
            not channel.backlog
            and channel.free_ns <= now_ns
            and (lane.credits >= frame.credits or lane.credits_at(now_ns) >= frame.credits)
        ):
            self._transmit(lane, frame, now_ns)
        else:
            channel.backlog += frame.credits
            if urgent:
                lane.queue.insert(lane.urgent, frame)
                lane.urgent += 1
            else:
                lane.queue.append(frame)
            if len(lane.queue) == 1:
                lane.head_since_ns = now_ns
                # A host's send queue is not checked: it has no lifetime, and cannot be part of a cycle.
                if frame.hops and lane.head_check_ns > now_ns + channel.stall_limit_ns:
                    self._check_head_at(lane, now_ns + channel.stall_limit_ns)
            if channel.wake_ns > channel.free_ns and lane.queue[0] is frame:
                self._wake_at(channel, now_ns)

    def release(self, frame: Frame, time_ns: int) -> None:
        """Note that a frame has left the place where it waited, by being sent on or dropped at this time.

        If the frame was in a switch's input buffer, return its credits. Otherwise call its `departed` callback.
        """
        lane = frame.held_in
        if lane is not None:
            frame.held_in = None
            time_ns += HOP_LATENCY_NS
            heappush(lane.returns, (time_ns, frame.credits))
            if lane.queue and time_ns < lane.channel.wake_ns:
                self._wake_at(lane.channel, time_ns)
        elif frame.departed is not None:
            frame.departed(time_ns)
            frame.departed = None

    def shut(self, port: DevicePort) -> None:
        """Remove the channel of a port whose link is down. The frames on the cable and in the queues are lost."""
        channel = self.channels.pop(port, None)
        if channel is not None:
            channel.up = False
            for lane in channel.lanes.values():
                self._discard_all(lane)

    def _defer_if_early(self, frame: Frame, channel: Channel, vl: int) -> bool:
        """Hold back cut-through onto a faster link, on which the frame's tail would leave before it had come in.

        Return True if the frame will be offered again later.
        """
        start_ns = frame.tail_ns - 8000 * frame.size // channel.rate_mbps
        if start_ns <= self._kernel.now_ns:
            return False
        self._kernel.call_at(start_ns, lambda _: self.offer(frame, channel.port, vl))
        return True

    def _channel_of(self, port: DevicePort) -> Channel | None:
        """Return the port's channel with its present settings, or None if its link is down."""
        if (channel := self.channels.get(port)) is not None:
            channel.read_settings()
            for number, lane in channel.lanes.items():
                if channel.open_lane(number) is None:
                    self._discard_all(lane)
        elif port.peer is not None:
            channel = self.channels[port] = Channel(port, port.peer, self._counters[port], self._counters[port.peer])
        return channel

    def _transmit(self, lane: Lane, frame: Frame, now_ns: int) -> None:
        channel = lane.channel
        size = frame.size
        channel.free_ns = end_ns = now_ns - (-8000 * size // channel.rate_mbps)
        counters = channel.counters
        counters.packets_sent += 1
        counters.bytes_sent += size
        frame.channel = channel
        frame.tail_ns = end_ns + HOP_LATENCY_NS
        self.release(frame, end_ns)
        if channel.to_switch:  # a switch cuts through; a host takes packets whole, and as fast as they come
            lane.credits -= frame.credits
            frame.held_in = lane
            self._put_on_agenda(now_ns + HOP_LATENCY_NS, frame)
        else:
            self._put_on_agenda(frame.tail_ns, frame)

    def _wake_at(self, channel: Channel, time_ns: int) -> None:
        if time_ns < channel.free_ns:
            time_ns = channel.free_ns
        if time_ns < channel.wake_ns:
            channel.wake_ns = time_ns
            self._put_on_agenda(time_ns, channel)

    def _put_on_agenda(self, time_ns: int, item: Frame | Channel) -> None:
        agenda = self._agenda
        if time_ns in agenda:
            agenda[time_ns].append(item)
        else:
            agenda[time_ns] = [item]
            self._kernel.call_at(time_ns, self._run_agenda, time_ns)

    def _run_agenda(self, now_ns: int) -> None:
        on_arrival = self._on_arrival
        for item in self._agenda.pop(now_ns):
            if type(item) is Frame:
                on_arrival(item)
            elif item.wake_ns == now_ns:  # else this wake-up has been superseded
                item.wake_ns = NEVER_NS
                self._send_next(item, now_ns)

    def _send_next(self, channel: Channel, now_ns: int) -> None:
        port = channel.port
        if channel.up and (channel.info is not port.info or channel.arbitration is not port.arbitration):
            self._channel_of(port)
        ready = {}
        for lane in channel.lanes.values():
            if lane.queue and lane.credits_at(now_ns) >= lane.queue[0].credits:
                ready[lane.number] = lane.queue[0].credits
        if not ready:
            for lane in channel.lanes.values():
                if lane.queue and lane.returns:
                    self._wake_at(channel, lane.returns[0][0])
            return
        if len(channel.lanes) > 1:  # else `lane` is the only lane already, from the first loop above
            lane = channel.lanes[channel.arbiter.choose(ready)]
        if channel.free_ns < now_ns:
            channel.counters.wait_ns += now_ns - max(channel.free_ns, lane.head_since_ns)
        self._transmit(lane, self._take_head(lane, now_ns), now_ns)
        if channel.backlog:
            self._wake_at(channel, now_ns)

    def _take_head(self, lane: Lane, now_ns: int) -> Frame:
        frame = lane.queue.popleft()
        lane.channel.backlog -= frame.credits
        lane.head_since_ns = now_ns
        lane.deadlocked = False
        if lane.urgent:
            lane.urgent -= 1
        return frame

    def _discard_all(self, lane: Lane) -> None:
        now_ns = self._kernel.now_ns
        while lane.queue:
            lane.channel.counters.discards += 1
            self.release(self._take_head(lane, now_ns), now_ns)
        if not lane.channel.backlog:
            lane.channel.wake_ns = NEVER_NS

    def _check_head_at(self, lane: Lane, time_ns: int) -> None:
        lane.head_check_ns = time_ns
        self._kernel.call_at(time_ns, self._check_head, lane)

    def _check_head(self, lane: Lane) -> None:
        """If a lane's first frame has stalled, search for a deadlock. Drop the frame if its lifetime is over."""
        now_ns = self._kernel.now_ns
        channel = lane.channel
        if lane.head_check_ns != now_ns:  # this check has been superseded
            return
        lane.head_check_ns = NEVER_NS
        if not lane.queue:
            return
        waited_ns = now_ns - lane.head_since_ns
        if waited_ns >= channel.stall_limit_ns and not lane.deadlocked:
            for deadlock in new_deadlocks(lane, self.channels, now_ns):
                self._on_deadlock(deadlock)
        if channel.life_ns is not None and waited_ns >= channel.life_ns:
            channel.counters.discards += 1
            channel.counters.expired += 1
            channel.counters.wait_ns += now_ns - max(min(channel.free_ns, now_ns), lane.head_since_ns)
            self.release(self._take_head(lane, now_ns), now_ns)
            channel.wake_ns = NEVER_NS
            if channel.backlog:
                self._wake_at(channel, now_ns)
        if lane.head_since_ns + channel.stall_limit_ns > now_ns:
            self._check_head_at(lane, lane.head_since_ns + channel.stall_limit_ns)
        elif channel.life_ns is not None:
            self._check_head_at(lane, lane.head_since_ns + channel.life_ns)


def new_deadlocks(start: Lane, channels: Mapping[DevicePort, Channel], now_ns: int) -> list[Deadlock]:
    """Return the cycles that keep `start` from ever sending. Their lanes are marked, so no cycle is returned twice."""
    stuck = _stuck_lanes(_holdings_from(start, channels))
    if all(lane.deadlocked for lane in stuck):
        return []
    import networkx  # noqa: PLC0415 - importing it takes 130 ms

    lanes = list(stuck)
    numbers = {lane: number for number, lane in enumerate(lanes)}
    waits = ((lane, awaited) for lane in lanes for onward in stuck[lane].values() for awaited in onward)
    graph = networkx.DiGraph([(numbers[lane], numbers[awaited]) for lane, awaited in waits if awaited in stuck])
    found = []
    for component in sorted(sorted(part) for part in networkx.strongly_connected_components(graph)):
        first = component[0]
        has_cycle = len(component) > 1 or graph.has_edge(first, first)  # over a loopback cable a lane waits for itself
        if has_cycle and not all(lanes[number].deadlocked for number in component):
            paths_from_first = networkx.single_source_shortest_path(graph, first)
            cycle = min((paths_from_first[last] for last in graph.pred[first] if last in paths_from_first), key=len)
            labels = distinct_labels(port.device.node for port in channels)
            found.append(Deadlock(now_ns, tuple(_describe(lanes[number], labels) for number in cycle)))
    for lane in lanes:
        lane.deadlocked = True
    return found


def _holdings_from(start: Lane, channels: Mapping[DevicePort, Channel]) -> _Holdings:
    """Collect the lanes that `start` waits for, directly or not. This is step 1 of the module's search."""
    holdings: _Holdings = {start: {}}
    reached = [start]
    for lane in reached:
        outputs = [channels[port] for port in lane.channel.peer.device.ports.values() if port in channels]
        for onward in (each for channel in outputs for each in channel.lanes.values()):
            for waiting in onward.queue:
                frame = waiting.fork.frame if waiting.fork else waiting
                if frame.held_in is lane:
                    holdings[lane].setdefault(frame, []).append(onward)
                    if onward not in holdings:
                        holdings[onward] = {}
                        reached.append(onward)
    return holdings


def _stuck_lanes(holdings: _Holdings) -> _Holdings:
    """Remove from `holdings` the lanes that will be able to send, and return it. This is step 2 of the search."""

    def stuck_credits(lane: Lane) -> int:
        return sum(frame.credits for frame, onward in holdings[lane].items() if not holdings.keys().isdisjoint(onward))

    while movable := [lane for lane in holdings if lane.capacity - stuck_credits(lane) >= lane.queue[0].credits]:
        for lane in movable:
            del holdings[lane]
    return holdings


def _describe(lane: Lane, labels: Mapping[int, str]) -> BlockedLink:
    sender = lane.channel.port
    label = f"{link_label(sender, labels)} lane {lane.number}"
    return BlockedLink(sender.end, lane.channel.peer.end, lane.number, label)


def link_label(sender: DevicePort, labels: Mapping[int, str]) -> str:
    """Name the link that leaves by a port. `labels` are the names of nodes, by GUID."""
    ends = [sender] if sender.peer is None else [sender, sender.peer]
    return " -> ".join(f"{labels.get(port.end.guid, port.device.node.label)}:{port.number}" for port in ends)
