"""Whether half-programmed tables hold a loop on the way from one routing to the next.

State n is the tables after n writes. Each entry changes at most once, so every state in a span of them is a mixture
of the span's first and last. If the union of those two has no cycle, no state has; if it has one, the span is split.
"""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from emu.base.limits import LFT_BLOCK_ENTRIES
from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.verify.cycles import find_cycle, trimmed
from emu.verify.dependencies import Dependencies
from emu.verify.flows import Flows
from emu.verify.forwarding import Entries, Forwarding, Routes, TableView, batches
from emu.verify.lanes import Lanes
from emu.verify.wiring import NOWHERE, Flags, Indices, Targets, Wiring


@attrs.frozen
class Transition:
    forwarding_loop: bool
    """Whether some state sends packets for a LID whose entries change round in a circle, from any switch."""
    credit_loop: bool
    """Whether the checker would find a credit loop in some state."""


def check_transition(fabric: Fabric, before: Tables, after: Tables, writes: Sequence[tuple[int, int]]) -> Transition:
    """Examine the state after each of `writes`, a (switch GUID, LFT block) that takes its entries from `after`.

    `fabric` is the cabling meanwhile. Hosts keep the SLs of `before` until the last block has landed, and a host
    port that has no LID in `before` takes no part in the traffic.
    """
    if not writes:
        return Transition(forwarding_loop=False, credit_loop=False)
    wiring = Wiring(fabric)
    states, everything = _States(wiring, before, after, writes), _Span(1, len(writes))
    lids = np.arange(1, states.width)
    forwarding_loop = any(
        _forwarding_loop(wiring, states, lids[batch], everything) for batch in batches(len(lids), wiring.switch_count)
    )
    return Transition(forwarding_loop, _CreditLoopSearch(wiring, states, before, after).found_in(everything))


class _Span(NamedTuple):
    first: int
    last: int

    def halves(self, changes: Indices) -> tuple["_Span", "_Span"]:
        """Split at the middle one of the writes that change something."""
        times = np.unique(changes)
        middle = int(times[len(times) // 2])
        return _Span(self.first, middle - 1), _Span(middle, self.last)


class _States:
    def __init__(self, wiring: Wiring, before: Tables, after: Tables, writes: Sequence[tuple[int, int]]) -> None:
        self._old, self._new = TableView(wiring, before), TableView(wiring, after)
        self.width = max(before.ports.shape[1], after.ports.shape[1])
        self._never = len(writes) + 1
        # One block more than there are, which is never written, for the LIDs that neither table covers.
        self._written = np.full((wiring.switch_count, self.width // LFT_BLOCK_ENTRIES + 2), self._never, np.intp)
        rows = {guid: row for row, guid in enumerate(wiring.switch_guids)}
        for time, (guid, block) in reversed(list(enumerate(writes, 1))):
            if guid in rows and block * LFT_BLOCK_ENTRIES < self.width:
                self._written[rows[guid], block] = time

    def changing(self, lids: Indices) -> Flags:
        changed: Flags = (self.at(0, lids) != self.at(self._never - 1, lids)).any(axis=0)
        return changed

    def at(self, time: int, lids: Indices) -> Entries:
        landed = (self._written <= time).take(lids // LFT_BLOCK_ENTRIES, axis=1, mode="clip")
        return np.where(landed, self._new.entries(lids), self._old.entries(lids))

    def times(self, lids: Indices, changed: Flags) -> Indices:
        """When each of the `changed` entries is written."""
        switch, column = np.nonzero(changed)
        return self._written[switch, lids[column] // LFT_BLOCK_ENTRIES]


def _forwarding_loop(wiring: Wiring, states: _States, lids: Indices, whole: _Span) -> bool:
    pending = [(whole, lids[states.changing(lids)])]
    while pending:
        span, suspects = pending.pop()
        if not len(suspects):
            continue
        first, last = states.at(span.first, suspects), states.at(span.last, suspects)
        circular = _circular(Forwarding(wiring, first), Forwarding(wiring, last))
        if not circular.any():
            continue
        changed = (first != last) & circular
        if (circular & ~changed.any(axis=0)).any():
            return True
        pending += [(half, suspects[circular]) for half in span.halves(states.times(suspects, changed))]
    return False


def _circular(first: Forwarding, last: Forwarding) -> Flags:
    """The columns in which a packet that may follow either entry at each switch can go on for ever."""
    moves = [step.channel != NOWHERE for step in (first, last)]
    endless, count = moves[0] | moves[1], -1
    while count != (count := int(np.count_nonzero(endless))):
        endless = (moves[0] & endless.take(first.successor)) | (moves[1] & endless.take(last.successor))
    columns: Flags = endless.reshape(-1, first.width).any(axis=0)
    return columns


class _CreditLoopSearch:
    def __init__(self, wiring: Wiring, states: _States, before: Tables, after: Tables) -> None:
        self._wiring, self._states = wiring, states
        present = np.array([guid in before.lids for guid in wiring.host_guids], bool)
        self._lanes = Lanes(wiring, before, present)
        self._targets = wiring.host_targets(before.lids | after.lids).select(np.flatnonzero(present))

    def found_in(self, whole: _Span) -> bool:
        """A pending span has the targets that change in its parent, and the edges that all the others give."""
        no_edges = np.zeros((2, 0), np.intp)
        pending = [(whole, self._targets, no_edges)]
        while pending:
            span, targets, settled = pending.pop()
            flows, union = Flows(self._wiring, self._lanes), Dependencies(self._wiring, self._lanes)
            varying, times = self._follow(span, targets, flows, union)
            settled = np.hstack([settled, flows.dependencies.edges()])
            tails, heads = trimmed(*np.hstack([settled, union.edges()]))
            if find_cycle(tails, heads) is None:
                continue
            if not len(times):
                return True
            settled = settled[:, np.isin(settled, tails).all(axis=0)]
            pending += [(half, targets.select(varying), settled) for half in span.halves(times)]
        return False

    def _follow(self, span: _Span, targets: Targets, flows: Flows, union: Dependencies) -> tuple[Indices, Indices]:
        """Give the targets whose entries change within the span, and the times at which they do."""
        wiring, states = self._wiring, self._states
        varying, times = np.zeros(len(targets.lid), bool), [np.zeros(0, np.intp)]
        for batch in batches(len(varying), max(wiring.switch_count, len(self._lanes.home))):
            lids = targets.lid[batch]
            first, last = states.at(span.first, lids), states.at(span.last, lids)
            varies = varying[batch] = (first != last).any(axis=0)
            if len(steady := np.flatnonzero(~varies)):
                routes = Routes(wiring, first.take(steady, axis=1), targets.select(batch).select(steady))
                flows.follow(routes, lids[steady], compute=np.zeros(len(steady), bool))
            if varies.any():
                steps = (Forwarding(wiring, entries.compress(varies, axis=1)) for entries in (first, last))
                _add_union(union, self._lanes, lids[varies], *steps)
                times.append(np.unique(states.times(lids, first != last)))
        return np.flatnonzero(varying), np.concatenate(times)


def _add_union(union: Dependencies, lanes: Lanes, lids: Indices, first: Forwarding, last: Forwarding) -> None:
    """Record every turn of a packet that may follow either entry at each switch."""
    size = len(first.channel)
    channels = np.concatenate([first.channel, np.where(last.channel == first.channel, NOWHERE, last.channel)])
    successors = np.concatenate([first.successor, last.successor])

    def choices(entry: Indices) -> tuple[Indices, Indices]:
        """The entries of either table that lead on, each with the position in `entry` that it is for."""
        both = np.concatenate([entry, entry + size])
        onward = np.flatnonzero(channels.take(both) != NOWHERE)
        return both.take(onward), onward % max(1, len(entry))

    choice, flow = choices(lanes.first_entries(first.width))
    level = lanes.levels(lids).take(flow)
    lane = lanes.first_lane(flow // first.width, channels.take(choice), level)
    shape = 2 * size, lanes.level_count, lanes.lane_count if lanes.remapped else 1
    seen = np.zeros(np.prod(shape), bool)
    while len(choice):
        state = np.ravel_multi_index((choice, level, lane), shape, mode="clip")
        state, fresh = np.unique(state, return_index=True)
        fresh = fresh[~seen.take(state)]
        seen[state] = True
        came_by = choice.take(fresh)
        choice, origin = choices(successors.take(came_by))
        previous, channel = channels.take(came_by.take(origin)), channels.take(choice)
        level, previous_lane = level.take(fresh.take(origin)), lane.take(fresh.take(origin))
        lane = lanes.next_lane(previous, channel, level)
        union.add(previous, channel, (previous_lane, lane))
