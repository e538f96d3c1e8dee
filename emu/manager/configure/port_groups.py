"""Programming adaptive routing (AR): each switch's ARInfo, its port groups, and the AR table that gives LIDs a group.

A LID's *static port* is its entry in the LFT. Groups are never rewritten while packets use them, since old and new ones
could mix into a loop. Before any group or static port changes, AR is turned off in every switch. The LFTs are then
updated in safe rounds, the groups are written, and AR is turned on again. A static port is a member of its group, so
the switches may stop and start in any order.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from emu.base.limits import LFT_BLOCK_ENTRIES, NO_ROUTE
from emu.fabric.tables import Tables
from emu.mad.client import Request
from emu.manager.discovery.exploration import SeenNode
from emu.wire.adaptive import ENTRY, FREE, GROUP_CAPACITY, GROUPS_PER_BLOCK, LIDS_PER_BLOCK, STATIC, ARInfo, pack_groups
from emu.wire.mad import AR_FORWARDING_TABLE, AR_GROUP_TABLE, AR_INFO, GET, SET

_BLOCK_BYTES = 64
_BLOCK = np.dtype((np.void, _BLOCK_BYTES))
_ALL_STATIC = np.array([(STATIC, 0, 0)] * LIDS_PER_BLOCK, ENTRY).tobytes()
_UNKNOWN = b"\xff" * _BLOCK_BYTES


class HeldGroups:
    """What one switch is known to hold."""

    def __init__(self, info: ARInfo, filler: bytes = _ALL_STATIC) -> None:
        self.info = info
        self.groups: dict[int, bytes] = {}
        """The group table, by block number."""
        self.entries = bytearray()
        """The AR table with its static ports zeroed, since the copy of the LFT has those."""
        self._filler = filler

    def extend_entries(self, size: int) -> bytearray:
        """Pad `entries` to this many bytes, with what is assumed of a block that was never read or written."""
        self.entries += self._filler * ((size - len(self.entries)) // _BLOCK_BYTES)
        return self.entries


class _Wanted(NamedTuple):
    info: ARInfo
    groups: list[bytes]
    entries: bytes


class GroupPlan:
    """The requests that bring switches to the port groups of `tables`.

    They keep `held`, which is by GUID, up to date.
    """

    def __init__(self, tables: Tables, held: dict[int, HeldGroups]) -> None:
        self._tables = tables
        self._held = held
        self._wanted = functools.cache(self._wanted_in)

    def is_adapting(self, switch: SeenNode) -> bool:
        return switch.guid in self._held and self._held[switch.guid].info.enabled

    def is_up_to_date(self, switch: SeenNode) -> bool:
        if (held := self._held.get(switch.guid)) is None:
            return True  # it does not answer, so nothing can be done for it
        wanted = self._wanted(switch.guid)
        has_groups = all(held.groups.get(block) == data for block, data in enumerate(wanted.groups))
        return _agrees(held.info, wanted.info) and has_groups and held.entries.startswith(wanted.entries)

    def info_requests(self, switches: Iterable[SeenNode]) -> Iterator[Request]:
        """Read the ARInfo of each switch of which nothing is known."""

        def on_info(guid: int, data: bytes) -> None:
            self._held[guid] = HeldGroups(ARInfo.unpack(data), _UNKNOWN)

        for switch in switches:
            if switch.guid not in self._held:
                yield Request(switch.path, GET, AR_INFO, 0, b"", on_info, switch.guid)

    def read_requests(self, switches: Iterable[SeenNode]) -> Iterator[Request]:
        """Read the tables of each switch that an earlier manager left adapting, as they may be just what is wanted."""
        for switch in switches:
            if self.is_adapting(switch) and not self._held[switch.guid].groups:
                yield from self.check_requests(switch, lambda guid: None)

    def check_requests(self, switch: SeenNode, on_wrong: Callable[[int], None]) -> Iterator[Request]:
        """Read back all that the routing needs, and note what the switch really holds."""
        if (held := self._held.get(switch.guid)) is None:
            return
        wanted = self._wanted(switch.guid)
        entries = held.extend_entries(len(wanted.entries))

        def on_info(_: None, data: bytes) -> None:
            held.info = ARInfo.unpack(data)
            if not _agrees(held.info, wanted.info):
                on_wrong(switch.guid)

        def on_groups(block: int, data: bytes) -> None:
            held.groups[block] = data
            if data != wanted.groups[block]:
                on_wrong(switch.guid)

        def on_entries(block: int, data: bytes) -> None:
            read = np.frombuffer(data, ENTRY).copy()
            read["static_port"] = 0
            span = slice(block * _BLOCK_BYTES, (block + 1) * _BLOCK_BYTES)
            entries[span] = read.tobytes()
            if entries[span] != wanted.entries[span]:
                on_wrong(switch.guid)

        yield Request(switch.path, GET, AR_INFO, 0, b"", on_info)
        for block in range(len(wanted.groups)):
            yield Request(switch.path, GET, AR_GROUP_TABLE, block, b"", on_groups, block)
        for block in range(len(wanted.entries) // _BLOCK_BYTES):
            yield Request(switch.path, GET, AR_FORWARDING_TABLE, block, b"", on_entries, block)

    def disable_requests(self, switches: Iterable[SeenNode]) -> Iterator[Request]:
        return (self._set_info(switch, ARInfo()) for switch in switches if self.is_adapting(switch))

    def enable_requests(self, switches: Iterable[SeenNode]) -> Iterator[Request]:
        for switch in switches:
            wanted = self._wanted(switch.guid).info
            if switch.guid in self._held and not _agrees(self._held[switch.guid].info, wanted):
                yield self._set_info(switch, wanted)

    def write_requests(self, switch: SeenNode) -> list[Request]:
        """Write the blocks of groups and of the AR table that differ. There are none if the switch is not to adapt."""
        wanted = self._wanted(switch.guid)
        if (held := self._held.get(switch.guid)) is None or not wanted.info.enabled:
            return []
        requests = []
        for block, data in enumerate(wanted.groups):
            if held.groups.get(block) != data:
                held.groups[block] = data
                requests.append(Request(switch.path, SET, AR_GROUP_TABLE, block, data))
        size = len(wanted.entries)
        before = bytes(held.extend_entries(size)[:size])
        held.entries[:size] = wanted.entries
        blocks = np.flatnonzero(np.frombuffer(before, _BLOCK) != np.frombuffer(wanted.entries, _BLOCK))
        entries = np.frombuffer(bytearray(wanted.entries), ENTRY)
        entries["static_port"] = NO_ROUTE
        entries["static_port"][: self._tables.ports.shape[1]] = self._tables.ports[self._tables.rows[switch.guid]]
        changed = zip(blocks.tolist(), entries.view(_BLOCK).take(blocks).tolist(), strict=True)
        return requests + [Request(switch.path, SET, AR_FORWARDING_TABLE, block, data) for block, data in changed]

    def whole_table_requests(self, switch: SeenNode) -> list[Request]:
        """Like `write_requests`, but with every block of the AR table, which sets the whole LFT too."""
        if (held := self._held.get(switch.guid)) is not None:
            held.entries[:] = _UNKNOWN * (len(self._wanted(switch.guid).entries) // _BLOCK_BYTES)
        return self.write_requests(switch)

    def _set_info(self, switch: SeenNode, info: ARInfo) -> Request:
        self._held[switch.guid].info = info
        return Request(switch.path, SET, AR_INFO, 0, info.pack())

    def _wanted_in(self, guid: int) -> _Wanted:
        """What a switch is to hold.

        Its groups are numbered in the order of the lowest LID that uses each. So a group that loses a port keeps its
        number, and only its block of the group table changes.
        """
        groups = self._tables.groups
        if groups is None or guid not in groups.sl_masks:
            return _Wanted(ARInfo(), [], b"")
        by_lid = groups.numbers[self._tables.rows[guid]]
        in_use = list(dict.fromkeys(by_lid[by_lid > 0].tolist()))[:GROUP_CAPACITY]
        entry_of = np.zeros(len(groups.members), ENTRY)
        entry_of["state"] = STATIC
        entry_of["state"][in_use] = FREE
        entry_of["group"][in_use] = np.arange(len(in_use))
        entries = entry_of.view("u4").take(np.pad(by_lid, (0, -len(by_lid) % LFT_BLOCK_ENTRIES)))
        in_blocks = (in_use[start : start + GROUPS_PER_BLOCK] for start in range(0, len(in_use), GROUPS_PER_BLOCK))
        blocks = [pack_groups(groups.members[number] for number in block) for block in in_blocks]
        return _Wanted(ARInfo(True, groups.sl_masks[guid]), blocks, entries.tobytes())


def _agrees(held: ARInfo, wanted: ARInfo) -> bool:
    return held.enabled == wanted.enabled and (held.sl_mask == wanted.sl_mask or not held.enabled)
