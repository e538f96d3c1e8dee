"""Where table entries lead, for some LIDs at a time."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray

Indices: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]

PORT_VALUES = 256
_ENTRIES_AT_ONCE = 1 << 17


class Cabling:
    """A slot is `row * PORT_VALUES + port`. A channel is a slot whose cable leads to a switch."""

    def __init__(self, fabric: Fabric, rows: Mapping[int, int]) -> None:
        self.fabric, self.rows, self.switch_count = fabric, rows, len(rows)
        cables = np.array(
            [
                number
                for guid, row in rows.items()
                for port, link in fabric.nodes[guid].links.items()
                for number in (row * PORT_VALUES + port, rows.get(link[0], -1))
            ],
            np.intp,
        )
        slots, peers = cables[::2], cables[1::2]
        self.peer: Indices = np.full(len(rows) * PORT_VALUES, -1, np.intp)
        """By slot: the row of the next switch, or -1."""
        self.peer[slots] = peers
        self.delivers: Flags = np.zeros(len(self.peer), bool)
        """By slot: whether it leads to a host, or to the switch itself."""
        self.delivers[slots[peers < 0]] = self.delivers[::PORT_VALUES] = True
        self.senders: Flags = np.bincount(slots[peers < 0] // PORT_VALUES, minlength=len(rows)) > 0
        """By row: whether the switch has a host."""

    def batches(self, count: int) -> Iterator[slice]:
        """Split so many LIDs, in order that the arrays of each batch stay small."""
        step = max(16, _ENTRIES_AT_ONCE // max(1, self.switch_count))
        return (slice(start, start + step) for start in range(0, count, step))


class Step:
    """One step of forwarding under `ports`, which are by [row, column]. An entry is `row * width + column`."""

    def __init__(self, cabling: Cabling, ports: ByteArray) -> None:
        count, self.width = ports.shape
        self.slot: Indices = (ports + np.arange(count)[:, None] * PORT_VALUES).ravel()
        peer = cabling.peer.take(self.slot)
        self.moves: Flags = peer >= 0
        self.delivers: Flags = cabling.delivers.take(self.slot)
        ahead = (peer.reshape(ports.shape) * self.width + np.arange(self.width)).ravel()
        self.next: Indices = np.where(self.moves, ahead, np.arange(len(ahead)))
        """The entry itself where the packet goes no further."""

    def leads_to(self, goal: Flags) -> Flags:
        """By entry: whether its path includes one of the `goal`."""
        met, last = goal.copy(), self.next
        while (further := met.take(last) & ~met).any():
            met |= further
            last = last.take(last)
        return met


def reached(start: Flags, *steps: Step) -> Flags:
    """The entries that a packet from `start` can get to, if it may take any of the steps at each switch."""
    seen, frontier = start.copy(), np.flatnonzero(start)
    while len(frontier):
        fresh = np.zeros(len(seen), bool)
        for step in steps:
            fresh[step.next.take(frontier)] = True
        frontier = np.flatnonzero(fresh & ~seen)
        seen[frontier] = True
    return seen
