"""The MADs of the subnet administrator (SA): queries, responses, reports, and the records of nodes, ports and links.

A query holds a record, and a component mask with a bit for each field of the record that it selects by.
"""

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator

from emu.wire import mad, path_records, rmpp
from emu.wire.attributes import NodeInfo, SMInfo, SwitchInfo, pack_description, paths_changed_notice
from emu.wire.mad import MAD_BYTES, read_header
from emu.wire.path_records import PathRecord, PathSelection
from emu.wire.port_info import DEFAULT_GID_PREFIX, Field

STATUS_NO_RESOURCES = 0x0100
STATUS_BAD_REQUEST = 0x0200
STATUS_NO_RECORDS = 0x0300
STATUS_TOO_MANY_RECORDS = 0x0400
STATUS_BAD_GID = 0x0500

NODE_RECORD = 0x11
PORT_INFO_RECORD = 0x12
SWITCH_INFO_RECORD = 0x14
FORWARDING_RECORD = 0x15
SM_INFO_RECORD = 0x18
LINK_RECORD = 0x20
SERVICE_RECORD = 0x31

_MAX_RECORDS = 500_000  # the paths between all pairs of 700 ports

_MAD = struct.Struct(">BBBBH2xQH26xH2xQ200s")
_SM_KEY = slice(36, 44)
_RECORD_WORDS = slice(44, 46)  # AttributeOffset, in words of 8 bytes
_MASK_AT = 48
_RECORD_AT = 56

_NODE_INFO_BYTES = 40
_SWITCH_INFO_BYTES = 20
_SM_INFO_BYTES = 21
_LINK = struct.Struct(">HBBH")
_PORT_HEAD = struct.Struct(">HBx")
_BLOCK_HEAD = struct.Struct(">HH4x")
_LID_HEAD = struct.Struct(">H2x")

_COMPONENT_BITS = {
    NODE_RECORD: (16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512),
    PORT_INFO_RECORD: (16, 8, 8, 64, 64, 16, 16, 32),
    SWITCH_INFO_RECORD: (16,),
    FORWARDING_RECORD: (16, 16),
    SM_INFO_RECORD: (16, 16, 64),
    LINK_RECORD: (16, 8, 8, 16),
    SERVICE_RECORD: (1,) * 64,  # emu keeps no service records, so every component is accepted
    mad.MULTICAST_MEMBER_RECORD: (128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1),
}
"""For each kind of record, the sizes in bits of the fields that a query can select by, from the record's start."""
_CAPABILITY_MASK = (PORT_INFO_RECORD, 7)
"""The one field in which a query names the bits that must be set, and not a value."""
_PORT_LIDS = {
    NODE_RECORD: (0,),
    PORT_INFO_RECORD: (0,),
    SM_INFO_RECORD: (0,),
    LINK_RECORD: (0, 3),
}
"""The fields that hold a port's base LID, and in which a query may give any LID of that port."""


def read_query(query: bytes) -> tuple[int, bytes]:
    """Return the component mask and the record."""
    return int.from_bytes(query[_MASK_AT:_RECORD_AT]), query[_RECORD_AT:]


def has_sm_key(query: bytes) -> bool:
    """Tell whether a query is trusted, by having an SM_Key. Only a trusted query is told a group's members."""
    return any(query[_SM_KEY])


def records_response(query: bytes, records: Iterable[bytes]) -> bytes:
    """Answer a Get with the one record, or a GetTable with all of them. The result may be longer than a MAD."""
    header = read_header(query)
    mask, _ = read_query(query)
    most = _MAX_RECORDS if header.method == mad.GET_TABLE else 1
    found = [_padded(record) for record in itertools.islice(records, most + 1)]
    if header.method != mad.GET_TABLE:
        status = STATUS_NO_RECORDS if not found else STATUS_TOO_MANY_RECORDS if len(found) > 1 else 0
        return _pack(mad.GET_RESPONSE, status, header.tid, header.attribute, mask, b"" if status else found[0])
    if len(found) > most:
        return refusal(query, STATUS_NO_RESOURCES)
    first = found[0] if found else b""
    start = _pack(mad.GET_TABLE | mad.RESPONSE_BIT, 0, header.tid, header.attribute, mask, first)[:_RECORD_AT]
    message = start + b"".join(found)
    return _with_rmpp_header(message, len(message))


def change_request(method: int, tid: int, attribute: int, mask: int, record: bytes) -> bytes:
    """Build a Set, a Delete or a Get of one record."""
    return _pack(method, 0, tid, attribute, mask, _padded(record))


def change_response(request: bytes, record: bytes) -> bytes:
    header = read_header(request)
    mask, _ = read_query(request)
    return change_request(_response_method(header.method), header.tid, header.attribute, mask, record)


def refusal(query: bytes, status: int) -> bytes:
    return mad.with_method(query, _response_method(read_header(query).method), status)


def as_only_segment(packet: bytes, length: int) -> bytes:
    """Fill in the RMPP header of a message that fits in one MAD, so that the MAD states its length.

    An external program leaves this header to the operating system's MAD layer.
    """
    return _with_rmpp_header(packet, length) if rmpp.read_header(packet).flags & rmpp.ACTIVE else packet


def used_bytes(response: bytes, most_bytes: int = MAD_BYTES) -> int:
    """Return the length of a response without its padding, from which a receiver works out the number of records.

    A response that is longer than `most_bytes` is cut to the whole records that fit.
    """
    header = rmpp.read_header(response)
    if not header.flags & rmpp.ACTIVE:
        return MAD_BYTES
    length = rmpp.PAYLOAD_AT + header.length_or_window
    record_bytes = 8 * int.from_bytes(response[_RECORD_WORDS])
    return length if length <= most_bytes else most_bytes - (most_bytes - _RECORD_AT) % (record_bytes or 1)


def is_about_paths(packet: bytes) -> bool:
    header = read_header(packet)
    return header.management_class == mad.CLASS_ADMINISTRATION and header.attribute == mad.PATH_RECORD


def path_query(tid: int, wanted: PathRecord, subnet_prefix: int = DEFAULT_GID_PREFIX) -> bytes:
    mask, record = path_records.pack_query(wanted)
    return _pack(mad.GET, 0, tid, mad.PATH_RECORD, mask, path_records.with_subnet_prefix(record, subnet_prefix))


def path_response(query: bytes, found: PathRecord | None, subnet_prefix: int) -> bytes:
    """Answer a query with a path that a user's manager supplied, or with no record.

    The path's rate is not known, so the record states the lowest rate. It is not marked as reversible.
    """
    record = found and path_records.pack_path(found, 0, False)
    return records_response(query, [path_records.with_subnet_prefix(record, subnet_prefix)] if record else [])


def read_path_record(packet: bytes) -> PathRecord:
    read_header(packet)  # it checks the length
    return path_records.read_path(packet[_RECORD_AT:])


def read_path_selection(query: bytes) -> PathSelection:
    return path_records.read_selection(*read_query(query))


def with_path_record(packet: bytes, record: PathRecord) -> bytes:
    return packet[:_RECORD_AT] + path_records.with_path(packet[_RECORD_AT:], record)


def paths_changed_report(tid: int, sm_lid: int) -> bytes:
    return _pack(mad.REPORT, 0, tid, mad.NOTICE, 0, paths_changed_notice(sm_lid))


def matching(
    attribute: int, query: bytes, records: Iterable[bytes], base_lid_of: Callable[[int], int]
) -> Iterator[bytes] | None:
    """Keep the records that the query selects. Return None if it selects by a field that is not supported."""
    sizes = _COMPONENT_BITS[attribute]
    components, wanted = read_query(query)
    if components >> len(sizes):
        return None
    exact: dict[Field, int] = {}
    masks: dict[Field, int] = {}
    offset_bits = 0
    for at, bits in enumerate(sizes):
        field = Field(offset_bits, bits)
        offset_bits += bits
        if components >> at & 1:
            value = base_lid_of(field.read(wanted)) if at in _PORT_LIDS.get(attribute, ()) else field.read(wanted)
            (masks if (attribute, at) == _CAPABILITY_MASK else exact)[field] = value
    return (
        record
        for record in records
        if all(field.read(record) == value for field, value in exact.items())
        and not any(value & ~field.read(record) for field, value in masks.items())
    )


def node_record(lid: int, info: NodeInfo, description: str) -> bytes:
    return _LID_HEAD.pack(lid) + info.pack()[:_NODE_INFO_BYTES] + pack_description(description)


def port_record(lid: int, port: int, info: bytes) -> bytes:
    return _PORT_HEAD.pack(lid, port) + info


def switch_record(lid: int, info: SwitchInfo) -> bytes:
    return _LID_HEAD.pack(lid) + info.pack()[:_SWITCH_INFO_BYTES]


def forwarding_record(lid: int, block: int, entries: bytes) -> bytes:
    return _BLOCK_HEAD.pack(lid, block) + entries


def sm_info_record(lid: int, info: SMInfo) -> bytes:
    return _LID_HEAD.pack(lid) + info.pack()[:_SM_INFO_BYTES]


def link_record(lid: int, port: int, peer_port: int, peer_lid: int) -> bytes:
    return _LINK.pack(lid, port, peer_port, peer_lid)


def _response_method(method: int) -> int:
    return mad.GET_RESPONSE if method == mad.SET else method | mad.RESPONSE_BIT


def _padded(record: bytes) -> bytes:
    return record + bytes(-len(record) % 8)


def _with_rmpp_header(message: bytes, length: int) -> bytes:
    payload_bytes = min(max(length, _RECORD_AT), MAD_BYTES) - rmpp.PAYLOAD_AT
    flags = rmpp.ACTIVE | rmpp.FIRST | rmpp.LAST
    return rmpp.with_header(message, rmpp.Header(1, rmpp.DATA, flags, 0, 1, payload_bytes))


def _pack(method: int, status: int, tid: int, attribute: int, mask: int, data: bytes) -> bytes:
    return _MAD.pack(1, mad.CLASS_ADMINISTRATION, 2, method, status, tid, attribute, len(data) // 8, mask, data)
