"""Failing parts of a running subnet, as a what-if and a failure study both do."""

from collections.abc import Sequence

from emu.fabric.model import End, Fabric
from emu.fabric.parts import Part, are_joined, cabled_ports, without_cables
from emu.scenario.subnet import Subnet


async def hand_over(net: Subnet, standby: End | None) -> None:
    """Call this before the failure, so that its recovery shows what the parts cost, and not what a new manager does."""
    if standby is not None:
        await net.restart_manager(standby)
        await net.settle()


async def fail_and_heal(net: Subnet, failed: Sequence[Part]) -> None:
    for part in sorted(failed, key=lambda part: not part.port):
        await (net.cut(part) if part.port else net.crash(part.guid))
    await net.settle()


def standby_port(fabric: Fabric, manager: End, failed: Sequence[Part]) -> End | None:
    """Where to manage the piece of a subnet with the most hosts from. None if the manager is in such a piece."""
    ends = cabled_ports(fabric, failed)
    gone = {guid for guid, port in failed if not port}
    scarred = {guid for guid, _ in ends if guid not in gone and fabric.nodes[guid].is_switch}
    stays = manager.guid in fabric.nodes and manager.guid not in gone and manager not in ends
    if stays and scarred and are_joined(fabric, scarred, ends):
        return None
    left = without_cables(fabric, ends)
    for guid in gone:
        left.nodes.pop(guid, None)
    places = [End(node.guid, port) for node, port in left.end_ports() if not node.is_aggregation_node]
    places.sort(key=lambda end: (end != manager, not end.port))
    best, best_size = None, (-1, -1)
    covered: set[int] = set()
    for place in places:
        if (left.nodes[place.guid].links[place.port].peer_guid if place.port else place.guid) not in covered:
            covered.update(guid for guid in left.hops_from(place) if left.nodes[guid].is_switch)
            if (size := _size(left, place)) > best_size:
                best, best_size = place, size
    if best is None and manager.guid not in left.nodes and left.nodes:
        return left.end(next(iter(left.nodes)))
    return None if best == manager else best


def _size(fabric: Fabric, place: End) -> tuple[int, int]:
    """The hosts and the switches that a port reaches."""
    piece = [fabric.nodes[guid] for guid in fabric.hops_from(place)]
    others = [node for node in piece if not node.is_switch]
    return sum(not node.is_aggregation_node for node in others), len(piece) - len(others)
