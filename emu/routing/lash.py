"""LASH: shortest paths, shared among layers so that none holds a credit loop. Each layer is an SL, on its own lane.

Two switches use one SL in both directions, as a connection between their hosts does.
"""

from typing import NamedTuple

import attrs
import numpy as np

from emu.base.errors import UsageError
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.routing.contract import Routing, RoutingOptions, TooManyLanesError
from emu.routing.layering.fit import Layer, choose_layers, first_fit
from emu.routing.layering.refit import refit
from emu.routing.layering.turns import Bundles, Dependencies, Indices, require_room
from emu.routing.links import LinkRoutes
from emu.routing.mesh.analysis import Mesh, find_mesh
from emu.routing.mesh.ordering import Layout
from emu.routing.mesh.origins import KEYWORDS, origins
from emu.routing.topology import Topology

_MOST_ORIGINS = 12
_SWITCHES_PER_ORIGIN = 8
_ORIGINS_FITTED = 3
"""When a refit follows, first fit says little about the end result, so only the least crowded origins get one."""
_PAIRS_FOR_SEARCH = 6_000_000
_REFIT_WORK_PER_PAIR = 32
_MOST_REFIT_WORK = 30_000_000
_LANES_WITHIN_REACH = 2
_LAST_EFFORT = 3


class _Plan(NamedTuple):
    routes: LinkRoutes
    switches: Indices
    """In the order in which their pairs are taken."""
    origin: int = 0
    nesting: str = ""


class _Fit(NamedTuple):
    plan: _Plan
    ends: Indices
    """The two switches of each pair, by [end, pair]."""
    bundles: Bundles | None
    """None if the routes hold no cycle."""
    layers: list[Layer]

    @property
    def cost(self) -> tuple[int, int]:
        """The layers, and the pairs that need the last one."""
        if not self.layers:
            return 1, 0
        return len(self.layers), int(np.count_nonzero(~np.any([layer.fits for layer in self.layers[:-1]], axis=0)))


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    topology = Topology.in_guid_order(fabric) if options.mesh == "odometer" else Topology.in_list_order(fabric)
    mesh = None if options.mesh == "off" else find_mesh(fabric)
    options, warnings = _usable_options(fabric, mesh, options, previous)
    fit = _best_fit(topology, _mesh_plans(topology, mesh, options) if mesh else [_plain_plan(topology)])
    routing = Routing(fabric, fit.plan.routes.tables(), warnings=warnings)
    if mesh:
        routing.mesh_dims, routing.coordinates = mesh.dims, dict(mesh.coordinates)
        routing.missing_cables = list(mesh.missing_cables)
        routing.notes += _mesh_notes(topology, mesh, fit.plan)
    elif options.mesh != "off":
        routing.notes.append("The switches form no mesh, so links are taken in port order.")
    if fit.bundles is not None:
        layers = _refitted(fit.bundles, fit.layers, options)
        _set_levels(routing, topology, fit.ends, choose_layers(layers, even=options.even_layers))
        if routing.lanes < len(fit.layers):
            routing.notes.append(f"First fit took {len(fit.layers)} layers, and refitting left {routing.lanes}.")
    if routing.lanes > options.max_lanes:
        needs = f"the routes need {routing.lanes} lanes to be free of credit loops"
        raise TooManyLanesError(f"{needs}, and the limit is {options.max_lanes}", routing)
    return routing


def _usable_options(
    fabric: Fabric, mesh: Mesh | None, options: RoutingOptions, previous: Routing | None
) -> tuple[RoutingOptions, list[str]]:
    warnings = []
    if options.origin not in KEYWORDS:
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


def _plain_plan(topology: Topology) -> _Plan:
    return _Plan(LinkRoutes(topology, [list(groups) for groups in topology.groups]), np.arange(len(topology)))


def _mesh_plans(topology: Topology, mesh: Mesh, options: RoutingOptions) -> list[_Plan]:
    """The orders to try, those with the least crowded routes first."""
    layout, count = Layout(topology, mesh), len(topology)
    axes = range(len(mesh.dims)) if options.mesh == "odometer" else layout.axes_as_found()
    most = min(_MOST_ORIGINS, count // _SWITCHES_PER_ORIGIN, _PAIRS_FOR_SEARCH // count**2)
    plans = [
        _Plan(LinkRoutes(topology, layout.neighbours(origin, axes)), np.arange(count), origin)
        for origin in origins(topology, mesh, options.origin, most)
    ]
    if len(plans) > 1:
        plans.sort(key=lambda plan: plan.routes.crowding())
    if options.refit:
        del plans[max(1, min(_ORIGINS_FITTED, len(plans) // _ORIGINS_FITTED)) :]
    if options.mesh != "odometer":
        return plans
    nestings = ["longest-fastest", "longest-slowest"] if options.nesting == "best" else [options.nesting]
    return [
        plan._replace(switches=layout.odometer(plan.origin, nesting == "longest-fastest"), nesting=nesting)
        for plan in plans
        for nesting in nestings
    ]


def _best_fit(topology: Topology, plans: list[_Plan]) -> _Fit:
    best = _first_fit(topology, plans[0])
    for plan in plans[1:]:
        if best.layers:
            best = min(best, _first_fit(topology, plan), key=lambda fit: fit.cost)
    return best


def _first_fit(topology: Topology, plan: _Plan) -> _Fit:
    switches = plan.switches[np.isin(plan.switches, [host.switch for host in topology.hosts])]
    dependencies = Dependencies(plan.routes.peers, plan.routes.links[switches], switches)
    if not dependencies.has_cycle:
        return _Fit(plan, np.empty((2, 0), np.intp), None, [])
    require_room(topology, len(switches) ** 2)
    first, second = np.triu_indices(len(switches), 1)
    ends = np.stack([switches[first], switches[second]])
    bundles = dependencies.bundles((ends[0], second), (ends[1], first))
    return _Fit(plan, ends, bundles, list(first_fit(bundles)))


def _refitted(bundles: Bundles, layers: list[Layer], options: RoutingOptions) -> list[Layer]:
    if not options.refit:
        return layers
    work = min(_REFIT_WORK_PER_PAIR * len(bundles), _MOST_REFIT_WORK)
    layers = refit(bundles, layers, work)
    if 0 < len(layers) - options.max_lanes <= _LANES_WITHIN_REACH:
        layers = refit(bundles, layers, _LAST_EFFORT * work)
    return layers


def _set_levels(routing: Routing, topology: Topology, ends: Indices, layers: Indices) -> None:
    between = np.zeros((len(topology), len(topology)), np.uint8)
    between[ends[0], ends[1]] = between[ends[1], ends[0]] = layers
    levels = np.zeros_like(routing.tables.ports)
    levels[:, [host.lid for host in topology.hosts]] = between[:, [host.switch for host in topology.hosts]]
    routing.tables.service_levels, routing.lanes = topology.service_levels(levels), int(layers.max()) + 1


def _mesh_notes(topology: Topology, mesh: Mesh, plan: _Plan) -> list[str]:
    origin = topology.switches[plan.origin]
    shape, order = f"Mesh analysis found the {mesh.shape}", f"The origin is {origin.label}"
    if not mesh.is_intact:
        shape += f", with {mesh.damage}"
        order += f", {counted(mesh.defect_distances[origin.guid], 'hop')} from the nearest defect"
    if plan.nesting:
        order += f", and the longest dimension changes {plan.nesting.removeprefix('longest-')}"
    return [f"{shape}.", f"{order}."]
