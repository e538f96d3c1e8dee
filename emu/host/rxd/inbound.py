"""The stream of packets from one peer: order, ACKs and reassembly, and the receives and memory where they end up.

Packets are taken strictly in sequence. A packet that comes early is dropped, and answered by an ACK with the expected
sequence number. If the path is adaptive or retries are off, an early packet is kept instead. An ACK also follows the
first and the last packet of each transfer, and the last packet of each window. Messages and receives are matched oldest
first.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs

from emu.base.errors import PacketError, UsageError
from emu.host.rxd.atomics import apply_atomic
from emu.host.rxd.context import Context, TransferError, TruncatedError
from emu.host.rxd.outbound import Operation, Outbound
from emu.wire.rxd import ANSWERED, BASE, FLAG_REFUSED, MESSAGES, SEGMENT, VERSION, Header, Kind, Span, decode_operation

_KEYS_PER_BOOT_BITS = 32  # a memory key is the boot number, followed by a counter of this many bits
_STREAM_SPAN = 1 << 32
"""A sequence number further than this from the expected one belongs to another stream."""

_ACK, _DATA, _DATA_READ, _NO_OP = (int(kind) for kind in (Kind.ACK, Kind.DATA, Kind.DATA_READ, Kind.NO_OP))


@attrs.define
class Arrival:
    """A whole message, or the notice of an RMA write that carried remote CQ data (`data`)."""

    payload: bytes
    source: bytes
    tag: int | None = None
    data: int | None = None


@attrs.define(eq=False)
class Receive:
    """A receive for one message, or with `min_free` for as many as fit."""

    on_done: Callable[[Arrival | TransferError], None]
    source: bytes | None = None
    tag: int | None = None
    """Without a tag, it takes untagged messages only."""
    ignore: int = 0
    """The bits of the tag that need not be equal."""
    max_bytes: int | None = None
    min_free: int | None = None
    """This makes it a multi-receive, which stays posted until less than this is left of `max_bytes`."""
    released: bool = False
    """Whether the receive is used up, and takes no more messages."""

    def matches(self, arrival: Arrival) -> bool:
        if self.source is not None and self.source != arrival.source:
            return False
        return not ((self.tag or 0) ^ (arrival.tag or 0)) & ~self.ignore

    def take(self, arrival: Arrival) -> Arrival | TransferError:
        room = self.max_bytes
        length = len(arrival.payload)
        if room is not None:
            self.max_bytes = max(room - length, 0)
        self.released = self.min_free is None or (self.max_bytes is not None and self.max_bytes < self.min_free)
        return arrival if room is None or length <= room else TruncatedError(arrival.payload[:room], length)


@attrs.define(eq=False)
class Matcher:
    """The posted receives and the unexpected messages of one class of traffic."""

    posted: list[Receive] = attrs.Factory(list)
    unexpected: list[Arrival] = attrs.Factory(list)

    def arrive(self, arrival: Arrival) -> None:
        for at, receive in enumerate(self.posted):
            if receive.matches(arrival):
                outcome = receive.take(arrival)
                if receive.released:
                    del self.posted[at]
                receive.on_done(outcome)
                return
        self.unexpected.append(arrival)

    def post(self, receive: Receive) -> None:
        while not receive.released:
            arrival = self.peek(receive, claim=True)
            if arrival is None:
                self.posted.append(receive)
                return
            receive.on_done(receive.take(arrival))

    def peek(self, receive: Receive, *, claim: bool = False) -> Arrival | None:
        """Return the unexpected message that a receive would get. With `claim`, also remove the message."""
        for at, arrival in enumerate(self.unexpected):
            if receive.matches(arrival):
                return self.unexpected.pop(at) if claim else arrival
        return None

    def cancel(self, receive: Receive) -> bool:
        if receive not in self.posted:
            return False
        self.posted.remove(receive)
        return True

    def fail(self, error: Callable[[], TransferError]) -> None:
        self.unexpected = []
        posted, self.posted = self.posted, []
        for receive in posted:
            receive.released = True
            receive.on_done(error())


class _Region(NamedTuple):
    view: memoryview
    readable: bool
    writable: bool


class Memory:
    """Registered buffers by key. No key is used twice, even across boots, so a stale one is refused."""

    __slots__ = ("_last_key", "_regions")

    def __init__(self, boot: int) -> None:
        self._regions: dict[int, _Region] = {}
        self._last_key = boot << _KEYS_PER_BOOT_BITS

    def register(self, buffer: Any, *, readable: bool = True, writable: bool = True) -> int:
        """Open a buffer, such as a bytearray or a numpy array, to peers. Returns its key."""
        try:
            view = memoryview(buffer).cast("B")
        except (TypeError, ValueError):
            raise UsageError(f"only a contiguous buffer can be registered, not this {type(buffer).__name__}") from None
        if writable and view.readonly:
            raise UsageError("this buffer is read-only: register it with writable=False")
        self._last_key += 1
        self._regions[self._last_key] = _Region(view, readable, writable)
        return self._last_key

    def deregister(self, key: int) -> None:
        if self._regions.pop(key, None) is None:
            raise UsageError(f"no memory is registered under key {key}")

    def resolve(self, spans: Sequence[Span], *, read: bool, write: bool) -> list[memoryview] | None:
        """Return the bytes that the spans name, or None if any span is unknown or forbids this access."""
        views = []
        for offset, length, key in spans:
            region = self._regions.get(key)
            if region is None or offset + length > len(region.view):
                return None
            if (read and not region.readable) or (write and not region.writable):
                return None
            views.append(region.view[offset : offset + length])
        return views


@attrs.define
class Target:
    """Where the operations of all peers end up. `notices` are for writes that carry remote CQ data."""

    memory: Memory
    untagged: Matcher = attrs.Factory(Matcher)
    tagged: Matcher = attrs.Factory(Matcher)
    notices: Matcher = attrs.Factory(Matcher)


@attrs.define
class _Assembly:
    """A transfer that takes effect only once it is whole, so a sender that dies leaves nothing half done."""

    header: Header
    parts: list[bytes]
    missing_bytes: int
    views: list[memoryview]


@attrs.define(eq=False, repr=False)
class Inbound:
    """The receiving side of a stream. Answers to reads go out on `outbound`."""

    _context: Context
    _target: Target
    _outbound: Outbound
    _name: bytes
    _remote_address: int
    _first_number: int
    _expected: int = attrs.Factory(lambda self: self._first_number, takes_self=True)
    _refused_number: int | None = None
    _assembly: _Assembly | None = None
    _early: dict[int, bytes] = attrs.Factory(dict)
    _keeps_early: bool = False
    """Set for good by the first adaptively routed packet, since even a packet on a fixed path may overtake that one."""

    @property
    def partial_bytes(self) -> int:
        """How much has arrived of the transfer that is not yet whole."""
        return self._assembly.header.size - self._assembly.missing_bytes if self._assembly else 0

    def receive(self, packet: bytes, kind: int, number: int, adapted: bool) -> None:
        if adapted:
            self._keeps_early = True
        if number != self._expected:
            self._take_out_of_order(packet, number)
            return
        self._take(packet, kind)
        while self._early and (early := self._early.pop(self._expected, None)):
            self._take(early, BASE.unpack_from(early)[1])

    def _take_out_of_order(self, packet: bytes, number: int) -> None:
        counts = self._context.counts
        if abs(number - self._expected) > _STREAM_SPAN:
            counts.stale += 1
        elif number < self._expected:
            counts.duplicates += 1
            self._acknowledge()
        else:
            counts.out_of_order += 1
            settings = self._context.settings
            if not settings.retry or (self._keeps_early and number < self._expected + settings.window):
                self._early[number] = packet
            else:
                self._acknowledge()

    def _take(self, packet: bytes, kind: int) -> None:
        if kind == _NO_OP:
            self._advance_and_acknowledge()
        elif self._expected == self._refused_number:
            self._acknowledge()
        elif kind in (_DATA, _DATA_READ):
            self._take_segment(packet, kind)
        else:
            self._take_operation(*decode_operation(packet))
        if self._outbound.awaiting:
            self._outbound.note_progress()

    def _advance_and_acknowledge(self) -> None:
        self._expected += 1
        self._acknowledge()

    def _acknowledge(self) -> None:
        context = self._context
        number = self._expected
        flags = FLAG_REFUSED if number == self._refused_number else 0
        context.counts.acks_sent += 1
        packet = SEGMENT.pack(VERSION, _ACK, flags, self._remote_address, number, 0, context.settings.window, 0)
        context.transmit(self._name, packet, None)

    def _take_operation(self, header: Header, payload: bytes) -> None:
        if header.kind in MESSAGES and len(payload) == header.size:
            self._advance_and_acknowledge()
            self._deliver(header, payload)
            return
        views: list[memoryview] | None = []
        if header.kind not in MESSAGES:
            reads = header.kind in ANSWERED
            writes = header.kind is not Kind.READ_REQ
            views = self._target.memory.resolve(header.spans, read=reads, write=writes)
        if views is None:
            self._refused_number = self._expected
            self._acknowledge()
        elif header.kind in MESSAGES or header.kind is Kind.WRITE:
            if header.spans and sum(map(len, views)) != header.size:
                raise PacketError(f"the spans of a write do not add up to its {header.size} bytes")
            self._assembly = _Assembly(header, [], header.size, views)
            self._add(self._assembly, payload, is_first=True)
        else:
            self._serve(header, payload, views)

    def _serve(self, header: Header, payload: bytes, views: list[memoryview]) -> None:
        """Carry out a read or an atomic."""
        old = b"".join(views)
        if header.kind is not Kind.READ_REQ:
            _scatter(apply_atomic(header.atomic, old, payload), views)
        self._advance_and_acknowledge()
        if header.kind in ANSWERED:
            self._outbound.submit(Operation(Kind.DATA_READ, None, payload=old, transfer_id=header.transfer_id))

    def _take_segment(self, packet: bytes, kind: int) -> None:
        if len(packet) < SEGMENT.size:
            raise PacketError(f"an RxD segment of {len(packet)} bytes ends inside its header")
        if self._assembly is None and kind == _DATA_READ:
            *_, transfer_id, _, segment = SEGMENT.unpack_from(packet)
            if not segment and (read := self._outbound.awaiting.get(transfer_id)):
                header = Header(Kind.DATA_READ, read.answer_bytes, transfer_id=transfer_id)
                self._assembly = _Assembly(header, [], header.size, [])
        if self._assembly is not None:
            self._add(self._assembly, packet[SEGMENT.size :], is_first=False)
        else:  # the rest of a refused write, or the answer to a read that has failed meanwhile
            self._advance_and_acknowledge()

    def _add(self, assembly: _Assembly, part: bytes, *, is_first: bool) -> None:
        if len(part) > assembly.missing_bytes:
            raise PacketError("an RxD segment runs past the end of its transfer")
        assembly.parts.append(part)
        assembly.missing_bytes -= len(part)
        self._expected += 1
        if not assembly.missing_bytes:
            self._assembly = None
            self._acknowledge()
            self._complete(assembly.header, b"".join(assembly.parts), assembly.views)
        elif is_first or not (self._expected - self._first_number) % self._context.settings.window:
            self._acknowledge()

    def _complete(self, header: Header, payload: bytes, views: list[memoryview]) -> None:
        if header.kind is Kind.DATA_READ:
            if read := self._outbound.awaiting.pop(header.transfer_id, None):
                read.finish(payload)
        elif header.kind is Kind.WRITE:
            _scatter(payload, views)
            if header.data is not None:
                self._target.notices.arrive(Arrival(payload, self._name, None, header.data))
        else:
            self._deliver(header, payload)

    def _deliver(self, header: Header, payload: bytes) -> None:
        self._context.counts.messages_received += 1
        matcher = self._target.untagged if header.tag is None else self._target.tagged
        matcher.arrive(Arrival(payload, self._name, header.tag, header.data))


def _scatter(payload: bytes, views: Sequence[memoryview]) -> None:
    at = 0
    for view in views:
        view[:] = payload[at : at + len(view)]
        at += len(view)
