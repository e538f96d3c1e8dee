"""The programs that are attached through libumad2sim, as agents of the kernel's MAD layer.

That library passes on neither a program's registrations nor its timeouts, so emu has to supply both.
"""

from collections.abc import Callable

from emu.base.attachment import Timers
from emu.network.management.local_port import LocalPort
from emu.programs.mad_layer import Agent, MadLayer, Request
from emu.serve.protocol import BYTES_PASSED_ON, MAD_MESSAGE, Counts, Resends, timed_out
from emu.wire import administration, mad
from emu.wire.mad import CLASS_ADMINISTRATION, CLASS_AT, CLASS_DIRECTED, MAD_BYTES, METHOD_AT, PERMISSIVE_LID

_ADMINISTRATION_TIMEOUT_NS = 1_000_000_000
_AFTER_KNOWN_LOSS_NS = 1_000_000


class Exchange:
    """What the clients of one server share. Messages for them gather in `outbox`."""

    def __init__(self, timers: Timers, resends: Resends, counts: Counts, on_first_message: Callable[[], None]) -> None:
        self.timers = timers
        self.resends = resends
        self.counts = counts
        self._on_first_message = on_first_message
        self.outbox: list[tuple[Client, bytes]] = []
        self.clients: list[Client] = []
        self.last_set_ns = 0

    def post(self, client: "Client", message: bytes) -> None:
        self.outbox.append((client, message))
        if len(self.outbox) == 1:
            self._on_first_message()

    def note_loss(self, packet: bytes) -> None:
        """On the wall clock, waiting out a timeout would be slow."""
        if self.resends.full_timeouts:
            return
        for client in self.clients:
            request = client.layer.pending.get(mad.transaction_of(packet))
            if request is not None and request.agent is client:
                client.layer.expire_by(request, self.timers.now_ns + _AFTER_KNOWN_LOSS_NS)


class Client(Agent):
    def __init__(
        self, exchange: Exchange, number: int, pid: int, program: str, port: LocalPort, *, takes_every_class: bool
    ) -> None:
        self._exchange = exchange
        self._counts = exchange.counts
        self.number = number
        self.pid = pid
        self.program = program
        self.port = port
        self._takes_every_class = takes_every_class
        """The library crashes on a MAD of a class that its program did not ask for, and does not say which."""
        self.is_manager = False
        self._last_lost = b""
        """The transaction that was last reported lost. A program that tries again uses the same TID."""
        self.tid_start = (number + 1).to_bytes(2)
        self.layer = MadLayer.join(port, exchange.timers, self)
        exchange.clients.append(self)

    def close(self) -> None:
        self.layer.leave(self)
        self._exchange.clients.remove(self)
        self._exchange.outbox = [entry for entry in self._exchange.outbox if entry[0] is not self]

    def submit(self, message: bytes) -> None:
        if len(message) != MAD_MESSAGE.size:
            self._counts.malformed += 1
            return
        lid, _, _, _, _, length, packet = MAD_MESSAGE.unpack(message)
        self._counts.mads_received += 1
        if length < MAD_BYTES:  # the rest is whatever was on the library's stack
            packet = packet[: max(length, mad.HEADER.size)].ljust(MAD_BYTES, b"\0")
        resends = self._exchange.resends
        timeout_ns = resends.timeout_ns
        if packet[CLASS_AT] == CLASS_ADMINISTRATION:
            packet = administration.as_only_segment(packet, length)
            timeout_ns = max(timeout_ns, _ADMINISTRATION_TIMEOUT_NS)
        if packet[METHOD_AT] in (mad.TRAP, mad.TRAP_REPRESS):  # the library marks each with its own agent
            packet = mad.with_tid_part(packet, mad.TID_AGENT, bytes(2))
        if mad.is_response(packet) or packet[METHOD_AT] == mad.SEND:
            self.layer.respond(self, packet, lid)
            return
        key = mad.transaction_of(mad.with_tid_part(packet, mad.TID_CLIENT, self.tid_start))
        self._counts.resent += key == self._last_lost or key in self.layer.pending
        self._counts.timed_out -= key == self._last_lost
        self._last_lost = b""
        self.layer.ask(Request(self, message, packet, lid, timeout_ns, resends.retries_for(self.program, packet)))

    def takes(self, request: bytes) -> bool:
        is_query = request[CLASS_AT] == CLASS_ADMINISTRATION and request[METHOD_AT] != mad.REPORT
        return self.is_manager and (is_query or mad.is_smp(request) or self._takes_every_class)

    def receive(self, message: bytes, source_lid: int, answered: Request | None) -> None:
        if answered is not None:
            message = mad.with_tid(message, MAD_MESSAGE.unpack(answered.original)[-1][mad.TID])
        kind = message[CLASS_AT]
        own_lid = PERMISSIVE_LID if kind == CLASS_DIRECTED else self.port.lid
        queue_pair = 0 if mad.is_smp(message) else 1
        length = administration.used_bytes(message, BYTES_PASSED_ON) if kind == CLASS_ADMINISTRATION else MAD_BYTES
        self._exchange.post(self, MAD_MESSAGE.pack(own_lid, source_lid, queue_pair, queue_pair, 0, length, message))

    def note_send(self, request: Request) -> None:
        self._counts.resent += request.sends > 1
        if mad.is_get_or_set(request.mad):
            self._counts.smps_sent += 1
            if request.mad[METHOD_AT] == mad.SET:
                self._exchange.last_set_ns = self._exchange.timers.now_ns

    def note_timeout(self, request: Request) -> None:
        self._counts.timed_out += 1
        self._last_lost = mad.transaction_of(request.mad)
        self._exchange.post(self, timed_out(request.original))

    def note_untaken(self, request: bytes) -> None:
        self._exchange.note_loss(request)
