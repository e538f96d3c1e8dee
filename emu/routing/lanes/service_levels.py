"""Service levels that free any forwarding tables of credit loops."""

import itertools

import numpy as np

from emu.fabric.tables import ServiceLevels, Tables
from emu.routing.analysis.topology import Topology
from emu.routing.lanes.fit import choose_layers, first_fit
from emu.routing.lanes.refit import refit
from emu.routing.lanes.start import head_start
from emu.routing.lanes.turns import Dependencies, require_room

_REFIT_WORK_PER_PATH = 10
_MOST_REFIT_WORK = 2_000_000


def layer_tables(
    topology: Topology, tables: Tables, *, max_lanes: int | None = None
) -> tuple[ServiceLevels | None, int]:
    """The SLs for the paths between hosts, and the lanes that they need; None and 1 if one lane is enough.

    The count may be more than `max_lanes`. When it is far more, the work stops there and the SLs are None.
    Raises RoutingError if the tables hold a forwarding loop, or a credit loop among more paths than can be listed.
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
    require_room(topology, len(sources) * len(lids))
    bundles = dependencies.bundles((np.tile(sources, len(lids)), np.repeat(np.arange(len(lids)), len(sources))))
    hopeless = max_lanes and 2 * max_lanes  # refitting does not save half
    layers = list(itertools.islice(first_fit(bundles, head_start(topology, bundles)), hopeless))
    if len(layers) == hopeless:
        return None, len(layers)
    layers = refit(bundles, layers, min(_REFIT_WORK_PER_PATH * len(bundles), _MOST_REFIT_WORK))
    choices = choose_layers(layers, even=True)
    levels = np.zeros((len(topology), tables.ports.shape[1]), np.uint8)
    levels[np.ix_(sources, lids)] = choices.reshape(len(lids), len(sources)).T
    return topology.service_levels(levels), int(choices.max()) + 1
