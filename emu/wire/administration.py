"""Subnet administration MADs: queries for paths and other records, and reports that paths have changed."""

import itertools
import struct
from collections.abc import Iterable

from emu.wire import path_records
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
from emu.wire.path_records import PathRecord, PathWish
from emu.wire.port_info import DEFAULT_GID_PREFIX

STATUS_NO_RESOURCES = 0x0100
STATUS_BAD_REQUEST = 0x0200
STATUS_NO_RECORDS = 0x0300
STATUS_TOO_MANY_RECORDS = 0x0400
STATUS_BAD_GID = 0x0500

NODE_RECORD = 0x11
PORT_INFO_RECORD = 0x12
SWITCH_INFO_RECORD = 0x14
FORWARDING_RECORD = 0x15
MANAGER_RECORD = 0x18
LINK_RECORD = 0x20
SERVICE_RECORD = 0x31

_SEGMENT = struct.Struct(">BBBBII")
"""The header of a transfer in segments (RMPP): version, type, flags, status, segment number, payload length."""
_SEGMENT_AT, _FLAGS_AT, _PAYLOAD_AT = 24, 26, 36
_ACTIVE, _FIRST_AND_LAST = 0x01, 0x06

_MAX_RECORDS = 500_000  # the paths between all pairs of 700 ports

_MAD = struct.Struct(">BBBBH2xQH26xH2xQ200s")
_MASK_AT, _RECORD_AT = 48, 56
_SM_KEY = slice(36, 44)


def path_query(tid: int, wanted: PathRecord, subnet_prefix: int = DEFAULT_GID_PREFIX) -> bytes:
    mask, record = path_records.pack_query(wanted)
    return _pack(GET, 0, tid, PATH_RECORD, mask, path_records.with_subnet_prefix(record, subnet_prefix))


def path_response(query: bytes, found: PathRecord | None, subnet_prefix: int) -> bytes:
    """For a path of which nothing more is known."""
    record = found and path_records.pack_path(found, 0, False)
    return records_response(query, [path_records.with_subnet_prefix(record, subnet_prefix)] if record else [])


def records_response(query: bytes, records: Iterable[bytes]) -> bytes:
    """To a Get, the one record. To a GetTable, all of them, which may be longer than a MAD and go as a transfer."""
    header = read_header(query)
    mask = read_query(query)[0]
    most = _MAX_RECORDS if header.method == GET_TABLE else 1
    found = [record + bytes(-len(record) % 8) for record in itertools.islice(records, most + 1)]
    if header.method != GET_TABLE:
        status = STATUS_NO_RECORDS if not found else STATUS_TOO_MANY_RECORDS if found[1:] else 0
        return _pack(GET_RESPONSE, status, header.tid, header.attribute, mask, b"" if status else found[0])
    if len(found) > most:
        return refusal(query, STATUS_NO_RESOURCES)
    first = found[0] if found else b""
    start = _pack(GET_TABLE | RESPONSE_BIT, 0, header.tid, header.attribute, mask, first)[:_RECORD_AT]
    message = start + b"".join(found)
    return _with_segment_header(message.ljust(MAD_BYTES, b"\0"), len(message))


def change_request(method: int, tid: int, attribute: int, fields: int, record: bytes) -> bytes:
    """A Set, a Delete or a Get. `fields` is the mask of those that the record gives."""
    return _pack(method, 0, tid, attribute, fields, record + bytes(-len(record) % 8))


def change_response(request: bytes, record: bytes) -> bytes:
    header = read_header(request)
    method = GET_RESPONSE if header.method == SET else header.method | RESPONSE_BIT
    return change_request(method, header.tid, header.attribute, read_query(request)[0], record)


def read_query(query: bytes) -> tuple[int, bytes]:
    """The mask of the fields that it selects by, and the record that holds their values."""
    return int.from_bytes(query[_MASK_AT:_RECORD_AT]), query[_RECORD_AT:]


def has_sm_key(query: bytes) -> bool:
    """Only such a query is told who is in a multicast group."""
    return any(query[_SM_KEY])


def as_only_segment(mad: bytes, length: int) -> bytes:
    """Fill in the header of a transfer that its sender has left to the kernel, so that it states its length."""
    return _with_segment_header(mad, length) if mad[_FLAGS_AT] & _ACTIVE else mad


def used_bytes(mad: bytes, most_bytes: int = MAD_BYTES) -> int:
    """The length from which a receiver works out how many records there are: those that lie within `most_bytes`."""
    if not mad[_FLAGS_AT] & _ACTIVE:
        return MAD_BYTES
    length, record_bytes = _PAYLOAD_AT + _SEGMENT.unpack_from(mad, _SEGMENT_AT)[-1], 8 * _MAD.unpack(mad)[-3]
    return length if length <= most_bytes else most_bytes - (most_bytes - _RECORD_AT) % (record_bytes or 1)


def read_path_record(mad: bytes) -> PathRecord:
    read_header(mad)
    return path_records.read_path(mad[_RECORD_AT:])


def read_path_wish(query: bytes) -> PathWish:
    return path_records.read_wish(*read_query(query))


def is_about_paths(mad: bytes) -> bool:
    header = read_header(mad)
    return (header.management_class, header.attribute) == (CLASS_ADMINISTRATION, PATH_RECORD)


def with_path_record(mad: bytes, record: PathRecord) -> bytes:
    return mad[:_RECORD_AT] + path_records.with_path(mad[_RECORD_AT:], record)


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
