"""The subnet administration MADs that hosts use: PathRecord queries, and reports that paths have changed."""

import struct
from typing import NamedTuple

from emu.wire.attributes import paths_changed_notice
from emu.wire.mad import CLASS_ADMINISTRATION, GET, GET_RESPONSE, NOTICE, PATH_RECORD, REPORT, read_header
from emu.wire.port_info import DEFAULT_GID_PREFIX, MTU_4096

STATUS_NO_RECORDS = 0x0300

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


class PathRecord(NamedTuple):
    """In a query, 0 leaves a field open."""

    source_guid: int = 0
    destination_guid: int = 0
    source_lid: int = 0
    destination_lid: int = 0
    service_level: int = 0


def path_query(tid: int, wanted: PathRecord) -> bytes:
    bits = (_BY_SOURCE_GID, _BY_DESTINATION_GID, _BY_SOURCE_LID, _BY_DESTINATION_LID)
    mask = sum(bit for bit, value in zip(bits, wanted[:4], strict=True) if value)
    return _pack(GET, 0, tid, PATH_RECORD, mask, _pack_record(wanted, 0, False))


def path_response(query: bytes, found: PathRecord | None, rate_mbps: int = 0, reversible: bool = False) -> bytes:
    tid, mask = read_header(query).tid, int.from_bytes(query[_MASK_AT:_RECORD_AT])
    if found is None:
        return _pack(GET_RESPONSE, STATUS_NO_RECORDS, tid, PATH_RECORD, mask, b"")
    return _pack(GET_RESPONSE, 0, tid, PATH_RECORD, mask, _pack_record(found, rate_mbps, reversible))


def read_path_record(mad: bytes) -> PathRecord:
    read_header(mad)
    _, to_guid, _, from_guid, to_lid, from_lid, _, _, level, *_ = _RECORD.unpack_from(mad, _RECORD_AT)
    return PathRecord(from_guid, to_guid, from_lid, to_lid, level & 0xF)


def paths_changed_report(tid: int, manager_lid: int) -> bytes:
    return _pack(REPORT, 0, tid, NOTICE, 0, paths_changed_notice(manager_lid))


def _pack(method: int, status: int, tid: int, attribute: int, mask: int, data: bytes) -> bytes:
    return _MAD.pack(1, CLASS_ADMINISTRATION, 2, method, status, tid, attribute, len(data) // 8, mask, data)


def _pack_record(record: PathRecord, rate_mbps: int, reversible: bool) -> bytes:
    rate = next((code for mbps, code in reversed(_RATE_CODES) if mbps <= rate_mbps), 0)
    gids = (DEFAULT_GID_PREFIX, record.destination_guid, DEFAULT_GID_PREFIX, record.source_guid)
    limits = (_EXACTLY | MTU_4096, _EXACTLY | rate, _EXACTLY | _PACKET_LIFE)
    lids = (record.destination_lid, record.source_lid)
    return _RECORD.pack(*gids, *lids, _REVERSIBLE * reversible, _DEFAULT_PKEY, record.service_level, *limits)
