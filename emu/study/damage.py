"""The parts of a fabric that can fail, and where a manager must sit to heal what is left."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Literal, TypeAlias, get_args

from emu.base.errors import UsageError
from emu.base.randomness import Stream
from emu.fabric.labels import distinct_labels
from emu.fabric.model import End, Fabric

PartKind: TypeAlias = Literal["switch", "switch-cable", "host-cable"]
PART_KINDS: tuple[PartKind, ...] = get_args(PartKind)

Part: TypeAlias = End
"""Port 0 stands for a whole switch, and any other port for its cable."""


def parts_of(fabric: Fabric, kinds: Collection[PartKind]) -> list[Part]:
    """A host's cable goes by the host's end. The link to an aggregation node is inside a switch, and is no part."""
    if isinstance(kinds, str) or not set(kinds) <= set(PART_KINDS):
        raise UsageError(f"the parts are a list from {', '.join(PART_KINDS)}, not {kinds!r}")
    parts = [End(switch.guid, 0) for switch in fabric.switches]
    for cable in fabric.cables():
        end = cable.b if fabric.nodes[cable.a.guid].is_switch and not fabric.nodes[cable.b.guid].is_switch else cable.a
        if not fabric.nodes[end.guid].is_aggregation_node:
            parts.append(end)
    return [part for part in parts if kind_of(fabric, part) in kinds]


def kind_of(fabric: Fabric, part: Part) -> PartKind:
    if not part.port:
        return "switch"
    return "switch-cable" if fabric.nodes[part.guid].is_switch else "host-cable"


def labels_of(fabric: Fabric, parts: Sequence[Part]) -> dict[Part, str]:
    labels = distinct_labels(fabric.nodes.values())

    def cable(near: End) -> str:
        return " <-> ".join(f"{labels[guid]}:{port}" for guid, port in (near, fabric.cable(near).b))

    return {part: cable(part) if part.port else labels[part.guid] for part in parts}


def sets_of(parts: Sequence[Part], at_once: int, count: int, seed: int) -> list[tuple[Part, ...]]:
    """`count` different sets of `at_once` parts: all of them if there are no more, or else a uniform sample."""
    possible, stream = math.comb(len(parts), at_once), Stream(seed, "failure sets")
    places = range(len(parts))
    if possible <= 2 * count:
        chosen = stream.sample(list(itertools.combinations(places, at_once)), min(count, possible))
    else:
        drawn: dict[tuple[int, ...], None] = {}
        while len(drawn) < count:
            drawn[tuple(sorted(stream.sample(places, at_once)))] = None
        chosen = list(drawn)
    return [tuple(parts[at] for at in places) for places in sorted(chosen)]


def standby_port(fabric: Fabric, manager: End, failed: Sequence[Part]) -> End | None:
    """Where to manage the piece with the most hosts from. None if the manager is in such a piece already."""
    left = fabric.copy()
    for part in sorted(failed, key=lambda part: not part.port):
        if part.port:
            left.disconnect(part)
        else:
            left.remove(part.guid)
    places = [End(node.guid, port) for node, port in left.end_ports() if not node.is_aggregation_node]
    places.sort(key=lambda end: (end != manager, not end.port))
    best, best_size = None, (-1, -1)
    covered: set[int] = set()
    for place in places:
        if (left.nodes[place.guid].links[place.port].peer_guid if place.port else place.guid) not in covered:
            piece = [left.nodes[guid] for guid in left.hops_from(place)]
            switches = [node.guid for node in piece if node.is_switch]
            covered.update(switches)
            size = (sum(not node.is_switch and not node.is_aggregation_node for node in piece), len(switches))
            if size > best_size:
                best, best_size = place, size
    if best is None and manager.guid not in left.nodes and left.nodes:
        return left.end(next(iter(left.nodes)))
    return None if best == manager else best
