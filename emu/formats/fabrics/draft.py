"""What the readers of fabric files share: statements are collected line by line, then checked against each other."""

import collections
import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from emu.base.enums import DEFAULT_SPEED, DEFAULT_WIDTH, WIDTHS, NodeKind, PortState, Speed
from emu.base.errors import InputError, LimitError
from emu.base.limits import MAX_LMC, MAX_PORTS, MAX_UNICAST_LID
from emu.base.text import counted, first_few
from emu.fabric.blueprint import stable_guid
from emu.fabric.model import Address, End, Fabric, Link, Node, Readings
from emu.formats.fabrics.planes import AdapterCable, multi_plane_error, refuse_planes
from emu.formats.text import excerpt, open_line
from emu.wire.port_info import MTU_4096

Place: TypeAlias = tuple[str, int]
"""A file and a line in it."""

_SWITCH = NodeKind.SWITCH  # looking a member up is slow
_MAX_NODES = 4 * MAX_UNICAST_LID  # a file may hold several subnets
_TOOL_ERROR = re.compile(r"ibwarn|ibpanic|iberror|\.c:[0-9]+;|bad status|^-E- ")
_SPEEDS_BY_LANE_GBPS = {
    2: Speed.SDR, 5: Speed.DDR, 10: Speed.QDR, 14: Speed.FDR, 25: Speed.EDR, 50: Speed.HDR, 53: Speed.HDR,
    100: Speed.NDR, 106: Speed.NDR, 200: Speed.XDR, 212: Speed.XDR,
}  # fmt: skip
_LANE_GBPS = re.compile(r"[0-9]{1,3}(?![0-9])")

_new_address: Callable[[tuple[int, int, int]], Address] = functools.partial(tuple.__new__, Address)
claimed_link: Callable[[tuple[int, int, int | None, Speed | None]], Link] = functools.partial(tuple.__new__, Link)
"""Until the draft is finished, a link's width or speed may be unknown."""


class Rate(NamedTuple):
    """None stands for a value that the file gives and that is not known."""

    width: int | None
    speed: Speed | None


def rate_of(width: str, speed: str) -> Rate:
    """The speed is a name such as `EDR`, or a lane's rate such as `25` or `25.78125 Gbps`."""
    lanes = int(width) if width.isdecimal() and len(width) < 3 else None
    if "FDR10" in (speed := speed.upper()):
        speed = "FDR10"
    gbps = _LANE_GBPS.match(speed)
    known = _SPEEDS_BY_LANE_GBPS.get(int(gbps[0])) if gbps else Speed.__members__.get(speed)
    return Rate(lanes if lanes in WIDTHS else None, known)


def address_of(guid: int, lid: int, lmc: int = 0) -> Address:
    """A port that no manager has reached shows LID 0 or 65535."""
    return _new_address((guid, lid, lmc if lmc < MAX_LMC else MAX_LMC) if 0 < lid <= MAX_UNICAST_LID else (guid, 0, 0))


def require_port(node: Node, port: int, place: Place) -> None:
    if not 0 < port <= node.port_count:
        raise InputError(f"{node.label} has {counted(node.port_count, 'port')}, and no port {port}", *place)


def cut_line_error(text: str, source: str) -> InputError:
    return InputError(f"the last line is cut short: {excerpt(open_line(text))}", source, text.count("\n") + 1)


def stops_within(line: str, *words: str) -> bool:
    """Whether a line is the start of one of the words that begin a format's lines."""
    return bool(line) and any(word.startswith(line) for word in words)


class Draft:
    """A fabric as far as a file has described it."""

    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        self.warnings: list[str] = []
        self.origin: End | None = None
        self.rebuilt: set[int] = set()
        """The GUIDs of the nodes that are known only from their neighbours' lines."""
        self.states: dict[End, PortState] = {}
        """Of the ports that are not Active. This and the next four become the fabric's `Readings`."""
        self.mtu_bytes: dict[End, int] = {}
        self.data_lanes: dict[End, int] = {}
        self.linear_tops: dict[int, int] = {}
        self.adaptive_sl_masks: dict[int, int] | None = None
        self.unanswered: list[End] = []
        """The ports that are up, but whose far end did not answer."""
        self.find_claim: Callable[[Node, int], Place] | None = None
        """From a reader that sets links itself, for speed: it looks for the line of one that turns out wrong."""
        self._places: dict[int, Place] = {}
        self._claims: dict[tuple[int, int], Place] = {}
        self._laid = False
        self._tool_errors, self._first_tool_error = 0, ""

    def add(self, node: Node, place: Place) -> Node:
        if node.guid in self.nodes:
            first = f"{self.nodes[node.guid].label} on {_line(self._places[node.guid], place)}"
            raise InputError(f"{node.label} has GUID {node.guid:#018x}, and so has {first}", *place)
        if not 0 < node.guid < 1 << 64:
            raise InputError(f"the GUID of {node.label} must be a 64-bit number other than 0", *place)
        if not 1 <= node.port_count <= MAX_PORTS:
            raise LimitError(f"{node.label} has {node.port_count} ports; a node has 1 to {MAX_PORTS}", *place)
        if len(self.nodes) >= _MAX_NODES:
            raise LimitError(f"a file holds at most {_MAX_NODES:,} nodes", *place)
        self.nodes[node.guid], self._places[node.guid] = node, place
        return node

    def mention(self, node: Node, port: int, address: Address, place: Place) -> Node:
        """For files that describe a node again with each of its ports. Returns the node as first described."""
        known = self.nodes.get(node.guid)
        if known is None or known.kind is not node.kind:
            known = self.add(node, place)
        known.port_count = max(known.port_count, min(node.port_count, MAX_PORTS))
        if known.addresses.setdefault(0 if known.is_switch else port, address).guid != address.guid:
            raise InputError(f"port {port} of {known.label} had another GUID on an earlier line", *place)
        return known

    def widen(self, node: Node, port: int, place: Place) -> None:
        """For files that tell a node's ports one by one."""
        node.port_count = max(node.port_count, min(port, MAX_PORTS))
        require_port(node, port, place)

    def claim(self, node: Node, port: int, peer: Node, peer_port: int, rate: Rate, place: Place) -> None:
        """Note that a line says where the cable at a port leads."""
        link = claimed_link((peer.guid, peer_port, *rate))
        if node.links.setdefault(port, link) is link:
            self._claims[node.guid, port] = place
        elif node.links[port][:2] != link[:2]:
            raise self._disagreement(End(node.guid, port), End(peer.guid, peer_port), place)

    def cable(self, node: Node, port: int, peer: Node, peer_port: int, rate: Rate, place: Place) -> None:
        """For files that need not list a cable from both ends."""
        self.claim(node, port, peer, peer_port, rate, place)
        self.claim(peer, peer_port, node, port, rate, place)

    def skip(self, line: str, place: Place) -> None:
        """Pass over a line that is no part of the format, but remember it if the tool was reporting an error."""
        if _TOOL_ERROR.search(line):
            self._tool_errors += 1
            self._first_tool_error = self._first_tool_error or f"line {place[1]}: {excerpt(line)}"

    def note_state(self, end: End, word: str) -> None:
        """For a port that is up. The tools spell its state in many ways, such as `INI` and `Initialize`."""
        if (start := word[:3].upper()) != "ACT":
            self.states[end] = PortState.ARMED if start == "ARM" else PortState.INIT

    def note_mtu(self, end: End, code: int) -> None:
        """A number that is no code of NeighborMTU tells nothing."""
        if 1 <= code <= MTU_4096:
            self.mtu_bytes[end] = 128 << code

    def made_up_guid(self, kind: NodeKind, name: str) -> int:
        """For a node whose GUID the file does not give. It is the same in every file that names the node."""
        return stable_guid(kind, name, self.nodes)

    def lay_cables(self) -> None:
        """After this, every cable is at both its ends."""
        if self._laid:
            return
        refuse_planes(self._xdr_adapter_cables())
        if not self._ends_agree():
            self._settle()
        self._laid = True

    def finish(self) -> Fabric:
        if self._tool_errors:
            errors = counted(self._tool_errors, "error message")
            self.warnings.append(f"the dump may be incomplete: it holds {errors} ({self._first_tool_error})")
        if self.rebuilt:
            names = [node.label for node in self.nodes.values() if node.guid in self.rebuilt]
            self.warnings.append(
                f"{counted(len(names), 'node')} without a record, rebuilt from the neighbours' lines "
                f"({first_few(names)}): the dump is incomplete or cut short"
            )
        self.lay_cables()
        self._check_addresses()
        readings = Readings(self.states, self.mtu_bytes, self.data_lanes, self.linear_tops, self.adaptive_sl_masks)
        readings = readings.of_cabled_ports(self.nodes)
        fabric = Fabric(self.nodes, self.origin, self.warnings, frozenset(readings.states), readings=readings)
        cables = fabric.cables() if fabric.inactive else ()
        if idle := [fabric.label(cable.a) for cable in cables if {cable.a, cable.b} & fabric.inactive]:
            self.warnings.append(f"{counted(len(idle), 'cable')} up but not Active ({first_few(idle)})")
        if silent := [fabric.label(end) for end in self.unanswered]:
            ports = counted(len(silent), "port")
            self.warnings.append(f"the dump is incomplete: nothing answered beyond {ports} ({first_few(silent)})")
        if self.nodes and not any(node.links for node in self.nodes.values()):
            self.warnings.append(
                f"the dump has no cable: discovery got no further than {next(iter(self.nodes.values())).label}, "
                "as happens when its port is down"
            )
        return fabric

    def _xdr_adapter_cables(self) -> Iterator[AdapterCable]:
        xdr = Speed.XDR
        for node in self.nodes.values():
            if node.kind is not _SWITCH:
                for port, (peer_guid, _, width, speed) in node.links.items():
                    if speed is xdr:
                        peer_name = self.nodes[peer_guid].name
                        place = self._places[node.guid]
                        yield AdapterCable(node.address(port).guid, node.name, peer_guid, peer_name, width, xdr, place)

    def _ends_agree(self) -> bool:
        """Whether every cable is claimed alike by both its ends, at ports that exist and with a known rate."""
        nodes, unanswered = self.nodes, 0
        for guid, node in nodes.items():
            if (links := node.links) and (0 in links or max(links) > node.port_count):
                return False
            unanswered += len(links)
            for port, link in links.items():
                if link[0] > guid:
                    peer_guid, peer_port, width, speed = link
                    if width and speed and nodes[peer_guid].links.get(peer_port) == (guid, port, width, speed):
                        unanswered -= 2
        return not unanswered

    def _settle(self) -> None:
        """Lay the cables that only one end names, or whose rate is in doubt."""
        usual_width, usual_speed = self._usual_rate()
        troubles: dict[str, list[str]] = collections.defaultdict(list)
        claims = [(node, port, link) for node in self.nodes.values() for port, link in node.links.items()]
        for node, port, link in claims:
            peer = self.nodes[link.peer_guid]
            near, far = End(node.guid, port), End(peer.guid, link.peer_port)
            if node.links[port] is not link:  # settled from its other end
                continue
            if near == far or not (0 < port <= node.port_count and 0 < far.port <= peer.port_count):
                require_port(node, port, place := self._place_of(near))
                require_port(peer, far.port, place)
                raise InputError(f"port {port} of {node.label} is cabled to itself", *place)
            if far.port not in peer.links:
                self.claim(peer, far.port, node, port, Rate(*link[2:]), self._place_of(near))
                if far.guid not in self.rebuilt:
                    troubles["listed at one end only, so the file may be cut short"].append(self._label(near))
            if (answer := peer.links[far.port])[:2] != near:
                raise self._disagreement(far, near, self._place_of(near))
            widths = [side.width for side in (link, answer) if side.width]
            speeds = [side.speed for side in (link, answer) if side.speed]
            if len(set(widths)) > 1 or len(set(speeds)) > 1:
                troubles["with another rate at each end; the lower is taken"].append(self._label(near))
            if not widths:
                troubles[f"of unknown width; {usual_width}x is assumed"].append(self._label(near))
            if not speeds:
                troubles[f"of unknown speed; {usual_speed.name} is assumed"].append(self._label(near))
            settled = min(widths, default=usual_width), min(speeds, default=usual_speed)
            node.links[port], peer.links[far.port] = Link(*far, *settled), Link(*near, *settled)
        self.warnings += [
            f"{counted(len(ends), 'cable')} {what} ({first_few(ends)})" for what, ends in troubles.items()
        ]

    def _usual_rate(self) -> tuple[int, Speed]:
        counts = collections.Counter(link[2:] for node in self.nodes.values() for link in node.links.values())
        rates = [Rate(*rate) for rate, _ in counts.most_common()]
        width = next((rate.width for rate in rates if rate.width), DEFAULT_WIDTH)
        return width, next((rate.speed for rate in rates if rate.speed), DEFAULT_SPEED)

    def _check_addresses(self) -> None:
        """Give every end port its address, and see that no two share a GUID."""
        owners: dict[int, tuple[int, int]] = {}
        for guid, node in self.nodes.items():
            for port in (0,) if node.kind is _SWITCH else node.links:
                address = node.addresses.get(port) or node.addresses.setdefault(port, node.address(port))
                if address.guid in owners or not address.guid:
                    other = owners.get(address.guid)
                    if other and other[0] == guid and node.links[port].speed is Speed.XDR:
                        raise multi_plane_error(node.name, self._places[guid])
                    clash = f"and so has {self._label(End(*other))}" if other else "which is not valid"
                    cause = f"{self._label(End(guid, port))} has port GUID {address.guid:#018x}, {clash}"
                    raise InputError(cause, *self._places[guid])
                owners[address.guid] = guid, port

    def _disagreement(self, end: End, other: End, place: Place) -> InputError:
        link, earlier = self.nodes[end.guid].links[end.port], self._place_of(end)
        here, there = self._label(other), self._label(End(*link[:2]))
        return InputError(
            f"port {end.port} of {self.nodes[end.guid].label} has two cables: "
            f"to {there} on {_line(earlier, place)}, and to {here} on line {place[1]}",
            *place,
        )

    def _place_of(self, end: End) -> Place:
        if self.find_claim and end not in self._claims:
            return self.find_claim(self.nodes[end.guid], end.port)
        return self._claims[end]

    def _label(self, end: End) -> str:
        return f"{self.nodes[end.guid].label}:{end.port}"


def _line(place: Place, seen_from: Place) -> str:
    return f"line {place[1]}" + ("" if place[0] == seen_from[0] else f" of {place[0]}")
