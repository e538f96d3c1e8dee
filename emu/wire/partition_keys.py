"""A block of a P_Key table, and the bits of PortInfo that make a switch's port filter by it."""

import functools
import struct
from collections.abc import Sequence

from emu.base.limits import DEFAULT_PARTITION, MAX_PARTITIONS_OF_A_PORT
from emu.wire.port_info import Field

FILTERS_INBOUND = Field(348, 1)
FILTERS_OUTBOUND = Field(349, 1)

_BLOCK = struct.Struct(f">{MAX_PARTITIONS_OF_A_PORT}H")
_PORT_SHIFT = 16


def pack_keys(keys: Sequence[int]) -> bytes:
    """As many of them as fit."""
    return _BLOCK.pack(*[*keys, *[0] * MAX_PARTITIONS_OF_A_PORT][:MAX_PARTITIONS_OF_A_PORT])


@functools.lru_cache(maxsize=4096)
def unpack_keys(block: bytes) -> frozenset[int]:
    """A key whose low 15 bits are 0 marks an empty place."""
    return frozenset(key for key in _BLOCK.unpack(block) if key & DEFAULT_PARTITION)


def keys_modifier(switch_port: int) -> int:
    """For the first block of a switch's port. A host answers for the port that it is asked on."""
    return switch_port << _PORT_SHIFT
