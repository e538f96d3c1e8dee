"""What the kernel does for a program on a real host: match responses to requests, resend, and report a loss.

It is not a `mad.Client`, because it has no window, and the TIDs and the packets are the program's own.
"""

from collections.abc import Callable

import attrs

from emu.base.timers import Alarm
from emu.network.hardware import DevicePort
from emu.network.local_port import LocalPort
from emu.network.network import Network
from emu.serve.counts import Counts
from emu.serve.protocol import BYTES_PASSED_ON, MAD_MESSAGE, timed_out
from emu.serve.resending import Resends
from emu.wire import administration, mad
from emu.wire.mad import CLASS_ADMINISTRATION, CLASS_AT, CLASS_DIRECTED, MAD_BYTES, METHOD_AT, PERMISSIVE_LID

_ADMINISTRATION_TIMEOUT_NS = 1_000_000_000
_AFTER_KNOWN_LOSS_NS = 1_000_000


@attrs.define(eq=False)
class Client:
    number: int
    pid: int
    program: str
    port: LocalPort
    takes_every_class: bool
    """The library crashes on a MAD of a class that its program did not ask for, and does not say which those are."""
    is_manager: bool = False
    last_lost: bytes = b""
    """The transaction that was last reported lost. A program that tries again uses the same TID."""
    stamp: bytes = attrs.field(init=False)
    """Goes in the top of its TIDs, so that they differ from everyone else's."""

    def __attrs_post_init__(self) -> None:
        self.stamp = (self.number + 1).to_bytes(2)


@attrs.define(eq=False)
class _Request:
    client: Client
    message: bytes
    """As the client sent it."""
    tid: bytes
    mad: bytes
    lid: int
    retries: int
    sends: int = 0
    deadline_ns: int = 0


class MadLayer:
    """MAD messages go in by `submit`, and come out in `outbox`."""

    def __init__(self, network: Network, resends: Resends, counts: Counts) -> None:
        self._kernel, self._resends, self._counts = network.kernel, resends, counts
        self.outbox: list[tuple[Client, bytes]] = []
        self.on_first_message: Callable[[], None] = lambda: None
        """Called when the outbox stops being empty."""
        self.last_set_ns = 0
        self._pending: dict[bytes, _Request] = {}
        """By class and TID."""
        self._stations: dict[DevicePort, _Station] = {}
        self._alarm = Alarm(self._kernel, self._expire)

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
        if length < MAD_BYTES:  # the rest is whatever was on the library's stack
            packet = packet[: max(length, mad.HEADER.size)].ljust(MAD_BYTES, b"\0")
        tid, method = packet[mad.TID], packet[METHOD_AT]
        if packet[CLASS_AT] == CLASS_ADMINISTRATION:
            packet = administration.as_only_segment(packet, length)
        if method in (mad.TRAP, mad.TRAP_REPRESS):  # the library marks each with its own agent, so they would differ
            packet = mad.with_tid_part(packet, mad.TID_AGENT, bytes(2))
        if mad.is_response(packet) or method == mad.SEND:
            _put_on_wire(client.port, packet, lid)
            return
        packet = mad.with_tid_part(packet, mad.TID_CLIENT, client.stamp)
        key, retries = mad.transaction_of(packet), self._resends.retries_for(client.program, packet)
        self._counts.resent += key == client.last_lost or key in self._pending
        self._counts.timed_out -= key == client.last_lost
        client.last_lost = b""
        request = self._pending[key] = _Request(client, message, tid, packet, lid, retries)
        self._send(request)

    def note_loss(self, packet: bytes) -> None:
        request = self._pending.get(mad.transaction_of(packet))
        if request is not None and not self._resends.full_timeouts:
            request.deadline_ns = min(request.deadline_ns, self._kernel.now_ns + _AFTER_KNOWN_LOSS_NS)
            self._alarm.ring_by(request.deadline_ns)

    def arrive(self, station: "_Station", packet: bytes, source_lid: int) -> None:
        if mad.is_response(packet):
            request = self._pending.get(key := mad.transaction_of(packet))
            if request is not None and request.client.port.hardware is station.port:
                del self._pending[key]
                self._deliver(request.client, mad.with_tid(packet, request.tid), source_lid)
        elif taker := station.taker_of(packet):
            self._deliver(taker, packet, source_lid)
        elif len(station.port.listeners) == 1:
            self.note_loss(packet)

    def _send(self, request: _Request) -> None:
        packet, timeout_ns = request.mad, self._resends.timeout_ns
        request.sends += 1
        if packet[CLASS_AT] == CLASS_ADMINISTRATION:
            timeout_ns = max(timeout_ns, _ADMINISTRATION_TIMEOUT_NS)
        elif mad.is_get_or_set(packet):
            self._counts.smps_sent += 1
            if packet[METHOD_AT] == mad.SET:
                self.last_set_ns = self._kernel.now_ns
        request.deadline_ns = self._kernel.now_ns + timeout_ns
        self._alarm.ring_by(request.deadline_ns)
        _put_on_wire(request.client.port, packet, request.lid)

    def _expire(self) -> None:
        for key, request in list(self._pending.items()):
            if request.deadline_ns > self._kernel.now_ns:
                self._alarm.ring_by(request.deadline_ns)
            elif request.sends <= request.retries:
                self._counts.resent += 1
                self._send(request)
            else:
                del self._pending[key]
                self._counts.timed_out += 1
                request.client.last_lost = key
                self._post(request.client, timed_out(request.message))

    def _deliver(self, client: Client, packet: bytes, source_lid: int) -> None:
        kind = packet[CLASS_AT]
        own_lid = PERMISSIVE_LID if kind == CLASS_DIRECTED else client.port.lid
        queue_pair = 0 if mad.is_smp(packet) else 1
        length = administration.used_bytes(packet, BYTES_PASSED_ON) if kind == CLASS_ADMINISTRATION else MAD_BYTES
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
        is_query = request[CLASS_AT] == CLASS_ADMINISTRATION and request[METHOD_AT] != mad.REPORT
        for_managers = is_query or mad.is_smp(request)
        managers = (client for client in self.clients if client.is_manager)
        return next((client for client in managers if for_managers or client.takes_every_class), None)


def _put_on_wire(port: LocalPort, packet: bytes, lid: int) -> None:
    if packet[CLASS_AT] == CLASS_DIRECTED and lid in (PERMISSIVE_LID, 0):
        port.send_directed(packet)
    else:
        port.send_mad(packet, lid)
