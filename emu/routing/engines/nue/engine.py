"""Routes that fit any number of lanes, and pay for it with a few detours.

As in Nue (Domke, Hoefler and Matsuoka, 2016), credit loops are avoided while the paths are searched for, and a spanning
tree, the *escape tree*, keeps a path open. Here each lane has an order of the channels, and a path may take any lane on
which its channels come in that order. So the SL depends on the source as well as on the destination.

1. The *wished* paths are those that would be best with lanes to spare: in dimension order on a mesh, and balanced
   shortest paths elsewhere. After a loss they are the old paths, mended where they broke.
2. Each lane's order is improved by local search (*sifted*) to suit the wished paths that fit no other lane
   (`layering.py`).
3. The paths are searched for among the turns that those orders leave open (`search.py`).

Steps 2 and 3 make a *round*. Rounds are repeated within a bound on the work, and the least crowded result is kept.
"""

import functools
from typing import NamedTuple

import numpy as np

from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.routing.changes import entries_to_keep
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines.dfsssp import shortest_paths
from emu.routing.engines.lash_plans import plans
from emu.routing.engines.nue.layering import NO_LANE, Layering, Sifter, choose_levels
from emu.routing.engines.nue.search import EscapeTree, Traffic, stranded
from emu.routing.lanes.orders import topological_ranks, up_down_ranks
from emu.routing.lanes.service_levels import unmoved_levels
from emu.routing.paths import LaneSets, all_turns, forests, lanes_of
from emu.routing.shapes.mesh import Mesh, find_mesh
from emu.routing.topology import IntArray, Topology

_MOST_ROOTS = 12
_MOST_ROUNDS = 3
_HEALING_ROUNDS = 4
_FEWEST_STEPS = 40
"""A step is one step of sifting one lane. See `Sifter`."""
_STEPS_PER_CHANNEL = 3
_STEPS_WHEN_HEALING = 120
_STRANDED_FACTOR = 8
"""In healing, each round multiplies the weight of a path that found no lane by this."""
_TRIAL_SHARE = 4
"""A root is tried with this many times fewer steps than a full round has."""

# Work is counted in turns that are looked at.
_WORK_FOR_ROOTS = 30_000_000
_WORK_FOR_ROUNDS = 35_000_000
_WORK_FOR_SIFTING = 10_000_000


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    topology = Topology.in_guid_order(fabric)
    mesh = find_mesh(fabric, previous)
    old_ports = entries_to_keep(topology, previous)
    routing = Routing(fabric, _plain_tables(topology, mesh, old_ports))
    if mesh:
        routing.mesh_dims = mesh.dims
        routing.coordinates = dict(mesh.coordinates)
        routing.missing_cables = list(mesh.missing_cables)
        routing.notes.append(mesh.note)
    if not topology.channel_count or not topology.hosts:
        return routing
    traffic = Traffic(topology)
    tables = routing.tables
    old_lanes = None
    if previous and old_ports is not None:
        old_trees = topology.trees_to_hosts(old_ports)
        old_levels = unmoved_levels(topology, previous.tables, previous.tables)
        old_lanes = np.where(old_levels < 0, NO_LANE, old_levels).astype(np.uint8)
        wishes = traffic.nearest(all_turns(topology), None, old_trees)
        fit = fit_around(traffic, wishes, old_lanes, options.max_lanes)
        fit = fit or fit_afresh(traffic, wishes, options.max_lanes, keep=True)
    elif mesh:
        fit = fit_afresh(traffic, topology.trees_to_hosts(tables.ports), options.max_lanes, keep=True)
    else:
        wishes = topology.trees_to_hosts(shortest_paths(topology).ports)
        fit = fit_afresh(traffic, wishes, options.max_lanes, keep=False)
    topology.write_trees(fit.trees, tables.ports)
    levels = choose_levels(lanes_of(topology, *fit) * topology.has_hosts, old_lanes)
    routing.lanes = int(levels.max()) + 1
    if routing.lanes > 1:
        tables.service_levels = topology.levels_to_hosts(levels, tables.ports.shape[1])
    routing.notes.append(f"On {counted(routing.lanes, 'lane')}, {_detours(traffic, fit.trees)}.")
    return routing


class Fit(NamedTuple):
    """A tree to each host, and the lanes on which each turn is open."""

    trees: IntArray
    open_turns: LaneSets


class _Attempt:
    """The rounds of steps 2 and 3 from one escape tree, and the best result so far."""

    def __init__(self, traffic: Traffic, sifter: Sifter, wishes: IntArray, root: int, *, keep: bool) -> None:
        self._traffic = traffic
        self._wishes = wishes
        self._keep = keep
        self._escape = EscapeTree(traffic.topology, wishes[root])
        orders = [up_down_ranks(*traffic.topology.channel_ends, self._escape.depths)]
        self._layering = Layering(sifter, wishes, traffic.starting, orders)
        self.best: Fit | None = None
        self.crowding = 0
        self.is_perfect = False
        """Whether every wished path fits some lane."""

    def run_round(self, lane_count: int, steps: int, *, with_escape: bool = True) -> None:
        traffic = self._traffic
        laid = self.best.trees if self.best else None
        escape = self._escape if with_escape else None
        opened = self._layering.improve(lane_count, steps, laid, escape.members if escape else None)
        self.is_perfect = not self._layering.press_for_the_rest(opened)
        if self._keep or self.is_perfect:
            trees = traffic.nearest(opened, escape, self._wishes)
        else:
            trees = traffic.balanced(opened, escape, self._wishes if laid is None else laid)
        if not stranded(traffic.topology, trees).any():
            crowding = traffic.crowding(trees)
            if self.best is None or self.is_perfect or crowding < self.crowding:
                self.best = Fit(trees, opened)
                self.crowding = crowding


def fit_afresh(traffic: Traffic, wishes: IntArray, lane_count: int, *, keep: bool) -> Fit:
    """Try a few roots for the escape tree, and go on with the best.

    With `keep`, the wished paths stay where they are legal. Otherwise they only say which turns are in demand.
    """
    topology = traffic.topology
    sifter = Sifter(traffic.topology)
    step_work = lane_count * sifter.step_work
    search_work = traffic.passes * traffic.work
    steps = min(max(_WORK_FOR_SIFTING // step_work, _FEWEST_STEPS), _STEPS_PER_CHANNEL * topology.channel_count)
    trial_steps = max(steps // _TRIAL_SHARE, min(steps, _FEWEST_STEPS))
    # The fewer the lanes, the more it matters where the escape tree has its root.
    root_count = min(_MOST_ROOTS // lane_count**2, _WORK_FOR_ROOTS // (trial_steps * step_work + search_work))
    attempt = functools.partial(_Attempt, traffic, sifter, wishes, keep=keep)
    best = None
    for root in _roots(traffic, max(1, root_count)):
        trial = attempt(root)
        trial.run_round(lane_count, trial_steps)
        if best is None or trial.is_perfect or trial.crowding < best.crowding:
            best = trial
        if best.is_perfect:
            break
    assert best is not None
    for number in range(1, 1 + min(_MOST_ROUNDS, _WORK_FOR_ROUNDS // (steps * step_work + search_work))):
        if not best.is_perfect:  # With a result in hand, the last round may risk doing without the escape tree.
            best.run_round(lane_count, steps, with_escape=number < _MOST_ROUNDS)
    assert best.best is not None
    return best.best


def _roots(traffic: Traffic, most: int) -> list[int]:
    """Choose hosts on different switches, spread over the more central half, whose trees may serve as escape trees."""
    switches, hosts = np.unique(traffic.topology.homes, return_index=True)
    central = hosts[np.argsort((traffic.topology.hops @ traffic.topology.compute_counts)[switches], kind="stable")]
    among = max(len(central) // 2, min(most, len(central)))
    return list(dict.fromkeys(int(central[number * among // most]) for number in range(most)))


def fit_around(traffic: Traffic, wishes: IntArray, old_lanes: ByteArray, lane_count: int) -> Fit | None:
    """Heal, starting from the orders that the paths still standing keep to. `old_lanes` has NO_LANE for the others.

    It returns None if those lanes hold a credit loop, or if some switch stays stranded, since there is no escape tree.
    """
    topology = traffic.topology
    orders = []
    for lane in range(1 + int(old_lanes.max(initial=0, where=old_lanes < lane_count))):
        demand = topology.zeros_by_turn()
        for hosts, forest in forests(topology, wishes):
            forest.add_demand(demand, (old_lanes[hosts] == lane) * topology.has_hosts.astype(np.int64))
        if (ranks := topological_ranks(topology.channel_count, *topology.turn_ends(np.flatnonzero(demand)))) is None:
            return None
        orders.append(ranks)
    layering = Layering(Sifter(topology), wishes, traffic.starting, orders, old_lanes)
    trees = None
    steps = min(topology.channel_count, max(_FEWEST_STEPS, _STEPS_WHEN_HEALING // lane_count))
    for _ in range(_HEALING_ROUNDS):
        opened = layering.improve(lane_count, steps, trees)
        trees = traffic.nearest(opened, None, wishes)
        if not (left := stranded(topology, trees)).any():
            return Fit(trees, opened)
        layering.weights[left] *= _STRANDED_FACTOR
    return None


def _plain_tables(topology: Topology, mesh: Mesh | None, old_ports: ByteArray | None) -> Tables:
    """Make tables of shortest paths, in dimension order on a mesh.

    The paths to switches stay as they are made here, on SL 0, as under dfsssp.
    """
    tables = plans(topology, mesh, RoutingOptions(), None)[0].routes.tables()
    if old_ports is not None:
        old = old_ports[:, topology.switch_lids]
        switches = np.arange(len(topology))
        peers = np.take_along_axis(topology.peers, old, axis=1)
        kept = (peers >= 0) & (topology.hops[peers, switches] < topology.hops)
        kept |= lanes_of(topology, topology.trees_to_switches(old_ports), all_turns(topology)).T != 0
        np.fill_diagonal(kept, False)
        tables.ports[:, topology.switch_lids] = np.where(kept, old, tables.ports[:, topology.switch_lids])
    return tables


def _detours(traffic: Traffic, trees: IntArray) -> str:
    topology = traffic.topology
    longer = 0
    routes = 0
    for hosts, forest in forests(topology, trees):
        starting = traffic.starting(hosts)
        hops = forest.hops()
        longer += int(starting[hops > topology.hops[topology.homes[hosts]]].sum())
        routes += int(starting.sum()) - int(starting.any(axis=1).sum())
    return f"{longer:,} of the {routes:,} paths between hosts take a detour" if longer else "no path takes a detour"
