"""opensm-subnet.lst, and ibdiagnet's .lst: one line for each end of each cable."""

import re
from collections.abc import Container, Iterator

from emu.base.enums import NodeKind, Speed
from emu.base.errors import InputError
from emu.base.text import counted, first_few
from emu.fabric.model import End, Fabric, Node, guid_order
from emu.formats.fabrics.draft import Draft, address_of, damaged_line_error, rate_of
from emu.formats.text import Place, description, excerpt, stripped_lines, unended_line

FILE_NAMES = ("opensm-subnet.lst", "subnet.lst", "ibdiagnet2.lst", "ibdiagnet.lst")
SIGNATURE = re.compile(r"^[^\S\n]*+\{[^\S\n]*+[\w-]++[^\S\n]++Ports:", re.MULTILINE)

_HEX = "([0-9a-f]{1,16})"
_END = (
    rf"\{{\s*+(SW|CA|Rt)(-SM)?\s++Ports:{_HEX}\s++SystemGUID:{_HEX}\s++NodeGUID:{_HEX}\s++PortGUID:{_HEX}\s++"
    rf"VenID:{_HEX}\s++DevID:{_HEX}\s++Rev:\w++\s++\{{(.{{0,256}}?)\}}\s++LID:{_HEX}\s++PN:{_HEX}\s*+\}}\s*+"
)
_END_FIELDS = 11
_LINE = re.compile(
    rf"{_END}{_END}PHY=([^\sx]{{0,9}})x?\s++LOG=(ACT|ARM|INI|DWN|\S++(?=\s))(?:\s++SPD=(\S++)|\s*+$)", re.IGNORECASE
)

_KIND_WORDS = {NodeKind.SWITCH: "SW", NodeKind.HOST: "CA", NodeKind.ROUTER: "Rt"}
_KINDS = {word.casefold(): kind for kind, word in _KIND_WORDS.items()}
_SPEED_WORDS = dict(zip(Speed, ("2.5", "5", "10", "FDR10", "14", "25", "50", "100", "200"), strict=True))
_NO_BRACES = str.maketrans("{}", "()")


def parse(text: str, source: str) -> Fabric:
    draft = Draft()
    has_speeds = " SPD=" in text
    if speed := _speed_that_may_be_cut(text):
        draft.warnings.append(f"the file may be cut short: it stops at SPD={speed}, which no other line has")
    listed: dict[End, End] = {}
    for line, place in stripped_lines(text, source):
        if match := _LINE.match(line):
            *fields, width, state, speed = match.groups()
            node, port = _read_end(draft, fields[:_END_FIELDS], place)
            peer, peer_port = _read_end(draft, fields[_END_FIELDS:], place)
            if speed is None and has_speeds:
                raise InputError(f"the line is cut short: {excerpt(line)}", *place)
            listed[End(node.guid, port)] = End(peer.guid, peer_port)
            if state.upper() != "DWN":
                # ibdiagnet lists each cable once, and OpenSM from both ends. Lists without speeds date from SDR.
                draft.cable(node, port, peer, peer_port, rate_of(width, speed or "SDR"), place)
                draft.note_state(End(node.guid, port), state)
        elif line.startswith("{"):
            raise damaged_line_error(line, place)
        else:
            draft.skip(line, place)
    fabric = draft.finish()
    once = [fabric.label(near) for near, far in listed.items() if far not in listed]
    if 0 < len(once) < len(listed):
        cables = counted(len(once), "cable")
        fabric.warnings.append(f"{cables} listed at one end only, so the file may be cut short ({first_few(once)})")
    return fabric


def _read_end(draft: Draft, fields: list[str], place: Place) -> tuple[Node, int]:
    kind, manager, *numbers, name, lid_text, port_text = fields
    port_count, system_guid, guid, port_guid, vendor_id, device_id = (int(number, 16) for number in numbers)
    port = int(port_text, 16)
    if not device_id & 0xFFFF:  # OpenSM prints the far end's device id shifted left by 16 bits
        device_id >>= 16
    node = Node(guid, _KINDS[kind.casefold()], name, port_count, system_guid, vendor_id & 0xFFFFFF, device_id & 0xFFFF)
    node = draft.mention(node, port, address_of(port_guid, int(lid_text, 16)), place)
    if manager and draft.origin is None and 0 < port <= node.port_count:
        draft.origin = End(guid, 0 if node.is_switch else port)
    return node, port


def _speed_that_may_be_cut(text: str) -> str | None:
    """Where no newline follows, `SPD=10` may be what is left of `SPD=100`."""
    _, mark, speed = unended_line(text).rpartition(" SPD=")
    may_go_on = mark and any(word.startswith(speed) and word != speed for word in _SPEED_WORDS.values())
    return speed if may_go_on and f" SPD={speed}\n" not in text else None


def write(fabric: Fabric, lids: dict[int, int], inactive: Container[End] = ()) -> Iterator[str]:
    """Write the list as OpenSM does. `lids` is by port GUID, and the fabric's origin is marked as the manager."""
    names = {guid: description(node.name).translate(_NO_BRACES) for guid, node in fabric.nodes.items()}

    def end(node: Node, port: int, ids: str) -> str:
        guid = node.address(port).guid
        manager = "-SM" if fabric.origin == (node.guid, 0 if node.is_switch else port) else ""
        return (
            f"{{ {_KIND_WORDS[node.kind]}{manager} Ports:{node.port_count:02X} SystemGUID:{node.system_guid:016x} "
            f"NodeGUID:{node.guid:016x} PortGUID:{guid:016x} {ids} Rev:000000A1 "
            f"{{{names[node.guid]}}} LID:{lids.get(guid, 0):04X} PN:{port:02X} }}"
        )

    for guid in sorted(fabric.nodes, key=guid_order):
        node = fabric.nodes[guid]
        for port, link in sorted(node.links.items()):
            peer = fabric.nodes[link.peer_guid]
            near = end(node, port, f"VenID:{node.vendor_id:06X} DevID:{node.device_id:04X}")
            far = end(peer, link.peer_port, f"VenID:{peer.vendor_id:08X} DevID:{peer.device_id << 16:04X}")
            state = "INI" if End(guid, port) in inactive or End(*link[:2]) in inactive else "ACT"
            yield f"{near} {far} PHY={link.width}x LOG={state} SPD={_SPEED_WORDS[link.speed]}\n"
