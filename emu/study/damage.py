"""The parts of a fabric that can fail, and sets of them."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Literal, TypeAlias, get_args

from emu.base.errors import UsageError
from emu.base.randomness import Stream
from emu.fabric.labels import distinct_labels
from emu.fabric.model import End, Fabric
from emu.fabric.parts import Part

PartKind: TypeAlias = Literal["switch", "switch-cable", "host-cable"]
PART_KINDS: tuple[PartKind, ...] = get_args(PartKind)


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
