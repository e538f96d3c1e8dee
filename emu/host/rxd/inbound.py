"""The stream of packets from one peer: order, ACKs, reassembly, and carrying out what it asks."""

import attrs

from emu.base.errors import PacketError
from emu.host.rxd.atomics import apply_atomic
from emu.host.rxd.context import Context
from emu.host.rxd.matching import Arrival, Matcher
from emu.host.rxd.memory import Memory, scatter
from emu.host.rxd.outbound import Operation, Outbound
from emu.wire.rxd import ANSWERED, BASE, FLAG_REFUSED, MESSAGES, SEGMENT, VERSION, Header, Kind, decode_operation

_STREAM_SPAN = 1 << 32
"""A sequence number further than this from the expected one belongs to another stream."""

_ACK, _DATA, _DATA_READ, _NO_OP = (int(kind) for kind in (Kind.ACK, Kind.DATA, Kind.DATA_READ, Kind.NO_OP))


@attrs.define
class Target:
    """Where the operations of all peers end up."""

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


class Inbound:
    __slots__ = (
        "_assembly", "_context", "_early", "_expected", "_first_number", "_keeps_early", "_name", "_outbound",
        "_refused_number", "_remote_address", "_target",
    )  # fmt: skip

    def __init__(
        self, context: Context, target: Target, outbound: Outbound, name: bytes, remote_address: int, first_number: int
    ) -> None:
        self._context, self._target, self._outbound = context, target, outbound
        self._name, self._remote_address = name, remote_address
        self._first_number = self._expected = first_number
        self._refused_number: int | None = None
        self._assembly: _Assembly | None = None
        self._early: dict[int, bytes] = {}
        self._keeps_early = False
        """Once the path has been adaptive it stays so, as a packet on a fixed path may overtake one that adapted."""

    @property
    def partial_bytes(self) -> int:
        """What it has of the transfer that is not yet whole."""
        return self._assembly.header.size - self._assembly.missing_bytes if self._assembly else 0

    def receive(self, packet: bytes, kind: int, number: int, adapted: bool) -> None:
        if adapted:
            self._keeps_early = True
        if number != self._expected:
            self._set_aside(packet, number)
            return
        self._take(packet, kind)
        while self._early and (early := self._early.pop(self._expected, None)):
            self._take(early, BASE.unpack_from(early)[1])

    def _set_aside(self, packet: bytes, number: int) -> None:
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
            self._expected += 1
            self._acknowledge()
        elif self._expected == self._refused_number:
            self._acknowledge()
        elif kind in (_DATA, _DATA_READ):
            self._take_segment(packet, kind)
        else:
            self._take_operation(*decode_operation(packet))
        if self._outbound.awaiting:
            self._outbound.note_progress()

    def _acknowledge(self) -> None:
        context, number = self._context, self._expected
        flags = FLAG_REFUSED if number == self._refused_number else 0
        context.counts.acks_sent += 1
        packet = SEGMENT.pack(VERSION, _ACK, flags, self._remote_address, number, 0, context.settings.window, 0)
        context.transmit(self._name, packet, None)

    def _take_operation(self, header: Header, payload: bytes) -> None:
        if header.kind in MESSAGES and len(payload) == header.size:
            self._expected += 1
            self._acknowledge()
            self._deliver(header, payload)
            return
        views: list[memoryview] | None = []
        if header.kind not in MESSAGES:
            read, write = header.kind in ANSWERED, header.kind is not Kind.READ_REQ
            views = self._target.memory.resolve(header.spans, read=read, write=write)
        if views is None:
            self._refused_number = self._expected
            self._acknowledge()
        elif header.kind in MESSAGES or header.kind is Kind.WRITE:
            if header.spans and sum(map(len, views)) != header.size:
                raise PacketError(f"the spans of a write do not add up to its {header.size} bytes")
            self._assembly = _Assembly(header, [], header.size, views)
            self._add(self._assembly, payload, True)
        else:
            self._serve(header, payload, views)

    def _serve(self, header: Header, payload: bytes, views: list[memoryview]) -> None:
        """Carry out a read or an atomic."""
        old = b"".join(views)
        if header.kind is not Kind.READ_REQ:
            scatter(apply_atomic(header.atomic, old, payload), views)
        self._expected += 1
        self._acknowledge()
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
            self._add(self._assembly, packet[SEGMENT.size :], False)
        else:  # the rest of a refused write, or the answer to a read that has failed meanwhile
            self._expected += 1
            self._acknowledge()

    def _add(self, assembly: _Assembly, part: bytes, is_first: bool) -> None:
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
            scatter(payload, views)
            if header.data is not None:
                self._target.notices.arrive(Arrival(payload, self._name, None, header.data))
        else:
            self._deliver(header, payload)

    def _deliver(self, header: Header, payload: bytes) -> None:
        self._context.counts.messages_received += 1
        matcher = self._target.untagged if header.tag is None else self._target.tagged
        matcher.arrive(Arrival(payload, self._name, header.tag, header.data))
