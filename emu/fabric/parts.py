"""The parts of a fabric that can fail or be drained, and the fabric that is left without them."""

import copy
from collections.abc import Collection, Iterable
from typing import TypeAlias

import attrs

from emu.fabric.model import Cable, End, EndRef, Fabric, Node

Part: TypeAlias = End
"""Port 0 stands for a whole node, and any other port for its cable."""


def part_of(fabric: Fabric, ref: EndRef | Cable) -> Part:
    """The switch or the cable that a user means. A cable is given by its lower end, whichever end was named."""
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
    """Copy a fabric without the cables whose two ends are in `ends`. Untouched nodes are shared: do not edit them."""
    rest = copy.copy(fabric)
    rest.nodes = nodes = dict(fabric.nodes)
    for guid, port in ends:
        if nodes[guid] is fabric.nodes[guid]:
            nodes[guid] = nodes[guid].copy()
        del nodes[guid].links[port]
    return rest


def lost_ports(before: Fabric, after: Fabric) -> list[End] | None:
    """The ports that have lost their cables, or None if anything else has changed too.

    This lets a caller keep work that was done for `before`. It is quick because it skips every `Node` object that
    the two fabrics share, as they do after `without_cables`. If they share no node, the answer is None.
    """
    old, new = before.nodes, after.nodes
    changed = [guid for guid, node in old.items() if new.get(guid) is not node]
    if len(changed) == len(old) or len(new) != len(old) - sum(guid not in new for guid in changed):
        return None
    lost = []
    for guid in changed:
        was, now = old[guid], new.get(guid)
        if now is not None and not _has_only_lost_cables(was, now):
            return None
        lost += [End(guid, port) for port in was.links if now is None or port not in now.links]
    return lost


def _has_only_lost_cables(was: Node, now: Node) -> bool:
    return (
        now.links.items() <= was.links.items()
        and all(now.address(port) == was.address(port) for port in (0, *now.links))
        and attrs.evolve(now, links=was.links, addresses=was.addresses) == was
    )


def are_joined(fabric: Fabric, switches: Collection[int], cut: Collection[End] = ()) -> bool:
    """Whether all these switches can reach each other without using a port in `cut`."""
    nodes = fabric.nodes
    reached = list(switches)[:1]
    seen = set(reached)
    missing = set(switches) - seen
    for guid in reached:
        if not missing:
            break
        if nodes[guid].is_switch:
            fresh = {link[0] for port, link in nodes[guid].links.items() if (guid, port) not in cut} - seen
            seen |= fresh
            missing -= fresh
            reached += fresh
    return not missing
