"""The switches that may serve as a mesh's origin."""

import numpy as np

from emu.base.errors import UsageError
from emu.routing.analysis.mesh.analysis import Mesh
from emu.routing.analysis.topology import Topology

KEYWORDS = ("search", "first", "farthest")


def origins(topology: Topology, mesh: Mesh, choice: str | int, most: int) -> list[int]:
    """The one switch that `choice` stands for, or up to `most` for a search."""
    if choice not in KEYWORDS:
        node = topology.fabric.node(choice)
        if not node.is_switch:
            raise UsageError(f"the origin must be a switch, and {node.label} is not")
        return [topology.index[node.guid]]
    if choice == "first" or mesh.is_intact:
        return [0]
    farthest = int(np.argmax([mesh.defect_distances[switch.guid] for switch in topology.switches]))
    if choice == "farthest":
        return [farthest]
    chosen = list(dict.fromkeys([farthest, 0]))
    while len(chosen) < min(most, len(topology)):  # Origins near each other give much the same routes.
        chosen.append(int(np.argmax(topology.hops[chosen].min(axis=0))))
    return chosen
