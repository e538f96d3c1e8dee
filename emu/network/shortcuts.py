"""The quick way for an SMP: a directed route that is whole and free of rules is crossed in one event.

The timing is that of going cable by cable. When anything changes, the MADs that took a shortcut are put back on the
cable that they had reached. Nearly every SMP passes here twice, so the code saves calls and look-ups where it can.
"""

from collections.abc import Callable
from heapq import heappush

from emu.base.limits import MAX_DIRECTED_HOPS
from emu.base.port import PERMISSIVE_LID
from emu.kernel.core import Kernel
from emu.network.agent import Agent
from emu.network.hardware import DevicePort
from emu.network.rules import Rules
from emu.network.trace import BATCH, Trace
from emu.network.transit import SERVICE_JITTER_BITS, SERVICE_NS, Flight, Transit, directed_output
from emu.wire.mad import INITIAL_PATH_AT, MAD_BYTES, RESPONSE_BIT, RETURN_PATH_AT, SET, SM_INFO


class _Shortcut:
    __slots__ = ("actor", "device", "latency_ns", "origin", "outputs", "return_path", "siblings", "target")

    def __init__(
        self,
        siblings: dict[bytes, "_Shortcut"],
        origin: DevicePort,
        outputs: tuple[DevicePort, ...],
        target: DevicePort,
        latency_ns: int,
        return_path: bytes,
    ) -> None:
        self.siblings = siblings
        """All the shortcuts from `origin`, by path. It is emptied when they no longer hold."""
        self.origin, self.outputs, self.target = origin, outputs, target
        self.device, self.actor = target.device, target.device.actor
        self.latency_ns, self.return_path = latency_ns, return_path
        """The return path lacks the zeros that fill it up."""

    def with_return_path(self, mad: bytes) -> bytes:
        return (mad[:RETURN_PATH_AT] + self.return_path).ljust(MAD_BYTES, b"\0")

    def flight_at_target(self, request: bytes) -> Flight:
        return Flight(self.with_return_path(request), self.origin, self.target, len(self.outputs), by_software=True)


class TransitWithShortcuts(Transit):
    def __init__(self, kernel: Kernel, seed: int, agent: Agent, rules: Rules, trace: Trace) -> None:
        super().__init__(kernel, seed, agent, rules, trace)
        self._shortcuts: dict[DevicePort, dict[bytes, _Shortcut]] = {}
        self._request_lands, self._reply_lands = self._landings()

    def send_directed(self, origin: DevicePort, smp: bytes) -> None:
        if smp[3] > SET or smp[17] == SM_INFO:
            super().send_directed(origin, smp)
        else:
            self.sender_to_agents(origin)(smp, _path_of(smp))

    def sender_to_agents(self, origin: DevicePort) -> Callable[[bytes, bytes], None]:
        """The call that sends a request from a port to the agent at the end of a path."""
        kernel, device, taps, trace = self._kernel, origin.device, self.taps, self._trace
        heap, serials, traced, lands = kernel.heap, kernel.serials, trace.pending, self._request_lands
        known = self._shortcuts.setdefault(origin, {})

        def send(mad: bytes, path: bytes) -> None:
            route = known.get(path) or self._find(origin, known, path)
            if route is None or not device.awake:
                Transit.send_directed(self, origin, mad)
                return
            now_ns = kernel.now_ns
            traced.append(now_ns)
            traced.append(mad)
            if len(traced) > BATCH:
                trace.fold()
            if taps:
                self._show(mad, PERMISSIVE_LID, PERMISSIVE_LID)
            heappush(heap, (now_ns + route.latency_ns, next(serials), route.actor, lands, (route, mad)))

        return send

    def leave_shortcuts(self) -> None:
        """Call this before a link or a rule on a cable changes."""
        for known in self._shortcuts.values():
            known.clear()
        for arrival_ns, _, _, _, (route, mad) in self._kernel.withdraw((self._request_lands, self._reply_lands)):
            self._resume(route, mad, arrival_ns - route.latency_ns)

    def _find(self, origin: DevicePort, known: dict[bytes, _Shortcut], path: bytes) -> _Shortcut | None:
        hops = len(path) - 1
        if hops > MAX_DIRECTED_HOPS:
            return None
        if not hops:
            known[path] = _Shortcut(known, origin, (), origin, 0, b"\0")
            return known[path]
        before = known.get(path[:-1]) or self._find(origin, known, path[:-1])
        if before is None or (output := directed_output(before.target, path[-1], hops == 1)) is None:
            return None
        peer, wire, ruled = output.peer, output.wire, self._rules.by_port
        if peer is None or wire is None or (ruled and (output in ruled or peer in ruled)):
            return None
        return_path = before.return_path + peer.number.to_bytes()
        latency_ns = before.latency_ns + wire.mad_ns
        route = known[path] = _Shortcut(known, origin, (*before.outputs, output), peer, latency_ns, return_path)
        return route

    def _landings(self) -> tuple[Callable[[tuple[_Shortcut, bytes]], None], ...]:
        """The events at the two ends of a shortcut."""
        kernel, rules, taps, answer, jitter = self._kernel, self._rules, self.taps, self._agent.answer, self._jitter
        heap, serials, traced = kernel.heap, kernel.serials, self._trace.pending

        def request_lands(journey: tuple[_Shortcut, bytes]) -> None:
            route, mad = journey
            if self.on_crossing:
                self.on_crossing(route.outputs, False)
            if rules.at_arrival or not route.device.awake:
                self._arrive(route.flight_at_target(mad))
                return
            reply = answer(route.target, mad, route.return_path)
            if reply is None or not route.siblings:  # the request may have taken a link down
                self._reply(route.flight_at_target(mad), reply)
                return
            departure_ns = kernel.now_ns + (SERVICE_NS + jitter(SERVICE_JITTER_BITS))
            traced.append(departure_ns)
            traced.append(reply)
            heappush(heap, (departure_ns + route.latency_ns, next(serials), None, reply_lands, (route, reply)))

        def reply_lands(journey: tuple[_Shortcut, bytes]) -> None:
            route, mad = journey
            origin = route.origin
            if self.on_crossing:
                self.on_crossing(route.outputs, True)
            if rules.at_arrival or taps or not origin.device.awake:
                self._arrive(Flight(mad, route.target, origin, 0))
            else:
                for listener in origin.listeners:
                    listener(mad, PERMISSIVE_LID)

        return request_lands, reply_lands

    def _send_directed_reply(self, request: Flight, reply: bytes, departure_ns: int) -> None:
        route = self._shortcuts.get(request.sender, {}).get(_path_of(reply))
        if route and route.target is request.at and route.with_return_path(reply) == reply:
            self._kernel.post(departure_ns + route.latency_ns, None, self._reply_lands, (route, reply))
        else:
            super()._send_directed_reply(request, reply, departure_ns)

    def _resume(self, route: _Shortcut, mad: bytes, time_ns: int) -> None:
        """Go on one cable at a time, from where a MAD that left at `time_ns` is now."""
        returning, now_ns = bool(mad[3] & RESPONSE_BIT), self._kernel.now_ns
        mad = route.with_return_path(mad)
        if returning:
            flight = Flight(mad, route.target, route.target, len(route.outputs))
        else:
            flight = Flight(mad, route.origin, route.origin, 0, by_software=True)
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


def _path_of(smp: bytes) -> bytes:
    """A 0, and then the output port of each hop."""
    return b"\0" + smp[INITIAL_PATH_AT + 1 : INITIAL_PATH_AT + 1 + smp[7]]
