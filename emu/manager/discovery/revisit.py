"""Partial discovery: bringing an earlier pass up to date by asking only about what may have changed.

Every switch is asked for its SwitchInfo, outwards from the manager and only over cables that still work, so no request
is sent over a link that is down. A switch whose PortStateChange is set has its ports read again. A link that has
bounced is no longer Active, so the cables that are still Active are kept. `Discovery` then probes the other ports that
are up.
"""

import copy
from collections import deque
from collections.abc import Iterable

from emu.base.enums import PortState
from emu.base.limits import MAX_DIRECTED_HOPS
from emu.fabric.model import Fabric
from emu.mad.client import Request
from emu.manager.discovery.exploration import HOP, LOCAL_PATH, Discovery, PortId, SeenNode
from emu.wire.attributes import NodeInfo, SwitchInfo
from emu.wire.mad import GET, NODE_DESCRIPTION, NODE_INFO, PORT_INFO, SET, SWITCH_INFO
from emu.wire.port_info import split_at_local_port, state_of


class Revisit:
    """Send `first_request()`, and then call `prune()`. The discovery's nodes are changed in place."""

    def __init__(self, discovery: Discovery, queue: deque[Request]) -> None:
        assert discovery.own_port is not None
        self._discovery = discovery
        self._nodes = discovery.nodes
        self._queue = queue
        self._own_guid, self._own_port = discovery.own_port
        self.read_again = {self._own_guid}
        """The GUIDs of the nodes whose ports have been read again."""
        self._reached: set[int] = set()
        """The GUIDs of the switches to which working cables still lead."""
        self._bounced: list[PortId] = []
        """The ports that had a cable, and are no longer Active."""
        self._unlinked: set[int] = set()
        """The GUIDs of the nodes that have lost a cable."""
        self._is_consistent = True
        self._has_only_losses = True
        """Whether each port that was read again is either Down or as it was."""

    def first_request(self) -> Request:
        own = self._nodes[self._own_guid]
        return Request(LOCAL_PATH, GET, PORT_INFO, self._own_port, b"", self._on_own_port, own)

    def prune(self) -> bool:
        """Drop the cables and nodes that are gone or in doubt. Return False if the replies contradict each other."""
        if not self._is_consistent:
            return False
        nodes = self._nodes
        for guid, port in self._bounced:
            if port in nodes[guid].links:
                far_guid, far_port = nodes[guid].links[port]
                if far_guid in self._reached and state_of(nodes[far_guid].port_infos[far_port]) == PortState.ACTIVE:
                    return False
                self._unlink(nodes[guid], port)
        for node in nodes.values():
            if node.is_switch:
                node.side_paths = {}
            is_kept = node.guid in self._reached if node.is_switch else node.answered_in_full
            if not is_kept:
                for port in list(node.links):
                    self._unlink(node, port)
        for guid in [guid for guid, node in nodes.items() if not node.links and guid not in self._reached]:
            del nodes[guid]
        return self._own_guid in nodes and self._own_port in nodes[self._own_guid].port_infos

    def reduce(self, view: Fabric) -> Fabric | None:
        """A copy of the earlier pass's view without the lost cables and nodes, or None if anything else has changed.

        The copy shares the nodes that have lost nothing.
        """
        if not self._has_only_losses or not self._nodes.keys() <= view.nodes.keys():
            return None
        reduced = copy.copy(view)
        reduced.nodes = {guid: node for guid, node in view.nodes.items() if guid in self._nodes}
        for guid in self._unlinked & reduced.nodes.keys():
            seen = self._nodes[guid]
            node = reduced.nodes[guid] = reduced.nodes[guid].copy()
            node.links = {port: link for port, link in node.links.items() if port in seen.links}
            node.addresses = {port: address for port, address in node.addresses.items() if port in seen.port_guids}
        return reduced

    def _on_own_port(self, own: SeenNode, data: bytes) -> None:
        self._note_port_info(own, self._own_port, data)
        if own.is_switch:
            self._reach(own, own.path)
        elif state_of(data) == PortState.ACTIVE and (far_end := own.links.get(self._own_port)):
            neighbour = self._nodes[far_end[0]]
            self._is_consistent = neighbour.is_switch
            self._reach(neighbour, LOCAL_PATH + HOP[self._own_port])
        else:
            self._is_consistent = False

    def _reach(self, switch: SeenNode, path: bytes) -> None:
        self._is_consistent &= len(path) <= MAX_DIRECTED_HOPS
        if self._is_consistent:
            self._reached.add(switch.guid)
            switch.path = path
            self._queue.append(Request(path, GET, SWITCH_INFO, 0, b"", self._on_switch_info, switch))

    def _on_switch_info(self, switch: SeenNode, data: bytes) -> None:
        switch.switch_info = SwitchInfo.unpack(data)
        if switch.switch_info.port_state_change:
            self._queue.append(Request(switch.path, SET, SWITCH_INFO, 0, data, self._read_ports, switch))
        elif not switch.answered_in_full:
            self._read_ports(switch, data)
        else:
            self._follow_cables(switch, switch.links)

    def _read_ports(self, switch: SeenNode, switch_info: bytes) -> None:
        self._discovery.note_switch_info(switch, switch_info)
        self.read_again.add(switch.guid)
        if switch.name is None:
            self._queue.append(Request(switch.path, GET, NODE_DESCRIPTION, 0, b"", SeenNode.note_description, switch))
        for port in range(switch.node_info.port_count + 1):
            self._queue.append(Request(switch.path, GET, PORT_INFO, port, b"", self._on_port_info, (switch, port)))

    def _on_port_info(self, asked: tuple[SeenNode, int], data: bytes) -> None:
        switch, port = asked
        self._note_port_info(switch, port, data)
        if port not in switch.links:
            return
        if state_of(data) == PortState.ACTIVE:  # another manager could have activated a new cable here
            self._queue.append(Request(switch.path + HOP[port], GET, NODE_INFO, 0, b"", self._on_neighbour, asked))
        else:
            self._bounced.append((switch.guid, port))

    def _on_neighbour(self, asked: tuple[SeenNode, int], data: bytes) -> None:
        switch, port = asked
        info = NodeInfo.unpack(data)
        self._is_consistent &= switch.links[port] == (info.node_guid, info.local_port)
        self._follow_cables(switch, [port])

    def _follow_cables(self, switch: SeenNode, ports: Iterable[int]) -> None:
        for port in ports:
            far_guid, far_port = far_end = switch.links[port]
            if far_guid not in self._reached and far_end != self._discovery.own_port:
                far = self._nodes[far_guid]
                if far.is_switch:
                    far.entrance = (switch.guid, port)
                    self._reach(far, switch.path + HOP[port])
                else:
                    far.paths[far_port] = switch.path + HOP[port]

    def _note_port_info(self, node: SeenNode, port: int, data: bytes) -> None:
        is_lost = port and node.is_switch and state_of(data) == PortState.DOWN
        before = node.port_infos.get(port)
        self._has_only_losses &= bool(is_lost or (before and split_at_local_port(before) == split_at_local_port(data)))
        node.port_infos[port] = data

    def _unlink(self, node: SeenNode, port: int) -> None:
        if port not in node.links:  # the other end of a cable that loops back
            return
        far_guid, far_port = node.links[port]
        for each, number in ((node, port), (self._nodes[far_guid], far_port)):
            each.links.pop(number, None)
            self._unlinked.add(each.guid)
            if not each.is_switch:  # a host's port is known only through its cable
                for by_port in (each.paths, each.port_infos, each.port_guids):
                    by_port.pop(number, None)
