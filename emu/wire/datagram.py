"""An unreliable datagram: LRH, a GRH if it is multicast, BTH, DETH, the payload in whole words, ICRC and VCRC."""

import binascii
import struct
import zlib
from typing import NamedTuple

from emu.base.errors import PacketError
from emu.base.limits import DEFAULT_PKEY
from emu.wire.port_info import DEFAULT_GID_PREFIX

MAX_PAYLOAD_BYTES = 4096

_HEADERS = struct.Struct(">BBHHHBBHIIII")
_CRCS = struct.Struct("<IH")
HEADER_BYTES = _HEADERS.size
OVERHEAD_BYTES = _HEADERS.size + _CRCS.size

_GRH = struct.Struct(">IHBBQQ16s")
GRH_BYTES = _GRH.size
MULTICAST_QUEUE_PAIR = 0xFFFFFF

_LRH_BYTES = 8
_BTH_FOLLOWS = 2
_GRH_FOLLOWS = 3
_IP_VERSION = 6 << 28
_NEXT_IS_BTH = 0x1B
_ICRC_BYTES = 4
_UD_SEND_ONLY = 0x64
_RESERVED_AT = 12  # the BTH's reserved byte, counted from the start of a packet without a GRH


class GlobalRoute(NamedTuple):
    source_guid: int
    group_gid: int
    source_prefix: int = DEFAULT_GID_PREFIX


class Datagram(NamedTuple):
    payload: bytes
    source_lid: int
    destination_lid: int
    service_level: int
    queue_pair: int
    """The QP number, which is the same at both ends."""
    queue_key: int
    partition_key: int = DEFAULT_PKEY
    route: GlobalRoute | None = None


def encode(datagram: Datagram, lane: int = 0) -> bytes:
    payload, source_lid, destination_lid, sl, pair, key, partition_key, route = datagram
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise PacketError(f"a datagram carries at most {MAX_PAYLOAD_BYTES} bytes, not {len(payload)}")
    pad = -len(payload) % 4
    words = (OVERHEAD_BYTES + GRH_BYTES * bool(route) + len(payload) + pad) // 4
    headers = _HEADERS.pack(
        lane << 4, sl << 4 | (_GRH_FOLLOWS if route else _BTH_FOLLOWS), destination_lid, words, source_lid,
        _UD_SEND_ONLY, pad << 4, partition_key, pair, 0, key, pair,
    )  # fmt: skip
    body = payload + bytes(pad)
    if route is not None:
        length = HEADER_BYTES - _LRH_BYTES + len(body) + _ICRC_BYTES
        gids = route.source_prefix, route.source_guid, route.group_gid.to_bytes(16)
        inserted = _GRH.pack(_IP_VERSION, length, _NEXT_IS_BTH, 0, *gids)
        headers = headers[:_LRH_BYTES] + inserted + headers[_LRH_BYTES:]
    return b"".join((headers, body, _crcs(headers, body)))


def decode(packet: bytes) -> Datagram:
    """Read a datagram. Raise PacketError if any bit was changed on the way."""
    grh_bytes = GRH_BYTES if len(packet) > 1 and packet[1] & 3 == _GRH_FOLLOWS else 0
    headers = packet[: HEADER_BYTES + grh_bytes]
    body = packet[HEADER_BYTES + grh_bytes : -_CRCS.size]
    if len(packet) < OVERHEAD_BYTES + grh_bytes or packet[-_CRCS.size :] != _crcs(headers, body):
        raise PacketError(f"a datagram of {len(packet)} bytes fails its checksum")
    route = None
    if grh_bytes:
        *_, source_prefix, source_guid, gid = _GRH.unpack_from(headers, _LRH_BYTES)
        route = GlobalRoute(source_guid, int.from_bytes(gid), source_prefix)
        headers = headers[:_LRH_BYTES] + headers[_LRH_BYTES + grh_bytes :]
    _, sl, destination_lid, _, source_lid, _, pad, partition_key, pair, _, key, _ = _HEADERS.unpack(headers)
    payload = body[: len(body) - (pad >> 4 & 3)]
    return Datagram(payload, source_lid, destination_lid, sl >> 4, pair, key, partition_key, route)


def _crcs(headers: bytes, body: bytes) -> bytes:
    """Return the ICRC and the VCRC.

    For the ICRC, the fields that a switch may change count as all ones. The VCRC is simplified: it covers only the
    headers.
    """
    invariant = bytearray(headers)
    invariant[0] |= 0xF0
    invariant[len(headers) - HEADER_BYTES + _RESERVED_AT] = 0xFF
    return _CRCS.pack(zlib.crc32(body, zlib.crc32(invariant)), binascii.crc_hqx(headers, 0xFFFF))
