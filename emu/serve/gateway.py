"""Moves datagrams between the sockets and the running fabric, and keeps track of who is attached."""

import errno
import logging
import os
import select
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import trio

from emu.base.errors import EmuError, PacketError, UsageError
from emu.base.randomness import Stream
from emu.base.text import printable
from emu.fabric.model import End
from emu.formats.settings.opensm_keys import is_opensm
from emu.kernel.core import Waiter
from emu.programs.opensm_log import EngineChoice, OpensmLog
from emu.scenario import lowlevel
from emu.scenario.subnet import Subnet
from emu.serve import port_facts, programs
from emu.serve.clients import Client, Exchange
from emu.serve.protocol import CONNECTION, Ask, Control, Counts, Resends, socket_address
from emu.serve.sockets import Channel, ControlSocket, Sender

MAX_CLIENTS = 256

_LOG = logging.getLogger("emu.serve")
_GATHER_NS = 30_000  # longer than nearly any round trip, so that requests sent together are answered together
_LINGER_S = 0.001  # a program that has just been answered asks again sooner than trio could come round
_ROLL_CALL_NS = 100_000_000


class _Attachment(NamedTuple):
    client: Client
    channel: Channel
    control_address: bytes


class Gateway:
    """While programs are busy, the sockets are served by kernel events; the task only waits for them to begin."""

    def __init__(self, net: Subnet, name: str, default_port: End, resends: Resends) -> None:
        self._net, self._name, self._default_port = net, name, default_port
        self._network, self._kernel = lowlevel.network_of(net), lowlevel.kernel_of(net)
        self._control, self._poller = ControlSocket(name), select.epoll()
        self._poller.register(self._control.socket, select.EPOLLIN)
        self.counts = Counts()
        self.exchange = Exchange(self._kernel, resends, self.counts, self._schedule_exchange)
        self._network.transit.on_lost = self.exchange.note_loss
        self._network.count_mads()
        self._shuffled = Stream(self._network.seed, "reply order").shuffled
        self._by_number: dict[int, _Attachment] = {}
        self._by_descriptor: dict[int, _Attachment] = {}
        self._releases: dict[Client, Callable[[], None]] = {}
        self._logs: dict[End, OpensmLog] = {}
        """Of the last manager at each port, if that was OpenSM."""
        self._exchange_due = False
        self._until_quiet: Waiter | None = None

    @property
    def clients(self) -> list[Client]:
        return [attachment.client for _, attachment in sorted(self._by_number.items())]

    def engine_choice(self) -> EngineChoice:
        """What the main manager's log says, if that is OpenSM."""
        log = self._logs.get(lowlevel.manager_port(self._net))
        return log.last_choice() if log else EngineChoice()

    async def run(self) -> NoReturn:
        self._kernel.mark_as_service()
        self._call_roll_again(None)
        while True:
            await trio.lowlevel.wait_readable(self._poller.fileno())
            self._kernel.catch_up()
            self._until_quiet = Waiter(self._kernel, "the clients to fall silent")
            self._schedule_exchange()
            await self._until_quiet.wait()

    def close(self) -> None:
        for client in self.clients:
            self.detach(client.number, "the server stopped")
        self._network.transit.on_lost = None
        self._control.socket.close()
        self._poller.close()

    def detach(self, number: int, reason: str) -> None:
        if number not in self._by_number:
            raise UsageError(f"no client has the number {number}")
        client, channel, _ = self._by_number.pop(number)
        del self._by_descriptor[channel.descriptor]
        channel.close()
        self._set_manager(client, False)
        client.close()
        self._announce("client_detached", client, reason=reason)

    def call_roll(self) -> None:
        """A program that is killed says no goodbye."""
        for number, attachment in list(self._by_number.items()):
            if not attachment.channel.peer_alive:
                self.detach(number, "it died")

    def _call_roll_again(self, _: None) -> None:
        if not self._poller.closed:
            self.call_roll()
            self._kernel.call_at(self._kernel.now_ns + _ROLL_CALL_NS, self._call_roll_again)

    def _schedule_exchange(self) -> None:
        if not self._exchange_due:
            self._exchange_due = True
            self._kernel.call_at(self._kernel.now_ns + _GATHER_NS, self._exchange)

    def _exchange(self, _: None) -> None:
        """Hand out what has arrived, in a random order, and take in what the programs have sent."""
        self._exchange_due = False
        if self._poller.closed:
            return
        outbox, self.exchange.outbox = self.exchange.outbox, []
        for client, message in self._shuffled(outbox) if len(outbox) > 1 else outbox:
            self._by_number[client.number].channel.send(message)
        ready = self._poller.poll(_LINGER_S if outbox else 0)
        for descriptor, events in ready:
            if attachment := self._by_descriptor.get(descriptor):
                if events & select.EPOLLOUT:
                    attachment.channel.send_backlog()
                for message in attachment.channel.receive():
                    attachment.client.submit(message)
            else:
                for message, sender in self._control.receive():
                    self._on_control(message, sender)
        if ready:
            self._schedule_exchange()
        elif self._until_quiet is not None:
            self._until_quiet.wake()

    def _on_control(self, message: bytes, sender: Sender) -> None:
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
            reply = request._replace(ask=Ask.ERROR)
        if sender.address:
            self._control.answer(reply.pack(), sender.address)

    def _answer(self, request: Control, sender: Sender) -> bytes:
        if sender.uid != os.geteuid():
            raise UsageError(f"it belongs to another user ({sender.uid})")
        if request.ask == Ask.CONNECT:
            return self._attach(request.data, sender)
        attachment = self._by_number.get(request.client)
        if attachment is None or attachment.control_address != sender.address:
            raise UsageError(f"it is not attached as client {request.client}")
        client = attachment.client
        if request.ask == Ask.DISCONNECT:
            for message in attachment.channel.receive():  # its last words
                client.submit(message)
            self.detach(client.number, "it left")
        elif request.ask == Ask.SET_MANAGER:
            self._set_manager(client, request.claims_manager)
        else:
            return port_facts.answer(self._network.agent, client.port.hardware, request)
        return request.data

    def _attach(self, data: bytes, sender: Sender) -> bytes:
        pid, queue_pair, is_manager, node_name = CONNECTION.unpack_from(data)
        network = self._network
        port = network.attach(port_facts.port_named(network.fabric, node_name) or self._default_port)
        self.call_roll()
        for number, attachment in list(self._by_number.items()):
            if attachment.control_address == sender.address:
                self.detach(number, "its process attached again")
        if is_manager and port.hardware.hosts_manager:
            raise UsageError(f"a manager is running at {network.fabric.label(port.hardware.end)} already")
        number, channel = self._open_channel(socket_address(self._name, f"in{pid}"))
        program = programs.name_of(sender.pid)
        client = Client(self.exchange, number, sender.pid, program, port, takes_every_class=bool(is_manager))
        self._by_number[number] = self._by_descriptor[channel.descriptor] = _Attachment(client, channel, sender.address)
        self.counts.clients += 1
        self._announce("client_attached", client)
        self._set_manager(client, bool(is_manager))
        return CONNECTION.pack(number, queue_pair, is_manager, port_facts.name_for_client(port.hardware, node_name))

    def _open_channel(self, peer: bytes) -> tuple[int, Channel]:
        for number in range(MAX_CLIENTS):
            if number not in self._by_number:
                try:
                    return number, Channel(socket_address(self._name, f"out{number}"), peer, self._poller, self.counts)
                except OSError as error:
                    if error.errno != errno.EADDRINUSE:
                        raise UsageError(f"its socket cannot be reached: {error.strerror}") from None
        raise UsageError(f"{MAX_CLIENTS} programs are attached already")

    def _set_manager(self, client: Client, claimed: bool) -> None:
        if client.is_manager == claimed:
            return
        client.is_manager, at = claimed, client.port.hardware.end
        if claimed:
            self._logs.pop(at, None)
            if is_opensm(client.program):
                self._logs[at] = OpensmLog(client.pid)
            name, counts = client.program or "outside", self.counts
            self._releases[client] = lowlevel.admit_manager(self._net, at, name, client.pid, lambda: counts.smps_sent)
        else:
            self._releases.pop(client)()
        self._announce("manager_claimed" if claimed else "manager_released", client)

    def _announce(self, kind: str, client: Client, **details: str) -> None:
        place = self._network.fabric.label(client.port.hardware.end)
        lowlevel.record_event(self._net, kind, {"client": client.number, "pid": client.pid, "at": place, **details})
