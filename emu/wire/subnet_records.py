"""The SA's records of nodes, ports, tables and links, and how a query selects among them."""

import struct
from collections.abc import Callable, Iterable, Iterator

from emu.wire import administration, mad
from emu.wire.attributes import NodeInfo, SMInfo, SwitchInfo, pack_description
from emu.wire.port_info import Field

_NODE_INFO_BYTES = 40
_SWITCH_INFO_BYTES = 20
_SM_INFO_BYTES = 21
_LINK = struct.Struct(">HBBH")
_PORT_HEAD = struct.Struct(">HBx")
_BLOCK_HEAD = struct.Struct(">HH4x")
_LID_HEAD = struct.Struct(">H2x")

_COMPONENT_BITS = {
    administration.NODE_RECORD: (16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512),
    administration.PORT_INFO_RECORD: (16, 8, 8, 64, 64, 16, 16, 32),
    administration.SWITCH_INFO_RECORD: (16,),
    administration.FORWARDING_RECORD: (16, 16),
    administration.MANAGER_RECORD: (16, 16, 64),
    administration.LINK_RECORD: (16, 8, 8, 16),
    administration.SERVICE_RECORD: (1,) * 64,  # emu keeps none, so any query will do
    mad.MULTICAST_MEMBER_RECORD: (128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1),
}
"""For each kind of record, the sizes of the fields that a query can select by, from the record's start."""
_CAPABILITY_MASK = (administration.PORT_INFO_RECORD, 7)
"""The one field in which a query names the bits that must be set, and not a value."""
_PORT_LIDS = {
    administration.NODE_RECORD: (0,),
    administration.PORT_INFO_RECORD: (0,),
    administration.MANAGER_RECORD: (0,),
    administration.LINK_RECORD: (0, 3),
}
"""The fields that hold a port's base LID, and in which a query may give any LID of that port."""


def matching(
    attribute: int, query: bytes, records: Iterable[bytes], base_lid_of: Callable[[int], int]
) -> Iterator[bytes] | None:
    """Keep the records that the query selects. Return None if it selects by a field that is not supported."""
    sizes = _COMPONENT_BITS[attribute]
    components, wanted = administration.read_query(query)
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


def manager_record(lid: int, info: SMInfo) -> bytes:
    return _LID_HEAD.pack(lid) + info.pack()[:_SM_INFO_BYTES]


def link_record(lid: int, port: int, peer_port: int, peer_lid: int) -> bytes:
    return _LINK.pack(lid, port, peer_port, peer_lid)
