"""What one update has learnt about turns, kept so that the next need follow only what has changed."""

from typing import NamedTuple

import numpy as np

from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.routing.updates.exits import PORT_VALUES, Cabling, Flags, Indices, differing_lids
from emu.routing.updates.turns import Turns

_MOST_CHANGED_SHARE = 0.1
"""Of the entries of the LIDs that move. Beyond it, following them all is quicker."""


class ChannelOrder(NamedTuple):
    depths: Indices
    """By slot. Turns along which they all rise hold no cycle."""

    def admits(self, turns: Turns, lids: Indices, now: ByteArray, then: ByteArray) -> bool:
        """Whether they rise along all turns that a mixture of the two has and `now` has not: at a change, or after."""
        cabling, width = turns.cabling, len(lids)
        changed = np.flatnonzero((now != then) & turns.of_host[lids])
        changed = changed[cabling.leave(then, changed)[1] != changed]
        if len(changed) > _MOST_CHANGED_SHARE * now.size + cabling.switch_count:
            return False
        rows, columns = np.divmod(changed, width)
        peers = cabling.peer.reshape(-1, PORT_VALUES)[rows, : cabling.port_count]
        beside = (peers * width + columns[:, None])[peers >= 0]
        leads_there = cabling.leave(now, beside)[1] == changed.repeat((peers >= 0).sum(axis=1))
        onward = cabling.onward_from(cabling.leave(then, changed)[1], now, then)
        ways = [(beside[leads_there], now, then), (changed, then, now), (changed, then, then)]
        ways += [(onward, first, second) for first in (now, then) for second in (now, then)]
        return all(self._rises(cabling, *way) for way in ways)

    def admits_all(self, cabling: Cabling, ports: ByteArray) -> bool:
        """Whether they rise along the paths from every switch that has hosts."""
        for batch in cabling.batches(ports.shape[1]):
            some = ports[:, batch].copy()
            used = cabling.onward_from(np.flatnonzero(cabling.senders.repeat(some.shape[1])), some)
            if not self._rises(cabling, used, some, some):
                return False
        return True

    def _rises(self, cabling: Cabling, entries: Indices, first: ByteArray, second: ByteArray) -> bool:
        tails, ahead = cabling.leave(first, entries)
        heads, beyond = cabling.leave(second, ahead)
        return not ((entries != ahead) & (ahead != beyond) & (self.depths.take(tails) >= self.depths.take(heads))).any()


class _Kept(NamedTuple):
    cabling: Cabling
    ports: ByteArray
    covered: Flags
    """By LID."""
    taken: Flags


class TurnMemory:
    """The turns of some LIDs on one lane."""

    def __init__(self) -> None:
        self._kept: _Kept | None = None
        self._order: ChannelOrder | None = None

    @classmethod
    def of(cls, fabric: Fabric, tables: Tables) -> "TurnMemory":
        memory, lids = cls(), np.arange(tables.ports.shape[1])
        if tables.rows:
            turns = Turns(Cabling(fabric, tables.rows), [None], len(lids))
            memory.keep(turns, tables.ports, lids, taken := turns.taken(lids, tables.ports))
            if (depths := turns.depths(taken)) is not None:
                memory._order = ChannelOrder(depths)
        return memory

    @property
    def cabling(self) -> Cabling | None:
        return None if self._kept is None else self._kept.cabling

    def keep(self, turns: Turns, ports: ByteArray, lids: Indices, taken: Flags) -> None:
        covered = np.zeros(ports.shape[1], bool)
        covered[lids] = turns.of_host[lids]
        self._kept = _Kept(turns.cabling, ports, covered, taken.copy()) if turns.on_one_lane else None
        self._order = None

    def order_for(self, turns: Turns, ports: ByteArray) -> ChannelOrder | None:
        """One that all turns under `ports` agree with, if such is known."""
        kept = self._kept
        if self._order is None or kept is None or (was := _earlier_rows(kept.cabling, turns)) is None:
            return None
        order = ChannelOrder(self._order.depths.reshape(-1, PORT_VALUES)[was].ravel())
        others = ports.compress(_same_lids(kept._replace(ports=kept.ports[was]), ports) < turns.of_host, axis=1)
        return order if order.admits_all(turns.cabling, others) else None

    def at_most(self, turns: Turns, ports: ByteArray, lids: Indices) -> Flags | None:
        """The turns of these LIDs, and maybe more."""
        if (kept := self._kept) is None or not isinstance(_earlier_rows(kept.cabling, turns), slice):
            return None
        old, new = kept.cabling, turns.cabling
        others = lids[~_same_lids(kept, ports)[lids] & turns.of_host[lids]]
        leads_on = new.peer.reshape(-1, PORT_VALUES)[:, : new.port_count] >= 0
        still = kept.taken.reshape(-1, new.port_count)[new.peer[old.peer >= 0] >= 0] & leads_on[new.peer[new.peer >= 0]]
        bound: Flags = still.ravel() | turns.taken(others, ports[:, others])
        return bound


def _earlier_rows(old: Cabling, turns: Turns) -> Indices | slice | None:
    """Where each switch was: a slice if none has moved. None if a switch, a cable, a sender or a lane is new."""
    new = turns.cabling
    if not (turns.on_one_lane and new.rows.keys() <= old.rows.keys() and old.port_count == new.port_count):
        return None
    was = np.empty(new.switch_count, np.intp)
    was[list(new.rows.values())] = [old.rows[guid] for guid in new.rows]
    rows, ports = np.divmod(channels := np.flatnonzero(new.peer >= 0), PORT_VALUES)
    is_new = old.peer.take(was.take(rows) * PORT_VALUES + ports) != was.take(new.peer.take(channels))
    if is_new.any() or (new.senders > old.senders.take(was)).any():
        return None
    return slice(None) if old.rows == new.rows else was


def _same_lids(kept: _Kept, ports: ByteArray) -> Flags:
    width, same = min(ports.shape[1], len(kept.covered)), np.zeros(ports.shape[1], bool)
    same[:width] = kept.covered[:width] & ~differing_lids(ports[:, :width], kept.ports[:, :width])
    return same
