"""Names that tell nodes apart."""

import collections
import itertools
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from emu.base.enums import NodeKind
from emu.fabric.names import short_name

if TYPE_CHECKING:
    from emu.fabric.model import Node

_SWITCH = NodeKind.SWITCH  # looking a member up is slow


def mark_namesakes(nodes: Collection["Node"]) -> None:
    """Make the nodes' own labels distinct. Call it after adding nodes to a fabric, or renaming them."""
    names = [node.name.strip() for node in nodes]
    shared = {name for name, count in collections.Counter(names).items() if count > 1}
    for node in itertools.compress(nodes, map(shared.__contains__, names)):
        node.shares_name = True
    switches = [node for node in nodes if node.kind is _SWITCH]
    if shortened := [(node, short) for node in switches if (short := short_name(node.name)) != node.name]:
        holders = collections.Counter([*names, *(short for _, short in shortened)])
        for node, short in shortened:
            node.shares_short_name |= holders[short] > 1


def distinct_labels(nodes: Iterable["Node"]) -> dict[int, str]:
    """By GUID. A name that several nodes share, as unmanaged switches do, is followed by the GUID."""
    labels = {node.guid: node.label for node in nodes}
    holders = collections.Counter(labels.values())
    return {guid: label if holders[label] == 1 else f"{label} ({guid:#018x})" for guid, label in labels.items()}
