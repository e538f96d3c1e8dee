"""Healing that looks only at the destinations whose routes crossed a lost cable.

While every cable that is left keeps its direction in the sequence, the other destinations' entries are still allowed,
and a loss makes no path shorter. So they stay without being looked at.
"""

import numpy as np

from emu.fabric.tables import ByteArray, Tables
from emu.routing.engines.ftree.climb import MainPaths
from emu.routing.engines.ftree.descent import Descent
from emu.routing.engines.ftree.destinations import Destinations
from emu.routing.engines.ftree.layout import Layout
from emu.routing.engines.ftree.spread import spread


def heal_broken_routes(layout: Layout, sequence: list[int], old: ByteArray, old_sequence: list[int]) -> Tables | None:
    """`old` is by LID, and `old_sequence` has GUIDs. None if the rule for turns has changed."""
    tree, topology = layout.tree, layout.tree.topology
    places = {guid: place for place, guid in enumerate(old_sequence)}
    ranks = np.array([np.argsort(sequence), [places[guid] for guid in topology.index]])
    near, port = np.nonzero(topology.peers >= 0)
    earlier = ranks[:, near] < ranks[:, topology.peers[near, port]]
    if tree.sideways or (earlier[0] != earlier[1]).any():
        return None
    destinations, tables = Destinations(tree, layout.slots), topology.local_tables()
    stops = np.zeros(old.shape[1], np.intp)
    for leads_nowhere, entries in zip(topology.peers < 0, old, strict=True):
        stops += leads_nowhere.take(entries)
    at_home = old[destinations.homes, destinations.lids] == destinations.last_ports
    broken = np.flatnonzero((stops[destinations.lids] != 1) | ~at_home)
    tables.ports = old
    if len(broken):
        kept = old.take(destinations.lids, axis=1)
        part = Descent(tree, sequence, destinations.only(broken), MainPaths())
        part.fill(kept[:, broken])
        whole = Descent(tree, sequence, destinations, MainPaths())
        whole.ports = kept.copy()
        whole.ports[:, broken], whole.costs[:, broken] = part.ports, part.costs
        spread(whole, kept)
        tables.ports[:, destinations.lids[broken]] = whole.ports[:, broken]
    return tables
