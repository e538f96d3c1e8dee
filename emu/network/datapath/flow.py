"""Flow control: a frame leaves by a lane when the buffer at its far end has room.

A frame that has credits is booked onto the link at once, behind those booked before it. The time at which it
frees the buffer that it sits in is then known too, so a hop costs one event unless credits run short.
"""

from collections.abc import Callable, Mapping
from heapq import heappop, heappush

from emu.kernel.core import Kernel
from emu.network.datapath.deadlock import Deadlock, new_deadlocks
from emu.network.datapath.links import Channel, Frame, Lane, PortCounters
from emu.network.hardware import HOP_LATENCY_NS, DevicePort
from emu.wire.datagram import OVERHEAD_BYTES


class FlowControl:
    def __init__(
        self,
        kernel: Kernel,
        counters: Mapping[DevicePort, PortCounters],
        on_arrival: Callable[[Frame], None],
        on_deadlock: Callable[[Deadlock], None],
    ) -> None:
        self._kernel, self._on_arrival, self._on_deadlock = kernel, on_arrival, on_deadlock
        self._counters = counters
        self._arrivals: dict[int, list[Frame]] = {}
        """By time. Frames that arrive together share one event, which keeps the kernel's heap small."""
        self.channels: dict[DevicePort, Channel] = {}
        """By the port that sends."""

    def offer(self, frame: Frame, port: DevicePort, number: int, urgent: bool = False) -> None:
        """Send a frame by a lane of a port, now or when there are credits. A port that cannot do so discards it."""
        channel = self.channels.get(port)
        if channel is None or channel.info is not port.info:
            channel = self._channel_of(port)
        now_ns = self._kernel.now_ns
        if (
            channel is None
            or (frame.size > channel.most_bytes and len(frame.datagram.payload) > channel.most_bytes - OVERHEAD_BYTES)
            or (lane := channel.usable.get(number) or channel.open_lane(number)) is None
        ):
            self._counters[port].discards += 1
            self.release(frame, now_ns)
        elif frame.hops and channel.rate_mbps > frame.channel.rate_mbps and self._is_early(frame, channel, number):
            return
        elif not lane.queue:
            if lane.credits < frame.credits:
                returns = lane.returns
                while returns and returns[0][0] <= now_ns:
                    lane.credits += heappop(returns)[1]
            if lane.credits >= frame.credits:
                self._transmit(lane, frame, now_ns)
            else:
                lane.queue.append(frame)
                lane.head_ns = now_ns
                self._wait(lane)
        elif urgent:
            lane.queue.insert(lane.urgent, frame)
            lane.urgent += 1
            self._drain(lane)
        else:
            lane.queue.append(frame)

    def release(self, frame: Frame, time_ns: int) -> None:
        """The frame is out of its buffer, or out of its host, at this time."""
        lane = frame.held_in
        if lane is not None:
            frame.held_in = None
            time_ns += HOP_LATENCY_NS
            heappush(lane.returns, (time_ns, frame.credits))
            if lane.queue and (lane.wake_ns is None or time_ns < lane.wake_ns):
                self._wake_at(lane, time_ns)
        elif frame.departed is not None:
            frame.departed(time_ns)
            frame.departed = None

    def shut(self, port: DevicePort) -> None:
        """The link is down: all that is on it, or waits for it, is lost."""
        channel = self.channels.pop(port, None)
        if channel is not None:
            channel.up = False
            for lane in channel.lanes.values():
                while lane.queue:
                    channel.counters.discards += 1
                    self.release(lane.queue.popleft(), self._kernel.now_ns)

    def _is_early(self, frame: Frame, channel: Channel, number: int) -> bool:
        """A frame cannot leave faster than it comes in. One that would is offered again later."""
        start_ns = frame.tail_ns - 8000 * frame.size // channel.rate_mbps
        if start_ns <= self._kernel.now_ns:
            return False
        self._kernel.call_at(start_ns, lambda _: self.offer(frame, channel.port, number))
        return True

    def _channel_of(self, port: DevicePort) -> Channel | None:
        if port in self.channels:
            self.channels[port].read_port_info()
        elif port.peer is not None:
            self.channels[port] = Channel(port, port.peer, self._counters[port], self._counters[port.peer])
        return self.channels.get(port)

    def _transmit(self, lane: Lane, frame: Frame, now_ns: int) -> None:
        channel, size = lane.channel, frame.size
        start_ns = channel.free_ns if channel.free_ns > now_ns else now_ns
        channel.free_ns = end_ns = start_ns - (-8000 * size // channel.rate_mbps)
        counters = channel.counters
        counters.packets_sent += 1
        counters.bytes_sent += size
        frame.channel = channel
        frame.tail_ns = tail_ns = end_ns + HOP_LATENCY_NS
        if (left := frame.held_in) is None:
            self.release(frame, end_ns)
        else:  # what `release` does, without the call that every hop would pay for
            heappush(left.returns, (tail_ns, frame.credits))
            if left.queue and (left.wake_ns is None or tail_ns < left.wake_ns):
                self._wake_at(left, tail_ns)
        if channel.to_switch:  # which cuts through; a host takes packets whole, and as fast as they come
            lane.credits -= frame.credits
            frame.held_in = lane
            arrival_ns = start_ns + HOP_LATENCY_NS
        else:
            frame.held_in, arrival_ns = None, tail_ns
        arrivals = self._arrivals
        if arrival_ns in arrivals:
            arrivals[arrival_ns].append(frame)
        else:
            arrivals[arrival_ns] = [frame]
            self._kernel.call_at(arrival_ns, self._arrive, arrival_ns)

    def _arrive(self, time_ns: int) -> None:
        on_arrival = self._on_arrival
        for frame in self._arrivals.pop(time_ns):
            on_arrival(frame)

    def _drain(self, lane: Lane) -> None:
        now_ns, queue, returns, channel = self._kernel.now_ns, lane.queue, lane.returns, lane.channel
        while returns and returns[0][0] <= now_ns:
            lane.credits += heappop(returns)[1]
        while queue and lane.credits >= queue[0].credits:
            if channel.free_ns < now_ns:
                channel.counters.wait_ns += now_ns - max(channel.free_ns, lane.head_ns)
            self._transmit(lane, self._take_head(lane), now_ns)
        if queue:
            self._wait(lane)

    def _take_head(self, lane: Lane) -> Frame:
        lane.head_ns, lane.deadlocked = self._kernel.now_ns, False
        if lane.urgent:
            lane.urgent -= 1
        return lane.queue.popleft()

    def _wait(self, lane: Lane) -> None:
        if lane.returns:
            self._wake_at(lane, lane.returns[0][0])
        if lane.queue[0].hops:  # a host's own queue is never part of a cycle, and has no lifetime
            self._watch_at(lane, lane.head_ns + lane.channel.patience_ns)

    def _wake_at(self, lane: Lane, time_ns: int) -> None:
        if time_ns < lane.channel.free_ns:  # nothing could leave sooner, and by then more credits may be back
            time_ns = lane.channel.free_ns
        if lane.wake_ns is None or time_ns < lane.wake_ns:
            lane.wake_ns = time_ns
            self._kernel.call_at(time_ns, self._on_credits, lane)

    def _on_credits(self, lane: Lane) -> None:
        if lane.wake_ns == self._kernel.now_ns:
            lane.wake_ns = None
            self._drain(lane)

    def _watch_at(self, lane: Lane, time_ns: int) -> None:
        if lane.watch_ns is None or time_ns < lane.watch_ns:
            lane.watch_ns = max(time_ns, self._kernel.now_ns)
            self._kernel.call_at(lane.watch_ns, self._on_watch, lane)

    def _on_watch(self, lane: Lane) -> None:
        now_ns, channel = self._kernel.now_ns, lane.channel
        if lane.watch_ns != now_ns:
            return
        lane.watch_ns = None
        if not lane.queue:
            return
        waited_ns, life_ns = now_ns - lane.head_ns, channel.life_ns
        if waited_ns < channel.patience_ns:
            self._wait(lane)
            return
        if not lane.deadlocked:
            for deadlock in new_deadlocks(lane, self.channels, now_ns):
                self._on_deadlock(deadlock)
        if life_ns is not None and waited_ns < life_ns:
            self._watch_at(lane, lane.head_ns + life_ns)
        elif life_ns is not None:
            channel.counters.discards += 1
            channel.counters.expired += 1
            channel.counters.wait_ns += waited_ns
            self.release(self._take_head(lane), now_ns)
            self._drain(lane)
