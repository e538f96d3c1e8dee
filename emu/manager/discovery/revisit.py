"""Bringing an earlier discovery up to date by asking only what may have changed.

Every switch is asked for its SwitchInfo, outwards from the manager and only over cables that still work, so no request
is sent into a break. A switch that reports a change has its ports read again. A link that has bounced is no longer
Active, so the cables that are still Active are kept. Discovery then explores behind the other ports that are up.
"""

import copy
from collections import deque

from emu.base.enums import PortState
from emu.base.limits import MAX_DIRECTED_HOPS
from emu.fabric.model import Fabric
from emu.mad.requests import Request
from emu.manager.discovery.exploration import Discovery, note_description
from emu.manager.discovery.survey import STEPS, Place, SeenNode
from emu.wire.attributes import NodeInfo, SwitchInfo
from emu.wire.mad import GET, NODE_DESCRIPTION, NODE_INFO, PORT_INFO, SET, SWITCH_INFO
from emu.wire.port_info import split_at_local_port, state_of

_DOWN, _ACTIVE = int(PortState.DOWN), int(PortState.ACTIVE)


class Revisit:
    """Put `first_request()` through, then call `prune()`. It changes the discovery's nodes in place."""

    def __init__(self, discovery: Discovery, queue: deque[Request]) -> None:
        assert discovery.own_port is not None
        self._discovery, self._nodes, self._queue = discovery, discovery.nodes, queue
        self._own_guid, self._own_port = discovery.own_port
        self._reached: set[int] = set()
        self._bounced: list[Place] = []
        self._agrees = True
        self._losers: set[int] = set()
        """The nodes that have lost a cable."""
        self._only_losses = True
        self.read_again = {self._own_guid}
        """The nodes whose ports were."""

    def first_request(self) -> Request:
        return Request(b"\0", GET, PORT_INFO, self._own_port, b"", self._on_own_port, self._nodes[self._own_guid])

    def prune(self) -> bool:
        """Drop the cables and nodes that are gone or unsure. False if the answers disagree with each other."""
        nodes = self._nodes
        for guid, port in self._bounced if self._agrees else ():
            if far_end := nodes[guid].links.get(port):
                far = nodes[far_end[0]]
                if far.guid in self._reached and state_of(far.infos[far_end[1]]) == _ACTIVE:
                    return False
                self._unlink(nodes[guid], port)
        if not self._agrees:
            return False
        for node in list(nodes.values()):
            if node.is_switch:
                node.side_paths = {}
            if node.guid not in self._reached if node.is_switch else not node.answered_in_full:
                for port in list(node.links):
                    self._unlink(node, port)
        for guid in [guid for guid, node in nodes.items() if not node.links and guid not in self._reached]:
            del nodes[guid]
        own = nodes.get(self._own_guid)
        return own is not None and self._own_port in own.infos

    def what_is_left_of(self, view: Fabric) -> Fabric | None:
        """Of the earlier discovery's view, whose untouched nodes it shares. None unless all else is as it was."""
        if not self._only_losses or not self._nodes.keys() <= view.nodes.keys():
            return None
        left = copy.copy(view)
        left.nodes = {guid: node for guid, node in view.nodes.items() if guid in self._nodes}
        for guid in self._losers & left.nodes.keys():
            seen, node = self._nodes[guid], left.nodes[guid].copy()
            node.links = {port: link for port, link in node.links.items() if port in seen.links}
            node.addresses = {port: address for port, address in node.addresses.items() if port in seen.port_guids}
            left.nodes[guid] = node
        return left

    def _note_port_info(self, node: SeenNode, port: int, data: bytes) -> None:
        is_lost = port and node.is_switch and state_of(data) == _DOWN
        before = node.infos.get(port)
        self._only_losses &= bool(is_lost or (before and split_at_local_port(before) == split_at_local_port(data)))
        node.infos[port] = data

    def _unlink(self, node: SeenNode, port: int) -> None:
        if port in node.links:
            far_guid, far_port = node.links[port]
            for each, number in ((node, port), (self._nodes[far_guid], far_port)):
                each.links.pop(number, None)
                self._losers.add(each.guid)
                if not each.is_switch:  # a host's port is known only through its cable
                    for by_port in (each.paths, each.infos, each.port_guids):
                        by_port.pop(number, None)

    def _on_own_port(self, own: SeenNode, data: bytes) -> None:
        self._note_port_info(own, self._own_port, data)
        if own.is_switch:
            self._reach(own, own.path)
        elif state_of(data) == _ACTIVE and (far_end := own.links.get(self._own_port)):
            self._agrees = self._nodes[far_end[0]].is_switch
            self._reach(self._nodes[far_end[0]], b"\0" + STEPS[self._own_port])
        else:
            self._agrees = False

    def _reach(self, switch: SeenNode, path: bytes) -> None:
        self._agrees &= len(path) <= MAX_DIRECTED_HOPS
        if self._agrees:
            self._reached.add(switch.guid)
            switch.path = path
            self._queue.append(Request(path, GET, SWITCH_INFO, 0, b"", self._on_switch_info, switch))

    def _on_switch_info(self, switch: SeenNode, data: bytes) -> None:
        switch.switch_info = SwitchInfo.unpack(data)
        if switch.switch_info.port_state_change:
            self._queue.append(Request(switch.path, SET, SWITCH_INFO, 0, data, self._ask_for_ports, switch))
        elif not switch.answered_in_full:
            self._ask_for_ports(switch, data)
        else:
            self._spread(switch, [*switch.links])

    def _ask_for_ports(self, switch: SeenNode, data: bytes) -> None:
        self._discovery.note_switch_info(switch, data)
        self.read_again.add(switch.guid)
        if switch.name is None:
            self._queue.append(Request(switch.path, GET, NODE_DESCRIPTION, 0, b"", note_description, switch))
        for port in range(switch.node_info.port_count + 1):
            self._queue.append(Request(switch.path, GET, PORT_INFO, port, b"", self._on_port_info, (switch, port)))

    def _on_port_info(self, asked: tuple[SeenNode, int], data: bytes) -> None:
        switch, port = asked
        self._note_port_info(switch, port, data)
        if port not in switch.links:
            return
        if state_of(data) == _ACTIVE:  # another manager could have activated a new cable here
            self._queue.append(Request(switch.path + STEPS[port], GET, NODE_INFO, 0, b"", self._on_neighbour, asked))
        else:
            self._bounced.append((switch.guid, port))

    def _on_neighbour(self, asked: tuple[SeenNode, int], data: bytes) -> None:
        (switch, port), info = asked, NodeInfo.unpack(data)
        self._agrees &= switch.links[port] == (info.node_guid, info.local_port)
        self._spread(switch, [port])

    def _spread(self, switch: SeenNode, ports: list[int]) -> None:
        nodes, reached, links = self._nodes, self._reached, switch.links
        for port in ports:
            far_guid, far_port = links[port]
            if far_guid not in reached and (far_guid, far_port) != (self._own_guid, self._own_port):
                far = nodes[far_guid]
                if far.is_switch:
                    far.entrance = (switch.guid, port)
                    self._reach(far, switch.path + STEPS[port])
                else:
                    far.paths[far_port] = switch.path + STEPS[port]
