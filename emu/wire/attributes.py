"""The 64-byte data of NodeInfo, NodeDescription, SwitchInfo, SLtoVLMappingTable, SMInfo and Notice."""

import functools
import struct
from typing import NamedTuple

NODE_INFO_LAYOUT = struct.Struct(">BBBBQQQHHII24x")
"""Versions; node type; ports; system, node and port GUID; partitions; device; revision; local port and vendor."""

_SWITCH_INFO_LAYOUT = struct.Struct(">HHHHBBBBHHBxH44x")
PORT_STATE_CHANGE_BIT = 0x04
OPTIMIZED_SL_TO_VL_BIT = 0x01
ENHANCED_PORT0_BIT = 0x08

ALL_OUTPUT_PORTS = 1 << 16
ALL_INPUT_PORTS = 1 << 17

TRAP_LINK_STATE_CHANGE = 128
TRAP_PATHS_CHANGED = 69
_TRAP_CAPABILITIES_CHANGED = 144
_CAPABILITIES_NOTICE_LAYOUT = struct.Struct(">IHH4xH2xI44x")
_GENERIC_INFORMATION = 0x84000000
_NOTICE_LAYOUT = struct.Struct(">IHHHH52x")
_GENERIC_URGENT_FROM_SWITCH = 0x81000002
_GENERIC_INFORMATION_FROM_MANAGER = 0x84000004

_MANAGER_INFO_LAYOUT = struct.Struct(">QQIB")
_USUAL_MANAGER_KEY = 1  # OpenSM ignores a manager whose key differs from its own
_HIGHEST_PRIORITY_MASTER = 0xF3
_CLASS_PORT_INFO_LAYOUT = struct.Struct(">BBHI64x")
_RESPONSE_TIME = 18


class SwitchInfo(NamedTuple):
    linear_capacity: int
    random_capacity: int
    multicast_capacity: int
    linear_top: int
    default_port: int
    default_multicast_primary_port: int
    default_multicast_other_port: int
    life_and_state: int
    lids_per_port: int
    partition_capacity: int
    flags: int
    multicast_top: int

    @classmethod
    def unpack(cls, data: bytes) -> "SwitchInfo":
        return cls._make(_SWITCH_INFO_LAYOUT.unpack(data))

    def pack(self) -> bytes:
        return _SWITCH_INFO_LAYOUT.pack(*self)

    @property
    def port_state_change(self) -> bool:
        return bool(self.life_and_state & PORT_STATE_CHANGE_BIT)


def pack_description(name: str) -> bytes:
    """Cut to 64 bytes, between characters."""
    return name.encode(errors="replace")[:64].decode(errors="ignore").encode().ljust(64, b"\0")


def unpack_description(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")


def pack_lanes(lanes: bytes) -> bytes:
    """From the lane of each of the 16 SLs."""
    return bytes(high << 4 | low for high, low in zip(lanes[::2], lanes[1::2], strict=True)).ljust(64, b"\0")


@functools.lru_cache(maxsize=256)
def unpack_lanes(data: bytes) -> bytes:
    return bytes(lane for pair in data[:8] for lane in divmod(pair, 16))


def link_state_notice(switch_lid: int) -> bytes:
    return _NOTICE_LAYOUT.pack(_GENERIC_URGENT_FROM_SWITCH, TRAP_LINK_STATE_CHANGE, switch_lid, 0, switch_lid)


def paths_changed_notice(manager_lid: int) -> bytes:
    return _NOTICE_LAYOUT.pack(_GENERIC_INFORMATION_FROM_MANAGER, TRAP_PATHS_CHANGED, manager_lid, 0, 0)


def capabilities_notice(node_kind: int, lid: int, capabilities: int) -> bytes:
    return _CAPABILITIES_NOTICE_LAYOUT.pack(
        _GENERIC_INFORMATION | node_kind, _TRAP_CAPABILITIES_CHANGED, lid, lid, capabilities
    )


def master_info(port_guid: int, activity: int) -> bytes:
    """The SMInfo of a master that no other manager outranks."""
    return _MANAGER_INFO_LAYOUT.pack(port_guid, _USUAL_MANAGER_KEY, activity & 0xFFFFFFFF, _HIGHEST_PRIORITY_MASTER)


def class_port_info(class_version: int, capabilities: int) -> bytes:
    return _CLASS_PORT_INFO_LAYOUT.pack(1, class_version, capabilities, _RESPONSE_TIME)


def trap_number(notice: bytes) -> int:
    return int.from_bytes(notice[4:6])
