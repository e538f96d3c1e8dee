"""The output of iblinkinfo, plain or with `-l`: a line for each port, with both ends of its cable.

ibdiagnet2.iblinkinfo has the plain form, with labels such as `1/2/1` in place of some port numbers.

Each form lacks something. The plain one gives no GUID for the far end, which is found by that end's own line. `-l` has
no headings, so the kind of each node is inferred. Neither gives the node GUIDs of hosts.
"""

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

from emu.base.enums import NodeKind
from emu.base.errors import InputError
from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.blueprint import stable_guid
from emu.fabric.model import End, Fabric, Node
from emu.formats.fabrics import inference
from emu.formats.fabrics.draft import (
    AdapterCable,
    Draft,
    Rate,
    address_of,
    cut_line_error,
    damaged_line_error,
    rate_of,
    refuse_planes,
    stops_within,
)  # fmt: skip
from emu.formats.text import Place, excerpt, stripped_lines, unended_line

SIGNATURE = re.compile(r"\][^\S\n]*+==\(")

_GUID = r"0x([0-9a-fA-F]{1,16}+)"
_LID_AND_PORT = r"([0-9]{1,5}+)\s++([\w/]{1,40}+)\s*+\[[^\]]*+\]"
_HEADING = re.compile(rf"Switch:?\s++{_GUID}\s?(.*):$|(CA|Router):\s?(.*):$")
_NEAR = re.compile(rf'(?:{_GUID}\s*+(?:"(.*)"\s*+)?)?{_LID_AND_PORT}\s*+==\(')
_LINK = re.compile(r"\s*+(?:([0-9?]{1,2})[xX])?(.{0,60}?)(Down|Init\w*|Armed|Active\w*)\s*+/.{0,80}?==>\s*+")
_FAR = re.compile(rf'(?:{_GUID}\s++)?{_LID_AND_PORT}\s*+"(.*)"[^"]*+$')
_NO_FAR = re.compile(r'(?:0x0*\s++)?\[\s*+\]\s*+""|"Port not available"')
_ROW_START = re.compile(r"0x[0-9a-fA-F]{8}|[0-9]++\s++[\w/]++\[")
_CUT_AT_ITS_START = re.compile(r"0x[0-9a-fA-F]*+|[0-9]++(?:\s++[\w/]++)?|(?:Switch:?\s++0|CA:|Router:).*")
_MOST_PLANES = 4  # a multi-plane XDR port has a line for each of its planes
_SWITCH = NodeKind.SWITCH
_KINDS = {"CA": NodeKind.HOST, "Router": NodeKind.ROUTER}


class _Port(NamedTuple):
    lid: int
    label: str
    name: str
    guid: int
    """The port's, or 0 if the line does not give it."""


class _Row(NamedTuple):
    near: _Port
    far: _Port | None
    kind: NodeKind | None
    """The near node's kind, as the heading above gives it. `-l` prints no headings."""
    rate: Rate
    state: str
    place: Place

    @property
    def ends(self) -> list[_Port]:
        return [self.near] if self.far is None else [self.near, self.far]


def parse(text: str, source: str) -> Fabric:
    draft = Draft()
    rows = _read_rows(draft, text, source)
    refuse_planes(_adapter_cables(rows))
    rows = _with_far_guids(rows)
    kinds = _kinds(rows)
    labels = _labels(rows, kinds)

    def number_of(port: _Port) -> int:
        return labels.get(port.guid, {}).get(port.label) or inference.host_port_number(port.label)

    ends = ((port, row.rate.speed) for row in rows for port in row.ends if kinds[port.guid] is not _SWITCH)
    adapters = {inference.AdapterPort(port.guid, number_of(port), speed, port.name) for port, speed in ends}
    node_guids = inference.infer_node_guids(adapters)
    listed = {row.near.guid for row in rows}

    def node_of(port: _Port, place: Place) -> Node:
        guid = node_guids.get(port.guid, port.guid)
        node = inference.node_with_port(guid, kinds[port.guid], port.name, number_of(port))
        node.port_labels = labels.get(guid)
        if port.guid not in listed:
            draft.rebuilt.add(guid)
        return draft.mention(node, number_of(port), address_of(port.guid, port.lid), place)

    nodes = [node_of(row.near, row.place) for row in rows]
    for node, (near, far, _, rate, state, place) in zip(nodes, rows, strict=True):
        if far is not None:
            draft.claim(node, number_of(near), node_of(far, place), number_of(far), rate, place)
            draft.note_state(End(node.guid, number_of(near)), state)
        elif state != "Down":
            draft.unanswered.append(End(node.guid, number_of(near)))
    return draft.finish()


def _read_rows(draft: Draft, text: str, source: str) -> list[_Row]:
    rows = []
    kind: NodeKind | None = None
    heading_guid = 0
    heading_name = ""
    bare_heading: Place | None = None
    for line, place in stripped_lines(text.replace("\xa0", " "), source):  # as pasted from a mail
        if heading := _HEADING.match(line):
            kind = _KINDS.get(heading[3], NodeKind.SWITCH)
            heading_guid = int(heading[1] or "0", 16)
            heading_name = heading[2] or heading[4] or ""
            bare_heading = place
        elif (near := _NEAR.match(line)) and (link := _LINK.match(line, near.end())):
            width, speed, state = link.groups("")
            far = None if state == "Down" else _FAR.match(line, link.end())
            if not (far or state == "Down" or _NO_FAR.match(line, link.end())):
                raise damaged_line_error(line, place)
            if not (guid := int(near[1], 16) if near[1] else heading_guid):
                raise InputError("this port belongs to no node: a Switch or CA line must come first", *place)
            has_heading = near[2] is None
            own = _Port(_lid(near[3]), near[4], heading_name if has_heading else near[2].lstrip(), guid)
            other = far and _Port(_lid(far[2]), far[3], far[4], int(far[1] or "0", 16))
            rows.append(_Row(own, other, kind if has_heading else None, rate_of(width, speed.strip()), state, place))
            bare_heading = None
        elif _ROW_START.match(line):
            raise damaged_line_error(line, place)
        else:
            draft.skip(line, place)
    if _is_cut(text):
        raise cut_line_error(text, source)
    if rows and bare_heading:
        raise InputError("the file is cut short: no port follows this heading", *bare_heading)
    return rows


def _is_cut(text: str) -> bool:
    """Whether the last line is cut. Some versions end every row with a remark in parentheses."""
    last = unended_line(text)
    if _NEAR.match(last):
        return '" (' in text and not last.endswith((")", 'available"'))
    return stops_within(last, "Switch:", "CA:", "Router:") or _CUT_AT_ITS_START.fullmatch(last) is not None


def _adapter_cables(rows: list[_Row]) -> Iterator[AdapterCable]:
    """The cables from adapters. Where no heading says, a node with more lines than there are planes is a switch."""
    lines = collections.Counter(row.near.guid for row in rows)
    for near, far, kind, rate, _, place in rows:
        is_switch = kind is _SWITCH or lines[near.guid] > _MOST_PLANES or inference.is_named_as_a_switch(near.name)
        if far and not is_switch:
            yield AdapterCable(near.guid, near.name, (far.guid, far.lid, far.name), far.name, *rate, place)


def _lid(text: str) -> int:
    return int(text) if int(text) <= MAX_UNICAST_LID else 0


def _with_far_guids(rows: list[_Row]) -> list[_Row]:
    """Fill in each far end's GUID from that end's own line, which is found by its LID, port and name."""
    by_cable = collections.defaultdict(set)
    by_node = collections.defaultdict(set)
    for near, far, *_ in rows:
        by_node[near.lid, near.name.strip()].add(near.guid)
        if far is not None:
            by_cable[_port_key(near), _port_key(far)].add(near.guid)
    joined = []
    for row in rows:
        if (far := row.far) is not None and not far.guid:
            guids = by_cable.get((_port_key(far), _port_key(row.near))) or by_node.get(
                (far.lid, far.name.strip()), set()
            )
            if len(guids) > 1:
                raise InputError(
                    f'{len(guids)} nodes are named "{excerpt(far.name)}" and no LID tells them apart, as before a '
                    "manager has run; give the output of iblinkinfo -l or of ibnetdiscover",
                    *row.place,
                )
            # A node that has neither a LID nor a line of its own can be identified only by its cable.
            known_by = f"{far.name} {far.lid}" if far.lid else f"{far.name} {row.near.guid} {row.near.label}"
            guid = min(guids) if guids else stable_guid(NodeKind.HOST, known_by, taken=())
            row = row._replace(far=far._replace(guid=guid))
        joined.append(row)
    return joined


def _port_key(port: _Port) -> tuple[int, str, str]:
    return port.lid, port.label, port.name.strip()


def _kinds(rows: list[_Row]) -> dict[int, NodeKind]:
    """The kind for each port GUID. Where no heading says, one GUID on several ports is the sign of a switch."""
    ports = [port for row in rows for port in row.ends]
    kinds = {port.guid: NodeKind.HOST for port in ports}
    first_labels: dict[int, str] = {}
    for _, label, name, guid in ports:
        if first_labels.setdefault(guid, label) != label or inference.is_switch_port(label, name):
            kinds[guid] = _SWITCH
    return kinds | {row.near.guid: row.kind for row in rows if row.kind}


def _labels(rows: list[_Row], kinds: dict[int, NodeKind]) -> dict[int, dict[str, int]]:
    """Port numbers by label, for each switch that has labels. A switch lists all its ports in order, even if down."""
    labels: dict[int, dict[str, int]] = {}
    for port in (row.near for row in rows if kinds[row.near.guid] is _SWITCH):
        own = labels.setdefault(port.guid, {})
        own.setdefault(port.label, len(own) + 1)
    return {guid: own for guid, own in labels.items() if not all(map(str.isdecimal, own))}
