"""How MADs travel, cable by cable, by directed route or by LID, and who gets them at the end."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from emu.base.limits import MAX_DIRECTED_HOPS
from emu.kernel.core import Kernel
from emu.network.devices.hardware import DevicePort, Wire
from emu.network.devices.set_log import Note, SetLog
from emu.network.devices.switch import Switch
from emu.network.rules import Fate, Packet, PacketKind, Rule, Rules
from emu.network.trace import Trace
from emu.wire import mad as layout
from emu.wire.mad import (
    CLASS_AT,
    CLASS_DIRECTED,
    HOP_COUNT_AT,
    INITIAL_PATH_AT,
    METHOD_AT,
    PERMISSIVE_LID,
    RESPONSE_BIT,
    RETURN_PATH_AT,
)

Tap: TypeAlias = Callable[[int, bytes, int, int, DevicePort], None]
"""Called once for each MAD, with the time, the MAD, its two LIDs, and the port whose software sent it or hears it."""

Responder: TypeAlias = Callable[[DevicePort, bytes], bytes | None]
"""An agent for a class other than subnet management: the entry port and a request give the response."""

_ECHO_NS = 300
_SPARE_HOPS = 64


class Flight(NamedTuple):
    mad: bytes
    sender: DevicePort
    at: DevicePort
    """The port that it came in by, or started from."""
    hops: int
    """Cables crossed; for a directed reply, cables still to cross."""
    source_lid: int = PERMISSIVE_LID
    destination_lid: int = PERMISSIVE_LID
    by_software: bool = False
    status: int = 0
    """The one with which a rule has it answered."""


class _CableByCable:
    """The `WayBack` of a request that took no shortcut."""

    def __init__(self, transit: "Transit", flight: Flight) -> None:
        self._transit, self._flight = transit, flight
        self.asker, self.entry, self.return_path = flight.sender, flight.at, flight.mad[RETURN_PATH_AT:]

    def send_reply(self, request: bytes, reply: bytes | None, departure_ns: int) -> None:
        self._transit.send_reply(self._flight, reply, departure_ns)


class Transit:
    def __init__(self, kernel: Kernel, rules: Rules, trace: Trace) -> None:
        self._kernel, self._rules, self._trace = kernel, rules, trace
        self.max_hops = _SPARE_HOPS
        """Each device adds one. It stands in for the lifetime that ends a packet in a forwarding loop."""
        self.taps: list[Tap] = []
        self.responders: dict[int, Responder] = {}
        """By management class."""
        self.on_trap_repress: Callable[[DevicePort, bytes], None] | None = None
        self.on_lost: Callable[[bytes], None] | None = None
        self.set_log: SetLog | None = None
        self.on_crossing: Callable[[tuple[DevicePort, ...], bool], None] | None = None
        """Takes the ports by which a MAD has left, and whether it has in fact come back in by them."""

    def send_directed(self, origin: DevicePort, smp: bytes) -> None:
        if origin.device.awake:
            self._trace.record(self._kernel.now_ns, smp)
            self._show(smp, PERMISSIVE_LID, PERMISSIVE_LID, origin)
            flight = Flight(
                smp, origin, origin, smp[HOP_COUNT_AT] if smp[METHOD_AT] & RESPONSE_BIT else 0, by_software=True
            )
            self._kernel.call_at(self._kernel.now_ns, self._advance, flight)

    def send_by_lid(self, origin: DevicePort, mad: bytes, destination_lid: int, *, by_software: bool) -> None:
        self._trace.record(self._kernel.now_ns, mad)
        if by_software:
            self._show(mad, origin.lid, destination_lid, origin)
        flight = Flight(mad, origin, origin, 0, origin.lid, destination_lid, by_software)
        self._kernel.call_at(self._kernel.now_ns, self._advance, flight)

    def _advance(self, flight: Flight) -> None:
        mad, at, hops = flight.mad, flight.at, flight.hops
        if flight.destination_lid != PERMISSIVE_LID:
            self._advance_by_lid(flight)
        elif mad[CLASS_AT] != CLASS_DIRECTED:
            self._arrive(flight)
        elif mad[HOP_COUNT_AT] > MAX_DIRECTED_HOPS:
            self._lose(flight)
        elif not mad[METHOD_AT] & RESPONSE_BIT:
            if hops == mad[HOP_COUNT_AT]:
                self._arrive(flight)
            else:
                self._cross(flight, directed_output(at, mad[INITIAL_PATH_AT + hops + 1], hops == 0), 1)
        elif hops:
            self._cross(flight, directed_output(at, mad[RETURN_PATH_AT + hops], hops == mad[HOP_COUNT_AT]), -1)
        elif (lid := int.from_bytes(mad[layout.DIRECTED_SOURCE_LID])) in (0, PERMISSIVE_LID):
            self._arrive(flight)
        else:  # the request went by LID as far as this switch
            self._advance(flight._replace(source_lid=at.end_port.lid, destination_lid=lid))

    def _advance_by_lid(self, flight: Flight) -> None:
        mad, at, lid = flight.mad, flight.at, flight.destination_lid
        device = at.device
        # What comes into a switch over a cable reaches port 0 only if the table sends it there.
        is_routed_here = not (isinstance(device, Switch) and flight.hops) or device.output_port(lid) == 0
        if is_routed_here and at.end_port.answers_to(lid):
            if mad[CLASS_AT] == CLASS_DIRECTED and not mad[METHOD_AT] & RESPONSE_BIT:
                self._advance(flight._replace(hops=0, destination_lid=PERMISSIVE_LID))
            else:
                self._arrive(flight)
            return
        if isinstance(device, Switch):
            output = device.ports.get(device.output_port(lid))
        else:
            output = None if flight.hops else at
        may_pass = layout.is_smp(mad) or (output and output.active and output.peer and output.peer.active)
        self._cross(flight, output if may_pass and flight.hops < self.max_hops else None, 1)

    def _cross(self, flight: Flight, output: DevicePort | None, step: int) -> None:
        if output is None or output.peer is None or output.wire is None:
            self._lose(flight)
            return
        if self.on_crossing:
            self.on_crossing((output,), False)
        mad, hops, wire = flight.mad, flight.hops + step, output.wire
        if step > 0 and flight.destination_lid == PERMISSIVE_LID:
            at = RETURN_PATH_AT + hops
            mad = mad[:at] + bytes((output.peer.number,)) + mad[at + 1 :]
        crossed = Flight(mad, flight.sender, output.peer, hops, *flight[4:])
        self._kernel.call_at(self._kernel.now_ns + wire.mad_ns, self._leave_cable, (crossed, wire))

    def _leave_cable(self, crossing: tuple[Flight, Wire]) -> None:
        flight, wire = crossing
        if not wire.up or flight.at.peer is None:
            self._lose(flight)
        elif rules := self._rules.by_port.get(flight.at.peer):
            self._meet(rules, flight, self._advance, arrived=False)
        else:
            self._advance(flight)

    def _arrive(self, flight: Flight) -> None:
        if self._rules.at_arrival:
            self._meet(self._rules.at_arrival, flight, self._deliver, arrived=True)
        else:
            self._deliver(flight)

    def _meet(self, rules: list[Rule], flight: Flight, go_on: Callable[[Flight], None], *, arrived: bool) -> None:
        kind: PacketKind = "smp" if layout.is_smp(flight.mad) else "mad"
        packet = Packet(kind, flight.mad, flight.sender.device.node, flight.at.device.node if arrived else None)
        fate = self._rules.judge(rules, packet)
        if fate is None:
            go_on(flight if packet.data is flight.mad else flight._replace(mad=packet.data))
        elif fate.lost or fate.corrupted:  # the receiver's CRC check drops a damaged MAD
            self._lose(flight)
        elif fate.holder is None:
            self._go_on_later(fate, packet, flight, go_on)
        else:
            fate.holder.held.append((packet, functools.partial(self._go_on_later, fate, packet, flight, go_on)))

    def _go_on_later(self, fate: Fate, packet: Packet, flight: Flight, go_on: Callable[[Flight], None]) -> None:
        flight = flight._replace(mad=packet.data, status=flight.status or fate.status)
        for echo_ns in (0, _ECHO_NS) if fate.duplicated else (0,):
            self._kernel.call_at(self._kernel.now_ns + fate.delay_ns + echo_ns, go_on, flight)

    def _deliver(self, flight: Flight) -> None:
        mad, entry = flight.mad, flight.at
        port, method, is_smp = entry.end_port, mad[METHOD_AT], layout.is_smp(mad)
        for_agent = is_smp and not (layout.attribute_of(mad) == layout.SM_INFO and port.hosts_manager)
        if not entry.device.awake:
            if for_agent and layout.is_get_or_set(mad):  # it may find room in the queue of a hung switch
                self._log(Note.QUEUED, flight, mad)
                entry.device.accept((_CableByCable(self, flight), mad))
            self._lose(flight, is_logged=for_agent and layout.is_get_or_set(mad))
        elif method & RESPONSE_BIT or method in (layout.TRAP, layout.REPORT):
            self._hand_to_software(flight, port)
        elif is_smp and method == layout.TRAP_REPRESS:
            if self.on_trap_repress is not None:
                self.on_trap_repress(port, mad)
            for listener in port.listeners:  # managers send each other traps too
                listener(mad, flight.source_lid)
        elif flight.status:
            self._reply_at_once(flight, layout.refusal(mad, flight.status))
        elif for_agent:
            entry.device.accept((_CableByCable(self, flight), mad))
        elif mad[CLASS_AT] in self.responders:
            self._reply_at_once(flight, self.responders[mad[CLASS_AT]](entry, mad))
        else:
            self._log(Note.ANSWERED, flight, mad)
            self._hand_to_software(flight, port)

    def _hand_to_software(self, flight: Flight, port: DevicePort) -> None:
        if not flight.by_software:
            self._show(flight.mad, flight.source_lid, flight.destination_lid, port)
        if not port.listeners:
            self._lose(flight)
        for listener in port.listeners:
            listener(flight.mad, flight.source_lid)

    def _reply_at_once(self, request: Flight, reply: bytes | None) -> None:
        """For the replies that do not wait in the management processor's queue."""
        self.send_reply(request, reply, self._kernel.now_ns + request.at.device.board.usual_pace.service_ns())

    def send_reply(self, request: Flight, reply: bytes | None, departure_ns: int) -> None:
        if reply is None:
            self._lose(request)
            return
        self._trace.record(departure_ns, reply)
        self._log(Note.ANSWERED, request, reply)
        if reply[CLASS_AT] == CLASS_DIRECTED:
            self._send_directed_reply(request, reply, departure_ns)
        else:
            flight = Flight(reply, request.at, request.at, 0, request.destination_lid, request.source_lid)
            self._kernel.call_at(departure_ns, self._advance, flight)

    def _send_directed_reply(self, request: Flight, reply: bytes, departure_ns: int) -> None:
        self._kernel.call_at(departure_ns, self._advance, Flight(reply, request.at, request.at, reply[HOP_COUNT_AT]))

    def _log(self, note: Note, request: Flight, reply: bytes) -> None:
        if self.set_log and request.mad[METHOD_AT] == layout.SET and layout.is_smp(request.mad):
            self.set_log.add(note, request.sender, request.at, request.mad, reply)

    def _lose(self, flight: Flight, *, is_logged: bool = False) -> None:
        if self.set_log and not is_logged and layout.is_smp(flight.mad):
            self.set_log.add_loss(flight.sender, flight.mad, flight.destination_lid)
        if self.on_lost is not None:
            self.on_lost(flight.mad)

    def _show(self, mad: bytes, source_lid: int, destination_lid: int, port: DevicePort) -> None:
        for tap in self.taps:
            tap(self._kernel.now_ns, mad, source_lid, destination_lid, port)


def directed_output(at: DevicePort, number: int, first_hop: bool) -> DevicePort | None:
    """A host sends only from the port that it was asked on, and never forwards."""
    if at.device.is_switch:
        return at.device.ports.get(number)
    return at if first_hop and number == at.number else None
