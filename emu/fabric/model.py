"""A fabric as plain data: nodes, and the cables between their ports.

Users name a node or a port in many ways, and every method that takes a `NodeRef` or an `EndRef` accepts them all. The
functions at the end of this module do that search.
"""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

import attrs

from emu.base.display import DrawsItself
from emu.base.enums import DEFAULT_SPEED, DEFAULT_WIDTH, WIDTHS, NodeKind, PortState, Speed
from emu.base.errors import UsageError
from emu.base.limits import MAX_PORTS
from emu.base.text import first_few
from emu.fabric.names import machine_and_adapter, short_name

T = TypeVar("T")

_SWITCH = NodeKind.SWITCH  # looking up an enum's member is slow
_AGGREGATION_NODE = "Aggregation Node"
_AGGREGATION_DEVICE_ID = 0xCF09


class End(NamedTuple):
    """One port of one node."""

    guid: int
    port: int


class Link(NamedTuple):
    """A cable as one of its ports sees it."""

    peer_guid: int
    peer_port: int
    width: int = DEFAULT_WIDTH
    speed: Speed = DEFAULT_SPEED


new_link: Callable[[tuple[int, int, int, Speed]], Link] = functools.partial(tuple.__new__, Link)
"""Makes a Link from a tuple in half the time of `Link(...)`, for the loops that make one for every port."""


class Address(NamedTuple):
    """The port GUID, base LID and LMC of a host port, or of port 0 of a switch. LID 0 means none."""

    guid: int
    lid: int = 0
    lmc: int = 0


@attrs.frozen
class Cable:
    """A cable between the ports `a` and `b`, with its `width` and `speed`."""

    a: End
    b: End
    width: int = DEFAULT_WIDTH
    speed: Speed = DEFAULT_SPEED


@attrs.define(repr=False)
class Node:
    """A switch, a host or a router.

    `links` and `addresses` are keyed by port number, in no set order."""

    guid: int
    kind: NodeKind
    name: str
    port_count: int
    system_guid: int = 0
    vendor_id: int = 0
    device_id: int = 0
    enhanced_port0: bool = False
    addresses: dict[int, Address] = attrs.Factory(dict)
    links: dict[int, Link] = attrs.Factory(dict)
    alias: str = attrs.field(default="", eq=False)
    """A second name that finds the node: its id in an ibsim file, or the description that a node name map replaced."""
    port_labels: Mapping[str, int] | None = attrs.field(default=None, eq=False)
    """Port numbers by their front-panel labels, such as `1/32/1`, if the dump has those."""
    shares_name: bool = attrs.field(default=False, eq=False)
    """Whether another node of the fabric has the same name. `mark_namesakes` sets this field and the next."""
    shares_short_name: bool = attrs.field(default=False, eq=False)

    @property
    def is_switch(self) -> bool:
        return self.kind is _SWITCH

    @property
    def is_aggregation_node(self) -> bool:
        """Whether this is a SHARP aggregation node: the host inside a switch that does in-network reduction."""
        return self.kind is not _SWITCH and (self.device_id == _AGGREGATION_DEVICE_ID or _AGGREGATION_NODE in self.name)

    @property
    def machine(self) -> str:
        """The machine that an adapter is in: the first word of a description such as `node-01 HCA-6`, or nothing."""
        return "" if self.kind is _SWITCH or self.is_aggregation_node else machine_and_adapter(self.name)[0]

    @property
    def label(self) -> str:
        """The shortest unique name for messages: a switch's short name, the full name, or the name and the GUID."""
        if not self.name:
            return f"{self.guid:#018x}"
        if self.shares_name:
            return f"{self.name.strip()} ({self.guid:#018x})"
        return short_name(self.name) if self.kind is _SWITCH and not self.shares_short_name else self.name

    def address(self, port: int) -> Address:
        """A switch has one address for all its ports. Unless set, a host port's GUID is the node's plus `port`."""
        if self.kind is _SWITCH:
            port = 0
        return self.addresses.get(port) or Address((self.guid + port) % (1 << 64))

    def copy(self) -> "Node":
        return Node(
            self.guid, self.kind, self.name, self.port_count, self.system_guid, self.vendor_id, self.device_id,
            self.enhanced_port0, self.addresses.copy(), self.links.copy(), self.alias, self.port_labels,
            self.shares_name, self.shares_short_name,
        )  # fmt: skip

    def __repr__(self) -> str:
        return f"<{self.kind.name.lower()} {self.name!r} {self.guid:#018x}>"


NodeRef: TypeAlias = str | int | Node
"""A name, a GUID (as a number or as text, of the node or of one of its ports), a LID as text, or the node itself."""

EndRef: TypeAlias = NodeRef | tuple[NodeRef, int]
"""`"NODE:PORT"`, `(node, port)`, or a node alone: port 0 of a switch, or a host's lowest cabled port."""


def guid_order(guid: int) -> bytes:
    """The sort key of OpenSM's GUID order: ascending with the bytes reversed."""
    return guid.to_bytes(8, "little")


class Readings(NamedTuple):
    """The PortInfo and SwitchInfo values that a dump shows. Nothing is known of a port or switch not listed here."""

    states: Mapping[End, PortState] = {}
    """PortState, only for the ports that were not Active."""
    mtu_bytes: Mapping[End, int] = {}
    """NeighborMTU."""
    data_lanes: Mapping[End, int] = {}
    """The number of data VLs that OperationalVLs turns on."""
    linear_tops: Mapping[int, int] = {}
    """LinearFDBTop, by switch GUID."""
    adaptive_sl_masks: Mapping[int, int] | None = None
    """By the GUID of each switch that routes adaptively, the SLs for which it does. None if the dump does not tell."""

    def of_cabled_ports(self, nodes: Mapping[int, Node]) -> "Readings":
        def cabled(values: Mapping[End, T]) -> dict[End, T]:
            return {end: value for end, value in values.items() if end[0] in nodes and end[1] in nodes[end[0]].links}

        return self._replace(
            states=cabled(self.states), mtu_bytes=cabled(self.mtu_bytes), data_lanes=cabled(self.data_lanes)
        )


@attrs.define(repr=False)
class Fabric(DrawsItself):
    """A fabric's `nodes` by GUID, with their cables.

    Their order is the order of the file, or of the manager's switch list."""

    nodes: dict[int, Node] = attrs.Factory(dict)
    origin: End | None = attrs.field(default=None, eq=False)
    """The port that the dump was made from, if it says."""
    warnings: list[str] = attrs.field(factory=list, eq=False)
    """What the reader had to assume or repair."""
    inactive: frozenset[End] = attrs.field(default=frozenset(), eq=False)
    """The ports whose cable was up but not Active when the dump was made."""
    states_rates: bool = attrs.field(default=True, eq=False)
    """Whether the source states the widths and speeds of the cables. A cabling list may not."""
    states_guids: bool = attrs.field(default=True, eq=False, kw_only=True)
    """Whether the source states GUIDs. For a plan, such as a spec or a cabling list, emu makes them up."""
    read_from: frozenset[str] = attrs.field(default=frozenset(), eq=False, kw_only=True)
    """The files and folders that the fabric was read from. No command that uses it may overwrite them."""
    readings: Readings = attrs.field(default=Readings(), eq=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        mark_namesakes(self.nodes.values())

    @property
    def switches(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.kind is _SWITCH]

    @property
    def hosts(self) -> list[Node]:
        """Every node that is not a switch."""
        return [node for node in self.nodes.values() if node.kind is not _SWITCH]

    @property
    def cable_count(self) -> int:
        return sum(len(node.links) for node in self.nodes.values()) // 2

    def cables(self) -> Iterator[Cable]:
        """Each cable once, with its lower end as `a`."""
        for guid, node in self.nodes.items():
            for port, link in sorted(node.links.items()):
                if (guid, port) < link[:2]:
                    yield Cable(End(guid, port), End(link.peer_guid, link.peer_port), link.width, link.speed)

    def end_ports(self) -> Iterator[tuple[Node, int]]:
        """Every port that takes a LID: port 0 of each switch, and each cabled port of a host."""
        for node in self.nodes.values():
            for port in (0,) if node.kind is _SWITCH else sorted(node.links):
                yield node, port

    def rename(self, names: Mapping[int, str]) -> None:
        """Give nodes new names, by GUID. A node can still be found by its old name."""
        for guid, node in self.nodes.items():
            node.shares_name = node.shares_short_name = False
            if guid in names:
                was_aggregation_node = node.is_aggregation_node
                node.alias = node.alias or node.name
                node.name = names[guid]
                if was_aggregation_node and not node.is_aggregation_node:  # managers know them by the description
                    node.alias = node.name
                    node.name += f" {_AGGREGATION_NODE}"
        mark_namesakes(self.nodes.values())

    def add(self, node: Node) -> Node:
        if node.guid in self.nodes:
            raise UsageError(f"{node.label} and {self.nodes[node.guid].label} share GUID {node.guid:#018x}")
        if not 0 < node.guid < 1 << 64:
            raise UsageError(f"the GUID of {node.label} must be a 64-bit number other than 0")
        if not 1 <= node.port_count <= MAX_PORTS:
            raise UsageError(f"{node.label} has {node.port_count} ports; a node has 1 to {MAX_PORTS}")
        self.nodes[node.guid] = node
        return node

    def remove(self, ref: NodeRef) -> Node:
        """Take a node out, with its cables."""
        node = self.node(ref)
        while node.links:
            self.disconnect(End(node.guid, next(iter(node.links))))
        if self.origin is not None and self.origin.guid == node.guid:
            self.origin = None
        return self.nodes.pop(node.guid)

    def connect(self, a: EndRef, b: EndRef, width: int = DEFAULT_WIDTH, speed: Speed = DEFAULT_SPEED) -> None:
        near, far = self.end(a), self.end(b)
        if width not in WIDTHS:
            raise UsageError(f"a link is {', '.join(map(str, WIDTHS))} lanes wide, not {width}")
        for end in (near, far):
            if end.port == 0 or near == far:
                raise UsageError(f"no cable can run from {self.label(near)} to {self.label(far)}")
            if end.port in self.nodes[end.guid].links:
                raise UsageError(f"{self.label(end)} already has a cable")
        self.nodes[near.guid].links[near.port] = Link(*far, width, speed)
        self.nodes[far.guid].links[far.port] = Link(*near, width, speed)

    def disconnect(self, ref: EndRef | Cable) -> Cable:
        cable = self.cable(ref)
        for end in (cable.a, cable.b):
            del self.nodes[end.guid].links[end.port]
        return cable

    def cable(self, ref: EndRef | Cable) -> Cable:
        """The cable at a port, with that port as `a`."""
        end = self.end(ref.a if isinstance(ref, Cable) else ref)
        link = self.nodes[end.guid].links.get(end.port)
        if not end.port:
            raise UsageError(f"a switch's cable is named by its port, as in {self.label(end._replace(port=1))}")
        if link is None:
            raise UsageError(f"{self.label(end)} has no cable")
        return Cable(end, End(link.peer_guid, link.peer_port), link.width, link.speed)

    def node(self, ref: NodeRef) -> Node:
        """Find a node. A name that several nodes share is an error that lists their GUIDs."""
        if found := _find(self, ref):
            return found[0]
        raise _not_found(self, ref)

    def end(self, ref: EndRef) -> End:
        """Find a port."""
        node, port = _find_port(self, ref)
        if port is None:
            port = 0 if node.is_switch else min(node.links, default=1)
        if not (0 if node.is_switch else 1) <= port <= node.port_count:
            ports = "its only port is 1" if node.port_count == 1 else f"its ports are 1 to {node.port_count}"
            raise UsageError(f"{node.label} has no port {port}: {ports}")
        return End(node.guid, port)

    def label(self, end: End) -> str:
        """A port's name for messages, as `NAME:PORT`."""
        return f"{self.nodes[end.guid].label}:{end.port}"

    def copy(self) -> "Fabric":
        nodes = {guid: node.copy() for guid, node in self.nodes.items()}
        return attrs.evolve(self, nodes=nodes, warnings=list(self.warnings))

    def default_manager_port(self) -> End:
        """The port that the dump was made from, else the first node's."""
        if not self.nodes:
            raise UsageError("the fabric has no nodes")
        return self.origin or self.end(next(iter(self.nodes)))

    def hops_from(self, start: End) -> dict[int, int]:
        """The hop count from a port to each node that it can reach, by GUID. Hosts do not forward."""
        nodes = self.nodes
        hops = {start.guid: 0}
        reached = [nodes[start.guid]]
        if not reached[0].is_switch and (link := reached[0].links.get(start.port)):
            hops.setdefault(link.peer_guid, 1)
            reached.append(nodes[link.peer_guid])
        for node in reached:
            if node.kind is _SWITCH:
                further = hops[node.guid] + 1
                for link in node.links.values():
                    if (peer_guid := link.peer_guid) not in hops:
                        hops[peer_guid] = further
                        reached.append(nodes[peer_guid])
        return hops

    def subnet(self, start: End) -> "Fabric":
        """A copy of the part that a manager at `start` can reach, without host ports that lead elsewhere."""
        hops = self.hops_from(start)
        nodes = {guid: node.copy() for guid, node in self.nodes.items() if guid in hops}
        part = attrs.evolve(self, nodes=nodes, origin=start, warnings=list(self.warnings))
        forwarding = {node.guid for node in part.switches}
        for node in part.hosts:
            for port, link in list(node.links.items()):
                if link.peer_guid not in forwarding and start not in ((node.guid, port), link[:2]):
                    del node.links[port]
        return part

    def __repr__(self) -> str:
        return f"<Fabric: {len(self.switches)} switches, {len(self.hosts)} hosts, {self.cable_count} cables>"


def mark_namesakes(nodes: Collection[Node]) -> None:
    """Mark the nodes that share a name, so that their labels differ. Call it after adding or renaming nodes."""
    names = [node.name.strip() for node in nodes]
    shared = {name for name, count in collections.Counter(names).items() if count > 1}
    for node in itertools.compress(nodes, map(shared.__contains__, names)):
        node.shares_name = True
    switches = [node for node in nodes if node.kind is _SWITCH]
    if shortened := [(node, short) for node in switches if (short := short_name(node.name)) != node.name]:
        holders = collections.Counter([*names, *(short for _, short in shortened)])
        for node, short in shortened:
            node.shares_short_name |= holders[short] > 1


_Found: TypeAlias = tuple[Node, int | None]
"""A node, with a port number if the reference names one of its ports."""

_GUID = r"(?i)(?:0x|[SHR]-)?([0-9a-f]{1,16})"
_NAME_WITH_GUID = r"(?s).* \(0x([0-9a-f]{16})\)"
_LID = r"(?i)(?:lid[ :=]?)?(?:0x([0-9a-f]{1,4})|([0-9]{1,5}))"
_NODE_AND_PORT = r"(?s)(?P<node>.*):(?:(?P<number>[0-9]{1,3})|(?P<label>[\w/]+))"

_NAME_FORMS: tuple[Callable[[Node], str], ...] = (
    lambda node: node.name,
    lambda node: node.alias,
    lambda node: node.name.strip(),  # real descriptions often end in a space that nobody can see
    lambda node: short_name(node.name) if node.is_switch else "",
    lambda node: short_name(node.alias) if node.is_switch else "",
    lambda node: node.machine,
)
"""The search stops at the first of these forms in which any node has the name."""


def lid_in(text: str) -> int | None:
    """The LID that `73`, `0x49` or `lid:73` stands for."""
    match = re.fullmatch(_LID, text)
    return match and (int(match[1], 16) if match[1] else int(match[2]))


def _find_port(fabric: Fabric, ref: EndRef) -> _Found:
    if isinstance(ref, tuple):
        if len(ref) != 2 or not hasattr(ref[1], "__index__"):
            raise UsageError(f"a port is a node and a number, not {ref!r}")
        return fabric.node(ref[0]), ref[1]
    if found := _find(fabric, ref):  # names hold colons too, so the whole text goes first
        return found
    if not isinstance(ref, str) or not (match := re.fullmatch(_NODE_AND_PORT, ref)):
        raise _not_found(fabric, ref)
    if match["number"]:
        return fabric.node(match["node"]), int(match["number"])
    if not (found := _find(fabric, match["node"])):
        raise _not_found(fabric, match["node"] if "/" in ref and not ref.startswith("MF0;") else ref)
    node = found[0]
    if match["label"] not in (labels := node.port_labels or {}):
        known = f"its labels are {first_few(list(labels))}" if labels else "the dump has no labels, so give its number"
        raise UsageError(f"{node.label} has no port labelled {match['label']}: {known}")
    return node, labels[match["label"]]


def _find(fabric: Fabric, ref: NodeRef) -> _Found | None:
    """A text is tried as a name, then as a GUID, and then as a LID."""
    if isinstance(ref, str):
        return _find_name(fabric, ref) or _find_guid_text(fabric, ref) or _find_lid(fabric, ref)
    guid = ref.guid if isinstance(ref, Node) else ref
    if not hasattr(guid, "__index__"):
        raise UsageError(f"a node is given by its name or its GUID, not by a {type(ref).__name__}")
    return _find_guid(fabric, guid)


def _find_name(fabric: Fabric, text: str) -> _Found | None:
    wanted = {text, text.strip()} - {""}
    for name_of in _NAME_FORMS:
        if named := [node for node in fabric.nodes.values() if name_of(node) in wanted]:
            named = [node for node in named if name_of(node) == text] or named
            if len(named) > 1:
                raise _ambiguous(text, named)
            return named[0], None
    return None


def _find_guid_text(fabric: Fabric, text: str) -> _Found | None:
    match = re.fullmatch(_GUID, text) or re.fullmatch(_NAME_WITH_GUID, text)
    return match and _find_guid(fabric, int(match[1], 16))


def _find_guid(fabric: Fabric, guid: int) -> _Found | None:
    if guid in fabric.nodes:
        return fabric.nodes[guid], None
    return next(((node, port) for node, port in fabric.end_ports() if node.address(port).guid == guid), None)


def _find_lid(fabric: Fabric, text: str) -> _Found | None:
    if not (lid := lid_in(text)):
        return None
    addresses = ((node, port, node.address(port)) for node, port in fabric.end_ports())
    holders = [(node, port) for node, port, (_, base, lmc) in addresses if base and base <= lid < base + (1 << lmc)]
    if len(holders) > 1:
        labels = first_few([node.label for node, _ in holders])
        raise UsageError(f"{len(holders)} ports hold LID {lid}; give one by its name: {labels}")
    return holders[0] if holders else None


def _not_found(fabric: Fabric, ref: NodeRef) -> UsageError:
    if isinstance(ref, int | Node):
        return UsageError(f"no node has GUID {ref.guid if isinstance(ref, Node) else ref:#018x}")
    if not isinstance(ref, str):
        return UsageError(f"a node is given by its name, its GUID or itself, not by a {type(ref).__name__}")
    if (lid := lid_in(ref)) is not None:
        return UsageError(f'no node is named "{ref}", and no port of the fabric holds LID {lid}')
    import difflib  # noqa: PLC0415 - importing it takes 3 ms

    names = sorted({short_name(node.name) for node in fabric.nodes.values()})
    close = [name for name in names if ref.lower() in name.lower()][:3]
    close = close or difflib.get_close_matches(ref[:100], names[:5000], n=3)
    hint = "; did you mean " + " or ".join(f'"{name}"' for name in close) + "?" if close else ""
    return UsageError(f'no node is named "{ref}"{hint}')


def _ambiguous(text: str, nodes: list[Node]) -> UsageError:
    names = sorted({node.name.strip() for node in nodes})
    if len(names) == len(nodes):
        choices = first_few([f'"{name}"' for name in names], 8)
        return UsageError(f'"{text}" stands for {len(nodes)} nodes; give one of {choices}')
    guids = first_few([f"{node.guid:#018x}" for node in nodes], 8)
    return UsageError(f'{len(nodes)} nodes are named "{text}"; give one of their GUIDs: {guids}')


def distinct_labels(nodes: Iterable[Node]) -> dict[int, str]:
    """Each node's label by GUID. A name that several share, as unmanaged switches do, is followed by the GUID."""
    labels = {node.guid: node.label for node in nodes}
    holders = collections.Counter(labels.values())
    return {guid: label if holders[label] == 1 else f"{label} ({guid:#018x})" for guid, label in labels.items()}
