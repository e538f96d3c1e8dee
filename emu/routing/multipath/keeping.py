"""What the further LIDs keep of an earlier routing, so that a change moves no more of them than it has to."""

from collections.abc import Iterator

import attrs
import numpy as np

from emu.base.limits import NO_ROUTE
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, ServiceLevels, lid_count
from emu.routing.analysis.previous import Change, aligned_ports, change_between, matching_lids
from emu.routing.analysis.topology import Topology, rate_of
from emu.routing.contract import Routing


def fullest(previous: Routing | None, fabric: Fabric) -> Routing | None:
    """The last routing that was laid afresh, unless a cable between switches is new or faster since."""
    if previous is None:
        return None
    first = previous._fullest or previous
    return None if _has_better_trunk(first.fabric, fabric) else first


def held_entries(topology: Topology, routing: Routing, previous: Routing | None) -> ByteArray | None:
    """The entries to keep, by [switch, LID] of a topology that lists every LID. None if all are to be laid afresh.

    After a gain the engine has started afresh. A port keeps its entries of a routing in which its base LID had the
    same ones as now. The fullest routing counts most, so that a repair brings the first tables back.
    """
    if previous is None:
        return None
    fabric = topology.fabric
    if change_between(previous.fabric, fabric) is not Change.GAIN and not _has_better_trunk(previous.fabric, fabric):
        return aligned_ports(topology, previous.tables)
    now = aligned_ports(topology, routing.tables)
    lids = np.array([host.lid for host in topology.hosts], np.intp)
    base_lids = np.array([topology.lids[host.guid] for host in topology.hosts], np.intp)
    held = np.full_like(now, NO_ROUTE)
    for earlier in _with_every_trunk(previous, fabric):
        then = aligned_ports(topology, earlier.tables)
        steady = lids[(then == now).all(axis=0)[base_lids]]
        held[:, steady] = then[:, steady]
    return held if (held != NO_ROUTE).any() else None


def with_earlier_levels(topology: Topology, routing: Routing, previous: Routing | None) -> Routing:
    """An engine may deal out its SLs anew though it has moved no path, and the further LIDs' paths rest on the old."""
    if previous is None or routing.tables.sl_to_vl:
        return routing
    for earlier in reversed(list(_with_every_trunk(previous, topology.fabric))):
        if _has_the_same_paths(topology, routing, earlier):
            tables = attrs.evolve(routing.tables, service_levels=_renumbered_levels(routing, earlier))
            return attrs.evolve(routing, tables=tables, lanes=earlier.lanes)
    return routing


def _with_every_trunk(previous: Routing, fabric: Fabric) -> Iterator[Routing]:
    """The previous routing and then the fullest, each unless the fabric has a cable between switches that it lacked."""
    for earlier in (previous, previous._fullest):
        if earlier is not None and not _has_better_trunk(earlier.fabric, fabric):
            yield earlier


def _has_better_trunk(before: Fabric, after: Fabric) -> bool:
    for switch in after.switches:
        old = before.nodes[switch.guid].links if switch.guid in before.nodes else {}
        if switch.links == old:
            continue
        for port, link in switch.links.items():
            was_as_good = port in old and old[port][:2] == link[:2] and rate_of(old[port]) >= rate_of(link)
            if not was_as_good and after.nodes[link.peer_guid].is_switch:
                return True
    return False


def _has_the_same_paths(topology: Topology, routing: Routing, earlier: Routing) -> bool:
    """Whether the same engine had given lanes to every path between hosts that `routing` has."""
    if earlier.engine != routing.engine or earlier.tables.sl_to_vl or earlier.tables.service_levels is None:
        return False
    if change_between(earlier.fabric, topology.fabric) is Change.GAIN:
        return False
    lids = [host.lid for host in topology.hosts]
    now, then = (aligned_ports(topology, each.tables)[:, lids] for each in (routing, earlier))
    return np.array_equal(now, then)


def _renumbered_levels(routing: Routing, earlier: Routing) -> ServiceLevels:
    tables, service = routing.tables, earlier.tables.service_levels
    assert service is not None
    new_lids, old_lids = matching_lids(tables, earlier.tables, service.levels.shape[1])
    levels = np.zeros((len(service.levels), lid_count(tables.lids, tables.lmcs)), np.uint8)
    levels[:, new_lids] = service.levels[:, old_lids]
    return ServiceLevels({guid: row for guid, row in service.rows.items() if guid in tables.lids}, levels)
