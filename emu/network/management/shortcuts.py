"""The quick way for an SMP: a directed route that is whole and free of rules is crossed in one event.

The timing is that of going cable by cable. When anything changes, the MADs that took a shortcut are put back on the
cable that they had reached.
"""

from collections.abc import Callable
from typing import TypeAlias

from emu.base.limits import MAX_DIRECTED_HOPS
from emu.kernel.core import Kernel
from emu.network.devices.hardware import Device, DevicePort
from emu.network.devices.set_log import Note
from emu.network.devices.switch import Switch
from emu.network.management.transit import Flight, Transit, directed_output
from emu.network.rules import Rules
from emu.network.trace import BATCH, Trace
from emu.wire import mad as layout
from emu.wire.mad import METHOD_AT, PERMISSIVE_LID, RESPONSE_BIT, SET, directed_path, with_return_path

_ANSWERED = Note.ANSWERED  # looking a member up is slow


class _Shortcut:
    """A directed route that has been followed once. It is the `WayBack` of the requests that take it."""

    __slots__ = ("_transit", "asker", "entry", "lands", "latency_ns", "outputs", "return_path", "usable")

    def __init__(self, transit: "TransitWithShortcuts", before: "_Shortcut | None", port: DevicePort) -> None:
        """`before` and then the cable at `port`; or with None, the route of no hops from `port`."""
        self._transit, self.usable = transit, True
        self.asker: DevicePort = before.asker if before else port
        self.entry, self.latency_ns, self.return_path = port, 0, b"\0"
        self.outputs: tuple[DevicePort, ...] = ()
        if before is not None:
            assert port.peer is not None and port.wire is not None
            self.entry, self.outputs = port.peer, (*before.outputs, port)
            self.latency_ns = before.latency_ns + port.wire.mad_ns
            self.return_path = before.return_path + port.peer.number.to_bytes()

        self.lands = transit._landing_at(self.entry.device)

    def send_reply(self, request: bytes, reply: bytes | None, departure_ns: int) -> None:
        transit = self._transit
        if reply is None or not self.usable:
            transit.send_reply(self.flight_at_end(request), reply, departure_ns)
        else:
            trace, kernel = transit._trace, transit._kernel
            trace.times_ns.append(departure_ns)
            trace.packets.append(reply)
            kernel.push((departure_ns + self.latency_ns, next(kernel.serials), transit._on_reply, (self, reply)))
            if transit.set_log and request[METHOD_AT] == SET:
                transit.set_log.add(_ANSWERED, self.asker, self.entry, request, reply)

    def flight_at_end(self, request: bytes) -> Flight:
        request = with_return_path(request, self.return_path)
        return Flight(request, self.asker, self.entry, len(self.outputs), by_software=True)


_Journey: TypeAlias = tuple[_Shortcut, bytes]


def _is_journey(argument: object) -> bool:
    return isinstance(argument, tuple) and len(argument) == 2 and isinstance(argument[0], _Shortcut)


class TransitWithShortcuts(Transit):
    def __init__(self, kernel: Kernel, rules: Rules, trace: Trace) -> None:
        super().__init__(kernel, rules, trace)
        self._shortcuts: dict[DevicePort, dict[bytes, _Shortcut]] = {}
        """By the port that they start from, and by path."""
        self._on_reply = self._reply_lands  # bound once, and not for every SMP

    def send_directed(self, origin: DevicePort, smp: bytes) -> None:
        if layout.is_get_or_set(smp) and layout.attribute_of(smp) != layout.SM_INFO:
            self.sender_to_agents(origin)(smp, directed_path(smp))
        else:
            super().send_directed(origin, smp)

    def sender_to_agents(self, origin: DevicePort) -> Callable[[bytes, bytes], None]:
        """The call that sends a request from a port to the agent at the end of a path."""
        kernel, device, taps, trace = self._kernel, origin.device, self.taps, self._trace
        known, times_ns, packets = self._shortcuts.setdefault(origin, {}), trace.times_ns, trace.packets
        push, serials = kernel.push, kernel.serials

        def send(mad: bytes, path: bytes) -> None:
            route = known.get(path) or self._find(origin, known, path)
            if route is None or not device.awake:
                Transit.send_directed(self, origin, mad)
                return
            now_ns = kernel.now_ns
            times_ns.append(now_ns)
            packets.append(mad)
            if len(packets) > BATCH:
                trace.fold()
            if taps:
                self._show(mad, PERMISSIVE_LID, PERMISSIVE_LID, origin)
            push((now_ns + route.latency_ns, next(serials), route.lands, (route, mad)))

        return send

    def leave_shortcuts(self) -> None:
        """Call this before a link, a rule, or the way in which a node answers changes."""
        in_use = [known for known in self._shortcuts.values() if known]
        for known in in_use:
            for route in known.values():
                route.usable = False
            known.clear()
        for arrival_ns, (route, mad) in self._kernel.withdraw(_is_journey) if in_use else ():
            self._resume(route, mad, arrival_ns - route.latency_ns)

    def _find(self, origin: DevicePort, known: dict[bytes, _Shortcut], path: bytes) -> _Shortcut | None:
        hops = len(path) - 1
        if hops > MAX_DIRECTED_HOPS:
            return None
        if not hops:
            known[path] = _Shortcut(self, None, origin)
            return known[path]
        before = known.get(path[:-1]) or self._find(origin, known, path[:-1])
        if before is None or (output := directed_output(before.entry, path[-1], hops == 1)) is None:
            return None
        ruled = self._rules.by_port
        if output.peer is None or (ruled and (output in ruled or output.peer in ruled)):
            return None
        route = known[path] = _Shortcut(self, before, output)
        return route

    def _landing_at(self, device: Device) -> Callable[[_Journey], None]:
        """Where nothing has to be looked at on arrival, a switch gets the SMP at once. That saves 3% of a bring-up."""
        watched = self._rules.at_arrival or self.on_crossing
        if isinstance(device, Switch) and device.awake and device.pace is device.board.usual_pace and not watched:
            return device.mailbox.put
        return self._request_lands

    def _request_lands(self, journey: _Journey) -> None:
        route, mad = journey
        if self.on_crossing:
            self.on_crossing(route.outputs, False)
        if self._rules.at_arrival or not route.entry.device.awake:
            self._arrive(route.flight_at_end(mad))
        else:
            route.entry.device.accept(journey)

    def _reply_lands(self, journey: _Journey) -> None:
        route, mad = journey
        asker = route.asker
        if self.on_crossing:
            self.on_crossing(route.outputs, True)
        if self._rules.at_arrival or self.taps or not asker.device.awake:
            self._arrive(Flight(mad, route.entry, asker, 0))
        else:
            for listener in asker.listeners:
                listener(mad, PERMISSIVE_LID)

    def _send_directed_reply(self, request: Flight, reply: bytes, departure_ns: int) -> None:
        route = self._shortcuts.get(request.sender, {}).get(directed_path(reply))
        if route and route.entry is request.at and with_return_path(reply, route.return_path) == reply:
            self._kernel.call_at(departure_ns + route.latency_ns, self._reply_lands, (route, reply))
        else:
            super()._send_directed_reply(request, reply, departure_ns)

    def _resume(self, route: _Shortcut, mad: bytes, time_ns: int) -> None:
        """Go on one cable at a time, from where a MAD that left at `time_ns` is now."""
        returning, now_ns = bool(mad[METHOD_AT] & RESPONSE_BIT), self._kernel.now_ns
        mad = with_return_path(mad, route.return_path)
        if returning:
            flight = Flight(mad, route.entry, route.entry, len(route.outputs))
        else:
            flight = Flight(mad, route.asker, route.asker, 0, by_software=True)
        for output in reversed(route.outputs) if returning else route.outputs:
            assert output.wire is not None and output.peer is not None
            if time_ns >= now_ns:
                break
            time_ns += output.wire.mad_ns
            flight = flight._replace(
                at=output if returning else output.peer, hops=flight.hops + (-1 if returning else 1)
            )
            if time_ns >= now_ns:
                self._kernel.call_at(time_ns, self._leave_cable, (flight, output.wire))
                return
        self._kernel.call_at(max(time_ns, now_ns), self._advance, flight)
