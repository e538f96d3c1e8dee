"""What `auto` does when shortest paths do not fit the lanes, or would take too long to fit."""

import contextlib

from emu.base.errors import RoutingError
from emu.fabric.model import Fabric
from emu.routing.analysis.estimate import estimate
from emu.routing.analysis.mesh.analysis import find_mesh
from emu.routing.analysis.previous import Change, change_between
from emu.routing.analysis.topology import Topology
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines.dateline.engine import by_datelines
from emu.routing.registry import run_engine

_MOST_WORK_FOR_NUE = 300_000_000
"""In hosts, times switches, times the most cables that a switch has to others."""
_MARGIN = 1.005
"""A later engine must beat an earlier one by more than the noise in the estimates."""


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    """Never fails, and never holds a credit loop. `Routing.engine` names the engine that was chosen.

    Of dateline, updn and nue it takes the one with the most bandwidth, or after a loss the one that keeps the tables.
    """
    topology, mesh, routings = Topology.in_guid_order(fabric), find_mesh(fabric, previous), []
    healing = previous is not None and change_between(previous.fabric, fabric) is not Change.GAIN
    if mesh and (not healing or (previous and previous.tables.sl_to_vl)):
        with contextlib.suppress(RoutingError):
            routings.append(by_datelines(fabric, options, previous))
            if healing or (mesh.is_intact and topology.capacities is None):
                return routings[0]
    widest = max(sum(map(len, groups.values())) for groups in topology.groups)
    is_affordable = len(topology.hosts) * len(topology) * widest <= _MOST_WORK_FOR_NUE
    if not is_affordable or not (mesh or healing):
        routings.append(run_engine("updn", fabric, options, previous))
    if is_affordable:
        routings.append(run_engine("nue", fabric, options, previous))
    best = routings[0]
    for rival in routings[1:]:
        if estimate(topology, rival.tables).bandwidth > _MARGIN * estimate(topology, best.tables).bandwidth:
            best = rival
    return best
