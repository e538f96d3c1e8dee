"""Whether a fabric is a fat-tree.

It is none if a third of its compute hosts are above the leaves, a third of its pairs of neighbours are within one
level, or over a third of its pairs of leaves have no switch above both. A single switch and a star are trees, and so
is a backbone of spines with more switches hanging below its leaves. If a third of the switches have no host, the
hosts may be anywhere, as long as one is on a leaf and the leaves share their parents.
"""

import collections
from collections.abc import Iterable, Sequence

from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.routing.analysis.sharing import shared
from emu.routing.analysis.topology import HostPort, Topology
from emu.routing.analysis.tree.levels import find_levels, levels_below, levels_by_side
from emu.routing.analysis.tree.tree import Tree

_LEAVES_SAMPLED = 64


def tree_reason(fabric: Fabric) -> str | None:
    """A sentence that says why the fabric is a fat-tree, or None if it is not one."""
    topology = Topology.in_guid_order(fabric)
    if len(topology) < 2:
        return "A single switch is the smallest fat-tree." if len(topology) else None
    hosts = hosts_by_switch(topology, (host for host in topology.hosts if not host.node.is_aggregation_node))
    tree, lack = read_tree(topology, hosts)
    return None if lack else f"The switches form {tree_in_words(tree, hosts)}."


def tree_in_words(tree: Tree, hosts: Sequence[int]) -> str:
    # A spare line card has no children either, but is no leaf.
    ends = sum(not tree.children[at] and (level == 0 or hosts[at] > 0) for at, level in enumerate(tree.levels))
    leaves, roots = counted(ends, "leaf", "leaves"), counted(len(tree.roots), "root")
    return f"a fat-tree of {tree.height} levels, with {leaves} and {roots}"


def has_neighbouring_leaves(topology: Topology) -> bool:
    """This settles a fabric that can be read both ways: two leaves under two spines are also a ring of four."""
    leaves = {host.switch for host in topology.hosts if not host.node.is_aggregation_node}
    return any(not leaves.isdisjoint(topology.groups[leaf]) for leaf in leaves)


def hosts_by_switch(topology: Topology, hosts: Iterable[HostPort]) -> list[int]:
    counts = collections.Counter(host.switch for host in hosts)
    return [counts[switch] for switch in range(len(topology))]


def read_tree(topology: Topology, hosts: list[int]) -> tuple[Tree, str | None]:
    """The best reading as a tree, and why it is no fat-tree if it is none. `hosts` counts the compute hosts."""
    return shared(topology, ("tree", *hosts), lambda: _read_tree(topology, hosts))


def _read_tree(topology: Topology, hosts: list[int]) -> tuple[Tree, str | None]:
    tree = Tree(topology, find_levels(topology, hosts))
    if sum(len(groups) > 1 for groups in topology.groups) <= 1:  # a star, wherever its hosts are
        return tree, None
    lack = _lack_of_leaves(tree, hosts) or _lack_of_levels(tree, hosts)
    if lack and any(hosts) and (spines := _backbone(topology, hosts)):
        hung = Tree(topology, levels_below(topology, spines))
        if not _lack_of_levels(hung, hosts):
            return hung, None
    if lack and (bare := _bare_tree(topology, hosts)):
        return bare, None
    return tree, lack


def _bare_tree(topology: Topology, hosts: list[int]) -> Tree | None:
    """Where many switches have no host, a few hosts above the leaves mislead, so the cabling must show the tree."""
    if 3 * hosts.count(0) < len(hosts):
        return None
    trees = (Tree(topology, levels) for levels in levels_by_side(topology, hosts))
    fitting = [tree for tree in trees if not _lack_of_levels(tree, hosts) and _leaves_have_twins(tree)]
    return min(fitting, key=lambda tree: (tree.height, -len(tree.at_level(0))), default=None)


def _leaves_have_twins(tree: Tree) -> bool:
    """Whether half of the switches at the bottom have nearly the same neighbours as another, as a mesh's have not."""
    leaves = tree.at_level(0)
    groups = tree.topology.groups
    twins = 0
    for leaf in leaves:
        common = collections.Counter(other for parent in tree.parents[leaf] for other in tree.children[parent])
        del common[leaf]
        twins += any(4 * count >= 3 * max(len(groups[leaf]), len(groups[other])) for other, count in common.items())
    return 2 * twins >= len(leaves) and 3 * len(leaves) >= len(groups)


def _backbone(topology: Topology, hosts: list[int]) -> list[int]:
    """The switches without hosts, if they hold most cables: the spines, when switches hang below the leaves."""
    cables = [sum(map(len, groups.values())) for groups in topology.groups]
    spines = [switch for switch, count in enumerate(hosts) if not count and 2 * cables[switch] >= max(cables)]
    return spines if 3 * sum(cables[spine] for spine in spines) >= sum(cables) else []


def _lack_of_leaves(tree: Tree, hosts: list[int]) -> str | None:
    if not any(hosts):
        return "it has no compute hosts to tell the leaves by"
    above = sum(count for count, level in zip(hosts, tree.levels, strict=True) if level)
    if 3 * above >= sum(hosts):
        return f"it lacks a level of leaves, as {above:,} of its {sum(hosts):,} hosts are on switches that join others"
    return None


def _lack_of_levels(tree: Tree, hosts: list[int]) -> str | None:
    if 3 * len(tree.sideways) > sum(map(len, tree.topology.groups)) // 2:
        return f"it lacks levels, as {counted(len(tree.sideways), 'pair')} of switches are cabled within one"
    leaves = [switch for switch in tree.order if hosts[switch] and not tree.children[switch]]
    sample = leaves[:: len(leaves) // _LEAVES_SAMPLED + 1]
    joined = [bool(tree.ancestors[one] & tree.ancestors[other]) for one in sample for other in leaves if one != other]
    if 3 * sum(joined) < 2 * len(joined):
        percent = 100 * sum(joined) // len(joined)
        return f"it lacks roots, as only {percent}% of the pairs of leaves have a switch above both"
    return None
