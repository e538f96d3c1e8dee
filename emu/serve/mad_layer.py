"""What the kernel does for a program on a real host: match responses to requests, resend, and report a loss."""

from collections.abc import Callable

import attrs

from emu.network.hardware import DevicePort
from emu.network.local_port import LocalPort
from emu.network.network import Network
from emu.serve.counts import Counts
from emu.serve.protocol import MAD_MESSAGE, STATUS, STATUS_TIMED_OUT
from emu.wire import administration, mad
from emu.wire.mad import (
    CLASS_ADMINISTRATION,
    CLASS_DIRECTED,
    CLASS_LID_ROUTED,
    MAD_BYTES,
    PERMISSIVE_LID,
    RESPONSE_BIT,
    TRAP_REPRESS,
)

_SMP_CLASSES = (CLASS_DIRECTED, CLASS_LID_ROUTED)
_SEND = 0x03  # the one kind of request that has no response
_ADMINISTRATION_TIMEOUT_NS = 1_000_000_000
_AFTER_KNOWN_LOSS_NS = 1_000_000
_TIMED_OUT = STATUS_TIMED_OUT.to_bytes(4)


@attrs.frozen
class Resends:
    retries: int
    timeout_ns: int
    full_timeouts: bool
    """Whether to wait out the timeout even when the emulator knows that the packet is lost."""


@attrs.define(eq=False)
class Client:
    number: int
    pid: int
    port: LocalPort
    takes_every_class: bool
    """The library crashes on a MAD of a class that its program did not ask for, and does not say which those are."""
    is_manager: bool = False
    stamp: bytes = attrs.field(init=False)
    """Goes in the top of its TIDs, so that they differ from everyone else's."""

    def __attrs_post_init__(self) -> None:
        self.stamp = (self.number + 1).to_bytes(2)


@attrs.define(eq=False)
class _Request:
    client: Client
    message: bytes
    """As the client sent it."""
    mad: bytes
    lid: int
    sends: int = 0
    deadline_ns: int = 0


class MadLayer:
    """MAD messages go in by `submit`, and come out in `outbox`."""

    def __init__(self, network: Network, resends: Resends, counts: Counts) -> None:
        self._network, self._kernel, self._resends, self._counts = network, network.kernel, resends, counts
        self.outbox: list[tuple[Client, bytes]] = []
        self.on_first_message: Callable[[], None] = lambda: None
        """Called when the outbox stops being empty."""
        self.last_set_ns = 0
        self._pending: dict[bytes, _Request] = {}
        """By class and TID."""
        self._stations: dict[DevicePort, _Station] = {}
        self._alarm_ns: int | None = None

    def attach(self, client: Client) -> None:
        hardware = client.port.hardware
        if hardware not in self._stations:
            self._stations[hardware] = _Station(self, hardware)
            client.port.listen(self._stations[hardware].hear)
        self._stations[hardware].clients.append(client)

    def detach(self, client: Client) -> None:
        station = self._stations[client.port.hardware]
        station.clients.remove(client)
        if not station.clients:
            client.port.stop_listening(self._stations.pop(station.port).hear)
        self._pending = {key: request for key, request in self._pending.items() if request.client is not client}
        self.outbox = [entry for entry in self.outbox if entry[0] is not client]

    def submit(self, client: Client, message: bytes) -> None:
        if len(message) != MAD_MESSAGE.size:
            self._counts.malformed += 1
            return
        lid, _, _, _, _, length, packet = MAD_MESSAGE.unpack(message)
        self._counts.mads_received += 1
        method = packet[3]
        if length < MAD_BYTES:  # the rest is whatever was on the library's stack
            packet = packet[: max(length, mad.HEADER.size)].ljust(MAD_BYTES, b"\0")
        if packet[1] == CLASS_ADMINISTRATION:
            packet = administration.as_only_segment(packet, length)
        if method in (mad.TRAP, TRAP_REPRESS):  # the library marks both with its own agent, so they would not match
            packet = packet[:10] + b"\0\0" + packet[12:]
        if method & RESPONSE_BIT or method in (_SEND, TRAP_REPRESS):
            _put_on_wire(client.port, packet, lid)
            return
        packet = packet[:8] + client.stamp + packet[10:]
        request = self._pending[_key(packet)] = _Request(client, message, packet, lid)
        self._send(request)

    def note_loss(self, packet: bytes) -> None:
        request = self._pending.get(_key(packet))
        if request is not None and not self._resends.full_timeouts:
            self._expire_at(request, min(request.deadline_ns, self._kernel.now_ns + _AFTER_KNOWN_LOSS_NS))

    def arrive(self, station: "_Station", packet: bytes, source_lid: int) -> None:
        if packet[3] & RESPONSE_BIT or packet[3] == TRAP_REPRESS:
            request = self._pending.get(key := _key(packet))
            if request is not None and request.client.port.hardware is station.port:
                del self._pending[key]
                own_tid = request.message[-MAD_BYTES + 8 : -MAD_BYTES + 16]
                self._deliver(request.client, packet[:8] + own_tid + packet[16:], source_lid)
        elif taker := station.taker_of(packet):
            self._deliver(taker, packet, source_lid)
        elif len(station.port.listeners) == 1:
            self.note_loss(packet)

    def _send(self, request: _Request) -> None:
        packet, timeout_ns = request.mad, self._resends.timeout_ns
        request.sends += 1
        if packet[1] == CLASS_ADMINISTRATION:
            timeout_ns = max(timeout_ns, _ADMINISTRATION_TIMEOUT_NS)
        elif packet[1] in _SMP_CLASSES and packet[3] in (mad.GET, mad.SET):
            self._counts.smps_sent += 1
            if packet[3] == mad.SET:
                self.last_set_ns = self._kernel.now_ns
        self._expire_at(request, self._kernel.now_ns + timeout_ns)
        _put_on_wire(request.client.port, packet, request.lid)

    def _expire_at(self, request: _Request, time_ns: int) -> None:
        """One alarm serves all requests, since nearly all are answered long before it rings."""
        request.deadline_ns = time_ns
        if self._alarm_ns is None or time_ns < self._alarm_ns:
            self._alarm_ns = time_ns
            self._kernel.call_at(time_ns, self._ring, time_ns)

    def _ring(self, time_ns: int) -> None:
        if time_ns != self._alarm_ns:
            return
        self._alarm_ns = None
        for key, request in list(self._pending.items()):
            if request.deadline_ns > time_ns:
                self._expire_at(request, request.deadline_ns)
            elif request.sends <= self._resends.retries:
                self._counts.resent += 1
                self._send(request)
            else:
                del self._pending[key]
                self._counts.timed_out += 1
                message = request.message
                self._post(request.client, message[: STATUS.start] + _TIMED_OUT + message[STATUS.stop :])

    def _deliver(self, client: Client, packet: bytes, source_lid: int) -> None:
        kind = packet[1]
        own_lid = PERMISSIVE_LID if kind == CLASS_DIRECTED else client.port.lid
        queue_pair = 0 if kind in _SMP_CLASSES else 1
        length = administration.used_bytes(packet) if kind == CLASS_ADMINISTRATION else MAD_BYTES
        self._post(client, MAD_MESSAGE.pack(own_lid, source_lid, queue_pair, queue_pair, 0, length, packet))

    def _post(self, client: Client, message: bytes) -> None:
        self.outbox.append((client, message))
        if len(self.outbox) == 1:
            self.on_first_message()


class _Station:
    """The clients on one port."""

    def __init__(self, layer: MadLayer, port: DevicePort) -> None:
        self._layer, self.port = layer, port
        self.clients: list[Client] = []

    def hear(self, packet: bytes, source_lid: int) -> None:
        self._layer.arrive(self, packet, source_lid)

    def taker_of(self, request: bytes) -> Client | None:
        for_managers = request[1] in _SMP_CLASSES or (request[1] == CLASS_ADMINISTRATION and request[3] != mad.REPORT)
        managers = (client for client in self.clients if client.is_manager)
        return next((client for client in managers if for_managers or client.takes_every_class), None)


def _key(packet: bytes) -> bytes:
    return packet[1:2] + packet[8:16]


def _put_on_wire(port: LocalPort, packet: bytes, lid: int) -> None:
    if packet[1] == CLASS_DIRECTED and lid in (PERMISSIVE_LID, 0):
        port.send_directed(packet)
    else:
        port.send_mad(packet, lid)
