"""The attributes of performance management: which counters each holds, and where."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from emu.wire.mad import MAD_BYTES

DATA_AT = 64
ALL_PORTS = 0xFF

# The CapabilityMask of ClassPortInfo: a query can select all ports, there are 64-bit counters, and PortXmitWait counts.
CAPABILITIES = 1 << 8 | 1 << 9 | 1 << 12

_DATA_BITS = 8 * (MAD_BYTES - DATA_AT)
_SELECTION = struct.Struct(">xBH14xB")
_HEAD_BYTES = 4


class Counter(NamedTuple):
    name: str
    offset_bits: int
    bits: int
    select: int
    """The number of its bit in CounterSelect. From 16 on, the bits are those of CounterSelect2."""

    @property
    def most(self) -> int:
        """The counter's maximum, at which it saturates."""
        return (1 << self.bits) - 1


class CounterSet(NamedTuple):
    name: str
    counters: tuple[Counter, ...]


def _consecutive(names: str, bits: int, offset_bits: int = 32, select: int = 0) -> tuple[Counter, ...]:
    """Lay out counters of one size that follow each other."""
    return tuple(Counter(name, offset_bits + at * bits, bits, select + at) for at, name in enumerate(names.split()))


def _per_vl(name: str, bits: int) -> CounterSet:
    return CounterSet(name, _consecutive(" ".join(f"{name}{vl}" for vl in range(16)), bits))


_TRAFFIC = "PortXmitData PortRcvData PortXmitPkts PortRcvPkts"
_BY_CAST = "PortUnicastXmitPkts PortUnicastRcvPkts PortMulticastXmitPkts PortMulticastRcvPkts"
_RECEIVE_ERRORS = (
    "PortLocalPhysicalErrors PortMalformedPacketErrors PortBufferOverrunErrors PortDLIDMappingErrors"
    " PortVLMappingErrors PortLoopingErrors"
)
_DISCARDS = "PortInactiveDiscards PortNeighborMTUDiscards PortSwLifetimeLimitDiscards PortSwHOQLifetimeLimitDiscards"
_PORT_COUNTERS = (
    *_consecutive("SymbolErrorCounter", 16),
    *_consecutive("LinkErrorRecoveryCounter LinkDownedCounter", 8, 48, 1),
    *_consecutive("PortRcvErrors PortRcvRemotePhysicalErrors PortRcvSwitchRelayErrors PortXmitDiscards", 16, 64, 3),
    *_consecutive("PortXmitConstraintErrors PortRcvConstraintErrors", 8, 128, 7),
    *_consecutive("LocalLinkIntegrityErrors ExcessiveBufferOverrunErrors", 4, 152, 9),
    *_consecutive("VL15Dropped", 16, 176, 11),
    *_consecutive(f"{_TRAFFIC} PortXmitWait", 32, 192, 12),
)

COUNTER_SETS = {
    0x12: CounterSet("PortCounters", _PORT_COUNTERS),
    0x15: CounterSet("PortRcvErrorDetails", _consecutive(_RECEIVE_ERRORS, 16)),
    0x16: CounterSet("PortXmitDiscardDetails", _consecutive(_DISCARDS, 16)),
    0x17: CounterSet("PortOpRcvCounters", _consecutive("PortOpRcvPkts PortOpRcvData", 32)),
    0x18: CounterSet("PortFlowCtlCounters", _consecutive("PortXmitFlowPkts PortRcvFlowPkts", 32)),
    0x19: _per_vl("PortVLOpPackets", 16),
    0x1A: _per_vl("PortVLOpData", 32),
    0x1B: _per_vl("PortVLXmitFlowCtlUpdateErrors", 2),
    0x1C: _per_vl("PortVLXmitWaitCounters", 16),
    0x1D: CounterSet("PortCountersExtended", _consecutive(f"{_TRAFFIC} {_BY_CAST}", 64, 64)),
}
"""The sets of counters, by attribute ID."""


def read_selection(request: bytes) -> tuple[int, int]:
    """Return the port that a request names, and the bits of the counters that a Set clears."""
    port, select, second_select = _SELECTION.unpack_from(request, DATA_AT)
    return port, second_select << 16 | select


def pack_counters(request: bytes, values: Mapping[Counter, int]) -> bytes:
    """Pack the data of the response to a request."""
    number = sum(min(value, each.most) << (_DATA_BITS - each.offset_bits - each.bits) for each, value in values.items())
    return request[DATA_AT : DATA_AT + _HEAD_BYTES] + number.to_bytes(_DATA_BITS // 8)[_HEAD_BYTES:]
