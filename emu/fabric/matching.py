"""Which node of a plan is which node of a dump, where GUIDs cannot tell."""

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import attrs

from emu.fabric.guids import guid_for
from emu.fabric.model import End, Fabric, Node
from emu.fabric.names import is_from_the_factory, short_name

_Keys: TypeAlias = Callable[[Node], Iterable[Hashable]]


class _Claim(NamedTuple):
    """That two nodes, given by their GUIDs, are one."""

    in_plan: int
    on_floor: int
    cables: int
    """Those that lead to both from the same port of a neighbour."""
    same_ports: int
    """Those of them that also arrive at the same port."""


def in_terms_of(plan: Fabric, floor: Fabric) -> tuple[Fabric, dict[End, End]]:
    """The plan with the floor's GUIDs and port numbers, and the way back for each cabled port and each port 0."""
    matches, guids, taken = _matches(plan, floor), dict[int, int](), set(floor.nodes)
    for guid, node in plan.nodes.items():
        guids[guid] = matches[guid].guid if guid in matches else guid_for(node.kind, f"{guid:x}", taken)
        taken.add(guids[guid])
    ends = {
        End(guid, port): End(guids[guid], renumbered)
        for guid, node in plan.nodes.items()
        for port, renumbered in _port_numbers(node, matches.get(guid)).items()
    }
    nodes = {}
    for guid, node in plan.nodes.items():
        peers = ((ends[End(guid, port)].port, link, ends[End(*link[:2])]) for port, link in node.links.items())
        links = {port: link._replace(peer_guid=far.guid, peer_port=far.port) for port, link, far in peers}
        nodes[guids[guid]] = attrs.evolve(node, guid=guids[guid], links=links)
    return Fabric(nodes), {theirs: own for own, theirs in ends.items()}


def _matches(plan: Fabric, floor: Fabric) -> dict[int, Node]:
    """By the plan's GUID. Each way of matching takes what the surer ones before it have left."""
    matches: dict[int, Node] = {}

    def match(keys_in_plan: _Keys, keys_on_floor: _Keys) -> None:
        found = {node.guid for node in matches.values()}
        ours = _sole_holders((node for node in plan.nodes.values() if node.guid not in matches), keys_in_plan)
        theirs = _sole_holders((node for node in floor.nodes.values() if node.guid not in found), keys_on_floor)
        for key, node in ours.items():
            if key in theirs and node.guid not in matches and theirs[key].guid not in found:
                matches[node.guid] = theirs[key]
                found.add(theirs[key].guid)

    for keys in (_name, _name_in_any_form):
        match(keys, keys)
    match(_name_in_any_form, _machine)  # a plan may call a machine's only adapter by the machine's name
    match(_machine, _name_in_any_form)
    matches = _by_neighbours(plan, floor, matches, plan.switches)
    return _by_neighbours(plan, floor, matches, plan.hosts)


def _by_neighbours(plan: Fabric, floor: Fabric, known: dict[int, Node], nodes: list[Node]) -> dict[int, Node]:
    """Add matches for `nodes`, each where most of its neighbours' cables lead.

    Every round decides them all anew, so a switch that a moved cable has misled is put right by its other neighbours.
    """
    unmatched = [node for node in nodes if node.guid not in known]
    taken = {node.guid for node in known.values()}
    matches = known
    tried = set()
    while unmatched and (state := tuple((guid, node.guid) for guid, node in sorted(matches.items()))) not in tried:
        tried.add(state)
        places = {guid: _port_numbers(plan.nodes[guid], match) for guid, match in matches.items()}
        on_floor = {node.guid for node in matches.values()}
        claims = [claim for node in unmatched for claim in _claims(node, floor, matches, places, on_floor)]
        matches, claimed = known.copy(), taken.copy()
        for claim in sorted(claims, key=lambda claim: (-claim.cables, -claim.same_ports)):
            if claim.in_plan not in matches and claim.on_floor not in claimed:
                matches[claim.in_plan] = floor.nodes[claim.on_floor]
                claimed.add(claim.on_floor)
    return matches


def _claims(
    node: Node, floor: Fabric, matches: dict[int, Node], places: dict[int, dict[int, int]], on_floor: set[int]
) -> Iterator[_Claim]:
    """`places` gives the floor's port numbers for each matched node, and `on_floor` has the GUIDs that they match."""
    known = {port: link for port, link in node.links.items() if link.peer_guid in matches}
    arrivals = collections.defaultdict(list)
    for port, link in known.items():
        if there := matches[link.peer_guid].links.get(places[link.peer_guid][link.peer_port]):
            arrivals[there.peer_guid].append((port, there.peer_port))
    for guid, ports in arrivals.items():
        other = floor.nodes[guid]
        comparable = min(len(known), sum(link.peer_guid in on_floor for link in other.links.values()))
        if _may_be_one(node, other) and 3 * len(ports) >= comparable:
            numbers = _port_numbers(node, other)
            yield _Claim(node.guid, guid, len(ports), sum(numbers[own] == theirs for own, theirs in ports))


def _may_be_one(node: Node, other: Node) -> bool:
    """A switch may have been renamed, but a host with a name of its own is another machine."""
    return node.is_switch == other.is_switch and (node.is_switch or not _names_differ(node, other))


def _names_differ(node: Node, other: Node) -> bool:
    have_names = not any(each.shares_name or is_from_the_factory(each.name) for each in (node, other))
    return have_names and _plain_name(node) != _plain_name(other)


def is_renamed(node: Node, other: Node) -> bool:
    """Of two that were matched."""
    return node.is_switch and other.is_switch and _names_differ(node, other)


def _sole_holders(nodes: Iterable[Node], keys: _Keys) -> dict[Hashable, Node]:
    holders = collections.defaultdict(list)
    for node in nodes:
        for key in keys(node):
            holders[key].append(node)
    return {key: own[0] for key, own in holders.items() if len(own) == 1}


def _plain_name(node: Node) -> str:
    return " ".join(short_name(node.name).split()).casefold()


def _name(node: Node) -> list[Hashable]:
    return [] if node.shares_name else [node.name]


def _name_in_any_form(node: Node) -> list[Hashable]:
    return [] if node.shares_name else [_plain_name(node)]


def _machine(node: Node) -> list[Hashable]:
    return [node.machine.casefold()] if node.machine else []


def _port_numbers(node: Node, match: Node | None) -> dict[int, int]:
    """A port that both know by its label takes the floor's number."""
    numbers = {port: port for port in (0, *node.links)}
    labels = (match and match.port_labels) or {}
    moved = numbers | {
        port: labels.get(label, port) for label, port in (node.port_labels or {}).items() if port in numbers
    }
    return moved if len(set(moved.values())) == len(moved) else numbers
