"""Paths in dimension order, which go the other way round a broken ring and step aside at a missing switch."""

from collections.abc import Sequence

import numpy as np

from emu.fabric.tables import ByteArray
from emu.routing.analysis.topology import IntArray
from emu.routing.lanes.channels import Channels
from emu.routing.lanes.datelines import Frame
from emu.routing.lanes.turns import Indices

NOWHERE = -1
_DOWN, _UP = 0, 1


class Ways:
    """The next switch along each dimension, toward each place in it."""

    def __init__(self, channels: Channels, frame: Frame) -> None:
        self._frame, steps = frame, frame.steps(channels)
        self._occupied = np.zeros(frame.dims, np.bool_)
        self._occupied[tuple(frame.cells.T)] = True
        self._next = []
        for axis in range(len(frame.dims)):
            beside = np.full((2, len(frame.cells)), NOWHERE)
            along = np.flatnonzero(steps[:, axis])
            beside[(steps[along, axis] + 1) // 2, channels.senders[along]] = channels.receivers[along]
            self._next.append(self._next_along(axis, beside))

    def next_switches(self, axes: Sequence[int]) -> IntArray:
        """By [destination, switch]. A dimension in which the way is barred is left for later."""
        cells = self._frame.cells
        onward = np.full((len(cells), len(cells)), NOWHERE, np.int32)
        for axis in axes:
            np.copyto(onward, self._next[axis][cells[:, axis]], where=onward == NOWHERE)
        return onward

    def _next_along(self, axis: int, beside: Indices) -> IntArray:
        """By [place of the destination, switch]. NOWHERE at that place, and where neither way leads on to it."""
        frame, size = self._frame, self._frame.dims[axis]
        places = frame.cells[:, axis]
        ahead = (np.arange(size)[:, None] - places) % size
        can_go_down = (ahead > 0) & (size - ahead <= self._reach(axis, beside[_DOWN], -1))
        can_go_up = (ahead > 0) & (ahead <= self._reach(axis, beside[_UP], 1))
        upward = can_go_up & (frame.goes_up(axis)[:, places] | ~can_go_down)
        return np.where(upward, beside[_UP], np.where(can_go_down, beside[_DOWN], NOWHERE)).astype(np.int32)

    def _reach(self, axis: int, beside: Indices, step: int) -> Indices:
        """How far each switch can go one way. A missing switch counts as reached: a path turns just before it."""
        frame, size = self._frame, self._frame.dims[axis]
        cells = frame.cells.copy()
        cells[:, axis] += step
        inside = frame.wrapped[axis] | (cells[:, axis] % size == cells[:, axis])
        last: Indices = (inside & ~self._occupied[tuple((cells % frame.dims).T)]).astype(np.intp)
        reach = last
        for _ in range(size):
            reach = np.where(beside == NOWHERE, last, 1 + reach[beside])
        return reach


def entries(channels: Channels, onward: IntArray, old_ports: ByteArray | None) -> ByteArray:
    """By [switch, LID]. Destinations take parallel cables in turn, or the cable that they had."""
    topology = channels.topology
    ports = topology.local_tables().ports
    lids, homes = np.append(channels.lids, topology.switch_lids), np.append(channels.homes, np.arange(len(topology)))
    for switch, groups in enumerate(topology.groups):
        peers = onward[:, switch].take(homes)
        for peer, cables in groups.items():
            behind = lids[peers == peer]
            taken = np.take(cables, np.arange(len(behind)), mode="wrap")
            if old_ports is not None and len(cables) > 1:
                old = old_ports[switch, behind]
                kept = topology.peers[switch, old] == peer
                taken = np.where(kept, old, np.take(cables, np.cumsum(~kept), mode="wrap"))
            ports[switch, behind] = taken
    return ports
