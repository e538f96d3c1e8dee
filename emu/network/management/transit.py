"""How MADs travel, by directed route or by LID, and who gets them at the end.

In the general case a MAD travels cable by cable, as a `Flight`, and each cable costs one kernel event. `_advance`
decides where the MAD goes from the port that it has reached, `_cross` and `_leave_cable` take it over a cable, and
`_deliver` gives it to an agent in the node or to software that listens on the port. Fault rules see the MAD as it
leaves a cable, and when it arrives.

Nearly all SMPs take a shortcut instead. If the links of a directed route are all up and have no fault rules, the route
is traced once and cached as a `_Shortcut`. An SMP then crosses the whole route in one event each way, with the same
timing as cable by cable. Before anything changes that a shortcut relies on, `leave_shortcuts` discards all shortcuts,
and turns each MAD that is crossing one into a `Flight` on the cable that the MAD has reached.
"""

import functools
from collections.abc import Callable
from heapq import heappush
from typing import NamedTuple, TypeAlias

from emu.base.limits import MAX_DIRECTED_HOPS
from emu.kernel import Kernel
from emu.network.devices.hardware import Device, DevicePort, Wire
from emu.network.devices.switch import Switch
from emu.network.management.set_log import SetLog, SetOutcome
from emu.network.rules import Fate, Packet, PacketKind, Rule, Rules
from emu.network.trace import FOLD_AFTER, Trace
from emu.wire import mad
from emu.wire.mad import CLASS_AT, CLASS_DIRECTED, HOP_COUNT_AT, METHOD_AT, PERMISSIVE_LID, RESPONSE_BIT, RETURN_PATH_AT

Tap: TypeAlias = Callable[[int, bytes, int, int, DevicePort], None]
"""Called once for each MAD, with the time, the MAD, its SLID and DLID, and the port whose software sent or hears it."""

Responder: TypeAlias = Callable[[DevicePort, bytes], bytes | None]
"""The agent of a class other than subnet management. It takes the entry port and a request, and returns the reply."""

_OnShortcut: TypeAlias = tuple["_Shortcut", bytes]
"""The argument of the event by which a MAD crosses a shortcut, in either direction."""

_DUPLICATE_LAG_NS = 300  # how far a duplicate that a fault rule makes travels behind the original
_SPARE_HOPS = 64  # added to the number of devices, to give `Transit.max_hops`
_ANSWERED = SetOutcome.ANSWERED  # looking a member up is slow


class Flight(NamedTuple):
    """A MAD that travels cable by cable."""

    data: bytes
    sender: DevicePort
    at: DevicePort
    """The port that it last came in by, or that it starts from."""
    hops: int
    """How many cables it has crossed. For a directed-route reply, how many it has still to cross."""
    source_lid: int = PERMISSIVE_LID
    destination_lid: int = PERMISSIVE_LID
    by_software: bool = False
    """Whether software sent it, so that the taps have seen it already."""
    status: int = 0
    """If a fault rule has set this, the request is refused with this status."""


class Transit:
    def __init__(self, kernel: Kernel, rules: Rules, trace: Trace) -> None:
        self.max_hops = _SPARE_HOPS
        """A LID-routed MAD is dropped after this many hops, which ends forwarding loops. It grows by one per device."""
        self.taps: list[Tap] = []
        self.responders: dict[int, Responder] = {}
        """The agents for other classes than subnet management, by class."""
        self.set_log: SetLog | None = None
        self.on_trap_repress: Callable[[DevicePort, bytes], None] | None = None
        self.on_lost: Callable[[bytes], None] | None = None
        self.on_crossing: Callable[[tuple[DevicePort, ...], bool], None] | None = None
        """Called with the ports by which a MAD has left, and False; or those by which a reply came in, and True."""
        self._kernel = kernel
        self._rules = rules
        self._trace = trace
        self._shortcuts: dict[DevicePort, dict[bytes, _Shortcut]] = {}
        """The shortcuts, by the port that they start from and then by directed path."""

    # Sending.

    def send_directed(self, origin: DevicePort, smp: bytes) -> None:
        if mad.is_get_or_set(smp) and mad.attribute_of(smp) != mad.SM_INFO:
            self.sender_to_agents(origin)(smp, mad.directed_path(smp))
        else:
            self._send_cable_by_cable(origin, smp)

    def sender_to_agents(self, origin: DevicePort) -> Callable[[bytes, bytes], None]:
        """Return the function that sends a request from this port to the agent at the end of a directed path."""
        shortcuts = self._shortcuts.setdefault(origin, {})
        kernel = self._kernel
        trace = self._trace

        def send(smp: bytes, path: bytes) -> None:
            route = shortcuts.get(path) or self._find_shortcut(origin, path)
            if route is None:
                self._send_cable_by_cable(origin, smp)
                return
            now_ns = kernel.now_ns
            trace.times_ns.append(now_ns)
            trace.packets.append(smp)
            if len(trace.packets) > FOLD_AFTER:
                trace.fold()
            if self.taps:
                self._show(smp, PERMISSIVE_LID, PERMISSIVE_LID, origin)
            heappush(kernel.events, (now_ns + route.latency_ns, next(kernel.serials), route.on_request, (route, smp)))

        return send

    def send_by_lid(self, origin: DevicePort, data: bytes, destination_lid: int, *, by_software: bool) -> None:
        self._trace.record(self._kernel.now_ns, data)
        if by_software:
            self._show(data, origin.lid, destination_lid, origin)
        flight = Flight(data, origin, origin, 0, origin.lid, destination_lid, by_software)
        self._kernel.call_at(self._kernel.now_ns, self._advance, flight)

    def _send_cable_by_cable(self, origin: DevicePort, smp: bytes) -> None:
        if origin.device.awake:
            self._trace.record(self._kernel.now_ns, smp)
            self._show(smp, PERMISSIVE_LID, PERMISSIVE_LID, origin)
            hops = smp[HOP_COUNT_AT] if smp[METHOD_AT] & RESPONSE_BIT else 0
            flight = Flight(smp, origin, origin, hops, by_software=True)
            self._kernel.call_at(self._kernel.now_ns, self._advance, flight)

    def _send_reply(self, request: Flight, reply: bytes | None, departure_ns: int) -> None:
        if reply is None:
            self._lose(request)
            return
        self._trace.record(departure_ns, reply)
        self._log_set(SetOutcome.ANSWERED, request, reply)
        if reply[CLASS_AT] != CLASS_DIRECTED:
            flight = Flight(reply, request.at, request.at, 0, request.destination_lid, request.source_lid)
            self._kernel.call_at(departure_ns, self._advance, flight)
            return
        route = self._shortcuts.get(request.sender, {}).get(mad.directed_path(reply))
        if route and route.entry is request.at and mad.with_return_path(reply, route.return_path) == reply:
            self._kernel.call_at(departure_ns + route.latency_ns, route.on_reply, (route, reply))
        else:
            flight = Flight(reply, request.at, request.at, reply[HOP_COUNT_AT])
            self._kernel.call_at(departure_ns, self._advance, flight)

    # Cable by cable.

    def _advance(self, flight: Flight) -> None:
        data = flight.data
        hops = flight.hops
        if flight.destination_lid != PERMISSIVE_LID:
            self._advance_by_lid(flight)
        elif data[CLASS_AT] != CLASS_DIRECTED:
            self._arrive(flight)
        elif data[HOP_COUNT_AT] > MAX_DIRECTED_HOPS:
            self._lose(flight)
        elif not data[METHOD_AT] & RESPONSE_BIT:
            if hops == data[HOP_COUNT_AT]:
                self._arrive(flight)
            else:
                self._cross(flight, _directed_output(flight.at, data[mad.INITIAL_PATH_AT + hops + 1], hops == 0), 1)
        elif hops:
            is_first_hop = hops == data[HOP_COUNT_AT]
            self._cross(flight, _directed_output(flight.at, data[RETURN_PATH_AT + hops], is_first_hop), -1)
        elif (lid := int.from_bytes(data[mad.DIRECTED_SOURCE_LID])) in (0, PERMISSIVE_LID):
            self._arrive(flight)
        else:  # the request came by LID as far as this switch, so the reply goes on by LID
            self._advance(flight._replace(source_lid=flight.at.end_port.lid, destination_lid=lid))

    def _advance_by_lid(self, flight: Flight) -> None:
        data = flight.data
        at = flight.at
        if isinstance(at.device, Switch):
            output = at.device.ports.get(at.device.output_port(flight.destination_lid))
            # What comes in over a cable reaches port 0 only if the LFT sends it there.
            reaches_end_port = not flight.hops or output is at.end_port
        else:
            output = None if flight.hops else at
            reaches_end_port = True
        if not (reaches_end_port and at.end_port.answers_to(flight.destination_lid)):
            may_pass = mad.is_smp(data) or (output and output.active and output.peer and output.peer.active)
            self._cross(flight, output if may_pass and flight.hops < self.max_hops else None, 1)
        elif data[CLASS_AT] == CLASS_DIRECTED and not data[METHOD_AT] & RESPONSE_BIT:  # its directed part starts here
            self._advance(flight._replace(hops=0, destination_lid=PERMISSIVE_LID))
        else:
            self._arrive(flight)

    def _cross(self, flight: Flight, output: DevicePort | None, step: int) -> None:
        """Put a MAD on the cable at `output`, and add `step` to its hops. Without a link there, it is lost."""
        if output is None or output.peer is None or output.wire is None:
            self._lose(flight)
            return
        if self.on_crossing:
            self.on_crossing((output,), False)
        data = flight.data
        hops = flight.hops + step
        if step > 0 and flight.destination_lid == PERMISSIVE_LID:
            at = RETURN_PATH_AT + hops
            data = data[:at] + output.peer.number.to_bytes() + data[at + 1 :]
        crossed = Flight(data, flight.sender, output.peer, hops, *flight[4:])
        self._kernel.call_at(self._kernel.now_ns + output.wire.mad_ns, self._leave_cable, (crossed, output.wire))

    def _leave_cable(self, crossing: tuple[Flight, Wire]) -> None:
        flight, wire = crossing
        if not wire.up or flight.at.peer is None:
            self._lose(flight)
        elif rules := self._rules.by_port.get(flight.at.peer):
            self._apply_rules(rules, flight, self._advance, arrived=False)
        else:
            self._advance(flight)

    def _arrive(self, flight: Flight) -> None:
        if self._rules.at_arrival:
            self._apply_rules(self._rules.at_arrival, flight, self._deliver, arrived=True)
        else:
            self._deliver(flight)

    def _apply_rules(
        self, rules: list[Rule], flight: Flight, go_on: Callable[[Flight], None], *, arrived: bool
    ) -> None:
        kind: PacketKind = "smp" if mad.is_smp(flight.data) else "mad"
        packet = Packet(kind, flight.data, flight.sender.device.node, flight.at.device.node if arrived else None)
        fate = self._rules.judge(rules, packet)
        if fate is None:
            go_on(flight if packet.data is flight.data else flight._replace(data=packet.data))
        elif fate.lost or fate.corrupted:  # the receiver's CRC check drops a damaged MAD
            self._lose(flight)
        elif fate.holder is None:
            self._go_on_later(fate, packet, flight, go_on)
        else:
            fate.holder.held.append((packet, functools.partial(self._go_on_later, fate, packet, flight, go_on)))

    def _go_on_later(self, fate: Fate, packet: Packet, flight: Flight, go_on: Callable[[Flight], None]) -> None:
        flight = flight._replace(data=packet.data, status=flight.status or fate.status)
        time_ns = self._kernel.now_ns + fate.delay_ns
        self._kernel.call_at(time_ns, go_on, flight)
        if fate.duplicated:
            self._kernel.call_at(time_ns + _DUPLICATE_LAG_NS, go_on, flight)

    # At the end of the journey.

    def _deliver(self, flight: Flight) -> None:
        data = flight.data
        device = flight.at.device
        port = flight.at.end_port
        method = data[METHOD_AT]
        is_smp = mad.is_smp(data)
        is_for_sma = is_smp and not (mad.attribute_of(data) == mad.SM_INFO and port.is_sm)
        if not device.awake:
            if is_for_sma and mad.is_get_or_set(data) and isinstance(device, Switch):
                self._queue_in_hung_switch(flight, device)
            else:
                self._lose(flight)
        elif method & RESPONSE_BIT or method in (mad.TRAP, mad.REPORT):
            self._hand_to_software(flight, port)
        elif is_smp and method == mad.TRAP_REPRESS:
            if self.on_trap_repress is not None:
                self.on_trap_repress(port, data)
            for listener in port.listeners:  # managers send each other traps too
                listener(data, flight.source_lid)
        elif flight.status:
            self._reply_without_queueing(flight, mad.refusal(data, flight.status))
        elif is_for_sma:
            device.accept((_CableByCable(self, flight), data))
        elif data[CLASS_AT] in self.responders:
            self._reply_without_queueing(flight, self.responders[data[CLASS_AT]](flight.at, data))
        else:
            self._log_set(SetOutcome.ANSWERED, flight, data)
            self._hand_to_software(flight, port)

    def _queue_in_hung_switch(self, request: Flight, switch: Switch) -> None:
        """The switch will answer when its hang ends. If its queue is full, `accept` reports the request as lost."""
        waiting = len(switch.mailbox.letters)
        switch.accept((_CableByCable(self, request), request.data))
        if len(switch.mailbox.letters) > waiting:
            self._log_set(SetOutcome.QUEUED, request, request.data)
            if self.on_lost is not None:  # for now, the requester need not wait for a reply
                self.on_lost(request.data)

    def _hand_to_software(self, flight: Flight, port: DevicePort) -> None:
        if not flight.by_software:
            self._show(flight.data, flight.source_lid, flight.destination_lid, port)
        if not port.listeners:
            self._lose(flight)
        for listener in port.listeners:
            listener(flight.data, flight.source_lid)

    def _reply_without_queueing(self, request: Flight, reply: bytes | None) -> None:
        self._send_reply(request, reply, self._kernel.now_ns + request.at.device.context.usual_timing.service_ns())

    def _lose(self, flight: Flight) -> None:
        if self.set_log and mad.is_smp(flight.data):
            self.set_log.add_loss(flight.sender, flight.data, flight.destination_lid)
        if self.on_lost is not None:
            self.on_lost(flight.data)

    def _log_set(self, note: SetOutcome, request: Flight, reply: bytes) -> None:
        if self.set_log and request.data[METHOD_AT] == mad.SET and mad.is_smp(request.data):
            self.set_log.add(note, request.sender, request.at, request.data, reply)

    def _show(self, data: bytes, source_lid: int, destination_lid: int, port: DevicePort) -> None:
        for tap in self.taps:
            tap(self._kernel.now_ns, data, source_lid, destination_lid, port)

    # Shortcuts.

    def leave_shortcuts(self) -> None:
        """Call this before a link, a rule, or the way in which a node answers changes."""
        if not any(self._shortcuts.values()):
            return
        for by_path in self._shortcuts.values():
            for route in by_path.values():
                route.usable = False
            by_path.clear()
        for arrival_ns, (route, data) in self._kernel.withdraw(_is_on_shortcut):
            self._put_back_on_cable(route, data, arrival_ns - route.latency_ns)

    def _find_shortcut(self, origin: DevicePort, path: bytes) -> "_Shortcut | None":
        """Make the shortcut for a path, or return None if it can have none. It extends the path's prefix by one hop."""
        shortcuts = self._shortcuts[origin]
        hops = len(path) - 1
        if hops > MAX_DIRECTED_HOPS or not origin.device.awake:
            return None
        if not hops:
            shortcuts[path] = _Shortcut(self, origin, origin, (), b"\0", 0)
            return shortcuts[path]
        before = shortcuts.get(path[:-1]) or self._find_shortcut(origin, path[:-1])
        if before is None:
            return None
        output = _directed_output(before.entry, path[-1], hops == 1)
        if output is None or output.peer is None or output.wire is None:
            return None
        if output in self._rules.by_port or output.peer in self._rules.by_port:
            return None
        return_path = before.return_path + output.peer.number.to_bytes()
        latency_ns = before.latency_ns + output.wire.mad_ns
        shortcuts[path] = _Shortcut(self, origin, output.peer, (*before.outputs, output), return_path, latency_ns)
        return shortcuts[path]

    def _receiver_in(self, device: Device) -> Callable[[_OnShortcut], None]:
        """Choose the callback for a request at the end of a shortcut.

        Skipping needless checks saves 3% of a bring-up.
        """
        if self._rules.at_arrival or self.on_crossing or not device.awake:
            return self._request_arrives
        if isinstance(device, Switch) and device.timing is device.context.usual_timing:
            return device.mailbox.put
        return device.accept

    def _request_arrives(self, arrival: _OnShortcut) -> None:
        route, request = arrival
        if self.on_crossing:
            self.on_crossing(route.outputs, False)
        if self._rules.at_arrival or not route.entry.device.awake:
            self._arrive(route.flight_at_end(request))
        else:
            route.entry.device.accept(arrival)

    def _reply_arrives(self, arrival: _OnShortcut) -> None:
        route, reply = arrival
        if self.on_crossing:
            self.on_crossing(route.outputs, True)
        if self._rules.at_arrival or self.taps:
            self._arrive(Flight(reply, route.entry, route.requester, 0))
        else:
            for listener in route.requester.listeners:
                listener(reply, PERMISSIVE_LID)

    def _put_back_on_cable(self, route: "_Shortcut", data: bytes, time_ns: int) -> None:
        """Let a MAD that entered a shortcut at `time_ns` go on cable by cable, from where it is now."""
        now_ns = self._kernel.now_ns
        is_reply = bool(data[METHOD_AT] & RESPONSE_BIT)
        data = mad.with_return_path(data, route.return_path)
        if is_reply:
            flight = Flight(data, route.entry, route.entry, len(route.outputs))
        else:
            flight = Flight(data, route.requester, route.requester, 0, by_software=True)
        if time_ns < now_ns:  # else it has not left yet
            for output in reversed(route.outputs) if is_reply else route.outputs:
                assert output.wire is not None and output.peer is not None
                time_ns += output.wire.mad_ns
                if is_reply:
                    flight = flight._replace(at=output, hops=flight.hops - 1)
                else:
                    flight = flight._replace(at=output.peer, hops=flight.hops + 1)
                if time_ns >= now_ns:
                    self._kernel.call_at(time_ns, self._leave_cable, (flight, output.wire))
                    return
        self._kernel.call_at(max(time_ns, now_ns), self._advance, flight)


class _CableByCable:
    """The `ReturnRoute` of a request that took no shortcut."""

    def __init__(self, transit: Transit, flight: Flight) -> None:
        self.requester = flight.sender
        self.entry = flight.at
        self.return_path = flight.data[RETURN_PATH_AT:]
        self._transit = transit
        self._flight = flight

    def send_reply(self, request: bytes, reply: bytes | None, departure_ns: int) -> None:
        self._transit._send_reply(self._flight, reply, departure_ns)


class _Shortcut:
    """A cached directed route. It is also the `ReturnRoute` of the requests that take it."""

    __slots__ = (
        "_transit", "entry", "latency_ns", "on_reply", "on_request", "outputs", "requester", "return_path", "usable",
    )  # fmt: skip

    def __init__(
        self,
        transit: Transit,
        requester: DevicePort,
        entry: DevicePort,
        outputs: tuple[DevicePort, ...],
        return_path: bytes,
        latency_ns: int,
    ) -> None:
        self.requester = requester
        self.entry = entry
        self.outputs = outputs
        self.return_path = return_path
        self.latency_ns = latency_ns
        self.on_request = transit._receiver_in(entry.device)
        self.on_reply = transit._reply_arrives
        self.usable = True
        self._transit = transit

    def send_reply(self, request: bytes, reply: bytes | None, departure_ns: int) -> None:
        transit = self._transit
        if reply is None or not self.usable:
            transit._send_reply(self.flight_at_end(request), reply, departure_ns)
            return
        trace = transit._trace
        trace.times_ns.append(departure_ns)
        trace.packets.append(reply)
        kernel = transit._kernel
        heappush(kernel.events, (departure_ns + self.latency_ns, next(kernel.serials), self.on_reply, (self, reply)))
        if transit.set_log and request[METHOD_AT] == mad.SET:
            transit.set_log.add(_ANSWERED, self.requester, self.entry, request, reply)

    def flight_at_end(self, request: bytes) -> Flight:
        """Return the `Flight` that a request would be on arrival, if it had gone this way cable by cable."""
        request = mad.with_return_path(request, self.return_path)
        return Flight(request, self.requester, self.entry, len(self.outputs), by_software=True)


def _is_on_shortcut(argument: object) -> bool:
    return isinstance(argument, tuple) and len(argument) == 2 and isinstance(argument[0], _Shortcut)


def _directed_output(at: DevicePort, number: int, is_first_hop: bool) -> DevicePort | None:
    """Return the port that one hop of a directed route names, or None if the SMP cannot leave by it.

    A host never forwards, and sends only by the port on which the SMP starts.
    """
    if at.device.is_switch:
        return at.device.ports.get(number)
    return at if is_first_hop and number == at.number else None
