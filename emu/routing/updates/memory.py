"""Short cuts to the proof that a round closes no credit loop, for large fabrics on one lane.

Finding every turn of every route costs more than all else in an update, so the turns are kept for the next one. A study
of failures goes further, and keeps an order of the channels in which every turn of the intact fabric *rises*: it leads
to a later channel. A round is then safe if the few turns that it adds rise too. Where a short cut proves nothing, the
whole search is made.
"""

from typing import NamedTuple

import numpy as np

from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.routing.paths import batches, leave, onward_from
from emu.routing.topology import Flags, Indices, Topology
from emu.routing.updates.turns import Turns

_MOST_CHANGED_SHARE = 0.1
"""If more than this share of the moving LIDs' entries change, the whole search is quicker."""
_ENTRIES_AT_ONCE = 1 << 17


class ProvenOrder(NamedTuple):
    """A depth for each channel. Turns that all lead to a greater depth can hold no cycle."""

    depths: Indices

    def admits(self, turns: Turns, lids: Indices, now: ByteArray, then: ByteArray) -> bool:
        """Whether every turn rises that packets could newly take while the tables change from `now` to `then`."""
        topology = turns.topology
        changed = np.flatnonzero((now != then) & turns.is_host_lid[lids])
        changed = changed[leave(topology, then, changed)[1] != changed]
        if len(changed) > _MOST_CHANGED_SHARE * now.size + len(topology):
            return False
        # New turns can lie just before a changed entry (`feeding`), at it, or anywhere after it (`onward`).
        switches, columns = np.divmod(changed, len(lids))
        beside = (topology.neighbours[:, switches] * len(lids) + columns).ravel()
        feeding = beside[leave(topology, now, beside)[1] == np.tile(changed, topology.width)]
        onward = onward_from(topology, leave(topology, then, changed)[1], now, then)
        ways = [(feeding, now, then), (changed, then, now), (changed, then, then)]
        ways += [(onward, first, second) for first in (now, then) for second in (now, then)]
        return all(self._rises(topology, *way) for way in ways)

    def admits_all(self, topology: Topology, ports: ByteArray) -> bool:
        """Whether every turn rises on the paths from every switch that has hosts."""
        for batch in batches(ports.shape[1], len(topology)):
            some = ports[:, batch].copy()
            used = onward_from(topology, np.flatnonzero(topology.has_hosts.repeat(some.shape[1])), some)
            if not self._rises(topology, used, some, some):
                return False
        return True

    def _rises(self, topology: Topology, entries: Indices, first: ByteArray, second: ByteArray) -> bool:
        """Whether the turns rise that leave these entries by the `first` tables and go on by the `second`."""
        tails, ahead = leave(topology, first, entries)
        heads, beyond = leave(topology, second, ahead)
        return not ((entries != ahead) & (ahead != beyond) & (self.depths.take(tails) >= self.depths.take(heads))).any()


class _Kept(NamedTuple):
    """The turns that some LIDs took under some tables."""

    topology: Topology
    ports: ByteArray
    is_covered: Flags
    """By LID, whether its turns are in `taken`."""
    taken: Flags

    def still_covers(self, ports: ByteArray) -> Flags:
        """By LID, whether its turns are among those kept and its entries are unchanged in `ports`."""
        width = min(ports.shape[1], len(self.is_covered))
        covered = np.zeros(ports.shape[1], bool)
        covered[:width] = self.is_covered[:width] & ~differing_lids(ports[:, :width], self.ports[:, :width])
        return covered


class TurnMemory:
    """What one update has learnt about turns, for the next."""

    def __init__(self) -> None:
        self._kept: _Kept | None = None
        self._order: ProvenOrder | None = None

    @classmethod
    def of(cls, fabric: Fabric, tables: Tables) -> "TurnMemory":
        """Learn all turns of these tables, and an order of the channels that they rise in."""
        memory = cls()
        if tables.rows:
            lids = np.arange(tables.ports.shape[1])
            turns = Turns(Topology.in_row_order(fabric, tables), [None], len(lids))
            taken = turns.taken(lids, tables.ports)
            memory.keep(turns, tables.ports, lids, taken)
            memory._order = _central_order(turns.topology, *turns.ends(np.flatnonzero(taken)))
        return memory

    @property
    def topology(self) -> Topology | None:
        return None if self._kept is None else self._kept.topology

    def keep(self, turns: Turns, ports: ByteArray, lids: Indices, taken: Flags) -> None:
        """Remember that these LIDs take the turns `taken` under `ports`, if all paths are on one lane."""
        is_covered = np.zeros(ports.shape[1], bool)
        is_covered[lids] = turns.is_host_lid[lids]
        self._kept = _Kept(turns.topology, ports, is_covered, taken.copy()) if turns.on_one_lane else None
        self._order = None

    def order_for(self, turns: Turns, ports: ByteArray) -> ProvenOrder | None:
        """An order in which all turns under `ports` rise, if one is known."""
        kept = self._kept
        if self._order is None or kept is None or (earlier := _earlier_numbers(kept.topology, turns)) is None:
            return None
        switches, channels = earlier
        order = ProvenOrder(self._order.depths[channels])
        if kept.topology.index != turns.topology.index:
            kept = kept._replace(ports=kept.ports[switches])
        others = ports.compress(turns.is_host_lid & ~kept.still_covers(ports), axis=1)
        return order if order.admits_all(turns.topology, others) else None

    def at_most(self, turns: Turns, ports: ByteArray, lids: Indices) -> Flags | None:
        """A superset of the turns of these LIDs, or None if the turns that were kept no longer apply."""
        kept = self._kept
        topology = turns.topology
        if (
            kept is None
            or kept.topology.index != topology.index
            or not (earlier := _earlier_numbers(kept.topology, turns))
        ):
            return None
        _, channels = earlier
        firsts = topology.entering[topology.senders]
        is_real = (firsts != topology.missing) & (np.arange(len(firsts)) < topology.channel_count)[:, None]
        still = kept.taken.take(kept.topology.turn(channels[firsts], channels[:, None])) & is_real
        others = lids[~kept.still_covers(ports)[lids] & turns.is_host_lid[lids]]
        bound: Flags = still.ravel() | turns.taken(others, ports[:, others])
        return bound


def differing_lids(first: ByteArray, second: ByteArray) -> Flags:
    """By column, whether two tables of one shape differ in it."""
    differs = np.zeros(first.shape[1], bool)
    step = _ENTRIES_AT_ONCE // max(1, first.shape[1]) + 1
    for row in range(0, len(first), step):
        differs |= (first[row : row + step] != second[row : row + step]).any(axis=0)
    return differs


def _central_order(topology: Topology, tails: Indices, heads: Indices) -> ProvenOrder | None:
    """An order in which these turns rise, or None if they hold a cycle.

    A channel's depth is the longest chain of turns that leads to it, less the longest that leads on from it. That puts
    each channel in the middle of the range that is open to it, so that more new turns rise.
    """
    depths = np.zeros(topology.missing + 1, np.intp)
    for sign, near, far in ((1, tails, heads), (-1, heads, tails)):
        while len(near):
            waiting = np.zeros(len(depths), bool)
            waiting[far] = True
            depths += sign * waiting
            if (keep := waiting.take(near)).all():
                return None
            near, far = near[keep], far[keep]
    return ProvenOrder(depths)


def _earlier_numbers(old: Topology, turns: Turns) -> tuple[Indices, Indices] | None:
    """The number in `old` of each switch and each channel of `turns.topology`.

    It is None if a switch, a cable or a switch with hosts is new, or if SLs are in use.
    """
    new = turns.topology
    if not turns.on_one_lane or not new.index.keys() <= old.index.keys():
        return None
    switches = np.array([old.index[guid] for guid in new.index], np.intp)
    channels = old.channel_at[switches[new.senders], new.ports]
    is_same = (channels != old.missing) & (old.receivers[channels] == switches[new.receivers])
    is_same &= old.ports[old.reverse[channels]] == new.ports[new.reverse]
    if not is_same[: new.channel_count].all() or (new.has_hosts & ~old.has_hosts[switches]).any():
        return None
    return switches, channels
