"""The walk of a subnet by directed-route SMPs. Each reply adds to what is known, and queues what to ask next."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from emu.base.enums import NodeKind, PortState
from emu.base.limits import MAX_DIRECTED_HOPS
from emu.manager.window import Request
from emu.wire import mad
from emu.wire.attributes import NODE_INFO_LAYOUT, SwitchInfo, unpack_description
from emu.wire.mad import GET, NODE_INFO, PORT_INFO, SET
from emu.wire.port_info import STATE_AT

Place: TypeAlias = tuple[int, int]
"""A node GUID and a port number."""

_OWN_PORT: Place = (0, 0)
_SWITCH, _DOWN, _INIT = int(NodeKind.SWITCH), int(PortState.DOWN), int(PortState.INIT)
_STEPS = [bytes((port,)) for port in range(256)]


class Found:
    """What the replies have told of one node. Its dicts are by port number."""

    __slots__ = (
        "entrance", "guid", "infos", "is_switch", "links", "name", "node_info", "path", "paths", "port_guids",
        "side_paths", "switch_info",
    )  # fmt: skip

    def __init__(self, node_info: tuple[int, ...], path: bytes, entrance: Place) -> None:
        self.node_info, self.guid, self.is_switch = node_info, node_info[5], node_info[2] == _SWITCH
        self.path, self.entrance = path, entrance
        """How it was first reached, and from which port of which node."""
        self.name = ""
        self.switch_info: SwitchInfo | None = None
        self.infos: dict[int, bytes] = {}
        self.links: dict[int, Place] = {}
        self.port_guids: dict[int, int] = {}
        self.paths: dict[int, bytes] = {}
        """Each port of a host is managed over its own cable."""
        self.side_paths: dict[int, bytes] = {}
        """The paths by which a switch answered over cables that only their far ends vouch for.

        Such a port is armed by this path and activated by `path`, which works only if both lead to one switch.
        """

    def path_to(self, port: int) -> bytes:
        return self.path if self.is_switch else self.paths[port]


class Discovery:
    """One pass. Give `first_request()` to a window, then `follow_ups()` until there are none.

    Two answers that cannot both be true mean a cable that moved, or two nodes with one GUID. That GUID goes into
    `conflicts`. On the next pass it is one of the `suspects`: believed only behind the ports given for it.

    A cable that was probed from one end only might lead to a second switch with a known GUID. A `thorough` pass asks
    from the other end too. Otherwise activation is the proof, where it is due: see `Found.side_paths`.
    """

    def __init__(self, queue: deque[Request], suspects: Mapping[int, frozenset[Place]], thorough: bool) -> None:
        self._queue, self._suspects, self._thorough = queue, suspects, thorough
        self.nodes: dict[int, Found] = {}
        """In the order of discovery."""
        self.own_port: Place | None = None
        self.conflicts: set[int] = set()
        self.too_deep: list[tuple[Found, int]] = []
        self._sightings: dict[Place, tuple[Place, bytes]] = {}
        self._probed: set[Place] = set()
        self._believed = {_OWN_PORT}

    def first_request(self) -> Request:
        return (b"\0", GET, NODE_INFO, 0, b"", self._on_node_info, (None, 0, b"\0"))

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
            and (self._thorough or node.infos[port][STATE_AT] & 0xF != _INIT)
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

    def _probe(self, node: Found, port: int) -> Request:
        self._probed.add((node.guid, port))
        path = node.path + _STEPS[port]
        return (path, GET, NODE_INFO, 0, b"", self._on_node_info, (node, port, path))

    def _on_node_info(self, asked: tuple[Found | None, int, bytes], data: bytes) -> None:
        before, out_port, path = asked
        info = NODE_INFO_LAYOUT.unpack(data)
        guid, port = info[5], info[10] >> 24
        entrance = _OWN_PORT if before is None else (before.guid, out_port)
        if guid in self._suspects and entrance not in self._suspects[guid] and entrance not in self._believed:
            self._sightings[entrance] = ((guid, port), path)
            return
        node = self.nodes.get(guid)
        if node is None:
            node = self.nodes[guid] = Found(info, path, entrance)
            self._queue.append((path, GET, mad.NODE_DESCRIPTION, 0, b"", _on_description, node))
            if node.is_switch:
                node.port_guids[0] = info[6]
                self._queue.append((path, GET, mad.SWITCH_INFO, 0, b"", self._on_switch_info, node))
        elif info[2] != node.node_info[2] or info[3] != node.node_info[3]:
            self.conflicts.add(guid)
            return
        if not node.is_switch and port not in node.paths:
            node.paths[port], node.port_guids[port] = path, info[6]
            self._queue.append((path, GET, PORT_INFO, port, b"", self._on_port_info, (node, port)))
        if before is None:
            self.own_port = (guid, 0 if node.is_switch else port)
        elif self._join(before, entrance, node, (guid, port)) and node.is_switch and node.entrance != entrance:
            node.side_paths[port] = path

    def _join(self, near: Found, near_end: Place, far: Found, far_end: Place) -> bool:
        near_port, far_port = near_end[1], far_end[1]
        if near_port in near.links and near.links[near_port] != far_end:
            self.conflicts.add(near.guid)
        elif (far_port in far.links and far.links[far_port] != near_end) or (
            far_port in far.infos and far.infos[far_port][STATE_AT] & 0xF == _DOWN
        ):
            self.conflicts.add(far.guid)
        else:
            near.links[near_port], far.links[far_port] = far_end, near_end
            return True
        return False

    def _on_switch_info(self, node: Found, data: bytes) -> None:
        if SwitchInfo.unpack(data).port_state_change:
            # Cleared before the ports are read, so that any later change sets it again.
            self._queue.append((node.path, SET, mad.SWITCH_INFO, 0, data, self._ask_for_ports, node))
        else:
            self._ask_for_ports(node, data)

    def _ask_for_ports(self, node: Found, data: bytes) -> None:
        node.switch_info, path, on_reply = SwitchInfo.unpack(data), node.path, self._on_port_info
        ports = range(node.node_info[3] + 1)
        self._queue.extend([(path, GET, PORT_INFO, port, b"", on_reply, (node, port)) for port in ports])

    def _on_port_info(self, asked: tuple[Found, int], data: bytes) -> None:
        node, port = asked
        node.infos[port] = data
        if data[STATE_AT] & 0xF == _DOWN:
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
                    self.nodes[guid].path = node.path + _STEPS[port]
                    reached.append(self.nodes[guid])


def _on_description(node: Found, data: bytes) -> None:
    node.name = unpack_description(data)
