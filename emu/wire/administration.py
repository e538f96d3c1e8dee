"""Subnet administration MADs: queries for paths and other records, and reports that paths have changed."""

import itertools
import struct
from collections.abc import Iterable

import attrs

from emu.wire.attributes import paths_changed_notice
from emu.wire.mad import (
    CLASS_ADMINISTRATION,
    GET,
    GET_RESPONSE,
    GET_TABLE,
    MAD_BYTES,
    NOTICE,
    PATH_RECORD,
    REPORT,
    RESPONSE_BIT,
    SET,
    read_header,
    with_method,
)  # fmt: skip
from emu.wire.port_info import DEFAULT_GID_PREFIX, MTU_4096

STATUS_BAD_REQUEST = 0x0200
STATUS_NO_RECORDS = 0x0300
STATUS_TOO_MANY_RECORDS = 0x0400

NODE_RECORD = 0x11
PORT_INFO_RECORD = 0x12
SWITCH_INFO_RECORD = 0x14
FORWARDING_RECORD = 0x15
MANAGER_RECORD = 0x18
LINK_RECORD = 0x20
SERVICE_RECORD = 0x31
MULTICAST_MEMBER_RECORD = 0x38

_SEGMENT = struct.Struct(">BBBBII")
"""The header of a transfer in segments (RMPP): version, type, flags, status, segment number, payload length."""
_SEGMENT_AT, _FLAGS_AT, _PAYLOAD_AT = 24, 26, 36
_ACTIVE, _FIRST_AND_LAST = 0x01, 0x06

_MAD = struct.Struct(">BBBBH2xQH26xH2xQ200s")
_RECORD = struct.Struct(">8xQQQQHH5xBHHBBB7x")
_MASK_AT, _RECORD_AT = 48, 56
_BY_DESTINATION_GID, _BY_SOURCE_GID, _BY_DESTINATION_LID, _BY_SOURCE_LID = 0x04, 0x08, 0x10, 0x20
_EXACTLY = 0x80
_REVERSIBLE = 0x80
_DEFAULT_PKEY = 0xFFFF
_PACKET_LIFE = 18

# The codes that the specification gives to rates, by data rate in Mbit/s.
_RATE_CODES = (
    (2_000, 2), (4_000, 5), (8_000, 3), (13_636, 11), (16_000, 6), (24_000, 4), (25_000, 15), (27_272, 19),
    (32_000, 7), (48_000, 8), (50_000, 20), (54_544, 12), (64_000, 9), (96_000, 10), (100_000, 16), (109_088, 13),
    (163_632, 14), (200_000, 17), (300_000, 18), (400_000, 21), (600_000, 22), (800_000, 23), (1_200_000, 24),
)  # fmt: skip


@attrs.define
class PathRecord:
    """In a query, 0 leaves a field open."""

    source_guid: int = 0
    destination_guid: int = 0
    source_lid: int = 0
    destination_lid: int = 0
    service_level: int = 0


def path_query(tid: int, wanted: PathRecord) -> bytes:
    bits = (_BY_SOURCE_GID, _BY_DESTINATION_GID, _BY_SOURCE_LID, _BY_DESTINATION_LID)
    values = (wanted.source_guid, wanted.destination_guid, wanted.source_lid, wanted.destination_lid)
    mask = sum(bit for bit, value in zip(bits, values, strict=True) if value)
    return _pack(GET, 0, tid, PATH_RECORD, mask, _pack_record(wanted, 0, False))


def path_response(query: bytes, found: PathRecord | None, rate_mbps: int = 0, reversible: bool = False) -> bytes:
    return records_response(query, [] if found is None else [_pack_record(found, rate_mbps, reversible)])


def records_response(query: bytes, records: Iterable[bytes]) -> bytes:
    """To a Get, the one record. To a GetTable, as many as fit in one MAD."""
    header, mask, room = read_header(query), read_query(query)[0], MAD_BYTES - _RECORD_AT
    found = [record + bytes(-len(record) % 8) for record in itertools.islice(records, room // 8)]
    if header.method != GET_TABLE:
        status = STATUS_NO_RECORDS if not found else STATUS_TOO_MANY_RECORDS if found[1:] else 0
        return _pack(GET_RESPONSE, status, header.tid, header.attribute, mask, b"" if status else found[0])
    first = found[0] if found else b""
    table = b"".join(found[: room // (len(first) or 1)])
    start = _pack(GET_TABLE | RESPONSE_BIT, 0, header.tid, header.attribute, mask, first)[:_RECORD_AT]
    return _with_segment_header(start + table.ljust(room, b"\0"), _RECORD_AT + len(table))


def read_query(query: bytes) -> tuple[int, bytes]:
    """The mask of the fields that it selects by, and the record that holds their values."""
    return int.from_bytes(query[_MASK_AT:_RECORD_AT]), query[_RECORD_AT:]


def as_only_segment(mad: bytes, length: int) -> bytes:
    """Fill in the header of a transfer that its sender has left to the kernel, so that it states its length."""
    return _with_segment_header(mad, length) if mad[_FLAGS_AT] & _ACTIVE else mad


def used_bytes(mad: bytes) -> int:
    """The length from which a receiver works out how many records there are."""
    payload_bytes = _SEGMENT.unpack_from(mad, _SEGMENT_AT)[-1]
    return min(_PAYLOAD_AT + payload_bytes, MAD_BYTES) if mad[_FLAGS_AT] & _ACTIVE else MAD_BYTES


def read_path_record(mad: bytes) -> PathRecord:
    read_header(mad)
    _, to_guid, _, from_guid, to_lid, from_lid, _, _, level, *_ = _RECORD.unpack_from(mad, _RECORD_AT)
    return PathRecord(from_guid, to_guid, from_lid, to_lid, level & 0xF)


def is_about_paths(mad: bytes) -> bool:
    header = read_header(mad)
    return (header.management_class, header.attribute) == (CLASS_ADMINISTRATION, PATH_RECORD)


def with_path_record(mad: bytes, record: PathRecord) -> bytes:
    """The fields that a `PathRecord` lacks stay as they are."""
    to_prefix, _, from_prefix, _, _, _, reversible, key, _, *limits = _RECORD.unpack_from(mad, _RECORD_AT)
    gids = (to_prefix, record.destination_guid, from_prefix, record.source_guid)
    fields = (*gids, record.destination_lid, record.source_lid, reversible, key, record.service_level, *limits)
    return mad[:_RECORD_AT] + _RECORD.pack(*fields) + mad[_RECORD_AT + _RECORD.size :]


def refusal(query: bytes, status: int) -> bytes:
    method = read_header(query).method
    return with_method(query, GET_RESPONSE if method == SET else method | RESPONSE_BIT, status)


def paths_changed_report(tid: int, manager_lid: int) -> bytes:
    return _pack(REPORT, 0, tid, NOTICE, 0, paths_changed_notice(manager_lid))


def _with_segment_header(mad: bytes, length: int) -> bytes:
    payload_bytes = min(max(length, _RECORD_AT), MAD_BYTES) - _PAYLOAD_AT
    return mad[:_SEGMENT_AT] + _SEGMENT.pack(1, 1, _ACTIVE | _FIRST_AND_LAST, 0, 1, payload_bytes) + mad[_PAYLOAD_AT:]


def _pack(method: int, status: int, tid: int, attribute: int, mask: int, data: bytes) -> bytes:
    return _MAD.pack(1, CLASS_ADMINISTRATION, 2, method, status, tid, attribute, len(data) // 8, mask, data)


def _pack_record(record: PathRecord, rate_mbps: int, reversible: bool) -> bytes:
    rate = next((code for mbps, code in reversed(_RATE_CODES) if mbps <= rate_mbps), 0)
    gids = (DEFAULT_GID_PREFIX, record.destination_guid, DEFAULT_GID_PREFIX, record.source_guid)
    limits = (_EXACTLY | MTU_4096, _EXACTLY | rate, _EXACTLY | _PACKET_LIFE)
    lids = (record.destination_lid, record.source_lid)
    return _RECORD.pack(*gids, *lids, _REVERSIBLE * reversible, _DEFAULT_PKEY, record.service_level, *limits)
