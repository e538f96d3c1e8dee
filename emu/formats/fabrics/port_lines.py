"""The lines `[PORT] "PEER"[PORT] # comment` under the headings of ibnetdiscover's records."""

import re
from collections.abc import Iterator

from emu.base.enums import NodeKind
from emu.base.errors import InputError, LimitError
from emu.base.limits import MAX_PORTS
from emu.fabric.model import Node
from emu.formats.fabrics.draft import Draft, Place, Rate, address_of, claimed_link, rate_of, require_port
from emu.formats.fabrics.ibsim import Defaults
from emu.formats.text import excerpt

GUID_ID = re.compile(r"([SHR])-([0-9a-fA-F]{16})")
RATE = re.compile(r"(?<!\S)([1-9][0-9]?|\?+)[xX]([A-Za-z?][\w?]*)")
KINDS_BY_LETTER = {"s": NodeKind.SWITCH, "c": NodeKind.HOST, "h": NodeKind.HOST, "r": NodeKind.ROUTER}

_HEAD = re.compile(r"\s*+(@?+)\[\s*+([0-9]{1,9}+)\s*+\]([^#]*+)")
_PEER_PORT = re.compile(r"\s*+\[\s*+([0-9]{1,9})\s*+\]")
_MEANT_AS_A_PORT = re.compile(r'@?\[[-\s]*+[0-9]++\s*+(?:\]\s*+(?:$|[#(\["\u201c]|\S+\[)|$|")')
_LABEL = re.compile(r"\s*\(([\w/]{1,32})\)")
_PORT_GUID = re.compile(r"\((?:0x|)([0-9a-fA-F]{1,16}+)\)\s*+$")
_OWN_LID = re.compile(r"[^#]*+#\s*+lid\s++([0-9]{1,9}+)(?:\s++lmc\s++([0-9]{1,9}+)|)")
_LID = re.compile(r"\blid\s+([0-9]{1,9})(?:\s+lmc\s+([0-9]{1,9}))?")
_AFTER_BARE_NAME = re.compile(r"(?:^|\s)(?:(?:enhanced|base)\sport\s0|lid\s[0-9])")

_SWITCH = NodeKind.SWITCH  # looking a member up is slow, and is done for each line
_START, _END = len("[254]"), len(" 4xFDR10")  # of what follows the peer's id


class PortLines:
    """Keeps the lines until every node's id is known."""

    def __init__(self, draft: Draft, nodes_by_id: dict[str, Node]) -> None:
        self._draft, self._by_id = draft, nodes_by_id
        self._runs: dict[int, list[tuple[str, Place, Defaults]]] = {}
        # A dump spells the same few ports and rates again and again, so each spelling is read once.
        self._bare_heads: dict[str, int] = {}
        self._numbers: dict[str, int] = {}
        self._rates: dict[str, Rate] = {}
        self._aliases: dict[str, tuple[Node, int, Rate]] = {}
        self._put_off: list[tuple[Node, int, str, int, Rate, str, Place]] = []
        self._indexes: dict[int, dict[int, tuple[Place, str]]] = {}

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
        for node, port, peer_id, peer_port, rate, rest, place in self._put_off:
            peer = self._by_id.get(peer_id)
            if peer is None and peer_id in self._aliases:
                peer, peer_port, peer_rate = self._aliases[peer_id]
                draft.claim(peer, peer_port, node, port, peer_rate, place)
            elif peer is None or peer.guid in draft.rebuilt:
                peer = self._rebuild(peer_id, peer_port, rest.partition("#")[2], place)
            draft.claim(node, port, peer, peer_port, rate, place)
        draft.lay_cables()
        draft.find_claim = None  # or all these lines would live until the collector runs
        for node in draft.nodes.values():
            if node.kind is not _SWITCH and node.links.keys() != node.addresses.keys():
                self._take_addresses_from_neighbours(node)

    def _read_run(self, node: Node, lines: str, first: Place, defaults: Defaults) -> None:
        # Most of a large dump's time goes here. Cutting a line at its marks takes half the time of a pattern.
        links, by_id, numbers, rates = node.links, self._by_id, self._numbers, self._rates
        source, module, is_host = first[0], defaults.module, node.kind is not _SWITCH
        bare_heads = {} if is_host else self._bare_heads
        for number, line in enumerate(lines.split("\n")[:-1], first[1]):
            if len(parts := line.split('"', 2)) < 3:
                self._refuse_or_skip(line, (source, number))
                continue
            head, peer_id, rest = parts
            port, peer_port = bare_heads.get(head), numbers.get(rest[:_START]) or self._peer_port(rest)
            if peer_port is None or not (port or (facts := _HEAD.fullmatch(head))):
                self._refuse_or_skip(line, (source, number))
                continue
            rate = rates.get(rest[-_END:]) or self._rate(rest, defaults, (source, number))
            if not port:
                assert facts is not None
                alias, port_text, own = facts.groups()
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
            if module:
                peer_id = defaults.qualified(peer_id)
            if peer_id in by_id and port not in links:
                links[port] = claimed_link((by_id[peer_id].guid, peer_port, rate[0], rate[1]))
            else:
                self._put_off.append((node, port, peer_id, peer_port, rate, rest, (source, number)))

    def _peer_port(self, rest: str) -> int | None:
        """1 if the line leaves it out, and None if it is malformed."""
        if match := _PEER_PORT.match(rest):
            if match.end() <= _START:
                self._numbers[rest[:_START]] = int(match[1])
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
        if (stated := RATE.search(facts)) is None:
            return defaults.rate(f"{options} {facts}", place)
        rate = rate_of(stated[1], stated[2])
        if rest[-_END:].endswith(f" {stated[0]}"):
            self._rates[rest[-_END:]] = rate
        return rate

    def _line_of(self, guid: int, port: int) -> tuple[Place, str]:
        """Find a port's line again. Few are ever wanted."""
        if guid not in self._indexes:
            placed = [each for lines, first, _ in self._runs.get(guid, ()) for each in _placed(lines, first)]
            heads = ((_HEAD.match(each[1]), each) for each in reversed(placed))
            self._indexes[guid] = {int(head[2]): each for head, each in heads if head}
        return self._indexes[guid].get(port, (("", 0), ""))

    def _take_addresses_from_neighbours(self, host: Node) -> None:
        for port, link in host.links.items():
            options, _, comment = self._line_of(link.peer_guid, link.peer_port)[1].split('"', 2)[-1].partition("#")
            if port not in host.addresses and (guid := _PORT_GUID.search(options)):
                host.addresses[port] = address_of(int(guid[1], 16), _peer_lid(comment))

    def _rebuild(self, peer_id: str, peer_port: int, comment: str, place: Place) -> Node:
        """Make a node that has no record from what a neighbour's line says of it."""
        peer = self._by_id.get(peer_id)
        if peer is None:
            guid_id = GUID_ID.fullmatch(peer_id)
            if guid_id is None:
                raise InputError(f'the cable leads to "{excerpt(peer_id)}", and there is no such node', *place)
            guid, name = int(guid_id[2], 16), split_comment(comment[comment.find('"') :].rstrip())[0]
            peer = self._draft.add(Node(guid, KINDS_BY_LETTER[guid_id[1].lower()], name or peer_id, 1, guid), place)
            self._by_id[peer_id] = peer
            self._draft.rebuilt.add(guid)
            if peer.is_switch:
                peer.addresses[0] = address_of(guid, _peer_lid(comment))
        peer.port_count = max(peer.port_count, min(peer_port, MAX_PORTS))
        return peer


def split_comment(comment: str) -> tuple[str | None, str]:
    """The description, which may itself hold quotes, and the facts after it."""
    if comment[:1] == '"' and (close := comment.rfind('"')):
        return comment[1:close], comment[close + 1 :]
    facts = _AFTER_BARE_NAME.search(comment)
    split = facts.start() if facts else len(comment)
    return comment[:split].strip('"') or None, comment[split:]


def lid_and_lmc(facts: str) -> tuple[int, int]:
    match = _LID.search(facts)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def _peer_lid(comment: str) -> int:
    return lid_and_lmc(comment.rpartition('"')[2])[0] if '"' in comment else 0


def _set_own_address(host: Node, port: int, own: str, rest: str) -> None:
    guid, lid = _PORT_GUID.search(own), _OWN_LID.match(rest)
    if guid or lid:
        base, lmc = lid.groups("0") if lid else ("0", "0")
        host.addresses[port] = address_of(int(guid[1], 16) if guid else host.address(port).guid, int(base), int(lmc))


def _placed(lines: str, first: Place) -> Iterator[tuple[Place, str]]:
    return (((first[0], number), line) for number, line in enumerate(lines.split("\n"), first[1]))
