"""The blocks of a P_Key table, and the bits of PortInfo that make a switch's port filter by it."""

import functools
import struct
from collections.abc import Sequence

from emu.base.limits import DEFAULT_PARTITION
from emu.wire.port_info import Field

FILTERS_INBOUND = Field(348, 1)
FILTERS_OUTBOUND = Field(349, 1)
FILTERS_AT = FILTERS_INBOUND.offset_bits // 8
BOTH_FILTERS = 0x0C
"""Within that byte."""

KEYS_PER_BLOCK = 32

_BLOCK = struct.Struct(f">{KEYS_PER_BLOCK}H")
_PORT_SHIFT = 16


def pack_keys(keys: Sequence[int], block: int = 0) -> bytes:
    """One block of a table that holds these keys."""
    own = keys[block * KEYS_PER_BLOCK : (block + 1) * KEYS_PER_BLOCK]
    return _BLOCK.pack(*own, *[0] * (KEYS_PER_BLOCK - len(own)))


@functools.lru_cache(maxsize=4096)
def unpack_keys(table: bytes) -> frozenset[int]:
    """From any number of blocks. A key whose low 15 bits are 0 marks an empty place."""
    return frozenset(key for block in _BLOCK.iter_unpack(table) for key in block if key & DEFAULT_PARTITION)


def keys_modifier(switch_port: int, block: int) -> int:
    """A host answers for the port that it is asked on, so there `switch_port` is 0."""
    return switch_port << _PORT_SHIFT | block
