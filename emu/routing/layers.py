"""Service levels that free any forwarding tables of credit loops."""

import itertools

import numpy as np

from emu.fabric.tables import ServiceLevels, Tables
from emu.routing.layering.fit import even_choices, first_fit
from emu.routing.layering.turns import Dependencies
from emu.routing.topology import Topology


def layer_tables(topology: Topology, tables: Tables, *, max_lanes: int | None = None) -> tuple[ServiceLevels | None, int]:
    """The SLs for the paths between hosts, and the lanes that they need; None and 1 if one lane is enough.

    With `max_lanes`, it gives up with None and a larger count. Raises RoutingError if the tables hold a forwarding loop.
    """
    if not topology.hosts:
        return None, 1
    lids = np.array([host.lid for host in topology.hosts])
    rows = [tables.rows[switch.guid] for switch in topology.switches]
    exit_count = max(switch.port_count for switch in topology.switches) + 1
    exits = np.ascontiguousarray(tables.ports[rows].T[lids])
    exits[exits >= exit_count] = 0
    sources = np.unique([host.switch for host in topology.hosts])
    dependencies = Dependencies(np.ascontiguousarray(topology.peers[:, :exit_count]), exits, sources)
    if not dependencies.has_cycle:
        return None, 1
    bundles = dependencies.bundles((np.tile(sources, len(lids)), np.repeat(np.arange(len(lids)), len(sources))))
    layers = list(itertools.islice(first_fit(bundles), max_lanes and max_lanes + 1))
    if max_lanes and len(layers) > max_lanes:
        return None, len(layers)
    levels = np.zeros((len(topology), tables.ports.shape[1]), np.uint8)
    levels[np.ix_(sources, lids)] = even_choices(layers).reshape(len(lids), len(sources)).T
    return topology.service_levels(levels), len(layers)
