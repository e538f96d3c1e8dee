"""The packets of RxD, libfabric's reliable datagram protocol, version 2.

Fields are little-endian, as on the hosts that run it. An operation's first packet has its header, and any further
packets are data segments.
"""

import enum
import struct
from typing import NamedTuple, TypeAlias

import attrs

from emu.base.errors import PacketError

Payload: TypeAlias = bytes | memoryview

VERSION = 2
NAME_BYTES = 64
MAX_SPANS = 4

KIND_AT = 1
BASE = struct.Struct("<BBHIQ")
"""The base header of every packet: version, kind, flags, the receiver's address for the sender, and sequence number."""
SEGMENT = struct.Struct("<BBHIQIIQ")
"""A data segment or an ACK: the base, transfer id, window (in an ACK) and segment number."""
RTS = struct.Struct(f"<BBHIQQ{NAME_BYTES}s")
"""Request to send, which starts a handshake: the base with the window as its flags, and the sender's id and name."""
CTS = struct.Struct("<BBHIQQQ")
"""Clear to send, the answer: the base with the window as its flags, the id from the RTS, and the responder's id."""

_WORD = struct.Struct("<Q")
_SAR = struct.Struct("<QQIB3x")  # segmentation and reassembly: bytes, segments, transfer id, spans
_SPAN = struct.Struct("<QQQ")
_ATOMIC = struct.Struct("<II")
_LONGEST_HEADER_BYTES = 216


class Kind(enum.IntEnum):
    MSG = 0
    TAGGED = 1
    READ_REQ = 2
    WRITE = 4
    ATOMIC = 6
    ATOMIC_FETCH = 7
    ATOMIC_COMPARE = 8
    RTS = 9
    CTS = 10
    ACK = 11
    DATA = 12
    DATA_READ = 13
    NO_OP = 14
    """Takes the sequence number of an operation that the target refused."""


FLAG_DATA = 0x01
FLAG_TAG = 0x10
FLAG_INLINE = 0x20
FLAG_REFUSED = 0x80
"""In an ACK: the operation with this sequence number names memory that it may not touch."""

MESSAGES = (Kind.MSG, Kind.TAGGED)
ATOMICS = (Kind.ATOMIC, Kind.ATOMIC_FETCH, Kind.ATOMIC_COMPARE)
ANSWERED = (Kind.READ_REQ, Kind.ATOMIC_FETCH, Kind.ATOMIC_COMPARE)
"""The operations that the target answers with DATA_READ packets."""
_OPERATIONS = {int(kind): kind for kind in (*MESSAGES, Kind.READ_REQ, Kind.WRITE, *ATOMICS)}


class Span(NamedTuple):
    """A range of bytes in the memory that a peer registered under `key`."""

    offset: int
    length: int
    key: int


@attrs.define
class Header:
    """What follows the base in an operation packet. `size` counts the bytes of the whole transfer."""

    kind: Kind
    size: int
    tag: int | None = None
    data: int | None = None
    spans: tuple[Span, ...] = ()
    atomic: tuple[int, int] = (0, 0)
    """The codes of the datatype and the operation."""
    transfer_id: int = 0


def atomic_limit(packet_bytes: int) -> int:
    """Return how many bytes of operands and compare values fit in one atomic operation."""
    return packet_bytes - _LONGEST_HEADER_BYTES


def encode_operation(header: Header, payload: Payload, packet_bytes: int) -> tuple[int, bytes, int]:
    """Build an operation's first packet. Return its flags, its bytes after the base, and how much payload they hold.

    After the base come the tag, the remote CQ data, a SAR header, the spans, the atomic's codes and the payload, each
    only if needed. The SAR header is left out if the whole operation fits in this packet, which is then called inline.
    """
    flags = 0
    before = b""
    if header.tag is not None:
        flags |= FLAG_TAG
        before += _WORD.pack(header.tag)
    if header.data is not None:
        flags |= FLAG_DATA
        before += _WORD.pack(header.data)
    after = b"".join([_SPAN.pack(*span) for span in header.spans]) if header.spans else b""
    if header.kind in ATOMICS:
        after += _ATOMIC.pack(*header.atomic)
    room = packet_bytes - BASE.size - len(before) - len(after)
    if len(payload) <= room and len(header.spans) <= 1 and header.kind not in ANSWERED:
        return flags | FLAG_INLINE, before + after + payload, len(payload)
    taken = min(room - _SAR.size, len(payload))
    further_segments = -(-(len(payload) - taken) // (packet_bytes - SEGMENT.size))  # rounded up
    sar = _SAR.pack(header.size, 1 + further_segments, header.transfer_id, len(header.spans))
    return flags, before + sar + after + payload[:taken], taken


def decode_operation(packet: bytes) -> tuple[Header, bytes]:
    """Return the header of an operation packet, and the payload in it."""
    try:
        return _decode_operation(packet)
    except struct.error:
        raise PacketError(f"an RxD operation packet of {len(packet)} bytes ends inside its header") from None


def _decode_operation(packet: bytes) -> tuple[Header, bytes]:
    _, code, flags, _, _ = BASE.unpack_from(packet)
    if code not in _OPERATIONS:
        raise PacketError(f"RxD has no operation of type {code}")
    header = Header(_OPERATIONS[code], 0)
    at = BASE.size
    if flags & FLAG_TAG:
        (header.tag,) = _WORD.unpack_from(packet, at)
        at += _WORD.size
    if flags & FLAG_DATA:
        (header.data,) = _WORD.unpack_from(packet, at)
        at += _WORD.size
    span_count = 1
    if not flags & FLAG_INLINE:
        header.size, _, header.transfer_id, span_count = _SAR.unpack_from(packet, at)
        at += _SAR.size
    if code not in MESSAGES:
        if not 1 <= span_count <= MAX_SPANS:
            raise PacketError(f"an RxD operation names 1 to {MAX_SPANS} spans of memory, not {span_count}")
        header.spans = tuple(Span(*_SPAN.unpack_from(packet, at + _SPAN.size * n)) for n in range(span_count))
        at += _SPAN.size * span_count
    if code in ATOMICS:
        header.atomic = _ATOMIC.unpack_from(packet, at)
        at += _ATOMIC.size
    payload = packet[at:]
    if flags & FLAG_INLINE:
        header.size = len(payload)
    if len(payload) > header.size:
        raise PacketError(f"an RxD transfer of {header.size} bytes starts with {len(payload)}")
    return header, payload
