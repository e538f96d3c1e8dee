"""Service levels that free any forwarding tables of credit loops."""

import itertools

import numpy as np

from emu.fabric.tables import ServiceLevels, Tables
from emu.routing.analysis.previous import aligned_ports
from emu.routing.analysis.topology import Topology
from emu.routing.lanes.channels import Channels
from emu.routing.lanes.fit import choose_layers, first_fit, kept_layers
from emu.routing.lanes.forest import lanes_of
from emu.routing.lanes.orders import all_turns
from emu.routing.lanes.refit import refit
from emu.routing.lanes.start import head_start
from emu.routing.lanes.turns import Dependencies, Indices, require_room

_REFIT_WORK_PER_PATH = 10
_MOST_REFIT_WORK = 2_000_000


def layer_tables(
    topology: Topology, tables: Tables, *, max_lanes: int | None = None, old: Tables | None = None
) -> tuple[ServiceLevels | None, int]:
    """The SLs for the paths between hosts, and the lanes that they need; None and 1 if one lane is enough.

    The count may be more than `max_lanes`. When it is far more, the work stops there and the SLs are None.
    If the `old` tables have an LMC, the paths that have not moved since keep their SL.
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
    if old is not None and old.lmcs:
        before = unmoved_levels(topology, tables, old)[:, sources].ravel()
        if (kept := kept_layers(bundles, before, len(layers), max_lanes or len(layers))) is not None:
            choices = kept
    levels = np.zeros((len(topology), tables.ports.shape[1]), np.uint8)
    levels[np.ix_(sources, lids)] = choices.reshape(len(lids), len(sources)).T
    return topology.service_levels(levels), int(choices.max()) + 1


def unmoved_levels(topology: Topology, tables: Tables, old: Tables) -> Indices:
    """By [host, source switch], the SL that a path had in the `old` tables, or -1 if it is new or has moved."""
    channels = Channels(topology)
    trees, old_trees = (channels.trees(aligned_ports(topology, each)) for each in (tables, old))
    levels = np.zeros(trees.shape, np.intp)
    if service := old.service_levels:
        columns = np.array([old.lids.get(host.guid, 0) for host in topology.hosts])
        for switch, guid in {host.switch: host.guid for host in topology.hosts}.items():
            if (row := service.rows.get(guid)) is not None:
                levels[:, switch] = service.levels[row].take(columns, mode="clip")
    trees[trees != old_trees] = channels.missing
    levels[lanes_of(channels, trees, all_turns(channels)) == 0] = -1
    return levels
