"""Hop counts between all pairs of switches. The routing engines use this, so the checker has its own search."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Count = TypeVar("Count", np.int16, np.int32)


def all_hops(neighbours: NDArray[np.intp], unreachable: Count) -> NDArray[Count]:
    """A breadth-first search from all switches at once, in which each switch has one bit for each source.

    `neighbours` is indexed by [slot, switch]. A switch with fewer neighbours than slots lists itself in the rest.
    """
    count = neighbours.shape[1]
    reached = np.packbits(np.eye(count, dtype=np.bool_), axis=1)
    hops = np.zeros((count, count), type(unreachable))
    while True:
        missing = np.unpackbits(~reached, axis=1, count=count)
        grown = reached.copy()
        for slot in neighbours:
            grown |= reached[slot]
        if np.array_equal(grown, reached):
            hops[missing.view(np.bool_)] = unreachable
            return hops
        np.add(hops, missing, out=hops)
        reached = grown
