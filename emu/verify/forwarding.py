"""Where every table entry leads, worked out for a batch of destinations at a time."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import MAX_UNICAST_LID, NO_ROUTE
from emu.fabric.tables import ByteArray, Tables
from emu.verify.outcome import MAX_PATH_HOPS, Outcome
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, UNKNOWN_PORT, Flags, Indices, Targets, Wiring

Entries: TypeAlias = NDArray[np.uint8] | NDArray[np.uint16]
"""Output ports by [switch, destination], with UNKNOWN_PORT for an entry in doubt."""

# Small enough for a batch's arrays to stay in the processor's cache.
_BATCH_ENTRIES = 1 << 16
_LEAST_BATCH = 16
# Each batch of routes reads every switch's slots. On a large fabric those leave the cache, so many must share that.
_LEAST_ROUTES_BATCH = 128


def batches(count: int, height: int, least: int = _LEAST_BATCH) -> Iterator[slice]:
    """Split `count` destinations, each of which takes `height` array elements."""
    step = max(least, _BATCH_ENTRIES // max(1, height))
    return (slice(start, start + step) for start in range(0, count, step))


class TableView:
    """Tables with their rows in the order of a wiring's switches. What they do not cover has no route."""

    def __init__(self, wiring: Wiring, tables: Tables) -> None:
        self._wiring = wiring
        self._tables = tables
        self._rows = np.array([tables.rows.get(guid, NOWHERE) for guid in wiring.switch_guids], np.intp)

    def entries(self, lids: Indices) -> Entries:
        ports, unknown = self._tables.ports, self._tables.unknown
        if not ports.size:
            return np.full((len(self._rows), len(lids)), NO_ROUTE, np.uint8)
        # LID 0 is no port's, but a damaged dump may leave it in doubt whether a port has another.
        columns = np.where(lids < ports.shape[1], lids, 0)
        first, last = columns.min(initial=ports.shape[1] - 1), columns.max(initial=0)
        known: ByteArray = ports[self._rows, first : last + 1].take(columns - first, axis=1)
        known[:, columns == 0] = NO_ROUTE
        entries: Entries = known
        if unknown is not None:
            entries = np.where(unknown.take(columns, axis=1).take(self._rows, axis=0), np.uint16(UNKNOWN_PORT), known)
        entries[self._rows == NOWHERE] = NO_ROUTE
        return entries

    def routes(self, targets: Targets) -> "Routes":
        low_tops, tops = self._tables.settings.low_tops, None
        if low_tops:
            tops = np.array([low_tops.get(guid, MAX_UNICAST_LID) for guid in self._wiring.switch_guids], np.intp)
        return Routes(self._wiring, self.entries(targets.lid), targets, tops)

    def ports(self, switches: Indices, lids: Indices) -> Entries:
        """Single entries."""
        ports, unknown, rows = self._tables.ports, self._tables.unknown, self._rows.take(switches)
        if not ports.size:
            return np.full(len(lids), NO_ROUTE, np.uint8)
        cells = rows * ports.shape[1] + lids
        found: Entries = ports.take(cells, mode="clip")
        if unknown is not None:
            found = np.where(unknown.take(cells, mode="clip"), np.uint16(UNKNOWN_PORT), found)
        found[(rows == NOWHERE) | (lids == 0) | (lids >= ports.shape[1])] = NO_ROUTE
        return found


class Forwarding:
    """One step of forwarding. Entry `switch * width + column` leads to another entry, or to itself at a path's end."""

    def __init__(self, wiring: Wiring, entries: Entries) -> None:
        self.width = entries.shape[1]
        self.slot: Indices = entries + (np.arange(wiring.switch_count) * SLOTS_PER_SWITCH)[:, None]
        self.channel: Indices = wiring.slot_channel.take(self.slot).ravel()
        successor = wiring.slot_peer.take(self.slot)
        successor *= self.width
        successor += np.arange(self.width)
        self.successor: Indices = successor.ravel()

    def meets(self, marked: Flags) -> Flags:
        """Whether the path from each entry, by [switch, column], includes a marked entry."""
        met, last = marked.flatten(), self.successor
        while (further := met.take(last) & ~met).any():
            met |= further
            last = last.take(last)
        return met.reshape(marked.shape)


class Routes(Forwarding):
    """The outcome and the length of the path from every switch, by [switch, column]."""

    def __init__(self, wiring: Wiring, entries: Entries, targets: Targets, tops: Indices | None = None) -> None:
        """`tops` has each switch's LinearFDBTop, if any hides routes."""
        super().__init__(wiring, entries)
        self.stop: ByteArray = wiring.slot_outcome.take(self.slot)
        """The outcome of a path that is last seen at this entry."""
        if tops is not None:
            self.stop[(self.stop == Outcome.NO_ENTRY) & (targets.lid > tops[:, None])] = Outcome.ABOVE_TOP
        column = np.flatnonzero(targets.home != NOWHERE)
        column = column[entries[targets.home[column], column] == targets.home_port[column]]
        self.stop[targets.home[column], column] = Outcome.DELIVERED

        # Pointer doubling: after n rounds `last` is 2**n steps on, so that even a loop costs only log(switches).
        hops, last = (self.channel != NOWHERE).astype(np.min_scalar_type(2 * wiring.switch_count)), self.successor
        for _ in range(wiring.switch_count.bit_length()):
            further = hops.take(last)
            if not further.any():
                break
            hops += further
            last = last.take(last)
        self.hops: NDArray[np.unsignedinteger] = hops.reshape(entries.shape)
        self.outcome: ByteArray = self.stop.take(last).reshape(entries.shape)
        if hops.max(initial=0) > MAX_PATH_HOPS:
            self.outcome[(self.hops > MAX_PATH_HOPS) & (self.outcome == Outcome.DELIVERED)] = Outcome.TOO_LONG
        if not targets.lid.all():
            self.outcome[(self.outcome == Outcome.NO_ENTRY) & (targets.lid == 0)] = Outcome.NO_LID


def routes_in_batches(
    wiring: Wiring, tables: Tables, targets: Targets, height: int = 0
) -> Iterator[tuple[Indices, Routes]]:
    """Each batch with the numbers of its targets. `height` is the caller's own array elements per target."""
    view = TableView(wiring, tables)
    by_lid = np.argsort(targets.lid, kind="stable")  # neighbouring columns are read from memory together
    for batch in batches(len(by_lid), max(wiring.switch_count, height), _LEAST_ROUTES_BATCH):
        yield by_lid[batch], view.routes(targets.select(by_lid[batch]))
