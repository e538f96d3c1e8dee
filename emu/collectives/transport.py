"""Carries the messages of one call over the RxD endpoints of its hosts.

The ranks of a host share its endpoint. Each message is tagged with the call's tag and a serial number, and one
multi-receive on each endpoint takes every message of the call. Messages that the send queue has no room for wait in a
backlog. The first message or host that is lost fails the whole call.
"""

import collections
import itertools
from collections.abc import Callable, Sequence
from functools import partial

import attrs

from emu.collectives.result import CollectiveError
from emu.fabric.model import End
from emu.host.rxd.context import PeerRestartedError, QueueFullError, TransferError
from emu.host.rxd.inbound import Arrival, Receive
from emu.host.rxd.outbound import Outcome
from emu.host.rxd.protocol import Ticket
from emu.scenario import lowlevel
from emu.scenario.endpoints.hosts import SERIAL_MASK, Host
from emu.scenario.subnet import Subnet

_FIRST_PAUSE_NS = 1_000
_LONGEST_PAUSE_NS = 100_000_000
"""The pause between two polls of a full send queue doubles up to this."""


@attrs.define
class _Message:
    source: int
    destination: int
    payload: bytes
    sent: Callable[[], None]
    arrived: Callable[[bytes], None]
    ticket: Ticket | None = None
    has_arrived: bool = False


class RxdTransport:
    """Implements `Transport`. A node's number is its index in `ports`."""

    def __init__(self, net: Subnet, ports: Sequence[End], collective: str) -> None:
        self._net = net
        self._kernel = lowlevel.kernel_of(net)
        self._ports = ports
        self._collective = collective
        self._tag = lowlevel.hosts_of(net).new_tag()
        self._serials = itertools.count()
        self._hosts: list[Host] = []
        self._receives: list[Receive] = []
        self._messages: dict[int, _Message] = {}
        self._backlogs: dict[int, collections.deque[int]] = {}
        self._failed: Callable[[CollectiveError], None] | None = None

    def open(self, failed: Callable[[CollectiveError], None]) -> None:
        """From now until `close`, `failed` hears of any message or host that is lost."""
        self._failed = failed
        for node, port in enumerate(self._ports):
            receive = Receive(partial(self._arrive, node), tag=self._tag, ignore=SERIAL_MASK, min_free=0)
            try:
                host = lowlevel.hosts_of(self._net).open(port)
                host.rxd.post(receive)
            except (TransferError, QueueFullError) as error:
                raise CollectiveError(f"{self._collective} cannot start on {self._label(node)}: {error}") from error
            self._hosts.append(host)
            self._receives.append(receive)

    def close(self) -> None:
        """Withdraw the unsent messages.

        The receives stay posted until the messages in flight have arrived, or an unrelated receive could take them.
        """
        self._failed = None
        for serial, message in list(self._messages.items()):
            if message.ticket is None:
                del self._messages[serial]
            else:
                self._hosts[message.source].rxd.withdraw(message.ticket)
        self._release_if_idle()

    def carry(
        self, source: int, destination: int, payload: bytes, sent: Callable[[], None], arrived: Callable[[bytes], None]
    ) -> None:
        serial = next(self._serials)
        self._messages[serial] = _Message(source, destination, payload, sent, arrived)
        self._queue(serial)

    def _queue(self, serial: int) -> None:
        source = self._messages[serial].source
        if source in self._backlogs:
            self._backlogs[source].append(serial)
        else:
            self._backlogs[source] = collections.deque([serial])
            self._drain(source, _FIRST_PAUSE_NS)

    def _drain(self, source: int, pause_ns: int) -> None:
        """Send a host's backlog. A full queue is polled, as nothing tells when other users of it make room."""
        rxd = self._hosts[source].rxd
        backlog = self._backlogs[source]
        while backlog and self._failed and not rxd.closed:
            if not rxd.can_send:
                later_ns = min(2 * pause_ns, _LONGEST_PAUSE_NS)
                self._kernel.call_at(self._kernel.now_ns + pause_ns, partial(self._drain, source), later_ns)
                return
            pause_ns = _FIRST_PAUSE_NS
            serial = backlog.popleft()
            message = self._messages[serial]
            peer = rxd.addresses.insert(self._hosts[message.destination].name)
            message.ticket = rxd.send(peer, message.payload, partial(self._complete, serial), tag=self._tag | serial)
        del self._backlogs[source]

    def _arrive(self, node: int, arrival: Arrival | TransferError) -> None:
        if isinstance(arrival, TransferError):
            self._fail(f"on {self._label(node)}: {arrival}", arrival)
        elif (message := self._messages.get((arrival.tag or 0) & SERIAL_MASK)) and not message.has_arrived:
            message.has_arrived = True
            message.arrived(arrival.payload)

    def _complete(self, serial: int, outcome: Outcome) -> None:
        message = self._messages[serial]
        if isinstance(outcome, PeerRestartedError) and self._failed:
            # The peer restarted before the call, since a restart during it would have failed the call. So try again.
            message.ticket = None
            self._kernel.call_at(self._kernel.now_ns, self._send_again, serial)
            return
        del self._messages[serial]
        if isinstance(outcome, TransferError):
            self._fail(f"{self._route(message)}: {outcome}", outcome)
        elif not message.has_arrived:
            self._fail(f"{self._route(message)}: a receive that ignores the tag took the message", None)
        else:
            message.sent()
        self._release_if_idle()

    def _send_again(self, serial: int) -> None:
        if self._failed:
            self._queue(serial)

    def _release_if_idle(self) -> None:
        if not self._failed and not self._messages:
            receives, self._receives = self._receives, []
            for host, receive in zip(self._hosts, receives, strict=False):
                host.rxd.cancel(receive)

    def _fail(self, what: str, cause: TransferError | None) -> None:
        if self._failed:
            error = CollectiveError(f"{self._collective} failed {what}")
            error.__cause__ = cause
            self._failed(error)

    def _route(self, message: _Message) -> str:
        return f"from {self._label(message.source)} to {self._label(message.destination)}"

    def _label(self, node: int) -> str:
        guid = self._ports[node].guid
        host = self._net.fabric.nodes.get(guid)
        return host.label if host else f"{guid:#018x}"
