"""Leaving idle the cables that would hold back any flow that took them.

A cable of under half the rate of a way around it is taken out of the fabric that the engine sees. So a cable that
slows down is healed as if it were lost, and one that recovers brings the first tables back. Other differences in rate
are left to the engine's balancing.
"""

import collections
from collections.abc import Callable, Collection
from typing import TypeAlias

import attrs

from emu.base.errors import RoutingError
from emu.base.graphs import DisjointSets
from emu.base.text import counted, first_few
from emu.fabric.labels import distinct_labels
from emu.fabric.model import Cable, Fabric
from emu.fabric.parts import without_cables
from emu.routing.analysis.estimate import best_of, estimate
from emu.routing.analysis.previous import Change, change_between
from emu.routing.analysis.topology import Topology
from emu.routing.cabling import less_idle
from emu.routing.contract import Routing

Router: TypeAlias = Callable[[Fabric, Routing | None], Routing]


def route_by_rate(route: Router, fabric: Fabric, previous: Routing | None) -> Routing:
    idle, healing = _avoidable(fabric), False
    if previous is not None:
        was_slow = _avoidable(previous.fabric)
        was_idle = [cable for cable in was_slow if not _is_used(previous, cable)]
        # A cable with another rate than before counts as new, which makes the engine start afresh.
        ends, now = {cable.a for cable in idle}, {cable.a: cable for cable in _trunks(fabric)}
        changed = [cable for cable in _trunks(previous.fabric) if now.get(cable.a, cable) != cable]
        before = _without(previous.fabric, {*was_idle, *(cable for cable in changed if cable.a not in ends)})
        # Someone else's tables may use a slow cable. Healing moves no path but those that it must.
        in_use = set(was_slow).difference(was_idle)
        still_idle = [cable for cable in idle if cable not in in_use]
        if healing := change_between(before, _without(fabric, still_idle)) is not Change.GAIN:
            idle = still_idle
        previous = attrs.evolve(previous, fabric=before)
    if not idle:
        return route(fabric, previous)
    try:
        routing = route(_without(fabric, idle), previous)
    except RoutingError:
        return route(fabric, previous)
    if not healing and sum(map(_rate, idle)) >= max(map(_rate, _trunks(fabric))):
        return _better(_restored(routing, fabric, idle), lambda: route(fabric, previous))
    return _restored(routing, fabric, idle)


def _better(without_them: Routing, with_them: Callable[[], Routing]) -> Routing:
    """Many slow cables may together carry more than the fast way around them."""
    try:
        routings = [without_them, with_them()]
    except RoutingError:
        return without_them
    topology = Topology.in_guid_order(without_them.fabric)
    return routings[best_of([estimate(topology, routing.tables) for routing in routings])]


def _restored(routing: Routing, fabric: Fabric, idle: list[Cable]) -> Routing:
    labels = distinct_labels(fabric.switches)
    names = first_few([f"{labels[cable.a.guid]}:{cable.a.port}" for cable in idle])
    routing.notes.append(f"{counted(len(idle), 'slow cable is', 'slow cables are')} left idle, as if missing: {names}.")
    routing.fabric, routing.missing_cables = fabric, less_idle(routing.missing_cables, idle)
    return routing


def _avoidable(fabric: Fabric) -> list[Cable]:
    """Without these, the switches are still connected."""
    trunks, avoidable = _trunks(fabric), []
    hosts = (host for host in fabric.hosts if not host.is_aggregation_node)
    with_hosts = {link.peer_guid for host in hosts for link in host.links.values()}
    rates = set(map(_rate, trunks))
    for rate in sorted(rate for rate in rates if 2 * rate < max(rates)):
        parts = _parts(fabric, [cable for cable in trunks if _rate(cable) > 2 * rate])
        spare = {cable for cable in trunks if parts[cable.a.guid] == parts[cable.b.guid]}
        spare.update(_to_dead_ends(trunks, parts, {parts[guid] for guid in with_hosts if guid in parts}))
        avoidable += [cable for cable in trunks if _rate(cable) == rate and cable in spare]
    return avoidable


def _to_dead_ends(trunks: list[Cable], parts: dict[int, int], with_hosts: set[int]) -> list[Cable]:
    """A part without hosts that hangs from one other, such as a slow spine, needs only one cable, to be managed by."""
    leaving: dict[int, dict[Cable, int]] = collections.defaultdict(dict)
    for cable in trunks:
        if (one := parts[cable.a.guid]) != (other := parts[cable.b.guid]):
            leaving[one][cable], leaving[other][cable] = other, one
    dead_ends = (ways for part, ways in leaving.items() if part not in with_hosts and len(set(ways.values())) == 1)
    return [cable for ways in dead_ends for cable in sorted(ways, key=_rate)[:-1]]


def _parts(fabric: Fabric, cables: list[Cable]) -> dict[int, int]:
    """For each switch, one that stands for all to which these cables join it."""
    guids = [switch.guid for switch in fabric.switches]
    parts = DisjointSets(guids)
    for cable in cables:
        parts.join(cable.a.guid, [cable.b.guid])
    return dict(zip(guids, parts.names(), strict=True))


def _trunks(fabric: Fabric) -> list[Cable]:
    """The cables from one switch to another, in an order that the order of discovery has no part in."""
    switches = Fabric({switch.guid: switch for switch in fabric.switches})
    trunks = (cable for cable in switches.cables() if cable.b.guid in switches.nodes and cable.a.guid != cable.b.guid)
    return sorted(trunks, key=lambda cable: cable.a)


def _rate(cable: Cable) -> int:
    return cable.width * cable.speed


def _is_used(routing: Routing, cable: Cable) -> bool:
    rows, ports = routing.tables.rows, routing.tables.ports
    return any(guid in rows and port in ports[rows[guid]] for guid, port in (cable.a, cable.b))


def _without(fabric: Fabric, cables: Collection[Cable]) -> Fabric:
    return without_cables(fabric, (end for cable in cables for end in (cable.a, cable.b))) if cables else fabric
