"""Any engine routes the base LIDs, and the other LIDs of each port are added to its tables afterwards."""

from collections.abc import Callable

import attrs
import numpy as np

from emu.base.limits import NO_ROUTE
from emu.fabric.lids import lids_of, lmcs_of
from emu.fabric.model import Address, Fabric
from emu.fabric.tables import ServiceLevels, Tables, lid_count
from emu.routing.analysis.topology import Topology
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.multipath.keeping import fullest, held_entries, with_earlier_levels
from emu.routing.multipath.trees import add_trees


def route_by_base_lids(
    route: Callable[[Fabric, Routing | None], Routing],
    fabric: Fabric,
    options: RoutingOptions,
    previous: Routing | None,
) -> Routing:
    """For an engine that is to see one LID on each port."""
    routing = route(with_one_lid(fabric), previous and attrs.evolve(previous, fabric=with_one_lid(previous.fabric)))
    if previous is not None and previous.lanes <= options.max_lanes:
        routing = with_earlier_levels(Topology.in_guid_order(routing.fabric), routing, previous)
    return with_other_lids(attrs.evolve(routing, fabric=fabric), options, previous, set())


def delivered_lids(routing: Routing) -> set[int]:
    """Those that the last switch sends to the right port, so that the engine must have meant to route them."""
    tables, fabric = routing.tables, routing.fabric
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
    held = held_entries(topology.with_every_lid(), routing, previous)
    weights = options.hop_weights if routing.costs is not None else {}
    if add_trees(topology, routing, set(others.tolist()), held, weights):
        note = "A port's other LIDs take other paths, where there are some that are as short and close no credit loop."
    else:
        note = "A port's other LIDs share the paths of its base LID, as the SL-to-VL maps leave no safe others."
    routing.notes = [*routing.notes, note]
    routing._fullest = fullest(previous, routing.fabric)
    return routing


def with_one_lid(fabric: Fabric) -> Fabric:
    copy = fabric.copy()
    for node, port in copy.end_ports():
        node.addresses[port] = Address(*node.address(port)[:2])
    return copy


def widened(tables: Tables, fabric: Fabric) -> Tables:
    """A copy with a column for each LID of the fabric."""
    lids, lmcs = lids_of(fabric), lmcs_of(fabric)
    width = max(lid_count(lids, lmcs), tables.ports.shape[1])
    ports = np.pad(tables.ports, ((0, 0), (0, width - tables.ports.shape[1])), constant_values=NO_ROUTE)
    if (service := tables.service_levels) is not None:
        levels = service.levels[:, :width]
        service = ServiceLevels(service.rows, np.pad(levels, ((0, 0), (0, width - levels.shape[1]))))
    if (groups := tables.groups) is not None:
        groups = attrs.evolve(groups, numbers=np.pad(groups.numbers, ((0, 0), (0, width - groups.numbers.shape[1]))))
    return attrs.evolve(tables, ports=ports, lids=lids, lmcs=lmcs, service_levels=service, groups=groups)
