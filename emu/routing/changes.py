"""What has become of a fabric since it was last routed, and the old tables in today's numbering."""

import enum
from typing import TypeGuard

import numpy as np

from emu.base.limits import NO_ROUTE
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, ServiceLevels, Tables, lid_count
from emu.routing.contract import Routing
from emu.routing.topology import Indices, Topology, ports_lost, shared


class Change(enum.Enum):
    NONE = enum.auto()
    LOSS = enum.auto()
    """Cables or nodes are gone, and none is new."""
    GAIN = enum.auto()
    """A cable or a node is new, or has moved."""


def change_between(before: Fabric, after: Fabric) -> Change:
    """Compare the cabling of two fabrics. Names, LIDs, widths, speeds and the order of the nodes do not count."""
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
    """Rearrange any tables by [switch of `topology`, present LID], matching by GUID.

    Unknown entries become NO_ROUTE.
    """
    width = lid_count(topology.lids, topology.lmcs)
    is_whole = tables.unknown is None and width <= tables.ports.shape[1] and topology.index.keys() <= tables.rows.keys()
    if is_whole and not topology.lmcs and topology.lids.items() <= tables.lids.items():
        unused = np.ones(width, np.bool_)
        unused[list(topology.lids.values())] = False
        ports: ByteArray = tables.ports[topology.rows_in(tables), :width]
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


def matching_lids(new: Tables, old: Tables, old_width: int) -> Indices:
    """Pair the new LIDs with the old LIDs of the same ports, as two rows. Old LIDs from `old_width` on are left out."""
    pairs = [(lid, old.lids[guid]) for guid, lid in new.lids.items() if 0 < old.lids.get(guid, 0) < old_width]
    for guid in new.lmcs:
        others = zip(new.lids_at(guid)[1:], old.lids_at(guid)[1:], strict=False)
        pairs += [(lid, old_lid) for lid, old_lid in others if 0 < old_lid < old_width]
    return np.array(pairs, np.intp).reshape(-1, 2).T.copy()


def entries_to_keep(topology: Topology, previous: Routing | None) -> ByteArray | None:
    """The old entries to heal from, including those that lead to dead ports.

    It is None if routing should start afresh.
    """
    return aligned_ports(topology, previous.tables) if is_healing(previous, topology.fabric) else None


def aligned_levels(tables: Tables, other: Tables) -> ServiceLevels | None:
    """The SLs of `other`, for the ports and under the LIDs of `tables`."""
    if (service := other.service_levels) is None:
        return None
    new_lids, old_lids = matching_lids(tables, other, service.levels.shape[1])
    levels = np.zeros((len(service.levels), lid_count(tables.lids, tables.lmcs)), np.uint8)
    levels[:, new_lids] = service.levels[:, old_lids]
    return ServiceLevels({guid: row for guid, row in service.rows.items() if guid in tables.lids}, levels)


def is_healing(previous: Routing | None, fabric: Fabric) -> TypeGuard[Routing]:
    """Whether engines should change as little of `previous` as they can.

    After a gain they start afresh instead, so that new cables are used and a repair brings the first tables back.
    """
    return previous is not None and change_between(previous.fabric, fabric) is not Change.GAIN
