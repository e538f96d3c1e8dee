"""How `auto` decides when the shape does not: it routes the fabric in several ways, and estimates the load of each.

The cost is bounded by counted work and never by time, so the choice is the same on every machine. The costly part of
dfsssp is to put its paths into lanes, which is done only if they win.
"""

import contextlib
from collections.abc import Callable

from emu.base.errors import RoutingError
from emu.fabric.model import Fabric
from emu.routing.changes import is_healing
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines.dfsssp import shortest_paths
from emu.routing.estimate import Estimate, best_of, estimate, figures
from emu.routing.registry import run_engine
from emu.routing.shapes.mesh import find_mesh
from emu.routing.topology import Topology

_MOST_WORK_FOR_A_RIVAL = 1_000_000_000
"""Above this much work, in hosts times channels, the proposed routing is taken without a contest."""
_WORK_FOR_A_LONG_SHOT = 250_000
"""Up to this much work, updn is tried even where it has little chance."""
_MOST_PATHS_FOR_LANES = 2_000_000
"""The most paths, in hosts times switches with hosts, that are worth putting into lanes."""
_MOST_SWITCHES_FOR_LASH = 150
_NO_GAIN = 1.002
"""Up to this ratio of bandwidths, shortest paths are no better than ftree."""
_CLEAR_GAIN = 1.02
"""Above this ratio, they are clearly better."""
_HOT_SPOT = 2
"""Detours can only pay where shortest paths put this many times the mean load on some link."""

_MOST_WORK_FOR_NUE = 300_000_000
"""nue is tried up to this product of hosts, switches, and the most channels that a switch has."""
_MARGIN = 1.005
"""A later engine needs this ratio of bandwidths to beat an earlier one, which is more than the estimates' noise."""


def lanes_are_affordable(topology: Topology) -> bool:
    return int(topology.has_hosts.sum()) * len(topology.hosts) <= _MOST_PATHS_FOR_LANES


def hold_contest(
    topology: Topology,
    proposed: Routing | None,
    attempt: Callable[[str], Routing | None],
    within_lanes: Callable[[], Routing],
) -> tuple[Routing, str]:
    """Return the best routing, and a sentence with the figures behind the choice.

    `attempt` runs an engine, and gives None if that fails. `within_lanes` cannot fail.
    Among routings that are about as good, the earlier wins: the proposed one first, and then those on fewer lanes.
    """
    work = len(topology.hosts) * topology.channel_count
    if proposed and work > _MOST_WORK_FOR_A_RIVAL:
        return proposed, ""
    routings = {proposed.engine: proposed} if proposed else {}
    estimates = {name: estimate(topology, routing.tables) for name, routing in routings.items()}

    def enter(routing: Routing | None) -> None:
        if routing and routing.engine not in routings:
            routings[routing.engine] = routing
            estimates[routing.engine] = estimate(topology, routing.tables)

    def leader() -> str:
        names = list(estimates)
        return names[best_of(list(estimates.values()))] if len(names) > 1 else names[0]

    shortest = estimate(topology, shortest_paths(topology)) if lanes_are_affordable(topology) else None
    is_decided = work > _WORK_FOR_A_LONG_SHOT and _leave_updn_no_room(estimates.get("ftree"), shortest)
    if proposed and not is_decided:
        enter(attempt("updn"))
    if shortest:
        estimates["dfsssp"] = shortest
        if not proposed and shortest.busiest * shortest.loads.astype(bool).sum() > _HOT_SPOT * shortest.loads.sum():
            enter(attempt("updn"))
        if leader() == "dfsssp":
            enter(attempt("dfsssp"))
            if "dfsssp" not in routings:
                del estimates["dfsssp"]
                if is_decided:
                    enter(attempt("updn"))
                enter(within_lanes())
                if not proposed and len(topology) <= _MOST_SWITCHES_FOR_LASH:
                    enter(attempt("lash"))
    elif not proposed:
        enter(within_lanes())
    return routings[leader()], figures(estimates) if len(estimates) > 1 else ""


def route_within_lanes(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    """Route when shortest paths do not fit the lanes, or would take too long to fit. This never fails.

    Of dateline, updn and nue it takes the one with the most bandwidth, or after a loss the one that keeps the tables.
    """
    topology = Topology.in_guid_order(fabric)
    mesh = find_mesh(fabric, previous)
    routings = []
    healing = is_healing(previous, fabric)
    if mesh and (not healing or (previous and previous.tables.sl_to_vl)):
        from emu.routing.engines.dateline import by_datelines  # noqa: PLC0415 - importing it takes 4 ms

        with contextlib.suppress(RoutingError):
            routings.append(by_datelines(fabric, options, previous))
            if healing or (mesh.is_intact and topology.capacities is None):
                return routings[0]
    is_affordable = len(topology.hosts) * len(topology) * topology.width <= _MOST_WORK_FOR_NUE
    if not is_affordable or not (mesh or healing):
        routings.append(run_engine("updn", fabric, options, previous))
    if is_affordable:
        routings.append(run_engine("nue", fabric, options, previous))
    best = routings[0]
    for rival in routings[1:]:
        if estimate(topology, rival.tables).bandwidth > _MARGIN * estimate(topology, best.tables).bandwidth:
            best = rival
    return best


def _leave_updn_no_room(tree: Estimate | None, shortest: Estimate | None) -> bool:
    """Whether the estimates for ftree and for the shortest paths show that updn is not worth trying.

    updn lies between the two: it balances as dfsssp does, under a turn rule like that of ftree. So it has little chance
    if ftree is as good as the shortest paths, or if the shortest paths are far better than ftree.
    """
    if tree is None or shortest is None:
        return False
    gain = shortest.bandwidth / tree.bandwidth
    is_as_good = gain <= _NO_GAIN and tree.busiest <= shortest.busiest
    return is_as_good or (gain > _CLEAR_GAIN and shortest.busiest <= tree.busiest)
