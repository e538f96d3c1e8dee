"""The requests that make the switches hold a routing, sending only what they do not hold already."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from emu.base.enums import PortState
from emu.base.limits import LFT_BLOCK_ENTRIES, MAX_UNICAST_LID, NO_ROUTE
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.mad.requests import Request
from emu.manager.configure import lane_maps
from emu.manager.configure.port_groups import GroupPlan, HeldGroups
from emu.manager.discovery.exploration import Discovery
from emu.manager.discovery.survey import SeenNode
from emu.wire import mad, port_info
from emu.wire.adaptive import ARInfo
from emu.wire.attributes import ALL_INPUT_PORTS, ALL_OUTPUT_PORTS, SwitchInfo
from emu.wire.mad import GET, LINEAR_FORWARDING_TABLE, SET

_BLOCK = np.dtype((np.void, LFT_BLOCK_ENTRIES))
_NO_ROUTES = bytes([NO_ROUTE])


class _Held:
    def __init__(self, top: int, entries: bytearray) -> None:
        self.top = top
        self.entries = entries
        """Whole blocks, up to the one that holds `top`."""


class Programmer:
    """Knows what each switch holds. What it has forgotten, it reads back before it writes."""

    def __init__(self) -> None:
        self._held: dict[int, _Held] = {}
        self._lanes_set: dict[int, bytes] = {}
        self.other_blocks: dict[int, dict[tuple[int, int, int], bytes]] = {}
        """By GUID, what is known of the P_Key and multicast tables."""
        self.port_groups: dict[int, HeldGroups] = {}

    def forget(self, guids: Iterable[int] | None = None) -> None:
        """Of these nodes, or of all."""
        for guid in [*self._held, *self._lanes_set, *self.other_blocks, *self.port_groups] if guids is None else guids:
            self._held.pop(guid, None)
            self._lanes_set.pop(guid, None)
            self.other_blocks.pop(guid, None)
            self.port_groups.pop(guid, None)

    def expected_top(self, guid: int) -> int | None:
        return self._held[guid].top if guid in self._held else None

    @property
    def holds_routes(self) -> bool:
        """Whether any switch is known to."""
        return any(held.top for held in self._held.values())

    def read_requests(self, view: Fabric, discovery: Discovery) -> Iterator[Request]:
        """For the switches that are new, have restarted, or were set by someone else."""
        self.forget([guid for guid in chain(self._held, self._lanes_set, self.other_blocks) if guid not in view.nodes])
        for switch in view.switches:
            seen = discovery.nodes[switch.guid]
            top = min(_switch_info(seen).linear_top, MAX_UNICAST_LID)
            if self.expected_top(switch.guid) == top and top:
                continue
            self.forget([switch.guid])
            if not top:  # no manager has been here since it was powered on
                self.port_groups[switch.guid] = HeldGroups(ARInfo())
            blocks = top // LFT_BLOCK_ENTRIES + 1 if top else 0
            held = self._held[switch.guid] = _Held(top, bytearray(_NO_ROUTES * (blocks * LFT_BLOCK_ENTRIES)))
            for block in range(blocks):
                yield Request(seen.path, GET, LINEAR_FORWARDING_TABLE, block, b"", _store_block, (held, block))

    def held_tables(self, view: Fabric) -> Tables | None:
        """None unless every switch of the view holds a table."""
        if not view.switches or not all(self.expected_top(switch.guid) for switch in view.switches):
            return None
        tables = Tables.empty(view)
        tables.ports = self.held_entries(tables)
        return tables

    def held_entries(self, like: Tables) -> ByteArray:
        """Shaped like these tables, with no route where nothing is known."""
        ports = np.full(like.ports.shape, NO_ROUTE, np.uint8)
        for guid, row in like.rows.items():
            if (held := self._held.get(guid)) and held.top:
                count = min(held.top + 1, like.ports.shape[1])
                ports[row, :count] = np.frombuffer(held.entries, np.uint8, count)
        return ports

    def write_requests(
        self, view: Fabric, discovery: Discovery, tables: Tables, tops: bool = True, groups: GroupPlan | None = None
    ) -> Iterator[Request]:
        """One node at a time. Call `forget` for a node whose request then fails.

        With `groups`, a switch that is to adapt gets its static ports along with its groups, which saves a fifth.
        """
        return chain.from_iterable(self._requests_by_node(view, discovery, tables, tops, groups))

    def top_requests(self, discovery: Discovery, tables: Tables) -> Iterator[Request]:
        """Those that `write_requests` has left out, for the switches that have taken their blocks."""
        switches = [discovery.nodes[guid] for guid in tables.rows if guid in self._held]
        return chain.from_iterable(_top_requests(switch, tables.ports.shape[1] - 1) for switch in switches)

    def checking_requests(self, node: SeenNode, tables: Tables, on_wrong: Callable[[int], None]) -> Iterator[Request]:
        """Read a node's LFT, and note what it really holds. Its lane maps take far fewer SMPs to write than to read."""

        def on_block(asked: tuple[_Held, int], data: bytes) -> None:
            if not asked[0].entries.startswith(data, asked[1] * LFT_BLOCK_ENTRIES):
                _store_block(asked, data)
                on_wrong(node.guid)

        def on_lanes(written: bytes, data: bytes) -> None:
            if data != written:
                on_wrong(node.guid)

        if not node.is_switch:
            yield from (lane_maps.host_request(node, port, tables) for port in sorted(node.infos))
        elif held := self._held.get(node.guid):
            for block in range(len(held.entries) // LFT_BLOCK_ENTRIES):
                yield Request(node.path, GET, LINEAR_FORWARDING_TABLE, block, b"", on_block, (held, block))
            yield from GroupPlan(tables, self.port_groups).checking_requests(node, on_wrong)
            *_, last = writes = list(lane_maps.switch_requests(node, tables.sl_to_vl.get(node.guid)))
            yield from writes
            if tables.service_levels is not None:  # one read shows a switch that ignores the writes
                pair = last.modifier & ~(ALL_INPUT_PORTS | ALL_OUTPUT_PORTS)
                yield Request(node.path, GET, mad.SL_TO_VL_TABLE, pair, b"", on_lanes, last.data)

    def _requests_by_node(
        self, view: Fabric, discovery: Discovery, tables: Tables, tops: bool, groups: GroupPlan | None
    ) -> Iterator[Iterable[Request]]:
        for guid in view.nodes:
            seen = discovery.nodes[guid]
            if seen.is_switch or tables.service_levels is not None:  # a host starts with SL 0 on lane 0
                yield self._lane_requests(seen, tables)
            if guid in tables.rows:
                entries = tables.ports[tables.rows[guid]].tobytes()
                blocks = self._block_requests(seen, entries)
                yield (groups and groups.whole_table_requests(seen)) or blocks
                yield _top_requests(seen, len(entries) - 1) if tops else ()

    def _block_requests(self, switch: SeenNode, entries: bytes) -> list[Request]:
        wanted = bytearray(entries + _NO_ROUTES * (-len(entries) % LFT_BLOCK_ENTRIES))
        held = self._held[switch.guid].entries if switch.guid in self._held else b""
        if held == wanted:
            self._held[switch.guid].top = len(entries) - 1
            return []
        self._held[switch.guid] = _Held(len(entries) - 1, wanted)
        path, blocks = switch.path, np.frombuffer(wanted, _BLOCK)
        common = min(len(held), len(wanted)) // LFT_BLOCK_ENTRIES
        numbers = np.flatnonzero(np.frombuffer(held, _BLOCK, common) != blocks[:common]).tolist() if common else []
        numbers += range(common, len(blocks))
        changed = zip(numbers, blocks.take(numbers).tolist(), strict=True)
        return [Request(path, SET, LINEAR_FORWARDING_TABLE, number, block) for number, block in changed]

    def _lane_requests(self, node: SeenNode, tables: Tables) -> Iterator[Request]:
        given = tables.sl_to_vl.get(node.guid)
        signature = b"" if given is None else given.tobytes()
        if tables.sl_to_vl and not node.is_switch:
            signature = b"".join(lane_maps.host_lanes(node, port, tables) for port in sorted(node.infos))
        known = self._lanes_set.get(node.guid) == signature
        self._lanes_set[node.guid] = signature
        if not node.is_switch:
            for port, info in sorted(node.infos.items()):
                if not known or port_info.state_of(info) < PortState.ACTIVE:
                    yield lane_maps.host_request(node, port, tables)
        elif not known:
            yield from lane_maps.switch_requests(node, given)


def _top_requests(switch: SeenNode, top: int) -> Iterator[Request]:
    info = _switch_info(switch)
    if info.linear_top != top:
        info.linear_top, info.port_state_change = top, False  # true would clear the bit
        yield Request(switch.path, SET, mad.SWITCH_INFO, 0, info.pack())


def _switch_info(switch: SeenNode) -> SwitchInfo:
    assert switch.switch_info is not None
    return switch.switch_info


def _store_block(asked: tuple[_Held, int], data: bytes) -> None:
    held, block = asked
    held.entries[block * LFT_BLOCK_ENTRIES : (block + 1) * LFT_BLOCK_ENTRIES] = data
