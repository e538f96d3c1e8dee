"""The vendor's attributes for adaptive routing: ARInfo, the table of port groups, and the group of each LID.

Their fields are publicly known. Two things are emu's own choice: a modifier is the block's number, and port 0 is the
least significant bit of a group's port mask.
"""

import struct
from collections.abc import Iterable

import attrs
import numpy as np

GROUP_CAPACITY = 2048
GROUPS_PER_BLOCK = 2
LIDS_PER_BLOCK = 16
ALL_LEVELS = 0xFFFF  # an SL mask with all 16 SLs

ENTRY = np.dtype([("state", "u1"), ("static_port", "u1"), ("group", ">u2")])
"""What the adaptive forwarding table holds for one LID."""
FREE = 1 << 6  # the state in which a packet may take any member of the group
STATIC = 2 << 6  # the state in which a packet must take the static port

_INFO = struct.Struct(">BxxBIH54x")
_BY_SL_CAPABLE = 1 << 3
_BY_SL_ENABLED = 1 << 4
_CAPACITY_MASK = 0xFFF
_MASK_BYTES = 32


@attrs.define
class ARInfo:
    """Whether a switch adapts (`enabled`), and for which SLs (`sl_mask`, with a bit for each)."""

    enabled: bool = False
    sl_mask: int = ALL_LEVELS
    group_capacity: int = GROUP_CAPACITY

    @classmethod
    def unpack(cls, data: bytes) -> "ARInfo":
        modes, enable_bits, sizes, sl_mask = _INFO.unpack(data)
        return cls(bool(enable_bits & 1), sl_mask if modes & _BY_SL_ENABLED else ALL_LEVELS, sizes & _CAPACITY_MASK)

    def pack(self) -> bytes:
        return _INFO.pack(_BY_SL_CAPABLE | _BY_SL_ENABLED, self.enabled, self.group_capacity, self.sl_mask)


def pack_groups(groups: Iterable[Iterable[int]]) -> bytes:
    """Pack one block of the group table, from the ports of up to two groups."""
    return b"".join(sum(1 << port for port in ports).to_bytes(_MASK_BYTES) for ports in groups).ljust(64, b"\0")


def unpack_groups(block: bytes) -> list[tuple[int, ...]]:
    masks = (int.from_bytes(block[start : start + _MASK_BYTES]) for start in (0, _MASK_BYTES))
    return [tuple(port for port in range(mask.bit_length()) if mask >> port & 1) for mask in masks]
