"""Management datagrams (MADs): the common header, its codes, and the two classes of SMP."""

import struct
from typing import NamedTuple

from emu.base.errors import PacketError

MAD_BYTES = 256
PERMISSIVE_LID = 0xFFFF

# The byte offsets of the fields that are read without unpacking a whole header.
CLASS_AT = 1
METHOD_AT = 3
HOP_COUNT_AT = 7
TID = slice(8, 16)
TID_CLIENT = slice(8, 10)  # the emulated MAD layer (`emu/serve`) writes the number of an external program here,
TID_AGENT = slice(10, 12)  # and here the number of that program's agent
M_KEY = slice(24, 32)
DIRECTED_SOURCE_LID = slice(32, 34)
SMP_DATA = slice(64, 128)
INITIAL_PATH_AT = 128
RETURN_PATH_AT = 192

CLASS_LID_ROUTED = 0x01
CLASS_ADMINISTRATION = 0x03
CLASS_PERFORMANCE = 0x04
CLASS_DIRECTED = 0x81

GET = 0x01
SET = 0x02
SEND = 0x03
TRAP = 0x05
REPORT = 0x06
TRAP_REPRESS = 0x07
GET_TABLE = 0x12
DELETE = 0x15
RESPONSE_BIT = 0x80
GET_RESPONSE = 0x81
REPORT_RESPONSE = 0x86

STATUS_BUSY = 0x0001
STATUS_BAD_VERSION = 0x0004
STATUS_BAD_METHOD = 0x0008
STATUS_BAD_ATTRIBUTE = 0x000C
STATUS_BAD_VALUE = 0x001C
DIRECTION_BIT = 0x8000

CLASS_PORT_INFO = 0x0001
NOTICE = 0x0002
NODE_DESCRIPTION = 0x0010
NODE_INFO = 0x0011
SWITCH_INFO = 0x0012
GUID_INFO = 0x0014
PORT_INFO = 0x0015
PKEY_TABLE = 0x0016
SL_TO_VL_TABLE = 0x0017
VL_ARBITRATION_TABLE = 0x0018
LINEAR_FORWARDING_TABLE = 0x0019
MULTICAST_FORWARDING_TABLE = 0x001B
SM_INFO = 0x0020
PATH_RECORD = 0x0035
MULTICAST_MEMBER_RECORD = 0x0038
AR_INFO = 0xFF20
AR_GROUP_TABLE = 0xFF21
AR_FORWARDING_TABLE = 0xFF23
VENDOR_PORT_INFO = 0xFF90

MODIFIER_NAMES = {
    PORT_INFO: "port",
    VENDOR_PORT_INFO: "port",
    LINEAR_FORWARDING_TABLE: "block",
    AR_GROUP_TABLE: "block",
    AR_FORWARDING_TABLE: "block",
}
"""What the modifier numbers, for the attributes whose modifier is a plain number."""
ATTRIBUTE_NAMES = {
    NOTICE: "Notice",
    NODE_DESCRIPTION: "NodeDescription",
    NODE_INFO: "NodeInfo",
    SWITCH_INFO: "SwitchInfo",
    GUID_INFO: "GUIDInfo",
    PORT_INFO: "PortInfo",
    PKEY_TABLE: "PKeyTable",
    SL_TO_VL_TABLE: "SLtoVLMappingTable",
    VL_ARBITRATION_TABLE: "VLArbitrationTable",
    LINEAR_FORWARDING_TABLE: "LinearForwardingTable",
    MULTICAST_FORWARDING_TABLE: "MulticastForwardingTable",
    SM_INFO: "SMInfo",
    PATH_RECORD: "PathRecord",
    MULTICAST_MEMBER_RECORD: "MCMemberRecord",
    AR_INFO: "ARInfo",
    AR_GROUP_TABLE: "ARGroupTable",
    AR_FORWARDING_TABLE: "ARLinearForwardingTable",
    VENDOR_PORT_INFO: "MlnxExtPortInfo",
}
METHOD_NAMES = {
    GET: "Get",
    SET: "Set",
    TRAP: "Trap",
    REPORT: "Report",
    TRAP_REPRESS: "TrapRepress",
    GET_TABLE: "GetTable",
    DELETE: "Delete",
    DELETE | RESPONSE_BIT: "DeleteResp",
    GET_RESPONSE: "GetResp",
    GET_TABLE | RESPONSE_BIT: "GetTableResp",
    REPORT_RESPONSE: "ReportResp",
}
_STATUS_MEANINGS = {
    STATUS_BUSY: "busy",
    STATUS_BAD_VERSION: "unknown version",
    STATUS_BAD_METHOD: "unknown method",
    STATUS_BAD_ATTRIBUTE: "no such attribute, or it cannot be set",
    STATUS_BAD_VALUE: "a field or the modifier is not valid",
}

HEADER = struct.Struct(">BBBBHHQH2xI")
_LID_ROUTED = struct.Struct(">I4xQH2xI40x64s128x")

# The first word of a MAD holds its base version, class, class version and method. In these two, the method is 0.
DIRECTED_WORD = 0x01810100
_LID_ROUTED_WORD = 0x01010100
BOTH_PERMISSIVE = 0xFFFFFFFF  # DrSLID and DrDLID, for a route that is directed all the way

# The four steps of an SMP's round trip. Each is a single call, since a bring-up makes millions.
pack_directed = struct.Struct(">I3xBQH2xI8xI28x64s64s64x").pack
"""Takes the first word, hop count, TID, attribute, modifier, DrSLID with DrDLID, data and initial path."""
read_request = struct.Struct(">I2x10sH2xI40s64s64s").unpack_from
"""Returns the first word, hop fields with TID, attribute, modifier, M_Key with DR LIDs, data and initial path."""
pack_reply = struct.Struct(">6s10sH2xI40s64s64s64s").pack
"""Takes a value of `REPLY_STARTS`, the other parts that `read_request` returned, and the return path."""
read_reply = struct.Struct(">6s2xQ48x64s").unpack_from
"""Returns the first word with the status (to compare with `GOOD_DIRECTED_REPLY`), the TID and the data."""

GOOD_DIRECTED_REPLY = struct.pack(">IH", DIRECTED_WORD | GET_RESPONSE, DIRECTION_BIT)
REPLY_STARTS = {
    DIRECTED_WORD: GOOD_DIRECTED_REPLY,
    _LID_ROUTED_WORD: struct.pack(">IH", _LID_ROUTED_WORD | GET_RESPONSE, 0),
}
"""The first word and the status of a good reply, by the first word of the request without its method."""


class Header(NamedTuple):
    base_version: int
    management_class: int
    class_version: int
    method: int
    status: int
    hops: int
    """In a directed-route SMP, this is the hop pointer and the hop count."""
    tid: int
    attribute: int
    modifier: int


# Reading a MAD.


def read_header(mad: bytes) -> Header:
    if len(mad) != MAD_BYTES:
        raise PacketError(f"a MAD has {MAD_BYTES} bytes, not {len(mad)}")
    return Header._make(HEADER.unpack_from(mad))


def is_smp(mad: bytes) -> bool:
    return mad[CLASS_AT] in (CLASS_LID_ROUTED, CLASS_DIRECTED)


def is_get_or_set(mad: bytes) -> bool:
    """Tell whether this is an SMP that asks for a GetResp."""
    return is_smp(mad) and mad[METHOD_AT] in (GET, SET)


def is_response(mad: bytes) -> bool:
    return bool(mad[METHOD_AT] & RESPONSE_BIT) or mad[METHOD_AT] == TRAP_REPRESS


def attribute_of(mad: bytes) -> int:
    return int.from_bytes(mad[16:18])


def status_of(mad: bytes) -> int:
    return int.from_bytes(mad[4:6]) & ~DIRECTION_BIT


def transaction_of(mad: bytes) -> bytes:
    """Return the class and the TID, which a response shares with its request."""
    return mad[CLASS_AT : CLASS_AT + 1] + mad[TID]


def directed_path(smp: bytes) -> bytes:
    """Return the initial path: a 0, and then the output port of each hop."""
    return b"\0" + smp[INITIAL_PATH_AT + 1 : INITIAL_PATH_AT + 1 + smp[HOP_COUNT_AT]]


def last_entry_port(smp: bytes) -> int | None:
    """Return the port by which a directed-route request entered its target, or None if it made no hop."""
    hops = smp[HOP_COUNT_AT]
    return smp[RETURN_PATH_AT + hops] if hops else None


# Building a MAD.


def directed_request(method: int, attribute: int, modifier: int, data: bytes, path: bytes, tid: int) -> bytes:
    """`path` holds a 0 and then one output port for each hop."""
    return pack_directed(DIRECTED_WORD | method, len(path) - 1, tid, attribute, modifier, BOTH_PERMISSIVE, data, path)


def lid_routed_request(method: int, attribute: int, modifier: int, data: bytes, tid: int) -> bytes:
    return _LID_ROUTED.pack(_LID_ROUTED_WORD | method, tid, attribute, modifier, data)


def refusal(request: bytes, status: int) -> bytes:
    """Build a GetResp with this status, which echoes the request's data."""
    return with_method(request, GET_RESPONSE, status | DIRECTION_BIT * (request[CLASS_AT] == CLASS_DIRECTED))


def smp_response(request: bytes, status: int, data: bytes) -> bytes:
    """Build the GetResp to an SMP of either class."""
    return refusal(request[: SMP_DATA.start], status) + data.ljust(64, b"\0") + request[SMP_DATA.stop :]


def with_method(mad: bytes, method: int, status: int = 0) -> bytes:
    return mad[:3] + bytes((method,)) + status.to_bytes(2) + mad[6:]


def with_return_path(smp: bytes, return_path: bytes) -> bytes:
    return (smp[:RETURN_PATH_AT] + return_path).ljust(MAD_BYTES, b"\0")


def with_tid(mad: bytes, part: slice, value: bytes) -> bytes:
    return mad[: part.start] + value + mad[part.stop :]


# Describing a MAD in text.


def attribute_name(mad: bytes) -> str:
    code = attribute_of(mad)
    return ATTRIBUTE_NAMES[code] if code in ATTRIBUTE_NAMES and mad[CLASS_AT] != CLASS_PERFORMANCE else f"{code:#06x}"


def method_name(mad: bytes) -> str:
    return METHOD_NAMES.get(mad[METHOD_AT], f"{mad[METHOD_AT]:#04x}")


def status_text(status: int) -> str:
    return f"status {status:#06x}" + (f" ({_STATUS_MEANINGS[status]})" if status in _STATUS_MEANINGS else "")


def path_text(path: bytes) -> str:
    """Write a directed route as the diagnostic tools do: `0,1,3`."""
    return ",".join(map(str, path))
