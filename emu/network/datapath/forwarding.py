"""How datagrams travel: each switch forwards by the tables that it holds when a packet's head reaches it.

`FlowControl` carries a frame over one link, and calls `_leave_cable` at the far end. At a switch, `_forward` picks the
output by the multicast table, a port group or the LFT, and `_to_output` picks the VL and hands the frame back to flow
control. At a host, `_deliver` gives it to the port's receiver.
"""

import functools
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping

from emu.base.enums import PortState
from emu.base.errors import PacketError
from emu.base.limits import DEFAULT_PKEY, FIRST_MULTICAST_LID
from emu.base.randomness import Stream
from emu.kernel import Kernel
from emu.network.datapath import filtering
from emu.network.datapath.flow import Deadlock, FlowControl
from emu.network.datapath.links import CREDIT_BYTES, Channel, Fork, Frame, PortCounters
from emu.network.devices.hardware import HOP_LATENCY_NS, Device, DevicePort, Wire
from emu.network.devices.switch import Switch
from emu.network.rules import Fate, Packet, Rule, Rules
from emu.network.trace import Trace
from emu.wire.datagram import MAX_PAYLOAD_BYTES, Datagram, decode
from emu.wire.port_info import BOTH_FILTERS, FILTERS_AT, STATE_AT

TRACED = struct.Struct("<HHBHI")
"""What the trace holds of a datagram: SLID, DLID, SL, and the length and the CRC of its payload."""

_ACTIVE = int(PortState.ACTIVE)
_MAX_HOPS = 512  # ends a packet in a forwarding loop


class DataPath:
    def __init__(self, kernel: Kernel, rules: Rules, trace: Trace, seed: int) -> None:
        self._kernel = kernel
        self._rules = rules
        self._trace = trace
        self.counters: defaultdict[DevicePort, PortCounters] = defaultdict(PortCounters)
        self._flow = FlowControl(kernel, self.counters, self._leave_cable, self._note_deadlock)
        self._selector = _PortSelector(self._flow.channels, seed)
        self.receivers: dict[DevicePort, Callable[[Datagram, bool], None]] = {}
        """Each port's receiver is called with a datagram, and with whether it came by an adaptive path."""
        self.group_receiver: Callable[[DevicePort, Datagram], None] | None = None
        self.taps: list[Callable[[int, bytes], None]] = []
        """Each tap is called once for each packet that a host sends, with the time and the packet's bytes."""
        self.deadlocks: list[Deadlock] = []
        self.on_deadlock: list[Callable[[Deadlock], None]] = []

    def send(self, port: DevicePort, datagram: Datagram, departed: Callable[[int], None] | None = None) -> None:
        """Send a datagram from a host.

        `departed` is called with the time at which it left the host or was dropped there.

        A datagram without `departed`, such as an ACK, goes to the front of the host's queue.
        """
        now_ns = self._kernel.now_ns
        frame = Frame(datagram, port, departed)
        if not port.device.awake:
            self._flow.release(frame, now_ns)
            return
        payload, slid, dlid, sl, _, _, _, _ = datagram
        self._trace.record(now_ns, TRACED.pack(slid, dlid, sl, len(payload), zlib.crc32(payload)))
        for tap in self.taps:
            tap(now_ns, frame.to_bytes())
        if dlid == slid:
            self._flow.release(frame, now_ns)
            self._kernel.call_at(now_ns + HOP_LATENCY_NS, self._deliver, frame)
        else:
            self._flow.offer(frame, port, port.lanes[sl], departed is None)

    def last_queued(self, port: DevicePort) -> list[Frame]:
        """The last frame in each of a host's send queues. Its `departed` becomes None when it leaves."""
        channel = self._flow.channels.get(port)
        return [lane.queue[-1] for lane in channel.lanes.values() if lane.queue] if channel else []

    def link_changed(self, wire: Wire) -> None:
        self._flow.shut(wire.a)
        self._flow.shut(wire.b)

    def power_changed(self, device: Device) -> None:
        for port in device.ports.values():
            if port in self.counters:
                self.counters[port].clear()

    def _leave_cable(self, frame: Frame) -> None:
        channel = frame.channel
        counters = channel.peer_counters
        if not channel.up or channel.peer.info[STATE_AT] & 0xF != _ACTIVE:
            counters.receive_errors += 1
            self._flow.release(frame, self._kernel.now_ns)
            return
        counters.packets_received += 1
        counters.bytes_received += frame.size
        frame.hops += 1
        if self._rules.by_port and (rules := self._rules.by_port.get(channel.port)):
            self._apply_rules(rules, frame, self._forward if channel.to_switch else self._arrive, arrived=False)
        elif channel.to_switch:
            self._forward(frame)
        elif self._rules.at_arrival:
            self._arrive(frame)
        else:
            self._deliver(frame)

    def _forward(self, frame: Frame) -> None:
        entry = frame.channel.peer
        switch = entry.device
        assert isinstance(switch, Switch)
        if entry.info[FILTERS_AT] & BOTH_FILTERS and not filtering.may_enter(entry, frame.pkey):
            self.counters[entry].filtered_in += 1
            self._flow.release(frame, self._kernel.now_ns)
        elif frame.dlid >= FIRST_MULTICAST_LID:
            self._replicate(frame, entry)
        elif (
            switch.ar_info.enabled
            and (group := switch.group_for(frame.dlid, frame.sl))
            and (member := self._selector.choose(group, frame, self._kernel.now_ns))
        ):
            frame.adapted = True
            self._to_output(frame, entry, member)
        else:
            self._to_output(frame, entry, switch.ports.get(switch.output_port(frame.dlid)))

    def _replicate(self, frame: Frame, entry: DevicePort) -> None:
        fork = Fork(frame, self._flow.release)
        outputs = filtering.multicast_outputs(entry, frame.dlid) if fork.visit(entry.device) else []
        for copy, output in zip(fork.copies(len(outputs)), outputs, strict=True):
            self._to_output(copy, entry, output)
        if not outputs:
            self._to_output(frame, entry, None)

    def _to_output(self, frame: Frame, entry: DevicePort, output: DevicePort | None) -> None:
        if output is None or output is entry or not output.number or frame.hops > _MAX_HOPS:
            self.counters[entry].relay_errors += 1
            self._flow.release(frame, self._kernel.now_ns)
        elif output.info[FILTERS_AT] & BOTH_FILTERS and not filtering.may_leave(output, frame.pkey):
            self.counters[output].filtered_out += 1
            self._flow.release(frame, self._kernel.now_ns)
        else:
            lanes = output.lanes_from(entry.number) if output.lanes_by_input else output.lanes
            self._flow.offer(frame, output, lanes[frame.sl])

    def _arrive(self, frame: Frame) -> None:
        self._apply_rules(self._rules.at_arrival, frame, self._deliver, arrived=True)

    def _deliver(self, frame: Frame) -> None:
        port = frame.channel.peer if frame.hops else frame.source
        try:
            datagram = frame.datagram if frame.damaged is None else decode(frame.damaged)
        except PacketError:
            self.counters[port].receive_errors += 1
            return
        receiver = self.receivers.get(port)
        # A host with no stored blocks still has the P_Key table of power-on, which accepts the default key.
        may_mismatch = port.device.stored_blocks or frame.pkey != DEFAULT_PKEY
        if may_mismatch and frame.hops and not filtering.host_accepts(port, frame.pkey):
            self.counters[port].filtered_in += 1
        elif frame.dlid >= FIRST_MULTICAST_LID and self.group_receiver is not None and port.device.awake:
            self.group_receiver(port, datagram)
        elif receiver is None or not port.device.awake or not port.answers_to(frame.dlid):
            self.counters[port].relay_errors += 1
        else:
            receiver(datagram, frame.adapted)

    def _apply_rules(self, rules: list[Rule], frame: Frame, go_on: Callable[[Frame], None], *, arrived: bool) -> None:
        destination = frame.channel.peer.device.node if arrived else None
        data = frame.to_bytes()
        packet = Packet("data", data, frame.source.device.node, destination)
        fate = self._rules.judge(rules, packet)
        if fate is not None and fate.corrupted:
            packet.data = self._with_bit_flipped(packet.data)
        _take_edit(frame, packet, data)
        if fate is None or not (fate.lost or fate.holder or fate.delay_ns):
            twin = frame.copy() if fate is not None and fate.duplicated else None
            go_on(frame)
            if twin is not None:
                self._kernel.call_at(self._kernel.now_ns + HOP_LATENCY_NS, go_on, twin)
            return
        # A held or delayed packet takes no buffer space, so a fault rule causes no back-pressure of its own.
        self._flow.release(frame, self._kernel.now_ns)
        if fate.lost:
            frame.channel.peer_counters.receive_errors += 1
        elif fate.holder is not None:
            fate.holder.held.append(
                (packet, functools.partial(self._release_held, fate, frame, packet, packet.data, go_on))
            )
        else:
            self._go_on_later(fate, frame, go_on)

    def _release_held(
        self, fate: Fate, frame: Frame, packet: Packet, data: bytes, go_on: Callable[[Frame], None]
    ) -> None:
        _take_edit(frame, packet, data)
        self._go_on_later(fate, frame, go_on)

    def _go_on_later(self, fate: Fate, frame: Frame, go_on: Callable[[Frame], None]) -> None:
        for each in (frame, frame.copy()) if fate.duplicated else (frame,):
            self._kernel.call_at(self._kernel.now_ns + fate.delay_ns, go_on, each)

    def _with_bit_flipped(self, data: bytes) -> bytes:
        damaged = bytearray(data)
        bit = self._rules.random.below(8 * len(data))
        damaged[bit >> 3] ^= 1 << (bit & 7)
        return bytes(damaged)

    def _note_deadlock(self, deadlock: Deadlock) -> None:
        self.deadlocks.append(deadlock)
        for observer in self.on_deadlock:
            observer(deadlock)


class _PortSelector:
    """Chooses the port of a port group that a packet takes: the Active port with the shortest queue.

    Queues are compared in whole packets, so ties are common. The seed shuffles the ports once for each destination, and
    ties are broken round-robin in that order. A random choice at each tie would send bursts through one port, and the
    bursts would collide further on.
    """

    def __init__(self, channels: Mapping[DevicePort, Channel], seed: int) -> None:
        self._channels = channels
        self._random = Stream(seed, "adaptive routing")
        self._orders: dict[tuple[tuple[DevicePort, ...], int], list[DevicePort]] = {}
        """For each group and DLID, the ports in round-robin order. The port that was chosen last is at the end."""

    def choose(self, group: tuple[DevicePort, ...], frame: Frame, now_ns: int) -> DevicePort | None:
        order = self._orders.get((group, frame.dlid))
        if order is None:
            order = self._orders[group, frame.dlid] = self._random.shuffled(group)
        packet_ns = 8000 * MAX_PAYLOAD_BYTES // frame.channel.rate_mbps
        best = None
        fewest_packets = 0
        for port in order:
            if port.active:
                packets = (self._wait_ns(port, now_ns) + packet_ns // 2) // packet_ns
                if best is None or packets < fewest_packets:
                    best = port
                    fewest_packets = packets
                    if not packets:
                        break
        if best is not None:
            order.remove(best)
            order.append(best)
        return best

    def _wait_ns(self, port: DevicePort, now_ns: int) -> int:
        """Return how long the port needs to send all its queued frames, if it never lacks credits."""
        channel = self._channels.get(port)
        if channel is None:
            return 0
        return max(0, channel.free_ns - now_ns) + 8000 * CREDIT_BYTES * channel.backlog // channel.rate_mbps


def _take_edit(frame: Frame, packet: Packet, original: bytes) -> None:
    """Keep a fault rule's changes to the packet's bytes.

    Switches still forward by the original header. The receiver drops the packet if its CRC is now wrong.
    """
    if packet.data is not original:
        frame.damaged = packet.data
