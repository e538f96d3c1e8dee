"""The channel dependency graph (CDG) while tables change, when a packet may meet old entries and new ones."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ByteArray, ServiceLevels
from emu.routing.lanes.maps import LaneMaps
from emu.routing.lanes.orders import between_cycles, ranks_near
from emu.routing.paths import LaneSets, Step, batches, reached
from emu.routing.topology import Flags, Indices, Topology

NO_LANE = SERVICE_LEVELS
"""A path that has this in place of an SL carries no packets, and is left out."""


class Turns:
    """Finds the turns that hosts' packets take on each SL. A set of turns is a flat array of flags by [SL, turn].

    Every packet from a host to a host's LID counts, whether it arrives or not. Escapes (see `lanes/maps.py`) do not
    count, as they break cycles.
    """

    def __init__(
        self,
        topology: Topology,
        levels: Sequence[ServiceLevels | None],
        lid_count: int,
        sl_to_vl: Mapping[int, ByteArray] | None = None,
    ) -> None:
        """Each host may be using any of the `levels`. Without `sl_to_vl`, each SL has its own lane."""
        self.topology = topology
        self.on_one_lane = not any(levels)
        self.is_host_lid = ~np.isin(np.arange(lid_count), topology.switch_lids)
        self._sent: LaneSets | None = None
        """By [switch, LID], the SLs on which hosts send. It is None on one lane."""
        self._level_count = 1
        if not self.on_one_lane:
            self._sent = np.bitwise_or.reduce([_levels_sent(topology, each, lid_count) for each in levels])
            self._level_count = int(self._sent.max(initial=1)).bit_length()
        self._vertices = np.arange(self._level_count * topology.channel_count).reshape(self._level_count, -1)
        """The CDG's vertex by [SL, channel]."""
        self._escapes = self.none()
        if sl_to_vl and not self.on_one_lane:
            maps = LaneMaps(topology, sl_to_vl)
            self._vertices = np.array([maps.vertices(level) for level in range(self._level_count)])
            self._escapes = np.concatenate([maps.escapes(level) for level in range(self._level_count)])

    def none(self) -> Flags:
        """The empty set of turns."""
        return np.zeros(self._level_count * self.topology.turn_count, bool)

    def taken(self, lids: Indices, *tables: ByteArray) -> Flags:
        """The turns of packets that may follow any of the tables at each switch. Tables are by [switch, `lids`]."""
        taken = self.none()
        for batch in batches(len(lids), len(self.topology)):
            steps = [Step(self.topology, ports[:, batch]) for ports in tables]
            for level, start in self._starts(lids[batch]):
                used = reached(start, *steps)
                for first in steps:
                    entries = np.flatnonzero(used & first.moves)
                    for second in steps:
                        taken[self._turning(level, first, entries, second)[1]] = True
        return taken & ~self._escapes

    def would_take(self, turns: Flags, lids: Indices, held: ByteArray, wanted: ByteArray) -> Flags:
        """By [switch, column], whether moving that entry alone, onto a path that is in place, adds one of `turns`."""
        guilty = np.zeros(held.shape, bool)
        for batch in batches(len(lids), len(self.topology)):
            old, new = Step(self.topology, held[:, batch]), Step(self.topology, wanted[:, batch])
            for level, start in self._starts(lids[batch]):
                used = reached(start, old)
                entries, numbers = self._turning(level, new, np.flatnonzero(new.moves), new)
                on_the_way = np.zeros(len(start), bool)
                on_the_way[entries[turns.take(numbers)]] = True
                takes = new.leads_to(on_the_way) & used
                entries, numbers = self._turning(level, old, np.flatnonzero(used & old.moves), new)
                takes[old.next.take(entries[turns.take(numbers)])] = True
                guilty[:, batch] |= takes.reshape(-1, old.width)
        return guilty

    def on_cycles(self, turns: Flags) -> Indices:
        """The numbers of those turns that lie on or between cycles."""
        numbers = np.flatnonzero(turns)
        return numbers[between_cycles(int(self._vertices.max(initial=0)) + 1, *self.ends(numbers))]

    def to_forbid(self, doubtful: Indices, present: Flags, final: Flags) -> Flags:
        """Choose some of the `doubtful` turns, none of them `present`, without which the rest hold no cycle.

        The chosen turns are those that run backwards in an order of the channels that agrees with the present turns,
        and as far as it can with the final ones.
        """
        vertices, ends = np.unique(np.stack(self.ends(doubtful)), return_inverse=True)
        tails, heads = ends.reshape(2, -1)
        rank = np.arange(len(vertices))
        for turns in (final, present):
            rank = ranks_near(tails[turns[doubtful]], heads[turns[doubtful]], rank)
        forbidden = self.none()
        forbidden[doubtful[rank[tails] >= rank[heads]]] = True
        return forbidden

    def ends(self, numbers: Indices) -> tuple[Indices, Indices]:
        """The two vertices of the CDG that each turn joins. On one lane they are its channels."""
        if self.on_one_lane:
            return self.topology.turn_ends(numbers)
        levels, turns = np.divmod(numbers, self.topology.turn_count)
        first, second = self.topology.turn_ends(turns)
        return self._vertices[levels, first], self._vertices[levels, second]

    def _starts(self, lids: Indices) -> Iterator[tuple[int, Flags]]:
        """For each SL, give the entries at which hosts' packets start."""
        sending = self.topology.has_hosts[:, None] & self.is_host_lid[lids]
        for level in range(self._level_count):
            start = sending if self._sent is None else sending & (self._sent[:, lids] >> level & 1 == 1)
            yield level, start.ravel()

    def _turning(self, level: int, first: Step, entries: Indices, second: Step) -> tuple[Indices, Indices]:
        """Those of the entries whose packets turn if they go on by `second`, and the numbers of their turns."""
        onward = second.channels.take(first.next.take(entries))
        turning = np.flatnonzero(onward < self.topology.channel_count)
        entries = entries.take(turning)
        turns = self.topology.turn(first.channels.take(entries), onward.take(turning))
        return entries, level * self.topology.turn_count + turns


def _levels_sent(topology: Topology, service: ServiceLevels | None, lid_count: int) -> LaneSets:
    """By [switch, LID], the SLs on which the switch's hosts send there. Where `service` has no SL, they use SL 0."""
    if service is None:
        return np.ones((len(topology), lid_count), np.uint16)
    width = min(lid_count, service.levels.shape[1])
    sent = np.zeros((len(topology), lid_count), np.uint16)
    sent[:, width:] = 1
    for switch, row in {(host.switch, service.rows.get(host.guid)) for host in topology.hosts}:
        sent[switch, :width] |= np.uint16(1) << (np.uint16(0) if row is None else service.levels[row, :width])
    return sent
