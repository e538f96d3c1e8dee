"""MCMemberRecord, by which a port joins and leaves a group, and the blocks of a multicast forwarding table (MFT).

A block of an MFT holds a mask of 16 ports for each of 32 MLIDs. Its modifier says which ports and which MLIDs.
"""

import enum
import struct
from collections.abc import Iterator

import attrs

from emu.base.limits import FIRST_MULTICAST_LID
from emu.wire.path_records import VALUE_BITS, Capacity
from emu.wire.port_info import DEFAULT_GID_PREFIX

STATUS_TOO_FEW_FIELDS = 0x0600

# The bits of a request's component mask.
BY_GID = 1 << 0
BY_PORT = 1 << 1
BY_QUEUE_KEY = 1 << 2
BY_LID = 1 << 3
BY_MTU = 3 << 4
BY_TRAFFIC_CLASS = 1 << 6
BY_PARTITION = 1 << 7
BY_RATE = 3 << 8
BY_LEVEL = 1 << 12
BY_FLOW_LABEL = 1 << 13
BY_SCOPE = 1 << 15
BY_STATE = 1 << 16
# The components that a request needs to join a group, and to create one.
TO_JOIN = BY_GID | BY_PORT | BY_STATE
TO_CREATE = BY_PORT | BY_STATE | BY_QUEUE_KEY | BY_TRAFFIC_CLASS | BY_PARTITION | BY_LEVEL | BY_FLOW_LABEL

GROUPS_PER_BLOCK = 32
PORTS_PER_MASK = 16

_RECORD = struct.Struct(">16sQQIHBBHBBIB3x")
_MASKS = struct.Struct(f">{GROUPS_PER_BLOCK}H")
_POSITION_SHIFT = 28


class JoinState(enum.IntFlag):
    FULL = 1
    NON_MEMBER = 2
    SEND_ONLY = 4
    SEND_ONLY_FULL = 8


KEEPS_GROUP_ALIVE = JoinState.FULL | JoinState.SEND_ONLY_FULL


@attrs.frozen
class MemberRecord:
    """An MCMemberRecord. The MTU, the rate and the packet lifetime each have their selector in the top two bits."""

    gid: int
    port_guid: int = 0
    state: int = 0
    lid: int = 0
    queue_key: int = 0
    partition_key: int = 0
    service_level: int = 0
    mtu: int = 0
    rate: int = 0
    packet_life: int = 0
    traffic_class: int = 0
    flow_label: int = 0
    scope: int = 0
    subnet_prefix: int = DEFAULT_GID_PREFIX
    """The first half of the port's GID."""

    @property
    def capacity(self) -> Capacity:
        return Capacity(self.mtu & VALUE_BITS, self.rate & VALUE_BITS)

    @classmethod
    def unpack(cls, data: bytes) -> "MemberRecord":
        gid, prefix, guid, queue_key, lid, mtu, traffic_class, key, rate, life, word, last = _RECORD.unpack_from(data)
        return cls(
            int.from_bytes(gid), guid, last & 0xF, lid, queue_key, key, word >> 28, mtu, rate, life, traffic_class,
            word >> 8 & 0xFFFFF, last >> 4, prefix,
        )  # fmt: skip

    def pack(self) -> bytes:
        return _RECORD.pack(
            self.gid.to_bytes(16), self.subnet_prefix, self.port_guid, self.queue_key,
            self.lid, self.mtu, self.traffic_class, self.partition_key, self.rate, self.packet_life,
            self.service_level << 28 | self.flow_label << 8, self.scope << 4 | self.state,
        )  # fmt: skip


def asked_capacity(fields: int, request: MemberRecord) -> tuple[int | None, int | None]:
    """Return the MTU and the rate that a request asks for, each with its selector, or None for one that it omits."""
    return None if ~fields & BY_MTU else request.mtu, None if ~fields & BY_RATE else request.rate


def block_of(lid: int) -> int:
    return (lid - FIRST_MULTICAST_LID) // GROUPS_PER_BLOCK


def first_ports(port_count: int) -> range:
    """Return the lowest port of each mask that a switch of this size needs."""
    return range(0, port_count + 1, PORTS_PER_MASK)


def masks_modifier(first_port: int, block: int) -> int:
    return first_port // PORTS_PER_MASK << _POSITION_SHIFT | block


def flip_port(blocks: dict[int, bytearray], lid: int, port: int) -> None:
    """Toggle a port's bit in an MLID's entry. `blocks` is keyed by modifier, and an empty block is removed."""
    modifier = masks_modifier(port, block_of(lid))
    block = blocks.setdefault(modifier, bytearray(_MASKS.size))
    is_in_low_byte = port % PORTS_PER_MASK < 8
    block[2 * (lid % GROUPS_PER_BLOCK) + is_in_low_byte] ^= 1 << port % 8
    if not any(block):
        del blocks[modifier]


def unpack_masks(data: bytes, first_port: int, block: int) -> Iterator[tuple[int, list[int]]]:
    """Yield each MLID that has ports in this block, with those ports."""
    for lid, mask in enumerate(_MASKS.unpack(data), FIRST_MULTICAST_LID + block * GROUPS_PER_BLOCK):
        if mask:
            yield lid, _ports_in(mask, first_port)


def ports_for(data: bytes, first_port: int, lid: int) -> list[int]:
    """Return the ports of an MLID, from a block that holds it."""
    at = 2 * (lid % GROUPS_PER_BLOCK)
    return _ports_in(int.from_bytes(data[at : at + 2]), first_port)


def _ports_in(mask: int, first_port: int) -> list[int]:
    return [first_port + bit for bit in range(mask.bit_length()) if mask >> bit & 1]
