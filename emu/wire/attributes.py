"""The 64 bytes of NodeInfo, NodeDescription, SwitchInfo, SMInfo, Notice, and the SL-to-VL and P_Key tables."""

import enum
import functools
import struct
from collections.abc import Sequence

import attrs

from emu.base.limits import PARTITION_BITS

_NODE_INFO_LAYOUT = struct.Struct(">BBBBQQQHHIB3s24x")
pack_node_info = _NODE_INFO_LAYOUT.pack
"""Takes the fields of `NodeInfo` in their order, with the vendor ID as three bytes."""
_SWITCH_INFO_LAYOUT = struct.Struct(">HHHHBBBBHHBxH44x")
_PORT_STATE_CHANGE_BIT = 0x04
_LIFE_TIME_SHIFT = 3
_ENHANCED_PORT0_BIT = 0x08

# In the modifier of an SL-to-VL table.
ALL_OUTPUT_PORTS = 1 << 16
ALL_INPUT_PORTS = 1 << 17

PKEYS_PER_BLOCK = 32
_PKEY_BLOCK_LAYOUT = struct.Struct(f">{PKEYS_PER_BLOCK}H")

TRAP_LINK_STATE_CHANGE = 128
TRAP_PATHS_CHANGED = 69
TRAP_CAPABILITIES_CHANGED = 144
_CAPABILITIES_NOTICE_LAYOUT = struct.Struct(">IHH4xH2xI44x")
_GENERIC_INFORMATION = 0x84000000
_NOTICE_LAYOUT = struct.Struct(">IHHHH52x")
_GENERIC_URGENT_FROM_SWITCH = 0x81000002
_GENERIC_INFORMATION_FROM_MANAGER = 0x84000004

_SM_INFO_LAYOUT = struct.Struct(">QQIB43x")
_USUAL_SM_KEY = 1  # OpenSM ignores a manager whose key differs from its own
_CLASS_PORT_INFO_LAYOUT = struct.Struct(">BBHI64x")
_RESPONSE_TIME = 18  # 4.096 us times 2 to this power, so about a second


@attrs.define
class NodeInfo:
    base_version: int
    class_version: int
    node_type: int
    """1 for a host, 2 for a switch, 3 for a router."""
    port_count: int
    system_guid: int
    node_guid: int
    port_guid: int
    partition_capacity: int
    device_id: int
    revision: int
    local_port: int
    """The port that the request came in by."""
    vendor_id: int

    @classmethod
    def unpack(cls, data: bytes) -> "NodeInfo":
        fields = _NODE_INFO_LAYOUT.unpack(data)
        info = cls(*fields)
        info.vendor_id = int.from_bytes(fields[-1])
        return info

    def pack(self) -> bytes:
        return _NODE_INFO_LAYOUT.pack(
            self.base_version, self.class_version, self.node_type, self.port_count, self.system_guid, self.node_guid,
            self.port_guid, self.partition_capacity, self.device_id, self.revision, self.local_port,
            self.vendor_id.to_bytes(3),
        )  # fmt: skip


@attrs.define
class SwitchInfo:
    linear_capacity: int = 0
    random_capacity: int = 0
    multicast_capacity: int = 0
    linear_top: int = 0
    """LinearFDBTop: the highest LID that the switch forwards."""
    default_port: int = 0
    default_multicast_primary_port: int = 0
    default_multicast_other_port: int = 0
    life_time: int = 0
    port_state_change: bool = False
    """Whether a link has gone up or down. A Set with this true clears it."""
    optimized_sl_to_vl: int = 0
    lids_per_port: int = 0
    partition_capacity: int = 0
    enforcement: int = 0
    enhanced_port0: bool = False
    multicast_top: int = 0

    @classmethod
    def unpack(cls, data: bytes) -> "SwitchInfo":
        linear, random, multicast, top, port, primary, other, state, lids, partitions, flags, multicast_top = (
            _SWITCH_INFO_LAYOUT.unpack(data)
        )
        return cls(
            linear, random, multicast, top, port, primary, other, state >> _LIFE_TIME_SHIFT,
            bool(state & _PORT_STATE_CHANGE_BIT), state & 3, lids, partitions, flags >> 4,
            bool(flags & _ENHANCED_PORT0_BIT), multicast_top,
        )  # fmt: skip

    def pack(self) -> bytes:
        state = self.life_time << _LIFE_TIME_SHIFT | _PORT_STATE_CHANGE_BIT * self.port_state_change
        return _SWITCH_INFO_LAYOUT.pack(
            self.linear_capacity, self.random_capacity, self.multicast_capacity, self.linear_top, self.default_port,
            self.default_multicast_primary_port, self.default_multicast_other_port, state | self.optimized_sl_to_vl,
            self.lids_per_port, self.partition_capacity,
            self.enforcement << 4 | _ENHANCED_PORT0_BIT * self.enhanced_port0, self.multicast_top,
        )  # fmt: skip


class ManagerState(enum.IntEnum):
    """SMInfo's `state`: `INACTIVE`, `DISCOVERING`, `STANDBY` or `MASTER`."""

    INACTIVE = 0
    DISCOVERING = 1
    STANDBY = 2
    MASTER = 3


class ManagerControl(enum.IntEnum):
    """The modifier of a Set of SMInfo: `HANDOVER`, `ACKNOWLEDGE`, `DISABLE`, `STAND_BY` or `DISCOVER`."""

    HANDOVER = 1
    ACKNOWLEDGE = 2
    DISABLE = 3
    STAND_BY = 4
    DISCOVER = 5


@attrs.define
class SMInfo:
    """What a manager tells of itself: its `port_guid`, `priority` and `state`."""

    port_guid: int = 0
    priority: int = 0
    state: int = 0
    activity: int = 0
    key: int = _USUAL_SM_KEY

    @classmethod
    def unpack(cls, data: bytes) -> "SMInfo":
        guid, key, activity, priority_and_state = _SM_INFO_LAYOUT.unpack(data)
        return cls(guid, priority_and_state >> 4, priority_and_state & 0xF, activity, key)

    def pack(self) -> bytes:
        return _SM_INFO_LAYOUT.pack(
            self.port_guid, self.key, self.activity & 0xFFFFFFFF, self.priority << 4 | self.state
        )

    def outranks(self, other: "SMInfo") -> bool:
        """The higher priority wins, and then the lower GUID."""
        return (self.priority, other.port_guid) > (other.priority, self.port_guid)


def pack_description(name: str) -> bytes:
    """Pack a NodeDescription. A name of more than 64 bytes is cut between two characters."""
    return name.encode(errors="replace")[:64].decode(errors="ignore").encode().ljust(64, b"\0")


def unpack_description(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")


def sl_to_vl_modifier(input_port: int | None = None, output_port: int | None = None) -> int:
    """The modifier of a switch's SL-to-VL map for a pair of ports. In a Set, None stands for every port."""
    inputs = ALL_INPUT_PORTS if input_port is None else input_port << 8
    return inputs | (ALL_OUTPUT_PORTS if output_port is None else output_port)


def pack_sl_to_vl(lanes: bytes) -> bytes:
    """Pack an SL-to-VL table from the VL of each of the 16 SLs."""
    return bytes(high << 4 | low for high, low in zip(lanes[::2], lanes[1::2], strict=True)).ljust(64, b"\0")


@functools.lru_cache(maxsize=256)
def unpack_sl_to_vl(data: bytes) -> bytes:
    return bytes(lane for pair in data[:8] for lane in divmod(pair, 16))


def pkey_modifier(switch_port: int, block: int) -> int:
    """Return the modifier of a block of a P_Key table. A host answers for the port that is asked, so give it port 0."""
    return switch_port << 16 | block


def pack_pkeys(keys: Sequence[int], block: int = 0) -> bytes:
    """Pack one block of a P_Key table that holds these keys."""
    own = keys[block * PKEYS_PER_BLOCK : (block + 1) * PKEYS_PER_BLOCK]
    return _PKEY_BLOCK_LAYOUT.pack(*own, *[0] * (PKEYS_PER_BLOCK - len(own)))


@functools.lru_cache(maxsize=4096)
def unpack_pkeys(table: bytes) -> frozenset[int]:
    """Return the P_Keys in any number of blocks. A key whose low 15 bits are 0 marks an empty entry."""
    return frozenset(key for block in _PKEY_BLOCK_LAYOUT.iter_unpack(table) for key in block if key & PARTITION_BITS)


def link_state_notice(switch_lid: int) -> bytes:
    return _NOTICE_LAYOUT.pack(_GENERIC_URGENT_FROM_SWITCH, TRAP_LINK_STATE_CHANGE, switch_lid, 0, switch_lid)


def paths_changed_notice(sm_lid: int) -> bytes:
    return _NOTICE_LAYOUT.pack(_GENERIC_INFORMATION_FROM_MANAGER, TRAP_PATHS_CHANGED, sm_lid, 0, 0)


def capabilities_notice(node_kind: int, lid: int, capabilities: int) -> bytes:
    return _CAPABILITIES_NOTICE_LAYOUT.pack(
        _GENERIC_INFORMATION | node_kind, TRAP_CAPABILITIES_CHANGED, lid, lid, capabilities
    )


def trap_number(notice: bytes) -> int:
    return int.from_bytes(notice[4:6])


def class_port_info(class_version: int, capabilities: int) -> bytes:
    return _CLASS_PORT_INFO_LAYOUT.pack(1, class_version, capabilities, _RESPONSE_TIME)
