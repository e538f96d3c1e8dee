"""Copying a multicast packet in a switch. It keeps its buffer there until the last copy has left."""

from collections import Counter
from collections.abc import Callable

from emu.fabric.groups import PortsByLid
from emu.network.datapath.links import Frame
from emu.network.hardware import Device
from emu.network.stored_tables import multicast_blocks, multicast_blocks_for
from emu.wire.multicast import ports_for, unpack_masks

_MOST_VISITS = 4
"""By copies of one packet to one switch. Tables with a loop would otherwise multiply it without end."""


def output_ports(switch: Device, lid: int) -> list[int]:
    return [port for first, block in multicast_blocks_for(switch, lid) for port in ports_for(block, first, lid)]


def multicast_table(switch: Device) -> PortsByLid:
    """Without the bits for ports that the switch does not have."""
    table: PortsByLid = {}
    for place, block in multicast_blocks(switch).items():
        for lid, ports in unpack_masks(block, *place):
            if real := switch.ports.keys() & ports:
                table[lid] = table.get(lid, frozenset()) | real
    return table


class Fork:
    def __init__(self, frame: Frame, release: Callable[[Frame, int], None]) -> None:
        self.frame, self._release = frame, release
        self._visits: Counter[Device] = frame.fork._visits if frame.fork else Counter()
        self._copies_left = self._last_departure_ns = 0

    def visit(self, switch: Device) -> bool:
        """False if the packet has been here too often."""
        self._visits[switch] += 1
        return self._visits[switch] <= _MOST_VISITS

    def copies(self, count: int) -> list[Frame]:
        self._copies_left = count
        twins = [self.frame.copy() for _ in range(count)]
        for twin in twins:
            twin.fork, twin.departed, twin.tail_ns = self, self._one_has_left, self.frame.tail_ns
        return twins

    def _one_has_left(self, time_ns: int) -> None:
        self._copies_left -= 1
        self._last_departure_ns = max(self._last_departure_ns, time_ns)
        if not self._copies_left:
            self._release(self.frame, self._last_departure_ns)
