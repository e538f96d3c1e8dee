"""Routing around cables that are up, but are drained or too slow.

Such cables are left *idle*: they are taken out of the fabric that the engine sees, so any engine heals as if they were
lost, and their return brings the first tables back.

- For a **drain**, as few cables are put back as keep the switches connected. A drained switch is thus left hanging from
  one cable: the engine routes its own LID and its aggregation node as usual, and no other path can pass through it.
- A **slow** cable is idle if it has under half the rate of a way around it. Other differences in rate are left to the
  engine's balancing.
"""

import collections
from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias

import attrs

from emu.base.errors import RoutingError
from emu.base.graphs import DisjointSets
from emu.base.text import counted, first_few
from emu.fabric.model import Cable, End, Fabric, Node, distinct_labels
from emu.fabric.parts import Part, cabled_ports, part_label, without_cables
from emu.routing.changes import Change, change_between
from emu.routing.contract import Routing
from emu.routing.departures import cabling_notes, less_idle
from emu.routing.estimate import best_of, estimate
from emu.routing.topology import Topology


class Detour:
    """The fabric that is left for an engine when some switches and cables are drained."""

    def __init__(self, fabric: Fabric, avoided: Collection[Part], before: Fabric | None = None) -> None:
        """Cables that were usable `before` are put back first, since a new cable makes engines start afresh."""
        self._fabric = fabric
        self._avoided = avoided
        self._before = before
        ends = {end for end in cabled_ports(fabric, avoided) if _joins_switches(fabric, end)}
        pieces = _Pieces(without_cables(fabric, ends))
        self._idle = list[Cable]()
        self._needed = list[Cable]()
        cables = (fabric.cable(end) for end in ends)
        for cable in sorted((cable for cable in cables if cable.a < cable.b), key=self._reluctance):
            if pieces.of(cable.a.guid) == pieces.of(cable.b.guid):
                self._idle.append(cable)
                continue
            for_its_own_hosts = any(
                End(end.guid, 0) in avoided and self._switch_has_hosts(end) for end in (cable.a, cable.b)
            )
            if pieces.has_hosts(cable.a.guid) and pieces.has_hosts(cable.b.guid) and not for_its_own_hosts:
                self._needed.append(cable)
            pieces.join(cable.a.guid, cable.b.guid)
        self.usable = without_cables(fabric, (end for cable in self._idle for end in (cable.a, cable.b)))
        """What the engine is to route."""

    def restored(self, routed: Routing) -> Routing:
        """Turn the engine's routing of `usable` into one of the whole fabric."""
        fabric = self._fabric
        outdated = cabling_notes(routed)
        routing = attrs.evolve(routed, fabric=fabric, missing_cables=less_idle(routed.missing_cables, self._idle))
        routing.notes = [note for note in routed.notes if note not in outdated]
        if routing.notes != routed.notes:
            routing.notes += cabling_notes(routing)
        routing.notes.append(f"Paths are led around {first_few([part_label(fabric, part) for part in self._avoided])}.")
        if self._needed:
            names = first_few([part_label(fabric, cable.a) for cable in self._needed])
            routing.warnings = [*routed.warnings, f"some hosts have no other way, so their paths still cross {names}"]
        return routing

    def _reluctance(self, cable: Cable) -> tuple[int, bool, bool, End]:
        """Cables go back in this order: the least drained, those that were usable, and those of leaves."""
        ends = (cable.a, cable.b)
        (guid, port) = cable.a
        before = self._before
        reasons = sum(part in self._avoided for end in ends for part in (end, End(end.guid, 0)))
        was_usable = before is not None and guid in before.nodes and port in before.nodes[guid].links
        return reasons, not was_usable, not any(map(self._switch_has_hosts, ends)), cable.a

    def _switch_has_hosts(self, end: End) -> bool:
        return _has_hosts(self._fabric, self._fabric.nodes[end.guid])


def ports_cut_off(fabric: Fabric, avoided: Collection[Part]) -> list[End]:
    """The host ports that have no way to the largest group of others, except through the parts."""
    rest = without_cables(fabric, cabled_ports(fabric, avoided))
    pieces = _Pieces(rest)
    ports = [End(host.guid, port) for host in _compute_hosts(fabric.hosts) for port in sorted(host.links)]
    groups: dict[int, set[End]] = {}
    for end in ports:
        if link := rest.nodes[end.guid].links.get(end.port):
            groups.setdefault(pieces.of(link.peer_guid), set()).add(end)
    largest = max(groups.values(), key=len, default=set())
    return [end for end in ports if end not in largest]


def worth_avoiding(fabric: Fabric, guid: int) -> bool:
    """Whether paths between other switches' hosts may cross this node, and can all go around it.

    A leaf of a tree has only paths of its own hosts, which would lose all their cables but one for nothing.
    """
    node = fabric.nodes[guid]
    peers = [fabric.nodes[link.peer_guid] for link in node.links.values()]
    if not node.is_switch or (_has_hosts(fabric, node) and not any(_has_hosts(fabric, peer) for peer in peers)):
        return False
    return all(fabric.cable(end).b.guid == guid for end in ports_cut_off(fabric, [End(guid, 0)]))


class _Pieces:
    """The groups of switches that cables join, and which of them have compute hosts."""

    def __init__(self, fabric: Fabric) -> None:
        self._sets = DisjointSets(fabric.nodes)
        switches = {switch.guid: switch for switch in fabric.switches}
        for guid, switch in switches.items():
            self._sets.join(guid, (link.peer_guid for link in switch.links.values() if link.peer_guid in switches))
        self._with_hosts = {self.of(guid) for guid, switch in switches.items() if _has_hosts(fabric, switch)}

    def of(self, guid: int) -> int:
        return self._sets.find(guid)

    def has_hosts(self, guid: int) -> bool:
        return self.of(guid) in self._with_hosts

    def join(self, one: int, other: int) -> None:
        has_hosts = self.has_hosts(one) or self.has_hosts(other)
        self._sets.join(one, [other])
        if has_hosts:
            self._with_hosts.add(self.of(one))


def _joins_switches(fabric: Fabric, end: End) -> bool:
    return fabric.nodes[end.guid].is_switch and fabric.nodes[fabric.cable(end).b.guid].is_switch


def _has_hosts(fabric: Fabric, node: Node) -> bool:
    return node.is_switch and bool(_compute_hosts(fabric.nodes[link.peer_guid] for link in node.links.values()))


def _compute_hosts(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if not node.is_switch and not node.is_aggregation_node]


Router: TypeAlias = Callable[[Fabric, Routing | None], Routing]


def route_by_rate(route: Router, fabric: Fabric, previous: Routing | None) -> Routing:
    """Route with the slow cables idle, unless that fails or carries less traffic."""
    idle = _avoidable(fabric)
    healing = False
    if previous is not None:
        was_slow = _avoidable(previous.fabric)
        was_idle = [cable for cable in was_slow if not _is_used(previous, cable)]
        # A cable with another rate than before counts as new, which makes the engine start afresh.
        ends = {cable.a for cable in idle}
        now = {cable.a: cable for cable in _sorted_trunks(fabric)}
        changed = [cable for cable in _sorted_trunks(previous.fabric) if now.get(cable.a, cable) != cable]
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
    if not healing and sum(map(_rate, idle)) >= max(map(_rate, _sorted_trunks(fabric))):
        return _better(_restored(routing, fabric, idle), lambda: route(fabric, previous))
    return _restored(routing, fabric, idle)


def _better(without_them: Routing, with_them: Callable[[], Routing]) -> Routing:
    """Choose between the routings without and with the slow cables, which together may carry more than the fast way."""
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
    routing.fabric = fabric
    routing.missing_cables = less_idle(routing.missing_cables, idle)
    return routing


def _avoidable(fabric: Fabric) -> list[Cable]:
    """The slow cables that have a faster way around them. Without these, the switches are still connected."""
    trunks = _sorted_trunks(fabric)
    avoidable = []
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
    """All but one of the cables to each part that has no hosts and hangs from one other, such as a slow spine."""
    leaving: dict[int, dict[Cable, int]] = collections.defaultdict(dict)
    for cable in trunks:
        if (one := parts[cable.a.guid]) != (other := parts[cable.b.guid]):
            leaving[one][cable] = other
            leaving[other][cable] = one
    dead_ends = (ways for part, ways in leaving.items() if part not in with_hosts and len(set(ways.values())) == 1)
    return [cable for ways in dead_ends for cable in sorted(ways, key=_rate)[:-1]]


def _parts(fabric: Fabric, cables: list[Cable]) -> dict[int, int]:
    """Name, for each switch, the part of the fabric that these cables join it to."""
    guids = [switch.guid for switch in fabric.switches]
    parts = DisjointSets(guids)
    for cable in cables:
        parts.join(cable.a.guid, [cable.b.guid])
    return dict(zip(guids, parts.names(), strict=True))


def _sorted_trunks(fabric: Fabric) -> list[Cable]:
    """The cables from one switch to another, in an order that the order of discovery has no part in."""
    switches = Fabric({switch.guid: switch for switch in fabric.switches})
    trunks = (cable for cable in switches.cables() if cable.b.guid in switches.nodes and cable.a.guid != cable.b.guid)
    return sorted(trunks, key=lambda cable: cable.a)


def _rate(cable: Cable) -> int:
    return cable.width * cable.speed


def _is_used(routing: Routing, cable: Cable) -> bool:
    rows = routing.tables.rows
    ports = routing.tables.ports
    return any(guid in rows and port in ports[rows[guid]] for guid, port in (cable.a, cable.b))


def _without(fabric: Fabric, cables: Collection[Cable]) -> Fabric:
    return without_cables(fabric, (end for cable in cables for end in (cable.a, cable.b))) if cables else fabric
