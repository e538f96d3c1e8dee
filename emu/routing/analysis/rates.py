"""What the engines that balance load charge for cables of different rates.

A route counts for more on a slower cable. A cable that is slower than a host also starts with a handicap, since it
holds back even a flow that has it alone. Together that is what one more flow adds to the time that all flows of a
random permutation spend on the cable.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_WEIGHT_AT_FULL_SPEED = 32
_MOST_WEIGHT = 1 << 12


def route_weights(capacities: ArrayLike) -> NDArray[np.int64]:
    """What one route counts for on each channel. A capacity of 1 is the rate of a host."""
    weights: NDArray[np.float64] = np.rint(np.divide(_WEIGHT_AT_FULL_SPEED, capacities))
    return weights.clip(1, _MOST_WEIGHT).astype(np.int64)


def handicaps(weights: NDArray[np.int64], host_count: int) -> NDArray[np.int64]:
    """The load with which each channel starts."""
    excess: NDArray[np.int64] = (weights - _WEIGHT_AT_FULL_SPEED).clip(0)
    return excess * host_count // 2
