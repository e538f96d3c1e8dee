"""The ports among which each switch chooses for a data packet: the members of a port group, or else the LFT's port.

`Choices.hops` is the only code that walks traffic through such tables. The loads of the adaptive check, the permutation
bandwidth and the flow model are all built on it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.fabric.tables import ByteArray, PortGroups, Tables
from emu.verify.forwarding import TableView
from emu.verify.paths import MAX_PATH_HOPS
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, UNKNOWN_PORT, Amounts, Flags, Indices, Wiring, numbered, ragged


class Hop(NamedTuple):
    """One hop of many flows. A node is a flow at a switch, and has an edge for each port that it may take there.

    The arrays are by edge.
    """

    node: Indices
    flow: Indices
    slot: Indices
    members: Indices
    """The number of edges that its node has."""
    onward: Indices
    """The node of the next hop, or `onward_count` where the path ends."""
    onward_count: int


class Choices:
    """A choice is a numbered set of one switch's slots. The choice of just the LFT's port has that slot's number.

    A switch skips the members whose own port is not Active, and takes the LFT's port if none is left.
    """

    def __init__(self, wiring: Wiring, tables: Tables) -> None:
        self._wiring = wiring
        self._view = TableView(wiring, tables)
        self._adapts = tables.groups is not None
        if tables.groups is not None:
            self._list_groups(tables.groups, [tables.rows.get(guid, 0) for guid in wiring.switch_guids])

    def _list_groups(self, groups: PortGroups, rows: list[int]) -> None:
        wiring = self._wiring
        self._numbers = np.ascontiguousarray(groups.numbers)
        self._row_starts = np.array(rows, np.intp) * groups.numbers.shape[1]
        self._sl_masks = np.array([groups.sl_masks.get(guid, 0) for guid in wiring.switch_guids], np.intp)
        self._is_unknown = np.array([guid in groups.unknown for guid in wiring.switch_guids], bool)
        self._choice_of = np.zeros((wiring.switch_count, len(groups.members)), np.int32)
        """By [switch, group]; 0 where the group gives no choice."""
        slots, sizes = list[int](), list[int]()
        for switch in np.flatnonzero(self._sl_masks).tolist():
            guid = wiring.switch_guids[switch]
            active = {port for port in wiring.fabric.nodes[guid].links if (guid, port) not in wiring.inactive}
            for number in np.flatnonzero(np.bincount(groups.numbers[rows[switch]].astype(np.intp))).tolist():
                if members := [switch * SLOTS_PER_SWITCH + port for port in groups.members[number] if port in active]:
                    self._choice_of[switch, number] = wiring.slot_count + len(sizes)
                    slots += members
                    sizes.append(len(members))
        self._slots = np.concatenate([np.arange(wiring.slot_count), np.array(slots, np.intp)])
        self._sizes = np.concatenate([np.ones(wiring.slot_count, np.intp), np.array(sizes, np.intp)])
        self._starts = self._sizes.cumsum() - self._sizes

    def for_lids(self, lids: Indices, level: int) -> Indices:
        """The choices by [switch, index in `lids`], for packets of one SL."""
        return self._with_groups(np.arange(self._wiring.switch_count)[:, None], lids, level, self._view.entries(lids))

    def slots_of(self, choices: Indices) -> tuple[Indices, Indices]:
        """For each member of each choice: the index of its choice in `choices`, and its slot."""
        if not self._adapts:
            return np.arange(len(choices)), choices
        place, member = ragged(self._starts.take(choices), self._sizes.take(choices))
        return place, self._slots.take(member)

    def hops(
        self, lids: Indices, levels: ByteArray, flow: Indices, switch: Indices, kinds: Indices | None = None
    ) -> Iterator[Hop]:
        """Yield each hop, up to and including the one to the host. `lids` and `levels` are by flow.

        The first nodes are given by `flow` and `switch`, so a flow may start at several switches. The parts of a flow
        that meet at a switch go on as one node, unless they came by slots of different `kinds`.
        """
        wiring = self._wiring
        kind_count = 1 if kinds is None else int(kinds.max()) + 1
        for _ in range(MAX_PATH_HOPS + 1):
            if not len(flow):
                return
            lid = lids.take(flow)
            node, slot = self.slots_of(self._with_groups(switch, lid, levels.take(flow), self._view.ports(switch, lid)))
            flow = flow.take(node)
            moving = np.flatnonzero(wiring.slot_channel.take(slot) != NOWHERE)
            cells = (flow * wiring.switch_count + wiring.slot_peer.take(slot)).take(moving)
            if kinds is not None:
                cells = cells * kind_count + kinds.take(slot.take(moving))
            if (cells[1:] > cells[:-1]).all():  # none meet, as when each flow has one source and one path
                places = np.arange(len(cells))
            else:
                cells, places = numbered(cells, len(lids) * wiring.switch_count * kind_count)
            onward = np.full(len(slot), len(cells))
            onward[moving] = places
            yield Hop(node, flow, slot, np.bincount(node).take(node), onward, len(cells))
            flow, switch = np.divmod(cells if kinds is None else cells // kind_count, wiring.switch_count)

    def spread(
        self, lids: Indices, levels: ByteArray, flow: Indices, switch: Indices, amount: Amounts
    ) -> Iterator[tuple[Hop, Amounts]]:
        """Like `hops`, with the traffic on each edge. The first nodes send `amount`, and every node splits evenly."""
        for hop in self.hops(lids, levels, flow, switch):
            by_edge = amount.take(hop.node) / hop.members
            yield hop, by_edge
            amount = np.bincount(hop.onward, by_edge).astype(np.float64, copy=False)

    def meets(self, lids: Indices, level: int, marked: Flags, marked_slots: Flags) -> Flags:
        """Whether some path from each entry meets a marked entry or slot. Entries are by [switch, index in `lids`]."""
        wiring = self._wiring
        choices = self.for_lids(lids, level)
        # Without their last ports, the destinations of one leaf are alike, and only one of them need be followed.
        is_last = (choices < wiring.slot_count) & (wiring.slot_channel.take(choices, mode="clip") == NOWHERE)
        marked = marked | (is_last & marked_slots.take(choices, mode="clip"))
        choices = np.where(is_last, choices - choices % SLOTS_PER_SWITCH, choices)
        found: dict[bytes, Flags] = {}
        met: Flags = np.empty_like(marked)
        for column, (own, marks) in enumerate(zip(choices.T, marked.T, strict=True)):
            if (key := own.tobytes() + marks.tobytes()) not in found:
                found[key] = self._leading_to(own, marks.copy(), marked_slots)
            met[:, column] = found[key]
        return met

    def _leading_to(self, choices: Indices, met: Flags, marked_slots: Flags) -> Flags:
        """For one destination, add to `met` the switches with a path to a switch in `met` or to a marked slot."""
        switch, slot = self.slots_of(choices)
        met[switch[marked_slots.take(slot)]] = True
        peer = self._wiring.slot_peer.take(slot)
        while len(fresh := switch[met[peer] & ~met[switch]]):
            met[fresh] = True
        return met

    def _with_groups(
        self, switch: Indices, lid: Indices, level: ByteArray | int, static_port: NDArray[np.unsignedinteger]
    ) -> Indices:
        static: Indices = switch * SLOTS_PER_SWITCH + static_port
        if not self._adapts:
            return static
        number = self._numbers.take(self._row_starts[switch] + np.where(lid < self._numbers.shape[1], lid, 0))
        group = self._choice_of.take(switch * self._choice_of.shape[1] + number)
        group *= (self._sl_masks[switch] >> level & 1).astype(bool)
        choices: Indices = np.where(group > 0, group, static)
        if self._is_unknown.any():
            in_doubt = self._is_unknown[switch] & (self._wiring.slot_channel.take(static) != NOWHERE)
            choices = np.where(in_doubt, switch * SLOTS_PER_SWITCH + UNKNOWN_PORT, choices)
        return choices
