"""ibdiagnet2.net_dump: a block for each switch, with a row for each port. Hosts appear only as neighbours."""

import collections
import re
from typing import NamedTuple

from emu.base.enums import NodeKind
from emu.base.errors import InputError
from emu.base.limits import MAX_PORTS, MAX_UNICAST_LID
from emu.fabric.model import End, Fabric, Node
from emu.formats.fabrics import inference
from emu.formats.fabrics.draft import (
    AdapterCable,
    Draft,
    Rate,
    address_of,
    cut_line_error,
    rate_of,
    refuse_planes,
    require_port,
)  # fmt: skip
from emu.formats.text import Place, excerpt, stripped_lines, unended_line

SIGNATURE = re.compile(r"^[^\S\n]*+#[^\S\n]*+:[^\S\n]*+IB#", re.MULTILINE)

_HEADING = re.compile(r'"(.*)",[^"]*?0x([0-9a-fA-F]{1,16}),\s*+LID\s++([0-9]{1,9})')
_ROW_START = re.compile(r"[\w/]++\s*+:\s*+[0-9]{1,9}\s*+(?::|$)")
_CUT_AT_ITS_START = re.compile(r'".*|(?:[0-9][\w/]*+|s|sw|sw[0-9]\w*+)\s*+:?')
_COLUMNS = ("#", "ib#", "sta", "lwa", "lsa", "neighbor guid", "n#", "nlid")
_GUID = re.compile(r"0x[0-9a-fA-F]{1,16}")
_NUMBER = re.compile(r"[0-9]{1,9}")
_OLDER_ADAPTER_OUIS = (0x0002C9, 0x020000)
"""The first three bytes of the GUIDs that Mellanox gave to adapters up to FDR, and of the GUIDs that emu makes up."""


class _Cable(NamedTuple):
    switch: Node
    port: int
    rate: Rate
    peer_guid: int
    peer_label: str
    peer_lid: int
    peer_name: str
    place: Place

    @property
    def host_port(self) -> int:
        """The far port's number, if the neighbour is a host."""
        return inference.host_port_number(self.peer_label)


def parse(text: str, source: str) -> Fabric:
    draft = Draft()
    cables = _read_blocks(draft, text, source)
    labels = {guid: switch.port_labels or {} for guid, switch in draft.nodes.items()}
    to_hosts = [cable for cable in cables if cable.peer_guid not in labels]
    refuse_planes(
        AdapterCable(cable.peer_guid, cable.peer_name, cable.switch.guid, cable.switch.name, *cable.rate, cable.place)
        for cable in to_hosts
        if not inference.is_named_as_a_switch(cable.peer_name)
    )
    labels |= {guid: {} for guid in _unlisted_switches(to_hosts)}
    guids = _host_guids(to_hosts)
    for cable in cables:
        guid = cable.peer_guid
        if guid not in labels:
            node_guid, port_guid = guids[guid, cable.host_port]
            host = inference.node_with_port(node_guid, NodeKind.HOST, cable.peer_name, cable.host_port)
            host = draft.mention(host, cable.host_port, address_of(port_guid, cable.peer_lid), cable.place)
            draft.cable(cable.switch, cable.port, host, cable.host_port, cable.rate, cable.place)
        elif (port := labels[guid].get(cable.peer_label)) is not None:
            draft.claim(cable.switch, cable.port, draft.nodes[guid], port, cable.rate, cable.place)
        else:
            lack = f"the file has no row for port {excerpt(cable.peer_label)} of the switch {guid:#018x}"
            raise InputError(f"{lack}: it is cut short", *cable.place)
    return draft.finish()


def _host_guids(cables: list[_Cable]) -> dict[tuple[int, int], tuple[int, int]]:
    """The node GUID and the port GUID for each neighbour's GUID and port number.

    The column of neighbours' GUIDs may hold either kind. The two differ on older adapters; see `infer_node_guids`.
    """
    adapters = [
        inference.AdapterPort(each.peer_guid, each.host_port, each.rate.speed, each.peer_name) for each in cables
    ]
    node_guids = inference.infer_node_guids(adapters)
    ports = {(adapter.guid, adapter.number) for adapter in adapters}
    port_counts = collections.Counter(guid for guid, _ in ports)
    guids = {}
    for guid, port in ports:
        is_node_guid = port_counts[guid] > 1 or (guid % 2 == 0 and guid >> 40 in _OLDER_ADAPTER_OUIS and port == 1)
        guids[guid, port] = (guid, (guid + port) % (1 << 64)) if is_node_guid else (node_guids[guid], guid)
    return guids


def _unlisted_switches(cables: list[_Cable]) -> set[int]:
    """The GUIDs of the neighbours that have no block and yet must be switches.

    Only a switch has one LID on two ports.
    """
    first_labels: dict[tuple[int, int], str] = {}
    return {
        cable.peer_guid
        for cable in cables
        if inference.is_switch_port(cable.peer_label, cable.peer_name)
        or (
            0 < cable.peer_lid <= MAX_UNICAST_LID
            and first_labels.setdefault((cable.peer_guid, cable.peer_lid), cable.peer_label) != cable.peer_label
        )
    }


def _read_blocks(draft: Draft, text: str, source: str) -> list[_Cable]:
    """Add the switches to the draft, and return the cables in their rows."""
    cables = []
    columns: list[str] = []
    labels: dict[str, int] = {}
    switch: Node | None = None
    for line, place in stripped_lines(text, source):
        if heading := _HEADING.match(line):
            guid = int(heading[2], 16)
            labels = {}
            switch = draft.add(Node(guid, NodeKind.SWITCH, heading[1], 1, guid, port_labels=labels), place)
            switch.addresses[0] = address_of(guid, int(heading[3]))
        elif SIGNATURE.match(line):
            columns = [" ".join(cell.split()).lower() for cell in line.split(":")]
            if lacking := [name for name in _COLUMNS if name not in columns]:
                raise InputError(f'there is no column "{lacking[0]}"', *place)
        elif switch is not None and columns and _ROW_START.match(line):
            cells = _cells(line, len(columns))
            row = dict(zip(columns, cells, strict=False))
            label, port_text, state, width, speed, peer, peer_label, lid = (row.get(name, "") for name in _COLUMNS)
            is_whole = len(cells) == len(columns) and not _lacks_closing_quote(cells[-1])
            if not _NUMBER.fullmatch(port_text) or not (is_whole or state == "DOWN"):
                raise InputError(f"the row is damaged or cut short: {excerpt(line)}", *place)
            port = labels[label] = int(port_text)
            switch.port_count = max(switch.port_count, min(port, MAX_PORTS))
            require_port(switch, port, place)
            if state != "DOWN" and _GUID.fullmatch(peer):
                rate = rate_of(width.lower().rstrip("x"), speed)
                name = cells[-1].removeprefix('"').removesuffix('"')
                peer_lid = int(lid) if _NUMBER.fullmatch(lid) else 0
                cables.append(_Cable(switch, port, rate, int(peer, 16), peer_label, peer_lid, name, place))
                draft.note_state(End(switch.guid, port), state)
                if _NUMBER.fullmatch(mtu := row.get("mtu", "")):
                    draft.note_mtu(End(switch.guid, port), int(mtu))
            elif state != "DOWN":
                draft.unanswered.append(End(switch.guid, port))
        else:
            draft.skip(line, place)
    if _is_cut(unended_line(text), len(columns)):
        raise cut_line_error(text, source)
    if switch is not None and not labels:
        raise InputError(f"the file is cut short: it has no row for any port of {switch.label}", source)
    return cables


def _cells(line: str, column_count: int) -> list[str]:
    return [cell.strip() for cell in line.split(":", column_count - 1)]  # descriptions hold colons


def _is_cut(last_line: str, column_count: int) -> bool:
    if not _ROW_START.match(last_line):
        return _CUT_AT_ITS_START.fullmatch(last_line) is not None
    cells = _cells(last_line, column_count)
    return len(cells) < column_count or (not cells[-1] and any(map(_GUID.fullmatch, cells)))


def _lacks_closing_quote(description: str) -> bool:
    return description.startswith('"') and not description[1:].endswith('"')
