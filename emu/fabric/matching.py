"""Which node of a plan is which node of a dump, where GUIDs cannot tell."""

import collections
from collections.abc import Callable, Hashable, Iterable
from typing import TypeAlias

import attrs

from emu.fabric.guids import guid_for
from emu.fabric.model import End, Fabric, Node
from emu.fabric.names import short_name

_Keys: TypeAlias = Callable[[Node], Iterable[Hashable]]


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

    def match(keys_in_plan: _Keys, keys_on_floor: _Keys) -> bool:
        found, before = {node.guid for node in matches.values()}, len(matches)
        ours = _sole_holders((node for node in plan.nodes.values() if node.guid not in matches), keys_in_plan)
        theirs = _sole_holders((node for node in floor.nodes.values() if node.guid not in found), keys_on_floor)
        for key, node in ours.items():
            if key in theirs and node.guid not in matches and theirs[key].guid not in found:
                matches[node.guid] = theirs[key]
                found.add(theirs[key].guid)
        return len(matches) > before

    def place_in_plan(node: Node) -> list[Hashable]:
        known = (link for link in node.links.values() if link.peer_guid in matches)
        return [(_plain_name(node), matches[link.peer_guid].guid, link.peer_port) for link in known]

    def place_on_floor(node: Node) -> list[Hashable]:
        return [(_plain_name(node), link.peer_guid, link.peer_port) for link in node.links.values()]

    for keys in (_name, _name_in_any_form):
        match(keys, keys)
    match(_name_in_any_form, _machine)  # a plan may call a machine's only adapter by the machine's name
    match(_machine, _name_in_any_form)
    while match(place_in_plan, place_on_floor):  # nodes that share a name are told apart by their neighbours
        pass
    return matches


def _sole_holders(nodes: Iterable[Node], keys: _Keys) -> dict[Hashable, Node]:
    holders = collections.defaultdict(list)
    for node in nodes:
        for key in keys(node):
            holders[key].append(node)
    return {key: own[0] for key, own in holders.items() if len(own) == 1}


def _plain_name(node: Node) -> str:
    return " ".join(short_name(node.name).split()).casefold()


def _name(node: Node) -> list[Hashable]:
    return [node.name]


def _name_in_any_form(node: Node) -> list[Hashable]:
    return [_plain_name(node)]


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
