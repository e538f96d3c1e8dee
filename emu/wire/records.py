"""Attributes as records with named fields, for scripts and for users' managers.

emu's own manager and agents work on the bytes, so a plain run does not import this module.
"""

import functools
import struct
from collections.abc import Callable
from typing import Any, Self

import attrs

from emu.base.errors import UsageError
from emu.wire import adaptive, administration, attributes, mad, port_info
from emu.wire.adaptive import ARInfo
from emu.wire.path_records import PathRecord
from emu.wire.port_info import Field

_ADAPTIVE_ENTRY = struct.Struct(">BBH")
_STATE_SHIFT = 6
_DATA_BYTES = 64
_PATH_FIELD_BITS = {
    "source_guid": 64,
    "destination_guid": 64,
    "source_lid": 16,
    "destination_lid": 16,
    "service_level": 4,
    "partition_key": 16,
    "mtu": 6,
}


def _at(place: Field) -> Any:
    return attrs.field(default=0, metadata={"place": place})


@attrs.define(kw_only=True)
class _BitFields:
    """A record whose fields are each declared with `_at`, by their place in the 64 bytes."""

    data: bytes = attrs.field(default=bytes(_DATA_BYTES), repr=False, eq=False)
    """The bytes that the record was read from. Packing keeps the bits that have no field here."""

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return cls(data=data, **{name: place.read(data) for name, place in cls._places().items()})

    def pack(self) -> bytes:
        values = {}
        for name, place in self._places().items():
            values[place] = int(getattr(self, name))
            if not 0 <= values[place] < 1 << place.bits:
                raise ValueError(f"{name} is from 0 to {(1 << place.bits) - 1}, not {values[place]}")
        return port_info.with_fields(self.data, values)

    @classmethod
    @functools.cache
    def _places(cls) -> dict[str, Field]:
        return {field.name: field.metadata["place"] for field in attrs.fields(cls) if field.metadata}


@attrs.define(kw_only=True)
class PortInfo(_BitFields):
    m_key: int = _at(port_info.M_KEY)
    lid: int = _at(port_info.LID)
    sm_lid: int = _at(port_info.SM_LID)
    capabilities: int = _at(port_info.CAPABILITIES)
    local_port: int = _at(port_info.LOCAL_PORT)
    state: int = _at(port_info.STATE)
    """One of `PortState`."""
    physical_state: int = _at(port_info.PHYSICAL_STATE)
    """2 is Polling, 3 Disabled and 5 LinkUp."""
    m_key_protection: int = _at(port_info.M_KEY_PROTECTION)
    lmc: int = _at(port_info.LMC)
    width_enabled: int = _at(port_info.WIDTH_ENABLED)
    width_active: int = _at(port_info.WIDTH_ACTIVE)
    speed_enabled: int = _at(port_info.SPEED_ENABLED)
    speed_active: int = _at(port_info.SPEED_ACTIVE)
    extended_speed_enabled: int = _at(port_info.EXTENDED_ENABLED)
    extended_speed_active: int = _at(port_info.EXTENDED_ACTIVE)
    neighbour_mtu: int = _at(port_info.NEIGHBOUR_MTU)
    mtu_capacity: int = _at(port_info.MTU_CAPACITY)
    subnet_prefix: int = _at(port_info.GID_PREFIX)
    vl_capacity: int = _at(port_info.VL_CAPACITY)
    operational_vls: int = _at(port_info.OPERATIONAL_VLS)
    head_of_queue_life: int = _at(port_info.HEAD_OF_QUEUE_LIFE)
    enforcement: int = _at(port_info.ENFORCEMENT)
    """At a switch's port, 8 filters what comes in by its P_Key table, and 4 what goes out."""
    p_key_violations: int = _at(port_info.P_KEY_VIOLATIONS)
    subnet_timeout: int = _at(port_info.SUBNET_TIMEOUT)

    @property
    def is_sm(self) -> bool:
        """Whether a manager runs on this port."""
        return bool(self.capabilities & port_info.IS_SM)

    def for_set(self) -> "PortInfo":
        """Return a copy to send in a Set, with 0 ("no change") for each state that is still as it was read.

        A port refuses a Set that asks for the state that the port is already in.
        """
        read = PortInfo.unpack(self.data)
        state = 0 if self.state == read.state else self.state
        physical_state = 0 if self.physical_state == read.physical_state else self.physical_state
        return attrs.evolve(self, state=state, physical_state=physical_state)


@attrs.define(kw_only=True)
class Notice(_BitFields):
    trap_number: int = _at(Field(32, 16))
    issuer_lid: int = _at(Field(48, 16))


@attrs.define
class NodeDescription:
    text: str

    @classmethod
    def unpack(cls, data: bytes) -> "NodeDescription":
        return cls(attributes.unpack_description(data))

    def pack(self) -> bytes:
        return attributes.pack_description(self.text)


@attrs.define
class ForwardingBlock:
    ports: bytes
    """The output port for each of 64 LIDs; 255 means no route."""

    def pack(self) -> bytes:
        return bytes(self.ports)


@attrs.define
class GroupBlock:
    """The record of an ARGroupTable: `groups` holds the ports of each of its two groups."""

    groups: list[tuple[int, ...]]

    @classmethod
    def unpack(cls, data: bytes) -> "GroupBlock":
        return cls(adaptive.unpack_groups(data))

    def pack(self) -> bytes:
        return adaptive.pack_groups(map(set, self.groups))


@attrs.define
class AdaptiveBlock:
    """The record of an ARLinearForwardingTable. Each field has a value for each of 16 LIDs."""

    states: list[int]
    """1 lets a packet take any member of the group, and 2 only the static port."""
    ports: list[int]
    """The static ports, which are also those of the LFT."""
    groups: list[int]

    @classmethod
    def unpack(cls, data: bytes) -> "AdaptiveBlock":
        first_bytes, ports, groups = zip(*_ADAPTIVE_ENTRY.iter_unpack(data), strict=True)
        return cls([byte >> _STATE_SHIFT for byte in first_bytes], list(ports), list(groups))

    def pack(self) -> bytes:
        entries = zip(self.states, self.ports, self.groups, strict=True)
        return b"".join(_ADAPTIVE_ENTRY.pack(state << _STATE_SHIFT, port, group) for state, port, group in entries)


@attrs.define
class LaneMap:
    """The record of an SLtoVLMappingTable: `lanes` holds the lane of each of the 16 SLs."""

    lanes: bytes

    @classmethod
    def unpack(cls, data: bytes) -> "LaneMap":
        return cls(attributes.unpack_sl_to_vl(data))

    def pack(self) -> bytes:
        return attributes.pack_sl_to_vl(bytes(self.lanes))


@attrs.define
class Block:
    """An attribute whose fields have no names here."""

    data: bytes

    def pack(self) -> bytes:
        return bytes(self.data)


_DECODERS: dict[int, Callable[[bytes], Any]] = {
    mad.NOTICE: Notice.unpack,
    mad.NODE_DESCRIPTION: NodeDescription.unpack,
    mad.NODE_INFO: attributes.NodeInfo.unpack,
    mad.SWITCH_INFO: attributes.SwitchInfo.unpack,
    mad.PORT_INFO: PortInfo.unpack,
    mad.SL_TO_VL_TABLE: LaneMap.unpack,
    mad.LINEAR_FORWARDING_TABLE: ForwardingBlock,
    mad.SM_INFO: attributes.SMInfo.unpack,
    mad.AR_INFO: ARInfo.unpack,
    mad.AR_GROUP_TABLE: GroupBlock.unpack,
    mad.AR_FORWARDING_TABLE: AdaptiveBlock.unpack,
}


def decode(attribute: int, data: bytes) -> Any:
    """Turn the 64 bytes of an SMP's data into the attribute's record."""
    return _DECODERS.get(attribute, Block)(data)


def encode(attribute: int, record: Any) -> bytes:
    """Turn a user's record of this attribute into 64 bytes. Bytes are only checked for their length."""
    name = mad.ATTRIBUTE_NAMES.get(attribute, f"attribute {attribute:#06x}")
    is_bytes = isinstance(record, bytes | bytearray | memoryview)
    if not is_bytes and type(record) is not type(decode(attribute, bytes(_DATA_BYTES))):
        raise UsageError(f"the data of {name} is its own record or {_DATA_BYTES} bytes, not a {type(record).__name__}")
    try:
        data = bytes(record) if is_bytes else record.pack()
    except (struct.error, OverflowError, TypeError, ValueError) as error:
        raise UsageError(f"this {name} cannot be sent: {error}") from error
    if len(data) != _DATA_BYTES:
        raise UsageError(f"the data of {name} is {_DATA_BYTES} bytes, not {len(data)}")
    return data


def check_path_record(record: PathRecord) -> None:
    """Raise `UsageError` if a field of a user's record does not fit its place on the wire."""
    for name, bits in _PATH_FIELD_BITS.items():
        value = getattr(record, name)
        if not hasattr(value, "__index__") or not 0 <= value < 1 << bits:
            raise UsageError(f"{name} is a whole number from 0 to {(1 << bits) - 1}, not {value!r}")


def record_in(packet: bytes) -> Any:
    """Decode the attribute of an SMP, or a PathRecord. Return None for any other MAD."""
    if mad.is_smp(packet):
        return decode(mad.attribute_of(packet), packet[mad.SMP_DATA])
    return administration.read_path_record(packet) if administration.is_about_paths(packet) else None


def with_record(packet: bytes, record: Any) -> bytes:
    if mad.is_smp(packet):
        return packet[: mad.SMP_DATA.start] + encode(mad.attribute_of(packet), record) + packet[mad.SMP_DATA.stop :]
    if not (administration.is_about_paths(packet) and isinstance(record, PathRecord)):
        raise UsageError("outside SMPs, only a PathRecord can be changed as a record; assign to `data` for the rest")
    check_path_record(record)
    return administration.with_path_record(packet, record)
