"""Programming the devices' tables: LFTs, SL-to-VL tables, and the blocks of P_Key tables and multicast tables (MFTs).

The programmer keeps a copy of what each node holds, and sends only the blocks that differ. The copy is updated as each
request is made, before it is answered. So the sender must call `forget` for each node whose request fails.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from emu.base.enums import PortState
from emu.base.limits import LFT_BLOCK_ENTRIES, MAX_MULTICAST_GROUPS, MAX_UNICAST_LID, NO_ROUTE, SERVICE_LEVELS
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables, lanes_from_host
from emu.mad.client import Request
from emu.manager.configure.port_groups import GroupPlan, HeldGroups
from emu.manager.discovery.exploration import Discovery, SeenNode
from emu.wire import port_info
from emu.wire.adaptive import ARInfo
from emu.wire.attributes import ALL_INPUT_PORTS, ALL_OUTPUT_PORTS, SwitchInfo, pack_sl_to_vl, unpack_sl_to_vl
from emu.wire.mad import GET, LINEAR_FORWARDING_TABLE, MULTICAST_FORWARDING_TABLE, SET, SL_TO_VL_TABLE, SWITCH_INFO

OnWrong: TypeAlias = Callable[[int], None]
"""Takes the GUID of a node that does not hold what it should."""

_LFT_BLOCK = np.dtype((np.void, LFT_BLOCK_ENTRIES))
_NO_ROUTES = bytes([NO_ROUTE])
_NO_PORTS = bytes(64)
_DEFAULT_SL_TO_VL = {
    vl_cap: bytes(sl % vls for sl in range(SERVICE_LEVELS)) for vl_cap, vls in port_info.DATA_LANES.items()
}


class Block(NamedTuple):
    """One block of a P_Key table or of an MFT."""

    port: int
    """The port to send to. A host answers for the port that it is asked on."""
    attribute: int
    modifier: int
    data: bytes

    @property
    def place(self) -> tuple[int, int, int]:
        return self.port, self.attribute, self.modifier


class _Lft:
    def __init__(self, top: int, entries: bytearray) -> None:
        self.top = top
        self.entries = entries
        """Whole blocks, up to the one that holds LinearFDBTop."""

    def read_requests(self, path: bytes, on_reply: Callable[[int, bytes], None]) -> Iterator[Request]:
        for number in range(len(self.entries) // LFT_BLOCK_ENTRIES):
            yield Request(path, GET, LINEAR_FORWARDING_TABLE, number, b"", on_reply, number)

    def store(self, number: int, block: bytes) -> None:
        self.entries[number * LFT_BLOCK_ENTRIES : (number + 1) * LFT_BLOCK_ENTRIES] = block


class Programmer:
    """Its dicts are keyed by node GUID."""

    def __init__(self) -> None:
        self._lfts: dict[int, _Lft] = {}
        self._sl_to_vl: dict[int, bytes] = {}
        """The SL-to-VL maps that were last written to a node, concatenated, or empty bytes for the default maps."""
        self.blocks: dict[int, dict[tuple[int, int, int], bytes]] = {}
        """What is known of the P_Key tables and the MFT, by the place of each block."""
        self.port_groups: dict[int, HeldGroups] = {}

    def forget(self, guids: Iterable[int]) -> None:
        for guid in guids:
            for known in (self._lfts, self._sl_to_vl, self.blocks, self.port_groups):
                known.pop(guid, None)

    def forget_all(self) -> None:
        self.forget([*self._lfts, *self._sl_to_vl, *self.blocks, *self.port_groups])

    # What the switches hold

    def lft_top(self, guid: int) -> int | None:
        return self._lfts[guid].top if guid in self._lfts else None

    @property
    def knows_of_routes(self) -> bool:
        """Whether any switch is known to hold routes, which packets may be using."""
        return any(lft.top for lft in self._lfts.values())

    def held_tables(self, view: Fabric) -> Tables | None:
        """Return None unless every switch of the view holds an LFT."""
        if not view.switches or not all(self.lft_top(switch.guid) for switch in view.switches):
            return None
        tables = Tables.empty(view)
        tables.ports = self.held_ports(tables)
        return tables

    def held_ports(self, like: Tables) -> ByteArray:
        """The LFTs in the shape of `like.ports`, with no route where nothing is known."""
        ports = np.full(like.ports.shape, NO_ROUTE, np.uint8)
        for guid, row in like.rows.items():
            if (lft := self._lfts.get(guid)) and lft.top:
                count = min(lft.top + 1, like.ports.shape[1])
                ports[row, :count] = np.frombuffer(lft.entries, np.uint8, count)
        return ports

    def read_requests(self, view: Fabric, discovery: Discovery) -> Iterator[Request]:
        """Read the LFT of each switch that is new or forgotten, or whose LinearFDBTop is not the one that was set."""
        self.forget([guid for guid in chain(self._lfts, self._sl_to_vl, self.blocks) if guid not in view.nodes])
        for switch in view.switches:
            seen = discovery.nodes[switch.guid]
            top = min(_switch_info(seen).linear_top, MAX_UNICAST_LID)
            if top and self.lft_top(switch.guid) == top:
                continue
            self.forget([switch.guid])
            if not top:  # no manager has been here since it was powered on
                self.port_groups[switch.guid] = HeldGroups(ARInfo())
            block_count = top // LFT_BLOCK_ENTRIES + 1 if top else 0
            lft = self._lfts[switch.guid] = _Lft(top, bytearray(_NO_ROUTES * (block_count * LFT_BLOCK_ENTRIES)))
            yield from lft.read_requests(seen.path, lft.store)

    # Unicast

    def write_requests(
        self, view: Fabric, discovery: Discovery, tables: Tables, *, tops: bool = True, groups: GroupPlan | None = None
    ) -> Iterator[Request]:
        """Write each node's SL-to-VL tables, then its LFT and, with `tops`, its LinearFDBTop.

        With `groups`, a switch that is to adapt gets its LFT through its AR table, which holds the static ports too.
        That saves a fifth of the SMPs.
        """

        def in_parts() -> Iterator[Iterable[Request]]:
            for guid in view.nodes:
                seen = discovery.nodes[guid]
                if seen.is_switch or tables.service_levels is not None:  # a host starts with SL 0 on VL 0
                    yield self._sl_to_vl_requests(seen, tables)
                if guid in tables.rows:
                    lft_requests = self._lft_requests(seen, tables.ports[tables.rows[guid]].tobytes())
                    yield (groups and groups.whole_table_requests(seen)) or lft_requests
                    if tops:
                        yield _top_requests(seen, tables)

        return chain.from_iterable(in_parts())

    def top_requests(self, discovery: Discovery, tables: Tables) -> Iterator[Request]:
        """Set the LinearFDBTop of the switches that have taken their blocks."""
        switches = [discovery.nodes[guid] for guid in tables.rows if guid in self._lfts]
        return chain.from_iterable(_top_requests(switch, tables) for switch in switches)

    def check_routes(self, node: SeenNode, tables: Tables, on_wrong: OnWrong) -> Iterator[Request]:
        """Read back a node's LFT and port groups. SL-to-VL tables are written again, which takes far fewer SMPs."""
        if not node.is_switch:
            yield from (_host_sl_to_vl_request(node, port, tables) for port in sorted(node.port_infos))
            return
        if (lft := self._lfts.get(node.guid)) is None:
            return

        def on_block(number: int, data: bytes) -> None:
            if not lft.entries.startswith(data, number * LFT_BLOCK_ENTRIES):
                lft.store(number, data)
                on_wrong(node.guid)

        def on_map(written: bytes, data: bytes) -> None:
            if data != written:
                on_wrong(node.guid)

        yield from lft.read_requests(node.path, on_block)
        yield from GroupPlan(tables, self.port_groups).check_requests(node, on_wrong)
        writes = list(_switch_sl_to_vl_requests(node, tables.sl_to_vl.get(node.guid)))
        yield from writes
        if tables.service_levels is not None:  # one read shows up a switch that ignores the writes
            port_pair = writes[-1].modifier & ~(ALL_INPUT_PORTS | ALL_OUTPUT_PORTS)
            yield Request(node.path, GET, SL_TO_VL_TABLE, port_pair, b"", on_map, writes[-1].data)

    def _lft_requests(self, switch: SeenNode, entries: bytes) -> list[Request]:
        wanted = bytearray(entries + _NO_ROUTES * (-len(entries) % LFT_BLOCK_ENTRIES))
        held = self._lfts[switch.guid].entries if switch.guid in self._lfts else b""
        self._lfts[switch.guid] = _Lft(len(entries) - 1, wanted)
        if held == wanted:
            return []
        blocks = np.frombuffer(wanted, _LFT_BLOCK)
        common = min(len(held), len(wanted)) // LFT_BLOCK_ENTRIES
        numbers = np.flatnonzero(np.frombuffer(held, _LFT_BLOCK, common) != blocks[:common]).tolist() if common else []
        numbers += range(common, len(blocks))
        changed = zip(numbers, blocks.take(numbers).tolist(), strict=True)
        path = switch.path
        return [Request(path, SET, LINEAR_FORWARDING_TABLE, number, block) for number, block in changed]

    def _sl_to_vl_requests(self, node: SeenNode, tables: Tables) -> Iterator[Request]:
        maps = tables.sl_to_vl.get(node.guid)
        joined = b"" if maps is None else maps.tobytes()
        if tables.sl_to_vl and not node.is_switch:
            joined = b"".join(_host_sl_to_vl(node, port, tables) for port in sorted(node.port_infos))
        is_held = self._sl_to_vl.get(node.guid) == joined
        self._sl_to_vl[node.guid] = joined
        if not node.is_switch:
            for port, info in sorted(node.port_infos.items()):
                if not is_held or port_info.state_of(info) < PortState.ACTIVE:
                    yield _host_sl_to_vl_request(node, port, tables)
        elif not is_held:
            yield from _switch_sl_to_vl_requests(node, maps)

    # P_Key tables and MFTs

    def block_requests(self, node: SeenNode, wanted: Iterable[Block], *, is_default: bool) -> Iterator[Request]:
        """Write the blocks that the node is not known to hold.

        If `wanted` is just what a node holds at power-on (`is_default`), write only the blocks that are known to be
        wrong.
        """
        held = self.blocks.setdefault(node.guid, {})
        for block in list(wanted):
            if held.get(block.place, block.data if is_default else None) != block.data:
                held[block.place] = block.data
                yield Request(node.path_to(block.port), SET, block.attribute, block.modifier, block.data)

    def check_blocks(self, node: SeenNode, wanted: Iterable[Block], on_wrong: OnWrong) -> Iterator[Request]:
        held = self.blocks.setdefault(node.guid, {})

        def on_reply(block: Block, data: bytes) -> None:
            if data != block.data:
                held[block.place] = data
                on_wrong(node.guid)

        for block in wanted:
            yield Request(node.path_to(block.port), GET, block.attribute, block.modifier, b"", on_reply, block)

    def mft_blocks(
        self, switch: SeenNode, mfts: Mapping[int, Mapping[int, bytearray]], *, with_unused: bool
    ) -> Iterator[Block]:
        """The blocks that a switch's MFT is to hold. `mfts` has those with entries, by GUID and then by modifier.

        Blocks without entries are left out unless `with_unused`, except for any that was ever written, and for the
        first block, which an earlier manager is likeliest to have used.
        """
        from emu.wire import multicast  # noqa: PLC0415 - importing it takes 2 ms

        in_use = mfts.get(switch.guid, {})
        held = self.blocks.get(switch.guid, {})
        capacity = min(_switch_info(switch).multicast_capacity, MAX_MULTICAST_GROUPS)
        first_ports = multicast.first_ports(switch.node_info.port_count)
        for number in range(-(-capacity // multicast.GROUPS_PER_BLOCK)):
            modifiers = [multicast.masks_modifier(first_port, number) for first_port in first_ports]
            is_needed = with_unused or not number or not in_use.keys().isdisjoint(modifiers)
            for modifier in modifiers:
                if is_needed or (0, MULTICAST_FORWARDING_TABLE, modifier) in held:
                    yield Block(0, MULTICAST_FORWARDING_TABLE, modifier, bytes(in_use.get(modifier, _NO_PORTS)))


def _switch_info(switch: SeenNode) -> SwitchInfo:
    assert switch.switch_info is not None
    return switch.switch_info


def _top_requests(switch: SeenNode, tables: Tables) -> Iterator[Request]:
    info = _switch_info(switch)
    top = tables.ports.shape[1] - 1
    if info.linear_top != top:
        info.linear_top = top
        info.port_state_change = False  # true would clear the bit
        yield Request(switch.path, SET, SWITCH_INFO, 0, info.pack())


# SL-to-VL tables. A switch has one for each pair of ports, so its maps are indexed by [input port, output port, SL].


def sl_to_vl_read_requests(switch: SeenNode, into: dict[int, ByteArray]) -> Iterator[Request]:
    """Read the map of each pair of cabled ports. An input that is not read is taken to be like the first that is."""
    maps = into[switch.guid] = _default_maps(switch)

    def store(pairs: tuple[list[int], int], data: bytes) -> None:
        maps[pairs] = np.frombuffer(unpack_sl_to_vl(data), np.uint8)

    for output in sorted(switch.links):
        sources = sorted(switch.links.keys() - {output})
        unread = [port for port in range(len(maps)) if port not in sources]
        for source in sources:
            inputs = [source, *unread] if source == sources[0] else [source]
            yield Request(switch.path, GET, SL_TO_VL_TABLE, source << 8 | output, b"", store, (inputs, output))


def _switch_sl_to_vl_requests(switch: SeenNode, maps: ByteArray | None) -> Iterator[Request]:
    """Write a switch's maps with few Sets, which do not overlap and so may land in any order.

    The default maps take one Set. Other maps take one for each output port whose inputs agree, and otherwise one for
    each pair of ports.
    """

    def write(modifier: int, vls: bytes) -> Request:
        return Request(switch.path, SET, SL_TO_VL_TABLE, modifier, pack_sl_to_vl(vls))

    if maps is None:
        yield write(ALL_INPUT_PORTS | ALL_OUTPUT_PORTS, _default_map(switch.port_infos[0]))
        return
    wanted = _default_maps(switch)
    inputs, outputs = (min(len(wanted), size) for size in maps.shape[:2])
    wanted[:inputs, :outputs] = maps[:inputs, :outputs]
    for output in range(len(wanted)):
        if (wanted[:, output] == wanted[0, output]).all():
            yield write(ALL_INPUT_PORTS | output, wanted[0, output].tobytes())
        else:
            yield from (write(source << 8 | output, wanted[source, output].tobytes()) for source in range(len(wanted)))


def _host_sl_to_vl_request(host: SeenNode, port: int, tables: Tables) -> Request:
    return Request(host.paths[port], SET, SL_TO_VL_TABLE, 0, pack_sl_to_vl(_host_sl_to_vl(host, port, tables)))


def _host_sl_to_vl(host: SeenNode, port: int, tables: Tables) -> bytes:
    given = lanes_from_host(tables, *host.links[port]) if port in host.links else None
    return given or _default_map(host.port_infos[port])


def _default_maps(switch: SeenNode) -> ByteArray:
    side = switch.node_info.port_count + 1
    return np.tile(np.frombuffer(_default_map(switch.port_infos[0]), np.uint8), (side, side, 1))


def _default_map(info: bytes) -> bytes:
    """SL n on VL n, wrapping at the number of VLs that a port with this PortInfo has."""
    return _DEFAULT_SL_TO_VL.get(port_info.VL_CAPACITY.read(info), _DEFAULT_SL_TO_VL[1])
