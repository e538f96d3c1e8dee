"""What the readers of fabric files share: statements are collected line by line, then checked against each other."""

import collections
import re
from typing import NamedTuple, TypeAlias

from emu.base.enums import DEFAULT_SPEED, DEFAULT_WIDTH, WIDTHS, Speed
from emu.base.errors import InputError, LimitError
from emu.base.limits import MAX_LMC, MAX_PORTS, MAX_UNICAST_LID
from emu.base.text import counted, first_few
from emu.fabric.model import Address, End, Fabric, Link, Node, new_link
from emu.formats.text import excerpt

Place: TypeAlias = tuple[str, int]
"""A file and a line in it."""

_MAX_NODES = 4 * MAX_UNICAST_LID  # a file may hold several subnets
_TOOL_ERROR = re.compile(r"ibwarn|ibpanic|iberror|\.c:[0-9]+;|bad status|^-E- ")


class Rate(NamedTuple):
    """None stands for a value that the file gives and that is not known."""

    width: int | None
    speed: Speed | None


def rate_of(width: str, speed: str) -> Rate:
    lanes = int(width) if width.isdecimal() else None
    return Rate(lanes if lanes in WIDTHS else None, Speed.__members__.get(speed.upper()))


def address_of(guid: int, lid: int, lmc: int = 0) -> Address:
    """A port that no manager has reached shows LID 0 or 65535."""
    return Address(guid, lid, min(lmc, MAX_LMC)) if 0 < lid <= MAX_UNICAST_LID else Address(guid)


def require_port(node: Node, port: int, place: Place) -> None:
    if not 0 < port <= node.port_count:
        raise InputError(f"{node.label} has {counted(node.port_count, 'port')}, and no port {port}", *place)


class Draft:
    """A fabric as far as a file has described it."""

    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        self.warnings: list[str] = []
        self.origin: End | None = None
        self.rebuilt: set[int] = set()
        """The GUIDs of the nodes that are known only from their neighbours' lines."""
        self._places: dict[int, Place] = {}
        self._claims: dict[tuple[int, int], tuple[int, int, Rate, Place]] = {}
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

    def claim(self, node: Node, port: int, peer: Node, peer_port: int, rate: Rate, place: Place) -> None:
        """Note that a line says where the cable at a port leads."""
        if not (0 < port <= node.port_count and 0 < peer_port <= peer.port_count):
            require_port(node, port, place)
            require_port(peer, peer_port, place)
        if node is peer and port == peer_port:
            raise InputError(f"port {port} of {node.label} is cabled to itself", *place)
        claim = (peer.guid, peer_port, rate, place)
        earlier = self._claims.setdefault((node.guid, port), claim)
        if earlier is not claim and earlier[:2] != claim[:2]:
            raise self._disagreement(End(node.guid, port), End(peer.guid, peer_port), place)

    def skip(self, line: str, place: Place) -> None:
        """Pass over a line that is no part of the format, but remember it if the tool was reporting an error."""
        if _TOOL_ERROR.search(line):
            self._tool_errors += 1
            self._first_tool_error = self._first_tool_error or f"line {place[1]}: {excerpt(line)}"

    def finish(self) -> Fabric:
        if self._tool_errors:
            errors = counted(self._tool_errors, "error message")
            self.warnings.append(f"the dump may be incomplete: it holds {errors} ({self._first_tool_error})")
        self._lay_cables()
        self._check_addresses()
        return Fabric(self.nodes, self.origin, self.warnings)

    def _lay_cables(self) -> None:
        claims, nodes = self._claims, self.nodes
        doubtful = []
        for (guid, port), claim in claims.items():
            links = nodes[guid].links
            if port in links:
                continue
            peer_guid, peer_port, rate, place = claim
            answer = claims.get((peer_guid, peer_port))
            width, speed = rate
            if answer and answer[0] == guid and answer[1] == port and answer[2] == rate and width and speed:
                links[port] = new_link((peer_guid, peer_port, width, speed))
                nodes[peer_guid].links[peer_port] = new_link((guid, port, width, speed))
            else:
                doubtful.append((End(guid, port), End(peer_guid, peer_port), rate, place))
        if doubtful:
            self._settle(doubtful)

    def _settle(self, doubtful: list[tuple[End, End, Rate, Place]]) -> None:
        """Lay the cables that only one end names, or whose rate is in doubt."""
        usual_width, usual_speed = self._usual_rate()
        troubles: dict[str, list[str]] = collections.defaultdict(list)
        for near, far, rate, place in doubtful:
            if near.port in self.nodes[near.guid].links:
                continue
            if far not in self._claims and far.guid not in self.rebuilt:
                troubles["listed at one end only, so the file may be cut short"].append(self._label(near))
            answer = self._claims.setdefault(far, (near.guid, near.port, rate, place))
            if answer[:2] != near:
                raise self._disagreement(far, near, place)
            widths = [side.width for side in (rate, answer[2]) if side.width]
            speeds = [side.speed for side in (rate, answer[2]) if side.speed]
            if len(set(widths)) > 1 or len(set(speeds)) > 1:
                troubles["with another rate at each end; the lower is taken"].append(self._label(near))
            if not widths:
                troubles[f"of unknown width; {usual_width}x is assumed"].append(self._label(near))
            if not speeds:
                troubles[f"of unknown speed; {usual_speed.name} is assumed"].append(self._label(near))
            settled = min(widths, default=usual_width), min(speeds, default=usual_speed)
            self.nodes[near.guid].links[near.port] = Link(*far, *settled)
            self.nodes[far.guid].links[far.port] = Link(*near, *settled)
        self.warnings += [
            f"{counted(len(ends), 'cable')} {what} ({first_few(ends)})" for what, ends in troubles.items()
        ]

    def _usual_rate(self) -> tuple[int, Speed]:
        rates = [rate for rate, _ in collections.Counter(claim[2] for claim in self._claims.values()).most_common()]
        width = next((rate.width for rate in rates if rate.width), DEFAULT_WIDTH)
        return width, next((rate.speed for rate in rates if rate.speed), DEFAULT_SPEED)

    def _check_addresses(self) -> None:
        """Give every end port its address, and see that no two share a GUID."""
        owners: dict[int, tuple[int, int]] = {}
        for guid, node in self.nodes.items():
            for port in (0,) if node.is_switch else node.links:
                address = node.addresses[port] = node.address(port)
                if address.guid in owners or not address.guid:
                    other = owners.get(address.guid)
                    clash = f"and so has {self._label(End(*other))}" if other else "which is not valid"
                    cause = f"{self._label(End(guid, port))} has port GUID {address.guid:#018x}, {clash}"
                    raise InputError(cause, *self._places[guid])
                owners[address.guid] = guid, port

    def _disagreement(self, end: End, other: End, place: Place) -> InputError:
        guid, port, _, earlier = self._claims[end]
        here, there = self._label(other), self._label(End(guid, port))
        return InputError(
            f"port {end.port} of {self.nodes[end.guid].label} has two cables: "
            f"to {there} on {_line(earlier, place)}, and to {here} on line {place[1]}",
            *place,
        )

    def _label(self, end: End) -> str:
        return Fabric(self.nodes).label(end)


def _line(place: Place, seen_from: Place) -> str:
    return f"line {place[1]}" + ("" if place[0] == seen_from[0] else f" of {place[0]}")
