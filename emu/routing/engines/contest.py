"""How `auto` decides when the shape does not: it routes the fabric in several ways, and estimates the load of each.

The cost is bounded by counted work and never by time, so the choice is the same on every machine. The costly part of
dfsssp is to put its paths into lanes, which is done only if they win.
"""

from collections.abc import Callable

from emu.routing.analysis.estimate import Estimate, best_of, estimate, figures
from emu.routing.analysis.topology import Topology
from emu.routing.contract import Routing
from emu.routing.engines.dfsssp import shortest_paths

_MOST_WORK_FOR_A_RIVAL = 1_000_000_000
"""In hosts times cable ends between switches."""
_WORK_FOR_A_LONG_SHOT = 250_000
"""Up to this, updn is tried even where it has little chance."""
_MOST_PATHS_FOR_LANES = 2_000_000
_MOST_SWITCHES_FOR_LASH = 150
_NO_GAIN = 1.002
_CLEAR_GAIN = 1.02
_HOT_SPOT = 2
"""Times the mean load. Detours can only pay where shortest paths crowd some link that much."""


def lanes_are_affordable(topology: Topology) -> bool:
    return len({host.switch for host in topology.hosts}) * len(topology.hosts) <= _MOST_PATHS_FOR_LANES


def _leave_updn_no_room(tree: Estimate | None, shortest: Estimate | None) -> bool:
    """updn lies between the two: it balances as dfsssp does, under a turn rule like that of ftree.

    So it has little chance if ftree is as good as the shortest paths, or if those are far better than ftree.
    """
    if tree is None or shortest is None:
        return False
    gain = shortest.bandwidth / tree.bandwidth
    is_as_good = gain <= _NO_GAIN and tree.busiest <= shortest.busiest
    return is_as_good or (gain > _CLEAR_GAIN and shortest.busiest <= tree.busiest)


def hold_contest(
    topology: Topology,
    proposed: Routing | None,
    attempt: Callable[[str], Routing | None],
    within_lanes: Callable[[], Routing],
) -> tuple[Routing, str]:
    """The winner, and the figures behind it.

    `attempt` runs an engine, and gives None if that fails. `within_lanes` cannot fail.
    Among routings that are about as good, the earlier wins: the proposed one first, and then those on fewer lanes.
    """
    work = len(topology.hosts) * sum(len(ports) for groups in topology.groups for ports in groups.values())
    if proposed and work > _MOST_WORK_FOR_A_RIVAL:
        return proposed, ""
    routings = {proposed.engine: proposed} if proposed else {}
    estimates = {name: estimate(topology, routing.tables) for name, routing in routings.items()}

    def enter(routing: Routing | None) -> None:
        if routing and routing.engine not in routings:
            routings[routing.engine], estimates[routing.engine] = routing, estimate(topology, routing.tables)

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
