"""The orders of links and switches that LASH tries.

In a mesh, links go by dimension, and within one the link toward the origin comes first. On a ring of four the two ways
alternate instead, which needs no extra lane. Without a mesh, links go by port number.

The search for an origin keeps the quarter of its candidates whose routes are spread most evenly, and of those the best
first fit is taken. Without refitting, all are fitted. On an intact mesh, every origin is as good as the first.
"""

from typing import NamedTuple

import numpy as np

from emu.fabric.tables import ByteArray
from emu.routing.analysis.links import LinkRoutes
from emu.routing.analysis.mesh.analysis import Mesh
from emu.routing.analysis.mesh.ordering import Layout
from emu.routing.analysis.mesh.origins import origins
from emu.routing.analysis.topology import Topology
from emu.routing.contract import RoutingOptions
from emu.routing.lanes.turns import Indices

_MOST_ORIGINS = 12
_SWITCHES_PER_ORIGIN = 8
_PAIRS_FOR_SEARCH = 6_000_000
_ORIGINS_PER_FIT = 4


class Plan(NamedTuple):
    routes: LinkRoutes
    switches: Indices
    """In the order in which their pairs are taken."""
    origin: int = 0
    nesting: str = ""


def plans(topology: Topology, mesh: Mesh | None, options: RoutingOptions, old_ports: ByteArray | None) -> list[Plan]:
    """Those with the least crowded routes come first."""
    count = len(topology)
    if mesh is None:
        return [Plan(LinkRoutes(topology, [list(groups) for groups in topology.groups], old_ports), np.arange(count))]
    layout = Layout(topology, mesh)
    axes = range(len(mesh.dims)) if options.mesh == "odometer" else layout.axes_as_found()
    most = min(_MOST_ORIGINS, count // _SWITCHES_PER_ORIGIN, _PAIRS_FOR_SEARCH // count**2)
    found = [
        Plan(LinkRoutes(topology, layout.neighbours(origin, axes), old_ports), np.arange(count), origin)
        for origin in origins(topology, mesh, options.origin, most)
    ]
    if len(found) > 1:
        found.sort(key=lambda plan: plan.routes.crowding())
    if options.refit:  # First fit then says little about the end result, so bandwidth has the larger say.
        del found[max(1, len(found) // _ORIGINS_PER_FIT) :]
    if options.mesh != "odometer":
        return found
    nestings = ["longest-fastest", "longest-slowest"] if options.nesting == "best" else [options.nesting]
    return [
        plan._replace(switches=layout.odometer(plan.origin, nesting == "longest-fastest"), nesting=nesting)
        for plan in found
        for nesting in nestings
    ]
