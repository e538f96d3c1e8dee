"""The requests that make the switches hold a routing, sending only what they do not hold already."""

import operator
import struct
from collections.abc import Iterator, Sequence
from itertools import chain, repeat

import numpy as np

from emu.base.enums import PortState
from emu.base.limits import LFT_BLOCK_ENTRIES, NO_ROUTE
from emu.fabric.model import Fabric, Node
from emu.fabric.tables import Tables
from emu.manager.discovery import Discovery, Found
from emu.manager.window import Request
from emu.wire import attributes, mad, port_info
from emu.wire.attributes import PORT_STATE_CHANGE_BIT, SwitchInfo
from emu.wire.mad import GET, LINEAR_FORWARDING_TABLE, SET, SL_TO_VL_TABLE

_EVERY_PAIR_OF_PORTS = attributes.ALL_INPUT_PORTS | attributes.ALL_OUTPUT_PORTS
_BLOCK = f"{LFT_BLOCK_ENTRIES}s"
_NO_ROUTES = bytes([NO_ROUTE])


class Programmer:
    """Knows what each switch holds. What it has forgotten, it reads back before it writes."""

    def __init__(self) -> None:
        self._held: dict[int, tuple[int, bytes | bytearray]] = {}
        """By switch GUID: its LinearFDBTop, and its whole blocks up to there."""
        self._lanes_set: dict[int, bytes] = {}
        self._blocks_planned = 0
        self._blocks_waiting: Iterator[int] = iter(())

    @property
    def blocks_sent(self) -> int:
        return self._blocks_planned - operator.length_hint(self._blocks_waiting)

    def forget(self, guid: int | None = None) -> None:
        """Of one node, or of all."""
        for known in (self._held, self._lanes_set):
            if guid is None:
                known.clear()
            else:
                known.pop(guid, None)

    def expected_top(self, guid: int) -> int | None:
        return self._held[guid][0] if guid in self._held else None

    def read_requests(self, view: Fabric, discovery: Discovery) -> Iterator[Request]:
        for switch in view.switches:
            found = discovery.nodes[switch.guid]
            top = _switch_info(found).linear_top
            if self.expected_top(switch.guid) == top and top:
                continue
            self.forget(switch.guid)  # new, restarted, or set by someone else
            blocks = top // LFT_BLOCK_ENTRIES + 1 if top else 0
            entries = bytearray(_NO_ROUTES * (blocks * LFT_BLOCK_ENTRIES))
            self._held[switch.guid] = (top, entries)
            for block in range(blocks):
                yield (found.path, GET, LINEAR_FORWARDING_TABLE, block, b"", _store_block, (found, entries, block))

    def held_tables(self, view: Fabric) -> Tables | None:
        """None unless every switch of the view holds a table."""
        if not view.switches or not all(self.expected_top(switch.guid) for switch in view.switches):
            return None
        tables = Tables.empty(view)
        for guid, row in tables.rows.items():
            top, entries = self._held[guid]
            count = min(top + 1, tables.ports.shape[1])
            tables.ports[row, :count] = np.frombuffer(entries, np.uint8, count)
        return tables

    def write_requests(self, view: Fabric, discovery: Discovery, tables: Tables) -> Iterator[Request]:
        """One node at a time. Call `forget` for a node whose request then fails."""
        return chain.from_iterable(self._requests_by_node(view, discovery, tables))

    def _requests_by_node(self, view: Fabric, discovery: Discovery, tables: Tables) -> Iterator[Iterator[Request]]:
        for guid, node in view.nodes.items():
            found = discovery.nodes[guid]
            if found.is_switch or tables.service_levels is not None:  # a host starts with SL 0 on lane 0
                yield self._lane_requests(node, found, tables)
            if guid in tables.rows:
                entries = tables.ports[tables.rows[guid]].tobytes()
                yield self._block_requests(found, entries)
                yield _top_requests(found, len(entries) - 1)

    def _block_requests(self, found: Found, entries: bytes) -> Iterator[Request]:
        """Most SMPs are these, so they come from an iterator that runs no Python code."""
        wanted = entries + _NO_ROUTES * (-len(entries) % LFT_BLOCK_ENTRIES)
        held = self._held.get(found.guid, (0, b""))[1]
        self._held[found.guid] = (len(entries) - 1, wanted)
        blocks = () if held == wanted else struct.unpack(_BLOCK * (len(wanted) // LFT_BLOCK_ENTRIES), wanted)
        numbers: Sequence[int] = range(len(blocks))
        if held:
            numbers = [at for at in numbers if not held.startswith(blocks[at], at * LFT_BLOCK_ENTRIES)]
            blocks = tuple(blocks[at] for at in numbers)
        self._blocks_planned, self._blocks_waiting = self.blocks_sent + len(numbers), iter(numbers)
        where = repeat(found.path), repeat(SET), repeat(LINEAR_FORWARDING_TABLE)
        return zip(*where, self._blocks_waiting, blocks, repeat(None), repeat(found), strict=False)

    def _lane_requests(self, node: Node, found: Found, tables: Tables) -> Iterator[Request]:
        given = tables.sl_to_vl.get(node.guid)
        signature = b"" if given is None else given.tobytes()
        known = self._lanes_set.get(node.guid) == signature
        self._lanes_set[node.guid] = signature
        if not found.is_switch:
            for port in sorted(node.links):
                if not known or port_info.STATE.read(found.infos[port]) < PortState.ACTIVE:
                    yield (found.paths[port], SET, SL_TO_VL_TABLE, 0, _own_lane_each(found.infos[port]), None, found)
        elif not known:
            usual = _own_lane_each(found.infos[0])
            if given is None:
                yield (found.path, SET, SL_TO_VL_TABLE, _EVERY_PAIR_OF_PORTS, usual, None, found)
                return
            ports = range(node.port_count + 1)
            for source, output in ((source, output) for source in ports for output in ports):
                listed = source < given.shape[0] and output < given.shape[1]
                data = attributes.pack_lanes(given[source, output].tobytes()) if listed else usual
                yield (found.path, SET, SL_TO_VL_TABLE, source << 8 | output, data, None, found)


def subject_of(request: Request) -> Found:
    """The node that one of the programmer's requests, or a Set of SwitchInfo, is about."""
    subject = request[6]
    found: Found = subject[0] if isinstance(subject, tuple) else subject
    return found


def _top_requests(found: Found, top: int) -> Iterator[Request]:
    info = _switch_info(found)
    if info.linear_top != top:
        update = info._replace(linear_top=top, life_and_state=info.life_and_state & ~PORT_STATE_CHANGE_BIT)
        yield (found.path, SET, mad.SWITCH_INFO, 0, update.pack(), None, found)


def _switch_info(found: Found) -> SwitchInfo:
    assert found.switch_info is not None
    return found.switch_info


def _store_block(asked: tuple[Found, bytearray, int], data: bytes) -> None:
    _, entries, block = asked
    entries[block * LFT_BLOCK_ENTRIES : (block + 1) * LFT_BLOCK_ENTRIES] = data


_OWN_LANE_EACH = {
    code: attributes.pack_lanes(bytes(level % lanes for level in range(16)))
    for code, lanes in port_info.DATA_LANES.items()
}


def _own_lane_each(info: bytes) -> bytes:
    """SL n on lane n, wrapping at the lanes that the port has."""
    return _OWN_LANE_EACH.get(port_info.VL_CAPACITY.read(info), _OWN_LANE_EACH[1])
