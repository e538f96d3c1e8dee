"""Which channels wait for which while tables change, and orders of the channels that rule out a credit loop."""

import functools
import heapq
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ByteArray, ServiceLevels
from emu.routing.updates.exits import PORT_VALUES, Cabling, Flags, Indices, Step, reached

NO_LANE = SERVICE_LEVELS
"""In place of an SL, it leaves a path out."""


class Turns:
    """A turn is an SL, a slot, and the port by which the next switch passes the packet on.

    A set of turns is an array of flags. Every packet from a host to a host's LID counts, whether it arrives or not.
    """

    def __init__(
        self,
        cabling: Cabling,
        levels: Sequence[ServiceLevels | None],
        lid_count: int,
        sl_to_vl: Mapping[int, ByteArray] | None = None,
    ) -> None:
        """Each host may be using any of the `levels`. Without `sl_to_vl`, each SL has its own lane."""
        self.cabling, self.on_one_lane = cabling, not any(levels)
        fabric, rows = cabling.fabric, cabling.rows
        self.port_count = cabling.port_count
        self._slots = np.flatnonzero(cabling.peer >= 0)
        self.of_host = ~np.isin(np.arange(lid_count), [fabric.nodes[guid].address(0).lid for guid in rows])
        self._lanes = None
        if not self.on_one_lane:
            self._lanes = np.bitwise_or.reduce([_lanes_in_use(cabling, each, lid_count) for each in levels])
        self._lane_count = 1 if self._lanes is None else int(self._lanes.max(initial=1)).bit_length()
        self._lane_size = len(self._slots) * self.port_count
        self._vertex_count = self._lane_count * len(self._slots)
        self._vertices: Indices | None = None
        """By SL and channel, the channel's number on the lane that the SL takes there."""
        self._escapes: Flags | None = None
        """The turns that take another lane than other packets of their SL, which is how an engine breaks a cycle."""
        if sl_to_vl and not self.on_one_lane:
            self._map_lanes(sl_to_vl)

    def _map_lanes(self, sl_to_vl: Mapping[int, ByteArray]) -> None:
        cabling, ports = self.cabling, self.port_count
        maps = np.tile(np.arange(self._lane_count, dtype=np.uint8), (cabling.switch_count, ports, ports, 1))
        entry_ports = np.zeros(len(cabling.peer), np.intp)
        for guid, row in cabling.rows.items():
            if (given := sl_to_vl.get(guid)) is not None:
                maps[row, : given.shape[0], : given.shape[1]] = given[:ports, :ports, : self._lane_count]
            for port, link in cabling.fabric.nodes[guid].links.items():
                entry_ports[row * PORT_VALUES + port] = link.peer_port
        rows, exits = np.divmod(self._slots, PORT_VALUES)
        lanes = maps[rows, 0, exits].T.astype(np.intp)
        self._vertices = (lanes * len(self._slots) + np.arange(len(self._slots))).ravel()
        self._vertex_count = SERVICE_LEVELS * len(self._slots)
        peers = cabling.peer.take(self._slots)
        self._escapes = (maps[peers, entry_ports.take(self._slots)] != maps[peers, 0]).transpose(2, 0, 1).ravel()

    @functools.cached_property
    def _channel(self) -> Indices:
        return np.cumsum(self.cabling.peer >= 0) - 1

    def none(self) -> Flags:
        return np.zeros(self._lane_count * self._lane_size, bool)

    def taken(self, lids: Indices, *tables: ByteArray) -> Flags:
        """By packets that may follow any of the tables at each switch. Those have a column for each of `lids`."""
        taken = self.none()
        for batch in self.cabling.batches(len(lids)):
            steps = [Step(self.cabling, ports[:, batch]) for ports in tables]
            for lane, start in self._starts(lids[batch]):
                used = reached(start, *steps)
                for first in steps:
                    entries = np.flatnonzero(used & first.moves)
                    for second in steps:
                        taken[self._numbers(lane, first, entries, second)[1]] = True
        return taken if self._escapes is None else taken & ~self._escapes

    def would_take(self, turns: Flags, lids: Indices, held: ByteArray, wanted: ByteArray) -> Flags:
        """By [row, column]: whether moving that entry alone, onto a path that is in place, leads to one of `turns`."""
        guilty = np.zeros(held.shape, bool)
        for batch in self.cabling.batches(len(lids)):
            old, new = Step(self.cabling, held[:, batch]), Step(self.cabling, wanted[:, batch])
            for lane, start in self._starts(lids[batch]):
                used, on_the_way = reached(start, old), np.zeros(len(start), bool)
                entries, numbers = self._numbers(lane, new, np.flatnonzero(new.moves), new)
                on_the_way[entries[turns.take(numbers)]] = True
                takes = new.leads_to(on_the_way) & used
                entries, numbers = self._numbers(lane, old, np.flatnonzero(used & old.moves), new)
                takes[old.next.take(entries[turns.take(numbers)])] = True
                guilty[:, batch] |= takes.reshape(-1, old.width)
        return guilty

    def on_cycles(self, turns: Flags) -> Indices:
        """Those on or between cycles: none if there is no cycle."""
        numbers = np.flatnonzero(turns)
        tails, heads = self._ends(numbers)
        while True:
            entered, left = np.zeros((2, self._vertex_count), bool)
            entered[heads] = left[tails] = True
            keep = np.flatnonzero(entered.take(tails) & left.take(heads))
            if len(keep) == len(numbers):
                return numbers
            numbers, tails, heads = numbers.take(keep), tails.take(keep), heads.take(keep)

    def depths(self, turns: Flags) -> Indices | None:
        """By slot, numbers that rise along each of the turns, which are on one lane. None if they hold a cycle."""
        tails, heads = self._ends(np.flatnonzero(turns))
        depths = np.zeros(len(self._slots), np.intp)
        # From both ends, so that a channel with few turns lies in the middle of the room that it has.
        for sign, near, far in ((1, tails, heads), (-1, heads, tails)):
            while count := len(near):
                waiting = np.zeros(len(depths), bool)
                waiting[far] = True
                depths += sign * waiting
                near, far = near[keep := waiting.take(near)], far[keep]
                if len(near) == count:
                    return None
        by_slot = np.zeros(len(self.cabling.peer), np.intp)
        by_slot[self._slots] = depths
        return by_slot

    def to_forbid(self, doubtful: Indices, present: Flags, final: Flags) -> Flags:
        """Some of the `doubtful` turns, none of them `present`, without which the rest hold no cycle.

        They are those that run backwards in an order of the channels that agrees with the present turns, and as far as
        it can with the final ones.
        """
        tails, heads = self._ends(doubtful)
        vertices, ends = np.unique(np.stack([tails, heads]), return_inverse=True)
        tails, heads = ends.reshape(2, -1)
        rank = np.arange(len(vertices))
        for turns in (final, present):
            rank = ranks_near(tails[turns[doubtful]], heads[turns[doubtful]], rank)
        forbidden = self.none()
        forbidden[doubtful[rank[tails] >= rank[heads]]] = True
        return forbidden

    def _starts(self, lids: Indices) -> Iterator[tuple[int, Flags]]:
        """For each lane, the entries at which hosts' packets start."""
        sending = self.cabling.senders[:, None] & self.of_host[lids]
        for lane in range(self._lane_count):
            start = sending if self._lanes is None else sending & (self._lanes[:, lids] >> lane & 1 == 1)
            yield lane, start.ravel()

    def _numbers(self, lane: int, first: Step, entries: Indices, second: Step) -> tuple[Indices, Indices]:
        """The entries whose packets turn, if they go on by `second`, and their turns."""
        ahead = first.next.take(entries)
        turning = np.flatnonzero(second.moves.take(ahead))
        entries, ports = entries.take(turning), second.slot.take(ahead.take(turning)) & (PORT_VALUES - 1)
        return entries, lane * self._lane_size + self._channel.take(first.slot.take(entries)) * self.port_count + ports

    def _ends(self, numbers: Indices) -> tuple[Indices, Indices]:
        """The two channels of each turn, numbered lane by lane."""
        tails, ports = np.divmod(numbers, self.port_count)
        channels = tails % len(self._slots) if self._lane_count > 1 else tails
        heads = self._channel.take(self.cabling.peer.take(self._slots).take(channels) * PORT_VALUES + ports)
        heads += tails - channels
        return (tails, heads) if self._vertices is None else (self._vertices.take(tails), self._vertices.take(heads))


def _lanes_in_use(cabling: Cabling, levels: ServiceLevels | None, lid_count: int) -> NDArray[np.uint16]:
    """By [row, LID]: a bit for each SL on which the switch's hosts send there."""
    if levels is None:
        return np.ones((cabling.switch_count, lid_count), np.uint16)
    fabric, width = cabling.fabric, min(lid_count, levels.levels.shape[1])
    lanes = np.zeros((cabling.switch_count, lid_count), np.uint16)
    lanes[:, width:] = 1
    for guid, row in cabling.rows.items():
        hosts = (link for link in fabric.nodes[guid].links.values() if link.peer_guid not in cabling.rows)
        for source in {levels.rows.get(fabric.nodes[link.peer_guid].address(link.peer_port).guid) for link in hosts}:
            lanes[row, :width] |= np.uint16(1) << (np.uint16(0) if source is None else levels.levels[source, :width])
    return lanes


def ranks_near(tails: Indices, heads: Indices, wished: Indices) -> Indices:
    """Each vertex's place in an order that all edges run forwards in, taking the lowest `wished` place that is free."""
    order = np.argsort(tails, kind="stable")
    after, bounds = heads[order].tolist(), np.searchsorted(tails[order], np.arange(len(wished) + 1)).tolist()
    waits, wishes = np.bincount(heads, minlength=len(wished)).tolist(), wished.tolist()
    free = sorted((wishes[vertex], vertex) for vertex, count in enumerate(waits) if not count)
    rank = np.zeros(len(wished), np.intp)
    for place in range(len(wished)):
        vertex = heapq.heappop(free)[1]
        rank[vertex] = place
        for head in after[bounds[vertex] : bounds[vertex + 1]]:
            waits[head] -= 1
            if not waits[head]:
                heapq.heappush(free, (wishes[head], head))
    return rank
