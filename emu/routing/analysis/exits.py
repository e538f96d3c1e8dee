"""The ports that lead from switch to switch, packed so that numpy can choose among them for all switches at once."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.tables import ByteArray
from emu.routing.analysis.topology import Topology

Mask: TypeAlias = NDArray[np.bool_]


class Exits:
    """Arrays are indexed by [slot, switch]. A switch's exits fill its first slots, in port order.

    The other slots, of which every switch has at least the last, hold port 255 and lead back to the switch.
    """

    def __init__(self, topology: Topology) -> None:
        self.switches = np.arange(len(topology))
        switch, port = np.nonzero(topology.peers >= 0)
        slot = np.arange(len(switch)) - np.searchsorted(switch, switch)
        self.spare_slot = int(slot.max(initial=-1)) + 1
        self.ports = np.full((self.spare_slot + 1, len(topology)), NO_ROUTE, np.uint8)
        self.ports[slot, switch] = port
        self.peers = np.tile(self.switches, (self.spare_slot + 1, 1))
        self.peers[slot, switch] = topology.peers[switch, port]
        self._slots = np.full((len(topology), 256), self.spare_slot, np.intp)
        self._slots[switch, port] = slot

    def without(self, pairs: Iterable[tuple[int, int]]) -> Mask:
        """All slots but those of the cables between these switches."""
        usable = np.ones(self.peers.shape, np.bool_)
        for one, other in pairs:
            usable[:, one] &= self.peers[:, one] != other
            usable[:, other] &= self.peers[:, other] != one
        return usable

    def slots_of(self, ports: ByteArray) -> NDArray[np.intp]:
        """From one port per switch. A port that is no exit gives the spare slot."""
        return self._slots[self.switches, ports]

    def allowed_slots(self, ports: ByteArray, allowed: Mask) -> NDArray[np.intp]:
        """Like `slots_of`, and an exit that is not allowed gives the spare slot too."""
        slots = self.slots_of(ports)
        return np.where(allowed[slots, self.switches], slots, self.spare_slot)
