"""ibdiagnet2.net_dump: a block for each switch, with a row for each port. Hosts appear only as neighbours."""

import re
from typing import NamedTuple

from emu.base.enums import NodeKind
from emu.base.errors import InputError
from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.model import End, Fabric, Node
from emu.formats.fabrics.draft import Draft, Place, Rate, address_of, cut_line_error, rate_of
from emu.formats.fabrics.inference import (
    AdapterPort,
    host_port_number,
    infer_node_guids,
    is_a_switchs_port,
    is_named_as_a_switch,
)
from emu.formats.fabrics.planes import AdapterCable, refuse_planes
from emu.formats.text import excerpt, numbered_lines, open_line

SIGNATURE = re.compile(r"^[^\S\n]*+#[^\S\n]*+:[^\S\n]*+IB#", re.MULTILINE)

_HEADING = re.compile(r'"(.*)",[^"]*?0x([0-9a-fA-F]{1,16}),\s*+LID\s++([0-9]{1,9})')
_ROW_START = re.compile(r"[\w/]++\s*+:\s*+[0-9]{1,9}\s*+(?::|$)")
_CUT_AT_ITS_START = re.compile(r'".*|(?:[0-9][\w/]*+|s|sw|sw[0-9]\w*+)\s*+:?')
_COLUMNS = ("#", "ib#", "sta", "lwa", "lsa", "neighbor guid", "n#", "nlid")
_GUID = re.compile(r"0x[0-9a-fA-F]{1,16}")
_NUMBER = re.compile(r"[0-9]{1,9}")
_FIRST_ADAPTERS = (0x0002C9, 0x020000)
"""The first three bytes of the GUIDs that Mellanox gave to adapters up to FDR, and of those that emu makes."""


class _Cable(NamedTuple):
    switch: Node
    port: int
    rate: Rate
    peer_guid: int
    peer_label: str
    peer_lid: int
    peer_name: str
    place: Place


def parse(text: str, source: str) -> Fabric:
    draft = Draft()
    cables = _read_blocks(draft, text, source)
    switches = dict(draft.nodes)
    refuse_planes(
        AdapterCable(cable.peer_guid, cable.peer_name, cable.switch.guid, cable.switch.name, *cable.rate, cable.place)
        for cable in cables
        if cable.peer_guid not in switches and not is_named_as_a_switch(cable.peer_name)
    )
    adapters = [
        AdapterPort(cable.peer_guid, host_port_number(cable.peer_label), cable.rate.speed, cable.peer_name)
        for cable in cables
        if cable.peer_guid not in switches
    ]
    node_guids, ports = infer_node_guids(adapters), dict[int, set[int]]()
    for adapter in adapters:
        ports.setdefault(adapter.guid, set()).add(adapter.number)
    unlisted = _unlisted_switches([cable for cable in cables if cable.peer_guid not in switches])
    for cable in cables:
        guid, place = cable.peer_guid, cable.place
        if guid in switches:
            if (port := (switches[guid].port_labels or {}).get(cable.peer_label)) is not None:
                draft.claim(cable.switch, cable.port, switches[guid], port, cable.rate, place)
                continue
        elif guid not in unlisted:
            port = host_port_number(cable.peer_label)
            # The column may give a port's GUID or its node's, which differ on the first adapters.
            is_node_guid = len(ports[guid]) > 1 or (guid % 2 == 0 and guid >> 40 in _FIRST_ADAPTERS and port == 1)
            node_guid, port_guid = (guid, guid + port) if is_node_guid else (node_guids[guid], guid)
            host = Node(node_guid, NodeKind.HOST, cable.peer_name, max(port, 1), node_guid)
            host = draft.mention(host, port, address_of(port_guid % (1 << 64), cable.peer_lid), place)
            draft.cable(cable.switch, cable.port, host, port, cable.rate, place)
            continue
        cause = f"the file has no row for port {excerpt(cable.peer_label)} of the switch {guid:#018x}: it is cut short"
        raise InputError(cause, *place)
    return draft.finish()


def _unlisted_switches(cables: list[_Cable]) -> set[int]:
    """The GUIDs of those neighbours without a block that cannot be hosts. Only a switch has one LID on two ports."""
    first_labels: dict[tuple[int, int], str] = {}
    return {
        cable.peer_guid
        for cable in cables
        if is_a_switchs_port(cable.peer_label, cable.peer_name)
        or (
            0 < cable.peer_lid <= MAX_UNICAST_LID
            and first_labels.setdefault((cable.peer_guid, cable.peer_lid), cable.peer_label) != cable.peer_label
        )
    }


def _read_blocks(draft: Draft, text: str, source: str) -> list[_Cable]:
    cables, columns, labels = [], list[str](), dict[str, int]()
    switch: Node | None = None
    for number, line in numbered_lines(text):
        line, place = line.strip(), (source, number)
        if heading := _HEADING.match(line):
            guid, labels = int(heading[2], 16), {}
            switch = draft.add(Node(guid, NodeKind.SWITCH, heading[1], 1, guid, port_labels=labels), place)
            switch.addresses[0] = address_of(guid, int(heading[3]))
        elif SIGNATURE.match(line):
            columns = [" ".join(cell.split()).lower() for cell in line.split(":")]
            if lacking := [name for name in _COLUMNS if name not in columns]:
                raise InputError(f'there is no column "{lacking[0]}"', *place)
        elif switch is not None and columns and _ROW_START.match(line):
            cells = [cell.strip() for cell in line.split(":", len(columns) - 1)]  # descriptions hold colons
            row = dict(zip(columns, cells, strict=False))
            label, port_text, state, width, speed, peer, peer_label, lid = (row.get(name, "") for name in _COLUMNS)
            if not _NUMBER.fullmatch(port_text) or (
                state != "DOWN" and (len(cells) < len(columns) or _is_open(cells[-1]))
            ):
                raise InputError(f"the row is damaged or cut short: {excerpt(line)}", *place)
            port = labels[label] = int(port_text)
            draft.widen(switch, port, place)
            if state != "DOWN" and _GUID.fullmatch(peer):
                rate, name = rate_of(width.lower().rstrip("x"), speed), cells[-1].removeprefix('"').removesuffix('"')
                peer_lid = int(lid) if _NUMBER.fullmatch(lid) else 0
                cables.append(_Cable(switch, port, rate, int(peer, 16), peer_label, peer_lid, name, place))
                draft.note_state(End(switch.guid, port), state)
                if _NUMBER.fullmatch(mtu := row.get("mtu", "")):
                    draft.note_mtu(End(switch.guid, port), int(mtu))
            elif state != "DOWN":
                draft.unanswered.append(End(switch.guid, port))
        else:
            draft.skip(line, place)
    if _is_cut(open_line(text), len(columns)):
        raise cut_line_error(text, source)
    if switch is not None and not labels:
        raise InputError(f"the file is cut short: it has no row for any port of {switch.label}", source)
    return cables


def _is_cut(last_line: str, column_count: int) -> bool:
    if not _ROW_START.match(last_line):
        return _CUT_AT_ITS_START.fullmatch(last_line) is not None
    cells = [cell.strip() for cell in last_line.split(":", column_count - 1)]
    return len(cells) < column_count or (not cells[-1] and any(map(_GUID.fullmatch, cells)))


def _is_open(description: str) -> bool:
    return description.startswith('"') and not description[1:].endswith('"')
