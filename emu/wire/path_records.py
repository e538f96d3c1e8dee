"""PathRecord: what a query asks for, and the record that answers it.

A record has three limits: the MTU, the rate and the packet lifetime. Each is one byte, with a code in its low six bits
and a selector above them. The selector says whether a query asks for more than the code's value, for less, for exactly
that value, or for the best available. Multicast records state their limits in the same way.
"""

import functools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from emu.base.limits import DEFAULT_PKEY
from emu.wire.port_info import DEFAULT_GID_PREFIX, MTU_4096, NEIGHBOUR_MTU, active_rate

_RECORD = struct.Struct(">8xQQQQHH5xBHHBBB7x")
"""DGID and SGID in two halves each, DLID, SLID, Reversible, P_Key, SL, and the three limits."""

_PREFIXES_AT = (8, 24)  # of the DGID and the SGID
_LINK_LOCAL_BITS = 0xFFC0 << 48

# The bits of a query's component mask.
_BY_DGID = 1 << 2
_BY_SGID = 1 << 3
_BY_DLID = 1 << 4
_BY_SLID = 1 << 5
_BY_REVERSIBLE = 1 << 11
_BY_PKEY = 1 << 13
_BY_SL = 1 << 15
_BY_LIMITS = (3 << 16, 3 << 18, 3 << 20)  # a bit for the selector and a bit for the code

_ABOVE, _BELOW, _EXACTLY, _BEST = range(0, 0x100, 0x40)
VALUE_BITS = 0x3F
_REVERSIBLE = 0x80
_PACKET_LIFE = 18  # 4.096 us times 2 to this power, so about a second
_NOBODY = -1  # replaces an address of 0 that a query selects by: it must match no port, but 0 would be a wildcard

# The codes that the specification gives to rates, by data rate in Mbit/s.
_RATE_CODES = (
    (2_000, 2), (4_000, 5), (8_000, 3), (13_636, 11), (16_000, 6), (24_000, 4), (25_000, 15), (27_272, 19),
    (32_000, 7), (48_000, 8), (50_000, 20), (54_544, 12), (64_000, 9), (96_000, 10), (100_000, 16), (109_088, 13),
    (163_632, 14), (200_000, 17), (300_000, 18), (400_000, 21), (600_000, 22), (800_000, 23), (1_200_000, 24),
)  # fmt: skip
_RATE_NAMES_GBPS = dict(enumerate(
    (2.5, 10, 30, 5, 20, 40, 60, 80, 120, 14, 56, 112, 168, 25, 100, 200, 300, 28, 50, 400, 600, 800, 1200), start=2
))  # fmt: skip
"""The nominal rate of each code. Up to QDR that is the signalling rate, which is a quarter above the data rate."""
_RISING_RATES = [code for _, code in _RATE_CODES]
_RISING_CODES = (range(1, MTU_4096 + 1), _RISING_RATES, range(VALUE_BITS + 1))
"""The codes of each limit, from the lowest value to the highest."""


class Capacity(NamedTuple):
    """The MTU and the rate of a port or of a multicast group, as the specification's codes."""

    mtu: int
    rate: int

    @classmethod
    def of_port(cls, port_info: bytes) -> "Capacity":
        width, speed = active_rate(port_info)
        return cls(min(max(NEIGHBOUR_MTU.read(port_info), 1), MTU_4096), _rate_code(width * speed))

    @property
    def mtu_bytes(self) -> int:
        return 128 << min(self.mtu, MTU_4096)

    @property
    def rate_gbps(self) -> float:
        return _RATE_NAMES_GBPS.get(self.rate, 0)

    def is_slower_than(self, rate: int) -> bool:
        return rate in _RISING_RATES and _RISING_RATES.index(self.rate) < _RISING_RATES.index(rate)

    def carries(self, mtu: int, rate: int) -> bool:
        return self.mtu >= mtu and not self.is_slower_than(rate)


@attrs.define
class PathRecord:
    """A path between two ports. In a query, 0 leaves a field open."""

    source_guid: int = 0
    destination_guid: int = 0
    source_lid: int = 0
    destination_lid: int = 0
    service_level: int = 0
    partition_key: int = DEFAULT_PKEY
    """The P_Key as the source holds it, so without its top bit if the source is a limited member."""
    mtu: int = MTU_4096
    """The code of the largest packet: 1 is 256 bytes, and 5 is 4,096."""


class PathSelection(NamedTuple):
    """What a query selects by. A field that the component mask leaves out has a value that matches every path."""

    ends: PathRecord
    partition_key: int | None = None
    service_level: int | None = None
    reversible: bool = False
    limits: Sequence[int] = (_BEST,) * 3


_ANY_PATH = PathSelection(PathRecord())


def pack_query(wanted: PathRecord) -> tuple[int, bytes]:
    """Return the component mask and the record of a query."""
    bits = (_BY_SGID, _BY_DGID, _BY_SLID, _BY_DLID)
    values = (wanted.source_guid, wanted.destination_guid, wanted.source_lid, wanted.destination_lid)
    return sum(bit for bit, value in zip(bits, values, strict=True) if value), _pack(wanted, 0, (0, 0, 0))


def read_selection(mask: int, record: bytes) -> PathSelection:
    _, to_guid, _, from_guid, to_lid, from_lid, reversible, key, level, *limits = _RECORD.unpack_from(record)
    ends = PathRecord(
        (from_guid or _NOBODY) if mask & _BY_SGID else 0,
        (to_guid or _NOBODY) if mask & _BY_DGID else 0,
        (from_lid or _NOBODY) if mask & _BY_SLID else 0,
        (to_lid or _NOBODY) if mask & _BY_DLID else 0,
    )
    if mask < _BY_REVERSIBLE:  # the usual query, which selects by addresses only
        return PathSelection(ends)
    return PathSelection(
        ends,
        key if mask & _BY_PKEY else None,
        level & 0xF if mask & _BY_SL else None,
        bool(mask & _BY_REVERSIBLE and reversible & _REVERSIBLE),
        [limit if mask & bits == bits else _BEST for limit, bits in zip(limits, _BY_LIMITS, strict=True)],
    )


def pack_path(path: PathRecord, rate_mbps: int, reversible: bool, selection: PathSelection = _ANY_PATH) -> bytes | None:
    """Pack a path, with its limits lowered as the query asks. Return None if the path cannot meet them."""
    limits = [path.mtu, _rate_code(rate_mbps), 0 if path.source_lid == path.destination_lid else _PACKET_LIFE]
    for at, asked in enumerate(selection.limits):
        if asked < _BEST:
            if (granted := _granted(asked, limits[at], _RISING_CODES[at])) is None:
                return None
            limits[at] = granted
    return _pack(path, _REVERSIBLE * reversible, [_EXACTLY | limit for limit in limits])


def read_path(record: bytes) -> PathRecord:
    _, to_guid, _, from_guid, to_lid, from_lid, _, key, level, mtu, *_ = _RECORD.unpack_from(record)
    return PathRecord(
        from_guid, to_guid, from_lid, to_lid, level & 0xF, key or DEFAULT_PKEY, mtu & VALUE_BITS or MTU_4096
    )


def with_path(record: bytes, path: PathRecord) -> bytes:
    """Write a path into a record. The fields that a `PathRecord` lacks stay as they are."""
    to_prefix, _, from_prefix, _, _, _, reversible, _, _, *limits = _RECORD.unpack_from(record)
    gids = (to_prefix, path.destination_guid, from_prefix, path.source_guid)
    fields = (*gids, path.destination_lid, path.source_lid, reversible, path.partition_key, path.service_level)
    if limits[0] or path.mtu != MTU_4096:  # a query that names no MTU still names none
        limits[0] = _EXACTLY | path.mtu
    return _RECORD.pack(*fields, *limits) + record[_RECORD.size :]


def exactly(mtu: int, rate: int) -> tuple[int, int, int]:
    """Return the three limits of a record that has this MTU, this rate and the usual packet lifetime."""
    return _EXACTLY | mtu, _EXACTLY | rate, _EXACTLY | _PACKET_LIFE


def with_subnet_prefix(record: bytes, prefix: int) -> bytes:
    """Write the prefix into both GIDs of a record."""
    if prefix == DEFAULT_GID_PREFIX:
        return record
    changed = bytearray(record)
    for at in _PREFIXES_AT:
        changed[at : at + 8] = prefix.to_bytes(8)
    return bytes(changed)


def names_other_subnet(mask: int, record: bytes, prefix: int) -> bool:
    """Tell whether a query selects by a GID that is neither link-local nor of this subnet."""
    places = zip((_BY_DGID, _BY_SGID), _PREFIXES_AT, strict=True)
    named = (int.from_bytes(record[at : at + 8]) for bit, at in places if mask & bit)
    return any(each != prefix and each & _LINK_LOCAL_BITS != DEFAULT_GID_PREFIX for each in named)


def are_known_codes(asked: Sequence[int | None]) -> bool:
    """Tell whether the MTU and the rate in `asked` have known codes. Each has its selector, or is None if omitted."""
    return all(
        selection is None or selection & VALUE_BITS in codes
        for selection, codes in zip(asked, _RISING_CODES, strict=False)
    )


def granted_capacity(most: Capacity, asked: Sequence[int | None]) -> Capacity | None:
    """Return the highest capacity up to `most` that fits the MTU and the rate that are asked for, if any does."""
    mtu, rate = (
        code if selection is None or selection >= _BEST else _granted(selection, code, rising)
        for selection, code, rising in zip(asked, most, _RISING_CODES, strict=False)
    )
    return None if mtu is None or rate is None else Capacity(mtu, rate)


def satisfies(own: Capacity, asked: Sequence[int | None]) -> bool:
    """Tell whether a multicast group fits what is asked for. Unlike a path's, its limits cannot be lowered."""
    return granted_capacity(own, asked) == own


@functools.cache
def _rate_code(rate_mbps: int) -> int:
    return next((code for mbps, code in reversed(_RATE_CODES) if mbps <= rate_mbps), _RATE_CODES[0][1])


def _granted(asked: int, own: int, rising: Sequence[int]) -> int | None:
    """Return the highest code up to `own` that the limit `asked` allows, or None if there is none."""
    selector = asked & ~VALUE_BITS
    code = asked & VALUE_BITS
    if code not in rising:
        return None
    wanted = rising.index(code)
    most = rising.index(own)
    if selector == _BELOW:
        return rising[min(most, wanted - 1)] if wanted else None
    if selector == _ABOVE:
        return own if most > wanted else None
    return code if most >= wanted else None


def _pack(path: PathRecord, reversible: int, limits: Sequence[int]) -> bytes:
    gids = (DEFAULT_GID_PREFIX, path.destination_guid, DEFAULT_GID_PREFIX, path.source_guid)
    lids = path.destination_lid, path.source_lid
    return _RECORD.pack(*gids, *lids, reversible, path.partition_key, path.service_level, *limits)
