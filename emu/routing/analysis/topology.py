"""A fabric as dense arrays, which is how the engines work on it."""

import copy
import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.hops import all_hops
from emu.fabric.labels import distinct_labels
from emu.fabric.lids import lids_of, lmcs_of
from emu.fabric.model import End, Fabric, Link, Node, guid_order
from emu.fabric.parts import lost_ports
from emu.fabric.tables import ByteArray, ServiceLevels, Tables, lid_count
from emu.routing.analysis.sharing import shared

IntArray: TypeAlias = NDArray[np.int32]

UNREACHABLE = 0x3FFF


class HostPort(NamedTuple):
    switch: int
    switch_port: int
    guid: int
    lid: int
    node: Node


def rate_of(link: Link) -> int:
    """In Mbit/s."""
    return link.width * link.speed


def trunk_rates(fabric: Fabric) -> set[int]:
    """The rates, in Mbit/s, that occur among the cables between switches."""

    def rates() -> set[int]:
        switches = {switch.guid: switch.links.values() for switch in fabric.switches}
        return {
            width * speed
            for guid, links in switches.items()
            for peer, _, width, speed in links
            if peer in switches and peer != guid
        }

    return shared(fabric, "trunk rates", rates)


def ports_lost(before: Fabric, after: Fabric) -> list[End] | None:
    """As `lost_ports`, which is asked only once."""
    return shared(after, ("ports lost since", id(before)), lambda: (before, lost_ports(before, after)))[1]


class Topology:
    """Switches are numbered from 0 in the order given. Nothing here depends on the order of replies but that."""

    def __init__(self, fabric: Fabric, switches: Sequence[Node]) -> None:
        self.fabric = fabric
        self.switches = list(switches)
        self.index = index = {switch.guid: at for at, switch in enumerate(self.switches)}
        self.switch_lids = np.array([switch.address(0).lid for switch in self.switches], np.int32)
        self.groups: list[dict[int, list[int]]] = []
        """For each switch, its ports by neighbouring switch, in port order. Cables to itself are left out."""
        self.hosts: list[HostPort] = []
        """By switch, then by port."""
        self.lmcs: dict[int, int] = {}
        """By port GUID. Empty unless `hosts` lists every LID."""
        for at, switch in enumerate(self.switches):
            groups: dict[int, list[int]] = {}
            for port, (peer_guid, peer_port, _, _) in sorted(switch.links.items()):
                if peer_guid not in index:
                    peer = fabric.nodes[peer_guid]
                    address = peer.address(peer_port)
                    self.hosts.append(HostPort(at, port, address.guid, address.lid, peer))
                elif peer_guid != switch.guid:
                    groups.setdefault(index[peer_guid], []).append(port)
            self.groups.append(groups)

    def _after_loss(self, fabric: Fabric) -> "Topology | None":
        """None unless only cables and hosts are gone. What they do not touch stays the same object."""
        lost = ports_lost(self.fabric, fabric)
        if lost is None or self.lmcs or not self.index.keys() <= fabric.nodes.keys():
            return None
        left, old_nodes, nodes = copy.copy(self), self.fabric.nodes, fabric.nodes
        left.fabric, left.switches = fabric, [nodes[guid] for guid in self.index]
        for name in ("hops", "labels", "capacities"):
            vars(left).pop(name, None)
        ends = [(self.index[guid], port) for guid, port in lost if guid in self.index]
        if trunks := [end for end in ends if self.peers[end] >= 0]:
            left.groups, left.peers = self.groups.copy(), self.peers.copy()
            for at, port in trunks:
                left.peers[at, port] = -1
                kept = ((peer, [each for each in ports if each != port]) for peer, ports in left.groups[at].items())
                left.groups[at] = dict(sorted((group for group in kept if group[1]), key=lambda group: group[1]))
        if unplugged := [end for end in lost if end.guid not in self.index]:
            gone, losers = set(ends), {end.guid for end in unplugged}
            hosts = (host for host in self.hosts if host[:2] not in gone)
            left.hosts = [
                each._replace(node=nodes[each.node.guid]) if each.node.guid in losers else each for each in hosts
            ]
            left.lids = self.lids.copy()
            for guid, port in unplugged:
                left.lids.pop(old_nodes[guid].address(port).guid, None)
        return left

    @classmethod
    def in_list_order(cls, fabric: Fabric) -> "Topology":
        """For engines whose result follows the manager's switch list."""
        return cls(fabric, fabric.switches)

    @classmethod
    def in_guid_order(cls, fabric: Fabric, like: "Topology | None" = None) -> "Topology":
        """For engines whose result must not depend on the order of discovery. `like`, an earlier one, saves work."""

        def topology() -> Topology:
            left = like._after_loss(fabric) if like else None
            return left or cls(fabric, sorted(fabric.switches, key=lambda switch: guid_order(switch.guid)))

        return shared(fabric, "in GUID order", topology)

    def with_every_lid(self) -> "Topology":
        """The same, but `hosts` has a port once for each of its LIDs."""
        if not (lmcs := lmcs_of(self.fabric)):
            return self
        every = copy.copy(self)
        every.lmcs, every.hosts = lmcs, []
        for host in self.hosts:
            every.hosts += (host._replace(lid=host.lid ^ offset) for offset in range(1 << lmcs.get(host.guid, 0)))
        return every

    def __len__(self) -> int:
        return len(self.switches)

    @functools.cached_property
    def peers(self) -> IntArray:
        """The switch behind [switch, port], or -1. It has 256 columns, so any table entry can index it."""
        peers = np.full((len(self), 256), -1, np.int32)
        cables = [
            number
            for at, groups in enumerate(self.groups)
            for peer, ports in groups.items()
            for port in ports
            for number in (at, port, peer)
        ]
        peers[cables[::3], cables[1::3]] = cables[2::3]
        return peers

    @functools.cached_property
    def labels(self) -> list[str]:
        """Names that tell the switches apart."""
        return list(distinct_labels(self.switches).values())

    @functools.cached_property
    def capacities(self) -> NDArray[np.float64] | None:
        """By [switch, port], the flows that a cable carries at full speed. None if all between switches are alike.

        Full speed is that of the usual host, or of the fastest cable between switches if that is less.
        """
        if len(rates := trunk_rates(self.fabric)) < 2:
            return None
        hosts = sorted(rate_of(self.switches[host.switch].links[host.switch_port]) for host in self.hosts)
        full_speed = min([max(rates), *hosts[len(hosts) // 2 :][:1]])
        capacities = np.ones(self.peers.shape)
        for at, switch in enumerate(self.switches):
            capacities[at, list(switch.links)] = [rate_of(link) / full_speed for link in switch.links.values()]
        return capacities

    @functools.cached_property
    def hops(self) -> NDArray[np.int16]:
        """The fewest cables between each two switches."""
        count = len(self)
        degree = max(map(len, self.groups), default=0)
        padded = [[*groups, *[at] * (degree - len(groups))] for at, groups in enumerate(self.groups)]
        return all_hops(np.array(padded, np.intp).reshape(count, degree).T, np.int16(UNREACHABLE))

    @functools.cached_property
    def lids(self) -> dict[int, int]:
        """By port GUID."""
        return lids_of(self.fabric)

    def local_tables(self) -> Tables:
        """Tables in this numbering that hold only the last step: to each switch's own hosts, and to itself."""
        lids = self.lids.copy()
        ports = np.full((len(self), lid_count(lids, self.lmcs)), NO_ROUTE, np.uint8)
        ports[np.arange(len(self)), self.switch_lids] = 0
        for host in self.hosts:
            ports[host.switch, host.lid] = host.switch_port
        tables = Tables(dict(self.index), ports, lids, lmcs=dict(self.lmcs))
        for at, switch in enumerate(self.switches) if self.lmcs else ():
            ports[at, tables.lids_at(switch.address(0).guid)] = 0
        return tables

    def service_levels(self, levels: ByteArray) -> ServiceLevels:
        """From the SL by [source switch, destination LID]."""
        rows = {switch.address(0).guid: at for at, switch in enumerate(self.switches)}
        return ServiceLevels(rows | {host.guid: host.switch for host in self.hosts}, levels)
