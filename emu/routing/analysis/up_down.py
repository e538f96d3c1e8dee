"""The paths that never go up once they have gone down, where a hop to an earlier switch of some order is *up*."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from emu.routing.analysis.balance import Choices
from emu.routing.analysis.exits import Exits, Mask


class UpDown:
    """Each switch of `order` but the first must have an exit to an earlier one, among the `usable` if given."""

    def __init__(self, exits: Exits, order: Sequence[int], usable: Mask | None = None) -> None:
        self.exits = exits
        places = np.argsort(order, kind="stable")
        self.up, self.down = places[exits.peers] < places, places[exits.peers] > places
        if usable is not None:
            self.up, self.down = self.up & usable, self.down & usable
        self.hops, self.descending = self._search()

    def _search(self) -> tuple[NDArray[np.int16], Mask]:
        """By [destination, switch]: the legal hops, and whether they can all be down. One bit per destination.

        A table cannot tell how a packet arrived, so only a switch whose own path is all down may be entered downward.
        The first switch always gets such a path, and every other switch can climb to it.
        """
        count, exits = len(self.exits.switches), self.exits
        reached = np.packbits(np.eye(count, dtype=np.bool_), axis=1)
        descending = reached.copy()
        below, above = (np.where(way, exits.peers, exits.switches) for way in (self.down, self.up))
        hops = np.zeros((count, count), np.int16)
        while (missing := np.unpackbits(~reached, axis=1, count=count)).any():
            hops += missing
            descending |= functools.reduce(np.bitwise_or, (descending[peers] for peers in below)) & ~reached
            reached = functools.reduce(np.bitwise_or, (reached[peers] for peers in above), descending)
        return hops.T.copy(), np.unpackbits(descending, axis=1, count=count).view(np.bool_).T.copy()

    def choices_to(self, destination: int) -> Choices:
        hops, peers = self.hops[destination], self.exits.peers
        descending = self.descending[destination]
        peer_hops, peer_descending = hops.take(peers), descending.take(peers)
        nearer = peer_hops == hops - 1
        entered_downward = descending & (self.up & (peer_hops == hops + 1)).any(axis=0)
        return Choices(hops, nearer & ((self.down & peer_descending) | (self.up & ~entered_downward)))
