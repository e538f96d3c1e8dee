"""Moves MADs between the programs that are attached through libumad2sim and the running fabric.

Each program is a `Client`: an agent of emu's model of the Linux MAD layer (`programs/mad_layer.py`) at its port.
libumad2sim does not pass on which classes a program registers for, nor its timeouts and retries, so emu supplies them:
only managers receive requests, and `ResendPolicy` knows the standard tools by name.

The gateway's task only waits for a socket to become readable. From then until all programs are silent, an *exchange*
runs every `GATHER_NS`, as an event of emu's kernel. It hands the programs the MADs that have arrived for them, in an
order drawn from the seed, and reads the MADs that the programs have sent.
"""

import errno
import logging
import os
import select
from collections.abc import Callable
from typing import NoReturn

import attrs
import trio

from emu.base.errors import EmuError, PacketError, UsageError
from emu.base.randomness import Stream
from emu.base.text import printable
from emu.fabric.model import End
from emu.formats.settings.opensm_conf import is_opensm
from emu.kernel import Waiter
from emu.network.management.local_port import LocalPort
from emu.programs import procfs
from emu.programs.mad_layer import GATHER_NS, Agent, MadLayer, Request
from emu.programs.opensm_log import EngineChoice, OpensmLog
from emu.scenario import lowlevel
from emu.scenario.subnet import Subnet
from emu.serve import protocol
from emu.serve.protocol import CONNECTION, MAD_MESSAGE, Channel, Control, ControlSocket, ControlType, Sender
from emu.wire import administration, mad
from emu.wire.mad import CLASS_ADMINISTRATION, CLASS_AT, CLASS_DIRECTED, MAD_BYTES, METHOD_AT, PERMISSIVE_LID

MAX_CLIENTS = 256

_LOG = logging.getLogger("emu.serve")
_LINGER_S = 0.001
"""How long an exchange that has handed out MADs waits for the next request. That is quicker than a return to trio."""
_REAP_EVERY_NS = 100_000_000  # how often to look for programs that have died
_SA_TIMEOUT_NS = 1_000_000_000  # the least timeout of an SA query
_AFTER_KNOWN_LOSS_NS = 1_000_000  # a request times out this soon after its packet is known to be lost

_USUAL_RETRIES = 3
_RETRY_BY_THEMSELVES = frozenset((
    "ibaddr", "ibccconfig", "ibccquery", "ibping", "ibportstate", "ibroute", "ibsysstat", "ibtracert", "perfquery",
    "saquery", "sminfo", "smpdump", "smpquery", "vendstat",
))  # fmt: skip
"""These tools ask Linux for no resends. Those that use libibmad's calls try three times themselves."""
_DISCOVER_FIRST = frozenset(("dump_fts", "iblinkinfo", "ibnetdiscover", "ibqueryerrors"))
"""These tools ask for resends while they discover the fabric, and for none afterwards."""
_DISCOVERY_ATTRIBUTES = frozenset(
    (mad.NODE_DESCRIPTION, mad.NODE_INFO, mad.SWITCH_INFO, mad.PORT_INFO, mad.VENDOR_PORT_INFO)
)


@attrs.frozen
class ResendPolicy:
    """When and how often a request is resent. On a real host, the program tells Linux that with each request."""

    retries: int | None
    """The number of resends for every program. None gives each program the number that it is known to ask for."""
    timeout_ns: int
    full_timeouts: bool
    """Whether to wait out the timeout even when the emulator knows that the packet is lost."""

    def retries_for(self, program: str, request: bytes) -> int:
        if self.retries is not None:
            return self.retries
        if program in _DISCOVER_FIRST:
            discovers = (
                request[mad.CLASS_AT] == mad.CLASS_DIRECTED and mad.attribute_of(request) in _DISCOVERY_ATTRIBUTES
            )
            return _USUAL_RETRIES * discovers
        return 0 if program in _RETRY_BY_THEMSELVES else _USUAL_RETRIES


@attrs.define(kw_only=True)
class Counts:
    """What a server has seen."""

    clients: int = 0
    """Programs that have attached."""
    refused: int = 0
    """Control requests that were turned down, such as those of other users."""
    malformed: int = 0
    mads_received: int = 0
    """MADs that programs have sent to emu."""
    smps_sent: int = 0
    """Gets and Sets that programs put on the wire, resends included."""
    resent: int = 0
    """Requests that were sent again, by emu in the place of Linux or by the program itself."""
    timed_out: int = 0
    """Requests that got no answer to any send."""
    overflowed: int = 0
    """MADs dropped because their program had stopped reading."""


@attrs.define(eq=False, slots=False)
class Client(Agent):
    """One attached program."""

    _gateway: "Gateway"
    number: int
    sender: Sender
    channel: Channel
    port: LocalPort
    takes_every_class: bool
    """Whether the program attached as a manager, and so may be sent requests of any class.

    libumad2sim crashes on a MAD of a class that its program did not register for, and does not say which those are.
    """
    program: str
    release_manager: Callable[[], None] | None = None
    """The call that takes the program off the subnet's list of managers, or None if it is not a manager."""
    _last_lost: bytes = b""
    """The transaction that was last reported lost. A program that tries again uses the same TID."""

    def __attrs_post_init__(self) -> None:
        self.tid_prefix = (self.number + 1).to_bytes(2)
        self.layer = MadLayer.join(self.port, self._gateway.kernel, self)

    @property
    def is_manager(self) -> bool:
        return self.release_manager is not None

    def read_and_send(self) -> None:
        """Put on the wire what the program has written to its socket."""
        for message in self.channel.receive():
            if len(message) == MAD_MESSAGE.size:
                self._gateway.counts.mads_received += 1
                self._send(message)
            else:
                self._gateway.counts.malformed += 1

    def _send(self, message: bytes) -> None:
        lid, _, _, _, _, length, packet = MAD_MESSAGE.unpack(message)
        if length < MAD_BYTES:  # the rest is whatever was on the library's stack
            packet = packet[: max(length, mad.HEADER.size)].ljust(MAD_BYTES, b"\0")
        policy = self._gateway.resend_policy
        timeout_ns = policy.timeout_ns
        if packet[CLASS_AT] == CLASS_ADMINISTRATION:
            packet = administration.as_only_segment(packet, length)
            timeout_ns = max(timeout_ns, _SA_TIMEOUT_NS)
        if packet[METHOD_AT] in (mad.TRAP, mad.TRAP_REPRESS):  # clear the agent number that the library put in the TID
            packet = mad.with_tid(packet, mad.TID_AGENT, bytes(2))
        if mad.is_response(packet) or packet[METHOD_AT] == mad.SEND:
            self.layer.send(self, packet, lid)
            return
        key = mad.transaction_of(mad.with_tid(packet, mad.TID_CLIENT, self.tid_prefix))
        counts = self._gateway.counts
        if key == self._last_lost:  # the program has not given up after all
            counts.timed_out -= 1
        if key == self._last_lost or key in self.layer.pending:
            counts.resent += 1
        self._last_lost = b""
        retries = policy.retries_for(self.program, packet)
        self.layer.send_request(Request(self, packet, lid, timeout_ns, retries, original=message))

    def takes(self, request: bytes) -> bool:
        is_sa_query = request[CLASS_AT] == CLASS_ADMINISTRATION and request[METHOD_AT] != mad.REPORT
        return self.is_manager and (is_sa_query or mad.is_smp(request) or self.takes_every_class)

    def receive(self, message: bytes, source_lid: int, answered: Request | None) -> None:
        if answered is not None:
            message = mad.with_tid(message, mad.TID, MAD_MESSAGE.unpack(answered.original)[-1][mad.TID])
        own_lid = PERMISSIVE_LID if message[CLASS_AT] == CLASS_DIRECTED else self.port.lid
        queue_pair = 0 if mad.is_smp(message) else 1
        length = MAD_BYTES
        if message[CLASS_AT] == CLASS_ADMINISTRATION:
            length = administration.used_bytes(message, protocol.BYTES_PASSED_ON)
        self._gateway.post(self, MAD_MESSAGE.pack(own_lid, source_lid, queue_pair, queue_pair, 0, length, message))

    def note_send(self, request: Request) -> None:
        self._gateway.counts.resent += request.sends > 1
        if mad.is_get_or_set(request.mad):
            self._gateway.counts.smps_sent += 1
            if request.mad[METHOD_AT] == mad.SET:
                self._gateway.last_set_ns = self._gateway.kernel.now_ns

    def note_timeout(self, request: Request) -> None:
        self._gateway.counts.timed_out += 1
        self._last_lost = mad.transaction_of(request.mad)
        self._gateway.post(self, protocol.timed_out(request.original))

    def note_untaken(self, request: bytes) -> None:
        self._gateway.note_loss(request)


class Gateway:
    """The sockets of one server, and the clients that are attached to it."""

    def __init__(self, net: Subnet, name: str, default_port: End, resend_policy: ResendPolicy) -> None:
        self._net = net
        self._network = lowlevel.network_of(net)
        self.kernel = lowlevel.kernel_of(net)
        self.name = name
        self._default_port = default_port
        self.resend_policy = resend_policy
        self._control = ControlSocket(name)
        self._poller = select.epoll()
        self._poller.register(self._control.socket, select.EPOLLIN)
        self.counts = Counts()
        self.last_set_ns = 0
        self.clients: dict[int, Client] = {}
        self._by_descriptor: dict[int, Client] = {}
        self._outbox: list[tuple[Client, bytes]] = []
        self._reply_order = Stream(self._network.seed, "reply order")
        self._logs: dict[End, OpensmLog] = {}
        """The log of the last manager at each port, if that was OpenSM."""
        self._exchange_due = False
        self._until_silent: Waiter | None = None
        self._network.transit.on_lost = self.note_loss
        self._network.count_mads()

    async def run(self) -> NoReturn:
        self.kernel.mark_as_service()
        self._reap_regularly(None)
        while True:
            await trio.lowlevel.wait_readable(self._poller.fileno())
            self.kernel.catch_up()
            self._until_silent = Waiter(self.kernel, "the clients to fall silent")
            self._schedule_exchange()
            await self._until_silent.wait()

    def close(self) -> None:
        for number in sorted(self.clients):
            self.detach(number, "the server stopped")
        self._network.transit.on_lost = None
        self._control.socket.close()
        self._poller.close()

    def engine_choice(self) -> EngineChoice:
        """What the main manager's log says, if that is OpenSM."""
        log = self._logs.get(lowlevel.manager_port(self._net))
        return log.last_choice() if log else EngineChoice()

    # MADs

    def post(self, client: Client, message: bytes) -> None:
        """Queue a message for a client, to be handed out at the next exchange."""
        self._outbox.append((client, message))
        self._schedule_exchange()

    def note_loss(self, packet: bytes) -> None:
        """Time out early the request whose packet was lost, since waiting out a timeout on the wall clock is slow."""
        if self.resend_policy.full_timeouts:
            return
        for client in self.clients.values():
            request = client.layer.pending.get(mad.transaction_of(packet))
            if request is not None and request.agent is client:
                client.layer.expire_by(request, self.kernel.now_ns + _AFTER_KNOWN_LOSS_NS)

    def _schedule_exchange(self) -> None:
        if not self._exchange_due:
            self._exchange_due = True
            self.kernel.call_at(self.kernel.now_ns + GATHER_NS, self._exchange)

    def _exchange(self, _: None) -> None:
        self._exchange_due = False
        if self._poller.closed:
            return
        outbox, self._outbox = self._outbox, []
        for client, message in self._reply_order.shuffled(outbox) if len(outbox) > 1 else outbox:
            if not client.channel.send(message):
                self.counts.overflowed += 1
        ready = self._poller.poll(_LINGER_S if outbox else 0)
        for descriptor, events in ready:
            if descriptor in self._by_descriptor:
                client = self._by_descriptor[descriptor]
                if events & select.EPOLLOUT:
                    client.channel.send_backlog()
                client.read_and_send()
            else:
                for message, sender in self._control.receive():
                    self._serve_control(message, sender)
        if ready:
            self._schedule_exchange()
        elif self._until_silent is not None:
            self._until_silent.wake()

    # Control requests

    def _serve_control(self, message: bytes, sender: Sender) -> None:
        try:
            request = Control.unpack(message)
        except PacketError:
            self.counts.malformed += 1
            return
        try:
            reply = request._replace(data=self._answer(request, sender))
        except EmuError as error:
            self.counts.refused += 1
            _LOG.warning("process %d is refused: %s", sender.pid, printable(str(error)))
            reply = request._replace(type=ControlType.ERROR)
        if sender.address:
            self._control.answer(reply.pack(), sender.address)

    def _answer(self, request: Control, sender: Sender) -> bytes:
        if sender.uid != os.geteuid():
            raise UsageError(f"it belongs to another user ({sender.uid})")
        if request.type == ControlType.CONNECT:
            return self._attach(request.data, sender)
        client = self.clients.get(request.client)
        if client is None or client.sender.address != sender.address:
            raise UsageError(f"it is not attached as client {request.client}")
        if request.type == ControlType.DISCONNECT:
            client.read_and_send()
            self.detach(client.number, "it left")
        elif request.type == ControlType.SET_MANAGER:
            self._set_manager(client, claimed=any(request.data[:4]))
        else:
            return protocol.port_fact(self._network.agent, client.port.hardware, request)
        return request.data

    def _attach(self, data: bytes, sender: Sender) -> bytes:
        pid, queue_pair, is_manager, node_name = CONNECTION.unpack_from(data)
        fabric = self._network.fabric
        port = self._network.attach(protocol.port_named(fabric, node_name) or self._default_port)
        self.reap_dead_clients()
        for client in list(self.clients.values()):
            if client.sender.address == sender.address:
                self.detach(client.number, "its process attached again")
        if is_manager and port.hardware.is_sm:
            raise UsageError(f"a manager is running at {fabric.label(port.hardware.end)} already")
        number, channel = self._open_channel(protocol.socket_address(self.name, f"in{pid}"))
        client = Client(self, number, sender, channel, port, bool(is_manager), procfs.executable_of(sender.pid))
        self.clients[number] = client
        self._by_descriptor[channel.descriptor] = client
        self.counts.clients += 1
        self._record("client_attached", client)
        self._set_manager(client, claimed=bool(is_manager))
        return CONNECTION.pack(number, queue_pair, is_manager, protocol.name_for_client(port.hardware, node_name))

    def _open_channel(self, peer: bytes) -> tuple[int, Channel]:
        for number in range(MAX_CLIENTS):
            if number not in self.clients:
                try:
                    return number, Channel(protocol.socket_address(self.name, f"out{number}"), peer, self._poller)
                except OSError as error:
                    if error.errno != errno.EADDRINUSE:
                        raise UsageError(f"its socket cannot be reached: {error.strerror}") from None
        raise UsageError(f"{MAX_CLIENTS} programs are attached already")

    def detach(self, number: int, reason: str) -> None:
        if number not in self.clients:
            raise UsageError(f"no client has the number {number}")
        client = self.clients.pop(number)
        del self._by_descriptor[client.channel.descriptor]
        client.channel.close()
        self._set_manager(client, claimed=False)
        client.layer.leave(client)
        self._outbox = [entry for entry in self._outbox if entry[0] is not client]
        self._record("client_detached", client, reason=reason)

    def reap_dead_clients(self) -> None:
        """A program that is killed sends no DISCONNECT."""
        for client in list(self.clients.values()):
            if not client.channel.peer_alive:
                self.detach(client.number, "it died")

    def _reap_regularly(self, _: None) -> None:
        if not self._poller.closed:
            self.reap_dead_clients()
            self.kernel.call_at(self.kernel.now_ns + _REAP_EVERY_NS, self._reap_regularly)

    def _set_manager(self, client: Client, *, claimed: bool) -> None:
        if claimed and not client.is_manager:
            at = client.port.hardware.end
            self._logs.pop(at, None)
            if is_opensm(client.program):
                self._logs[at] = OpensmLog(client.sender.pid)
            client.release_manager = lowlevel.admit_manager(
                self._net, at, client.program or "outside", client.sender.pid, lambda: self.counts.smps_sent
            )
            self._record("manager_claimed", client)
        elif not claimed and client.release_manager is not None:
            release, client.release_manager = client.release_manager, None
            release()
            self._record("manager_released", client)

    def _record(self, kind: str, client: Client, **details: str) -> None:
        at = self._network.fabric.label(client.port.hardware.end)
        lowlevel.record_event(self._net, kind, {"client": client.number, "pid": client.sender.pid, "at": at, **details})
