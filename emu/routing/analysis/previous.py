"""What became of a fabric since it was last routed, and which of its old entries are still at hand."""

import enum

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables, lid_count
from emu.routing.analysis.sharing import shared
from emu.routing.analysis.topology import Topology, ports_lost
from emu.routing.contract import Routing


class Change(enum.Enum):
    NONE = enum.auto()
    LOSS = enum.auto()
    """Cables or nodes are gone, and none is new."""
    GAIN = enum.auto()
    """A cable or a node is new, or has moved."""


def change_between(before: Fabric, after: Fabric) -> Change:
    """Only the cabling counts: not names, LIDs, widths, speeds or the order of the nodes."""
    return shared(after, ("change since", id(before)), lambda: (before, _change(before, after)))[1]


def _change(before: Fabric, after: Fabric) -> Change:
    lost = len(after.nodes) < len(before.nodes)
    if (ports := ports_lost(before, after)) is not None:
        return Change.LOSS if lost or ports else Change.NONE
    for guid, node in after.nodes.items():
        old = before.nodes.get(guid)
        if old is None or old.kind is not node.kind:
            return Change.GAIN
        if node.links == old.links:
            continue
        if any(port not in old.links or old.links[port][:2] != link[:2] for port, link in node.links.items()):
            return Change.GAIN
        lost = lost or len(node.links) < len(old.links)
    return Change.LOSS if lost else Change.NONE


def aligned_ports(topology: Topology, tables: Tables) -> ByteArray:
    """Anyone's entries by [switch of `topology`, present LID], matched by GUID; 255 where there is none for sure."""
    width = lid_count(topology.lids, topology.lmcs)
    is_whole = tables.unknown is None and width <= tables.ports.shape[1] and topology.index.keys() <= tables.rows.keys()
    if is_whole and not topology.lmcs and topology.lids.items() <= tables.lids.items():
        unused = np.ones(width, np.bool_)
        unused[list(topology.lids.values())] = False
        ports: ByteArray = tables.ports[[tables.rows[guid] for guid in topology.index], :width]
        ports[:, unused] = NO_ROUTE
        return ports
    ports = np.full((len(topology), width), NO_ROUTE, np.uint8)
    new_lids, old_lids = matching_lids(
        Tables(topology.index, ports, topology.lids, lmcs=topology.lmcs), tables, tables.ports.shape[1]
    )
    for guid, at in topology.index.items():
        if (row := tables.rows.get(guid)) is not None:
            ports[at, new_lids] = tables.ports[row].take(old_lids)
            if tables.unknown is not None:
                ports[at, new_lids[tables.unknown[row].take(old_lids)]] = NO_ROUTE
    return ports


def matching_lids(new: Tables, old: Tables, old_width: int) -> NDArray[np.intp]:
    """Two rows, the new LIDs and the old, of the ports whose old LID is within a table of that width."""
    pairs = [(lid, old.lids[guid]) for guid, lid in new.lids.items() if 0 < old.lids.get(guid, 0) < old_width]
    for guid in new.lmcs:
        others = zip(new.lids_at(guid)[1:], old.lids_at(guid)[1:], strict=False)
        pairs += [(lid, old_lid) for lid, old_lid in others if 0 < old_lid < old_width]
    return np.array(pairs, np.intp).reshape(-1, 2).T.copy()


def entries_to_keep(topology: Topology, previous: Routing | None) -> ByteArray | None:
    """The `aligned_ports` to heal from, dead ports among them; None when routing should start afresh.

    A gain starts afresh, so that new cables are used and a repair brings the first tables back.
    """
    if previous is None or change_between(previous.fabric, topology.fabric) is Change.GAIN:
        return None
    return aligned_ports(topology, previous.tables)
