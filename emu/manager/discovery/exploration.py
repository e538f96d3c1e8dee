"""The walk of a subnet by directed-route SMPs. Each reply adds to what is known, and queues what to ask next."""

from collections import deque
from collections.abc import Container, Iterator, Mapping

from emu.base.enums import NodeKind, PortState
from emu.base.limits import MAX_DIRECTED_HOPS, MAX_PORTS
from emu.mad.requests import Request
from emu.manager.batches import ImpossibleReplyError
from emu.manager.discovery.survey import STEPS, Place, SeenNode
from emu.wire import mad
from emu.wire.attributes import NodeInfo, SwitchInfo, unpack_description
from emu.wire.mad import GET, NODE_INFO, PORT_INFO, SET
from emu.wire.port_info import state_of

_OWN_PORT: Place = (0, 0)
_NODE_TYPES = frozenset(map(int, NodeKind))
_DOWN, _INIT = int(PortState.DOWN), int(PortState.INIT)


class Discovery:
    """One pass. Put `first_request()` through, then `follow_ups()` until there are none.

    Two answers that cannot both be true mean a cable that moved, or two nodes with one GUID. That GUID goes into
    `conflicts`. On the next pass it is one of the `suspects`: believed only behind the ports given for it.

    A cable that was probed from one end only might lead to a second switch with a known GUID. A `thorough` pass asks
    from the other end too. Otherwise activation is the proof, where it is due: see `SeenNode.side_paths`.
    """

    def __init__(
        self, queue: deque[Request], suspects: Mapping[int, frozenset[Place]], thorough: bool, as_master: bool
    ) -> None:
        self._queue, self._suspects, self._thorough, self._as_master = queue, suspects, thorough, as_master
        self.left_changes_set = False
        """Whether a switch reported a change that was left for its master to see."""
        self.kept_changes_set: list[int] = []
        """The switches that were told to clear PortStateChange, and did not."""
        self.nodes: dict[int, SeenNode] = {}
        """In the order of discovery."""
        self.own_port: Place | None = None
        self.conflicts: set[int] = set()
        self.too_deep: list[tuple[SeenNode, int]] = []
        self._sightings: dict[Place, tuple[Place, bytes]] = {}
        self._probed: set[Place] = set()
        self._believed = {_OWN_PORT}

    def another(self, as_master: bool) -> "Discovery":
        """A pass like this one, that knows nothing yet."""
        return Discovery(self._queue, self._suspects, self._thorough, as_master)

    def first_request(self) -> Request:
        return Request(b"\0", GET, NODE_INFO, 0, b"", self._on_node_info, (None, 0, b"\0"))

    def loose_ends(self, among: Container[int] | None = None) -> list[Request]:
        """In place of the first request, when `nodes` came from an earlier pass: ask behind each port with no cable."""
        return [
            self._probe(node, port)
            for node in self.nodes.values()
            if (among is None or node.guid in among) and len(node.links) + node.is_switch < len(node.infos)
            for port, info in sorted(node.infos.items())
            if port and port not in node.links and state_of(info) != _DOWN
        ]

    def note_switch_info(self, switch: SeenNode, data: bytes) -> None:
        """From the reply that comes just before its ports are read."""
        switch.switch_info = SwitchInfo.unpack(data)
        if switch.switch_info.port_state_change and self._as_master:
            self.kept_changes_set.append(switch.guid)

    def follow_ups(self) -> list[Request]:
        """Ask over each cable that only its far end has vouched for, and over those that seemed too far."""
        if self.too_deep:
            self._shorten_paths()
        waiting, self.too_deep = self.too_deep, []
        unconfirmed = [
            (node, port)
            for node in self.nodes.values()
            for port in node.side_paths
            if (node.guid, port) not in self._probed
            and port in node.infos
            and (self._thorough or state_of(node.infos[port]) != _INIT)
        ]
        unconfirmed.sort(key=lambda end: end[0].links[end[1]][0])  # by the switch that will answer, so it wakes once
        far = [(node, port) for node, port in waiting if port not in node.links]
        self.too_deep = [(node, port) for node, port in far if len(node.path) > MAX_DIRECTED_HOPS]
        askable = ((node, port) for node, port in far + unconfirmed if len(node.path) <= MAX_DIRECTED_HOPS)
        probes = [self._probe(node, port) for node, port in askable if node.is_switch and port in node.infos]
        return probes or self._clear_sightings()

    def impostors(self) -> Iterator[tuple[int, Place, bytes]]:
        """Each GUID that answered where its node is not cabled: the GUID, the port before it, and the path."""
        for (guid, port), (seen, path) in sorted(self._sightings.items()):
            if self.nodes[guid].links.get(port) != seen:
                yield seen[0], (guid, port), path

    def _clear_sightings(self) -> list[Request]:
        """Ask again, and now believe, where a suspect was seen and nothing speaks against it."""
        cleared: dict[Place, Place] = {}
        for place, ((guid, port), _) in sorted(self._sightings.items()):
            node = self.nodes.get(guid)
            if node is None or port in node.links or place in self._believed:
                continue
            # Two suspect switches must each have seen the other; a host just has one more port.
            if not node.is_switch or self._sightings.get((guid, port), (None,))[0] == place:
                cleared.setdefault((guid, port), place)
        self._believed.update(cleared.values())
        return [self._probe(self.nodes[guid], port) for guid, port in cleared.values()]

    def _probe(self, node: SeenNode, port: int) -> Request:
        self._probed.add((node.guid, port))
        path = node.path + STEPS[port]
        return Request(path, GET, NODE_INFO, 0, b"", self._on_node_info, (node, port, path))

    def _on_node_info(self, asked: tuple[SeenNode | None, int, bytes], data: bytes) -> None:
        before, out_port, path = asked
        info = NodeInfo.unpack(data)
        guid, port = info.node_guid, info.local_port
        if not _is_possible(info, self.nodes.get(guid), over_a_cable=before is not None):
            raise ImpossibleReplyError
        entrance = _OWN_PORT if before is None else (before.guid, out_port)
        if guid in self._suspects and entrance not in self._suspects[guid] and entrance not in self._believed:
            self._sightings[entrance] = ((guid, port), path)
            return
        node = self.nodes.get(guid)
        if node is None:
            node = self.nodes[guid] = SeenNode(info, path, entrance)
            self._queue.append(Request(path, GET, mad.NODE_DESCRIPTION, 0, b"", note_description, node))
            if node.is_switch:
                node.port_guids[0] = info.port_guid
                self._queue.append(Request(path, GET, mad.SWITCH_INFO, 0, b"", self._on_switch_info, node))
        elif (info.node_type, info.port_count) != (node.node_info.node_type, node.node_info.port_count):
            self.conflicts.add(guid)
            return
        if not node.is_switch and port not in node.paths:
            node.paths[port], node.port_guids[port] = path, info.port_guid
            self._queue.append(Request(path, GET, PORT_INFO, port, b"", self._on_port_info, (node, port)))
        if before is None:
            self.own_port = (guid, 0 if node.is_switch else port)
        elif self._join(before, entrance, node, (guid, port)) and node.is_switch and node.entrance != entrance:
            node.side_paths[port] = path

    def _join(self, near: SeenNode, near_end: Place, far: SeenNode, far_end: Place) -> bool:
        near_port, far_port = near_end[1], far_end[1]
        if near_port in near.links and near.links[near_port] != far_end:
            self.conflicts.add(near.guid)
        elif (far_port in far.links and far.links[far_port] != near_end) or (
            far_port in far.infos and state_of(far.infos[far_port]) == _DOWN
        ):
            self.conflicts.add(far.guid)
        else:
            near.links[near_port], far.links[far_port] = far_end, near_end
            return True
        return False

    def _on_switch_info(self, node: SeenNode, data: bytes) -> None:
        info = SwitchInfo.unpack(data)
        if info.port_state_change and (self._as_master or not info.linear_top):  # without a table it has no master
            # Cleared before the ports are read, so that any later change sets it again.
            self._queue.append(Request(node.path, SET, mad.SWITCH_INFO, 0, data, self._ask_for_ports, node))
        else:
            self.left_changes_set |= info.port_state_change
            self._ask_for_ports(node, data)

    def _ask_for_ports(self, node: SeenNode, data: bytes) -> None:
        self.note_switch_info(node, data)
        path, on_reply, ports = node.path, self._on_port_info, range(node.node_info.port_count + 1)
        self._queue.extend([Request(path, GET, PORT_INFO, port, b"", on_reply, (node, port)) for port in ports])

    def _on_port_info(self, asked: tuple[SeenNode, int], data: bytes) -> None:
        node, port = asked
        node.infos[port] = data
        if state_of(data) == _DOWN:
            if port in node.links:
                self.conflicts.add(node.guid)
        elif port and port not in node.links:
            if len(node.path) > MAX_DIRECTED_HOPS:
                self.too_deep.append(asked)
            else:
                self._queue.append(self._probe(node, port))

    def _shorten_paths(self) -> None:
        """Replies race, so the path that reached a switch first need not be its shortest."""
        reached = [next(iter(self.nodes.values()))]
        seen = {reached[0].guid}
        for node in reached:
            for port, (guid, _) in sorted(node.links.items()):
                if guid not in seen and self.nodes[guid].is_switch:
                    seen.add(guid)
                    self.nodes[guid].path = node.path + STEPS[port]
                    reached.append(self.nodes[guid])


def _is_possible(info: NodeInfo, known: SeenNode | None, over_a_cable: bool) -> bool:
    if not (info.node_guid and info.node_type in _NODE_TYPES and over_a_cable <= info.local_port <= info.port_count):
        return False
    if known is None or known.is_switch or info.local_port in known.port_guids:
        return 1 <= info.port_count <= MAX_PORTS
    return info.port_guid not in known.port_guids.values()  # each port of a host has its own


def note_description(node: SeenNode, data: bytes) -> None:
    node.name = unpack_description(data)
