"""LASH: shortest paths, shared among layers so that none holds a credit loop. Each layer is an SL, on its own lane.

Two switches use one SL in both directions, as a connection between their hosts does.

1. Each switch sends towards another over the first of its links that is on a shortest path, and destinations take
   parallel cables in turn. `lash_plans.py` gives the orders of links and switches to try.
2. The pairs of switches with hosts are put into layers by first fit, and refitting drops one layer after another
   (`lanes/layers.py`). A count that is one or two over the limit gets a longer refit.
3. Pairs that fit several layers go to the emptiest.

After a loss, every entry that is still on a shortest path is kept, unless that takes too many lanes. Of someone else's
tables, the route to each switch's first host is kept. With LMC, the pairs whose paths stay also keep their SL.
"""

from typing import NamedTuple

import attrs
import numpy as np

from emu.base.errors import RoutingError, UsageError
from emu.base.text import counted
from emu.fabric.model import Fabric, distinct_labels
from emu.fabric.tables import Tables
from emu.routing.changes import Change, aligned_ports, change_between
from emu.routing.contract import Routing, RoutingOptions, TooManyLanesError
from emu.routing.engines.lash_plans import ORIGIN_KEYWORDS, Plan, plans
from emu.routing.lanes.bundles import Bundles, Dependencies, require_room
from emu.routing.lanes.layers import Layer, choose_layers, first_fit, kept_layers, refit
from emu.routing.lanes.service_levels import head_start, unmoved_levels
from emu.routing.shapes.mesh import Mesh, find_mesh
from emu.routing.topology import Indices, Topology

_REFIT_WORK_PER_PAIR = 32
_MOST_REFIT_WORK = 30_000_000
"""In the unit of `layers.refit`, which is edges added to a graph."""
_LANES_WITHIN_REACH = 2
_LAST_EFFORT = 3
"""A result that is at most _LANES_WITHIN_REACH lanes over the limit is refitted with this many times the work."""


class _Fit(NamedTuple):
    """The layers that first fit makes of one plan."""

    plan: Plan
    ends: Indices
    """The two switches of each pair, by [end, pair]."""
    bundles: Bundles | None
    """It is None if the routes hold no cycle."""
    layers: list[Layer]

    @property
    def cost(self) -> tuple[int, int]:
        """The number of layers, and the number of pairs that need the last one."""
        if not self.layers:
            return 1, 0
        return len(self.layers), int(np.count_nonzero(~np.any([layer.fits for layer in self.layers[:-1]], axis=0)))


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None, *, afresh: bool = False) -> Routing:
    """With `afresh` no old route is kept, and `previous` only tells that the origin may have been lost in service."""
    topology = Topology.in_guid_order(fabric) if options.mesh == "odometer" else Topology.in_list_order(fabric)
    mesh = None if options.mesh == "off" else find_mesh(fabric, previous)
    options, warnings = _usable_options(fabric, mesh, options, previous)
    routing = healed = _healed(topology, mesh, options, previous) if previous and not afresh else None
    if routing is None or routing.lanes > options.max_lanes:
        routing = _route(topology, mesh, options, None)
        if healed is not None:
            routing.notes.append("Keeping the old routes would have taken too many lanes, so all were laid afresh.")
    routing.warnings = warnings
    if mesh:
        routing.mesh_dims = mesh.dims
        routing.coordinates = dict(mesh.coordinates)
        routing.missing_cables = list(mesh.missing_cables)
        routing.extra_cables = list(mesh.stray_cables)
        routing.notes.insert(0, mesh.note)
    elif options.mesh != "off":
        routing.notes.insert(0, "The switches form no mesh, so links are taken in port order.")
    if routing.lanes > options.max_lanes:
        needs = f"the shortest paths need {routing.lanes} lanes to be free of credit loops"
        raise TooManyLanesError(f"{needs}, and the limit is {options.max_lanes}", routing)
    return routing


def _healed(topology: Topology, mesh: Mesh | None, options: RoutingOptions, previous: Routing) -> Routing | None:
    """Keep what can be kept of `previous`. It is None after a gain."""
    change = change_between(previous.fabric, topology.fabric)
    if change is Change.GAIN:
        return None
    own = previous.engine in ("lash", "dor")  # Nobody else's SLs can be taken on trust.
    if own and change is Change.NONE and previous.tables.lids == topology.lids:
        routing = Routing(topology.fabric, previous.tables, lanes=previous.lanes)
    else:
        routing = _route(topology, mesh, options, previous.tables)
    routing.notes.append("The routes that are still shortest were kept.")
    return routing


def _route(topology: Topology, mesh: Mesh | None, options: RoutingOptions, old: Tables | None) -> Routing:
    old_ports = None if old is None else aligned_ports(topology, old)
    fit = _best_fit(topology, plans(topology, mesh, options, old_ports))
    routing = Routing(topology.fabric, fit.plan.routes.tables())
    if mesh:
        routing.notes.append(_origin_note(topology, mesh, fit.plan))
    if fit.bundles is not None:
        layers = _refitted(fit.bundles, fit.layers, options)
        choices = choose_layers(layers, even=options.even_layers)
        if old is not None and old.lmcs:
            before = _old_layers(topology, fit.ends, unmoved_levels(topology, routing.tables, old))
            if (kept := kept_layers(fit.bundles, before, len(layers), options.max_lanes)) is not None:
                choices = kept
        _set_levels(routing, topology, fit.ends, choices)
        if routing.lanes < len(fit.layers):
            routing.notes.append(f"First fit took {len(fit.layers)} layers, and refitting left {routing.lanes}.")
    return routing


def _usable_options(
    fabric: Fabric, mesh: Mesh | None, options: RoutingOptions, previous: Routing | None
) -> tuple[RoutingOptions, list[str]]:
    """Replace an origin that has been lost in service, and warn of options that have no effect."""
    warnings = []
    if options.origin not in ORIGIN_KEYWORDS:
        try:
            fabric.node(options.origin)
        except UsageError:
            if previous is None:
                raise
            options = attrs.evolve(options, origin="search")
            warnings.append("the switch named as the origin is gone, so another was searched for")
    if mesh is None and options.origin != "search":
        warnings.append("the origin has no effect without a mesh")
    if (mesh is None or options.mesh != "odometer") and options.nesting != "best":
        warnings.append("the nesting has no effect without a mesh in odometer order")
    return options, warnings


def _best_fit(topology: Topology, candidates: list[Plan]) -> _Fit:
    best = _first_fit(topology, candidates[0])
    for plan in candidates[1:]:
        if best.layers:
            best = min(best, _first_fit(topology, plan), key=lambda fit: fit.cost)
    return best


def _first_fit(topology: Topology, plan: Plan) -> _Fit:
    switches = plan.switches[topology.has_hosts[plan.switches]]
    dependencies = Dependencies(plan.routes.peers, plan.routes.links[switches], switches)
    if not dependencies.has_cycle:
        return _Fit(plan, np.empty((2, 0), np.intp), None, [])
    require_room(topology, len(switches) ** 2)
    first, second = np.triu_indices(len(switches), 1)
    ends = np.stack([switches[first], switches[second]])
    bundles = dependencies.bundles((ends[0], second), (ends[1], first))
    return _Fit(plan, ends, bundles, list(first_fit(bundles, head_start(topology, bundles))))


def _refitted(bundles: Bundles, layers: list[Layer], options: RoutingOptions) -> list[Layer]:
    if not options.refit:
        return layers
    work = min(_REFIT_WORK_PER_PAIR * len(bundles), _MOST_REFIT_WORK)
    layers = refit(bundles, layers, work)
    if 0 < len(layers) - options.max_lanes <= _LANES_WITHIN_REACH:
        layers = refit(bundles, layers, _LAST_EFFORT * work)
    return layers


def _old_layers(topology: Topology, ends: Indices, levels: Indices) -> Indices:
    """The SL that each pair had in both directions, or -1, from the result of `unmoved_levels`."""
    between = np.zeros((len(topology), len(topology)), np.intp)
    between[topology.homes] = levels
    there, back = between[ends[0], ends[1]], between[ends[1], ends[0]]
    return np.where(there == back, there, -1)


def _set_levels(routing: Routing, topology: Topology, ends: Indices, layers: Indices) -> None:
    between = np.zeros((len(topology), len(topology)), np.uint8)
    between[ends[0], ends[1]] = between[ends[1], ends[0]] = layers
    routing.tables.service_levels = topology.levels_to_hosts(between[topology.homes], routing.tables.ports.shape[1])
    routing.lanes = int(layers.max()) + 1


def _origin_note(topology: Topology, mesh: Mesh, plan: Plan) -> str:
    origin = topology.switches[plan.origin]
    note = f"The origin is {topology.labels[plan.origin]}"
    if not mesh.is_intact:
        note += f", {counted(mesh.defect_distances[origin.guid], 'hop')} from the nearest defect"
    if plan.nesting:
        note += f", and the longest dimension changes {plan.nesting.removeprefix('longest-')}"
    return f"{note}."


def route_dor(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    """Route in dimension order: each path goes the whole way along the longest dimension, then along the next.

    On a whole mesh these are the paths that LASH takes once the links are sorted, so it does the work. An open mesh
    needs one lane. Each ring of a torus holds a cycle, which the layers break.
    """
    if options.mesh == "off":
        raise UsageError("dor takes its dimensions from the mesh analysis, so that cannot be off")
    if len(fabric.switches) > 1:
        mesh = find_mesh(fabric, previous)
        if mesh is None:
            raise RoutingError("dor needs a mesh or a torus, and the switches form neither; try dfsssp or updn")
        if not mesh.is_intact:
            defects = f"this {mesh.shape} has {mesh.damage} ({_first_defect(fabric, mesh)})"
            raise RoutingError(f"dor needs a whole mesh, and {defects}; lash routes around defects")
    return route(fabric, options, previous, afresh=True)  # Old routes need not be in dimension order.


def _first_defect(fabric: Fabric, mesh: Mesh) -> str:
    if mesh.missing_switches:
        return f"no switch at {','.join(map(str, mesh.missing_switches[0]))}"
    labels = distinct_labels(fabric.switches)
    a, b = (labels[guid] for guid in (*mesh.missing_cables, *mesh.stray_cables)[0])
    return f"{'no' if mesh.missing_cables else 'a'} cable between {a} and {b}"
