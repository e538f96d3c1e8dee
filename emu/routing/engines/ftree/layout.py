"""What is settled before any route: the tree, the order of the compute hosts, and the sequence of the switches."""

from typing import NamedTuple

from emu.base.errors import RoutingError
from emu.base.text import counted
from emu.routing.analysis.topology import HostPort, Topology
from emu.routing.analysis.tree.levels import levels_below
from emu.routing.analysis.tree.shape import hosts_by_switch, read_tree
from emu.routing.analysis.tree.tree import Tree
from emu.routing.contract import RoutingOptions
from emu.routing.engines.ftree.climb import order_hosts
from emu.routing.engines.ftree.destinations import Destinations
from emu.routing.engines.ftree.turns import choose_pivot, sequence_from


class Layout(NamedTuple):
    tree: Tree
    destinations: Destinations
    sequence: list[int]
    """Of the switches under the turn rule. The first is the pivot."""
    warnings: list[str]

    @property
    def slots(self) -> list[HostPort | None]:
        return self.destinations.slots

    def after_loss(self, topology: Topology, options: RoutingOptions) -> "Layout":
        """The same layout on what is left of the fabric. Lost hosts become padding, as far as a leaf is left."""
        earlier, tree = self.tree.topology, self.tree.on(topology)
        pivot = topology.index.get(earlier.switches[self.sequence[0]].guid)
        sequence = self.sequence
        if topology.groups is not earlier.groups:
            sequence = sequence_from(tree, choose_pivot(tree) if pivot is None else pivot)
        warnings: list[str] = []
        if options.roots:
            _given_roots(topology, options, warnings, required=False)
        if topology.hosts is earlier.hosts and not options.compute_nodes:
            return Layout(tree, self.destinations, sequence, warnings)
        compute = {host.guid: host for host in _compute_hosts(topology, options, warnings, required=False)}
        slots = [host and compute.pop(host.guid, None) for host in self.slots]
        slots += compute.values()
        hosts = hosts_by_switch(topology, filter(None, slots))
        if len(slots) > max(hosts) * sum(map(bool, hosts)):
            slots = order_hosts(tree, list(filter(None, slots)), options.climb)
        return Layout(tree, Destinations(tree, slots), sequence, warnings)


def lay_out(topology: Topology, options: RoutingOptions, *, require_tree: bool = True) -> Layout:
    """Raises RoutingError for a fabric that is no tree, unless roots are given: any fabric can be hung from them."""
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
