"""Service levels that free any forwarding tables of credit loops."""

import itertools

import numpy as np

from emu.fabric.tables import ServiceLevels, Tables
from emu.routing.changes import aligned_ports
from emu.routing.lanes.bundles import Bundles, Dependencies, require_room
from emu.routing.lanes.layers import Layer, choose_layers, first_fit, kept_layers, refit
from emu.routing.lanes.orders import up_down_ranks
from emu.routing.paths import all_turns, lanes_of
from emu.routing.topology import Indices, Topology
from emu.routing.up_down import candidate_rankings, connected_order

_FEWEST_TURNS = 10_000
"""`head_start` is tried only from this many turns on."""
_LEAST_PERCENT = 70
"""The share of the bundles that must fit the layer of `head_start`."""

_REFIT_WORK_PER_PATH = 10
_MOST_REFIT_WORK = 2_000_000
"""In the unit of `layers.refit`, which is edges added to a graph."""


def head_start(topology: Topology, bundles: Bundles) -> Layer | None:
    """A first layer for a large tree, where finding one turn by turn would take most of the time.

    It holds the paths that go up and then down, and is made only if most bundles are of that kind.
    """
    if len(bundles.tails) < _FEWEST_TURNS:
        return None
    depths = np.argsort(connected_order(topology, next(candidate_rankings(topology)).depths))
    ranks = up_down_ranks(bundles.senders, bundles.receivers, depths).tolist()
    fits = bundles.fitting(ranks)
    return Layer(ranks, fits) if 100 * np.count_nonzero(fits) >= _LEAST_PERCENT * len(bundles) else None


def layer_tables(
    topology: Topology, tables: Tables, *, max_lanes: int | None = None, old: Tables | None = None
) -> tuple[ServiceLevels | None, int]:
    """Return the SLs for the paths between hosts, and the lanes that they need; None and 1 if one lane is enough.

    The count may be more than `max_lanes`. If first fit reaches twice `max_lanes`, it stops, and the SLs are None.
    If the `old` tables have an LMC, the paths that have not moved since keep their SL.
    It raises RoutingError if the tables hold a forwarding loop, or a credit loop among more paths than can be listed.
    """
    if not topology.hosts:
        return None, 1
    lids = topology.host_lids
    sources = np.flatnonzero(topology.has_hosts)
    dependencies = Dependencies.of_tables(topology, tables.ports[np.ix_(topology.rows_in(tables), lids)])
    if not dependencies.has_cycle:
        return None, 1
    require_room(topology, len(sources) * len(lids))
    bundles = dependencies.bundles((np.tile(sources, len(lids)), np.repeat(np.arange(len(lids)), len(sources))))
    hopeless = max_lanes and 2 * max_lanes  # Refitting never saves half of the layers.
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
    trees, old_trees = (topology.trees_to_hosts(aligned_ports(topology, each)) for each in (tables, old))
    levels = np.zeros(trees.shape, np.intp)
    if service := old.service_levels:
        columns = np.array([old.lids.get(host.guid, 0) for host in topology.hosts])
        for switch, guid in {host.switch: host.guid for host in topology.hosts}.items():
            if (row := service.rows.get(guid)) is not None:
                levels[:, switch] = service.levels[row].take(columns, mode="clip")
    trees[trees != old_trees] = topology.missing
    levels[lanes_of(topology, trees, all_turns(topology)) == 0] = -1
    return levels
