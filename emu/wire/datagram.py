"""An unreliable datagram: LRH, BTH, DETH, the payload padded to whole words, ICRC and VCRC."""

import binascii
import struct
import zlib
from typing import NamedTuple

from emu.base.errors import PacketError

MAX_PAYLOAD_BYTES = 4096

_HEADERS = struct.Struct(">BBHHHBBHIIII")
_CHECKS = struct.Struct("<IH")
HEADER_BYTES = _HEADERS.size
OVERHEAD_BYTES = _HEADERS.size + _CHECKS.size

_BTH_FOLLOWS = 2
_UD_SEND_ONLY = 0x64
_DEFAULT_PKEY = 0xFFFF
_RESERVED_AT = 12
_PADDING = (b"", bytes(1), bytes(2), bytes(3))


class Datagram(NamedTuple):
    payload: bytes
    source_lid: int
    destination_lid: int
    service_level: int
    queue_pair: int
    """The same number at both ends."""
    queue_key: int


def encode(datagram: Datagram, lane: int = 0) -> bytes:
    payload, source_lid, destination_lid, level, pair, key = datagram
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise PacketError(f"a datagram carries at most {MAX_PAYLOAD_BYTES} bytes, not {len(payload)}")
    pad = -len(payload) % 4
    words = (OVERHEAD_BYTES + len(payload) + pad) // 4
    headers = _HEADERS.pack(
        lane << 4, level << 4 | _BTH_FOLLOWS, destination_lid, words, source_lid,
        _UD_SEND_ONLY, pad << 4, _DEFAULT_PKEY, pair, 0, key, pair,
    )  # fmt: skip
    body = payload + _PADDING[pad]
    return b"".join((headers, body, _checks(headers, body)))


def decode(packet: bytes) -> Datagram:
    """Raises PacketError if any bit was changed on the way."""
    headers, body = packet[:HEADER_BYTES], packet[HEADER_BYTES : -_CHECKS.size]
    if len(packet) < OVERHEAD_BYTES or packet[-_CHECKS.size :] != _checks(headers, body):
        raise PacketError(f"a datagram of {len(packet)} bytes fails its checksum")
    _, level, destination_lid, _, source_lid, _, pad, _, pair, _, key, _ = _HEADERS.unpack(headers)
    return Datagram(body[: len(body) - (pad >> 4 & 3)], source_lid, destination_lid, level >> 4, pair, key)


def _checks(headers: bytes, body: bytes) -> bytes:
    """The ICRC reads the fields that a switch may change as ones. The VCRC stands in by covering just the headers."""
    invariant = bytearray(headers)
    invariant[0] |= 0xF0
    invariant[_RESERVED_AT] = 0xFF
    return _CHECKS.pack(zlib.crc32(body, zlib.crc32(invariant)), binascii.crc_hqx(headers, 0xFFFF))
