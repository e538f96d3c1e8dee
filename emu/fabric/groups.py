"""Multicast groups, their MGIDs, and the switches' multicast forwarding tables (MFTs).

From its top, an MGID has 8 bits of 0xFF, 4 of flags, 4 of scope and 16 of signature. In an IPoIB group's MGID, the
P_Key follows.
"""

import ipaddress
from typing import NamedTuple, TypeAlias

import attrs

from emu.base.limits import DEFAULT_PARTITION, FULL_MEMBER, PARTITION_BITS
from emu.fabric.model import End

IP_QUEUE_KEY = 0x0B1B  # the Q_Key that OpenSM gives to IPoIB groups
LINK_LOCAL = 2  # a scope

_IP_SIGNATURES = (0x401B, 0x601B)  # IPv4 and IPv6
_BROADCAST = 0xFF10_401B_0000_0000_0000_0000_FFFF_FFFF
_ASSIGNED_SIGNATURE = 0xA01B  # marks an MGID that the SA chose
_TRANSIENT = 0xFF1 << 116
_RESERVED_FLAGS = 0xE << 116
_PREFIX_SHIFT = 120
_SCOPE_SHIFT = 112
_SIGNATURE_SHIFT = 96
_KEY_SHIFT = 80

PortsByLid: TypeAlias = dict[int, frozenset[int]]
"""One switch's MFT: by MLID, the ports that a packet is copied to."""


class Group(NamedTuple):
    """A group's fields of an MCMemberRecord. `mtu` and `rate` are codes, by default for 2,048 bytes and 10 Gbit/s."""

    gid: int
    partition: int = DEFAULT_PARTITION
    queue_key: int = 0
    service_level: int = 0
    mtu: int = 4
    rate: int = 3
    traffic_class: int = 0
    flow_label: int = 0


class UnfitPort(NamedTuple):
    """A port that a manager is right to keep out of a group, as its link is too slow or its MTU too small."""

    port: End
    group: str
    cause: str
    """The reason, worded to follow the port's name in a sentence."""


class Members(NamedTuple):
    """The host ports that have joined one group."""

    name: str = ""
    service_level: int = 0
    senders: frozenset[End] = frozenset()
    """Every member, since each may send."""
    receivers: frozenset[End] = frozenset()


@attrs.frozen
class MulticastTables:
    """The MFTs of a subnet, and what is known of its groups' members."""

    ports: dict[int, PortsByLid]
    """Each switch's MFT, by its GUID."""
    members: dict[int, Members] = attrs.Factory(dict)
    """The known members by MLID."""
    outsiders: tuple[tuple[End, str], ...] = ()
    """Ports that want to be in a group and have not been let in, each with the group's name."""
    misfits: tuple[UnfitPort, ...] = ()
    """Ports that were rightly refused, because of their rate or MTU."""
    are_members_known: bool = False
    """Whether `members` is complete. If not, as in a dump, each host port that an MFT leads to counts as a member."""


def gid_text(gid: int) -> str:
    return str(ipaddress.IPv6Address(gid))


def multicast_gid(text: str) -> int | None:
    """The number for a GID such as `ff12::1`, or None if the text is not that of a group."""
    try:
        address = ipaddress.IPv6Address(text)
    except ValueError:
        return None
    return int(address) if address.is_multicast and address.scope_id is None else None


def mgid_flaw(gid: int) -> str | None:
    """Why the SA must refuse to create a group with this MGID, if it must. As in OpenSM, any IPoIB MGID passes."""
    if gid >> _PREFIX_SHIFT != 0xFF:
        return "is no multicast GID"
    if partition_in(gid) is not None:
        return None
    if gid & _RESERVED_FLAGS:
        return "has a reserved flag set (its third digit must be 0 or 1)"
    if gid >> _SIGNATURE_SHIFT & 0xFFFF == _ASSIGNED_SIGNATURE and scope_of(gid) == LINK_LOCAL:
        return "is of the kind that only the subnet administrator gives out (a01b, with link-local scope)"
    return None


def assigned_gid(scope: int, subnet_prefix: int, number: int) -> int:
    """The MGID that the SA gives to a group whose creator leaves the choice to it."""
    return with_scope(_TRANSIENT | _ASSIGNED_SIGNATURE << _SIGNATURE_SHIFT | subnet_prefix << 32 | number, scope)


def scope_of(gid: int) -> int:
    return gid >> _SCOPE_SHIFT & 0xF


def with_scope(gid: int, scope: int) -> int:
    return gid & ~(0xF << _SCOPE_SHIFT) | scope << _SCOPE_SHIFT


def key_in(gid: int) -> int:
    """The P_Key field of an IPoIB MGID."""
    return gid >> _KEY_SHIFT & 0xFFFF


def partition_in(gid: int) -> int | None:
    """The partition that an IPoIB MGID names, which may be 0. It is None for any other MGID."""
    return key_in(gid) & PARTITION_BITS if gid >> _SIGNATURE_SHIFT & 0xFFFF in _IP_SIGNATURES else None


def with_partition(gid: int, partition: int) -> int:
    return gid & ~(0xFFFF << _KEY_SHIFT) | (partition | FULL_MEMBER) << _KEY_SHIFT


def broadcast_gid(partition: int, scope: int = LINK_LOCAL) -> int:
    """The MGID of a partition's IPoIB broadcast group."""
    return with_scope(with_partition(_BROADCAST, partition), scope)


def is_broadcast(gid: int) -> bool:
    return gid == broadcast_gid(partition_in(gid) or 0, scope_of(gid))


def broadcast_group_of(gid: int) -> int | None:
    """The broadcast group that an IPoIB group needs, and shares its settings with. It is None for other groups."""
    if partition_in(gid) is None or is_broadcast(gid):
        return None
    return with_scope(_BROADCAST | key_in(gid) << _KEY_SHIFT, scope_of(gid))


DEFAULT_BROADCAST = Group(broadcast_gid(DEFAULT_PARTITION), queue_key=IP_QUEUE_KEY)
"""The one group of a subnet that has no partitions file."""
