"""Whether main paths can be trusted on a tree, judged at far less cost than routing it another way."""

import numpy as np
from numpy.typing import NDArray

from emu.fabric.tables import Tables
from emu.routing.analysis.estimate import Loads, estimate
from emu.routing.analysis.tree.tree import Tree
from emu.routing.engines.ftree.layout import Layout

_MOST_CABLES_MISSING = 0.02
_MOST_PADDING = 0.1
_LEAST_UPLINKS = 0.75
"""Of the most that a switch of the same level has. A lost switch takes one from each of its children."""
_LEAST_CABLED_IN_PODS = 0.75
_MOST_CROWDING = 1.08
_MOST_BUSIEST = 1.4
_LOPSIDED_CROWDING = 1.3


def suits_main_paths(layout: Layout, tables: Tables, routes: NDArray[np.int64] | None) -> bool:
    """A tree as the textbook has it does. So does a tree of pods, if `tables` load its uplinks evenly.

    `routes` are their loads by [switch, port], if those have been counted.
    """
    tree = layout.tree
    if tree.topology.capacities is not None:
        return False
    return _is_regular(layout) or (_is_of_pods(tree) and _is_evenly_loaded(tree, tables, routes))


def is_lopsided(layout: Layout, routes: NDArray[np.int64]) -> bool:
    """Whether the uplinks of an irregular tree are loaded far more unevenly than a few lost cables would leave them."""
    loads, even = _actual_and_even_loads(layout.tree, routes)
    return bool((loads * loads).sum() > _LOPSIDED_CROWDING * (even * even).sum()) and not _is_regular(layout)


def _is_regular(layout: Layout) -> bool:
    """All children of a block are designed alike, only leaves have hosts, and little is missing."""
    tree, hosts = layout.tree, [host for host in layout.slots if host]
    if any(tree.levels[host.switch] for host in hosts) or len(hosts) < (1 - _MOST_PADDING) * len(layout.slots):
        return False
    uplinks = [sum(cables.values()) for cables in tree.designed]
    most = dict(sorted(zip(tree.levels, uplinks, strict=True)))
    alike = all(count >= _LEAST_UPLINKS * most[level] for level, count in zip(tree.levels, uplinks, strict=True))
    complete = all(len({tuple(tree.designed[child].items()) for child in block}) == 1 for block in tree.blocks)
    groups = tree.topology.groups
    present = sum(len(groups[switch][parent]) for switch, parents in enumerate(tree.parents) for parent in parents)
    return alike and complete and present >= (1 - _MOST_CABLES_MISSING) * sum(uplinks)


def _is_of_pods(tree: Tree) -> bool:
    """Of separate switches on up to three levels, with most children of a block cabled to most of its parents."""
    systems = [switch.system_guid for switch in tree.topology.switches if switch.system_guid]
    possible = sum(len(block) * len({up for child in block for up in tree.parents[child]}) for block in tree.blocks)
    cabled = sum(map(len, tree.parents))
    return tree.height <= 3 and len(set(systems)) == len(systems) and cabled >= _LEAST_CABLED_IN_PODS * possible


def _is_evenly_loaded(tree: Tree, tables: Tables, routes: NDArray[np.int64] | None) -> bool:
    loads, even = _actual_and_even_loads(tree, estimate(tree.topology, tables).routes if routes is None else routes)
    busiest, crowding = loads.max(initial=0), (loads * loads).sum()
    return bool(busiest <= _MOST_BUSIEST * even.max(initial=0) and crowding <= _MOST_CROWDING * (even * even).sum())


def _actual_and_even_loads(tree: Tree, routes: NDArray[np.int64] | Loads) -> tuple[Loads, Loads]:
    """By channel. Under even loads each switch shares its traffic equally among its uplinks, in either direction."""
    topology, levels = tree.topology, np.array(tree.levels)
    switches, ports = np.nonzero(topology.peers >= 0)
    peers, loads = topology.peers[switches, ports], routes[switches, ports].astype(np.float64)
    bundles = np.where(levels[peers] > levels[switches], switches, peers + len(topology))
    return loads, np.bincount(bundles, loads)[bundles] / np.bincount(bundles)[bundles]
