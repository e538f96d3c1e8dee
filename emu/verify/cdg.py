"""The channel dependency graph (CDG), whose cycles are credit loops.

A vertex is one VL of one channel, and has the number `lane * channel_count + channel`. An edge is a turn: some packet
enters a switch by one vertex and leaves it by the other, so the first buffer may have to wait for the second. Graphs
are passed around as two arrays, the tails and the heads of their edges.
"""

import numpy as np
from numpy.typing import NDArray

from emu.fabric.tables import ByteArray
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Flags, Indices, Wiring

# Trimming takes a pass over all the edges, so it pays only while a pass removes at least one edge in this many.
_LEAST_TRIMMED_SHARE = 16


class DependencyGraph:
    """Collects the turns that packets take."""

    def __init__(self, wiring: Wiring, lane_count: int) -> None:
        self._wiring = wiring
        self._vertex_count = wiring.channel_count * lane_count
        self._width = 1 + int(max(wiring.channel_port.max(initial=0), wiring.home_port.max(initial=0)))
        self._turns = np.zeros((lane_count, wiring.channel_count * self._width), bool)
        """The turns that stay on one VL, by [VL, channel into a switch * width + port out of it]."""
        self._lane_changes = np.zeros(0, np.intp)
        """The other turns, each as `tail * vertex_count + head`."""
        self._depths: Indices | None = None
        self._rising_turns = np.zeros(0, bool)
        """The turns on VL0 along which `_depths` are known to rise."""

    def add(self, first: Indices, second: Indices, lanes: tuple[ByteArray, ByteArray] | None = None) -> None:
        """Record turns from the `first` channels to the `second`. `lanes` has the VLs on both, if not all are 0."""
        ports = self._wiring.channel_port.take(second)
        if lanes is None:
            self.add_by_port(first, ports)
            return
        turns = first * self._width + ports
        same = lanes[0] == lanes[1]
        if same.all():
            self._turns[lanes[0], turns] = True
            return
        self._turns[lanes[0][same], turns[same]] = True
        tails, heads = (np.array(lanes, np.intp) * self._wiring.channel_count + (first, second))[:, ~same]
        self._lane_changes = np.union1d(self._lane_changes, tails * self._vertex_count + heads)

    def add_by_port(self, channels: Indices, ports: NDArray[np.integer]) -> None:
        """Record turns on VL0, from channels to ports of the switches that they lead to. A host's port is no turn."""
        turns = channels * self._width
        turns += ports
        self._turns[0][turns] = True

    def inherit(self, earlier: "DependencyGraph", is_left: Flags) -> None:
        """Start from the turns of an earlier graph on one VL. `is_left` flags the earlier channels that remain."""
        width = min(self._width, earlier._width)
        self._turns[0].reshape(-1, self._width)[:, :width] = earlier._turns.reshape(-1, earlier._width)[is_left, :width]
        if (depths := earlier.depths()) is not None:
            self._depths = depths[is_left]
            self._rising_turns = self._turns[0].copy()

    def edges(self) -> Indices:
        """Two rows: the tails and the heads."""
        parts = [np.stack(np.divmod(self._lane_changes, max(1, self._vertex_count)))]
        parts += [self._channels_of(own) + lane * self._wiring.channel_count for lane, own in enumerate(self._turns)]
        return np.hstack(parts)

    def cycle(self) -> list[int] | None:
        return None if self._depths_still_rise() else find_cycle(*self.edges())

    def depths(self) -> Indices | None:
        """A number for each channel, such that every turn leads to a higher one. None if there is a cycle.

        It is for graphs on one VL. Such numbers prove that there is no cycle, and go on proving it while new turns
        agree with them.
        """
        if not self._depths_still_rise():
            self._depths = _depths(self.edges(), self._vertex_count)
        self._rising_turns = self._turns[0].copy()
        return self._depths

    def _depths_still_rise(self) -> bool:
        if self._depths is None:
            return False
        tails, heads = self._depths.take(self._channels_of(self._turns[0] > self._rising_turns))
        return bool((tails < heads).all())

    def _channels_of(self, turns: Flags) -> Indices:
        """Two rows: the first and the second channel of each turn whose port leads to a switch."""
        wiring = self._wiring
        onward = wiring.slot_channel.reshape(-1, SLOTS_PER_SWITCH)[:, : self._width]
        turn = np.flatnonzero(turns & (onward != NOWHERE).take(wiring.channel_peer, axis=0).ravel())
        first = turn // self._width
        return np.stack([first, onward.take(turn + (wiring.channel_peer.take(first) - first) * self._width)])


def _depths(edges: Indices, vertex_count: int) -> Indices | None:
    """For each vertex, the longest path to it minus the longest path from it. None if there is a cycle.

    Either length alone would rise along every edge, but new edges are likelier to agree with the difference.
    """
    longest = np.zeros((2, vertex_count), np.intp)
    for lengths, (starts, ends) in zip(longest, (edges, edges[::-1]), strict=True):
        while len(starts):
            entered = np.zeros(vertex_count, bool)
            entered[ends] = True
            lengths += entered
            if len(left := np.flatnonzero(entered.take(starts))) == len(starts):
                return None
            starts, ends = starts.take(left), ends.take(left)
    depths: Indices = longest[0] - longest[1]
    return depths


def trimmed(tails: Indices, heads: Indices) -> tuple[Indices, Indices]:
    """The graph without some of the edges that are on no cycle: those with no edge before or none after."""
    size = int(max(tails.max(initial=0), heads.max(initial=0))) + 1
    while count := len(tails):
        entered, left = np.zeros((2, size), bool)
        entered[heads] = left[tails] = True
        keep = entered.take(tails) & left.take(heads)
        tails, heads = tails[keep], heads[keep]
        if (count - len(tails)) * _LEAST_TRIMMED_SHARE < count:
            break
    return tails, heads


def find_cycle(tails: Indices, heads: Indices) -> list[int] | None:
    """The vertices of a short cycle, in order from the lowest, or None if the graph has no cycle."""
    tails, heads = trimmed(tails, heads)
    if not len(tails):
        return None
    order = np.argsort(tails, kind="stable")
    vertices, starts = np.unique(tails[order], return_index=True)
    sorted_heads = heads[order].tolist()
    bounds = [*starts.tolist(), len(order)]
    successors = {vertex: sorted_heads[bounds[at] : bounds[at + 1]] for at, vertex in enumerate(vertices.tolist())}
    start = _vertex_on_a_cycle(successors)
    if start is None:
        return None
    cycle = _shortest_cycle(successors, start)
    lowest = cycle.index(min(cycle))
    return cycle[lowest:] + cycle[:lowest]


def _vertex_on_a_cycle(successors: dict[int, list[int]]) -> int | None:
    on_path: dict[int, bool] = {}
    for root in successors:
        if root in on_path:
            continue
        on_path[root] = True
        stack = [(root, iter(successors[root]))]
        while stack:
            for vertex in stack[-1][1]:
                if on_path.get(vertex):
                    return vertex
                if vertex not in on_path and vertex in successors:
                    on_path[vertex] = True
                    stack.append((vertex, iter(successors[vertex])))
                    break
            else:
                on_path[stack.pop()[0]] = False
    return None


def _shortest_cycle(successors: dict[int, list[int]], start: int) -> list[int]:
    parent: dict[int, int] = {}
    queue = [start]
    for vertex in queue:
        for successor in successors.get(vertex, ()):
            if successor not in parent:
                parent[successor] = vertex
                queue.append(successor)
        if start in parent:
            break
    cycle = [parent[start]]
    while cycle[-1] != start:
        cycle.append(parent[cycle[-1]])
    return cycle[::-1]
