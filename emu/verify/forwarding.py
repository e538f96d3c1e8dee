"""Following the LFTs from every switch to a batch of destinations at once.

A batch is an array of entries, with a row for each switch and a column for each destination LID. Each entry points to
the entry that the packet meets next. `Routes` finds where every such chain ends, and `Flows` walks the chains that
start at hosts, to note the channels, VLs and turns that they use.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import MAX_UNICAST_LID, NO_ROUTE, SERVICE_LEVELS
from emu.fabric.tables import ByteArray, Tables
from emu.verify.cdg import DependencyGraph
from emu.verify.lanes import Lanes
from emu.verify.paths import MAX_PATH_HOPS, Outcome
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, UNKNOWN_PORT, Flags, Indices, Targets, Wiring

Entries: TypeAlias = NDArray[np.uint8] | NDArray[np.uint16]
"""Output ports by [switch, destination], with UNKNOWN_PORT for an entry in doubt."""

# Small enough for a batch's arrays to stay in the processor's cache.
_BATCH_ENTRIES = 1 << 16
_LEAST_BATCH = 16
# Each batch reads every switch's slots, which on a large fabric miss the cache. A wide batch spreads that cost.
_LEAST_ROUTES_BATCH = 128
# Joining flows takes a pass over all of a batch's entries, so it pays only while there are many flows.
_ENTRIES_PER_FLOW_WORTH_JOINING = 8
_FEW_FLOWS = 2048


def batches(count: int, height: int, least: int = _LEAST_BATCH) -> Iterator[slice]:
    """Split `count` destinations into batches of at least `least`. Each destination takes `height` array elements."""
    step = max(least, _BATCH_ENTRIES // max(1, height))
    return (slice(start, start + step) for start in range(0, count, step))


class TableView:
    """The LFTs, with their rows in the order of a wiring's switches. What they do not cover has no route."""

    def __init__(self, wiring: Wiring, tables: Tables) -> None:
        self._wiring = wiring
        self._tables = tables
        self._rows = np.array([tables.rows.get(guid, NOWHERE) for guid in wiring.switch_guids], np.intp)

    def entries(self, lids: Indices) -> Entries:
        """The entries of every switch for these LIDs."""
        ports = self._tables.ports
        unknown = self._tables.unknown
        if not ports.size:
            return np.full((len(self._rows), len(lids)), NO_ROUTE, np.uint8)
        # Column 0 stands for every LID that the tables lack. It has no route, but a damaged dump may leave it in doubt.
        columns = np.where(lids < ports.shape[1], lids, 0)
        first, last = columns.min(initial=ports.shape[1] - 1), columns.max(initial=0)
        known: ByteArray = ports[self._rows, first : last + 1].take(columns - first, axis=1)
        known[:, columns == 0] = NO_ROUTE
        entries: Entries = known
        if unknown is not None:
            entries = np.where(unknown.take(columns, axis=1).take(self._rows, axis=0), np.uint16(UNKNOWN_PORT), known)
        entries[self._rows == NOWHERE] = NO_ROUTE
        return entries

    def ports(self, switches: Indices, lids: Indices) -> Entries:
        """The entry of `switches[i]` for `lids[i]`, for each i."""
        ports = self._tables.ports
        unknown = self._tables.unknown
        if not ports.size:
            return np.full(len(lids), NO_ROUTE, np.uint8)
        rows = self._rows.take(switches)
        cells = rows * ports.shape[1] + lids
        found: Entries = ports.take(cells, mode="clip")
        if unknown is not None:
            found = np.where(unknown.take(cells, mode="clip"), np.uint16(UNKNOWN_PORT), found)
        found[(rows == NOWHERE) | (lids == 0) | (lids >= ports.shape[1])] = NO_ROUTE
        return found

    def routes(self, targets: Targets) -> "Routes":
        tops = None
        if low_tops := self._tables.settings.low_tops:
            tops = np.array([low_tops.get(guid, MAX_UNICAST_LID) for guid in self._wiring.switch_guids], np.intp)
        return Routes(self._wiring, self.entries(targets.lid), targets, tops)

    def routes_in_batches(self, targets: Targets, height: int = 0) -> Iterator[tuple[Indices, "Routes"]]:
        """Each batch comes with its indices in `targets`. `height` is the caller's array elements for each target."""
        by_lid = np.argsort(targets.lid, kind="stable")  # neighbouring columns are read from memory together
        for batch in batches(len(by_lid), max(self._wiring.switch_count, height), _LEAST_ROUTES_BATCH):
            yield by_lid[batch], self.routes(targets.select(by_lid[batch]))


class Forwarding:
    """One step of forwarding. Entry `switch * width + column` leads to another entry, or to itself at a path's end."""

    def __init__(self, wiring: Wiring, entries: Entries) -> None:
        self.width = entries.shape[1]
        self.port = entries.ravel()
        self.slot: Indices = entries + (np.arange(wiring.switch_count) * SLOTS_PER_SWITCH)[:, None]
        self.channel: Indices = wiring.slot_channel.take(self.slot).ravel()
        self.leads_on: Flags = self.channel != NOWHERE
        successor = wiring.slot_peer.take(self.slot)
        successor *= self.width
        successor += np.arange(self.width)
        self.successor: Indices = successor.ravel()

    def meets(self, marked: Flags) -> Flags:
        """Whether the path from each entry, by [switch, column], includes a marked entry."""
        met = marked.flatten()
        last = self.successor
        while (further := met.take(last) & ~met).any():
            met |= further
            last = last.take(last)
        return met.reshape(marked.shape)


class Routes(Forwarding):
    """The outcome and the length of the path from every switch, by [switch, column]."""

    def __init__(self, wiring: Wiring, entries: Entries, targets: Targets, tops: Indices | None = None) -> None:
        """`tops` has each switch's LinearFDBTop, and is given only if some switch's is low enough to hide entries."""
        super().__init__(wiring, entries)
        self.stop: ByteArray = wiring.slot_outcome.take(self.slot)
        """The outcome of a path that is last seen at this entry."""
        if tops is not None:
            self.stop[(self.stop == Outcome.NO_ENTRY) & (targets.lid > tops[:, None])] = Outcome.ABOVE_TOP
        column = np.flatnonzero(targets.home != NOWHERE)
        column = column[entries[targets.home[column], column] == targets.home_port[column]]
        self.stop[targets.home[column], column] = Outcome.DELIVERED

        # Pointer doubling: after n rounds `last` is 2**n steps on, so that even a loop costs only log(switches).
        hops = self.leads_on.astype(np.min_scalar_type(2 * wiring.switch_count))
        last = self.successor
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


class Flows:
    """What the delivered paths between hosts use. Flow `group * width + column` is from one source group to one LID."""

    def __init__(self, wiring: Wiring, lanes: Lanes) -> None:
        self._wiring = wiring
        self._lanes = lanes
        self.dependencies = DependencyGraph(wiring, lanes.lane_count)
        self.channel_routes: Indices = np.zeros(wiring.channel_count, np.intp)
        self.lanes_used: Flags = np.zeros(SERVICE_LEVELS, bool)

    def follow(self, routes: Routes, lids: Indices, counts_as_load: Flags | bool = False) -> ByteArray:
        """Add a batch of destinations, and give the outcomes by [source group, column].

        The routes from compute ports to the destinations in `counts_as_load` are added to `channel_routes`.
        """
        lanes = self._lanes
        outcome: ByteArray = routes.outcome.take(lanes.home, axis=0)
        start = lanes.first_entries(routes.width)
        weight = np.outer(lanes.compute_size, np.broadcast_to(counts_as_load, routes.width)).ravel()
        sending = outcome == Outcome.DELIVERED
        leaves_home = routes.leads_on.reshape(routes.outcome.shape).take(lanes.home, axis=0)
        if lanes.plain:
            flow = np.flatnonzero(sending & leaves_home)
            self._follow_on_one_lane(routes, start.take(flow), weight.take(flow))
            return outcome
        level = lanes.levels(lids).ravel()
        sending &= lanes.has_path_record(lids)
        if lanes.drops:
            self._note_refusals(routes, np.flatnonzero(sending), start, level, outcome)
            sending &= outcome == Outcome.DELIVERED
        flow = np.flatnonzero(sending & leaves_home)
        entry = start.take(flow)
        channel = routes.channel.take(entry)
        lane = lanes.first_lane(flow // routes.width, channel, level.take(flow))
        while len(flow):
            np.add.at(self.channel_routes, channel, weight.take(flow))
            self.lanes_used[lane] = True
            entry = routes.successor.take(entry)
            moving = np.flatnonzero(routes.leads_on.take(entry))
            flow, entry = flow.take(moving), entry.take(moving)
            came_by, came_on = channel.take(moving), lane.take(moving)
            channel = routes.channel.take(entry)
            lane = lanes.next_lane(came_by, channel, level.take(flow))
            self.dependencies.add(came_by, channel, (came_on, lane))
        return outcome

    def _follow_on_one_lane(self, routes: Routes, entry: Indices, weight: Indices) -> None:
        """Walk flows on VL0 from these entries.

        Flows that meet at an entry share the rest of the path, and are joined.
        """
        size = len(routes.channel)
        self.lanes_used[0] = True
        while len(entry):
            channel = routes.channel.take(entry)
            np.add.at(self.channel_routes, channel, weight)
            entry = routes.successor.take(entry)
            self.dependencies.add_by_port(channel, routes.port.take(entry))
            if len(entry) > max(_FEW_FLOWS, size // _ENTRIES_PER_FLOW_WORTH_JOINING):
                met = np.zeros(size, bool)
                met[entry] = True
                total = np.zeros(size, np.intp)
                np.add.at(total, entry, weight)
                entry = np.flatnonzero(met & routes.leads_on)
                weight = total.take(entry)
            else:
                moving = np.flatnonzero(routes.leads_on.take(entry))
                entry, weight = entry.take(moving), weight.take(moving)

    def _note_refusals(
        self, routes: Routes, flow: Indices, start: Indices, level: ByteArray, outcome: ByteArray
    ) -> None:
        """Change the outcome of each flow that some port on its route does not send, from its host's to the last."""
        group = flow // routes.width
        refusal = self._lanes.refusals_at_hosts(group, level.take(flow))
        outcome.put(flow, refusal)
        flow = flow[refusal == 0]
        entry = start.take(flow)
        in_port = self._lanes.in_port.take(group[refusal == 0])
        while len(flow):
            refusal = self._lanes.refusals_at_switches(in_port, routes.slot.take(entry), level.take(flow))
            outcome.put(flow, refusal)
            moving = np.flatnonzero((refusal == 0) & routes.leads_on.take(entry))
            flow, entry = flow.take(moving), entry.take(moving)
            in_port = self._wiring.channel_peer_port.take(routes.channel.take(entry))
            entry = routes.successor.take(entry)
