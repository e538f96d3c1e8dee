"""Whether a fabric is a fat-tree."""

import collections
from collections.abc import Iterable

from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.routing.ftree.levels import find_levels
from emu.routing.ftree.tree import Tree
from emu.routing.topology import HostPort, Topology

_LEAVES_SAMPLED = 64


def tree_reason(fabric: Fabric) -> str | None:
    """A sentence that says why the fabric is a fat-tree, or None if it is not one."""
    topology = Topology.in_guid_order(fabric)
    if len(topology) < 2:
        return "A single switch is the smallest fat-tree." if len(topology) else None
    hosts = hosts_by_switch(topology, (host for host in topology.hosts if not host.node.is_aggregation_node))
    tree = Tree(topology, find_levels(topology, hosts))
    if what_it_lacks(tree, hosts):
        return None
    leaves = counted(tree.levels.count(0), "leaf", "leaves")
    return (
        f"The switches form a fat-tree of {tree.height} levels, with {leaves} and {counted(len(tree.roots), 'root')}."
    )


def hosts_by_switch(topology: Topology, hosts: Iterable[HostPort]) -> list[int]:
    counts = collections.Counter(host.switch for host in hosts)
    return [counts[switch] for switch in range(len(topology))]


def what_it_lacks(tree: Tree, hosts: list[int]) -> str | None:
    """Why the fabric is no fat-tree, or None if it is one. `hosts` counts each switch's compute hosts."""
    degrees = [len(groups) for groups in tree.topology.groups]
    if sum(degree > 1 for degree in degrees) <= 1:  # a star, wherever its hosts are
        return None
    if not any(hosts):
        return "it has no compute hosts to tell the leaves by"
    leaves = [switch for switch in tree.at_level(0) if hosts[switch]]
    above = sum(hosts) - sum(hosts[leaf] for leaf in leaves)
    if 3 * above >= sum(hosts):
        return f"it lacks a level of leaves, as {above:,} of its {sum(hosts):,} hosts are on switches that join others"
    if 3 * len(tree.sideways) > sum(degrees) // 2:
        return f"it lacks levels, as {counted(len(tree.sideways), 'pair')} of switches are cabled within one"
    sample = leaves[:: len(leaves) // _LEAVES_SAMPLED + 1]
    shared = [bool(tree.ancestors[one] & tree.ancestors[other]) for one in sample for other in leaves if one != other]
    if 3 * sum(shared) < 2 * len(shared):
        return f"it lacks roots, as only {100 * sum(shared) // len(shared)}% of the pairs of leaves have a switch above both"
    return None
