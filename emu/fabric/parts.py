"""The parts of a fabric that can fail or be drained, and the fabric that is left without them."""

import copy
from collections.abc import Collection, Iterable
from typing import TypeAlias

from emu.fabric.model import Cable, End, EndRef, Fabric

Part: TypeAlias = End
"""Port 0 stands for a whole node, and any other port for its cable."""


def part_of(fabric: Fabric, ref: EndRef | Cable) -> Part:
    """A switch, or else a cable, by its lower end so that both ends give the same."""
    if not isinstance(ref, Cable) and not (end := fabric.end(ref)).port:
        return end
    cable = fabric.cable(ref)
    return min(cable.a, cable.b)


def part_label(fabric: Fabric, part: Part) -> str:
    if not part.port:
        return fabric.nodes[part.guid].label
    return f"{fabric.label(part)} <-> {fabric.label(fabric.cable(part).b)}"


def cabled_ports(fabric: Fabric, parts: Iterable[Part]) -> set[End]:
    """Both ends of each cable that is one of the parts, or is plugged into one."""
    ends = set()
    for guid, port in parts:
        for number, link in fabric.nodes[guid].links.items() if guid in fabric.nodes else ():
            if port in (0, number):
                ends |= {End(guid, number), End(link.peer_guid, link.peer_port)}
    return ends


def without_cables(fabric: Fabric, ends: Iterable[End]) -> Fabric:
    """Both ends of each cable must be given. The nodes that lose nothing are shared, so do not change them."""
    rest = copy.copy(fabric)
    rest.nodes = nodes = dict(fabric.nodes)
    for guid, port in ends:
        if nodes[guid] is fabric.nodes[guid]:
            nodes[guid] = nodes[guid].copy()
        del nodes[guid].links[port]
    return rest


def are_joined(fabric: Fabric, switches: Collection[int]) -> bool:
    """Whether paths lead between all these switches. The search ends as soon as it has met them."""
    nodes, reached = fabric.nodes, list(switches)[:1]
    seen, missing = set(reached), set(switches).difference(reached)
    for guid in reached:
        if not missing:
            break
        if nodes[guid].is_switch:
            fresh = {link[0] for link in nodes[guid].links.values()} - seen
            seen |= fresh
            missing -= fresh
            reached += fresh
    return not missing
