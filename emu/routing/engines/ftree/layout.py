"""What ftree settles before any route: the tree, the order of the compute hosts, and the sequence of the switches.

The sequence gives the *turn rule*, which keeps one lane free of credit loops: no route turns at a switch from an
earlier neighbour to another earlier one. A credit loop would have to make such a turn at its last switch, so there is
none. Every switch but the first has an earlier neighbour, so every pair has a route.

The sequence starts at one leaf, the *pivot*, rises through its ancestors, and then falls from the roots to the leaves.
That allows the paths that climb and descend the tree, and lets switches with no common ancestor meet at the pivot.
"""

import collections
import copy
import functools
import heapq
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emu.base.errors import RoutingError
from emu.base.text import counted
from emu.fabric.tables import ByteArray
from emu.routing.contract import RoutingOptions
from emu.routing.engines.ftree.climb import order_hosts
from emu.routing.shapes.levels import hosts_by_switch, levels_below, read_tree
from emu.routing.shapes.tree import Tree
from emu.routing.topology import HostPort, Indices, Topology


def choose_pivot(tree: Tree) -> int:
    """The leftmost of the switches with the most ancestors."""
    return max(tree.order, key=lambda switch: tree.ancestors[switch].bit_count())


def sequence_from(tree: Tree, pivot: int) -> list[int]:
    """Make the sequence. Beyond the pivot's ancestors, a switch follows its parents unless only a child leads to it."""
    sequence: dict[int, None] = {}
    waiting = [(0, 0, pivot)]
    offered = {pivot}
    while waiting:
        switch = heapq.heappop(waiting)[2]
        rising = [] if switch in sequence else [switch]
        sequence[switch] = None
        for risen in rising:
            for parent in itertools.filterfalse(sequence.__contains__, tree.parents[risen]):
                sequence[parent] = None
                rising.append(parent)
            for peer in itertools.filterfalse(offered.__contains__, tree.neighbours[risen]):
                offered.add(peer)
                heapq.heappush(waiting, (-tree.levels[peer], tree.places[peer], peer))
    return list(sequence)


class Destinations:
    """The columns of the working tables: compute hosts in host order, then the other hosts, then the switches."""

    def __init__(self, tree: Tree, host_order: Sequence[HostPort | None]) -> None:
        topology = tree.topology
        self.host_order = list(host_order)
        """The host order, in which None pads a leaf."""
        compute = [host for host in host_order if host]
        ordered = {host.guid for host in compute}
        others = [host for host in topology.hosts if host.guid not in ordered]
        hosts = compute + sorted(others, key=lambda host: tree.places[host.switch])
        self.compute_count = len(compute)
        self.host_count = len(hosts)
        self.lids = np.array([host.lid for host in hosts] + topology.switch_lids[tree.order].tolist(), np.intp)
        self.homes = np.array([host.switch for host in hosts] + tree.order, np.intp)
        self.last_ports = np.array([host.switch_port for host in hosts] + [0] * len(topology), np.uint8)
        places = [place for place, host in enumerate(host_order) if host]
        self.places = np.array(places + list(range(len(self.lids) - len(places))), np.intp)
        """A compute host's place in the host order. The other columns are numbered from 0 again."""

    def __len__(self) -> int:
        return len(self.lids)

    @functools.cached_property
    def columns_at(self) -> dict[int, list[int]]:
        """The columns of each switch's own LID and of its hosts."""
        columns = collections.defaultdict(list)
        for column, home in enumerate(self.homes.tolist()):
            columns[home].append(column)
        return columns

    def only(self, columns: Indices) -> "Destinations":
        """Keep some of the columns, which must be given in order."""
        some = copy.copy(self)
        some.compute_count, some.host_count = columns.searchsorted([self.compute_count, self.host_count]).tolist()
        some.lids = self.lids[columns]
        some.homes = self.homes[columns]
        some.places = self.places[columns]
        some.last_ports = self.last_ports[columns]
        vars(some).pop("columns_at", None)
        return some

    def by_lid(self, ports: ByteArray, tables: ByteArray) -> None:
        """Copy working tables into `tables`, whose columns are LIDs."""
        for row, entries in zip(tables, ports, strict=True):
            row[self.lids] = entries


class Layout(NamedTuple):
    tree: Tree
    destinations: Destinations
    sequence: list[int]
    """The switches in the order of the turn rule. The first is the pivot."""
    warnings: list[str]

    @property
    def host_order(self) -> list[HostPort | None]:
        return self.destinations.host_order

    def after_loss(self, topology: Topology, options: RoutingOptions) -> "Layout":
        """The same layout on what is left of the fabric. Lost hosts become padding, as far as a leaf is left."""
        earlier = self.tree.topology
        tree = self.tree.after_loss(topology)
        pivot = topology.index.get(earlier.switches[self.sequence[0]].guid)
        sequence = self.sequence
        if topology.ports_to is not earlier.ports_to:
            sequence = sequence_from(tree, choose_pivot(tree) if pivot is None else pivot)
        warnings: list[str] = []
        if options.roots:
            _given_roots(topology, options, warnings, required=False)
        if topology.hosts is earlier.hosts and not options.compute_nodes:
            return Layout(tree, self.destinations, sequence, warnings)
        compute = {host.guid: host for host in _compute_hosts(topology, options, warnings, required=False)}
        host_order = [host and compute.pop(host.guid, None) for host in self.host_order]
        host_order += compute.values()
        hosts = hosts_by_switch(topology, filter(None, host_order))
        if len(host_order) > max(hosts) * sum(map(bool, hosts)):
            host_order = order_hosts(tree, list(filter(None, host_order)), options.climb)
        return Layout(tree, Destinations(tree, host_order), sequence, warnings)


def lay_out(topology: Topology, options: RoutingOptions, *, require_tree: bool = True) -> Layout:
    """Read the tree.

    With `require_tree`, a fabric that is no fat-tree raises RoutingError, unless roots are given: any fabric can hang
    from given roots.
    """
    warnings: list[str] = []
    roots = _given_roots(topology, options, warnings, required=require_tree)
    compute = _compute_hosts(topology, options, warnings, required=require_tree)
    hosts = hosts_by_switch(topology, compute)
    tree, lack = (Tree(topology, levels_below(topology, roots)), None) if roots else read_tree(topology, hosts)
    if lack and require_tree:
        raise RoutingError(f"ftree needs a fat-tree, and this fabric is none: {lack}; name its roots, or use auto")
    destinations = Destinations(tree, order_hosts(tree, compute, options.climb))
    return Layout(tree, destinations, sequence_from(tree, choose_pivot(tree)), warnings)


def _given_roots(topology: Topology, options: RoutingOptions, warnings: list[str], *, required: bool) -> list[int]:
    known = topology.index | {switch.address(0).guid: at for at, switch in enumerate(topology.switches)}
    _check_listed(options.roots, set(known), "root", "switch", warnings, required=required)
    return sorted({known[guid] for guid in options.roots if guid in known})


def _compute_hosts(
    topology: Topology, options: RoutingOptions, warnings: list[str], *, required: bool
) -> list[HostPort]:
    io_nodes = set(options.io_nodes)
    hosts = [host for host in topology.hosts if host.guid not in io_nodes and host.node.guid not in io_nodes]
    if not options.compute_nodes:
        return [host for host in hosts if not host.node.is_aggregation_node]
    known = {guid for host in topology.hosts for guid in (host.guid, host.node.guid)}
    _check_listed(options.compute_nodes, known, "compute node", "host", warnings, required=required)
    listed = set(options.compute_nodes)
    return [host for host in hosts if host.guid in listed or host.node.guid in listed]


def _check_listed(
    listed: tuple[int, ...], known: set[int], role: str, kind: str, warnings: list[str], *, required: bool
) -> None:
    unknown = [guid for guid in listed if guid not in known]
    if unknown and required and len(unknown) == len(listed):
        raise RoutingError(f"ftree needs a {role} in the subnet, and no {kind} has any of the GUIDs given as one")
    if unknown:
        warnings.append(f"ftree found no {kind} for {counted(len(unknown), role)} given, such as {unknown[0]:#018x}")
