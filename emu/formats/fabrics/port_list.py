"""The output of `ibnetdiscover -p`: a line for each port, with both ends of its cable."""

import re
from typing import NamedTuple

from emu.base.enums import NodeKind
from emu.fabric.model import End, Fabric, Node
from emu.formats.fabrics.draft import Draft, Rate, address_of, cut_line_error, damaged_line_error, rate_of, stops_within
from emu.formats.fabrics.inference import AdapterPort, infer_node_guids, node_with_port
from emu.formats.text import Place, stripped_lines, unended_line

_GAP = r"[^\S\n]++"
_END = rf"(SW|CA|RT){_GAP}([0-9]{{1,9}}){_GAP}([0-9]{{1,9}}){_GAP}0x([0-9a-fA-F]{{1,16}})"
SIGNATURE = re.compile(rf"^[^\S\n]*+{_END}", re.MULTILINE)

_LINE = re.compile(rf"{_END}\s++([0-9?]{{1,3}})x?\s++(\S++)\s++(?:-\s++{_END}\s++\(\s*+'(.*)'\s*\)|'(.*)')$")
_LINE_START = re.compile(r"(?:SW|CA|RT)\s+[0-9]")
_BETWEEN_NAMES = re.compile(r"'\s++-\s++'")
_PROGRESS = re.compile(r"DR\spath\s[^>]*>\s(?:new|known)[\w\s]+\{([0-9a-fA-F]{1,16})\}\sportnum\s([0-9]{1,3})")
_KINDS = {"SW": NodeKind.SWITCH, "CA": NodeKind.HOST, "RT": NodeKind.ROUTER}


class _Port(NamedTuple):
    kind: NodeKind
    lid: int
    number: int
    guid: int
    name: str


def parse(text: str, source: str) -> Fabric:
    draft = Draft()
    rows: list[tuple[list[_Port], Rate, Place]] = []
    discovered: dict[int, int] = {}  # from the progress lines: each node's GUID, and the port that was reached
    for line, place in stripped_lines(text, source):
        if match := _LINE.match(line):
            rows.append((_ports(match), rate_of(match[5], match[6]), place))
        elif match := _PROGRESS.match(line):
            discovered.setdefault(int(match[1], 16), int(match[2]))
        elif _LINE_START.match(line):
            raise damaged_line_error(line, place)
        else:
            draft.skip(line, place)
    if stops_within(unended_line(text), *_KINDS):
        raise cut_line_error(text, source)

    adapters = [(port, rate) for ports, rate, _ in rows for port in ports if port.kind is not NodeKind.SWITCH]
    node_guids = infer_node_guids(
        [AdapterPort(port.guid, port.number, rate.speed, port.name) for port, rate in adapters], discovered
    )
    for ports, rate, place in rows:
        nodes = [_node(draft, port, node_guids.get(port.guid, port.guid), place) for port in ports]
        if len(ports) == 2:
            draft.claim(nodes[0], ports[0].number, nodes[1], ports[1].number, rate, place)
    fabric = draft.finish()
    start = next(iter(discovered.items()), None)
    if start and (node := fabric.nodes.get(start[0])) and (node.is_switch or start[1] in node.links):
        fabric.origin = End(node.guid, 0 if node.is_switch else start[1])
    return fabric


def _ports(match: re.Match[str]) -> list[_Port]:
    """The line's own port, and the one at the other end if it has a cable."""
    names = [match[12]] if match[11] is None else [*_BETWEEN_NAMES.split(match[11], maxsplit=1), ""]
    ends = [match.groups()[:4], match.groups()[6:10]]
    return [
        _Port(_KINDS[kind], int(lid), int(number), int(guid, 16), name)
        for (kind, lid, number, guid), name in zip(ends, names, strict=False)
    ]


def _node(draft: Draft, port: _Port, guid: int, place: Place) -> Node:
    node = node_with_port(guid, port.kind, port.name, port.number)
    return draft.mention(node, port.number, address_of(port.guid, port.lid), place)
