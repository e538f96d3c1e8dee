"""The reader of node records, as ibnetdiscover and ibdiagnet print them and as ibsim's net files hold them."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from emu.base.enums import NodeKind
from emu.base.errors import InputError, LimitError
from emu.base.limits import MAX_FABRIC_FILE_BYTES, MAX_PORTS
from emu.base.text import counted, first_few
from emu.fabric.model import End, Fabric, Node
from emu.formats.fabrics import plain_dump
from emu.formats.fabrics.draft import Draft, Place, Rate, address_of, rate_of, require_port
from emu.formats.fabrics.ibsim import SETTING, Settings
from emu.formats.text import excerpt, numbered_lines, read_text

SIGNATURE = re.compile(r'^[^\S\n]*+(?:(?ai:switch|h?ca|rt|router)[^\S\n]*+[0-9]++|include)[^\S\n]*+"', re.MULTILINE)

_HEADER = re.compile(r'(?ai:(switch|h?ca|rt|router))\s*([0-9]{1,9})\s*"([^"]*)"[^#]*(?:#\s*(.*))?')
_HEADER_START = re.compile(r'(?:Switch|Hca|Ca|Rt)\s*(?:[0-9]|"[^"]*"\s*$)')
_PORT = re.compile(r'@?\[\s*([0-9]{1,9})\s*\]([^"#]*)"([^"]*)"\s*+(?:\[\s*([0-9]{1,9})\s*\]|(?!\[))([^#]*)(.*)')
_PORT_START = re.compile(r'@?\[[-\s]*+[0-9]++\s*+(?:\]\s*+(?:$|[#(\["\u201c]|\S+\[)|$|")')
_GUID_ID = re.compile(r"([SHR])-([0-9a-fA-F]{16})")
_PORT_GUID = re.compile(r"\((?:0x)?([0-9a-fA-F]{1,16})\)\s*$")
_OWN_LID = re.compile(r"#\s*lid\s+([0-9]{1,9})(?:\s+lmc\s+([0-9]{1,9}))?")
_LID = re.compile(r"\blid\s+([0-9]{1,9})(?:\s+lmc\s+([0-9]{1,9}))?")
_RATE = re.compile(r"(?<!\S)([1-9][0-9]?|\?+)[xX]([A-Za-z?][\w?]*)")
_AFTER_BARE_NAME = re.compile(r"(?:^|\s)(?:(?:enhanced|base)\sport\s0|lid\s[0-9])")
_ORIGIN = re.compile(r"#\s*Initiated\s+from\s+node\s+(?:0x)?([0-9a-fA-F]{1,16})\s+port\s+(?:0x)?([0-9a-fA-F]{1,16})")
_INCLUDE = re.compile(r'include\s*"([^"]+)"')
_KINDS = {"s": NodeKind.SWITCH, "c": NodeKind.HOST, "h": NodeKind.HOST, "r": NodeKind.ROUTER}

_SWITCH = NodeKind.SWITCH  # looking a member up is slow, and is done for each line
_MAX_INCLUDES = 256
_MAX_INCLUDE_DEPTH = 8

_PortLine: TypeAlias = tuple[Node, int, str, int, Rate, Place, str, str]
"""The node and its port, the peer's id and port, the rate, the place, and the text before and after the `#`."""


def parse(text: str, source: str) -> Fabric:
    if plain := plain_dump.read(text):
        fabric, remarks = plain
    else:
        reader = _Reader()
        reader.read(text, source)
        fabric, remarks = reader.finish(), [reader.last_origin]
    for origin in filter(None, map(_ORIGIN.match, remarks)):
        fabric.origin = _origin_in(fabric, int(origin[1], 16), int(origin[2], 16))
    return fabric


class _Reader:
    def __init__(self) -> None:
        self._draft, self._settings = Draft(), Settings()
        self._by_id: dict[str, Node] = {}
        self._aliases: dict[str, tuple[Node, int, Rate]] = {}
        self._port_lines: list[_PortLine] = []
        self._rates: dict[str, Rate | None] = {}
        self._node: Node | None = None
        self._port_lines_left = 0
        self._commands = 0
        self.last_origin = ""
        """The last remark that says where the dump was made from."""
        self._includes, self._included_chars = 0, 0

    def read(self, text: str, source: str, depth: int = 0) -> None:
        for number, line in numbered_lines(self._without_cut_line(text)):
            if not (line := line.strip()):
                continue
            place = (source, number)
            if line[0] in "[@" and (match := _PORT.match(line)):
                self._port(match, place)
            elif match := SETTING.match(line):
                self._settings.apply(match, place)
                self._node = None
            elif match := _HEADER.match(line):
                self._header(match, place)
            elif match := _INCLUDE.match(line):
                self._include(match[1], place, depth)
            else:
                self._other(line, place)

    def finish(self) -> Fabric:
        draft, by_id = self._draft, self._by_id
        for entry in self._port_lines:
            node, port, peer_id, peer_port, rate, place, _, _ = entry
            peer = by_id.get(peer_id)
            if peer is None and peer_id in self._aliases:
                peer, peer_port, peer_rate = self._aliases[peer_id]
                draft.claim(peer, peer_port, node, port, peer_rate, place)
            elif peer is None or peer.guid in draft.rebuilt:
                peer = self._rebuild(entry)
            draft.claim(node, port, peer, peer_port, rate, place)
            if peer.kind is not _SWITCH and peer_port not in peer.addresses:
                _set_address_from_neighbour(peer, entry)
        if draft.rebuilt:
            names = [node.label for node in draft.nodes.values() if node.guid in draft.rebuilt]
            draft.warnings.append(
                f"{counted(len(names), 'node')} without a record, rebuilt from the neighbours' lines "
                f"({first_few(names)}): the dump is incomplete or cut short"
            )
        if self._commands:
            draft.warnings.append(f'{counted(self._commands, "console command")} after "do" not run')
        return draft.finish()

    def _without_cut_line(self, text: str) -> str:
        """Drop a last line that stops midway. A dump's lines end with a rate or a description."""
        whole, _, last = text.rpartition("\n")
        if not last.strip() or not _GUID_ID.search(whole):
            return text
        if re.match(r"\[[0-9]*(?:\]|$)", last):  # not a shell's prompt
            rate = _RATE.search(last.rpartition('"')[2])
            rate_is_due = _RATE.search(whole) is not None or ("#" not in last and " lmc " in whole)
            cut = rate_is_due and (rate is None or rate_of(*rate.groups()).speed is None)
        else:
            cut = bool(SETTING.match(last) or (_HEADER_START.match(last) and last.count('"') < 4))
        if cut:
            self._draft.warnings.append(f"the file is cut short; its last line is left out: {excerpt(last)}")
        return whole if cut else text

    def _header(self, match: re.Match[str], place: Place) -> None:
        kind, port_count, settings = _KINDS[match[1][0].lower()], int(match[2]), self._settings
        node_id, guid_id = settings.qualified(match[3]), _GUID_ID.fullmatch(match[3])
        name, facts = _split_comment(match[4] or "")
        if name is None or not (guid_id or '"' in match[4]):  # beside a name of the author's, bare words are a remark
            name = node_id
        guid_in_id, numbers = int(guid_id[2], 16) if guid_id else None, settings.numbers
        guid = settings.take_guid(kind, port_count, guid_in_id)
        vendor_id, device_id = numbers.pop("vendid", 0) & 0xFFFFFF, numbers.get("devid", 0) & 0xFFFF
        node = Node(guid, kind, name, port_count, numbers.pop("sysimgguid", guid), vendor_id, device_id)
        node.alias = "" if guid_in_id == guid else node_id
        self._node, self._port_lines_left = self._draft.add(node, place), 2 * MAX_PORTS
        if self._by_id.setdefault(node_id, node) is not node:
            raise InputError(f'there is already a node "{excerpt(node_id)}"', *place)
        if kind is _SWITCH:
            node.enhanced_port0 = "enhanced" in facts
            node.addresses[0] = address_of(numbers.pop("portguid", guid), *_lid_and_lmc(_LID.search(facts)))

    def _port(self, match: re.Match[str], place: Place) -> None:
        node = self._node
        if node is None:
            raise InputError("this port belongs to no node: a Switch, Ca or Hca line must come first", *place)
        self._port_lines_left -= 1
        if self._port_lines_left < 0:
            raise LimitError(f"{node.label} has far more port lines than ports", *place)
        port_text, own, peer_id, peer_port, options, comment = match.groups()
        port, facts = int(port_text), comment[comment.rfind('"') + 1 :]
        rate = self._rates.get(facts) or self._stated_rate(facts) or self._settings.rate(f"{options} {facts}", place)
        if node.kind is not _SWITCH:
            guid, lid = _PORT_GUID.search(own), _OWN_LID.match(comment)
            if guid or lid:
                port_guid = int(guid[1], 16) if guid else node.address(port).guid
                node.addresses[port] = address_of(port_guid, *_lid_and_lmc(lid))
        if match.string[0] == "@":
            require_port(node, port, place)
            self._aliases[self._settings.qualified("@" + peer_id)] = (node, port, rate)
            return
        if self._settings.module:
            peer_id = self._settings.qualified(peer_id)
        self._port_lines.append((node, port, peer_id, int(peer_port or 1), rate, place, options, comment))

    def _stated_rate(self, facts: str) -> Rate | None:
        match = _RATE.search(facts)
        rate = self._rates[facts] = rate_of(match[1], match[2]) if match else None
        return rate

    def _include(self, name: str, place: Place, depth: int) -> None:
        self._includes += 1
        if depth >= _MAX_INCLUDE_DEPTH or self._includes > _MAX_INCLUDES:
            raise LimitError(f"at most {_MAX_INCLUDES} files are included, {_MAX_INCLUDE_DEPTH} deep", *place)
        path = next(filter(os.path.isfile, (Path(place[0]).parent / name, Path(name))), None)
        if path is None:
            raise InputError(f'the included file "{excerpt(name)}" is not there', *place)
        text = read_text(path, MAX_FABRIC_FILE_BYTES - self._included_chars)
        self._included_chars += len(text)
        self.read(text, str(path), depth + 1)
        self._node = None

    def _other(self, line: str, place: Place) -> None:
        if line[0] == "#":
            if _ORIGIN.match(line):
                self.last_origin = line
        elif _PORT_START.match(line):
            raise InputError(f'a port is written [PORT] "PEER"[PORT], not: {excerpt(line)}', *place)
        elif _HEADER_START.match(line):
            raise InputError(f'a node is written KIND PORTS "ID", not: {excerpt(line)}', *place)
        elif line.startswith(("do ", "do\t")):
            self._commands += 1
        else:
            self._draft.skip(line, place)

    def _rebuild(self, entry: _PortLine) -> Node:
        """Make a node that has no record from what a neighbour's line says of it."""
        _, _, peer_id, peer_port, _, place, _, comment = entry
        peer = self._by_id.get(peer_id)
        if peer is None:
            guid_id = _GUID_ID.fullmatch(peer_id)
            if guid_id is None:
                raise InputError(f'the cable leads to "{excerpt(peer_id)}", and there is no such node', *place)
            guid, name = int(guid_id[2], 16), _split_comment(comment[comment.find('"') :])[0]
            peer = self._draft.add(Node(guid, _KINDS[guid_id[1].lower()], name or peer_id, 1, guid), place)
            self._by_id[peer_id] = peer
            self._draft.rebuilt.add(guid)
            if peer.is_switch:
                peer.addresses[0] = address_of(guid, _peer_lid(comment))
        peer.port_count = max(peer.port_count, min(peer_port, MAX_PORTS))
        return peer


def _origin_in(fabric: Fabric, guid: int, port_guid: int) -> End | None:
    if (node := fabric.nodes.get(guid)) is None:
        return None
    ports = (port for port, address in node.addresses.items() if address.guid == port_guid)
    return fabric.end((node, port) if (port := next(ports, None)) else node)


def _set_address_from_neighbour(peer: Node, entry: _PortLine) -> None:
    _, _, _, port, _, _, options, comment = entry
    if guid := _PORT_GUID.search(options):
        peer.addresses[port] = address_of(int(guid[1], 16), _peer_lid(comment))


def _split_comment(comment: str) -> tuple[str | None, str]:
    """The description, which may itself hold quotes, and the facts after it."""
    if comment.startswith('"') and (close := comment.rfind('"')):
        return comment[1:close], comment[close + 1 :]
    facts = _AFTER_BARE_NAME.search(comment)
    split = facts.start() if facts else len(comment)
    return comment[:split].strip('"') or None, comment[split:]


def _lid_and_lmc(match: re.Match[str] | None) -> tuple[int, int]:
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def _peer_lid(comment: str) -> int:
    return _lid_and_lmc(_LID.search(comment.rpartition('"')[2]))[0] if '"' in comment else 0
