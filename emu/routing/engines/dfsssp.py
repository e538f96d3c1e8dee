"""DFSSSP: shortest paths, balanced over the whole fabric, then spread over as many lanes as avoid credit loops.

The routes to I/O nodes, to compute nodes and to the other hosts are balanced in that order. Balanced all together, the
routes to a few servers could share one cable while another carries none of them.
"""

import functools
from collections.abc import Iterator

import attrs

from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.routing.balance import balance, shortest_choices
from emu.routing.changes import entries_to_keep
from emu.routing.contract import Routing, RoutingOptions, TooManyLanesError
from emu.routing.lanes.service_levels import layer_tables
from emu.routing.topology import Topology, shared


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    topology = Topology.in_guid_order(fabric)
    old_ports = entries_to_keep(topology, previous)
    routing = _route(topology, options, old_ports, previous)
    if old_ports is not None and routing.lanes > options.max_lanes:
        routing = _route(topology, options, None, None)
        routing.notes.append("Keeping the old routes would have taken too many lanes, so all were laid afresh.")
    if routing.lanes > options.max_lanes:
        message = f"dfsssp needs more than {counted(options.max_lanes, 'lane')} here"
        raise TooManyLanesError(message, routing)
    routing.warnings += _unknown_hosts(topology, options)
    return routing


def shortest_paths(topology: Topology) -> Tables:
    """The engine's tables before they get lanes, which is the costly part. `auto` weighs them first."""
    return shared(topology, "balanced shortest paths", lambda: _balanced(topology, None))


def _route(
    topology: Topology, options: RoutingOptions, old_ports: ByteArray | None, previous: Routing | None
) -> Routing:
    classes = _classes(topology, options)
    tables = _balanced(topology, old_ports, classes) if classes or old_ports is not None else shortest_paths(topology)
    old = previous.tables if previous and old_ports is not None else None
    levels, lanes = layer_tables(topology, tables, max_lanes=options.max_lanes, old=old)
    return Routing(topology.fabric, attrs.evolve(tables, service_levels=levels), lanes=lanes)


def _classes(topology: Topology, options: RoutingOptions) -> dict[int, int]:
    """By LID, the place of each host's class in the order of balancing. It is empty if no host is listed."""
    lists = [set(guids) for guids in (options.io_nodes, options.compute_nodes) if guids]
    return {
        host.lid: next((at for at, guids in enumerate(lists) if guids & {host.guid, host.node.guid}), len(lists))
        for host in topology.hosts
        if lists
    }


def _unknown_hosts(topology: Topology, options: RoutingOptions) -> Iterator[str]:
    for role, guids in (("I/O node", options.io_nodes), ("compute node", options.compute_nodes)):
        known = {guid for host in topology.hosts for guid in (host.guid, host.node.guid)} if guids else set()
        if unknown := [guid for guid in guids if guid not in known]:
            yield f"dfsssp found no host for {counted(len(unknown), role)} given, such as {unknown[0]:#018x}"


def _balanced(topology: Topology, old_ports: ByteArray | None, classes: dict[int, int] | None = None) -> Tables:
    return balance(topology, functools.partial(shortest_choices, topology), old_ports, classes)
