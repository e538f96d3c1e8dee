"""The fields of PortInfo, and the codes for widths and speeds."""

import struct
from typing import NamedTuple

from emu.base.enums import Speed


class Field(NamedTuple):
    """A run of bits in 64 bytes of data, counted from the most significant as the specification does."""

    offset_bits: int
    bits: int

    @property
    def mask(self) -> int:
        return ((1 << self.bits) - 1) << (512 - self.offset_bits - self.bits)

    def read(self, data: bytes) -> int:
        offset, bits = self
        end = (offset + bits + 7) >> 3
        return int.from_bytes(data[offset >> 3 : end]) >> (8 * end - offset - bits) & ((1 << bits) - 1)


def with_fields(data: bytes, values: dict[Field, int]) -> bytes:
    number = int.from_bytes(data)
    for (offset, bits), value in values.items():
        shift = 512 - offset - bits
        number = number & ~(((1 << bits) - 1) << shift) | value << shift
    return number.to_bytes(64)


M_KEY = Field(0, 64)
GID_PREFIX = Field(64, 64)
LID = Field(128, 16)
SM_LID = Field(144, 16)
CAPABILITIES = Field(160, 32)
CAN_REREGISTER = Field(166, 1)  # one of the capabilities
M_KEY_LEASE = Field(208, 16)
LOCAL_PORT = Field(224, 8)
WIDTH_ENABLED = Field(232, 8)
WIDTH_SUPPORTED = Field(240, 8)
WIDTH_ACTIVE = Field(248, 8)
SPEED_SUPPORTED = Field(256, 4)
STATE = Field(260, 4)
PHYSICAL_STATE = Field(264, 4)
LINK_DOWN_DEFAULT = Field(268, 4)
M_KEY_PROTECTION = Field(272, 2)
LMC = Field(277, 3)
SPEED_ACTIVE = Field(280, 4)
SPEED_ENABLED = Field(284, 4)
NEIGHBOUR_MTU = Field(288, 4)
SM_SL = Field(292, 4)
VL_CAPACITY = Field(296, 4)
VL_HIGH_LIMIT = Field(304, 8)
VL_ARBITRATION_HIGH_CAPACITY = Field(312, 8)
VL_ARBITRATION_LOW_CAPACITY = Field(320, 8)
MTU_CAPACITY = Field(332, 4)
VL_STALL_COUNT = Field(336, 3)
HEAD_OF_QUEUE_LIFE = Field(339, 5)
OPERATIONAL_VLS = Field(344, 4)
ENFORCEMENT = Field(348, 4)
FILTERS_INBOUND = Field(348, 1)  # these two make a switch's port enforce its P_Key table
FILTERS_OUTBOUND = Field(349, 1)
M_KEY_VIOLATIONS = Field(352, 16)
OTHER_KEY_VIOLATIONS = Field(368, 32)
P_KEY_VIOLATIONS = Field(368, 16)
GUID_CAPACITY = Field(400, 8)
CLIENT_REREGISTER = Field(408, 1)  # in a Set, it asks the port to repeat its joins; it reads as 0
SUBNET_TIMEOUT = Field(411, 5)
RESPONSE_TIME = Field(419, 5)
ERROR_THRESHOLDS = Field(424, 8)
EXTENDED2_ACTIVE = Field(449, 2)
EXTENDED2_SUPPORTED = Field(451, 2)
EXTENDED2_ENABLED = Field(453, 3)
CAPABILITIES2 = Field(480, 16)
EXTENDED_ACTIVE = Field(496, 4)
EXTENDED_SUPPORTED = Field(500, 4)
EXTENDED_ENABLED = Field(507, 5)

# Bytes that the busiest paths index directly.
LOCAL_PORT_AT = LOCAL_PORT.offset_bits // 8
WIDTH_ACTIVE_AT = WIDTH_ACTIVE.offset_bits // 8
LID_AT = LID.offset_bits // 8
LMC_AT = LMC.offset_bits // 8
STATE_AT = STATE.offset_bits // 8
SM_LID_AT = SM_LID.offset_bits // 8
NEIGHBOUR_MTU_AT = NEIGHBOUR_MTU.offset_bits // 8
OPERATIONAL_VLS_AT = OPERATIONAL_VLS.offset_bits // 8
FILTERS_AT = ENFORCEMENT.offset_bits // 8
BOTH_FILTERS = 0x0C  # within that byte
IS_SM_AT = CAPABILITIES.offset_bits // 8 + 3
_CAN_REREGISTER_AT = CAN_REREGISTER.offset_bits // 8
KEY_BYTES = slice(0, 8)
ADDRESSES = slice(GID_PREFIX.offset_bits // 8, SM_LID_AT + 2)  # the subnet prefix, the LID and the SM's LID
CAPACITY_BYTES = slice(VL_CAPACITY.offset_bits // 8, MTU_CAPACITY.offset_bits // 8 + 1)

split_end_port = struct.Struct("20s6s2s36s").unpack
"""Splits PortInfo in four: M_Key to MasterSMLID, CapabilityMask with DiagCode, M_KeyLeasePeriod, and the rest."""
split_at_local_port = struct.Struct(f"{LOCAL_PORT_AT}sx{63 - LOCAL_PORT_AT}s").unpack
"""Returns what comes before LocalPortNum, and what comes after it."""

PHYSICAL_SLEEP = 1
PHYSICAL_POLLING = 2
PHYSICAL_DISABLED = 3
PHYSICAL_LINK_UP = 5
IS_SM = 0x2
MTU_4096 = 5
DEFAULT_GID_PREFIX = 0xFE80 << 48

DATA_LANES = {1: 1, 2: 2, 3: 4, 4: 8, 5: 15}
"""The number of data VLs, by the code in VLCap or OperationalVLs."""

WIDTH_CODES = {1: 0x01, 4: 0x02, 8: 0x04, 12: 0x08, 2: 0x10}
SPEED_CODES = {
    Speed.SDR: (1, 0, 0),
    Speed.DDR: (2, 0, 0),
    Speed.FDR10: (4, 0, 0),  # only the vendor's attribute tells it from QDR
    Speed.QDR: (4, 0, 0),
    Speed.FDR: (4, 1, 0),
    Speed.EDR: (4, 2, 0),
    Speed.HDR: (4, 4, 0),
    Speed.NDR: (4, 8, 0),
    Speed.XDR: (4, 8, 1),
}
"""What LinkSpeedActive, LinkSpeedExtActive and LinkSpeedExt2Active hold at each speed."""
_WIDTHS = {code: width for width, code in WIDTH_CODES.items()}
_SPEEDS = {codes: speed for speed, codes in SPEED_CODES.items()}

# The fields of MlnxExtPortInfo.
VENDOR_CHANGE_SPEEDS = Field(31, 1)  # without it, a Set leaves the enabled speeds alone
VENDOR_FDR10_SUPPORTED = Field(63, 1)
VENDOR_FDR10_ENABLED = Field(95, 1)
VENDOR_FDR10_ACTIVE = Field(127, 1)


def state_of(data: bytes) -> int:
    return data[STATE_AT] & 0xF


def lid_of(data: bytes) -> int:
    return data[LID_AT] << 8 | data[LID_AT + 1]


def can_reregister(data: bytes) -> bool:
    return data[_CAN_REREGISTER_AT] & 0x02 != 0


def with_violation(data: bytes, counter: Field) -> bytes:
    """Add one to M_KeyViolations or P_KeyViolations, which stop at their highest value."""
    return with_fields(data, {counter: min(counter.read(data) + 1, 0xFFFF)})


def without_own_changes(data: bytes) -> bytes:
    """Clear the fields that change without any Set, and so may differ between two readings of a healthy port."""
    return with_fields(data, {LOCAL_PORT: 0, P_KEY_VIOLATIONS: 0, CAN_REREGISTER: 0})


def active_rate(data: bytes) -> tuple[int, Speed]:
    """Return the width and the speed of the port's link. A code that is not known counts as the lowest."""
    codes = (SPEED_ACTIVE.read(data), EXTENDED_ACTIVE.read(data), EXTENDED2_ACTIVE.read(data))
    return _WIDTHS.get(WIDTH_ACTIVE.read(data), 1), _SPEEDS.get(codes, Speed.SDR)
