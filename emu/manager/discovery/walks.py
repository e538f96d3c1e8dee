"""Discovery in other orders than breadth first: depth first, and at random.

The breadth-first walk probes a port as soon as it has read it. These walks put the ports that are up on a list, and
have at most a window's worth of *explorations* under way. An exploration probes one port of the list. If that finds a
new switch, it goes on until all the ports of that switch have been read, and these then join the list.
"""

import heapq
import itertools
from collections import deque
from typing import NamedTuple

from emu.base.enums import PortState
from emu.base.limits import MAX_DIRECTED_HOPS
from emu.base.randomness import Stream
from emu.mad.client import Request
from emu.manager.discovery.exploration import Discovery, PortId, SeenNode, Suspects
from emu.wire.port_info import state_of


class Walk(NamedTuple):
    kind: str
    window: int
    seed: int

    def lots(self, guid: int, port_count: int) -> list[int]:
        """Draw a random rank for each port of a switch, from the seed and the GUID. The lowest rank is probed first."""
        stream = Stream(self.seed, f"walk from {guid}")
        return [stream.bits(64) for _ in range(port_count + 1)]


class ListedDiscovery(Discovery):
    def __init__(self, queue: deque[Request], suspects: Suspects, thorough: bool, as_master: bool, walk: Walk) -> None:
        super().__init__(queue, suspects, thorough, as_master)
        self._walk = walk
        self._listed: list[tuple[int, PortId]] = []
        """A heap of the ports that wait to be probed, each with its rank."""
        self._recency = itertools.count(0, -1)
        self._probing: set[PortId] = set()
        self._reading: dict[int, SeenNode] = {}
        """By GUID, the new switches whose ports are being read."""

    def follow_ups(self) -> list[Request]:
        """Any exploration that is still under way has had no reply, so it ends here with what it has found."""
        self._probing.clear()
        for switch in list(self._reading.values()):
            self._list_ports(switch)
        return self._next_probes() or super().follow_ups()

    def _on_node_info(self, probe: tuple[SeenNode | None, int, bytes], data: bytes) -> None:
        neighbour, port, _ = probe
        known = len(self.nodes)
        super()._on_node_info(probe, data)
        if len(self.nodes) > known and (node := next(reversed(self.nodes.values()))).is_switch:
            self._reading[node.guid] = node
        if neighbour is not None:
            self._probing.discard((neighbour.guid, port))
        self._queue.extend(self._next_probes())

    def _on_port_info(self, asked: tuple[SeenNode, int], data: bytes) -> None:
        node, port = asked
        if node.guid not in self._reading:
            super()._on_port_info(asked, data)
            return
        node.port_infos[port] = data
        if port in node.links and state_of(data) == PortState.DOWN:
            self.conflicts.add(node.guid)
        if len(node.port_infos) > node.node_info.port_count:
            self._list_ports(node)
            self._queue.extend(self._next_probes())

    def _list_ports(self, switch: SeenNode) -> None:
        del self._reading[switch.guid]
        port_count = switch.node_info.port_count
        way_in = switch.node_info.local_port if len(switch.path) > 1 else 0
        if self._walk.kind == "random":
            ranks = self._walk.lots(switch.guid, port_count)
        else:
            ranks = [next(self._recency)] * (port_count + 1)
        for port, info in sorted(switch.port_infos.items()):
            if port in (0, way_in) or state_of(info) == PortState.DOWN:
                continue
            if len(switch.path) > MAX_DIRECTED_HOPS:
                self.too_deep.append((switch, port))
            else:
                heapq.heappush(self._listed, (ranks[port], (switch.guid, port)))

    def _next_probes(self) -> list[Request]:
        probes = []
        while self._listed and len(self._probing) + len(self._reading) < self._walk.window:
            _, (guid, port) = heapq.heappop(self._listed)
            self._probing.add((guid, port))
            probes.append(self._probe(self.nodes[guid], port))
        return probes
