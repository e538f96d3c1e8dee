"""Node records, as ibnetdiscover and ibdiagnet print them and as ibsim's net files hold them.

    Switch 36 "S-0002c90200001234"   # "leaf-1" base port 0 lid 7 lmc 0
    [1] "H-0002c90300005678"[1](2c90300005679)   # "node-01 HCA-1" lid 12 4xHDR

A port line may name a node whose record comes later. So `_Reader` first reads the headings and keeps the port lines
unparsed, and `_PortLines` parses them once every id is known. The module `ibsim` handles what net files add.

In this module, the `facts` of a line are what follows the description in its comment, such as `lid 12 4xHDR`.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from emu.base.enums import NodeKind
from emu.base.errors import InputError, LimitError
from emu.base.limits import MAX_FABRIC_FILE_BYTES, MAX_PORTS
from emu.base.text import counted
from emu.fabric.model import Fabric, Node
from emu.formats.fabrics.draft import Draft, Rate, address_of, claimed_link, rate_of, require_port, stops_within
from emu.formats.fabrics.ibsim import SETTING, Defaults, Settings
from emu.formats.text import Place, description, excerpt, read_text, unended_line

SIGNATURE = re.compile(r'^[^\S\n]*+(?:(?ai:switch|h?ca|rt|router)[^\S\n]*+[0-9]++|include)[^\S\n]*+"', re.MULTILINE)

# A statement is a node's heading with its port lines, further port lines, or any other line. A heading includes the
# settings that ibnetdiscover prints above it, as reading those line by line would double the time for a large dump.
_GAP = r"[^\S\n]*+"
_HEX = "([0-9a-f]{1,16}+)"
_STATEMENT = re.compile(
    rf"\s*+(?:(?:vendid=0x{_HEX}\ndevid=0x{_HEX}\nsysimgguid=0x{_HEX}\n"
    rf"(?:switchguid=0x{_HEX}\({_HEX}\)\n(?=Switch)|caguid=0x{_HEX}\n(?=Ca))|)"
    rf'((?ai:switch|h?ca|rt|router)){_GAP}([0-9]{{1,9}}+){_GAP}"([^"\n]*+)"[^#\n]*+#?+{_GAP}(.*+)\n'
    rf"(?P<ports>(?:\[.*+\n){{0,{MAX_PORTS}}})|(?P<more_ports>(?:{_GAP}@?\[.*+\n){{1,{MAX_PORTS}}})|(?P<other>.++)|\Z)"
)
_HEADING_START = re.compile(r'(?:Switch|Hca|Ca|Rt)\s*(?:[0-9]|"[^"]*"\s*$)')
_ORIGIN = re.compile(r"#\s*Initiated\s+from\s+node\s+(?:0x)?([0-9a-fA-F]{1,16})\s+port\s+(?:0x)?([0-9a-fA-F]{1,16})")
_FIRST_WORDS = (
    "Switch", "Hca", "Ca", "Rt", "include",
    "vendid", "devid", "sysimgguid", "switchguid", "caguid", "hcaguids", "rtguid",
)  # fmt: skip
_CUT_PORT_OR_INCLUDE = re.compile(r'\[[0-9]*+|\[.*["\]][^#"]*\s[wse]=?|include\s*+"[^"]*+')
_FULL_INFO = re.compile(r" w=[0-9]++ v=[0-9]")  # what -f adds after the rate
_INCLUDE = re.compile(r'include\s*"([^"]+)"')
_GUID_ID = re.compile(r"([SHR])-([0-9a-fA-F]{16})")
_RATE = re.compile(r"(?<!\S)([1-9][0-9]?|\?+)[xX]([A-Za-z?][\w?]*)")

# The parts of a port line.
_OWN_PORT = re.compile(r"\s*+(@?+)\[\s*+([0-9]{1,9}+)\s*+\]([^#]*+)")
_PEER_PORT = re.compile(r"\s*+\[\s*+([0-9]{1,9})\s*+\]")
_MEANT_AS_A_PORT = re.compile(r'@?\[[-\s]*+[0-9]++\s*+(?:\]\s*+(?:$|[#(\["\u201c]|\S+\[)|$|")')
_LABEL = re.compile(r"\s*\(([\w/]{1,32})\)")
_PORT_GUID = re.compile(r"\((?:0x|)([0-9a-fA-F]{1,16}+)\)\s*+$")
_OWN_LID = re.compile(r"[^#]*+#\s*+lid\s++([0-9]{1,9}+)(?:\s++lmc\s++([0-9]{1,9}+)|)")
_LID = re.compile(r"\blid\s+([0-9]{1,9})(?:\s+lmc\s+([0-9]{1,9}))?")
_AFTER_BARE_NAME = re.compile(r"(?:^|\s)(?:(?:enhanced|base)\sport\s0|lid\s[0-9])")
_PEER_PORT_CHARS = len("[254]")
_RATE_CHARS = len(" 4xFDR10")

_SWITCH = NodeKind.SWITCH  # looking up an enum's member is slow, and is done for each line
_MAX_INCLUDES = 256
_MAX_INCLUDE_DEPTH = 8

_KINDS_BY_LETTER = {"s": NodeKind.SWITCH, "c": NodeKind.HOST, "h": NodeKind.HOST, "r": NodeKind.ROUTER}
_WORDS = {
    NodeKind.SWITCH: ("Switch", "switchguid", "S"),
    NodeKind.HOST: ("Ca", "caguid", "H"),
    NodeKind.ROUTER: ("Rt", "rtguid", "R"),
}


def parse(text: str, source: str) -> Fabric:
    reader = _Reader()
    reader.read(text, source)
    return reader.finish()


class _Reader:
    def __init__(self) -> None:
        self._draft = Draft()
        self._settings = Settings()
        self._by_id: dict[str, Node] = {}
        self._ports = _PortLines(self._draft, self._by_id)
        self._node: Node | None = None
        """The node whose record is open."""
        self._commands = 0
        self._is_cut = False
        self._origin: re.Match[str] | None = None
        """The last comment that says where the dump was made from."""
        self._includes = 0
        self._included_chars = 0

    def read(self, text: str, source: str, depth: int = 0) -> None:
        text = self._without_cut_line(text) + "\n"
        number = 1
        counted_to = 0
        for statement in _STATEMENT.finditer(text):
            if (part := statement.lastgroup) is None:
                break
            start = statement.start(part)
            number += text.count("\n", counted_to, start)
            counted_to = start
            if part == "other":
                self._line(statement[part].rstrip(), (source, number), depth)
                continue
            if part == "ports":
                self._heading(statement.groups(), (source, number - 1))
            self._ports.keep(self._node, statement[part], (source, number), self._settings.defaults)

    def finish(self) -> Fabric:
        self._ports.read()
        self._draft.warnings += self._settings.warnings()
        if self._settings.awaits_node and not self._is_cut:
            self._draft.warnings.append("the file is cut short: no node follows its last settings")
        if self._commands:
            self._draft.warnings.append(f'{counted(self._commands, "console command")} after "do" not run')
        fabric = self._draft.finish()
        if self._origin and (node := fabric.nodes.get(int(self._origin[1], 16))):
            ports = (port for port, address in node.addresses.items() if address.guid == int(self._origin[2], 16))
            fabric.origin = fabric.end((node, port) if (port := next(ports, None)) else node)
        return fabric

    def _without_cut_line(self, text: str) -> str:
        whole, _, _ = text.rpartition("\n")
        last = unended_line(text)
        if not _stops_midway(last, whole):
            return text
        self._is_cut = True
        self._draft.warnings.append(f"the file is cut short; its last line is left out: {excerpt(last)}")
        return whole

    def _heading(self, fields: tuple[str, ...], place: Place) -> None:
        vendor, device, system, switch_guid, port_guid, host_guid, word, ports, node_id, comment, _, _, _ = fields
        kind = _KINDS_BY_LETTER[word[0].lower()]
        port_count = int(ports)
        settings = self._settings
        guid_id = _GUID_ID.fullmatch(node_id)
        guid_in_id = int(guid_id[2], 16) if guid_id else None
        if settings.defaults.module:
            node_id = settings.defaults.qualified(node_id)
        name, facts = _split_comment(comment.rstrip())
        if name is None or not (guid_id or '"' in comment):  # after an id such as "leaf", bare words are a comment
            name = node_id
        if vendor:  # the statement includes the settings above the heading
            guid = int(switch_guid or host_guid, 16)
            own_guid = int(port_guid or "0", 16)
            system_guid = int(system, 16)
            vendor_id, device_id = int(vendor, 16), int(device, 16)
            settings.continue_from(kind, port_count, guid, device_id)
        else:
            guid, own_guid, system_guid, vendor_id, device_id = settings.take_identity(kind, port_count, guid_in_id)
        if kind is _SWITCH and guid == system_guid and own_guid == guid_in_id:
            guid = own_guid  # ibdiagnet 2.6 states the system image GUID for each chip of a director
        node = Node(guid, kind, name, port_count, system_guid, vendor_id & 0xFFFFFF, device_id & 0xFFFF)
        if guid_in_id != guid:
            node.alias = node_id
        self._node = self._draft.add(node, place)
        if self._by_id.setdefault(node_id, node) is not node:
            raise InputError(f'there is already a node "{excerpt(node_id)}"', *place)
        if kind is _SWITCH:
            node.enhanced_port0 = "enhanced" in facts
            node.addresses[0] = address_of(own_guid, *_lid_and_lmc(facts))

    def _line(self, line: str, place: Place, depth: int) -> None:
        if match := SETTING.match(line):
            self._settings.apply(match, place)
            self._node = None
        elif match := _INCLUDE.match(line):
            self._include(match[1], place, depth)
        elif line[0] == "#":
            self._origin = _ORIGIN.match(line) or self._origin
        elif _HEADING_START.match(line):
            raise InputError(f'a node is written KIND PORTS "ID", not: {excerpt(line)}', *place)
        elif line.startswith(("do ", "do\t")):
            self._commands += 1
        else:
            self._draft.skip(line, place)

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


def _stops_midway(last: str, before: str) -> bool:
    """Whether a `last` line that no newline ends looks cut, given the text `before` it.

    A dump's lines end with a rate or a description, but the lines of a hand-written net file may end almost anywhere.
    """
    if stops_within(last, *_FIRST_WORDS) or _CUT_PORT_OR_INCLUDE.fullmatch(last):
        return True
    if not last or not _GUID_ID.search(before):
        return False
    if not re.match(r"\[[0-9]*\]", last):  # a shell's prompt may start with a bracket too
        return bool(SETTING.match(last) or (_HEADING_START.match(last) and last.count('"') < 4))
    facts = last.rpartition('"')[2]
    rate = _RATE.search(facts)
    if rate and _FULL_INFO.search(before) and not _FULL_INFO.search(facts):
        return True
    rate_is_due = _RATE.search(before) is not None or ("#" not in last and " lmc " in before)
    return rate_is_due and (rate is None or rate_of(*rate.groups()).speed is None)


class _PortLines:
    """The lines `[PORT] "PEER"[PORT] # comment`, which are kept until every node's id is known."""

    def __init__(self, draft: Draft, nodes_by_id: dict[str, Node]) -> None:
        self._draft = draft
        self._by_id = nodes_by_id
        self._runs: dict[int, list[tuple[str, Place, Defaults]]] = {}
        """By node GUID: each run of its port lines, with the place of the first and the settings in force."""
        self._aliases: dict[str, tuple[Node, int, Rate]] = {}
        self._deferred: list[tuple[Node, int, str, int, Rate, str, Place]] = []
        """The cables that lead to an alias or to a node without a record, or whose port has a cable already."""
        self._lines_by_port: dict[int, dict[int, tuple[Place, str]]] = {}
        # A dump spells the same few ports and rates again and again, so each spelling is parsed once.
        self._bare_heads: dict[str, int] = {}
        """A switch port's number by the text before the peer's id, where that text has no label and no alias."""
        self._peer_ports: dict[str, int] = {}
        self._rates: dict[str, Rate] = {}

    def keep(self, node: Node | None, lines: str, first: Place, defaults: Defaults) -> None:
        """Take whole lines that start with a bracket."""
        if node is None:
            for place, line in _placed(lines, first):
                if _MEANT_AS_A_PORT.match(line.strip()):
                    raise InputError("this port belongs to no node: a Switch, Ca or Hca line must come first", *place)
        elif (runs := self._runs.get(node.guid)) is None:
            self._runs[node.guid] = [(lines, first, defaults)]
        elif sum(run[0].count("\n") for run in runs) + lines.count("\n") <= 2 * MAX_PORTS:
            runs.append((lines, first, defaults))
        else:
            raise LimitError(f"{node.label} has far more port lines than ports", *first)

    def read(self) -> None:
        """Lay the cables, and give the hosts' ports their addresses."""
        draft = self._draft
        draft.find_claim = lambda node, port: self._line_of(node.guid, port)[0]
        for guid, runs in self._runs.items():
            for lines, first, defaults in runs:
                self._read_run(draft.nodes[guid], lines, first, defaults)
        for node, port, peer_id, peer_port, rate, rest, place in self._deferred:
            peer = self._by_id.get(peer_id)
            if peer is None and peer_id in self._aliases:
                peer, peer_port, peer_rate = self._aliases[peer_id]
                draft.claim(peer, peer_port, node, port, peer_rate, place)
            elif peer is None or peer.guid in draft.rebuilt:
                peer = self._rebuild(peer_id, peer_port, rest.partition("#")[2], place)
            draft.claim(node, port, peer, peer_port, rate, place)
        draft.lay_cables()
        draft.find_claim = None  # break the reference cycle, or the lines would live until the collector runs
        for node in draft.nodes.values():
            if node.kind is not _SWITCH and node.links.keys() != node.addresses.keys():
                self._take_addresses_from_neighbours(node)

    def _read_run(self, node: Node, lines: str, first: Place, defaults: Defaults) -> None:
        # Most of a large dump's time goes here. Splitting a line at its quotes takes half the time of a regex.
        source = first[0]
        is_host = node.kind is not _SWITCH
        bare_heads = {} if is_host else self._bare_heads
        for number, line in enumerate(lines.split("\n")[:-1], first[1]):
            if len(parts := line.split('"', 2)) < 3:
                self._refuse_or_skip(line, (source, number))
                continue
            head, peer_id, rest = parts
            port = bare_heads.get(head)
            peer_port = self._peer_ports.get(rest[:_PEER_PORT_CHARS]) or self._peer_port(rest)
            if peer_port is None or not (port or (own_port := _OWN_PORT.fullmatch(head))):
                self._refuse_or_skip(line, (source, number))
                continue
            rate = self._rates.get(rest[-_RATE_CHARS:]) or self._rate(rest, defaults, (source, number))
            if not port:
                assert own_port is not None
                alias, port_text, own = own_port.groups()
                port = int(port_text)
                if is_host:
                    _set_own_address(node, port, own, rest)
                elif label := _LABEL.match(own):
                    node.port_labels = {**(node.port_labels or {}), label[1]: port}
                elif not alias:
                    bare_heads[head] = port
                if alias:
                    require_port(node, port, (source, number))
                    self._aliases[defaults.qualified("@" + peer_id)] = (node, port, rate)
                    continue
            if defaults.module:
                peer_id = defaults.qualified(peer_id)
            if (peer := self._by_id.get(peer_id)) is not None and port not in node.links:
                node.links[port] = claimed_link((peer.guid, peer_port, rate[0], rate[1]))
            else:
                self._deferred.append((node, port, peer_id, peer_port, rate, rest, (source, number)))

    def _peer_port(self, rest: str) -> int | None:
        """The far port's number. It is 1 if the line leaves it out, and None if it is malformed."""
        if match := _PEER_PORT.match(rest):
            if match.end() <= _PEER_PORT_CHARS:
                self._peer_ports[rest[:_PEER_PORT_CHARS]] = int(match[1])
            return int(match[1])
        return None if rest.lstrip().startswith("[") else 1

    def _refuse_or_skip(self, line: str, place: Place) -> None:
        if _MEANT_AS_A_PORT.match(line.strip()):
            raise InputError(f'a port is written [PORT] "PEER"[PORT], not: {excerpt(line)}', *place)
        self._draft.skip(line, place)

    def _rate(self, rest: str, defaults: Defaults, place: Place) -> Rate:
        """The rate that the comment states, else that of ibsim's options."""
        options, _, comment = rest.partition("#")
        facts = comment.rpartition('"')[2]
        if (stated := _RATE.search(facts)) is None:
            return defaults.rate(f"{options} {facts}", place)
        rate = rate_of(stated[1], stated[2])
        if rest[-_RATE_CHARS:].endswith(f" {stated[0]}"):
            self._rates[rest[-_RATE_CHARS:]] = rate
        return rate

    def _line_of(self, guid: int, port: int) -> tuple[Place, str]:
        """Find a port's line again. Few lines are ever wanted, so a node's lines are indexed only on demand."""
        if guid not in self._lines_by_port:
            placed = [each for lines, first, _ in self._runs.get(guid, ()) for each in _placed(lines, first)]
            heads = ((_OWN_PORT.match(each[1]), each) for each in reversed(placed))
            self._lines_by_port[guid] = {int(head[2]): each for head, each in heads if head}
        return self._lines_by_port[guid].get(port, (("", 0), ""))

    def _take_addresses_from_neighbours(self, host: Node) -> None:
        for port, link in host.links.items():
            options, _, comment = self._line_of(link.peer_guid, link.peer_port)[1].split('"', 2)[-1].partition("#")
            if port not in host.addresses and (guid := _PORT_GUID.search(options)):
                host.addresses[port] = address_of(int(guid[1], 16), _peer_lid(comment))

    def _rebuild(self, peer_id: str, peer_port: int, comment: str, place: Place) -> Node:
        """Make a node that has no record from what a neighbour's line says of it."""
        peer = self._by_id.get(peer_id)
        if peer is None:
            guid_id = _GUID_ID.fullmatch(peer_id)
            if guid_id is None:
                raise InputError(f'the cable leads to "{excerpt(peer_id)}", and there is no such node', *place)
            guid = int(guid_id[2], 16)
            name, _ = _split_comment(comment[comment.find('"') :].rstrip())
            peer = self._draft.add(Node(guid, _KINDS_BY_LETTER[guid_id[1].lower()], name or peer_id, 1, guid), place)
            self._by_id[peer_id] = peer
            self._draft.rebuilt.add(guid)
            if peer.is_switch:
                peer.addresses[0] = address_of(guid, _peer_lid(comment))
        peer.port_count = max(peer.port_count, min(peer_port, MAX_PORTS))
        return peer


def _split_comment(comment: str) -> tuple[str | None, str]:
    """The description, which may itself hold quotes, and the facts after it."""
    if comment[:1] == '"' and (close := comment.rfind('"')):
        return comment[1:close], comment[close + 1 :]
    facts = _AFTER_BARE_NAME.search(comment)
    split = facts.start() if facts else len(comment)
    return comment[:split].strip('"') or None, comment[split:]


def _lid_and_lmc(facts: str) -> tuple[int, int]:
    match = _LID.search(facts)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def _peer_lid(comment: str) -> int:
    return _lid_and_lmc(comment.rpartition('"')[2])[0] if '"' in comment else 0


def _set_own_address(host: Node, port: int, own: str, rest: str) -> None:
    """Take a host port's GUID from the text before the peer's id, and its LID and LMC from the text after it."""
    guid = _PORT_GUID.search(own)
    lid = _OWN_LID.match(rest)
    if guid or lid:
        base, lmc = lid.groups("0") if lid else ("0", "0")
        host.addresses[port] = address_of(int(guid[1], 16) if guid else host.address(port).guid, int(base), int(lmc))


def _placed(lines: str, first: Place) -> Iterator[tuple[Place, str]]:
    return (((first[0], number), line) for number, line in enumerate(lines.split("\n"), first[1]))


def write(fabric: Fabric) -> Iterator[str]:
    """Write the fabric as ibnetdiscover would, in the order of its nodes. ibsim can load the text."""
    yield "#\n# Topology file: generated by emu\n#\n"
    if fabric.origin is not None:
        port_guid = fabric.nodes[fabric.origin.guid].address(fabric.origin.port).guid
        yield f"# Initiated from node {fabric.origin.guid:016x} port {port_guid:016x}\n"
    # ibsim takes any = on a port's line for a link option. The name stands unchanged in the node's own record.
    names = {guid: description(node.name).replace("=", "_") for guid, node in fabric.nodes.items()}
    for node in fabric.nodes.values():
        yield _heading_lines(node) + "".join(_port_line(fabric, node, port, names) for port in sorted(node.links))


def _heading_lines(node: Node) -> str:
    kind, guid_word, _ = _WORDS[node.kind]
    port_guid = facts = ""
    if node.is_switch:
        address = node.address(0)
        port_guid = f"({address.guid:x})"
        facts = f" {'enhanced' if node.enhanced_port0 else 'base'} port 0 lid {address.lid} lmc {address.lmc}"
    return (
        f"\nvendid=0x{node.vendor_id:x}\ndevid=0x{node.device_id:x}\nsysimgguid=0x{node.system_guid:x}\n"
        f"{guid_word}=0x{node.guid:x}{port_guid}\n"
        f'{kind}\t{node.port_count} {_id(node)}\t\t# "{description(node.name)}"{facts}\n'
    )


def _port_line(fabric: Fabric, node: Node, port: int, names: dict[int, str]) -> str:
    link = node.links[port]
    peer = fabric.nodes[link.peer_guid]
    near, far = node.address(port), peer.address(link.peer_port)
    own_guid, own_lid = ("", "") if node.is_switch else (f"({near.guid:x}) ", f"lid {near.lid} lmc {near.lmc} ")
    peer_guid = "" if peer.is_switch else f"({far.guid:x}) "
    return (
        f"[{port}]{own_guid}\t{_id(peer)}[{link.peer_port}]{peer_guid}\t\t"
        f'# {own_lid}"{names[peer.guid]}" lid {far.lid} {link.width}x{link.speed.name}\n'
    )


def _id(node: Node) -> str:
    return f'"{_WORDS[node.kind][2]}-{node.guid:016x}"'
