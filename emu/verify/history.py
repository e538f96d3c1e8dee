"""What the switches held after each of a series of writes. State n is the tables after n writes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.tables import Tables
from emu.verify.forwarding import Entries, TableView
from emu.verify.wiring import NOWHERE, Indices, Wiring, distinct


class Write(NamedTuple):
    """An LFT block that has landed in a switch."""

    time_ns: int
    guid: int
    first_lid: int
    ports: bytes
    former_ports: bytes


class Span(NamedTuple):
    """The states from `first` to `last`, with both of those."""

    first: int
    last: int

    def halves(self, changes: Indices) -> tuple["Span", "Span"]:
        """Split at the middle one of the states in which something changes."""
        states = distinct(changes)
        middle = int(states[len(states) // 2])
        return Span(self.first, middle - 1), Span(middle, self.last)


class Changes(NamedTuple):
    """Entries that took a new port: by LID, and then in the order of the writes."""

    lid: Indices
    switch: Indices
    port: Indices
    state: Indices

    def select(self, which: Indices | slice) -> "Changes":
        return Changes(*(each[which] for each in self))


class History:
    """The LFTs in every state, kept as the first state and the entries that each write changes."""

    def __init__(self, wiring: Wiring, before: Tables, writes: Sequence[Write]) -> None:
        self.writes = writes
        self._before = TableView(wiring, before)
        rows = wiring.switch_numbers
        about = np.array([(len(each.ports), rows.get(each.guid, NOWHERE), each.first_lid) for each in writes], np.intp)
        sizes, switches, first_lids = about.T
        ports = np.frombuffer(b"".join(write.ports for write in writes), np.uint8)
        changed = np.flatnonzero(ports != np.frombuffer(b"".join(write.former_ports for write in writes), np.uint8))
        write = sizes.cumsum().searchsorted(changed, "right")
        lid = changed + (first_lids - sizes.cumsum() + sizes).take(write)
        changes = Changes(lid, switches.take(write), ports.take(changed).astype(np.intp), write + 1)
        changes = changes.select(np.flatnonzero((changes.switch != NOWHERE) & (lid > 0)))
        self.changes = changes.select(changes.lid.argsort(kind="stable"))
        self.lids = distinct(changes.lid)
        """The LIDs for which some entry changes."""
        self.spans = _spans(changes, len(writes))
        """All the states from 1, in spans within which no entry changes twice."""

    def at(self, state: int, lids: Indices) -> Entries:
        """The entries in one state, by [switch, place in `lids`]. `lids` must be in order."""
        entries = self._before.entries(lids)
        changes = self.of(lids, Span(0, state))
        entries[changes.switch, lids.searchsorted(changes.lid)] = changes.port  # of several, the last stays
        return entries.take(lids.searchsorted(lids), axis=1) if (lids[1:] == lids[:-1]).any() else entries

    def ports(self, switches: Indices, lids: Indices, states: Indices) -> Indices:
        """The entry of each of these switches, for the LID and in the state that are in the same place."""
        keys, written = self._by_entry
        entries = self._key(switches, lids)
        last = keys.searchsorted(entries + states, "right") - 1
        return np.where(keys.take(last) >= entries, written.take(last), self._before.ports(switches, lids))

    @functools.cached_property
    def _by_entry(self) -> tuple[Indices, Indices]:
        """The changes in order of switch, LID and state, as keys and as ports. The first stands for no change."""
        keys = np.append(self._key(self.changes.switch, self.changes.lid) + self.changes.state, -1)
        order = keys.argsort()
        return keys.take(order), np.append(self.changes.port, 0).take(order)

    def _key(self, switches: Indices, lids: Indices) -> Indices:
        return (switches * (MAX_UNICAST_LID + 1) + lids) * (len(self.writes) + 1)

    def of(self, lids: Indices, span: Span) -> Changes:
        """The changes to these LIDs, which must be in order, after the first state of a span and up to its last."""
        bounds = self.changes.lid.searchsorted([lids[0], lids[-1] + 1]) if len(lids) else (0, 0)
        near = self.changes.select(slice(*bounds))
        within = (span.first < near.state) & (near.state <= span.last)
        return near.select(np.flatnonzero(within & (lids[lids.searchsorted(near.lid)] == near.lid)))

    def time_ns(self, state: int) -> int:
        """When a state began. One past the last stands for the end of the writes."""
        return self.writes[min(max(state, 1), len(self.writes)) - 1].time_ns


def _spans(changes: Changes, last: int) -> list[Span]:
    lid, switch, _, state = changes.select(np.lexsort((changes.state, changes.switch, changes.lid)))
    again = np.flatnonzero((lid[1:] == lid[:-1]) & (switch[1:] == switch[:-1]))
    starts = [1]
    for later, earlier in sorted(set(zip(state[again + 1].tolist(), state[again].tolist(), strict=True))):
        if earlier > starts[-1]:
            starts.append(later)
    return [Span(first, following - 1) for first, following in zip(starts, [*starts[1:], last + 1], strict=True)]
