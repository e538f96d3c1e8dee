"""ibdiagnet2.db_csv: tables of comma-separated values, each between `START_NAME` and `END_NAME`."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from emu.base.enums import NodeKind, PortState
from emu.base.errors import InputError
from emu.fabric.model import End, Fabric, Node
from emu.formats.fabrics.draft import WIDTHS_BY_BIT, Draft, Rate, address_of, fastest_speed, stops_within
from emu.formats.text import Place, csv_cells, excerpt, unended_line
from emu.wire.adaptive import ALL_LEVELS
from emu.wire.port_info import DATA_LANES

SIGNATURE = re.compile(r'^[^\S\n]*+"?START_NODES\b', re.MULTILINE)

_NUMBER = re.compile(r"0[xX]([0-9a-fA-F]{1,16})|([0-9]{1,20})")
_TABLE_START = re.compile(r"START_(\w*+)")
_SM_STATE_MASTER = 3


class _Row(NamedTuple):
    cells: dict[str, str]
    """The values, by their columns' names in lower case."""
    place: Place

    def number(self, column: str, default: int | None = None) -> int:
        text = self.cells.get(column.lower())
        if text is not None and (match := _NUMBER.fullmatch(text.strip())):
            return int(match[1], 16) if match[1] else int(match[2])
        if default is not None:
            return default
        cause = f"there is no column {column}" if text is None else f'{column} is not a number: "{excerpt(text)}"'
        raise InputError(cause, *self.place)


def parse(text: str, source: str) -> Fabric:
    text = "\n" + text  # a pattern finds a newline much faster than the start of a line
    draft = Draft()
    rates: dict[tuple[int, int], Rate] = {}
    for row in _table(text, source, "NODES"):
        draft.add(_node(row), row.place)
    for row in _table(text, source, "PORTS"):
        node = _node_of(draft, row, "NodeGuid")
        port = row.number("PortNum")
        if (port == 0) == node.is_switch:  # an end port: port 0 of a switch, or any other port of a host
            port_guid = row.number("PortGuid") % (1 << 64)
            node.addresses[port] = address_of(port_guid, row.number("LID", 0), row.number("LMC", 0))
        width = WIDTHS_BY_BIT.get(row.number("LinkWidthActv", 0))
        rates[node.guid, port] = Rate(width, fastest_speed(row.number("LinkSpeedActv", 0)))
        _note_settings(draft, End(node.guid, port), row)
    for row in _table(text, source, "LINKS"):
        near, far = ((_node_of(draft, row, f"NodeGuid{side}"), row.number(f"PortNum{side}")) for side in "12")
        for (node, port), other in ((near, far), (far, near)):
            draft.claim(node, port, *other, rates.get((node.guid, port), Rate(None, None)), row.place)
    for row in _table(text, source, "SWITCHES", needed=False):
        switch = _node_of(draft, row, "NodeGUID")
        switch.enhanced_port0 = row.number("ENP0", 0) == 1
        if (top := row.number("LinearFDBTop", -1)) >= 0:
            draft.linear_tops[switch.guid] = top
    for host in draft.nodes.values():
        if not host.is_switch:
            host.addresses = {port: address for port, address in host.addresses.items() if port in host.links}
    draft.adaptive_sl_masks = adaptive_sl_masks(text, draft.nodes.values())
    draft.origin = _master(draft, text, source)
    if _stops_within_a_table(text):
        draft.warnings.append("the file is cut short after its cables, so what it says of the manager may be lost")
    return draft.finish()


def _note_settings(draft: Draft, end: End, row: _Row) -> None:
    if PortState.DOWN <= (state := row.number("PortState", 0)) < PortState.ACTIVE:
        draft.states[end] = PortState(state)
    draft.note_mtu(end, row.number("NMTU", 0))
    if lanes := DATA_LANES.get(row.number("OpVLs", 0)):
        draft.data_lanes[end] = lanes


def adaptive_sl_masks(text: str, nodes: Iterable[Node]) -> dict[int, int] | None:
    """The SL mask of each switch that AR_INFO shows to route adaptively, by GUID. It is None without that table.

    If the table is damaged, any switch may adapt, for any SL.
    """
    if not _mark("START", "AR_INFO").search(text := "\n" + text):
        return None
    try:
        # Column `e` says whether adaptive routing is enabled. Without that column, every listed switch adapts.
        rows = [row for row in _table(text, "", "AR_INFO") if row.number("e", int("e" not in row.cells))]
        return {row.number("NodeGUID"): _sl_mask(row) for row in rows}
    except InputError:
        return {node.guid: ALL_LEVELS for node in nodes if node.is_switch}


def _sl_mask(row: _Row) -> int:
    return row.number("enable_by_sl_mask", ALL_LEVELS) & ALL_LEVELS if row.number("by_sl_en", 0) else ALL_LEVELS


def _mark(mark: str, table: str) -> re.Pattern[str]:
    return re.compile(rf'\n[^\S\n]*+"?{mark}_{table}\b.*')


def _stops_within_a_table(text: str) -> bool:
    last = _TABLE_START.match(text, text.rfind("START_"))
    assert last is not None
    is_closed = re.compile(rf"END_{last[1]}\b").search(text, last.end())
    return not is_closed or stops_within(unended_line(text), "START_")


def _node(row: _Row) -> Node:
    guid = row.number("NodeGUID")
    kind = row.number("NodeType")
    if kind not in set(NodeKind):
        raise InputError(f"NodeType is 1, 2 or 3, not {kind}", *row.place)
    node = Node(guid, NodeKind(kind), row.cells.get("nodedesc", ""), row.number("NumPorts"))
    node.system_guid = row.number("SystemImageGUID", guid) % (1 << 64)
    node.vendor_id = row.number("VendorID", 0) & 0xFFFFFF
    node.device_id = row.number("DeviceID", 0) & 0xFFFF
    return node


def _node_of(draft: Draft, row: _Row, column: str) -> Node:
    if (guid := row.number(column)) not in draft.nodes:
        raise InputError(f"the table NODES has no node {guid:#018x}", *row.place)
    return draft.nodes[guid]


def _master(draft: Draft, text: str, source: str) -> End | None:
    for row in _table(text, source, "SM_INFO", needed=False):
        node = draft.nodes.get(row.number("NodeGUID", 0))
        port = row.number("PortNumber", 0)
        if row.number("SmState", 0) == _SM_STATE_MASTER and node is not None and (node.is_switch or port in node.links):
            return End(node.guid, 0 if node.is_switch else port)
    return None


def _table(text: str, source: str, name: str, *, needed: bool = True) -> Iterator[_Row]:
    """The rows of one table. The other tables, which are most of a large file, are never split into lines."""
    opening = _mark("START", name).search(text)
    closing = opening and _mark("END", name).search(text, opening.end())
    if opening is None or closing is None:
        if needed:
            raise InputError(f"the table {name} is missing or cut short", source)
        return
    columns: list[str] = []
    lines = text[opening.end() : closing.start()].split("\n")
    for number, line in enumerate(lines, text.count("\n", 0, opening.end())):
        if not (line := line.strip()).strip(",") or line[0] == "#":
            continue
        cells = csv_cells(line)
        if not columns:
            columns = [cell.strip().lower() for cell in cells]
            continue
        # ibdiagnet does not escape a quote within a description.
        if columns[0] == "nodedesc" and line[0] == '"' and line.count('"') > 2 and line[-1] != '"':
            description, *others = line.rsplit(",", len(columns) - 1)
            cells = [description[1:-1], *others]
        if len(cells) < len(columns):
            raise InputError(f"the row has {len(cells)} values for {len(columns)} columns", source, number)
        yield _Row(dict(zip(columns, cells, strict=False)), (source, number))
