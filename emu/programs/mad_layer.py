"""A stand-in for Linux's MAD layer: it gives each MAD to its agent, resends requests, and reports timeouts.

Lock step (`umad.py`) and `emu serve` share it, each with its own kind of `Agent`. It is not a `mad.Client`, because it
has no window, and the TIDs and the packets are the programs' own.
"""

import abc

import attrs

from emu.base.attachment import Alarm, Timers
from emu.mad.transfers import Transfers
from emu.network.management.local_port import LocalPort
from emu.wire import mad, rmpp
from emu.wire.mad import CLASS_AT, CLASS_DIRECTED, MAD_BYTES, PERMISSIVE_LID

GATHER_NS = 30_000
"""How long received MADs gather before a program is woken.

It is longer than nearly any round trip, so that requests sent together are answered together.
"""


@attrs.define(eq=False)
class Request:
    agent: "Agent"
    mad: bytes
    lid: int
    timeout_ns: int
    """With 0, no response is awaited."""
    retries: int
    original: bytes = b""
    """The request as the program wrote it, for an agent that must hand that back."""
    sends: int = 0
    deadline_ns: int = 0


class Agent(abc.ABC):
    """A program's registration at a port."""

    tid_prefix: bytes
    """Replaces the top bytes of each request's TID, so that no other agent's is the same."""
    uses_rmpp = False
    """Whether the layer splits its long messages into RMPP segments, and joins those that it receives."""

    @abc.abstractmethod
    def takes(self, request: bytes) -> bool:
        """Whether the agent has registered for a request that has arrived."""

    @abc.abstractmethod
    def receive(self, message: bytes, source_lid: int, answered: Request | None) -> None:
        """Take a request, or the response to `answered`."""

    @abc.abstractmethod
    def note_send(self, request: Request) -> None:
        """A request is going on the wire, for the first time or again."""

    @abc.abstractmethod
    def note_timeout(self, request: Request) -> None:
        """No response has come to any send of a request."""

    def note_untaken(self, request: bytes) -> None:  # noqa: B027
        """A request has arrived that no software on the port takes."""


class MadLayer:
    """The MAD layer of one port. It is the port's listener for as long as it has an agent."""

    def __init__(self, port: LocalPort, timers: Timers) -> None:
        self._port = port
        self._timers = timers
        self.agents: list[Agent] = []
        self.pending: dict[bytes, Request] = {}
        """The requests that await a response, by class and TID."""
        self._transfers = Transfers(timers, port.send_mad)
        self._alarm = Alarm(timers, self._expire)

    @classmethod
    def join(cls, port: LocalPort, timers: Timers, agent: Agent) -> "MadLayer":
        """Register with the layer that all programs on the port share."""
        layer = cls.at(port)
        if layer is None:
            layer = cls(port, timers)
            port.listen(layer)
        layer.agents.append(agent)
        return layer

    @classmethod
    def at(cls, port: LocalPort) -> "MadLayer | None":
        return next((listener for listener in port.hardware.listeners if isinstance(listener, cls)), None)

    def leave(self, agent: Agent) -> None:
        self.agents.remove(agent)
        self.pending = {key: request for key, request in self.pending.items() if request.agent is not agent}
        if not self.agents:
            self._port.stop_listening(self)
            self._transfers.close()

    def send(self, agent: Agent, message: bytes, lid: int) -> None:
        """Put a MAD on the wire once, and await no response."""
        if message[CLASS_AT] == CLASS_DIRECTED and lid in (PERMISSIVE_LID, 0):
            self._port.send_directed(message)
        elif agent.uses_rmpp and rmpp.is_active(message):
            self._transfers.send(message, lid)
        else:
            self._port.send_mad(message[:MAD_BYTES].ljust(MAD_BYTES, b"\0"), lid)

    def send_request(self, request: Request) -> None:
        prefix = request.agent.tid_prefix
        request.mad = request.mad[: mad.TID.start] + prefix + request.mad[mad.TID.start + len(prefix) :]
        if request.timeout_ns:
            self.pending[mad.transaction_of(request.mad)] = request
        self._attempt(request)

    def expire_by(self, request: Request, deadline_ns: int) -> None:
        """Cut a request's timeout short."""
        request.deadline_ns = min(request.deadline_ns, deadline_ns)
        self._alarm.ring_by(request.deadline_ns)

    def __call__(self, packet: bytes, source_lid: int) -> None:
        """Hear a MAD that has arrived at the port."""
        is_segment = rmpp.is_active(packet)
        if is_segment and rmpp.read_header(packet).type != rmpp.DATA:
            self._transfers.hear_acknowledgement(packet, source_lid)
            return
        key = mad.transaction_of(packet)
        request = self.pending.get(key) if mad.is_response(packet) else None
        agent = request.agent if request else self._taker_of(packet)
        if agent is None:
            return
        if is_segment and agent.uses_rmpp:
            message = self._transfers.hear_segment(packet, source_lid)
            if message is None:
                if request:  # each segment restarts the timeout
                    request.deadline_ns = self._timers.now_ns + request.timeout_ns
                return
            packet = message
        if request:
            del self.pending[key]
        agent.receive(packet, source_lid, request)

    def _taker_of(self, packet: bytes) -> Agent | None:
        if mad.is_response(packet):
            return None
        taker = next((agent for agent in self.agents if agent.takes(packet)), None)
        if taker is None and len(self._port.hardware.listeners) == 1:
            for agent in self.agents:
                agent.note_untaken(packet)
        return taker

    def _attempt(self, request: Request) -> None:
        request.sends += 1
        request.agent.note_send(request)
        if request.timeout_ns:
            request.deadline_ns = self._timers.now_ns + request.timeout_ns
            self._alarm.ring_by(request.deadline_ns)
        self.send(request.agent, request.mad, request.lid)

    def _expire(self) -> None:
        for key, request in list(self.pending.items()):
            if self._port.holds_reply(mad.read_header(request.mad).tid):
                request.deadline_ns = self._timers.now_ns + request.timeout_ns
            if request.deadline_ns > self._timers.now_ns:
                self._alarm.ring_by(request.deadline_ns)
            elif request.sends <= request.retries:
                self._attempt(request)
            else:
                del self.pending[key]
                request.agent.note_timeout(request)
