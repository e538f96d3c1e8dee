"""Discovery by directed-route SMPs. Each reply adds to what is known, and queues the requests that follow from it.

A *pass* is one discovery of the whole subnet. A *probe* is a Get of NodeInfo through one port of a known node. If it
finds a new switch, that switch is asked for its NodeDescription, its SwitchInfo and each PortInfo, and every port that
is up is probed in turn.

Two replies that cannot both be true mean that a cable has moved, or that two nodes share a GUID. The GUID is then a
*conflict*, and the pass is void. In the next pass the GUID is a *suspect*: a reply that carries it is believed only if
the probe went through certain ports. A reply with that GUID from elsewhere is set aside as a *sighting*, and is
believed later if nothing contradicts it.

A cable that was probed from one end only is *unconfirmed*: it might lead to a second switch with a known GUID. A
*thorough* pass probes it from the other end too. Otherwise activation exposes the duplicate at no cost: see
`SeenNode.side_paths`.
"""

from collections import deque
from collections.abc import Container, Iterator, Mapping
from typing import TypeAlias

from emu.base.enums import NodeKind, PortState
from emu.base.limits import MAX_DIRECTED_HOPS, MAX_PORTS
from emu.mad.client import Request
from emu.manager.batches import ImpossibleReplyError
from emu.wire import mad
from emu.wire.attributes import NodeInfo, SwitchInfo, unpack_description
from emu.wire.mad import GET, NODE_INFO, PORT_INFO, SET
from emu.wire.port_info import state_of

PortId: TypeAlias = tuple[int, int]
"""A node GUID and a port number."""
Suspects: TypeAlias = Mapping[int, frozenset[PortId]]
"""For each GUID that has answered in two places, the ports behind which it is believed."""

LOCAL_PATH = b"\0"
"""The directed path to the manager's own node."""
HOP = [bytes((port,)) for port in range(256)]
"""By port number, what leaving by that port adds to a directed path."""

_NO_PORT: PortId = (0, 0)
_NODE_TYPES = frozenset(map(int, NodeKind))
_SWITCH = int(NodeKind.SWITCH)  # looking up an enum's member is slow
_DOWN = int(PortState.DOWN)
_INIT = int(PortState.INIT)


class SeenNode:
    """What the replies have told of one node. Its dicts are keyed by port number."""

    __slots__ = (
        "entrance", "guid", "is_switch", "links", "name", "node_info", "path", "paths", "port_guids", "port_infos",
        "side_paths", "switch_info",
    )  # fmt: skip

    def __init__(self, node_info: NodeInfo, path: bytes, entrance: PortId) -> None:
        self.node_info = node_info
        self.guid = node_info.node_guid
        self.is_switch = node_info.node_type == _SWITCH
        self.path = path
        self.entrance = entrance
        """The neighbour's port through which the node was first reached."""
        self.name: str | None = None
        self.switch_info: SwitchInfo | None = None
        self.port_infos: dict[int, bytes] = {}
        self.links: dict[int, PortId] = {}
        self.port_guids: dict[int, int] = {}
        self.paths: dict[int, bytes] = {}
        """The directed path to each port of a host, which is managed over its own cable."""
        self.side_paths: dict[int, bytes] = {}
        """For each port of a switch that a probe came in by, other than the first probe, that probe's directed path.

        Such a port is armed by its side path and activated by `path`. If the two paths lead to different switches with
        one GUID, the activation is refused.
        """

    def path_to(self, port: int) -> bytes:
        return self.path if self.is_switch else self.paths[port]

    def note_description(self, data: bytes) -> None:
        self.name = unpack_description(data)

    @property
    def answered_in_full(self) -> bool:
        ports = self.node_info.port_count + 1 if self.is_switch else len(self.paths)
        return self.name is not None and len(self.port_infos) == ports


class Discovery:
    """One breadth-first pass. Send `first_request()`, and then `follow_ups()` until there are none."""

    def __init__(self, queue: deque[Request], suspects: Suspects, thorough: bool, as_master: bool) -> None:
        self._queue = queue
        self._suspects = suspects
        self._thorough = thorough
        self._as_master = as_master
        self.nodes: dict[int, SeenNode] = {}
        """By GUID, in the order of discovery. The manager's own node is the first."""
        self.own_port: PortId | None = None
        self.conflicts: set[int] = set()
        self.too_deep: list[tuple[SeenNode, int]] = []
        """The ports that are up, but cannot be probed within the hop limit of a directed path."""
        self.left_port_state_change = False
        """Whether a switch's PortStateChange was left set, so that its master would still see it."""
        self.stuck_port_state_change: list[int] = []
        """The GUIDs of the switches that were told to clear PortStateChange, and did not."""
        self._sightings: dict[PortId, tuple[PortId, bytes]] = {}
        """By the port that was probed: the suspect's port that answered, and the directed path."""
        self._trusted = {_NO_PORT}
        """The ports behind which any suspect is believed."""
        self._probed: set[PortId] = set()

    def first_request(self) -> Request:
        return Request(LOCAL_PATH, GET, NODE_INFO, 0, b"", self._on_node_info, (None, 0, LOCAL_PATH))

    def probes_of_unlinked_ports(self, guids: Container[int]) -> list[Request]:
        """Probe each port of these nodes that is up and has no known cable. A revisit goes on with these probes."""
        return [
            self._probe(node, port)
            for node in self.nodes.values()
            if node.guid in guids and len(node.links) + node.is_switch < len(node.port_infos)
            for port, info in sorted(node.port_infos.items())
            if port and port not in node.links and state_of(info) != _DOWN
        ]

    def follow_ups(self) -> list[Request]:
        """Probe the ports that seemed too deep and the cables that are unconfirmed, or else look again at sightings."""
        if self.too_deep:
            self._shorten_paths()
        deep = [(node, port) for node, port in self.too_deep if port not in node.links]
        self.too_deep = [(node, port) for node, port in deep if len(node.path) > MAX_DIRECTED_HOPS]
        unconfirmed = [
            (node, port)
            for node in self.nodes.values()
            for port in node.side_paths
            if (node.guid, port) not in self._probed
            and port in node.port_infos
            and (self._thorough or state_of(node.port_infos[port]) != _INIT)
        ]
        unconfirmed.sort(key=lambda end: end[0].links[end[1]][0])  # by the switch that answers, so its task wakes once
        probes = [
            self._probe(node, port)
            for node, port in deep + unconfirmed
            if len(node.path) <= MAX_DIRECTED_HOPS and node.is_switch and port in node.port_infos
        ]
        return probes or self._trust_sightings()

    def impostors(self) -> Iterator[tuple[int, PortId, bytes]]:
        """Yield each GUID that answered where its node is not cabled, with the port that was probed and the path."""
        for (guid, port), (answering, path) in sorted(self._sightings.items()):
            if self.nodes[guid].links.get(port) != answering:
                yield answering[0], (guid, port), path

    def node_at(self, path: bytes) -> SeenNode | None:
        """The node that a directed path leads to, as far as is known."""
        node = next(iter(self.nodes.values()), None)
        for port in path[1:]:
            node = self.nodes.get(node.links[port][0]) if node is not None and port in node.links else None
        return node

    def note_switch_info(self, switch: SeenNode, data: bytes) -> None:
        """Store the SwitchInfo that came just before the ports are read.

        A master has cleared PortStateChange by then.
        """
        switch.switch_info = SwitchInfo.unpack(data)
        if switch.switch_info.port_state_change and self._as_master:
            self.stuck_port_state_change.append(switch.guid)

    def _probe(self, node: SeenNode, port: int) -> Request:
        self._probed.add((node.guid, port))
        path = node.path + HOP[port]
        return Request(path, GET, NODE_INFO, 0, b"", self._on_node_info, (node, port, path))

    def _on_node_info(self, probe: tuple[SeenNode | None, int, bytes], data: bytes) -> None:
        neighbour, out_port, path = probe
        info = NodeInfo.unpack(data)
        guid = info.node_guid
        port = info.local_port
        node = self.nodes.get(guid)
        if not _is_possible(info, node, neighbour is not None):
            raise ImpossibleReplyError
        entrance = _NO_PORT if neighbour is None else (neighbour.guid, out_port)
        if guid in self._suspects and entrance not in self._suspects[guid] and entrance not in self._trusted:
            self._sightings[entrance] = ((guid, port), path)
            return
        if node is None:
            node = self.nodes[guid] = SeenNode(info, path, entrance)
            self._queue.append(Request(path, GET, mad.NODE_DESCRIPTION, 0, b"", SeenNode.note_description, node))
            if node.is_switch:
                node.port_guids[0] = info.port_guid
                self._queue.append(Request(path, GET, mad.SWITCH_INFO, 0, b"", self._on_switch_info, node))
        elif info.node_type != node.node_info.node_type or info.port_count != node.node_info.port_count:
            self.conflicts.add(guid)
            return
        if not node.is_switch and port not in node.paths:
            node.paths[port] = path
            node.port_guids[port] = info.port_guid
            self._queue.append(Request(path, GET, PORT_INFO, port, b"", self._on_port_info, (node, port)))
        if neighbour is None:
            self.own_port = (guid, 0 if node.is_switch else port)
        elif self._link(neighbour, entrance, node, (guid, port)) and node.is_switch and node.entrance != entrance:
            node.side_paths[port] = path

    def _link(self, near: SeenNode, near_end: PortId, far: SeenNode, far_end: PortId) -> bool:
        """Record a cable. If that contradicts what is known of either end, record a conflict and return False."""
        _, near_port = near_end
        _, far_port = far_end
        if near.links.get(near_port, far_end) != far_end:
            self.conflicts.add(near.guid)
            return False
        far_info = far.port_infos.get(far_port)
        if far.links.get(far_port, near_end) != near_end or (far_info and state_of(far_info) == _DOWN):
            self.conflicts.add(far.guid)
            return False
        near.links[near_port] = far_end
        far.links[far_port] = near_end
        return True

    def _on_switch_info(self, switch: SeenNode, data: bytes) -> None:
        info = SwitchInfo.unpack(data)
        if info.port_state_change and (self._as_master or not info.linear_top):  # a switch without an LFT has no master
            # The bit is cleared before the ports are read, so that any later change sets it again.
            self._queue.append(Request(switch.path, SET, mad.SWITCH_INFO, 0, data, self._read_ports, switch))
        else:
            self.left_port_state_change |= info.port_state_change
            self._read_ports(switch, data)

    def _read_ports(self, switch: SeenNode, switch_info: bytes) -> None:
        self.note_switch_info(switch, switch_info)
        on_reply = self._on_port_info
        ports = range(switch.node_info.port_count + 1)
        self._queue += [Request(switch.path, GET, PORT_INFO, port, b"", on_reply, (switch, port)) for port in ports]

    def _on_port_info(self, asked: tuple[SeenNode, int], data: bytes) -> None:
        node, port = asked
        node.port_infos[port] = data
        if port in node.links:
            if state_of(data) == _DOWN:
                self.conflicts.add(node.guid)
        elif port and state_of(data) != _DOWN:
            if len(node.path) > MAX_DIRECTED_HOPS:
                self.too_deep.append(asked)
            else:
                self._queue.append(self._probe(node, port))

    def _shorten_paths(self) -> None:
        """Give each switch its shortest directed path. Replies race, so the path that found it may be longer."""
        reached = [next(iter(self.nodes.values()))]
        seen = {reached[0].guid}
        for node in reached:
            for port, (guid, _) in sorted(node.links.items()):
                if guid not in seen and self.nodes[guid].is_switch:
                    seen.add(guid)
                    self.nodes[guid].path = node.path + HOP[port]
                    reached.append(self.nodes[guid])

    def _trust_sightings(self) -> list[Request]:
        """Probe again, and this time believe the reply, wherever nothing contradicts a sighting."""
        entrances: dict[PortId, PortId] = {}
        for entrance, ((guid, port), _) in sorted(self._sightings.items()):
            node = self.nodes.get(guid)
            if node is None or port in node.links or entrance in self._trusted:
                continue
            # Two suspect switches must each have seen the other; a host just has one more port.
            if not node.is_switch or self._sightings.get((guid, port), (None,))[0] == entrance:
                entrances.setdefault((guid, port), entrance)
        self._trusted.update(entrances.values())
        return [self._probe(self.nodes[guid], port) for guid, port in entrances.values()]


def _is_possible(info: NodeInfo, known: SeenNode | None, over_a_cable: bool) -> bool:
    """Whether a real node could give this NodeInfo. An SMP that came over a cable cannot have entered by port 0."""
    if not (info.node_guid and info.node_type in _NODE_TYPES and over_a_cable <= info.local_port <= info.port_count):
        return False
    if known is None or known.is_switch or info.local_port in known.port_guids:
        return 1 <= info.port_count <= MAX_PORTS
    return info.port_guid not in known.port_guids.values()  # each port of a host has its own
