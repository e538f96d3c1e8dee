"""Routing around switches and cables that are still up.

Their cables are taken out of the fabric that the engine sees, so any engine heals as if they were lost. Then as few
are put back as keep the switches connected. An avoided switch is thus left hanging from one cable: the engine routes
its own LID and its aggregation node by its usual rules, and no other path can pass through it.
"""

from collections.abc import Collection, Iterable

import attrs

from emu.base.graphs import DisjointSets
from emu.base.text import first_few
from emu.fabric.model import Cable, End, Fabric, Node
from emu.fabric.parts import Part, cabled_ports, part_label, without_cables
from emu.routing.cabling import cabling_notes, less_idle
from emu.routing.contract import Routing


class Detour:
    def __init__(self, fabric: Fabric, avoided: Collection[Part], before: Fabric | None = None) -> None:
        """The cables that were usable `before` are put back first, since one that is new makes engines start afresh."""
        self._fabric, self._avoided, self._before = fabric, avoided, before
        ends = {end for end in cabled_ports(fabric, avoided) if _joins_switches(fabric, end)}
        pieces = _Pieces(without_cables(fabric, ends))
        self._idle, self._needed = list[Cable](), list[Cable]()
        cables = (fabric.cable(end) for end in ends)
        for cable in sorted((cable for cable in cables if cable.a < cable.b), key=self._reluctance):
            if pieces.of(cable.a.guid) == pieces.of(cable.b.guid):
                self._idle.append(cable)
                continue
            for_its_own_hosts = any(End(end.guid, 0) in avoided and self._serves(end) for end in (cable.a, cable.b))
            if pieces.has_hosts(cable.a.guid) and pieces.has_hosts(cable.b.guid) and not for_its_own_hosts:
                self._needed.append(cable)
            pieces.join(cable.a.guid, cable.b.guid)
        self.usable = without_cables(fabric, (end for cable in self._idle for end in (cable.a, cable.b)))
        """What the engine is to route."""

    def restored(self, routed: Routing) -> Routing:
        """The engine's routing of `usable`, as one of the whole fabric."""
        fabric, outdated = self._fabric, cabling_notes(routed)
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
        ends, (guid, port), before = (cable.a, cable.b), cable.a, self._before
        reasons = sum(part in self._avoided for end in ends for part in (end, End(end.guid, 0)))
        was_usable = before is not None and guid in before.nodes and port in before.nodes[guid].links
        return reasons, not was_usable, not any(map(self._serves, ends)), cable.a

    def _serves(self, end: End) -> bool:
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
    """The groups of switches that cables join. A host is a piece of its own."""

    def __init__(self, fabric: Fabric) -> None:
        self._sets, switches = DisjointSets(fabric.nodes), {switch.guid: switch for switch in fabric.switches}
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
