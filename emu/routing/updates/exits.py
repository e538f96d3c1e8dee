"""Where table entries lead, for some LIDs at a time."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.fabric.model import Fabric
from emu.fabric.parts import lost_ports
from emu.fabric.tables import ByteArray

Indices: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]

PORT_VALUES = 256
_ENTRIES_AT_ONCE = 1 << 17


class Cabling:
    """A slot is `row * PORT_VALUES + port`. A channel is a slot whose cable leads to a switch."""

    def __init__(self, fabric: Fabric, rows: Mapping[int, int], like: "Cabling | None" = None) -> None:
        """`like`, an earlier one, saves work."""
        self.fabric, self.rows, self.switch_count = fabric, rows, len(rows)
        self.port_count = 1 + max(fabric.nodes[guid].port_count for guid in rows) if rows else 1
        self.peer: Indices = np.full(len(rows) * PORT_VALUES, -1, np.intp)
        """By slot: the row of the next switch, or -1."""
        self.delivers: Flags = np.zeros(len(self.peer), bool)
        """By slot: whether it leads to a host, or to the switch itself."""
        if like is not None and like.rows == rows and (lost := lost_ports(like.fabric, fabric)) is not None:
            self.peer[:], self.delivers[:] = like.peer, like.delivers
            slots = np.array([rows[guid] * PORT_VALUES + port for guid, port in lost if guid in rows], np.intp)
            self.peer[slots], self.delivers[slots] = -1, False
        else:
            cables = [
                number
                for guid, row in rows.items()
                for port, link in fabric.nodes[guid].links.items()
                for number in (row * PORT_VALUES + port, rows.get(link[0], -1))
            ]
            slots, peers = np.array(cables, np.intp).reshape(-1, 2).T
            self.peer[slots] = peers
            self.delivers[slots[peers < 0]] = self.delivers[::PORT_VALUES] = True
        self.senders: Flags = np.count_nonzero(self.delivers.reshape(-1, PORT_VALUES), axis=1) > 1
        """By row: whether the switch has a host."""

    def leave(self, ports: ByteArray, entries: Indices) -> tuple[Indices, Indices]:
        """The slot that each of these entries names, and the entry at the next switch, or itself if there is none."""
        rows = entries // ports.shape[1]
        slots = rows * PORT_VALUES + ports.take(entries)
        peers = self.peer.take(slots)
        return slots, entries + (peers - rows) * (peers >= 0) * ports.shape[1]

    def onward_from(self, entries: Indices, *tables: ByteArray) -> Indices:
        """These, and all that a packet can get to from them, if it may follow any of the tables at each switch."""
        seen = np.zeros(tables[0].size, bool)
        while len(entries):
            seen[entries] = True
            fresh = np.zeros(len(seen), bool)
            for ports in tables:
                fresh[self.leave(ports, entries)[1]] = True
            entries = np.flatnonzero(fresh > seen)
        return np.flatnonzero(seen)

    def batches(self, count: int) -> Iterator[slice]:
        """Split so many LIDs, in order that the arrays of each batch stay small."""
        step = max(16, _ENTRIES_AT_ONCE // max(1, self.switch_count))
        return (slice(start, start + step) for start in range(0, count, step))


class Step:
    """One step of forwarding under `ports`, which are by [row, column]. An entry is `row * width + column`."""

    def __init__(self, cabling: Cabling, ports: ByteArray, among: Indices | None = None) -> None:
        """With `among`, which no path may leave, there are only those entries, and they are numbered from 0."""
        count, self.width = ports.shape
        if among is None:
            slots = ports + np.arange(count)[:, None] * PORT_VALUES
            ahead = (cabling.peer.take(slots) * self.width + np.arange(self.width)).ravel()
        else:
            slots, ahead = cabling.leave(ports, among)
            ahead = among.searchsorted(ahead)
        self.slot: Indices = slots.ravel()
        self.moves: Flags = cabling.peer.take(self.slot) >= 0
        self.delivers: Flags = cabling.delivers.take(self.slot)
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


def differing_lids(first: ByteArray, second: ByteArray) -> Flags:
    """The columns in which two tables of one shape differ."""
    differs, step = np.zeros(first.shape[1], bool), _ENTRIES_AT_ONCE // max(1, first.shape[1]) + 1
    for row in range(0, len(first), step):
        differs |= (first[row : row + step] != second[row : row + step]).any(axis=0)
    return differs
