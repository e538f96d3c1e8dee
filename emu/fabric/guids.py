"""GUIDs for nodes that no factory has given one. All are locally administered, so that no real device has them."""

import hashlib
from collections.abc import Container

from emu.base.enums import NodeKind

_LOCAL = 0x02 << 56
_BASES = {NodeKind.SWITCH: _LOCAL | 2 << 32, NodeKind.HOST: _LOCAL | 1 << 32}
_STEP = 0x100  # leaves room for a host's port GUIDs


def serial_guid(kind: NodeKind, serial: int) -> int:
    return _BASES.get(kind, _BASES[NodeKind.HOST]) + _STEP * (serial + 1)


def guid_for(kind: NodeKind, place: str, taken: Container[int]) -> int:
    """A GUID that follows from a node's name or place alone, whatever else the fabric holds."""
    digest = hashlib.sha256(f"{kind.value} {place}".encode(errors="replace")).digest()
    guid = _LOCAL | int.from_bytes(digest[:6]) * _STEP
    while guid in taken:
        guid += _STEP
    return guid
