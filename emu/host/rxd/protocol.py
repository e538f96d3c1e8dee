"""One RxD endpoint, without I/O: calls, packets and timers go in; packets, timers and completions come out.

Each `Peer` has an `Outbound` and an `Inbound` stream, which a handshake opens: an RTS, answered by a CTS. Both packets
carry their sender's id. From its top bit down, an id holds:

- the sender's boot number (20 bits), which grows each time that an endpoint is opened under the same name;
- how often the sender has given up on this peer, having run out of retries (24 bits);
- the sender's internal address for the peer (20 bits).

So an id only ever grows, and a late handshake with an older id is ignored. The first sequence number of a stream is a
hash of the first two parts of the sender's id and of the receiver's boot number. So a packet from before a restart is
far from the expected sequence number, whatever address it carries.
"""

import hashlib
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import attrs

from emu.base.attachment import Timers
from emu.base.errors import PacketError, UsageError
from emu.host.rxd.addresses import INDEX_BITS, MAX_INDEX, AddressVector, IndexMap, canonical_name
from emu.host.rxd.atomics import Array, AtomicName, encode_atomic
from emu.host.rxd.context import (
    Context,
    EndpointClosedError,
    PeerRestartedError,
    PeerUnreachableError,
    QueueFullError,
    RxdSettings,
    RxdStatistics,
    TableFullError,
    Transmit,
)
from emu.host.rxd.inbound import Arrival, Inbound, Matcher, Memory, Receive, Target
from emu.host.rxd.outbound import Operation, Outbound, Outcome
from emu.wire import rxd as wire
from emu.wire.rxd import BASE, FLAG_REFUSED, SEGMENT, VERSION, Header, Kind, Span

OnDone: TypeAlias = Callable[[Outcome], None]

_ACK, _RTS, _CTS = int(Kind.ACK), int(Kind.RTS), int(Kind.CTS)
_TRANSFER_IDS = 1 << 32
_BOOT_SHIFT = 44
_MAX_BOOT = (1 << 64 - _BOOT_SHIFT) - 1


class Ticket(NamedTuple):
    """The receipt for an operation, by which it can be withdrawn."""

    outbound: Outbound
    operation: Operation


class Rxd:
    """An endpoint. Peers are named by application addresses, from `addresses.insert`. Each completion is a callback.

    `boot` must be greater each time that an endpoint is opened under the same name.
    """

    def __init__(
        self, name: bytes, timers: Timers, transmit: Transmit, settings: RxdSettings | None = None, boot: int = 0
    ) -> None:
        if not 0 <= boot <= _MAX_BOOT:
            raise UsageError(f"an endpoint can be opened {_MAX_BOOT + 1:,} times under one name")
        self.settings = settings or RxdSettings()
        self.addresses = AddressVector()
        self.memory = Memory(boot)
        self.closed = False
        self._context = Context(canonical_name(name), self.settings, timers, transmit)
        self._target = Target(self.memory)
        self._peers: IndexMap[Peer] = IndexMap()
        self._boot = boot
        self._last_transfer_id = 0
        self._outstanding = {"sends": 0, "RMA and atomic operations": 0}

    @property
    def can_send(self) -> bool:
        return self._outstanding["sends"] < self.settings.queue_size

    @property
    def partial_bytes(self) -> int:
        """How much has arrived of the transfers that are not yet whole."""
        return sum(peer.inbound.partial_bytes for peer in self._peers if peer.inbound)

    def require_open(self) -> None:
        if self.closed:
            raise _closed_error()

    def statistics(self) -> RxdStatistics:
        return attrs.evolve(self._context.counts)

    def connect(self, address: int, on_done: OnDone) -> None:
        """Do the handshake now, so that the first operation need not wait for it."""
        outbound = self._peer_at(address).outbound
        if outbound.is_open:
            on_done(b"")
        else:
            outbound.submit(Operation(Kind.RTS, on_done))

    def send(
        self, address: int, payload: wire.Payload, on_done: OnDone, *, tag: int | None = None, data: int | None = None
    ) -> Ticket:
        """Send a message. It completes when the peer holds all of it, whether or not a receive was posted."""
        header = Header(Kind.MSG if tag is None else Kind.TAGGED, len(payload), tag, data)
        return self._submit(address, header, payload, on_done)

    def write(
        self, address: int, spans: Sequence[Span], payload: bytes, on_done: OnDone, *, data: int | None = None
    ) -> Ticket:
        """Write to the peer's memory. With `data` (remote CQ data), the peer is notified of the write."""
        header = Header(Kind.WRITE, len(payload), None, data, _checked_spans(spans, len(payload)))
        return self._submit(address, header, payload, on_done)

    def read(self, address: int, spans: Sequence[Span], on_done: OnDone) -> Ticket:
        size = sum(span.length for span in spans)
        return self._submit(address, Header(Kind.READ_REQ, size, spans=_checked_spans(spans, size)), b"", on_done)

    def atomic(
        self,
        address: int,
        spans: Sequence[Span],
        name: AtomicName,
        operands: Array,
        on_done: OnDone,
        *,
        compare: Array | None = None,
        fetch: bool = False,
    ) -> Ticket:
        """Change the peer's memory. With `fetch` or `compare`, it completes with the bytes that were there before."""
        codes, payload = encode_atomic(name, operands, compare)
        limit = wire.atomic_limit(self.settings.packet_bytes)
        if len(payload) > limit:
            raise UsageError(f"an atomic carries at most {limit:,} bytes, not {len(payload):,}")
        kind = Kind.ATOMIC_COMPARE if compare is not None else Kind.ATOMIC_FETCH if fetch else Kind.ATOMIC
        header = Header(kind, len(payload), spans=_checked_spans(spans, operands.nbytes), atomic=codes)
        return self._submit(address, header, payload, on_done)

    def withdraw(self, ticket: Ticket) -> bool:
        """Take back an operation, if none of it has been sent. It then completes with an error."""
        withdrawn = ticket.outbound.withdraw(ticket.operation)
        if withdrawn:
            ticket.operation.finish(EndpointClosedError("the operation was withdrawn"))
        return withdrawn

    def post(self, receive: Receive, *, notice: bool = False) -> None:
        """Post a receive for a message, or with `notice` for a write that carries remote CQ data."""
        self.require_open()
        if sum(len(matcher.posted) for matcher in self._matchers) >= self.settings.queue_size:
            raise QueueFullError(f"{self.settings.queue_size:,} receives are outstanding")
        (self._target.notices if notice else self._matcher_for(receive)).post(receive)

    def peek(self, receive: Receive, *, claim: bool = False) -> Arrival | None:
        """Return the unexpected message that a receive would get. With `claim`, also remove the message."""
        self.require_open()
        return self._matcher_for(receive).peek(receive, claim=claim)

    def cancel(self, receive: Receive) -> bool:
        """Take back a receive, unless it has completed."""
        return any(matcher.cancel(receive) for matcher in self._matchers)

    def close(self) -> None:
        """Fail all that is pending. The peers are told nothing, as when a host loses power."""
        self.closed = True
        for operation in [operation for peer in self._peers for operation in peer.outbound.close()]:
            operation.finish(_closed_error())
        self._peers = IndexMap()
        for matcher in self._matchers:
            matcher.fail(_closed_error)

    def handle(self, packet: bytes, adapted: bool = False) -> None:
        """Take a packet from the datagram transport. A malformed packet is counted and dropped.

        `adapted` says that the packet was routed adaptively, so a gap in the sequence need not mean a loss.
        """
        try:
            version, kind, flags, internal, number = BASE.unpack_from(packet)
            if version != VERSION:
                raise PacketError(f"RxD version {version} is not {VERSION}")
            if kind in (_RTS, _CTS):
                self._handle_handshake(packet, kind, flags)
            elif (peer := self._peers.get(internal)) is None:
                self._context.counts.stale += 1
            elif peer.inbound is None:
                peer.receive_before_handshake(packet, adapted and kind != _ACK)
            elif kind == _ACK:
                # Field 6 of an ACK is the window.
                peer.outbound.acknowledge(number, SEGMENT.unpack(packet)[6] or 1, bool(flags & FLAG_REFUSED))
            else:
                peer.inbound.receive(packet, kind, number, adapted)
        except (struct.error, PacketError):
            self._context.counts.malformed += 1

    def _handle_handshake(self, packet: bytes, kind: int, window: int) -> None:
        if kind == _CTS:
            *_, echoed_id, remote_id = wire.CTS.unpack(packet)
        else:
            *_, remote_id, name = wire.RTS.unpack(packet)
        if not window or not remote_id & MAX_INDEX:
            raise PacketError("an RxD handshake lacks its window or its address")
        if kind == _RTS and not self.closed:
            try:
                internal = self.addresses.admit(name)
            except TableFullError:  # the new peer gets no CTS, and its retries will run out
                return
            self._peer(internal, canonical_name(name)).receive_rts(remote_id, window)
        elif kind == _CTS and (peer := self._peers.get(echoed_id & MAX_INDEX)):
            peer.receive_cts(echoed_id, remote_id, window)
        else:
            self._context.counts.stale += 1

    def _submit(self, address: int, header: Header, payload: wire.Payload, on_done: OnDone) -> Ticket:
        peer = self._peer_at(address)
        counts = self._context.counts
        budget = "sends" if header.kind in wire.MESSAGES else "RMA and atomic operations"
        if self._outstanding[budget] >= self.settings.queue_size:
            raise QueueFullError(f"{self.settings.queue_size:,} {budget} are outstanding")
        header.transfer_id = self._last_transfer_id = (self._last_transfer_id + 1) % _TRANSFER_IDS
        try:
            flags, head, taken = wire.encode_operation(header, payload, self.settings.packet_bytes)
        except struct.error:
            raise UsageError("tags, data, keys, offsets and lengths are whole numbers from 0 to 2**64 - 1") from None

        def finish(outcome: Outcome) -> None:
            self._outstanding[budget] -= 1
            if isinstance(outcome, bytes):
                counts.completed += 1
            else:
                counts.failed += 1
            on_done(outcome)

        answer_bytes = sum([span.length for span in header.spans]) if header.spans else 0
        operation = Operation(header.kind, finish, flags, head, payload, taken, header.transfer_id, answer_bytes)
        self._outstanding[budget] += 1
        peer.outbound.submit(operation)
        return Ticket(peer.outbound, operation)

    def _peer_at(self, address: int) -> "Peer":
        self.require_open()
        internal = self.addresses.internal(address)
        return self._peers.get(internal) or self._peer(internal, self.addresses.lookup(address))

    def _peer(self, internal: int, name: bytes) -> "Peer":
        peer = self._peers.get(internal)
        if peer is None:
            peer = Peer(self._context, self._target, name, internal, self._boot)
            self._peers.set(internal, peer)
        return peer

    @property
    def _matchers(self) -> tuple[Matcher, ...]:
        return self._target.untagged, self._target.tagged, self._target.notices

    def _matcher_for(self, receive: Receive) -> Matcher:
        return self._target.untagged if receive.tag is None else self._target.tagged


class Peer:
    """The handshake with one peer, and what happens when either side starts afresh."""

    __slots__ = ("_context", "_id", "_name", "_overtakers", "_remote_id", "_target", "inbound", "outbound")

    def __init__(self, context: Context, target: Target, name: bytes, address: int, boot: int) -> None:
        self._context = context
        self._target = target
        self._name = name
        self._id = boot << _BOOT_SHIFT | address
        self._remote_id = 0
        self.outbound = Outbound(context, name, self._make_rts, self._give_up)
        self.inbound: Inbound | None = None
        self._overtakers: list[bytes] = []
        """The data packets that have overtaken the peer's CTS."""

    def receive_before_handshake(self, packet: bytes, adapted: bool) -> None:
        """Keep a data packet that may have overtaken the peer's CTS on an adaptive path. Drop any other as stale."""
        if adapted and len(self._overtakers) < self._context.settings.window:
            self._overtakers.append(packet)
        else:
            self._context.counts.stale += 1

    def receive_rts(self, remote_id: int, window: int) -> None:
        if self._shake_hands(remote_id, window):
            cts = wire.CTS.pack(VERSION, Kind.CTS, self._context.settings.window, 0, 0, remote_id, self._id)
            self._context.transmit(self._name, cts, None)

    def receive_cts(self, echoed_id: int, remote_id: int, window: int) -> None:
        if echoed_id == self._id:
            self._shake_hands(remote_id, window)
        else:
            self._context.counts.stale += 1

    def _make_rts(self) -> bytes:
        return wire.RTS.pack(VERSION, Kind.RTS, self._context.settings.window, 0, 0, self._id, self._context.name)

    def _shake_hands(self, remote_id: int, window: int) -> bool:
        """Learn the peer's id, and open the streams. Return False if a newer id is known."""
        known_id = self._remote_id
        outbound = self.outbound
        if remote_id < known_id:
            self._context.counts.stale += 1
            return False
        lost = []
        if known_id and remote_id >> _BOOT_SHIFT != known_id >> _BOOT_SHIFT:
            self._context.counts.peer_restarts += 1
            if outbound.is_open:
                lost = [(operation, "the peer has rebooted") for operation in outbound.close()]
            outbound.drop_answers()
        elif remote_id != known_id:
            lost = [(operation, "the peer gave up on sending its answer") for operation in outbound.awaiting.values()]
            outbound.awaiting.clear()
        self._remote_id = remote_id
        address = remote_id & MAX_INDEX
        if remote_id != known_id:
            first_number = _first_number(remote_id, self._id)
            self.inbound = Inbound(self._context, self._target, outbound, self._name, address, first_number)
        if not outbound.is_open:
            outbound.open(address, _first_number(self._id, remote_id), window)
        for operation, cause in lost:
            operation.finish(PeerRestartedError(cause))
        while self._overtakers and self.inbound is not None:
            packet = self._overtakers.pop(0)
            _, kind, _, _, number = BASE.unpack_from(packet)
            self.inbound.receive(packet, kind, number, True)
        return True

    def _give_up(self) -> None:
        """Fail all pending operations, as the retries have run out. The inbound stream is still valid, and is kept."""
        self._id += 1 << INDEX_BITS
        retries = self._context.settings.max_retries
        for operation in self.outbound.close():
            operation.finish(PeerUnreachableError(f"the peer did not answer in {retries} retries"))


def _first_number(sender_id: int, receiver_id: int) -> int:
    """Return a stream's first sequence number. It is 0, as in libfabric, until either side has started afresh."""
    session = sender_id >> INDEX_BITS
    boot = receiver_id >> _BOOT_SHIFT
    if not session and not boot:
        return 0
    return int.from_bytes(hashlib.blake2b(struct.pack("<QQ", session, boot), digest_size=8).digest()) >> 1


def _closed_error() -> EndpointClosedError:
    return EndpointClosedError("the endpoint is closed, or its host went down")


def _checked_spans(spans: Sequence[Span], size: int) -> tuple[Span, ...]:
    if not 1 <= len(spans) <= wire.MAX_SPANS:
        raise UsageError(f"an operation names 1 to {wire.MAX_SPANS} spans of memory, not {len(spans)}")
    if (total := sum(span.length for span in spans)) != size:
        raise UsageError(f"the spans hold {total:,} bytes, and the operation {size:,}")
    return tuple(spans)
