"""The fewest cables between switches."""

import numpy as np

from emu.fabric.tables import ByteArray
from emu.verify.outcome import MAX_PATH_HOPS
from emu.verify.wiring import Indices, Wiring, distinct

_SEARCHES_AT_ONCE = 512


def distances(wiring: Wiring, switches: Indices, others: Indices | None = None) -> ByteArray:
    """By a position in `switches` and one in `others`, which are the same unless given.

    Any distance beyond the longest path is given as one more than it.
    """
    others = switches if others is None else others
    neighbours = distinct(wiring.channel_switch * wiring.switch_count + wiring.channel_peer)
    tails, heads = np.divmod(neighbours, max(1, wiring.switch_count))
    cabled, starts = np.unique(tails, return_index=True)
    result = np.zeros((len(switches), len(others)), np.uint8)
    for first in range(0, len(switches), _SEARCHES_AT_ONCE):
        origins = switches[first : first + _SEARCHES_AT_ONCE]
        found = result[first : first + _SEARCHES_AT_ONCE].T
        # One breadth-first search in each bit.
        bits = np.zeros((wiring.switch_count, -(-len(origins) // 64) * 64), bool)
        bits[origins, np.arange(len(origins))] = True
        reached = np.packbits(bits, axis=1).view(np.uint64)
        for _ in range(MAX_PATH_HOPS + 1):
            missing = np.unpackbits(~reached[others].view(np.uint8), axis=1, count=len(origins))
            if not missing.any():
                break
            found += missing
            if len(heads):
                reached[cabled] |= np.bitwise_or.reduceat(reached.take(heads, axis=0), starts)
    return result
