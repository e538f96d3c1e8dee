"""The fewest cables between all switches. The checker has a search of its own, so that it shares none with routers."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Count = TypeVar("Count", np.int16, np.int32)


def all_hops(neighbours: NDArray[np.intp], unreachable: Count) -> NDArray[Count]:
    """A search from all switches at once, one bit each. A switch fills its spare slots in [slot, switch] itself."""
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
