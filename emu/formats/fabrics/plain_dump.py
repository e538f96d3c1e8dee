"""The quick reader for what most files are: ibnetdiscover's plain output, whole and consistent.

It takes a record at a time, and gives up at the first thing that is unusual. `records` then reads the file line by
line, and says what is wrong with it. Where this reader gives a fabric, it is the one that `records` would give.
"""

import functools
import re

from emu.base.enums import NodeKind, Speed
from emu.base.errors import InputError
from emu.fabric.model import Fabric, Node, new_link
from emu.formats.fabrics.draft import Draft, address_of, rate_of

_HEX, _NUMBER = "[0-9a-f]{1,16}+", "[0-9]{1,5}+"
_REMARKS = re.compile(r"(?:#.*+\n|\n)*+")
_RECORD = re.compile(
    rf"vendid=0x({_HEX})\ndevid=0x({_HEX})\nsysimgguid=0x({_HEX})\n"
    rf"(?:switchguid=0x({_HEX})\(({_HEX})\)\nSwitch|caguid=0x({_HEX})\nCa)"
    rf'\t({_NUMBER}) "((?(4)S|H)-[0-9a-f]{{16}})"\t\t# "([^"\n]*+)"'
    rf"(?(4) (enhanced|base) port 0 lid ({_NUMBER}) lmc ({_NUMBER}))\n"
    r"((?:\[.*+\n){0,255}+)\n*+"
)
_PEER = rf'\t"([^"\n]++)"\[({_NUMBER})\](?:\({_HEX}\) )?+\t\t# '
_RATE = rf'"[^"\n]*+" lid {_NUMBER} ([1-9][0-9]?+x[A-Z]\w*+)\n'
_SWITCH_PORT = re.compile(rf"(?m)^\[({_NUMBER})\]{_PEER}{_RATE}")
_HOST_PORT = re.compile(rf"(?m)^\[({_NUMBER})\]\(({_HEX})\) {_PEER}lid ({_NUMBER}) lmc ({_NUMBER}) {_RATE}")
_NOWHERE = ("", 0)


class _UnusualError(Exception):
    pass


def read(text: str) -> tuple[Fabric, list[str]] | None:
    """The fabric, and the lines of the remarks above its first record; or None if the text is not such a dump."""
    remarks = _REMARKS.match(text)
    assert remarks is not None
    draft = Draft()
    try:
        _lay_cables(_read_nodes(text, remarks.end(), draft))
        return draft.finish(), remarks[0].split("\n")
    except (_UnusualError, InputError):
        return None


def _read_nodes(text: str, at: int, draft: Draft) -> dict[str, tuple[Node, str]]:
    """Each node with its port lines, by its id."""
    records, switch, host = {}, NodeKind.SWITCH, NodeKind.HOST
    while at < len(text):
        if (record := _RECORD.match(text, at)) is None:
            raise _UnusualError
        vendor, device, system, switch_guid, port_guid, host_guid, ports, node_id, name, port0, lid, lmc, lines = (
            record.groups()
        )
        guid = int(node_id[2:], 16)
        if guid != int(switch_guid or host_guid, 16):
            raise _UnusualError
        node = Node(
            guid, switch if switch_guid else host, name, int(ports), int(system, 16), int(vendor, 16) & 0xFFFFFF,
            int(device, 16) & 0xFFFF, port0 == "enhanced",
        )  # fmt: skip
        if switch_guid:
            node.addresses[0] = address_of(int(port_guid, 16), int(lid), int(lmc))
        records[node_id], at = (draft.add(node, _NOWHERE), lines), record.end()
    return records


def _lay_cables(records: dict[str, tuple[Node, str]]) -> None:
    unanswered = 0
    for node, lines in records.values():
        guid, links = node.guid, node.links
        for port_text, peer_id, peer_port_text, rate in _cables_of(node, lines):
            if peer_id not in records:
                raise _UnusualError
            port, peer, peer_port = int(port_text), records[peer_id][0], int(peer_port_text)
            width, speed = _known_rate(rate)
            links[port] = new_link((peer.guid, peer_port, width, speed))
            unanswered += -1 if peer is not node and peer.links.get(peer_port) == (guid, port, width, speed) else 1
        if len(links) != lines.count("\n") or not 0 < min(links, default=1) <= max(links, default=1) <= node.port_count:
            raise _UnusualError
    if unanswered:
        raise _UnusualError


def _cables_of(node: Node, lines: str) -> list[tuple[str, str, str, str]]:
    """The port, the peer's id and port, and the rate. A host's lines also give its addresses."""
    if node.is_switch:
        return _SWITCH_PORT.findall(lines)
    cables = []
    for port, port_guid, peer_id, peer_port, lid, lmc, rate in _HOST_PORT.findall(lines):
        node.addresses[int(port)] = address_of(int(port_guid, 16), int(lid), int(lmc))
        cables.append((port, peer_id, peer_port, rate))
    return cables


@functools.lru_cache(maxsize=64)
def _known_rate(text: str) -> tuple[int, Speed]:
    width, speed = rate_of(*text.split("x", 1))
    if width is None or speed is None:
        raise _UnusualError
    return width, speed
