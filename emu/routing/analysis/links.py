"""Routes from switch to switch, over the first link that lies on a shortest path. Parallel cables are one link."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from emu.fabric.tables import ByteArray, Tables
from emu.routing.analysis.topology import IntArray, Topology

_HERE = 0


def is_by_switch(topology: Topology, ports: ByteArray) -> bool:
    """Whether these entries, by [switch, LID], give all the hosts of a switch one route, as far as cables remain."""
    homes = [host.switch for host in topology.hosts]
    own, leading = (
        np.take_along_axis(topology.peers, ports[:, lids], axis=1)
        for lids in ([host.lid for host in topology.hosts], _leading_lids(topology)[homes])
    )
    return bool(((own == leading) | (own < 0) | (leading < 0)).all())


def _leading_lids(topology: Topology) -> NDArray[np.intp]:
    """The LID whose route stands for each switch's: its first host's, or else its own."""
    lids = np.array(topology.switch_lids, np.intp)
    for host in reversed(topology.hosts):
        lids[host.switch] = host.lid
    return lids


class LinkRoutes:
    """The links of a switch count from 1, in order of preference. Link 0 leads to the switch itself."""

    def __init__(self, topology: Topology, neighbours: Sequence[Sequence[int]], old_ports: ByteArray | None) -> None:
        """Entries of `old_ports`, by [switch, LID], stay if they are still on a shortest path."""
        self._topology, self._neighbours, self._old_ports = topology, neighbours, old_ports
        width = max(map(len, neighbours))
        self.peers: IntArray = np.array([[-1, *row, *[-1] * (width - len(row))] for row in neighbours], np.int32)
        """The switch behind [switch, link], or -1."""
        hops, switches = topology.hops, np.arange(len(topology))
        links = np.full(hops.shape, _HERE, np.uint8)
        for link in range(width, _HERE, -1):
            peers = self.peers[:, link]
            np.putmask(links, hops[np.where(peers < 0, switches, peers)] < hops, link)
        if old_ports is not None:
            old_peers = np.take_along_axis(topology.peers, old_ports[:, _leading_lids(topology)], axis=1)
            still_shortest = (old_peers >= 0) & (hops[old_peers, switches] < hops)
            for link in range(width, _HERE, -1):
                np.putmask(links, still_shortest & (old_peers == self.peers[:, link, None]), link)
        self.links: ByteArray = np.ascontiguousarray(links.T)
        """The link taken, by [destination, switch]."""

    def crowding(self) -> int:
        """The sum of the squares of the routes between hosts on each link. Less means more bandwidth."""
        topology, (count, width) = self._topology, self.peers.shape
        hosts = np.bincount([host.switch for host in topology.hosts], minlength=count)
        flows, hops = np.outer(hosts, hosts).ravel(), topology.hops.ravel()
        channels = (self.links + np.arange(count) * width).ravel()
        for distance in range(hops.max(), 1, -1):
            entries = np.flatnonzero(hops == distance)
            np.add.at(flows, entries - entries % count + self.peers.take(channels[entries]), flows[entries])
        loads = np.zeros(count * width, np.int64)
        np.add.at(loads, channels, flows)
        return sum(load * load for load in loads[self.peers.ravel() >= 0].tolist())

    def tables(self) -> Tables:
        """Forwarding tables. Destinations behind one link take its cables in turn, hosts first."""
        topology = self._topology
        tables = topology.local_tables()
        lids = np.array([*(host.lid for host in topology.hosts), *topology.switch_lids])
        homes = np.array([*(host.switch for host in topology.hosts), *range(len(topology))])
        for switch, neighbours in enumerate(self._neighbours):
            cables = [topology.groups[switch][neighbour] for neighbour in neighbours]
            links = self.links[:, switch].take(homes)
            ports = np.array([0, *(group[0] for group in cables)], np.uint8).take(links)
            for link, group in enumerate(cables, start=1):
                if len(group) > 1:
                    behind: NDArray[np.intp] = np.flatnonzero(links == link)
                    ports[behind] = np.take(group, np.arange(len(behind)), mode="wrap")
            if self._old_ports is not None:
                old = self._old_ports[switch, lids]
                ports = np.where(topology.peers[switch, old] == self.peers[switch, links], old, ports)
            remote = links != _HERE
            tables.ports[switch, lids[remote]] = ports[remote]
        return tables
