"""Making the switches hold a routing's port groups, which are never rewritten while packets use them.

Old and new groups could mix into a loop. So before any group or static port changes, every switch is told to keep to
its static ports. Those are then updated in safe rounds, the groups are written, and the switches adapt again. A static
port is a member of its group, so it does not matter in which order the switches stop and start.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from emu.base.limits import LFT_BLOCK_ENTRIES, NO_ROUTE
from emu.fabric.tables import Tables
from emu.mad.requests import Request
from emu.manager.discovery.survey import SeenNode
from emu.wire.adaptive import ENTRY, FREE, GROUP_CAPACITY, GROUPS_PER_BLOCK, LIDS_PER_BLOCK, STATIC, ARInfo, pack_groups
from emu.wire.mad import AR_FORWARDING_TABLE, AR_GROUP_TABLE, AR_INFO, GET, SET

_BLOCK = np.dtype("V64")
_ALL_STATIC = np.array([(STATIC, 0, 0)] * LIDS_PER_BLOCK, ENTRY).tobytes()
_NOT_READ = b"\xff" * 64


class HeldGroups:
    """What one switch is known to hold. Its entries are kept without their static ports, which are the LFT's."""

    def __init__(self, info: ARInfo, unlisted: bytes = _ALL_STATIC) -> None:
        self.info = info
        self.unlisted = unlisted
        """What stands for each block beyond `entries`."""
        self.entries = bytearray()
        self.groups: dict[int, bytes] = {}

    def entry_blocks(self, count: int) -> bytearray:
        self.entries += self.unlisted * (count - len(self.entries) // 64)
        return self.entries


class _Wanted(NamedTuple):
    info: ARInfo
    groups: list[bytes]
    entries: bytes


class GroupPlan:
    """The requests that bring switches to the groups of `tables`. `held` is by GUID, and is kept up to date."""

    def __init__(self, tables: Tables, held: dict[int, HeldGroups]) -> None:
        self._tables = tables
        self._held = held
        self._wanted = functools.cache(self._work_out)

    def info_requests(self, switch: SeenNode) -> Iterator[Request]:
        """For a switch of which nothing is known."""

        def on_info(guid: int, data: bytes) -> None:
            self._held[guid] = HeldGroups(ARInfo.unpack(data), _NOT_READ)

        if switch.guid not in self._held:
            yield Request(switch.path, GET, AR_INFO, 0, b"", on_info, switch.guid)

    def checking_requests(self, switch: SeenNode, on_wrong: Callable[[int], None]) -> Iterator[Request]:
        """Read all that the routing needs, and note what the switch really holds."""
        if (held := self._held.get(switch.guid)) is None:
            return
        wanted = self._wanted(switch.guid)
        entries = held.entry_blocks(len(wanted.entries) // 64)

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
            entries[64 * block : 64 * block + 64] = read.tobytes()
            if not wanted.entries.startswith(read.tobytes(), 64 * block):
                on_wrong(switch.guid)

        yield Request(switch.path, GET, AR_INFO, 0, b"", on_info)
        for block in range(len(wanted.groups)):
            yield Request(switch.path, GET, AR_GROUP_TABLE, block, b"", on_groups, block)
        for block in range(len(wanted.entries) // 64):
            yield Request(switch.path, GET, AR_FORWARDING_TABLE, block, b"", on_entries, block)

    def is_adapting(self, guid: int) -> bool:
        return guid in self._held and self._held[guid].info.enabled

    def reading_requests(self, switch: SeenNode) -> Iterator[Request]:
        """For a switch that an earlier manager may have left with just what is wanted."""
        if self.is_adapting(switch.guid) and not self._held[switch.guid].groups:
            yield from self.checking_requests(switch, lambda guid: None)

    def is_held(self, guid: int) -> bool:
        held, wanted = self._held.get(guid), self._wanted(guid)
        if held is None:
            return True  # it does not answer, so nothing can be done for it
        has_groups = all(held.groups.get(block) == data for block, data in enumerate(wanted.groups))
        return _agrees(held.info, wanted.info) and has_groups and held.entries.startswith(wanted.entries)

    def pause_requests(self, switch: SeenNode) -> Iterator[Request]:
        if self.is_adapting(switch.guid):
            yield self._set_info(switch, ARInfo())

    def whole_table_requests(self, switch: SeenNode) -> list[Request]:
        """Every block of the adaptive table, which sets the whole LFT too. None for a switch that is not to adapt."""
        if (held := self._held.get(switch.guid)) is not None:
            held.entries[:] = _NOT_READ * (len(self._wanted(switch.guid).entries) // 64)
        return self.write_requests(switch)

    def write_requests(self, switch: SeenNode) -> list[Request]:
        wanted = self._wanted(switch.guid)
        if (held := self._held.get(switch.guid)) is None or not wanted.info.enabled:
            return []
        requests = []
        for block, data in enumerate(wanted.groups):
            if held.groups.get(block) != data:
                held.groups[block] = data
                requests.append(Request(switch.path, SET, AR_GROUP_TABLE, block, data))
        size = len(wanted.entries)
        before = bytes(held.entry_blocks(size // 64)[:size])
        held.entries[:size] = wanted.entries
        blocks = np.flatnonzero(np.frombuffer(before, _BLOCK) != np.frombuffer(wanted.entries, _BLOCK))
        entries = np.frombuffer(bytearray(wanted.entries), ENTRY)
        entries["static_port"] = NO_ROUTE
        entries["static_port"][: self._tables.ports.shape[1]] = self._tables.ports[self._tables.rows[switch.guid]]
        changed = zip(blocks.tolist(), entries.view(_BLOCK).take(blocks).tolist(), strict=True)
        return requests + [Request(switch.path, SET, AR_FORWARDING_TABLE, block, data) for block, data in changed]

    def start_requests(self, switch: SeenNode) -> Iterator[Request]:
        wanted = self._wanted(switch.guid).info
        if switch.guid in self._held and not _agrees(self._held[switch.guid].info, wanted):
            yield self._set_info(switch, wanted)

    def _set_info(self, switch: SeenNode, info: ARInfo) -> Request:
        self._held[switch.guid].info = info
        return Request(switch.path, SET, AR_INFO, 0, info.pack())

    def _work_out(self, guid: int) -> _Wanted:
        """A switch's groups are numbered by their lowest LIDs. Losing a member then changes only the group's block."""
        groups = self._tables.groups
        if groups is None or guid not in groups.sl_masks:
            return _Wanted(ARInfo(), [], b"")
        places = groups.numbers[self._tables.rows[guid]]
        in_use = list(dict.fromkeys(places[places > 0].tolist()))[:GROUP_CAPACITY]
        entry_of = np.zeros(len(groups.members), ENTRY)
        entry_of["state"] = STATIC
        entry_of["state"][in_use] = FREE
        entry_of["group"][in_use] = np.arange(len(in_use))
        entries = entry_of.view("u4").take(np.pad(places, (0, -len(places) % LFT_BLOCK_ENTRIES)))
        pairs = (in_use[start : start + GROUPS_PER_BLOCK] for start in range(0, len(in_use), GROUPS_PER_BLOCK))
        blocks = [pack_groups(groups.members[place] for place in pair) for pair in pairs]
        return _Wanted(ARInfo(True, groups.sl_masks[guid]), blocks, entries.tobytes())


def _agrees(held: ARInfo, wanted: ARInfo) -> bool:
    return held.enabled == wanted.enabled and (held.sl_mask == wanted.sl_mask or not held.enabled)
