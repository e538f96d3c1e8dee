"""Names that tell nodes apart."""

import collections
from collections.abc import Iterable

from emu.fabric.model import Node


def distinct_labels(nodes: Iterable[Node]) -> dict[int, str]:
    """Each node's label by GUID. A name that several share, as unmanaged switches do, is followed by the GUID."""
    labels = {node.guid: node.label for node in nodes}
    holders = collections.Counter(labels.values())
    return {guid: label if holders[label] == 1 else f"{label} ({guid:#018x})" for guid, label in labels.items()}
