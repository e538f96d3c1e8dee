"""LASH's routes, and the orders of links and switches that it tries. Parallel cables are one *link* here.

A switch sends over the first of its links that is on a shortest path. In a mesh, links go by dimension, and within one
the link towards the *origin*, a chosen switch, comes first. On a ring of four the two ways alternate instead, which
needs no extra lane. Without a mesh, links go by port number.

The search for an origin keeps the quarter of its candidates whose routes are spread most evenly, and of those takes the
one for which first fit needs the fewest layers. Without refitting, all candidates are fitted. On an intact mesh, every
origin is as good as the first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emu.base.errors import UsageError
from emu.fabric.tables import ByteArray, Tables
from emu.routing.contract import RoutingOptions
from emu.routing.shapes.mesh import Mesh
from emu.routing.topology import Indices, IntArray, Topology

_HERE = 0
"""The link number of a switch towards itself."""

ORIGIN_KEYWORDS = ("search", "first", "farthest")
_MOST_ORIGINS = 12
_SWITCHES_PER_ORIGIN = 8
_PAIRS_FOR_SEARCH = 6_000_000
"""The most pairs of switches that are routed in the search for an origin, over all candidates."""
_ORIGINS_PER_FIT = 4
"""With refitting, one in this many candidate origins is fitted."""


def is_by_switch(topology: Topology, ports: ByteArray) -> bool:
    """Whether these entries, by [switch, LID], give all the hosts of a switch one route, as far as cables remain."""
    own, leading = (
        np.take_along_axis(topology.peers, ports[:, lids], axis=1)
        for lids in (topology.host_lids, _leading_lids(topology)[topology.homes])
    )
    return bool(((own == leading) | (own < 0) | (leading < 0)).all())


def _leading_lids(topology: Topology) -> Indices:
    """For each switch, the LID whose route represents it: its first host's LID, or else its own."""
    lids = np.array(topology.switch_lids, np.intp)
    for host in reversed(topology.hosts):
        lids[host.switch] = host.lid
    return lids


class LinkRoutes:
    """Routes between switches.

    A switch's links count from 1, in order of preference, and link 0 is the switch itself.
    """

    def __init__(self, topology: Topology, neighbours: Sequence[Sequence[int]], old_ports: ByteArray | None) -> None:
        """Entries of `old_ports`, by [switch, LID], stay if they are still on a shortest path."""
        self._topology = topology
        self._neighbours = neighbours
        self._old_ports = old_ports
        width = max(map(len, neighbours))
        self.peers: IntArray = np.array([[-1, *row, *[-1] * (width - len(row))] for row in neighbours], np.int32)
        """The switch behind [switch, link], or -1."""
        hops = topology.hops
        switches = np.arange(len(topology))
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
        topology = self._topology
        (count, width) = self.peers.shape
        hosts = np.bincount(topology.homes, minlength=count)
        flows = np.outer(hosts, hosts).ravel()
        hops = topology.hops.ravel()
        channels = (self.links + np.arange(count) * width).ravel()
        for distance in range(hops.max(), 1, -1):
            entries = np.flatnonzero(hops == distance)
            np.add.at(flows, entries - entries % count + self.peers.take(channels[entries]), flows[entries])
        loads = np.zeros(count * width, np.int64)
        np.add.at(loads, channels, flows)
        return sum(load * load for load in loads[self.peers.ravel() >= 0].tolist())

    def tables(self) -> Tables:
        """Make the LFTs. The destinations behind one link take its cables in turn, hosts first."""
        topology = self._topology
        tables = topology.local_tables()
        lids: Indices = np.append(topology.host_lids, topology.switch_lids)
        homes = np.append(topology.homes, np.arange(len(topology)))
        for switch, neighbours in enumerate(self._neighbours):
            cables = [topology.ports_to[switch][neighbour] for neighbour in neighbours]
            links = self.links[:, switch].take(homes)
            ports = np.array([0, *(group[0] for group in cables)], np.uint8).take(links)
            for link, group in enumerate(cables, start=1):
                if len(group) > 1:
                    behind: Indices = np.flatnonzero(links == link)
                    ports[behind] = np.take(group, np.arange(len(behind)), mode="wrap")
            if self._old_ports is not None:
                old = self._old_ports[switch, lids]
                ports = np.where(topology.peers[switch, old] == self.peers[switch, links], old, ports)
            remote = links != _HERE
            tables.ports[switch, lids[remote]] = ports[remote]
        return tables


class MeshOrder:
    """Orders a mesh's switches and links as seen from an origin."""

    def __init__(self, topology: Topology, mesh: Mesh) -> None:
        self._topology = topology
        self._cells = np.array([mesh.coordinates[switch.guid] for switch in topology.switches])
        self._dims = np.array(mesh.dims)
        self._wrapped = np.array(mesh.wrapped)
        self._tails = np.repeat(np.arange(len(topology)), [len(ports_to) for ports_to in topology.ports_to])
        self._heads = np.array([neighbour for ports_to in topology.ports_to for neighbour in ports_to])
        steps = self._cells[self._heads] - self._cells[self._tails]
        self._axes = np.argmax(steps != 0, axis=1)
        self._upward = (steps.sum(axis=1) == 1) | (steps.sum(axis=1) < -1)
        lengths = np.where(self._wrapped, np.minimum(steps % self._dims, -steps % self._dims), abs(steps))
        self._stray = lengths.sum(axis=1) > 1

    def _offsets(self, origin: int) -> Indices:
        """The distance from the origin by [switch, dimension].

        The distance is signed. On a ring it jumps from the highest to the lowest at the *seam*, opposite the origin.
        """
        offsets = self._cells - self._cells[origin]
        below = (self._dims - 1) // 2
        signed: Indices = np.where(self._wrapped, (offsets + below) % self._dims - below, offsets)
        return signed

    def axes_as_found(self) -> list[int]:
        """The dimensions in the order in which the switch list first moves along them."""
        first_moves = np.argmax(self._cells != self._cells[0], axis=0)
        return sorted(range(len(first_moves)), key=first_moves.tolist().__getitem__)

    def neighbours(self, origin: int, axes: Sequence[int]) -> list[list[int]]:
        """Each switch's neighbours, by dimension in the order given, and within one the way to the origin first.

        So a path half way round a ring never crosses the seam, which saves lanes. Stray cables come last.
        """
        offsets = self._offsets(origin)[self._tails, self._axes]
        # On a ring of four, going up from even places and down from odd ones holds no cycle and evens the load.
        upward_first = np.where(((self._dims == 4) & self._wrapped)[self._axes], offsets % 2 == 0, offsets <= 0)
        ranks = np.argsort(axes)[self._axes]
        order = np.lexsort((self._heads, self._upward != upward_first, ranks, self._stray, self._tails))
        heads = iter(self._heads[order].tolist())
        return [[next(heads) for _ in ports_to] for ports_to in self._topology.ports_to]

    def odometer(self, origin: int, longest_fastest: bool) -> Indices:
        """The switches, sorted by their offsets from the origin."""
        offsets = self._offsets(origin).T
        return np.lexsort(offsets if longest_fastest else offsets[::-1])


def origins(topology: Topology, mesh: Mesh, choice: str | int, most: int) -> list[int]:
    """The one switch that `choice` stands for, or up to `most` for a search."""
    if choice not in ORIGIN_KEYWORDS:
        node = topology.fabric.node(choice)
        if not node.is_switch:
            raise UsageError(f"the origin must be a switch, and {node.label} is not")
        return [topology.index[node.guid]]
    if choice == "first" or mesh.is_intact:
        return [0]
    farthest = int(np.argmax([mesh.defect_distances[switch.guid] for switch in topology.switches]))
    if choice == "farthest":
        return [farthest]
    chosen = list(dict.fromkeys([farthest, 0]))
    while len(chosen) < min(most, len(topology)):  # Origins near each other give much the same routes.
        chosen.append(int(np.argmax(topology.hops[chosen].min(axis=0))))
    return chosen


class Plan(NamedTuple):
    routes: LinkRoutes
    switches: Indices
    """The switches, in the order in which first fit takes their pairs."""
    origin: int = 0
    nesting: str = ""


def plans(topology: Topology, mesh: Mesh | None, options: RoutingOptions, old_ports: ByteArray | None) -> list[Plan]:
    """List the plans to try, those with the least crowded routes first."""
    count = len(topology)
    if mesh is None:
        return [
            Plan(LinkRoutes(topology, [list(ports_to) for ports_to in topology.ports_to], old_ports), np.arange(count))
        ]
    layout = MeshOrder(topology, mesh)
    axes = range(len(mesh.dims)) if options.mesh == "odometer" else layout.axes_as_found()
    most = min(_MOST_ORIGINS, count // _SWITCHES_PER_ORIGIN, _PAIRS_FOR_SEARCH // count**2)
    found = [
        Plan(LinkRoutes(topology, layout.neighbours(origin, axes), old_ports), np.arange(count), origin)
        for origin in origins(topology, mesh, options.origin, most)
    ]
    if len(found) > 1:
        found.sort(key=lambda plan: plan.routes.crowding())
    if options.refit:  # First fit then says little about the end result, so bandwidth has the larger say.
        del found[max(1, len(found) // _ORIGINS_PER_FIT) :]
    if options.mesh != "odometer":
        return found
    nestings = ["longest-fastest", "longest-slowest"] if options.nesting == "best" else [options.nesting]
    return [
        plan._replace(switches=layout.odometer(plan.origin, nesting == "longest-fastest"), nesting=nesting)
        for plan in found
        for nesting in nestings
    ]
