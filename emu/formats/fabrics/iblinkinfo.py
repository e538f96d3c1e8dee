"""The output of iblinkinfo, plain or with `-l`: a line for each port, with both ends of its cable.

ibdiagnet2.iblinkinfo has the plain form, with labels such as `1/2/1` in place of some port numbers.
"""

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

from emu.base.enums import NodeKind
from emu.base.errors import InputError
from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.model import End, Fabric, Node
from emu.formats.fabrics.draft import Draft, Place, Rate, address_of, cut_line_error, rate_of, stops_within
from emu.formats.fabrics.inference import (
    AdapterPort,
    host_port_number,
    infer_node_guids,
    is_a_switchs_port,
    is_named_as_a_switch,
)
from emu.formats.fabrics.planes import AdapterCable, refuse_planes
from emu.formats.text import excerpt, numbered_lines, open_line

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
_MOST_PLANES = 4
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
    """That of the heading above. `-l` prints no headings."""
    rate: Rate
    state: str
    place: Place


def parse(text: str, source: str) -> Fabric:
    draft = Draft()
    rows = _read_rows(draft, text, source)
    refuse_planes(_adapter_cables(rows))
    rows = _with_far_guids(rows, draft)
    kinds = _kinds(rows)
    labels = _labels(rows, kinds)

    def number_of(port: _Port) -> int:
        return labels.get(port.guid, {}).get(port.label) or host_port_number(port.label)

    ends = ((port, row.rate.speed) for row in rows for port in (row.near, row.far) if port is not None)
    node_guids = infer_node_guids(
        {
            AdapterPort(end.guid, number_of(end), speed, end.name)
            for end, speed in ends
            if kinds[end.guid] is not _SWITCH
        }
    )
    listed = {row.near.guid for row in rows}

    def node_of(port: _Port, place: Place) -> Node:
        guid = node_guids.get(port.guid, port.guid)
        node = Node(guid, kinds[port.guid], port.name, max(number_of(port), 1), guid, port_labels=labels.get(guid))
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
    kind, heading_guid, heading_name = None, 0, ""
    bare_heading: Place | None = None
    for number, line in numbered_lines(text):
        line, place = line.replace("\xa0", " ").strip(), (source, number)  # as pasted from a mail
        if heading := _HEADING.match(line):
            kind = _KINDS.get(heading[3], NodeKind.SWITCH)
            heading_guid, heading_name = int(heading[1] or "0", 16), heading[2] or heading[4] or ""
            bare_heading = place
        elif (near := _NEAR.match(line)) and (link := _LINK.match(line, near.end())):
            far = _FAR.match(line, link.end())
            if link[3] != "Down" and not (far or _NO_FAR.match(line, link.end())):
                raise InputError(f"the line is damaged or cut short: {excerpt(line)}", *place)
            if not (guid := int(near[1], 16) if near[1] else heading_guid):
                raise InputError("this port belongs to no node: a Switch or CA line must come first", *place)
            own = _Port(_lid(near[3]), near[4], heading_name if near[2] is None else near[2].lstrip(), guid)
            other = far and _Port(_lid(far[2]), far[3], far[4], int(far[1] or "0", 16))
            bare_heading = None
            rate = rate_of(link[1] or "", link[2].strip())
            rows.append(
                _Row(own, None if link[3] == "Down" else other, kind if near[2] is None else None, rate, link[3], place)
            )
        elif _ROW_START.match(line):
            raise InputError(f"the line is damaged or cut short: {excerpt(line)}", *place)
        else:
            draft.skip(line, place)
    if _is_cut(text):
        raise cut_line_error(text, source)
    if rows and bare_heading:
        raise InputError("the file is cut short: no port follows this heading", *bare_heading)
    return rows


def _is_cut(text: str) -> bool:
    """A row ends with a remark in brackets, in the versions that print one."""
    last = open_line(text)
    if _NEAR.match(last):
        return '" (' in text and not last.endswith((")", 'available"'))
    return stops_within(last, "Switch:", "CA:", "Router:") or _CUT_AT_ITS_START.fullmatch(last) is not None


def _adapter_cables(rows: list[_Row]) -> Iterator[AdapterCable]:
    """Where no heading says, a switch is what has lines for more ports than there are planes."""
    lines = collections.Counter(row.near.guid for row in rows)
    for near, far, kind, rate, _, place in rows:
        if far and kind is not _SWITCH and lines[near.guid] <= _MOST_PLANES and not is_named_as_a_switch(near.name):
            yield AdapterCable(near.guid, near.name, (far.guid, far.lid, far.name), far.name, *rate, place)


def _lid(text: str) -> int:
    return int(text) if int(text) <= MAX_UNICAST_LID else 0


def _with_far_guids(rows: list[_Row], draft: Draft) -> list[_Row]:
    """The plain form gives the far end's LID, port and name. Find the line that is that end's own."""
    by_cable, by_node = collections.defaultdict(set), collections.defaultdict(set)
    for near, far, *_ in rows:
        by_node[near.lid, near.name.strip()].add(near.guid)
        if far is not None:
            by_cable[_marks(near), _marks(far)].add(near.guid)
    joined = []
    for row in rows:
        if (far := row.far) is not None and not far.guid:
            guids = by_cable.get((_marks(far), _marks(row.near))) or by_node.get((far.lid, far.name.strip()), set())
            if len(guids) > 1:
                raise InputError(
                    f'{len(guids)} nodes are named "{excerpt(far.name)}" and no LID tells them apart, as before a '
                    "manager has run; give the output of iblinkinfo -l or of ibnetdiscover",
                    *row.place,
                )
            # A node without LID or line of its own is known by nothing but its cable.
            known_by = f"{far.name} {far.lid}" if far.lid else f"{far.name} {row.near.guid} {row.near.label}"
            row = row._replace(
                far=far._replace(guid=min(guids, default=0) or draft.made_up_guid(NodeKind.HOST, known_by))
            )
        joined.append(row)
    return joined


def _marks(port: _Port) -> tuple[int, str, str]:
    return port.lid, port.label, port.name.strip()


def _kinds(rows: list[_Row]) -> dict[int, NodeKind]:
    """By port GUID. Where no heading says, a switch is what has one GUID on several ports, or a port above 2."""
    ports = [port for row in rows for port in (row.near, row.far) if port is not None]
    kinds, first_labels = {port.guid: NodeKind.HOST for port in ports}, dict[int, str]()
    for _, label, name, guid in ports:
        if first_labels.setdefault(guid, label) != label or is_a_switchs_port(label, name):
            kinds[guid] = _SWITCH
    return kinds | {row.near.guid: row.kind for row in rows if row.kind}


def _labels(rows: list[_Row], kinds: dict[int, NodeKind]) -> dict[int, dict[str, int]]:
    """For each switch that has labels. Its lines, those of ports that are down included, come in the ports' order."""
    labels: dict[int, dict[str, int]] = {}
    for port in (row.near for row in rows if kinds[row.near.guid] is _SWITCH):
        own = labels.setdefault(port.guid, {})
        own.setdefault(port.label, len(own) + 1)
    return {guid: own for guid, own in labels.items() if not all(map(str.isdecimal, own))}
