"""LMC: any engine routes the base LIDs, and each port's *further* LIDs are added to its tables afterwards.

After a change, the further LIDs keep as many entries of earlier routings as they can. Two routings count: the previous
one, and the *fullest*, which is the last one that was made afresh, before any of the present losses.
"""

from collections.abc import Callable, Iterator

import attrs
import numpy as np

from emu.base.limits import NO_ROUTE
from emu.fabric.lids import lids_of, lmcs_of
from emu.fabric.model import Address, Fabric
from emu.fabric.tables import ByteArray, ServiceLevels, Tables, lid_count
from emu.routing.changes import aligned_levels, aligned_ports, is_healing
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.multipath.trees import add_trees
from emu.routing.topology import Topology, rate_of


def route_by_base_lids(
    route: Callable[[Fabric, Routing | None], Routing],
    fabric: Fabric,
    options: RoutingOptions,
    previous: Routing | None,
) -> Routing:
    """Let an engine route a copy of the fabric that has one LID on each port, and then add the others."""
    routing = route(with_one_lid(fabric), previous and attrs.evolve(previous, fabric=with_one_lid(previous.fabric)))
    if previous is not None and previous.lanes <= options.max_lanes:
        routing = _with_earlier_levels(Topology.in_guid_order(routing.fabric), routing, previous)
    return with_other_lids(attrs.evolve(routing, fabric=fabric), options, previous, set())


def delivered_lids(routing: Routing) -> set[int]:
    """The LIDs that their last switch sends to the right port, so that the engine must have meant to route them."""
    tables = routing.tables
    fabric = routing.fabric
    delivered = set()
    for node, port in fabric.end_ports():
        _, base, lmc = node.address(port)
        home, last_port = node.links[port][:2] if port else (node.guid, 0)
        delivered |= {base ^ offset for offset in range(1 << lmc) if tables.port(home, base ^ offset) == last_port}
    return delivered


def given_lids(tables: Tables, given: Tables) -> set[int]:
    """The LIDs of `tables` for which `given` has a LID of the same port and offset, be it routed or not."""
    return {lid for guid in tables.lids for lid in tables.lids_at(guid)[: 1 << given.lmcs.get(guid, 0)]}


def with_other_lids(routing: Routing, options: RoutingOptions, previous: Routing | None, routed: set[int]) -> Routing:
    """Each LID that is neither a base LID nor among the `routed` gets paths, on the SLs of its port's base LID."""
    tables = widened(routing.tables, routing.fabric)
    pairs = [(lid, base) for guid, base in tables.lids.items() for lid in tables.lids_at(guid)[1:] if lid not in routed]
    routing = attrs.evolve(routing, tables=tables)
    if not pairs:
        return routing
    others, bases = np.array(pairs, np.intp).T
    tables.ports[:, others] = tables.ports[:, bases]
    if tables.service_levels is not None:
        tables.service_levels.levels[:, others] = tables.service_levels.levels[:, bases]
    if tables.groups is not None:  # other static ports could close a credit loop with the groups
        tables.groups.numbers[:, others] = tables.groups.numbers[:, bases]
        return attrs.evolve(routing, notes=[*routing.notes, "A port's other LIDs share the groups of its base LID."])
    topology = Topology.in_guid_order(routing.fabric)
    held = _held_entries(topology.with_every_lid(), routing, previous)
    weights = options.hop_weights if routing.costs is not None else {}
    if add_trees(topology, routing, set(others.tolist()), held, weights):
        note = "A port's other LIDs take other paths, where there are some that are as short and close no credit loop."
    else:
        note = "A port's other LIDs share the paths of its base LID, as the SL-to-VL maps leave no safe others."
    routing.notes = [*routing.notes, note]
    routing._fullest = _fullest(previous, routing.fabric)
    return routing


def with_one_lid(fabric: Fabric) -> Fabric:
    copy = fabric.copy()
    for node, port in copy.end_ports():
        node.addresses[port] = Address(*node.address(port)[:2])
    return copy


def widened(tables: Tables, fabric: Fabric) -> Tables:
    """Copy the tables, with a column for each LID of the fabric."""
    lids = lids_of(fabric)
    lmcs = lmcs_of(fabric)
    width = max(lid_count(lids, lmcs), tables.ports.shape[1])
    ports = np.pad(tables.ports, ((0, 0), (0, width - tables.ports.shape[1])), constant_values=NO_ROUTE)
    if (service := tables.service_levels) is not None:
        levels = service.levels[:, :width]
        service = ServiceLevels(service.rows, np.pad(levels, ((0, 0), (0, width - levels.shape[1]))))
    if (groups := tables.groups) is not None:
        groups = attrs.evolve(groups, numbers=np.pad(groups.numbers, ((0, 0), (0, width - groups.numbers.shape[1]))))
    return attrs.evolve(tables, ports=ports, lids=lids, lmcs=lmcs, service_levels=service, groups=groups)


def _fullest(previous: Routing | None, fabric: Fabric) -> Routing | None:
    """The fullest routing, or None if a cable between switches is new or faster since then."""
    if previous is None:
        return None
    first = previous._fullest or previous
    return None if _has_better_trunk(first.fabric, fabric) else first


def _held_entries(topology: Topology, routing: Routing, previous: Routing | None) -> ByteArray | None:
    """The entries to keep, by [switch, LID] of a topology that lists every LID. It is None if all are laid afresh.

    After a gain the engine has started afresh. A port then keeps the entries of an earlier routing only if its base LID
    had the same entries there as now. The fullest routing takes precedence, so that a repair brings the first tables
    back.
    """
    if previous is None:
        return None
    fabric = topology.fabric
    if is_healing(previous, fabric) and not _has_better_trunk(previous.fabric, fabric):
        return aligned_ports(topology, previous.tables)
    now = aligned_ports(topology, routing.tables)
    lids = topology.host_lids
    base_lids = np.array([topology.lids[host.guid] for host in topology.hosts], np.intp)
    held = np.full_like(now, NO_ROUTE)
    for earlier in _with_every_trunk(previous, fabric):
        then = aligned_ports(topology, earlier.tables)
        steady = lids[(then == now).all(axis=0)[base_lids]]
        held[:, steady] = then[:, steady]
    return held if (held != NO_ROUTE).any() else None


def _with_earlier_levels(topology: Topology, routing: Routing, previous: Routing | None) -> Routing:
    """Go back to earlier SLs if the engine has moved no path, since the further LIDs' paths are safe only on them."""
    if previous is None or routing.tables.sl_to_vl:
        return routing
    for earlier in reversed(list(_with_every_trunk(previous, topology.fabric))):
        if _has_the_same_paths(topology, routing, earlier):
            tables = attrs.evolve(routing.tables, service_levels=aligned_levels(routing.tables, earlier.tables))
            return attrs.evolve(routing, tables=tables, lanes=earlier.lanes)
    return routing


def _with_every_trunk(previous: Routing, fabric: Fabric) -> Iterator[Routing]:
    """Give the previous routing and then the fullest, each unless the fabric has a trunk that it lacked."""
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
    if not is_healing(earlier, topology.fabric):
        return False
    lids = topology.host_lids
    now, then = (aligned_ports(topology, each.tables)[:, lids] for each in (routing, earlier))
    return np.array_equal(now, then)
