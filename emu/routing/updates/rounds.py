"""Safe updates: the rounds in which to write new tables while traffic flows.

The SMPs of one round land in any order, so each round must be safe in every mixture of its old and new entries. The
manager waits for a round to land before it sends the next. A round is chosen in two steps.

1. **No forwarding loop and no loss.** An entry may *move* (take its new port) when every path onward from that port
   comes to an end, whichever of the other entries have moved by then. If the entry's old path still delivers, all those
   paths must deliver too. The entries
   nearest the destination qualify first, and on a tree nearly all do at once.
2. **No credit loop.** A packet may start on old entries and end on new ones, and so take turns that neither routing
   has. If those turns would close a cycle, an entry moves only if its new path is in place from the next switch on. If
   that still closes a cycle, the channels are put in one order, and the entries that need a turn against it wait.

When no entry can move, the old routing and the new cannot share the lanes. The entries that are left are then cleared
in one round and written in the next: the first leaves only old turns, and the second makes only new ones. Their packets
are discarded in between.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emu.base.limits import NO_ROUTE
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, ServiceLevels, Tables
from emu.routing.paths import Step, batches, onward_from
from emu.routing.topology import Flags, Indices, Topology
from emu.routing.updates.memory import TurnMemory, differing_lids
from emu.routing.updates.turns import Turns

_MOST_CAUTIOUS_ROUNDS = 64
"""From this round on, a credit loop is no longer avoided by holding entries back, but by clearing the rest."""


class Round(NamedTuple):
    lids: Indices
    ports: ByteArray
    """What the switches hold for `lids` after the round, by [switch, index into `lids`]."""
    clears: bool = False
    """Whether it takes working routes away for a moment."""


def rounds(
    fabric: Fabric,
    held: ByteArray,
    wanted: Tables,
    levels: ServiceLevels | None,
    memory: TurnMemory,
    *,
    may_clear: bool = True,
) -> Iterator[Round]:
    """Plan the rounds from the LFT entries that the switches hold now to the `wanted` ones.

    `held` is shaped like `wanted.ports`, and `levels` are the SLs that hosts use during the update. A credit loop on
    the way is accepted if the new tables hold one under those SLs, or if only clearing would avoid it and `may_clear`
    is false.
    """
    lids = np.flatnonzero(differing_lids(held, wanted.ports))
    if not len(lids):
        return
    topology = Topology.in_row_order(fabric, wanted, memory.topology)
    now, goal = held.take(lids, axis=1), wanted.ports.take(lids, axis=1)
    guard = _CreditGuard(topology, held, wanted, levels, memory)
    for number in itertools.count(1):  # Past the cautious rounds, each round moves an entry of every LID.
        moving = _movable(topology, now, goal)
        is_stuck = ~moving.any(axis=0)
        if is_stuck.any():  # The new tables hold a forwarding loop themselves, so no order avoids it.
            moving |= (now != goal) & is_stuck
        if (safe := guard.restriction(lids, now, goal, moving)) is not None:
            if safe.any() and number < _MOST_CAUTIOUS_ROUNDS:
                moving = safe
            elif may_clear:
                yield Round(lids, np.where(now == goal, goal, np.uint8(NO_ROUTE)), clears=True)
                break
            else:
                guard.give_up()
        now = np.where(moving, goal, now)
        left = (now != goal).any(axis=0)
        if not left.any():
            break
        yield Round(lids, now)
        lids = lids[left]
        now = now.compress(left, axis=1)
        goal = goal.compress(left, axis=1)
    yield Round(lids, goal)


def _movable(topology: Topology, now: ByteArray, goal: ByteArray) -> Flags:
    """By [switch, column], the entries that can move together with no forwarding loop and no loss."""
    movable = np.zeros(now.shape, bool)
    for batch in batches(now.shape[1], len(topology)):
        tables = now[:, batch].copy(), goal[:, batch].copy()
        entries = onward_from(topology, np.flatnonzero(tables[0] != tables[1]), *tables)
        old, new = (Step(topology, ports, entries) for ports in tables)
        pending = old.exits != new.exits
        works = old.leads_to(old.delivers)
        # A working entry that is to be removed stays until all other entries of its LID have moved.
        removed = pending & works & ~new.moves & ~new.delivers
        ending = _every_way_ends(old, new, np.ones(len(pending), bool))
        arriving = _every_way_ends(old, new, ~pending | old.moves | old.delivers)
        moves = pending & ~removed & (~new.moves | np.where(works, arriving.take(new.next), ending.take(new.next)))
        rows, columns = np.divmod(entries, old.width)
        only_removals = np.bincount(columns[pending & ~removed], minlength=old.width) == 0
        movable[rows, columns + batch.start] = moves | (removed & only_removals.take(columns))
    return movable


def _every_way_ends(old: Step, new: Step, passable: Flags) -> Flags:
    """By entry, whether all paths from it, by old or new entries, come to an end and meet only `passable` entries."""
    ends = passable & ~old.moves & ~new.moves
    open_ = np.flatnonzero(passable & ~ends)
    while len(open_):
        done = np.ones(len(open_), bool)
        for step in (old, new):
            done &= ends.take(step.next.take(open_)) | ~step.moves.take(open_)
        if not done.any():
            break
        ends[open_[done]] = True
        open_ = open_[~done]
    return ends


class _CreditGuard:
    """Cuts each round down to the entries that close no credit loop."""

    def __init__(
        self, topology: Topology, held: ByteArray, wanted: Tables, levels: ServiceLevels | None, memory: TurnMemory
    ) -> None:
        self._topology = topology
        self._wanted = wanted.ports
        self._memory = memory
        self._turns = Turns(topology, [levels], held.shape[1], wanted.sl_to_vl)
        self._settled = self._turns.none()
        """The turns of the LIDs that have nothing left to move."""
        self._is_counted = np.zeros(held.shape[1], bool)
        """By LID, whether its turns are in `_settled`."""
        self._final: Flags | None = None
        """The turns of the wanted tables, once they are needed."""
        self._active = True
        self._order = memory.order_for(self._turns, held)
        """An order of the channels that all turns so far have kept to, if one is known (see `memory.py`)."""

    def give_up(self) -> None:
        self._active = False

    def restriction(self, lids: Indices, now: ByteArray, goal: ByteArray, moving: Flags) -> Flags | None:
        """The part of the `moving` entries that closes no credit loop, which may be empty.

        It is None if nothing is to be held back: the whole round is safe, or the guard has given up.
        """
        if not self._active:
            return None
        then = np.where(moving, goal, now)
        if self._order is not None and self._order.admits(self._turns, lids, now, then):
            return None
        self._order = None
        turns = self._turns
        is_settled = np.ones(len(self._is_counted), bool)
        is_settled[lids] = False
        mixed = turns.taken(lids, now, then)
        bound = self._memory.at_most(turns, self._wanted, np.flatnonzero(is_settled))
        if bound is not None and not len(turns.on_cycles(bound | mixed)):
            return None
        uncounted = np.flatnonzero(is_settled & ~self._is_counted)
        self._is_counted = is_settled
        self._settled |= turns.taken(uncounted, self._wanted.take(uncounted, axis=1))
        self._memory.keep(turns, self._wanted, np.flatnonzero(is_settled), self._settled)
        return self._safe_part(lids, now, goal, moving) if len(turns.on_cycles(self._settled | mixed)) else None

    def _safe_part(self, lids: Indices, now: ByteArray, goal: ByteArray, moving: Flags) -> Flags | None:
        """Search for the safe part of an unsafe round. Give up, with None, if the wanted tables hold a loop too."""
        turns = self._turns
        if self._final is None:
            self._final = self._settled | turns.taken(lids, goal)
            if len(turns.on_cycles(self._final)):
                self.give_up()
                return None
        present = self._settled | turns.taken(lids, now)
        if len(turns.on_cycles(present)):
            return np.zeros(moving.shape, bool)
        ready = moving & self._onto_finished_paths(now, goal)
        if len(doubtful := turns.on_cycles(self._settled | turns.taken(lids, now, np.where(ready, goal, now)))):
            ready &= ~turns.would_take(turns.to_forbid(doubtful, present, self._final), lids, now, goal)
        return ready

    def _onto_finished_paths(self, now: ByteArray, goal: ByteArray) -> Flags:
        """By [switch, column], whether the new path is in place from the next switch on."""
        finished = np.zeros(now.shape, bool)
        for batch in batches(now.shape[1], len(self._topology)):
            new = Step(self._topology, goal[:, batch])
            unfinished = new.leads_to((now[:, batch] != goal[:, batch]).ravel())
            finished[:, batch] = (~new.moves | ~unfinished.take(new.next)).reshape(-1, new.width)
        return finished
