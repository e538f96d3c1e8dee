"""What the readers of fabric files share: a `Draft` collects what the lines say, and then checks it as a whole.

A reader adds the nodes, and makes a *claim* for each line that says where the cable at a port leads. `finish` then
reconciles the two ends of every cable. Claims that contradict each other are an error that names both lines. A cable
that only one end lists, or whose rate is in doubt, is repaired with a warning.
"""

import collections
import functools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from emu.base.enums import DEFAULT_SPEED, DEFAULT_WIDTH, WIDTHS, NodeKind, PortState, Speed
from emu.base.errors import InputError, LimitError
from emu.base.limits import MAX_LMC, MAX_PORTS, MAX_UNICAST_LID
from emu.base.text import counted, first_few
from emu.fabric.model import Address, End, Fabric, Link, Node, Readings
from emu.fabric.names import machine_and_adapter
from emu.formats.text import Place, excerpt, unended_line
from emu.wire.port_info import MTU_4096

WIDTHS_BY_BIT = {1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
"""The width that each bit of PortInfo's LinkWidth fields stands for."""

_SWITCH = NodeKind.SWITCH  # looking up an enum's member is slow
_MAX_NODES = 4 * MAX_UNICAST_LID  # a file may hold several subnets
_TOOL_ERROR = re.compile(r"ibwarn|ibpanic|iberror|\.c:[0-9]+;|bad status|^-E- ")
_LANE_GBPS = re.compile(r"[0-9]{1,3}(?![0-9])")
_CHIP_IN_A_CHASSIS = re.compile(r"(MF0;.+:[^:/]+)/U[0-9]+\s*")
_WHOLE_PORT_LANES = 4
_SPEEDS_BY_LANE_GBPS = {
    2: Speed.SDR, 5: Speed.DDR, 10: Speed.QDR, 14: Speed.FDR, 25: Speed.EDR, 50: Speed.HDR, 53: Speed.HDR,
    100: Speed.NDR, 106: Speed.NDR, 200: Speed.XDR, 212: Speed.XDR,
}  # fmt: skip
_SPEEDS_BY_BIT = {
    1: Speed.SDR, 2: Speed.DDR, 4: Speed.QDR, 1 << 8: Speed.FDR, 2 << 8: Speed.EDR, 4 << 8: Speed.HDR,
    8 << 8: Speed.NDR, 1 << 16: Speed.FDR10, 1 << 24: Speed.XDR,
}  # fmt: skip

_new_address: Callable[[tuple[int, int, int]], Address] = functools.partial(tuple.__new__, Address)
claimed_link: Callable[[tuple[int, int, int | None, Speed | None]], Link] = functools.partial(tuple.__new__, Link)
"""Makes a Link whose width or speed may be None, as they may be until the draft is finished."""


class Rate(NamedTuple):
    """A link's width and speed. Each is None if the file gives a value that emu does not know."""

    width: int | None
    speed: Speed | None


def rate_of(width: str, speed: str) -> Rate:
    """Parse a rate. The speed is a name such as `EDR`, or a lane's rate such as `25` or `25.78125 Gbps`."""
    lanes = int(width) if width.isdecimal() and len(width) < 3 else None
    if "FDR10" in (speed := speed.upper()):
        speed = "FDR10"
    gbps = _LANE_GBPS.match(speed)
    known = _SPEEDS_BY_LANE_GBPS.get(int(gbps[0])) if gbps else Speed.__members__.get(speed)
    return Rate(lanes if lanes in WIDTHS else None, known)


def fastest_speed(mask: int) -> Speed | None:
    """From its low end, the mask has a byte each for LinkSpeed, LinkSpeedExt, the vendor's speeds and LinkSpeedExt2."""
    return max((speed for bit, speed in _SPEEDS_BY_BIT.items() if mask & bit), default=None)


def address_of(guid: int, lid: int, lmc: int = 0) -> Address:
    """A port's address, without a LID if the file shows 0 or 65535, as it does where no manager has been."""
    return _new_address((guid, lid, lmc if lmc < MAX_LMC else MAX_LMC) if 0 < lid <= MAX_UNICAST_LID else (guid, 0, 0))


def require_port(node: Node, port: int, place: Place) -> None:
    if not 0 < port <= node.port_count:
        raise InputError(f"{node.label} has {counted(node.port_count, 'port')}, and no port {port}", *place)


def damaged_line_error(line: str, place: Place) -> InputError:
    return InputError(f"the line is damaged or cut short: {excerpt(line)}", *place)


def cut_line_error(text: str, source: str) -> InputError:
    return InputError(f"the last line is cut short: {excerpt(unended_line(text))}", source, text.count("\n") + 1)


def stops_within(line: str, *words: str) -> bool:
    """Whether a line is no more than the start of one of these words."""
    return bool(line) and any(word.startswith(line) for word in words)


class AdapterCable(NamedTuple):
    """A cable from an adapter to a switch chip, as `refuse_planes` needs to know it."""

    port_guid: int
    adapter_name: str
    switch: Hashable
    """Whatever tells one chip from another in the file."""
    switch_name: str
    width: int | None
    speed: Speed | None
    place: Place


def refuse_planes(cables: Iterable[AdapterCable]) -> None:
    """Refuse multi-plane XDR, in which one adapter port is spread over several switch chips.

    The sign is an adapter with XDR cables narrower than 4x that lead to different chips, where either the cables have
    the same port GUID or the chips are in the same chassis.
    """
    chips: dict[Hashable, set[Hashable]] = collections.defaultdict(set)
    for cable in cables:
        if cable.speed is not Speed.XDR or (cable.width or 0) >= _WHOLE_PORT_LANES:
            continue
        port_keys: list[Hashable] = [(cable.port_guid, cable.adapter_name)]
        if (match := _CHIP_IN_A_CHASSIS.fullmatch(cable.switch_name)) and all(machine_and_adapter(cable.adapter_name)):
            port_keys.append((match[1], cable.adapter_name))
        for key in port_keys:
            chips[key].add(cable.switch)
            if len(chips[key]) > 1:
                raise _multi_plane_error(cable.adapter_name, cable.place)


def _multi_plane_error(adapter_name: str, place: Place) -> LimitError:
    spread = f'a port of "{excerpt(adapter_name)}" is spread over several switch chips'
    return LimitError(f"this is a multi-plane XDR fabric, which emu does not model: {spread}", *place)


class Draft:
    """A fabric as far as a file has described it."""

    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        self.warnings: list[str] = []
        self.origin: End | None = None
        self.rebuilt: set[int] = set()
        """The GUIDs of the nodes that are known only from their neighbours' lines."""
        self.states: dict[End, PortState] = {}
        """This and the next four become the fabric's `Readings`."""
        self.mtu_bytes: dict[End, int] = {}
        self.data_lanes: dict[End, int] = {}
        self.linear_tops: dict[int, int] = {}
        self.adaptive_sl_masks: dict[int, int] | None = None
        self.unanswered: list[End] = []
        """The ports that are up, but whose far end did not answer."""
        self.find_claim: Callable[[Node, int], Place] | None = None
        """Finds a port's line for an error message. A reader that fills in `links` itself, for speed, must set this."""
        self._node_places: dict[int, Place] = {}
        self._claim_places: dict[tuple[int, int], Place] = {}
        self._laid = False
        self._tool_errors = 0
        self._first_tool_error = ""

    def add(self, node: Node, place: Place) -> Node:
        if node.guid in self.nodes:
            first = f"{self.nodes[node.guid].label} on {_line(self._node_places[node.guid], place)}"
            raise InputError(f"{node.label} has GUID {node.guid:#018x}, and so has {first}", *place)
        if not 0 < node.guid < 1 << 64:
            raise InputError(f"the GUID of {node.label} must be a 64-bit number other than 0", *place)
        if not 1 <= node.port_count <= MAX_PORTS:
            raise LimitError(f"{node.label} has {node.port_count} ports; a node has 1 to {MAX_PORTS}", *place)
        if len(self.nodes) >= _MAX_NODES:
            raise LimitError(f"a file holds at most {_MAX_NODES:,} nodes", *place)
        self.nodes[node.guid] = node
        self._node_places[node.guid] = place
        return node

    def mention(self, node: Node, port: int, address: Address, place: Place) -> Node:
        """Add a port, from a file that describes a node again with each port. Return the node as first described."""
        known = self.nodes.get(node.guid)
        if known is None or known.kind is not node.kind:
            known = self.add(node, place)
        known.port_count = max(known.port_count, min(node.port_count, MAX_PORTS))
        if known.addresses.setdefault(0 if known.is_switch else port, address).guid != address.guid:
            raise InputError(f"port {port} of {known.label} had another GUID on an earlier line", *place)
        return known

    def claim(self, node: Node, port: int, peer: Node, peer_port: int, rate: Rate, place: Place) -> None:
        """Note that a line says where the cable at a port leads."""
        link = claimed_link((peer.guid, peer_port, *rate))
        if node.links.setdefault(port, link) is link:
            self._claim_places[node.guid, port] = place
        elif node.links[port][:2] != link[:2]:
            raise self._disagreement(End(node.guid, port), End(peer.guid, peer_port), place)

    def cable(self, node: Node, port: int, peer: Node, peer_port: int, rate: Rate, place: Place) -> None:
        """Claim both ends of a cable, for a format that need not list it from both."""
        self.claim(node, port, peer, peer_port, rate, place)
        self.claim(peer, peer_port, node, port, rate, place)

    def skip(self, line: str, place: Place) -> None:
        """Pass over a line that is no part of the format, but remember it if the tool was reporting an error."""
        if _TOOL_ERROR.search(line):
            self._tool_errors += 1
            self._first_tool_error = self._first_tool_error or f"line {place[1]}: {excerpt(line)}"

    def note_state(self, end: End, word: str) -> None:
        """Record the state of a port that is up. The tools spell it in many ways, such as `INI` and `Initialize`."""
        if (start := word[:3].upper()) != "ACT":
            self.states[end] = PortState.ARMED if start == "ARM" else PortState.INIT

    def note_mtu(self, end: End, code: int) -> None:
        """Record a port's NeighborMTU, if `code` is a valid one."""
        if 1 <= code <= MTU_4096:
            self.mtu_bytes[end] = 128 << code

    def lay_cables(self) -> None:
        """Reconcile the claims, so that every cable is at both its ends, with a known rate."""
        if self._laid:
            return
        refuse_planes(self._xdr_adapter_cables())
        if not self._ends_agree():
            self._repair_cables()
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
                        place = self._node_places[node.guid]
                        yield AdapterCable(node.address(port).guid, node.name, peer_guid, peer_name, width, xdr, place)

    def _ends_agree(self) -> bool:
        """Whether every cable is claimed alike by both its ends, at ports that exist and with a known rate."""
        nodes = self.nodes
        unpaired = 0
        for guid, node in nodes.items():
            if (links := node.links) and (0 in links or max(links) > node.port_count):
                return False
            unpaired += len(links)
            for port, link in links.items():
                if link[0] > guid:
                    peer_guid, peer_port, width, speed = link
                    if width and speed and nodes[peer_guid].links.get(peer_port) == (guid, port, width, speed):
                        unpaired -= 2
        return not unpaired

    def _repair_cables(self) -> None:
        """Complete the cables that only one end names or whose rate is in doubt, and refuse those that cannot be."""
        usual_width, usual_speed = self._usual_rate()
        troubles: dict[str, list[str]] = collections.defaultdict(list)
        claims = [(node, port, link) for node in self.nodes.values() for port, link in node.links.items()]
        for node, port, link in claims:
            peer = self.nodes[link.peer_guid]
            near, far = End(node.guid, port), End(peer.guid, link.peer_port)
            if node.links[port] is not link:  # it has been repaired from its other end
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
            rate = min(widths, default=usual_width), min(speeds, default=usual_speed)
            node.links[port] = Link(*far, *rate)
            peer.links[far.port] = Link(*near, *rate)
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
                        raise _multi_plane_error(node.name, self._node_places[guid])
                    clash = f"and so has {self._label(End(*other))}" if other else "which is not valid"
                    cause = f"{self._label(End(guid, port))} has port GUID {address.guid:#018x}, {clash}"
                    raise InputError(cause, *self._node_places[guid])
                owners[address.guid] = guid, port

    def _disagreement(self, end: End, other: End, place: Place) -> InputError:
        there = self._label(End(*self.nodes[end.guid].links[end.port][:2]))
        return InputError(
            f"port {end.port} of {self.nodes[end.guid].label} has two cables: "
            f"to {there} on {_line(self._place_of(end), place)}, and to {self._label(other)} on line {place[1]}",
            *place,
        )

    def _place_of(self, end: End) -> Place:
        if self.find_claim and end not in self._claim_places:
            return self.find_claim(self.nodes[end.guid], end.port)
        return self._claim_places[end]

    def _label(self, end: End) -> str:
        return f"{self.nodes[end.guid].label}:{end.port}"


def _line(place: Place, seen_from: Place) -> str:
    return f"line {place[1]}" + ("" if place[0] == seen_from[0] else f" of {place[0]}")
